"""CSV and other delimited text. An empty cell is NULL, and `""` is empty text."""

import shutil
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from reconciler.model.operations import WorkFailed
from reconciler.storage import rows
from reconciler.storage.delimited import DELIMITERS, CsvDialect, Layout, layout_of, marked_headings
from reconciler.storage.formats import TypeGuess
from reconciler.storage.options import Format
from reconciler.storage.text import FormulaGuard, as_text, guards_formulas, joined, open_text, unguarded
from reconciler.storage.values import column_formats


def read(path: Path, format: Format, schema: pa.Schema | None) -> rows.OpenFile:
    layout = layout_of(path, format, schema.names if schema else None)
    schema = schema or _guessed(path, format, layout)
    places = rows.places_of(schema.names, layout.names, path)
    in_doubt = layout.all_quoted and not {"null_text", "quote_all"} & format.keys()
    doubtful = [place for place, field in zip(places, schema, strict=True) if in_doubt and rows.is_text(field.type)]
    with closing(_chunks(path, format, layout, places)) as sample:
        formats = column_formats(sample, schema, format)
    return rows.OpenFile(schema, _chunks(path, format, layout, places, doubtful), layout.dialect.delimiter, formats)


def _guessed(path: Path, format: Format, layout: Layout) -> pa.Schema:
    guesses = [TypeGuess(format, by_hand=True) for _ in layout.names]
    for chunk in _chunks(path, format, layout, range(len(guesses))):
        for guess, column in zip(guesses, chunk.columns, strict=True):
            guess.see(column)
    named = [rows.plain_heading(name) for name in layout.names if name]
    for place, (name, guess) in enumerate(zip(layout.names, guesses, strict=True), 1):
        if not name and guess.seen:
            fix = "Give it one. If a title stands above the header, set the format's `skip_rows`"
            raise rows.bad_file(path, f"column {place} has values but no heading. {fix}", layout.lines_before)
        if named.count(rows.plain_heading(name)) > 1:
            raise rows.bad_file(path, f"the header names {name!r} twice. Rename one", layout.lines_before)
    return pa.schema((name, guess.type()) for name, guess in zip(layout.names, guesses, strict=True) if name)


def _chunks(
    path: Path, format: Format, layout: Layout, places: Sequence[int], doubtful: Sequence[int] = ()
) -> Generator[rows.Chunk]:
    dialect, width = layout.dialect, len(layout.names)
    delimiter, quote, fits = dialect.delimiter, dialect.quote or "\n", dialect.exactly(width).fullmatch
    blank, keeps_all = f"{delimiter} \t", format.get("keep_empty_rows")
    keeps_whole = keeps_all is None and layout.keeps_empty_rows
    header = layout.header if width > 1 else None
    unheaded = [place for place, name in enumerate(layout.names) if not name and place not in places]
    with open_text(path, format, "r") as file:
        records = dialect.records(islice(file, layout.lines_before, None), layout.lines_before + 1)
        while True:
            lines, texts, regular, bad, size = [], [], [], [], 0
            for line, text in records:
                usual = fits(text) if quote in text else text.count(delimiter) == width - 1
                is_empty = not text.strip(blank) or (width > 1 and _is_empty(text, dialect))
                if is_empty and not (keeps_all or (keeps_whole and usual)):
                    continue
                try:
                    if text.removeprefix("\ufeff") == header:  # files that were joined keep their marks
                        raise ValueError("this row repeats the header. Remove it")
                    if usual and doubtful and quote * 2 in text:
                        _refuse_quoted_nothing(text, layout, doubtful)
                    regular.append(
                        text if usual and not (dialect.trim or unheaded) else _regular(text, layout, unheaded)
                    )
                    lines.append(line)
                    texts.append(text)
                except ValueError as error:
                    bad.append(rows.BadRow(line, text, str(error)))
                if (size := size + len(text)) > rows.BATCH_CHARACTERS or len(lines) + len(bad) == rows.BATCH_ROWS:
                    break
            if not lines and not bad:
                return
            yield rows.Chunk(_columns(regular, format, layout, places), lines, texts, bad)


def _refuse_quoted_nothing(record: str, layout: Layout, places: Sequence[int]) -> None:
    cells = layout.dialect.cells(record) or []
    for place in (place for place in places if cells[place] == layout.dialect.quote * 2):
        raise ValueError(
            f"column {layout.names[place]} may be NULL or empty text, as the file quotes every cell. "
            "Set the format's `null_text` to '' for NULL, or `quote_all` to true for empty text"
        )


def _is_empty(record: str, dialect: CsvDialect) -> bool:
    """Whether a record is an empty row, as written by a program that quotes every cell."""
    return (
        not record.strip(f"{dialect.delimiter}{dialect.quote} ")
        and bool(dialect.cells(record))
        and not dialect.headings(record)
    )


