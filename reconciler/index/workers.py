"""Spreads a long batch over all cores. Workers only save time: what they fail to do is done here."""

import gc
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

Item = TypeVar("Item")
Shared = TypeVar("Shared")
Answer = TypeVar("Answer")

_CHUNK = 100  # items
_QUEUED = 3  # chunks for each worker
_WORTH_A_WORKER = 500  # items; starting one takes about as long as that many
_shared: Any = None  # in a worker
_LONG = 1000  # items


def in_chunks(
    work: Callable[[Shared, Sequence[Item]], list[Answer]], shared: Shared, items: Sequence[Item]
) -> Iterator[Answer]:
    """Yield the answers, in order. `work` must be a module's function, and each worker gets one copy of `shared`."""
    chunks = deque(items[start : start + _CHUNK] for start in range(0, len(items), _CHUNK))
    if count := worker_count(len(items)):
        yield from _with_workers(work, shared, chunks, count)
    for chunk in chunks:
        yield from work(shared, chunk)


def worker_count(items: int) -> int:
    """Return how many worker processes to start, beside this one."""
    return max(0, min(_cores(), items // _WORTH_A_WORKER, 62) - 1)  # Windows allows 61


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _with_workers(
    work: Callable[[Shared, Sequence[Item]], list[Answer]], shared: Shared, chunks: deque[Sequence[Item]], count: int
) -> Iterator[Answer]:
    """Yield the answers that workers give, and remove those chunks from `chunks`."""
    from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
    from multiprocessing import get_context

    # No semaphores or processes to be had, a worker killed, or SQL nested too deeply to send back.
    with suppress(OSError, NotImplementedError, BrokenExecutor, RecursionError):
        # Spawned, not forked: a fork would share git's pipes, and the locks of other threads.
        pool = ProcessPoolExecutor(count, get_context("spawn"), _start_worker, (shared,))
        try:
            jobs: deque[Future[list[Answer]]] = deque()
            for left, chunk in zip(reversed(range(len(chunks))), list(chunks), strict=True):
                if sum(not job.done() for job in jobs) < _QUEUED * count:
                    jobs.append(pool.submit(_work_on, work, chunk))
                else:  # better than waiting, and these answers need no pickling
                    jobs.append(Future())
                    jobs[-1].set_result(work(shared, chunk))
                while jobs and (jobs[0].done() or not left):
                    answers = jobs.popleft().result()
                    chunks.popleft()
                    yield from answers
        finally:
            pool.shutdown(cancel_futures=True)


def _start_worker(shared: object) -> None:
    global _shared
    _shared = shared
    gc.set_threshold(100_000, 100, 1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    from multiprocessing import parent_process

    if parent := parent_process():
        parent.join()
        os._exit(1)


def _work_on(work: Callable[[Any, Sequence[Item]], list[Answer]], chunk: Sequence[Item]) -> list[Answer]:
    return work(_shared, chunk)


def tracked(items: Iterable[Item], total: int, doing: str) -> Iterable[Item]:
    """Yield the items, with a bar at a terminal and one line in a log. `doing` has a `{}` for the total."""
    if total < _LONG:
        return items
    description = doing.format(f"{total:,}")
    if not sys.stderr.isatty():
        print(description, file=sys.stderr, flush=True)
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, description, total, console=Console(stderr=True), transient=True)
