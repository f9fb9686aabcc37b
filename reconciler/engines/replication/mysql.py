"""The binlog of MySQL and MariaDB. The server keeps nothing for a reader, so there is nothing to attach."""

import re
import secrets
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from decimal import Decimal
from functools import cached_property
from typing import Any

from pymysql.cursors import Cursor
from pymysqlreplication import BinLogStreamReader
from pymysqlreplication.event import ExecuteLoadQueryEvent, QueryEvent, XidEvent
from pymysqlreplication.row_event import DeleteRowsEvent, RowsEvent, UpdateRowsEvent, WriteRowsEvent

from reconciler.engines.mysql_catalog import is_about
from reconciler.engines.mysql_session import Session
from reconciler.engines.replication.binlog import ENCODINGS, keys_in, may_change
from reconciler.engines.replication.log import (
    Key,
    Log,
    Position,
    SourceShape,
    Touched,
    missing,
    portable_kind,
    shape_of,
    unfit,
)
from reconciler.engines.replication.mysql_commits import wait_for_logged_commits
from reconciler.engines.transfer.mysql import MysqlPort
from reconciler.engines.transfer.port import Batches
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.model.work import WorkFailed

_REQUIRED = {"log_bin": "ON", "binlog_format": "ROW", "binlog_row_image": "FULL", "binlog_row_metadata": "FULL"}
_REQUIRED_IF_THERE = {
    "log_bin_compress": "OFF",
    "binlog_transaction_compression": "OFF",
    "binlog_row_value_options": "",
}
_EVENTS = [WriteRowsEvent, UpdateRowsEvent, DeleteRowsEvent, QueryEvent, ExecuteLoadQueryEvent, XidEvent]
_FIRST_EVENT = 4  # the place in a binlog file, after its magic number


