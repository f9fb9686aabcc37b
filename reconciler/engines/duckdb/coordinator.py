"""Coordinates the sessions that share one open DuckDB file. DuckDB fails the second of two writers; here it waits."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from reconciler.engines.duckdb.catalog import CatalogCache
from reconciler.model.tables import TableName

Execute = Callable[[str], list[tuple[Any, ...]]]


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
