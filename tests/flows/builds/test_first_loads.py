"""What becomes of the tasks and Exports that are released with a Pipeline whose first load fails or waits."""

import pytest

from tests.support.copies import FILES, pipeline
from tests.support.exports import STORE, dataset, export, written
from tests.support.team import table, task

pytestmark = pytest.mark.slow
WITH_NA = {"data/files/in.csv": "id,cents\n1,100\n2,NA\n"}
CLEAN = {"data/files/in.csv": "id,cents\n1,100\n2,\n"}
READERS = {
    "paid": task("paid", "select id, cents from raw.orders", mode="merge", key=["id"], restate="none"),
    "total": task("total", "select count(*) as n from marts.paid", mode="view"),
    "partner": dataset("marts.total"),
    "feed": export(schedule=None),
}


def load(keys=None, **format):
    source = {"connection": "files", "path": "in.csv", "format": {"type": "csv", **format}}
    return pipeline("load", {"input": source}, {"output": {"table": "raw.orders"}}, **keys or {})


@pytest.fixture
def team(start):
    return start(inbox=FILES, store=STORE, orders=table("orders", "id int, cents int"))


def apply_failing(team, **definitions):
    team.write(WITH_NA)
    team.commit(load=load(), **definitions)
    team.release()
    applied = team.json("apply", status=1)
    assert not (team.path / "data/out/feed").exists()
    return applied


@pytest.mark.parametrize("fixed", ["file", "definition"])
def test_the_apply_that_repeats_a_failed_first_load_builds_and_delivers_what_reads_it(team, fixed):
    applied = apply_failing(team, **READERS)
    assert {applied.statuses[f"default/{name}"] for name in ("paid", "total", "feed")} == {"cancelled"}
    assert "default/load, whose first load failed" in applied.by_id("results", "message")["default/paid"]

    if fixed == "file":
        team.write(CLEAN)
        team.run("apply")
    else:
        team.publish(load=load(null_text="NA"))

    assert list(written(team).values()) == [["n", "2"]]
    assert team.json("apply")["results"] == []


def test_on_publish_wait_lets_the_readers_of_a_failing_pipeline_be_published(team):
    apply_failing(team, **READERS)
    assert set(team.publish(load=load({"on_publish": "wait"})).statuses.values()) == {"published"}
    assert not (team.path / "data/out/feed").exists()


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_live_reader_is_built_once_the_first_load_has_succeeded(team, is_edited):
    sql = "select count(*) as n from raw.orders"
    team.publish(count=task("count", sql))
    team.run("run", "count")
    apply_failing(team)
    team.write(CLEAN)
    if is_edited:
        team.commit(count=task("count", sql, description="The number of orders"))
        team.release()
    team.run("apply")
    assert team.sql("from marts.count") == [(2,)]


@pytest.mark.parametrize("before", ["select count(*) as n from raw.orders", "select 5::bigint as n"])
def test_a_reader_that_is_edited_together_with_a_failing_first_load_is_built_after_it(team, before):
    team.publish(count=task("count", before))
    team.run("run", "count")
    apply_failing(team, count=task("count", "select count(*) + 10 as n from raw.orders"))
    team.run("apply", status=1)
    team.write(CLEAN)
    team.run("apply")
    assert (team.sql("from marts.count"), team.json("apply")["results"]) == ([(12,)], [])


def test_a_first_load_that_reads_a_failed_one_is_still_owed(team):
    apply_failing(team, second=pipeline("second", {"input": {"table": "raw.orders"}}, {"output": {"table": "raw.two"}}))
    team.write(CLEAN)
    team.run("apply")
    assert team.sql("select count(*) from raw.two") == [(2,)]


def test_an_export_of_the_loaded_table_waits_for_a_first_load_that_failed(team):
    apply_failing(team, partner=dataset("raw.orders"), feed=export(schedule=None))
    team.write(CLEAN)
    team.run("apply")
    assert list(written(team).values()) == [["id,cents", "1,100", "2,"]]


def test_an_export_that_runs_once_waits_until_its_tables_are_filled(team):
    waits = team.publish(load=load(), **READERS).by_id("builds", "why")
    assert "marts.paid has never been filled" in waits["default/feed"]
    assert not (team.path / "data/out/feed").exists()

    team.write(CLEAN)
    team.run("run", "load", "paid")
    team.run("apply")

    assert list(written(team).values()) == [["n", "2"]]
    assert team.json("apply")["runs"] == []
