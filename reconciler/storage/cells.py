"""Brings one cell of text into the plain form of its type. A ValueError says why that cannot be done.

Databases round, cut and guess when they convert text, each in its own way. So only forms with one meaning get through.
"""

import re
from datetime import UTC, datetime, time
from decimal import Decimal

MAYBE_THOUSANDS = "[+\N{MINUS SIGN}-]?" + r"[1-9]\d{0,2}[.,]\d{3}"
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")
_TRUE, _FALSE = ("true", "t", "yes", "y", "1"), ("false", "f", "no", "n", "0")


def truth(cell: str) -> str:
    if cell.lower() not in _TRUE + _FALSE:
        raise ValueError("is neither true nor false. Write one of those")
    return "true" if cell.lower() in _TRUE else "false"


def _number(cell: str) -> Decimal:
    cell = cell.replace("\N{MINUS SIGN}", "-")
    if not _NUMBER.fullmatch(cell):
        raise ValueError("is not a plain number. Write it like -1234.5, or leave the cell empty for no value")
    return Decimal(cell)


def whole_number(cell: str) -> str:
    """Return a plain integer. The form 1.23E+12 is refused, as a spreadsheet has lost that number's last digits."""
    number = _number(cell)
    if number != number.to_integral_value() or re.fullmatch(MAYBE_THOUSANDS, cell) or "e" in cell.lower():
        raise ValueError("is not a plain whole number. Write it like 1234, or change the column's type")
    return str(int(number))


def fraction(cell: str) -> str:
    whole, _, decimals = format(_number(cell), "f").partition(".")
    return f"{whole}.{decimals.rstrip('0')}".rstrip(".")


def day(cell: str) -> str:
    try:
        parsed = datetime.fromisoformat(cell)
    except ValueError:
        raise ValueError("is not a date in the form 2026-01-31. Write it so") from None
    if parsed.time() != time():
        raise ValueError("has a time of day, which a date column would lose. Remove it, or use a timestamp")
    return parsed.date().isoformat()


def moment(cell: str, zoned: bool) -> str:
    """Return a timestamp. One that has no zone, and needs one, is taken to be in UTC."""
    try:
        parsed = datetime.fromisoformat(cell)
        plain = (parsed.astimezone(UTC) if parsed.tzinfo else parsed).replace(tzinfo=None)
    except (ValueError, OverflowError):
        raise ValueError("is not a time in the form 2026-01-31 16:00:00. Write it so") from None
    if parsed.utcoffset() and not zoned:
        raise ValueError("has a time zone, which the column would lose. Remove it, or use a type with one")
    return plain.isoformat(" ") + ("Z" if zoned else "")


def time_of_day(cell: str) -> str:
    if not (found := re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(:[0-5][0-9](?:\.[0-9]+)?)?", cell)):
        raise ValueError("is not a time of day in the form 16:00:00. Write it so")
    return f"{found[1]:0>2}:{found[2]}{found[3] or ':00'}"
