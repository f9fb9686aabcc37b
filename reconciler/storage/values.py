"""Converts a column to a wanted type, and gives the cause for each value that would not arrive unchanged.

Databases round, cut and guess when they convert text, each in its own way, so only forms with one meaning get through.
Arrow converts text in the plain form of its type. Other text, such as a local notation, is judged cell by cell.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.model.operations import WorkFailed
from reconciler.storage.options import Format
from reconciler.storage.rows import Chunk, has_text_form, is_text

DAY_FIRST = "day_first"  # the key under which a column's format keeps the order that its dates have shown

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    spelling: number for number, name in enumerate(_MONTHS.split(), 1) for spelling in (name, name[:3])
} | {"sept": 9}
_EITHER_ORDER = r"(?P<first>\d\d?)[./-](?P<second>\d\d?)[./-](?P<year>\d{4})\b"
_ONE_ORDER = (
    r"(?P<year>\d{4})[./-](?P<month>\d\d?)[./-](?P<day>\d\d?)(?!\d)",
    r"(?P<day>\d\d?)\.?[ -](?P<month>[a-z]+)\.?[ -](?P<year>\d{4})\b",
    r"(?P<month>[a-z]+)\.? (?P<day>\d\d?),? (?P<year>\d{4})\b",
)
_CLOCK = re.compile(r",? +(\d\d?)(:[\d:.]+)(?: ?([ap])m)?$", re.IGNORECASE)
# By thousands separator, the numbers in which it can be nothing else.
_GROUPED = {
    ",": r"(,\d{3})+\.\d+|(,\d{3}){2,}",
    ".": r"(\.\d{3})+,\d+|(\.\d{3}){2,}",
    **{mark: rf"({mark}\d{{3}})+([.,]\d+)?" for mark in "' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"},
}
MAYBE_THOUSANDS = "[+\N{MINUS SIGN}-]?" + r"[1-9]\d{0,2}[.,]\d{3}"
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")
_TRUE, _FALSE = ("true", "t", "yes", "y", "1"), ("false", "f", "no", "n", "0")
Faults = dict[int, str]

DATE = r"\d{4}-\d\d-\d\d"
TIME = r"\d\d:\d\d:\d\d(\.\d{1,9})?"
ZONE = r"(Z|[+-]\d\d(:?\d\d)?)"
_UNFIT = "does not fit the type {} unchanged. Fix it, or change the column's type"


def column_formats(chunks: Iterator[Chunk], schema: pa.Schema, format: Format) -> list[Format]:
    """Return each column's format, with the notation that its values show.

    It reads the first chunk, and goes on only while some column's dates could be in either order.
    """
    found: list[Format] = [format] * len(schema)
    undecided: Sequence[int] = range(len(schema))
    while undecided and (chunk := next(chunks, None)):
        shown = {place: _notation(chunk.columns[place], schema.types[place], format) for place in undecided}
        for place, notation in shown.items():
            found[place] = {**format, **(notation or {})}
        undecided = [place for place, notation in shown.items() if notation is None]
    return found


def _notation(cells: pa.Array, type: pa.DataType, format: Format) -> Format | None:
    """Return the notation of these cells, or None if only later cells can tell."""
    if pa.types.is_date(type) or pa.types.is_timestamp(type):
        if ("date_format" if pa.types.is_date(type) else "timestamp_format") in format:
            return {}
        parts = pc.extract_regex(cells, rf"^\s*{_EITHER_ORDER}").drop_null()
        if not len(parts):
            return {}
        is_first_a_day, is_second_a_day = (pc.max(part.cast(pa.int8())).as_py() > 12 for part in parts.flatten()[:2])
        if is_first_a_day != is_second_a_day:
            return {DAY_FIRST: is_first_a_day}
        return {} if is_first_a_day else None
    is_number = pa.types.is_integer(type) or pa.types.is_decimal(type) or pa.types.is_floating(type)
    if not is_number or "thousands" in format:
        return {}
    marks = [
        mark
        for mark, groups in _GROUPED.items()
        if mark != format.get("decimal")
        and pc.any(pc.match_substring_regex(cells, rf"^\s*[+\x{{2212}}-]?[1-9]\d{{0,2}}({groups})\s*$")).as_py()
    ]
    return {"thousands": marks[0]} if len(marks) == 1 else {}


def iso_spelling(cell: str, day_first: bool | None) -> str:
    """Return a date, with or without a time, as ISO 8601 writes it. Any other text stays as it is."""
    if found := re.match(_EITHER_ORDER, cell):
        first, second = int(found["first"]), int(found["second"])
        if day_first is None and first != second and max(first, second) <= 12:
            raise ValueError("may have its day or its month first. Write it like 2026-01-31")
        day, month = (first, second) if (first > 12 if day_first is None else day_first) else (second, first)
    elif found := next(filter(None, (re.match(form, cell, re.IGNORECASE) for form in _ONE_ORDER)), None):
        written = found["month"].lower()
        day, month = int(found["day"]), int(written) if written.isdecimal() else _MONTH_NUMBERS.get(written, 0)
    else:
        return cell
    return f"{found['year']}-{month:02}-{day:02}{_CLOCK.sub(_on_24_hours, cell[found.end() :])}"


def _on_24_hours(clock: re.Match[str]) -> str:
    hour, half = int(clock[1]), (clock[3] or "").lower()
    if half and 1 <= hour <= 12:
        hour = hour % 12 + 12 * (half == "p")
    elif half:
        return clock[0]
    return f" {hour:02}{clock[2]}"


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


def converted(column: pa.Array, field: pa.Field, format: Format, delimiter: str | None) -> tuple[pa.Array, Faults]:
    faults: Faults = {}
    if pa.types.is_dictionary(column.type) and column.type != field.type:
        column = column.dictionary_decode()
    try:
        if column.type == field.type:
            values = column
        elif is_text(column.type) and not is_text(field.type) and has_text_form(field.type):
            plain, faults = _plain_text(column.cast(pa.string()), field.type, format, delimiter)
            values = _where_possible(plain, field.type, _parsed, faults)
        else:
            values = _where_possible(column, field.type, _losslessly, faults)
    except pa.ArrowNotImplementedError:
        message = f"Column {field.name} cannot be read as {field.type}: the file has {column.type}. Change its type."
        raise WorkFailed("unsupported-type", message) from None
    if not field.nullable and values.null_count:
        faults = dict.fromkeys(_rows(values.is_null()), "is missing, and the column needs one") | faults
    return values, faults


def matches(column: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(column, f"^(?:{pattern})$")


def _rows(mask: pa.Array) -> list[int]:
    return list(pc.indices_nonzero(mask).to_pylist())


def _where_possible(
    column: pa.Array,
    type: pa.DataType,
    convert: Callable[[pa.Array, pa.DataType], pa.Array],
    faults: Faults,
    at: int = 0,
) -> pa.Array:
    """Convert the values that can be. Arrow refuses a whole array, so halve it until the bad values stand alone."""
    try:
        return convert(column, type)
    except pa.ArrowInvalid:
        if len(column) <= 1:
            faults[at] = _UNFIT.format(type)
            return pa.nulls(len(column), type)
    half = len(column) // 2
    first = _where_possible(column[:half], type, convert, faults, at)
    return pa.concat_arrays([first, _where_possible(column[half:], type, convert, faults, at + half)])


def _losslessly(column: pa.Array, type: pa.DataType) -> pa.Array:
    """Cast, and fail if a value changes: even a safe cast rounds a float, and cuts the time off a timestamp."""
    if column.null_count == len(column):
        return pa.nulls(len(column), type)
    if pa.types.is_integer(column.type) and pa.types.is_decimal(type):
        column = column.cast(pa.decimal128(38))
    values = column.cast(type)
    if is_text(type) or pa.types.is_nested(type):
        return values
    back = values.cast(column.type)
    if pc.any(pc.and_(pc.not_equal(back, column), pc.equal(column, column))).as_py():  # NaN equals nothing
        raise pa.ArrowInvalid
    return values


def _parsed(column: pa.Array, type: pa.DataType) -> pa.Array:
    if pa.types.is_temporal(type):
        # Arrow refuses more decimal places than the unit has, even zeros.
        column = pc.replace_substring_regex(column, r"\.0+($|[Z+-])|(\.\d*[1-9])0+($|[Z+-])", r"\1\2\3")
    if pa.types.is_time(type):
        return pc.binary_join_element_wise("1970-01-01", column, " ").cast(pa.timestamp(type.unit)).cast(type)
    if pa.types.is_decimal(type):
        # Arrow wraps round, without a word, on more digits than its integers hold.
        digits = rf"[+-]?0*\d{{0,{max(type.precision - type.scale, 0)}}}(\.\d{{0,{max(type.scale, 0)}}})?"
        column = pc.replace_substring_regex(column, r"(\.\d+?)0+$", r"\1")
        if not pc.all(matches(column, rf"{digits}|[+-]?\d{{1,{type.precision}}}\.0"), min_count=0).as_py():
            raise pa.ArrowInvalid
    values = _losslessly(column, type) if pa.types.is_null(type) else column.cast(type)
    if pa.types.is_floating(type) and pc.any(pc.and_(pc.is_inf(values), matches(column, r".*\d"))).as_py():
        raise pa.ArrowInvalid
    return values


def _plain_text(column: pa.Array, type: pa.DataType, format: Format, delimiter: str | None) -> tuple[pa.Array, Faults]:
    pattern, read = _rules(type, format, delimiter, column)
    odd = pc.invert(matches(column, pattern)).fill_null(False)
    faults: Faults = {}
    fixed: list[str | None] = []
    for row, cell in zip(_rows(odd), column.filter(odd).to_pylist(), strict=True):
        try:
            fixed.append(read(cell.strip()) if cell.strip() else None)
        except ValueError as error:
            fixed.append(None)
            faults[row] = f"{error}{_option_for(cell, type)}"
    return (pc.replace_with_mask(column, odd, pa.array(fixed, pa.string())) if fixed else column), faults


def _rules(
    type: pa.DataType, format: Format, delimiter: str | None, column: pa.Array
) -> tuple[str, Callable[[str], str | None]]:
    """Return the pattern of a type's plain form, and the function that brings other text into it."""
    nothing = r"[^\s\S]"
    if pa.types.is_boolean(type):
        return "true|false", truth
    if pa.types.is_time(type):
        return TIME, time_of_day
    if pa.types.is_date(type):
        written = format.get("date_format")
        return nothing if written else DATE, lambda cell: day(_iso(cell, written, format))
    if pa.types.is_timestamp(type):
        written = format.get("timestamp_format")
        pattern = f"{DATE}[ T]{TIME}{ZONE if type.tz else ''}"
        return nothing if written else pattern, lambda cell: moment(_iso(cell, written, format), bool(type.tz))
    if pa.types.is_integer(type):
        return r"-?\d+", lambda cell: whole_number(with_decimal_point(cell, format, delimiter))
    pattern = r"-?\d+" if _point_in_doubt(format, delimiter, column) else r"-?\d+(\.\d+)?"
    if pa.types.is_floating(type):
        pattern += r"|-?\d(\.\d+)?[eE][+-]?\d+|(?i:nan|-?inf(inity)?)"
    return pattern, lambda cell: fraction(with_decimal_point(cell, format, delimiter))


