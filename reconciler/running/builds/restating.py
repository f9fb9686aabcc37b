"""Computes an accumulating table's history again in a staged table, for `restate`, `--full-refresh` and a rollback."""

from collections.abc import MutableMapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from reconciler.engines.base.build_area import BuildArea, RowMatch, StagedTable
from reconciler.engines.base.protocol import Engine
from reconciler.expressions.scheduled_times import iso, now
from reconciler.model.builds import KeptTable, Restatement, RestateRange, RunRecord, staged_name
from reconciler.model.mask_propagation import marked_table
from reconciler.model.masks import Retained, column_origins, marks_by_column
from reconciler.model.objects import short_hash
from reconciler.model.operations import MODES, EnsureTable, LoadResult, WorkFailed, unique_key
from reconciler.model.repo_state import facts_in, provision_of
from reconciler.model.tables import Relation, TableName
from reconciler.running.builds import periods
from reconciler.running.builds.periods import time_of
from reconciler.running.builds.procedures import Procedure
from reconciler.running.builds.task_build import MustWait, TaskBuild
from reconciler.running.dependencies import TaskInstance
from reconciler.running.job_executor import outcome_of
from reconciler.running.run_request import PreparedRun, period_for
from reconciler.views.terminal import counted


class Restated(NamedTuple):
    staged: TableName | None  # None where a rollback leaves the rows as they are
    loaded: LoadResult
    note: str = ""


