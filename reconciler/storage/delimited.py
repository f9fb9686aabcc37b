"""Delimited text as records with their lines, and where its header is.

Arrow splits the records into cells. It and DuckDB both accept a quote that never closes, and neither gives a bad row's
line after a value with a line break. So records are framed here.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from reconciler.model import limits
from reconciler.storage.options import Format
from reconciler.storage.rows import bad_file, plain_heading
from reconciler.storage.text import guards_formulas, open_text, unguarded

DELIMITERS = ",;\t|"
_SAMPLE_LINES = 200
_SKIP = "If a title stands above the header, set the format's `skip_rows` to the number of lines before the header"


class CsvDialect:
    def __init__(self, delimiter: str, quote: str, trim: bool = False) -> None:
        self.delimiter, self.quote, self.trim = delimiter, quote, trim
        d, q, pad = re.escape(delimiter), re.escape(quote), " *+" if trim and delimiter != " " else ""
        opening = f"{q}(?:[^{q}]++|{q}{q})*+" if quote else "(?!)"
        self._cell = f"{pad}(?:{opening}{q}{pad}|(?!{q or '(?!)'})[^{d}]*+)"
        self._cells = re.compile(f"({self._cell}){d}")
        self._closed = re.compile(f"(?:{self._cell}{d})*+")
        self._open = re.compile(f"(?:{self._cell}{d})*+{pad}{opening}")

    def records(self, lines: Iterable[str], first: int) -> Iterator[tuple[int, str]]:
        """Yield each record without its line end, with the line on which it starts."""
        quote, is_open, numbered = self.quote, self._open.fullmatch, enumerate(lines, first)
        for number, line in numbered:
            if quote and quote in line and is_open(line):
                parts, size = [line], 0
                for _, more in numbered:
                    parts.append(more)
                    if (size := size + len(more)) > limits.CSV_RECORD_CHARACTERS or not is_open(quote + more):
                        break
                line = "".join(parts)
            yield number, line.rstrip("\r\n")

    def exactly(self, width: int) -> re.Pattern[str]:
        return re.compile(f"(?:{self._cell}{re.escape(self.delimiter)}){{{width - 1}}}{self._cell}")

    def cells(self, record: str) -> list[str] | None:
        """Split a record into cells, which keep their quotes. None means that the quotes do not pair up."""
        if not self._closed.fullmatch(ended := record + self.delimiter):
            return None
        cells: list[str] = self._cells.findall(ended)
        return [cell.strip(" ") for cell in cells] if self.trim else cells

    def is_needlessly_quoted(self, cell: str) -> bool:
        inside, marks = cell[1:-1], {*DELIMITERS, self.delimiter, self.quote, "\r", "\n"}
        return (
            bool(self.quote and inside)
            and cell[0] == self.quote
            and inside == inside.strip()
            and marks.isdisjoint(inside)
        )

    def headings(self, record: str) -> list[str]:
        """Return a header's names, without their quotes, the spaces around them, or blank ones at the end."""
        quote = self.quote
        names = [
            (cell[1:-1].replace(quote * 2, quote) if quote and cell.startswith(quote) else cell).strip()
            for cell in self.cells(record) or ()
        ]
        while names and not names[-1]:
            names.pop()
        return names


class Layout(NamedTuple):
    dialect: CsvDialect
    names: list[str]  # a column without a heading has ""
    header: str | None
    lines_before: int  # before the first row of values
    all_quoted: bool = False  # so its writer may have had no way to tell NULL from empty text
    keeps_empty_rows: bool = False  # a row of empty cells is one of NULLs, and no gap in a spreadsheet


def layout_of(path: Path, format: Format, wanted: Sequence[str] | None, all_wanted: bool = True) -> Layout:
    skipped = format.get("skip_rows", 0)
    with open_text(path, format, "r") as file:
        sample = list(islice(file, skipped, skipped + _SAMPLE_LINES))
    if any("\0" in line for line in sample[:1]) and format.get("header", True):
        raise UnicodeError
    quote = format.get("quote", '"')
    candidates = {}
    for delimiter in format.get("delimiter", DELIMITERS):
        dialect = CsvDialect(delimiter, quote, trim=True)
        found = [(line, text, dialect.headings(text)) for line, text in dialect.records(sample, skipped + 1)]
        candidates[delimiter] = [_Row(*row) for row in found if row[2]]
    if not format.get("header", True):
        delimiter = _likeliest(candidates)
        dialect = CsvDialect(delimiter, quote, format.get("trim", False))
        width = len(dialect.cells(rows[0].text) or ()) if (rows := candidates[delimiter]) else 1
        return Layout(
            dialect, list(wanted or (f"column{n + 1}" for n in range(width))), None, skipped, keeps_empty_rows=True
        )
    if not any(candidates.values()):
        raise bad_file(path, "the file is empty, or its first quote never closes. It needs a header at least")
    delimiter, header = _naming(wanted, all_wanted, candidates, path) if wanted else _first(candidates, path, format)
    _refuse_rows_above(header, candidates[delimiter], CsvDialect(delimiter, quote), path)
    padded = all(cell.startswith(" ") for cell in header.text.split(delimiter)[1:] or [""])
    dialect = CsvDialect(delimiter, quote, format.get("trim", padded))
    cells = (cell for row in candidates[delimiter] if row.line >= header.line for cell in dialect.cells(row.text) or ())
    all_quoted = bool(quote) and all(cell.startswith(quote) for cell in cells) and len(header.names) > 1
    lines_before = header.line + len(re.findall(r"\r\n?|\n", header.text))
    is_marked = format.get("quote_all") or sum(map(dialect.is_needlessly_quoted, dialect.cells(header.text) or ())) == 1
    names = unguarded(pa.array(header.names, pa.string())).to_pylist() if guards_formulas(format) else header.names
    return Layout(dialect, names, header.text, lines_before, all_quoted, is_marked)


