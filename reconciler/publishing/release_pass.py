"""One pass over a Decision: build and test aside, then switch. After a failure, the caller decides the rest again."""

from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple
from uuid import uuid4

from msgspec.structs import replace

from reconciler.approval import backlog
from reconciler.approval.backlog import Failure
from reconciler.engines.base.database import TransientError
from reconciler.environments import PROD
from reconciler.expressions.scheduled_times import now
from reconciler.ledger.records import FailedBuild
from reconciler.masking.stored_marks import refuse_same_database
from reconciler.model.builds import BuildResult
from reconciler.model.continuous import JOB_FAILED
from reconciler.model.diagnostics import CannotRun
from reconciler.model.facts import connection_key, split_table_key
from reconciler.model.graphs import reachable
from reconciler.model.objects import Object, short_hash
from reconciler.model.operations import ROWS_CHANGED, WorkFailed
from reconciler.model.plans import Edit
from reconciler.model.query_tags import tagged
from reconciler.model.repo_state import Aliases, downstream_graph, facts_in, target_of
from reconciler.model.tables import Relation
from reconciler.operations.interpreter import UNREACHABLE, Interpreter, PublishStep
from reconciler.operations.planner import OperationFailed, Transition, blaming, operations_for
from reconciler.planning.builds import BuildPlan
from reconciler.planning.decision import Decision
from reconciler.publishing.blame import Blame
from reconciler.publishing.build_request import build_request
from reconciler.publishing.ledger_writer import LedgerWriter, MarkRecorder, changes_rows
from reconciler.publishing.progress import ApplyProgress
from reconciler.publishing.steps import ReleaseStep, switch_step, transactions, with_builds
from reconciler.publishing.unit_test_gate import unit_test_failures
from reconciler.running.builds.request import BuildOutcome
from reconciler.running.builds.session import MOST_ATTEMPTS
from reconciler.running.task_set import LiveTasks
from reconciler.sessions.pool import HeldSessions

_DOUBT = " It may have taken effect: the next apply finds out."


class PassOutcome(NamedTuple):
    published: list[ReleaseStep]
    failures: dict[str, Failure]  # by the id of an edit or a refresh
    in_doubt: set[str]  # ids whose publish may have committed without being recorded


