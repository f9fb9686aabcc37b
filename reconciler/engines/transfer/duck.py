"""DuckDB reads and writes Arrow by itself."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path
from typing import TypeVar

import duckdb
import pyarrow as pa

from reconciler.engines.database import refusal
from reconciler.engines.duck import DuckDB
from reconciler.engines.files.formulas import FormulaGuard
from reconciler.engines.files.options import Format
from reconciler.engines.files.queries import exact_rows, write_query
from reconciler.engines.files.rows import BATCH_ROWS
from reconciler.engines.transfer.port import Batches, Port
from reconciler.language.sql.portable import portable
from reconciler.model.tables import ColumnSpec
from reconciler.model.work import WorkFailed

T = TypeVar("T")

_BATCH_ROWS = 122_880  # a row group
_BATCH_BYTES = 32 << 20
_CACHE = "64MiB"
_MB_PER_THREAD = 128  # to scan a table into a file
_LIMIT = "SELECT current_setting('memory_limit')"
_VIEW = "reconcile_batch"


class DuckPort(Port):
    database: DuckDB

    def __init__(self, database: DuckDB) -> None:
        super().__init__(database)
        self._reading: DuckDB | None = None

    def read(self, query: str, columns: Sequence[ColumnSpec]) -> Batches:
        values = ", ".join(
            f"#{place}{'' if _arrives_whole(column.type) else '::text'} AS {self.database.name(column.name)}"
            for place, column in enumerate(columns, 1)
        )
        with self.reading(f"SELECT {values} FROM (\n{query}\n)") as reader:
            yield from pa.RecordBatchReader.from_stream(reader)

    @contextmanager
    def reading(self, query: str) -> Iterator[pa.RecordBatchReader]:
        """In DuckDB's own types: lists and structs stay what they are."""
        with self._reading_session() as self._reading, self._querying():
            rows = exact_rows(self._reading.connection.sql(query))
            yield rows.to_arrow_reader(BATCH_ROWS)

    def _reading_session(self) -> AbstractContextManager[DuckDB]:
        return closing(self.database.sibling())

    @contextmanager
    def snapshot(self) -> Iterator[Port]:
        with closing(self.database.sibling()) as database, database.transaction(keep=False):
            yield _SnapshotPort(database)

    def write_file(self, query: str, path: Path, format: Format, guard: FormulaGuard) -> int:
        with self._querying():
            return write_query(self.database.connection, query, path, format, guard)

    def frugally(self, write: Callable[[], T]) -> T:
        """DuckDB would cache all that `write` reads. It is called again, with no cap, if it needs more room."""
        [(threads,)] = self.database.execute("SELECT current_setting('threads')")
        try:
            with self.database.turn.while_alone(self._limited(f"{_MB_PER_THREAD * max(threads, 2)}MB")):
                return write()
        except WorkFailed as failure:
            if "Out of Memory Error" not in failure.message:
                raise
        return write()

    def insert(self, table: str, columns: Sequence[ColumnSpec], batches: Iterable[pa.RecordBatch]) -> None:
        names = self.database.names(column.name for column in columns)
        may_shed = True
        for number, rows in enumerate(_gathered(batches)):
            may_shed = may_shed and (not number or self._shed_cache())
            self._over(rows, f"INSERT INTO {table} ({names}) SELECT * FROM {_VIEW}")

    def columns_for(self, schema: pa.Schema) -> tuple[ColumnSpec, ...]:
        """A decimal that is too wide for DuckDB is text."""
        held = pa.schema(each.with_type(pa.string()) if pa.types.is_decimal256(each.type) else each for each in schema)
        with _refusing():
            types = self.database.connection.from_arrow(held.empty_table()).types
        usable = (str(type).replace('"NULL"', "VARCHAR") for type in types)
        return tuple(map(ColumnSpec, schema.names, usable))

    def _over(self, rows: pa.Table, statement: str) -> None:
        connection = self.database.connection
        with self._querying(), closing(_Stream(rows)) as stream:
            # Given the table itself, DuckDB would load pyarrow.dataset, and pandas if that is there.
            connection.register(_VIEW, stream)
            connection.execute(statement)
            connection.unregister(_VIEW)

    def _shed_cache(self) -> bool:
        """DuckDB caches all that it writes, up to most of the machine's memory. A moment's low limit empties that.

        False if it cannot, as when a key's index needs the room.
        """
        with self.database.turn.lull() as is_quiet:
            if not is_quiet:
                return True
            with self._limited(_CACHE) as is_limited:
                return is_limited

    @contextmanager
    def _limited(self, size: str) -> Iterator[bool]:
        """Whether the memory in use fits."""
        with closing(self.database.connection.cursor()) as session:
            [(before,)] = session.execute(_LIMIT).fetchall()
            try:
                session.execute(f"SET memory_limit = '{size}'")
            except duckdb.OutOfMemoryException:
                yield False
                return
            try:
                yield True
            finally:
                # The limit is shown rounded, so it is set from that only where it was not the default.
                if session.execute("RESET memory_limit").execute(_LIMIT).fetchall() != [(before,)]:
                    session.execute(f"SET memory_limit = '{before}'")

    @contextmanager
    def _querying(self) -> Iterator[None]:
        with self.database.turn.querying(), _refusing():
            yield

    def cancel(self) -> None:
        for session in filter(None, (self._reading, self.database)):
            session.cancel()


class _SnapshotPort(DuckPort):
    def _reading_session(self) -> AbstractContextManager[DuckDB]:
        return nullcontext(self.database)


class _Stream:
    """A transaction keeps each one that it has read until it ends, so each lets go of its rows."""

    def __init__(self, rows: pa.Table) -> None:
        self.__arrow_c_stream__ = rows.__arrow_c_stream__

    def close(self) -> None:
        del self.__arrow_c_stream__


@contextmanager
def embedded(folder: Path) -> Iterator[DuckPort]:
    """An empty database, for the steps that no one source can run. It reaches no file outside its folder."""
    connection = duckdb.connect(folder / "steps.duckdb", config={"memory_limit": "256MB", "threads": 2})
    with closing(DuckDB(connection, folder, "main")) as database:
        database.execute(f"SET allowed_directories = [{database.text(str(folder))}]")
        database.execute("SET enable_external_access = false")
        yield DuckPort(database)


def _arrives_whole(type: str) -> bool:
    """Arrow has no room for the largest HUGEINTs. As text, a UNION or a VARIANT would lose each value's type."""
    if re.search(r"\bUNION\(|\bVARIANT\b", type):
        return True
    return portable(type, "duckdb") is not None and type.upper() != "HUGEINT"


def _gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """In whole row groups, where those are small enough. DuckDB would write ragged ones a second time."""
    held: list[pa.RecordBatch] = []
    for batch in batches:
        held.append(batch)
        if (count := sum(map(len, held))) >= _BATCH_ROWS or sum(each.nbytes for each in held) >= _BATCH_BYTES:
            rows, whole = pa.Table.from_batches(held), count - count % _BATCH_ROWS or count
            yield rows.slice(0, whole)
            held = [each for each in rows.slice(whole).to_batches() if len(each)]
    if held:
        yield pa.Table.from_batches(held)


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        raise refusal(str(error)) from None


PORT = DuckPort
