"""Plans a commit of GitHub's merge queue, which holds one pull request and all those that are queued ahead of it."""

from msgspec.structs import replace

from reconciler.forges.merge_queue import queued_commits
from reconciler.forges.protocol import Forge
from reconciler.git.branches import shared_branch
from reconciler.git.log import commits_between
from reconciler.index.workspace import Workspace
from reconciler.model.errors import CannotRun
from reconciler.model.findings import Finding, sorted_findings
from reconciler.model.plans import Plan, ReadCommit
from reconciler.releasing.merge_plan import MergePlanner


def plan_queue(workspace: Workspace, base: str, commit: str, *, require_approval: bool) -> tuple[Plan, Forge]:
    """Plan the last pull request in `commit`, on top of those ahead of it.

    An error in one of those blocks it too, since GitHub can merge a whole group when only its last commit passes.
    """
    refs = workspace.refs
    queued = queued_commits(refs, base)  # before the base, so that an entry which merges meanwhile is in one of them
    planner = MergePlanner(workspace, shared_branch(refs, base, "prod"), online=True)
    tip, forge = planner.base.commit or "", planner.standing.forge
    if commit not in queued or commit == tip or not workspace.git.is_ancestor(tip, commit):
        raise CannotRun(
            f"commit {commit[:10]} is not waiting in the merge queue of {base}, or {base} has moved since",
            "if its pull request is still open and has left the queue, add it again",
        )

    def plan_entry(id: str) -> Plan:
        head = ReadCommit("head", f"pull request {queued[id]} in the merge queue", id)
        return planner.plan(head, forge.pull(queued[id]), require_approval=require_approval)

    errors_ahead: list[Finding] = []
    for entry in reversed(commits_between(workspace.git, tip, commit).values()):
        if entry.id in queued and entry.id != commit:
            errors_ahead += (finding for finding in plan_entry(entry.id).findings if finding.severity == "error")
            planner.assume_merged(forge.pull(queued[entry.id]), entry)
    plan = plan_entry(commit)
    return replace(plan, findings=sorted_findings([*plan.findings, *errors_ahead])), forge
