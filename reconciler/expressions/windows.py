"""The days that a metric's period covers."""

from datetime import date, timedelta

_TO_DATE = {"wtd": "week", "mtd": "month", "qtd": "quarter", "ytd": "year"}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_DAY = timedelta(days=1)


def window_of(period: str, day: date) -> tuple[date | None, date]:
    """Return a period's first day, or None for no limit, and the day after its last."""
    if period == "all":
        return None, day + _DAY
    if period in _TO_DATE:
        return _calendar(_TO_DATE[period], day)[0], day + _DAY
    if period[0].isdigit():
        return day - (int(period.removesuffix("d")) - 1) * _DAY, day + _DAY
    unit = period.removeprefix("last_")
    start, end = _calendar(unit, day)
    return (start, end) if unit == period else _calendar(unit, start - _DAY)


def _calendar(unit: str, day: date) -> tuple[date, date]:
    if unit == "week":
        monday = day - day.weekday() * _DAY
        return monday, monday + 7 * _DAY
    months = _MONTHS[unit]
    first = (day.month - 1) // months * months
    years, following = divmod(first + months, 12)
    return date(day.year, first + 1, 1), date(day.year + years, following + 1, 1)
