from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from reconciler.model.work import Timing, Wait
from reconciler.running.airflow.manifest import ManifestTask, dag_id_of, task_id_of
from reconciler.running.airflow.timing import (
    Blocker,
    UpstreamView,
    edges_in,
    next_time,
    output_sources,
    shared_timing,
    since_for,
    why_not_due,
)
from reconciler.running.dependencies import TaskInstance

HOURLY, DAILY = "0 * * * *", "30 2 * * *"


def at(day, hour=0, minute=0):
    return datetime(2026, 3, day, hour, minute, tzinfo=UTC)


def entry(cron=HOURLY, since=None, waits=(), **keys):
    return ManifestTask(Timing(cron, **keys), since or at(1), tuple(waits))


def first_times(*entries, last=None, now=None, count=3):
    found = []
    while len(found) < count and (last := next_time(shared_timing(entries), last, now or at(10, 5, 30))):
        found.append(last)
    return found


def test_quartz_times_are_those_of_the_schedules_zone():
    times = first_times(entry("0 0 2 L * ?", timezone="Europe/Berlin"), count=2)
    assert times == [at(31), datetime(2026, 4, 30, tzinfo=UTC)]


def test_a_unix_time_that_the_clocks_skip_still_runs_once():
    assert first_times(entry(DAILY, at(28), timezone="Europe/Berlin")) == [at(28, 1, 30), at(29, 1), at(30, 0, 30)]


def test_publishing_starts_no_past_runs_whatever_the_start_or_the_last_run():
    published = entry(since=at(10, 5), start=at(1))
    assert first_times(published)[0] == first_times(published, last=at(2))[0] == at(10, 6)


def test_start_and_end_both_count():
    assert first_times(entry(start=at(11, 1), end=at(11, 2))) == [at(11, 1), at(11, 2)]


def test_downtime_is_caught_up_unless_every_task_wants_only_the_latest():
    latest = entry(catch_up="latest")
    assert first_times(latest, last=at(9)) == [at(10, 5), at(10, 6), at(10, 7)]
    assert first_times(latest, entry(), last=at(9)) == [at(9, 1), at(9, 2), at(9, 3)]


def test_a_paused_task_makes_no_runs_and_holds_back_no_neighbour():
    paused = entry(state="paused")
    assert first_times(paused) == []
    assert first_times(paused, entry(since=at(5)))[0] == at(5, 1)


@pytest.mark.parametrize(
    ("task", "reason"),
    [
        (entry(state="paused"), "paused"),
        (entry(since=at(5)), "took effect"),
        (entry(start=at(6)), "outside"),
        (entry(end=at(4)), "outside"),
    ],
)
def test_a_task_sits_out_the_runs_that_only_its_neighbours_are_due_in(task, reason):
    assert reason in why_not_due(task, at(5))
    assert why_not_due(entry(start=at(5), end=at(5), state="dry-run"), at(5)) == ""


@pytest.mark.parametrize(
    ("before", "starts_afresh"),
    [
        (None, True),
        (entry(), False),
        (entry(retries=2, end=at(20)), False),
        (entry(DAILY), True),
        (entry(timezone="Asia/Tokyo"), True),
        (entry(state="paused"), True),
        (entry(end=at(3)), True),
        (entry(start=at(20)), True),
    ],
)
def test_missed_runs_are_owed_only_if_the_schedule_was_in_effect(before, starts_afresh):
    assert since_for(Timing(HOURLY), before, at(10)) == (at(10) if starts_afresh else at(1))


def test_ids_never_change_and_keep_look_alikes_apart():
    assert dag_id_of(Timing("0 0 2 L * ?", "Europe/Berlin", retries=1)) == "reconcile.0_0_2_L_Europe_Berlin.be78fe73"
    assert dag_id_of(Timing("0 2 * * *")) != dag_id_of(Timing("* 0 2 * *"))
    assert task_id_of("sales/orders") == "sales.orders"
    assert task_id_of("p/é a.b{{x}}") == "p.é_a_b__x__.2ad61e62"
    assert len({task_id_of(id) for id in ("a/b.c", "a.b/c", "a/b c", "a/b_c")}) == 4
    assert len(task_id_of(f"{'p' * 200}/{'n' * 200}")) < 250


def test_only_a_wait_within_one_run_is_an_edge():
    dag = {"a": entry(waits=[Wait("b", "previous"), Wait("elsewhere")]), "b": entry(waits=[Wait("a")])}
    assert edges_in(dag) == [("a", "b")]


def blocked_by(upstream, wait, standings, otherwise="succeeded"):
    tasks = {"up": upstream, "down": entry(DAILY, waits=[wait])}
    outlook = UpstreamView(tasks, lambda slot: standings.get(slot.at, otherwise), at(10, 2, 30), at(10, 2, 31))
    return outlook.blocker(TaskInstance("down", at(10, 2, 30)))


def test_a_run_waits_for_the_upstream_runs_of_its_period_and_policy():
    standings = {at(9, 7): "failed", at(9, 23): "skipped", at(10, 23): "absent"}
    assert blocked_by(entry(), Wait("up"), standings) == Blocker(TaskInstance("up", at(10, 23)))
    assert "2026-03-09T07:00" in blocked_by(entry(), Wait("up", "previous"), standings).cancellation
    assert blocked_by(entry(), Wait("up", "previous", "last"), standings) is None


def test_nothing_waits_for_a_run_that_will_never_be():
    yesterday = Wait("up", "previous")
    assert blocked_by(entry(), yesterday, {}, "absent") == Blocker(TaskInstance("up", at(9, 23)))
    assert blocked_by(entry(since=at(10)), yesterday, {}, "absent") is None
    assert "is paused" in blocked_by(entry(state="paused"), yesterday, {}, "skipped").cancellation
    assert blocked_by(entry(state="paused"), yesterday, {}) is None


def test_the_latest_run_stands_for_those_that_it_dropped():
    latest, yesterday = entry(catch_up="latest"), Wait("up", "previous")
    assert blocked_by(latest, yesterday, {at(10, 2): "pending"}, "absent") == Blocker(TaskInstance("up", at(10, 2)))
    assert blocked_by(latest, yesterday, {at(10, 2): "succeeded"}, "absent") is None


@pytest.mark.parametrize(("policy", "reader"), [("nearest", TaskInstance("down", at(10, 2, 30))), ("all", None)])
def test_rows_are_read_before_they_are_replaced_unless_the_reader_waits_for_that(policy, reader):
    tasks = {"up": replace(entry(), readers=("down",)), "down": entry(DAILY, waits=[Wait("up", policy=policy)])}
    outlook = UpstreamView(tasks, lambda slot: "succeeded" if slot.at <= at(10, 2) else "pending", at(11), at(11))
    assert outlook.reader(TaskInstance("up", at(10, 3))) == reader


def test_outputs_come_from_the_last_awaited_run_or_else_the_parents_latest():
    tasks = {
        "hourly": entry(),
        "weekly": entry("0 0 * * 0"),
        "down": entry(DAILY, waits=[Wait("hourly", "previous"), Wait("weekly")], uses_outputs_of=("hourly", "weekly")),
    }
    assert list(output_sources(tasks, TaskInstance("down", at(10, 2, 30)))) == [
        ("hourly", at(9, 23)),
        ("weekly", at(8)),
    ]
