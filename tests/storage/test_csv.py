"""CSV as people save it gives the clean file's rows, or a message with the cause and the option that fixes it."""

import csv
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler.model.operations import WorkFailed
from reconciler.storage.formats import read_batches, write_batches
from reconciler.storage.text import FormulaGuard

CLEAN = "id,day,amount,city\n1,2026-01-31,1234.50,Zürich\n2,2026-02-01,,Bern\n"
SCHEMA = pa.schema({"id": pa.int32(), "day": pa.date32(), "amount": pa.decimal128(9, 2), "city": pa.string()})
ROWS = [(1, date(2026, 1, 31), Decimal("1234.50"), "Zürich"), (2, date(2026, 2, 1), None, "Bern")]
SEMICOLONS = CLEAN.replace(",", ";")
either_way = pytest.mark.parametrize("schema", [SCHEMA, None], ids=["typed", "untyped"])


@pytest.fixture
def read(tmp_path):
    def read(content, schema=None, on_bad_row=None, **options):
        (path := tmp_path / "orders.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        table = read_batches(path, {"type": "csv", **options}, schema, on_bad_row).read_all()
        return [tuple(row.values()) for row in table.to_pylist()]

    return read


SAME = {
    "clean": CLEAN,
    "semicolons and decimal commas": SEMICOLONS.replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,\n \n"),
    "quoted empty rows": CLEAN + '"","","",""\n',
    "other letter case": CLEAN.replace("id,day,amount,city", "ID,Day,AMOUNT,City "),
    "empty columns at the end": CLEAN.replace("\n", ",,\n"),
    "all in quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "spaces after commas": CLEAN.replace(",", ", "),
    "spaces around a number": CLEAN.replace("1234.50", " 1234.50 "),
    "thousands": SEMICOLONS.replace("1234.50", "1.234,50"),
    "quoted thousands": CLEAN.replace("1234.50", '"1,234.50"'),
    "thousands by spaces": SEMICOLONS.replace("1234.50", "1\xa0234,50"),
    "Swiss thousands": SEMICOLONS.replace("1234.50", "1'234.50"),
    "years first": CLEAN.replace("-", "/"),
    "named months": CLEAN.replace("2026-01-31", "31 Jan 2026").replace("2026-02-01", "1-FEB-2026"),
    "days first": CLEAN.replace("2026-01-31", "31.01.2026").replace("2026-02-01", "01.02.2026"),
    "months first": CLEAN.replace("2026-01-31", "1/31/2026").replace("2026-02-01", "2/1/2026"),
}
FIXED = {
    "Windows text": (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
    "UTF-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "years of two digits": (
        CLEAN.replace("2026-01-31", "31-Jan-26").replace("2026-02-01", "1-Feb-26"),
        {"date_format": "%d-%b-%y"},
    ),
    "a formula's error": (CLEAN.replace(",,", ",#DIV/0!,"), {"null_text": "#DIV/0!"}),
    "a word for nothing": (CLEAN.replace(",,", ",NA,"), {"null_text": "NA"}),
    "no header": (CLEAN.partition("\n")[2], {"header": False}),
}


@either_way
@pytest.mark.parametrize("name", SAME)
def test_a_harmless_difference_gives_the_same_rows(read, name, schema):
    assert read(SAME[name], schema) == ROWS


@either_way
@pytest.mark.parametrize("name", FIXED)
def test_another_difference_names_the_option_that_mends_it(read, name, schema):
    content, options = FIXED[name]
    with pytest.raises(WorkFailed, match=rf"orders\.csv.*`{next(iter(options))}"):
        read(content, schema)
    assert read(content, schema, **options) == ROWS


@pytest.mark.parametrize("title", ["Orders\n\n", "Orders,,,\n,,,\n", "Orders, January\n\n", "sep=,\n\n"])
def test_a_title_is_passed_over_when_the_columns_are_known_and_otherwise_named(read, title):
    assert read(title + CLEAN, SCHEMA) == read(title + CLEAN, skip_rows=2) == ROWS
    with pytest.raises(WorkFailed, match="`skip_rows`"):
        read(title + CLEAN)


@pytest.mark.parametrize("number", ["1,234", "1.234"])
def test_a_number_with_two_meanings_is_not_guessed(read, number):
    content = f"n;note\n{number};a\n"
    with pytest.raises(WorkFailed, match=r"orders.csv:2: .*`decimal`"):
        read(content)
    assert read(content, decimal=number[1]) == [(Decimal("1.234"), "a")]
    assert read(content, thousands=number[1]) == [(1234, "a")]


@pytest.mark.parametrize("number", ["(7.25)", "7.25-"])
def test_a_number_as_accountants_write_it_does_not_turn_its_column_into_text(read, number):
    with pytest.raises(WorkFailed, match=r"orders.csv:3: the value in column n "):
        read(f"n|note\n1.5|a\n{number}|b\n")


def test_a_typographic_minus_is_a_minus_and_codes_stay_text(read):
    row = (Decimal("-7.25"), "(030)", "555 123 456", "192.168.100.200")
    assert read("a,b,c,d\n\N{MINUS SIGN}7.25,(030),555 123 456,192.168.100.200\n") == [row]


def test_a_heading_matches_however_its_accents_are_encoded(read):
    assert read("e\u0301te\u0301,n\na,1\n", pa.schema({"été": pa.string()})) == [("a",)]


def test_the_header_of_a_second_file_is_no_row_even_behind_its_byte_order_mark(read):
    with pytest.raises(WorkFailed, match=r"orders.csv:3: this row repeats the header"):
        read("\ufeffa,b\nx,y\n" * 2)


def test_json_lines_may_be_joined_and_what_is_not_json_is_named(read):
    bad = []
    lines = ['\ufeff{"n": 1}', '\ufeff{"n": 2}', '{"n": NaN}', '[{"n": 3},', '{"n": "\\ud83d"}']
    assert read("\r\n".join(lines), pa.schema({"n": pa.string()}), bad.append, type="jsonl") == [("1",), ("2",)]
    assert [row.line for row in bad] == [3, 4, 5] and "NaN" in bad[0].cause and "list" in bad[1].cause


def test_rows_above_the_header_are_never_taken_for_a_title(read):
    header, *rows = CLEAN.splitlines()
    with pytest.raises(WorkFailed, match=r"orders.csv:1: .*header is on line 3.*`skip_rows`"):
        read("\n".join([*rows, header]), SCHEMA)


def test_quoted_nothing_is_empty_text_unless_the_format_makes_it_null(read):
    assert read('a,b\nx,""\n') == [("x", "")]
    assert read('a,b\nx,""\ny,z\n', null_text="") == [("x", None), ("y", "z")]


def test_where_every_cell_is_quoted_the_format_must_say_what_quoted_nothing_is(read):
    content = '"a","b"\n"x",""\n"y","z"\n'
    with pytest.raises(WorkFailed, match=r"orders.csv:2: column b .*`null_text`"):
        read(content)
    assert (read(content, null_text="")[0], read(content, quote_all=True)[0]) == (("x", None), ("x", ""))


def test_bad_rows_have_their_own_lines_and_texts_and_the_rest_arrive(read):
    bad = []
    lines = ['3,2026-01-01,1,"two\nlines"', "", "4,2026-02-30,1,x", "5,2026-01-01", "id,day,amount,city"]
    lines += ["6,2026-01-01,12345678,x", '7,2026-01-01,1,"open', "8,2026-01-01,1,x"]

    rows = read(CLEAN + "\n".join(lines), SCHEMA, bad.append)

    assert [row[0] for row in rows] == [1, 2, 3]
    assert [(row.line, row.text) for row in bad] == [
        *zip((7, 8, 9, 10), lines[2:6], strict=True),
        (11, "\n".join(lines[6:])),
    ]
    assert "quotes" in bad[-1].cause


def test_untyped_columns_take_a_type_only_if_every_value_has_it(read):
    content = "zip,n,late,big\n" + "01234,1,1,1\n" * 40_000 + f"12345,1.25,x,{10**30}\n"

    assert read(content)[-2:] == [("01234", 1, "1", 1), ("12345", Decimal("1.25"), "x", 10**30)]


DAYS, AMOUNTS = pa.schema({"v": pa.date32()}), pa.schema({"v": pa.decimal128(12, 3)})


@pytest.mark.parametrize(
    ("cells", "schema", "last"),
    [
        (["01.02.2026"] * 40_000 + ["25.03.2026", "01.02.2026"], DAYS, date(2026, 2, 1)),
        (["March 25, 2026"], DAYS, date(2026, 3, 25)),
        (
            ["1/31/2026 12:05 AM", "2/1/2026 4:00 PM"],
            pa.schema({"v": pa.timestamp("us")}),
            datetime.fromisoformat("2026-02-01 16:00"),
        ),
        (["1,234.50", "1,234"], AMOUNTS, 1234),
        (["1.234,50", "1.234"], AMOUNTS, 1234),
        (["1,234,567"], AMOUNTS, 1234567),
    ],
)
def test_a_columns_other_values_settle_what_one_value_means(read, cells, schema, last):
    assert read("v|n\n" + "".join(f"{cell}|1\n" for cell in cells), schema)[-1] == (last,)


@pytest.mark.parametrize(
    ("cells", "schema"),
    [
        (["03.03.2026", "01.02.2026"], DAYS),
        (["25/03/2026", "03/25/2026", "01/02/2026"], DAYS),
        (["25.03.2026"] * 40_000 + ["03.25.2026"], DAYS),
        (["1,234.50", "7,25"], AMOUNTS),
        (["1.234"] * 40_000 + ["1.234,50"], AMOUNTS),
    ],
)
def test_a_value_that_its_column_does_not_settle_is_refused(read, cells, schema):
    with pytest.raises(WorkFailed, match=rf"orders.csv:{len(cells) + 1}: the value in column v "):
        read("v|n\n" + "".join(f"{cell}|1\n" for cell in cells), schema)


def test_only_text_that_a_spreadsheet_would_run_is_guarded_and_counted(tmp_path):
    runs = ["=1+1", "+A1", "-2+cmd|' /C calc'!A0", "@SUM(A1)", "@A1", "+1:1", "\t=1", "'=1"]
    harmless = ["+4915112345", "+49 (30) 12-34", "-5", "-1.5e3", "-", "@ana", "a=1", "'tis"]
    table, path = pa.table({"=name": runs + harmless}), tmp_path / "out.csv"

    def written(guard=None, **options):
        write_batches(table.to_reader(), path, {"type": "csv", **options}, guard)
        return [text for (text,) in csv.reader(path.read_text().splitlines())]

    assert written(guard := FormulaGuard()) == ["'=name", *(f"'{text}" for text in runs), *harmless]
    assert guard.notes() == ("8 values that a spreadsheet would run as a formula got a leading '.",)
    assert written(escape_formulas=False)[1:] == runs + harmless


@pytest.mark.slow
@given(
    st.integers(1, 3).flatmap(
        lambda n: st.lists(
            st.tuples(*[st.none() | st.text("'=+-@a1 ,;\"\t\r\n", max_size=4)] * n), min_size=1, max_size=4
        )
    ),
    st.sampled_from(
        [{}, {"compression": "gzip", "delimiter": ";"}, {"quote_all": True}, {"header": False}, {"null_text": "NA"}]
    ),
)
@settings(max_examples=300)
def test_what_is_written_is_read_back_exactly(tmp_path, rows, options):
    schema = pa.schema(dict.fromkeys(["x", "y", "z"][: len(rows[0])], pa.string()))
    table, format = pa.table(list(zip(*rows, strict=True)), schema=schema), {"type": "csv", **options}
    write_batches(table.to_reader(), tmp_path / "rows", format)
    assert read_batches(tmp_path / "rows", {"delimiter": ",", **format}, schema).read_all() == table


@pytest.mark.parametrize("options", [{"encoding": "ascii"}, {"quote": ""}])
def test_text_that_the_options_cannot_hold_is_refused_without_showing_it(tmp_path, options):
    with pytest.raises(WorkFailed, match=f"`{next(iter(options))}`") as caught:
        write_batches(pa.table({"city": ["Zürich, CH"]}).to_reader(), tmp_path / "a", {"type": "csv", **options})
    assert "rich" not in caught.value.message
