"""A freeze holds exactly inside the windows that its days open."""

import re
from datetime import date, datetime, time, timedelta

from reconciler.expressions.freezes import parse_freeze
from tests.fuzz.inputs import joined, moment, texts

SEEDS = [
    joined(*fields, when)
    for fields in (
        ("16:00-24:00", "", "", "", ""),
        ("22:30 - 6:00", "2026-03-28", "2026-10-24", "56", "Europe/Berlin"),
        ("9:00-9:00", "20260101", "2026-W44-6", "0246", "America/Havana"),
        ("25:00-1:00", "2027-01-01", "2026-01-01", "", "../UTC"),
    )
    for when in "abc"
]
_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


def check(data):
    hours, first, last, days, zone, when = texts(data, 6)
    at, days = moment(when), [name for number, name in enumerate(_DAYS) if str(number) in days]
    spec = {key: value for key, value in {"hours": hours, "from": first, "to": last, "days": days}.items() if value}
    try:
        freeze = parse_freeze(spec, zone or at.tzinfo.key)
    except ValueError as error:
        assert re.search("are not a range|is not a date|before it starts|no time zone", str(error))
        return
    numbers = [int(number) for number in re.findall(r"\d+", hours or "0:00-24:00")]
    opens, closes = (timedelta(hours=h, minutes=m) for h, m in (numbers[:2], numbers[2:]))
    closes += timedelta(days=closes <= opens)
    local = at.astimezone(freeze.zone).replace(tzinfo=None)
    assert freeze.holds(at) == any(
        opens <= local - datetime.combine(day, time.min) < closes
        for day in (local.date(), local.date() - timedelta(days=1))
        if date.fromisoformat(first or "0001-01-01") <= day <= date.fromisoformat(last or "9999-12-31")
        if not days or _DAYS[day.weekday()] in days
    )
