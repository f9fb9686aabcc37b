"""A masked column that SQL reads without naming it, in a table whose columns or their order the repo does not know.

The oracle is DuckDB: each column of the result in which it shows the planted value must carry a mark.
"""

import duckdb
import pytest

from reconciler.index.analysis import Graph
from reconciler.model.mask_propagation import marked_columns, marks_on
from tests.support.copies import pipeline
from tests.support.planning import objects_of
from tests.support.team import table, task

PLANTED = "ana@secret.example"
TABLES = {
    "people": task("people", "select * from hidden", columns=[{"name": "email", "mask": "digest"}]),
    "listed": task("listed", "select id, email from marts.people"),
    "clear": task("clear", "select 1 as id, 'x' as email"),
    "theirs": table("theirs", "[{name: id, type: int}, {name: email, type: text, mask: digest}]", external=True),
    "copy": task("copy", "select * from raw.theirs"),
    "moved": pipeline(
        "moved", {"input": {"table": "raw.theirs"}}, {"filter": "id > 0"}, {"output": {"table": "raw.moved"}}
    ),
    "plain": table("plain", "id int, note text", external=True),
}
LEAKING = [
    "select to_json(p) as a from marts.people p",
    "select p::text as a from marts.people p",
    "select concat_ws(',', *columns(*)) as a from marts.people",
    "select #2 as a from marts.people",
    "select b from marts.people as t(a, b)",
    "with t(a, b) as (select * from marts.people) select b from t",
    "select contact from (select * rename (email as contact) from marts.people)",
    "select a_1 from (select columns(*)::text as a from marts.people)",
    "select 1 as a, 'x' as b, 'y' as c union all select * from marts.people",
    "select email from (select * from accounts union all select * from marts.people)",
    "select value from (unpivot (select * exclude (id) from marts.people) on columns(*))",
    "select (select p from marts.people p)::text as a",
    "select email from (select * from marts.people join marts.clear using (id))",
    "select email from (select p.*, 'x' as email from marts.people p)",
    "select email_1 from (select * from marts.clear join marts.people using (id))",
    "select email_1 from (select * from accounts join marts.people using (id))",
    "select email_1 from (select * from accounts join marts.listed using (id))",
    "with j as (select a.*, l.email from accounts a, marts.listed l), k as (select * from j) select email_1 from k",
    "select to_json(l) as a from memory.marts.listed l",
    "select b from memory.marts.listed as t(a, b)",
    "select 1 as a, 'x' as b union all select * from memory.marts.listed",
    "select email from marts.clear natural full join marts.people",
    "select email from marts.people natural left join marts.clear",
    "select t::text as a from (select * exclude (email) from (from marts.clear join marts.people using (id))) t",
    "select email from (select * from marts.people union all select * from marts.people)",
    "select [*columns('email_1')]::text as a from (from accounts, marts.listed)",
    "select email from (marts.clear cross join (from marts.listed, unnest([1]))) as t(a, b)",
    "select (l).email from marts.listed l",
    "select [l][1].email from marts.listed l",
    "select email.lower() from marts.people",
    "select concat_ws(',', unpack(columns(*))) as a from marts.listed",
    "select list_transform([1], lambda l: l.email)[1] as a from marts.listed l",
    "select [s.f for s in [1]][1] as a from (select {'f': email} as s from marts.listed)",
    "select email from (select unnest(l) from marts.listed l) natural left join marts.clear",
    "select email from (select unnest(l), 'x' as email from marts.listed l)",
    "select email from (select #2, 'x' as email from marts.listed)",
    'select "lower(email)" as a from (select lower(email) from marts.listed), accounts',
    "select email_1 from (select a.*, l.email, 'x' as email_1 from accounts a, marts.listed l)",
    "select b from (select * rename (email_1 as b) from (from accounts, marts.listed))",
]
MISPLACED = [
    "select b from marts.people as t(a, b)",
    "select #2 as a from marts.people",
    "select email from (select * from accounts union all select * from marts.people)",
    "select a from raw.theirs as t(a, b)",
    "with t(a, b) as (select * from raw.theirs) select a from t",
    "select #1 as a from raw.theirs",
    "select 'x' as a, 1 as b union all select * from raw.theirs",
    "select 'x' as a, 1 as b union all select * from marts.copy",
    "select 'x' as a, 1 as b union all select * from raw.moved",
    "select a from (select columns(*)::text as a from raw.theirs)",
    "select email from (select * rename (id as email) from raw.theirs)",
    "select note from (select * from raw.plain union all select email, id from marts.listed)",
]
CLEAR = [
    "with u as (select * from marts.people union all select * from marts.people) select id from u",
    "select id from (select * from raw.theirs union all select * from raw.theirs)",
    "with p as (select *, 1 as z from marts.people) select email_2 from p",
    "select id from (select * from raw.theirs)",
    "select a from (select id, email from raw.theirs) as t(a, b)",
    "select a from marts.listed as t(a, b)",
    "select p.a from raw.plain as p(a, b), marts.listed",
    "with p as (select * from marts.people) select id, email_2 from p",
    "select to_json(p) as a from (select * exclude (email) from marts.people) p",
    "select count(*) as a from marts.people",
    "select email_2 from (select *, 'x' as email_2 from raw.theirs)",
    "select email from (select * exclude (email), 'x' as email from marts.people)",
    "select list_transform([{'email': 1}], lambda x: x.email) as a from marts.listed",
    "select seats from (select * from accounts join marts.people using (id))",
]


