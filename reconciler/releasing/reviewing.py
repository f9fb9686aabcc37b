"""An open release: its plan, who has approved it, and who still may."""

from typing import NamedTuple

from reconciler.git.refs import shared_branch
from reconciler.index.index import IndexedTree
from reconciler.index.workspace import Workspace
from reconciler.model.plans import Plan
from reconciler.model.pulls import PullRequest, Verdict
from reconciler.planning.approval import disqualification, objection_to
from reconciler.releasing.merge_plan import MergePlanner
from reconciler.releasing.pull_plan import fetched_head


class UnderReview(NamedTuple):
    plan: Plan
    is_judged: bool  # not before there is a ledger
    refusal: str  # why apply would not take it as it is now
    verdicts: dict[str, tuple[Verdict, str]]  # by reviewer, each with why it does not count
    barred: dict[str, str]  # listed as approvers, but not for this one, and why


def under_review(workspace: Workspace, pull: PullRequest, known: IndexedTree | None = None) -> UnderReview:
    base = shared_branch(workspace.refs, pull.base, "prod")
    planner = MergePlanner(workspace, base, online=True, known=known)
    head = fetched_head(workspace, planner.standing.forge, pull.number, pull.head)
    plan, judgement, evidence = planner.judged_plan(head, pull)
    is_judged = planner.standing.verifier is not None
    if evidence is None:
        return UnderReview(plan, is_judged, judgement.refusal, {}, {})
    listed = {person for approval in plan.approvals for person in approval.any_of}

    def objection(verdict: Verdict) -> str:
        if verdict.reviewer not in listed:
            return "they are not among its approvers"
        return objection_to(verdict, evidence) if verdict.approves else ""

    verdicts = {verdict.reviewer: (verdict, objection(verdict)) for verdict in evidence.verdicts}
    barred = {person: why for person in listed if (why := disqualification(person, evidence))}
    return UnderReview(plan, is_judged, judgement.refusal, verdicts, barred)
