"""A data file gives the rows of the clean file, or a message with the line and the cause."""

import pytest

from reconciler.engines.base.data_file import read_rows
from reconciler.engines.base.table_schema import TableSchema
from reconciler.model.operations import LoadRows
from tests.support.work import columns, name, refused, table

SHAPE = TableSchema(columns("id INTEGER!; unit_price DECIMAL(6,3); day DATE; note VARCHAR"), ("id",))
HEADER = "id,unit_price,day,note\n"
CLEAN = HEADER + '1,1.5,2026-01-31,"a, ""é""\nb"\n2,,,\n'
ROWS = [
    {"id": "1", "unit_price": "1.500", "day": "2026-01-31", "note": 'a, "é"\nb'},
    {"id": "2", "unit_price": None, "day": None, "note": None},
]


def read(content, shape=SHAPE, **format):
    content = content.encode() if isinstance(content, str) else content
    rows = read_rows(LoadRows(name("a.b"), "f.csv", content, format), shape, "duckdb")
    return [dict(zip(rows.columns, row, strict=True)) for row in rows.values]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        "\n,,,\n" + CLEAN + ",,,\n\n",
        CLEAN.replace(",", ";").replace("a;", "a,"),
        CLEAN.replace(",", ";").replace("a;", "a,").replace("1.5", "1,5"),
        "Prices 2026\n\n" + CLEAN.replace("2,,,", '"2","","",""'),
        CLEAN.replace(",", "\t").replace("a\t", "a,"),
        CLEAN.replace(HEADER, "ID, Unit Price ,Day,NOTE,\n"),
        CLEAN.replace("1,1.5,2026-01-31,", "1.0, +1.50, 2026-01-31 00:00:00, "),
        'note,day,id,unit_price\n"a, ""é""\nb",2026-01-31,1,1.5\n,,2,\n',
        'note,day,more,id,unit_price\n"a, ""é""\nb",31 Jan 2026,x,1,1.5\n,,y,2,\n',
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_rows(content):
    assert read(content) == ROWS


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "f.csv: the file is empty"),
        ("id,price\n", "f.csv:1: 'price' is not a column"),
        ("3,1,,\n" + CLEAN, "f.csv:1: this line may hold values, but the header is on line 2"),
        (HEADER.replace("id,", "id,,") + "1,x,,,y\n", "f.csv:2: column 2 has a value but no heading"),
        ("id,ID\n", "f.csv:1: the header names id twice"),
        ("note\nx\n", "f.csv:1: the header lacks id"),
        ("id,unit_price,day\n1,,\n", "f.csv:1: the header lacks note"),
        (CLEAN.encode("utf-16"), "f.csv: this is not UTF-8"),
        (CLEAN.encode("cp1252"), "f.csv: this is not UTF-8"),
        (CLEAN + "3,1,5,2026-01-31,x\n", "f.csv:5: this row has 5 values"),
        (CLEAN + "3,1\n", "f.csv:5: this row has 2 values"),
        (CLEAN + '3,,,"open\n4,,,\n', "f.csv:5: the quotes of this row do not pair up"),
        (CLEAN + "01,,,\n", "f.csv:5: this row has the same id as line 2"),
        (HEADER + ",1,,\n", "f.csv:2: the value in column id is missing"),
        (HEADER + "1.5,,,\n", "f.csv:2: the value in column id is not a plain whole number"),
        (HEADER + "1.000,,,\n", "is not a plain whole number"),
        (HEADER + "3000000000,,,\n", "column id does not fit"),
        (HEADER + "1,1000,,\n", "column unit_price does not fit"),
        (HEADER + "1,0.0001,,\n", "does not fit the type DECIMAL(6,3) unchanged"),
        (HEADER + "1,,01/02/2026,\n", "may have its day or its month first"),
        (HEADER + "1,,2026-01-31 16:00,\n", "has a time of day"),
        ("id;unit_price;day;note\n1;1.234;;\n", "thousands separator"),
    ],
)
def test_anything_doubtful_is_refused_with_its_line(content, words):
    with refused("bad-data-file", words):
        read(content)


def test_a_time_zone_is_kept_or_refused_but_never_dropped():
    content = "at\n2026-01-31T16:00:00+02:00\n"
    assert read(content, TableSchema(columns("at TIMESTAMP WITH TIME ZONE"))) == [{"at": "2026-01-31 14:00:00.000000"}]
    with refused("bad-data-file", "time zone"):
        read(content, TableSchema(columns("at TIMESTAMP")))


def test_a_format_settles_what_is_doubtful_and_every_engine_reads_the_result_alike(db):
    content = b"id;paid;price;day;at\n1;Yes;1.234,5;31.01.2026;2026-01-31 16:00+01:00\n2;no;NA;NA;NA\n"
    format = {"thousands": ".", "date_format": "%d.%m.%Y", "null_text": "NA"}
    zoned = "timestamp" if db.type == "mysql" else "timestamptz"
    made = table("ref.t", f"id int; paid boolean; price decimal(8,2); day date; at {zoned}")

    db.publish(made, LoadRows(name("ref.t"), "f.csv", content, format))

    found = "paid and price = 1234.5 and day = '2026-01-31' and t.at is not null"
    assert db.sql(f"select id from ref.t t where {found} or (not paid and day is null) order by id") == [(1,), (2,)]


def test_a_value_that_only_the_database_refuses_gets_its_line_too(duck):
    with refused("bad-data-file", "f.csv:3", "nope"):
        duck.publish(table("ref.t", "span interval"), LoadRows(name("ref.t"), "f.csv", b"span\n2 days\nnope\n"))
    assert duck.relations() == {}
