"""A type that we give is the one that the database gives."""

import itertools
from contextlib import suppress

import psycopg
import pytest

from reconciler.sql.dialects.types import normal_type
from tests.sql.warehouse import analyse, database, rejects
from tests.support.databases import PostgresWarehouse, postgres_server

TYPES = ["smallint", "int", "bigint", "real", "double precision", "decimal(9, 2)", "varchar(5)", "date", "timestamp"]
FORMS = [
    *("{x} + {y}", "{x} - 1", "{x} * {y}", "{x} / {y}", "-{x}", "abs({x})", "{x} = {y}", "greatest({x}, {y})"),
    *("coalesce({x}, {y})", "coalesce({x}, 0)", "coalesce({x}, '1')", "case when true then {x} else null end"),
    *("sum({x})", "sum(distinct {x})", "avg({x})", "min({x})", "min({x}, 2)", "count({x})", "sum({x}) / count(*)"),
    *("lag({x}) over ()", "lag({x}, 1, {y}) over ()", "rank() over ()", "{x}::text", "(select max({x}) from n)", "1"),
]


def typed_queries(dialect):
    """The table's columns, and each query to whose one column we give a type, with that type."""
    columns = [f"c{index} {normal_type(type, dialect)}" for index, type in enumerate(TYPES)]
    pairs = list(itertools.product(range(len(TYPES)), repeat=2))
    queries = sorted({f"select {form.format(x=f'c{x}', y=f'c{y}')} as r from n" for form in FORMS for x, y in pairs})
    types = {sql: analyse(sql, dialect, {"n": columns}).outputs[None].columns[0].type for sql in queries}
    return columns, {sql: type for sql, type in types.items() if type}


def test_inferred_types_are_duckdbs():
    columns, queries = typed_queries("duckdb")
    connection = database({"n": columns})
    real = {sql: connection.sql(sql).types[0] for sql in queries if not rejects(connection, sql)}
    assert len(real) > 150
    assert {sql: normal_type(str(type), "duckdb") for sql, type in real.items()} == {sql: queries[sql] for sql in real}


@pytest.mark.slow
def test_inferred_types_are_postgresqls(tmp_path):
    columns, queries = typed_queries("postgres")
    describe = "select format_type(atttypid, atttypmod) from pg_attribute where attrelid = 'r'::regclass"
    real = {}
    with postgres_server() as port, PostgresWarehouse(tmp_path, port).connect() as connection:
        connection.execute(f"create table n ({', '.join(columns)})")
        for sql in queries:
            with suppress(psycopg.ProgrammingError, psycopg.DataError), connection.transaction(force_rollback=True):
                connection.execute(f"create view r as {sql}")
                real[sql] = normal_type(connection.execute(describe).fetchone()[0], "postgres")
    assert len(real) > 100
    assert real == {sql: queries[sql] for sql in real}
