"""Chooses the task that holds a test. dbt runs a test after all that it reads; here it is part of one task's run."""

from collections.abc import Iterable, Mapping, Sequence


class RunOrder:
    """What runs before what, by dbt's ids. It never gains a cycle."""

    def __init__(self, parents: Mapping[str, Iterable[str]]) -> None:
        self._parents = {id: set(each) for id, each in parents.items()}
        self.added: dict[str, set[str]] = {}

    def last_of(self, ids: Sequence[str]) -> str:
        """Return the first of these ids that none of the others waits for, and make it wait for them all."""
        if len(ids) == 1:
            return ids[0]
        before = {id: self._ancestors(id) for id in ids}
        last = next((id for id in ids if not any(id in each for each in before.values())), ids[0])
        others = set(ids) - before[last] - {last}
        self._parents[last] |= others
        self.added.setdefault(last, set()).update(others)
        return last

    def _ancestors(self, id: str) -> set[str]:
        found, waiting = set[str](), [id]
        while waiting:
            new = self._parents.get(waiting.pop(), set()) - found
            found |= new
            waiting += new
        return found
