"""The checks before publishing that need no database: rules, the plan's errors, delete limits and quota."""

from collections import defaultdict
from collections.abc import Callable
from datetime import datetime

from reconciler.approval.backlog import Failure
from reconciler.model.diagnostics import Finding
from reconciler.model.plans import Edit
from reconciler.model.repo_state import RepoState
from reconciler.model.results import Release, StageName
from reconciler.planning.decision import Decision
from reconciler.planning.guards import too_many_deletes
from reconciler.planning.rules import QuotaChange, QuotaMeter, breaches, quota_change

Notes = dict[str, dict[StageName, str]]


def rule_failures(
    decision: Decision, policy_state: RepoState, release_of: Callable[[str], Release], at: datetime, notes: Notes
) -> dict[str, Failure]:
    failures = {}
    for breach in breaches(decision.base, decision.candidate, decision.in_order(), policy_state, at):
        id, finding = breach.edit.id, breach.finding(publishing=True)
        if exempt := breach.exempt.intersection(release_of(id).approvers):
            notes[id]["rules"] = f"{finding.message}; passed, since its approver {min(exempt)} is exempt"
        elif finding.severity == "error":
            failures[id] = _failure(finding, "rules")
        else:
            notes[id]["rules"] = f"warning: {finding.message}"
    return failures


def plan_failures(decision: Decision) -> dict[str, Failure]:
    failures: dict[str, Failure] = {}
    active = decision.edits.keys() | decision.refreshed.keys()
    for finding in decision.findings:
        if finding.severity == "error":
            # An error that no one edit can be blamed for stops them all.
            for id in active.intersection(finding.caused_by) or active:
                failures.setdefault(id, _failure(finding, "conditions"))
    return failures


def release_failures(
    decision: Decision, policy_state: RepoState, release_of: Callable[[str], Release]
) -> dict[str, Failure]:
    """Check the limits on a release as a whole. Stop at the first that breaks one, as later totals then differ."""
    releases: dict[int, list[Edit]] = defaultdict(list)
    for edit in decision.in_order():
        releases[release_of(edit.id).number].append(edit)
    meter = QuotaMeter(decision.base.usage(), policy_state)
    for number, edits in sorted(releases.items()):
        for finding in too_many_deletes(edits, policy_state, decision.candidate, decision.base):
            return dict.fromkeys(finding.caused_by, _failure(finding, "conditions"))
        moved = [(edit.old_id, edit.id) for edit in edits]
        moved += [(id, id) for id in decision.refreshed] if number == max(releases) else []
        moves = [quota_change(decision.base, decision.candidate, *ids) for ids in moved]
        for finding in meter.overruns(meter.dry_run(moves), [edit.id for edit in edits]):
            return dict.fromkeys(finding.caused_by, _failure(finding, "quota")._replace(status="cancelled"))
        for move in moves:
            meter.add(move)
    return {}


class QuotaGate:
    """Checks each step as it is published, since the deletes that were to make room for it may have failed."""

    def __init__(self, decision: Decision, policy_state: RepoState) -> None:
        self._meter = QuotaMeter(decision.base.usage(), policy_state)
        old_ids = {id: edit.old_id for id, edit in decision.edits.items()}
        self._moves: dict[str, QuotaChange] = {
            id: quota_change(decision.base, decision.candidate, old_ids.get(id, id), id)
            for step in decision.order.steps
            for id in step
        }
        self._planned = self._meter.dry_run(list(self._moves.values()))

    def failure(self, step: tuple[str, ...]) -> Failure | None:
        for scope, quota in self._meter.dry_run([self._moves[id] for id in step]).items():
            planned = self._planned[scope]
            allowed = planned.peak if planned.after <= planned.before else 0
            if quota.after > allowed:
                for finding in self._meter.overruns({scope: quota}, step):
                    return _failure(finding, "quota")
        return None

    def published(self, step: tuple[str, ...]) -> None:
        for id in step:
            self._meter.add(self._moves[id])


def _failure(finding: Finding, stage: StageName) -> Failure:
    place = f" ({finding.file}:{finding.line})" if finding.file else ""
    return Failure("failed", stage, finding.code, f"{finding.message}{place}; {finding.fix}")
