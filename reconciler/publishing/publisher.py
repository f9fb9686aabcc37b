"""Makes the approved versions live. A failure holds back what requires it, and nothing else."""

import time
from collections import defaultdict
from collections.abc import Collection
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

from msgspec.structs import replace

from reconciler.approval import backlog
from reconciler.environments import PROD
from reconciler.index.analysis import Graph
from reconciler.index.index import live_state
from reconciler.index.workspace import Workspace
from reconciler.ledger.ledger import Ledger
from reconciler.masking.redaction import redactor_for, written_secrets
from reconciler.masking.stored_marks import refuse_same_database
from reconciler.model.connections import redacted, spellings_of
from reconciler.model.diagnostics import CannotRun
from reconciler.model.facts import TABLE, connection_key
from reconciler.model.graphs import reachable
from reconciler.model.masks import marks_of
from reconciler.model.objects import Object, short_hash
from reconciler.model.plans import Edit
from reconciler.model.repo_state import RepoState, facts_in
from reconciler.model.results import Release, Result
from reconciler.model.tables import Relation
from reconciler.operations.interpreter import Interpreter
from reconciler.operations.planner import OperationFailed, Transition, blaming, operations_for
from reconciler.planning.decision import Decision, ReleaseRequest, decide, with_edits_applied
from reconciler.publishing.checks import Notes, QuotaGate, plan_failures, release_failures, rule_failures
from reconciler.publishing.ledger_writer import LedgerWriter, MarkRecorder, changes_rows, owe_run
from reconciler.sessions.pool import HeldSessions

_BATCH_SECONDS = 10
_DOUBT = " It may have taken effect: the next apply finds out."


