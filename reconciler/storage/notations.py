"""Dates and numbers in local notations. A notation is taken from a column only where its values allow just one."""

import re
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.storage.options import Format
from reconciler.storage.rows import Chunk

DAY_FIRST = "day_first"  # the key under which a column's format keeps the order that its dates have shown

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    spelling: number for number, name in enumerate(_MONTHS.split(), 1) for spelling in (name, name[:3])
} | {"sept": 9}
_EITHER_ORDER = r"(?P<first>\d\d?)[./-](?P<second>\d\d?)[./-](?P<year>\d{4})\b"
_ONE_ORDER = (
    r"(?P<year>\d{4})[./-](?P<month>\d\d?)[./-](?P<day>\d\d?)(?!\d)",
    r"(?P<day>\d\d?)\.?[ -](?P<month>[a-z]+)\.?[ -](?P<year>\d{4})\b",
    r"(?P<month>[a-z]+)\.? (?P<day>\d\d?),? (?P<year>\d{4})\b",
)
_CLOCK = re.compile(r",? +(\d\d?)(:[\d:.]+)(?: ?([ap])m)?$", re.IGNORECASE)
# By thousands separator, the numbers in which it can be nothing else.
_GROUPED = {
    ",": r"(,\d{3})+\.\d+|(,\d{3}){2,}",
    ".": r"(\.\d{3})+,\d+|(\.\d{3}){2,}",
    **{mark: rf"({mark}\d{{3}})+([.,]\d+)?" for mark in "' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"},
}


def column_formats(chunks: Iterator[Chunk], schema: pa.Schema, format: Format) -> list[Format]:
    """Return each column's format, with the notation that its values show.

    It reads the first chunk, and goes on only while some column's dates could be in either order.
    """
    found: list[Format] = [format] * len(schema)
    undecided: Sequence[int] = range(len(schema))
    while undecided and (chunk := next(chunks, None)):
        shown = {place: _notation(chunk.columns[place], schema.types[place], format) for place in undecided}
        for place, notation in shown.items():
            found[place] = {**format, **(notation or {})}
        undecided = [place for place, notation in shown.items() if notation is None]
    return found


def _notation(cells: pa.Array, type: pa.DataType, format: Format) -> Format | None:
    """Return the notation of these cells, or None if only later cells can tell."""
    if pa.types.is_date(type) or pa.types.is_timestamp(type):
        if ("date_format" if pa.types.is_date(type) else "timestamp_format") in format:
            return {}
        parts = pc.extract_regex(cells, rf"^\s*{_EITHER_ORDER}").drop_null()
        if not len(parts):
            return {}
        is_first_a_day, is_second_a_day = (pc.max(part.cast(pa.int8())).as_py() > 12 for part in parts.flatten()[:2])
        if is_first_a_day != is_second_a_day:
            return {DAY_FIRST: is_first_a_day}
        return {} if is_first_a_day else None
    is_number = pa.types.is_integer(type) or pa.types.is_decimal(type) or pa.types.is_floating(type)
    if not is_number or "thousands" in format:
        return {}
    marks = [
        mark
        for mark, groups in _GROUPED.items()
        if mark != format.get("decimal")
        and pc.any(pc.match_substring_regex(cells, rf"^\s*[+\x{{2212}}-]?[1-9]\d{{0,2}}({groups})\s*$")).as_py()
    ]
    return {"thousands": marks[0]} if len(marks) == 1 else {}


def iso_spelling(cell: str, day_first: bool | None) -> str:
    """Return a date, with or without a time, as ISO 8601 writes it. Any other text stays as it is."""
    if found := re.match(_EITHER_ORDER, cell):
        first, second = int(found["first"]), int(found["second"])
        if day_first is None and first != second and max(first, second) <= 12:
            raise ValueError("may have its day or its month first. Write it like 2026-01-31")
        day, month = (first, second) if (first > 12 if day_first is None else day_first) else (second, first)
    elif found := next(filter(None, (re.match(form, cell, re.IGNORECASE) for form in _ONE_ORDER)), None):
        written = found["month"].lower()
        day, month = int(found["day"]), int(written) if written.isdecimal() else _MONTH_NUMBERS.get(written, 0)
    else:
        return cell
    return f"{found['year']}-{month:02}-{day:02}{_CLOCK.sub(_on_24_hours, cell[found.end() :])}"


def _on_24_hours(clock: re.Match[str]) -> str:
    hour, half = int(clock[1]), (clock[3] or "").lower()
    if half and 1 <= hour <= 12:
        hour = hour % 12 + 12 * (half == "p")
    elif half:
        return clock[0]
    return f" {hour:02}{clock[2]}"
