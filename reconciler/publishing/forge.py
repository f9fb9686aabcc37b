"""The forge and the prod branch, for commands that judge nothing."""

from typing import Any

from reconciler.catalog.workspace import Workspace
from reconciler.forges import open_forge
from reconciler.forges.protocol import Forge
from reconciler.model.objects import CONFIG_ID
from reconciler.repo import ledger as ledger_branch
from reconciler.repo.ledger import Ledger


def forge_of(workspace: Workspace, *, fetch: bool = True) -> Forge:
    """The approved one, so that a branch under review cannot send its reviewer's token elsewhere."""
    settings = approved_settings(workspace, fetch=fetch)["forge"]
    if settings["type"] == "local":
        workspace.tell("note: the local forge trusts git's user.email, so it suits one machine or a trial.")
    return open_forge(settings, workspace.refs)


def prod_of(workspace: Workspace, *, fetch: bool = True) -> str:
    """The branch that apply reads, whatever an unapproved reconcile.yaml calls prod."""
    return str(approved_settings(workspace, fetch=fetch)["branches"]["prod"])


def approved_settings(workspace: Workspace, *, fetch: bool) -> dict[str, Any]:
    """The reconcile.yaml that the ledger has approved or, before the bootstrap, the one that is checked out."""
    refs = workspace.refs
    ledger = Ledger.at(refs, refs.current(ledger_branch.REF) if fetch else refs.last_seen(ledger_branch.REF), None)
    approved = ledger.approved(CONFIG_ID) if ledger else None
    return approved.spec if approved else workspace.config
