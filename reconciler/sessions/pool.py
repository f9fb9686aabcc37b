"""Database sessions: a pool for the threads that run tasks, and a set that one thread holds for a whole publish."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar, cast

from reconciler.engines.base.locks import queued_lock
from reconciler.engines.base.protocol import Engine, FileEngine
from reconciler.engines.registry import open_engine
from reconciler.environments import Environment
from reconciler.model.objects import Objects
from reconciler.model.operations import WorkFailed, naming_connections
from reconciler.sessions.addresses import Address, address_of
from reconciler.sessions.watchdog import Watchdog

Answer = TypeVar("Answer")
Opener = Callable[[], AbstractContextManager[Engine]]

_LINGER_SECONDS = 0.1  # time enough for the next task of a chain to come
_TURN_SECONDS = 1.0  # after which no task starts while another process waits for the file
_FRESH_SECONDS = 5.0  # a server may have dropped a session that was idle for longer


@contextmanager
def open_session(address: Address, root: Path, tell: Callable[[str], None]) -> Iterator[Engine]:
    """Open a session on a Connection's database. If that fails, the error names the Connection."""
    with ExitStack() as stack:
        with naming_connections([address.name], is_opening=True):
            engine = stack.enter_context(open_engine(address.type, address.settings, root, tell))
        yield engine


class _IdleSession(NamedTuple):
    engine: Engine
    closing: ExitStack
    since: float


class _IdleSessions:
    """Opens a session for each thread that needs one, and keeps it for the next."""

    def __init__(self, opener: Opener) -> None:
        self._opener = opener
        self._spares: list[_IdleSession] = []
        self._lock = threading.Lock()

    @contextmanager
    def lent(self, watchdog: Watchdog, timeout: float | None, is_reusable: bool) -> Iterator[Engine]:
        engine, closing = self._take()
        with closing:
            with watchdog.timed(engine.cancel, timeout) as deadline:
                yield engine
            if is_reusable and not deadline.has_expired and engine.is_open():
                with self._lock:
                    self._spares.append(_IdleSession(engine, closing.pop_all(), time.monotonic()))

    def _take(self) -> tuple[Engine, ExitStack]:
        """Return a session, and what closes it."""
        with self._lock:
            spare = self._spares.pop() if self._spares else None
        if spare and time.monotonic() - spare.since < _FRESH_SECONDS:
            return spare.engine, spare.closing
        if spare:
            spare.closing.close()
        closing = ExitStack()
        return closing.enter_context(self._opener()), closing

    def close_idle(self) -> None:
        with self._lock:
            spares, self._spares = self._spares, []
        for spare in spares:
            spare.closing.close()


class _FileSessions:
    """The sessions on one open database file, by their default schema."""

    def __init__(self, engine: FileEngine) -> None:
        self._engine = engine
        self._sessions: dict[str | None, _IdleSessions] = {}

    def sessions(self, default_schema: str | None) -> _IdleSessions:
        return self._sessions.setdefault(default_schema, _IdleSessions(self.opener(default_schema)))

    def opener(self, default_schema: str | None) -> Opener:
        return partial(self._engine.sibling, default_schema)

    def close_idle(self) -> None:
        for sessions in self._sessions.values():
            sessions.close_idle()


class _SharedFile:
    """A database file that one thread holds open for the others, until they are idle or another process waits."""

    def __init__(self, opener: Opener) -> None:
        self._opener = opener
        self._changed = threading.Condition()
        self._holder: threading.Thread | None = None
        self._turn: _FileSessions | None = None  # while new work may start
        self._failure: WorkFailed | None = None  # of the last holder to end
        self._waiting = self._working = self._keeping = 0
        self._used_at = 0.0

    def close_idle(self) -> None:
        with self._changed:
            self._used_at = 0.0
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._holder is None or self._waiting or self._working, _FRESH_SECONDS)

    @contextmanager
    def admitted(self, watchdog: Watchdog, *, keeps_turn: bool = False) -> Iterator[_FileSessions]:
        """With `keeps_turn`, no other process gets the file until the block ends."""
        with self._changed:
            self._waiting += 1
            try:
                turn = self._wait_for_turn(watchdog)
            finally:
                self._waiting -= 1
            self._working += 1
            self._keeping += keeps_turn
        try:
            yield turn
        finally:
            with self._changed:
                self._working -= 1
                self._keeping -= keeps_turn
                self._used_at = time.monotonic()
                if self._turn is None:
                    self._changed.notify_all()

    def _wait_for_turn(self, watchdog: Watchdog) -> _FileSessions:
        known = self._failure
        while self._turn is None:
            watchdog.check()
            if self._failure and self._failure is not known:
                raise WorkFailed(self._failure.code, self._failure.message, self._failure.stage)
            if self._holder is None:
                self._holder = threading.Thread(target=self._hold, daemon=True)
                self._holder.start()
            self._changed.wait(0.2)
        return self._turn

    def _hold(self) -> None:
        failure = None
        try:
            self._open_and_share()
        except WorkFailed as error:
            failure = error
        except Exception as error:  # those who wait must hear of it
            failure = WorkFailed("connection", f"The database failed: {error}")
        with self._changed:
            self._holder, self._failure = None, failure or self._failure
            self._changed.notify_all()

    def _open_and_share(self) -> None:
        """Hold the file in a frame that ends before `close_idle` returns: a driver may abort if it is freed at exit."""
        with self._opener() as engine:
            self._share(cast(FileEngine, engine))

    def _share(self, engine: FileEngine) -> None:
        turn, opened = _FileSessions(engine), time.monotonic()
        with self._changed:
            self._turn = turn
            self._changed.notify_all()
            while True:
                self._changed.wait(_LINGER_SECONDS / 2)
                now = time.monotonic()
                is_idle = not (self._working or self._waiting) and now - self._used_at > _LINGER_SECONDS
                if is_idle or (now - opened > _TURN_SECONDS and not self._keeping and engine.is_awaited()):
                    break
            self._turn = None
            self._changed.wait_for(lambda: not self._working)
        turn.close_idle()


