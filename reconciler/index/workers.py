"""Spreads a long batch over all cores. Workers only save time: what they fail to do is done here."""

import gc
import os
import pickle
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from contextvars import ContextVar
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

if TYPE_CHECKING:
    from concurrent.futures import ProcessPoolExecutor

Item = TypeVar("Item")
Shared = TypeVar("Shared")
Answer = TypeVar("Answer")

_CHUNK = 50  # items
_SHARED_BYTES = 5000  # that may be sent for each item: what is shared goes with every chunk
_QUEUED = 4  # chunks for each worker
_WORTH_A_WORKER = 500  # items; starting one takes about as long as that many
_COLLECT_EVERY = 5  # items
_LONG = 1000  # items
_SWITCH_SECONDS = 0.0002  # for which a thread may wait for the GIL while there are workers


def in_chunks(
    work: Callable[[Shared, Sequence[Item]], list[Answer]], shared: Shared, items: Sequence[Item]
) -> Iterator[Answer]:
    """Yield the answers, in order. `work` must be a module's function, and workers get a copy of `shared`."""
    count = worker_count(len(items))
    size = max(_CHUNK, len(pickle.dumps(shared)) // _SHARED_BYTES if count else 0)
    chunks = deque(items[start : start + size] for start in range(0, len(items), size))
    if count:
        yield from _with_workers(work, shared, chunks, count)
    for chunk in chunks:
        yield from work(shared, chunk)


def worker_count(items: int) -> int:
    """Return how many worker processes to use, beside this one."""
    running = pool.size if (pool := _pool.get()) else 0
    worth_starting = min(_cores(), items // _WORTH_A_WORKER, 62) - 1  # Windows allows 61
    return max(0, worth_starting, min(running, items // _CHUNK - 1))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def kept_workers() -> Iterator[None]:
    """Let all the batches in the block use the same workers, since each takes a while to start."""
    if _pool.get() is not None:
        yield
        return
    with closing(_Pool()) as pool:
        token = _pool.set(pool)
        try:
            yield
        finally:
            _pool.reset(token)


class _Pool:
    def __init__(self) -> None:
        self.size = 0
        self._executor: ProcessPoolExecutor | None = None

    def executor(self, count: int) -> "ProcessPoolExecutor":
        """Return at least that many workers."""
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import get_context

        if self._executor is None or count > self.size:
            self.close()
            # Spawned, not forked: a fork would share git's pipes, and the locks of other threads.
            self._executor, self.size = ProcessPoolExecutor(count, get_context("spawn"), _start_worker), count
        return self._executor

    def close(self) -> None:
        if self._executor:
            self._executor.shutdown(cancel_futures=True)
        self._executor, self.size = None, 0


_pool: ContextVar[_Pool | None] = ContextVar("kept workers", default=None)


def _with_workers(
    work: Callable[[Shared, Sequence[Item]], list[Answer]], shared: Shared, chunks: deque[Sequence[Item]], count: int
) -> Iterator[Answer]:
    """Yield the answers that workers give, and remove those chunks from `chunks`."""
    from concurrent.futures import BrokenExecutor, Future

    with nullcontext(kept) if (kept := _pool.get()) else closing(_Pool()) as pool, _quick_thread_switches():
        try:
            executor, packed = pool.executor(count), pickle.dumps(shared)
            jobs: deque[Future[list[Answer]]] = deque()
            for left, chunk in zip(reversed(range(len(chunks))), list(chunks), strict=True):
                # Near the end the queue shortens, or this process would be left waiting for it.
                if sum(not job.done() for job in jobs) < min(_QUEUED * count, count + left // 2):
                    jobs.append(executor.submit(_work_on, work, packed, chunk))
                else:  # better than waiting, and these answers need no pickling
                    jobs.append(Future())
                    jobs[-1].set_result(work(shared, chunk))
                while jobs and (jobs[0].done() or not left):
                    answers = jobs.popleft().result()
                    chunks.popleft()
                    yield from answers
        # No semaphores or processes to be had, a worker killed, or SQL nested too deeply to send.
        except (OSError, NotImplementedError, BrokenExecutor, RecursionError):
            pool.close()


@contextmanager
def _quick_thread_switches() -> Iterator[None]:
    """Shorten Python's thread switch interval, so that the worker processes do not wait for work.

    The threads that write and read their pipes need the GIL for every 64 KB, and would wait 5 ms for it each time.
    """
    usual = sys.getswitchinterval()
    # Another batch has shortened it, and will restore it. Python rounds the interval, so it may not be exactly equal.
    if usual < 2 * _SWITCH_SECONDS:
        yield
        return
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)


def _start_worker() -> None:
    gc.set_threshold(100_000, 100, 1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    from multiprocessing import parent_process

    if parent := parent_process():
        parent.join()
        os._exit(1)


def _work_on(work: Callable[[Any, Sequence[Item]], list[Answer]], shared: bytes, chunk: Sequence[Item]) -> list[Answer]:
    return work(_unpickled(shared), chunk)


_unpickled = lru_cache(1)(pickle.loads)


class Parcel(Generic[Item]):
    """A value that is unpickled only when it is opened, so that it passes from one worker to another at little cost."""

    def __init__(self, value: Item | None, pickled: bytes = b"") -> None:
        self._value, self._pickled = value, pickled

    def __reduce__(self) -> tuple[object, ...]:
        return Parcel, (None, self._pickled or pickle.dumps(self._value))

    def opened(self) -> Item:
        return cast(Item, pickle.loads(self._pickled) if self._pickled else self._value)


def collecting(items: Sequence[Item]) -> Iterator[Item]:
    """Yield the items, and collect the garbage between those of a long batch.

    Syntax trees are full of cycles. While they are still in the processor's cache, freeing them takes half the time.
    """
    for number, item in enumerate(items, 1):
        yield item
        if len(items) >= _CHUNK and not number % _COLLECT_EVERY:
            gc.collect(0)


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
