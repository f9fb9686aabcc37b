"""Reads a file's rows as text values that every database takes alike. One bad row refuses a Table's `data_file`."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from msgspec.structs import replace

from reconciler.engines.base.bulk_transfer import OnRejected, RejectedRow, arrow_schema, convert_batch
from reconciler.engines.base.table_schema import TableSchema
from reconciler.model.operations import LoadRows, WorkFailed
from reconciler.model.tables import ColumnSpec
from reconciler.sql.dialects import EMBEDDED_DIALECT
from reconciler.sql.dialects.portable_types import PortableType, portable_type
from reconciler.storage.delimited import layout_of
from reconciler.storage.formats import numbered_batches, read_batches, reporting_file_errors
from reconciler.storage.options import TEXT_TYPES, Format
from reconciler.storage.rows import BadRow, has_text_form, plain_heading
from reconciler.storage.text import as_text

_WIDEST = pa.decimal256(76, 38)
# Such files are often typed by hand, with spaces to line the values up.
_DEFAULTS = {"type": "csv", "trim": True}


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


class DataFileRows(Struct, frozen=True):
    file: str
    columns: tuple[str, ...]
    values: list[tuple[str | None, ...]]
    lines: list[int]
    undeclared: list[str]  # the file's headings that name no column, and are left out

    def explain(self, failure: WorkFailed) -> WorkFailed:
        """Point a database error at the file's line, by the value that its message quotes."""
        if failure.code != "database-error":
            return failure
        reason = failure.message.partition("\n")[0]
        said = f"the database says {reason!r}"
        for line, row in zip(self.lines, self.values, strict=True):
            if any(f"'{value}'" in reason or f'"{value}"' in reason for value in row if value):
                return _fault(self.file, line, said)
        return WorkFailed("bad-data-file", f"{self.file}: {said}.")


def read_rows(work: LoadRows, shape: TableSchema, dialect: str, optional: Collection[str] = ()) -> DataFileRows:
    """Read and check the file. It may lack the `optional` columns, and those that have a default."""

    def refuse(row: RejectedRow) -> None:
        raise WorkFailed("bad-data-file", f"{row.place}: {row.cause}.")

    format = {**_DEFAULTS, **work.format, "null_text": work.format.get("null_text", "")}
    with TemporaryDirectory(prefix="reconcile-") as folder, with_file_name(local := Path(folder, "rows"), work.file):
        local.write_bytes(work.content)
        columns, undeclared = _named_in(local, work.file, format, shape, optional)
        # What has no form as text, such as an interval, is the database's to read.
        fields = zip(columns, arrow_schema(columns, dialect), strict=True)
        readable = [each if has_text_form(field.type) else replace(each, type="text") for each, field in fields]
        rows = DataFileRows(work.file, tuple(column.name for column in columns), [], [], undeclared)
        for batch, lines in file_rows(local, work.file, format, readable, dialect, refuse):
            rows.values.extend(zip(*map(_literals, batch.columns, batch.schema), strict=True))
            rows.lines.extend(lines)
    for key in (shape.primary_key, *(index.columns for index in shape.indexes if index.unique and index.plain)):
        _refuse_repeats(rows, key)
    return rows


def _named_in(
    local: Path, file: str, format: Format, shape: TableSchema, optional: Collection[str]
) -> tuple[list[ColumnSpec], list[str]]:
    with reporting_file_errors(local, format):
        layout = layout_of(local, format, shape.names, all_wanted=False)
    known = {plain_heading(column.name): column for column in shape.columns} | {col.name: col for col in shape.columns}
    line, columns, undeclared = layout.lines_before, list[ColumnSpec](), list[str]()
    for heading in filter(None, layout.names):
        if (column := known.get(heading) or known.get(plain_heading(heading))) is None:
            undeclared.append(heading)
        elif column in columns:
            raise _fault(file, line, f"the header names {column.name} twice. Remove one")
        else:
            columns.append(column)
    for column in (column for column in shape.columns if column not in columns):
        if undeclared:  # which may be its heading, misspelt
            raise _fault(
                file, line, f"{undeclared[0]!r} is not a column, and the header lacks {column.name}. Correct it"
            )
        if column.default is None and column.name not in optional:
            raise _fault(file, line, f"the header lacks {column.name}. Add that column, or give it a `default`")
    return columns, undeclared


def _literals(column: pa.Array, field: pa.Field) -> list[str | None]:
    if pa.types.is_boolean(column.type):
        column = column.cast(pa.int8())
    elif pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us"))  # sessions are in UTC
    # Line ends are no part of the file's digest, so they may make no difference to its rows.
    return list(pc.replace_substring_regex(as_text(column, field, "csv"), r"\r\n?", "\n").to_pylist())


def _refuse_repeats(rows: DataFileRows, key: Sequence[str]) -> None:
    if not key or not set(key) <= set(rows.columns):
        return
    places = [rows.columns.index(name) for name in key]
    first: dict[tuple[str | None, ...], int] = {}
    for line, row in zip(rows.lines, rows.values, strict=True):
        value = tuple(row[place] for place in places)
        if None not in value and first.setdefault(value, line) != line:
            raise _fault(rows.file, line, f"this row has the same {', '.join(key)} as line {first[value]}. Remove one")


def _fault(file: str, line: int, problem: str) -> WorkFailed:
    return WorkFailed("bad-data-file", f"{file}:{line}: {problem}.")