class SessionPool:
    def __init__(self, root: Path, watchdog: Watchdog, tell: Callable[[str], None]) -> None:
        self._root = root
        self._watchdog = watchdog
        self._tell = tell
        self._servers: dict[str, _IdleSessions] = {}
        self._files: dict[Path, _SharedFile] = {}

    def with_sessions(
        self,
        addresses: Mapping[str, Address],
        action: Callable[[dict[str, Engine]], Answer],
        timeout: float | None,
        *,
        is_reusable: bool = True,
    ) -> Answer:
        """Call `action` with a session for each name. The time-out starts once every database file is locked."""
        distinct = {address.session_key: address for address in addresses.values()}
        files = {key: file for key, address in distinct.items() if (file := address.locked_file(self._root))}
        with ExitStack() as stack:
            turns, held = dict[Path, _FileSessions](), dict[str, Engine]()
            # In one order, so that no two runs wait for each other.
            for file, key in sorted({file: key for key, file in files.items()}.items()):
                shared = self._files.setdefault(file, _SharedFile(self._opener(distinct[key])))
                turns[file] = stack.enter_context(shared.admitted(self._watchdog))
            for key, address in distinct.items():
                if key in files:
                    sessions = turns[files[key]].sessions(address.default_schema)
                else:
                    sessions = self._servers.setdefault(key, _IdleSessions(self._opener(address)))
                held[key] = stack.enter_context(sessions.lent(self._watchdog, timeout, is_reusable))
            with naming_connections({address.name for address in addresses.values()}):
                return action({name: held[address.session_key] for name, address in addresses.items()})

    @contextmanager
    def held(self, address: Address) -> Iterator[Engine]:
        """Open a session that is the caller's alone. A database file stays with this process until the block ends."""
        if file := address.locked_file(self._root):
            shared = self._files.setdefault(file, _SharedFile(self._opener(address)))
            with (
                shared.admitted(self._watchdog, keeps_turn=True) as turn,
                turn.opener(address.default_schema)() as engine,
            ):
                yield engine
        else:
            with self._opener(address)() as engine:
                yield engine

    def _opener(self, address: Address) -> Opener:
        return partial(open_session, address, self._root, self._tell)

    def locked_for_script(self, address: Address | None) -> AbstractContextManager[object]:
        """Lock a single-process database for a script that opens it by itself."""
        file = address.locked_file(self._root) if address else None
        return queued_lock(file, self._tell) if file else nullcontext()

    def close_idle(self) -> None:
        """Close the sessions that are idle."""
        for sessions in list(self._servers.values()):
            sessions.close_idle()
        for file in list(self._files.values()):
            file.close_idle()


class HeldSessions(ExitStack):
    """Sessions that are opened when first asked for. Each database file stays locked until they are closed."""

    def __init__(
        self,
        objects: Objects,
        environment: Environment,
        root: Path,
        tell: Callable[[str], None],
        pool: SessionPool | None = None,
    ) -> None:
        """With a `pool`, a file that it has open is not closed and opened again."""
        super().__init__()
        self._objects, self._environment, self._root = objects, environment, root
        self._pool = pool or SessionPool(root, Watchdog(), tell)
        self._opened: dict[str, Engine | WorkFailed] = {}  # a server that is down is asked once
        if pool is None:
            self.callback(self._pool.close_idle)

    def address(self, name: str) -> Address:
        return address_of(self._objects, name, self._environment)

    def engine(self, name: str) -> Engine:
        address = self.address(name)
        file = address.locked_file(self._root)
        key = repr((file, address.default_schema)) if file else address.session_key
        if key not in self._opened:
            try:
                self._opened[key] = self.enter_context(self._pool.held(address))
            except WorkFailed as failure:
                self._opened[key] = failure
        opened = self._opened[key]
        if isinstance(opened, WorkFailed):
            raise opened
        return opened
