"""Says on standard error that long work is under way."""

import sys
from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")
_LONG = 1000  # items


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
