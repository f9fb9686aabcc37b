"""A run's whole effect on a table as one value, for a database in which no transaction spans two statements."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from reconciler.engines.base.database import Database
from reconciler.model.tables import ColumnSpec, TableName

_MARK = "reconcile_is_matched"


class Upsert(NamedTuple):
    """Rows that update some columns of the old rows that they match, and are inserted where they match none.

    It may be sent again after a kill, and must then change nothing more.
    """

    rows: str  # a query
    match: str  # the join of an old row, called `stored`, with one of those, called `given`
    updated: Sequence[str]
    inserted: Sequence[str]  # the other columns get their defaults
    inserts_if: str = ""  # a condition on `given`


class RowChange(NamedTuple):
    """Delete some of a table's rows, and insert others. Its queries read the table as it was before."""

    columns: Sequence[str]  # the others get their defaults
    rows: str  # a query that gives those columns, in that order
    replaces: Literal["all", "keys", "nothing"]  # with `keys`, the old rows that have the key of a new one
    key: Sequence[str] = ()  # the columns by which the table can be replaced in parts, if it has any
    condition: str = ""  # the old rows that meet it are deleted too
    prepared: TableName | None = None  # a table from `temporary_table_like` that holds `rows`, and is used up
    copies_values: bool = False  # `rows` has values of the old rows that it replaces
    upsert: Upsert | None = None  # the same change without that copy, for a database that has MERGE


class ChangesRowsAside(Database):
    """A database whose transactions prepare each change beside its table, and make it when they commit."""

    @abstractmethod
    def change_rows(self, table: TableName, change: RowChange) -> None:
        """Make a change with the commit. Until then, `select` sees the table as it will be."""

    @abstractmethod
    def empty_successor(self, table: TableName) -> TableName:
        """Return an empty table like this one. The rows that are put there replace this one's with the commit."""

    @abstractmethod
    def temporary_table_like(self, name: str, table: TableName) -> TableName:
        """Create an empty table like this one, which `temporary_name` gives until the transaction ends."""

    def default_sql(self, column: ColumnSpec) -> str:
        return self.cast_sql(column.default or "NULL", column.type)

    def key_match(self, rows: str, key: Sequence[str]) -> Callable[[str, str], str]:
        """Return what writes the join of two aliases on a key. NULL matches NULL, if the table `rows` has one there."""
        names = list(map(self.name, key))
        [counts] = self.execute(f"SELECT {', '.join(f'count(*) - count({name})' for name in names)} FROM {rows}")

        def match(left: str, right: str) -> str:
            pairs = zip(names, counts, strict=True)
            return " AND ".join(self.same_key_sql(f"{left}.{name}", f"{right}.{name}", bool(n)) for name, n in pairs)

        return match


def marked_sql(source: str) -> str:
    """Return a subquery of all the rows that follow FROM, for an outer join that `is_matched_sql` asks about."""
    return f"(SELECT *, 1 AS {_MARK} FROM {source})"


def is_matched_sql(alias: str) -> str:
    """Return the condition that an outer join found a row. Some databases give 0 in place of NULL where it did not."""
    return f"coalesce({alias}.{_MARK}, 0) = 1"


def unless_sql(condition: str) -> str:
    """Return the condition on the rows that a DELETE with this condition would leave."""
    return f"CASE WHEN {condition} THEN 1 ELSE 0 END = 0"