class Restating:
    def __init__(
        self, build: TaskBuild, restatement: Restatement, run: PreparedRun, names: MutableMapping[str, TableName]
    ) -> None:
        """`run` is that of the last period. `names` has the staged tables that earlier attempts of this apply began."""
        assert run.job.work and run.job.work.sql and build.live
        self._build, self._how, self._run, self._names = build, restatement, run, names
        self._work, self._live = run.job.work.sql, build.live
        self._renames = dict(build.ddl.renames) if build.ddl else {}

    def restate(self) -> Procedure[Restated]:
        if self._how.is_rollback:
            return (yield from self._roll_back())
        return (yield from self._from_sources())

    def _from_sources(self) -> Procedure[Restated]:
        build, how = self._build, self._how
        build.may_narrow = how.range == "all"
        if how.by_period:
            held = yield from self._held_periods(how.range)
            asked = periods.within(held, build.timing, how.range)
            name = yield from self._stage(with_rows=how.range != "all")
            rows, _ = yield from self._replay(name, held, asked)
            note = f"{counted(len(asked), 'period')} ran again."
        else:
            name, loaded = yield from build.build_table(_without_tests(self._run))
            rows, note = loaded.rows or 0, ""
        yield from self._refuse_loss(name)
        return (yield from self._finish(name, rows, note))

    def _roll_back(self) -> Procedure[Restated]:
        """Start from the rows that the undone version replaced, if they are kept, and run its periods again."""
        build, how = self._build, self._how
        undone = build.context.request.undone_switch(build.id)
        kept, bad_in_kept = yield from self._kept_table(undone)
        history = yield from build.ask(lambda area: area.history(self._live))
        held = history.runs
        bad = [run for run in held if run.version >= undone]
        unknown = (
            " Rows from before its runs were recorded stay as they are."
            if history.has_older_rows and not undone
            else ""
        )
        can_carry_over = bool(self._work.key)
        if kept and how.obstacle and not can_carry_over:
            kept = None
        if not (kept or bad or self._is_retyped()):
            return Restated(None, LoadResult(), f"The undone version wrote no recorded period.{unknown}")
        if not kept and bad and how.obstacle:
            return Restated(None, LoadResult(), _cannot_run(bad, how.obstacle))
        if bad and not (kept or how.finds_period_rows):
            try:
                return (yield from self._from_sources())
            except WorkFailed as failure:
                if failure.code not in ("data-loss", "cannot-restate"):
                    raise
                return Restated(None, LoadResult(), _cannot_run(bad, "their sources no longer give all of their rows"))
        build.may_narrow = True
        name = yield from self._stage(with_rows=True, template=kept)
        rows, left = yield from self._replay(
            name, held, [run for run in held if run.period in bad_in_kept] if kept else bad
        )
        build.may_narrow = not (left or unknown)  # else the switch refuses to narrow the rows that stay
        if left and kept and not can_carry_over:
            return Restated(
                None, LoadResult(), _cannot_run(bad, f"the sources have no rows for {periods.listed_periods(left)}")
            )
        if left and kept:
            yield from build.ask(lambda area: area.carry_over_rows(self._match(name), self._renames))
        yield from self._keep_hand_made_values(name)
        written = None if kept else rows  # kept rows come back uncounted
        notes = [
            f"The rows of {kept} are back." * bool(kept),
            _cannot_run(left, how.obstacle or "their sources give no rows now"),
        ]
        return (yield from self._finish(name, written, " ".join(filter(None, notes)) + unknown))

    def _kept_table(self, undone: int) -> Procedure[tuple[TableName | None, set[str]]]:
        """Find the rows to go back to, and those of their periods that the undone version had written by then."""
        build = self._build
        private = yield from build.ask(lambda area: area.private_tables())
        own = [each for each in map(KeptTable.named, private) if each and each.source == build.kept_source]
        kept = min(
            (each for each in own if each.version >= undone), key=attrgetter("version", "replaced_at"), default=None
        )
        if kept is None or not (yield from self._is_masked_enough(kept.name)):
            return None, set()
        history = yield from build.ask(lambda area: area.history(kept.name))
        bad = {run.period for run in history.runs if run.version >= undone}
        return (None, set()) if bad and not self._how.finds_period_rows else (kept.name, bad)

    def _is_masked_enough(self, kept: TableName) -> Procedure[bool]:
        """Whether the table's marks would cover the kept rows. The ledger forgot theirs when they were replaced."""
        tasks, key = self._build.tasks, self._build.key
        stored = yield from self._build.ask(lambda area: area.stored_marks(kept))
        in_force = column_origins(marks_by_column(marked_table(tasks.state, key)))
        return stored.marks <= in_force | tasks.retained.get(key, Retained()).cleared

    def _is_retyped(self) -> bool:
        build = self._build
        old, new = (provision_of(tasks.state, build.key) for tasks in (build.context.request.live, build.tasks))
        return old is None or new is None or old.types() != new.types()

    def _held_periods(self, range: RestateRange) -> Procedure[list[RunRecord]]:
        build, work = self._build, self._work
        column = self._renames.get(work.key[0], work.key[0]) if MODES[work.mode].tracks_periods else ""
        history = yield from build.ask(lambda area: area.history(self._live, column))
        if not history.runs and build.status.last_run:  # each run replaced all of its rows until now
            return [build.status.last_run]
        return periods.held_periods(history, build.timing, range, now())

    def _stage(self, *, with_rows: bool, template: TableName | None = None) -> Procedure[TableName]:
        """Make the staged table, unless an earlier attempt has. A run since then outdates only a copy of live rows."""
        build = self._build
        key = short_hash(build.inputs.logic_keys[build.id], with_rows, template)
        name = self._names.setdefault(key, build.name_for("periods", with_rows, template))
        staged = build.staged_table(name, with_rows=with_rows, template=template)
        staged = staged._replace(replaces_copied_rows=with_rows)
        if not (yield from build.ask(lambda area: area.is_staged(staged))):
            yield from build.ask(lambda area: area.stage_table(staged))
        return name

    def _replay(
        self, name: TableName, held: Sequence[RunRecord], asked: Sequence[RunRecord]
    ) -> Procedure[tuple[int, list[RunRecord]]]:
        """Run the periods that the staged table lacks. Return the rows, and the periods that a rollback must leave."""
        build, how = self._build, self._how
        staged = (yield from build.ask(lambda area: area.history(name))).runs
        due, rows, left = periods.still_to_run(held, asked, staged), 0, list[RunRecord]()
        if how.obstacle:
            return 0, due
        is_in_copy = {(run.period, *run.overrides.items()) for run in staged}
        for number, period in enumerate(due if how.by_period else due[-1:], 1):
            build.tasks.workspace.tell(f"Restating {build.id} for {period.period} ({number:,} of {len(due):,}).")
            try:
                loaded = yield from self._run_period(
                    name,
                    period,
                    replaces=(period.period, *period.overrides.items()) in is_in_copy or how.range != "all",
                )
            except MustWait as why:
                if not how.is_rollback:
                    raise WorkFailed("cannot-restate", f"{period.period} cannot be run again: {why}.") from None
                loaded = None
            rows += (loaded and loaded.rows) or 0
            left += [] if loaded else [period]
        return rows, left

    def _run_period(self, name: TableName, period: RunRecord, *, replaces: bool) -> Procedure[LoadResult | None]:
        build, places, outputs = self._build, dict[str, TableName](), dict[str, dict[str, str]]()
        for id in self._how.replayed:
            yield from _replay_upstream(TaskBuild(build.context, id), period, name, places, outputs)
        run = build.prepare(period, outputs)
        if run.job.work is None:
            return LoadResult(0)
        work, load = build.staged_run(_without_tests(run), name, places)
        gave_rows = self._how.is_rollback and period.rows and not facts_in(build.tasks.state, build.id).reads_own_target
        if gave_rows and not (yield from build.ask(lambda area: area.gives_rows(work))):
            return None
        if replaces and not MODES[work.mode].tracks_periods:  # a merge would leave the keys that it no longer gives
            work = replace(
                work,
                delete_condition=build.tasks.period_condition(
                    build.id, time_of(period, build.timing), period.overrides
                ),
            )
            if MODES[work.mode].rerun_adds_rows and not work.delete_condition:
                raise MustWait("none of its columns shows which rows that period appended")
        return (yield from build.call(lambda engine: engine.load(work, load), run.job.timeout))

    def _finish(self, name: TableName, rows: int | None, note: str) -> Procedure[Restated]:
        work, load = self._build.staged_run(self._run, name)

        def test(area: BuildArea) -> LoadResult:
            area.finish(name)
            return area.test(work, load)

        return Restated(name, replace((yield from self._build.ask(test)), rows=rows), note)

    def _match(self, name: TableName) -> RowMatch:
        return RowMatch(self._live, name, [(self._renames.get(column, column), column) for column in self._work.key])

    def _refuse_loss(self, name: TableName) -> Procedure[None]:
        build, work = self._build, self._work
        by_hand = yield from self._keep_hand_made_values(name)
        if build.id in build.context.request.may_lose_rows:
            return
        lost, held, by_key = yield from build.ask(lambda area: area.lost_rows(self._match(name)))
        what = "rows" if not by_key else "partitions" if MODES[work.mode].tracks_periods else "keys"
        if not (lost or by_hand):
            return
        fix = build.context.request.how_to_lose_rows(build.id)
        loss = (
            f"{lost:,} of its {held:,} {what}"
            if lost
            else f"the values of {', '.join(by_hand)}, which was added by hand"
        )
        raise WorkFailed(
            "data-loss",
            f"Computing {build.table} again would lose {loss}, so the old rows stay. A source may have dropped old "
            f"data: restate fewer periods, or none. If the loss is meant, {fix}.",
        )

    def _keep_hand_made_values(self, name: TableName) -> Procedure[list[str]]:
        """Carry over the values of hand-made columns, where rows have a key. Return the columns that lose theirs."""
        columns = yield from self._build.ask(lambda area: area.filled_by_hand(self._live))
        if columns and unique_key(self._work.mode, self._work.key):
            yield from self._build.ask(lambda area: area.carry_over_columns(self._match(name), columns))
            return []
        return columns


