"""Avro container files."""

import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from lzma import LZMAError
from pathlib import Path
from typing import Any

import fastavro
import pyarrow as pa
import pyarrow.compute as pc
from fastavro.read import SchemaResolutionError
from fastavro.schema import SchemaParseException, expand_schema

from reconciler.model.operations import WorkFailed
from reconciler.storage.options import Format, compression_of
from reconciler.storage.rows import Chunk, OpenFile, bad_file, is_text, places_of, unsupported

_ROWS = 4096  # as Python objects, which are large
_PRIMITIVES = {
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.string(),
    "bytes": pa.binary(),
    "null": pa.null(),
}
_LOGICAL = {
    "date": pa.date32(),
    "time-micros": pa.time64("us"),
    "timestamp-micros": pa.timestamp("us", "UTC"),
    "local-timestamp-micros": pa.timestamp("us"),
    "time-millis": pa.time32("ms"),
    "timestamp-millis": pa.timestamp("ms", "UTC"),
    "local-timestamp-millis": pa.timestamp("ms"),
    "timestamp-nanos": pa.timestamp("ns", "UTC"),
    "local-timestamp-nanos": pa.timestamp("ns"),
}
_WIDENED = {
    **dict.fromkeys((pa.int8(), pa.int16(), pa.uint8(), pa.uint16()), pa.int32()),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20),
    pa.large_binary(): pa.binary(),
    pa.time32("s"): pa.time32("ms"),
    pa.null(): pa.string(),
}


def read(path: Path, format: Format, schema: pa.Schema | None) -> OpenFile:
    with _opened(path) as reader:
        record: Any = expand_schema(reader.writer_schema)
    if not isinstance(record, dict) or record["type"] != "record":
        raise bad_file(path, "it holds single values, not records with columns. Write it as records")
    names = [field["name"] for field in record["fields"]]
    fields = [record["fields"][place] for place in places_of(schema.names if schema else names, names, path)]
    own = pa.schema((field["name"], _arrow_type(field["type"], field["name"])) for field in fields)

    def chunks() -> Iterator[Chunk]:
        row = 1
        with _opened(path) as reader:
            while records := list(islice(reader, _ROWS)):
                columns = [_array([record[field.name] for record in records], field.type) for field in own]
                yield Chunk(columns, range(row, row + len(records)))
                row += len(records)

    return OpenFile(schema or own, chunks())


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file:
            yield fastavro.reader(file)
    except (
        ValueError,
        IndexError,
        OverflowError,
        zlib.error,
        LZMAError,
        SchemaResolutionError,
        SchemaParseException,
    ) as error:
        raise OSError(str(error)) from None


def _array(values: list[Any], type: pa.DataType) -> pa.Array:
    if type == pa.string():
        values = [None if value is None else str(value) for value in values]  # a UUID, too
    return pa.array(values, type)


def _arrow_type(avro: Any, column: str) -> pa.DataType:
    if isinstance(avro, list) and len(choices := [one for one in avro if one != "null"] or ["null"]) == 1:
        return _arrow_type(choices[0], column)
    if isinstance(avro, str) and avro in _PRIMITIVES:
        return _PRIMITIVES[avro]
    if not isinstance(avro, dict):
        message = f"Column {column} is an Avro union or holds itself, so it has no one type. Leave it out."
        raise WorkFailed("unsupported-type", message)
    if avro.get("logicalType") in _LOGICAL:
        return _LOGICAL[avro["logicalType"]]
    if avro.get("logicalType") == "decimal":
        return (pa.decimal128 if avro["precision"] <= 38 else pa.decimal256)(avro["precision"], avro.get("scale", 0))
    match avro["type"]:
        case "array":
            return pa.list_(_arrow_type(avro["items"], column))
        case "map":
            return pa.map_(pa.string(), _arrow_type(avro["values"], column))
        case "record":
            return pa.struct((field["name"], _arrow_type(field["type"], column)) for field in avro["fields"])
    return _arrow_type({"enum": "string", "fixed": "bytes"}.get(avro["type"], avro["type"]), column)


def write(batches: Iterator[pa.RecordBatch], schema: pa.Schema, path: Path, format: Format) -> None:
    stored = pa.schema((field.name, _stored(field.type, field)) for field in schema)
    counted = pa.schema((field.name, _as_counts(field.type)) for field in stored)
    record = _avro_record("row", stored)

    def records() -> Iterator[dict[str, Any]]:
        for batch in batches:
            for start in range(0, len(batch), _ROWS):
                part = batch.slice(start, _ROWS).cast(stored)
                for column, field in zip(part.columns, schema, strict=True):
                    _refuse_far_dates(column, field)
                yield from part.cast(counted).to_pylist()

    with path.open("wb") as file:
        fastavro.writer(file, record, records(), compression_of(format).replace("none", "null"), sync_interval=1 << 18)


def _refuse_far_dates(column: pa.Array, field: pa.Field) -> None:
    """Refuse dates that the library could not read back."""
    if pa.types.is_date(column.type) or (pa.types.is_timestamp(column.type) and column.type.unit != "ns"):
        try:
            pc.min_max(column).as_py()
        except (OverflowError, ValueError):
            raise unsupported(field, "avro", " with a value outside the years 1 to 9999") from None


def _stored(type: pa.DataType, field: pa.Field) -> pa.DataType:
    if is_text(type):
        return pa.string()
    if pa.types.is_timestamp(type):
        return pa.timestamp("ms" if type.unit == "s" else type.unit, type.tz and "UTC")
    if pa.types.is_list(type) or pa.types.is_large_list(type):
        return pa.list_(_stored(type.value_type, field))
    if pa.types.is_struct(type):
        return pa.struct((part.name, _stored(part.type, field)) for part in type)
    type = _WIDENED.get(type, type)
    if type in (*_PRIMITIVES.values(), *_LOGICAL.values()) or (pa.types.is_decimal(type) and type.scale >= 0):
        return type
    raise unsupported(field, "avro")


def _as_counts(type: pa.DataType) -> pa.DataType:
    """Return a type with its times as numbers, which the library is given: Python's own have no nanoseconds."""
    if pa.types.is_list(type):
        return pa.list_(_as_counts(type.value_type))
    if pa.types.is_struct(type):
        return pa.struct((part.name, _as_counts(part.type)) for part in type)
    return (pa.int32() if type.bit_width == 32 else pa.int64()) if pa.types.is_temporal(type) else type


def _avro_record(name: str, fields: pa.Schema | pa.StructType) -> dict[str, Any]:
    for field in fields:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", field.name):
            message = f"Avro takes only ASCII letters, digits and _ in a name, so not {field.name!r}. Rename it."
            raise WorkFailed("unsupported-type", message)
    parts = [
        {"name": field.name, "type": ["null", _avro_type(field.type, f"{name}_{place}")], "default": None}
        for place, field in enumerate(fields)
    ]
    return {"type": "record", "name": name, "fields": parts}


def _avro_type(type: pa.DataType, name: str) -> Any:
    if pa.types.is_list(type):
        return {"type": "array", "items": ["null", _avro_type(type.value_type, name)]}
    if pa.types.is_struct(type):
        return _avro_record(name, type)
    if pa.types.is_decimal(type):
        return {"type": "bytes", "logicalType": "decimal", "precision": type.precision, "scale": type.scale}
    if pa.types.is_temporal(type):
        logical = next(name for name, other in _LOGICAL.items() if other == type)
        return {"type": _avro_type(_as_counts(type), name), "logicalType": logical}
    return next(name for name, other in _PRIMITIVES.items() if other == type)
