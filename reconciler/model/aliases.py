"""The other names of a table: on a second Connection to its database, or with the Connection's own catalog in front.

A table has its shape, masks, grants and row filters under each of them.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from reconciler.model.facts import DATABASE, DATABASES, LISTING, Facts, connection_in, connection_key, on_connection
from reconciler.model.graphs import reachable
from reconciler.model.repo_state import RepoState, facts_in, value_of


class Aliases:
    """The other names that the Connections of one RepoState give to their tables."""

    def __init__(self, snapshot: RepoState) -> None:
        def sharing(id: str) -> Iterator[str]:
            for key in facts_in(snapshot, id).provides:
                yield from snapshot.providers(key) if key.startswith(DATABASE) else ()

        names = {id: id.removeprefix(connection_key("")).lower() for id in snapshot.providers(DATABASES)}
        groups = {name: {names[each] for each in reachable([id], sharing)} - {name} for id, name in names.items()}
        self.connections = list(groups)  # the names of all Connections to databases
        # By Connection, the others that are plainly the same database.
        self.others = {name: tuple(sorted(group)) for name, group in groups.items() if group}
        catalogs = {name: value_of(snapshot, connection_key(name)).get("catalog") for name in groups}
        self._catalogs = {name: catalog for name, catalog in catalogs.items() if catalog}

    def of(self, key: str) -> list[str]:
        """Return the other keys that say the same about a table."""
        if not (connection := connection_in(key)):
            return []
        spellings = [key]
        if (catalog := self._catalogs.get(connection)) and not key.startswith(LISTING):
            head, _, table = key.partition("/")
            if table.count(".") == 1:
                spellings.append(f"{head}/{catalog}.{table}")
            elif table.startswith(f"{catalog}."):
                spellings.append(f"{head}/{table.removeprefix(f'{catalog}.')}")
        elsewhere = (on_connection(each, name) for name in self.others.get(connection, ()) for each in spellings)
        return [*spellings[1:], *elsewhere]

    def added_to(self, facts: Facts) -> Facts:
        """Return the facts with each provided table also provided under its other names."""
        if not (self.others or self._catalogs):
            return facts
        aliases = {
            each: replace(provision, is_alias=True)
            for key, provision in facts.provides.items()
            for each in self.of(key)
        }
        return replace(facts, provides=facts.provides | {k: v for k, v in aliases.items() if k not in facts.provides})
