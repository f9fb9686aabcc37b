"""Data tests gate a release, and a build repeats what the table's last run did."""

import json

import pytest

from tests.support.team import Team, document, table, task

pytestmark = pytest.mark.slow
ORDERS = table("orders", "id int, cents int")
PAID = "select id, cents as amount from raw.orders"
NEGATIVE = "select id, -cents as amount from raw.orders"


def total(limit):
    tests = [{"name": "enough", "sql": f"select * from marts.total where amount < {limit}"}]
    return task("total", "select sum(amount) as amount from marts.paid", tests=tests)


@pytest.fixture
def shop(start):
    def shop(**definitions):
        team = start(**{"orders": ORDERS, "paid": task("paid", PAID), **definitions})
        team.sql("insert into raw.orders values (1, 100), (2, 300)")
        team.run("run")
        return team

    return shop


def test_an_unchanged_reader_that_fails_holds_back_the_change_that_reaches_it(shop):
    team = shop(total=total(0))
    team.commit(paid=task("paid", NEGATIVE), other=task("other", "select 1 as n"))
    team.release()

    applied = team.json("apply", status=1)

    assert applied.statuses == {"default/paid": "failed", "default/other": "published"}
    assert "default/total, which this change reaches, fails" in applied["results"][0]["message"]
    assert (team.sql("select sum(amount) from marts.paid"), team.sql("from marts.total")) == ([(400,)], [(400,)])
    assert team.json("apply", status=1).statuses == {"default/paid": "failed"}


def test_a_reader_that_fails_without_the_change_too_keeps_its_rows(shop):
    team = shop(total=total(400))
    team.sql("update raw.orders set cents = 1")
    team.run("run", "paid")

    applied = team.publish(paid=task("paid", NEGATIVE))

    assert applied.by_id("builds", "action") == {"default/paid": "build", "default/total": "keep"}
    assert "with or without this release" in applied["builds"][1]["why"]
    assert (team.sql("select sum(amount) from marts.paid"), team.sql("from marts.total")) == ([(-2,)], [(400,)])


def test_a_view_is_tested_before_it_is_replaced(shop):
    team = shop(shown=task("shown", "select id, amount from marts.paid", mode="view"))
    team.commit(shown=task("shown", "select 1 as id, amount from marts.paid", mode="view", tests=[{"unique": ["id"]}]))
    team.release()
    assert "unique id (1 row)" in team.json("apply", status=1)["results"][0]["message"]
    assert team.sql("select id from marts.shown order by id") == [(1,), (2,)]


def test_a_test_sees_the_new_rows_of_a_table_downstream(shop):
    tests = [{"sql": "select * from marts.total where amount <> (select sum(amount) from marts.paid)"}]
    team = shop(total=total(-1000))
    assert team.publish(paid=task("paid", NEGATIVE, tests=tests)).statuses == {"default/paid": "published"}


def test_a_failed_build_is_repeated_only_when_its_inputs_change_or_someone_asks(shop):
    team = shop(total=total(0))
    team.commit(paid=task("paid", NEGATIVE))
    team.release()
    assert team.json("apply", status=1)["runs"]

    skipped = team.json("apply", "--skip-failed-builds", status=1)
    assert (skipped["runs"], "enough (1 row)" in skipped["results"][0]["message"]) == ([], True)
    assert team.json("republish", "paid", status=1)["runs"]

    team.sql("update raw.orders set cents = -cents")
    assert team.json("apply", "--skip-failed-builds").statuses == {"default/paid": "published"}


def test_another_host_repeats_the_last_period_with_its_parameters_and_outputs(start, tmp_path):
    def report(factor):
        params = {"least": {"type": "upstream", "from": "mark", "output": "least"}, "region": "eu"}
        return task(
            "report", f"select ${{bizdate}} as day, '${{region}}' as region, ${{least}} * {factor} as n", params=params
        )

    mark = document("ScriptTask", "mark", command='echo least=7 > "$RECONCILE_OUTPUT"', outputs=["least"])
    warehouse = json.dumps(
        {"kind": "Connection", "name": "warehouse", "type": "duckdb", "prod": {"path": "data/prod.duckdb"}}
    )
    team = start(warehouse=warehouse, mark=mark, report=report(1))
    assert team.sql("from marts.report") == []
    team.run("run", "--at", "2026-03-02", "--param", "region=us")
    team.commit(report=report(10))
    team.release()

    Team(team.path, {"RECONCILE_RUN_STORE": str(tmp_path / "elsewhere.sqlite")}).run("apply")

    assert team.sql("from marts.report") == [(20260301, "us", 70)]


