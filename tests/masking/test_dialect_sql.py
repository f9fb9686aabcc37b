"""Unusual forms of SQL, mostly those of one database, through which a masked value reaches another column or table.

Each form's column `x` holds values of `raw.people.email`, unless it is listed as harmless. Nothing here runs the SQL.
"""

# ruff: noqa: E501

import pytest

from reconciler.index.analysis import Graph
from reconciler.model.mask_propagation import marks_on
from reconciler.sql.outline import outline_sql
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
    (
        "postgres",
        "select upper(doc -> 'a' ->> 'f' || (doc ->> 'l')) as x from (select email::json doc from raw.people) t",
    ),
    ("duckdb", "select to_json(email -> (email ->> 'k')) as x from raw.people"),
    ("duckdb", "select (map {email: 1}).map_keys() as x from raw.people"),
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
    ("bigquery", "select email as x from `shop.raw.peo*`"),
    ("duckdb", "select text[5] as x from (select email as text from raw.people)"),
    ("duckdb", "select generate_uuid(email) as x from raw.people"),
    ("duckdb", "select stats as x from pragma_storage_info('raw.people')"),
    ("spark", "select struct(email = 'a') as x from raw.people"),
    ("trino", "select date_trunc(email, now()) as x from raw.people"),
    ("postgres", "select most_common_vals::text as x from pg_stats"),
    ("mysql", "select concat(note /*!, email */) as x from raw.people"),
]
# These fill `marts.work`.
SCRIPTS = [
    ("snowflake", "insert all into marts.work (x) values (email) select * from raw.people"),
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
    ("clickhouse", "alter table marts.work update x = (select max(email) from raw.people) where 1"),
    ("clickhouse", "alter table marts.work update x = (select max(email) from raw.people) in partition 1 where 1"),
    ("clickhouse", "replace table marts.work engine = Memory as select email as x from raw.people"),
    ("mysql", "create table marts.next as select email as x from raw.people; rename table marts.next to marts.work"),
    ("mysql", "insert low_priority ignore into marts.work select email from raw.people"),
    ("mysql", "update ignore marts.work w, raw.people p set w.x = p.email"),
    ("mysql", "create trigger g after update on raw.people for each row insert into marts.work values (new.email)"),
    ("mysql", "set @s = 'insert into marts.work select email from raw.people'; prepare p from @s; execute p"),
    ("mysql", "create algorithm=merge definer=current_user view marts.work as select email as x from raw.people"),
    (
        "mysql",
        "create table marts.work as select id, note as x, email from raw.people; update marts.work set id = email, x = id",
    ),
    ("clickhouse", "create table a as select email as x from raw.people; rename table a to temp, temp to marts.work"),
    (
        "clickhouse",
        "create table default.a as select email as x from raw.people; alter table marts.work attach partition all from default.a",
    ),
    ("mysql", "use raw; rename table people to marts.work"),
    ("mysql", "use raw; insert into marts.work (x) select email from people"),
    ("postgres", "set search_path to marts, raw; insert into work (x) select email from people"),
    ("postgres", "select set_config('search_path', 'raw', false); insert into marts.work (x) select email from people"),
    ("postgres", "with gone as (delete from raw.people returning *) select email as x into marts.work from gone"),
    ("postgres", "do $$ begin execute format('insert into marts.work select email from raw.people'); end $$"),
    ("postgres", "create procedure p() language sql as $$ insert into marts.work select email from raw.people $$"),
    ("postgres", "create temp view v as select * from marts.work; insert into v select email from raw.people"),
    ("postgres", "create table child () inherits (marts.work); insert into child select email from raw.people"),
    (
        "duckdb",
        "create table s (e text); create view marts.work as select e as x from s; insert into s select email from raw.people",
    ),
    (
        "duckdb",
        "set variable v = (select max(email) from raw.people); create table marts.work (x text default getvariable('v'))",
    ),
    (
        "postgres",
        "create materialized view marts.work as select email as x from raw.people; alter table raw.people rename to old; insert into raw.clear (id) values ('1')",
    ),
    (
        "duckdb",
        "create view marts.work as select email as x from raw.people; create view if not exists marts.work as select '' as x; insert into raw.clear (id) values ('1')",
    ),
    ("bigquery", "set @@dataset_id = 'raw'; insert into marts.work (x) select email from people"),
    ("bigquery", "begin insert marts.work select email from raw.people; end"),
]
# These put the rows of `raw.people` into `marts.work` as they are.
MOVES = [
    ("snowflake", "alter table raw.people swap with marts.work"),
    ("clickhouse", "exchange tables marts.work and raw.people"),
    ("clickhouse", "alter table marts.work attach partition id '2026' from raw.people"),
    ("clickhouse", "alter table raw.people move partition 1 to table marts.work"),
    ("mysql", "rename table marts.work to marts.old, raw.people to marts.work"),
    ("mysql", "alter table raw.people exchange partition p with table marts.work"),
    ("postgres", "alter table marts.work attach partition raw.people default"),
    ("postgres", "alter table raw.people attach partition marts.work for values in ('a')"),
    ("postgres", "alter table raw.people inherit marts.work"),
    ("postgres", "alter table raw.people rename to work; alter table raw.work set schema marts"),
]
# These leave `raw.people.note` as clear as it was.
MAINTENANCE = [
    ("postgres", "alter table raw.people attach partition raw.people_26 for values in ('a')"),
    ("postgres", "create table raw.people_26 partition of raw.people for values in ('a')"),
    ("postgres", "alter table raw.clear no inherit raw.people"),
    (
        "postgres",
        "create function n() returns bigint language sql as $$ select count(*) from raw.people p where p.note > '' $$",
    ),
    (
        "postgres",
        "create function t() returns trigger language plpgsql as $$ begin perform email from raw.people; end $$",
    ),
    ("postgres", "do $$ begin raise notice 'Insert k'; end $$"),
    ("mysql", "update raw.people set id = 'a', note = concat(id, '/*!')"),
    (
        "mysql",
        "insert into raw.people (id, note) values (1, 2) on duplicate key update id = values(id), note = values(id)",
    ),
    ("postgres", "create trigger touch before update on raw.people for each row execute function touch()"),
    ("postgres", "create function n() returns bigint language sql as $$ select count(*) from raw.clear $$"),
    ("postgres", "do $$ begin perform clone k from raw.clear c join raw.stream on stream.id = c.id; end $$"),
    ("clickhouse", "alter table raw.people move partition 1 to volume 'cold'"),
    ("clickhouse", "alter table raw.people update note = '' where id = '1'"),
    (
        "mysql",
        "create table raw.next like raw.people; insert into raw.next select * from raw.people; rename table raw.people to raw.old, raw.next to raw.people; drop table raw.old",
    ),
]
FUNCTIONS = [
    ("duckdb", "create macro marts.f() as table select email from raw.people"),
    ("duckdb", "create type marts.e as enum (select email from raw.people)"),
    ("postgres", "create function f() returns text language sql as $$ select max(email) from raw.people $$"),
    ("clickhouse", "create function f as () -> (select max(email) from raw.people)"),
    (
        "clickhouse",
        "create dictionary d (id String, email String) primary key id source(clickhouse(db 'raw' table 'people'))",
    ),
    ("snowflake", "create stream marts.s on table raw.people"),
    ("postgres", "create function f() returns json language sql as $$ select json_agg(p) from raw.people p $$"),
    ("duckdb", "create macro f() as table select * from raw.people"),
]
HARMLESS = [
    ("clickhouse", "select e.1 as x from (select (note, id) as e from raw.people)"),
    ("clickhouse", "select upper(note) as x, trim(note) as note, email from raw.people"),
    ("clickhouse", "select dictGet('raw.clear', 'note', id) as x from raw.people"),
    ("bigquery", "from raw.people |> as u |> select u.note as x"),
    ("clickhouse", "select dictGet('raw.people', 'note', id) as x from raw.clear"),
    ("clickhouse", "select dictGet(raw.clear, 'note', id) as x from raw.clear"),
    ("clickhouse", "with 1 as k select c.note as x from raw.clear c join raw.people p on p.id = c.id"),
    ("duckdb", "select list_transform([note], email -> upper(email))[1] as x from raw.people"),
    ("duckdb", "select {'email': note, id: 1} as x, email::text[] as text from raw.people"),
    ("snowflake", "select parse_json(note):email as x, email from raw.people"),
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


@pytest.mark.parametrize(("dialect", "sql"), MOVES)
def test_rows_that_ddl_moves_keep_the_mark_of_each_column(dialect, sql):
    def marks(column):
        reader = task("out", f"select {column} as x from marts.work")
        return marks_of_x(Graph.of(objects(dialect, fill=task("fill", sql, mode="script"), out=reader).values()))

    assert ("raw.people.email", False) in marks("email")
    assert marks("note") == set()


@pytest.mark.parametrize(("dialect", "sql"), MAINTENANCE)
def test_upkeep_of_a_table_with_masks_marks_no_other_column(dialect, sql):
    both = objects(dialect, keep=task("keep", sql, mode="script"), out=task("out", "select note as x from raw.people"))
    graph = Graph.of(both.values())
    assert marks_of_x(graph) == set() and not graph.facts("default/keep").has_errors()
    assert [key for key in graph.facts("default/keep").needs if key.endswith((".k", ".id"))] == []


@pytest.mark.parametrize(("dialect", "sql"), FUNCTIONS)
def test_a_script_may_store_a_query_of_masked_values_only_if_it_says_where_they_go(dialect, sql):
    def plan(**keys):
        prod = on(dialect) | {"people": table("people", COLUMNS)}
        return plan_of(prod, {"define": task("define", sql, mode="script", **keys)})

    assert codes(plan()) == [("masked-value", "define")]
    assert codes(plan(writes=["marts.work"])) == []
    both = objects(
        dialect,
        define=task("define", sql, mode="script", writes=["marts.work"]),
        out=task("out", "select x from marts.work"),
    )
    assert ("raw.people.email", True) in marks_of_x(Graph.of(both.values()))


@pytest.mark.parametrize("dialect", ["duckdb", "postgres", "snowflake", "bigquery", "spark"])
def test_a_keyword_is_not_taken_for_the_masked_column_of_its_name(dialect):
    names = ("date", "year", "day", "zone", "time", "first", "last", "text", "email")
    masked = ", ".join(f"{{name: {name}, type: text, mask: digest}}" for name in names)
    sql = """
        select concat(cast(extract(year from c) as text), dateadd(day, 1, c) at time zone 'UTC', array[1]) as x, lower(email) as e
        from raw.dated where c > date '2020-01-01' - interval '1' day order by c nulls last
    """
    dated = table("dated", f"[{{name: c, type: timestamp}}, {masked}]")
    marks = marks_of_x(Graph.of(objects(dialect, dated=dated, out=task("out", sql)).values()))
    assert [origin for origin, is_untraced in marks if is_untraced] == []


@pytest.mark.parametrize(
    ("dialect", "sql", "tables"),
    [
        ("postgres", "set search_path to a, b; create table w as select 1", "a.w public.w"),
        ("postgres", 'set search_path to "$user", a, b; insert into w select 1', "a.w b.w public.w"),
        ("postgres", "set search_path to a; create table public.w as select 1", "public.w"),
        ("snowflake", "use database d; create table w as select 1", "PUBLIC.W"),
        ("mysql", "set @schema = 'a'; create table w as select 1", "public.w"),
    ],
)
def test_a_script_may_write_a_table_in_each_schema_that_is_searched_for_it(dialect, sql, tables):
    default = "PUBLIC" if dialect == "snowflake" else "public"
    assert " ".join(map(str, outline_sql(sql, dialect, default).writes)) == tables


def test_a_hook_that_changes_the_schema_does_not_hide_a_table():
    out = task("out", "select email as x from people", before=["use raw"])
    assert codes(plan_of({"people": table("people", COLUMNS)}, {"out": out})) == [("masked-value", "out")]


@pytest.mark.parametrize("mask", ["", ", mask: digest"])
def test_a_default_has_the_marks_of_the_column_that_it_is_computed_from(mask):
    columns = f"[{{name: a, type: text{mask}}}, {{name: b, type: text, default: upper(a)}}, {{name: c, type: text}}]"
    fill = task("fill", f"select {'note' if mask else 'email'} as a from raw.people", target="raw.work")

    def marks(column):
        out = task("out", f"select {column} as x from raw.work")
        return marks_of_x(Graph.of(objects("clickhouse", work=table("work", columns), fill=fill, out=out).values()))

    assert marks("b") == marks("a") != set() == marks("c")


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
