"""The tables of the `_reconcile` schema: which publishes and loads are done, and how each relation was published."""

import hashlib
from collections.abc import Collection
from datetime import UTC, datetime

import msgspec
from msgspec import Struct

from reconciler.engines.base.database import OWN_SCHEMA, Database
from reconciler.engines.base.table_schema import Constraints
from reconciler.model.masks import StoredMarks
from reconciler.model.operations import LoadResult, WorkFailed
from reconciler.model.tables import ColumnSpec, TableName

FORMAT = 1
_FORMAT = TableName(OWN_SCHEMA, "format")
_TOKENS = TableName(OWN_SCHEMA, "tokens")
_NOTES = TableName(OWN_SCHEMA, "relations")
_LOADS = TableName(OWN_SCHEMA, "loads")
_PARTITION = "partition of "  # and the period: the name of the load that stands for one partition
_MARKS = "marks of the rows"  # the name of the load that stands for them, so that they move with their table
_ROWS_PER_STATEMENT = 1000


class RelationRecord(Struct, frozen=True, omit_defaults=True):
    """How a relation was last published. This is a stored format."""

    columns: tuple[ColumnSpec, ...] = ()  # as last published, to tell them from those added by hand
    # The deferred constraints: old rows break them, so they are added when the rows are next replaced.
    waiting: Constraints = Constraints()
    query: str | None = None  # of a view, as it was written
    stored_query: str | None = None  # the same query, as the database then stored it


class StateTables:
    """Reads and writes `_reconcile` in one session."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._found = False

    def is_set_up(self) -> bool:
        self._found = self._found or self._look()
        return self._found

    def _look(self) -> bool:
        database = self.database
        if not database.has_state(_FORMAT):
            return False
        [(version,)] = database.execute(f"SELECT max(version) FROM {database.table(_FORMAT)}")
        if version is not None and version > FORMAT:
            raise WorkFailed(
                "newer-format",
                f"The schema {OWN_SCHEMA} has format {version}, and this reconcile reads up to {FORMAT}. Upgrade it.",
                "conditions",
            )
        return version is not None

    def set_up(self) -> None:
        if self.is_set_up():
            return
        database = self.database
        key, text = database.key_type, database.text_type
        database.create_state(_TOKENS, f"id {key} PRIMARY KEY, token {text} NOT NULL, published_at {text} NOT NULL")
        database.create_state(_NOTES, f"id {key} PRIMARY KEY, name {text} NOT NULL, note {text} NOT NULL")
        loads = f"relation {key}, id {key}, name {text} NOT NULL, loaded {text} NOT NULL, PRIMARY KEY (relation, id)"
        database.create_state(_LOADS, loads)
        database.create_state(_FORMAT, "version integer NOT NULL")
        database.execute(f"INSERT INTO {database.table(_FORMAT)} VALUES ({FORMAT})")

    def is_done(self, token: str) -> bool:
        return bool(self.database.execute(f"SELECT 1 FROM {self._row(_TOKENS, _key(token))}"))

    def mark_done(self, token: str) -> None:
        self._insert(_TOKENS, _key(token), token, datetime.now(UTC).isoformat(timespec="seconds"))

    def record_of(self, table: TableName) -> RelationRecord:
        rows = self.database.execute(f"SELECT note FROM {self._row(_NOTES, self._table_key(table))}")
        return msgspec.json.decode(rows[0][0], type=RelationRecord) if rows else RelationRecord()

    def put_record(self, table: TableName, record: RelationRecord) -> None:
        """Store a relation's record. An empty one takes no row."""
        key = self._table_key(table)
        self.database.record(f"DELETE FROM {self._row(_NOTES, key)}")
        if record != RelationRecord():
            self._insert(_NOTES, key, str(table), msgspec.json.encode(record).decode())

    def loaded(self, table: TableName | None, name: str) -> LoadResult | None:
        rows = self.database.execute(f"SELECT loaded FROM {self._load_row(table, name)}")
        return msgspec.json.decode(rows[0][0], type=LoadResult) if rows else None

    def put_load(self, table: TableName | None, name: str, loaded: LoadResult, replacing: bool) -> None:
        """Record a load, in the transaction that writes its rows. A script has no table."""
        database = self.database
        if replacing:
            database.execute(f"DELETE FROM {self._load_row(table, name)}")
        values = (self._loads_key(table), _key(name), name, msgspec.json.encode(loaded).decode())
        database.execute(f"INSERT INTO {database.table(_LOADS)} VALUES ({database.texts(values)})")

    def marks(self, table: TableName) -> StoredMarks:
        loaded = self.loaded(table, _MARKS) if self.is_set_up() else None
        return msgspec.json.decode(loaded.outputs["marks"] or "{}", type=StoredMarks) if loaded else StoredMarks()

    def put_marks(self, table: TableName, marks: StoredMarks) -> None:
        """Store a table's marks. The caller holds the transaction that writes its rows."""
        text = msgspec.json.encode(marks, order="deterministic").decode()
        self.put_load(table, _MARKS, LoadResult(outputs={"marks": text}), replacing=True)

    def partitions_of(self, table: TableName, period: str) -> set[str]:
        """Return the ids of the partitions that a period wrote last. Stored as loads, they move with the table."""
        database = self.database
        where = f"relation = '{self._table_key(table)}' AND name = '{_PARTITION}{_key(period)}'"
        return {id for (id,) in database.execute(f"SELECT id FROM {database.table(_LOADS)} WHERE {where}")}

    def put_partitions(self, table: TableName, period: str, claimed: Collection[str], dropped: Collection[str]) -> None:
        """Record a period's new and dropped partitions, in the transaction that writes their rows."""
        database, relation, ids = self.database, self._table_key(table), sorted({*claimed, *dropped})
        loads, name = database.table(_LOADS), f"{_PARTITION}{_key(period)}"
        for start in range(0, len(ids), _ROWS_PER_STATEMENT):
            some = ids[start : start + _ROWS_PER_STATEMENT]
            database.execute(f"DELETE FROM {loads} WHERE relation = '{relation}' AND id IN ({database.texts(some)})")
            if rows := [f"('{relation}', '{id}', '{name}', '{{}}')" for id in some if id in claimed]:
                database.execute(f"INSERT INTO {loads} VALUES {', '.join(rows)}")

    def move_loads(self, table: TableName, to: TableName) -> None:
        self.forget_loads(to)
        keys = f"relation = '{self._table_key(to)}' WHERE relation = '{self._table_key(table)}'"
        self.database.record(f"UPDATE {self.database.table(_LOADS)} SET {keys}")

    def forget_loads(self, table: TableName) -> None:
        self.database.record(f"DELETE FROM {self.database.table(_LOADS)} WHERE relation = '{self._table_key(table)}'")

    def _load_row(self, table: TableName | None, name: str) -> str:
        return f"{self._row(_LOADS, _key(name))} AND relation = '{self._loads_key(table)}'"

    def _loads_key(self, table: TableName | None) -> str:
        return self._table_key(table) if table else _key()

    def _table_key(self, table: TableName) -> str:
        return table_id(self.database, table)

    def _row(self, table: TableName, key: str) -> str:
        return f"{self.database.table(table)} WHERE id = '{key}'"

    def _insert(self, table: TableName, *values: str) -> None:
        self.database.record(f"INSERT INTO {self.database.table(table)} VALUES ({self.database.texts(values)})")


def table_id(database: Database, table: TableName) -> str:
    """Return the id under which `_reconcile` knows a table."""
    return _key(*database.identity(table))


def _key(*parts: str) -> str:
    """Hash some texts to an id of one length and one case, whatever the database's limits and collations."""
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()
