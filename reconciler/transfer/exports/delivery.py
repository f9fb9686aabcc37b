"""Delivers an export: a folder with its manifest, or tables."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import pyarrow as pa
from filelock import FileLock, Timeout

from reconciler.engines.base.bulk_transfer import convert_batches, load_table
from reconciler.engines.base.state_tables import StateTables
from reconciler.expressions.scheduled_times import iso, now
from reconciler.forges.ci import ci_job
from reconciler.masking.methods import KEY_VARIABLE, MaskKey
from reconciler.model import limits
from reconciler.model.objects import short_hash
from reconciler.model.operations import LoadOptions, LoadResult, WorkFailed
from reconciler.model.tables import ColumnSpec
from reconciler.model.transfers import MANIFEST, Export, WriteTable, nothing_to_write
from reconciler.storage.formats import write_batches
from reconciler.storage.options import suffix_of
from reconciler.storage.store import Store
from reconciler.storage.text import FormulaGuard
from reconciler.transfer.endpoints import Endpoints
from reconciler.transfer.exports.entity_reader import ALL_ROWS, EntityReader, LoadPartition, refuse_row

_KEY_RECORD = "mask key"  # the name under which `_reconcile.loads` keeps the key's id for an exported table
_MOST_FOLDERS = 20  # that are searched for an earlier manifest, where the path has a parameter
_NULL = "__HIVE_DEFAULT_PARTITION__"
_LONGEST_NAME = 160
FORMAT = 1


def check_key(export: Export, endpoints: Endpoints, key: MaskKey) -> None:
    """Raise WorkFailed unless this export may deliver values that were masked with `key`."""
    if not key.is_shared and ci_job(os.environ):
        raise WorkFailed(
            "mask-key",
            f"{KEY_VARIABLE} is not set, and a key that this CI job makes would be lost with it, so no later delivery "
            f"would join with this one. Keep the key as a secret of your CI, and give it to the job as {KEY_VARIABLE}.",
            "conditions",
        )
    if export.mask_key_id:
        wanted, where = {export.mask_key_id}, f"The `mask_key_id` of {export.id} asks for"
    else:
        wanted, where = _last_key_ids(export, endpoints), f"The last delivery of {export.id} was masked with"
    if others := sorted(wanted - {key.id}):
        origin = KEY_VARIABLE if key.is_shared else "this clone's own key"
        raise WorkFailed(
            "mask-key",
            f"{where} the key {others[0]}, but {origin} has the id {key.id}, so the masked values would not join. "
            f"Set {KEY_VARIABLE} to the key {others[0]}; if a clone made that key, it is the text of "
            f'.git/reconcile/mask.key there. To change the key on purpose, release `mask_key_id: "{key.id}"` '
            f"in {export.id}.",
            "conditions",
        )


def key_record(key: MaskKey) -> LoadOptions:
    """Return the options that store the key's id with an exported table's rows, since a table has no manifest."""
    return LoadOptions(_KEY_RECORD, again=True, outputs={"mask_key_id": f"SELECT '{key.id}' AS id"})


def _last_key_ids(export: Export, endpoints: Endpoints) -> set[str]:
    if not export.tables():
        return set(filter(None, [_last_manifest(export, endpoints.store(export.target)).get("mask_key_id")]))
    database = endpoints.transfer(export.target).database
    state = StateTables(database)
    records = [state.loaded(table, _KEY_RECORD) for _, table in export.tables()] if state.is_set_up() else []
    return {id for record in records if record and (id := record.outputs.get("mask_key_id"))}


def _last_manifest(export: Export, store: Store) -> dict[str, Any]:
    """Return the manifest in this run's folder, or else in the export's folder that comes last by name."""
    if manifest := _manifest_in(store, export.path):
        return manifest
    earlier = islice(_folders(store, "", export.path_pattern), _MOST_FOLDERS)
    manifests = (_manifest_in(store, folder) for folder in earlier if folder != export.path)
    return next((manifest for manifest in manifests if manifest.get("export") == export.id), {})


def _folders(store: Store, within: str, pattern: Sequence[str]) -> Iterator[str]:
    """Yield the folders that match a pattern, in descending order of name."""
    if not pattern:
        yield within.rstrip("/")
    elif "*" not in pattern[0]:
        yield from _folders(store, f"{within}{pattern[0]}/", pattern[1:])
    else:
        try:
            entries = store.list(within)
        except WorkFailed as failure:
            if failure.code == "missing-file":
                return
            raise
        for name, is_folder, _ in reversed(entries):
            if is_folder and fnmatchcase(name, pattern[0].replace("[", "[[]")):
                yield from _folders(store, f"{within}{name}/", pattern[1:])


def _manifest_in(store: Store, folder: str) -> dict[str, Any]:
    try:
        with store.reading(f"{folder}/{MANIFEST}") as local:
            found = json.loads(local.read_bytes())
    except ValueError:
        return {}
    except WorkFailed as failure:
        if failure.code == "missing-file":
            return {}
        raise
    return found if isinstance(found, dict) else {}


class WrittenFile(NamedTuple):
    path: Path
    load: str | None
    rows: int


def stage_files(entity_reader: EntityReader, folder: Path, guard: FormulaGuard) -> Iterator[WrittenFile]:
    """Write an entity's files. An entity with no rows gets one file, so that a reader still finds its columns."""
    entity = entity_reader.entity
    parts = entity_reader.parts() if entity.load_column and entity.merge != "merged" else []
    if parts is None:
        fix = "Choose a coarser `load_column`, or `merge: merged`."
        raise WorkFailed("too-many-loads", f"{entity.table} has over {limits.EXPORT_LOADS:,} loads. {fix}")
    names = _names(entity.load_column, parts)
    for name, part in zip(names, parts, strict=True) if parts else [("", LoadPartition(None, ALL_ROWS, 0))]:
        if entity.merge == "by_partition":
            (folder / name).mkdir(parents=True, exist_ok=True)
            yield from _in_pieces(entity_reader, part, folder / name, guard)
        else:
            folder.mkdir(exist_ok=True)
            path = folder / f"{name or entity.name}{suffix_of(entity.format)}"
            yield WrittenFile(path, part.load, entity_reader.write(part.condition, path, guard))


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _names(column: str, parts: list[LoadPartition]) -> list[str]:
    """Name each partition as Hive does. Values are encoded, and no two names are alike even where case is ignored."""
    names: dict[str, str] = {}
    for part in parts:
        name = f"{quote(column, safe='')}={_NULL if part.load is None else quote(part.load, safe='')}"
        if len(name) > _LONGEST_NAME or name.lower() in names or part.load == _NULL:
            name = f"{name[:_LONGEST_NAME]}~{short_hash(part.load)}"
        names[name.lower()] = name
    return list(names.values())


def _in_pieces(
    entity_reader: EntityReader, part: LoadPartition, folder: Path, guard: FormulaGuard
) -> Iterator[WrittenFile]:
    entity = entity_reader.entity
    with entity_reader.reading(part.condition) as reader:
        batches = (batch for batch in reader if len(batch))
        rest = next(batches, None)

        def piece() -> Iterator[pa.RecordBatch]:
            nonlocal rest
            room = entity.rows_per_file
            while rest is not None and room:
                taken = rest.slice(0, room)
                room -= len(taken)
                rest = rest.slice(len(taken)) if len(taken) < len(rest) else next(batches, None)
                yield taken

        for number in count():
            path = folder / f"part-{number:05}{suffix_of(entity.format)}"
            rows = write_batches(pa.RecordBatchReader.from_batches(reader.schema, piece()), path, entity.format, guard)
            yield WrittenFile(path, part.load, rows)
            if rest is None:
                return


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
    with endpoints.snapshot([(entity.connection, entity.table) for entity in export.entities]) as frozen:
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
