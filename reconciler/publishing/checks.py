"""The checks before publishing that need no database: rules, the plan's errors, delete limits and quota."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime

from reconciler.approval.backlog import Failure
from reconciler.model.diagnostics import Finding
from reconciler.model.plans import Edit
from reconciler.model.repo_state import RepoState
from reconciler.model.results import Release, StageName
from reconciler.planning.decision import Decision
from reconciler.planning.guards import too_many_deletes
from reconciler.planning.rules import QuotaMeter, breaches, quota_change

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


def plan_failures(decision: Decision, findings: Iterable[Finding]) -> dict[str, Failure]:
    failures: dict[str, Failure] = {}
    active = decision.edits.keys() | decision.refreshed.keys()
    for finding in findings:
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


def _failure(finding: Finding, stage: StageName) -> Failure:
    place = f" ({finding.file}:{finding.line})" if finding.file else ""
    return Failure("failed", stage, finding.code, f"{finding.message}{place}; {finding.fix}")
