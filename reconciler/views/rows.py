"""Rows of data: as a table for a terminal, as JSON, and the offending rows of a data test."""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import count
from typing import Any

from reconciler.model.results import OffendingRows, RowSample, ValueKind
from reconciler.views import terminal

_LONGEST_CELL = 40
_LONGEST_SHOWN = 60  # where the rows are all that was asked for
_MOST_OFFENDING_COLUMNS = 8
_JSON_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?")


def cell(value: str | None, longest: int = _LONGEST_CELL) -> str:
    return "NULL" if value is None else terminal.clipped(value or "''", longest)


def row_lines(columns: Sequence[str], rows: Iterable[Sequence[str | None]], longest: int = _LONGEST_CELL) -> list[str]:
    return terminal.aligned(([terminal.paint(cell(value, longest)) for value in row] for row in rows), columns)


def rows_text(sample: RowSample, masked: Sequence[str], *, has_more: bool) -> str:
    total = terminal.counted(len(sample.rows), "row")
    total = f"The first {total}; raise --limit for more." if has_more else f"{total}."
    total += f" Masked: {terminal.listed(masked)}." if masked else ""
    return terminal.paragraphs(row_lines(sample.columns, sample.rows, _LONGEST_SHOWN), [terminal.dim(total)])


def offending_lines(failed: Iterable[OffendingRows]) -> list[str]:
    """Name each test, above its rows. Of a wide table they have the tested columns and the first few."""
    lines = []
    for each in failed:
        tested = {name.lower() for name in each.tested_columns}
        places = sorted(range(len(each.columns)), key=lambda place: each.columns[place].lower() not in tested)
        places = sorted(places[: max(_MOST_OFFENDING_COLUMNS, len(tested))])
        some = f", of which {len(each.rows)} are" if 0 < len(each.rows) < each.count else ""
        verb = "warns of" if each.only_warns else "fails on"
        lines.append(terminal.paint(f"test {each.test} {verb} {terminal.counted(each.count, 'row')}{some}:"))
        if each.rows:
            table = row_lines([each.columns[at] for at in places], ([row[at] for at in places] for row in each.rows))
            lines += terminal.indented(table)
        else:
            lines[-1] = lines[-1].removesuffix(":")
    return lines


def rows_json(sample: RowSample) -> dict[str, Any]:
    """Return the columns, and a mapping for each row. A second column of one name gets a number."""
    names = distinct_names(sample.columns)
    rows = (zip(names, map(_json_value, row, sample.kinds), strict=True) for row in sample.rows)
    return {"columns": names, "rows": list(map(dict, rows))}


def distinct_names(columns: Sequence[str]) -> list[str]:
    names = list[str]()
    for name in columns:
        numbered = (f"{name}_{number}" for number in count(1))
        names.append(next(n for n in numbered if n not in names and n not in columns) if name in names else name)
    return names


def _json_value(text: str | None, kind: ValueKind) -> object:
    """A number that JSON's readers would change, such as a decimal of 30 digits, stays text."""
    if text is not None and kind == "boolean":
        return text == "true"
    if text is None or kind != "number" or not _JSON_NUMBER.fullmatch(text):
        return text
    if text.lstrip("-").isdecimal():
        return int(Decimal(text))
    return float(text) if Decimal(repr(float(text))) == Decimal(text) else text
