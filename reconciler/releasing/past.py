"""Rebuilds a past release from the ledger, as the edits that it made and as a plan."""

from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from reconciler.approval.verifier import ApprovalVerifier
from reconciler.index.parsing import parse_or_last_readable
from reconciler.index.workspace import Workspace
from reconciler.ledger.ledger import Ledger
from reconciler.ledger.records import ReleasedChange
from reconciler.model.errors import CannotRun
from reconciler.model.objects import Object
from reconciler.model.plans import Edit, Plan
from reconciler.model.repo_state import RepoState
from reconciler.planning.decision import ReleaseRequest, decide, with_edits_applied
from reconciler.planning.planner import describe
from reconciler.planning.policy import Policy


def released_edit(workspace: Workspace, ledger: Ledger, commit: str, change: ReleasedChange) -> Edit:
    before = _version_in(workspace, ledger, change.old_commit, change.old_id) if change.old_commit else None
    after = _version_in(workspace, ledger, commit, change.id) if change.digest else None
    if not (before or after):
        raise CannotRun(f"commit {commit[:10]} does not say what became of {change.id}", "run `git fetch`")
    return Edit(before, after)


def replanned(prod: RepoState, edits: Sequence[Edit]) -> Plan:
    """Plan these edits against what prod has now, which costs less than going back in time."""
    offered = {edit.id: edit for edit in edits}
    base = with_edits_applied(prod, (Edit(edit.after, edit.before) for edit in edits))
    plan = describe(decide(base, ReleaseRequest(offered, offered)), Policy(prod.object), datetime.now(UTC))
    return replace(plan, findings=(), approvals=(), refreshed=())  # those would be today's, not the release's


def _version_in(workspace: Workspace, ledger: Ledger, commit: str, id: str) -> Object | None:
    """Find an object at a commit. It is mostly in the file that has it now, which saves reading all other changes."""
    tree, published = workspace.tree(commit), ledger.published(id)
    known = ledger.approved(id) or (published.object if published else None)
    if known and workspace.git.entry(commit, workspace.prefix + known.file):
        for obj in parse_or_last_readable(known.file, tree, tree).objects:
            if obj.id == id:
                return obj
    return ApprovalVerifier(workspace, ledger).merged.moved(tree)[0].object(id)
