"""The marks that `_reconcile` stores with a table's rows: what a run writes there, and what a reader learns from it."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from reconciler.engines.base.protocol import Engine
from reconciler.environments import PROD
from reconciler.model.facts import MASKING, TABLE, UNLISTED, split_table_key
from reconciler.model.graphs import reachable
from reconciler.model.mask_propagation import marked_table, marks_on
from reconciler.model.masks import (
    Retained,
    RowsFound,
    StoredMarks,
    column_origins,
    marks_by_column,
    marks_of,
    still_retained,
)
from reconciler.model.operations import WorkFailed
from reconciler.model.repo_state import RepoState, facts_in, upstream
from reconciler.sessions.addresses import address_of
from reconciler.sessions.pool import SessionPool

_SECONDS = 60  # for a database to answer


def checked_against_rows(live: RepoState, retained: Mapping[str, Retained], pool: SessionPool) -> dict[str, Retained]:
    """Return the entries less the marks that no row carries any more. A database that cannot be asked keeps all."""
    checked, by_connection = dict(retained), defaultdict[str, list[str]](list)
    for key in retained:
        by_connection[split_table_key(key)[0]].append(key)
    for connection, keys in by_connection.items():
        with suppress(WorkFailed):
            addresses = {connection: address_of(live.object, connection, PROD)}
            found = pool.with_sessions(addresses, partial(_rows_found, keys), _SECONDS)
            checked |= {key: still_retained(retained[key], rows) for key, rows in found.items() if rows}
    return checked


def _rows_found(keys: list[str], engines: dict[str, Engine]) -> dict[str, RowsFound | None]:
    places = {key: split_table_key(key) for key in keys}
    # Another catalog may be attached only while a script runs, so its table would seem to be gone.
    return {key: engines[name].rows_found(table) for key, (name, table) in places.items() if not table.catalog}


def without_rebuilt_marks(live: RepoState, retained: Mapping[str, Retained], id: str, pool: SessionPool) -> RepoState:
    """Return `live` for a run of `id`, without the marks of old rows that are gone and that the ledger still lists."""
    if not any(entry.columns for entry in retained.values()):
        return live
    involved = (facts_in(live, each) for each in reachable([id], partial(upstream, live)))
    keys = {key for facts in involved for key in (*facts.needs, *facts.provides)}
    doubtful = {key: entry for key, entry in retained.items() if key in keys and entry.columns}
    return live.with_retained(marks_of(checked_against_rows(live, doubtful, pool)))


def marks_to_store(snapshot: RepoState, retained: Mapping[str, Retained], id: str) -> dict[str, StoredMarks]:
    """Return the marks of the rows that a run of `id` writes, by the key of each table."""
    if not (retained or snapshot.providers(MASKING)):
        return {}
    stored = {}
    for key, own in facts_in(snapshot, id).provides.items():
        if key.startswith(TABLE) and own.dialect and not own.is_delivery:
            # The table's owner may have cleared a mark that this writer brings.
            in_force = marks_by_column(marked_table(snapshot, key))
            brought = {name: own.marks if name == UNLISTED else marks_on(own, name) for name in in_force}
            stored[key] = StoredMarks(
                column_origins(brought), frozenset([retained[key].token] if key in retained else [])
            )
    return stored
