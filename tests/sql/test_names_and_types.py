"""Names, types and expressions from definitions: folded, regenerated, and safe in SQL."""

import itertools

import duckdb
import pytest

from reconciler.model.tables import TableName
from reconciler.sql.dialects.types import normal_expression, normal_type, widens
from reconciler.sql.names import column_name, default_schema, quote_name, quote_table, quote_text, table_name
from tests.sql.warehouse import database


@pytest.mark.parametrize(
    ("dialect", "text", "expected"),
    [
        ("duckdb", "Orders", ("db", "orders")),
        ("duckdb", 'Raw."My ""T""."', ("raw", 'my "t".')),
        ("duckdb", "raw.order", ("raw", "order")),
        ("postgres", 'Shop.Raw."Orders"', ("raw", "Orders", "shop")),
        ("mysql", "Raw.`Orders`", ("Raw", "Orders")),
        ("snowflake", "raw.orders", ("RAW", "ORDERS")),
        ("bigquery", "`my-project.Raw.Orders`", ("Raw", "Orders", "my-project")),
        ("bigquery", "my-project.Raw.Orders", ("Raw", "Orders", "my-project")),
    ],
)
def test_a_table_name_is_folded_as_the_database_folds_it(dialect, text, expected):
    assert table_name(text, dialect, "db") == TableName(*expected)


@pytest.mark.parametrize("text", ["", "a b", "a.", "a.b.c.d", "t; drop table u", "f(1)", '"open', "`t`"])
def test_what_is_no_table_name_is_refused(text):
    with pytest.raises(ValueError, match="is not a table name"):
        table_name(text, "postgres", "public")


@pytest.mark.parametrize(
    ("dialect", "text", "expected"),
    [
        ("postgres", "Amount", "amount"),
        ("postgres", '"Amount"', "Amount"),
        ("postgres", "Net Amount", "Net Amount"),
        ("duckdb", "Net Amount", "net amount"),
        ("duckdb", "Éa", "Éa"),
        ("mysql", "Amount", "amount"),
        ("snowflake", "amount", "AMOUNT"),
    ],
)
def test_a_column_name_is_folded_as_sql_would_name_it(dialect, text, expected):
    assert column_name(text, dialect) == expected


def test_default_schemas():
    assert [default_schema(name) for name in ("duckdb", "postgres", "mysql")] == ["main", "public", None]


@pytest.mark.parametrize("text", ['a"b', "a'); drop table t; --", "a\\", "é\n?"])
def test_quoted_text_stays_text(text):
    connection = database({})
    table = quote_table(TableName("main", text), "duckdb")
    connection.execute(f"create table {table} as select {quote_text(text, 'duckdb')} as {quote_name(text, 'duckdb')}")
    assert connection.execute(f"from {table}").fetchall() == [(text,)]
    assert connection.description[0][0] == text


def test_mysql_text_escapes_backslashes():
    assert quote_text("a\\'", "mysql") == "'a\\\\'''"


@pytest.mark.parametrize(
    ("dialect", "spellings"),
    [
        ("duckdb", "int|INTEGER|int4"),
        ("duckdb", "text|varchar|varchar(10)|string"),
        ("duckdb", "decimal|numeric(18,3)"),
        ("duckdb", "timestamp|datetime|timestamp(6)|timestamp without time zone"),
        ("duckdb", "timestamp(3)|timestamp_ms"),
        ("postgres", "bigint|int8"),
        ("postgres", "float|float8|double precision|float(53)"),
        ("postgres", "real|float4|float(10)"),
        ("postgres", "numeric(10)|decimal(10, 0)"),
        ("postgres", "varchar(5)|character varying(5)"),
        ("postgres", "Shop.Mood|shop.mood"),
        ("mysql", "int|int(11)|integer"),
        ("mysql", "bigint|int8"),
    ],
)
def test_spellings_of_one_type_agree(dialect, spellings):
    assert len({normal_type(text, dialect) for text in spellings.split("|")}) == 1


@pytest.mark.parametrize(
    "text",
    ["hugeint", "ubigint", "int1", "int8", "real", "float(53)", "char(3)", "blob", "uuid", "json", "interval", "timetz",
     "timestamptz", "timestamp(0)", "timestamp(9)", "int[]", "int[3]", "map(text, int)", 'struct(a int, "b c" text[])',
     "enum('a', 'b')", "bit"],
)  # fmt: skip
def test_a_normal_type_is_the_same_type_to_duckdb(text):
    normal = normal_type(text, "duckdb")
    assert duckdb.type(normal) == duckdb.type(text)
    assert normal_type(normal, "duckdb") == normal


@pytest.mark.parametrize("text", ["", "intt", "int not null", "int); drop table t; --", "int;", "decimal(a)", "1"])
def test_what_is_no_type_is_refused(text):
    with pytest.raises(ValueError, match="is not a duckdb type"):
        normal_type(text, "duckdb")


def test_an_expression_is_regenerated_without_comments():
    assert normal_expression("region='EU' -- note", "duckdb") == "region = 'EU'"


@pytest.mark.parametrize("text", ["", "1; drop table t", "1) or (1", "a, b", "a as b", "select 1", "*", "drop table t"])
def test_what_is_not_one_expression_is_refused(text):
    with pytest.raises(ValueError, match="is not one duckdb expression"):
        normal_expression(text, "duckdb")


EXTREMES = {
    "tinyint": ["-128", "127"],
    "utinyint": ["255"],
    "int": ["-2147483648", "2147483647"],
    "bigint": ["-9223372036854775807", "9223372036854775807"],
    "ubigint": ["18446744073709551615"],
    "decimal(5, 2)": ["-999.99"],
    "decimal(12, 2)": ["9999999999.99"],
    "decimal(12, 4)": ["99999999.9999"],
    "float": ["0.1", "3e38"],
    "double": ["0.1234567890123", "1e300"],
    "timestamp_s": ["9999-01-01 00:00:01"],
    "timestamp": ["9999-01-01 00:00:00.000001"],
    "timestamp_ns": ["2000-01-01 00:00:00.000000001"],
    "text": ["x"],
}


def test_a_wider_type_keeps_every_value_in_duckdb():
    connection = database({})
    pairs = [(old, new) for old, new in itertools.permutations(EXTREMES, 2) if widens(old, new, "duckdb")]
    assert {("int", "bigint"), ("int", "decimal(12, 2)"), ("float", "double"), ("timestamp_s", "timestamp")} < set(
        pairs
    )
    for old, new in pairs:
        for value in EXTREMES[old]:
            kept = connection.execute(f"select '{value}'::{old}::{new}::{old} = '{value}'::{old}").fetchone()
            assert kept == (True,), (old, new)


@pytest.mark.parametrize(
    ("dialect", "old", "new", "expected"),
    [
        ("postgres", "integer", "int4", True),
        ("postgres", "varchar(5)", "varchar(6)", True),
        ("postgres", "varchar(5)", "text", True),
        ("postgres", "text", "varchar(5)", False),
        ("postgres", "numeric(5, 2)", "numeric", True),
        ("postgres", "numeric", "numeric(38, 9)", False),
        ("postgres", "timestamp", "timestamptz", False),
        ("mysql", "longtext", "text", False),
        ("mysql", "varchar(500)", "tinytext", False),
        ("mysql", "int", "int unsigned", False),
        ("mysql", "datetime(3)", "datetime", False),
        ("duckdb", "int", "nonsense", False),
    ],
)
def test_widening_follows_the_dialect(dialect, old, new, expected):
    assert widens(old, new, dialect) == expected
