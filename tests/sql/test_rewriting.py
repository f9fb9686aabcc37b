"""DuckDB is the judge: rewritten SQL must give what the original gives on tables that hold only those rows."""

import duckdb
import pytest

from reconciler.model.tables import TableName
from reconciler.sql.rewriting import filter_rows, rename_schemas

ROWS = "(values (1, 'EU'), (2, 'US'), (3, 'EU')) v(id, region)"
SQL = [
    "select * from raw.orders",
    "from RAW . \"Orders\" select 'é😀 raw.orders', orders.id /* raw.orders */",
    "select '😀',\r\n raw.orders.id from raw.orders",
    "select a.id, b.id from raw.orders a left join raw.orders as b(id, r) on a.id = b.id + 1",
    "select (select count(*) from raw.orders), 2 in (select id from orders)",
    "select * from (raw.orders a cross join orders b)",
    "with orders as (select * from orders) select * from orders",
    "with a as (from orders), orders as (select 9 id) select a.id, orders.id from a, orders",
    "select * from (with orders as (select 9) from orders), orders",
    "with recursive orders as (select id from orders union select id + 10 from orders where id < 9) from orders",
    "with allowed as (select 'US' as region) select id from raw.orders",
    "select id from raw.orders union all select id from main.orders",
    "select * from raw.orders pivot (count(*) for region in ('EU', 'US'))",
    "select l.id from range(1), lateral (select id from raw.orders) l",
    "create temp table orders as from orders; insert into orders select * from raw.orders; from orders",
    "create temp table orders (a int); drop table orders; from orders",
    "create table raw.c as from raw.orders; delete from raw.c using orders o where c.id = o.id + 1; from raw.c",
    "insert into raw.orders values (4, 'EU'); select count(*) from raw.orders",
]


def answer(sql, schemas=("raw", "main"), where="true"):
    with duckdb.connect(config={"threads": 1}) as database:
        database.execute("create table allowed as select 'EU' as region")
        for schema in schemas:
            database.execute(f"create schema if not exists {schema}")
            database.execute(f"create table {schema}.orders as from {ROWS} where {where}")
        return sorted(database.execute(sql).fetchall(), key=repr)


@pytest.mark.parametrize("sql", SQL)
def test_a_filtered_read_sees_only_its_rows(sql):
    tables = (TableName("raw", "orders"), TableName("main", "orders"))
    filtered = filter_rows(sql, dict.fromkeys(tables, "region in (select region from allowed)"), "duckdb", "main")
    assert answer(filtered) == answer(sql, where="region = 'EU'")


@pytest.mark.parametrize("sql", SQL)
def test_renamed_schemas_give_the_same_rows(sql):
    assert answer(rename_schemas(sql, {"raw": "a", "main": "b"}, "duckdb", "main"), ("a", "b")) == answer(sql)


@pytest.mark.parametrize(
    ("dialect", "sql"),
    [
        ("duckdb", "summarize raw.orders"),
        ("duckdb", "copy raw.orders to 'all.csv'"),
        ("duckdb", "delete from raw.orders returning *"),
        ("duckdb", "alter table raw.orders rename to mine"),
        ("postgres", "select * from only raw.orders"),
        ("postgres", "insert into raw.orders values (1) on conflict (id) do update set id = 1 returning *"),
        ("postgres", "do $$ begin insert into mine select * from raw.orders; end $$"),
        ("mysql", "update raw.orders o join mine m on m.id = o.id set m.id = 1"),
    ],
)
def test_a_use_that_no_filter_fits_is_refused(dialect, sql):
    with pytest.raises(ValueError, match="orders"):
        filter_rows(sql, {TableName("raw", "orders"): "id = 1"}, dialect, "main")


@pytest.mark.parametrize(
    ("dialect", "sql", "renamed"),
    [
        ("postgres", "create schema raw", 'create schema "a"'),
        ("postgres", 'select 1 from "Raw".t, t u for update of u', 'select 1 from "Raw".t, "b".t u for update of u'),
        ("postgres", "alter table raw.t rename to u", 'alter table "a".t rename to u'),
        ("postgres", "create index i on raw.t (x); truncate t", 'create index i on "a".t (x); truncate "b".t'),
        ("mysql", "delete o from raw.t o join u using (id)", "delete o from `a`.t o join `b`.u using (id)"),
        ("duckdb", "select raw.t.x from other.raw, 'f.csv'", "select raw.t.x from other.raw, 'f.csv'"),
    ],
)
def test_only_schemas_are_renamed(dialect, sql, renamed):
    assert rename_schemas(sql, {"raw": "a", "main": "b"}, dialect, "main") == renamed


@pytest.mark.parametrize("sql", ["set search_path = raw", "do $$ begin delete from raw.t; end $$", "call raw.wipe()"])
def test_a_schema_that_cannot_be_renamed_is_refused(sql):
    with pytest.raises(ValueError, match="names raw"):
        rename_schemas(sql, {"raw": "a"}, "postgres", "public")