class Publisher:
    """Publishes what the ledger has as approved, and records each result there."""

    def __init__(self, workspace: Workspace, writer: LedgerWriter, *, in_ci: bool = False) -> None:
        self._workspace, self._writer, self._in_ci = workspace, writer, in_ci
        self._ledger = ledger = writer.ledger
        self.live = live_state(workspace, ledger)
        self._notes: Notes = defaultdict(dict)
        self._held_back: dict[str, str] = {}  # id -> why it takes no further part
        self._begun = set(ledger.header.intent)  # an interrupted apply may have committed these ids
        self._in_doubt: set[str] = set()  # ids whose database could not say whether it had committed
        self.results: dict[str, Result] = {}
        self.needs_run: set[str] = set()  # the published objects whose next run may give other rows

    @property
    def unsettled(self) -> set[str]:
        """The ids whose publish may have committed without being recorded. The next apply checks their tokens first."""
        ids = self._in_doubt | self._begun if self._in_doubt else ()
        return {id for id in ids if self._ledger.waiting.get(id)}

    def publish(self, only: Collection[str] | None = None, *, was_checked: bool = False) -> None:
        """Publish `only` these ids, or all. `was_checked` skips the rules, which an interrupted apply has passed."""
        self._held_back.clear()
        if only is not None:
            others = {*backlog.waiting_edits(self._ledger), *self._ledger.stale.keys()}.difference(only)
            self._held_back = dict.fromkeys(others, "it is not being retried")
        while (checked := self._decide_and_check(was_checked)) and checked[0].order.steps:
            decision, policy_state = checked
            marks = MarkRecorder(self._ledger, self.live)
            marks.before_publishing(decision.candidate, decision.edits.values())
            if self._in_ci:
                _refuse_throwaway_databases(self._workspace, decision)
            self._record_intent(decision)
            published = self._carry_out(decision, QuotaGate(decision, policy_state))
            marks.after_publishing(self.live, published)
        for old, new in backlog.ids_being_renamed(self._ledger).items():
            if (successor := self._ledger.approved(old)) and new in self.results:
                why = f"it takes the id of an object whose rename to {new} is not published yet"
                self._record(
                    Edit(None, successor), backlog.Failure("cancelled", "conditions", "missing-dependency", why)
                )

    def _decide_and_check(self, was_checked: bool) -> tuple[Decision, RepoState] | None:
        """Decide what to publish, hold back what fails a check, and decide again without it."""
        ledger, waiting = self._ledger, backlog.waiting_edits(self._ledger)
        if not (waiting.keys() | set(ledger.stale.keys())) - self._held_back.keys():
            return None
        unapproved = backlog.unapproved_edits(ledger)
        # The rules that count are the live ones, with the waiting edits of the objects that belong to no project.
        policy_state = with_edits_applied(self.live, (edit for edit in waiting.values() if edit.latest.project is None))
        while True:
            barred = dict.fromkeys(unapproved, "it is unapproved")
            barred |= {id: why for id, why in self._held_back.items() if id in waiting}
            stale = reachable(set(ledger.stale.keys()) - self._held_back.keys(), self._star_readers)
            request = ReleaseRequest(unapproved | waiting, waiting, "required", barred, stale, self._submitters)
            decision = decide(self.live, request)
            failures = {
                left.id: backlog.Failure("cancelled", "conditions", "missing-dependency", left.why)
                for left in decision.choice.left_out
                if left.id not in barred
            }
            if not was_checked:
                failures |= rule_failures(decision, policy_state, self._release, datetime.now(UTC), self._notes)
            failures = failures or plan_failures(decision)
            if not (failures or was_checked):
                failures = release_failures(decision, policy_state, self._release)
            if not failures:
                return decision, policy_state
            if failures.keys() <= self._held_back.keys():
                return None
            for id in sorted(failures.keys() - self._held_back.keys()):
                self._record(waiting.get(id) or self._edit(decision, id), failures[id])

    def _record_intent(self, decision: Decision) -> None:
        """Save the ledger with the ids whose operations may commit from now on, for an apply that follows a kill."""
        ids = {id for step in decision.order.steps for id in step}
        self._writer.save("Record what is about to be published", ids | self.unsettled)

    def _star_readers(self, id: str) -> list[str]:
        """Return the objects that read this one by `*`. They took its old columns while it was stale."""
        readers = (self.live.users(key).items() for key in facts_in(self.live, id).provides)
        return [user for each in readers for user, need in each if need.star and user not in self._held_back]

    def _carry_out(self, decision: Decision, quota: QuotaGate) -> list[Edit]:
        """Make one pass, and return the edits that it published. What requires a failed step waits for the next."""
        following, deferred, marked = decision.order.successors, set[str](), set[str]()
        done: list[Edit] = []
        saved_at = time.monotonic()

        def connection(id: str) -> Object | None:
            return decision.candidate.object(id) or decision.base.object(id)

        def next_refreshes(id: str) -> set[str]:
            return (following[id] & decision.refreshed.keys()) - marked

        def next_undeferred(id: str) -> set[str]:
            return following[id] - deferred

        with HeldSessions(connection, PROD, self._workspace.root, self._workspace.tell) as sessions:
            for step in decision.order.steps:
                if deferred.intersection(step):
                    continue
                edits = [self._edit(decision, id) for id in step]
                if self._attempt(decision, edits, quota, sessions):
                    quota.published(step)
                    done += [edit for edit in edits if edit.id in decision.edits]
                    # The refreshes that this step makes due are recorded with it, so that a kill cannot lose them.
                    due = reachable(step, next_refreshes) - set(step)
                    marked |= due
                    for id in due:
                        self._ledger.stale.put(id, self._release(step[0]))
                else:
                    deferred |= reachable(step, next_undeferred)
                if time.monotonic() - saved_at > _BATCH_SECONDS:
                    self._record_intent(decision)
                    saved_at = time.monotonic()
        reached = decision.candidate if len(done) == len(decision.edits) else with_edits_applied(self.live, done)
        assert isinstance(reached, Graph)
        self.live = reached
        return done

    def _attempt(self, decision: Decision, edits: list[Edit], quota: QuotaGate, sessions: HeldSessions) -> bool:
        """Publish one step's edits together, record their results, and return whether that succeeded."""
        ledger, step = self._ledger, tuple(edit.id for edit in edits)
        culprit, failure = step[0], quota.failure(step)
        if failure is None:
            waiting = [ledger.waiting.get(id) for id in step if id in decision.edits]
            tokens = sorted(each.token for each in waiting if each)
            token = short_hash(tokens) + tokens[0] if tokens else uuid4().hex
            was_begun = any(id in self._begun or id in self._in_doubt for id in step)
            interpreter = Interpreter(sessions.engine, token, self._writer.guard, was_begun=was_begun)
            try:
                transition = Transition(decision.base, decision.candidate, edits)
                operations = operations_for(transition, PROD, datetime.now(UTC), self._included, self._owned)
                if not self._writer.is_dry_run:
                    self._refuse_same_database(decision, step, sessions)
                    interpreter.publish(operations.listed)
            except OperationFailed as error:
                message = _redacted_message(ledger, decision, error) + _DOUBT * interpreter.is_in_doubt
                culprit, failure = error.id, backlog.Failure("failed", error.stage, error.code, message)
            self._begun.difference_update(step)
            self._in_doubt.difference_update(step)
            self._in_doubt.update(step if interpreter.is_in_doubt else ())
        for edit in edits:
            if failure is None:
                self._record(edit, None, operations.owned_after[edit.id])
                owe_run(ledger, decision, edit)
                if changes_rows(decision, edit):
                    self.needs_run.add(edit.id)
            elif edit.id == culprit:
                self._record(edit, failure)
            else:
                why = f"it is published together with {culprit}, which failed"
                self._record(edit, backlog.Failure("cancelled", "conditions", "missing-dependency", why))
        return failure is None

    def _refuse_same_database(self, decision: Decision, step: Collection[str], sessions: HeldSessions) -> None:
        ledger = self._ledger
        # A Connection that this release edits may lead elsewhere from now on.
        recorded = {k: v for k, v in ledger.header.databases.items() if connection_key(k) not in decision.edits}
        try:
            for id in step:
                with blaming([id]):
                    refuse_same_database(
                        decision.candidate, id, lambda name: sessions.engine(name).identity(), recorded
                    )
        finally:
            ledger.header = replace(ledger.header, databases=recorded)

    def _record(self, edit: Edit, failure: backlog.Failure | None, holds: tuple[Relation, ...] = ()) -> None:
        result = backlog.result_of(self._ledger, edit, failure, self._notes[edit.id])
        backlog.record_result(self._ledger, edit, result, holds)
        if result.change != "refreshed" or edit.id not in self.results or self.results[edit.id].change == "refreshed":
            self.results.pop(edit.id, None)
            self.results[edit.id] = result
        if failure:
            self._held_back[edit.id] = f"it {'failed' if failure.status == 'failed' else 'was cancelled'}"

    @staticmethod
    def _edit(decision: Decision, id: str) -> Edit:
        if id in decision.edits:
            return decision.edits[id]
        unchanged = decision.base.object(id)
        return Edit(unchanged, unchanged)

    def _release(self, id: str) -> Release:
        return backlog.release_of(self._ledger, id)

    def _submitters(self, id: str) -> set[str]:
        return {self._release(id).publisher, *self._release(id).authors}

    def _owned(self, id: str) -> tuple[Relation, ...]:
        head = self._ledger.heads.get(id)
        return head.holds if head else ()

    def _included(self, edit: Edit, path: str) -> bytes:
        published = self._ledger.published(edit.id) if edit.before is edit.after else None
        release = published.result.release if published else self._release(edit.id)
        content = self._workspace.tree(release.commit).read(path)
        if content is None:
            raise CannotRun(
                f"{path}, which {edit.id} includes, is not in the commit that released it", "run `git fetch`"
            )
        return content


def _redacted_message(ledger: Ledger, decision: Decision, error: OperationFailed) -> str:
    """Return the database's error without masked values, those of old rows included: the ledger keeps it for good."""
    base = decision.base.with_retained(marks_of(ledger.retained_marks()))
    old, new = (redactor_for(state, error.id) for state in (base, decision.candidate))
    secrets = spellings_of(written_secrets(decision.candidate, error.id))
    return redacted((old if new.words is None else new).message_of(error), secrets)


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
