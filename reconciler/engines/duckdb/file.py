"""Opens a DuckDB file, and coordinates the sessions that share it. DuckDB fails a second writer; here it waits."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb

from reconciler.engines.duckdb.catalog import CatalogCache
from reconciler.model.operations import WorkFailed
from reconciler.model.tables import TableName

FOREIGN_HOLDER_SECONDS = 60.0
_MAGIC_BYTES = b"DUCK"  # after a checksum of eight
Execute = Callable[[str], list[tuple[Any, ...]]]


def create_file(path: Path) -> None:
    """Create the file whole or not at all, since DuckDB cannot open one that was cut short. Hold the file's lock."""
    draft = path.with_name(f"{path.name}.reconcile-new")
    draft.unlink(missing_ok=True)
    duckdb.connect(draft).close()
    draft.replace(path)


def open_file(
    path: Path, tell: Callable[[str], None], opener: Callable[[Path], duckdb.DuckDBPyConnection] = duckdb.connect
) -> duckdb.DuckDBPyConnection:
    # Given a CSV or Parquet file, DuckDB would open a database in memory and lose all that is published to it.
    with suppress(FileNotFoundError), path.open("rb") as file:
        if file.read(12)[8:] != _MAGIC_BYTES:
            raise cannot_open(path, "it is not a DuckDB database. Move it away, or correct the connection's `path`.")
    deadline = None
    while True:
        try:
            return opener(path)
        except duckdb.IOException as error:
            if not any(sign in str(error) for sign in ("Could not set lock", "already open")):
                raise
            if deadline is None:
                deadline = time.monotonic() + FOREIGN_HOLDER_SECONDS
                tell(f"Waiting up to {FOREIGN_HOLDER_SECONDS:g} s for another program to close {path}.")
            if time.monotonic() > deadline:
                raise cannot_open(path, f"another program has it open. Close that, and try again. {error}") from None
            time.sleep(0.1)


def cannot_open(path: Path, why: str) -> WorkFailed:
    return WorkFailed("connection", f"Cannot open {path}: {why}", "conditions")


class SessionCoordinator:
    def __init__(self, execute: Execute) -> None:
        self._execute = execute
        self.catalog = CatalogCache(lambda statement: self._execute(statement))
        self._structure = threading.RLock()
        self._tables: dict[TableName, threading.Lock] = {}
        self._counting = threading.Lock()
        self._querying = 0
        self._alone: dict[int, ExitStack] = {}  # the thread in `while_alone`, with what it has set

    @contextmanager
    def querying(self) -> Iterator[None]:
        with self._counting:
            self._join()
            self._querying += 1
        try:
            yield
        finally:
            with self._counting:
                self._querying -= 1

    @contextmanager
    def paused_queries(self) -> Iterator[bool]:
        """Yield whether no session is running a query. No session starts one until the block ends."""
        with self._counting:
            yield not self._querying

    @contextmanager
    def while_alone(self, setting: AbstractContextManager[object]) -> Iterator[None]:
        """Apply a setting of the whole database, until the block ends or another thread starts a query."""
        with self._counting:
            self._join()
            if not self._querying:
                self._alone.setdefault(threading.get_ident(), ExitStack()).enter_context(setting)
        try:
            yield
        finally:
            with self._counting:
                self._alone.pop(threading.get_ident(), ExitStack()).close()

    def _join(self) -> None:
        if self._alone and threading.get_ident() not in self._alone:
            self._alone.popitem()[1].close()

    @contextmanager
    def catalog_access(self, execute: Execute) -> Iterator[None]:
        """Let one session at a time read or change the catalog. Its `execute` does the reading meanwhile."""
        with self._structure:
            self._execute = execute
            yield

    def lock_on(self, table: TableName) -> threading.Lock:
        return self._tables.setdefault(table, threading.Lock())
