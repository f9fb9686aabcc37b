"""The forms of SQL that only some databases have, through which a masked value reaches another column or table.

Each form's column `x` holds values of `raw.people.email`, by its database's manual. Nothing here runs the SQL.
"""

import pytest

from reconciler.index.analysis import Graph
from reconciler.model.mask_propagation import marks_on
from tests.support.planning import codes, objects_of, on, plan_of
from tests.support.team import document, table, task

COLUMNS = "[{name: id, type: text}, {name: email, type: text, mask: digest}, {name: note, type: text}]"
CLEAR = "id text, email text, note text"
# The mark is exact, so the table can be exported.
FOLLOWED = [
    ("clickhouse", "select e.1 as x from (select (email, id) as e from raw.people)"),
    ("clickhouse", "select upper(e.1.1) as x from raw.people array join [((email, id), id)] as e"),
    ("clickhouse", "select t.email.1 as x from raw.people t"),
    ("clickhouse", "select dictGet('raw.people', 'email', id) as x from raw.clear"),
    ("clickhouse", "select lower(email) as x, trim(email) as email from raw.people"),
    ("clickhouse", "select note as x from (select * replace (email as note) from raw.people)"),
    ("bigquery", "from raw.people |> as u |> select u.email as x"),
    ("spark", "from raw.people |> as u |> where u.id = '1' |> select email as x"),
    ("spark", "select session_window.start as x from raw.people group by session_window(email, '1 day')"),
    ("databricks", "select email as x from stream raw.people"),
    ("snowflake", "select * replace (email as note) rename note as x from raw.people"),
]
UNTRACED = [
    ("clickhouse", "select note as x, email as note from raw.people"),
    ("clickhouse", "select note as y, y as x, email as note from raw.people"),
    ("clickhouse", "select note as x from raw.people where (email as note) != ''"),
    ("clickhouse", "with (select max(email) from raw.people) as note select note as x from raw.clear"),
    ("clickhouse", "with (a -> concat(a, email)) as f select f(note) as x from raw.people"),
    ("clickhouse", "select email as x from merge('raw', '^peo')"),
    ("clickhouse", "select email as x from cluster('c', raw.people)"),
    ("clickhouse", "select email as x from dictionary('raw.people')"),
    ("clickhouse", "select joinGet(concat('raw.', 'people'), 'email', id) as x from raw.clear"),
    ("databricks", "select email as x from table_changes('raw.people', 1)"),
    ("snowflake", "select email as x from table(to_query('select * from raw.people'))"),
    ("snowflake", "select email as x from table(result_scan(last_query_id()))"),
    ("bigquery", "select email as x from `raw.peo*`"),
    ("bigquery", "select email as x from `raw.people$20260101`"),
    ("bigquery", "select (select string_agg(e) from t.email e) as x from raw.people t"),
    ("trino", 'select partition.email as x from raw."people$partitions"'),
]
# These fill `marts.work`.
SCRIPTS = [
    ("snowflake", "insert all into marts.work (x) values (email) select * from raw.people"),
    ("snowflake", "alter table raw.people swap with marts.work"),
    ("snowflake", "create temporary stream s on table raw.people; insert into marts.work select email from s"),
    ("spark", "from raw.people insert overwrite table marts.work select email"),
    (
        "spark",
        "create global temporary view w as select email from raw.people; insert into marts.work from global_temp.w",
    ),
    ("databricks", "create table marts.work deep clone raw.people"),
    ("bigquery", "create snapshot table marts.work clone raw.people"),
    ("clickhouse", "create materialized view marts.feed to marts.work as select email as x from raw.people"),
    ("clickhouse", "create table marts.work (x String) engine = Merge('raw', '^peo')"),
    ("clickhouse", "alter table marts.work attach partition 1 from raw.people"),
    ("clickhouse", "alter table marts.work update x = (select max(email) from raw.people) where 1"),
    ("clickhouse", "exchange tables raw.people and marts.work"),
    ("mysql", "rename table raw.people to marts.work"),
    ("mysql", "create table marts.next as select email as x from raw.people; rename table marts.next to marts.work"),
    ("mysql", "alter table raw.people exchange partition p with table marts.work"),
    ("postgres", "alter table marts.work attach partition raw.people default"),
    ("postgres", "alter table raw.people inherit marts.work"),
]
HARMLESS = [
    ("clickhouse", "select e.1 as x from (select (note, id) as e from raw.people)"),
    ("clickhouse", "select upper(note) as x, trim(note) as note, email from raw.people"),
    ("clickhouse", "select dictGet('raw.clear', 'note', id) as x from raw.people"),
    ("bigquery", "from raw.people |> as u |> select u.note as x"),
    ("bigquery", "select email as x from `raw.cle*`"),
    ("bigquery", "select note as x from raw.people where id in (select id from raw.clear)"),
    ("spark", "select session_window.start as x from raw.people group by email, session_window(note, '1 day')"),
    ("trino", 'select partition.email as x from raw."clear$partitions"'),
]


