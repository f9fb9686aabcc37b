"""Files as streams of Arrow batches, in memory that does not grow with the file."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path
from types import ModuleType

import pyarrow as pa

from reconciler.connections.extras import module_of_extra
from reconciler.model.operations import WorkFailed
from reconciler.storage.formulas import FormulaGuard, guards_formulas
from reconciler.storage.options import TEXT_TYPES, Format
from reconciler.storage.rows import BadRow, Chunk, OnBadRow, OpenFile, bad_file, has_text_form, unsupported
from reconciler.storage.values import converted


def read_batches(
    path: Path, format: Format, schema: pa.Schema | None = None, on_bad_row: OnBadRow | None = None
) -> pa.RecordBatchReader:
    """Read a file's rows. `schema` picks columns by name, in any letter case, and gives their types.

    Without it, they are the file's own; for text, the types that all of a column's values fit. Without `on_bad_row`,
    the first bad row is a WorkFailed.
    """
    schema, numbered = numbered_batches(path, format, schema, on_bad_row)
    return pa.RecordBatchReader.from_batches(schema, (batch for batch, _ in numbered))


def numbered_batches(
    path: Path, format: Format, schema: pa.Schema | None, on_bad_row: OnBadRow | None
) -> tuple[pa.Schema, Iterator[tuple[pa.RecordBatch, Sequence[int]]]]:
    """Do as `read_batches` does, and give the line of each row too."""
    _refuse_types_without_text(schema, format)
    with reporting_file_errors(path, format):
        source: OpenFile = _module(format).read(path, format, schema)

    def batches() -> Iterator[tuple[pa.RecordBatch, Sequence[int]]]:
        while True:
            with reporting_file_errors(path, format):
                if (chunk := next(source.chunks, None)) is None:
                    return
                batch, bad_rows = _typed(chunk, source, format)
            for bad in bad_rows:
                if on_bad_row is None:
                    raise bad_file(path, bad.cause, bad.line)
                on_bad_row(bad)
            if len(batch):
                left_out = {bad.line for bad in bad_rows}
                yield batch, [line for line in chunk.lines if line not in left_out] if left_out else chunk.lines

    return source.schema, batches()


def write_batches(reader: pa.RecordBatchReader, path: Path, format: Format, guard: FormulaGuard | None = None) -> int:
    """Write a file, and return its number of rows. A failure leaves no file. `guard` counts the escaped formulas."""
    count = 0
    schema = pa.schema(
        field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field
        for field in reader.schema
    )

    def batches() -> Iterator[pa.RecordBatch]:
        nonlocal count
        for batch in reader:
            count += len(batch)
            if len(batch):
                plain = batch if batch.schema == schema else batch.cast(schema)
                yield (guard or FormulaGuard()).guarded_batch(plain) if guards_formulas(format) else plain

    try:
        _refuse_types_without_text(schema, format)
        _module(format).write(batches(), schema, path, format)
    except BaseException as error:
        path.unlink(missing_ok=True)
        if isinstance(error, UnicodeEncodeError):
            message = (
                f"A value has a character that {format.get('encoding')} lacks. Set the format's `encoding` to utf-8."
            )
            raise WorkFailed("unsupported-type", message) from None
        raise
    return count


def _refuse_types_without_text(schema: pa.Schema | None, format: Format) -> None:
    for field in schema or ():
        if format["type"] in TEXT_TYPES and not has_text_form(field.type):
            raise unsupported(field, format["type"])


def _module(format: Format) -> ModuleType:
    return module_of_extra(f"{__package__}.{format['type']}", format["type"], "format")


def _typed(chunk: Chunk, source: OpenFile, format: Format) -> tuple[pa.RecordBatch, list[BadRow]]:
    columns = []
    causes: dict[int, str] = {}
    for column, field, own in zip(chunk.columns, source.schema, source.formats or repeat(format), strict=False):
        values, faults = converted(column, field, own, source.delimiter)
        if stated := (field.metadata or {}).get(b"stated"):  # the type as its user wrote it
            faults = {row: fault.replace(str(field.type), stated.decode(), 1) for row, fault in faults.items()}
        columns.append(values)
        causes = {row: f"the value in column {field.name} {fault}" for row, fault in faults.items()} | causes
    bad_rows = [BadRow(chunk.lines[row], _text_of(chunk, row), cause) for row, cause in causes.items()]
    if causes:
        keep = pa.array([row not in causes for row in range(len(chunk.lines))])
        columns = [column.filter(keep) for column in columns]
    return pa.RecordBatch.from_arrays(columns, schema=source.schema), sorted([*chunk.unreadable, *bad_rows])


def _text_of(chunk: Chunk, row: int) -> str:
    if chunk.texts is not None:
        return chunk.texts[row]
    return json.dumps([str(column[row]) if column[row].is_valid else None for column in chunk.columns])


@contextmanager
def reporting_file_errors(path: Path, format: Format) -> Iterator[None]:
    """Turn a reader's errors in the block into a WorkFailed that names the file."""
    try:
        yield
    except UnicodeError:
        encoding = format.get("encoding", "UTF-8")
        fix = "Save it as UTF-8, or set the format's `encoding`, such as cp1252 or utf-16, or its `compression`"
        raise bad_file(path, f"this is not {encoding} text. {fix}") from None
    except (OSError, EOFError, pa.ArrowException) as error:
        reason = str(error).partition("\n")[0].rstrip(". ")
        fix = "Check that the file is whole, and the format's `type` and `compression`"
        raise bad_file(path, f"this cannot be read as {format['type']} ({reason}). {fix}") from None
