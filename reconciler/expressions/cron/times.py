"""Turns a pattern's wall-clock times into instants. Instants and offsets are whole seconds here."""

from bisect import bisect_left
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from math import floor
from typing import NamedTuple
from zoneinfo import ZoneInfo

from reconciler.expressions.cron.pattern import Pattern

DAY = 86400


class Clock(NamedTuple):
    """One day in one zone. A time of day is `old + seconds` until the instant `change`, then `new + seconds`."""

    old: int
    new: int
    change: int

    @property
    def leaves(self) -> int:
        """Return the time of day that the clocks jump from."""
        return self.change - self.old

    @property
    def lands(self) -> int:
        return self.change - self.new


def times_after(pattern: Pattern, after: datetime, zone: ZoneInfo) -> Iterator[datetime]:
    last = floor(after.timestamp())
    for day in pattern.dates_from(after.astimezone(zone).date()):
        for instant in _instants(pattern, _clock(day, zone), last + 1):
            if instant > last:  # the end of a gap may be a fire time in its own right
                last = instant
                yield datetime.fromtimestamp(instant, zone)


def _instants(pattern: Pattern, clock: Clock, earliest: int) -> Iterator[int]:
    old_until, new_from = clock.leaves, clock.lands
    if pattern.repeated_hour == "second":
        old_until = min(clock.leaves, clock.lands)
    elif pattern.repeated_hour == "first":
        new_from = max(clock.leaves, clock.lands)
    yield from (clock.old + seconds for seconds in pattern.seconds_between(earliest - clock.old, old_until))
    # A time that the clocks skip runs as the gap ends. An hourly schedule loses no time there, and stays even.
    if not pattern.runs_every_hour:
        yield from (clock.change for _ in pattern.seconds_between(clock.leaves, clock.lands))
    yield from (clock.new + seconds for seconds in pattern.seconds_between(max(new_from, earliest - clock.new), DAY))


def _clock(day: date, zone: ZoneInfo) -> Clock:
    old = int(datetime.combine(day, time.min, zone).timestamp())
    new = int(datetime.combine(day, time(23, 59, 59, fold=1), zone).timestamp()) + 1 - DAY
    if old == new:
        return Clock(old, new, old + DAY)
    midnight = int(datetime.combine(day, time.min, UTC).timestamp())
    new_offset = timedelta(seconds=midnight - new)
    span = range(min(old, new), max(old, new) + DAY)
    changed = bisect_left(span, True, key=lambda at: datetime.fromtimestamp(at, zone).utcoffset() == new_offset)
    return Clock(old, new, span.start + changed)