def _point_in_doubt(format: Format, delimiter: str | None, column: pa.Array) -> bool:
    if "decimal" in format or "thousands" in format:
        return bool(format.get("decimal") == "," or format.get("thousands") == ".")
    return delimiter == ";" and pc.any(matches(column, MAYBE_THOUSANDS)).as_py()


def with_decimal_point(cell: str, format: Format, delimiter: str | None) -> str:
    """Return a number with a decimal point and no thousands separator."""
    thousands = format.get("thousands")
    decimal = stated = format.get("decimal") or {".": ",", ",": "."}.get(thousands or "")
    if thousands and re.fullmatch(rf"[+\u2212-]?[1-9]\d{{0,2}}({re.escape(thousands)}\d{{3}})+([.,]\d+)?", cell):
        cell = cell.replace(thousands, "")
    if decimal is None and delimiter is not None:
        if re.fullmatch(MAYBE_THOUSANDS, cell) and ("," in cell or delimiter == ";"):
            raise ValueError("may have a decimal mark or a thousands separator")
        decimal = "," if "," in cell else "."
    if decimal == "," and "." in cell:
        raise ValueError("has both a point and a decimal comma" if "," in cell else "has a point, not a decimal comma")
    if decimal == ",":
        cell = cell.replace(",", ".")
    # With its meaning settled, 1.000 may stand for a whole number.
    return str(int(Decimal(cell))) if stated and re.fullmatch(r"[+-]?\d+\.0+", cell) else cell


def _iso(cell: str, written: str | None, format: Format) -> str:
    if re.search(r"[.,]\d{6}0*[1-9]", cell) and not written:
        raise ValueError("is finer than a microsecond, and not in the form 2026-01-31 16:00:00.123456789. Write it so")
    if not written:
        return iso_spelling(cell, format.get(DAY_FIRST))
    try:
        return datetime.strptime(cell, written).isoformat()  # noqa: DTZ007
    except ValueError:
        raise ValueError(f"is not in the form {written}. Write it so") from None


def _option_for(cell: str, type: pa.DataType) -> str:
    if not re.search(r"\d", cell) or cell.startswith("#"):
        return ". If it stands for no value, set the format's `null_text` to it"
    if pa.types.is_date(type):
        return ", or set the format's `date_format`, such as %d/%m/%Y"
    if pa.types.is_timestamp(type):
        return ", or set the format's `timestamp_format`, such as %d/%m/%Y %H:%M"
    if re.fullmatch(r"[+-]?\d+([.,' \xa0\u202f]\d+)+", cell.strip()):
        return ". Set the format's `decimal` and `thousands` to the marks that the file uses"
    return ""
