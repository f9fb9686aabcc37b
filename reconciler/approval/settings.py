"""The approved forge and prod branch, for the commands that verify no approval."""

from typing import Any

from reconciler.forges import open_forge
from reconciler.forges.protocol import Forge
from reconciler.index.workspace import Workspace
from reconciler.ledger import ledger as ledger_branch
from reconciler.ledger.ledger import Ledger
from reconciler.model.objects import CONFIG_ID


def forge_of(workspace: Workspace, *, fetch: bool = True) -> Forge:
    """Open the forge of the approved settings, so that a branch cannot send its reviewer's token elsewhere."""
    settings = approved_settings(workspace, fetch=fetch)["forge"]
    if settings["type"] == "local":
        workspace.tell("note: the local forge trusts git's user.email, so it suits one machine or a trial.")
    return open_forge(settings, workspace.refs)


def prod_of(workspace: Workspace, *, fetch: bool = True) -> str:
    """Return the branch that `apply` reads, whatever an unapproved reconcile.yaml calls prod."""
    return str(approved_settings(workspace, fetch=fetch)["branches"]["prod"])


def approved_settings(workspace: Workspace, *, fetch: bool) -> dict[str, Any]:
    """Return the reconcile.yaml that the ledger has approved or, before the bootstrap, the one checked out."""
    refs = workspace.refs
    ledger = Ledger.at(refs, refs.current(ledger_branch.REF) if fetch else refs.last_seen(ledger_branch.REF), None)
    approved = ledger.approved(CONFIG_ID) if ledger else None
    return approved.spec if approved else workspace.config
