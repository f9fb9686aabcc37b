"""The tables of the `_reconcile` schema: which publishes and loads are done, and how each relation was published."""

import hashlib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import TypeVar

import msgspec
from msgspec import Struct

from reconciler.engines.base.database import Database
from reconciler.engines.base.table_schema import Constraints
from reconciler.model.builds import OWN_SCHEMA, LoadHistory, RunRecord
from reconciler.model.masks import StoredMarks
from reconciler.model.operations import LoadResult, WorkFailed
from reconciler.model.tables import ColumnSpec, Relation, TableName

FORMAT = 2  # adds each table's version. A run that did not check it could undo a release
_FORMAT = TableName(OWN_SCHEMA, "format")
_TOKENS = TableName(OWN_SCHEMA, "tokens")
_NOTES = TableName(OWN_SCHEMA, "relations")
_LOADS = TableName(OWN_SCHEMA, "loads")
_PARTITION = "partition of "  # and the period: the name of the load that stands for one partition
_MARKS = "marks of the rows"  # the name of the load that stands for them, so that they move with their table
_LAST_RUN = "last run"  # these three are stored as loads too, for the same reason
_PERIOD_RUN = "run of a period"
_OLDER_ROWS = "rows from before the recorded runs"
_PERIOD_IN_NAME = re.compile(
    r", (?:business date |scheduled for )?(\d{4}-\d\d-\d\d(?:T[\d:]{8}Z)?)(?: with values \w+)?$"
)
_ROWS_PER_STATEMENT = 1000

T = TypeVar("T")


class RelationRecord(Struct, frozen=True, omit_defaults=True):
    """How a relation was last published. This is a stored format."""

    columns: tuple[ColumnSpec, ...] = ()  # as last published, to tell them from those added by hand
    # The deferred constraints: old rows break them, so they are added when the rows are next replaced.
    waiting: Constraints = Constraints()
    query: str | None = None  # of a view, as it was written
    stored_query: str | None = None  # the same query, as the database then stored it
    version: int = 0  # the switch that last changed it, or one of its writers
    # The old columns whose drop or retyping waits for the next run, and the relation that the table then becomes.
    outdated: tuple[ColumnSpec, ...] = ()
    relation: Relation | None = None
    unfilled: tuple[str, ...] = ()  # the columns that have no values as long as the last run is `unfilled_since`
    unfilled_since: str = ""
    cloned: str = ""  # of a staged table: a hash of the live table's definition, when it was cloned

    @property
    def own_columns(self) -> tuple[ColumnSpec, ...]:
        """The columns that were not added by hand."""
        return (*self.outdated, *self.columns)


