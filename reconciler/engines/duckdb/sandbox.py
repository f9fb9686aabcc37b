"""Sandboxes on DuckDB: a file each, with prod's file attached read-only.

Any number of readers may have prod attached, and a run cannot open it until all have let go. So a reader lets go
whenever a run waits: at once between two queries, and after a few seconds within one, which it then begins again.
"""

import os
import re
import secrets
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import duckdb

from reconciler.connections import read_settings
from reconciler.engines.base.locks import is_locked, queued_lock
from reconciler.engines.base.sandbox import RECORDS, SandboxSpace, sandbox_names
from reconciler.engines.base.scratch import PREFIX, NotRehearsed, refuse_functions
from reconciler.engines.duckdb.database import DuckDB
from reconciler.engines.duckdb.file import cannot_open, create_file, open_file
from reconciler.engines.duckdb.scratch import TABLE_FUNCTIONS, DuckScratch
from reconciler.model.objects import short_hash
from reconciler.model.operations import WorkFailed
from reconciler.model.sandboxes import SANDBOX_PREFIX, SandboxHeader
from reconciler.model.tables import ColumnSpec, TableName

T = TypeVar("T")
_PATIENCE_SECONDS = 3.0
_WATCH_SECONDS = 0.1
_MOST_ATTEMPTS = 3
_CATALOG = "reconcile_sandbox"
_FILE_READERS = re.compile(r"read_(csv|json|ndjson|parquet)(_auto)?|parquet_scan|glob")


@contextmanager
def connect(
    settings: Mapping[str, Any], root: Path, tell: Callable[[str], None], folder: Path
) -> Iterator[SandboxSpace]:
    given = read_settings(settings, ("path", "default_schema"), root)
    prod = (root / given.required("path")).resolve()
    folder = folder / short_hash(os.path.relpath(prod, root) if prod.is_relative_to(root) else str(prod))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as stack:
        spill = stack.enter_context(TemporaryDirectory(dir=folder, prefix="spill-"))
        connection = duckdb.connect(f":memory:reconcile_{secrets.token_hex(6)}", config={"temp_directory": spill})
        database = DuckDB(stack.enter_context(closing(connection)), root, given.values.get("default_schema", "main"))
        database.tell = tell
        yield stack.enter_context(closing(_DuckSandbox(database, prod, folder)))


