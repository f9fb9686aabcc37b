"""Several statements: what they read, write and leave, and lineage through their temporary tables."""

import duckdb
import pytest

from reconciler.sql.outline import outline_sql
from tests.sql.warehouse import TABLES, analyse, database, dotted, lineage, used, without


def names(tables):
    return " ".join(table.name for table in tables)


def written(facts):
    """For each written table, the sources of the columns that have any."""
    return {
        table.name.lower(): {name: sources for name, sources in lineage(output).items() if sources}
        for table, output in facts.outputs.items()
        if table
    }


@pytest.mark.parametrize(
    ("dialect", "sql", "reads", "writes", "creates"),
    [
        ("duckdb", "create temp table x as from t; insert into u from x; drop table x", "t", "u", ""),
        ("duckdb", "create temp table t as from t; insert into u from t", "t", "u", ""),
        ("duckdb", "create temp table x as select 1; drop table x; select * from x", "x", "", ""),
        ("duckdb", "drop table if exists x; create table x as from t; create view y as from x", "t", "x y", "x y"),
        ("duckdb", "create table x as from t; drop table x", "t", "x", ""),
        ("duckdb", "create table x as from t; drop table y; alter table x rename to y", "t", "x y", "y"),
        ("duckdb", "begin; truncate t; delete from u using v where k = d; commit", "v", "t u", ""),
        ("duckdb", "merge into t using u on t.id = u.id when matched then delete", "u", "t", ""),
        ("duckdb", "copy (select * from t) to 'out.csv'", "t", "", ""),
        ("duckdb", "copy t from 'in.csv'", "", "t", ""),
        ("postgres", "alter table t rename a to b", "", "t", ""),
        ("postgres", "select * into x from t", "t", "x", "x"),
        ("postgres", "with gone as (delete from t returning *) select * from gone", "t", "t", ""),
        ("mysql", "replace into t select * from u", "u", "t", ""),
        ("mysql", "delete x from t x join u on x.id = u.id", "t u", "t", ""),
        ("bigquery", "delete d.t where true", "", "t", ""),
    ],
)
def test_an_outline_lists_the_lasting_tables(dialect, sql, reads, writes, creates):
    outline = outline_sql(sql, dialect, "main")
    assert (names(outline.reads), names(outline.writes), names(outline.creates)) == (reads, writes, creates)
    assert not outline.is_query


@pytest.mark.parametrize(
    ("dialect", "sql", "columns", "rows"),
    [
        (
            "duckdb",
            "create temp table x as select id, b as y from t where c > 0;"
            "update x set y = y + d from u where u.id = x.id; insert into v (k, f) select id, y from x",
            {"v": {"k": "t.id", "f": "t.b t.c t.id u.d u.id"}},
            "t.c",
        ),
        (
            "duckdb",
            "create table x (p int, q int); insert into x by name select b as q from t;"
            "alter table x rename column q to r; alter table x add column s int; update x set s = r",
            {"x": {"r": "t.b", "s": "t.b"}},
            "",
        ),
        ("duckdb", "with x as (select b from t) insert into unknown (p) from x", {"unknown": {"p": "t.b"}}, ""),
        (
            "postgres",
            "insert into v (k, f) select id, b from t on conflict (k) do update set g = excluded.f",
            {"v": {"k": "t.id", "f": "t.b", "g": "t.b t.id v.f v.k"}},
            "t.id v.k",
        ),
        (
            "snowflake",
            "merge into t using u on t.id = u.id when matched then update set b = d"
            " when not matched then insert (id, a) values (id, a)",
            {"t": {"id": "u.id", "a": "t.id u.a u.id", "b": "t.id u.d u.id"}},
            "t.id u.id",
        ),
        ("mysql", "update t join u on t.id = u.id set t.b = u.d", {"t": {"b": "t.id u.d u.id"}}, ""),
        ("spark", "insert overwrite v partition (g = 1) select a, b from t", {"v": {"k": "t.a", "f": "t.b"}}, ""),
        (
            "bigquery",
            "declare least default (select min(k) from v); create table x as select b from t where c > least",
            {"x": {"b": "t.b"}},
            "t.c v.k",
        ),
    ],
)
def test_lineage_runs_through_a_script(dialect, sql, columns, rows):
    facts = analyse(sql, dialect)
    assert (facts.problems, facts.opaque) == ((), False)
    assert written(facts) == columns
    assert dotted(facts.row_sources) == set(rows.split())


@pytest.mark.slow
@pytest.mark.parametrize(
    "sql",
    [
        "create temp table x as select * from t; insert into v (k) select b from x",
        "insert into t select * from u",
        "insert into v by name select b as f from t",
        "update t set b = d from u where t.id = u.id",
        "delete from t where c in (select k from v)",
        "create index i on t (b)",
        "merge into t using u on t.id = u.id when matched and e > 0 then update set b = d"
        " when not matched then insert (c) values (u.a)",
    ],
)
def test_a_script_has_a_problem_exactly_when_duckdb_rejects_it(sql):
    for table, listed in TABLES.items():
        for column in listed:
            tables = without(table, column)
            connection = database(tables)
            try:
                connection.execute(sql)
                rejected = False
            except duckdb.BinderException:
                rejected = True
            assert bool(analyse(sql, tables=tables).problems) == rejected, (table, column)


def test_the_columns_that_a_script_writes_by_name_are_used():
    assert used(analyse("insert into v (f) select b from t; update u set d = 1")) == {"v.f", "t.b", "u.d"}


@pytest.mark.parametrize(
    ("dialect", "function"),
    [("duckdb", "temp macro f(a) as (select max(x) + a from s.t)"), ("hive", "temporary function f as 'a.B'")],
)
def test_the_name_of_a_new_function_is_no_table(dialect, function):
    outline = outline_sql(f"create {function}; select f(x) from s.t", dialect, "main")
    assert [str(table) for table in outline.reads] == ["s.t"]
