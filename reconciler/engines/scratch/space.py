"""What a database supplies for a rehearsal."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import count
from typing import Any

from reconciler.engines.database import Database
from reconciler.engines.load_modes import move_staged_rows
from reconciler.engines.shapes import Shape
from reconciler.engines.staging import Pair, staged_query
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.model.work import RunSql

PREFIX = "_reconcile_rehearsal_"


class NotRehearsed(Exception):
    """The work is of a sort that a rehearsal does not run. The message says why."""


class Scratch(ABC):
    """One session. An unreviewed query is only ever bound, by `describe`, or run where the database lets none write."""

    def __init__(self, database: Database, schema: TableName) -> None:
        self.database = database
        self._schema = schema
        self._numbers = count(1)

    @abstractmethod
    def refuse_calls(self, query: str, calls: Collection[str]) -> None:
        """Raises NotRehearsed for a function that may have an effect, or read anything but its arguments."""

    @abstractmethod
    def describe(self, query: str) -> tuple[ColumnSpec, ...]:
        """It reads no row, so its errors quote none."""

    @abstractmethod
    def read_only(self) -> AbstractContextManager[None]:
        """Within it, the database refuses to write to any table but a temporary one."""

    def attempt(self) -> AbstractContextManager[None]:
        """After a refusal within it, the session is still of use."""
        return nullcontext()

    def ask(self, query: str) -> list[tuple[Any, ...]]:
        with self.read_only():
            return self.database.execute(query)

    def new_table(self, columns: Sequence[ColumnSpec]) -> TableName:
        table = self._new_name()
        structure = ", ".join(self.database.structure_sql(Shape(tuple(columns))))
        self.database.execute(self._create_sql(table, structure))
        return table

    def fill(self, table: TableName, work: RunSql, pairs: Sequence[Pair]) -> None:
        """As a run would."""
        with staged_query(self.database, table, work.query, pairs, self.ask):
            move_staged_rows(self.database, table, work, [pair.stored.name for pair in pairs])

    def in_time_zone(self, zone: str) -> AbstractContextManager[None]:
        return self.database.in_time_zone(zone)

    def columns_in_prod(self, table: TableName) -> tuple[ColumnSpec, ...] | None:
        return self.database.columns(table) if self.database.kind(table) else None

    def converted_sql(self, column: ColumnSpec, to: ColumnSpec) -> str:
        name = self.database.name(column.name)
        return name if column.type == to.type else f"CAST({name} AS {to.type})"

    def text_sql(self, value: str, type: str) -> str:
        return f"CAST({value} AS {self.database.cast_text_type})"

    @abstractmethod
    def float_sql(self, value: str) -> str:
        """As text of 12 digits, since the order in which a sum is taken decides the last ones."""

    def cancel(self) -> None:
        self.database.cancel()

    def _new_name(self) -> TableName:
        return self._schema._replace(name=f"{PREFIX}{next(self._numbers)}")

    def _create_sql(self, table: TableName, structure: str) -> str:
        return f"CREATE TEMPORARY TABLE {self.database.name(table.name)} ({structure})"


def refuse_functions(names: Collection[str]) -> None:
    if names:
        raise NotRehearsed(f"it calls {', '.join(sorted(names))}, which may have effects or reach beyond its tables")
