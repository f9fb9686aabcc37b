"""The marks that `_reconcile` stores with a table's rows, which show too when two Connections are one database."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

from reconciler.engines.base.protocol import Engine
from reconciler.environments import PROD
from reconciler.model import facts as fact_keys
from reconciler.model import masks
from reconciler.model.graphs import reachable
from reconciler.model.mask_propagation import marked_table, marks_on
from reconciler.model.operations import WorkFailed
from reconciler.model.repo_state import Aliases, RepoState, facts_in, upstream, value_of
from reconciler.sessions.addresses import address_of
from reconciler.sessions.pool import SessionPool

_SECONDS = 60  # for a database to answer


def checked_against_rows(
    live: RepoState, retained: Mapping[str, masks.Retained], pool: SessionPool
) -> dict[str, masks.Retained]:
    """Return the entries less the marks that no row carries any more. A database that cannot be asked keeps all."""
    checked, by_connection = dict(retained), defaultdict[str, list[str]](list)
    for key in retained:
        by_connection[fact_keys.split_table_key(key)[0]].append(key)
    for connection, keys in by_connection.items():
        with suppress(WorkFailed):
            addresses = {connection: address_of(live.object, connection, PROD)}
            found = pool.with_sessions(addresses, partial(_rows_found, keys), _SECONDS)
            checked |= {key: masks.still_retained(retained[key], rows) for key, rows in found.items() if rows}
    return checked


def _rows_found(keys: list[str], engines: dict[str, Engine]) -> dict[str, masks.RowsFound | None]:
    places = {key: fact_keys.split_table_key(key) for key in keys}
    # Another catalog may be attached only while a script runs, so its table would seem to be gone.
    return {key: engines[name].rows_found(table) for key, (name, table) in places.items() if not table.catalog}


def without_rebuilt_marks(
    live: RepoState, retained: Mapping[str, masks.Retained], id: str, pool: SessionPool
) -> RepoState:
    """Return `live` for a run of `id`, without the marks of old rows that are gone and that the ledger still lists."""
    if not any(entry.columns for entry in retained.values()):
        return live
    involved = (facts_in(live, each) for each in reachable([id], partial(upstream, live)))
    keys = {key for facts in involved for key in (*facts.needs, *facts.provides)}
    doubtful = {key: entry for key, entry in retained.items() if key in keys and entry.columns}
    return live.with_retained(masks.marks_of(checked_against_rows(live, doubtful, pool)))


def marks_to_store(state: RepoState, retained: Mapping[str, masks.Retained], id: str) -> dict[str, masks.StoredMarks]:
    """Return the marks of the rows that a run of `id` writes, by the key of each table."""
    if not (retained or state.providers(fact_keys.MASKING)):
        return {}
    stored = {}
    for key, own in facts_in(state, id).provides.items():
        if key.startswith(fact_keys.TABLE) and own.dialect and not own.is_delivery:
            # The table's owner may have cleared a mark that this writer brings.
            in_force = masks.marks_by_column(marked_table(state, key))
            brought = {name: own.marks if name == fact_keys.UNLISTED else marks_on(own, name) for name in in_force}
            stored[key] = masks.StoredMarks(
                masks.column_origins(brought), frozenset([retained[key].token] if key in retained else [])
            )
    return stored


class _SameName(NamedTuple):
    """A table that an object uses, and another Connection on which a table of that name has masks or grants."""

    table: str
    connection: str
    other: str


def refuse_same_database(
    state: RepoState, id: str, ask: Callable[[str], str], recorded: MutableMapping[str, str]
) -> None:
    """Raise WorkFailed if an object would reach a table around its masks or grants, through a second Connection.

    `ask` gives the identity of a Connection's database. `recorded` has those that the ledger knows, for a host that
    lacks the other Connection's secrets, and gains those that are asked for.
    """
    ask = cache(ask)
    for table, connection, other in _same_names(state, id):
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


def _same_names(state: RepoState, id: str) -> Iterator[_SameName]:
    if len(state.providers(fact_keys.DATABASES)) < 2:
        return
    aliases, facts = Aliases(state), facts_in(state, id)
    names = aliases.connections
    dialects = {name: value_of(state, fact_keys.connection_key(name))["dialect"] for name in names}
    for key in sorted(
        {
            fact_keys.without_catalog(key)
            for key in (*facts.needs, *facts.without_aliases())
            if key.startswith(fact_keys.TABLE)
        }
    ):
        own = fact_keys.split_table_key(key)[0]
        for other in (name for name in names if name not in (own, *aliases.others.get(own, ()))):
            table = (
                marked_table(state, fact_keys.on_connection(key, other))
                if dialects[other] == dialects.get(own)
                else None
            )
            if table and (table.is_marked() or table.grants is not None or table.row_filters):
                yield _SameName(fact_keys.name_in(key), own, other)
