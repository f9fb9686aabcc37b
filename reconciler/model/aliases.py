"""Connections that lead to one database share its tables, with their shapes, masks, grants and row filters."""

from collections.abc import Iterator

from msgspec.structs import replace

from reconciler.model.facts import Facts
from reconciler.model.graphs import reachable
from reconciler.model.keys import DATABASE, DATABASES, connection_in, connection_key, on_connection
from reconciler.model.snapshot import Snapshot, facts_in


class Aliases:
    """Which Connections are plainly the same database in one Snapshot."""

    def __init__(self, snapshot: Snapshot) -> None:
        def sharing(id: str) -> Iterator[str]:
            for key in facts_in(snapshot, id).provides:
                yield from snapshot.providers(key) if key.startswith(DATABASE) else ()

        def name(id: str) -> str:
            return id.removeprefix(connection_key("")).lower()

        groups = {id: set(reachable([id], sharing)) - {id} for id in snapshot.providers(DATABASES)}
        self.others = {name(id): tuple(sorted(map(name, ids))) for id, ids in groups.items() if ids}

    def of(self, key: str) -> list[str]:
        """The other keys that stand for the same thing."""
        return (
            [on_connection(key, name) for name in self.others.get(connection_in(key) or "", ())] if self.others else []
        )

    def added_to(self, facts: Facts) -> Facts:
        """Let an object provide its tables to the readers on every Connection to their database."""
        if not self.others:
            return facts
        aliases = {
            each: replace(offer, is_alias=True) for key, offer in facts.provides.items() for each in self.of(key)
        }
        return replace(facts, provides=facts.provides | {k: v for k, v in aliases.items() if k not in facts.provides})