def _regular(record: str, layout: Layout, unheaded: Sequence[int]) -> str:
    """Return a record with exactly the header's number of cells."""
    cells, width = layout.dialect.cells(record), len(layout.names)
    nothing = ("", layout.dialect.quote * 2)
    if cells is None:
        raise ValueError(
            "the quotes of this row do not pair up. Close each and double a quote inside a value, "
            "or set the format's `quote` to the file's mark, or to '' for none"
        )
    if len(cells) < width or any(cell.strip() not in nothing for cell in cells[width:]):
        raise ValueError(
            f"this row has {len(cells)} values for {width} columns. Give each column one, in quotes if it holds "
            f"{layout.dialect.delimiter!r}, or check the format's `delimiter` and `skip_rows`"
        )
    for place in (place for place in unheaded if cells[place].strip() not in nothing):
        raise ValueError(f"column {place + 1} has a value but no heading. Give it one")
    return layout.dialect.delimiter.join(cells[:width])


def _columns(records: list[str], format: Format, layout: Layout, places: Sequence[int]) -> list[pa.Array]:
    names = [str(place) for place in range(len(layout.names))]
    data = "\n".join(["", *records, ""]).encode()  # after an empty line, Arrow takes no U+FEFF for a byte-order mark
    if not records:
        return [pa.array([], pa.string()) for _ in places]
    table = pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(column_names=names, skip_rows=1, block_size=len(data) + 1, use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=layout.dialect.delimiter,
            quote_char=layout.dialect.quote or False,
            newlines_in_values=True,
            ignore_empty_lines=False,
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=["", format.get("null_text", "")],
            strings_can_be_null=True,
            quoted_strings_can_be_null=format.get("null_text") == "",
        ),
    )
    columns = [table.column(place).combine_chunks() for place in places]
    return list(map(unguarded, columns)) if guards_formulas(format) else columns


def write(batches: Iterator[pa.RecordBatch], schema: pa.Schema, path: Path, format: Format) -> None:
    delimiter, line_end = format.get("delimiter", ","), "\r\n" if format.get("line_end") == "crlf" else "\n"
    names = pa.array(schema.names, pa.string())
    names = FormulaGuard().guarded(names) if guards_formulas(format) else names
    headings = (
        _cells(names, pa.field("of headings", pa.string()), format).to_pylist() if format.get("header", True) else []
    )
    header, has_empty_row = delimiter.join(headings) + line_end if headings else "", False
    with open_text(path, format, "w") as file:
        file.write(header)
        for batch in batches:
            cells = [_cells(column, field, format) for column, field in zip(batch.columns, schema, strict=True)]
            file.write(joined(cells, delimiter, line_end))
            has_empty_row = has_empty_row or _has_empty_row(cells, format)
    if has_empty_row and (marked := marked_headings(headings, format.get("quote", '"'))) != headings:
        unmarked = path.rename(path.with_name(f".{path.name}.unmarked"))
        with open_text(unmarked, format, "r") as old, open_text(path, format, "w") as file:
            old.read(len(header))
            file.write(delimiter.join(marked) + line_end)
            shutil.copyfileobj(old, file)
        unmarked.unlink()


def _has_empty_row(cells: Sequence[pa.Array], format: Format) -> bool:
    """Whether a reader would take some row for an empty one of a spreadsheet."""
    is_empty = None
    for column in cells:
        is_blank = pc.equal(pc.utf8_trim(column, format.get("quote", '"') + " \t"), "")
        is_empty = is_blank if is_empty is None else pc.and_(is_empty, is_blank)
        if not pc.any(is_empty).as_py():
            return False
    return True


def _cells(column: pa.Array, field: pa.Field, format: Format) -> pa.Array:
    quote, null, text = format.get("quote", '"'), format.get("null_text", ""), as_text(column, field, "csv")
    if pa.types.is_decimal(field.type) or pa.types.is_floating(field.type):
        text = pc.replace_substring(text, ".", format.get("decimal", "."))
    marks = format.get("delimiter", ",") + (quote + DELIMITERS if quote else "")  # a reader may be guessing which
    special = "".join(f"\\x{ord(mark):02x}" for mark in marks)
    needs_quotes = pc.match_substring_regex(text, rf"[{special}\r\n]" + (r"|^[ \x{feff}]| $" if quote else ""))
    needs_quotes = pc.or_(needs_quotes, pc.is_in(text, pa.array(["", null])))
    if quote and format.get("quote_all"):
        needs_quotes = text.is_valid()
    if pc.any(needs_quotes).as_py():
        if not quote:
            message = f"A value in column {field.name} cannot be written without quotes. Set the format's `quote`."
            raise WorkFailed("unsupported-type", message)
        quoted = pc.binary_join_element_wise(quote, pc.replace_substring(text, quote, quote * 2), quote, "")
        text = pc.if_else(needs_quotes, quoted, text)
    return text.fill_null(null)
