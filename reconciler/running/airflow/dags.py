"""Builds the DAGs from a manifest. The DAG file calls this."""

from collections.abc import Mapping
from pathlib import Path

from airflow.sdk import DAG, get_parsing_context

from reconciler.running.airflow.manifest import MANIFEST_FILE, Manifest, ManifestTask, read_manifest, task_id_of
from reconciler.running.airflow.operator import RunTask
from reconciler.running.airflow.plugin import Schedule
from reconciler.running.airflow.timing import by_dag, edges_in, shared_timing

# A run stays active while one task waits, perhaps for a later run, and must not hold back the schedule's other tasks.
_ACTIVE_RUNS = 2000


def dags_beside(dag_file: str) -> dict[str, DAG]:
    manifest = read_manifest(Path(dag_file).with_name(MANIFEST_FILE))
    # A worker parses the file again for each task, and needs only that one.
    wanted = get_parsing_context()
    return {
        dag_id: _dag(dag_id, entries, manifest, wanted.task_id)
        for dag_id, entries in by_dag(manifest.tasks).items()
        if wanted.dag_id in (None, dag_id)
    }


def _dag(dag_id: str, entries: Mapping[str, ManifestTask], manifest: Manifest, only: str | None) -> DAG:
    timing = shared_timing(entries.values())
    dag = DAG(
        dag_id,
        dag_display_name=f"reconcile: {timing.cron} ({timing.timezone})",
        schedule=Schedule(str(timing.cron), timing.timezone, timing.state == "paused"),
        start_date=timing.start,
        end_date=timing.end,
        catchup=timing.catch_up == "all",
        max_active_runs=_ACTIVE_RUNS,
        is_paused_upon_creation=False,
        tags={"reconcile"},
    )
    tasks = {id: RunTask(id=id, manifest=manifest, dag=dag) for id in entries if only in (None, task_id_of(id))}
    for parent, child in edges_in(entries):
        if parent in tasks and child in tasks:
            tasks[parent].set_downstream(tasks[child])
    return dag
