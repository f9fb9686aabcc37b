"""The journal of MySQL: a table with a row for each step that is still to be done. The publishing lock covers it."""

import hashlib
from collections.abc import Callable, Sequence

from msgspec import field

from reconciler.engines.base.database import Database
from reconciler.engines.base.journal import Journal, JournalEntry, JournalRound, JournalStep
from reconciler.engines.base.state_tables import StateTables, table_id
from reconciler.engines.mysql.catalog import read_definition, without_counter
from reconciler.model.builds import OWN_SCHEMA
from reconciler.model.operations import ROWS_DISPLACED, WorkFailed
from reconciler.model.tables import TableName

JOURNAL = TableName(OWN_SCHEMA, "journal")
# This is a stored format. A step with no table changes rows. `was` is set just before any other is sent.
COLUMNS = "step integer PRIMARY KEY, statement longtext NOT NULL, schema_name text, table_name text, was text"
_ISOLATION = "SET SESSION TRANSACTION ISOLATION LEVEL"
_CHECK, _OTHERWISE, _IF_FOUND = "-- check\n", "\n-- otherwise\n", "\n-- if found\n"  # the marks in a `check_step`


def row_step(statement: str) -> JournalStep:
    """Return a step that changes rows, and so commits together with its removal from the journal."""
    return JournalStep(statement, JOURNAL, "transaction")


def check_step(query: str, table: TableName, *, if_found: Sequence[str] = (), otherwise: str = "") -> JournalStep:
    """Return a step whose query gives a message if it finds a displaced write, and the statements that follow."""
    return JournalStep(f"{_CHECK}{query}{_OTHERWISE}{_IF_FOUND.join([otherwise, *if_found])}", table, "catalog")


class _Entry(JournalEntry):
    numbers: list[int]  # of the steps' rows
    displacements: list[str] = field(default_factory=list)


class MysqlJournal(Journal[_Entry]):
    has_isolated_steps = False  # one RENAME TABLE names many tables, and changes the foreign keys of others
    has_certain_failures = True

    def __init__(self, database: Database, clean_up: Callable[[str], None]) -> None:
        """`clean_up` sends a statement that restores a setting of the database's session, and never fails."""
        super().__init__(database)
        self._clean_up = clean_up

    @property
    def _table(self) -> str:
        return self._database.table(JOURNAL)

    def publish(self, steps: Sequence[JournalStep]) -> None:
        """Write a change to the journal, and carry it out."""
        database = self._database
        with database.transaction():
            for number, step in enumerate(steps):
                values = database.texts([step.statement, *((None, None) if step.table == JOURNAL else step.table[:2])])
                database.execute(f"INSERT INTO {self._table} VALUES ({number}, {values}, NULL)")
        self._finish(_Entry(steps, JournalRound(0, 0), list(range(len(steps)))), set(), is_resumed=False)

    def has_steps_for(self, table: TableName) -> bool:
        """Whether an unfinished statement names the table, or its records in `_reconcile`."""
        database = self._database
        names = (database.table(table).lower(), table_id(database, table))
        steps = database.execute(f"SELECT statement FROM {self._table}") if database.has_state(JOURNAL) else []
        return any(name in statement.lower() for (statement,) in steps for name in names)

    def recover(self) -> None:
        """Finish the change that a kill has left, if there is one."""
        database = self._database
        if not (database.has_state(JOURNAL) and database.execute(f"SELECT 1 FROM {self._table} LIMIT 1")):
            return
        StateTables(database).is_set_up()  # refuses a newer format, whose steps may mean something else
        rows = database.execute(f"SELECT * FROM {self._table} ORDER BY step")
        start, was = int(rows[0][0] > 0), rows[0][4]
        rows[:0] = [(0, "", None, None, None)] * start  # it stands for the steps that are done, whose rows are gone
        steps = [
            JournalStep(statement, TableName(schema, name), "catalog") if name else row_step(statement)
            for _, statement, schema, name, _ in rows
        ]
        round = JournalRound(start, start) if was is None else JournalRound(start, start + 1, {start: was})
        entry = _Entry(steps, round, [row[0] for row in rows])
        self._finish(entry, self._steps_done(entry), is_resumed=True)

    def _save_round(self, entry: _Entry) -> None:
        """This commits the changes to rows that the round before has made."""
        database, round = self._database, entry.round
        if round.start:
            database.execute(f"DELETE FROM {self._table} WHERE step < {entry.numbers[round.start]}")
        for number, was in round.found.items():
            database.execute(f"UPDATE {self._table} SET was = '{was}' WHERE step = {entry.numbers[number]}")
        database.execute("COMMIT" if round.found else "BEGIN")

    def _close(self, entry: _Entry) -> None:
        if entry.round.finishing is not None:
            self._undo_round()
        self._database.execute(f"DELETE FROM {self._table}")
        self._database.execute("COMMIT")
        if entry.displacements:
            raise WorkFailed(ROWS_DISPLACED, " ".join(entry.displacements))

    def _finish(self, entry: _Entry, done: set[int], *, is_resumed: bool) -> None:
        """A change that saves rows for a check needs REPEATABLE READ, where copying them also holds back inserts."""
        has_check = any(step.statement.startswith(_CHECK) for step in entry.steps)
        try:
            if has_check:
                self._database.execute(f"{_ISOLATION} REPEATABLE READ")
            super()._finish(entry, done, is_resumed=is_resumed)
        except BaseException:
            self._undo_round()
            raise
        finally:
            if has_check:
                self._clean_up(f"{_ISOLATION} READ COMMITTED")

    def _undo_round(self) -> None:
        self._database.roll_back()
        self._clean_up("SET foreign_key_checks = 1")  # a step may have turned them off for the next

    def _send(self, entry: _Entry, number: int) -> None:
        database, statement = self._database, entry.steps[number].statement
        if statement.startswith(_CHECK):
            query, _, following = statement.removeprefix(_CHECK).rpartition(_OTHERWISE)
            statement, *if_found = following.split(_IF_FOUND)
            for (words,) in database.execute(query):
                for each in if_found:
                    database.execute(each)
                database.tell(f"warning: {words}")  # at once too, since the session may die
                entry.displacements.append(words)
                return
        if statement:
            database.execute(statement)

    def _look_at(self, steps: Sequence[JournalStep]) -> list[str]:
        definitions = (without_counter(read_definition(self._database, step.table)) for step in steps)
        return [hashlib.sha256(each.encode()).hexdigest() for each in definitions]

    def _give_up_sql(self, entry: _Entry, number: int) -> str:
        return f"DELETE FROM {JOURNAL}"
