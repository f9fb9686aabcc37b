"""Files as streams of Arrow batches, in memory that does not grow with the file. Types are inferred where unstated."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import repeat
from pathlib import Path
from types import ModuleType

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.connections import module_of_extra
from reconciler.model.operations import WorkFailed
from reconciler.storage.options import TEXT_TYPES, Format
from reconciler.storage.rows import BadRow, Chunk, OnBadRow, OpenFile, bad_file, has_text_form, unsupported
from reconciler.storage.text import FormulaGuard, guards_formulas
from reconciler.storage.values import DATE, TIME, ZONE, converted, matches

_WHOLE = r"-?(0|[1-9]\d*)"  # 007 is a code, not a number
_SHAPES = {
    "boolean": "(?i:true|false)",
    "whole": _WHOLE,
    "decimal": rf"{_WHOLE}(\.\d+)?",
    "float": rf"{_WHOLE}(\.\d+)?([eE][+-]\d{{1,3}})?|nan|NaN|-?inf|-?Infinity",
    "date": DATE,
    "timestamp": f"{DATE}[ T]{TIME}",
    "zoned": f"{DATE}[ T]{TIME}{ZONE}",
}
# As people write them. Left as text, these would sort and compare wrongly, so reading asks for the option instead.
_NO_VALUE = r"(?i:NA|N/A|NULL|\\N)|#(N/A|NAME\?|(DIV/0|VALUE|REF|NUM|NULL)!)"
_NEGATIVE = r"^\x{2212}|^\((.*[.,]\d+)\)$|^(.*[.,]\d+)-$"
# Plain spaces without decimals may be those of a telephone number, and three points those of an address.
_GROUPED = (
    r"^(-?[1-9]\d{0,2})(?:(?:,\d{3})+(\.\d+)|(?:[.' \x{a0}\x{202f}]\d{3})+(,\d+)|(?:[' \x{a0}\x{202f}]\d{3})+(\.\d+)"
    r"|(?:,\d{3}){2,}|(?:\.\d{3}){2}|(?:['\x{a0}\x{202f}]\d{3})+)$"
)
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_LOCAL_DATE = rf"^(?:\d\d?[./-]\d\d?[./-]\d{{4}}|\d{{4}}/\d\d?/\d\d?|\d\d?[ -]{_MONTH}[ -](?:\d\d){{1,2}})"
_SOME_DAY = "2026-01-31"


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


class TypeGuess:
    """The type that every value of a column fits, narrowed batch by batch. Where none does, it is text."""

    def __init__(self, format: Format, by_hand: bool = False) -> None:
        self._format, self._by_hand = format, by_hand
        self._shapes = list(_SHAPES)
        self._whole_digits = self._places = 0
        self._is_null = True
        self.seen = False

    def see(self, column: pa.Array) -> None:
        if not self._shapes or not len(column := column.drop_null().unique()):
            return
        self._is_null = False
        if not len(column := self._as_if_plain(column) if self._by_hand else column):
            return
        self.seen = True
        self._shapes = [shape for shape in self._shapes if pc.all(matches(column, _SHAPES[shape])).as_py()]
        if self._shapes:
            parts = pc.extract_regex(column, r"^-?(?P<whole>\d*)[^.]*\.?(?P<places>\d*)")
            whole, places = (pc.max(pc.binary_length(part)).as_py() for part in parts.flatten())
            self._whole_digits, self._places = max(self._whole_digits, whole), max(self._places, places)

    def type(self) -> pa.DataType:
        if self._is_null:
            return pa.null()
        shape = self._shapes[0] if self.seen and self._shapes else ""
        if shape == "whole" and self._whole_digits <= 18:
            return pa.int64()
        if shape in ("whole", "decimal"):
            return pa.decimal128(38, self._places) if self._whole_digits + self._places <= 38 else pa.string()
        unit = "ns" if self._places > 6 else "us"
        types = {"boolean": pa.bool_(), "float": pa.float64(), "date": pa.date32()}
        return (types | {"timestamp": pa.timestamp(unit), "zoned": pa.timestamp(unit, "UTC")}).get(shape, pa.string())

    def _as_if_plain(self, column: pa.Array) -> pa.Array:
        """Rewrite the cells into plain forms. Only their shapes count here, and not their values."""
        column = pc.ascii_trim(column, " ")
        column = column.filter(pc.invert(matches(column, f"|{_NO_VALUE}")))
        for option, plain in (("date_format", _SOME_DAY), ("timestamp_format", f"{_SOME_DAY} 00:00:00")):
            written = self._format.get(option)
            if written and len(column) and all(_is_written(cell.as_py(), written) for cell in column):
                return pa.array([plain + ("Z" if "%z" in written else "")])
        if thousands := self._format.get("thousands"):
            column = pc.replace_substring(column, thousands, "")
        column = pc.replace_substring_regex(column, _NEGATIVE, r"-\1\2")
        column = pc.replace_substring_regex(column, _GROUPED, r"\1\2\3\4")
        column = pc.replace_substring_regex(column, _LOCAL_DATE, _SOME_DAY)
        column = pc.replace_substring_regex(column, rf"^({DATE}[ T])\d?\d:\d\d$", r"\100:00:00")
        return column if self._format.get("decimal") == "." else pc.replace_substring(column, ",", ".")


def common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    """Return the type for a column of two files. Only numbers widen: other types that differ become text."""
    if first == second or pa.null() in (first, second):
        return second if first == pa.null() else first
    pair = (first, second)
    if all(pa.types.is_signed_integer(type) for type in pair):
        return pa.int64()
    if all(pa.types.is_integer(type) or pa.types.is_decimal128(type) for type in pair):
        return pa.decimal128(38, max(getattr(type, "scale", 0) for type in pair))
    if all(pa.types.is_integer(type) or pa.types.is_decimal(type) or pa.types.is_floating(type) for type in pair):
        return pa.float64()
    return pa.string() if pa.string() in pair or first.id != second.id else first


def _is_written(cell: str, written: str) -> bool:
    try:
        datetime.strptime(cell, written)  # noqa: DTZ007
    except ValueError:
        return False
    return True
