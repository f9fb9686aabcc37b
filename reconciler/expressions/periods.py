"""Moments and durations, as schedules write them."""

import re
from datetime import UTC, date, datetime, time
from zoneinfo import ZoneInfo

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGEST = 366 * 86400


def parse_moment(text: str, zone: ZoneInfo, time_of_day: time = time.min) -> datetime:
    """Return a moment in UTC. A time with no offset is in `zone`, and a bare date stands for its `time_of_day`."""
    try:
        try:
            moment = datetime.combine(date.fromisoformat(text), time_of_day)
        except ValueError:
            moment = datetime.fromisoformat(text)
        if not 1900 <= moment.year <= 9000:
            raise ValueError
    except ValueError:
        raise ValueError(f"{text!r} is not a date or a time such as 2026-01-31 or 2026-01-31T02:00") from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)


def parse_duration(text: str) -> float:
    """Return the seconds in a text such as `90`, `30m` or `1h 30m`."""
    if re.fullmatch(r"[0-9]{1,9}|(?:[0-9]{1,9} ?[smhd] ?)+", text):
        seconds = sum(int(amount) * _SECONDS[unit] for amount, unit in re.findall(r"([0-9]+) ?([smhd]?)", text))
        if 0 < seconds <= _LONGEST:
            return float(seconds)
    raise ValueError(f"{text!r} is not a duration between a second and a year, such as 90s, 30m or 2h")
