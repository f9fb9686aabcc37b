"""Which days and times of day a schedule picks, and the instants that those are in a time zone, in whole seconds."""

from bisect import bisect_left
from calendar import monthrange
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from math import floor
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

from msgspec import Struct

FIRST_YEAR, LAST_YEAR = 1970, 2199
SUNDAY, SATURDAY = 0, 6
DAY = 86400


class Month(Struct, frozen=True):
    first_weekday: int
    length: int

    def weekday(self, day: int) -> int:
        return (self.first_weekday + day - 1) % 7


class Days(Struct, frozen=True):
    """The days of the month that are also one of the weekdays or, with `either`, all days that are one or the other."""

    of_month: tuple[int, ...] = tuple(range(1, 32))
    of_week: tuple[int, ...] = tuple(range(7))
    either: bool = False

    def within(self, month: Month) -> list[int]:
        picks = any if self.either else all
        days = range(1, month.length + 1)
        return [day for day in days if picks((day in self.of_month, month.weekday(day) in self.of_week))]


class OneDay(Struct, frozen=True):
    """One day of each month, as Quartz writes it: `L`, `L-3`, `15W`, `LW` or `L-3W`."""

    day: int  # 0 is the last, and -1 the one before it
    nearest_weekday: bool

    def within(self, month: Month) -> list[int]:
        day = self.day if self.day > 0 else month.length + self.day
        if self.nearest_weekday and day > 0:
            # As in Quartz, 31W is Friday the 30th in a month that ends there.
            if month.weekday(day) == SATURDAY:
                day += 2 if day == 1 else -1
            elif month.weekday(day) == SUNDAY:
                day += -2 if day == month.length else 1
        return [day] if 1 <= day <= month.length else []


class NthWeekday(Struct, frozen=True):
    """The nth or the last such weekday of each month, as Quartz writes it: `FRI#2` or `FRIL`."""

    weekday: int
    nth: int | None  # None is the last

    def within(self, month: Month) -> list[int]:
        days = [day for day in range(1, month.length + 1) if month.weekday(day) == self.weekday]
        return days[-1:] if self.nth is None else days[self.nth - 1 : self.nth]


DayRule = Days | OneDay | NthWeekday

RepeatedHour = Literal["first", "second", "both"]
"""In which pass a time runs when the clocks go back and repeat it."""


class Pattern(Struct, frozen=True):
    """The values that each field of a cron expression allows, each in a sorted tuple."""

    seconds: tuple[int, ...]
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    days: DayRule
    months: tuple[int, ...]
    years: tuple[int, ...]
    repeated_hour: RepeatedHour

    @property
    def runs_every_hour(self) -> bool:
        return len(self.hours) == 24

    def days_in(self, year: int, month: int) -> list[int]:
        if month not in self.months or year not in self.years:
            return []
        from_monday, length = monthrange(year, month)
        return self.days.within(Month((from_monday + 1) % 7, length))

    def dates_from(self, start: date) -> Iterator[date]:
        for year in self.years:
            if year >= start.year:
                for month in self.months:
                    if (year, month) >= (start.year, start.month):
                        dates = (date(year, month, day) for day in self.days_in(year, month))
                        yield from (each for each in dates if each >= start)

    def seconds_between(self, start: int, stop: int) -> Iterator[int]:
        """Yield the pattern's times of day in `range(start, stop)`, as seconds from midnight."""
        for hour in (3600 * each for each in self.hours):
            if start - 3600 < hour < stop:
                for minute in (hour + 60 * each for each in self.minutes):
                    if start - 60 < minute < stop:
                        yield from (minute + second for second in self.seconds if start <= minute + second < stop)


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
