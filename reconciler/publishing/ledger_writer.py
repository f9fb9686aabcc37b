"""Saves the ledger during an apply."""

from collections.abc import Callable, Collection
from contextlib import suppress

from msgspec.structs import replace

from reconciler.approval.verifier import MERGED_FOLDER, ApprovalVerifier
from reconciler.git.commits import FileEdits
from reconciler.git.refs import HEADS
from reconciler.index import cache
from reconciler.index.graph import Graph
from reconciler.index.index import index_for_ledger
from reconciler.index.sources import SourceMaps
from reconciler.index.timeline import Timeline
from reconciler.index.workspace import Workspace
from reconciler.ledger.lease import Lease
from reconciler.model.errors import CannotRun


class LedgerWriter:
    """`guard` raises once the lease is lost. With no lease this is a dry run, whose ledger changes only in memory."""

    def __init__(self, workspace: Workspace, verifier: ApprovalVerifier, lease: Lease | None) -> None:
        self._workspace, self._verifier = workspace, verifier
        self.ledger, self.is_dry_run = verifier.ledger, lease is None
        self.guard: Callable[[], None] = lease.confirm if lease else lambda: None

    def save(self, message: str, intent: Collection[str], live: Graph | None = None) -> None:
        """`intent` has the ids that may be published and not yet recorded. With `live`, the index is saved too."""
        ledger, merged = self.ledger, self._verifier.merged
        if self.is_dry_run:
            return
        index = self._index(live) if live else {}
        ledger.header = replace(ledger.header, intent=tuple(sorted(intent)))
        self.guard()
        ledger.save(message, {**cache.files_of(MERGED_FOLDER, merged.maps), **index})
        merged.maps = SourceMaps.stored_in(self._workspace.git, ledger.folder(MERGED_FOLDER))

    def _index(self, live: Graph) -> FileEdits:
        workspace, ledger, merged = self._workspace, self.ledger, self._verifier.merged
        index = index_for_ledger(workspace, ledger, merged, live, {*ledger.waiting.keys(), *ledger.unapproved.keys()})
        if dev := workspace.refs.last_seen(HEADS + self._verifier.branch("dev")):
            with suppress(CannotRun):  # whatever is wrong with dev is no reason to lose these results
                index |= Timeline(workspace, merged, dev, ledger.header.examined).for_ledger()
        return index