def _replay_upstream(
    build: TaskBuild,
    period: RunRecord,
    restated: TableName,
    places: dict[str, TableName],
    outputs: dict[str, dict[str, str]],
) -> Procedure[None]:
    """Build a task that depends on the date for a past period, in a table that only this restatement reads."""
    at = time_of(period, build.timing)
    at = period_for(build.tasks, TaskInstance(build.id, at)) if build.timing.cron else at
    run = build.prepare(RunRecord("", iso(at), overrides=period.overrides), outputs)
    if run.job.work is None:
        raise MustWait(f"{build.id} is skipped for it, as {run.job.skip}")
    name, run = staged_name(build.table.name, short_hash(restated, build.id)), _without_tests(run)
    if build.inputs.is_view(build.id):
        loaded = yield from build.build_view(run, name, tests=True, replayed=places)
    else:
        work, load = build.staged_run(run, name, places)
        staged = StagedTable(name, None, EnsureTable(Relation(build.connection, name), query=work.query))
        if not facts_in(build.tasks.state, build.id).provides[build.key].owns:  # a Table declares its columns
            staged = build.staged_table(name)

        def fill(engine: Engine) -> LoadResult:
            engine.build_area.stage_table(staged)
            return engine.load(work, load)

        loaded = yield from build.call(fill, run.job.timeout)
    places |= dict.fromkeys(build.inputs.names_of(build.key), name)
    outputs[build.id] = outcome_of(run, loaded).outputs


def _cannot_run(runs: Sequence[RunRecord], why: str) -> str:
    if not runs:
        return ""
    return f"These periods keep the rows of the undone version, since {why}: {periods.listed_periods(runs)}."


def _without_tests(run: PreparedRun) -> PreparedRun:
    """Leave out a run's tests: they run once, on the whole history."""
    assert run.job.work and run.job.work.sql
    return replace(run, job=replace(run.job, work=replace(run.job.work.sql, tests=())))
