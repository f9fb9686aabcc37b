"""One page of a long list."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Generic, TypeVar

from flask import request

Item = TypeVar("Item")


@dataclass(frozen=True)
class Page(Generic[Item]):
    items: Sequence[Item]
    number: int
    last: int
    start: int  # how many items come before it
    total: int


def paged(items: Sequence[Item], size: int = 50) -> Page[Item]:
    """Return the page that the request asks for, or the nearest that there is."""
    last = max(ceil(len(items) / size), 1)
    number = min(max(request.args.get("page", 1, int), 1), last)
    start = (number - 1) * size
    return Page(items[start : start + size], number, last, start, len(items))
