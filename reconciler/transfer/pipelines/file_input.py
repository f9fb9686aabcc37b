"""Reads the files that one input step matches."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import pyarrow as pa
from msgspec.structs import replace

from reconciler.engines.base.arrow_types import OnRejected
from reconciler.engines.base.bulk_transfer import Batches
from reconciler.engines.base.file_rows import file_rows, with_file_name
from reconciler.model.operations import WorkFailed
from reconciler.model.pipelines import ReadFiles
from reconciler.model.tables import ColumnSpec
from reconciler.storage.formats import read_batches
from reconciler.storage.guessing import common_type
from reconciler.storage.options import TEXT_TYPES, Format
from reconciler.storage.rows import plain_heading
from reconciler.transfer.endpoints import Endpoints


class FileInput:
    """`target` has the output table's columns, where they are known, in the embedded dialect."""

    def __init__(self, step: ReadFiles, endpoints: Endpoints, target: Sequence[ColumnSpec]) -> None:
        self._step, self._endpoints = step, endpoints
        self._target = {plain_heading(column.name): column.type for column in target}
        self._columns = step.columns

    def columns(self, need_types: bool = True) -> tuple[ColumnSpec, ...]:
        """Return the stated columns, or else those of the first file, with types that suit all the files."""
        if not self._columns:
            first, *others = map(self._schema, self._paths if need_types else self._paths[:1])
            types = {plain_heading(field.name): field.type for field in first}
            for field in (field for schema in others for field in schema if plain_heading(field.name) in types):
                types[plain_heading(field.name)] = common_type(types[plain_heading(field.name)], field.type)
            schema = pa.schema(field.with_type(types[plain_heading(field.name)]) for field in first)
            self._columns = tuple(map(self._as_in_target, self._endpoints.embedded.columns_for(schema), schema.types))
        return self._columns

    def batches(self, columns: Sequence[ColumnSpec], dialect: str, reject: OnRejected) -> Batches:
        for path in self._paths:
            with self._opened(path) as (local, format):
                for batch, _ in file_rows(local, path, format, columns, dialect, reject, self._step.columns):
                    yield batch

    def _as_in_target(self, column: ColumnSpec, found: pa.DataType) -> ColumnSpec:
        """Use the target's type in place of a guess if it is text, so that 1.50 stays 1.50, or if all is NULL."""
        wanted = self._target.get(plain_heading(column.name))
        is_guessed = (
            self._endpoints.format(self._step.connection, self._paths[0], self._step.format)["type"] in TEXT_TYPES
        )
        is_taken = is_guessed and wanted and (wanted == "TEXT" or found == pa.null())
        return replace(column, type=wanted) if is_taken else column

    def _schema(self, path: str) -> pa.Schema:
        self._endpoints.check()
        with self._opened(path) as (local, format), with_file_name(local, path), read_batches(local, format) as reader:
            return reader.schema

    @contextmanager
    def _opened(self, path: str) -> Iterator[tuple[Path, Format]]:
        with self._endpoints.store(self._step.connection).reading(path) as local:
            yield local, self._endpoints.format(self._step.connection, path, self._step.format)

    @cached_property
    def _paths(self) -> list[str]:
        store = self._endpoints.store(self._step.connection)
        if paths := store.glob(self._step.path):
            return paths
        raise WorkFailed("missing-file", f"No file matches {store.location(self._step.path)}. Check the path.")
