"""Finds out from the databases themselves whether two Connections are one, where their definitions do not say so."""

from collections.abc import Callable, Iterator, MutableMapping
from typing import NamedTuple

from reconciler.model.aliases import Aliases
from reconciler.model.keys import DATABASES, TABLE, connection_key, name_in, on_connection, place_in, without_catalog
from reconciler.model.marks import marked_offer
from reconciler.model.snapshot import Snapshot, facts_in, value_of
from reconciler.model.work import WorkFailed


class _Namesake(NamedTuple):
    """A table that an object uses, and another Connection on which a table of that name has masks or grants."""

    table: str
    connection: str
    other: str


def refuse_hidden_alias(
    snapshot: Snapshot, id: str, ask: Callable[[str], str], recorded: MutableMapping[str, str]
) -> None:
    """Raise WorkFailed if an object would reach a table around its masks or grants, through a second Connection.

    `ask` gives the identity of a Connection's database. `recorded` has those that the ledger knows, for a host that
    lacks the other Connection's secrets, and gains those that are asked for.
    """
    for table, connection, other in _namesakes(snapshot, id):
        recorded[connection] = ask(connection)
        try:
            theirs = recorded.get(other) or recorded.setdefault(other, ask(other))
        except WorkFailed as failure:
            doubt = f"{table} has masks or grants on {other}, which must be asked whether it is the same database"
            raise type(failure)(failure.code, f"{doubt} as {connection}. {failure.message}", "conditions") from None
        if recorded[connection] == theirs:
            raise WorkFailed(
                "same-database",
                f"The Connections {connection} and {other} lead to the same database, so {id} would use {table} "
                f"without its masks and grants. Add `same_database_as: {other}` to the Connection {connection}.",
                "conditions",
            )


def _namesakes(snapshot: Snapshot, id: str) -> Iterator[_Namesake]:
    names = [each.removeprefix(connection_key("")).lower() for each in snapshot.providers(DATABASES)]
    if len(names) < 2:
        return
    aliases, facts = Aliases(snapshot), facts_in(snapshot, id)
    dialects = {name: value_of(snapshot, connection_key(name))["dialect"] for name in names}
    written = (key for key, offer in facts.provides.items() if not offer.is_alias)
    for key in sorted({without_catalog(key) for key in (*facts.needs, *written) if key.startswith(TABLE)}):
        own = place_in(key)[0]
        for other in (name for name in names if name not in (own, *aliases.others.get(own, ()))):
            table = marked_offer(snapshot, on_connection(key, other)) if dialects[other] == dialects.get(own) else None
            if table and (table.is_marked() or table.grants is not None or table.row_filters):
                yield _Namesake(name_in(key), own, other)
