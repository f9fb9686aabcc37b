"""`retry` runs what failed and what that cancelled, for the same periods, and nothing else."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.team import shapes_only, table, task

pytestmark = pytest.mark.slow

DAILY = {"schedule": "0 2 * * *"}
GUARDED = "select '${bizdate}' as day, n from raw.gate where case when n = 0 then error('shut') else true end"


@pytest.fixture
def team(start):
    def team(**definitions):
        started = start(project=shapes_only(), gate=table("gate", "n int"), **definitions)
        started.sql("insert into raw.gate values (0)")
        return started

    return team


def run(team, day, *arguments, gate):
    team.sql(f"update raw.gate set n = {gate}")
    team.run("run", "--at", f"2026-03-0{day}T02:00", *arguments, status=None)


def retried(team, *arguments, status=0):
    team.sql("update raw.gate set n = 1")
    said = team.json("retry", *arguments, status=status)
    return [(each["id"].removeprefix("default/"), int(each["at"][8:10]), each["status"]) for each in said["runs"]]


def test_each_failed_period_runs_again_in_order_with_its_readers(team):
    team = team(
        stage=task("stage", GUARDED, **DAILY),
        log=task("log", "select day from marts.stage", mode="append", **DAILY),
        apart=task("apart", "select 1 as n", mode="append", **DAILY),
    )
    run(team, 2, gate=0)
    run(team, 3, gate=0)
    assert len(team.json("retry", "--dry-run")["due"]) == 4
    assert [each["status"] for each in team.json("retry", status=1)["runs"]] == ["failed", "cancelled"] * 2
    assert retried(team) == [(name, day, "succeeded") for day in (2, 3) for name in ("stage", "log")]
    assert team.sql("from marts.log") == [("20260301",), ("20260302",)]
    assert len(team.sql("from marts.apart")) == 2
    assert "Nothing to retry" in team.run("retry").out


def test_it_never_puts_an_old_period_over_a_newer_one(team):
    team = team(
        stage=task("stage", GUARDED, **DAILY),
        log=task("log", "select day from marts.stage", mode="append", **DAILY),
        latest=task("latest", GUARDED, mode="merge", key=["n"], **DAILY),
        days=task("days", GUARDED, mode="partition", partition_by=["day"], **DAILY),
    )
    run(team, 2, gate=0)
    run(team, 3, gate=1)
    assert retried(team, status=1) == [("days", 2, "succeeded")]
    why = team.json("retry", status=1).by_id("left_out", "why")
    assert set(why) == {"default/log", "default/latest"}
    assert team.sql("select day from marts.stage union all select day from marts.latest") == [("20260302",)] * 2
    for reason in why.values():
        team.run(*reason.split("`")[1].split()[1:])
    assert sorted(team.sql("from marts.log")) == [("20260301",), ("20260302",)]
    assert retried(team) == []


def test_values_from_param_are_given_again_and_a_secret_is_not_kept(team, monkeypatch):
    sql = GUARDED.replace("n from", "'${who}' as who from")
    team = team(
        plain=task("plain", sql, mode="append", params={"who": "nobody"}),
        secret=task("secret", sql.replace("'${who}' as who", "length('${who}') as n"), params={"who": {"env": "WHO"}}),
    )
    for who in ("eu", "us"):
        run(team, 2, "plain", "--param", f"who={who}", gate=0)
    run(team, 2, "secret", "--param", "who=hunter2hunter2", gate=0)
    assert len(retried(team, status=1)) == 2
    assert sorted(team.sql("select who from marts.plain")) == [("eu",), ("us",)]
    assert not any(b"hunter2" in file.read_bytes() for file in team.path.glob(".git/reconcile/runs.sqlite*"))


def test_selectors_old_failures_and_builds(team):
    team = team(one=task("one", GUARDED), two=task("two", GUARDED), child=task("child", "from marts.one"))
    run(team, 2, gate=0)
    team.commit(built=task("built", GUARDED, on_publish="build"))
    team.release()
    team.run("apply", status=1)
    assert retried(team, "child", status=1) == []
    assert retried(team, "one") == [("one", 2, "succeeded"), ("child", 2, "succeeded")]
    with closing(sqlite3.connect(team.path / ".git/reconcile/runs.sqlite")) as store, store:
        store.execute("update runs set started = started - 8 * 86400")
    assert team.json("retry")["older"] == 1
    assert retried(team, "--since", "2020-01-01") == [("two", 2, "succeeded")]


def test_a_total_that_was_rebuilt_over_a_gap_is_rebuilt_once_the_gap_is_filled(team):
    team = team(
        days=task("days", GUARDED, mode="partition", partition_by=["day"], **DAILY),
        total=task("total", "select count(*) as n from marts.days", **DAILY),
        twice=task("twice", "select 2 * n as n from marts.total", **DAILY),
    )
    run(team, 2, gate=0)
    run(team, 3, gate=1)
    assert retried(team) == [("days", 2, "succeeded"), ("total", 3, "succeeded"), ("twice", 3, "succeeded")]
    assert team.sql("from marts.twice") == [(4,)]
    assert retried(team) == []