class ReleasePass:
    def __init__(
        self,
        writer: LedgerWriter,
        progress: ApplyProgress,
        live: LiveTasks,
        decision: Decision,
        plan: BuildPlan,
        begun: set[str],
    ) -> None:
        """`begun` are the ids that an interrupted or failed attempt may have committed."""
        self._writer, self._progress, self._live, self._decision, self._plan = writer, progress, live, decision, plan
        self._workspace, self._ledger, self._begun = live.workspace, writer.ledger, begun
        self.marks = MarkRecorder(self._ledger, decision.base, decision.candidate, decision.edits.values())
        self._blame = Blame(decision, plan, self.marks.expected)
        self._outcome = PassOutcome([], self._blame.failures, set())
        self._target_of = partial(target_of, decision.candidate)
        self._outcomes: dict[str, BuildOutcome] = {}
        tokens = [self._token_of(id) for id in decision.edits]
        self._token = short_hash(sorted(tokens)) if tokens else uuid4().hex  # the same again after a kill

    def run(self, ids: Sequence[tuple[str, ...]], left_out: Collection[str]) -> PassOutcome:
        """Publish the steps with these ids. `left_out` are objects of the Decision that wait for a later pass."""
        steps, failures = [step for each in ids if (step := self._step(each))], self._blame.failures
        if failures:
            return self._outcome
        if self._writer.is_dry_run:
            expected = self._plan.expected(now())
            self._progress.builds |= {each.id: BuildResult(each.id, each.action, each.why) for each in expected}
            return self._outcome._replace(published=steps)
        has_builds = any(each.action != "wait" and self._target_of(id) for id, each in self._plan.builds.items())
        names = {each.release.name for id in self._decision.edits if (each := self._ledger.waiting.get(id))}
        with tagged(release=",".join(sorted(names))), ExitStack() as stack:
            done = self._committed(steps)
            if not failures:
                self._run_unit_tests(steps, {*done, *left_out})
            if has_builds and not failures:
                self._build(stack, [step for step in steps if step.ids[0] not in done], done, left_out)
            if not failures:
                sessions = stack.enter_context(self._sessions())
                self._switch([with_builds(step, self._outcomes) for step in steps], sessions)
        return self._outcome

    def _sessions(self) -> HeldSessions:
        decision, workspace = self._decision, self._workspace

        def connection(id: str) -> Object | None:
            return decision.candidate.object(id) or decision.base.object(id)

        return HeldSessions(connection, PROD, workspace.root, workspace.tell, self._progress.session.pool)

    # The steps

    def _step(self, ids: tuple[str, ...]) -> ReleaseStep | None:
        decision = self._decision
        edits = [edit_of(decision, id) for id in ids]
        tokens = sorted(each.token for id in ids if id in decision.edits and (each := self._ledger.waiting.get(id)))
        token = short_hash(tokens) + tokens[0] if tokens else self._unedited_token(ids[0])
        try:
            transition = Transition(decision.base, decision.candidate, edits)
            return ReleaseStep(
                ids, edits, token, operations_for(transition, PROD, datetime.now(UTC), self._included, self._owned)
            )
        except OperationFailed as error:
            self._blame.add(ids, error)
            return None

    def _token_of(self, id: str) -> str:
        waiting = self._ledger.waiting.get(id)
        return waiting.token if waiting else ""

    def _unedited_token(self, id: str) -> str:
        return f"{self._token} {short_hash(id)}"

    def _owned(self, id: str) -> tuple[Relation, ...]:
        head = self._ledger.heads.get(id)
        return head.holds if head else ()

    def _included(self, edit: Edit, path: str) -> bytes:
        published = self._ledger.published(edit.id) if edit.before is edit.after else None
        release = published.result.release if published else backlog.release_of(self._ledger, edit.id)
        content = self._workspace.tree(release.commit).read(path)
        if content is None:
            raise CannotRun(
                f"{path}, which {edit.id} includes, is not in the commit that released it", "run `git fetch`"
            )
        return content

    def _committed(self, steps: Sequence[ReleaseStep]) -> set[str]:
        """Return the ids whose rows an earlier attempt has switched already."""
        asked = [(step.ids, step.token, step.connections) for step in steps if not self._begun.isdisjoint(step.ids)]
        stepped = {id for step in steps for id in step.ids}
        for id in (id for id in self._plan.builds if id in self._begun and id not in stepped and self._target_of(id)):
            asked.append(((id,), self._unedited_token(id), {split_table_key(self._target_of(id))[0]}))
        done = set[str]()
        with self._sessions() as sessions:
            interpreter = Interpreter(sessions.engine)
            for ids, token, connections in asked:
                try:
                    with blaming(ids):
                        if connections and all(interpreter.has_published(token, each) for each in connections):
                            done.update(ids)
                except OperationFailed as error:
                    self._outcome.in_doubt.update(ids)
                    self._blame.add(ids, error, _DOUBT)
        return done

    def _run_unit_tests(self, steps: Sequence[ReleaseStep], skipped: Collection[str]) -> None:
        decision = self._decision
        ids = {*(id for step in steps for id in step.ids), *self._plan.builds}.difference(skipped)
        edited_steps = {id: step.ids for step in steps for id in step.ids if id in decision.edits}
        for error in unit_test_failures(self._workspace, decision, ids, self._progress.session.pool):
            self._blame.add(edited_steps.get(error.id, ()), error)

    # Building

    def _build(
        self, stack: ExitStack, steps: Sequence[ReleaseStep], done: Collection[str], left_out: Collection[str]
    ) -> None:
        ledger, progress = self._ledger, self._progress
        request = build_request(
            self._live,
            self._decision,
            self._plan,
            steps,
            switched=done,
            left_out=left_out,
            retained=self.marks.expected,
            step_of=lambda id: self._step((id,)),
        )
        connections = {split_table_key(key)[0] for id in request.builds if (key := self._target_of(id))}
        connections |= {name for step in steps for name in step.connections}

        def save() -> None:
            self._writer.save("Record what is being built", self._begun)

        if not connections <= set(ledger.header.staging):
            ledger.header = replace(ledger.header, staging=tuple(sorted({*ledger.header.staging, *connections})))
            save()
        failures = {} if progress.repeats_failed_builds else ledger.header.failed_builds
        progress.session.memory = progress.session.memory._replace(failures=failures | progress.failed_builds)
        claimed = {id: self._token_of(id) for step in steps for id in step.ids}
        with progress.claims.giving_way(self._writer, claimed, save) as tick:
            self._outcomes = stack.enter_context(progress.session.built(request, tick))
        edited_steps = {id: step.ids for step in steps for id in step.ids if id in self._decision.edits}
        for id, outcome in self._outcomes.items():
            if failure := outcome.failure:
                is_passing = isinstance(failure, TransientError) or failure.code in (*UNREACHABLE, "locked")
                progress.keeps_staged |= is_passing
                if not is_passing:
                    progress.failed_builds[outcome.key] = FailedBuild(
                        failure.code, failure.message, outcome.fails_live_too
                    )
                if not outcome.fails_live_too:
                    self._blame.add(edited_steps.get(id, ()), OperationFailed(id, failure))

    # Switching

    def _switch(self, steps: Sequence[ReleaseStep], sessions: HeldSessions) -> None:
        ledger, stepped = self._ledger, {id for step in steps for id in step.ids}
        for step in steps:
            self._refuse_same_database(step, sessions)
            self._skip_failed_jobs(step)
        if self._outcome.failures:
            return
        switches = [
            switch_step(id, self._unedited_token(id), outcome.switch)
            for id, outcome in self._outcomes.items()
            if outcome.switch and id not in stepped
        ]
        built = filter(None, map(self._target_of, self._outcomes))
        for connection in sorted(
            {split_table_key(key)[0] for key in built}.union(*(step.connections for step in steps))
        ):
            with suppress(WorkFailed):  # the switch reports it
                engine = sessions.engine(connection)  # so that a database file stays open while the ledger is saved
                if not sessions.address(connection).is_single_process:
                    known = ledger.header.published_to | {connection: engine.identity()}
                    ledger.header = replace(ledger.header, published_to=known)
        self._record_intent([*steps, *switches])
        successors = self._decision.order.successors
        changing = [id for step in steps if step.operations.listed for id in step.ids]
        following = reachable((each for id in changing for each in successors[id]), successors.__getitem__)
        for group in transactions(steps, switches, Aliases(self._decision.candidate).others):
            batch = [
                PublishStep(step.token, step.operations.listed, not following.isdisjoint(step.ids)) for step in group
            ]
            was_begun = not all(self._begun.isdisjoint(step.ids) for step in group)
            interpreter = Interpreter(
                sessions.engine, self._writer.guard, version=ledger.header.switch, was_begun=was_begun
            )
            try:
                interpreter.publish_steps(batch)
            except OperationFailed as error:
                self._explain(error, group, batch, interpreter)
                return
            self._outcome.published.extend(group)

    def _record_intent(self, steps: Sequence[ReleaseStep]) -> None:
        """Save the ledger with the ids whose operations may commit from now on, for an apply that follows a kill."""
        ledger, requested = self._ledger, self._ledger.header.requested_runs
        self.marks.before_publishing()
        ids = {*(id for step in steps for id in step.ids), *(edit.old_id for step in steps for edit in step.edits)}
        asked = tuple(sorted({*requested, *self.runs_after(steps)})) if self._progress.wants_runs else requested
        edited = {id for edit in self._decision.edits.values() for id in (edit.id, edit.old_id)}
        unedited = {*ledger.header.rebuilt_only, *filter(ledger.waiting.get, ids - self._begun)} - edited
        ledger.header = replace(
            ledger.header,
            switch=ledger.header.switch + 1,
            requested_runs=asked,
            rebuilt_only=tuple(sorted(unedited)),
        )
        self._writer.save("Record what is about to be published", {*ids, *self._begun})
        ledger.header = replace(ledger.header, requested_runs=requested)  # the publisher adds those that it publishes

    def _explain(
        self,
        error: OperationFailed,
        group: Sequence[ReleaseStep],
        batch: Sequence[PublishStep],
        interpreter: Interpreter,
    ) -> None:
        """Work out what a failed transaction means for its steps."""
        session = self._progress.session
        for step in group:
            if interpreter.is_in_doubt or step.connections & interpreter.committed:
                self._outcome.in_doubt.update(step.ids)
        if error.code == ROWS_CHANGED and session.conflicts < MOST_ATTEMPTS:
            self._workspace.tell(
                f"The table of {error.id} was written to during its build, so runs now wait while the build catches up."
            )
            session.conflicts += 1
            return
        if error.code == JOB_FAILED:
            failed = FailedBuild(error.code, self._blame.redacted(error))
            self._progress.failed_builds[self._job_key(error.id)] = failed
        self._progress.keeps_staged |= error.code in (*UNREACHABLE, "locked", ROWS_CHANGED)
        self._blame.add(
            next(step.ids for step in group if error.id in step.ids), error, _DOUBT * interpreter.is_in_doubt
        )
        if error.code == "locked" or interpreter.is_in_doubt:
            return
        # A transaction shows only its first failure. Trying the independent steps alone saves a pass for each other.
        for step, alone in zip(group, batch, strict=True):
            if not (alone.follows_others or error.id in step.ids or any(id in self._outcomes for id in step.ids)):
                try:
                    interpreter.try_out(alone)
                except OperationFailed as other:
                    self._blame.add(step.ids, other)

    def _skip_failed_jobs(self, step: ReleaseStep) -> None:
        """Do not repeat a job that has failed, unless asked to: each try stops the one that is running."""
        progress = self._progress
        known = progress.failed_builds | ({} if progress.repeats_failed_builds else self._ledger.header.failed_builds)
        for id in (id for id in step.ids if known and id not in self._begun):
            if failed := known.get(key := self._job_key(id)):
                progress.failed_builds[key] = failed
                self._blame.add(step.ids, OperationFailed(id, WorkFailed(failed.code, failed.message)))

    def _job_key(self, id: str) -> str:
        return short_hash(facts_in(self._decision.candidate, id).continuous, self._token_of(id))

    def _refuse_same_database(self, step: ReleaseStep, sessions: HeldSessions) -> None:
        ledger, decision = self._ledger, self._decision
        # A Connection that this release edits may lead elsewhere from now on.
        recorded = {k: v for k, v in ledger.header.databases.items() if connection_key(k) not in decision.edits}
        try:
            for id in step.ids:
                with blaming([id]):
                    refuse_same_database(
                        decision.candidate, id, lambda name: sessions.engine(name).identity(), recorded
                    )
        except OperationFailed as error:
            self._blame.add(step.ids, error)
        if recorded != ledger.header.databases:
            ledger.header = replace(ledger.header, databases=recorded)

    # Outcomes

    def build_results(self) -> dict[str, BuildResult]:
        """Say what became of the rows of each task that the published steps reach."""
        published = {id for step in self._outcome.published for id in step.ids}
        is_whole, results = not (self._outcome.failures or self._outcome.in_doubt) and bool(published), {}
        for id, planned in self._plan.builds.items():
            outcome = self._outcomes.get(id) or BuildOutcome(id, planned.action, planned.why)
            is_unedited = id not in self._decision.edits and id not in self._decision.refreshed and not outcome.switch
            if (id in published or (is_whole and is_unedited)) and (self._target_of(id) or planned.action == "wait"):
                kept = str(outcome.switch.keep_as or "") if outcome.switch else ""
                results[id] = BuildResult(
                    id, outcome.action, outcome.why, outcome.run.rows if outcome.run else None, kept
                )
        return results

    def runs_after(self, steps: Sequence[ReleaseStep]) -> set[str]:
        """Return what `apply --run` runs after these steps: all that they change or reach, and that was not built."""
        decision, state = self._decision, self._decision.candidate
        changed = {edit.id for step in steps for edit in step.edits if edit.after and changes_rows(decision, edit)}
        built = {id for id, outcome in self._outcomes.items() if outcome.run}
        loaded = {id for id, build in self._plan.builds.items() if build.action == "build" and not self._target_of(id)}
        reached = downstream_graph(state, changed)
        unbuilt = {id for id in reached if id in changed or id in self._plan.builds or not self._target_of(id)}
        return {id for id in unbuilt - built - loaded if facts_in(state, id).runs in ("by hand", "by itself")}


def edit_of(decision: Decision, id: str) -> Edit:
    """Return an object's edit or, for one that is only refreshed, an edit that changes nothing."""
    if id in decision.edits:
        return decision.edits[id]
    unchanged = decision.base.object(id)
    return Edit(unchanged, unchanged)
