"""Date expressions in parameter values.

expression = "$[" body "]"      from the scheduled time
           | "${" body "}"      from the business date: midnight of the day before
body       = format [("+" | "-") number (("/" | "*") number)*]
format     = "bizdate" | (yyyy | MM | dd | HH | mm | ss | any character that is not a letter from a to z | T | Z)+
"""

import re
from calendar import monthrange
from datetime import UTC, datetime, timedelta
from fractions import Fraction

from reconciler.model import limits

_EXPRESSION = re.compile(r"\$(?:\[[^\]]*\]?|\{[^}]*\}?)")
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,12})?"
_OFFSET = re.compile(rf"(?P<sign>[+-])\s*(?P<amount>{_NUMBER}(?:\s*[*/]\s*{_NUMBER})*)$")
_PART = re.compile(r"(yyyy|MM|dd|HH|mm|ss)")
_NOT_A_SEPARATOR = re.compile(r"[A-SU-Ya-z]+|[+*$]|\s-\s*[0-9]")
_ATTRIBUTES = {"yyyy": "year", "MM": "month", "dd": "day", "HH": "hour", "mm": "minute", "ss": "second"}


def expand_dates(value: str, at: datetime) -> str:
    """Replace each expression in `value`. `at` is the scheduled time, in the schedule's time zone."""

    def expand(found: re.Match[str]) -> str:
        if len(found[0]) > limits.DATE_EXPRESSION_CHARACTERS:
            most = limits.DATE_EXPRESSION_CHARACTERS
            raise ValueError(f"{found[0][:30]}… is not a date expression: close it within {most} characters")
        try:
            return _evaluate(found[0], at)
        except ValueError as error:
            raise ValueError(f"{found[0]} is not a date expression: {error}") from None

    return _EXPRESSION.sub(expand, value) if "$" in value else value


def _evaluate(expression: str, at: datetime) -> str:
    from_business_date = expression[1] == "{"
    closing = "}" if from_business_date else "]"
    if not expression.endswith(closing):
        raise ValueError(f"close it with {closing}")
    layout, offset = _split(expression[2:-1].strip())
    pieces = _pieces("yyyyMMdd" if from_business_date and layout == "bizdate" else layout)
    try:
        if from_business_date:
            at = (at - timedelta(days=1)).replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
        if offset:
            at = _moved(at, offset, pieces[1::2])
    except ZeroDivisionError:
        raise ValueError("its offset divides by zero") from None
    except (OverflowError, ValueError):
        raise ValueError("its offset leaves the years 1 to 9999; make it smaller") from None
    pieces[1::2] = [f"{getattr(at, _ATTRIBUTES[part]):0{len(part)}}" for part in pieces[1::2]]
    return "".join(pieces)


def _split(body: str) -> tuple[str, re.Match[str] | None]:
    offset = _OFFSET.search(body)
    # In `yyyy-mm-01` and `yyyy-12-31` the last number is the day of the month.
    if not offset or re.fullmatch(r"yyyy-(?:(?:mm|MM)-0[1-9]|[0-9]{2}-[0-9]{2})", body):
        return body, None
    return body[: offset.start()].rstrip(), offset


def _pieces(layout: str) -> list[str]:
    """Split a format into separators, at the even places, and date parts. After this, `mm` is always the minute."""
    pieces = _PART.split(layout)
    parts = pieces[1::2]
    stray = _NOT_A_SEPARATOR.search("_".join(pieces[::2])) or re.search(r"-$|(?<=dd)-[0-9]+$", layout)
    if stray or not parts:
        raise ValueError(
            f"{f'{stray[0].strip()!r} has no meaning there' if stray else 'it has no date part'}; "
            "use yyyy, MM, dd, HH, mm and ss, then one offset if any, as in ${yyyy-MM-dd - 1} or $[HH - 1/24]"
        )
    neighbours = zip(["", *parts[:-1]], parts, [*parts[1:], ""], strict=True)
    pieces[1::2] = [
        "MM" if part == "mm" and before != "HH" and after != "ss" else part for before, part, after in neighbours
    ]
    return pieces


def _moved(at: datetime, offset: re.Match[str], parts: list[str]) -> datetime:
    amount = Fraction(-1 if offset["sign"] == "-" else 1)
    for operator, number in re.findall(rf"([*/]?)\s*({_NUMBER})", offset["amount"]):
        amount = amount / Fraction(number) if operator == "/" else amount * Fraction(number)
    if "/" in offset["amount"] or amount.denominator > 1:
        # Time that really passed, so an hour ago is the previous hourly run on the days the clocks change too.
        elapsed = timedelta(seconds=round(amount * 86400))
        return (at.astimezone(UTC) + elapsed).astimezone(at.tzinfo) if at.tzinfo else at + elapsed
    if "dd" in parts or not {"yyyy", "MM"} & set(parts):
        return at + timedelta(days=int(amount))
    year, month = divmod(at.year * 12 + at.month - 1 + int(amount) * (1 if "MM" in parts else 12), 12)
    return at.replace(year=year, month=month + 1, day=min(at.day, monthrange(year, month + 1)[1]))
