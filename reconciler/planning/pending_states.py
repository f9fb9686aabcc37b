"""Which side is ahead, from the versions that one object had on dev and on prod."""

from collections.abc import Sequence
from typing import NamedTuple

from reconciler.model.plans import PendingState


class Version(NamedTuple):
    digest: str | None  # None while the object is absent
    at: int = 0  # when it reached the branch


def three_way_state(dev: Sequence[Version], prod: Sequence[Version]) -> PendingState:
    """Say which side is ahead. Both lists start at the same version, repeat none in a row, and end differently."""
    outcomes = {
        "pending" if j == len(prod) - 1 else "prod-ahead" if i == len(dev) - 1 else "conflict"
        for i, j in _ends_of_longest_alignments([v.digest for v in dev], [v.digest for v in prod])
    }
    if outcomes == {"pending"} and not _turned_back_later(prod, dev):
        return "pending"
    if outcomes == {"prod-ahead"} and not _turned_back_later(dev, prod):
        return "prod-ahead"
    return "conflict"


def _ends_of_longest_alignments(dev: list[str | None], prod: list[str | None]) -> list[tuple[int, int]]:
    above = [0] * (len(prod) + 1)
    matches = []
    for i, mine in enumerate(dev):
        row = [0]
        for j, theirs in enumerate(prod):
            if mine == theirs:
                matches.append((above[j] + 1, i, j))
            row.append(above[j] + 1 if mine == theirs else max(above[j + 1], row[j]))
        above = row
    return [(i, j) for length, i, j in matches if length == above[-1]]


def _turned_back_later(behind: Sequence[Version], ahead: Sequence[Version]) -> bool:
    """Whether the side that looks behind has undone the other's version since the other reached it.

    With dev at 1, 2, 1, 2 and prod at 1, 2, 1, the order alone cannot tell a released revert from a rollback.
    """
    return (
        len(behind) > 2
        and behind[-2].digest == ahead[-1].digest
        and behind[-1].digest in (version.digest for version in behind[:-2])
        and behind[-1].at > ahead[-1].at
    )
