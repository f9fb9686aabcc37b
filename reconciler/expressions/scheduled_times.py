"""The times at which a schedule fires, and the period that any other time belongs to. Pure; all times are in UTC."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from itertools import islice, takewhile

from reconciler.expressions.cron import parse_cron
from reconciler.expressions.periods import parse_duration, zone_named
from reconciler.model.work import Timing

SECOND = timedelta(seconds=1)
DAY = timedelta(days=1)
_LONGEST_GAP = 9 * 366 * DAY  # between two 29ths of February, and a year to spare


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def times_after(timing: Timing, after: datetime) -> Iterator[datetime]:
    """Yield the schedule's times after a moment, within its `start` and `end`, even if it is paused."""
    if timing.cron is None:
        return iter(())
    after = max(after, timing.start - SECOND) if timing.start else after
    times = (at.astimezone(UTC) for at in parse_cron(timing.cron).times_after(after, zone_named(timing.timezone)))
    return takewhile(lambda at: timing.end is None or at <= timing.end, times)


def times_between(timing: Timing, first: datetime, last: datetime) -> Iterator[datetime]:
    """Yield the schedule's times from `first` to `last`, both included."""
    return takewhile(lambda at: at <= last, times_after(timing, first - SECOND))


def latest_time(timing: Timing, last: datetime, first: datetime | None = None) -> datetime | None:
    """Return the last of `times_between`, without listing them all."""
    last = min(last, timing.end) if timing.end else last
    first, span = first or last - _LONGEST_GAP, SECOND
    while True:
        start = max(first, last - span)
        if (found := max(times_between(timing, start, last), default=None)) or start == first:
            return found
        span *= 8


def day_of(timing: Timing, at: datetime) -> date:
    """Return a moment's day in the schedule's zone. The business date is the day before."""
    return at.astimezone(zone_named(timing.timezone)).date()


def bounds_of(timing: Timing, first: date, last: date) -> tuple[datetime, datetime]:
    """Return the first and the last second of a range of days, in the schedule's zone."""
    start, end = (datetime.combine(day, time.min, zone_named(timing.timezone)) for day in (first, last + DAY))
    return start.astimezone(UTC), end.astimezone(UTC) - SECOND


def nearest_time(timing: Timing, at: datetime, first: datetime, last: datetime) -> datetime | None:
    """Return the latest scheduled time in a range that is not after `at`, or else the earliest in the range."""
    return latest_time(timing, min(at, last), first) or next(times_between(timing, first, last), None)


def period_of(timing: Timing, at: datetime) -> datetime:
    """Return the scheduled time that a run at `at` stands for: the nearest on its day, or else that day's start."""
    first, last = bounds_of(timing, day_of(timing, at), day_of(timing, at))
    return nearest_time(timing, at, first, last) or first


def period_name(timing: Timing, period: datetime) -> str:
    """Name a period. A day with one run goes by its business date, so that moving the hour makes no new period."""
    day = day_of(timing, period)
    several = len(list(islice(times_between(timing, *bounds_of(timing, day, day)), 2))) > 1
    return iso(period) if several else f"business date {day - DAY}"


def deadline_of(timing: Timing, at: datetime) -> datetime:
    """Return when the run for a scheduled time must be done. A time of day is the next one after that time."""
    assert timing.deadline is not None
    if ":" not in timing.deadline:
        return at + timedelta(seconds=parse_duration(timing.deadline))
    return next(moment for days in (0, 1, 2) if (moment := _deadline_on(timing, day_of(timing, at) + days * DAY)) > at)


def latest_overdue(timing: Timing, moment: datetime) -> datetime | None:
    """Return the last scheduled time whose deadline has come by a moment."""
    assert timing.deadline is not None
    if ":" not in timing.deadline:
        return latest_time(timing, moment - timedelta(seconds=parse_duration(timing.deadline)))
    deadlines = (_deadline_on(timing, day_of(timing, moment) - days * DAY) for days in (0, 1, 2))
    return latest_time(timing, next(each for each in deadlines if each <= moment) - SECOND)


def _deadline_on(timing: Timing, day: date) -> datetime:
    hour, minute = map(int, (timing.deadline or "").split(":"))
    return datetime.combine(day, time(hour, minute), zone_named(timing.timezone)).astimezone(UTC)


def iso(at: datetime) -> str:
    return at.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
