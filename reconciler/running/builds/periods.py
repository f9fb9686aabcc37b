"""Which periods a build repeats. Pure: it knows the schedule, and what `_reconcile` has recorded."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date, datetime
from itertools import pairwise

from msgspec.structs import replace

from reconciler.expressions import scheduled_times as times
from reconciler.expressions.scheduled_times import DAY, iso
from reconciler.model.builds import LoadHistory, RestateRange, RunRecord
from reconciler.model.operations import WorkFailed
from reconciler.model.work import Timing

_DATE = re.compile(r"(\d{4})-?(\d\d)-?(\d\d)(?!\d)")
_MOST_LISTED = 10


def latest_due(timing: Timing, now: datetime) -> datetime:
    """Return the time to build a table for that has no recorded run. With no schedule, or no time yet, that is now."""
    return (times.latest_time(timing, now) if timing.cron else None) or now


def time_of(run: RunRecord, timing: Timing) -> datetime:
    """Return the time to repeat a run for. If the schedule's zone has changed since, its business date counts."""
    at = datetime.fromisoformat(run.at)
    for day in _dates_in([run.period.removeprefix("business date ")] if "T" not in run.period else ()):
        if times.day_of(timing, at) != day + DAY:
            return times.period_of(timing, times.bounds_of(timing, day + DAY, day + DAY)[0])
    return at


def business_date(timing: Timing, run: RunRecord) -> date:
    return times.day_of(timing, time_of(run, timing)) - DAY


def held_periods(history: LoadHistory, timing: Timing, range: RestateRange, now: datetime) -> list[RunRecord]:
    """Return a run for each period that a table holds, oldest first. Those with no record are worked out."""
    if not history.has_older_rows:
        return history.runs
    recorded = {run.period for run in history.runs}
    older = (
        RunRecord(f"unrecorded {iso(at)}", iso(at), times.period_name(timing, times.period_of(timing, at)))
        for at in _older_times(history, timing if timing.cron else replace(timing, cron="@daily"), range, now)
    )
    return sorted([*history.runs, *(run for run in older if run.period not in recorded)], key=lambda run: run.at)


def _older_times(history: LoadHistory, timing: Timing, range: RestateRange, now: datetime) -> list[datetime]:
    def between(first: date, last: date) -> list[datetime]:
        start, end = times.bounds_of(timing, first + DAY, last + DAY)
        return list(times.times_between(replace(timing, start=None, end=None), start, min(end, now)))

    yesterday, days = times.day_of(timing, latest_due(timing, now)) - DAY, sorted(set(_dates_in(history.partitions)))
    if days:  # a partition of a month or a week may have been filled by any run up to now
        is_daily = len(days) == 1 or any(later - day == DAY for day, later in pairwise(days))
        return between(days[0], days[-1] if is_daily else yesterday)
    if named := history.older_periods:
        exact = [datetime.fromisoformat(name) for name in named if "T" in name]
        return sorted(
            {*exact, *(at for day in _dates_in(n for n in named if "T" not in n) for at in between(day, day))}
        )
    if isinstance(range, dict):
        return between(_first_day(range, yesterday), yesterday)
    if timing.start:
        return between(times.day_of(timing, timing.start) - DAY, yesterday)
    raise WorkFailed(
        "cannot-restate",
        "The table has rows from before its runs were recorded, and nothing shows which periods they are from. "
        "Give the first business date, as `restate: {from: DATE}` or as the schedule's `start`.",
    )


def _dates_in(texts: Iterable[str]) -> list[date]:
    found = []
    for parts in filter(None, map(_DATE.match, texts)):
        with suppress(ValueError):
            found.append(date(*map(int, parts.groups())))
    return found


def within(runs: Sequence[RunRecord], timing: Timing, range: RestateRange) -> list[RunRecord]:
    """Return the runs that `restate` asks for. Days are counted back from the last that the table holds."""
    if isinstance(range, str) or not runs:
        return list(runs)
    first = _first_day(range, business_date(timing, runs[-1]))
    return [run for run in runs if business_date(timing, run) >= first]


def _first_day(range: dict[str, int | str], last: date) -> date:
    return date.fromisoformat(str(range["from"])) if "from" in range else last - (int(range["days"]) - 1) * DAY


def still_to_run(held: Sequence[RunRecord], asked: Iterable[RunRecord], staged: Sequence[RunRecord]) -> list[RunRecord]:
    """Return the runs that a staged table lacks: those that were asked for, and those since its rows were copied."""
    copied, repeated, wanted = {run.id for run in staged}, {run.repeats for run in staged}, {run.id for run in asked}

    def is_missing(run: RunRecord) -> bool:
        return run.rows is not None and copied.isdisjoint({run.id, run.repeats})

    return [run for run in held if run.id not in repeated and (run.id in wanted or is_missing(run))]


def listed_periods(runs: Sequence[RunRecord]) -> str:
    names = list(dict.fromkeys(run.period.removeprefix("business date ") for run in runs))
    more = f" and {len(names) - _MOST_LISTED:,} more, up to {names[-1]}" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more
