"""Cancels work that has run out of time, and all work when the process is told to stop."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from reconciler.model.operations import WorkFailed

Answer = TypeVar("Answer")

_REPEAT_SECONDS = 0.1  # a cancel that comes between two statements is lost


class Stopped(Exception):
    """The process is stopping, so the work was given up."""


class Deadline:
    """The time-out of one piece of work."""

    def __init__(self, cancel: Callable[[], None], deadline: float) -> None:
        self.deadline = deadline
        self.has_expired = False
        self._cancel: Callable[[], None] | None = cancel
        self._lock = threading.Lock()

    def expire(self) -> None:
        with self._lock:
            if self._cancel:
                self.has_expired = True
                self._cancel()

    def disarm(self) -> None:
        with self._lock:
            self._cancel = None


class Watchdog:
    def __init__(self) -> None:
        self.stopping = threading.Event()
        self._deadlines: set[Deadline] = set()
        self._lock = threading.Lock()
        self._is_watching = False

    def check(self) -> None:
        if self.stopping.is_set():
            raise Stopped

    def wait_for(self, work: Callable[[], Answer]) -> Answer:
        """Do the work in another thread, so that this one hears Ctrl-C even during a long query."""
        with ThreadPoolExecutor(1) as thread:
            try:
                return thread.submit(work).result()
            except KeyboardInterrupt:
                self.stopping.set()
                raise

    @contextmanager
    def timed(self, cancel: Callable[[], None], timeout: float | None) -> Iterator[Deadline]:
        """Call `cancel` from the block's time-out until it ends. Work that still succeeds counts."""
        self.check()
        deadline = Deadline(cancel, time.monotonic() + (timeout or math.inf))
        with self._lock:
            self._deadlines.add(deadline)
            if not self._is_watching:
                self._is_watching = True
                threading.Thread(target=self._check_deadlines, daemon=True).start()
        try:
            yield deadline
        except WorkFailed:
            if not deadline.has_expired:
                raise
            self.check()
            message = f"It was stopped at its time-out of {timeout:g} s. Make it quicker, or raise `schedule.timeout`."
            raise WorkFailed("timeout", message) from None
        finally:
            deadline.disarm()
            with self._lock:
                self._deadlines.remove(deadline)

    def _check_deadlines(self) -> None:
        while True:
            time.sleep(_REPEAT_SECONDS)
            with self._lock:
                deadlines = list(self._deadlines)
                if not deadlines:
                    self._is_watching = False
                    return
            for deadline in deadlines:
                if self.stopping.is_set() or time.monotonic() > deadline.deadline:
                    deadline.expire()
