"""Infers the types of a text file's columns, where nothing states them."""

from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.storage.options import Format
from reconciler.storage.values import DATE, TIME, ZONE, matches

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
