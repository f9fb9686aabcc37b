"""Finds an object's unmet dependencies in one RepoState."""

from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

from reconciler.model.repo_state import RepoState, facts_in
from reconciler.planning.grants import is_granted


class UnmetDependency(NamedTuple):
    """A missing or ambiguous key or column, a denied access, a duplicate or a cycle."""

    type: Literal["absent", "grant", "missing", "ambiguous", "count", "duplicate", "cycle"]
    keys: tuple[str, ...] = ()
    column: str = ""
    field: str = ""


def unmet_dependencies(snapshot: RepoState, id: str, people: Collection[str] = ()) -> Iterator[UnmetDependency]:
    facts = facts_in(snapshot, id)
    for key, need in facts.needs.items():
        if need.absent != "fine" and not any(provider != id for provider in snapshot.providers(key)):
            yield UnmetDependency("absent", (key,), field=need.field)
        elif not is_granted(snapshot, key, need, facts.project, people):
            yield UnmetDependency("grant", (key,), field=need.field)
    for each in facts.unresolved:
        yield UnmetDependency(each.reason, each.keys, each.column, each.field)
    for key, provision in facts.without_aliases().items():
        if provision.owns and sum(snapshot.providers(key).values()) > 1:
            yield UnmetDependency("duplicate", (key,))
    if facts.cycle:
        yield UnmetDependency("cycle")
