"""The repo as the console last read it. All of it is a cache, keyed by the commits that it was made from."""

import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from reconciler.git.refs import HEADS
from reconciler.index.workspace import Workspace
from reconciler.ledger import ledger as ledger_branch
from reconciler.ledger.ledger import Ledger
from reconciler.model.errors import CannotRun
from reconciler.model.hashing import short_hash
from reconciler.model.objects import CONFIG_FILE
from reconciler.model.repo_state import downstream, upstream
from reconciler.web.books import LedgerView
from reconciler.web.branches import Branches

_FETCH_SECONDS = 15
_MOST_PRELOADED = 20_000  # objects; beyond, the memory would cost more than the wait
_PER_STEP = 250
_DONE = object()


class CachedRepo(NamedTuple):
    """The branches and the ledger, as they were read together."""

    stamp: str  # changes when any of the commits does
    branches: Branches
    books: LedgerView | None  # None before the first apply


class RepoCache:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.trusts_index = True
        self.fetch_problem = ""
        self._turn = threading.Lock()  # the caches are for one thread at a time
        self._keeping_up = threading.Lock()
        self._next_fetch = 0.0
        self._moment: CachedRepo | None = None
        self._warmed: CachedRepo | None = None

    @contextmanager
    def workspace(self) -> Iterator[Workspace]:
        """Open a Workspace apart from the cache, for slow work on a forge or a database, so that other pages go on."""
        workspace = self._open()
        with closing(workspace.git):
            yield workspace

    @contextmanager
    def moment(self) -> Iterator[CachedRepo]:
        with self._turn:
            if self._moment is None or self._stamp(self._moment.branches.workspace) != self._moment.stamp:
                self._moment = self._read(self._moment)
            yield self._moment

    def distrust_index(self) -> None:
        with self._turn:
            self.trusts_index, self._moment = False, None

    def warm(self) -> None:
        """Work out ahead of time what pages need, in steps between which a page can be served."""
        with self.moment() as start:
            if start is self._warmed:
                return
            self._warmed, steps = start, _preparations(start)
        with suppress(CannotRun):  # a page that needs more than can be had says why itself
            while True:
                time.sleep(0.001)
                with self._turn:
                    if self._moment is not start or next(steps, _DONE) is _DONE:
                        return

    def keep_up(self) -> None:
        """Fetch and warm in the background. Pages call it, so a console that nobody looks at does nothing."""
        is_due = time.monotonic() >= self._next_fetch or self._moment is not self._warmed
        if is_due and self._keeping_up.acquire(blocking=False):
            threading.Thread(target=self._catch_up, daemon=True).start()

    def _catch_up(self) -> None:
        try:
            if time.monotonic() >= self._next_fetch:
                self._fetch()
            with suppress(CannotRun, OSError):
                self.warm()
        finally:
            self._keeping_up.release()

    def _fetch(self) -> None:
        try:
            with self.workspace() as workspace:
                workspace.refs.refresh(HEADS + workspace.dev, HEADS + workspace.prod, ledger_branch.REF)
            self.fetch_problem = ""
        except (CannotRun, OSError) as error:
            self.fetch_problem = str(error)
        self._next_fetch = time.monotonic() + _FETCH_SECONDS

    def _open(self) -> Workspace:
        workspace = Workspace(self.root)
        workspace.trusts_index = self.trusts_index
        return workspace

    def _read(self, old: CachedRepo | None) -> CachedRepo:
        workspace = self._open()
        stamp, commit = self._stamp(workspace), workspace.refs.last_seen(ledger_branch.REF)
        books = earlier = old.books if old else None
        if not (earlier and earlier.ledger.commit == commit):
            own = self._open()
            ledger = Ledger.at(own.refs, commit, own.prefix)
            books = LedgerView(own, ledger, earlier) if ledger else None
        for outdated in (old and old.branches, earlier if earlier is not books else None):
            if outdated:
                outdated.workspace.git.close()  # it starts again if something that was kept reads on
        return CachedRepo(stamp, Branches(workspace, old.branches if old else None), books)

    def _stamp(self, workspace: Workspace) -> str:
        refs = workspace.refs
        names = [HEADS + workspace.dev, HEADS + workspace.prod]
        names += [refs.local_name(name) for name in (*names, ledger_branch.REF)]
        settings = (self.root / CONFIG_FILE, workspace.git.common_directory / "config")
        edited = [file.stat().st_mtime_ns for file in settings if file.exists()]
        return short_hash([workspace.git.resolve(name) for name in names], edited)


def _preparations(moment: CachedRepo) -> Iterator[object]:
    _, branches, books = moment
    yield branches.pending
    if books:
        yield books.releases, books.due, books.outcomes, books.choices, books.stream_ids
    if branches.planner and len(branches.pending) <= _PER_STEP:
        yield branches.planner.prospect()
    # A change near the top of a warehouse reaches much of it, and reading that is most of its plan's time.
    if branches.prod and books and len(ids := sorted(books.live_ids)) <= _MOST_PRELOADED:
        snapshot = branches.prod.snapshot
        for start in range(0, len(ids), _PER_STEP):
            snapshot.preload(some := ids[start : start + _PER_STEP])
            yield [(*upstream(snapshot, id), *downstream(snapshot, id)) for id in some]
