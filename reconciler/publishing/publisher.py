"""Moves live toward approved. A failure holds back what requires it, and nothing else."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection
from datetime import UTC, datetime
from uuid import uuid4

from msgspec.structs import replace

from reconciler.catalog.graph import Graph
from reconciler.catalog.workspace import Workspace
from reconciler.model.errors import CannotRun
from reconciler.model.graphs import reachable
from reconciler.model.hashing import short_hash
from reconciler.model.hiding import forms_of, hidden
from reconciler.model.keys import connection_key
from reconciler.model.objects import Object
from reconciler.model.plans import Edit
from reconciler.model.results import Release, Result
from reconciler.model.retained import marks_of
from reconciler.model.snapshot import Snapshot, facts_in
from reconciler.model.tables import Relation
from reconciler.model.work import WorkFailed
from reconciler.planning.decision import Decision, Request, decide, with_all
from reconciler.publishing.backlog import (
    Setback,
    ids_being_renamed,
    record,
    release_of,
    result_of,
    unapproved_edits,
    waiting_edits,
)
from reconciler.publishing.effects import Attempt, StepFailed, work_of
from reconciler.publishing.gates import Notes, QuotaGate, plan_setbacks, release_setbacks, rule_setbacks
from reconciler.publishing.once import changes_rows, owe_run
from reconciler.publishing.retained_marks import MarkRecorder
from reconciler.repo.ledger import Ledger
from reconciler.running.masking.messages import discretion_for
from reconciler.running.same_database import refuse_same_database
from reconciler.running.secrets import written_secrets
from reconciler.running.sessions import Sessions

_BATCH_SECONDS = 10
_DOUBT = " It may have taken effect: the next apply finds out."


class Publisher:
    """`save` writes the ledger, with the intent to carry out a decision and to settle some objects.

    `guard` raises once the lease is lost.
    """

    def __init__(
        self,
        workspace: Workspace,
        ledger: Ledger,
        live: Graph,
        save: Callable[[Decision, Collection[str]], None],
        guard: Callable[[], None],
    ) -> None:
        self._workspace = workspace
        self._ledger = ledger
        self.live = live
        self._save = save
        self._guard = guard
        self._notes: Notes = defaultdict(dict)
        self._held: dict[str, str] = {}  # id -> why it takes no further part
        self._begun = set(ledger.header.intent)  # an earlier apply may have published these, and none has asked yet
        self._doubted: set[str] = set()  # their databases could not say
        self.results: dict[str, Result] = {}
        self.with_new_rows: set[str] = set()  # the published objects whose next run may give other rows

    @property
    def unsettled(self) -> set[str]:
        """Those whose waiting version may be in its database. What was to follow one in doubt is in doubt too."""
        ids = self._doubted | self._begun if self._doubted else ()
        return {id for id in ids if self._ledger.waiting.get(id)}

    def publish(self, only: Collection[str] | None = None, *, was_cleared: bool = False) -> None:
        """`was_cleared`: a killed apply had let these through, so their effects may be there already."""
        self._held.clear()
        if only is not None:
            others = {*waiting_edits(self._ledger), *self._ledger.stale.keys()}.difference(only)
            self._held = dict.fromkeys(others, "it is not being retried")
        while (cleared := self._cleared(was_cleared)) and cleared[0].order.steps:
            decision, governing = cleared
            marks = MarkRecorder(self._ledger, self.live)
            marks.before_publishing(decision.candidate, decision.edits.values())
            self._save(decision, self.unsettled)
            published = self._carry_out(decision, QuotaGate(decision, governing))
            marks.after_publishing(self.live, published)
        for old, new in ids_being_renamed(self._ledger).items():
            if (successor := self._ledger.approved(old)) and new in self.results:
                why = f"it takes the id of an object whose rename to {new} is not published yet"
                self._record(Edit(None, successor), Setback("cancelled", "conditions", "missing-dependency", why))

    def rehearse(self) -> None:
        """Give the results that `publish` would, if every database agreed."""
        if cleared := self._cleared(False):
            for id in (id for step in cleared[0].order.steps for id in step):
                edit = self._edit(cleared[0], id)
                self.results[id] = result_of(self._ledger, edit, None, self._notes[id])

    def _cleared(self, was_cleared: bool) -> tuple[Decision, Snapshot] | None:
        """Decide, hold back what fails a gate, and decide again without it."""
        ledger, waiting = self._ledger, waiting_edits(self._ledger)
        if not (waiting.keys() | set(ledger.stale.keys())) - self._held.keys():
            return None
        unapproved = unapproved_edits(ledger)
        governing = with_all(self.live, (edit for edit in waiting.values() if edit.latest.project is None))
        while True:
            barred = dict.fromkeys(unapproved, "it is unapproved")
            barred |= {id: why for id, why in self._held.items() if id in waiting}
            stale = reachable(set(ledger.stale.keys()) - self._held.keys(), self._copying)
            request = Request(unapproved | waiting, waiting, "required", barred, stale, self._submitters)
            decision = decide(self.live, request)
            setbacks = {
                left.id: Setback("cancelled", "conditions", "missing-dependency", left.why)
                for left in decision.choice.left_out
                if left.id not in barred
            }
            if not was_cleared:
                setbacks |= rule_setbacks(decision, governing, self._release, datetime.now(UTC), self._notes)
            setbacks = setbacks or plan_setbacks(decision)
            if not (setbacks or was_cleared):
                setbacks = release_setbacks(decision, governing, self._release)
            if not setbacks:
                return decision, governing
            if setbacks.keys() <= self._held.keys():
                return None
            for id in sorted(setbacks.keys() - self._held.keys()):
                self._record(waiting.get(id) or self._edit(decision, id), setbacks[id])

    def _copying(self, id: str) -> list[str]:
        """Those that take their shape from an object. While its refresh was overdue, they took the old one."""
        readers = (self.live.users(key).items() for key in facts_in(self.live, id).provides)
        return [user for each in readers for user, need in each if need.star and user not in self._held]

    def _carry_out(self, decision: Decision, quota: QuotaGate) -> list[Edit]:
        """Make one pass, and return the edits that it published. What requires a failed step waits for the next."""
        following, deferred, marked = decision.order.following, set[str](), set[str]()
        done: list[Edit] = []
        saved_at = time.monotonic()

        def connection(id: str) -> Object | None:
            return decision.candidate.object(id) or decision.base.object(id)

        def next_refreshes(id: str) -> set[str]:
            return (following[id] & decision.refreshed.keys()) - marked

        def next_undeferred(id: str) -> set[str]:
            return following[id] - deferred

        with Sessions(connection, self._workspace.root, self._workspace.tell) as sessions:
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
                    self._save(decision, self.unsettled)
                    saved_at = time.monotonic()
        reached = decision.candidate if len(done) == len(decision.edits) else with_all(self.live, done)
        assert isinstance(reached, Graph)
        self.live = reached
        return done

    def _attempt(self, decision: Decision, edits: list[Edit], quota: QuotaGate, sessions: Sessions) -> bool:
        ledger, step = self._ledger, tuple(edit.id for edit in edits)
        culprit, setback = step[0], quota.setback(step)
        if setback is None:
            waiting = [ledger.waiting.get(id) for id in step if id in decision.edits]
            tokens = sorted(each.token for each in waiting if each)
            token = short_hash(tokens) + tokens[0] if tokens else uuid4().hex
            attempt = Attempt(
                sessions, token, self._guard, was_begun=any(id in self._begun or id in self._doubted for id in step)
            )
            try:
                self._refuse_same_database(decision, step, sessions)
                pieces, holds = work_of(decision, edits, self._holds, self._included, datetime.now(UTC))
                attempt.carry_out(pieces)
            except StepFailed as failure:
                cause, said = failure.cause, _discreet(ledger, decision, failure)
                culprit, setback = (
                    failure.id,
                    Setback("failed", cause.stage, cause.code, said + _DOUBT * attempt.is_in_doubt),
                )
            self._begun.difference_update(step)
            self._doubted.difference_update(step)
            self._doubted.update(step if attempt.is_in_doubt else ())
        for edit in edits:
            if setback is None:
                self._record(edit, None, holds[edit.id])
                owe_run(ledger, decision, edit)
                if changes_rows(decision, edit):
                    self.with_new_rows.add(edit.id)
            elif edit.id == culprit:
                self._record(edit, setback)
            else:
                why = f"it is published together with {culprit}, which failed"
                self._record(edit, Setback("cancelled", "conditions", "missing-dependency", why))
        return setback is None

    def _refuse_same_database(self, decision: Decision, step: Collection[str], sessions: Sessions) -> None:
        ledger = self._ledger
        # A Connection that this release edits may lead elsewhere from now on.
        recorded = {k: v for k, v in ledger.header.databases.items() if connection_key(k) not in decision.edits}
        try:
            for id in step:
                refuse_same_database(decision.candidate, id, lambda name: sessions.engine(name).identity(), recorded)
        except WorkFailed as failure:
            raise StepFailed(id, failure) from failure
        finally:
            ledger.header = replace(ledger.header, databases=recorded)

    def _record(self, edit: Edit, setback: Setback | None, holds: tuple[Relation, ...] = ()) -> None:
        result = result_of(self._ledger, edit, setback, self._notes[edit.id])
        record(self._ledger, edit, result, holds)
        if result.change != "refreshed" or edit.id not in self.results or self.results[edit.id].change == "refreshed":
            self.results.pop(edit.id, None)
            self.results[edit.id] = result
        if setback:
            self._held[edit.id] = f"it {'failed' if setback.status == 'failed' else 'was cancelled'}"

    @staticmethod
    def _edit(decision: Decision, id: str) -> Edit:
        if id in decision.edits:
            return decision.edits[id]
        unchanged = decision.base.object(id)
        return Edit(unchanged, unchanged)

    def _release(self, id: str) -> Release:
        return release_of(self._ledger, id)

    def _submitters(self, id: str) -> set[str]:
        return {self._release(id).publisher, *self._release(id).authors}

    def _holds(self, id: str) -> tuple[Relation, ...]:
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


def _discreet(ledger: Ledger, decision: Decision, failure: StepFailed) -> str:
    """Return the database's error without masked values, those of old rows included: the ledger keeps it for good."""
    base = decision.base.with_retained(marks_of(ledger.retained_marks()))
    old, new = (discretion_for(snapshot, failure.id) for snapshot in (base, decision.candidate))
    secrets = forms_of(written_secrets(decision.candidate, failure.id))
    return hidden((old if new.words is None else new).message_of(failure.cause), secrets)