def test_a_table_with_rows_is_kept_when_it_is_adopted(start):
    team = start(
        bootstrap=False, paid=task("paid", "select 1 as id"), twice=task("twice", "select id * 2 as id from marts.paid")
    )
    (team.path / "data").mkdir()
    team.sql("create schema marts; create table marts.paid as select 7 as id")

    applied = team.json("apply", "--bootstrap", team.git("rev-parse", "prod"))

    assert applied.by_id("builds", "action") == {"default/paid": "keep", "default/twice": "build"}
    assert (team.sql("from marts.paid"), team.sql("from marts.twice")) == ([(7,)], [(14,)])


def test_a_build_reads_the_new_shape_of_a_table_and_the_new_rows_of_a_data_file(shop):
    rates = table("rates", "rate int", data_file="rates.csv")
    team = shop()
    renamed = table(
        "orders", "[{name: id, type: int}, {name: price, type: int, renamed_from: cents}, {name: tax, type: int}]"
    )
    paid = task("paid", "select id, price * rate as amount, tax from raw.orders, raw.rates")
    team.publish({"defs/rates.csv": "rate\n2\n"}, orders=renamed, rates=rates, paid=paid)
    assert team.sql("from marts.paid order by id") == [(1, 200, None), (2, 600, None)]

    team.publish({"defs/rates.csv": "rate\n3\n"})
    assert team.sql("select sum(amount) from marts.paid") == [(1200,)]


def test_a_new_pipeline_loads_before_its_readers_and_scripts_run_only_when_asked(shop):
    team = shop()
    steps = [{"input": {"table": "raw.orders"}}, {"output": {"table": "stage.orders"}}]
    notify = document("ScriptTask", "notify", command=f"touch {team.path / 'data/notified'}", depends_on=["copied"])

    applied = team.publish(
        copy=document("Pipeline", "copy", steps=steps),
        copied=task("copied", "select count(*) as n from stage.orders"),
        notify=notify,
    )

    assert applied.by_id("builds", "action") == {"default/copy": "build", "default/copied": "build"}
    assert (team.sql("from marts.copied"), (team.path / "data/notified").exists()) == ([(2,)], False)
    team.commit(copied=task("copied", "select count(*) + 1 as n from stage.orders"))
    team.release()
    assert [run["id"] for run in team.json("apply", "--run")["runs"]] == ["default/copied", "default/notify"]
    assert (team.path / "data/notified").exists()


@pytest.mark.parametrize("command", [["apply"], ["republish", "paid"]])
def test_a_reader_whose_own_edit_failed_still_gates_a_change_that_retypes_it(shop, command):
    team = shop(total=total(0))
    team.commit(total=total(1000), paid=task("paid", "select id, -cents / 1 as amount from raw.orders"))
    team.release()
    team.run("apply", status=1)

    assert team.json(*command, status=1).statuses["default/paid"] == "failed"
    assert (team.sql("select sum(amount) from marts.paid"), team.sql("from marts.total")) == ([(400,)], [(400,)])


def test_a_reader_whose_own_edit_failed_gets_the_rows_of_a_change_that_retypes_it(shop):
    team = shop(total=total(0))
    team.commit(total=total(1000), paid=task("paid", "select id, cents / 8 as amount from raw.orders"))
    team.release()

    assert team.json("apply", status=1).statuses == {"default/total": "failed", "default/paid": "published"}
    assert team.sql("from marts.total") == [(50.0,)]
    assert team.json("apply", status=1).statuses == {"default/total": "failed"}
