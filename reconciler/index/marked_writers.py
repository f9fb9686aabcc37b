"""Groups the writers of each table by the marks that they bring, since thousands of tasks may fill one table."""

from collections.abc import Callable, Iterator
from itertools import islice

from reconciler.model.facts import Facts, Provision
from reconciler.model.repo_state import RepoState, facts_in

_Groups = dict[object, dict[str, None]]  # the ids of the writers, by their marks


class MarkedWriters:
    def __init__(self, state: RepoState) -> None:
        self._state = state
        self._groups: dict[str, _Groups] = {}  # by the table's key

    def of(self, key: str, table: Provision, counts: Callable[[str], bool]) -> Iterator[str]:
        """Yield enough of the writers that count for `with_other_writers` to find the marks of them all.

        A mark on a column that the table does not list names its writer, so there each one is needed. Otherwise two of
        a group are enough, as one may be the owner.
        """
        if key not in self._groups:
            self._groups[key] = {}
            for id in self._state.providers(key):
                _add(self._groups[key], id, facts_in(self._state, id).provides[key])
        is_closed = table.columns is not None and not table.open
        for ids in self._groups[key].values():
            yield from islice(filter(counts, ids), 2 if is_closed else None)

    def follow(self, id: str, old: Facts, new: Facts) -> None:
        """Take note that an object was resolved. It provides the same keys as before."""
        for key in filter(self._groups.__contains__, new.provides):
            groups, was = self._groups[key], _marks_of(old.provides[key])
            if was in groups:
                del groups[was][id]
                if not groups[was]:
                    del groups[was]
            _add(groups, id, new.provides[key])


def _add(groups: _Groups, id: str, provision: Provision) -> None:
    if provision.is_marked():
        groups.setdefault(_marks_of(provision), {})[id] = None


def _marks_of(provision: Provision) -> object:
    """Return all that `marks_on` reads of a provision."""
    columns = tuple((column.name, column.marks) for column in provision.columns or ())
    return columns, provision.marks, tuple(provision.masks.items()), tuple(provision.retained.items())
