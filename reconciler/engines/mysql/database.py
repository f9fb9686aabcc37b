"""The Database of MySQL and MariaDB: the steps that change a table, each tried on a copy and then journalled."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from reconciler.connections import read_settings
from reconciler.engines.base import database as base
from reconciler.engines.base.journal import JournalStep, rows_changed_error
from reconciler.engines.base.protocol import Engine
from reconciler.engines.base.sql_engine import SqlEngine
from reconciler.engines.base.sql_writer import Row
from reconciler.engines.base.table_schema import SchemaChange, TableSchema, names_of
from reconciler.engines.mysql import alter as mysql_alter
from reconciler.engines.mysql import catalog as mysql_catalog
from reconciler.engines.mysql import comments as mysql_comments
from reconciler.engines.mysql import journal, other_writers
from reconciler.engines.mysql.definitions import MySQLDefinitions
from reconciler.engines.mysql.journal import JOURNAL, row_step
from reconciler.engines.mysql.session import KEYS
from reconciler.model.builds import OWN_SCHEMA
from reconciler.model.operations import WorkFailed
from reconciler.model.tables import ColumnSpec, TableName


@contextmanager
def connect(settings: Mapping[str, Any], root: Path, tell: Callable[[str], None]) -> Iterator[Engine]:
    with closing(MySQL(read_settings(settings, KEYS, root), root, tell)) as database:
        yield SqlEngine(database)


class MySQL(MySQLDefinitions):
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
