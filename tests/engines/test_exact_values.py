"""A value arrives in its table unchanged, or the run fails and the old rows stay."""

from datetime import date
from decimal import Decimal

import pytest

from tests.support.team import table as table_yaml
from tests.support.team import task
from tests.support.work import refused, run, table


def stamp(db):
    return "datetime" if db.type == "mysql" else "timestamp"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "target", "fits", "changes"),
    [
        ("decimal(12, 4)", "int", "2", "0.49"),
        ("decimal(12, 4)", "decimal(12, 2)", "1.25", "1.255"),
        ("double precision", "int", "2", "1.75"),
        ("double precision", "decimal(12, 2)", "0.1", "0.125"),
        ("double precision", "float4", "0.5", "0.1234567891"),
        ("bigint", "double precision", "9007199254740992", "9007199254740993"),
        ("STAMP", "date", "'2026-01-01 00:00:00'", "'2026-01-01 10:30:00'"),
        ("STAMP(6)", "STAMP(0)", "'2026-01-01 10:30:00'", "'2026-01-01 10:30:00.6'"),
        ("text", "decimal(12, 2)", "'1.50'", "'1.505'"),
        ("text", "date", "'2026-01-01'", "'2026-01-01 10:30:00'"),
    ],
)
def test_a_narrower_column_takes_only_the_values_that_it_holds(db, source, target, fits, changes):
    source, target = (type.replace("STAMP", stamp(db)) for type in (source, target))
    db.publish(table("raw.s", f"v {source}"), table("marts.t", f"v {target}"))
    db.sql(f"insert into raw.s values ({fits}), (null)")
    assert db.run(run("marts.t", "select v from raw.s")) == 2
    before = db.rows("marts.t")
    db.sql(f"insert into raw.s values ({changes})")
    with refused("value-changed", "column v is", "in the query, and", "in the table"):
        db.run(run("marts.t", "select v from raw.s"))
    assert db.rows("marts.t") == before


def test_literals_and_nulls_take_the_type_of_their_column_and_an_overflow_names_it(db):
    db.publish(table("marts.t", "day date; n smallint; later date"))
    db.run(run("marts.t", "select '2026-01-31' as day, 7 as n, null as later"))
    assert db.rows("marts.t") == [(date(2026, 1, 31), 7, None)]
    with refused("database-error", "column n is"):
        db.run(run("marts.t", "select 70000 as n"))


@pytest.mark.slow
def test_a_numeric_parameter_takes_a_fraction_whatever_its_default(db, start_on):
    rate = task("rate", "select 1.255 as r", outputs={"r": {"sql": "select r from marts.rate", "default": 1}})
    params = {"k": 1, "digits": 1, "r": {"type": "upstream", "from": "rate", "output": "r"}}
    query = "select 10 * ${k} as a, 10 * ${r} as b, round(2.25, ${digits}) as c, ${bizdate} as d, 5 as e"
    team = start_on(db, rate=rate, scaled=task("scaled", query, params=params))
    team.run("run", "--param", "k=0.26", "--at", "2026-02-01")
    [(*decimals, day, plain)] = db.rows("marts.scaled")
    assert (decimals, repr(day), repr(plain)) == ([Decimal("2.6"), Decimal("12.55"), Decimal("2.3")], "20260131", "5")
    assert team.json("drift")["drift"] == []


@pytest.mark.slow
def test_drift_names_a_widened_source_and_a_release_follows_it(db, start_on):
    db.sql("create schema src", "create table src.o (p int)")
    team = start_on(db, t=task("t", "select p from src.o"))
    db.sql("drop table src.o", "create table src.o (p decimal(12, 4))", "insert into src.o values (0.49)")
    assert "column p is" in team.json("run", status=1)["runs"][0]["message"]
    assert [(each["id"], each["code"], each["column"]) for each in team.json("drift")["drift"]] == [
        ("default/t", "changed-source-type", "p")
    ]
    team.publish(t=task("t", "select p from src.o", description="With cents"))
    team.run("run")
    assert (db.rows("marts.t"), team.json("drift")["drift"]) == ([(Decimal("0.49"),)], [])


@pytest.mark.slow
def test_runs_go_on_without_a_column_that_an_external_table_has_gained(db, start_on):
    db.sql("create schema raw", "create table raw.orders (id int)")
    copy = "{kind: Pipeline, name: copy, steps: [{input: {table: raw.orders}}, {output: {table: marts.copy}}]}"
    star = "select * from raw.orders"
    readers = {"built": task("built", star), "shown": task("shown", star, mode="view"), "copy": copy}
    team = start_on(db, orders=table_yaml("orders", "id int", external=True), **readers)
    db.sql("alter table raw.orders add column coupon int", "insert into raw.orders values (1, 2)")
    assert "column coupon is left out" in team.run("run").text
    assert [db.rows(f"marts.{name}") for name in readers] == [[(1,)]] * 3
    [drift] = team.json("drift")["drift"]
    assert (drift["id"], drift["code"], drift["column"]) == ("default/orders", "extra-column", "coupon")

    team.publish(orders=table_yaml("orders", "id int, coupon int", external=True))
    team.run("run")
    assert ([db.rows(f"marts.{name}") for name in readers], team.json("drift")["drift"]) == ([[(1, 2)]] * 3, [])
