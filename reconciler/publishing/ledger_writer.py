"""Saves the ledger during an apply, with the runs that are still owed and the marks that old rows keep."""

from collections.abc import Callable, Collection, Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from uuid import uuid4

from msgspec.structs import replace

from reconciler.approval.verifier import MERGED_FOLDER, ApprovalVerifier
from reconciler.git.commits import FileEdits
from reconciler.git.refs import HEADS
from reconciler.index import index
from reconciler.index.analysis import Graph
from reconciler.index.index import index_for_ledger, live_state
from reconciler.index.sources import SourceMaps
from reconciler.index.timeline import Timeline
from reconciler.index.workspace import Workspace
from reconciler.ledger import ledger as ledger_branch
from reconciler.ledger.lease import Lease
from reconciler.ledger.ledger import Ledger, LedgerMoved
from reconciler.masking.stored_marks import checked_against_rows
from reconciler.model.diagnostics import CannotRun
from reconciler.model.mask_propagation import distinct_marks
from reconciler.model.masks import Retained
from reconciler.model.plans import Edit
from reconciler.model.repo_state import RepoState, facts_in
from reconciler.planning.decision import Decision
from reconciler.planning.edits import swapped_columns
from reconciler.planning.retained_marks import carry_marks
from reconciler.sessions.pool import SessionPool
from reconciler.sessions.watchdog import Watchdog


class LedgerWriter:
    """`guard` raises once the lease is lost. With no lease this is a dry run, whose ledger changes only in memory."""

    def __init__(self, workspace: Workspace, verifier: ApprovalVerifier, lease: Lease | None) -> None:
        self._workspace, self._verifier = workspace, verifier
        self.ledger, self.is_dry_run = verifier.ledger, lease is None
        self.guard: Callable[[], None] = lease.confirm if lease else lambda: None
        self._lease, self.has_saved = lease, False

    def save(self, message: str, intent: Collection[str], live: Graph | None = None) -> None:
        """`intent` has the ids that may be published and not yet recorded. With `live`, the index is saved too."""
        ledger, merged = self.ledger, self._verifier.merged
        if self.is_dry_run:
            return
        index_files = self._index(live) if live else {}
        header = ledger.header
        ledger.header = replace(
            header,
            intent=tuple(sorted(intent)),
            rebuilt_only=tuple(id for id in header.rebuilt_only if id in intent),
            settled=header.settled if intent else header.switch,
        )
        self.guard()
        ledger.save(message, {**index.files_of(MERGED_FOLDER, merged.maps), **index_files})
        merged.maps = SourceMaps.stored_in(self._workspace.git, ledger.folder(MERGED_FOLDER))
        self.has_saved = True

    @contextmanager
    def without_lease(self) -> Iterator[None]:
        """Let other applies go on during the block. If one has written to the ledger, raise LedgerMoved after it."""
        assert self._lease is not None
        self._lease.release()
        yield
        self._lease.acquire(self._workspace.tell)
        if self._workspace.refs.current(ledger_branch.REF) != self.ledger.commit:
            raise LedgerMoved("another apply wrote to the ledger meanwhile", "run `reconcile apply` again")

    def _index(self, live: Graph) -> FileEdits:
        workspace, ledger, merged = self._workspace, self.ledger, self._verifier.merged
        files = index_for_ledger(workspace, ledger, merged, live, {*ledger.waiting.keys(), *ledger.unapproved.keys()})
        if dev := workspace.refs.last_seen(HEADS + self._verifier.branch("dev")):
            with suppress(CannotRun):  # whatever is wrong with dev is no reason to lose these results
                files |= Timeline(workspace, merged, dev, ledger.header.examined).for_ledger()
        return files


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


def settle_runs(ledger: Ledger, owed: Mapping[str, str], done: Collection[str], requested: Collection[str]) -> None:
    """Clear the requested runs, and the owed ones that are done. A task published again meanwhile is still owed one."""
    unrun = {id: token for id, token in ledger.header.unrun.items() if id not in done or owed.get(id) != token}
    left = tuple(id for id in ledger.header.requested_runs if id not in requested)
    ledger.header = replace(ledger.header, unrun=unrun, requested_runs=left)
    ledger.save(f"Record the run of {', '.join(sorted({*done, *requested})[:5])}", {})


def settle_first_loads(ledger: Ledger, done: Collection[str]) -> None:
    ledger.header = replace(ledger.header, first_loads=tuple(id for id in ledger.header.first_loads if id not in done))
    ledger.save(f"Record the first load of {', '.join(sorted(done)[:5])}", {})


class MarkRecorder:
    """Records the marks that one pass of publishing leaves on old rows."""

    def __init__(self, ledger: Ledger, live: RepoState, candidate: RepoState, edits: Collection[Edit]) -> None:
        self._ledger, self._live = ledger, live
        self._before = ledger.retained_marks()
        self.expected = dict(self._before)  # the marks that there are, and those that the edits would leave
        for key, entry in carry_marks(live, candidate, edits, self._before).retained.items():
            was = self._before.get(key, Retained())
            names = sorted({*was.columns, *entry.columns})
            columns = {
                name: distinct_marks([*was.columns.get(name, ()), *entry.columns.get(name, ())]) for name in names
            }
            self.expected[key] = Retained(columns, entry.token or uuid4().hex, was.cleared | entry.cleared)

    def before_publishing(self) -> None:
        """Add the marks that the edits would leave, and remove none, so that a kill during the pass loses no mark."""
        record_marks(self._ledger, self.expected)

    def after_publishing(self, reached: RepoState, published: Collection[Edit], built: Container[str]) -> None:
        """Keep only the marks that the published edits left. The `built` tables have stored their tokens already."""
        left = carry_marks(self._live, reached, published, self._before).retained
        tokens = {key: entry.token for key, entry in self.expected.items() if key in built}
        record_marks(
            self._ledger, {key: replace(entry, token=entry.token or tokens.get(key, "")) for key, entry in left.items()}
        )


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
