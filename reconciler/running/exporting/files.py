"""Lays out an entity's files in a folder on this machine, as they will be in the store."""

import hashlib
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import pyarrow as pa

from reconciler.engines.files import suffix_of
from reconciler.engines.files.formats import write_batches
from reconciler.engines.files.formulas import FormulaGuard
from reconciler.model import limits
from reconciler.model.hashing import short_hash
from reconciler.model.work import WorkFailed
from reconciler.running.exporting.selection import ALL_ROWS, Part, Selection

_NULL = "__HIVE_DEFAULT_PARTITION__"
_LONGEST_NAME = 160


class Written(NamedTuple):
    path: Path
    load: str | None
    rows: int


def stage(selection: Selection, folder: Path, guard: FormulaGuard) -> Iterator[Written]:
    """An entity with no rows gets one file, so that a reader still finds its columns."""
    entity = selection.entity
    parts = selection.parts() if entity.load_column and entity.merge != "merged" else []
    if parts is None:
        fix = "Choose a coarser `load_column`, or `merge: merged`."
        raise WorkFailed("too-many-loads", f"{entity.table} has over {limits.EXPORT_LOADS:,} loads. {fix}")
    names = _names(entity.load_column, parts)
    for name, part in zip(names, parts, strict=True) if parts else [("", Part(None, ALL_ROWS, 0))]:
        if entity.merge == "by_partition":
            (folder / name).mkdir(parents=True, exist_ok=True)
            yield from _in_pieces(selection, part, folder / name, guard)
        else:
            folder.mkdir(exist_ok=True)
            path = folder / f"{name or entity.name}{suffix_of(entity.format)}"
            yield Written(path, part.load, selection.write(part.condition, path, guard))


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _names(column: str, parts: list[Part]) -> list[str]:
    """As Hive names them. A value is encoded, so it is one name, and no two are alike even where case is ignored."""
    names: dict[str, str] = {}
    for part in parts:
        name = f"{quote(column, safe='')}={_NULL if part.load is None else quote(part.load, safe='')}"
        if len(name) > _LONGEST_NAME or name.lower() in names or part.load == _NULL:
            name = f"{name[:_LONGEST_NAME]}~{short_hash(part.load)}"
        names[name.lower()] = name
    return list(names.values())


def _in_pieces(selection: Selection, part: Part, folder: Path, guard: FormulaGuard) -> Iterator[Written]:
    entity = selection.entity
    with selection.reading(part.condition) as reader:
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
            yield Written(path, part.load, rows)
            if rest is None:
                return
