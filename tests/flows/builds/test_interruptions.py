"""Builds beside the rest of a team's life: kills, runs that write meanwhile, schedulers that lag, and hotfixes."""

import re
import shutil
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import pytest

from reconciler.engines.base.sql_engine import SqlEngine
from reconciler.engines.mysql.journal import MysqlJournal
from reconciler.operations.interpreter import Interpreter
from reconciler.publishing import apply, claims
from reconciler.running.airflow.worker import run_task
from reconciler.running.builds.builder import Builder
from tests.support.team import Team, document, table, task

pytestmark = pytest.mark.slow
SALES = table("sales", "day int, cents int")


class Killed(BaseException):
    pass


def log(value, **keys):
    sql = f"select day, {value} as amount from raw.sales where day = ${{bizdate}}"
    return task("log", sql, **{"mode": "append", "restate": "all", **keys})


TOTAL = task("total", "select sum(amount) as amount from marts.log")


@pytest.fixture
def released(db, start_on):
    """A team that has loaded three of four days, and has merged a release that restates them."""
    team = start_on(db, sales=SALES, log=log("cents"), total=TOTAL)
    db.sql("insert into raw.sales values (20260101, 100), (20260102, 200), (20260103, 300), (20260104, 400)")
    team.run("backfill", "*", "--from", "2026-01-01", "--to", "2026-01-03")
    team.commit(log=log("cents + 1"))
    team.release()
    return team


@contextmanager
def around(owner, name, before=lambda: None, after=lambda: None):
    """Act once, before or after the first call of a method."""
    real = getattr(owner, name)
    with pytest.MonkeyPatch.context() as patch, suppress(Killed):

        def acting(*arguments, **keywords):
            patch.undo()
            before()
            answer = real(*arguments, **keywords)
            after()
            return answer

        patch.setattr(owner, name, acting)
        yield


def kill():
    raise Killed


@contextmanager
def counted_loads(killed_after=None):
    loads, real = [], SqlEngine.load

    def load(engine, work, options):
        if len(loads) == killed_after:
            raise Killed
        loads.extend(work.target.name.split("_")[1:2])  # of a staged table
        return real(engine, work, options)

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        patch.setattr(SqlEngine, "load", load)
        yield loads


def test_finished_periods_survive_a_kill(db, released):
    with counted_loads(killed_after=2):
        released.run("apply")
    assert db.rows("marts.total") == [(600,)]

    with counted_loads() as loads:
        released.run("apply")

    assert (loads, db.rows("marts.total"), db.private("staged")) == (["log", "total"], [(603,)], [])


def test_what_was_built_from_other_rows_is_not_reused(db, released):
    with around(Builder, "build", after=kill):
        released.run("apply")
    db.sql("update raw.sales set cents = cents * 10")
    released.run("apply")
    assert (db.rows("marts.total"), db.private("staged")) == ([(6003,)], [])


def test_a_switch_that_was_not_recorded_is_not_built_again_and_no_old_run_undoes_it(db, released, monkeypatch):
    monkeypatch.setattr("reconciler.running.runner.RELOAD_PAUSES", (0,))
    with around(Interpreter, "publish_steps", after=kill):
        released.run("apply")
    assert "newer version" in released.run("run", "log", "--at", "2026-01-05", status=1).text

    with counted_loads() as loads:
        assert released.json("apply").statuses == {"default/log": "published"}

    assert (loads, db.rows("marts.total")) == ([], [(603,)])


def test_a_period_that_is_written_during_the_build_is_replayed_before_the_switch(db, released):
    with around(Builder, "build", after=lambda: released.run("run", "--at", "2026-01-05")), counted_loads() as loads:
        released.run("apply")

    assert db.rows("marts.log") == [(20260101, 101), (20260102, 201), (20260103, 301), (20260104, 401)]
    assert (db.rows("marts.total"), loads.count("log")) == ([(1004,)], 4)


def restating_one_day(db, start_on):
    team = start_on(db, sales=SALES, log=log("cents"))
    db.sql("insert into raw.sales values (20260101, 100), (20260102, 200)")
    team.run("backfill", "log", "--from", "2026-01-01", "--to", "2026-01-02")
    team.commit(log=log("cents + 1", restate={"from": "2026-01-02"}))
    team.release()
    return team, lambda: db.sql("update marts.log set amount = 7 where day = 20260101")


def test_another_programs_write_stays_when_some_periods_are_restated(server, start_on):
    team, write = restating_one_day(server, start_on)
    with around(Builder, "build", after=write):
        team.run("apply")
    assert server.rows("marts.log") == [(20260101, 7), (20260102, 201)]


