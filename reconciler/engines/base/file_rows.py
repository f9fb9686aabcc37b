"""Reads a file's rows as the columns of a table, each row with its line number."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.engines.base.arrow_types import OnRejected, RejectedRow, arrow_schema, convert_batch
from reconciler.model.operations import WorkFailed
from reconciler.model.tables import ColumnSpec
from reconciler.sql.dialects import EMBEDDED_DIALECT
from reconciler.sql.dialects.portable_types import PortableType, portable_type
from reconciler.storage.formats import numbered_batches, read_batches
from reconciler.storage.options import TEXT_TYPES, Format
from reconciler.storage.rows import BadRow
from reconciler.storage.text import as_text

_WIDEST = pa.decimal256(76, 38)


def file_rows(
    local: Path,
    name: str,
    format: Format,
    columns: Sequence[ColumnSpec],
    dialect: str,
    reject: OnRejected,
    stated: Sequence[ColumnSpec] = (),
) -> Iterator[tuple[pa.RecordBatch, Sequence[int]]]:
    """Yield batches and their line numbers. `name` is the file's in messages.

    Text is read as the `stated` types, which are in the embedded dialect. With none, it is read as the target's types,
    so 007 stays 007 in a text column.
    """

    def reject_line(bad: BadRow) -> None:
        reject(RejectedRow(f"{name}:{bad.line}", bad.cause, bad.text))

    by_name = {column.name.lower(): column for column in stated}
    own = [by_name.get(column.name.lower(), column) for column in columns]
    with with_file_name(local, name):
        schema = _schema(local, format, own, EMBEDDED_DIALECT if stated else dialect)
        for batch, lines in numbered_batches(local, format, schema, reject_line)[1]:
            plain = pa.record_batch(list(map(_unpadded, batch.columns)), batch.schema.names)
            good, causes = convert_batch(plain, columns, dialect)
            for row, (cause, content) in causes.items():
                reject_line(BadRow(lines[row], content, cause))
            if len(good):
                yield good, [line for row, line in enumerate(lines) if row not in causes] if causes else lines


@contextmanager
def with_file_name(local: Path, name: str) -> Iterator[None]:
    """Put a file's whole name in the block's errors. A format's reader knows only the last part of the path."""
    try:
        yield
    except WorkFailed as failure:
        if failure.code != "bad-data-file" or not failure.message.startswith(f"{local.name}:"):
            raise
        raise WorkFailed(failure.code, name + failure.message.removeprefix(local.name)) from None


def _schema(local: Path, format: Format, columns: Sequence[ColumnSpec], dialect: str) -> pa.Schema:
    kinds, nested = [portable_type(column.type, dialect) for column in columns], {}
    if None in kinds and format["type"] not in TEXT_TYPES:
        # Lists, structs and maps keep the types that the file gives them.
        with read_batches(local, format) as file:
            nested = {field.name.lower(): field.type for field in file.schema if pa.types.is_nested(field.type)}
    fields = []
    for field, column, kind in zip(arrow_schema(columns, dialect), columns, kinds, strict=True):
        type = _WIDEST if kind == PortableType("decimal") else nested.get(field.name.lower(), field.type)
        fields.append(field.with_type(type).with_metadata({"stated": column.type}))
    return pa.schema(fields)


def _unpadded(column: pa.Array) -> pa.Array:
    """Drop the trailing zeros that reading added to a decimal which states no digits."""
    if column.type != _WIDEST:
        return column
    return pc.replace_substring_regex(as_text(column, pa.field("", _WIDEST), ""), r"\.?0*$", "", max_replacements=1)
