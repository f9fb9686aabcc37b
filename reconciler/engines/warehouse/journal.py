"""The journal of a warehouse. Its entries are rows of the state log, and one INSERT closes one and adds its records."""

import re
import secrets
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from reconciler.engines.base.database import RelationKind, TransientError
from reconciler.engines.base.journal import (
    Journal,
    JournalEntry,
    JournalRound,
    JournalStep,
    Lane,
    displaced_write_message,
    rows_changed_error,
)
from reconciler.engines.base.state_tables import table_id
from reconciler.engines.warehouse.driver import CHANGED_ROWS_MARK, AppendStates, Displaced, Step, WarehouseDriver
from reconciler.engines.warehouse.state_log import LogRow, StateLog
from reconciler.model.builds import OWN_SCHEMA, STAGED_PREFIX, is_private
from reconciler.model.objects import short_hash
from reconciler.model.operations import ROWS_CHANGED, ROWS_DISPLACED, WorkFailed
from reconciler.model.tables import TableName

JOURNAL_SCOPE = "journal"
_PIECE_CHARACTERS = 100_000
_LAST_VERSION = 1 << 30
Answer = TypeVar("Answer")


class JournalledChange(Struct, frozen=True):
    """This is a stored format."""

    session: str
    is_run: bool  # the lock on its one table covers it; any other change is covered by the publishing lock
    steps: list[Step]
    records: list[LogRow]
    stand_ins: list[tuple[TableName, RelationKind]]  # to drop in the end
    spent: list[tuple[TableName, RelationKind]]  # the staged tables, to drop once it is carried out
    parts: dict[str, list[TableName]] = {}  # by token, the tables whose records each part of a release writes

    @property
    def tables(self) -> set[TableName]:
        named = (name for step in self.steps for name in (step.table, step.other) if name)
        return {*named, *(name for name, _ in (*self.stand_ins, *self.spent))}

    def sources_of(self, number: int) -> set[TableName]:
        """Return the private tables whose rows a step reads."""
        step = self.steps[number]
        staged = (table for table in self.parts.get(step.part, ()) if is_private(table) and table != step.table)
        prepared = (name for name, _ in (*self.stand_ins, *self.spent))
        return {table for table in (*staged, *prepared) if table.name in step.statement}


class Unfinished(JournalEntry):
    id: str
    change: JournalledChange
    pieces: int  # the rows over which it is stored
    is_resumed: bool = False
    displacements: dict[int, str] = msgspec.field(default_factory=dict)  # by step, the words on a write that it missed


