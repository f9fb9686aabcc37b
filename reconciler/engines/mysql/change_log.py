"""Follows the binlog of MySQL or MariaDB. The server keeps nothing for a reader, so there is nothing to attach."""

import re
import secrets
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from decimal import Decimal
from functools import cached_property
from typing import Any

from pymysql.cursors import Cursor
from pymysqlreplication import BinLogStreamReader
from pymysqlreplication.event import ExecuteLoadQueryEvent, QueryEvent, XidEvent
from pymysqlreplication.row_event import DeleteRowsEvent, RowsEvent, UpdateRowsEvent, WriteRowsEvent

from reconciler.engines.base import change_log as base
from reconciler.engines.base.bulk_transfer import Batches
from reconciler.engines.base.database import Database
from reconciler.engines.mysql.bulk_transfer import MySQLTransfer
from reconciler.engines.mysql.catalog import table_condition
from reconciler.engines.mysql.session import Session
from reconciler.model.operations import WorkFailed
from reconciler.model.tables import ColumnSpec, TableName

ENCODINGS = {"utf8mb4": "utf-8", "utf8mb3": "utf-8", "utf8": "utf-8", "ascii": "ascii", "latin1": "cp1252"}
_BYTE_FOR_BYTE = "iso8859-1"
_HARMLESS = re.compile(r"\s*(begin|commit|savepoint|rollback|grant|revoke|analyze|optimize|flush)\b", re.IGNORECASE)
_CHANGES_STRUCTURE = re.compile(
    r"\s*(alter|create|drop|rename|truncate|repair|xa|set password|set default)\b", re.IGNORECASE
)
_RUNS_A_QUERY = re.compile(
    r"\s*create\s+(or\s+replace\s+)?(temporary\s+)?table\b.*\bselect\b", re.IGNORECASE | re.DOTALL
)
_HEARTBEAT = re.compile(
    r"\s*(insert\s+into|update|delete\s+from)\s+mysql\.", re.IGNORECASE
)  # as hosts such as RDS write
_LEADING_COMMENTS = re.compile(r"(\s|/\*M?!\d*|/\*.*?\*/|(--\s|#)[^\n]*\n)*", re.DOTALL)
_REQUIRED = {"log_bin": "ON", "binlog_format": "ROW", "binlog_row_image": "FULL", "binlog_row_metadata": "FULL"}
_REQUIRED_IF_THERE = {
    "log_bin_compress": "OFF",
    "binlog_transaction_compression": "OFF",
    "binlog_row_value_options": "",
}
_EVENTS = [WriteRowsEvent, UpdateRowsEvent, DeleteRowsEvent, QueryEvent, ExecuteLoadQueryEvent, XidEvent]
_OPAQUE_TYPES = ("uuid", "set")  # the binlog has these in a form that no query accepts
_FIRST_EVENT = 4  # the place in a binlog file, after its magic number
_PATIENCE_SECONDS = 1.0
_POLL_SECONDS = 0.001


def may_change(statement: str, table: TableName) -> bool:
    """Whether a statement that the binlog has as text, and not as rows, may have changed the table's rows.

    DDL changes only the tables that it names. Any other statement may reach every table through a view, a trigger or
    a function. The rows of an XA transaction were logged before its commit showed them.
    """
    statement = _LEADING_COMMENTS.sub("", statement, count=1)
    if _HARMLESS.match(statement):
        return False
    if _RUNS_A_QUERY.match(statement) or not (_CHANGES_STRUCTURE.match(statement) or _HEARTBEAT.match(statement)):
        return True
    named = rf"^XA COMMIT\b|(?<![\w$]){re.escape(table.name)}(?![\w$])"
    return bool(re.search(named, statement, re.IGNORECASE))


