"""What a release would do. `plan` describes this value, and `apply` carries it out."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from reconciler.model.findings import Finding
from reconciler.model.keys import describe_key
from reconciler.model.objects import Object
from reconciler.model.plans import Edit, Scope
from reconciler.model.repo_state import RepoState, facts_in
from reconciler.planning.checks import findings_of, inputs_that_differ
from reconciler.planning.explanations import ReleaseStates
from reconciler.planning.order import PublishOrder, publish_order
from reconciler.planning.relations import Requirements, requirements
from reconciler.planning.scope import Selection, select_with_requirements


class ReleaseRequest(NamedTuple):
    offered: Mapping[str, Edit]  # all that could ship
    selected: Collection[str]
    scope: Scope = "all"
    barred: Mapping[str, str] = {}  # id -> why it may not ship
    stale: Collection[str] = ()  # unchanged objects whose refresh is still due
    people: Callable[[str], Collection[str]] = lambda _: ()  # who submits an edit, for `user:` grants
    dev: Callable[[], RepoState | None] = lambda: None  # asked only about what nothing here provides


class Decision(NamedTuple):
    base: RepoState
    candidate: RepoState
    full: RepoState  # with all that was offered
    edits: dict[str, Edit]
    requires: Requirements
    choice: Selection
    refreshed: dict[str, str]  # id -> why
    order: PublishOrder
    findings: list[Finding]

    def in_order(self) -> list[Edit]:
        return sorted(self.edits.values(), key=lambda edit: (self.order.waves[edit.id], edit.id))


class Prospect(NamedTuple):
    """What follows from all the edits on offer, whichever of them are selected."""

    full: RepoState
    requires: Requirements


def prospect_of(base: RepoState, offered: Mapping[str, Edit]) -> Prospect:
    full = with_edits_applied(base, offered.values())
    return Prospect(full, requirements(base, full, offered))


def decide(base: RepoState, request: ReleaseRequest, prospect: Prospect | None = None) -> Decision:
    offered = request.offered
    full, requires = prospect or prospect_of(base, offered)
    choice = select_with_requirements(base, full, offered, requires, request.selected, request.scope, request.barred)
    edits = {id: offered[id] for id in sorted(choice.reasons)}
    candidate = full if len(edits) == len(offered) else with_edits_applied(base, edits.values())
    edited = {id for edit in edits.values() for id in (edit.id, edit.old_id)}
    refreshed = {id: "its last refresh did not finish" for id in request.stale if candidate.facts(id)}
    for id in candidate.touched:
        if id not in edited and facts_in(base, id).rendered != facts_in(candidate, id).rendered:
            refreshed[id] = f"{' and '.join(map(describe_key, inputs_that_differ(base, candidate, id)))} changed"
    refreshed = {id: refreshed[id] for id in sorted(refreshed.keys() - edited)}
    findings = findings_of(
        ReleaseStates(base, candidate, full, edits, request.people, request.dev), requires, choice.stale
    )
    order = publish_order(base, candidate, edits, refreshed, requires)
    return Decision(base, candidate, full, edits, requires, choice, refreshed, order, findings)


def with_edits_applied(base: RepoState, edits: Iterable[Edit]) -> RepoState:
    """Return `base` with the edits. A version with errors has no facts, so the old one stays, and no reader breaks."""
    sound = [edit for edit in edits if not (edit.after and edit.after.problems)]
    versions: dict[str, Object | None] = {edit.old_id: None for edit in sound}
    return base.with_edits(versions | {edit.id: edit.after for edit in sound})
