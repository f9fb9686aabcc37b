"""Every table and column in the parser's tree is accounted for, or the SQL is opaque and masks fail closed."""

import pytest
import sqlglot
from sqlglot import exp

from reconciler.sql.lineage.reduce_sources import SourceReducer
from reconciler.sql.outline import outline_sql
from tests.sql.warehouse import TABLES, analyse, lineage

STRUCTS = TABLES | {"w": ["id", "s STRUCT(p INT, q INT)"], "x": ["id", "items ARRAY<STRUCT<p INT64>>"]}
JOINED = "((t join u on t.id = u.id) join v on v.k = u.e)"


@pytest.mark.parametrize("dialect", ["duckdb", "postgres", "mysql", "snowflake", "trino"])
@pytest.mark.parametrize(
    "source",
    [JOINED, f"({JOINED})", "t join (u join v on v.k = u.e) on t.id = u.id", "(t cross join (u cross join (v)))"],
)
def test_no_table_of_a_nested_join_is_lost(dialect, source):
    sql = f"select t.b, u.d, v.f from {source}"
    named = {table.name for table in sqlglot.parse_one(sql, dialect=dialect).find_all(exp.Table)}
    assert {table.name.lower() for table in outline_sql(sql, dialect, "main").reads} == named
    facts = analyse(sql, dialect)
    assert (facts.problems, facts.opaque) == ((), False)
    assert sorted(lineage(facts.outputs[None]).values()) == ["t.b", "u.d", "v.f"]


def test_a_table_that_the_analysis_overlooks_makes_the_sql_opaque(monkeypatch):
    source = SourceReducer.source

    def overlooking(reducer, node):
        return source(reducer, exp.to_table("u") if node.name == "v" else node)

    monkeypatch.setattr(SourceReducer, "source", overlooking)
    sql = "select 1 as n from t, u, v"
    outline = outline_sql(sql, "duckdb", "main")
    assert ([table.name for table in outline.reads], outline.untraced) == (["t", "u", "v"], "its use of v")
    assert analyse(sql).opaque


def test_a_do_block_is_reported_as_untraced():
    outline = outline_sql("do $$ begin insert into u select * from t; end $$", "postgres", "public")
    assert outline.hides_reads and "DO" in outline.untraced


@pytest.mark.parametrize(("field", "missing"), [("s.p", []), ("(s).q", []), ("s.gone", ["s.gone"])])
def test_a_structs_fields_are_checked(field, missing):
    assert [problem.column for problem in analyse(f"select {field} as y from w", tables=STRUCTS).problems] == missing


def test_unpivot_of_all_columns_takes_its_values_from_each():
    facts = analyse("unpivot v on columns(* exclude (k)) into name what value amount")
    assert lineage(facts.outputs[None])["amount"] == "v.f v.g"


@pytest.mark.parametrize("dialect", ["spark", "hive", "clickhouse"])
def test_a_missing_column_is_reported(dialect):
    assert [problem.column for problem in analyse("select gone from t", dialect).problems] == ["gone"]


def test_an_unnested_array_may_keep_its_own_name():
    facts = analyse("select items.p from x, unnest(items) as items", "bigquery", STRUCTS)
    assert (facts.problems, lineage(facts.outputs[None])) == ((), {"p": "x.items"})


def test_a_virtual_generated_column_is_read():
    outline = outline_sql("create table n (a int, b int generated always as (a * 2) virtual)", "postgres", "public")
    assert (outline.error, [table.name for table in outline.creates]) == (None, ["n"])
