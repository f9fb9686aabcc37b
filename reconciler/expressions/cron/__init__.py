"""Schedules in Unix cron, `@daily` and its kin, and Quartz: from text to a Pattern, and from that to English.

    unix   = minute hour day-of-month month day-of-week | "@daily" ...
    quartz = second minute hour day-of-month month day-of-week [year]
    field  = item ("," item)*
    item   = ("*" | value ["-" value]) ["/" step]         a range may wrap around, as FRI-MON does

In Quartz one day field is `?`, and the other may be one of:

    day-of-month = "L" ["-" number] ["W"] | number "W"
    day-of-week  = "L" | value "L" | value "#" number
"""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import lru_cache, partial
from itertools import groupby, pairwise
from typing import NamedTuple, TypeVar
from zoneinfo import ZoneInfo

from msgspec import Struct

from reconciler.expressions.cron import pattern as patterns
from reconciler.expressions.cron.pattern import Pattern, times_after

WEEKDAYS = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_MOST_LISTED = 6
T = TypeVar("T")

SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@quarterly": "0 0 1 */3 *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def in_words(pattern: patterns.Pattern) -> str:
    times, days = _times(pattern), _days(pattern.days)
    parts = [times, days] if days or times.startswith("every") or "every hour" in times else [times, "every day"]
    if len(pattern.months) < len(MONTHS):
        parts.append("in " + _runs(pattern.months, lambda month: MONTHS[month - 1]))
    if len(pattern.years) <= patterns.LAST_YEAR - patterns.FIRST_YEAR:
        parts.append(_years(pattern.years))
    text = ", ".join(part for part in parts if part)
    return text[0].upper() + text[1:]


def _times(pattern: patterns.Pattern) -> str:
    hours, minutes, seconds = pattern.hours, pattern.minutes, pattern.seconds
    if len(hours) * len(minutes) * len(seconds) <= _MOST_LISTED:
        shown = slice(5 if seconds == (0,) else 8)
        return "at " + _listed([f"{h:02}:{m:02}:{s:02}"[shown] for h in hours for m in minutes for s in seconds])
    units = [("second", seconds, 60), ("minute", minutes, 60), ("hour", hours, 24)]
    while units[0][1] == (0,):
        del units[0]
    text, is_interval = "", False
    for unit, values, cycle in units:
        interval = _interval(unit, values, cycle)
        if not text:
            text = interval or f"at {_numbered(unit, values)}"
        elif not (is_interval and len(values) == cycle):
            text += f" of {interval or _numbered(unit, values)}"
        is_interval = bool(interval)
    return text


def _interval(unit: str, values: tuple[int, ...], cycle: int) -> str:
    """Describe values as "every N" only if they are evenly spaced all the way round: `*/45` is not."""
    step = cycle // len(values)
    if len(values) == 1 or cycle % len(values) or values != tuple(range(0, cycle, step)):
        return ""
    return f"every {unit}" if step == 1 else f"every {step} {unit}s"


def _days(days: patterns.DayRule) -> str:
    if isinstance(days, patterns.NthWeekday):
        return f"on the {_ordinal(days.nth) if days.nth else 'last'} {WEEKDAYS[days.weekday]} of the month"
    if isinstance(days, patterns.OneDay):
        if days.day == 0:
            return f"on the last {'weekday' if days.nearest_weekday else 'day'} of the month"
        day = _ordinal(days.day) if days.day > 0 else f"{_ordinal(1 - days.day)} last day"
        return f"on the {'weekday nearest the ' * days.nearest_weekday}{day} of the month"
    limits = []
    if len(days.of_month) < 31:
        limits.append(f"on the {_runs(days.of_month, _ordinal)} of the month")
    if len(days.of_week) < len(WEEKDAYS):
        limits.append(f"on {_runs(days.of_week, WEEKDAYS.__getitem__)}")
    if days.either:
        return " and ".join(limits) if len(limits) == 2 else ""
    return " if that falls ".join(limits)


def _years(years: tuple[int, ...]) -> str:
    steps = {later - earlier for earlier, later in pairwise(years)}
    if len(years) > _MOST_LISTED and len(steps) == 1 and (step := steps.pop()) > 1:
        return f"every {step} years from {years[0]} to {years[-1]}"
    return "in " + _runs(years, str)


def _numbered(unit: str, values: tuple[int, ...]) -> str:
    return f"{unit}{'s' * (len(values) > 1)} {_runs(values, str)}"


def _runs(values: tuple[int, ...], name: Callable[[int], str]) -> str:
    parts: list[str] = []
    for _, pairs in groupby(enumerate(values), lambda pair: pair[1] - pair[0]):
        run = [name(value) for _, value in pairs]
        parts += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else run
    return _listed(parts)


def _listed(parts: Sequence[str]) -> str:
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else parts[0]


def _ordinal(number: int) -> str:
    return f"{number}{'th' if 10 < number < 14 else {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th')}"


