"""Converts Arrow batches and column types for another database. A row that would not arrive unchanged is rejected."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.model.operations import WorkFailed
from reconciler.model.tables import ColumnSpec
from reconciler.sql.dialects.portable_types import PortableType, portable_type, translate_type, value_limits
from reconciler.sql.names import stored_name
from reconciler.storage.values import converted, matches

_TYPES = {
    **{name: pa.type_for_alias(name) for size in (8, 16, 32, 64) for name in (f"int{size}", f"uint{size}")},
    "bool": pa.bool_(),
    "float": pa.float32(),
    "double": pa.float64(),
    "decimal": pa.decimal128(38, 9),
    "binary": pa.binary(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
    "interval": pa.month_day_nano_interval(),
}
_DAY = 86_400_000_000  # microseconds
_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896  # of the years 1 and 9999, from 1970
_YEARS = "is infinite, or outside the years 1 to 9999"
_UUID = r"[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}"


class RejectedRow(NamedTuple):
    place: str
    cause: str  # never quotes a value, which may be one to mask
    content: str


OnRejected = Callable[[RejectedRow], None]


def arrow_type(kind: PortableType) -> pa.DataType:
    if kind.kind == "decimal" and kind.size:
        return (pa.decimal128 if kind.size <= 38 else pa.decimal256)(kind.size, kind.scale)
    return _TYPES.get(kind.kind, pa.string())


def arrow_schema(columns: Sequence[ColumnSpec], dialect: str) -> pa.Schema:
    """Return the Arrow types for some columns. A type that only its own database knows becomes text."""
    kinds = (portable_type(column.type, dialect) or PortableType("text") for column in columns)
    return pa.schema(pa.field(c.name, arrow_type(kind), c.nullable) for c, kind in zip(columns, kinds, strict=True))


def convert_batches(
    batches: Iterable[pa.RecordBatch], columns: Sequence[ColumnSpec], dialect: str, label: str, reject: OnRejected
) -> Iterator[pa.RecordBatch]:
    """Convert batches to `columns`, by position. `label` names the rows' origin in the message of a rejected one."""
    seen = 0
    for batch in batches:
        good, bad = convert_batch(batch, columns, dialect)
        for row, (cause, content) in bad.items():
            reject(RejectedRow(f"row {seen + row + 1} of {label}", cause, content))
        seen += len(batch)
        if len(good):
            yield good


def convert_batch(
    batch: pa.RecordBatch, columns: Sequence[ColumnSpec], dialect: str
) -> tuple[pa.RecordBatch, dict[int, tuple[str, str]]]:
    """Return the good rows and, by row number, the cause and the content of each bad one."""
    arrays, causes = [], dict[int, str]()
    for values, column in zip(batch.columns, columns, strict=True):
        array, faults = _fitted_column(values, column, dialect)
        arrays.append(array)
        causes = {row: f"the value in column {column.name} {fault}" for row, fault in faults.items()} | causes
    good = pa.record_batch(arrays, [column.name for column in columns])
    if causes:
        good = good.filter(pa.array([row not in causes for row in range(len(batch))]))
    return good, {row: (causes[row], _content(batch, row)) for row in sorted(causes)}


def _fitted_column(values: pa.Array, column: ColumnSpec, dialect: str) -> tuple[pa.Array, dict[int, str]]:
    kind, limits = portable_type(column.type, dialect), value_limits(dialect)
    if kind is None and (limits.converts_arrow_types or values.type == pa.binary()):
        type = values.type  # the database converts it
    else:
        type = (
            pa.string()
            if kind is None or (kind == PortableType("decimal") and limits.has_unbounded_decimal)
            else arrow_type(kind)
        )
    try:
        values, faults = converted(values, pa.field(column.name, type, column.nullable), {}, None)
    except WorkFailed:
        message = f"Column {column.name} is of type {column.type}, and cannot take {values.type}. Cast it in a step."
        raise WorkFailed("unsupported-type", message) from None
    faults = {row: fault.replace(str(type), column.type, 1) for row, fault in faults.items()}
    for is_bad, fault in _limits(values, kind or PortableType("text"), column.type, dialect):
        faults = dict.fromkeys(pc.indices_nonzero(is_bad).to_pylist(), fault) | faults
    return values, faults


def _limits(values: pa.Array, kind: PortableType, type: str, dialect: str) -> Iterator[tuple[pa.Array, str]]:
    """Yield a mask of the values that the Arrow type can hold and the column cannot, for each such reason."""
    if values.type == pa.string():
        if not value_limits(dialect).stores_nul_character:
            yield pc.match_substring(values, "\0"), f"has a NUL character, which {dialect} cannot store"
        if kind.kind == "text" and kind.size:
            yield pc.greater(pc.utf8_length(values), kind.size), f"is too long for {type}"
        if kind.kind == "uuid":
            yield pc.invert(matches(values, _UUID)), "is not a UUID"
    elif kind.kind in ("float", "double") and not value_limits(dialect).stores_nan:
        yield pc.invert(pc.is_finite(values)), f"is NaN or infinite, which {dialect} cannot store"
    elif kind.kind == "date":
        yield from _outside(values.view(pa.int32()), _FIRST_DAY, _LAST_DAY, _YEARS)
    elif kind.kind in ("time", "timestamp", "timestamptz"):
        micros = values.view(pa.int64())
        if kind.kind == "time":
            yield from _outside(micros, 0, _DAY - 1, "is not a time of day")
        else:
            yield from _outside(micros, _FIRST_DAY * _DAY, (_LAST_DAY + 1) * _DAY - 1, _YEARS)
        if (step := 10 ** (6 - _second_digits(type, dialect))) > 1:
            yield pc.not_equal(pc.multiply(pc.divide(micros, step), step), micros), f"is finer than {type} keeps"


def _second_digits(type: str, dialect: str) -> int:
    stated = re.search(r"\((\d)\)", type)
    named = {"timestamp_s": 0, "timestamp_ms": 3}.get(type.lower(), value_limits(dialect).default_second_digits)
    return min(int(stated[1]), 6) if stated else named


def _outside(numbers: pa.Array, lowest: int, highest: int, fault: str) -> Iterator[tuple[pa.Array, str]]:
    ends = pc.min_max(numbers).as_py()
    if ends["min"] is not None and (ends["min"] < lowest or ends["max"] > highest):
        yield pc.or_(pc.less(numbers, lowest), pc.greater(numbers, highest)), fault


def _content(batch: pa.RecordBatch, row: int) -> str:
    return json.dumps({name: _text(batch.column(n)[row : row + 1]) for n, name in enumerate(batch.schema.names)})


def _text(value: pa.Array) -> str | None:
    try:
        text: str | None = value.cast(pa.string())[0].as_py()
    except pa.ArrowException:
        return str(value[0]) if value[0].is_valid else None
    return text


def translate_columns(columns: Sequence[ColumnSpec], source: str, target: str, label: str) -> tuple[ColumnSpec, ...]:
    """Translate column types from the dialect `source` to `target`. `label` names the columns' origin in errors."""
    carried = []
    for column in columns:
        try:
            carried.append(ColumnSpec(stored_name(column.name, source), translate_type(column.type, source, target)))
        except ValueError as error:
            raise unsupported(column, label, str(error)) from None
    return tuple(carried)


def unsupported(column: ColumnSpec, label: str, why: str) -> WorkFailed:
    fix = "Cast it in a `derive` step, to text for example, or leave it out with `select`."
    return WorkFailed("unsupported-type", f"Column {column.name} of {label} {why}. {fix}", "conditions")