def keys_in(event: Any, key: Sequence[ColumnSpec], charsets: Mapping[str, str | None]) -> Iterator[base.Key | None]:
    """Yield the key of each row of an event, before and after its change. None is a key that the log does not show."""
    # The library's idea of each column's sign and character set slips after some types, such as YEAR.
    unsigned = {column.name for column in key if "unsigned" in column.type}
    for column in event.columns:
        column.unsigned, column.character_set_name = column.name in unsigned, _BYTE_FOR_BYTE
    for row in event.rows:
        for image in (row[side] for side in ("values", "before_values", "after_values") if side in row):
            values = (_value(image.get(column.name), column, charsets[column.name]) for column in key)
            known = tuple(value for value in values if value is not None)
            yield known if len(known) == len(key) else None


def _value(value: object, column: ColumnSpec, charset: str | None) -> str | bytes | None:
    if value is None:
        return None
    if not isinstance(value, str) or column.type.startswith("enum"):
        return f"{value:f}" if isinstance(value, Decimal) else str(value)
    data = value.encode(_BYTE_FOR_BYTE)
    if base.portable_kind(column, "mysql") == "binary":
        fixed = re.fullmatch(r"binary\((\d+)\)", column.type)  # the log leaves its padding out
        return data.ljust(int(fixed[1]), b"\0") if fixed else data
    try:
        return data.decode(ENCODINGS[charset or "ascii"])
    except UnicodeDecodeError:
        return None


