"""A hash changes with the computation that it stands for, and with nothing else."""

import os
import re
import subprocess
import sys

import pytest

from reconciler.sql.outline import outline_sql
from tests.sql.warehouse import analyse


def changed(before, after, dialect="duckdb"):
    """The columns of both versions whose expression differs, and `rows` if the row logic does."""
    old, new = (list(analyse(sql, dialect).outputs.values())[-1] for sql in (before, after))
    expressions = {column.name: column.expression for column in old.columns}
    names = {
        column.name for column in new.columns if expressions.get(column.name, column.expression) != column.expression
    }
    return names | ({"rows"} if old.rows != new.rows else set())


# Two versions of a query, written as one with <before|after>, and what differs between them.
EDITS = [
    ("select a + <1|2> as x, b from t", "x"),
    ("select a, b<|, c> from t where c > 1", ""),
    ("select <p|q>.a from t <p|q> join u on <p|q>.id = u.id", ""),
    ("select <a|(t.A)> + 1 as x from <t|main.T -- note>", ""),
    ("select <'a'|'A'> as x, a from t", "x"),
    ("select (a <+ b) * c|) + b * c> as x from t", "x"),
    ("with <p|q> as (select a * 2 as x<|, c> from t) select x from <p|q>", ""),
    ("with p as (select a * <2|3> as x, b from t) select x + 1 as y, b from p", "y"),
    ("with p as (select a from t where b > <1|2>) select a from p", "rows"),
    ("select <p|q>.a from t p join t q on p.id = q.b", "a"),
    ("select <p|q>.n from (select count(*) n from t) p, (select count(*) n from u) q", "n"),
    ("select (select max(<i|o>.a) + min(i.b) from t i) as x, b from t o", "x"),
    ("select b, d from t <|left> join u using (id)", "rows"),
    ("select b, d from t <|inner> join u using (id)", ""),
    ("select sum(a) over <p|q> as x from t window <p|q> as (order by b)", ""),
    ("select sum(a) over w as x, c from t window w as (order by b <asc|desc>)", "x"),
    ("select a, (select max(d) from u where e > <1|2>) as x from t", "x"),
    ("select a from t where exists (select 1<|, d> from u)", ""),
    ("select a from t order by <b|c>", ""),
    ("select a from t order by <b|c> limit 5", "rows"),
    ("select a from t limit <5|6>", "rows"),
    ("select list(a) as x from (select a from t order by <b|c>)", "rows"),
    ("select distinct a<|, b> from t", "rows"),
    ("select a<|, b>, count(*) n from t group by all", "rows"),
    ("select a<|, sum(b) s>, count(*) n from t group by all", ""),
    ("select <|sum(b) s, >a from t group by <1|2>", ""),
    ("select a, b from t group by <a, b|rollup (a, b)>", "rows"),
    ("select 1 as x<|, count(*) n> from t", "rows"),
    ("select a<|, sum(b) over () s> from t", ""),
    ("select a<|, unnest([b, c]) x> from t", "rows"),
    ("select a<|, b> from t union all select d<|, e> from u", ""),
    ("select a<|, b> from t union select d<|, e> from u", "rows"),
    ("select a, b from t union all select <d|e>, id from u", "a"),
    ("select a from t qualify rank() over (order by <b|c>) = 1", "rows"),
    ("select a from t<| tablesample 10%>", "rows"),
    ("select * from (values (1, 2), (3, <4|5>)) x(p, q)", "q rows"),
    ("select * exclude (<p|q>) from unknown", "rows"),
    ("select * from t pivot (<sum|max>(b) for c in (1, 2))", "rows"),
    (
        "with recursive r(n, m, o) as (select 1, 1, 1 union all select n + 1, m + <1|2>, m from r where n != 5) from r",
        "m o",
    ),
    ("create temp table x as select a + <1|2> as p, b from t; create table y as select * from x", "p"),
    ("update t set b = 1 where a = <1|2>", "b"),
    ("delete from t where a = <1|2>", "rows"),
    ("set variable least = <1|2>; select getvariable('least') as x", "rows x"),
]


def versions(edit):
    return [re.sub(r"<([^<|]*)\|([^>]*)>", side, edit) for side in (r"\1", r"\2")]


@pytest.mark.parametrize(("edit", "expected"), EDITS)
def test_an_edit_changes_the_hashes_of_what_it_touches(edit, expected):
    before, after = versions(edit)
    assert before != after
    assert changed(before, after) == set(expected.split())


@pytest.mark.parametrize(
    ("dialect", "edit", "same"),
    [
        ("duckdb", '<select a from t|SELECT\r\n  A /* note */ FROM "T"; -- end>', True),
        ("duckdb", "select <sum|SUM>(a), <my_macro|MY_MACRO>(b)::<int|INT> from t", True),
        ("duckdb", "select a from t group <by|\n BY> a order <by|  BY> a", True),
        ("duckdb", "select <'a'|'A'>", False),
        ("duckdb", "select <a|'a'>", False),
        ("duckdb", "select a from t order by a <asc|desc>", False),
        ("postgres", 'select <"a"|"A"> from t', False),
        ("snowflake", "select j:<key|Key> from t", False),
        ("bigquery", "select <a|A> from d.t", True),
        ("bigquery", "select a from d.<t|T>", False),
        ("mysql", "select a from <t|T>", False),
    ],
)
def test_a_fingerprint_ignores_only_what_the_database_ignores(dialect, edit, same):
    before, after = (outline_sql(sql, dialect, "db").fingerprint for sql in versions(edit))
    assert (before == after) == same


def test_hashes_are_the_same_in_every_process():
    sql = "with recursive r as (select a, b from t union select b, a from r) select * from r join u using (a)"
    program = f"from tests.sql.warehouse import analyse; print(analyse({sql!r}).outputs)"
    environment = os.environ | {"PYTHONHASHSEED": "7", "PYTHONPATH": os.pathsep.join(sys.path)}
    other = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=True)
    assert other.stdout.strip() == str(analyse(sql).outputs)