class CronField(NamedTuple):
    label: str
    low: int
    high: int
    cycle: int  # 0 where it does not come round again
    names: tuple[str, ...] = ()

    @property
    def choices(self) -> str:
        names = f" or {self.names[0][:3].upper()} to {self.names[-1][:3].upper()}" if self.names else ""
        return f"{self.low} to {self.high}{names}"


SECOND = CronField("second", 0, 59, 60)
MINUTE = CronField("minute", 0, 59, 60)
HOUR = CronField("hour", 0, 23, 24)
DAY = CronField("day-of-month", 1, 31, 31)
MONTH = CronField("month", 1, 12, 12, MONTHS)
UNIX_WEEKDAY = CronField("day-of-week", 0, 7, 7, WEEKDAYS)
QUARTZ_WEEKDAY = CronField("day-of-week", 1, 7, 7, WEEKDAYS)
YEAR = CronField("year", patterns.FIRST_YEAR, patterns.LAST_YEAR, 0)
EVERY_YEAR = tuple(range(patterns.FIRST_YEAR, patterns.LAST_YEAR + 1))

_VALUE = r"[0-9]{1,9}|[A-Z]+"
_ITEM = re.compile(rf"(?:\*|(?=/)|(?P<first>{_VALUE})(?:-(?P<last>{_VALUE}))?)(?:/(?P<step>[0-9]{{1,9}}))?")
_ONE_DAY = re.compile(r"L(?:-(?P<back>[0-9]{1,9}))?W?|(?P<day>[0-9]{1,9})W")
_NTH_WEEKDAY = re.compile(rf"(?P<weekday>{_VALUE})(?:L|#(?P<nth>[0-9]{{1,9}}))")


def parse_pattern(text: str) -> tuple[patterns.Pattern, tuple[str, ...]]:
    """Return the pattern, and warnings about parts of it that may not do what they seem to."""
    words = SHORTHANDS.get(text.strip().lower(), text).upper().split()
    try:
        if len(words) == 5:
            return _unix(words), ()
        if len(words) in (6, 7):
            return _quartz(words), _ignored_steps(words)
        if text.lstrip().startswith("@"):
            raise ValueError(f"use one of {', '.join(SHORTHANDS)}")
        raise ValueError(
            f"it has {len(words)} field{'s' * (len(words) != 1)}; write five for Unix cron, as in '30 2 * * *', "
            "or six or seven for Quartz, as in '0 30 2 * * ?'"
        )
    except ValueError as error:
        raise ValueError(f"{text!r} is not a schedule: {error}") from None


def _unix(words: list[str]) -> patterns.Pattern:
    minute, hour, day, month, weekday = words
    day, weekday = ("*" if word == "?" else word for word in (day, weekday))
    if _ONE_DAY.fullmatch(day) or weekday == "L" or _NTH_WEEKDAY.fullmatch(weekday):
        raise ValueError(
            "L, W and # need Quartz's six fields; put the seconds first and `?` in the other day field, "
            "as in '0 30 2 L * ?', and mind that Sunday is then 1"
        )
    read = partial(_read, _unix_item)
    minutes, hours = read(MINUTE, minute), read(HOUR, hour)
    # As in Vixie cron, a field that starts with a star does not count as restricted, whatever its step.
    either = not day.startswith("*") and not weekday.startswith("*")
    is_interval = minute.startswith("*") or hour.startswith("*") or len(hours) == HOUR.cycle
    days = patterns.Days(read(DAY, day), read(UNIX_WEEKDAY, weekday), either)
    return patterns.Pattern(
        (0,), minutes, hours, days, read(MONTH, month), EVERY_YEAR, "both" if is_interval else "first"
    )


def _quartz(words: list[str]) -> patterns.Pattern:
    second, minute, hour, day, month, weekday, *year = words
    read = partial(_read, _quartz_item)
    seconds, minutes, hours = read(SECOND, second), read(MINUTE, minute), read(HOUR, hour)
    if (day == "?") == (weekday == "?"):
        fixed = [*words[:5], "*" if day == "?" else "?", *year]
        if day == "*" and weekday != "*":
            fixed = [*words[:3], "?", *words[4:]]
        raise ValueError(
            "six or seven fields are Quartz, which needs `?` in exactly one of the day-of-month and day-of-week "
            f"fields, as in {' '.join(fixed)!r}"
        )
    days = _quartz_weekdays(weekday) if day == "?" else _quartz_days(day)
    months, years = read(MONTH, month), read(YEAR, year[0]) if year else EVERY_YEAR
    return patterns.Pattern(
        seconds, minutes, hours, days, months, years, "both" if len(hours) == HOUR.cycle else "second"
    )