@pytest.fixture(scope="module")
def database():
    with duckdb.connect() as database:
        database.execute(f"""
            create schema marts;
            create table accounts as select 1 as id, 'desk@example.com' as email, 'many' as seats;
            create table marts.people as select 1 as id, '{PLANTED}' as email, 'none' as email_2;
            create table marts.listed as select id, email from marts.people;
            create schema raw;
            create table raw.theirs as select email, id from marts.people;
            create table raw.plain as select 'none' as note, 1 as id;
            create table marts.copy as select * from raw.theirs;
            create table raw.moved as select * from raw.theirs;
            create table marts.clear as select 1 as id, 'x' as email;
        """)
        yield database


def table_of(sql):
    return table_made_by(task("reader", sql))


def table_made_by(reader):
    graph = Graph.of(objects_of({**TABLES, "reader": reader}).values())
    return graph.facts("default/reader").provides["table:warehouse/marts.reader"]


def columns_with_the_value(database, sql):
    rows = database.sql(sql)
    return {
        name for row in rows.fetchall() for name, value in zip(rows.columns, row, strict=True) if PLANTED in str(value)
    }


@pytest.mark.parametrize("sql", LEAKING)
def test_a_column_that_shows_the_value_is_marked(database, sql):
    [name] = columns_with_the_value(database, sql)
    assert {mark.origin for mark in marks_on(table_of(sql), name)} == {"marts.people.email"}


@pytest.mark.parametrize("sql", MISPLACED)
def test_a_column_that_is_taken_by_a_position_that_the_repo_does_not_know_cannot_be_traced(database, sql):
    [name] = columns_with_the_value(database, sql)
    assert "default/reader" in {mark.hidden_by for mark in marks_on(table_of(sql), name)}


def test_a_step_that_takes_a_column_of_an_external_table_by_position_cannot_be_traced():
    steps = {"input": {"table": "raw.theirs"}}, {"derive": {"a": "#1"}}, {"select": ["a"]}
    reader = pipeline("reader", *steps, {"output": {"table": "marts.reader"}})
    assert [mark.hidden_by for mark in marks_on(table_made_by(reader), "a")] == ["default/reader"]


@pytest.mark.parametrize("sql", CLEAR)
def test_the_other_columns_stay_clear(database, sql):
    table = table_of(sql)
    assert (columns_with_the_value(database, sql), marked_columns(table), table.marks) == (set(), {}, ())
