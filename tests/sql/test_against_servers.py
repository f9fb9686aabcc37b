"""PostgreSQL and MariaDB judge those of the generated queries that they can run."""

from contextlib import closing

import psycopg
import pymysql
import pytest

from reconciler.sql.dialects.types import normal_type
from tests.sql.generator import Generator
from tests.sql.warehouse import TABLES, analyse, without
from tests.support.databases import MysqlWarehouse, PostgresWarehouse, mariadb_server, postgres_server

SERVERS = {"postgres": (postgres_server, PostgresWarehouse), "mysql": (mariadb_server, MysqlWarehouse)}


def create(cursor, tables):
    for name, columns in tables.items():
        cursor.execute(f"drop table if exists {name}")
        cursor.execute(f"create table {name} ({', '.join(f'{column} int' for column in columns)})")


def names_of(cursor, sql):
    """None where the server rejects the query."""
    try:
        cursor.execute(sql)
    except (psycopg.Error, pymysql.Error):
        return None
    return [column[0] for column in cursor.description]


@pytest.mark.slow
@pytest.mark.parametrize("dialect", SERVERS)
def test_dropping_a_column_is_a_problem_exactly_when_the_server_rejects_the_query(dialect, tmp_path):
    server, warehouse = SERVERS[dialect]
    with server() as port, closing(warehouse(tmp_path, port).connect()) as connection:
        cursor = connection.cursor()
        if dialect == "mysql":
            cursor.execute("use warehouse")
        create(cursor, TABLES)
        generated = (Generator(seed).query(depth=1)[0] for seed in range(1500))
        valid = {sql: names for sql in generated if (names := names_of(cursor, sql))}
        assert len(valid) > 100
        for sql, names in valid.items():
            facts = analyse(sql, dialect)
            assert (facts.problems, facts.opaque) == ((), False), sql
            assert [column.name for column in facts.outputs[None].columns] == names, sql
        for table, columns in TABLES.items():
            for column in columns:
                tables = without(table, column)
                create(cursor, tables)
                for sql in valid:
                    problems = analyse(sql, dialect, tables).problems
                    rejected = names_of(cursor, sql) is None
                    # MariaDB checks a CTE that nothing reads. MySQL may not, so that is no certain problem.
                    excused = dialect == "mysql" and rejected and sql.startswith("with")
                    assert bool(problems) == rejected or excused, (table, column, sql)


COMMON_TYPES = (
    "int|int2|int4|int8|smallint|bigint|bool|real|float|float4|float8|float(10)|double precision|decimal|dec(5)"
    "|char|char(3)|character varying(5)|text|date|time|time(3)|timestamp|timestamp(3)|json|bit|bit(3)|uuid"
)
TYPES = {
    "postgres": "timestamptz|timetz|interval|interval day to second|bytea|jsonb|int[]|text[][]|inet|money"
    "|xml|varchar|serial|bigserial|tsvector|int4range|bpchar|name|oid|point|varbit|bit varying(4)|cidr|macaddr",
    "mysql": "tinyint|tinyint(1)|mediumint|int1|int3|int unsigned|bigint unsigned|decimal(5, 2) unsigned"
    "|double unsigned"
    "|datetime(6)|year|tinytext|mediumtext|longtext|blob|longblob|binary(4)|varbinary(4)"
    "|enum('a', 'b')|set('a')"
    "|float(7, 2)|double(7, 2)|nchar(3)|nvarchar(3)",
}
STORED_TYPES = {
    "postgres": "select format_type(atttypid, atttypmod) from pg_attribute"
    " where attrelid = 'n'::regclass and attnum > 0",
    "mysql": "select column_type from information_schema.columns where table_name = 'n'",
}


@pytest.mark.slow
@pytest.mark.parametrize("dialect", SERVERS)
def test_a_normal_type_is_the_same_type_to_the_server(dialect, tmp_path):
    server, warehouse = SERVERS[dialect]
    with server() as port, closing(warehouse(tmp_path, port).connect()) as connection:
        cursor = connection.cursor()
        if dialect == "mysql":
            cursor.execute("use warehouse")
        for text in f"{COMMON_TYPES}|{TYPES[dialect]}".split("|"):
            cursor.execute(f"create table n (given {text}, normal {normal_type(text, dialect)})")
            cursor.execute(STORED_TYPES[dialect])
            given, normal = cursor.fetchall()
            assert given == normal, text
            cursor.execute("drop table n")