def _quartz_days(word: str) -> patterns.DayRule:
    if special := _ONE_DAY.fullmatch(word):
        if special["day"]:
            return patterns.OneDay(_within(DAY, word, _value, special["day"]), nearest_weekday=True)
        back = int(special["back"] or 0)
        if back > 30:
            raise _fault(DAY, word, "count back at most 30 days from L")
        return patterns.OneDay(-back, nearest_weekday=word.endswith("W"))
    if "L" in word or "W" in word:
        raise _fault(DAY, word, "L and W take no list or range; write one of L, L-3, LW, L-3W or 15W")
    return patterns.Days(of_month=_read(_quartz_item, DAY, word))


def _quartz_weekdays(word: str) -> patterns.DayRule:
    if word == "L":
        return patterns.Days(of_week=(patterns.SATURDAY,))
    if special := _NTH_WEEKDAY.fullmatch(word):
        nth = int(special["nth"]) if special["nth"] else None
        if nth is not None and not 1 <= nth <= 5:
            raise _fault(QUARTZ_WEEKDAY, word, "the number after # must be 1 to 5")
        return patterns.NthWeekday(_within(QUARTZ_WEEKDAY, word, _value, special["weekday"]) - 1, nth)
    if "L" in word or "#" in word:
        raise _fault(QUARTZ_WEEKDAY, word, "L and # take one weekday and no list or range; write FRIL or FRI#2")
    return patterns.Days(of_week=tuple(day - 1 for day in _read(_quartz_item, QUARTZ_WEEKDAY, word)))


def _ignored_steps(words: list[str]) -> tuple[str, ...]:
    return tuple(
        f"Quartz ignores a step after a name, so {item} means {item.partition('/')[0]}; write numbers to use the step"
        for item in ",".join(words).split(",")
        if item[:1].isalpha() and "/" in item
    )


def _read(expand: Callable[[CronField, str], range], field: CronField, word: str) -> tuple[int, ...]:
    items = [item for item in word.split(",") if item] or [word]
    values = {value for item in items for value in _within(field, word, expand, item)}
    return tuple(sorted({(v - field.low) % field.cycle + field.low for v in values} if field.cycle else values))


def _unix_item(field: CronField, item: str) -> range:
    first, last, step = _bounds(field, item)
    if not 1 <= step <= field.cycle:
        raise ValueError(f"a step starts afresh in each cycle of its field, so it must be 1 to {field.cycle}")
    return range(first, last + 1, step)


def _quartz_item(field: CronField, item: str) -> range:
    first, last, step = _bounds(field, item)
    if item[0].isalpha():
        return range(first, (last if "-" in item else first) + 1)
    if step > field.high and "-" not in item:
        raise ValueError(f"a step starts afresh in each cycle of its field, so it must be at most {field.high}")
    if step == 0:
        return range(first, (first if item[0].isdigit() else last) + 1)
    return range(first, last + 1, step)


def _bounds(field: CronField, item: str) -> tuple[int, int, int]:
    """Return an item's first value, last value and step. The last of a range that wraps lies in the next cycle."""
    parts = _ITEM.fullmatch(item)
    if not parts:
        raise ValueError(f"write *, a value from {field.choices}, a range a-b, a step */n, or a list of those")
    first = _value(field, parts["first"]) if parts["first"] else field.low
    last = first if parts["first"] and not parts["step"] else field.high
    if parts["last"]:
        last = _value(field, parts["last"])
    if last < first and not field.cycle:
        raise ValueError(f"the range runs backwards; write {last}-{first}")
    return first, last + field.cycle * (last < first), int(parts["step"] or 1)


def _value(field: CronField, text: str) -> int:
    if text.isdigit() and field.low <= int(text) <= field.high:
        return int(text)
    for position, name in enumerate(field.names):
        if len(text) >= 3 and name.upper().startswith(text):
            return field.low + position
    raise ValueError(f"write {field.choices} in place of {text}")


def _within(field: CronField, word: str, read: Callable[[CronField, str], T], part: str) -> T:
    try:
        return read(field, part)
    except ValueError as error:
        raise _fault(field, word, str(error)) from None


def _fault(field: CronField, word: str, fix: str) -> ValueError:
    return ValueError(f"in the {field.label} field {word!r}, {fix}")


class Cron(Struct, frozen=True):
    pattern: Pattern
    caveats: tuple[str, ...]  # parts that are valid, but do not do what they seem to

    def times_after(self, after: datetime, zone: ZoneInfo) -> Iterator[datetime]:
        """Yield the times after an aware time, in order, in `zone`. They end with the year 2199.

        Python compares two times of one zone by their wall clocks: convert these to UTC to compare or store them.
        """
        return times_after(self.pattern, after, zone)

    def in_words(self) -> str:
        return in_words(self.pattern)


@lru_cache(maxsize=4096)
def parse_cron(text: str) -> Cron:
    """Five fields are Unix cron, six or seven are Quartz. A ValueError names the field at fault and the fix."""
    return Cron(*parse_pattern(text))
