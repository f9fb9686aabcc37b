"""A first-come, first-served lock on a file, among threads and processes.

Each waiter holds a lock on a numbered ticket until it is done, and first waits for every lower ticket. The system frees
the lock of a process that dies, so a kill holds nobody up.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

_POLL_SECONDS = 0.005
_SILENT_SECONDS = 1.0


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
