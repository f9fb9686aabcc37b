"""How the engine of MySQL and MariaDB runs statements: its transactions, its locks and its session's settings."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import sqlglot
from sqlglot.errors import SqlglotError

from reconciler.connections import ConnectionSettings
from reconciler.engines.base import database as base
from reconciler.engines.base.introspection import clocks_agree
from reconciler.engines.base.locks import telling_if_slow
from reconciler.engines.mysql import CAPABILITIES
from reconciler.engines.mysql import catalog as mysql_catalog
from reconciler.engines.mysql.dry_run import DryRun
from reconciler.engines.mysql.journal import JOURNAL, MysqlJournal
from reconciler.engines.mysql.session import Session
from reconciler.model.operations import WorkFailed
from reconciler.model.tables import TableName

_UTC = "'+00:00'"
_LOCK_SECONDS = 365 * 24 * 3600  # MariaDB has no value for "as long as it takes"


class MySQLTransactions(base.Database):
    dialect = "mysql"
    capabilities = CAPABILITIES
    catalog = ""
    system_schemas = ("mysql", "performance_schema", "sys")
    key_type = "char(64)"
    text_type = "longtext"
    cast_text_type = "char"
    identity_sql = "SELECT @@hostname, @@port, @@datadir, @@server_id"

    def __init__(self, settings: ConnectionSettings, root: Path, tell: Callable[[str], None]) -> None:
        self._settings, self._root, self.tell = settings, root, tell
        self._zone = _UTC
        self.session = Session(settings, root)
        self.default_schema = self.session.default_schema
        self._dry_run = DryRun(self)
        self._table_locks = ExitStack()
        self._journal = MysqlJournal(self, lambda statement: self.session.clean_up(statement))

    def another_session(self) -> Session:
        return Session(self._settings, self._root)

    def sibling(self) -> Self:
        return type(self)(self._settings, self._root, self.tell)

    def close(self) -> None:
        self.session.close()

    def is_open(self) -> bool:
        return bool(self.session.connection.open)

    def execute(self, statement: str) -> list[tuple[Any, ...]]:
        return self.session.send(statement)

    def select(self, query: str) -> list[tuple[Any, ...]]:
        return self.execute(self._dry_run.redirected(query))

    def roll_back(self) -> None:
        self.session.roll_back()

    @contextmanager
    def ddl_transaction(self, keep: bool = True) -> Iterator[None]:
        dry_run = self._dry_run
        holder = "another session that is changing the structure of this server's tables"
        with self._lock(JOURNAL, holder), self._table_locks, self.with_short_lock_waits():
            self._journal.recover()
            try:
                yield
            except WorkFailed as failure:
                message = dry_run.in_real_names(failure.message)
                raise type(failure)(failure.code, message, failure.stage, failure.position) from None
            finally:
                self._dry_run = DryRun(self)
                with suppress(WorkFailed):
                    dry_run.drop_stand_ins()
            if keep and (steps := dry_run.all_steps()):
                self._journal.publish(steps)

    @contextmanager
    def with_short_lock_waits(self) -> Iterator[None]:
        with self._setting("lock_wait_timeout", "1", afterwards="DEFAULT"):  # in seconds, and the least that there is
            yield

    @contextmanager
    def _setting(self, name: str, value: str, afterwards: str) -> Iterator[None]:
        self.execute(f"SET {name} = {value}")
        try:
            yield
        finally:
            self.session.clean_up(f"SET {name} = {afterwards}")

    def lock_holders(self, tables: Sequence[TableName]) -> list[str]:
        return mysql_catalog.read_open_transactions(self)

    @contextmanager
    def in_time_zone(self, zone: str) -> Iterator[None]:
        with ExitStack() as stack:
            if zone != "UTC":
                self._zone = self._zone_sql(zone)
                stack.callback(setattr, self, "_zone", _UTC)
                stack.enter_context(self._setting("time_zone", self._zone, afterwards=_UTC))
            yield

    def _zone_sql(self, zone: str) -> str:
        """Return a zone in a form that this server takes. It knows names only if its time zone tables are loaded."""
        if self.execute(f"SELECT CONVERT_TZ('2000-01-01', {_UTC}, {self.text(zone)})") != [(None,)]:
            return self.text(zone)
        if clocks_agree(self, zone):
            return "@@global.time_zone"
        raise WorkFailed(
            "time-zone",
            f"Tasks run in the repo's time zone, {zone}, which this server does not know. Load its time zone tables "
            "(`mysql_tzinfo_to_sql /usr/share/zoneinfo | mysql mysql`), or make that its default time zone.",
            "conditions",
        )

    @contextmanager
    def write_transaction(self, table: TableName) -> Iterator[None]:
        while True:
            with self._lock(table, f"another run on {table}"):
                if not self._journal.has_steps_for(table):
                    with self._explaining_duplicates(table), self.transaction():
                        yield
                    return
            with self.ddl_transaction():  # the table is halfway through a publish, which this finishes
                pass

    @contextmanager
    def _explaining_duplicates(self, table: TableName) -> Iterator[None]:
        """Add advice to a "Duplicate entry", if a key's collation may have taken two different values for one."""
        try:
            yield
        except WorkFailed as failure:
            if failure.message.startswith("Duplicate entry"):
                failure.message += mysql_catalog.collation_advice(
                    self.shape(table), mysql_catalog.read_collations(self, table)
                )
            raise

    def lock_against_runs(self, table: TableName) -> None:
        self._table_locks.enter_context(self._lock(table, f"a run on {table}"))

    def cancel(self) -> None:
        # Not KILL QUERY, after which some statements report success.
        with suppress(WorkFailed), closing(self.another_session()) as other:
            other.send(f"KILL CONNECTION {self.session.id}")

    @contextmanager
    def _lock(self, table: TableName, holder: str) -> Iterator[None]:
        name = f"'reconcile {hashlib.sha256(str(self.identity(table)).encode()).hexdigest()[:40]}'"
        if not self.execute(f"SELECT GET_LOCK({name}, 0)")[0][0]:
            with telling_if_slow(self.tell, f"Waiting for {holder}."):
                [(is_granted,)] = self.execute(f"SELECT GET_LOCK({name}, {_LOCK_SECONDS})")
            if not is_granted:
                raise base.database_error(f"The server ended the wait for {holder}. Try again.")
        try:
            yield
        finally:
            self.session.clean_up(f"SELECT RELEASE_LOCK({name})")

    @contextmanager
    def script(self, script: str) -> Iterator[None]:
        session, self.session = self.session, Session(self._settings, self._root, for_scripts=True)
        try:
            self.execute(f"SET time_zone = {self._zone}")
            with self.transaction():
                self.session.send_script(script)
                yield
        finally:
            self.session.close()
            self.session = session

    def parse(self, script: str) -> None:
        try:
            tokens = sqlglot.tokenize(script, "mysql")
        except SqlglotError:
            raise base.database_error("a syntax error: a quote or a comment is not closed.") from None
        ends = [token.start for token in tokens if token.token_type == sqlglot.TokenType.SEMICOLON]
        start = 0
        for end in [*ends, len(script)]:
            error = self.session.syntax_error(script[start:end])
            if error is None:
                start = end + 1
            elif "near ''" not in error or end == len(script):  # else it goes on, as the body of a procedure does
                raise base.database_error(error)
