"""Groups the writers of each table by the marks that they bring, since thousands of tasks may fill one table."""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterator
from itertools import islice

from reconciler.model.facts import Facts, Marks, Provision
from reconciler.model.repo_state import RepoState, facts_in

_Groups = dict[object, list[str]]  # the sorted ids of the writers, by their marks


class MarkedWriters:
    def __init__(self, state: RepoState) -> None:
        self._state = state
        self._groups: dict[str, _Groups] = {}  # by the table's key

    def of(self, key: str, counts: Callable[[str], bool]) -> Iterator[str]:
        """Yield enough of the writers that count for `with_other_writers` to find the marks of them all.

        Two of a group are enough, as one may be the owner. A mark that cannot be traced then names only those two.
        """
        if key not in self._groups:
            self._groups[key] = {}
            for id in self._state.providers(key):
                _add(self._groups[key], id, facts_in(self._state, id).provides[key])
        for ids in self._groups[key].values():
            yield from islice(filter(counts, ids), 2)

    def follow(self, id: str, old: Facts, new: Facts) -> None:
        """Take note that an object was resolved. It provides the same keys as before."""
        for key in filter(self._groups.__contains__, new.provides):
            groups, was = self._groups[key], _marks_of(id, old.provides[key])
            if was in groups:
                del groups[was][bisect_left(groups[was], id)]
                if not groups[was]:
                    del groups[was]
            _add(groups, id, new.provides[key])


def _add(groups: _Groups, id: str, provision: Provision) -> None:
    if provision.is_marked():
        insort(groups.setdefault(_marks_of(id, provision), []), id)


def _marks_of(id: str, provision: Provision) -> object:
    """Return all that `marks_on` reads of what a writer provides, less the writer's own name in those marks."""

    def unnamed(marks: Marks) -> object:
        return frozenset(mark._replace(hidden_by="itself") if mark.hidden_by == id else mark for mark in marks)

    columns = tuple((column.name, unnamed(column.marks)) for column in provision.columns or ())
    return columns, unnamed(provision.marks), tuple(provision.masks.items()), tuple(provision.retained.items())
