"""Finds the errors and warnings that a release includes or causes. Those already on prod do not count against it."""

from collections.abc import Callable, Collection, Mapping

from reconciler.model.diagnostics import Fault, Finding
from reconciler.model.graphs import memoized_closure
from reconciler.model.mask_propagation import marked_table
from reconciler.model.plans import Edit
from reconciler.model.repo_state import RepoState, facts_in
from reconciler.planning.explanations import EXPLAIN, ReleaseStates, UnmetDependency, unmet_dependencies
from reconciler.planning.guards import data_loss, guard_findings
from reconciler.planning.scope import Difference, Requirements


def findings_of(trial: ReleaseStates, requires: Requirements, stale: Mapping[str, Collection[str]]) -> list[Finding]:
    base, candidate, edits = trial.base, trial.candidate, trial.edits
    findings: list[Finding] = []
    incomplete = set()
    for id, edit in edits.items():
        findings += guard_findings(base, candidate, edit)
        for other in sorted(requires[id].keys() - edits.keys()):
            incomplete.add(id)
            message = f"{id} cannot ship without {other}: {requires[id][other].why}"
            fault = Fault("missing-dependency", message, f"select {other} too, or use `--scope required`")
            findings.append(edit.latest.report(fault))
    for other, users in stale.items():
        for id in users:
            message = f"{id} will run on the old logic of {other}, whose change is not in this release"
            fault = Fault("stale-upstream", message, f"select {other} too, or use `--scope all`", "warning")
            findings.append(edits[id].latest.report(fault))

    lost = Difference(base, candidate, edits)
    nearest = _nearest_edits(trial)
    cycles: set[str] = set()
    for id in sorted(_subjects(trial), key=lambda id: (id not in edits, id)):
        facts = facts_in(candidate, id)
        faults = [
            (fault, set[str]()) for fault in facts.faults if id in edits or fault not in facts_in(base, id).faults
        ]
        if id not in edits and facts.owned_tables() != facts_in(base, id).owned_tables():
            faults += [
                (fault, set()) for fault in data_loss(base, candidate, Edit(base.object(id), candidate.object(id)))
            ]
        for gap in _new_gaps(trial, id, id in incomplete):
            if gap.type != "cycle" or facts.cycle not in cycles:
                faults.append(EXPLAIN[gap.type](trial, lost, id, gap))
            if gap.type == "cycle":
                cycles.add(facts.cycle)
        if faults and (obj := candidate.object(id)):
            findings += [obj.report(fault, tuple(sorted(causes or nearest(id) or {id}))) for fault, causes in faults]
    return findings


def inputs_that_differ(base: RepoState, candidate: RepoState, id: str) -> list[str]:
    def seen(snapshot: RepoState, key: str) -> object:
        provision = marked_table(snapshot, key)
        return provision and provision.visible_to_readers()

    old, new = facts_in(base, id).needs, facts_in(candidate, id).needs
    return [key for key in sorted(old.keys() & new.keys()) if seen(base, key) != seen(candidate, key)]


def _subjects(trial: ReleaseStates) -> set[str]:
    """Return the edited objects, and all others whose inputs differ."""
    base, candidate = trial.base, trial.candidate
    subjects = {*trial.edits, *candidate.touched}
    for id in candidate.touched:
        now = facts_in(candidate, id).provides
        for key, provision in facts_in(base, id).provides.items():
            if key not in now or now[key].grants != provision.grants:
                subjects.update(candidate.users(key))
        for key in now.keys() - facts_in(base, id).provides.keys():
            subjects.update(candidate.users(key) if now[key].grants else ())
    return subjects - {id for id, edit in trial.edits.items() if edit.latest.problems}


def _new_gaps(trial: ReleaseStates, id: str, is_incomplete: bool) -> list[UnmetDependency]:
    gaps = list(unmet_dependencies(trial.candidate, id))
    if gaps and id not in trial.edits:
        known = set(unmet_dependencies(trial.base, id))
    elif gaps:
        people = trial.people(id) if any(gap.type == "grant" for gap in gaps) else ()
        gaps = list(unmet_dependencies(trial.candidate, id, people))
        # What the missing dependencies would mend has been said already.
        known = set(gaps) - set(unmet_dependencies(trial.full, id, people)) if is_incomplete else set()
    return [gap for gap in gaps if gap not in known]


def _nearest_edits(trial: ReleaseStates) -> Callable[[str], frozenset[str]]:
    """Return a function that gives the edits through which the release reaches an object."""
    ids = {name: edit.id for edit in trial.edits.values() for name in (edit.id, edit.old_id)}

    def visit(user: str) -> tuple[list[str], list[str]]:
        if user in ids:
            return [ids[user]], []
        keys = inputs_that_differ(trial.base, trial.candidate, user)
        return [], [id for key in keys for id in (*trial.base.providers(key), *trial.candidate.providers(key))]

    return memoized_closure(visit)
