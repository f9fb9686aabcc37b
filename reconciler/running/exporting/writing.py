"""Delivers an export: a folder with its manifest, or tables."""

import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
from filelock import FileLock, Timeout

from reconciler.engines.files import Store
from reconciler.engines.files.formulas import FormulaGuard
from reconciler.engines.transfer.duck import DuckPort
from reconciler.engines.transfer.fitting import fitted
from reconciler.engines.transfer.loading import load_table
from reconciler.model.copying import WriteTable, nothing_to_write
from reconciler.model.exporting import MANIFEST, Export
from reconciler.model.hashing import short_hash
from reconciler.model.tables import ColumnSpec
from reconciler.model.work import Load, Loaded, WorkFailed
from reconciler.running.copying.ends import Ends
from reconciler.running.exporting.files import checksum, stage
from reconciler.running.exporting.key_check import check_key, key_record
from reconciler.running.exporting.selection import Selection, refuse_row
from reconciler.running.masking.key import KEY_VARIABLE, MaskKey
from reconciler.running.periods import iso, now

FORMAT = 1


def run_export(
    export: Export, ends: Ends, key: MaskKey, locks: Path, log: Callable[[str], None], tell: Callable[[str], None]
) -> Loaded:
    """`log` writes to the run's log, and `tell` to the terminal."""
    masks = [mask for entity in export.entities for mask in Selection(entity, ends, key).masks.values()]
    uses_key = any(mask.uses_key for mask in masks)
    if uses_key and export.checks_key:
        check_key(export, ends, key)
    if uses_key and not key.is_shared:
        notice = f"{KEY_VARIABLE} is not set, so masked values agree only with those of other exports from this clone"
        log(notice)
        tell(f"warning: {export.id}: {notice}")
    if not export.tables():
        return _write_folder(export, ends, key, locks, log)
    rows = 0
    with _selections(export, ends, key) as selections:
        for selection, output in zip(selections, export.outputs, strict=True):
            assert isinstance(output, WriteTable)
            rows += (written := _write_table(selection, output, ends, key_record(key) if uses_key else Load()))
            log(f"{output.table}: {written} rows")
    return Loaded(rows)


@contextmanager
def _selections(export: Export, ends: Ends, key: MaskKey) -> Iterator[list[Selection]]:
    """All the entities of one database come from one snapshot of it."""
    with ends.snapshot(entity.connection for entity in export.entities) as frozen:
        yield [Selection(entity, frozen, key) for entity in export.entities]


def _write_table(selection: Selection, output: WriteTable, ends: Ends, load: Load) -> int:
    port = ends.port(output.connection)

    def supply(columns: Sequence[ColumnSpec]) -> Iterator[pa.RecordBatch]:
        selection.keep_types_of(columns, port.dialect)
        with selection.reading() as reader:
            yield from fitted(reader, columns, port.dialect, str(selection.entity.table), refuse_row)

    return load_table(port, output, [column.name for column in selection.columns], supply, load).rows or 0


def _write_folder(export: Export, ends: Ends, key: MaskKey, locks: Path, log: Callable[[str], None]) -> Loaded:
    """All is written here first, so that a fault in the last entity leaves the store untouched."""
    store, staged = ends.store(export.target), ends.folder / "export"
    location = store.location(export.path)

    def stage_all() -> tuple[list[dict[str, Any]], FormulaGuard]:
        shutil.rmtree(staged, ignore_errors=True)
        staged.mkdir()
        guard = FormulaGuard()
        with _selections(export, ends, key) as selections:
            return [_staged(selection, staged, guard) for selection in selections], guard

    with _turn(locks / f"{short_hash(location)}.lock", ends):
        delivered = _delivered_rows(store, export.path)
        port = ends.port(export.entities[0].connection)
        entities, guard = port.frugally(stage_all) if isinstance(port, DuckPort) else stage_all()
        for entity, output in zip(entities, export.outputs, strict=True):
            if delivered.get(entity["name"]) and not (entity["rows"] or output.allow_empty):
                raise nothing_to_write(f"{location}/{entity['name']}")
        key_id = key.id if any(entity["masked"] for entity in entities) else None
        manifest = {"format": FORMAT, "export": export.id, "written_at": iso(now()), "mask_key_id": key_id}
        (staged / MANIFEST).write_text(json.dumps(manifest | {"entities": entities}, indent=2), encoding="utf-8")
        ends.check()
        store.replace_folder(staged, export.path, MANIFEST)
    for entity in entities:
        log(f"{location}/{entity['name']}: {entity['rows']} rows in {len(entity['files'])} files")
    return Loaded(sum(entity["rows"] for entity in entities), notes=guard.notes())


def _staged(selection: Selection, staged: Path, guard: FormulaGuard) -> dict[str, Any]:
    entity = selection.entity
    written = list(stage(selection, staged / entity.name, guard))
    files = [
        {
            "path": path.relative_to(staged).as_posix(),
            "load": load,
            "rows": rows,
            "bytes": path.stat().st_size,
            "sha256": checksum(path),
        }
        for path, load, rows in written
    ]
    return {
        "name": entity.name,
        "rows": sum(each.rows for each in written),
        "loads": entity.loads,
        "load_column": entity.load_column or None,
        "format": entity.format,
        "columns": [column.name for column in selection.columns],
        "masked": {name: mask.name for name, mask in selection.masks.items()},
        "files": files,
    }


def _delivered_rows(store: Store, path: str) -> dict[str, int]:
    """The rows of each entity in the folder's last delivery. A folder that is another's is refused.

    Many programs write a manifest.json, and the files beside theirs are not ours to delete.
    """
    try:
        with store.reading(f"{path}/{MANIFEST}") as local:
            found = json.loads(local.read_bytes())
    except ValueError:
        found = None
    except WorkFailed as failure:
        if failure.code == "missing-file":
            return {}
        raise
    where = store.location(f"{path}/{MANIFEST}")
    version = found.get("format") if isinstance(found, dict) and "export" in found else None
    if type(version) is int and version > FORMAT:
        raise WorkFailed("target-exists", f"{where} was written by a newer version of reconcile. Upgrade this one.")
    if type(version) is not int or "entities" not in found:
        raise WorkFailed("target-exists", f"{where} is not an export's. Move that folder away, or set another `path`.")
    return {entity["name"]: entity["rows"] for entity in found["entities"]}


@contextmanager
def _turn(path: Path, ends: Ends) -> Iterator[None]:
    """Two runs in one folder would delete each other's files."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path, timeout=0.5)
    while not lock.is_locked:
        try:
            lock.acquire()
        except Timeout:
            ends.check()
    try:
        yield
    finally:
        lock.release()
