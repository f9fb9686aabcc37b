"""Finds out from the databases themselves whether two Connections are one, where their definitions do not say so."""

from collections.abc import Callable, Iterator, MutableMapping
from functools import cache
from typing import NamedTuple

from reconciler.model.aliases import Aliases
from reconciler.model.facts import (
    DATABASES,
    TABLE,
    connection_key,
    name_in,
    on_connection,
    split_table_key,
    without_catalog,
)
from reconciler.model.mask_propagation import marked_table
from reconciler.model.operations import WorkFailed
from reconciler.model.repo_state import RepoState, facts_in, value_of


class _SameName(NamedTuple):
    """A table that an object uses, and another Connection on which a table of that name has masks or grants."""

    table: str
    connection: str
    other: str


def refuse_same_database(
    snapshot: RepoState, id: str, ask: Callable[[str], str], recorded: MutableMapping[str, str]
) -> None:
    """Raise WorkFailed if an object would reach a table around its masks or grants, through a second Connection.

    `ask` gives the identity of a Connection's database. `recorded` has those that the ledger knows, for a host that
    lacks the other Connection's secrets, and gains those that are asked for.
    """
    ask = cache(ask)
    for table, connection, other in _same_names(snapshot, id):
        recorded[connection] = ask(connection)
        try:
            recorded[other] = recorded.get(other) or ask(other)
        except WorkFailed as failure:
            doubt = (
                f"{table} has masks or grants on the Connection {other}, which may be the same database as {connection}"
            )
            raise type(failure)(
                failure.code, f"{doubt} and could not be checked. {failure.message}", "conditions"
            ) from None
        if recorded[connection] == recorded[other]:
            raise WorkFailed(
                "same-database",
                f"The Connections {connection} and {other} lead to the same database, so {id} would use {table} "
                f"without its masks and grants. Add `same_database_as: {other}` to the Connection {connection}.",
                "conditions",
            )


def _same_names(snapshot: RepoState, id: str) -> Iterator[_SameName]:
    if len(snapshot.providers(DATABASES)) < 2:
        return
    aliases, facts = Aliases(snapshot), facts_in(snapshot, id)
    names = aliases.connections
    dialects = {name: value_of(snapshot, connection_key(name))["dialect"] for name in names}
    for key in sorted(
        {without_catalog(key) for key in (*facts.needs, *facts.without_aliases()) if key.startswith(TABLE)}
    ):
        own = split_table_key(key)[0]
        for other in (name for name in names if name not in (own, *aliases.others.get(own, ()))):
            table = marked_table(snapshot, on_connection(key, other)) if dialects[other] == dialects.get(own) else None
            if table and (table.is_marked() or table.grants is not None or table.row_filters):
                yield _SameName(name_in(key), own, other)
