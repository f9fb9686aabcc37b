"""The states of the repo that commands start from."""

from typing import Literal

from reconciler.git.branches import branch, complete_history, find_branch, shared_branch
from reconciler.git.refs import HEADS
from reconciler.index.index import live_state, state_at, working_state
from reconciler.index.workspace import Workspace
from reconciler.ledger import ledger as ledger_branch
from reconciler.model.plans import ReadCommit, UnitUse
from reconciler.model.repo_state import RepoState
from reconciler.planning.quota import uses_in


def dev_and_prod(workspace: Workspace, *, fetch: bool = False) -> tuple[ReadCommit, ReadCommit]:
    """Return both branches. With `fetch`, prod is the remote's, so that a release carries no unpushed commit."""
    refs = workspace.refs
    if fetch:
        refs.refresh(HEADS + workspace.dev)
    prod = (shared_branch if fetch else branch)(refs, workspace.prod, "prod")
    dev = branch(refs, workspace.dev, "dev")
    complete_history(refs)
    return dev, prod


def prod_or_nothing(workspace: Workspace) -> ReadCommit:
    """Return prod, or an empty stand-in for a new repo that has none. Once there is a ledger, prod must exist."""
    refs = workspace.refs
    if refs.last_seen(ledger_branch.REF):
        return branch(refs, workspace.prod, "prod")
    return find_branch(refs, workspace.prod, "prod") or ReadCommit("prod", "nothing", None)


def repo_state_of(workspace: Workspace, env: Literal["dev", "prod"]) -> RepoState:
    """Return what is live, for prod. For dev, return that branch or, if there is none, the working tree."""
    if env == "prod":
        from reconciler.index.latest_ledger import open_ledger  # slow to import, and a plan has no use for it

        return live_state(workspace, open_ledger(workspace, fetch=False))
    dev = find_branch(workspace.refs, workspace.dev, "dev")
    return (state_at(workspace, dev.commit) if dev else working_state(workspace)).snapshot


def unit_use(workspace: Workspace, *, of_dev: bool) -> list[UnitUse]:
    """Return the repo's use of quota, then each project's. Before the first apply, prod stands for what is live."""
    if of_dev or workspace.refs.last_seen(ledger_branch.REF):
        snapshot = repo_state_of(workspace, "dev" if of_dev else "prod")
    else:
        snapshot = state_at(workspace, branch(workspace.refs, workspace.prod, "prod").commit).snapshot
    return uses_in(snapshot, snapshot.ids())