class WarehouseJournal(Journal[Unfinished]):
    _database: WarehouseDriver

    def __init__(self, driver: WarehouseDriver, log: StateLog, confirm_lock: Callable[[], None]) -> None:
        super().__init__(driver)
        self._log, self._confirm_lock = log, confirm_lock

    def unfinished(self) -> list[Unfinished]:
        rows = defaultdict[str, dict[str, str]](dict)
        for row in self._log.records(JOURNAL_SCOPE).values():
            id, _, piece = row.id.partition("/")
            rows[id][piece] = row.payload
        found = []
        for id, pieces in rows.items():
            round = msgspec.json.decode(pieces.pop("round"), type=JournalRound)
            change = msgspec.json.decode("".join(pieces[str(n)] for n in range(len(pieces))), type=JournalledChange)
            found.append(Unfinished(change.steps, round, id, change, len(pieces)))
        return found

    def publish(self, change: JournalledChange) -> None:
        """Write a change to the journal, and carry it out."""
        text = msgspec.json.encode(change).decode()
        pieces = [text[start : start + _PIECE_CHARACTERS] for start in range(0, len(text), _PIECE_CHARACTERS)]
        entry = Unfinished(change.steps, self._round_from(change.steps, 0), secrets.token_hex(8), change, len(pieces))
        rows = [LogRow(JOURNAL_SCOPE, f"{entry.id}/{number}", "", piece, 1) for number, piece in enumerate(pieces)]
        self._confirm_lock()
        self._log.append([*rows, _round_row(entry)])
        self._finish(entry, set(), is_resumed=False)

    def recover(self, entry: Unfinished) -> None:
        """Finish a change whose session has ended. A run that had changed nothing yet is given up."""
        self._database.stop_statements(entry.change.session)
        entry.is_resumed = True
        round, done = entry.round, self._steps_done(entry)
        for number, step in enumerate(entry.change.steps):
            if not step.displaced:
                continue
            if step.displaced.table != step.table:
                if self._exists(place := _saved_name(entry, step.table)):
                    self._report(
                        entry, number, displaced_write_message(step.displaced.table, self._database.table(place))
                    )
            elif number in done and number >= round.start:  # the session may have died before it looked
                self._check_history(entry, number, step.displaced)
        if entry.change.is_run and not (round.start or done) and (0 in round.found or self._lacks_a_table(entry, 0)):
            entry.round = replace(round, finishing=frozenset())
        self._finish(entry, done, is_resumed=True)

    # Storage

    def _save_round(self, entry: Unfinished) -> None:
        self._log.append([_round_row(entry)])

    def _close(self, entry: Unfinished) -> None:
        change, pieces = entry.change, [*range(entry.pieces), "round"]
        removals = [LogRow(JOURNAL_SCOPE, f"{entry.id}/{piece}", "", "", _LAST_VERSION) for piece in pieces]
        self._log.append([*self._records_that_hold(entry), *removals])
        dropped = {step.table for step in change.steps if step.displaced}
        unneeded = [each for each in (*change.stand_ins, *change.spent) if each[0] not in dropped]
        drop_all(self._database, unneeded if entry.round.finishing is None else change.stand_ins)
        if entry.displacements:
            raise WorkFailed(ROWS_DISPLACED, " ".join(entry.displacements.values()))

    def _records_that_hold(self, entry: Unfinished) -> list[LogRow]:
        """A staged table is forgotten in any case, since a switch may have left the old rows under its name."""
        undone = {part: tables for part, tables in entry.change.parts.items() if entry.is_given_up(part)}
        scopes = {table_id(self._database, table): table for tables in undone.values() for table in tables}

        def holds(row: LogRow) -> bool:
            if table := scopes.get(row.scope):
                return is_private(table) and table.name.startswith(STAGED_PREFIX) and not row.payload
            return entry.round.finishing != frozenset() and row.name not in undone

        return list(filter(holds, entry.change.records))

    # Steps

    def _in_parallel(self, take: Callable[[Lane], Answer], lanes: Sequence[Lane]) -> list[Answer]:
        return self._database.in_parallel(take, lanes)

    def _send(self, entry: Unfinished, number: int) -> None:
        step = entry.change.steps[number]
        self._confirm_lock()
        if not step.displaced:
            try:
                self._database.execute(step.statement)
            except WorkFailed as failure:
                if not re.search(rf"{CHANGED_ROWS_MARK}\d", failure.message):
                    raise
                raise rows_changed_error(step.table) from None
        elif step.displaced.table == step.table:
            self._database.execute(step.statement)
            self._check_history(entry, number, step.displaced)
        else:
            self._drop_or_save(entry, number, step.displaced)

    def _drop_or_save(self, entry: Unfinished, number: int, displaced: Displaced) -> None:
        """If the old table cannot be read, the step fails and the table stays."""
        driver, step = self._database, entry.change.steps[number]
        driver.await_writers(step.table)
        is_unchanged = self._if_there(step.table, lambda old: driver.is_as_copied(old, displaced))
        if is_unchanged:
            driver.execute(step.statement)
        elif is_unchanged is not None:
            self._report(
                entry, number, displaced_write_message(displaced.table, driver.table(self._save(entry, step.table)))
            )
        elif not entry.is_resumed:  # else the dead session has dropped or saved it
            self._report(entry, number, _unchecked_write_message(displaced, f"the old table, {step.table}, is gone"))

    def _check_history(self, entry: Unfinished, number: int, displaced: Displaced) -> None:
        driver, table = self._database, displaced.table
        try:
            if not (version := driver.replaced_version_sql(table)):
                if displaced.rows:
                    self._report(
                        entry, number, _unchecked_write_message(displaced, "its history lacks the old version")
                    )
                return
            is_unchanged = driver.has_copied_rows(version, displaced)
        except WorkFailed as failure:  # the step itself is done
            self._report(entry, number, _unchecked_write_message(displaced, failure.message))
            return
        if not is_unchanged:
            self._report(entry, number, displaced_write_message(displaced.table, version))

    def _report(self, entry: Unfinished, number: int, words: str) -> None:
        """Say it at once too, since the session may die, or its caller only ask in passing and ignore a failure."""
        entry.displacements[number] = words
        self._database.tell(f"warning: {words}")

    def _look_at(self, steps: Sequence[JournalStep]) -> list[str]:
        relations = self._database.read_relations([step.table for step in steps]) if steps else {}

        def look(step: JournalStep) -> str:
            if (found := relations.get(step.table)) is None:
                return ""
            if step.check == "count":
                return str(self._database.count_rows(step.table))
            return short_hash(found.kind, found.columns, found.id)

        return list(map(look, steps))

    def _took_effect(self, entry: Unfinished, number: int, was: str, now: str) -> bool:
        if entry.change.steps[number].check != "count":
            return now != was
        return bool(now) and self._has_appended(entry, number, int(now) - int(was or 0))

    def _has_appended(self, entry: Unfinished, number: int, growth: int) -> bool:
        """Tell it by the table's rows. If they are neither the old ones nor the new ones, only a person can."""
        driver, step = self._database, entry.change.steps[number]
        if not (growth or entry.is_resumed):  # the statement was refused a moment ago
            return False
        if states := step.states:
            found = self._state_now(step.table, states)
            if found == states.after:
                return True
            # An UPDATE may have moved the new rows out of the hashed range, or a policy may hide them.
            if found == states.before and growth < step.added_rows and not self._may_hide_rows(step.table):
                return False
        source = min(entry.change.sources_of(number))
        if self._if_there(source, driver.count_rows) == 0:
            return True
        if self._exists(request := _request_name(entry, number)):
            drop_all(driver, [(request, "view")])
            return False
        raise WorkFailed(
            "half-published",
            f"A run was stopped while it added the rows of {source} to {step.table}, and that table does not show "
            f"whether it had finished: someone else may have written to it since. If the run's rows were added, empty "
            f"{source}, or create it if it is gone. If they were not, "
            f"send `{self._give_up_sql(entry, number)}`. Then run again.",
        )

    def _may_hide_rows(self, table: TableName) -> bool:
        return not self._database.sees_through_policies and self._database.may_hide_values(table)

    def _state_now(self, table: TableName, states: AppendStates) -> tuple[int, str] | None:
        """Return None if the table can no longer be read in that way, as after a column was dropped by hand."""
        rows = f"{self._database.table(table)} AS reconcile_all WHERE {states.condition}"
        try:
            return self._database.count_and_hash(rows, states.hash_sql)
        except WorkFailed as failure:
            if failure.code != "database-error" or isinstance(failure, TransientError):
                raise
        return None

    # Giving up

    def _give_up_sql(self, entry: Unfinished, number: int) -> str:
        query = f"SELECT 1 AS {self._database.name('note')}"
        return self._database.create_view_sql(_request_name(entry, number), query, replacing=False).strip()

    def _prepare_to_give_up(self, entry: Unfinished, number: int, failure: WorkFailed, begun: set[str]) -> bool:
        """A part that has changed no live table is given up unasked if it has lost a table, or its copy is outdated.

        The next attempt builds it again.
        """
        change, part = entry.change, entry.change.steps[number].part
        changed = {table for each in begun for table in change.parts.get(each, ())}
        is_shared = any(changed & set(change.parts[each]) for each in change.parts.keys() - begun)
        if not (part in begun or is_shared) and self._lacks_a_table(entry, number):
            return True
        made = {step.table for step in change.steps[:number] if step.part == part}
        if failure.code == ROWS_CHANGED and not is_shared and all(map(is_private, made)):
            for kept in filter(self._exists, made):  # a rollback must not find a kept table of a change that never was
                if entry.is_resumed:  # the dead session may have replaced the rows, so that these are the only old ones
                    place = self._save(entry, kept)
                    self._database.tell(f"Earlier rows of {change.steps[number].table} are kept in {place}.")
                else:
                    self._database.execute(self._database.drop_sql(kept, "table"))
            return True
        if not self._exists(request := _request_name(entry, number)):
            return False
        left = (n for n in range(number, len(change.steps)) if change.steps[n].part == part and part in begun)
        for source in filter(self._exists, {source for each in left for source in change.sources_of(each)}):
            place = self._save(entry, source)  # the live table may be gone, so that these are its only rows
            self._database.tell(f"The rows that were meant for {change.steps[number].table} are kept in {place}.")
        drop_all(self._database, [(request, "view")])
        return True

    def _lacks_a_table(self, entry: Unfinished, number: int) -> bool:
        step, needed = entry.change.steps[number], entry.change.sources_of(number)
        if entry.round.found.get(number) != "":  # else the step creates its table
            needed.add(step.table)
        return len(self._database.read_relations(list(needed))) < len(needed)

    def _save(self, entry: Unfinished, table: TableName) -> TableName:
        """Give a table a name under which nothing clears it away."""
        driver, place = self._database, _saved_name(entry, table)
        for step in driver.rename_steps(table, place, driver.read_relations([table])[table]):
            driver.execute(step.statement)
        return place

    def _exists(self, table: TableName) -> bool:
        return bool(self._database.read_relations([table]))

    def _if_there(self, table: TableName, read: Callable[[TableName], Answer]) -> Answer | None:
        try:
            return read(table)
        except WorkFailed as failure:
            if failure.code != "database-error" or isinstance(failure, TransientError) or self._exists(table):
                raise
        return None


