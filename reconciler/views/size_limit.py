"""Fits a page into a size limit. Only whole lines are left out, so no fence or tag stays open."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple, TypeVar

from reconciler.views.words import clipped

Item = TypeVar("Item")
GAP = "\n\n"


class FittedText(NamedTuple):
    """Some text within a size limit, and whether nothing was left out of it."""

    text: str
    whole: bool = True


PagePart = Callable[[int], FittedText]
"""Renders itself in at most so many characters."""


def fixed(text: str) -> PagePart:
    return lambda room: FittedText(text) if len(text) <= room else FittedText("", False)


def listing(head: str, items: Sequence[Item], render: Callable[[Item], str], noun: str, close: str = "") -> PagePart:
    """Return a part with `head`, as many items as fit, `close`, and a count of the rest, which are never rendered."""
    line_at = cache(lambda index: f"\n{render(items[index])}")

    def ending(left: int) -> str:
        return close + (f"{GAP}_… and {left:,} more {noun}{'s' * (left > 1)}, not shown._" if left else "")

    def fit(room: int) -> FittedText:
        if not items:
            return FittedText("")
        size, shown = len(head), 0
        while shown < len(items) and size + len(line_at(shown)) <= room:
            size, shown = size + len(line_at(shown)), shown + 1
        while shown and size + len(ending(len(items) - shown)) > room:
            size, shown = size - len(line_at(shown - 1)), shown - 1
        text = head + "".join(map(line_at, range(shown))) + ending(len(items) - shown)
        return FittedText(text.lstrip("\n"), shown == len(items)) if len(text) <= room else FittedText("", False)

    return fit


def stacked(parts: Sequence[PagePart]) -> PagePart:
    """Stack parts. Each gets an equal share of the room, and what the small ones leave goes to the large ones."""

    def fit(room: int) -> FittedText:
        fitted = [part(room) for part in parts]
        by_size = sorted((i for i, each in enumerate(fitted) if each.text), key=lambda i: len(fitted[i].text))
        left = room + len(GAP)
        if sum(len(fitted[index].text) + len(GAP) for index in by_size) > left:
            for done, index in enumerate(by_size):
                fitted[index] = parts[index](max(left // (len(by_size) - done) - len(GAP), 0))
                left -= len(fitted[index].text) + len(GAP) if fitted[index].text else 0
        return FittedText(GAP.join(each.text for each in fitted if each.text), all(each.whole for each in fitted))

    return fit


def fold(summary: str, inside: PagePart) -> PagePart:
    """Return a collapsed section. `summary` is HTML. With no room for any of its content, it is left out."""
    head, tail = f"<details><summary>{summary}</summary>{GAP}", f"{GAP}</details>"

    def fit(room: int) -> FittedText:
        body = inside(max(room - len(head) - len(tail), 0))
        return FittedText(body.text and head + body.text + tail, body.whole)

    return fit


def page(title: str, urgent: PagePart, rest: PagePart, if_cut: str, limit: int) -> str:
    """Fit a page into `limit`. `urgent` takes up to half of the room before `rest` gets any."""
    for note in ("", if_cut):
        room = max(limit - len(title) - len(note) - 3 * len(GAP), 0)
        below = rest(room - len(urgent(room // 2).text))
        above = urgent(room - len(below.text))
        if above.whole and below.whole:
            break
    text = GAP.join(filter(None, (title, above.text, below.text, note)))
    return text if len(text) <= limit else clipped(title, max(limit, 0))
