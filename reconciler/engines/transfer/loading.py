"""Fills a table from batches, as a run of SQL would: by mode, with its tests and its load, in one transaction."""

from collections.abc import Callable, Iterable, Sequence

import pyarrow as pa

from reconciler.engines.database import Database, binding
from reconciler.engines.files.rows import plain_heading
from reconciler.engines.filling import run_sql
from reconciler.engines.load_modes import move_staged_rows
from reconciler.engines.staging import NEW_ROWS, empty_staging
from reconciler.engines.state import State
from reconciler.engines.surveying import has_rows
from reconciler.engines.transfer.port import Port
from reconciler.model.copying import WriteTable, nothing_to_write
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.model.work import Load, Loaded, RunSql, WorkFailed

Supply = Callable[[Sequence[ColumnSpec]], Iterable[pa.RecordBatch]]
"""The rows, fitted to these columns of the target."""


def load_table(port: Port, output: WriteTable, names: Sequence[str], supply: Supply, load: Load) -> Loaded:
    database = port.database
    work = RunSql(output.connection, output.table, output.mode, "", output.key, output.tests)

    def fill(table: TableName) -> int:
        columns, count = columns_named(database, table, names), 0

        def counted() -> Iterable[pa.RecordBatch]:
            nonlocal count
            for batch in supply(columns):
                count += len(batch)
                yield batch

        target, stored = database.table(table), [column.name for column in columns]
        had_rows = output.mode == "table" and has_rows(database, table)
        if output.mode == "partition" and load.period and load.period.drops_stale_partitions:
            had_rows = bool(State(database).partitions_of(table, load.period.name))
        if output.mode == "append" or (output.mode == "table" and not database.references_to(table)):
            # The source reads on another connection, which sees the old rows until the commit.
            if output.mode == "table":
                database.delete_without_cascading(f"DELETE FROM {target}")
            port.insert(target, columns, counted())
        else:
            with empty_staging(database, table, stored):
                port.insert(NEW_ROWS, columns, counted())
                move_staged_rows(database, table, work, stored, load.period)
        if had_rows and not (count or output.allow_empty):
            raise nothing_to_write(str(table))
        return count

    return run_sql(database, State(database), work, load, fill)


def columns_named(database: Database, table: TableName, names: Sequence[str]) -> list[ColumnSpec]:
    """Databases fold names differently, so another letter case will do where nothing matches exactly."""
    with binding(f"the target {table}"):
        stored = database.columns(table)
    exact, folded = {each.name: each for each in stored}, {plain_heading(each.name): each for each in stored}
    if unknown := [name for name in names if plain_heading(name) not in folded]:
        message = f"{table} has no column {', '.join(unknown)}. Its columns are {', '.join(exact)}."
        raise WorkFailed("missing-column", f"{message} Choose from those with a `select` step.", "conditions")
    return [exact.get(name) or folded[plain_heading(name)] for name in names]
