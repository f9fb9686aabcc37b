"""Hand-picked corners of name resolution. DuckDB says which columns each query cannot do without."""

import pytest

from tests.sql.warehouse import TABLES, analyse, database, rejects, used, without

RICH = TABLES | {"w": ["id", "s STRUCT(p INT, q INT)", "l INT[]", "j JSON", "day DATE"]}
QUERIES = """
select a + 1 as x, x + b as y from t where x > 1 order by y
select sum(a) as a from t having a > 1
select sum(c) as b from t having max(b) > 1
select a as x from t group by x having x > 1
select t.a from t, u order by a
select t.a from t, u group by t.a having t.a > 1 order by a
select b + 1 as x, alias.x + c from t
select a + 1 as x from t group by a order by sum(x)
select distinct on (b) a from t order by b, c
select a from t qualify row_number() over (partition by b order by c) = 1
select sum(a) over w2 from t window w1 as (partition by b), w2 as (w1 order by c)
select a from t group by grouping sets ((a, b), (c), ())
select a, count(*) from t group by all order by all
with unread as (select b from t) select a from t
with t as (select a + 1 as x from t) select x from t
with x as (select * from t), y as (select * from x) select b from y
with recursive r(n, m) as (select a, b from t union all select n + d, m from r, u where n < 3) select m from r
select b from (select * exclude (c) from t)
select * exclude (t.b) from t join u using (id, a)
select * replace (c + 1 as b) from t
select z from (select * rename (b as z) from t)
select columns('^[bc]$') from t
select min(columns(['b', 'c'])) from t
select coalesce(*columns(['b', 'c'])) as x from t
select a from t where columns(* exclude (b)) > 0
select id from t full join u using (id)
select b, d from t natural join u
select b from t semi join u on t.a = u.d
select b from t asof join u on t.id = u.id and c >= e
select b from t positional join v
select b from (t join u using (id)) join v on k = d
select b from t left join (u join v on k = d) on c = f
select x.b from (t join v on k = c) x
select b from t, lateral (select d from u where e = c) x
select b from t, (select c + 1 as x)
select (select max(d) from u where e = c) as x from t
select b from t where exists (select * from v where k = c)
select b from t where c = any (select f from v)
select main.t.b, memory.main.t.c from main.t
select t from t
select t.rowid, rowid, current_date, current_user, b from t
select s.p, w.s.q, (s).p as r from w
select s.* from w
select list_transform(l, lambda x: x + id) from w
select [x + id for x in l if x > s.p] from w
select coalesce(j -> 'k', '1'), j ->> 'm' from w
select (b + c).abs(), lower(a::text).upper() from t
select {'k': b}, struct_pack(m := c) from t
select date_trunc('month', day), day + interval (id) day from w
select extract(year from day) from w
select e + id from w, unnest(l) x(e)
select e, n, id from w, unnest(l) with ordinality x(e, n)
select unnest(l) as e, id from w
select i + b from t, range(3) r(i)
select x + b from t, (values (1, 2)) r(x, y)
select col0 + b from t, (values (1, 2))
select string_agg(a::text, ',' order by b) filter (where c > 0) from t
select a_1 from (select t.a, u.a from t, u)
select k from v union select b from t order by k
select * from t union all by name select * from u
select * from t pivot (sum(b) for c in (1, 2))
select * from t unpivot (val for name in (b, c))
(select a from t) order by b
select list_transform(l, lambda X: x + id) from w
with recursive r as (with z as (select b from t) from z union all select b + 1 from r where b < 3) select b from r
from t select b
from t
select x: b + 1 from t
select "B", C from T
select b from t using sample 10 limit 3
""".strip().splitlines()


@pytest.fixture(scope="module")
def databases():
    return {(table, column): database(without(table, column, RICH)) for table, column in columns()}


def columns():
    return [(table, column.split()[0]) for table, listed in RICH.items() for column in listed]


@pytest.mark.parametrize("sql", QUERIES)
def test_the_columns_whose_loss_is_a_problem_are_those_whose_loss_duckdb_rejects(sql, databases):
    facts = analyse(sql, tables=RICH)
    assert not facts.problems
    assert not facts.opaque
    needed = {f"{table}.{column}" for table, column in columns() if rejects(databases[table, column], sql)}
    broken = {
        f"{table}.{column}" for table, column in columns() if analyse(sql, tables=without(table, column, RICH)).problems
    }
    assert broken == needed
    assert used(facts) == needed
