"""What a SQL database supplies, so that publishing and running can be the same on all of them."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import datetime
from typing import Any, ClassVar, Literal, NamedTuple

from reconciler.engines.privileges import TablesUsed
from reconciler.engines.shapes import OWN_PREFIX, Alteration, Shape, StoredIndex
from reconciler.language.sql import quote_name, quote_table, quote_text, type_family
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.model.work import WorkFailed

Kind = Literal["table", "view"]
Grant = tuple[str, str]  # a privilege in upper case, and a role
Row = Sequence[str | None]

OWN_SCHEMA = "_reconcile"
_ROWS_PER_INSERT = 500


class Reference(NamedTuple):
    """A foreign key, as the table that it references sees it."""

    name: str
    table: TableName  # the referencing one
    columns: tuple[str, ...]
    key: tuple[str, ...]  # the columns that are referenced
    cascades: bool  # a DELETE would delete or change the referencing rows


class Database(ABC):
    """One connection. Names that it is given have been through `resolve`; a refusal is a WorkFailed."""

    dialect: ClassVar[str]
    key_type: ClassVar[str] = "text"  # for the reconciler's own tables
    text_type: ClassVar[str] = "text"
    cast_text_type: ClassVar[str] = "text"
    identity_sql: ClassVar[str]  # a query of one row that tells this database from any other

    widest_number_type: ClassVar[str] = "double precision"
    fraction_type: ClassVar[str] = "decimal(38, 9)"  # for a column that is computed from a numeric parameter

    has_roles: ClassVar[bool] = True

    default_schema: str
    catalog: str
    tell: Callable[[str], None] = staticmethod(lambda _: None)  # reports waiting

    # Statements and transactions

    @abstractmethod
    def execute(self, statement: str) -> list[tuple[Any, ...]]:
        """Run one statement, never several, and give its rows."""

    def select(self, query: str) -> list[tuple[Any, ...]]:
        """The rows of a query that may read what this transaction has created or altered."""
        return self.execute(query)

    @contextmanager
    def transaction(self, keep: bool = True) -> Iterator[None]:
        """For changes of rows."""
        self.execute("BEGIN")
        try:
            yield
            self.execute("COMMIT" if keep else "ROLLBACK")
        except BaseException:
            self.roll_back()
            raise

    @abstractmethod
    def roll_back(self) -> None:
        """End the open transaction, if the connection still has one. Never fails."""

    def publishing(self, keep: bool = True) -> AbstractContextManager[None]:
        """For changes of structure: under the publishing lock, and all or nothing."""
        return self.transaction(keep)

    def with_short_lock_waits(self) -> AbstractContextManager[None]:
        """Within it, DDL whose table is in use raises LockTimeout after a moment. `publishing` includes this."""
        return nullcontext()

    def lock_holders(self, tables: Sequence[TableName]) -> list[str]:
        """The other sessions that may be holding these tables, in words."""
        return []

    def in_time_zone(self, zone: str) -> AbstractContextManager[None]:
        """Around whole transactions. Outside it, a session is in UTC."""
        if zone != "UTC":
            raise WorkFailed("time-zone", f"The {self.dialect} engine runs SQL only in UTC, and `timezone` is {zone}.")
        return nullcontext()

    @abstractmethod
    def filling(self, table: TableName) -> AbstractContextManager[None]:
        """A transaction during which no other run writes to the table."""

    @abstractmethod
    def keep_runs_off(self, table: TableName) -> None:
        """Wait for the run that is filling a table, and admit no other until `publishing` ends."""

    @abstractmethod
    def cancel(self) -> None:
        """From another thread. Never fails."""

    @abstractmethod
    def script(self, script: str) -> AbstractContextManager[None]:
        """Run statements on a connection of their own. The block sees their effects, and undoes them by raising."""

    @abstractmethod
    def parse(self, script: str) -> None:
        """Fail on a syntax error, and run nothing."""

    # Looking

    @abstractmethod
    def kind(self, table: TableName) -> Kind | None: ...

    @abstractmethod
    def has_state(self, table: TableName) -> bool:
        """Whether this table of the reconciler's own exists. Every run asks, so it must be cheap."""

    @abstractmethod
    def columns(self, table: TableName) -> tuple[ColumnSpec, ...]:
        """Of a table or view that exists."""

    @abstractmethod
    def shape(self, table: TableName) -> Shape: ...

    @abstractmethod
    def describe(self, query: str) -> tuple[ColumnSpec, ...]:
        """The names and types that a query gives, without running it."""

    def bound_columns(self, query: str) -> tuple[ColumnSpec, ...]:
        """As `describe`, in the quickest way: every run asks. On DuckDB, a refusal leaves the transaction open."""
        return self.describe(query)

    def describe_if_valid(self, query: str) -> tuple[ColumnSpec, ...] | None:
        """As `describe`, but a refusal gives None, and the transaction goes on."""
        try:
            return self.bound_columns(query)
        except WorkFailed as failure:
            if failure.code != "database-error" or isinstance(failure, Mishap):
                raise
        return None

    def stored_query(self, view: TableName) -> str | None:
        """A view's query in the database's own spelling. None where replacing a view holds no reader up."""
        return None

    def references_to(self, table: TableName) -> list[Reference]:
        return []

    def stored_types(self, types: Sequence[str]) -> Sequence[str]:
        """Each type as `columns` would report it."""
        casts = ", ".join(f"CAST(NULL AS {type}) AS c{number}" for number, type in enumerate(types))
        return [column.type for column in self.describe(f"SELECT {casts}")]

    def check_insert(self, table: TableName, columns: Sequence[str], query: str) -> None:
        self.execute(f"EXPLAIN INSERT INTO {self.table(table)} ({self.names(columns)}) {query}\n")

    def missing_privileges(self, used: TablesUsed) -> list[str] | None:
        """The statements that would grant what the login lacks, or None if this database cannot tell."""
        return None

    def default_time_zone(self, instants: Sequence[datetime]) -> tuple[str, list[datetime]] | None:
        """The zone that a new session is in, and its clock at some instants of UTC. None where each client decides."""
        return None

    # Changing

    def create_schema(self, table: TableName) -> None:
        schema = ".".join(self.name(part) for part in (table.catalog, table.schema) if part)
        self.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")

    def create_table(self, table: TableName, shape: Shape) -> None:
        self.create_schema(table)
        for statement in self.create_table_sql(table, shape):
            self.execute(statement)

    @abstractmethod
    def put_view(self, view: TableName, query: str) -> None:
        """Create or replace it, with its schema if need be. What was granted on it and built on it stays."""

    @abstractmethod
    def drop(self, table: TableName, kind: Kind) -> None: ...

    @abstractmethod
    def move(self, table: TableName, to: TableName, kind: Kind) -> None: ...

    @abstractmethod
    def alter(self, table: TableName, change: Alteration) -> None: ...

    def apply_collations(self, table: TableName, columns: Sequence[ColumnSpec]) -> None:  # noqa: B027
        """Give the columns of an existing table the collations that `as_key` chose for them."""

    def replacing(self, table: TableName) -> AbstractContextManager[None]:
        """Around dropping something and creating another of its name, so that the views that read it survive."""
        return nullcontext()

    def delete_without_cascading(self, statement: str) -> None:
        """For a table to which `references_to` has found no foreign key."""
        self.execute(statement)

    def replace_rows(self, table: TableName, columns: Sequence[str], rows: Sequence[Row]) -> None:
        for statement in self.replace_rows_sql(table, columns, rows):
            self.execute(statement)

    def replace_rows_sql(self, table: TableName, columns: Sequence[str], rows: Sequence[Row]) -> Iterator[str]:
        yield f"DELETE FROM {self.table(table)}"
        for start in range(0, len(rows), _ROWS_PER_INSERT):
            values = ", ".join(f"({self.texts(row)})" for row in rows[start : start + _ROWS_PER_INSERT])
            yield f"INSERT INTO {self.table(table)} ({self.names(columns)}) VALUES {values}"

    @contextmanager
    def temporary_table(self, name: str, definition: str) -> Iterator[None]:
        """For use in a transaction, which takes the table away if the block fails."""
        self.execute(f"CREATE TEMPORARY TABLE {name} {definition}")
        yield
        self.execute(f"DROP TABLE {name}")

    def record(self, statement: str) -> None:
        """Change the reconciler's own tables, together with the other effects of `publishing`."""
        self.execute(statement)

    @abstractmethod
    def grants(self, table: TableName) -> set[Grant]: ...

    @abstractmethod
    def change_grants(self, table: TableName, revoke: set[Grant], grant: set[Grant]) -> None:
        """Revoking what a role does not have is no failure."""

    def create_state(self, table: TableName, columns: str) -> None:
        self.create_schema(table)
        self.execute(f"CREATE TABLE IF NOT EXISTS {self.table(table)} ({columns})")

    # Names and SQL text

    def fold(self, name: str) -> str:
        """Column names that fold to the same text are the same column."""
        return name

    def resolve(self, table: TableName) -> TableName:
        """The one spelling of a table's name."""
        catalog = "" if table.catalog == self.catalog else table.catalog
        return TableName(table.schema or self.default_schema, table.name, catalog)

    def identity(self, table: TableName) -> TableName:
        """The same for all names of one table."""
        return self.resolve(table)

    def name(self, name: str) -> str:
        return quote_name(name, self.dialect)

    def names(self, names: Iterable[str]) -> str:
        return ", ".join(map(self.name, names))

    def table(self, table: TableName) -> str:
        return quote_table(table, self.dialect)

    def text(self, text: str | None) -> str:
        return "NULL" if text is None else quote_text(text, self.dialect)

    def texts(self, texts: Iterable[str | None]) -> str:
        return ", ".join(map(self.text, texts))

    def hash_sql(self, text: str) -> str:
        """An expression for a hash of a text, as 32 hexadecimal digits."""
        return f"md5({text})"

    def exact_text_sql(self, value: str) -> str:
        """An expression for a value as a string that differs wherever the values do."""
        return f"CAST({value} AS {self.cast_text_type})"

    def assigned_sql(self, value: str, given: ColumnSpec, stored: ColumnSpec) -> str:
        """What to insert into the column `stored`, for a value of the column `given`."""
        return value

    def differs_sql(self, given: str, given_type: str, stored: str, stored_type: str) -> str:
        """The condition that a value changed when it was assigned to a column. Empty if the database refuses that."""
        was, now = type_family(given_type, self.dialect), type_family(stored_type, self.dialect)
        if now == "text" or "json" in stored_type.lower():
            return ""
        if was != "text":
            return f"{given} IS DISTINCT FROM CAST({stored} AS {given_type})"
        # Text has many spellings of one value, so both sides are read as the widest type of their kind.
        is_time = stored_type.lower().startswith(("date", "timestamp"))
        is_exact = now == "number" and not stored_type.lower().startswith(("real", "float", "double"))
        widest = "timestamptz" if is_time else self.widest_number_type if is_exact else ""
        return widest and f"CAST({given} AS {widest}) <> CAST({stored} AS {widest})"

    def as_key(self, column: ColumnSpec, is_primary: bool) -> ColumnSpec:
        """The column, with a type under which a primary key or a unique index tells all different values apart."""
        return column

    def key_terms(self, value: str) -> list[str]:
        """The expressions to compare or group by, so that only identical values of a key column count as equal."""
        return [value]

    def same_key_sql(self, left: str, right: str, has_null: bool = False) -> str:
        """The condition that two values of a key column are identical, whatever the column's collation."""
        pairs = zip(self.key_terms(left), self.key_terms(right), strict=True)
        return " AND ".join(self.same_or_null_sql(*pair) if has_null else " = ".join(pair) for pair in pairs)

    def group_by_key_sql(self, key: Sequence[str]) -> str:
        """What follows GROUP BY, for one group per key, whatever the columns' collations."""
        return ", ".join(term for name in key for term in self.key_terms(self.name(name)))

    def same_or_null_sql(self, left: str, right: str) -> str:
        return f"{left} IS NOT DISTINCT FROM {right}"

    def delete_sql(self, target: str, source: str, key: Sequence[str], match: str) -> str:
        return f"DELETE FROM {target} WHERE EXISTS (SELECT 1 FROM {source} WHERE {match})"

    def update_sql(self, target: str, source: str, columns: Sequence[str], match: str) -> str:
        assignments = ", ".join(f"{name} = {source}.{name}" for name in map(self.name, columns))
        return f"UPDATE {target} SET {assignments} FROM {source} WHERE {match}"

    def column_sql(self, column: ColumnSpec) -> str:
        default = "" if column.default is None else f" DEFAULT ({column.default})"
        return f"{self.name(column.name)} {column.type}{'' if column.nullable else ' NOT NULL'}{default}"

    def create_table_sql(self, table: TableName, shape: Shape) -> list[str]:
        create = f"CREATE TABLE {self.table(table)} ({', '.join(self.structure_sql(shape))})"
        return [create, *(self.index_sql(table, index) for index in shape.indexes)]

    def structure_sql(self, shape: Shape) -> list[str]:
        """What goes between the brackets of CREATE TABLE."""
        key = [f"PRIMARY KEY ({self.names(shape.primary_key)})"] if shape.primary_key else []
        return [*map(self.column_sql, shape.columns), *key]

    def index_sql(self, table: TableName, index: StoredIndex) -> str:
        kind = "UNIQUE INDEX" if index.unique else "INDEX"
        return f"CREATE {kind} {self.name(index.name)} ON {self.table(table)} ({self.names(index.columns)})"


def spare_name() -> str:
    """For an index, or for something that is set aside: it clashes with no other name."""
    return OWN_PREFIX + secrets.token_hex(6)


class Mishap(WorkFailed):
    """A refusal that says nothing about the statement: a time-out, a deadlock or a full disk."""


class LockTimeout(Mishap):
    """Another session holds a table, and the statement has given up waiting for it."""


def refusal(message: str) -> WorkFailed:
    return WorkFailed("database-error", message)


@contextmanager
def binding(subject: str = "the SQL") -> Iterator[None]:
    """What the database refuses in this block is a condition that does not hold."""
    try:
        yield
    except WorkFailed as failure:
        if failure.code != "database-error" or isinstance(failure, LockTimeout):
            raise
        message = f"The database does not accept {subject}: {failure.message}"
        raise WorkFailed("invalid-sql", message, "conditions") from None
