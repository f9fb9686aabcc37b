"""Which upstream runs a run waits for. Pure: it knows schedules, and nothing of what has run.

`waits_of` gives a task's dependencies once; `awaited_times` turns one of them into scheduled times, for each run.
"""

from collections.abc import Callable, Iterable
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from reconciler.expressions import scheduled_times
from reconciler.model.graphs import reachable
from reconciler.model.work import Timing, Wait


class TaskInstance(NamedTuple):
    """One task at one scheduled time."""

    id: str
    at: datetime


def waits_of(id: str, timing: Callable[[str], Timing | None], parents: Callable[[str], Iterable[str]]) -> list[Wait]:
    """Return a task's dependencies on scheduled tasks. One with no schedule, such as a view, stands for its own.

    A parent that `depends_on` does not name is waited for as `period: current, policy: nearest`.
    """

    def is_scheduled(id: str) -> bool:
        return bool((found := timing(id)) and found.cron)

    def scheduled_behind(wait: Wait) -> list[Wait]:
        above = reachable([wait.id], lambda each: () if is_scheduled(each) else parents(each))
        return [
            replace(wait, id=each) for each in sorted(above) if is_scheduled(each) and (each != id or id == wait.id)
        ]

    own = timing(id)
    written = [each for wait in (own.waits if own else ()) for each in scheduled_behind(wait)]
    named = {wait.id for wait in written}
    implied = (each for parent in sorted(parents(id)) for each in scheduled_behind(Wait(parent, policy="nearest")))
    return list(dict.fromkeys([*written, *(wait for wait in implied if wait.id not in named)]))


def awaited_times(own: Timing, at: datetime, wait: Wait, upstream: Timing) -> list[datetime]:
    """Return the upstream's scheduled times whose runs must succeed before the run at `at`, in order.

    On the same schedule, a task's own included, `current` is the same time and `previous` the time before, unless the
    policy is `first` or `last`. Otherwise they are business dates, each task's in its own time zone.
    """
    if (own.cron, own.timezone) == (upstream.cron, upstream.timezone) and wait.policy in ("all", "nearest"):
        if wait.period == "current":
            return list(scheduled_times.times_between(upstream, at, at))
        if wait.period == "previous":
            return [before] if (before := scheduled_times.latest_time(upstream, at - scheduled_times.SECOND)) else []
    first, last = _window(own, at, wait.period, upstream)
    if wait.policy == "all":
        return list(scheduled_times.times_between(upstream, first, last))
    if wait.policy == "first":
        return list(islice(scheduled_times.times_between(upstream, first, last), 1))
    found = (
        scheduled_times.latest_time(upstream, last, first)
        if wait.policy == "last"
        else scheduled_times.nearest_time(upstream, at, first, last)
    )
    return [found] if found else []


def _window(own: Timing, at: datetime, period: str, upstream: Timing) -> tuple[datetime, datetime]:
    day = scheduled_times.day_of(own, at)
    if period == "24h":
        return at - scheduled_times.DAY + scheduled_times.SECOND, at
    if period == "previous":
        return scheduled_times.bounds_of(upstream, day - scheduled_times.DAY, day - scheduled_times.DAY)
    days = 1 if period == "current" else min(int(period.removesuffix("d")), 36_500)
    return scheduled_times.bounds_of(upstream, day - (days - 1) * scheduled_times.DAY, day)
