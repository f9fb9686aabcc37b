"""The tables that a stream keeps, and with each the mark of how far it has come."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager

import msgspec
import pyarrow as pa
from msgspec import Struct

from reconciler.engines.constraints import broken_by_rows, refuse_if_broken
from reconciler.engines.filling import add_waiting
from reconciler.engines.foreign_keys import refuse_cascades
from reconciler.engines.replication.log import Key, Position, SourceShape
from reconciler.engines.state import State
from reconciler.engines.transfer.fitting import Rejected, fitted
from reconciler.engines.transfer.loading import columns_named
from reconciler.engines.transfer.port import Port
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.model.work import Loaded, WorkFailed

FORMAT = 1
_LOAD = "stream"
_KEYS = "reconcile_keys"


class Mark(Struct, frozen=True):
    """Kept as the table's load, so that it moves with the table, and is forgotten when that is made again."""

    logic: str = ""
    shape: SourceShape | None = None  # None until the table has been copied
    position: Position | None = None


class Target:
    def __init__(self, port: Port) -> None:
        self._port = port
        self._database = port.database
        self._state = State(port.database)

    def has(self, table: TableName) -> bool:
        return self._database.kind(self._database.resolve(table)) == "table"

    def mark(self, table: TableName) -> Mark:
        loaded = self._state.loaded(table, _LOAD) if self._state.is_set_up() else None
        if loaded is None:
            return Mark()
        if int(loaded.outputs["format"] or 0) > FORMAT:
            raise WorkFailed("newer-format", f"A newer reconcile has streamed into {table}. Upgrade this one.")
        return msgspec.json.decode(loaded.outputs["mark"] or "", type=Mark)

    def put_mark(self, table: TableName, mark: Mark) -> None:
        outputs: dict[str, str | None] = {"format": str(FORMAT), "mark": msgspec.json.encode(mark).decode()}
        self._state.put_loaded(table, _LOAD, Loaded(outputs=outputs), replacing=True)

    def writing(self, tables: Iterable[TableName]) -> AbstractContextManager[None]:
        """One transaction for all. A publish locks them in order, so the first one's lock keeps it off."""
        return self._database.filling(min(map(self._database.resolve, tables)))

    def add_columns(self, table: TableName, columns: Sequence[ColumnSpec]) -> None:
        """Those that it lacks. Not within `writing`, which MySQL would commit."""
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
        self._port.insert(name, columns, self._fitted(table, columns, rows))
        refuse_if_broken(table, broken_by_rows(self._database, table, self._state.note(table).waiting))

    def tighten(self, table: TableName) -> None:
        """Add the key or the indexes that its rows broke when it was published. Not within `writing`."""
        if self._state.note(table).waiting:
            add_waiting(self._database, self._state, self._database.resolve(table))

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
        """`key` has the places of its columns. False, with nothing done, if a key has no form here."""
        database, name, key_columns = self._database, self._database.table(table), [columns[place] for place in key]
        names, misfits = [column.name for column in key_columns], list[Rejected]()
        asked = pa.record_batch([pa.array(values) for values in zip(*keys, strict=True)], names)
        doomed = list(fitted([asked], key_columns, database.dialect, "", misfits.append))
        if misfits:
            return False
        fresh = list(self._fitted(table, columns, rows))
        doomed += [batch.select(key) for batch in fresh]  # the source may take `a` and `A` for one key
        match = " AND ".join(
            database.same_key_sql(f"{name}.{each}", f"{_KEYS}.{each}") for each in map(database.name, names)
        )
        with database.temporary_table(_KEYS, f"AS SELECT {database.names(names)} FROM {name} LIMIT 0"):
            for batch in doomed:
                self._port.insert(_KEYS, key_columns, [batch])
            refuse_cascades(database, database.resolve(table))
            database.delete_without_cascading(database.delete_sql(name, _KEYS, names, match))
        self._port.insert(name, columns, fresh)
        return True

    def _fitted(
        self, table: TableName, columns: Sequence[ColumnSpec], rows: Iterable[pa.RecordBatch]
    ) -> Iterator[pa.RecordBatch]:
        def refuse(row: Rejected) -> None:
            fix = "Correct it in the source, and the stream goes on; or add a step that casts it or leaves it out."
            raise WorkFailed("bad-row", f"A row would not arrive in {table} unchanged: {row.cause}. {fix}")

        return fitted(rows, columns, self._database.dialect, "", refuse)