class MysqlLog(Log):
    port: MysqlPort
    keys_per_query = 500

    def __init__(self, port: MysqlPort, stream: str) -> None:
        super().__init__(port, stream)
        self._database = port.database
        self._execute = port.database.execute
        self._last_frozen: Position = (0, 0)  # the frozen rows hold nothing that the log has after this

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
            raise unfit(f"The source does not show its binlog: {failure.message}. {fix}") from None

    def _check_settings(self, tables: Sequence[TableName]) -> None:
        wanted = _REQUIRED | _REQUIRED_IF_THERE
        found = dict(self._execute(f"SHOW GLOBAL VARIABLES WHERE variable_name IN ({self._database.texts(wanted)})"))
        if wrong := [name for name, value in wanted.items() if (_REQUIRED_IF_THERE | found).get(name) != value]:
            settings = ", ".join(f"{name} = '{wanted[name]}'" for name in wrong)
            raise unfit(f"The source's binlog is not fit to follow. Set, in the server's configuration, {settings}.")
        only, ignored = (re.findall("[^,]+", names or "") for names in self._status()[2:4])
        for schema in sorted({table.schema for table in tables}):
            if schema in ignored or (only and schema not in only):
                raise unfit(f"The source's binlog leaves {schema} out. Change its binlog_do_db or binlog_ignore_db.")

    def _status(self) -> tuple[Any, ...]:
        version = tuple(map(int, re.findall(r"\d+", self._execute("SELECT version()")[0][0])[:2]))
        is_renamed = not self._database.session.is_mariadb and version >= (8, 2)
        return self._execute("SHOW BINARY LOG STATUS" if is_renamed else "SHOW MASTER STATUS")[0]

    def shape(self, table: TableName) -> SourceShape:
        database = self._database
        found = self._execute(f"SELECT engine FROM information_schema.tables WHERE {is_about(database, table)}")
        if not found:
            raise missing(table)
        if found[0][0] != "InnoDB":
            raise unfit(f"{table} is not an InnoDB table, so it has no snapshots. Copy it with a Pipeline.")
        [(_, definition)] = self._execute(f"SHOW CREATE TABLE {database.table(table)}")
        if re.search(r"^ *CONSTRAINT .* ON (DELETE|UPDATE) (CASCADE|SET NULL)", definition, re.MULTILINE):
            raise unfit(
                f"{table} has a foreign key with CASCADE or SET NULL, and the binlog omits what those change. "
                "Make it RESTRICT, or copy the table with a Pipeline."
            )
        shape = database.shape(table)
        if not shape.primary_key:
            raise unfit(f"{table} has no primary key. Give it one, or copy it with a Pipeline.")
        charsets = self._charsets(table)
        for name in (name for name in shape.primary_key if charsets[name] and charsets[name] not in ENCODINGS):
            fix = f"Use one of {', '.join(ENCODINGS)}, or copy the table with a Pipeline."
            raise unfit(f"The key of {table} has the column {name}, in the character set {charsets[name]}. {fix}")
        [(server,)] = self._execute("SELECT @@server_id")  # a place in one server's log means nothing in another's
        return shape_of(table, shape.columns, shape.primary_key, "mysql", str(server))

    def _charsets(self, table: TableName) -> dict[str, str | None]:
        fields, where = "column_name, character_set_name", is_about(self._database, table)
        return dict(self._execute(f"SELECT {fields} FROM information_schema.columns WHERE {where}"))

    def attach(self, tables: Sequence[TableName]) -> None:
        pass

    def detach(self) -> None:
        pass

    def _files(self) -> dict[int, tuple[str, int]]:
        return {_number(name): (name, size) for name, size, *_ in self._execute("SHOW BINARY LOGS")}

    def reaches(self, position: Position | None, tables: Sequence[TableName]) -> bool:
        self._check_settings(tables)
        return position is not None and self._files().get(position[0], ("", -1))[1] >= position[1]

    def settle(self, tables: Collection[TableName], pause: Callable[[], None]) -> None:
        """The binlog has every table, all the time."""

    @contextmanager
    def frozen(self, tables: Sequence[TableName]) -> Iterator[None]:
        session = self._reading
        if session.is_mariadb:
            session.send("START TRANSACTION WITH CONSISTENT SNAPSHOT")
            (_, file), (_, place) = sorted(session.send("SHOW STATUS LIKE 'binlog_snapshot_%'"))
            self.position = self._last_frozen = (_number(file), int(place))
        else:
            # MySQL does not say where in the log a snapshot is, so it is placed between two positions. The changes
            # between them are read again in the next round. A file begins only once all before it is committed.
            file, place = self._end_of_log()
            self.position = (file, place if wait_for_logged_commits(self._database) else _FIRST_EVENT)
            session.send("START TRANSACTION WITH CONSISTENT SNAPSHOT")
            self._last_frozen = self._end_of_log()
        yield  # after a failure the log is closed
        session.send("ROLLBACK")

    def _end_of_log(self) -> Position:
        file, place = self._status()[:2]
        return _number(file), int(place)

    def touched(self, since: Position | None, shapes: Mapping[TableName, SourceShape]) -> Iterator[Touched]:
        if since is None:
            return
        self.position = max(self.position, since)
        if since >= self._last_frozen:
            return
        tables = {self._database.identity(table): table for table in shapes}
        charsets = {table: self._charsets(table) for table in shapes}
        with self._reader(self._files()[since[0]][0], since[1], tables) as reader:
            for event in reader:
                if (_number(reader.log_file), reader.log_pos) > self._last_frozen:
                    return
                if isinstance(event, QueryEvent):
                    yield from (Touched(table, None) for table in shapes if may_change(event.query, table))
                elif isinstance(event, ExecuteLoadQueryEvent):  # LOAD DATA, logged as a statement
                    yield from (Touched(table, None) for table in shapes)
                elif isinstance(event, RowsEvent) and (table := tables.get(TableName(event.schema, event.table))):
                    yield from (Touched(table, key) for key in keys_in(event, shapes[table].key, charsets[table]))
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
        with closing(reader), self._database.session.translating():
            yield reader

    def _connection(self, cursorclass: type[Cursor] = Cursor, **_: object) -> object:
        connection: Any = self._database.another_session().connection
        connection.cursorclass = cursorclass
        return connection

    def read(self, query: str, columns: Sequence[ColumnSpec]) -> Batches:
        return self.port.read_on(self._reading, query, columns)

    def among(self, key: Sequence[ColumnSpec], values: Sequence[Key]) -> str:
        def literal(value: str | bytes, kind: str) -> str:
            if isinstance(value, bytes):
                return f"x'{value.hex()}'"
            # Compared with text, a wide number would be rounded.
            is_number = kind.startswith(("int", "uint", "decimal", "bool"))
            return f"{Decimal(value):f}" if is_number else self._database.text(value)

        # Not `(a, b) IN (...)`, which misses text in another character set.
        named = [(self._database.name(column.name), portable_kind(column, "mysql")) for column in key]
        return " OR ".join(
            " AND ".join(f"{name} = {literal(value, kind)}" for (name, kind), value in zip(named, each, strict=True))
            for each in values
        )

    def confirm(self, position: Position) -> None:
        """The server purges its files by their age."""


def _number(file: str) -> int:
    return int(file.rpartition(".")[2])


LOG = MysqlLog
