"""Copies rows from and to a database in bulk, as Arrow batches: the interface, and the load that is built on it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from reconciler.engines.base.database import Database, as_invalid_sql
from reconciler.engines.base.materializations import table_materialization_of
from reconciler.engines.base.staging import NEW_ROWS, empty_staging
from reconciler.engines.base.state_tables import StateTables
from reconciler.engines.base.table_schema import names_of
from reconciler.model.operations import LoadOptions, LoadResult, RunSql, WorkFailed
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.model.transfers import WriteTable, nothing_to_write
from reconciler.storage.formulas import FormulaGuard
from reconciler.storage.options import Format
from reconciler.storage.rows import plain_heading

T = TypeVar("T")
Batches = Generator[pa.RecordBatch, None, None]
RowSupplier = Callable[[Sequence[ColumnSpec]], Iterable[pa.RecordBatch]]
"""Gives the rows, converted to these columns of the target."""


class BulkTransfer(ABC):
    def __init__(self, database: Database) -> None:
        self.database = database
        self.dialect = database.dialect

    def describe(self, query: str) -> tuple[ColumnSpec, ...]:
        return self.database.describe(query)

    def tables(self, schema: str) -> list[str]:
        """List the names of a schema's tables and views."""
        where = f"table_schema = {self.database.text(schema)}"
        if self.database.catalog:
            where += f" AND table_catalog = {self.database.text(self.database.catalog)}"
        rows = self.database.execute(f"SELECT concat(table_name) FROM information_schema.tables WHERE {where}")
        return sorted(name for (name,) in rows)

    @abstractmethod
    def read(self, query: str, columns: Sequence[ColumnSpec]) -> Batches:
        """Read a query on a connection of its own, so that the session may write meanwhile.

        `columns` are what `describe` gave. No value is changed on the way: one with no sure Arrow type comes as text.
        """

    @abstractmethod
    def snapshot(self) -> AbstractContextManager["BulkTransfer"]:
        """Open a BulkTransfer on a session of its own, all of whose reads see one snapshot of the database."""

    @abstractmethod
    def insert(self, table: str, columns: Sequence[ColumnSpec], batches: Iterable[pa.RecordBatch]) -> None:
        """Insert batches that `fitted` has converted to `columns`, in the session's transaction.

        `table` is quoted SQL.
        """

    @abstractmethod
    def cancel(self) -> None:
        """Stop a `read`, from another thread. It never fails."""

    def with_capped_memory(self, write: Callable[[], T]) -> T:
        """Call `write`, which reads whole tables, with as little memory as the database can do that in."""
        return write()


class ArrowNativeTransfer(BulkTransfer):
    """The bulk transfer of a database that reads and writes Arrow itself, nested types included."""

    @abstractmethod
    def reading(self, query: str) -> AbstractContextManager[pa.RecordBatchReader]:
        """Read a query in the database's own types, so that lists and structs stay what they are."""

    @abstractmethod
    def write_file(self, query: str, path: Path, format: Format, guard: FormulaGuard) -> int:
        """Write a query's rows to a local file, and return their number."""

    @abstractmethod
    def columns_for(self, schema: pa.Schema) -> tuple[ColumnSpec, ...]:
        """Return the columns that would hold these Arrow fields."""


def load_table(
    transfer: BulkTransfer, output: WriteTable, names: Sequence[str], supply: RowSupplier, load: LoadOptions
) -> LoadResult:
    database = transfer.database
    work = RunSql(output.connection, output.table, output.mode, "", output.key, output.tests)
    materialization = table_materialization_of(StateTables(database), work, load)
    table = materialization.target

    def write_rows() -> int:
        columns, count = columns_named(database, table, names), 0

        def counted() -> Iterable[pa.RecordBatch]:
            nonlocal count
            for batch in supply(columns):
                count += len(batch)
                yield batch

        may_delete_rows = materialization.may_delete_rows()
        if materialization.clear_for_direct_insert():
            transfer.insert(database.table(table), columns, counted())
        else:
            with empty_staging(database, table, names_of(columns)):
                transfer.insert(NEW_ROWS, columns, counted())
                materialization.apply_staged(table, names_of(columns))
        if may_delete_rows and not (count or output.allow_empty):
            raise nothing_to_write(str(table))
        return count

    return materialization.run_with(write_rows)


def columns_named(database: Database, table: TableName, names: Sequence[str]) -> list[ColumnSpec]:
    """Return the table's columns of these names. Another letter case will do where nothing matches exactly."""
    with as_invalid_sql(f"the target {table}"):
        stored = database.columns(table)
    exact, folded = {each.name: each for each in stored}, {plain_heading(each.name): each for each in stored}
    if unknown := [name for name in names if plain_heading(name) not in folded]:
        message = f"{table} has no column {', '.join(unknown)}. Its columns are {', '.join(exact)}."
        raise WorkFailed("missing-column", f"{message} Choose from those with a `select` step.", "conditions")
    return [exact.get(name) or folded[plain_heading(name)] for name in names]