class MySQLChangeLog(base.ChangeLog):
    transfer: MySQLTransfer
    keys_per_query = 500

    def __init__(self, transfer: MySQLTransfer, stream: str) -> None:
        super().__init__(transfer, stream)
        self._database = transfer.database
        self._execute = transfer.database.execute
        self._snapshot_end: base.Position = (0, 0)  # the frozen rows hold nothing that the log has after this

    @cached_property
    def _reading(self) -> Session:
        session = self._database.another_session()
        session.send("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        return session

    def close(self) -> None:
        if "_reading" in vars(self):
            self._reading.close()

    def check(self, tables: Sequence[TableName]) -> None:
        try:
            self._check_settings(tables)
            file, place = self._status()[:2]
            with self._reader(file, place, ()) as reader:
                reader.fetchone()
        except WorkFailed as failure:
            if failure.code != "database-error":
                raise
            fix = "Grant the login REPLICATION SLAVE and REPLICATION CLIENT."
            raise base.unfit_source(f"The source does not show its binlog: {failure.message}. {fix}") from None

    def _check_settings(self, tables: Sequence[TableName]) -> None:
        wanted = _REQUIRED | _REQUIRED_IF_THERE
        found = dict(self._execute(f"SHOW GLOBAL VARIABLES WHERE variable_name IN ({self._database.texts(wanted)})"))
        if wrong := [name for name, value in wanted.items() if (_REQUIRED_IF_THERE | found).get(name) != value]:
            settings = ", ".join(f"{name} = '{wanted[name]}'" for name in wrong)
            raise base.unfit_source(
                f"The source's binlog is not fit to follow. Set, in the server's configuration, {settings}."
            )
        only, ignored = (re.findall("[^,]+", names or "") for names in self._status()[2:4])
        for schema in sorted({table.schema for table in tables}):
            if schema in ignored or (only and schema not in only):
                raise base.unfit_source(
                    f"The source's binlog leaves {schema} out. Change its binlog_do_db or binlog_ignore_db."
                )

    def _status(self) -> tuple[Any, ...]:
        version = tuple(map(int, re.findall(r"\d+", self._execute("SELECT version()")[0][0])[:2]))
        is_renamed = not self._database.session.is_mariadb and version >= (8, 2)
        return self._execute("SHOW BINARY LOG STATUS" if is_renamed else "SHOW MASTER STATUS")[0]

    def shape(self, table: TableName) -> base.SourceSchema:
        database = self._database
        found = self._execute(f"SELECT engine FROM information_schema.tables WHERE {table_condition(database, table)}")
        if not found:
            raise base.missing_source_table(table)
        if found[0][0] != "InnoDB":
            raise base.unfit_source(f"{table} is not an InnoDB table, so it has no snapshots. Copy it with a Pipeline.")
        [(_, definition)] = self._execute(f"SHOW CREATE TABLE {database.table(table)}")
        if re.search(r"^ *CONSTRAINT .* ON (DELETE|UPDATE) (CASCADE|SET NULL)", definition, re.MULTILINE):
            raise base.unfit_source(
                f"{table} has a foreign key with CASCADE or SET NULL, and the binlog omits what those change. "
                "Make it RESTRICT, or copy the table with a Pipeline."
            )
        shape = database.shape(table)
        if not shape.primary_key:
            raise base.unfit_source(f"{table} has no primary key. Give it one, or copy it with a Pipeline.")
        charsets = self._charsets(table)
        for name in (name for name in shape.primary_key if charsets[name] and charsets[name] not in ENCODINGS):
            fix = f"Use one of {', '.join(ENCODINGS)}, or copy the table with a Pipeline."
            raise base.unfit_source(
                f"The key of {table} has the column {name}, in the character set {charsets[name]}. {fix}"
            )
        [(server,)] = self._execute("SELECT @@server_id")  # a place in one server's log means nothing in another's
        return base.source_schema(table, shape.columns, shape.primary_key, "mysql", str(server), _OPAQUE_TYPES)

    def _charsets(self, table: TableName) -> dict[str, str | None]:
        fields, where = "column_name, character_set_name", table_condition(self._database, table)
        return dict(self._execute(f"SELECT {fields} FROM information_schema.columns WHERE {where}"))

    def attach(self, tables: Sequence[TableName]) -> None:
        pass

    def detach(self) -> None:
        pass

    def _files(self) -> dict[int, tuple[str, int]]:
        return {_number(name): (name, size) for name, size, *_ in self._execute("SHOW BINARY LOGS")}

    def has_changes_since(self, position: base.Position | None, tables: Sequence[TableName]) -> bool:
        self._check_settings(tables)
        return position is not None and self._files().get(position[0], ("", -1))[1] >= position[1]

    def wait_for_writers(self, tables: Collection[TableName], pause: Callable[[], None]) -> None:
        """There is nothing to wait for: the binlog has every table, all the time."""

    @contextmanager
    def snapshot(self, tables: Sequence[TableName]) -> Iterator[None]:
        session = self._reading
        if session.is_mariadb:
            session.send("START TRANSACTION WITH CONSISTENT SNAPSHOT")
            (_, file), (_, place) = sorted(session.send("SHOW STATUS LIKE 'binlog_snapshot_%'"))
            self.position = self._snapshot_end = (_number(file), int(place))
        else:
            # MySQL does not say where in the log a snapshot is, so it is placed between two positions. The changes
            # between them are read again in the next round. A file begins only once all before it is committed.
            file, place = self._end_of_log()
            self.position = (file, place if wait_for_logged_commits(self._database) else _FIRST_EVENT)
            session.send("START TRANSACTION WITH CONSISTENT SNAPSHOT")
            self._snapshot_end = self._end_of_log()
        yield  # after a failure the log is closed
        session.send("ROLLBACK")

    def _end_of_log(self) -> base.Position:
        file, place = self._status()[:2]
        return _number(file), int(place)

    def changed_keys(
        self, since: base.Position | None, shapes: Mapping[TableName, base.SourceSchema]
    ) -> Iterator[base.ChangedKey]:
        if since is None:
            return
        self.position = max(self.position, since)
        if since >= self._snapshot_end:
            return
        tables = {self._database.identity(table): table for table in shapes}
        charsets = {table: self._charsets(table) for table in shapes}
        with self._reader(self._files()[since[0]][0], since[1], tables) as reader:
            for event in reader:
                if (_number(reader.log_file), reader.log_pos) > self._snapshot_end:
                    return
                if isinstance(event, QueryEvent):
                    yield from (base.ChangedKey(table, None) for table in shapes if may_change(event.query, table))
                elif isinstance(event, ExecuteLoadQueryEvent):  # LOAD DATA, logged as a statement
                    yield from (base.ChangedKey(table, None) for table in shapes)
                elif isinstance(event, RowsEvent) and (table := tables.get(TableName(event.schema, event.table))):
                    yield from (
                        base.ChangedKey(table, key) for key in keys_in(event, shapes[table].key, charsets[table])
                    )
            if (_number(reader.log_file), reader.log_pos) < self.position:
                raise WorkFailed("connection", "The source stopped sending its binlog, as when it shuts down.")

    @contextmanager
    def _reader(self, file: str, place: int, tables: Collection[TableName]) -> Iterator[Any]:
        reader = BinLogStreamReader(
            {},
            server_id=secrets.randbits(30) | 1 << 30,  # the server drops the first of two readers with one id
            pymysql_wrapper=self._connection,
            log_file=file,
            log_pos=place,
            resume_stream=True,
            only_events=_EVENTS,
            only_schemas={table.schema for table in tables},
            only_tables={table.name for table in tables},
            enable_logging=False,
        )
        with closing(reader), self._database.session.mapping_errors():
            yield reader

    def _connection(self, cursorclass: type[Cursor] = Cursor, **_: object) -> object:
        connection: Any = self._database.another_session().connection
        connection.cursorclass = cursorclass
        return connection

    def read(self, query: str, columns: Sequence[ColumnSpec]) -> Batches:
        return self.transfer.read_on(self._reading, query, columns)

    def key_condition(self, key: Sequence[ColumnSpec], values: Sequence[base.Key]) -> str:
        def literal(value: str | bytes, kind: str) -> str:
            if isinstance(value, bytes):
                return f"x'{value.hex()}'"
            # Compared with text, a wide number would be rounded.
            is_number = kind.startswith(("int", "uint", "decimal", "bool"))
            return f"{Decimal(value):f}" if is_number else self._database.text(value)

        # Not `(a, b) IN (...)`, which misses text in another character set.
        named = [(self._database.name(column.name), base.portable_kind(column, "mysql")) for column in key]
        return " OR ".join(
            " AND ".join(f"{name} = {literal(value, kind)}" for (name, kind), value in zip(named, each, strict=True))
            for each in values
        )

    def confirm(self, position: base.Position) -> None:
        """There is nothing to confirm: the server purges its files by their age."""


def _number(file: str) -> int:
    return int(file.rpartition(".")[2])


def wait_for_logged_commits(database: Database) -> bool:
    """Wait up to a second for every transaction that is in the binlog to commit, and return whether all did.

    Oracle's MySQL writes a transaction to the binlog first, and commits it in InnoDB a moment later. In between, the
    transaction owns a GTID or, where GTIDs are off, is counted as an ongoing anonymous transaction.
    """
    deadline = time.monotonic() + _PATIENCE_SECONDS
    committing, has_anonymous = _owned_gtids(database), True
    while True:
        has_anonymous = has_anonymous and _anonymous_transactions(database) > 0
        committing = committing and committing & _owned_gtids(database)
        if not (committing or has_anonymous):
            return True
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)


def _owned_gtids(database: Database) -> set[tuple[str, str]]:
    """Return the server id and number of each committing transaction. They are listed as `UUID:7#THREAD:8#THREAD`."""
    [(owned,)] = database.execute("SELECT @@global.gtid_owned")
    sources = (source.strip().partition(":") for source in owned.split(","))
    return {(server, number) for server, _, numbers in sources for number in re.findall(r"(\d+)#", numbers)}


def _anonymous_transactions(database: Database) -> int:
    [(_, count)] = database.execute("SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'")
    return int(count)
