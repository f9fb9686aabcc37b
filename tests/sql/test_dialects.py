"""Each dialect's own constructs: their lineage, and no false alarm."""

import pytest

from tests.sql.warehouse import TABLES, analyse, dotted, lineage, without

RICH = TABLES | {"w": ["id", "s STRUCT<p INT64>", "l ARRAY<INT64>", "ls ARRAY<STRUCT<p INT64>>", "j JSON", "ts DATE"]}
DIALECTS = ["duckdb", "postgres", "mysql", "snowflake", "bigquery", "spark", "trino"]

STANDARD = [
    ("with x as (select * from t) select b + c as y from x where a > 0", {"y": "t.b t.c"}, "t.a"),
    ("select case when a > 0 then b end as y from t", {"y": "t.a t.b"}, ""),
    ("select sum(a) over w as y from t x window w as (partition by b order by c)", {"y": "t.a t.b t.c"}, ""),
    ("select b from t union all select d from u", {"b": "t.b u.d"}, ""),
    ("select b from t union distinct select d from u", {"b": "t.b u.d"}, "t.b u.d"),
    ("select id, d from t left join u using (id)", {"id": "t.id", "d": "u.d"}, "t.id u.id"),
    ("select (select max(d) from u where u.id = t.id) as y from t", {"y": "t.id u.d u.id"}, ""),
    ("select b from t where exists (select * from v where k = c)", {"b": "t.b"}, "t.c v.k"),
    ("select b, count(*) as n from t group by 1 order by c limit 1", {"b": "t.b", "n": ""}, "t.b t.c"),
    ("select b as y from t order by y, c", {"y": "t.b"}, ""),
    (
        "with recursive r as (select a as n, b as m, c as o from t union all select m, n, o from r where n < 3)"
        " select m, o from r",
        {"m": "t.a t.b", "o": "t.c"},
        "t.a t.b",
    ),
]
PARTICULAR = [
    ("duckdb", "select date_trunc(j, ts) as y from w", {"y": "w.j w.ts"}, ""),
    ("duckdb", "select b.abs() as y, main.abs(c) as z from t", {"y": "t.b", "z": "t.c"}, ""),
    ("duckdb", "select #3 + 1 as y from t", {"y": "t.b"}, ""),
    ("duckdb", "select id, unnest(l) as y from w", {"id": "w.id", "y": "w.l"}, "w.l"),
    ("postgres", "select y from t, lateral (select d as y from u where e = c) x", {"y": "u.d"}, "t.c u.e"),
    ("postgres", "select n from t, generate_series(1, b) n", {"n": "t.b"}, "t.b"),
    ("postgres", "select b::text, sum(c) from t group by b", {"b": "t.b", "sum": "t.c"}, "t.b"),
    ("postgres", "select to_json(v) as y, ctid as z from v", {"y": "v.f v.g v.k", "z": ""}, ""),
    ("postgres", "select (s).p, j ->> 'k' as y from w", {"p": "w.s", "y": "w.j"}, ""),
    ("postgres", "select normalize(j, NFC) collate pg_catalog.default as y from w", {"y": "w.j"}, ""),
    ("postgres", "select make_interval(days => b) as y, user as z from t", {"y": "t.b", "z": ""}, ""),
    ("postgres", "select distinct on (b) a from t order by b, c", {"a": "t.a"}, "t.b t.c"),
    ("mysql", "select B, timestampdiff(DAY, c, utc_timestamp) as y from t", {"b": "t.b", "y": "t.c"}, ""),
    ("mysql", "select t.a from t, u group by a having a > 1", {"a": "t.a"}, "t.a"),
    ("mysql", "select convert(b using utf8mb4) collate utf8mb4_bin as y from t", {"y": "t.b"}, ""),
    ("mysql", "select date_format(b, get_format(DATE, 'EUR')) as y from t", {"y": "t.b"}, ""),
    ("mysql", "select y from w, json_table(j, '$[*]' columns (y int path '$')) x", {"y": "w.j"}, "w.j"),
    ("mysql", "select 1 as y from dual", {"y": ""}, ""),
    ("snowflake", "select f.value:k::int as y from w, lateral flatten(input => j) f", {"y": "w.j"}, "w.j"),
    ("snowflake", "select dateadd(dd, 1, ts) as y, last_day(y, month) as z from w", {"y": "w.ts", "z": "w.ts"}, ""),
    ("snowflake", "select * exclude k rename f as y from v", {"y": "v.f", "g": "v.g"}, ""),
    ("snowflake", "select ids.nextval as y, $2 as z from t", {"y": "", "z": "t.a"}, ""),
    ("snowflake", "select filter(l, x -> x > id) as y from w", {"y": "w.id w.l"}, ""),
    ("snowflake", "select column1 from (values (1), (2))", {"column1": ""}, ""),
    ("bigquery", "select * except (k) replace (f + g as f) from v", {"f": "v.f v.g", "g": "v.g"}, ""),
    ("bigquery", "select x, n from w, unnest(l) x with offset n", {"x": "w.l", "n": "w.l"}, "w.l"),
    ("bigquery", "select p from w, unnest(ls)", {"p": "w.ls"}, "w.ls"),
    ("bigquery", "select x.p from w, w.ls x", {"p": "w.ls"}, "w.ls"),
    ("bigquery", "select array(select as struct p, id from unnest(ls)) as y from w", {"y": "w.id w.ls"}, ""),
    ("bigquery", "select s.p, date_trunc(ts, week(monday)) as y from w", {"p": "w.s", "y": "w.ts"}, ""),
    ("bigquery", "select safe.ln(b) as y, tools.clean(c) as z from t", {"y": "t.b", "z": "t.c"}, ""),
    ("bigquery", "select normalize_and_casefold(b, NFKC) as y from t where _partitiontime > 1", {"y": "t.b"}, ""),
    ("bigquery", "select extract(dayofweek from ts) + last_day(ts, isoweek) as y from w", {"y": "w.ts"}, ""),
    ("spark", "select n, x from w lateral view posexplode(l) e as n, x", {"n": "w.l", "x": "w.l"}, "w.l"),
    ("spark", "select explode(j) as (x, y) from w", {"x": "w.j", "y": "w.j"}, "w.j"),
    ("spark", "select aggregate(l, 0, (x, y) -> x + y + id) as z from w", {"z": "w.id w.l"}, ""),
    ("spark", "select a from t left anti join u on b = d", {"a": "t.a"}, "t.b u.d"),
    ("spark", "select /*+ broadcast(u) */ b from t, u distribute by c", {"b": "t.b"}, ""),
    ("trino", "select x from w cross join unnest(l) as e(x)", {"x": "w.l"}, "w.l"),
]


