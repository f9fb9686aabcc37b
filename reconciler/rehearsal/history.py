"""Rehearses what a release does to an accumulating table: it restates the periods that `apply` would, or loads none."""

from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from reconciler.engines.base.build_area import BuildArea
from reconciler.engines.base.scratch import NotRehearsed
from reconciler.engines.base.state_tables import StateTables
from reconciler.expressions.scheduled_times import iso, now
from reconciler.model.builds import Restatement, RunRecord
from reconciler.model.operations import MODES, WorkFailed
from reconciler.rehearsal.build import Build
from reconciler.rehearsal.connection import RehearsalConnection
from reconciler.rehearsal.proposed_tasks import BuildSteps, build_steps_of
from reconciler.running.builds import periods
from reconciler.sql.facts import SqlFacts
from reconciler.views.terminal import counted


class HistoryRehearser(NamedTuple):
    connection: RehearsalConnection
    after: Build
    id: str
    steps: BuildSteps  # for the rehearsal's own time

    def restate(self, restatement: Restatement, at: datetime) -> str:
        """Compute the table's history again, and return a note for the report."""
        proposed = self.connection.proposed
        if not restatement.by_period:
            self.after.build(self.steps, self._reviewed(self.id, RunRecord("", iso(at))), is_live=False, rows="none")
            return f"this is the full load that replaces the history of {self.id}"
        timing, upstream = proposed.timing_or_manual(self.id), dict(self.after.tables)
        asked = periods.within(self._held_periods(restatement), timing, restatement.range)
        self.after.build(
            self.steps._replace(job=None), is_live=False, rows="none" if restatement.range == "all" else "live"
        )
        for period in asked:
            for id in restatement.replayed:
                self._load(id, period)
            self._load(self.id, period, replaces=restatement.range != "all")
        assert self.steps.table is not None
        own = self.connection.plain(self.steps.table)
        self.after.tables = upstream | {own: self.after.tables[own]}
        return f"this is the restatement of {self.id}: {counted(len(asked), 'period')}"

    def _held_periods(self, restatement: Restatement) -> list[RunRecord]:
        connection, run = self.connection, self.steps.run
        live = self.steps.former_table and connection.in_prod(connection.plain(self.steps.former_table))
        if not (live and run):
            return []
        column = self.steps.renames.get(run.key[0], run.key[0]) if MODES[run.mode].tracks_periods else ""
        # The partitions' values would show in the number of periods, so masked ones are left unread.
        column = "" if live.visibility.get(column.lower()) else column
        try:
            with connection.scratch.attempt():
                history = BuildArea(StateTables(connection.scratch.database)).history(live.place, column)
        except WorkFailed:
            raise NotRehearsed("its periods are recorded in `_reconcile`, which this login may not read") from None
        return periods.held_periods(history, connection.proposed.timing_or_manual(self.id), restatement.range, now())

    def _load(self, id: str, period: RunRecord, *, replaces: bool = False) -> None:
        proposed = self.connection.proposed
        at = periods.time_of(period, proposed.timing_or_manual(id))
        steps = build_steps_of(proposed, id, at, period.overrides, period.inputs)
        if not (steps.job and steps.run):
            return
        if replaces and not MODES[steps.run.mode].tracks_periods:
            run = replace(steps.run, delete_condition=proposed.period_condition(id, at, period.overrides))
            steps = steps._replace(job=replace(steps.job, work=run))
        self.after.build(steps, self._reviewed(id, period), is_live=False, rows="built")

    def _reviewed(self, id: str, period: RunRecord) -> SqlFacts | None:
        """Return the facts of the live version's query for a period. What is the same in them has had its review."""
        proposed = self.connection.proposed
        with suppress(WorkFailed, NotRehearsed), self.connection.scratch.attempt():
            live = build_steps_of(
                proposed.live,
                proposed.live_id(id),
                periods.time_of(period, proposed.timing_or_manual(id)),
                period.overrides,
                period.inputs,
            )
            return Build(self.connection).query(live.run.query).facts if live.run else None
        return None
