"""What the text alone tells, and what becomes of text that is no SQL."""

import pickle
import random

import pytest

from reconciler.model import limits
from reconciler.model.tables import TableName
from reconciler.sql.facts import TableColumns
from reconciler.sql.lineage.resolve import resolve_sql
from reconciler.sql.outline import outline_sql
from tests.sql.generator import Generator
from tests.sql.warehouse import analyse, database, lineage, used


def outline(sql, dialect="duckdb"):
    return outline_sql(sql, dialect, "main")


@pytest.mark.parametrize(
    ("dialect", "sql", "reads"),
    [
        ("duckdb", "with x as (from Raw.T) select * from x, u, range(3), 'rows.csv'", "main.u raw.t"),
        ("duckdb", "with t as (from t) from t", "main.t"),
        ("duckdb", "select * from (with x as (select 1) from x), x", "main.x"),
        ("duckdb", "with x as (select 1) from main.x", "main.x"),
        ("duckdb", "pivot t on a using sum(b)", "main.t"),
        ("postgres", 'select (select 1 from "Raw".T) from db.s.u', "Raw.t db.s.u"),
        ("snowflake", "select 1 from raw.t", "RAW.T"),
        ("bigquery", "select 1 from `my-project.Raw.T` t, t.items", "my-project.Raw.T"),
        ("bigquery", "select * from gap_fill(table raw.t, ts_column => 'at', bucket_width => interval 1 day)", "raw.t"),
    ],
)
def test_reads_are_the_real_tables_by_the_dialects_rules(dialect, sql, reads):
    result = outline(sql, dialect)
    assert " ".join(map(str, result.reads)) == reads
    assert result.is_query


@pytest.mark.parametrize("text", ["select ';'", "select ';'; -- done;\n", "\ufeffselect ';' -- note", ";select ';';;"])
def test_the_body_can_be_wrapped_in_brackets(text):
    assert database().execute(f"select * from (\n{outline(text).body}\n)").fetchall() == [(";",)]


def test_only_a_star_that_gives_columns_counts_as_one():
    assert not outline("select count(*), a * b from t").has_star
    assert outline("select a from (select t.* from t)").has_star


@pytest.mark.parametrize(
    ("sql", "message", "line"),
    [
        ("select a\nfrom raw.t\nwhere (", "syntax error", 2),
        ("select a from raw.t\nwhere b = 'open", "unclosed quote", 1),
        ("with x as (select extract(day from a) from raw.t) select from x join", "syntax error", 0),
    ],
)
def test_broken_sql_has_an_error_a_line_and_a_guess_at_its_tables(sql, message, line):
    result = outline(sql)
    assert message in result.error
    assert "\x1b" not in result.error
    assert (result.error_line, result.reads, result.is_query) == (line, (TableName("raw", "t"),), False)
    facts = resolve_sql(result, lambda table: None)
    assert facts.opaque
    assert facts.outputs[None].open


@pytest.mark.parametrize(
    "sql",
    [
        "",
        "-- nothing",
        "hello",
        " " * limits.SQL_CHARACTERS + "select 1",
        "select " + "(" * (limits.SQL_DEPTH + 1) + "1" + ")" * (limits.SQL_DEPTH + 1),
        "select " + "not " * 150_000 + "true",  # how many the stack takes depends on the version of Python
        "select 1::" + "array<" * (limits.SQL_REPEATS + 1),
        "select " + "date(" * 40 + "a" + ")" * 40,
    ],
    ids=lambda sql: sql.strip()[:20],
)
def test_what_is_empty_or_beyond_the_limits_is_an_error(sql):
    assert outline(sql).error


def test_long_flat_sql_is_within_the_limits():
    assert used(analyse("select 1 from t where " + " or ".join(["b = 1"] * 2000))) == {"t.b"}
    assert used(analyse(" union all ".join(["select b from t"] * 1000))) == {"t.b"}
    ctes = "".join(f", c{n + 1} as (select * from c{n})" for n in range(500))
    assert used(analyse(f"with c0 as (select * from t){ctes} select b from c500")) == {"t.b"}


def test_mangled_sql_never_raises():
    for seed in range(300):
        chance = random.Random(seed)
        words = Generator(seed).query(depth=1)[0].replace("(", " ( ").replace(")", " ) ").split()
        words[chance.randrange(len(words))] = chance.choice([*words, "", ";", "*", "()"])
        result = outline(" ".join(words))
        facts = resolve_sql(result, lambda table: TableColumns([("a", None)], False))
        assert facts.opaque or not result.error


def test_an_outline_is_plain_data():
    result = outline(Generator(1).query()[0])
    pickled = pickle.dumps(result)
    assert pickle.loads(pickled) == result
    assert b"sqlglot" not in pickled


def test_an_unknown_table_may_have_any_column():
    facts = analyse("select x.p, q, b, * from unknown x, t")
    assert (facts.problems, facts.opaque, facts.outputs[None].open) == ((), False, True)
    assert used(facts) == {"unknown.p", "unknown.q", "t.b"}
    assert lineage(facts.outputs[None])["q"] == "unknown.q"
    assert {table.name for table in facts.stars} == {"unknown", "t"}


def test_an_open_table_may_have_more_columns():
    facts = resolve_sql(outline("select a, more from t"), lambda table: TableColumns([("a", "INT")], True))
    assert not facts.problems
    assert [column.type for column in facts.outputs[None].columns] == ["INT", None]


def test_an_unnamed_column_keeps_its_placeholder_and_opens_the_output():
    before, after = (analyse(sql).outputs[None] for sql in ("select a + 1 from t", "select b, a + 1 from t"))
    assert before.open
    assert before.columns[0] == after.columns[1]


def test_a_column_is_used_even_where_its_name_would_find_another_without_it():
    assert "u.id" in used(analyse("select b from t where a in (select id from u)"))
