"""Tracks the objects that run once when published. The ledger keeps that run as owed until it has succeeded."""

from collections.abc import Collection, Mapping
from uuid import uuid4

from msgspec.structs import replace

from reconciler.ledger.ledger import Ledger
from reconciler.model.plans import Edit
from reconciler.model.repo_state import facts_in
from reconciler.planning.decision import Decision
from reconciler.planning.edits import swapped_columns


def changes_rows(decision: Decision, edit: Edit) -> bool:
    """Whether an edit is worth a run. A new description, comment, name or privilege is not."""
    old, new = facts_in(decision.base, edit.old_id), facts_in(decision.candidate, edit.id)
    is_same = (old.behaviour, old.rendered, old.owned_tables()) == (new.behaviour, new.rendered, new.owned_tables())
    return edit.id in decision.refreshed or not is_same or bool(swapped_columns(edit))


def owe_run(ledger: Ledger, decision: Decision, edit: Edit) -> None:
    """Record the run that an edit is owed, now that it is live."""
    unrun = dict(ledger.header.unrun)
    was_owed = unrun.pop(edit.old_id, None)
    if facts_in(decision.candidate, edit.id).runs == "once" and (was_owed or changes_rows(decision, edit)):
        unrun[edit.id] = uuid4().hex
    ledger.header = replace(ledger.header, unrun=unrun)


def settle_runs(ledger: Ledger, owed: Mapping[str, str], done: Collection[str]) -> None:
    """Clear the owed runs that are done. An object that was published again while it ran is still owed one."""
    unrun = {id: token for id, token in ledger.header.unrun.items() if id not in done or owed.get(id) != token}
    ledger.header = replace(ledger.header, unrun=unrun)
    ledger.save(f"Record the run of {', '.join(sorted(done)[:5])}", {})
