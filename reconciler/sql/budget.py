"""Bounds the work of tracing columns. A short text can ask for any amount: each `*` over a self join doubles it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from reconciler.model import limits

QUICK = 8  # so many items that are only copied or compared make one step

_left: ContextVar[list[int]] = ContextVar("steps left")


class TooLarge(Exception):
    """Tracing has passed a limit. The message says which."""


@contextmanager
def budget() -> Iterator[None]:
    token = _left.set([limits.TRACING_STEPS])
    try:
        yield
    finally:
        _left.reset(token)


def spend(steps: int) -> None:
    left = _left.get()
    left[0] -= steps
    if left[0] < 0:
        raise TooLarge(f"takes over {limits.TRACING_STEPS:,} steps to trace")
