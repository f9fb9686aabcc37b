"""What CSV and JSON Lines share: compressed text, values as text, and cells that no spreadsheet runs as formulas."""

import codecs
import io
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.model.operations import WorkFailed
from reconciler.storage.options import Format, compression_of
from reconciler.storage.rows import is_text, unsupported
from reconciler.storage.values import DATE, matches

# Text that already starts with marks gets one more, so that reading takes off only ours.
_STARTS_A_FORMULA = r"^'*[=+\-@\t\r]"
# These can call no function and refer to no cell: signs with digits, as in a phone number, and a handle such as @ana.
_HARMLESS = r"^'*([+-]([0-9 ()./,%+\-\p{Sc}]|[0-9][eE][+-]?[0-9])*|@[\pL\pN_]*)$"
_CELL_REFERENCE = r"(?i)^'*@([a-z]{1,3}[0-9]+|r[0-9]*c[0-9]*|[rc])$"


def open_text(path: Path, format: Format, mode: Literal["r", "w"]) -> io.TextIOWrapper:
    try:
        encoding = codecs.lookup(format.get("encoding", "utf-8")).name
        "".encode(encoding)
    except LookupError:
        message = f"There is no encoding {format['encoding']}. Use one such as utf-8, cp1252 or utf-16."
        raise WorkFailed("bad-format", message) from None
    if encoding == "utf-8" and (mode == "r" or format.get("byte_order_mark")):
        encoding = "utf-8-sig"
    codec = {"none": None, "bzip2": "bz2"}.get(compression := compression_of(format), compression)
    stream = (pa.input_stream if mode == "r" else pa.output_stream)(path, compression=codec)
    return io.TextIOWrapper(stream, encoding=encoding, newline="")


def as_text(column: pa.Array, field: pa.Field, kind: str) -> pa.Array:
    """Return values in the plain form that is read back unchanged. An instant is given in UTC."""
    if pa.types.is_timestamp(column.type) and column.type.tz:
        column = column.cast(pa.timestamp(column.type.unit, "UTC"))
    text = column.cast(pa.string())
    if pa.types.is_decimal(column.type) and pc.any(pc.match_substring(text, "E")).as_py():
        return pa.array([None if value is None else f"{value:f}" for value in column.to_pylist()], pa.string())
    dated = pa.types.is_date(column.type) or pa.types.is_timestamp(column.type)
    if dated and not pc.all(matches(text, f"{DATE}.*"), min_count=0).as_py():
        raise unsupported(field, kind, " with a value outside the years 0 to 9999")
    return text


def joined(columns: Iterable[pa.Array | str], separator: str, line_end: str) -> str:
    lines = pc.binary_join_element_wise(*columns, separator)
    return line_end.join(lines.to_pylist()) + line_end


def guards_formulas(format: Format) -> bool:
    return format["type"] == "csv" and bool(format.get("escape_formulas", True))


class FormulaGuard:
    def __init__(self) -> None:
        self.count = 0

    def guarded_batch(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = [self.guarded(column) if is_text(column.type) else column for column in batch.columns]
        return pa.RecordBatch.from_arrays(columns, schema=batch.schema)

    def guarded(self, texts: pa.Array) -> pa.Array:
        plain = texts.cast(pa.string())
        if (is_formula := _formulas_in(plain)) is None:
            return texts
        self.count += pc.sum(is_formula).as_py()
        return pc.if_else(is_formula, pc.binary_join_element_wise("'", plain, ""), plain).cast(texts.type)

    def notes(self) -> tuple[str, ...]:
        """Return sentences for the run's message, if any value was escaped."""
        values = "1 value" if self.count == 1 else f"{self.count:,} values"
        return (f"{values} that a spreadsheet would run as a formula got a leading '.",) if self.count else ()


def unguarded(texts: pa.Array) -> pa.Array:
    is_marked = pc.starts_with(texts, "'")
    if not pc.any(is_marked).as_py() or (is_formula := _formulas_in(texts)) is None:
        return texts
    return pc.if_else(pc.and_(is_marked, is_formula), pc.utf8_slice_codeunits(texts, 1), texts)


def _formulas_in(texts: pa.Array) -> pa.Array | None:
    """Return a mask of the texts that a spreadsheet would run, or None if there are none, as in most columns."""
    starts = pc.match_substring_regex(texts, _STARTS_A_FORMULA)
    if not pc.any(starts).as_py():
        return None
    is_harmless = pc.and_not(
        pc.match_substring_regex(texts, _HARMLESS), pc.match_substring_regex(texts, _CELL_REFERENCE)
    )
    return pc.and_not(starts, is_harmless)
