"""Opens the ledger of a workspace."""

from reconciler.git.commands import GitFailed
from reconciler.index.workspace import Workspace
from reconciler.ledger import ledger as ledger_branch
from reconciler.ledger.ledger import Ledger
from reconciler.model.errors import CannotRun


def open_ledger(workspace: Workspace, *, fetch: bool) -> Ledger:
    refs = workspace.refs
    commit = refs.current(ledger_branch.REF) if fetch else refs.last_seen(ledger_branch.REF)
    if ledger := Ledger.at(refs, commit or refs.current(ledger_branch.REF), workspace.prefix):
        return ledger
    raise CannotRun(
        f"there is no ledger (the branch {ledger_branch.BRANCH}), so nothing is known to be approved",
        f"the first time, run `reconcile apply --bootstrap COMMIT` with the id from `git rev-parse {workspace.prod}`;"
        " if the branch was deleted, push it again from a clone that has it",
    )


def latest_ledger(workspace: Workspace) -> Ledger:
    try:
        return open_ledger(workspace, fetch=True)
    except GitFailed as error:
        workspace.tell(f"warning: this is the ledger as last fetched: {error.message}")
        return open_ledger(workspace, fetch=False)
