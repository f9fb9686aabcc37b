"""One task of a DAG: it waits for its upstream runs, and then runs on the worker."""

import os
import sys
from datetime import timedelta
from functools import cache
from typing import Any

from airflow.sdk import BaseOperator
from airflow.sdk.exceptions import AirflowFailException, AirflowRescheduleException, AirflowSkipException

from reconciler.expressions.scheduled_times import iso, now
from reconciler.model.diagnostics import CannotRun
from reconciler.running.airflow.manifest import Manifest, dag_id_of, task_id_of
from reconciler.running.airflow.plugin import plain
from reconciler.running.airflow.timing import InstanceState, UpstreamView, is_superseded, output_sources, why_not_due
from reconciler.running.dependencies import TaskInstance

# If a task comes back before a busy scheduler has heard that it left, Airflow counts that as a failed try.
_PAUSE = timedelta(seconds=20)
_OUTPUTS = "outputs"
_STATES: dict[str | None, InstanceState] = {
    "success": "succeeded",
    "skipped": "skipped",
    "removed": "skipped",
    "failed": "failed",
    "upstream_failed": "failed",
}


class RunTask(BaseOperator):
    def __init__(self, *, id: str, manifest: Manifest, **more: Any) -> None:
        super().__init__(
            task_id=task_id_of(id),
            task_display_name=id,
            trigger_rule="none_failed",
            max_active_tis_per_dag=1,
            # For a lost worker or a failed fetch. The run function applies the task's own retries and time-out.
            retries=3,
            retry_delay=_PAUSE,
            **more,
        )
        self._id = id
        self._manifest = manifest

    def execute(self, context: Any) -> None:
        run, instance = context["dag_run"], context["ti"]
        task_run = TaskInstance(self._id, plain(run.logical_date or run.run_after).replace(microsecond=0))
        if self._manifest.tasks[self._id].timing.state == "paused":
            raise AirflowSkipException("It is paused.")
        if run.run_type == "scheduled" and (awaited := self._waiting_for(task_run, run, instance)):
            self.log.info("Waiting for %s.", awaited)
            raise AirflowRescheduleException(now() + _PAUSE)  # which frees the worker
        self._run(task_run, self._parents_outputs(task_run, run, instance), instance)

    def on_kill(self) -> None:
        sys.exit("It was stopped before it had finished.")  # unwinding the run ends its statement or script

    def _waiting_for(self, task_run: TaskInstance, run: Any, instance: Any) -> str:
        """Say what a scheduled run must still wait for, if anything. It raises if the run is skipped or cancelled."""
        entry, started = self._manifest.tasks[self._id], plain(run.start_date)
        if reason := why_not_due(entry, task_run.at):
            raise AirflowSkipException(reason)
        if self._id in self._manifest.publishing:
            return "the apply that is publishing it"
        previous = instance.get_previous_ti()
        if previous and previous.state not in _STATES:
            return "its own earlier run"
        free_since = max(started, plain(previous.end_date)) if previous and previous.end_date else started
        if not run.clear_number and is_superseded(entry.timing, task_run.at, free_since):
            raise AirflowSkipException("A later time is due, and its `catch_up` is `latest`.")
        upstreams = UpstreamView(
            self._manifest.tasks, cache(lambda each: self._look_up(each, instance)[1]), started, now()
        )
        if found := upstreams.blocker(task_run):
            if found.cancellation:
                raise AirflowFailException(f"{found.cancellation}. Run that, and then clear this.")
            return f"{found.instance.id} at {iso(found.instance.at)}"
        reader = upstreams.reader(task_run)
        return f"{reader.id} at {iso(reader.at)} to read the rows that it would replace" if reader else ""

    def _look_up(self, task_run: TaskInstance, instance: Any) -> tuple[str | None, InstanceState]:
        """Return the id of the DAG run that holds a task instance, and the instance's state."""
        dag_id, task_id = dag_id_of(self._manifest.tasks[task_run.id].timing), task_id_of(task_run.id)
        for run_id, states in instance.get_task_states(dag_id, task_ids=[task_id], logical_dates=[task_run.at]).items():
            return run_id, _STATES.get(states[task_id], "pending")
        ended_without_it = instance.get_dr_count(dag_id, logical_dates=[task_run.at], states=["success", "failed"])
        return None, "skipped" if ended_without_it else "absent"

    def _parents_outputs(self, task_run: TaskInstance, run: Any, instance: Any) -> dict[str, dict[str, str]]:
        tasks, outputs = self._manifest.tasks, {}
        for source in output_sources(tasks, task_run):
            dag_id = dag_id_of(tasks[source.id].timing)
            ran_with_it = run.run_type != "scheduled" and dag_id == self.dag_id
            if run_id := run.run_id if ran_with_it else self._look_up(source, instance)[0]:
                where = {"dag_id": dag_id, "run_id": run_id, "task_ids": task_id_of(source.id), "map_indexes": -1}
                outputs[source.id] = instance.xcom_pull(**where, key=_OUTPUTS, include_prior_dates=True, default={})
        return outputs

    def _run(self, task_run: TaskInstance, outputs: dict[str, dict[str, str]], instance: Any) -> None:
        from reconciler.running.airflow.worker import clone_for, run_task

        commit = self._manifest.ledger_commit
        instance.xcom_push("ledger_commit", commit)
        try:
            directory = clone_for(self._manifest.source, os.environ)
            outcome = run_task(directory, commit, task_run.id, task_run.at, outputs, self.log.info)
        except CannotRun as error:
            raise RuntimeError(f"{error.message}; fix: {error.fix}") from None
        self.log.info("%s", outcome.log)
        if outcome.status not in ("succeeded", "skipped"):
            raise AirflowFailException(outcome.message)
        instance.xcom_push(_OUTPUTS, outcome.outputs)
        if outcome.status == "skipped":
            raise AirflowSkipException(outcome.message)
        instance.xcom_push("rows", outcome.rows)
