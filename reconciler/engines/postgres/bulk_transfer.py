"""Bulk transfer for PostgreSQL: it reads through ADBC, and writes by COPY in the session's own transaction."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

import adbc_driver_manager as adbc
import adbc_driver_postgresql
import pyarrow as pa
import pyarrow.csv
from psycopg.conninfo import make_conninfo

from reconciler.engines.base.bulk_transfer import Batches, BulkTransfer, arrow_type
from reconciler.engines.base.database import database_error
from reconciler.engines.postgres.catalog import lock_against_switches
from reconciler.engines.postgres.database import Postgres
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.sql.dialects.portable_types import portable_type

_BATCH_BYTES = 4 << 20
_AS_TEXT = ("text", "uuid", "json", "decimal")
_CSV = pyarrow.csv.WriteOptions(include_header=False)  # it quotes all text, which tells empty text from NULL


class PostgresTransfer(BulkTransfer):
    database: Postgres

    def __init__(self, database: Postgres) -> None:
        super().__init__(database)
        self._snapshot = ""  # the id of the one that every read sees
        self._reading: adbc.AdbcStatement | None = None

    def describe(self, query: str) -> tuple[ColumnSpec, ...]:
        """Describe a query without creating anything, so that a read-only role or a standby will do."""
        with self.database.in_transaction(), self.database.mapping_errors():
            asked = f"SELECT * FROM (\n{query}\n) AS described LIMIT 0"
            cursor = self.database.connection.execute(asked.encode(), binary=True)
        result, names = cursor.pgresult, [column.name for column in cursor.description or ()]
        assert result is not None
        types = ", ".join(f"format_type({result.ftype(n)}::oid, {result.fmod(n)})" for n in range(len(names)))
        return tuple(map(ColumnSpec, names, self.database.execute(f"SELECT {types}")[0]))

    def read(self, query: str, columns: Sequence[ColumnSpec], snapshot: str = "") -> Batches:
        """`snapshot` is the id of one that another transaction has exported, and still holds."""
        kinds = [portable_type(column.type, self.dialect) for column in columns]
        values = ", ".join(
            name if kind and kind.kind not in _AS_TEXT else f"{name}::text"
            for name, kind in zip((self.database.name(column.name) for column in columns), kinds, strict=True)
        )
        decimals = {
            n: arrow_type(kind) for n, kind in enumerate(kinds) if kind and kind.kind == "decimal" and kind.size
        }
        try:
            with (
                adbc_driver_postgresql.connect(make_conninfo(**self.database.parameters)) as server,
                adbc.AdbcConnection(server) as connection,
                adbc.AdbcStatement(connection) as statement,
            ):
                statement.set_sql_query(self._begin_sql(snapshot or self._snapshot))
                statement.execute_update()
                statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(_BATCH_BYTES)})
                statement.set_sql_query(f"SELECT {values} FROM (\n{query}\n) AS copied")
                self._reading = statement
                with pa.RecordBatchReader.from_stream(statement.execute_query()[0]) as reader:
                    for batch in reader:
                        yield _with_decimals(batch, decimals)
                statement.set_sql_query("COMMIT")
                statement.execute_update()
        except (adbc.Error, pa.ArrowException, OSError) as error:
            self.database.execute("SELECT 1")  # which raises Unreachable if the server has gone
            reason = str(error).partition("Query was:")[0]
            raise database_error(self.database.settings.without_secrets(reason.strip())) from None

    @contextmanager
    def snapshot(self, tables: Sequence[TableName] = ()) -> Iterator[BulkTransfer]:
        with closing(self.database.sibling()) as database:
            database.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
            lock_against_switches(database, tables)
            transfer = PostgresTransfer(database)
            [(transfer._snapshot,)] = database.execute("SELECT pg_export_snapshot()")
            yield transfer
            database.execute("COMMIT")

    def _begin_sql(self, snapshot: str) -> str:
        if not snapshot:
            return self.database.begin_sql()
        begin = self.database.begin_sql("BEGIN ISOLATION LEVEL REPEATABLE READ")
        return f"{begin}; SET TRANSACTION SNAPSHOT {self.database.text(snapshot)}"

    def insert(self, table: str, columns: Sequence[ColumnSpec], batches: Iterable[pa.RecordBatch]) -> None:
        command = f"COPY {table} ({self.database.names(column.name for column in columns)}) FROM STDIN (FORMAT csv)"
        # One COPY for each batch leaves the session free between them.
        for batch in batches:
            text = pa.BufferOutputStream()
            pyarrow.csv.write_csv(pa.record_batch(list(map(_printable, batch.columns)), batch.schema.names), text, _CSV)
            with (
                self.database.in_transaction(),
                self.database.mapping_errors(),
                self.database.connection.cursor() as cursor,
                cursor.copy(command.encode()) as copy,
            ):
                copy.write(memoryview(text.getvalue()))

    def cancel(self) -> None:
        if self._snapshot:
            self.database.cancel()
        if self._reading:
            with suppress(adbc.Error, RuntimeError):
                self._reading.cancel()


def _with_decimals(batch: pa.RecordBatch, decimals: dict[int, pa.DataType]) -> pa.RecordBatch:
    """Convert text to decimals. The column's type bounds their digits, so only NaN fails, and that stays text."""
    for place, type in decimals.items():
        with suppress(pa.ArrowInvalid):
            batch = batch.set_column(place, batch.schema.names[place], batch.column(place).cast(type))
    return batch


def _printable(column: pa.Array) -> pa.Array:
    if (form := _FORMS.get(column.type)) is None:
        return column
    return pa.array([None if value is None else form(value) for value in column.to_pylist()], pa.string())


_FORMS: dict[pa.DataType, Callable[[Any], str]] = {
    pa.binary(): lambda value: f"\\x{value.hex()}",
    pa.month_day_nano_interval(): lambda span: f"{span.months:+} mon {span.days:+} day {span.nanoseconds // 1000:+} us",
}
