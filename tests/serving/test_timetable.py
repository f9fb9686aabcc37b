"""Which run comes when, on a clock that the test turns."""

import random
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from reconciler.model.work import Timing, Wait
from reconciler.running.dependencies import TaskInstance, awaited_times
from reconciler.serving.timetable import ScheduledTask, Timetable, cursor_for

SIX_HOURLY, DAILY = Timing("0 */6 * * *"), Timing("0 13 * * *")


def at(day, hour=0):
    return datetime(2026, 3, day, hour, tzinfo=UTC)


@pytest.mark.parametrize(
    ("period", "first", "last", "nearest", "count"),
    [
        ("current", at(10), at(10, 18), at(10, 12), 4),
        ("previous", at(9), at(9, 18), at(9, 18), 4),
        ("24h", at(9, 18), at(10, 12), at(10, 12), 4),
        ("7d", at(4), at(10, 18), at(10, 12), 28),
    ],
)
def test_each_period_and_policy_picks_its_upstream_runs(period, first, last, nearest, count):
    def picked(policy):
        return awaited_times(DAILY, at(10, 13), Wait("up", period, policy), SIX_HOURLY)

    assert picked("all") == [first + timedelta(hours=6 * n) for n in range(count)]
    assert (picked("first"), picked("last"), picked("nearest")) == ([first], [last], [nearest])


def test_on_one_schedule_the_periods_are_its_own_times():
    assert awaited_times(SIX_HOURLY, at(10, 6), Wait("up"), SIX_HOURLY) == [at(10, 6)]
    assert awaited_times(SIX_HOURLY, at(10, 6), Wait("up", "previous"), SIX_HOURLY) == [at(10)]


class Clockwork:
    """A scheduler with no threads and no store. Its tasks were published on the 1st, at 23:00."""

    def __init__(self, **tasks):
        self.tasks, self.cursors, self.verdicts, self.failing, self.ended = {}, {}, {}, set(), []
        self.publish(at(1, 23), **tasks)

    def publish(self, moment, **tasks):
        self.tasks |= tasks
        cursors = {id: cursor_for(task.timing, self.cursors.get(id), moment) for id, task in self.tasks.items()}
        self.cursors = {id: cursor for id, cursor in cursors.items() if cursor}

    def start(self):
        def verdicts(id, times):
            return {time: self.verdicts[id, time] for time in times if (id, time) in self.verdicts}

        return Timetable(self.tasks, self.cursors, verdicts)

    def end(self, timetable, step):
        self.verdicts[step.instance] = not step.cancelled and step.instance not in self.failing
        self.cursors[step.instance.id] = timetable.ended(step.instance)
        self.ended.append(step.instance)

    def until(self, now):
        timetable, steps = self.start(), []
        while step := timetable.next_step(now):
            self.end(timetable, step)
            steps.append((*step.instance, step.cancelled) if step.cancelled else step.instance)
        return steps


def scheduled(cron, *waits, replaces=False, **keys):
    return ScheduledTask(Timing(cron, **keys), waits, replaces)


def test_downtime_is_caught_up_in_order_or_skipped_to_the_latest():
    assert Clockwork(a=scheduled("@daily")).until(at(4, 5)) == [("a", at(2)), ("a", at(3)), ("a", at(4))]
    assert Clockwork(a=scheduled("@daily", catch_up="latest")).until(at(4, 5)) == [("a", at(4))]


def test_start_and_end_both_count_and_an_early_start_brings_no_past_runs():
    clock = Clockwork(a=scheduled("@daily", start=at(3), end=at(4)), b=scheduled("@daily", start=at(1), end=at(2)))
    assert clock.until(at(9)) == [("b", at(2)), ("a", at(3)), ("a", at(4))]


def test_unpausing_starts_no_past_runs_and_a_paused_parent_cancels_its_child():
    clock = Clockwork(up=scheduled("@daily", state="paused"), down=scheduled("@daily", Wait("up")))
    assert clock.until(at(2, 1)) == [("down", at(2), "up is paused, and has not succeeded for 2026-03-02T00:00:00Z")]
    clock.publish(at(2, 9), up=scheduled("@daily"))
    assert clock.until(at(3)) == [("up", at(3)), ("down", at(3))]


