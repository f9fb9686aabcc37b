"""MySQL commits each change of structure by itself. The journal makes a batch of them all or nothing anyway.

A batch is first tried out. Its statements are then written here in one transaction, which is the moment at which it is
published, and only then carried out. Whoever next takes the publishing lock carries out what a kill left undone.
"""

import hashlib
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from reconciler.engines.base.database import OWN_SCHEMA, Database, LockTimeout
from reconciler.engines.base.state_tables import StateTables, table_id
from reconciler.model.operations import WorkFailed
from reconciler.model.tables import TableName

JOURNAL = TableName(OWN_SCHEMA, "journal")
COLUMNS = "step integer PRIMARY KEY, statement longtext NOT NULL, schema_name text, table_name text, was text"


class JournalEntry(NamedTuple):
    """One journalled statement. It changes rows, or is safe to repeat, or changes the definition of its subject."""

    statement: str
    subject: TableName | None = None  # None where it changes rows, and so commits together with its removal from here


class Journal:
    def __init__(self, database: Database, definition_of: Callable[[TableName], str]) -> None:
        self._database = database
        self._definition_of = definition_of
        self._table = database.table(JOURNAL)
        self._has_effects = False

    def publish(self, steps: Sequence[JournalEntry]) -> None:
        database = self._database
        with database.transaction():
            for number, (statement, subject) in enumerate(steps):
                values = database.texts([statement, *(subject[:2] if subject else (None, None))])
                database.execute(f"INSERT INTO {self._table} VALUES ({number}, {values}, NULL)")
        self._finish(may_withdraw=True)

    def has_steps(self) -> bool:
        return self._database.has_state(JOURNAL) and bool(
            self._database.execute(f"SELECT 1 FROM {self._table} LIMIT 1")
        )

    def has_steps_for(self, table: TableName) -> bool:
        """Whether an unfinished statement names the table, or its records in `_reconcile`."""
        database = self._database
        names = (database.table(table).lower(), table_id(database, table))
        steps = database.execute(f"SELECT statement FROM {self._table}") if database.has_state(JOURNAL) else []
        return any(name in statement.lower() for (statement,) in steps for name in names)

    def recover(self) -> None:
        if self.has_steps():
            StateTables(self._database).is_set_up()  # refuses a newer format, whose steps may mean something else
            self._finish(may_withdraw=False)

    def _finish(self, may_withdraw: bool) -> None:
        database = self._database
        steps = database.execute(f"SELECT * FROM {self._table} ORDER BY step")
        self._has_effects = not may_withdraw
        database.execute("BEGIN")
        try:
            for number, statement, schema, name, was in steps:
                self._take(number, JournalEntry(statement, name and TableName(schema, name)), was)
            database.execute("COMMIT")
        except BaseException as failure:
            database.roll_back()
            if not isinstance(failure, WorkFailed) or failure.code != "database-error":
                raise
            if not self._has_effects:
                database.execute(f"DELETE FROM {self._table}")
                raise
            if isinstance(failure, LockTimeout):
                raise  # the next attempt goes on from this step
            raise WorkFailed(
                "half-published",
                f"A publish has stopped halfway, which MySQL cannot undo: {failure.message}. Remove the cause and "
                f"apply again, which finishes it. The statements that remain are in {JOURNAL}.",
            ) from None

    def _take(self, number: int, step: JournalEntry, was: str | None) -> None:
        database = self._database
        if step.subject is None:
            database.execute(step.statement)
        elif (now := self._fingerprint(step.subject)) == was or was is None:
            database.execute(f"UPDATE {self._table} SET was = '{now}' WHERE step = {number}")
            self._has_effects |= number > 0
            database.execute("COMMIT")
            database.execute(step.statement)
            self._has_effects = True
            database.execute("BEGIN")
        database.execute(f"DELETE FROM {self._table} WHERE step = {number}")

    def _fingerprint(self, table: TableName) -> str:
        """Hash a table's definition, to tell whether a statement that was begun took effect."""
        definition = re.sub(r" AUTO_INCREMENT=\d+", "", self._definition_of(table))
        return hashlib.sha256(definition.encode()).hexdigest()
