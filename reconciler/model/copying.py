"""Moving rows between connections, as values. Names are as in this environment, and SQL has its values put in.

A step runs in the database that all its rows come from, and is written in that dialect. Where they come from files,
or from several connections, it runs in an embedded DuckDB.
"""

from typing import Any, Literal

from msgspec import Struct

from reconciler.model.tables import ColumnSpec, TableName
from reconciler.model.work import DataTest, EnsureTable, WorkFailed


class ReadQuery(Struct, frozen=True):
    connection: str
    query: str
    label: str  # for messages: its table, or else its step


class ReadTables(Struct, frozen=True):
    """All tables of a schema whose names match a glob when it runs, one after another, by column name."""

    connection: str
    schema: str
    pattern: str
    queries: dict[str, str] = {}  # by table name, where `select *` will not do: these have row filters
    excluded: tuple[str, ...] = ()  # table names


class ReadFiles(Struct, frozen=True):
    connection: str
    path: str  # a glob under the store's base
    format: dict[str, Any] = {}  # over the connection's preset
    columns: tuple[ColumnSpec, ...] = ()  # with DuckDB's types; none means those that the first file has


class Filter(Struct, frozen=True):
    of: tuple[str]
    condition: str


class Derive(Struct, frozen=True):
    """Add columns, or replace them. Each expression sees the step before."""

    of: tuple[str]
    columns: dict[str, str]


class Select(Struct, frozen=True):
    of: tuple[str]
    columns: tuple[str, ...]


class Join(Struct, frozen=True):
    """A column whose name an earlier side has too is named STEP_COLUMN."""

    of: tuple[str, ...]
    type: Literal["inner", "left", "right", "full"] = "inner"
    using: tuple[str, ...] = ()
    on: str = ""  # in place of `using`, for two steps, which it knows by their names


class Union(Struct, frozen=True):
    """By column name."""

    of: tuple[str, ...]
    distinct: bool = False


Read = ReadQuery | ReadTables | ReadFiles
Transform = Filter | Derive | Select | Join | Union
Step = Read | Transform


class WriteTable(Struct, frozen=True):
    """As a RunSql fills its target."""

    of: str
    connection: str
    table: TableName
    mode: Literal["table", "append", "partition", "merge"] = "table"
    key: tuple[str, ...] = ()
    tests: tuple[DataTest, ...] = ()
    allow_empty: bool = False  # no rows at all may replace some


class WriteFile(Struct, frozen=True):
    of: str
    connection: str
    path: str
    format: dict[str, Any] = {}
    allow_empty: bool = False


def nothing_to_write(target: str) -> WorkFailed:
    message = f"The input has no rows, and would replace those of {target}, which stay."
    return WorkFailed("empty-input", f"{message} If no rows is a valid result, set `allow_empty: true`.")


Write = WriteTable | WriteFile

REJECT_COLUMNS = ("rejected_at", "output", "place", "cause", "content")


class Rejects(Struct, frozen=True):
    connection: str
    table: TableName


class Copy(Struct, frozen=True):
    """Each output reads its inputs anew, in order, and is atomic by itself."""

    steps: dict[str, Step]  # by name, each after those that it takes
    outputs: tuple[Write, ...]
    max_errors: int = 0  # bad rows that one output may leave out
    rejects: Rejects | None = None  # where those go

    def tables(self) -> list[tuple[str, TableName]]:
        """Those that it writes, each with its connection."""
        ends = [*self.outputs, self.rejects]
        return [(end.connection, end.table) for end in ends if isinstance(end, WriteTable | Rejects)]

    def connections(self) -> list[str]:
        ends = [*self.steps.values(), *self.outputs, self.rejects]
        return sorted({end.connection for end in ends if isinstance(end, Read | Write | Rejects)})


class PrepareCopy(Struct, frozen=True):
    """Publishing a Copy: its sources must accept its steps, and they give its tables their shapes."""

    copy: Copy
    owned: tuple[EnsureTable, ...] = ()  # an output's lists only columns of a set type; others must take its rows
