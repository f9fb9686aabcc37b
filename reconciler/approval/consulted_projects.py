"""The projects that must approve a release although it edits none of their objects.

Those are the projects whose masks it clears or weakens, and those whose tables it restates. They are worked out from
the ledger's definitions, and never from the index.
"""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from reconciler.approval.backlog import waiting_edits
from reconciler.index.analysis import Graph
from reconciler.ledger.ledger import Ledger
from reconciler.ledger.records import Head
from reconciler.model.facts import UNMASKED, mask_key
from reconciler.model.objects import Object
from reconciler.model.plans import Edit
from reconciler.planning.builds import BuildPlan
from reconciler.planning.decision import ReleaseRequest, decide, with_edits_applied
from reconciler.planning.retained_marks import carry_marks
from reconciler.planning.unmasking import new_clearings, rules_named


class ConsultedProjects:
    """Analyses the repo, which costs a pass over all objects, only where one project may be reaching into another."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._live = Graph.of(())
        self._heads: dict[str, Head] = {}  # the versions that `_live` has

    def of(self, edits: Sequence[Edit], rolled_back: Collection[str]) -> dict[str, str]:
        """Return each project, with the reason for a message."""
        may_clear, may_restate = self._may_clear(edits), bool(rolled_back) or self._may_restate(edits)
        if not (may_clear or may_restate):
            return {}
        live, waiting = self._live_graph(), list(waiting_edits(self._ledger).values())
        base, projects = with_edits_applied(live, waiting), dict[str, str]()
        if may_restate:
            offered = {edit.id: edit for edit in edits}
            builds = BuildPlan(decide(base, ReleaseRequest(offered, offered)), rolled_back)
            projects |= {project: f"whose {id} it restates" for project, id in builds.restated_projects().items()}
        if may_clear:
            # A release that is approved and not yet published has left no marks in the ledger.
            approved = carry_marks(live, base, waiting, self._ledger.retained_marks())
            proposed = carry_marks(base, with_edits_applied(base, edits), edits, approved.retained)
            clearings = new_clearings(proposed.base, proposed.candidate)
            projects |= {project: "whose mask it clears" for each in clearings for project in each.projects}
        return projects

    def _may_restate(self, edits: Sequence[Edit]) -> bool:
        """Whether a `restate` may apply in a project that has no say in the edits already."""
        own = {version.project for edit in edits for version in edit.versions}
        restating = [*(_restating_project(edit.after) for edit in edits), *self._ledger.header.restating.values()]
        return bool(set(filter(None, restating)) - own)

    def note_approved(self, id: str) -> None:
        header, version = self._ledger.header, self._version(id)
        rules, masking = rules_named(version.spec) if version else set(), self._masking()
        if (UNMASKED in rules) != (id in header.unmasking):
            header = replace(header, unmasking=tuple(sorted({*header.unmasking} ^ {id})))
        if version and rules:
            masking[id] = version.project or ""
        else:
            masking.pop(id, None)
        restating = {each: project for each, project in header.restating.items() if each != id}
        restating |= {id: project} if (project := _restating_project(version)) else {}
        self._ledger.header = replace(header, masking=masking, restating=restating)

    def _may_clear(self, edits: Sequence[Edit]) -> bool:
        ledger = self._ledger
        named = [(edit.after.project or "", rules_named(edit.after.spec)) for edit in edits if edit.after]
        if ledger.header.unmasking or any(UNMASKED in rules for _, rules in named):
            return True
        live = (ledger.live(id) for id in ledger.waiting.keys())  # noqa: SIM118
        projects = {
            *self._masking().values(),
            *(project for project, rules in named if rules),
            *(obj.project or "" for obj in live if obj and rules_named(obj.spec)),
            *(mark.project for _, entry in ledger.marks.items() for marks in entry.columns.values() for mark in marks),
        }
        return len(projects) > 1 or bool(projects and any(edit.id.startswith(mask_key("")) for edit in edits))

    def _masking(self) -> dict[str, str]:
        ledger = self._ledger
        if (masking := ledger.header.masking) is None:
            versions = map(self._version, sorted({*ledger.live_ids(), *ledger.waiting.keys()}))
            masking = {obj.id: obj.project or "" for obj in versions if obj and rules_named(obj.spec)}
            ledger.header = replace(ledger.header, masking=masking)
        return masking

    def _live_graph(self) -> Graph:
        """Return the analysis of the live objects, brought up to date: an apply may publish between two commits."""
        heads = dict(self._ledger.heads.items())
        changed = sorted(id for id in {*heads, *self._heads} if heads.get(id) != self._heads.get(id))
        self._live, self._heads = self._live.with_edits({id: self._ledger.live(id) for id in changed}), heads
        return self._live

    def _version(self, id: str) -> Object | None:
        """Return the version whose masks count. A definition with errors never goes live, so the one before it does."""
        approved = self._ledger.approved(id)
        return self._ledger.live(id) if approved and approved.problems else approved


def _restating_project(obj: Object | None) -> str:
    """Return the project in which a task's own `restate`, or a Project's default one, computes old rows again."""
    if obj is None or obj.problems or obj.spec.get("defaults", obj.spec).get("restate", "none") == "none":
        return ""
    return obj.project or obj.name
