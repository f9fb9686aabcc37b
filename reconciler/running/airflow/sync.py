"""Writes the live set into Airflow's DAG folder."""

from collections import defaultdict
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import msgspec

from reconciler.environments import PROD
from reconciler.expressions.scheduled_times import now
from reconciler.index.workspace import Workspace
from reconciler.ledger.ledger import Ledger
from reconciler.running.airflow import manifest as manifests
from reconciler.running.airflow.timing import since_for
from reconciler.running.dependencies import waits_of
from reconciler.running.task_set import LiveTasks
from reconciler.sessions.addresses import Address
from reconciler.sessions.atomic_files import write_atomically

DAG_FILE = "reconcile_dags.py"
_DAG_SOURCE = b'''"""The Airflow DAGs of what is live. `reconcile airflow sync` writes the manifest beside this file."""

from reconciler.running.airflow.dags import dags_beside

globals().update(dags_beside(__file__))
'''


class Synced(NamedTuple):
    manifest: manifests.Manifest
    written: list[str]  # file names


def sync(workspace: Workspace, ledger: Ledger, folder: Path) -> Synced:
    path, written = folder / manifests.MANIFEST_FILE, []
    manifest = manifests.read_manifest(path) if path.exists() else None
    commit, source = (
        str(ledger.commit),
        manifests.SourceClone(str(workspace.git.directory), workspace.prefix, workspace.prod),
    )
    if manifest is None or (manifest.ledger_commit, manifest.source) != (commit, source):
        tasks = LiveTasks(workspace, ledger)
        _warn_of_files(tasks)
        entries = _entries(tasks, manifest.tasks if manifest else {}, now())
        manifest = manifests.Manifest(manifests.FORMAT, commit, source, entries, ledger.header.intent)
        write_atomically(path, msgspec.json.encode(manifest) + b"\n")
        written.append(manifests.MANIFEST_FILE)
    if not (folder / DAG_FILE).exists():
        write_atomically(folder / DAG_FILE, _DAG_SOURCE)
        written.append(DAG_FILE)
    return Synced(manifest, written)


def _entries(
    tasks: LiveTasks, before: dict[str, manifests.ManifestTask], at: datetime
) -> dict[str, manifests.ManifestTask]:
    timings = {id: timing for id in sorted(tasks.ids) if (timing := tasks.timing(id)) and timing.cron}
    waits = {id: tuple(waits_of(id, tasks.timing, tasks.parents)) for id in timings}
    readers = defaultdict[str, list[str]](list)
    for id in timings:
        for parent in filter(tasks.replaces, {wait.id for wait in waits[id]} - {id}):
            readers[parent].append(id)

    def earlier(id: str) -> manifests.ManifestTask | None:
        return next((before[name] for name in (id, *tasks.former_ids(id)) if name in before), None)

    return {
        id: manifests.ManifestTask(timing, since_for(timing, earlier(id), at), waits[id], tuple(readers[id]))
        for id, timing in timings.items()
    }


def _warn_of_files(tasks: LiveTasks) -> None:
    for connection in tasks.connections:
        if Address.of(connection, PROD).is_single_process:
            tasks.workspace.tell(
                f"warning: Connection {connection.name} is a database file, which workers with a clone of their own, "
                "or on other machines, do not share. Use a database server for those."
            )
