"""Checks each Connection: its driver, that it can be reached, its privileges, and its default time zone."""

import os
from collections.abc import Iterator
from pathlib import Path

from reconciler.engines.base.database import Database, TablesUsed
from reconciler.engines.base.introspection import clocks_agree
from reconciler.engines.base.sql_engine import SqlEngine
from reconciler.engines.registry import open_engine
from reconciler.environments import PROD
from reconciler.index.index import live_state, working_state
from reconciler.index.workspace import Workspace, open_ledger
from reconciler.ledger import ledger
from reconciler.model.connections import STORE_TYPES
from reconciler.model.diagnostics import Diagnosis, diagnosis
from reconciler.model.facts import REPO_DEFAULTS, TABLE, connection_key, split_table_key
from reconciler.model.objects import Object
from reconciler.model.operations import WorkFailed
from reconciler.model.repo_state import RepoState, facts_in, value_of
from reconciler.sessions.addresses import address_of
from reconciler.storage.store import open_store


def check_connections(workspace: Workspace, *, of_worktree: bool) -> Iterator[Diagnosis]:
    """Once there is a ledger, only live Connections are opened: a branch could send a password to any host."""
    snapshot: RepoState
    if of_worktree or not workspace.refs.last_seen(ledger.REF):
        snapshot = working_state(workspace).snapshot
    else:
        snapshot = live_state(workspace, open_ledger(workspace, fetch=False))
    for id in sorted(id for id in snapshot.ids() if id.startswith(connection_key(""))):
        connection = snapshot.object(id)
        if connection and connection.problems:
            problem = connection.problems[0]
            yield Diagnosis(f"connection {connection.name}", "failed", problem.message, problem.fix)
        elif connection and "prod" in connection.spec:
            try:
                yield from _check(connection, snapshot, workspace)
            except WorkFailed as failure:  # its message says how to fix it
                yield Diagnosis(f"connection {connection.name}", "failed", failure.message)


def _check(connection: Object, snapshot: RepoState, workspace: Workspace) -> Iterator[Diagnosis]:
    subject, address = f"connection {connection.name}", address_of(snapshot.object, connection.name, PROD)
    if file := address.locked_file(workspace.root):
        yield _check_file(subject, file)
    elif address.type in STORE_TYPES:
        with open_store(address.type, address.settings, workspace.root) as store:
            store.glob("*")
        yield Diagnosis(subject, "passed", f"the {address.type} driver is installed, and the store can be listed")
    else:
        with open_engine(address.type, address.settings, workspace.root, workspace.tell) as engine:
            yield Diagnosis(subject, "passed", f"the {address.type} driver is installed, and the login works")
            if isinstance(engine, SqlEngine):
                yield _check_privileges(subject, engine.database, _tables_used(snapshot, connection.name.lower()))
                zone = (value_of(snapshot, REPO_DEFAULTS) or {}).get("timezone", "UTC")
                yield from _check_time_zone(subject, engine.database, zone)


def _check_file(subject: str, file: Path) -> Diagnosis:
    """Check that a database file can be written. It is not opened, since that would create it."""
    folder = next(parent for parent in file.parents if parent.exists())
    is_writable = all(os.access(path, os.W_OK) for path in (folder, file) if path.exists())
    fix = f"let this user write to it, and to {folder}"
    return diagnosis(subject, is_writable, f"{file} can be written", f"{file} cannot be written", fix)


def _tables_used(snapshot: RepoState, connection: str) -> TablesUsed:
    read, written, prefix = set[str](), set[str](), f"{TABLE}{connection}/"
    for facts in (facts_in(snapshot, id) for id in snapshot.ids()):
        read |= {key for key, need in facts.needs.items() if key.startswith(prefix) and need.absent != "fine"}
        written |= {key for key, need in facts.needs.items() if key.startswith(prefix) and need.access == "write"}
        written |= {
            key
            for key, provision in facts.provides.items()
            if key.startswith(prefix) and provision.storage != "elsewhere"
        }
    is_default = (value_of(snapshot, REPO_DEFAULTS) or {}).get("connection", "").lower() == connection
    only_read, own = ([split_table_key(key)[1] for key in sorted(keys)] for keys in (read - written, written))
    return TablesUsed(only_read, own, is_published_to=is_default or bool(own))


def _check_privileges(subject: str, database: Database, used: TablesUsed) -> Diagnosis:
    missing = database.missing_privileges(used)
    fix = f"have an administrator run: {' '.join(missing)}" if missing else "compare them with docs/databases.md"
    wanted = "the login has the privileges that the definitions need"
    return diagnosis(subject, None if missing is None else not missing, wanted, "the login lacks privileges", fix)


def _check_time_zone(subject: str, database: Database, zone: str) -> Iterator[Diagnosis]:
    if found := database.default_time_zone([]):
        problem = (
            f"its sessions default to the time zone {found[0]}, "
            f"so a view shows readers other dates than a table built in {zone}"
        )
        fix = f"make {zone} the database's default time zone, or set `timezone` in reconcile.yaml to its zone"
        wanted = f"its sessions default to the repo's time zone, {zone}"
        yield diagnosis(subject, clocks_agree(database, zone), wanted, problem, fix)
