"""What someone is told who runs the wrong thing, too early, or thinks better of it."""

import time
from unittest.mock import patch

import pytest

from tests.support.copies import FILES
from tests.support.kinds import define
from tests.support.servers import wait_until
from tests.support.tasks import script
from tests.support.team import table, task

pytestmark = pytest.mark.slow

ENDLESS = "select sum(hash(i)) as n from range(1000000000000) t(i)"


def test_a_time_means_to_run_what_it_means_to_params(start):
    def daily(name, zone):
        return task(name, "select '${bizdate}' as day", schedule={"cron": "0 2 * * *", "timezone": zone})

    team, at = start(west=daily("west", "America/New_York"), east=daily("east", "Asia/Tokyo")), "2026-03-02T02:00"
    assert team.json("params", "west", "--at", at)["params"] == {"bizdate": "20260301"}
    assert "note:" not in team.run("run", "west", "--at", at).err
    assert team.sql("from marts.west") == [("20260301",)]

    both = team.json("run", "--at", at)
    assert set(both.by_id("runs", "at").values()) == {"2026-03-02T02:00:00Z"}
    assert "several time zones" in both.err
    assert "note:" not in team.run("run", "--at", f"{at}+01:00").err


def test_a_name_that_cannot_run_is_told_why(start):
    team = start(orders=table("orders"), daily=task("daily", "select id from raw.orders"))
    team.write(fresh=task("fresh", "select 1 as one"))
    assert "default/fresh is not published yet" in team.run("run", "daily", "fresh", status=2).err
    assert "with --downstream, the tasks that use this Table" in team.run("run", "orders", status=2).err
    assert "did you mean default/daily?" in team.run("run", "default/dialy", status=2).err


def test_a_failure_in_dev_names_the_tasks_above_that_have_not_run_there(start):
    team = start()
    places = {env: {"path": f"data/{env}.duckdb"} for env in ("dev", "prod")}
    team.write(warehouse=define("Connection", "warehouse", type="duckdb", **places))
    team.write(first=task("first", "select 1 as n"), second=task("second", "select n from marts.first"))
    assert "Not yet run in dev: default/first." in team.run("run", "second", "--env", "dev", status=1).out
    team.run("run", "second", "--env", "dev", "--upstream")
    team.write(second=task("second", "select error('no') as n from marts.first"))
    assert "Not yet run" not in team.run("run", "second", "--env", "dev", status=1).out


def test_a_backfill_warns_of_runs_that_are_not_due_yet(start):
    team = start(daily=task("daily", "select 1 as one"))
    assert "2 of these runs" in team.run("backfill", "daily", "--from", "2096-03-01", "--to", "2096-03-02").err
    assert "warning" not in team.run("backfill", "daily", "--from", "2020-03-01", "--to", "2020-03-02").err


@pytest.mark.parametrize("date", ["yyyy-mm-dd", "bizdate - 1"])
def test_a_date_in_sql_is_shown_the_way_into_a_parameter(start, date):
    team = start()
    team.write(daily=task("daily", f"select '${{{date}}}' as day"))
    assert f'params: {{day: "${{{date}}}"}}' in team.run("check", status=1).out


def test_an_interrupted_run_names_what_it_cancelled(start, spawn, tmp_path):
    team = start(long=script("long", f"touch '{tmp_path}/begun'; sleep 600"))
    running = spawn(team, "run")
    wait_until((tmp_path / "begun").exists, "the script")
    assert running.stop() == 1
    assert "default/long" in running.said
    assert "cancelled" in running.said


def test_an_endless_preview_can_be_stopped(start, spawn):
    team = start(
        endless=task("endless", ENDLESS, mode="view"),
        store=FILES,
        all=define("Dataset", "all", entities=[{"name": "endless", "table": "marts.endless"}]),
        feed=define("Export", "feed", dataset="all", target="files", schedule="manual"),
    )
    previewing = spawn(team, "export", "preview", "feed")
    wait_until((team.path / ".git/reconcile/mask.key").exists, "the preview")
    time.sleep(1)  # for the query to begin; an earlier signal must end it the same way
    assert (previewing.stop(), previewing.said.strip()) == (1, "Aborted!")


def test_what_duckdb_raises_for_ctrl_c_is_taken_for_it(duck):
    """It looks up from a query only now and then, so no real signal gives this for sure."""
    with (
        duck.session() as engine,
        patch.object(engine.database, "connection", wraps=engine.database.connection) as used,
    ):
        used.execute.side_effect = RuntimeError("Query interrupted")
        with pytest.raises(KeyboardInterrupt):
            engine.database.execute("select 1")
