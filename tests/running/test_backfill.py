"""`backfill`, through the command line."""

import pytest

from tests.support.tasks import output_of, script
from tests.support.team import table, task

pytestmark = pytest.mark.slow

DAYS = ("--from", "2026-02-27", "--to", "2026-03-01")


def days_run(said, name):
    return [run["at"][5:10] for run in said["runs"] if run["id"] == f"default/{name}"]


def test_it_stops_at_a_failure_and_resumes_there(start_unbuilt):
    team = start_unbuilt(
        bad=table("bad", "day text"),
        stage=task("stage", "select '${bizdate}' as day", schedule="0 2 * * *"),
        log=task(
            "log",
            "select day from marts.stage",
            mode="append",
            schedule="0 3 * * *",
            tests=[{"sql": "select day from marts.log join raw.bad using (day)"}],
        ),
    )
    team.sql("insert into raw.bad values ('20260228')")
    stopped = team.json("backfill", "log", "--upstream", *DAYS, status=1)
    assert (days_run(stopped, "log"), stopped["left"]) == (["02-28", "03-01"], 2)
    assert team.sql("from marts.log") == [("20260227",)]

    team.sql("delete from raw.bad")
    team.run("run", "stage")  # another period's rows are now in the table that `log` reads
    resumed = team.json("backfill", "log", "--upstream", *DAYS)
    assert days_run(resumed, "log") == ["03-01", "03-02"]
    assert team.sql("from marts.log") == [("20260227",), ("20260228",), ("20260301",)]

    assert team.json("backfill", "log", "--upstream", *DAYS)["runs"] == []
    again = team.json("backfill", "log", *DAYS, "--restart")
    assert [run["status"] for run in again["runs"]] == ["skipped"] * 3
    assert team.sql("select count(*) from marts.log") == [(3,)]


def test_a_new_version_is_backfilled_afresh(start_unbuilt):
    def days(label):
        return task("days", f"select '${{bizdate}}' as day, '{label}' as label", mode="partition", partition_by=["day"])

    team = start_unbuilt(days=days("old"))
    team.run("backfill", "days", *DAYS)
    team.publish(days=days("new"))
    assert team.json("backfill", "days", *DAYS)["done_before"] == 0
    assert team.sql("select label, count(*) from marts.days group by 1") == [("new", 3)]


def test_it_brings_along_the_tasks_whose_outputs_are_used_unless_told_not_to(start):
    team = start(
        source=script("source", 'echo "n=$bizdate" >> "$RECONCILE_OUTPUT"', outputs={"n": {"default": 0}}),
        log=task("log", "select ${n} as n", mode="merge", key=["n"], params={"n": output_of("source")}),
    )
    assert days_run(team.json("backfill", "log", *DAYS, "--no-outputs"), "source") == []
    assert team.sql("from marts.log") == [(0,)]
    team.run("backfill", "log", *DAYS)
    assert team.sql("from marts.log order by n") == [(0,), (20260227,), (20260228,), (20260301,)]


def test_a_day_waits_for_all_its_hours_in_the_schedules_zone(start_unbuilt):
    zone = {"timezone": "Europe/Berlin"}
    team = start_unbuilt(
        hours=task(
            "hours",
            "select '${bizdate}' as day",
            mode="append",
            schedule={"cron": "0 * * * *", **zone},
        ),
        days=task(
            "days",
            "select day, count(*) as hours from marts.hours where day = '${bizdate}' group by day",
            mode="append",
            schedule={"cron": "@daily", **zone},
            depends_on=[{"id": "hours"}],
        ),
    )
    team.run("backfill", "days", "--upstream", "--from", "2026-03-27", "--to", "2026-03-28")
    assert team.sql("from marts.days") == [("20260327", 24), ("20260328", 23)]  # the clocks go forward


def test_dates_that_hold_no_period_are_refused(start):
    team = start(yearly=task("yearly", "select 1 as n", schedule="@yearly"))
    assert "no period has a business date" in team.run("backfill", "yearly", *DAYS, status=2).err
    assert "must not be after" in team.run("backfill", "yearly", "--from", "20260302", "--to", "20260301", status=2).err