def test_a_changed_schedule_still_runs_what_the_old_one_owed():
    clock = Clockwork(a=scheduled("@daily"))
    clock.publish(at(3, 9), a=scheduled("0 6 * * *"))
    assert clock.until(at(4, 7)) == [("a", at(2)), ("a", at(3)), ("a", at(4, 6))]


def test_a_day_waits_for_its_last_hour_and_is_cancelled_by_any_that_failed():
    clock = Clockwork(up=scheduled("0 */6 * * *"), down=scheduled("@daily", Wait("up")))
    clock.failing = {("up", at(3, 6))}
    assert ("down", at(2)) not in clock.until(at(2, 17))
    assert clock.until(at(2, 18)) == [("up", at(2, 18)), ("down", at(2))]
    assert clock.until(at(3, 18))[-1] == ("down", at(3), "up has not succeeded for 2026-03-03T06:00:00Z")
    assert clock.until(at(4, 18))[-1] == ("down", at(4))


def test_a_task_that_waits_for_its_previous_run_stays_stopped_until_that_is_mended():
    clock = Clockwork(a=scheduled("@daily", Wait("a", "previous")))
    clock.failing = {("a", at(2))}
    assert [len(step) for step in clock.until(at(4))] == [2, 3, 3]
    clock.verdicts["a", at(4)] = True
    assert clock.until(at(5)) == [("a", at(5))]


def test_when_catching_up_a_table_is_read_before_its_next_period_replaces_it():
    up = scheduled("@daily", replaces=True)
    clock = Clockwork(up=up, down=scheduled("0 5 * * *", Wait("up", policy="nearest")))
    assert [id for id, _ in clock.until(at(4, 6))] == ["up", "down"] * 3


@pytest.mark.parametrize("seed", range(25))
def test_whatever_the_order_and_the_kills_each_period_runs_once_and_after_what_it_waits_for(seed):
    chance, hours, tasks = random.Random(seed), {}, {}
    for id in "abcde":
        hours[id] = sorted(chance.sample(range(23), chance.choice([1, 1, 3])))
        periods, policies = ["current", "previous", "24h", "2d"], ["all", "first", "last", "nearest"]
        waits = [Wait(up, chance.choice(periods), chance.choice(policies)) for up in tasks if chance.random() < 0.5]
        tasks[id] = scheduled(f"0 {','.join(map(str, hours[id]))} * * *", *waits, replaces=chance.random() < 0.5)
    clock = Clockwork(**tasks)
    timetable, running = clock.start(), []
    for now in (at(3, 7), at(5, 23)):
        while True:
            for _ in range(2):  # as on two ticks
                timetable.reconsider()
                running += iter(partial(timetable.next_step, now), None)
            if not running:
                break
            if chance.random() < 0.1:
                timetable, running = clock.start(), []
            else:
                clock.end(timetable, running.pop(chance.randrange(len(running))))

    due = [TaskInstance(id, at(day, hour)) for id in tasks for day in (2, 3, 4, 5) for hour in hours[id]]
    assert sorted(clock.ended) == due
    for place, (id, time) in enumerate(clock.ended):
        for wait in tasks[id].waits:
            awaited = awaited_times(tasks[id].timing, time, wait, tasks[wait.id].timing)
            assert {(wait.id, each) for each in awaited}.isdisjoint(clock.ended[place:])


def test_a_period_that_waits_for_room_or_for_its_database_is_overdue_and_is_not_lost():
    tasks = {id: ScheduledTask(DAILY, (), False) for id in ("a", "b")}
    timetable = Timetable(tasks, {id: cursor_for(DAILY, None, at(1)) for id in tasks}, lambda *_: {})
    a, b = TaskInstance("a", at(1, 13)), TaskInstance("b", at(1, 13))
    assert (timetable.overdue(at(1, 12)), timetable.next_step(at(1, 13)).instance) == ([], a)
    assert timetable.overdue(at(1, 13)) == [b]
    timetable.postpone("a", until=at(1, 15))
    assert (timetable.next_step(at(1, 14)).instance, timetable.next_step(at(1, 14))) == (b, None)
    assert (timetable.overdue(at(1, 13)), timetable.next_step(at(1, 15)).instance) == ([a], a)
