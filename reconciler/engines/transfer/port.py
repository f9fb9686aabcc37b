"""What a database supplies, so that rows can be copied from it and to it."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Sequence
from contextlib import AbstractContextManager

import pyarrow as pa

from reconciler.engines.database import Database
from reconciler.engines.extras import MODULE_OF_DIALECT, module_of_extra
from reconciler.engines.protocol import Engine
from reconciler.engines.sql_engine import SqlEngine
from reconciler.model.tables import ColumnSpec
from reconciler.model.work import WorkFailed

Batches = Generator[pa.RecordBatch, None, None]


class Port(ABC):
    def __init__(self, database: Database) -> None:
        self.database = database
        self.dialect = database.dialect

    def describe(self, query: str) -> tuple[ColumnSpec, ...]:
        return self.database.describe(query)

    def tables(self, schema: str) -> list[str]:
        """And views."""
        where = f"table_schema = {self.database.text(schema)}"
        if self.database.catalog:
            where += f" AND table_catalog = {self.database.text(self.database.catalog)}"
        rows = self.database.execute(f"SELECT concat(table_name) FROM information_schema.tables WHERE {where}")
        return sorted(name for (name,) in rows)

    @abstractmethod
    def read(self, query: str, columns: Sequence[ColumnSpec]) -> Batches:
        """On a connection of its own, so the session may write meanwhile. `columns` are what `describe` gave.

        No value is changed on the way: one that has no sure Arrow type comes as text, for `fitted` to judge.
        """

    @abstractmethod
    def snapshot(self) -> AbstractContextManager["Port"]:
        """A port on a session of its own, all of whose queries and reads see the database as of one moment."""

    @abstractmethod
    def insert(self, table: str, columns: Sequence[ColumnSpec], batches: Iterable[pa.RecordBatch]) -> None:
        """In the session's transaction. `table` is SQL, and the batches have been `fitted` to `columns`."""

    @abstractmethod
    def cancel(self) -> None:
        """From another thread, stop a `read`. Never fails."""


def port_of(engine: Engine) -> Port:
    if not isinstance(engine, SqlEngine) or (dialect := engine.database.dialect) not in MODULE_OF_DIALECT:
        message = f"Rows can be copied only from and to {', '.join(MODULE_OF_DIALECT)}."
        raise WorkFailed("missing-engine", message, "conditions")
    port: Port = module_of_extra(f"{__package__}.{MODULE_OF_DIALECT[dialect]}", dialect, "engine").PORT(engine.database)
    return port
