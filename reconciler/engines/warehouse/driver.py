"""What the engine of a warehouse supplies: its client, its catalog, and its SQL for each step of a change."""

import re
import secrets
import time
from abc import abstractmethod
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

from msgspec import Struct

from reconciler.engines.base.database import Comments, Grant, RelationKind, TransientError, database_error
from reconciler.engines.base.journal import JournalStep
from reconciler.engines.base.row_changes import ChangesRowsAside
from reconciler.engines.base.table_schema import SchemaChange, TableSchema, names_of
from reconciler.model.builds import OWN_SCHEMA
from reconciler.model.query_tags import current_tags
from reconciler.model.tables import ColumnSpec, TableLayout, TableName
from reconciler.sql.dialects.quoting import split_statements
from reconciler.sql.dialects.types import type_family

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")
Answer = TypeVar("Answer")
_RETRY_PAUSES = (0.5, 2, 8)  # seconds
CHANGED_ROWS_MARK = "rows_changed_"  # a number follows it in the error of a statement whose guard has failed
_QUERIES_PER_UNION = 25  # a warehouse limits the stages of one query


class RetryLater(TransientError):
    """The warehouse calls this failure transient, and the statement had no effect. It is sent again."""


class StoredRelation(Struct, frozen=True):
    """A table or a view, as the warehouse's catalog describes it."""

    kind: RelationKind
    columns: tuple[ColumnSpec, ...]
    comments: Comments = {}  # an empty one may be left out
    query: str = ""  # of a view
    layout: TableLayout = TableLayout()
    generated: tuple[str, ...] = ()  # the columns that take no values
    extras: tuple[str, ...] = ()  # in words, what else it has that `create_table_sql` would not give it
    id: str = ""  # differs once another table has taken the name, where the warehouse tells

    @property
    def stored_names(self) -> list[str]:
        return [name for name in names_of(self.columns) if name not in self.generated]


class Displaced(Struct, frozen=True, omit_defaults=True):
    """A table whose rows were copied to its successor, as it was before the copy. This is a stored format."""

    table: TableName
    last_write: str = ""  # as `WarehouseDriver.last_write` gave it. Where that gives none, the rows are hashed
    rows: int = 0
    hash_sql: str = "NULL"  # as `WarehouseDriver.rows_hash_sql` gave it
    hash: str = ""


class AppendStates(Struct, frozen=True, omit_defaults=True):
    """The count and the hash of a table's rows that meet a condition, around an append. This is a stored format."""

    condition: str
    hash_sql: str
    before: tuple[int, str]
    after: tuple[int, str]


class Step(JournalStep, frozen=True, omit_defaults=True):
    """This is a stored format."""

    added_rows: int = 0  # for the check `count`
    states: AppendStates | None = None  # for that check too
    # The step replaces that table, whose history is then checked, or drops it under another name if it is unchanged.
    displaced: Displaced | None = None


class KeyedRows(Struct, frozen=True):
    """Rows that replace all the old rows with certain keys."""

    rows: TableName  # a table like the target. Each of its keys is in `keys`
    keys: TableName  # one row for each key, with a column more
    key: Sequence[str]
    match: Callable[[str, str], str]  # writes the join of two aliases on the key


