"""Waiting for locks: a first-come, first-served lock on a file, and retries of DDL while readers hold its tables."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from reconciler.engines.base.database import Database, LockTimeout
from reconciler.model.operations import WorkFailed
from reconciler.model.tables import TableName

_POLL_SECONDS = 0.005
_SILENT_SECONDS = 1.0
T = TypeVar("T")

_PATIENCE_SECONDS = 60
_LONGEST_PAUSE = 5


@contextmanager
def queued_lock(file: Path, tell: Callable[[str], None]) -> Iterator[Callable[[], bool]]:
    """Hold the lock for the block. It yields a function that tells whether anyone else is waiting."""
    queue = file.with_name(f"{file.name}.turns")
    queue.mkdir(parents=True, exist_ok=True)
    with FileLock(queue / "desk").acquire(poll_interval=_POLL_SECONDS):
        if not (queue / ".gitignore").exists():
            (queue / ".gitignore").write_text("*\n")
        ahead = sorted(int(ticket.name) for ticket in queue.iterdir() if ticket.name.isdecimal())
        ticket = queue / str(max(ahead, default=0) + 1)
        held = FileLock(ticket)
        held.acquire()
    try:
        for place, number in enumerate(ahead):
            message = f"Waiting for a turn on {file}: {len(ahead) - place} ahead."
            _wait_for(queue / str(number), message, tell)
        yield (queue / str(int(ticket.name) + 1)).exists
    finally:
        # The next comer clears the ticket away. Doing so here could remove a newer one with the same number.
        held.release()


def is_locked(file: Path) -> bool:
    """Whether anyone holds the `queued_lock` of a file, or waits for it."""
    queue = file.with_name(f"{file.name}.turns")
    queue.mkdir(exist_ok=True)
    with FileLock(queue / "desk").acquire(poll_interval=_POLL_SECONDS):
        try:
            for ticket in [ticket for ticket in queue.iterdir() if ticket.name.isdecimal()]:
                with FileLock(ticket).acquire(timeout=0):
                    pass
        except Timeout:
            return True
    return False


def _wait_for(ticket: Path, message: str, tell: Callable[[str], None]) -> None:
    lock = FileLock(ticket)
    try:
        lock.acquire(timeout=_SILENT_SECONDS, poll_interval=_POLL_SECONDS)
    except Timeout:
        tell(message)
        lock.acquire(poll_interval=_POLL_SECONDS)
    lock.release()
    with suppress(OSError):  # another waiter has removed it, or has it open on Windows
        ticket.unlink()


@contextmanager
def telling_if_slow(tell: Callable[[str], None], message: str) -> Iterator[None]:
    """Show a message if the block lasts. One command's own threads often wait a moment for each other."""
    timer = threading.Timer(_SILENT_SECONDS, tell, [message])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def retrying_locks(database: Database, tables: Sequence[TableName], transaction: Callable[[], T]) -> T:
    deadline, told, names = time.monotonic() + _PATIENCE_SECONDS, "", ", ".join(map(str, tables))
    pause = 1
    while True:
        try:
            return transaction()
        except LockTimeout as timeout:
            holders = ", ".join(database.lock_holders(tables)) or "another session"
            if time.monotonic() > deadline:
                message = (
                    f"{names} could not be locked in {_PATIENCE_SECONDS} s, because of an open transaction of "
                    f"{holders}. End that transaction, and try again."
                )
                raise WorkFailed("locked", message, position=timeout.position) from None
            if holders != told:
                database.tell(f"Waiting to change {names}, for the open transaction of {holders}.")
            told = holders
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
