"""From what a user typed to the tables or columns whose lineage is wanted."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from functools import cache

from reconciler.model.errors import CannotRun
from reconciler.model.keys import TABLE, connection_key
from reconciler.model.repo_state import RepoState, facts_in, value_of
from reconciler.planning.lineage import LineageNode, columns_of
from reconciler.planning.selectors import id_named


def subjects_named(snapshot: RepoState, text: str, connection: str | None = None) -> list[LineageNode]:
    """Return what TABLE or TABLE.COLUMN means, in any letter case.

    An object's id stands for the tables that it writes or, if it only describes columns, for those columns.
    """
    names = _Names(snapshot, connection)
    table, _, column = text.rpartition(".")
    for look_up in (names.by_id, names.by_key, names.by_bare_name, names.by_search):
        if found := look_up(text):
            return found
        if table and column and (found := look_up(table)):
            return _columns_named(snapshot, found, column)
    known = {each.table.lower(): each.table for each in names.tables()} | {id.lower(): id for id in names.ids()}
    near = get_close_matches(text.lower(), known, n=1) or get_close_matches(table.lower(), known, n=1)
    fix = f"did you mean {known[near[0]]}?" if near else "give SCHEMA.TABLE, SCHEMA.TABLE.COLUMN or an object's id"
    raise CannotRun(f"{text!r} names no table or column{f' on {connection}' if connection else ''}", fix)


class _Names:
    """Ways to find tables, the cheapest first. Only `by_search` reads every object."""

    def __init__(self, snapshot: RepoState, connection: str | None) -> None:
        self._snapshot = snapshot
        self._connection = connection and connection.lower()
        self.ids = cache(lambda: frozenset(snapshot.ids()))
        self.tables = cache(self._all_tables)
        if connection and not snapshot.facts(connection_key(connection)):
            known = ", ".join(self._all_connections()) or "none"
            raise CannotRun(f"there is no connection {connection!r}", f"name one of those defined: {known}")

    def by_id(self, text: str) -> list[LineageNode]:
        facts = self._snapshot.facts(text)
        tables = self._on_connection(facts.without_aliases()) if facts else []
        if facts and not tables and facts.runs == "never":
            read = self._on_connection(key for key, need in facts.needs.items() if need.flows)
            tables = [node._replace(column=name) for node in read for name in facts.needs[node.key].columns or [""]]
        if facts and not tables:
            raise CannotRun(f"{text} writes no table{' there' if self._connection else ''}", "name a table instead")
        return tables

    def by_key(self, text: str) -> list[LineageNode]:
        found = []
        for connection in [self._connection] if self._connection else self._all_connections():
            schema = (value_of(self._snapshot, connection_key(connection)) or {}).get("default_schema")
            spellings = (fold(name) for name in (text, f"{schema}.{text}") for fold in (str, str.lower, str.upper))
            nodes = (LineageNode(connection, spelling) for spelling in spellings)
            found += [n for n in nodes if self._snapshot.providers(n.key) or self._snapshot.users(n.key)][:1]
        return _at_most_one(text, found)

    def by_bare_name(self, text: str) -> list[LineageNode]:
        id = id_named(text, [id for id in self.ids() if "/" in id])
        return self.by_id(id) if id else []

    def by_search(self, text: str) -> list[LineageNode]:
        ending = f".{text.lower()}"
        return _at_most_one(text, [node for node in self.tables() if f".{node.table.lower()}".endswith(ending)])

    def _all_connections(self) -> list[str]:
        prefix = connection_key("")
        return sorted(id.removeprefix(prefix) for id in self.ids() if id.startswith(prefix))

    def _all_tables(self) -> list[LineageNode]:
        every = (facts_in(self._snapshot, id) for id in self.ids())
        return self._on_connection({key for facts in every for key in (*facts.provides, *facts.needs)})

    def _on_connection(self, keys: Iterable[str]) -> list[LineageNode]:
        nodes = map(LineageNode.at, (key for key in keys if key.startswith(TABLE)))
        return sorted(node for node in nodes if self._connection in (None, node.connection))


def _at_most_one(text: str, found: list[LineageNode]) -> list[LineageNode]:
    if len(found) > 1:
        places = " or ".join(f"{node.table} on {node.connection}" for node in found)
        same_name = len({node.table.lower() for node in found}) == 1 < len({node.connection for node in found})
        fix = "choose with --connection NAME" if same_name else "give the whole name, as it is spelled here"
        raise CannotRun(f"{text!r} could be {places}", fix)
    return found


def _columns_named(snapshot: RepoState, tables: Sequence[LineageNode], text: str) -> list[LineageNode]:
    known = [table._replace(column=name) for table in tables for name in columns_of(snapshot, table.key)]
    found = [node for node in known if node.column == text] or [n for n in known if n.column.lower() == text.lower()]
    if not found:
        spelled = {node.column.lower(): node for node in known}
        near = get_close_matches(text.lower(), spelled, n=1)
        some = ", ".join(node.column for node in known[:20]) + (" …" if len(known) > 20 else "")
        fix = f"did you mean {spelled[near[0]]}?" if near else f"its known columns are: {some or 'none'}"
        raise CannotRun(f"{' or '.join(map(str, tables))} has no known column {text!r}", fix)
    return found