class StateTables:
    """Reads and writes `_reconcile` in one session."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._format = 0

    def is_set_up(self) -> bool:
        self._format = self._format or self._stored_format()
        return bool(self._format)

    def _stored_format(self) -> int:
        database = self.database
        if not database.has_state(_FORMAT):
            return 0
        [(version,)] = database.execute(f"SELECT max(version) FROM {database.table(_FORMAT)}")
        if version is not None and version > FORMAT:
            raise WorkFailed(
                "newer-format",
                f"The schema {OWN_SCHEMA} has format {version}, and this reconcile reads up to {FORMAT}. Upgrade it.",
                "conditions",
            )
        return int(version or 0)

    def set_up(self) -> None:
        """Create the tables, or raise their format. Format 1 has the same tables, with fewer sorts of record."""
        database = self.database
        if self.is_set_up():
            if self._format < FORMAT:
                database.record(f"UPDATE {database.table(_FORMAT)} SET version = {FORMAT}")
            return
        key, text = database.key_type, database.text_type
        database.create_state(_TOKENS, f"id {key} PRIMARY KEY, token {text} NOT NULL, published_at {text} NOT NULL")
        database.create_state(_NOTES, f"id {key} PRIMARY KEY, name {text} NOT NULL, note {text} NOT NULL")
        loads = f"relation {key}, id {key}, name {text} NOT NULL, loaded {text} NOT NULL, PRIMARY KEY (relation, id)"
        database.create_state(_LOADS, loads)
        database.create_state(_FORMAT, "version integer NOT NULL")
        database.execute(f"INSERT INTO {database.table(_FORMAT)} VALUES ({FORMAT})")

    def done_tokens(self, tokens: Sequence[str]) -> set[str]:
        database = self.database
        return {
            token
            for some in _chunks(tokens)
            for (token,) in database.execute(
                f"SELECT token FROM {database.table(_TOKENS)} WHERE id IN ({database.texts(map(_key, some))})"
            )
        }

    def mark_done(self, tokens: Sequence[str]) -> None:
        moment = datetime.now(UTC).isoformat(timespec="seconds")
        self._insert(_TOKENS, [(_key(token), token, moment) for token in tokens])

    def record_of(self, table: TableName) -> RelationRecord:
        rows = self.database.execute(f"SELECT note FROM {self._row(_NOTES, self._table_key(table))}")
        return msgspec.json.decode(rows[0][0], type=RelationRecord) if rows else RelationRecord()

    def put_record(self, table: TableName, record: RelationRecord) -> None:
        self.put_records({table: record})

    def add_record(self, table: TableName, record: RelationRecord) -> None:
        """Store the record of a relation that has none."""
        self._insert(_NOTES, [(self._table_key(table), str(table), msgspec.json.encode(record).decode())])

    def put_records(self, records: Mapping[TableName, RelationRecord]) -> None:
        """Store relations' records. An empty one takes no row."""
        database, keys = self.database, {table: self._table_key(table) for table in records}
        for some in _chunks(list(keys.values())):
            database.record(f"DELETE FROM {database.table(_NOTES)} WHERE id IN ({database.texts(some)})")
        notes = {
            table: msgspec.json.encode(each).decode() for table, each in records.items() if each != RelationRecord()
        }
        self._insert(_NOTES, [(keys[table], str(table), note) for table, note in notes.items()])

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

    def last_run(self, table: TableName) -> RunRecord | None:
        rows = self.database.execute(f"SELECT loaded FROM {self._load_row(table, _LAST_RUN)}")
        return msgspec.json.decode(rows[0][0], type=RunRecord) if rows else None

    def put_run_sql(
        self, table: TableName, run: RunRecord, *, by_period: bool = False, is_first: bool = False
    ) -> list[str]:
        """Return the statements that record a table's last run and, with `by_period`, the last run of that period."""
        database, relation, text = self.database, self._table_key(table), msgspec.json.encode(run).decode()
        names = {_key(_LAST_RUN): _LAST_RUN}
        if by_period:
            names[_key(_PERIOD_RUN, run.period, *sorted(map("=".join, run.overrides.items())))] = _PERIOD_RUN
        loads = database.table(_LOADS)
        delete = f"DELETE FROM {loads} WHERE relation = '{relation}' AND id IN ({database.texts(names)})"
        rows = ", ".join(f"({database.texts((relation, id, name, text))})" for id, name in names.items())
        return [*([] if is_first else [delete]), f"INSERT INTO {loads} VALUES {rows}"]

    def note_older_rows(self, table: TableName) -> None:
        """Record that a table had rows before its first recorded run."""
        self.put_load(table, _OLDER_ROWS, LoadResult(), replacing=True)

    def history(self, table: TableName) -> LoadHistory:
        """Return a table's recorded runs, and the periods that the names of its other loads give."""
        own = f"relation = '{self._table_key(table)}' AND name NOT LIKE '{_PARTITION}%'"
        rows = self.database.execute(f"SELECT name, loaded FROM {self.database.table(_LOADS)} WHERE {own}")
        runs = [msgspec.json.decode(text, type=RunRecord) for name, text in rows if name == _PERIOD_RUN]
        named = (found[1] for name, _ in rows if (found := _PERIOD_IN_NAME.search(name)))
        has_older_rows = not runs or any(name == _OLDER_ROWS for name, _ in rows)
        return LoadHistory(sorted(runs, key=lambda run: (run.at, run.id)), has_older_rows, tuple(sorted(named)))

    def copy_loads(self, table: TableName, to: TableName) -> None:
        loads, where = self.database.table(_LOADS), f"relation = '{self._table_key(table)}'"
        self.database.execute(
            f"INSERT INTO {loads} SELECT '{self._table_key(to)}', id, name, loaded FROM {loads} WHERE {where}"
        )

    def partitions_of(self, table: TableName, period: str) -> set[str]:
        """Return the ids of the partitions that a period wrote last. Stored as loads, they move with the table."""
        database = self.database
        where = f"relation = '{self._table_key(table)}' AND name = '{_PARTITION}{_key(period)}'"
        return {id for (id,) in database.execute(f"SELECT id FROM {database.table(_LOADS)} WHERE {where}")}

    def put_partitions(self, table: TableName, period: str, claimed: Collection[str], dropped: Collection[str]) -> None:
        """Record a period's new and dropped partitions, in the transaction that writes their rows."""
        database, relation, ids = self.database, self._table_key(table), sorted({*claimed, *dropped})
        loads, name = database.table(_LOADS), f"{_PARTITION}{_key(period)}"
        for some in _chunks(ids):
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

    def _insert(self, table: TableName, rows: Sequence[Sequence[str]]) -> None:
        database = self.database
        for some in _chunks(rows):
            values = ", ".join(f"({database.texts(row)})" for row in some)
            database.record(f"INSERT INTO {database.table(table)} VALUES {values}")


def table_id(database: Database, table: TableName) -> str:
    """Return the id under which `_reconcile` knows a table."""
    return _key(*database.identity(table))


def _key(*parts: str) -> str:
    """Hash some texts to an id of one length and one case, whatever the database's limits and collations."""
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def _chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + _ROWS_PER_STATEMENT] for start in range(0, len(items), _ROWS_PER_STATEMENT))
