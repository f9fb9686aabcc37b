"""Selectors and filters, as the commands take them."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime
from difflib import get_close_matches
from fnmatch import fnmatchcase

from msgspec import Struct

from reconciler.model.diagnostics import CannotRun
from reconciler.model.facts import project_key
from reconciler.model.objects import Object, normalized_name
from reconciler.model.repo_state import RepoState, downstream, upstream

_GRAPH_OPERATORS = re.compile(r"(?P<up>[0-9]{0,9}\+)?(?P<name>.+?)(?P<down>\+[0-9]{0,9})?", re.DOTALL)


class Filters(Struct, frozen=True):
    """The filters of a listing. Each is a list of values in lower case, any of which matches."""

    project: tuple[str, ...] = ()
    kind: tuple[str, ...] = ()
    change: tuple[str, ...] = ()
    person: tuple[str, ...] = ()
    status: tuple[str, ...] = ()
    release: tuple[str, ...] = ()
    since: datetime | None = None
    until: datetime | None = None

    def keep(self, at: datetime, **values: str | None) -> bool:
        return (
            (self.since is None or at >= self.since)
            and (self.until is None or at <= self.until)
            and all(
                not getattr(self, name) or (value or "").lower() in getattr(self, name)
                for name, value in values.items()
            )
        )


NO_FILTERS = Filters()


def bare_name(id: str) -> str:
    return id.rpartition("/" if "/" in id else ":")[2]


def id_named(text: str, ids: Collection[str]) -> str | None:
    """Return the id that a text means: an id in any letter case, or a bare name that is unique."""
    if (text := normalized_name(text)) in ids:
        return text
    found = sorted(id for id in ids if text.lower() in (id.lower(), bare_name(id).lower()))
    if len(found) > 1:
        raise CannotRun(f"{text!r} could be {' or '.join(found)}", "give the whole id")
    return found[0] if found else None


def select(
    selectors: Sequence[str],
    ids: Collection[str],
    versions: Callable[[str], Iterable[Object]],
    among: str,
    graph: Callable[[], Sequence[RepoState]] = tuple,
) -> set[str]:
    """Return the ids that the selectors match. `among` describes `ids`, for the error if a selector matches none.

    `graph` gives the states in which `+name` and `name+` are followed. There, `name` need not be one of `ids`.
    """
    chosen: set[str] = set()
    for selector in selectors:
        if parts := _graph_operators(selector, ids):
            found = _with_relatives(parts, ids, versions, graph()).intersection(ids)
        else:
            found = _matching(selector, ids, versions)
        if not found:
            raise nothing_named(selector, ids, among)
        chosen |= found
    return chosen


def excluded_by(
    selectors: Sequence[str],
    ids: Collection[str],
    versions: Callable[[str], Iterable[Object]],
    graph: Callable[[], Sequence[RepoState]],
) -> set[str]:
    """Return the ids that `--exclude` names. It may name any object, but a misspelt one would exclude nothing."""
    if not selectors:
        return set()
    states = graph()
    return select(selectors, _all_ids(ids, states), _in_any(versions, states), "object to exclude", lambda: states)


def select_in(state: RepoState, selectors: Sequence[str], ids: Collection[str], among: str) -> set[str]:
    """Do as `select` does, for objects that are all in one state."""
    return select(selectors, ids, lambda id: filter(None, [state.object(id)]), among, lambda: [state])


def excluded_in(state: RepoState, selectors: Sequence[str]) -> set[str]:
    return excluded_by(selectors, (), lambda _: (), lambda: [state])


def without_operators(selector: str, ids: Collection[str]) -> str:
    return parts["name"] if (parts := _graph_operators(selector, ids)) else selector


def _graph_operators(selector: str, ids: Collection[str]) -> re.Match[str] | None:
    """Split a selector that has a plus at either end, unless that is part of an object's name."""
    parts = _GRAPH_OPERATORS.fullmatch(selector)
    return parts if parts and (parts["up"] or parts["down"]) and not id_named(selector, ids) else None


def _matching(selector: str, ids: Collection[str], versions: Callable[[str], Iterable[Object]]) -> set[str]:
    pattern = normalized_name(selector).lower()
    if pattern.startswith("tag:"):
        return {id for id in ids for obj in versions(id) if pattern[4:] in _tags(obj)}
    if any(character in pattern for character in "*?["):
        return {id for id in ids if fnmatchcase(id.lower(), pattern) or fnmatchcase(bare_name(id).lower(), pattern)}
    return {named} if (named := id_named(selector, ids)) else set()


def _with_relatives(
    parts: re.Match[str], ids: Collection[str], versions: Callable[[str], Iterable[Object]], states: Sequence[RepoState]
) -> set[str]:
    known = _all_ids(ids, states)
    if not (named := _matching(parts["name"], known, _in_any(versions, states))):
        raise nothing_named(parts["name"], known, "object")
    found = set(named)
    for operator, neighbours in ((parts["up"], upstream), (parts["down"], downstream)):
        seen, generation = set(named), named
        for _ in range(int(operator.strip("+") or len(known)) if operator else 0):
            if not (generation := {n for state in states for id in generation for n in neighbours(state, id)} - seen):
                break
            seen |= generation
        found |= seen
    return found


def _all_ids(ids: Iterable[str], states: Sequence[RepoState]) -> set[str]:
    return {*ids, *(id for state in states for id in state.ids())}


def _in_any(
    versions: Callable[[str], Iterable[Object]], states: Sequence[RepoState]
) -> Callable[[str], Iterable[Object]]:
    return lambda id: [*versions(id), *filter(None, (state.object(id) for state in states))]


def refuse_unknown_projects(filters: Filters, ids: Iterable[str]) -> None:
    """Refuse a filter for a project that none of these objects belongs to, or is. It would seem to find nothing."""
    if not filters.project:
        return
    prefix = project_key("")
    known = {id.partition("/")[0].removeprefix(prefix).lower() for id in ids if "/" in id or id.startswith(prefix)}
    if unknown := sorted(set(filters.project) - known - {"default"}):
        near = get_close_matches(unknown[0], known, n=1)
        fix = f"did you mean {near[0]}?" if near else f"the projects are {', '.join(sorted({*known, 'default'})[:20])}"
        raise CannotRun(f"there is no project {unknown[0]!r}", fix)


def nothing_named(text: str, ids: Iterable[str], among: str) -> CannotRun:
    spellings = {spelling.lower(): id for id in sorted(ids, reverse=True) for spelling in (id, bare_name(id))}
    fix = "give an id such as sales/orders, a glob such as 'sales/*', or tag:NAME"
    if near := get_close_matches(text.lower(), spellings, n=1, cutoff=0.6):
        fix = f"did you mean {spellings[near[0]]}?"
    return CannotRun(f"{text!r} matches no {among}", fix)


def _tags(obj: Object) -> list[str]:
    return [] if obj.problems else [tag.lower() for tag in obj.spec.get("tags", ())]