@pytest.mark.parametrize(
    ("dialect", "sql", "columns", "rows"), [(dialect, *case) for dialect in DIALECTS for case in STANDARD] + PARTICULAR
)
def test_lineage_names_the_sources_of_each_column_and_of_the_rows(dialect, sql, columns, rows):
    facts = analyse(sql, dialect, RICH)
    assert (facts.problems, facts.opaque) == ((), False)
    assert lineage(facts.outputs[None]) == columns
    assert dotted(facts.row_sources) == set(rows.split())


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_dropped_column_is_named_with_its_table(dialect):
    sql = "with x as (select * from t) select x.b, d from x join u using (id)"
    [problem] = analyse(sql, dialect, without("t", "b")).problems
    assert (problem.column.lower(), problem.reason) == ("b", "missing")
    assert [table.name.lower() for table in problem.tables] == ["t"]


@pytest.mark.parametrize(
    ("sql", "rejecting"),
    [
        ("select b as y, y + 1 as z from t", {"postgres", "bigquery", "trino"}),
        ("select b as y from t where y > 0", {"postgres", "mysql", "bigquery", "spark", "trino"}),
        ("select sum(b) as y from t having y > 0", {"postgres"}),
        ("with unread as (select gone from t) select 1", {"postgres", "bigquery"}),
        ("select a from t, u", set(DIALECTS)),
        ("select * from t union all select * from v", set(DIALECTS)),
    ],
)
def test_what_is_a_problem_depends_on_the_dialect(sql, rejecting):
    assert {dialect for dialect in DIALECTS if analyse(sql, dialect).problems} == rejecting


def test_a_dialect_whose_rules_we_do_not_know_is_opaque_instead_of_blocked():
    facts = analyse("select gone from t", "redshift")
    assert (facts.problems, facts.opaque) == ((), True)


@pytest.mark.parametrize(
    ("dialect", "sql"),
    [
        ("duckdb", "select * from query_table('t')"),
        ("snowflake", "select * from identifier('t')"),
        ("snowflake", "select * from table('t')"),
        ("snowflake", "select identifier('b') from t"),
        ("snowflake", "select level from t start with a is null connect by prior id = a"),
        ("postgres", "call refresh()"),
        ("postgres", "set search_path to other; select gone from t"),
        ("postgres", "with gone as (delete from t returning *) insert into u select * from gone"),
    ],
)
def test_what_cannot_be_followed_is_opaque_and_raises_no_alarm(dialect, sql):
    facts = analyse(sql, dialect)
    assert (facts.problems, facts.opaque) == ((), True)
