"""A set of objects with their facts, and the questions that can be asked of any such set."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, Protocol

from reconciler.model.facts import Facts, Marks, Need, Offer
from reconciler.model.keys import LISTING, TABLE
from reconciler.model.objects import Edits, Object


class Snapshot(Protocol):
    """Every call but `ids` costs what its answer costs, however many objects there are."""

    @property
    def touched(self) -> Collection[str]:
        """The ids whose facts differ from those in the Snapshot that this one was made from."""

    def object(self, id: str) -> Object | None: ...

    def facts(self, id: str) -> Facts | None: ...

    def ids(self) -> Iterable[str]: ...

    def providers(self, key: str) -> Mapping[str, bool]:
        """Who provides a key, in order of id, and whether they own it."""

    def users(self, key: str) -> Mapping[str, Need]: ...

    def usage(self) -> Mapping[tuple[str, str], int]:
        """How many objects count toward quota, by project and category."""

    def preload(self, ids: Collection[str]) -> None:
        """A hint that the facts of these objects, and their users, are asked for next."""

    def with_edits(self, edits: Edits) -> "Snapshot": ...

    def retained(self, key: str) -> Mapping[str, Marks]:
        """The marks of a table's old rows, by column. There are none until `with_retained` adds them."""

    def with_retained(self, retained: Mapping[str, Mapping[str, Marks]]) -> "Snapshot":
        """Return a Snapshot in which these tables' old rows have these marks, which lineage carries downstream."""


NO_FACTS = Facts(kind="")


def facts_in(snapshot: Snapshot, id: str) -> Facts:
    return snapshot.facts(id) or NO_FACTS


def source_of(snapshot: Snapshot, key: str) -> tuple[str, Offer] | None:
    """Who speaks for a key, and what they say: its owner, or else the first provider."""
    providers = snapshot.providers(key)
    id = next((id for id, owns in providers.items() if owns), next(iter(providers), None))
    return None if id is None else (id, facts_in(snapshot, id).provides[key])


def offer_of(snapshot: Snapshot, key: str) -> Offer | None:
    source = source_of(snapshot, key)
    return source[1] if source else None


def value_of(snapshot: Snapshot, key: str) -> Any:
    if key.startswith(LISTING):
        return _listed(snapshot, key)
    offer = offer_of(snapshot, key)
    return offer.value if offer else None


def _listed(snapshot: Snapshot, listing: str) -> tuple[str, ...] | None:
    owners, prefix = snapshot.providers(listing), f"{TABLE}{listing.removeprefix(LISTING)}."
    snapshot.preload(owners.keys())
    offers = (each for id in owners for each in facts_in(snapshot, id).provides.items())
    keys = {key for key, offer in offers if offer.owns and offer.dialect and key.startswith(prefix)}
    return tuple(sorted(key.removeprefix(prefix) for key in keys)) or None


def suppliers(snapshot: Snapshot, user: str, key: str, need: Need) -> list[str]:
    """The providers that one need is about."""
    return [id for id, owns in snapshot.providers(key).items() if id != user and (owns or not need.owner_only)]


def upstream(snapshot: Snapshot, id: str) -> Iterator[str]:
    for key, need in facts_in(snapshot, id).needs.items():
        if need.flows:
            yield from suppliers(snapshot, id, key, need)


def downstream(snapshot: Snapshot, id: str) -> Iterator[str]:
    for key, offer in facts_in(snapshot, id).provides.items():
        if offer.value is None:  # nothing flows from a setting, and every object may use it
            for user, need in snapshot.users(key).items():
                if need.flows and user != id and (offer.owns or not need.owner_only):
                    yield user


def flow_below(snapshot: Snapshot, ids: Iterable[str]) -> dict[str, set[str]]:
    """What is directly downstream of each of these objects, and of each one further down."""
    flow: dict[str, set[str]] = {}
    generation = set(ids)
    while generation:
        snapshot.preload(generation)
        flow |= {id: set(downstream(snapshot, id)) for id in generation}
        generation = {user for id in generation for user in flow[id] if user not in flow}
    return flow
