"""Bulk transfer for MySQL, which has no Arrow driver. Rows come as the server's text, and go as multi-row INSERTs."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress

import pyarrow as pa
from pymysql.cursors import SSCursor

from reconciler.engines.base.bulk_transfer import Batches, BulkTransfer
from reconciler.engines.mysql.database import MySQL
from reconciler.engines.mysql.session import Session
from reconciler.model.operations import WorkFailed
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.sql.dialects.portable_types import portable_type

_BATCH_ROWS = 4096
_PATIENCE_SECONDS = 24 * 3600  # the server drops a reader that is slower than this, as one behind a lock may be


class MySQLTransfer(BulkTransfer):
    database: MySQL

    def __init__(self, database: MySQL) -> None:
        super().__init__(database)
        self._reading: int | None = None

    def read(self, query: str, columns: Sequence[ColumnSpec]) -> Batches:
        with closing(self.database.another_session()) as session:
            yield from self.read_on(session, query, columns)

    @contextmanager
    def snapshot(self, tables: Sequence[TableName] = ()) -> Iterator[BulkTransfer]:
        with closing(self.database.sibling()) as database:
            database.execute("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            database.execute("START TRANSACTION")
            names = [database.table(table) for table in sorted(set(map(database.resolve, tables)))]
            # A query for no rows takes the table's metadata lock. The first to read one takes the snapshot.
            for statement in [f"SELECT 1 FROM {name} LIMIT {rows}" for rows in (0, 1) for name in names]:
                with suppress(WorkFailed):  # the read itself reports that
                    database.execute(statement)
            yield _SnapshotTransfer(database)

    def read_on(self, session: Session, query: str, columns: Sequence[ColumnSpec]) -> Batches:
        """Read a query on `session`, which is of no more use if some rows are left unread."""
        found = (portable_type(column.type, self.dialect) for column in columns)
        kinds, names = [each.kind if each else "binary" for each in found], [column.name for column in columns]
        # The server writes only six digits of a FLOAT.
        values = ", ".join(
            f"{self.database.name(name)}{' + 0e0' if kind == 'float' else ''}"
            for name, kind in zip(names, kinds, strict=True)
        )
        session.send(f"SET net_write_timeout = {_PATIENCE_SECONDS}")
        decoders, session.connection.decoders = session.connection.decoders, {}  # so that all comes as text
        self._reading, cursor = session.id, session.connection.cursor(SSCursor)
        try:
            with session.mapping_errors():
                cursor.execute(f"SELECT {values} FROM (\n{query}\n) AS copied")
                while rows := cursor.fetchmany(_BATCH_ROWS):
                    yield pa.record_batch(list(map(_column, zip(*rows, strict=True), kinds)), names)
        finally:
            # Else the driver would read all the remaining rows, or try to once the connection is closed.
            self._reading, session.connection.decoders = None, decoders
            if result := getattr(session.connection, "_result", None):
                result.unbuffered_active = False

    def insert(self, table: str, columns: Sequence[ColumnSpec], batches: Iterable[pa.RecordBatch]) -> None:
        session = self.database.session
        start = f"INSERT INTO {table} ({self.database.names(column.name for column in columns)})".replace("%", "%%")
        for batch in batches:
            for first in range(0, len(batch), _BATCH_ROWS):
                values = (_without_zone(column).to_pylist() for column in batch.slice(first, _BATCH_ROWS).columns)
                with session.mapping_errors(), session.connection.cursor() as cursor:
                    places = ", ".join(["%s"] * len(columns))
                    cursor.executemany(f"{start} VALUES ({places})", list(zip(*values, strict=True)))

    def cancel(self) -> None:
        if reading := self._reading:
            with suppress(WorkFailed), closing(self.database.another_session()) as other:
                other.send(f"KILL CONNECTION {reading}")


class _SnapshotTransfer(MySQLTransfer):
    """MySQL cannot hand a snapshot to another session, so this one reads on its own."""

    def read(self, query: str, columns: Sequence[ColumnSpec]) -> Batches:
        return self.read_on(self.database.session, query, columns)

    def cancel(self) -> None:
        self.database.cancel()


def _column(values: Sequence[str | bytes | None], kind: str) -> pa.Array:
    column = pa.array(values, pa.binary() if kind == "binary" else pa.string())
    if kind in ("float", "double"):
        return column.cast(pa.float64()).cast(pa.float32() if kind == "float" else pa.float64())
    return column


def _without_zone(column: pa.Array) -> pa.Array:
    """Drop the time zone from timestamps, since sessions are in UTC."""
    return column.cast(pa.timestamp("us")) if pa.types.is_timestamp(column.type) else column
