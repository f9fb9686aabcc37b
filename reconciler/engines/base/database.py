"""The base class of a SQL database. The shared code for publishing and running is written against it."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import datetime
from typing import Any, ClassVar, Literal, NamedTuple

from msgspec.structs import replace

from reconciler.engines.base.build_batch import BuildBatch
from reconciler.engines.base.protocol import Capabilities
from reconciler.engines.base.sql_writer import Row, SqlWriter
from reconciler.engines.base.state_store import SqlStateStore, StateStore
from reconciler.engines.base.table_schema import (
    OWN_PREFIX,
    Constraints,
    SchemaChange,
    TableSchema,
    names_of,
)
from reconciler.model.builds import OWN_SCHEMA
from reconciler.model.operations import WorkFailed
from reconciler.model.results import RowSample, ValueKind
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.sql.dialects.types import type_family

RelationKind = Literal["table", "view"]
Grant = tuple[str, str]  # a privilege in upper case, and a role
Comments = dict[str, str]  # by column, and under WHOLE_RELATION that of the table or view; an empty text is none
WHOLE_RELATION = ""

NEW_ROWS = "reconcile_new_rows"  # the temporary table in which a run stages its rows


class ForeignKey(NamedTuple):
    """A foreign key, as the table that it references sees it."""

    name: str
    table: TableName  # the referencing one
    columns: tuple[str, ...]
    key: tuple[str, ...]  # the columns that are referenced
    cascades: bool  # a DELETE would delete or change the referencing rows


class TablesUsed(NamedTuple):
    read: Sequence[TableName]
    written: Sequence[TableName]
    is_published_to: bool  # then it also needs the reconciler's own schema, and temporary tables


class Database(SqlWriter, ABC):
    """One connection. Its methods expect table names that have been through `resolve`, and fail with WorkFailed."""

    capabilities: ClassVar[Capabilities]
    system_schemas: ClassVar[tuple[str, ...]] = ()  # beside information_schema
    key_type: ClassVar[str] = "text"  # for the reconciler's own tables
    text_type: ClassVar[str] = "text"
    identity_sql: str  # a query of one row that tells this database from any other

    scan_cap: int | None = None  # the bytes beyond which the database refuses a query of this Connection
    tell: Callable[[str], None] = staticmethod(lambda _: None)  # reports waiting

    # Statements and transactions

    @abstractmethod
    def execute(self, statement: str) -> list[tuple[Any, ...]]:
        """Run one statement, never several, and return its rows."""

    def select(self, query: str) -> list[tuple[Any, ...]]:
        """Return the rows of a query that may read what this DDL transaction has created or altered."""
        return self.execute(query)

    def run_hook(self, statement: str) -> None:
        """Run a task's `before` or `after` statement, which sees what this transaction has written."""
        self.execute(statement)

    @contextmanager
    def transaction(self, keep: bool = True) -> Iterator[None]:
        """Open a transaction for changes to rows. Unless `keep`, it is rolled back."""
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

    def ddl_transaction(self, keep: bool = True) -> AbstractContextManager[None]:
        """Open a transaction for DDL: it holds the publishing lock, and takes effect whole or not at all."""
        if not self.capabilities.transactional_ddl:
            raise NotImplementedError(f"a transaction does not undo DDL on {self.dialect}, so override this method")
        return self.transaction(keep)

    def private_ddl_transaction(self) -> AbstractContextManager[None]:
        """Open a transaction for DDL on staged and kept relations. Nobody reads those, so it need not be undone."""
        return self.ddl_transaction()

    def with_short_lock_waits(self) -> AbstractContextManager[None]:
        """Make DDL on a table that is in use raise LockTimeout after a moment. `ddl_transaction` includes this."""
        return nullcontext()

    def lock_holders(self, tables: Sequence[TableName]) -> list[str]:
        """Describe the other sessions that may be holding these tables."""
        return []

    def in_time_zone(self, zone: str) -> AbstractContextManager[None]:
        """Set the time zone of whole transactions within the block. Outside it, a session is in UTC."""
        if zone != "UTC":
            raise WorkFailed("time-zone", f"The {self.dialect} engine runs SQL only in UTC, and `timezone` is {zone}.")
        return nullcontext()

    @abstractmethod
    def write_transaction(self, table: TableName) -> AbstractContextManager[None]:
        """Open a transaction during which no other run writes to the table."""

    @abstractmethod
    def lock_against_runs(self, table: TableName) -> None:
        """Wait for the run that is writing to a table, and admit no other until the DDL transaction ends."""

    def lock_all_against_runs(self, tables: Sequence[TableName]) -> None:
        for table in tables:
            self.lock_against_runs(table)

    @abstractmethod
    def cancel(self) -> None:
        """Stop the running statement, from another thread. It never fails."""

    def is_open(self) -> bool:
        """Say, without asking the server, whether the connection can still be used. A failed clean-up may close it."""
        return True

    @abstractmethod
    def script(self, script: str) -> AbstractContextManager[None]:
        """Run statements on a connection of their own. The block sees their effects, and undoes them by raising."""

    @abstractmethod
    def parse(self, script: str) -> None:
        """Fail on a syntax error, and run nothing."""

    # Looking

    def read_ahead(self, tables: Sequence[TableName]) -> None:
        """Say which relations this transaction will ask about, so that they can be looked up all at once."""

    def reading_in_bulk(self, tables: Sequence[TableName]) -> AbstractContextManager[None]:
        """Do as `read_ahead` does, for a block that only reads and is in no transaction."""
        return nullcontext()

    def read_statuses_ahead(self, tables: Sequence[TableName]) -> None:
        """Say that `has_rows` will be asked of these relations, before anything is written."""

    def new_build_batch(self) -> BuildBatch:
        """Return what lets builds use all that this `reading_in_bulk` block has read."""
        return BuildBatch()

    def has_rows(self, table: TableName) -> bool:
        return bool(self.execute(f"SELECT 1 FROM {self.table(table)} LIMIT 1"))

    def state_store(self) -> StateStore:
        return SqlStateStore(self)

    @abstractmethod
    def kind(self, table: TableName) -> RelationKind | None:
        """Say whether a name is a table's or a view's. None means that there is no such relation."""

    @abstractmethod
    def has_state(self, table: TableName) -> bool:
        """Whether this table of `_reconcile` exists. Every run asks, so it must be cheap."""

    @abstractmethod
    def columns(self, table: TableName) -> tuple[ColumnSpec, ...]:
        """Return the columns of a table or view that exists."""

    @abstractmethod
    def shape(self, table: TableName) -> TableSchema:
        """Return the columns, the primary key and the indexes of a table that exists."""

    @abstractmethod
    def describe(self, query: str) -> tuple[ColumnSpec, ...]:
        """Return the names and types of a query's columns, without running it."""

    def bound_columns(self, query: str) -> tuple[ColumnSpec, ...]:
        """Do as `describe` does, in the quickest way, since every run asks."""
        return self.describe(query)

    def target_columns(self, table: TableName) -> tuple[ColumnSpec, ...]:
        """Return the names and types of a run's target, with their sizes, in the quickest way."""
        return self.bound_columns(f"SELECT * FROM {self.table(table)}")

    def describe_if_valid(self, query: str) -> tuple[ColumnSpec, ...] | None:
        """Do as `describe` does, but return None for an invalid query, and keep the transaction usable."""
        try:
            return self.bound_columns(query)
        except WorkFailed as failure:
            if failure.code != "database-error" or isinstance(failure, TransientError):
                raise
        return None

    def result_columns(self, query: str) -> tuple[ColumnSpec, ...]:
        """Do as `describe` does, with no DDL. A type need only tell numbers and booleans from the rest."""
        return self.bound_columns(query)

    def first_rows(self, query: str, limit: int) -> RowSample:
        """Return a query's first rows, in its own order. Several columns may have one name."""
        columns = self.result_columns(query)
        names = [f"c{place}" for place in range(len(columns))]
        texts = ", ".join(f"CAST({name} AS {self.cast_text_type})" for name in names)
        asked = f"WITH reconcile_asked ({', '.join(names)}) AS (\n{query}\n) SELECT {texts} FROM reconcile_asked"
        kinds = tuple(self.value_kind(each.type) for each in columns)
        return RowSample(tuple(names_of(columns)), kinds, tuple(self.select(f"{asked} LIMIT {limit}")))

    def scanned_bytes(self, query: str, zone: str) -> int | None:
        """Estimate the bytes that a query would be billed for, without running it. None if the database cannot."""
        return None

    def first_two_texts(self, query: str, column: str) -> list[str | None]:
        """Return up to two values of a query's one column, which `describe` has given this name."""
        text = f"CAST({self.name(column)} AS {self.cast_text_type})"
        return [value for (value,) in self.select(f"SELECT {text} FROM (\n{query}\n) AS asked LIMIT 2")]

    def value_kind(self, type: str) -> ValueKind:
        if type.lower() in ("bool", "boolean"):
            return "boolean"
        return "number" if type_family(type, self.dialect) == "number" else "text"

    def views(self) -> dict[TableName, str]:
        """Return each view's query, or its whole CREATE statement, where this login may see that."""
        rows = self.execute(
            "SELECT table_schema, table_name, view_definition FROM information_schema.views "
            f"WHERE table_catalog IN ({self.text(self.catalog)}, 'def') "
            f"AND table_schema NOT IN ({self.texts((OWN_SCHEMA, 'information_schema', *self.system_schemas))})"
        )
        return {TableName(schema, name): text for schema, name, text in rows if text}

    def stored_query(self, view: TableName) -> str | None:
        """Return a view's query as the database stores it, or None if replacing a view never blocks its readers."""
        return None

    def table_names(self) -> list[TableName]:
        """List the tables and views, without those of the database itself and of `_reconcile`."""
        rows = self.execute(
            "SELECT table_schema, table_name FROM information_schema.tables "
            f"WHERE table_catalog IN ({self.text(self.catalog)}, 'def') AND table_type NOT LIKE '%TEMPORARY' "
            f"AND table_schema NOT IN ({self.texts((OWN_SCHEMA, 'information_schema', *self.system_schemas))})"
        )
        return sorted(TableName(*row) for row in rows)

    def relations_in(self, schema: str) -> list[TableName]:
        here = f"table_catalog IN ({self.text(self.catalog)}, 'def') AND table_schema = {self.text(schema)}"
        return [
            TableName(schema, name)
            for (name,) in self.execute(f"SELECT table_name FROM information_schema.tables WHERE {here}")
        ]

    def view_definition(self, view: TableName) -> str:
        """Return a view's query, or its whole CREATE statement. The text is empty if this login may not see it."""
        rows = self.execute(
            "SELECT table_schema, table_name, view_definition FROM information_schema.views "
            f"WHERE lower(table_schema) = lower({self.text(view.schema)}) "
            f"AND lower(table_name) = lower({self.text(view.name)})"
        )
        return next((row[2] for row in rows if self.identity(TableName(*row[:2])) == self.identity(view)), "") or ""

    def has_unfinished_change(self, table: TableName) -> bool:
        """Whether a table may hold rows that `_reconcile` does not describe yet."""
        return False

    def unenforced_constraints(self, table: TableName) -> Constraints:
        """Return those of a table's constraints that the database does not enforce, so that each run must."""
        return Constraints()

    def references_to(self, table: TableName) -> list[ForeignKey]:
        return []

    def stored_types(self, types: Sequence[str]) -> Sequence[str]:
        """Return each type as `columns` would report it."""
        casts = ", ".join(f"{self.cast_sql('NULL', type)} AS c{number}" for number, type in enumerate(types))
        return [column.type for column in self.describe(f"SELECT {casts}")]

    def check_insert(self, table: TableName, columns: Sequence[str], query: str) -> None:
        self.execute(f"EXPLAIN INSERT INTO {self.table(table)} ({self.names(columns)}) {query}\n")

    def missing_privileges(self, used: TablesUsed) -> list[str] | None:
        """Return the statements that would grant what the login lacks, or None if this database cannot tell."""
        return None

    def default_time_zone(self, instants: Sequence[datetime]) -> tuple[str, list[datetime]] | None:
        """Return a new session's time zone, and its local time at some instants. None if each client decides."""
        return None

    # Changing

    def begin_part(self, token: str, tables: Sequence[TableName], wave: int) -> None:
        """Say that the next changes are to these tables, for this token. `wave` is as in a SwitchTable."""

    def create_schema(self, table: TableName) -> None:
        self.execute(f"CREATE SCHEMA IF NOT EXISTS {self.schema_sql(table)}")

    def create_table(self, table: TableName, shape: TableSchema) -> None:
        self.create_schema(table)
        for statement in self.create_table_sql(table, shape):
            self.execute(statement)

    @abstractmethod
    def put_view(self, view: TableName, query: str) -> None:
        """Create or replace a view, and its schema if that is missing. Its grants and dependent views stay."""

    @abstractmethod
    def drop(self, table: TableName, kind: RelationKind) -> None: ...

    @abstractmethod
    def move(self, table: TableName, to: TableName, kind: RelationKind) -> None: ...

    @abstractmethod
    def alter(self, table: TableName, change: SchemaChange) -> None: ...

    def apply_collations(self, table: TableName, columns: Sequence[ColumnSpec]) -> None:
        """Give the columns of an existing table the collations that `as_key` chose for them."""

    def replacing(self, table: TableName) -> AbstractContextManager[None]:
        """Keep the views that read a relation, while the block drops it and creates another of its name."""
        return nullcontext()

    def delete_without_cascading(self, statement: str) -> None:
        """Run a DELETE on a table to which `references_to` has found no foreign key."""
        self.execute(statement)

    def replace_rows(self, table: TableName, columns: Sequence[str], rows: Sequence[Row]) -> None:
        for statement in self.replace_rows_sql(table, columns, rows):
            self.execute(statement)

    @contextmanager
    def temporary_table(self, name: str, definition: str) -> Iterator[None]:
        """Create a temporary table for the block. If the block fails, the transaction's rollback removes it."""
        self.execute(f"CREATE TEMPORARY TABLE {name} {definition}")
        yield
        self.execute(f"DROP TABLE {name}")

    def temporary_name(self, name: str) -> str:
        """Return the SQL that names a table from `temporary_table`."""
        return name

    def record(self, statement: str) -> None:
        """Change the tables of `_reconcile`, atomically with the other effects of the DDL transaction."""
        self.execute(statement)

    @abstractmethod
    def grants(self, table: TableName) -> set[Grant]: ...

    @abstractmethod
    def change_grants(self, table: TableName, revoke: set[Grant], grant: set[Grant]) -> None:
        """Revoke and grant privileges. Revoking one that a role does not have is no failure."""

    def create_state(self, table: TableName, columns: str) -> None:
        self.create_schema(table)
        self.execute(f"CREATE TABLE IF NOT EXISTS {self.table(table)} ({columns})")

    # Comments

    def comments(self, relations: Sequence[TableName]) -> dict[TableName, Comments]:
        """Return all the comments, the empty ones too, of those relations on which this login can set any."""
        return {}

    def as_comment(self, text: str, *, is_column: bool) -> str:
        """Return a text as this database can store it in a comment."""
        return text

    def set_comments(self, table: TableName, kind: RelationKind, comments: Comments) -> None:
        for column, text in comments.items():
            name = self.table(table)
            subject = f"{kind} {name}" if column == WHOLE_RELATION else f"COLUMN {name}.{self.name(column)}"
            self.execute(f"COMMENT ON {subject} IS {self.text(text or None)}")

    # Staging and switching

    def definition(self, table: TableName) -> object:
        """Return a value that differs whenever `clone` would give another result."""
        return self.shape(table)

    def check_rows_can_be_copied(self, table: TableName) -> None:
        """Fail if this login may be shown masked or filtered rows of a table, which must then never be written back."""

    def stored_columns(self, table: TableName) -> list[str]:
        """Return the names of the columns that take values, so without the generated ones."""
        return list(names_of(self.columns(table)))

    def clone(self, table: TableName, staged: TableName) -> None:
        """Create an empty table that accepts the same rows as `table`. `swap_in` needs it to be a full clone."""
        shape, stored = self.shape(table), self.stored_columns(table)
        unique = (each for each in shape.indexes if each.unique and each.plain and set(each.columns) <= set(stored))
        indexes = tuple(
            replace(each, name=unique_name() if each.ours else f"by_hand_{unique_name()}") for each in unique
        )
        columns = tuple(column for column in shape.columns if column.name in stored)
        self.create_table(staged, TableSchema(columns, shape.primary_key, indexes))

    def fill_clone(self, table: TableName, staged: TableName) -> None:
        """Give a table from `clone` all the rows of the one that it was cloned from."""
        self.execute(self.copy_rows_sql(table, staged, self.stored_columns(staged)))

    def is_outdated_copy(self, staged: TableName) -> bool:
        """Whether the table from which `fill_clone` filled this one is known to have been written to since."""
        return False

    def copy_rows(
        self, source: TableName, table: TableName, columns: Sequence[str], *, replacing: bool = False
    ) -> None:
        """Copy rows within a DDL transaction. With `replacing`, the table's old rows go, and no delete cascades."""
        if replacing:
            self.delete_without_cascading(f"DELETE FROM {self.table(table)}")
        self.execute(self.copy_rows_sql(source, table, columns))

    def can_swap(self, table: TableName) -> bool:
        """Whether `swap_in` would keep all that belongs to a table. If not, a switch copies the rows into it."""
        return False

    def swap_in(
        self, staged: TableName, table: TableName, change: SchemaChange | None, keep_as: TableName | None
    ) -> bool:
        """Make a staged table the live one, and drop or keep the old one. Return False, with nothing done, to decline.

        `change` leads from the live table's schema to the staged one's. It is None if there is no live table.
        """
        return False

    def guard_against_writers(self, table: TableName) -> None:
        """Keep the switch to a copy of a table from losing a write that comes after this call. Readers go on.

        An engine holds the writers back, or sets their rows aside. A warehouse has watched since the copy began.
        """

    def lock_for_switch(self, relations: Sequence[TableName]) -> None:
        """Lock the relations that a switch replaces, before it changes the first, if the engine needs that."""

    def discard(self, table: TableName, kind: RelationKind) -> None:
        """Drop a staged or a kept relation, whatever staged views read it."""
        self.drop(table, kind)

    def analyze(self, table: TableName) -> None:
        """Give a staged table the statistics that its readers' query plans need."""

    def checksum_sql(self, table: TableName) -> str | None:
        """Return a query of one row that changes when the table's rows do. With None, no staged reader is reused."""
        return None


def unique_name() -> str:
    """Return a name that clashes with no other, for an index or for a relation that is set aside."""
    return OWN_PREFIX + secrets.token_hex(6)


class TransientError(WorkFailed):
    """A failure that says nothing about the statement: a time-out, a deadlock or a full disk."""


class LockTimeout(TransientError):
    """Another session holds a table, and the statement has given up waiting for it."""


def database_error(message: str) -> WorkFailed:
    return WorkFailed("database-error", message)


@contextmanager
def as_invalid_sql(subject: str = "the SQL") -> Iterator[None]:
    """Report a database error in this block as `invalid-sql`: the database does not accept `subject`."""
    try:
        yield
    except WorkFailed as failure:
        if failure.code != "database-error" or isinstance(failure, LockTimeout):
            raise
        message = f"The database does not accept {subject}: {failure.message}"
        raise WorkFailed("invalid-sql", message, "conditions") from None