class WarehouseDriver(ChangesRowsAside):
    """The methods that return steps change no live table. They may prepare tables from `new_stand_in`.

    `switch_steps` and `rename_steps` only read, since `check --live` calls them for their refusals.
    """

    parallel_statements: ClassVar[int] = 8  # so `send` is called from several threads at once
    lists_at_once: ClassVar[bool] = True  # `relations_in` shows a relation as soon as any session has created it
    grants_follow_renames: ClassVar[bool] = True  # else they belong to the name
    hiding_extras: ClassVar[frozenset[str]] = frozenset()  # the `extras` that may mask or filter what a login reads
    count_type: ClassVar[str] = "bigint"
    # The built-in functions that a rehearsal refuses, in lower case: they have effects, or read beyond their arguments.
    unsafe_functions: ClassVar[re.Pattern[str]]

    def __init__(self, session_id: str = "") -> None:
        self.session_id = session_id or secrets.token_hex(8)
        self.zone = "UTC"  # in which `send` and `read_batches` run their statements
        self.work_schema = OWN_SCHEMA  # where the stand-ins are
        self.sees_through_policies = False
        self.is_cancelled = False

    # The client

    @abstractmethod
    def send(self, statement: str) -> list[tuple[Any, ...]]:
        """Run one statement, labelled with `tags`, and return a query's rows. An INSERT may give its count."""

    @abstractmethod
    def query_columns(self, query: str) -> tuple[ColumnSpec, ...]:
        """Return a query's columns, all nullable and in types that a table can have. It reads and creates nothing."""

    @abstractmethod
    def read_batches(self, query: str, columns: Sequence[ColumnSpec]) -> "Generator[pa.RecordBatch, None, None]":
        """Stream a query's rows, in its own order. `columns` are what `query_columns` gave."""

    @abstractmethod
    def insert_batches(self, table: str, columns: Sequence[ColumnSpec], batches: "Iterable[pa.RecordBatch]") -> None:
        """Add rows to a table, whose name is given as SQL, by the warehouse's bulk load."""

    @abstractmethod
    def check_syntax(self, statement: str) -> None:
        """Fail on a syntax error in one statement of a script, and run nothing."""

    @abstractmethod
    def stop_statements(self, session_id: str) -> None:
        """Cancel what a session with this id still has running, and wait for that. Its process may have died."""

    @abstractmethod
    def another_session(self) -> Self:
        """Connect again, with the same `session_id`."""

    @abstractmethod
    def close(self) -> None: ...

    def forget_cached_tables(self) -> None:
        """Have the next statements see what other sessions have written, where a session caches what it has read."""

    def tags(self) -> dict[str, str]:
        """Return the labels of a statement that is sent now."""
        return {"application": "reconcile", "session": self.session_id, **current_tags()}

    def execute(self, statement: str) -> list[tuple[Any, ...]]:
        self.refuse_several(statement)
        return self.retrying(lambda: self._send_unless_cancelled(statement))

    def retrying(self, action: Callable[[], Answer]) -> Answer:
        for pause in _RETRY_PAUSES:
            try:
                return action()
            except RetryLater:
                time.sleep(pause)
        return action()

    def _send_unless_cancelled(self, statement: str) -> list[tuple[Any, ...]]:
        if self.is_cancelled:
            raise TransientError("database-error", "The statement was cancelled.")
        return self.send(statement)

    def refuse_several(self, statement: str) -> None:
        if ";" in statement and len(split_statements(statement, self.dialect)) > 1:
            raise database_error("it holds several statements, where only one is allowed")

    def run_script(self, script: str) -> None:
        for statement in split_statements(script, self.dialect):
            self.execute(statement)

    def in_parallel(self, action: Callable[[T], Answer], items: Sequence[T]) -> list[Answer]:
        if len(items) < 2 or self.parallel_statements < 2:
            return [action(item) for item in items]
        with ThreadPoolExecutor(self.parallel_statements) as pool:
            futures = [pool.submit(copy_context().run, action, item) for item in items]
        return [future.result() for future in futures]

    def select_from_each(self, sources: Sequence[str], values: str) -> list[list[tuple[Any, ...]]]:
        """Select the same values from many tables or subqueries, in few statements. Return the rows of each."""
        queries = [
            f"SELECT {n} AS reconcile_source, {values} FROM {each} AS reconcile_rows" for n, each in enumerate(sources)
        ]
        starts = range(0, len(queries), _QUERIES_PER_UNION)
        unions = [" UNION ALL ".join(queries[start : start + _QUERIES_PER_UNION]) for start in starts]
        found: list[list[tuple[Any, ...]]] = [[] for _ in sources]
        for rows in self.in_parallel(self.execute, unions):
            for number, *row in rows:
                found[int(number)].append(tuple(row))
        return found

    # The catalog. `relations_in`, `table_names` and `views` belong here too, where there is no information_schema.

    @abstractmethod
    def read_relations(self, tables: Sequence[TableName]) -> Mapping[TableName, StoredRelation]:
        """Look up many relations in few round trips. One that is missing, or whose schema is, is left out."""

    def schema_names(self) -> list[str]:
        return [name for (name,) in self.execute("SELECT schema_name FROM information_schema.schemata")]

    @abstractmethod
    def user_functions(self, names: Collection[str]) -> set[str]:
        """Return those of these functions, named in lower case, that are not built in. In doubt, one is not."""

    def qualified_functions(self, query: str) -> set[str]:
        """Return the functions that a query calls with a schema, where only that shows them not to be built in."""
        return set()

    def read_grants(self, table: TableName, kind: RelationKind) -> set[Grant]:
        """Return the privileges that were granted on the relation itself, without its owner's."""
        return set()

    def check_writable(self, table: TableName) -> None:
        """Fail if no table or view can be published in the catalog or the schema of this name. It only reads."""

    def check_grantable(self, table: TableName, kind: RelationKind) -> None:
        """Fail if such a relation takes no grants in the catalog of this name. It only reads."""

    def alters_layout(self, change: SchemaChange) -> bool:
        """Whether a table gets the layout after this change without being written anew."""
        return False

    def can_forbid_null(self, column: ColumnSpec) -> bool:
        """Whether the warehouse enforces NOT NULL on such a column. If it does not, each run checks that."""
        return True

    def can_merge(self, relation: StoredRelation) -> bool:
        """Whether such a table takes a MERGE."""
        return True

    @abstractmethod
    def may_hide_values(self, table: TableName) -> bool:
        """Whether a table has policies that may mask or filter what the login reads."""

    def count_rows(self, table: TableName) -> int:
        return int(self.execute(f"SELECT count(*) FROM {self.table(table)}")[0][0])

    def last_write(self, table: TableName) -> str:
        """Return a version of the table that every write changes, or nothing if the catalog has none."""
        return ""

    def await_writers(self, table: TableName) -> None:
        """Wait for the statements that still write to a table which a switch has set aside. It may be gone."""

    def count_and_hash(self, rows: str, hash_sql: str) -> tuple[int, str]:
        """Return the row count and the hash of `rows`, which is the SQL that follows FROM.

        The table gets an alias, since on BigQuery its own name would hide a column of that name.
        """
        with self.in_time_zone("UTC"):  # a hash may be that of a time's text
            [(count, hash)] = self.execute(f"SELECT count(*), {hash_sql} FROM (SELECT * FROM {rows}) AS reconcile_rows")
        return int(count), hash

    def has_copied_rows(self, rows: str, copied: Displaced) -> bool:
        return self.count_and_hash(rows, copied.hash_sql) == (copied.rows, copied.hash)

    def is_as_copied(self, place: TableName, copied: Displaced) -> bool:
        """Whether the table at `place` shows no write since its rows were copied."""
        if copied.last_write:
            return self.last_write(place) == copied.last_write
        return self.has_copied_rows(self.table(place), copied)

    def replaced_version_sql(self, table: TableName) -> str:
        """Return what follows FROM to read a table as it was just before it was last replaced, if that is kept."""
        return ""

    # Notes: small texts under a name that only one session can take. Leases are made of them.

    def put_note(self, name: TableName, text: str, *, replacing: bool) -> None:
        """Store a note. Unless `replacing`, fail if there is one of that name."""
        self.execute(self.create_view_sql(name, f"SELECT {self.text(text)} AS note", replacing=replacing))

    def read_note(self, name: TableName) -> str:
        """Return a note, or fail if there is none."""
        return str(self.execute(f"SELECT note FROM {self.table(name)}")[0][0])

    def drop_note(self, name: TableName) -> None:
        self.execute(self.drop_sql(name, "view"))

    # The table of the state log, whose rows are only ever appended and pruned. Many sessions append at once.

    def create_log_sql(self, table: TableName, columns: Sequence[ColumnSpec]) -> str:
        return f"CREATE TABLE IF NOT EXISTS {self.table(table)} ({', '.join(map(self.column_sql, columns))})"

    def append_log(self, table: TableName, batch: str, rows: str) -> None:
        """Add one batch, whole or not at all. `rows` is a VALUES list or a query, and the batch is its last column."""
        self.execute(f"INSERT INTO {self.table(table)} {rows}")

    def prune_log(self, table: TableName, rows: Mapping[str, Sequence[str]], whole: Sequence[str]) -> None:
        """Delete the rows that some batches wrote, listed by scope. The batches in `whole` wrote no other rows."""
        scope, batch = self.name("scope"), self.name("batch")
        dead = (f"({scope} = {self.text(key)} AND {batch} IN ({self.texts(ids)}))" for key, ids in rows.items())
        self.execute(f"DELETE FROM {self.table(table)} WHERE {' OR '.join(dead)}")

    # Statements

    @abstractmethod
    def create_table_sql(self, table: TableName, shape: TableSchema) -> list[str]:
        """Return what creates a table with these columns and this layout. The keys are not for it to enforce."""

    def create_like_sql(self, table: TableName, template: TableName, relation: StoredRelation) -> list[str]:
        """Return what creates an empty table with all that `template` has, but for its grants."""
        return self.create_table_sql(table, TableSchema(relation.columns, layout=relation.layout))

    def create_as_sql(self, table: TableName, query: str) -> str:
        return f"CREATE TABLE {self.table(table)} AS {query}\n"

    def create_schema_sql(self, table: TableName) -> str:
        return f"CREATE SCHEMA IF NOT EXISTS {self.schema_sql(table)}"

    def create_private_schema_sql(self, table: TableName) -> str:
        """Return what creates a schema for one login, without the access that a new schema may get by default."""
        return self.create_schema_sql(table)

    def drop_sql(self, table: TableName, kind: RelationKind) -> str:
        return f"DROP {kind.upper()} IF EXISTS {self.table(table)}"

    def alter_sql(self, table: TableName, change: SchemaChange, *, is_empty: bool) -> list[str] | None:
        """Return what alters a table's columns in place, or None if it must be rewritten.

        Each statement must change the catalog's entry. Unless `is_empty`, none may depend on the rows to succeed, and
        old rows must show an added column's default. The order of the columns need not be kept.
        """
        return None

    @abstractmethod
    def comment_sql(self, table: TableName, kind: RelationKind, comments: Comments) -> list[str]:
        """Return what sets comments. Those that the warehouse has no place for are left out."""

    def grant_sql(self, table: TableName, kind: RelationKind, grant: Grant) -> str:
        return f"GRANT {grant[0]} ON {self.table(table)} TO {self.name(grant[1])}"

    def revoke_sql(self, table: TableName, kind: RelationKind, grant: Grant) -> str:
        return f"REVOKE {grant[0]} ON {self.table(table)} FROM {self.name(grant[1])}"

    def try_cast_sql(self, value: str, given: str, type: str) -> str:
        """Return a cast from the type `given` that gives NULL for a value that does not convert."""
        return f"TRY_CAST({value} AS {type})"

    def literal_sql(self, text: str | None, type: str) -> str:
        """Return a data file's value. A boolean is `1` or `0`, and a time is in UTC."""
        return self.cast_sql(self.text(text), type)

    # Steps. A source is dropped after the change, if it is still there.

    @abstractmethod
    def new_stand_in(self, kind: RelationKind = "table") -> TableName:
        """Return a free name for a private relation, which is dropped when the transaction ends."""

    @abstractmethod
    def switch_steps(self, table: TableName, successor: TableName, relation: StoredRelation) -> list[Step]:
        """Give a table the columns, layout, comments and rows of `successor`, which `relation` describes.

        The table keeps its own grants. Readers must see the old table or the new one.
        """

    @abstractmethod
    def overwrite_steps(self, table: TableName, source: TableName, relation: StoredRelation) -> list[Step]:
        """Replace a table's rows by those of a table like it. All else stays as `relation` describes it.

        If the rows were copied from the table, a write that came since must be kept, or must fail the steps.
        """

    def append_steps(self, table: TableName, source: TableName, relation: StoredRelation) -> list[Step]:
        added = self.count_rows(source)
        insert = self.copy_rows_sql(source, table, relation.stored_names)
        return [Step(insert, table, "count", added_rows=added)] if added else []

    def replace_keys_steps(self, table: TableName, new: KeyedRows, relation: StoredRelation) -> list[Step] | None:
        """Delete a table's rows that have some keys, and add others. With None, all its rows are written again."""
        return None

    def rename_steps(self, table: TableName, to: TableName, relation: StoredRelation) -> list[Step]:
        """Give a table a name that is free, perhaps in another schema."""
        return [Step(f"ALTER TABLE {self.table(table)} RENAME TO {self.table(to)}", table, "catalog", other=to)]

    def copy_steps(self, table: TableName, to: TableName) -> list[Step]:
        """Create a private table with the columns and the rows of another."""
        return [Step(self.create_as_sql(to, f"SELECT * FROM {self.table(table)}"), to, "catalog")]

    # Expressions

    @abstractmethod
    def rows_hash_sql(self, columns: Sequence[ColumnSpec]) -> str:
        """Return an aggregate, as text and never NULL, that depends on each value and not on the order of the rows."""

    @abstractmethod
    def float_text_sql(self, value: str) -> str:
        """Return an expression for a number as text, to twelve significant digits."""

    def shown_text_sql(self, value: str, type: str) -> str:
        """Return an expression for a value of any type as text."""
        return f"CAST({value} AS {self.cast_text_type})"

    def decimal_text_sql(self, text: str) -> str:
        """Return an expression for a decimal's text without trailing zeros, or nothing if standard SQL will do."""
        return ""

    def comparable_sql(self, text: str, type: str) -> str:
        """Not every warehouse reads a text as the type of what it is compared with."""
        return self.text(text) if type_family(type, self.dialect) == "text" else self.cast_sql(self.text(text), type)

    def assigned_sql(self, value: str, given: ColumnSpec, stored: ColumnSpec) -> str:
        return value if given.type == stored.type else self.cast_sql(value, stored.type)
