"""A set of objects with their facts, and the questions that can be asked of any such set."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, Protocol

from reconciler.model.facts import LISTING, TABLE, Dependency, Facts, Marks, Provision
from reconciler.model.objects import Edits, Object


class RepoState(Protocol):
    """All the objects of one commit, with their facts. No call but `ids` costs more in a larger repo."""

    @property
    def touched(self) -> Collection[str]:
        """The ids whose facts differ from those of the RepoState that this one was derived from."""

    def object(self, id: str) -> Object | None: ...

    def facts(self, id: str) -> Facts | None: ...

    def ids(self) -> Iterable[str]: ...

    def providers(self, key: str) -> Mapping[str, bool]:
        """Return the objects that provide a key, in order of id, each with whether it owns the key."""

    def users(self, key: str) -> Mapping[str, Dependency]: ...

    def usage(self) -> Mapping[tuple[str, str], int]:
        """Count the objects that use quota, by project and category."""

    def preload(self, ids: Collection[str]) -> None:
        """Load the facts of these objects and of their users in one go, since they will be asked for next."""

    def with_edits(self, edits: Edits) -> "RepoState": ...

    def retained(self, key: str) -> Mapping[str, Marks]:
        """Return the marks of a table's old rows, by column. There are none until `with_retained` adds them."""

    def with_retained(self, retained: Mapping[str, Mapping[str, Marks]]) -> "RepoState":
        """Return a RepoState in which these tables' old rows have these marks, which lineage carries downstream."""


NO_FACTS = Facts(kind="")


def facts_in(snapshot: RepoState, id: str) -> Facts:
    return snapshot.facts(id) or NO_FACTS


def provider_of(snapshot: RepoState, key: str) -> tuple[str, Provision] | None:
    """Return the id and the provision of a key's owner or, if it has none, of its first provider."""
    providers = snapshot.providers(key)
    id = next((id for id, owns in providers.items() if owns), next(iter(providers), None))
    return None if id is None else (id, facts_in(snapshot, id).provides[key])


def provision_of(snapshot: RepoState, key: str) -> Provision | None:
    source = provider_of(snapshot, key)
    return source[1] if source else None


def value_of(snapshot: RepoState, key: str) -> Any:
    if key.startswith(LISTING):
        return _listed(snapshot, key)
    provision = provision_of(snapshot, key)
    return provision.value if provision else None


def _listed(snapshot: RepoState, listing: str) -> tuple[str, ...] | None:
    owners, prefix = snapshot.providers(listing), f"{TABLE}{listing.removeprefix(LISTING)}."
    snapshot.preload(owners.keys())
    provisions = (each for id in owners for each in facts_in(snapshot, id).provides.items())
    keys = {key for key, provision in provisions if provision.owns and provision.dialect and key.startswith(prefix)}
    return tuple(sorted(key.removeprefix(prefix) for key in keys)) or None


def providers_for(snapshot: RepoState, user: str, key: str, need: Dependency) -> list[str]:
    """Return the providers that one dependency refers to."""
    return [id for id, owns in snapshot.providers(key).items() if id != user and (owns or not need.owner_only)]


def upstream(snapshot: RepoState, id: str) -> Iterator[str]:
    for key, need in facts_in(snapshot, id).needs.items():
        if need.flows:
            yield from providers_for(snapshot, id, key, need)


def downstream(snapshot: RepoState, id: str) -> Iterator[str]:
    for key, provision in facts_in(snapshot, id).provides.items():
        if provision.value is None:  # nothing flows from a setting, and every object may use it
            for user, need in snapshot.users(key).items():
                if need.flows and user != id and (provision.owns or not need.owner_only):
                    yield user


def downstream_graph(snapshot: RepoState, ids: Iterable[str]) -> dict[str, set[str]]:
    """Return the direct downstream objects of each of these objects, and of every object further down."""
    flow: dict[str, set[str]] = {}
    generation = set(ids)
    while generation:
        snapshot.preload(generation)
        flow |= {id: set(downstream(snapshot, id)) for id in generation}
        generation = {user for id in generation for user in flow[id] if user not in flow}
    return flow
