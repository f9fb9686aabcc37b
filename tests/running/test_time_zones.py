"""The SQL of tasks runs in the repo's time zone."""

from datetime import date

import pytest

from tests.support.rehearsals import counts, rehearse
from tests.support.team import STARTING_FILES, table, task

DAYS = "select cast(seen as date) as day from raw.visits"


def in_zone(zone):
    return {"reconcile.yaml": f"{STARTING_FILES['reconcile.yaml']}timezone: {zone}\n"}


@pytest.mark.slow
def test_a_table_and_a_script_take_the_date_in_the_repos_zone_and_a_pipeline_stays_in_utc(db, start_on):
    copy = f"{{kind: Pipeline, name: copy, steps: [{{input: {{query: '{DAYS}'}}}}, {{output: {{table: marts.copy}}}}]}}"
    script = task("script", f"insert into raw.days {DAYS}", mode="script")
    visits = table("visits", "seen timestamp" if db.type == "mysql" else "seen timestamptz")
    team = start_on(
        db,
        visits=visits,
        kept=table("kept", "day date", table="raw.days"),
        days=task("days", DAYS),
        script=script,
        copy=copy,
    )
    team.publish(in_zone("Asia/Kolkata"))
    db.sql(f"insert into raw.visits values ('2026-01-01 20:00{'' if db.type == 'mysql' else '+00'}')")
    if db.type == "mysql":  # the tests' servers have no time zone tables
        assert "mysql_tzinfo_to_sql" in team.run("run", "days", status=1).text
        db.sql("set global time_zone = '+05:30'")
    try:
        team.run("run", "--jobs", "1")
    finally:
        if db.type == "mysql":
            db.sql("set global time_zone = default")
    days = [db.rows(name) for name in ("marts.days", "raw.days", "marts.copy")]
    assert days == [[(date(2026, 1, day),)] for day in (2, 2, 1)]


@pytest.mark.slow
@pytest.mark.parametrize("db", ["duck", "postgres"], indirect=True)
def test_a_rehearsal_shows_the_rows_that_another_zone_changes(db, start_on):
    team = start_on(db, visits=table("visits", "seen timestamptz"), days=task("days", DAYS))
    db.sql("insert into raw.visits values ('2026-01-01 20:00+00'), ('2026-01-05 10:00+00')")
    team.run("run")
    team.commit(in_zone("Asia/Kolkata"))
    assert counts(rehearse(team)) == {"days": (1, 1, 0)}


def test_an_edit_to_the_zone_is_logic_for_the_tasks_that_read_a_clock_or_an_instant(start):
    tasks = {"days": DAYS, "ids": "select id from raw.visits", "today": "select current_date as day"}
    tasks["below"] = "select day from marts.days"
    team = start(visits=table("visits", "id int, seen timestamptz"), **{n: task(n, sql) for n, sql in tasks.items()})
    team.commit(in_zone("America/New_York"))
    plan = team.json("plan")
    [change] = plan["changes"]
    assert change["impact"] == "logic"
    assert [each["id"] for each in change["affects"]] == ["default/below", "default/days", "default/today"]
    assert sorted(plan.by_id("refreshed", "why")) == ["default/days", "default/today"]
