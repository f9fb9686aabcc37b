"""Writes to the tables that a Stream keeps, and stores with each the checkpoint that it has reached."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager

import msgspec
import pyarrow as pa
from msgspec import Struct

from reconciler.engines.base.arrow_types import RejectedRow, convert_batches
from reconciler.engines.base.bulk_transfer import BulkTransfer, columns_named
from reconciler.engines.base.change_log import Key, Position, SourceSchema
from reconciler.engines.base.constraints import add_deferred_constraints, broken_by_rows, refuse_if_broken
from reconciler.engines.base.foreign_keys import refuse_cascades
from reconciler.engines.base.state_tables import StateTables
from reconciler.model.operations import LoadResult, WorkFailed
from reconciler.model.tables import ColumnSpec, TableName

FORMAT = 1
_LOAD = "stream"
_KEYS = "reconcile_keys"


class StreamCheckpoint(Struct, frozen=True):
    """How far a table has followed its source. It is stored as a load, so it moves and is dropped with the table."""

    logic: str = ""
    shape: SourceSchema | None = None  # None until the table has been copied
    position: Position | None = None


class StreamTarget:
    def __init__(self, transfer: BulkTransfer) -> None:
        self._transfer = transfer
        self._database = transfer.database
        self._state = StateTables(transfer.database)

    def has(self, table: TableName) -> bool:
        return self._database.kind(self._database.resolve(table)) == "table"

    def checkpoint(self, table: TableName) -> StreamCheckpoint:
        loaded = self._state.loaded(table, _LOAD) if self._state.is_set_up() else None
        if loaded is None:
            return StreamCheckpoint()
        if int(loaded.outputs["format"] or 0) > FORMAT:
            raise WorkFailed("newer-format", f"A newer reconcile has streamed into {table}. Upgrade this one.")
        return msgspec.json.decode(loaded.outputs["mark"] or "", type=StreamCheckpoint)

    def put_checkpoint(self, table: TableName, checkpoint: StreamCheckpoint) -> None:
        outputs: dict[str, str | None] = {"format": str(FORMAT), "mark": msgspec.json.encode(checkpoint).decode()}
        self._state.put_load(table, _LOAD, LoadResult(outputs=outputs), replacing=True)

    def writing(self, tables: Iterable[TableName]) -> AbstractContextManager[None]:
        """Open one transaction for all the tables.

        A publish locks them in order, so the first one's lock keeps it off.
        """
        return self._database.write_transaction(min(map(self._database.resolve, tables)))

    def add_columns(self, table: TableName, columns: Sequence[ColumnSpec]) -> None:
        """Add those of the columns that the table lacks. Call it outside `writing`, since DDL may commit."""
        database = self._database
        there = {column.name.lower() for column in database.columns(table)}
        for column in columns:
            if column.name.lower() not in there:
                with database.with_short_lock_waits():  # after a time-out, the stream tries again
                    database.execute(f"ALTER TABLE {database.table(table)} ADD COLUMN {database.column_sql(column)}")

    def columns(self, table: TableName, names: Sequence[str]) -> list[ColumnSpec]:
        return columns_named(self._database, table, names)

    def replace_all(self, table: TableName, columns: Sequence[ColumnSpec], rows: Iterable[pa.RecordBatch]) -> None:
        name = self._database.table(table)
        refuse_cascades(self._database, self._database.resolve(table))
        self._database.delete_without_cascading(f"DELETE FROM {name}")
        self._transfer.insert(name, columns, self._fitted(table, columns, rows))
        refuse_if_broken(table, broken_by_rows(self._database, table, self._state.record_of(table).waiting))

    def add_deferred_constraints(self, table: TableName) -> None:
        """Add the key or the indexes that the rows broke at publishing. Call it outside `writing`."""
        if self._state.record_of(table).waiting:
            add_deferred_constraints(self._database, self._state, self._database.resolve(table))

    def has_unique_index(self, table: TableName) -> bool:
        return any(index.unique for index in self._database.shape(self._database.resolve(table)).indexes)

    def replace(
        self,
        table: TableName,
        columns: Sequence[ColumnSpec],
        key: Sequence[int],
        keys: Sequence[Key],
        rows: Iterable[pa.RecordBatch],
    ) -> bool:
        """Replace the rows with these keys.

        `key` has the key columns' positions. False means that a key does not fit.
        """
        database, name, key_columns = self._database, self._database.table(table), [columns[place] for place in key]
        names, misfits = [column.name for column in key_columns], list[RejectedRow]()
        asked = pa.record_batch([pa.array(values) for values in zip(*keys, strict=True)], names)
        doomed = list(convert_batches([asked], key_columns, database.dialect, "", misfits.append))
        if misfits:
            return False
        fresh = list(self._fitted(table, columns, rows))
        doomed += [batch.select(key) for batch in fresh]  # the source may take `a` and `A` for one key
        match = " AND ".join(
            database.same_key_sql(f"{name}.{each}", f"{_KEYS}.{each}") for each in map(database.name, names)
        )
        with database.temporary_table(_KEYS, f"AS SELECT {database.names(names)} FROM {name} LIMIT 0"):
            for batch in doomed:
                self._transfer.insert(_KEYS, key_columns, [batch])
            refuse_cascades(database, database.resolve(table))
            database.delete_without_cascading(database.delete_sql(name, _KEYS, names, match))
        self._transfer.insert(name, columns, fresh)
        return True

    def _fitted(
        self, table: TableName, columns: Sequence[ColumnSpec], rows: Iterable[pa.RecordBatch]
    ) -> Iterator[pa.RecordBatch]:
        def refuse(row: RejectedRow) -> None:
            fix = "Correct it in the source, and the stream goes on; or add a step that casts it or leaves it out."
            raise WorkFailed("bad-row", f"A row would not arrive in {table} unchanged: {row.cause}. {fix}")

        return convert_batches(rows, columns, self._database.dialect, "", refuse)
