"""Lays out an entity's files in a folder on this machine, as they will be in the store."""

import hashlib
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import pyarrow as pa

from reconciler.model import limits
from reconciler.model.hashing import short_hash
from reconciler.model.operations import WorkFailed
from reconciler.storage import suffix_of
from reconciler.storage.formats import write_batches
from reconciler.storage.formulas import FormulaGuard
from reconciler.transfer.exports.entity_reader import ALL_ROWS, EntityReader, LoadPartition

_NULL = "__HIVE_DEFAULT_PARTITION__"
_LONGEST_NAME = 160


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
