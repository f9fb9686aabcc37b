"""Delivers an export: a folder with its manifest, or tables."""

import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
from filelock import FileLock, Timeout

from reconciler.engines.base.arrow_types import convert_batches
from reconciler.engines.base.bulk_transfer import load_table
from reconciler.expressions.scheduled_times import iso, now
from reconciler.masking.key import KEY_VARIABLE, MaskKey
from reconciler.model.exports import MANIFEST, Export
from reconciler.model.hashing import short_hash
from reconciler.model.operations import LoadOptions, LoadResult, WorkFailed
from reconciler.model.pipelines import WriteTable, nothing_to_write
from reconciler.model.tables import ColumnSpec
from reconciler.storage import Store
from reconciler.storage.formulas import FormulaGuard
from reconciler.transfer.endpoints import Endpoints
from reconciler.transfer.exports.entity_reader import EntityReader, refuse_row
from reconciler.transfer.exports.files import checksum, stage_files
from reconciler.transfer.exports.key_check import check_key, key_record

FORMAT = 1


def run_export(
    export: Export,
    endpoints: Endpoints,
    key: MaskKey,
    locks: Path,
    log: Callable[[str], None],
    tell: Callable[[str], None],
) -> LoadResult:
    """Deliver an Export. `log` writes to the run's log, and `tell` to the terminal."""
    masks = [mask for entity in export.entities for mask in EntityReader(entity, endpoints, key).masks.values()]
    uses_key = any(mask.uses_key for mask in masks)
    if uses_key and export.checks_key:
        check_key(export, endpoints, key)
    if uses_key and not key.is_shared:
        notice = f"{KEY_VARIABLE} is not set, so masked values agree only with those of other exports from this clone"
        log(notice)
        tell(f"warning: {export.id}: {notice}")
    if not export.tables():
        return _write_folder(export, endpoints, key, locks, log)
    rows = 0
    with _entity_readers(export, endpoints, key) as entity_readers:
        for entity_reader, output in zip(entity_readers, export.outputs, strict=True):
            assert isinstance(output, WriteTable)
            rows += (
                written := _write_table(
                    entity_reader, output, endpoints, key_record(key) if uses_key else LoadOptions()
                )
            )
            log(f"{output.table}: {written} rows")
    return LoadResult(rows)


@contextmanager
def _entity_readers(export: Export, endpoints: Endpoints, key: MaskKey) -> Iterator[list[EntityReader]]:
    """Yield a reader for each entity. All the entities of one database come from one snapshot of it."""
    with endpoints.snapshot(entity.connection for entity in export.entities) as frozen:
        yield [EntityReader(entity, frozen, key) for entity in export.entities]


def _write_table(entity_reader: EntityReader, output: WriteTable, endpoints: Endpoints, load: LoadOptions) -> int:
    transfer = endpoints.transfer(output.connection)

    def supply(columns: Sequence[ColumnSpec]) -> Iterator[pa.RecordBatch]:
        entity_reader.keep_types_of(columns, transfer.dialect)
        with entity_reader.reading() as reader:
            yield from convert_batches(reader, columns, transfer.dialect, str(entity_reader.entity.table), refuse_row)

    return load_table(transfer, output, [column.name for column in entity_reader.columns], supply, load).rows or 0


def _write_folder(
    export: Export, endpoints: Endpoints, key: MaskKey, locks: Path, log: Callable[[str], None]
) -> LoadResult:
    """Write all files locally first, so that an error in the last entity leaves the store untouched."""
    store, staged = endpoints.store(export.target), endpoints.folder / "export"
    location = store.location(export.path)

    def stage_all() -> tuple[list[dict[str, Any]], FormulaGuard]:
        shutil.rmtree(staged, ignore_errors=True)
        staged.mkdir()
        guard = FormulaGuard()
        with _entity_readers(export, endpoints, key) as entity_readers:
            return [_staged(entity_reader, staged, guard) for entity_reader in entity_readers], guard

    with _folder_lock(locks / f"{short_hash(location)}.lock", endpoints):
        delivered = _delivered_rows(store, export.path)
        entities, guard = endpoints.transfer(export.entities[0].connection).with_capped_memory(stage_all)
        for entity, output in zip(entities, export.outputs, strict=True):
            if delivered.get(entity["name"]) and not (entity["rows"] or output.allow_empty):
                raise nothing_to_write(f"{location}/{entity['name']}")
        key_id = key.id if any(entity["masked"] for entity in entities) else None
        manifest = {"format": FORMAT, "export": export.id, "written_at": iso(now()), "mask_key_id": key_id}
        (staged / MANIFEST).write_text(json.dumps(manifest | {"entities": entities}, indent=2), encoding="utf-8")
        endpoints.check()
        store.replace_folder(staged, export.path, MANIFEST)
    for entity in entities:
        log(f"{location}/{entity['name']}: {entity['rows']} rows in {len(entity['files'])} files")
    return LoadResult(sum(entity["rows"] for entity in entities), notes=guard.notes())


def _staged(entity_reader: EntityReader, staged: Path, guard: FormulaGuard) -> dict[str, Any]:
    entity = entity_reader.entity
    written = list(stage_files(entity_reader, staged / entity.name, guard))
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
        "columns": [column.name for column in entity_reader.columns],
        "masked": {name: mask.name for name, mask in entity_reader.masks.items()},
        "files": files,
    }


def _delivered_rows(store: Store, path: str) -> dict[str, int]:
    """Return each entity's row count in the folder's last delivery. A folder that is not an Export's is refused.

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
def _folder_lock(path: Path, endpoints: Endpoints) -> Iterator[None]:
    """Lock an export's folder for the block, since two runs in it would delete each other's files."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path, timeout=0.5)
    while not lock.is_locked:
        try:
            lock.acquire()
        except Timeout:
            endpoints.check()
    try:
        yield
    finally:
        lock.release()
