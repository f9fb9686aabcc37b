"""What one object lacks in one snapshot."""

from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

from reconciler.model.repo_state import RepoState, facts_in
from reconciler.planning.grants import is_granted


class Gap(NamedTuple):
    type: Literal["absent", "grant", "missing", "ambiguous", "count", "duplicate", "cycle"]
    keys: tuple[str, ...] = ()
    column: str = ""
    field: str = ""


def gaps_of(snapshot: RepoState, id: str, people: Collection[str] = ()) -> Iterator[Gap]:
    facts = facts_in(snapshot, id)
    for key, need in facts.needs.items():
        if need.absent != "fine" and not any(provider != id for provider in snapshot.providers(key)):
            yield Gap("absent", (key,), field=need.field)
        elif not is_granted(snapshot, key, need, facts.project, people):
            yield Gap("grant", (key,), field=need.field)
    for each in facts.unresolved:
        yield Gap(each.reason, each.keys, each.column, each.field)
    for key, provision in facts.without_aliases().items():
        if provision.owns and sum(snapshot.providers(key).values()) > 1:
            yield Gap("duplicate", (key,))
    if facts.cycle:
        yield Gap("cycle")
