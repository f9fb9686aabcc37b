"""Opens releases: of pending objects, or of what is on prod without approval."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from reconciler.approval.verifier import RELEASE_BRANCH
from reconciler.index.id_lists import ADOPTED, ListedVersion, listed_text
from reconciler.index.workspace import Workspace
from reconciler.model.diagnostics import Refused
from reconciler.model.objects import CONFIG_ID, digest_of
from reconciler.model.plans import Plan, ReadCommit
from reconciler.model.pulls import PullRequest
from reconciler.planning.policy import scopes_of
from reconciler.planning.selectors import NO_FILTERS, select
from reconciler.releasing.merge_plan import MergePlanner
from reconciler.releasing.plan import PendingPlanner, PlanOptions
from reconciler.releasing.release_branch import BranchEdit, branch_name, commit_edits, push_branch
from reconciler.releasing.states import LedgerStatus
from reconciler.views.markdown import release_body


class Proposal(NamedTuple):
    plan: Plan
    pull: PullRequest | None = None  # None if the plan is blocked, or all of it was left out
    request: "Proposal | None" = None  # for the objects that the proposer may not publish


def propose(workspace: Workspace, options: PlanOptions, name: str, remarks: str, seen: str | None = None) -> Proposal:
    """Open a release of pending objects. With `seen`, a plan's digest, only the plan that was shown is proposed."""
    branch_name(workspace, RELEASE_BRANCH, name)
    planner = PendingPlanner(workspace, online=True)
    forge, policy = planner.standing.forge, planner.standing.policy
    plan, _ = planner.plan(options._replace(publisher=forge.whoami()))
    if seen not in (None, plan.digest):
        raise Refused("the plan has changed since you saw it, so nothing was proposed", "look at it again")

    def opened(plan: Plan, name: str, asked: Sequence[str] = ()) -> Proposal:
        carried = [BranchEdit(change.edit, planner.comparison.dev.tree) for change in plan.changes]
        return open_release(
            workspace,
            planner.standing,
            plan,
            name,
            remarks,
            lambda title: commit_edits(workspace, planner.prod.sources, carried, title, {}),
            asked,
        )

    mine = {change.edit.id for change in plan.changes}
    rest = Plan("")
    if plan.left_out and not plan.blocked:
        allowed = {change.edit.id for change in planner.plan(options)[0].changes} - mine
        if allowed:
            rest, _ = planner.plan(options._replace(selectors=sorted(allowed), filters=NO_FILTERS, scope="required"))
    if not (plan.changes or rest.changes or plan.blocked):
        why = "; ".join(f"{left.id}: {left.why}" for left in plan.left_out) or "prod has all that was selected"
        raise Refused(
            f"there is nothing to release: {why}", planner.comparison.unsubmitted_hint() or "see `reconcile pending`"
        )
    proposal = opened(plan, name)
    if not rest.changes:
        return proposal
    scopes = {scope for change in rest.changes for scope in scopes_of(change.edit)}
    publishers = sorted({person for scope in scopes for person in policy.publishers(scope) or ()})
    return proposal._replace(request=opened(rest, f"{name}-request", publishers))


def adopt(workspace: Workspace, selectors: Sequence[str], name: str, remarks: str) -> Proposal:
    planner = MergePlanner.into_prod(workspace)
    verifier = planner.standing.verifier
    unapproved = dict(verifier.ledger.unapproved.items()) if verifier else {}
    if unreadable := sorted(verifier.merged.unreadable() if verifier else ()):
        unapproved = {id: record for id, record in unapproved.items() if not record.hidden}  # perhaps no deletes
        if not unapproved:
            raise Refused(
                f"there is nothing to adopt while {unreadable[0]} cannot be read", "mend it in a pull request"
            )
    if not unapproved:
        raise Refused("there is nothing to adopt: all of prod is approved", "see `reconcile apply --dry-run`")
    ids = select(selectors, unapproved, lambda id: filter(None, [unapproved[id].object]), "unapproved object")
    for id, record in unapproved.items():  # half of a rename would make an empty table, or delete the full one
        old = unapproved.get(was := (record.object and record.object.directives.renamed_from) or "")
        if old and not old.object and {id, was} & ids:
            ids |= {id, was}
    versions = {id: unapproved[id].object for id in sorted(ids or unapproved)}
    if CONFIG_ID in versions:  # its `paths` may show objects that the approved ones do not
        versions = {id: planner.prod.sources.object(id) for id in versions}
    entries = [ListedVersion(id, digest_of(version), planner.base.commit or "") for id, version in versions.items()]
    text = listed_text(entries, "Versions that reached prod unreviewed. Only the pull request that adds one counts.")
    return propose_commit(
        workspace,
        planner,
        name,
        remarks,
        lambda title: commit_edits(workspace, planner.prod.sources, [], title, {workspace.prefix + ADOPTED: text}),
    )


def propose_commit(
    workspace: Workspace, planner: MergePlanner, name: str, remarks: str, make: Callable[[str], str]
) -> Proposal:
    """Open a release whose plan is best made from its branch."""
    commit = make(_message(name, remarks))
    plan = planner.plan(ReadCommit("head", branch_name(workspace, RELEASE_BRANCH, name), commit))
    return open_release(workspace, planner.standing, plan, name, remarks, lambda _: commit)


def open_release(
    workspace: Workspace,
    standing: LedgerStatus,
    plan: Plan,
    name: str,
    remarks: str,
    make: Callable[[str], str],
    asked: Sequence[str] = (),
) -> Proposal:
    if plan.blocked or not plan.changes:
        return Proposal(plan)
    forge, branch = standing.forge, branch_name(workspace, RELEASE_BRANCH, name)
    push_branch(workspace, branch, make(_message(name, remarks)))
    people = {*asked, *(person for approval in plan.approvals for person in approval.any_of)}
    reviewers = sorted(people - {forge.whoami()})
    body = release_body(plan, name, remarks, forge.comment_limit)
    return Proposal(plan, forge.open_pull(branch, standing.branch("prod"), f"Release {name}", body, reviewers))


def _message(name: str, remarks: str) -> str:
    return f"Release {name}\n\n{remarks}".strip() + "\n"