def marked_headings(headings: list[str], quote: str) -> list[str]:
    """Quote just one heading needlessly. By that, `layout_of` knows that empty rows count; other readers ignore it."""
    plain = next((place for place, heading in enumerate(headings) if not heading.startswith(quote)), None)
    return [f"{quote}{heading}{quote}" if place == plain else heading for place, heading in enumerate(headings)]


class _Row(NamedTuple):
    line: int
    text: str
    names: list[str]


def _naming(wanted: Sequence[str], all_wanted: bool, candidates: dict[str, list[_Row]], path: Path) -> tuple[str, _Row]:
    """Find the first row that names most of the wanted columns."""

    def lacking(row: _Row) -> list[str]:
        names = set(map(plain_heading, row.names))
        return [name for name in wanted if plain_heading(name) not in names]

    rows = ((delimiter, row) for delimiter, rows in candidates.items() for row in rows)
    delimiter, best = min(rows, key=lambda pair: (len(lacking(pair[1])), pair[1].line))
    if len(missing := lacking(best)) == len(wanted):
        fix = "Check the format's `delimiter` and `skip_rows`, or set `header: false` if the file has none"
        raise bad_file(path, f"no header names the columns {', '.join(wanted)}. {fix}")
    if missing and all_wanted:
        raise bad_file(path, f"the header lacks {', '.join(missing)}. Fix it, or the columns expected", best.line)
    return delimiter, best


def _refuse_rows_above(header: _Row, rows: list[_Row], dialect: CsvDialect, path: Path) -> None:
    """Refuse what may be values above the header, where sorting a sheet can put them. A title is passed over."""
    for row in rows[: rows.index(header)]:
        filled, width = sum(map(bool, row.names)), len(dialect.cells(row.text) or ())
        if width >= len(header.names) and (filled > 1 or len(header.names) == 1):
            problem = f"this line may hold values, but the header is on line {header.line}. Move that to the top"
            raise bad_file(path, f"{problem}. {_SKIP} ({header.line - 1})", row.line)


def _first(candidates: dict[str, list[_Row]], path: Path, format: Format) -> tuple[str, _Row]:
    """With no names to look for, take the first row as the header, unless it looks like something else."""
    delimiter = _likeliest(candidates)
    header, *rows = candidates[delimiter]
    if len(header.names) == 1 and (wider := [row for row in rows if len(row.names) > 1]) and len(wider) * 2 > len(rows):
        problem = f"this line has one value, and line {wider[0].line} has {len(wider[0].names)}. {_SKIP}"
        raise bad_file(
            path, f"{problem} ({wider[0].line - 1}?). If the file has one column, set `delimiter`", header.line
        )
    if len(header.names) == 1 and any(mark in header.text for mark in DELIMITERS) and header.text == header.names[0]:
        raise bad_file(path, f"the header has no {delimiter!r}, but another mark. Set the format's `delimiter` to it")
    if "header" not in format and any(re.fullmatch(r"-?\d+([.,]\d+)?|\d{4}-\d\d-\d\d.*", n) for n in header.names):
        fix = f"Set the format's `header` to false if the file has none, or to true if this is it. {_SKIP}"
        raise bad_file(path, f"this line holds a number or a date, so it may not be the header. {fix}", header.line)
    return delimiter, header


def _likeliest(candidates: dict[str, list[_Row]]) -> str:
    """Return the delimiter that splits the first row, and most rows alike."""

    def score(delimiter: str) -> tuple[bool, int, int]:
        widths = [len(row.names) for row in candidates[delimiter]]
        usual, count = max(Counter(w for w in widths if w > 1).items(), key=lambda pair: pair[1], default=(0, 0))
        return widths[:1] == [usual], count if widths else -1, usual

    return max(candidates, key=score)
