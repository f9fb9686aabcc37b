"""Reads and writes ORC files."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.orc

from reconciler.storage.options import Format, compression_of
from reconciler.storage.rows import BATCH_ROWS, Chunk, OpenFile, is_text, places_of, unsupported

_STRIPE_BYTES = 16 << 20  # a reader holds a stripe at a time
_SIGNED = {pa.uint8(): pa.int16(), pa.uint16(): pa.int32(), pa.uint32(): pa.int64(), pa.uint64(): pa.decimal128(20)}
_PLAIN = (pa.bool_(), pa.float32(), pa.float64(), pa.date32(), pa.binary(), pa.large_binary())


def read(path: Path, format: Format, schema: pa.Schema | None) -> OpenFile:
    file = pyarrow.orc.ORCFile(path)
    names = [file.schema.names[place] for place in places_of((schema or file.schema).names, file.schema.names, path)]

    def chunks() -> Iterator[Chunk]:
        row = 1
        for number in range(file.nstripes):
            stripe = file.read_stripe(number, names)
            for start in range(0, len(stripe), BATCH_ROWS):
                batch = stripe.slice(start, BATCH_ROWS)
                yield Chunk([batch[name] for name in names], range(row, row + len(batch)))
                row += len(batch)

    return OpenFile(schema or file.schema.remove_metadata(), chunks())


def write(batches: Iterator[pa.RecordBatch], schema: pa.Schema, path: Path, format: Format) -> None:
    stored = pa.schema((field.name, _stored(field.type, field)) for field in schema)
    compression = compression_of(format).replace("none", "uncompressed")
    with pyarrow.orc.ORCWriter(path, compression=compression, stripe_size=_STRIPE_BYTES) as writer:
        writer.write(stored.empty_table())
        for batch in batches:
            columns = [_column(*parts) for parts in zip(batch.columns, stored.types, schema, strict=True)]
            writer.write(pa.Table.from_arrays(columns, schema=stored))


def _column(column: pa.Array, type: pa.DataType, field: pa.Field) -> pa.Array:
    try:
        return column.cast(type)
    except pa.ArrowInvalid:
        raise unsupported(field, "orc", " with a value outside the years 1678 to 2261") from None


def _stored(type: pa.DataType, field: pa.Field) -> pa.DataType:
    kinds = pa.types
    if type in _PLAIN or kinds.is_signed_integer(type):
        return type
    if is_text(type) or kinds.is_null(type):
        return pa.string()
    if type in _SIGNED:
        return _SIGNED[type]
    if kinds.is_decimal(type) and 0 <= type.scale <= type.precision <= 38:
        return pa.decimal128(type.precision, type.scale)
    if kinds.is_timestamp(type):
        return pa.timestamp("ns", type.tz and "UTC")  # Arrow reads no other unit from ORC
    if kinds.is_list(type) or kinds.is_large_list(type):
        return pa.list_(_stored(type.value_type, field))
    if kinds.is_struct(type):
        return pa.struct((part.name, _stored(part.type, field)) for part in type)
    raise unsupported(field, "orc")
