"""Describes a decision for the people who review it."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime

from reconciler.model import limits
from reconciler.model.findings import Fault, Finding, sorted_findings
from reconciler.model.keys import name_in
from reconciler.model.plans import Approval, Change, Edit, ObjectReason, Plan
from reconciler.model.repo_state import facts_in, providers_for, upstream
from reconciler.model.retained_marks import Retained
from reconciler.planning.decision import Decision
from reconciler.planning.edits import release_digest
from reconciler.planning.fields import field_changes
from reconciler.planning.guards import likely_renames, too_many_deletes
from reconciler.planning.impact import downstream_impact, impact_of
from reconciler.planning.policy import Policy
from reconciler.planning.quota import QuotaMeter, quota_change
from reconciler.planning.retained_marks import carry_marks, old_row_findings
from reconciler.planning.rules import breaches
from reconciler.planning.unmasking import new_clearings


def describe(
    decision: Decision,
    policy: Policy,
    at: datetime,
    more: Iterable[Finding] = (),
    approvers: Collection[str] | None = (),
    *,
    with_reach: bool = True,
    retained: Mapping[str, Retained] | None = None,
) -> Plan:
    """Turn a Decision into a Plan. `more` are findings from outside the RepoStates.

    `approvers` may exempt the release from Rules. With None for them, anyone who is exempt is taken to approve, and is
    listed under the approvals. Without `with_reach`, what the changes affect is left empty, and the verdict is the
    same. `retained` are the marks of old rows that the ledger knows of.
    """
    base, candidate, edits = decision.base, decision.candidate, decision.in_order()
    groups = {id: step for step in decision.order.steps if len(step) > 1 for id in step}
    links = {(above, edit.id) for edit in edits for above in upstream(candidate, edit.id) if above in decision.edits}
    changes, untraced, room = [], [], limits.PLAN_AFFECTED
    for edit in edits:
        if room < 0:
            untraced.append(edit)
        is_traced = with_reach and not untraced
        affects, reached_through = (
            downstream_impact(base, candidate, edit, decision.edits) if is_traced else ((), set())
        )
        room -= len(affects)
        links |= reached_through
        changes.append(
            Change(
                edit,
                impact_of(base, candidate, edit),
                decision.order.waves[edit.id],
                decision.choice.reasons[edit.id],
                tuple(sorted(decision.choice.needed_by[edit.id])),
                groups.get(edit.id, ()),
                field_changes(edit),
                affects,
            )
        )
    meter = QuotaMeter(base.usage(), candidate)
    moved = [(edit.old_id, edit.id) for edit in edits] + [(id, id) for id in decision.refreshed]
    quotas = meter.dry_run([quota_change(base, candidate, *ids) for ids in moved])
    carried = carry_marks(base, candidate, edits, retained or {})
    clearings = new_clearings(carried.base, carried.candidate)
    marking = {project for each in clearings for project in each.projects}
    findings = [
        *(each.finding(candidate) for each in clearings),
        *old_row_findings(carried, candidate, decision.edits),
        *decision.findings,
        *more,
        *too_many_deletes(edits, candidate, candidate, base),
        *likely_renames(base, candidate, edits),
        *meter.overruns(quotas, list(decision.edits)),
        *_waits_in_vain(decision),
        *_not_traced(untraced),
    ]
    approvals = set()
    for breach in breaches(base, candidate, edits, candidate, at):
        if approvers is None and breach.exempt:
            approvals.add(Approval(breach.rule.id, tuple(sorted(breach.exempt))))
        elif breach.exempt.isdisjoint(approvers or ()):
            findings.append(breach.finding(publishing=False))
    return Plan(
        release_digest(edits),
        tuple(changes),
        tuple(ObjectReason(id, why) for id, why in decision.refreshed.items()),
        decision.choice.left_out,
        sorted_findings(findings),
        quotas[None],
        (*policy.approvals(edits, marking), *sorted(approvals, key=lambda approval: approval.scope)),
        tuple(sorted(links)),
    )


def _not_traced(edits: list[Edit]) -> Iterator[Finding]:
    if edits:
        message = (
            f"the plan lists over {limits.PLAN_AFFECTED:,} affected objects, so it leaves out what the last"
            f" {len(edits):,} changes affect, from {edits[0].id} on; all that they break is still reported"
        )
        yield edits[0].latest.report(Fault("lineage-limit", message, "plan fewer objects at a time", "warning"))


def _waits_in_vain(decision: Decision) -> Iterator[Finding]:
    candidate = decision.candidate
    for id, edit in decision.edits.items():
        facts = facts_in(candidate, id)
        for key, need in facts.needs.items() if facts.runs == "by itself" else ():
            for other in providers_for(candidate, id, key, need) if need.flows else ():
                theirs = facts_in(candidate, other)
                table = theirs.owned_table()
                if theirs.runs == "by hand" and not (table and table.storage == "view"):  # a view needs no runs
                    message = f"{id} is scheduled, but waits for {other}, which runs only by hand"
                    near = name_in(key).rpartition(".")[2]
                    yield edit.latest.report(
                        Fault("schedule", message, f"give {other} a schedule", "warning", need.field, near)
                    )
