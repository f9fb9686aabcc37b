"""The Database of MySQL and MariaDB."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import sqlglot
from sqlglot.errors import SqlglotError

from reconciler.connections import ConnectionSettings, read_settings
from reconciler.engines.base import database as base
from reconciler.engines.base.introspection import clocks_agree, view_query
from reconciler.engines.base.journal import JournalStep, rows_changed_error
from reconciler.engines.base.locks import telling_if_slow
from reconciler.engines.base.protocol import Engine
from reconciler.engines.base.sql_engine import SqlEngine
from reconciler.engines.base.sql_writer import Row
from reconciler.engines.base.table_schema import SchemaChange, TableSchema, names_of
from reconciler.engines.mysql import CAPABILITIES, journal, other_writers
from reconciler.engines.mysql import alter as mysql_alter
from reconciler.engines.mysql import catalog as mysql_catalog
from reconciler.engines.mysql import comments as mysql_comments
from reconciler.engines.mysql.dry_run import DryRun
from reconciler.engines.mysql.journal import JOURNAL, MysqlJournal, row_step
from reconciler.engines.mysql.session import KEYS, Session
from reconciler.model.builds import OWN_SCHEMA
from reconciler.model.operations import WorkFailed
from reconciler.model.results import RowSample
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.sql.dialects.types import type_family

_FLOATS = ("float", "double")
_PROBE = "reconcile_probe"
_UTC = "'+00:00'"
_LOCK_SECONDS = 365 * 24 * 3600  # MariaDB has no value for "as long as it takes"


@contextmanager
def connect(settings: Mapping[str, Any], root: Path, tell: Callable[[str], None]) -> Iterator[Engine]:
    with closing(MySQL(read_settings(settings, KEYS, root), root, tell)) as database:
        yield SqlEngine(database)


class MySQL(base.Database):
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

    def sibling(self) -> "MySQL":
        return MySQL(self._settings, self._root, self.tell)

    def close(self) -> None:
        self.session.close()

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

    def kind(self, table: TableName) -> base.RelationKind | None:
        return mysql_catalog.read_kind(self, self._dry_run.place_of(table))

    def has_state(self, table: TableName) -> bool:
        return self.kind(table) is not None

    def columns(self, table: TableName) -> tuple[ColumnSpec, ...]:
        return mysql_catalog.read_columns(self, self._dry_run.place_of(table), self.session.is_mariadb)

    def shape(self, table: TableName) -> TableSchema:
        return mysql_catalog.read_shape(self, self._dry_run.place_of(table), self.session.is_mariadb)

    def describe(self, query: str) -> tuple[ColumnSpec, ...]:
        return self._probe(f"AS SELECT * FROM (\n{self._dry_run.redirected(query)}\n) AS described LIMIT 0")

    def first_rows(self, query: str, limit: int) -> RowSample:
        """MariaDB drops the ORDER BY of a subquery, so the query is sent as it is."""
        with self._setting("sql_select_limit", str(limit), afterwards="DEFAULT"):
            return self.session.first_rows(self._dry_run.redirected(query), limit)

    def stored_query(self, view: TableName) -> str | None:
        return view_query(self, self._dry_run.place_of(view)) or None

    def references_to(self, table: TableName) -> list[base.ForeignKey]:
        return mysql_catalog.read_references(self, table)

    def delete_without_cascading(self, statement: str) -> None:
        # The catalog hides the foreign keys of tables on which the login has no privilege, and those cascade too.
        with self._setting("foreign_key_checks", "0", afterwards="1"):
            self.execute(statement)

    def stored_types(self, types: Sequence[str]) -> Sequence[str]:
        columns = ", ".join(f"c{number} {type}" for number, type in enumerate(types))
        return [column.type for column in self._probe(f"({columns})")]

    def _probe(self, definition: str) -> tuple[ColumnSpec, ...]:
        with self.temporary_table(_PROBE, definition):
            rows = self.execute(f"SHOW COLUMNS FROM {_PROBE}")
        return tuple(
            ColumnSpec(name, mysql_catalog.plain_type(type)) for name, type, *_ in rows if name != mysql_catalog.ROW_ID
        )

    @contextmanager
    def temporary_table(self, name: str, definition: str) -> Iterator[None]:
        self.execute(f"DROP TEMPORARY TABLE IF EXISTS {name}")  # a rollback leaves it
        with self.session.allowing_zero_dates():
            self.execute(f"CREATE TEMPORARY TABLE {name} {self._with_key(definition)}")
        yield
        self.execute(f"DROP TEMPORARY TABLE {name}")

    def _with_key(self, definition: str) -> str:
        """Add an invisible key to `(columns)` or `AS query`, if the server demands a key and the columns have none."""
        if not self.session.demands_primary_keys:
            return definition
        if not definition.startswith("("):
            return f"({mysql_catalog.ROW_ID_SQL}) {definition}"
        return definition if "PRIMARY KEY" in definition else f"({mysql_catalog.ROW_ID_SQL}, {definition[1:]}"

    def check_insert(self, table: TableName, columns: Sequence[str], query: str) -> None:
        super().check_insert(self._dry_run.place_of(table), columns, self._dry_run.redirected(query))

    def missing_privileges(self, used: base.TablesUsed) -> list[str]:
        return list(mysql_catalog.missing_grants(self, used, self.session.is_denied))

    def default_time_zone(self, instants: Sequence[datetime]) -> tuple[str, list[datetime]]:
        zone = "@@global.time_zone"
        clocks = "".join(f", CONVERT_TZ(TIMESTAMP '{instant}', '+00:00', {zone})" for instant in instants)
        [(name, *found)] = self.execute(f"SELECT IF({zone} = 'SYSTEM', @@system_time_zone, {zone}){clocks}")
        return name, found

    def create_state(self, table: TableName, columns: str) -> None:
        self.execute(f"CREATE SCHEMA IF NOT EXISTS {OWN_SCHEMA}")
        for name, definition in ((JOURNAL, journal.COLUMNS), (table, columns)):
            keyed = self._with_key(f"({definition})")
            self.execute(f"CREATE TABLE IF NOT EXISTS {self.table(name)} {keyed} ENGINE InnoDB CHARSET utf8mb4")

    def record(self, statement: str) -> None:
        self._dry_run.records.append(row_step(statement))

    def _plan(self, subject: TableName, *statements: str) -> None:
        self._dry_run.steps += [JournalStep(statement, subject, "catalog") for statement in statements]

    def _plan_late(self, subject: TableName, statement: str) -> None:
        self._dry_run.late_steps.append(JournalStep(statement, subject, "catalog"))

    def create_schema(self, table: TableName) -> None:
        if not self.execute(f"SELECT 1 FROM information_schema.schemata WHERE schema_name = {self.text(table.schema)}"):
            self._plan(table, f"CREATE SCHEMA IF NOT EXISTS {self.name(table.schema)}")

    def drop_schema_sql(self, table: TableName) -> str:
        return f"DROP SCHEMA IF EXISTS {self.name(table.schema)}"

    def create_table(self, table: TableName, shape: TableSchema) -> None:
        for statement in self.create_table_sql(self._dry_run.new_stand_in(table), shape):
            self.execute(statement)
        self.create_schema(table)
        self._plan(table, *self.create_table_sql(table, shape))

    def put_view(self, view: TableName, query: str) -> None:
        self._plan_late(view, self._tried_view_sql(view, query))

    def _tried_view_sql(self, view: TableName, query: str) -> str:
        redirected = self._dry_run.redirected(query)
        self.execute(f"CREATE VIEW {self.table(self._dry_run.new_stand_in(view))} AS {redirected}\n")
        self.create_schema(view)
        return f"CREATE OR REPLACE VIEW {self.table(view)} AS {query}\n"

    def drop(self, table: TableName, kind: base.RelationKind) -> None:
        self._dry_run.new_stand_in(table)  # which is never created
        self._plan(table, f"DROP {kind} {self.table(table)}")

    def move(self, table: TableName, to: TableName, kind: base.RelationKind) -> None:
        if kind == "view":
            # A view cannot change schema. It is moved only to be replaced, so any query will hold its place.
            self.drop(table, kind)
            self._plan(to, self._tried_view_sql(to, "SELECT 1"))
        else:
            self._dry_run.move(table, to)
            self.create_schema(to)
            self._plan(table, f"RENAME TABLE {self.table(table)} TO {self.table(to)}")
        grants = self.grants(table)  # they belong to the name, and would stay behind
        self.change_grants(table, grants, set())
        self.change_grants(to, set(), grants)

    def alter(self, table: TableName, change: SchemaChange) -> None:
        if copied := self._dry_run.copied.get(self.identity(table)):
            copied.added.update(names_of(change.added))
        copy = self._dry_run.copy_of(table, with_rows=True)
        self._try_and_plan(table, copy, mysql_alter.statements(self, copy, change, self.session.demands_primary_keys))

    def apply_collations(self, table: TableName, columns: Sequence[ColumnSpec]) -> None:
        wanted = {
            self.fold(column.name): each for column in columns if (each := mysql_catalog.stated_collation(column))
        }
        actual = mysql_catalog.read_collations(self, self._dry_run.place_of(table)) if wanted else {}
        if differing := {name for name in wanted if actual[name] != wanted[name]}:
            differing -= mysql_catalog.read_foreign_key_columns(self, table)  # both sides must keep one collation
        if differing:
            copy = self._dry_run.copy_of(table, with_rows=True)
            changes = {name: wanted[name] for name in sorted(differing)}
            self._try_and_plan(table, copy, mysql_alter.collation_statements(self, copy, changes))

    def _try_and_plan(self, table: TableName, copy: TableName, templates: Iterable[mysql_alter.Template]) -> None:
        for template in templates:
            self.execute(template(self.table(copy)))
            statement = template(self.table(table))
            is_ddl = statement.startswith("ALTER")
            self._dry_run.steps.append(JournalStep(statement, table, "catalog") if is_ddl else row_step(statement))

    def replace_rows(self, table: TableName, columns: Sequence[str], rows: Sequence[Row]) -> None:
        super().replace_rows(self._dry_run.copy_of(table, with_rows=False), columns, rows)
        self._dry_run.steps += map(row_step, self.replace_rows_sql(table, columns, rows))

    def comments(self, relations: Sequence[TableName]) -> dict[TableName, base.Comments]:
        """A view has no comments of its own."""
        tables = (table for table in relations if self.kind(table) == "table")
        return {table: mysql_comments.read_comments(self, self._dry_run.place_of(table)) for table in tables}

    def as_comment(self, text: str, *, is_column: bool) -> str:
        return mysql_comments.fitted(text, is_column=is_column)

    def set_comments(self, table: TableName, kind: base.RelationKind, comments: base.Comments) -> None:
        """Try the change on an empty copy. Column comments that the server has no room for do not fail a release."""
        place, trial = self._dry_run.place_of(table), self.table(TableName(OWN_SCHEMA, base.unique_name()))
        actions = dict(mysql_comments.column_actions(self, place, comments))
        for name in (name for name, action in actions.items() if action is None):
            self.tell(f"warning: {table}.{name} gets no comment, since MySQL may not show its definition exactly.")
        planned = list(filter(None, actions.values()))
        if planned:
            self.execute(f"CREATE TABLE {trial} LIKE {self.table(place)}")
            try:
                self.execute(f"ALTER TABLE {trial} {', '.join(planned)}")
            except WorkFailed as failure:
                if failure.code != "database-error" or isinstance(failure, base.TransientError):
                    raise
                self.tell(f"warning: the server refuses the comments of the columns of {table}: {failure.message}")
                planned = []
        if base.WHOLE_RELATION in comments:
            planned.append(f"COMMENT = {self.text(comments[base.WHOLE_RELATION])}")
        if planned:
            self._plan_late(table, f"ALTER TABLE {self.table(table)} {', '.join(planned)}")

    def definition(self, table: TableName) -> object:
        return mysql_catalog.without_counter(mysql_catalog.read_definition(self, table))

    def stored_columns(self, table: TableName) -> list[str]:
        stored = mysql_catalog.read_stored_columns(self, self._dry_run.place_of(table))
        return [name for name in names_of(self.columns(table)) if name in stored]

    def clone(self, table: TableName, staged: TableName) -> None:
        self.execute(f"CREATE TABLE {self.table(self._dry_run.new_stand_in(staged))} LIKE {self.table(table)}")
        self._plan(staged, f"CREATE TABLE {self.table(staged)} LIKE {self.table(table)}")
        if counter := re.search(r"\n\).* (AUTO_INCREMENT=\d+)", mysql_catalog.read_definition(self, table)):
            self._plan(staged, f"ALTER TABLE {self.table(staged)} {counter[1]}")

    def copy_rows(
        self, source: TableName, table: TableName, columns: Sequence[str], *, replacing: bool = False
    ) -> None:
        statements = [self.copy_rows_sql(source, table, columns)]
        if replacing:
            self._save_copied_rows(table)
            # A constraint that is added next is tried on the stand-in, so that needs the new rows.
            super().copy_rows(source, self._dry_run.copy_of(table, with_rows=False), columns, replacing=True)
            statements[:0] = [
                "SET foreign_key_checks = 0",
                f"DELETE FROM {self.table(table)}",
                "SET foreign_key_checks = 1",
            ]
        self._dry_run.steps += map(row_step, statements)

    def guard_against_writers(self, table: TableName) -> None:
        self._dry_run.copied[self.identity(table)] = other_writers.CopiedRows(self, table)

    def _save_copied_rows(self, table: TableName) -> None:
        """Plan to save and check the rows of a table that is overwritten by a copy, as earlier steps leave them."""
        if copied := self._dry_run.copied.pop(self.identity(table), None):
            altered, aside = copied.as_altered(self._dry_run.place_of(table)), other_writers.saved_name()
            if not copied.are_unchanged():
                raise rows_changed_error(table)
            self._dry_run.steps += altered.saving_steps(table, aside)
            self._dry_run.checks.append(altered.check_step(table, aside, is_kept=False))

    def can_swap(self, table: TableName) -> bool:
        return mysql_catalog.is_plain(self, table)

    def swap_in(
        self, staged: TableName, table: TableName, change: SchemaChange | None, keep_as: TableName | None
    ) -> bool:
        """Plan the table's part of the one RENAME TABLE. Privileges and views belong to its name, so they stay."""
        copied = self._dry_run.copied.pop(self.identity(table), None)
        aside = keep_as or (other_writers.saved_name() if copied else staged._replace(name=f"{staged.name}_old"))
        self.create_schema(table)
        self._dry_run.swap_in(staged, table, aside if change else None)
        if change and copied:
            self._dry_run.checks.append(copied.check_step(table, aside, is_kept=bool(keep_as)))
        elif change and not keep_as:
            self._plan_late(aside, f"DROP TABLE {self.table(aside)}")
        return True

    def discard(self, table: TableName, kind: base.RelationKind) -> None:
        self._dry_run.new_stand_in(table)  # which is never created
        self._plan(table, f"DROP {kind} IF EXISTS {self.table(table)}")

    def checksum_sql(self, table: TableName) -> str:
        return other_writers.checksum_sql(self, table, names_of(self.columns(table)))

    def grants(self, table: TableName) -> set[base.Grant]:
        planned = self._dry_run.grants.get(table)
        return mysql_catalog.read_grants(self, table) if planned is None else planned

    def change_grants(self, table: TableName, revoke: set[base.Grant], grant: set[base.Grant]) -> None:
        if not revoke and not grant:
            return
        kept = self.grants(table) - revoke
        self._dry_run.grants[table] = kept | grant
        for privilege, role in sorted(revoke):
            self._plan_late(table, f"REVOKE {privilege} ON {self.table(table)} FROM {self._account(role)}")
        for privilege, role in sorted(grant - kept):
            empty = self.table(TableName(OWN_SCHEMA, base.unique_name()))
            self.execute(f"CREATE TABLE {empty} (n int)")
            self.execute(f"GRANT {privilege} ON {empty} TO {self._account(role)}")
            self.execute(f"REVOKE {privilege} ON {empty} FROM {self._account(role)}")
            self._plan_late(table, f"GRANT {privilege} ON {self.table(table)} TO {self._account(role)}")

    def _account(self, role: str) -> str:
        return "@".join(map(self.name, role.rsplit("@", 1)))

    def fold(self, name: str) -> str:
        return name.lower()

    def identity(self, table: TableName) -> TableName:
        table = self.resolve(table)
        return TableName(*map(str.lower, table)) if self.session.ignores_case else table

    def structure_sql(self, shape: TableSchema) -> list[str]:
        needs_key = not shape.primary_key and self.session.demands_primary_keys
        return [*super().structure_sql(shape), *([mysql_catalog.ROW_ID_SQL] if needs_key else [])]

    def hash_sql(self, text: str) -> str:
        return super().hash_sql(text) if self.session.is_mariadb else f"left(sha2({text}, 256), 32)"  # 9.6 has no MD5

    def exact_text_sql(self, value: str) -> str:
        return f"CAST({value} AS BINARY)"

    def differs_sql(self, given: str, given_type: str, stored: str, stored_type: str) -> str:
        """MySQL casts to few types, and compares any two by itself: a float with another number, though, as floats."""
        if type_family(stored_type, self.dialect) == "text" or stored_type == "json":
            return ""
        is_float = (given_type.startswith(_FLOATS), stored_type.startswith(_FLOATS))
        if is_float == (False, True):
            return f"CAST({given} AS DECIMAL(65, 30)) <> CAST(CONCAT({stored}) AS DECIMAL(65, 30))"
        if stored_type.startswith(("date", "timestamp")):  # or text would be read as the column's type
            return f"CAST({given} AS DATETIME(6)) <> {stored}"
        return f"{given} <> {stored}"

    def as_key(self, column: ColumnSpec, is_primary: bool) -> ColumnSpec:
        return mysql_catalog.as_key(column, is_primary, self.session.is_mariadb)

    def key_terms(self, value: str) -> list[str]:
        # Most collations ignore case, accents and trailing spaces. The plain value stays, so that an index is used.
        return [value, f"CAST({value} AS BINARY)"]

    def same_or_null_sql(self, left: str, right: str) -> str:
        return f"{left} <=> {right}"

    def delete_sql(self, target: str, source: str, key: Sequence[str], match: str) -> str:
        exact = ", ".join(f"CAST({self.name(name)} AS BINARY) AS reconcile_bytes_{n}" for n, name in enumerate(key))
        keys = f"SELECT DISTINCT {self.names(key)}, {exact} FROM {source}"
        return f"DELETE {target} FROM {target} JOIN ({keys}) {source} ON {match}"

    def update_sql(self, target: str, source: str, columns: Sequence[str], match: str) -> str:
        assignments = ", ".join(f"{target}.{name} = {source}.{name}" for name in map(self.name, columns))
        return f"UPDATE {target} JOIN {source} ON {match} SET {assignments}"