class _DuckSandbox(SandboxSpace, DuckScratch):
    database: DuckDB
    may_read_files = True

    def __init__(self, database: DuckDB, prod: Path, folder: Path) -> None:
        super().__init__(database, TableName("main", PREFIX, "temp"))
        self._prod, self._folder, self._memory = prod, folder, database.catalog
        self._prod_catalog = ""  # while it is attached
        self._own = ExitStack()  # holds the open sandbox's file
        self._in_use = threading.Lock()  # held while a query may read prod
        self._interrupting = threading.Lock()  # keeps an interrupt from reaching a statement after the work
        self._is_working = self._was_cut_short = False
        self._closing = threading.Event()
        self._cursor = database.connection.cursor()  # the watcher's
        self._watcher = threading.Thread(target=self._give_way, daemon=True)
        self._watcher.start()

    def close(self) -> None:
        self._closing.set()
        self._watcher.join()
        self._cursor.close()
        self._own.close()

    # Prod

    def in_turn(self, work: Callable[[], T]) -> T:
        for _ in range(_MOST_ATTEMPTS):
            with self._in_use:
                self._was_cut_short = False
                if self._prod_catalog and is_locked(self._prod):
                    self._detach_prod()
                self._attach_prod()
                self._is_working = True
                try:
                    answer = work()
                    if not self._was_cut_short:  # or a part that may fail has perhaps failed only for that
                        return answer
                except (WorkFailed, NotRehearsed):
                    if not self._was_cut_short:
                        raise
                finally:
                    with self._interrupting:
                        self._is_working = False
                    self.database.roll_back()
                    self._use(self._memory, "main")
            self.database.tell(f"A run is waiting for {self._prod}, and goes first.")
        message = (
            f"Runs needed {self._prod} {_MOST_ATTEMPTS} times before this query had ended. Try when it is quieter."
        )
        raise WorkFailed("prod-busy", message)

    def _attach_prod(self) -> None:
        database, prod = self.database, self._prod

        def attached(path: Path) -> duckdb.DuckDBPyConnection:
            return database.connection.execute(f"ATTACH {database.text(str(path))} (TYPE duckdb, READ_ONLY)")

        if not self._prod_catalog and prod.exists():
            try:
                with queued_lock(prod, database.tell):
                    open_file(prod, database.tell, attached)
            except (OSError, duckdb.Error) as error:
                raise cannot_open(prod, f"{error}. Check who may read it, and write beside it.") from None
            [(self._prod_catalog,)] = database.execute("SELECT database_name FROM duckdb_databases() WHERE readonly")
        if self._prod_catalog:
            database.catalog = self._prod_catalog
            self._use(self._prod_catalog, "main")
            with suppress(WorkFailed):  # the schema may be yet to come
                self._use(self._prod_catalog, database.default_schema)

    def _use(self, catalog: str, schema: str) -> None:
        self.database.execute(f"USE {self.database.name(catalog)}.{self.database.name(schema)}")

    def _detach_prod(self) -> None:
        self._cursor.execute(f"DETACH {self.database.name(self._prod_catalog)}")
        self._prod_catalog = ""

    def _give_way(self) -> None:
        free_at = time.monotonic()
        while not self._closing.wait(_WATCH_SECONDS):
            if not (self._prod_catalog and is_locked(self._prod)):
                free_at = time.monotonic()
            elif self._in_use.acquire(blocking=False):
                if self._prod_catalog:
                    self._detach_prod()
                self._in_use.release()
            elif time.monotonic() - free_at > _PATIENCE_SECONDS:
                with self._interrupting:
                    if self._is_working:
                        self._was_cut_short = True
                        self.database.cancel()

    def columns_in_prod(self, table: TableName) -> tuple[ColumnSpec, ...] | None:
        """Ask about the one table, since listing the catalog takes longer than many a query."""
        try:
            return self.database.columns(table) if self._prod_catalog or table.catalog else None
        except WorkFailed as failure:
            if not failure.message.startswith(("Catalog Error", "Binder Error")):
                raise
        return None

    def refuse_calls(self, query: str, calls: Collection[str]) -> None:
        """One's own SQL may read data files and call macros. Neither can write, with prod attached read-only."""
        functions, table_functions = self._calls_in(query)
        others = {name for name in table_functions - TABLE_FUNCTIONS if not _FILE_READERS.fullmatch(name)}
        unsafe = {name for name in functions | others if self._unsafe.get(name, name in others)}
        refuse_functions(unsafe)

    def may_read_more(self, query: str, calls: Collection[str]) -> bool:
        return any(self._unsafe.get(name) is False for names in self._calls_in(query) for name in names)

    def validate(self, query: str) -> None:
        self.database.bound_columns(query)

    # The sandbox's file

    def _file(self, name: str) -> Path:
        return self._folder / f"{SANDBOX_PREFIX}{name}.duckdb"

    def location(self, name: str) -> str:
        return str(self._file(name))

    def names(self) -> list[str]:
        return sandbox_names(file.stem for file in self._folder.glob("*.duckdb"))

    def is_in_use(self, name: str) -> bool:
        return is_locked(self._file(name))

    def _records(self, name: str) -> TableName:
        return TableName("main", RECORDS, _CATALOG)

    def place_of(self, table: TableName) -> TableName:
        return table._replace(catalog=_CATALOG)

    def open(self, name: str) -> SandboxHeader | None:
        self._own.close()
        self.header = None
        if self._file(name).exists():
            self._attach(name)
        return super().open(name) if self.columns_in_prod(self._records(name)) else None

    def _attach(self, name: str) -> None:
        database, file = self.database, self._file(name)
        self._own.enter_context(queued_lock(file, database.tell))
        if not file.exists():
            create_file(file)
            file.chmod(0o600)
        database.execute(f"ATTACH {database.text(str(file))} AS {_CATALOG} (TYPE duckdb)")
        self._own.callback(database.execute, f"DETACH {_CATALOG}")

    def create(self, name: str, owner: str) -> None:
        self._own.close()
        self._attach(name)
        super().create(name, owner)

    def _create_home(self, name: str) -> None:
        """The file is there already."""

    def prepare_for(self, table: TableName) -> None:
        self.database.execute(f"CREATE SCHEMA IF NOT EXISTS {_CATALOG}.{self.database.name(table.schema)}")

    def _all_tables(self) -> list[TableName]:
        found = f"SELECT schema_name, table_name FROM duckdb_tables() WHERE database_name = '{_CATALOG}'"
        return [TableName(schema, name, _CATALOG) for schema, name in self.database.execute(found)]

    def drop(self) -> None:
        file, self.header = self._file(self._open.name), None
        self._own.close()
        with queued_lock(file, self.database.tell):
            for each in (file.with_name(f"{file.name}.wal"), file):
                each.unlink(missing_ok=True)
