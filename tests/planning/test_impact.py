import random

import duckdb
import pytest

from tests.support.planning import affects, field, plan_of
from tests.support.team import table, task

SQL = "select id, amount * 2 as twice, cast(note as text) as note from raw.orders"
PROD = {
    "orders": table("orders"),
    "base": task("base", SQL),
    "star": task("star", "select * from marts.base"),
    "sums": task("sums", "with c as (select * from marts.star) select id, sum(twice) over () as total from c"),
    "picky": task("picky", "select id, note from marts.star where twice > 0"),
    "other": task("other", "select id from marts.base union all select id from raw.orders"),
}


@pytest.mark.parametrize(
    ("edit", "impact"),
    [
        (task("base", f"-- why\n{SQL.upper()}", description="d", tags=["t"]), "cosmetic"),
        (task("base", SQL.replace("id,", "id, 1 as more,")), "additive"),
        (task("base", SQL.replace("* 2", "* 3")), "logic"),
        (task("base", f"{SQL} where id > 0"), "logic"),
        (task("base", SQL, schedule="@daily"), "logic"),
        (task("base", SQL.replace("as text", "as int")), "breaking"),
        (task("base", SQL.replace("as twice", "as double_it")), "breaking"),
        (task("base", SQL, target="marts.moved"), "breaking"),
        (None, "breaking"),
        (task("base", "select ((( nonsense"), "unknown"),
    ],
)
def test_impact(edit, impact):
    assert field(plan_of(PROD, {"base": edit}), "impact") == {"base": impact}


def test_one_expression_affects_only_the_columns_that_use_it():
    plan = plan_of(PROD, {"base": task("base", SQL.replace("* 2", "* 3"))})
    assert affects(plan, "base") == {"star": ["twice"], "sums": ["total"], "picky": ["id", "note"]}


def test_a_filter_affects_every_column_and_a_comment_none():
    assert affects(plan_of(PROD, {"base": task("base", f"{SQL} where id > 0")}), "base") == {
        "star": ["id", "note", "twice"],
        "sums": ["id", "total"],
        "picky": ["id", "note"],
        "other": ["id"],
    }
    assert affects(plan_of(PROD, {"base": task("base", f"{SQL} -- why")}), "base") == {}


def test_a_reader_that_cannot_be_parsed_is_never_called_safe():
    prod = PROD | {"odd": task("odd", "selec ((( from marts.base")}
    assert "odd" in affects(plan_of(prod, {"base": task("base", SQL.replace("* 2", "* 3"))}), "base")


def test_fields_name_columns_and_not_positions():
    plan = plan_of(PROD, {"orders": table("orders", "first int, id int, amount bigint, note text")})
    assert [(f.path, f.before and str(f.before)) for f in plan.changes[0].fields] == [
        ("columns.amount.type", "int"),
        ("columns.first", None),
    ]


SHAPES = [
    "select * from {p}",
    "select a, b + {k} as b, c from {p}",
    "select {x} as a, {y} as b, {k} as c from {p} where {z} % 3 > 0",
    "select p.{x} as a, q.{y} as b, p.c from {p} p join {q} q on p.{z} % 7 = q.a % 7",
    "with w as (select * from {p}) select {x} % 4 as a, sum({y}) as b, count(*) as c from w group by 1",
    "select a, {x} as b, c from {p} union all select {y}, b, {k} from {q}",
    "select a, sum({x}) over (partition by {y} % 2) as b, c from {p}",
    "select a, b, (select max(q.{x}) from {q} q where q.{y} <= p.{z}) as c from {p} p",
    "select distinct {x} % 3 as a, {y} % 2 as b, {k} as c from {p}",
    "select * replace ({x} * {k} as c) from {p}",
]


def _query(chance, parents):
    x, y, z = (chance.choice("abc") for _ in range(3))
    return chance.choice(SHAPES).format(
        p=chance.choice(parents), q=chance.choice(parents), x=x, y=y, z=z, k=chance.randint(2, 5)
    )


def _values(database, queries):
    found = {}
    for name, sql in queries.items():
        database.execute(f"create or replace table marts.{name} as {sql}")
        lists = database.execute(f"select list(columns(*) order by columns(*)) from marts.{name}").fetchone()
        found |= {(name, column): values for column, values in zip("abc", lists, strict=True)}
    return found


@pytest.mark.slow
def test_no_column_changes_its_values_unless_affects_names_it():
    database, left_out, changed = duckdb.connect(config={"threads": 1}), 0, 0
    database.execute("create schema raw; create schema marts")
    database.execute(
        "create table raw.s as select i::int as a, (i * 7 % 11)::int as b, (i * i % 13)::int as c from range(9) t(i)"
    )
    for seed in range(40):
        chance = random.Random(seed)
        queries = {"t0": "select a, b, c + 0 as c from raw.s"}
        for n in range(1, 6):
            queries[f"t{n}"] = _query(chance, [f"marts.{name}" for name in queries])
        edit = chance.choice(["select a, b, c + 1 as c from raw.s", "select a, b + 1 as b, c + 0 as c from raw.s"])
        prod = {"s": table("s", "a int, b int, c int")} | {name: task(name, sql) for name, sql in queries.items()}
        said = affects(plan_of(prod, {"t0": task("t0", edit)}), "t0")
        before, after = _values(database, queries), _values(database, queries | {"t0": edit})
        for (name, column), values in before.items():
            if name != "t0":
                assert values == after[name, column] or column in said.get(name, ()), (seed, name, column)
                changed += values != after[name, column]
                left_out += column not in said.get(name, ())
    assert changed > 100 and left_out > 100  # so the law held in both directions, not by naming everything
