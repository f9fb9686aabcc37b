"""What CSV and JSON Lines share: compressed text, and values as text."""

import codecs
import io
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.model.operations import WorkFailed
from reconciler.storage.options import Format, compression_of
from reconciler.storage.rows import unsupported
from reconciler.storage.values import DATE, matches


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
