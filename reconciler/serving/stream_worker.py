"""Keeps one stream going until it is told to stop, through outages, and says how it is doing."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from reconciler.engines.base.protocol import Engine
from reconciler.engines.registry import bulk_transfer_of, change_log_of, open_engine
from reconciler.model.operations import WorkFailed
from reconciler.model.streams import Replication, StreamState
from reconciler.model.tables import TableName
from reconciler.sessions.addresses import Address
from reconciler.sessions.watchdog import Stopped

_LONGEST_PAUSE = 30.0
_PASSING = ("connection", "database-error", "overtaken")  # the others need someone to act
_HIDDEN = (
    "A database refused a statement. Its words may quote a masked value, and so are not shown. "
    "Look for a step that fails on some value, or a unique index that the rows break."
)


class Assignment(NamedTuple):
    stream: Replication
    source: Address
    target: Address
    has_masks: bool


class StreamWorker:
    """Other threads read its `state`, its `problem` and its `moment`: the source's time that its tables show."""

    def __init__(self, assignment: Assignment, root: Path, tell: Callable[[str], None], moment: float | None) -> None:
        self.assignment = assignment
        self.state: StreamState = "paused" if assignment.stream.paused else "starting"
        self.problem = ""
        self.moment = moment
        self.stopping = threading.Event()
        self._root, self._tell = root, tell
        self._retry = assignment.stream.interval

    def run(self) -> None:
        with suppress(Stopped):
            while self.state != "paused":
                try:
                    self._follow()
                except Stopped:
                    raise
                except WorkFailed as failure:
                    self._fail("retrying" if failure.code in _PASSING else "stopped", failure)
                except Exception as error:  # a driver's own
                    self._fail("retrying", WorkFailed("database-error", f"{type(error).__name__}: {error}"))
                # Also when it has stopped: it goes on by itself once the cause is gone.
                self._pause(min(self._retry, _LONGEST_PAUSE))
                self._retry = min(self._retry * 2, _LONGEST_PAUSE)

    def _follow(self) -> None:
        from reconciler.transfer.streams.sync import StreamSync  # which loads Arrow

        stream, source, target, _ = self.assignment
        with ExitStack() as stack:
            log = stack.enter_context(
                closing(change_log_of(bulk_transfer_of(stack.enter_context(self._open(source))), stream.id))
            )
            kept = None if target.is_single_process else stack.enter_context(self._open(target))
            rounds = StreamSync(
                stream, log, lambda: nullcontext(kept) if kept else self._open(target), self._pause, self._copying
            )
            while True:
                self.moment = rounds.catch_up()
                if self.state != "streaming":
                    self._tell(f"Stream {stream.id} is up to date.")
                self.state, self.problem, self._retry = "streaming", "", stream.interval
                self._pause(stream.interval)

    def _open(self, end: Address) -> AbstractContextManager[Engine]:
        return open_engine(end.type, end.settings, self._root, lambda _: None)

    def _copying(self, table: TableName) -> None:
        if not self.problem:
            self.state = "copying"
            self._tell(f"Stream {self.assignment.stream.id} is copying all of {table}.")

    def _pause(self, seconds: float) -> None:
        if self.stopping.wait(seconds):
            raise Stopped

    def _fail(self, state: StreamState, failure: WorkFailed) -> None:
        is_hidden = self.assignment.has_masks and failure.code == "database-error"
        self.state, self.problem = state, _HIDDEN if is_hidden else failure.message
