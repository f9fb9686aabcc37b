"""A pattern in English. It describes the times picked, not the text, so it shows what a schedule really does."""

from collections.abc import Callable, Sequence
from itertools import groupby, pairwise

from reconciler.expressions.cron.pattern import FIRST_YEAR, LAST_YEAR, DayRule, NthWeekday, OneDay, Pattern

WEEKDAYS = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_MOST_LISTED = 6


def in_words(pattern: Pattern) -> str:
    times, days = _times(pattern), _days(pattern.days)
    parts = [times, days] if days or times.startswith("every") or "every hour" in times else [times, "every day"]
    if len(pattern.months) < len(MONTHS):
        parts.append("in " + _runs(pattern.months, lambda month: MONTHS[month - 1]))
    if len(pattern.years) <= LAST_YEAR - FIRST_YEAR:
        parts.append(_years(pattern.years))
    text = ", ".join(part for part in parts if part)
    return text[0].upper() + text[1:]


def _times(pattern: Pattern) -> str:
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


def _days(days: DayRule) -> str:
    if isinstance(days, NthWeekday):
        return f"on the {_ordinal(days.nth) if days.nth else 'last'} {WEEKDAYS[days.weekday]} of the month"
    if isinstance(days, OneDay):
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
