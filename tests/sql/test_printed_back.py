"""A query has the same lineage as written, and as a database prints it back from a view.

The databases add brackets around joins, qualify every name and spell out every `*`, so this tries forms that the
generator never writes.
"""

from contextlib import closing

import duckdb
import psycopg
import pymysql
import pytest

from tests.sql.generator import Generator
from tests.sql.warehouse import TABLES, analyse, dotted, lineage
from tests.support.databases import MysqlWarehouse, PostgresWarehouse, mariadb_server, postgres_server

WRITTEN = [
    "select t.b, u.d, v.f from t join u on t.id = u.id join v on v.k = u.e",
    "select t.b, u.d, v.f from t left join (u join v on v.k = u.e) on t.id = u.id",
    "select t.b, x.g, y.f from (t join u on t.id = u.id) join (v x join v y on x.k = y.k) on x.k = u.d",
    "select t.c, v.g from t cross join u cross join v where u.e > 1",
    "select id, b, e, g from t join u using (id) left join v on v.k = t.c",
    "select s.d, v.f from (select u.d from t join u on t.b = u.e join v on v.g = t.c) s join v on v.k = s.d",
    "select b from t where exists (select 1 from u join v on u.d = v.k join t z on z.c = v.f where u.a = t.a)",
    "select b as n from t union all select v.f from u join v on u.d = v.k join t on t.id = u.id",
]
DEFINITION = {
    "duckdb": "select regexp_replace(sql, '^CREATE VIEW .*? AS ', '') from duckdb_views() where view_name = 'printed'",
    "postgres": "select pg_get_viewdef('printed')",
    "mysql": "select view_definition from information_schema.views where table_name = 'printed'",
}


@pytest.fixture(params=["duckdb", *(pytest.param(name, marks=pytest.mark.slow) for name in ("postgres", "mysql"))])
def engine(request, tmp_path):
    if request.param == "duckdb":
        yield request.param, duckdb.connect()
        return
    server, warehouse = (
        (postgres_server, PostgresWarehouse) if request.param == "postgres" else (mariadb_server, MysqlWarehouse)
    )
    with server() as port, closing(warehouse(tmp_path, port).connect()) as connection:
        cursor = connection.cursor()
        if request.param == "mysql":
            cursor.execute("use warehouse")
        yield request.param, cursor


def printed_back(cursor, dialect, sql):
    """None where the database rejects the query."""
    cursor.execute("drop view if exists printed")
    try:
        cursor.execute(f"create view printed as {sql}")
    except (duckdb.Error, psycopg.Error, pymysql.Error):
        return None
    cursor.execute(DEFINITION[dialect])
    return cursor.fetchone()[0]


def meaning(sql, dialect):
    facts = analyse(sql, dialect)
    assert (facts.problems, facts.opaque) == ((), False), sql
    return lineage(facts.outputs[None]), dotted(facts.row_sources)


def test_a_query_and_the_definition_of_its_view_have_the_same_lineage(engine):
    dialect, cursor = engine
    for name, columns in TABLES.items():
        cursor.execute(f"create table {name} ({', '.join(f'{column} int' for column in columns)})")
    generated = [Generator(seed).query(depth=1)[0] for seed in range(100 if dialect == "duckdb" else 1500)]
    pairs = {sql: printed for sql in WRITTEN + generated if (printed := printed_back(cursor, dialect, sql))}
    assert set(WRITTEN) < set(pairs) and len(pairs) > 70
    for sql, printed in pairs.items():
        assert meaning(printed, dialect) == meaning(sql, dialect), (sql, printed)