def _round_row(entry: Unfinished) -> LogRow:
    """Its version grows with each round, and whenever more parts are given up."""
    round, parts = entry.round, len(entry.change.parts) + 1
    given_up = 0 if round.finishing is None else parts - len(round.finishing)
    return LogRow(
        JOURNAL_SCOPE, f"{entry.id}/round", "", msgspec.json.encode(round).decode(), round.start + given_up + 1
    )


def _request_name(entry: Unfinished, number: int) -> TableName:
    return TableName(OWN_SCHEMA, f"give_up_{entry.id}_{number}")


def _saved_name(entry: Unfinished, table: TableName) -> TableName:
    return table._replace(name=f"saved_rows_{short_hash(entry.id, table)}")


def _unchecked_write_message(displaced: Displaced, reason: str) -> str:
    return (
        f"The change to {displaced.table} is made, but whether someone else wrote to it in the last moment before "
        f"could not be checked: {reason.rstrip('.')}. If it has other writers, "
        "compare it with the version before the change, while the warehouse's history has that."
    )


def drop_all(driver: WarehouseDriver, relations: Sequence[tuple[TableName, RelationKind]]) -> None:
    """Drop private relations. One that cannot be dropped now is swept away later."""

    def drop(relation: tuple[TableName, RelationKind]) -> None:
        with suppress(WorkFailed):
            driver.execute(driver.drop_sql(*relation))

    driver.in_parallel(drop, list(dict.fromkeys(relations)))