def objects(dialect, **definitions):
    return objects_of(on(dialect) | {"people": table("people", COLUMNS), "clear": table("clear", CLEAR), **definitions})


def marks_of_x(graph):
    facts = graph.facts("default/out")
    assert not facts.has_errors() and not facts.unresolved
    return {(mark.origin.lower(), bool(mark.hidden_by)) for mark in marks_on(facts.owned_table(), "x")}


@pytest.mark.parametrize(
    ("dialect", "sql", "marks"),
    [
        *((*each, {("raw.people.email", False)}) for each in FOLLOWED),
        *((*each, set()) for each in HARMLESS),
    ],
)
def test_a_column_is_marked_only_if_it_holds_the_masked_values(dialect, sql, marks):
    assert marks_of_x(Graph.of(objects(dialect, out=task("out", sql)).values())) == marks


@pytest.mark.parametrize(("dialect", "sql"), UNTRACED)
def test_what_lineage_cannot_follow_fails_closed(dialect, sql):
    assert ("raw.people.email", True) in marks_of_x(Graph.of(objects(dialect, out=task("out", sql)).values()))


@pytest.mark.parametrize(("dialect", "sql"), SCRIPTS)
def test_a_table_that_a_script_fills_passes_the_mark_on(dialect, sql):
    both = objects(dialect, fill=task("fill", sql, mode="script"), out=task("out", "select x from marts.work"))
    assert "raw.people.email" in {origin for origin, _ in marks_of_x(Graph.of(both.values()))}


def test_a_wildcard_gains_and_loses_the_marks_of_a_table_that_comes_and_goes():
    later = objects("bigquery", copy=task("copy", "select email from raw.people"))["default/copy"]
    before = Graph.of(objects("bigquery", out=task("out", "select email as x from `marts.*`")).values())
    after = before.with_edits({later.id: later})

    assert marks_of_x(after) == {("raw.people.email", True)}
    assert marks_of_x(before) == marks_of_x(after.with_edits({later.id: None})) == set()


@pytest.mark.parametrize("grants", [{"read": []}, {"read": ["sales"], "rows": {"sales": "id = '1'"}}])
def test_a_wildcard_is_no_way_around_a_grant_or_a_row_filter(grants):
    prod = on("bigquery") | {"sales": document("Project", "sales"), "clear": table("clear", CLEAR, grants=grants)}
    assert codes(plan_of(prod, {"out": task("out", "select id from `raw.cl*`", project="sales")})) == [
        ("permission", "sales/out")
    ]


def test_ddl_that_moves_no_rows_writes_no_table():
    sql = "alter table raw.clear add foreign key if not exists (id) references raw.people (id) on update cascade"
    facts = Graph.of(objects("mysql", out=task("out", f"{sql}, force", mode="script")).values()).facts("default/out")
    assert facts.opaque and [key for key in facts.provides if key.startswith("table:")] == []
