"""Makes the approved versions live. A failure holds back what requires it, and nothing else."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from reconciler.approval import backlog
from reconciler.index.analysis import Graph
from reconciler.index.index import live_state
from reconciler.index.workspace import Workspace
from reconciler.model.builds import BuildResult
from reconciler.model.diagnostics import CannotRun
from reconciler.model.facts import TABLE
from reconciler.model.graphs import reachable
from reconciler.model.plans import Edit
from reconciler.model.repo_state import downstream, downstream_graph, facts_in, providers_for, target_of
from reconciler.model.results import Release, Result
from reconciler.model.tables import Relation
from reconciler.planning.builds import BuildPlan
from reconciler.planning.decision import Decision, ReleaseRequest, decide, with_edits_applied
from reconciler.publishing.checks import Notes, plan_failures, release_failures, rule_failures
from reconciler.publishing.ledger_writer import LedgerWriter, owe_run
from reconciler.publishing.progress import ApplyProgress
from reconciler.publishing.release_pass import ReleasePass, edit_of
from reconciler.publishing.steps import ReleaseStep
from reconciler.running.task_set import LiveTasks

_BEING_BUILT = "another apply is building it"


class Publisher:
    """Publishes what the ledger has as approved, and records each result there."""

    def __init__(
        self, workspace: Workspace, writer: LedgerWriter, progress: ApplyProgress, *, in_ci: bool = False
    ) -> None:
        self._workspace, self._writer, self._progress, self._in_ci = workspace, writer, progress, in_ci
        self._ledger = ledger = writer.ledger
        self.live = live_state(workspace, ledger)
        self._notes: Notes = defaultdict(dict)
        self._held_back: dict[str, str] = {}  # id -> why it takes no further part
        self._unrefreshed: set[str] = set()  # of those, the ids that are not refreshed or rebuilt either
        self._begun = set(ledger.header.intent)  # an interrupted apply may have committed these ids
        self._in_doubt: set[str] = set()  # ids whose database could not say whether it had committed
        self._claimed = {} if writer.is_dry_run else progress.claims.of_others(ledger)
        self.results = progress.results
        self.awaits_first_loads = False  # it has stopped, since what is left reads tables that have yet to be loaded

    @property
    def unsettled(self) -> set[str]:
        """The ids whose publish may have committed without being recorded. The next apply checks their tokens first."""
        ids = self._in_doubt | self._begun if self._in_doubt else ()
        return {id for id in ids if self._ledger.waiting.get(id)}

    @property
    def being_built(self) -> list[str]:
        """The ids that another apply is building, in the very versions that are waiting."""
        ledger = self._ledger
        tokens = {id: waiting.token if (waiting := ledger.waiting.get(id)) else "" for id in self._claimed}
        return [id for id, token in self._claimed.items() if tokens[id] == token and (token or ledger.stale.get(id))]

    def publish(self, only: Collection[str] | None = None, *, was_checked: bool = False) -> None:
        """Publish `only` these ids, or all. `was_checked` skips the rules, which an interrupted apply has passed."""
        self._held_back = dict.fromkeys(self.being_built, _BEING_BUILT)
        self._unrefreshed = set(self._held_back)
        if only is not None:
            others = {*backlog.waiting_edits(self._ledger), *self._ledger.stale.keys()}.difference(only)
            if was_checked:
                self._unrefreshed |= others
                others.update(self._ledger.header.rebuilt_only)
            self._held_back |= dict.fromkeys(others, "it is not being retried")
        # 0.1.0 counted no switches, and published no rows. What it began is finished as it would have done.
        builds = not (was_checked and self._ledger.header.switch == 0)
        while (checked := self._decide_and_check(was_checked, builds)) and checked[0].order.steps:
            decision, plan = self._before_first_loads(*checked) if builds else checked
            if not decision.order.steps:
                return
            if self._in_ci:
                _refuse_throwaway_databases(self._workspace, decision)
            self._make_pass(decision, plan)
            self._mark_readers_stale(plan.first_loads() if self.awaits_first_loads else (), checked[1])
            self._postpone_readers_of_failed_loads()
        self._begun = self.unsettled if was_checked else self._begun
        for old, new in backlog.ids_being_renamed(self._ledger).items():
            if (successor := self._ledger.approved(old)) and new in self.results:
                why = f"it takes the id of an object whose rename to {new} is not published yet"
                self._record(
                    Edit(None, successor), backlog.Failure("cancelled", "conditions", "missing-dependency", why)
                )

    def _decide_and_check(self, was_checked: bool, builds: bool) -> tuple[Decision, BuildPlan] | None:
        """Decide what to publish, hold back what fails a check, and decide again without it."""
        ledger, waiting = self._ledger, backlog.waiting_edits(self._ledger)
        if not (waiting.keys() | set(ledger.stale.keys())) - self._held_back.keys():
            return None
        unapproved = backlog.unapproved_edits(ledger)
        # The rules that count are the live ones, with the waiting edits of the objects that belong to no project.
        policy_state = with_edits_applied(self.live, (edit for edit in waiting.values() if edit.latest.project is None))
        release_of = partial(backlog.release_of, ledger)
        while True:
            barred = dict.fromkeys(unapproved, "it is unapproved")
            barred |= {id: why for id, why in self._held_back.items() if id in waiting}
            stale = reachable(self._stale_and_due() - self._held_back.keys(), self._star_readers)
            request = ReleaseRequest(unapproved | waiting, waiting, "required", barred, stale, self._submitters)
            decision = decide(self.live, request)
            failures = {
                left.id: backlog.Failure("cancelled", "conditions", "missing-dependency", left.why)
                for left in decision.choice.left_out
                if left.id not in barred
            }
            if not was_checked:
                failures |= self._new_readers_of_failed_loads(decision)
                failures |= rule_failures(decision, policy_state, release_of, datetime.now(UTC), self._notes)
            if not failures:
                plan = self._plan_of(decision, stale) if builds else self._plan_of(decision).without_builds()
                failures = plan_failures(decision, plan.findings)
            if not (failures or was_checked):
                failures = release_failures(decision, policy_state, release_of)
            if not failures:
                return decision, plan
            if failures.keys() <= self._held_back.keys():
                return None
            for id in sorted(failures.keys() - self._held_back.keys()):
                self._record_failure(decision, waiting.get(id) or edit_of(decision, id), failures[id])

    @property
    def _failed_loads(self) -> list[str]:
        """The Pipelines and Streams whose first load this apply has tried in vain."""
        return sorted(self._progress.tried_loads.intersection(self._ledger.header.first_loads))

    def _stale_and_due(self) -> set[str]:
        """Return the stale objects, less those that wait for a failed first load."""
        return set(self._ledger.stale.keys()) - downstream_graph(self.live, self._failed_loads).keys()

    def _postpone_readers_of_failed_loads(self) -> None:
        """Have the apply that makes a load build its live readers, also those that were built from the empty table."""
        for loader in self._failed_loads:
            for id in filter(partial(target_of, self.live), downstream(self.live, loader)):
                self._ledger.stale.put(id, backlog.release_of(self._ledger, loader))

    def _new_readers_of_failed_loads(self, decision: Decision) -> dict[str, backlog.Failure]:
        """Cancel the new objects downstream of a failed first load, which would otherwise be published empty."""
        why = "its rows come from {}, whose first load failed; fix that, or give it `on_publish: wait`"
        return {
            id: backlog.Failure("cancelled", "conditions", "missing-dependency", why.format(loader))
            for loader in self._failed_loads
            for id in downstream_graph(decision.candidate, [loader])
            if id in decision.edits and decision.edits[id].type == "new"
        }

    def _plan_of(self, decision: Decision, stale: Collection[str] = ()) -> BuildPlan:
        rolled_back = {id for id in decision.edits if (waiting := self._ledger.waiting.get(id)) and waiting.is_rollback}
        return BuildPlan(decision, rolled_back, stale)

    def _submitters(self, id: str) -> set[str]:
        release = backlog.release_of(self._ledger, id)
        return {release.publisher, *release.authors}

    def _star_readers(self, id: str) -> list[str]:
        """Return the objects that read this one by `*`. They took its old columns while it was stale."""
        readers = (self.live.users(key).items() for key in facts_in(self.live, id).provides)
        return [user for each in readers for user, need in each if need.star and user not in self._held_back]

    def _before_first_loads(self, decision: Decision, plan: BuildPlan) -> tuple[Decision, BuildPlan]:
        """If a build reads a table whose first load is still to come, cut the Decision down to what that load needs."""
        state, owed = decision.candidate, set(self._ledger.header.first_loads) - self._progress.tried_loads
        loaders = owed | {id for id in plan.first_loads() if id not in self._progress.tried_loads}
        readers = downstream_graph(state, loaders).keys() - loaders if not self._writer.is_dry_run else set()
        if not any(id in readers and build.action != "wait" for id, build in plan.builds.items()):
            return decision, plan
        self.awaits_first_loads = True

        def needed(id: str) -> Iterator[str]:
            return (
                each for key, need in facts_in(state, id).needs.items() for each in providers_for(state, id, key, need)
            )

        later = downstream_graph(state, (user for id in loaders for user in downstream(state, id)))
        first = [id for id in owed or loaders if id not in later]  # an edit may be the fix of a load that is owed
        selected = (
            reachable(first, lambda id: (each for each in needed(id) if each not in later)) & decision.edits.keys()
        )
        smaller = decide(self.live, ReleaseRequest(decision.edits, selected, "required", people=self._submitters))
        if plan_failures(smaller, smaller.findings) or (first and not (owed or smaller.edits)):
            self.awaits_first_loads = False
            return decision, plan
        return smaller, self._plan_of(smaller)

    def _mark_readers_stale(self, loaders: Collection[str], whole: BuildPlan) -> None:
        """Have a later round build the live readers of new loaders, which no edit will reach by then."""
        for loader in filter(self._ledger.live, loaders):
            for id in whole.builds.keys() & set(downstream(self.live, loader)):
                if not self._ledger.waiting.get(id):
                    self._ledger.stale.put(id, backlog.release_of(self._ledger, loader))

    def _make_pass(self, decision: Decision, plan: BuildPlan) -> None:
        """Build and switch. A refresh that has failed is left out, with what follows it, until its cause is live.

        An object whose edit is held back is not left out: its live version is refreshed, built and tested as any other.
        """
        ledger, progress, following = self._ledger, self._progress, decision.order.successors
        failed = decision.refreshed.keys() & self._unrefreshed
        left_out = reachable(failed, following.__getitem__)
        steps = [step for step in decision.order.steps if left_out.isdisjoint(step)]
        if not any(id in decision.edits or ledger.stale.get(id) for step in steps for id in step) and failed:
            why = f"it is published after {min(failed)}, whose refresh failed"
            for id in sorted(({*decision.edits, *decision.refreshed} & left_out) - failed):
                failure = backlog.Failure("cancelled", "conditions", "missing-dependency", why)
                self._record_failure(decision, edit_of(decision, id), failure)
            return
        live = LiveTasks(self._workspace, ledger, self.live)
        release = ReleasePass(self._writer, progress, live, decision, plan, self._begun | self._in_doubt)
        outcome = release.run(steps, left_out)
        self._in_doubt |= outcome.in_doubt
        built = {} if self._writer.is_dry_run else release.build_results()
        self._record_builds(decision, plan, built)
        self._record_published(decision, plan, outcome.published)
        for id, failure in outcome.failures.items():
            self._record_failure(decision, edit_of(decision, id), failure)
        settled = {*outcome.failures, *(id for step in outcome.published for id in step.ids)} - outcome.in_doubt
        self._begun -= settled
        self._in_doubt -= settled
        done = [edit for step in outcome.published for edit in step.edits if edit.id in decision.edits]
        reached = decision.candidate if len(done) == len(decision.edits) else with_edits_applied(self.live, done)
        assert isinstance(reached, Graph)
        self.live = reached
        if not self._writer.is_dry_run:
            progress.builds |= built
            progress.session.switched([id for id, each in built.items() if each.action in ("build", "restate")])
            release.marks.after_publishing(
                reached, done, {key for id in built for key in facts_in(reached, id).provides}
            )
        if progress.wants_runs:
            requested = {*ledger.header.requested_runs, *release.runs_after(outcome.published)}
            ledger.header = replace(ledger.header, requested_runs=tuple(sorted(requested)))

    def _record_builds(self, decision: Decision, plan: BuildPlan, built: Mapping[str, BuildResult]) -> None:
        """Record each build with the releases that caused it."""
        ledger = self._ledger
        due = (*decision.edits, *filter(ledger.stale.get, decision.refreshed))
        numbers = {id: backlog.release_of(ledger, id).number for id in due}
        releases = set(numbers.values())
        for id, result in built.items():
            causes = () if len(releases) == 1 else [id] if id in numbers else plan.causes(id)
            for number in {numbers[cause] for cause in causes} or releases:
                ledger.builds.put(str(number), result, id)

    def _record_published(self, decision: Decision, plan: BuildPlan, steps: Sequence[ReleaseStep]) -> None:
        ledger, following, marked = self._ledger, decision.order.successors, set[str]()
        published, loads = {id for step in steps for id in step.ids}, plan.first_loads()

        def next_refreshes(id: str) -> set[str]:
            return (following[id] & decision.refreshed.keys()) - marked

        for step in (step for step in steps if step.edits):
            # The refreshes that this step makes due are recorded with it, so that a kill cannot lose them.
            due = reachable(step.ids, next_refreshes) - set(step.ids)
            marked |= due
            for id in due:
                ledger.stale.put(id, backlog.release_of(ledger, step.ids[0]))
            for edit in step.edits:
                self._record(edit, None, step.operations.owned_after[edit.id])
                owe_run(ledger, decision, edit)
        owed = {*ledger.header.first_loads, *published.intersection(loads)}
        ledger.header = replace(ledger.header, first_loads=tuple(sorted(id for id in owed if ledger.live(id))))

    def _record_failure(self, decision: Decision, edit: Edit, failure: backlog.Failure) -> None:
        """A refresh that fails before its cause is live counts toward the last release that calls for it."""
        ledger, following, causes = self._ledger, decision.order.successors, list[Release]()
        if edit.id in decision.refreshed and not ledger.stale.get(edit.id):
            due = (*decision.edits, *filter(ledger.stale.get, decision.refreshed))
            causes = [backlog.release_of(ledger, id) for id in due if edit.id in reachable([id], following.__getitem__)]
        self._record(edit, failure, cause=max(causes, key=lambda release: release.number, default=None))

    def _record(
        self,
        edit: Edit,
        failure: backlog.Failure | None,
        holds: tuple[Relation, ...] = (),
        cause: Release | None = None,
    ) -> None:
        result = backlog.result_of(self._ledger, edit, failure, self._notes[edit.id], cause)
        backlog.record_result(self._ledger, edit, result, holds)
        if result.change != "refreshed" or edit.id not in self.results or self.results[edit.id].change == "refreshed":
            self.results.pop(edit.id, None)
            self.results[edit.id] = result
        if failure:
            self._held_back[edit.id] = f"it {'failed' if failure.status == 'failed' else 'was cancelled'}"
            self._unrefreshed.update([edit.id] if result.change == "refreshed" else ())

    def results_being_built(self) -> list[Result]:
        """Return a result, which the ledger does not keep, for each version that another apply is building."""
        edits, failure = (
            backlog.waiting_edits(self._ledger),
            backlog.Failure("cancelled", "publish", "being-built", _BEING_BUILT),
        )
        return [backlog.result_of(self._ledger, edits[id], failure, {}) for id in self.being_built if id in edits]


def _refuse_throwaway_databases(workspace: Workspace, decision: Decision) -> None:
    """Refuse to publish to a database file inside the checkout, which a CI job throws away."""
    facts = (
        decision.candidate.facts(id) or facts_in(decision.base, id) for step in decision.order.steps for id in step
    )
    used = {key for each in facts for key, need in each.needs.items() if need.access and not key.startswith(TABLE)}
    for connection in filter(None, map(decision.candidate.object, sorted(used))):
        path = connection.spec.get("prod", {}).get("path")
        if path and (workspace.root / Path(path).expanduser()).resolve().is_relative_to(workspace.git.directory):
            raise CannotRun(
                f"the database of {connection.id}, {path}, is inside the checkout, which this CI job throws away",
                "give it an absolute path on a disk that lasts, or run `reconcile apply` on the production host",
            )