@pytest.mark.parametrize("is_written", [True, False])
@pytest.mark.parametrize("way", ["by a rename", "in place", "in place, with a new column"])
def test_a_write_in_the_last_moment_before_a_switch_on_mysql_is_kept_and_fails_the_apply(
    mysql, start_on, way, is_written
):
    team, write = restating_one_day(mysql, start_on)
    if way != "by a rename":
        mysql.sql("create trigger marts.noted after insert on marts.log for each row set @noted = 1")
    if "column" in way:
        team.commit(log=log("1 as more, cents + 1", restate={"from": "2026-01-02"}))
        team.release(name="more")
    publish = MysqlJournal.publish

    def written_first(journal, steps):
        if is_written and any("kept_" in step.statement for step in steps):
            write()
        publish(journal, steps)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(MysqlJournal, "publish", written_first)
        said = team.json("apply", status=int(is_written))
    if is_written:
        kept = re.search(r"is kept as (.+?)\. Make", said.by_id("results", "message")["default/log"])[1]
        assert "saved_rows_" in kept  # which never expires
        assert sorted(mysql.sql(f"select day, amount from {kept}")) == [(20260101, 7), (20260102, 200)]
        team.run("apply")
    assert sorted(mysql.sql("select day, amount from marts.log")) == [(20260101, 100), (20260102, 201)]
    assert len(mysql.private("saved")) == is_written


def test_a_write_after_a_killed_restatement_of_some_periods_stays(db, start_on):
    team, write = restating_one_day(db, start_on)
    with around(Builder, "build", after=kill):
        team.run("apply")
    write()
    team.run("apply")
    assert db.rows("marts.log") == [(20260101, 7), (20260102, 201)]


def test_a_scheduler_with_an_older_ledger_reloads_it(db, released, tmp_path):
    old_ledger, lagging = released.git("rev-parse", "reconcile/ledger"), tmp_path / "lagging"
    released.git("clone", "-q", released.path, lagging)
    shutil.copytree(released.path / "data", lagging / "data")
    released.run("apply")

    outcome = run_task(lagging, old_ledger, "default/log", datetime(2026, 1, 5, tzinfo=UTC), {})

    assert (outcome.status, db.rows("marts.log")[-1]) == ("succeeded", (20260104, 401))


def test_a_hotfix_is_published_during_a_long_build(db, released, monkeypatch):
    monkeypatch.setattr(claims, "_LONG_SECONDS", 0)
    seen = {}

    def hotfix():
        released.hotfix(fix=task("fix", "select 1 as n"))
        seen.update(released.json("apply", status=1).statuses, total=db.rows("marts.total"), fix=db.rows("marts.fix"))

    with around(Builder, "build", after=hotfix), counted_loads() as loads:
        applied = released.json("apply")

    assert seen == {"default/fix": "published", "default/log": "cancelled", "total": [(600,)], "fix": [(1,)]}
    assert (applied.statuses, loads.count("log")) == ({"default/log": "published"}, 3)
    assert (db.rows("marts.total"), db.private("staged")) == ([(603,)], [])


def test_a_killed_apply_makes_up_the_runs_that_it_was_asked_for(start):
    team = start(sales=SALES)
    team.commit(fill=task("fill", "insert into raw.sales values (1, 1)", mode="script"))
    team.release()
    with around(apply, "_with_runs", before=kill):
        team.run("apply", "--run")

    assert Team(team.path).json("apply").by_id("runs", "status") == {"default/fill": "succeeded"}
    assert (team.json("apply")["runs"], team.sql("from raw.sales")) == ([], [(1, 1)])


@pytest.mark.parametrize("value", ["cents * 2", "cents / 0.5"], ids=["same type", "another type"])
@pytest.mark.parametrize("moment", ["before", "after"])
def test_finishing_a_killed_apply_does_not_publish_an_edit_that_a_rule_holds_back(start, value, moment):
    def total(sql):
        return task("total", f"select {sql} as amount from marts.paid", tags=["gold"])

    def paid(amount):
        return task("paid", f"select {amount} as amount from (select 100 as cents)")

    team = start(paid=paid("cents"), total=total("sum(amount)"))
    team.publish(rule=document("Rule", "owned", strength="block", require=["owner"], match={"tags": ["gold"]}))
    team.hotfix(paid=paid(value), total=total("sum(amount) + 1"))
    with around(Interpreter, "publish_steps", **{moment: kill}):
        team.run("apply")

    assert team.json("apply", status=1).statuses == {"default/paid": "published", "default/total": "failed"}
    assert team.sql("from marts.total") == [(200,)]
