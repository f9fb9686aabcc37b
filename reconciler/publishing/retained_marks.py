"""Keeps the ledger's record of the marks on old rows: a release adds to it, and a rebuilt table takes from it."""

from collections.abc import Collection, Mapping
from uuid import uuid4

from msgspec.structs import replace

from reconciler.index.index import live_state
from reconciler.index.workspace import Workspace
from reconciler.ledger.ledger import Ledger
from reconciler.masking.stored_marks import checked_against_rows
from reconciler.model.mask_propagation import distinct_marks
from reconciler.model.plans import Edit
from reconciler.model.repo_state import RepoState
from reconciler.model.retained_marks import Retained
from reconciler.planning.retained_marks import carry_marks
from reconciler.sessions.pool import SessionPool
from reconciler.sessions.watchdog import Watchdog


class MarkRecorder:
    """Records the marks that one pass of publishing leaves on old rows."""

    def __init__(self, ledger: Ledger, live: RepoState) -> None:
        self._ledger, self._live = ledger, live
        self._before = ledger.retained_marks()

    def before_publishing(self, candidate: RepoState, edits: Collection[Edit]) -> None:
        """Add the marks that the edits would leave, and remove none, so that a kill during the pass loses no mark."""
        for key, entry in carry_marks(self._live, candidate, edits, self._before).retained.items():
            was = self._before.get(key, Retained())
            names = sorted({*was.columns, *entry.columns})
            columns = {
                name: distinct_marks([*was.columns.get(name, ()), *entry.columns.get(name, ())]) for name in names
            }
            self._ledger.marks.put(key, Retained(columns, entry.token or uuid4().hex, was.cleared | entry.cleared))

    def after_publishing(self, reached: RepoState, published: Collection[Edit]) -> None:
        """Replace the marks recorded beforehand with those that the published edits really left."""
        record_marks(self._ledger, carry_marks(self._live, reached, published, self._before).retained)


def record_marks(ledger: Ledger, retained: Mapping[str, Retained]) -> None:
    for key in {*ledger.marks.keys(), *retained}:
        entry = retained.get(key)
        if entry != ledger.marks.get(key):
            ledger.marks.put(key, entry and replace(entry, token=entry.token or uuid4().hex))


def marks_after_rebuilds(workspace: Workspace, ledger: Ledger) -> dict[str, Retained] | None:
    """Ask the databases which old rows are gone, and return what the ledger should have. None if it has that."""
    if not (retained := ledger.retained_marks()):
        return None
    live, pool = live_state(workspace, ledger), SessionPool(workspace.root, Watchdog(), workspace.tell)
    try:
        checked = checked_against_rows(live, retained, pool)
    finally:
        pool.close_idle()
    left = carry_marks(live, live, (), checked).retained
    # An empty table that reads marked rows gets its marks back. It keeps its token, or each apply would write anew.
    left = {key: replace(entry, token=retained[key].token if key in retained else "") for key, entry in left.items()}
    return left if left != retained else None
