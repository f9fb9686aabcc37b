"""The first load of a new Pipeline or Stream. It writes to the live tables, which nothing has read yet."""

import time
from collections.abc import Collection
from contextlib import AbstractContextManager, closing
from datetime import datetime
from functools import partial

from reconciler.engines.base.protocol import Engine
from reconciler.engines.registry import bulk_transfer_of, change_log_of
from reconciler.environments import PROD
from reconciler.expressions.scheduled_times import iso, now
from reconciler.kinds import kind_of
from reconciler.masking.redaction import redactor_for
from reconciler.model.builds import BuildResult
from reconciler.model.facts import TABLE, name_in
from reconciler.model.graphs import strong_components
from reconciler.model.operations import WorkFailed
from reconciler.model.repo_state import facts_in
from reconciler.model.results import Run
from reconciler.model.tables import TableName
from reconciler.planning.builds import missing_output, never_filled, outside_schedule
from reconciler.running.builds.inputs import is_filled_here
from reconciler.running.builds.periods import latest_due
from reconciler.running.builds.unfilled_inputs import has_been_filled
from reconciler.running.dependencies import TaskInstance
from reconciler.running.job_executor import RunOutcome
from reconciler.running.run_request import RunRequest, period_for, run_version
from reconciler.running.run_store import open_run_store
from reconciler.running.runner import run_once
from reconciler.running.task_set import LiveTasks
from reconciler.sessions.addresses import address_of
from reconciler.sessions.pool import HeldSessions, open_session


def first_loads(tasks: LiveTasks, ids: Collection[str]) -> tuple[list[BuildResult], list[Run]]:
    """Make the first loads. One with a result is no longer owed. One that failed or was cancelled has only its run."""
    results, runs = list[BuildResult](), list[Run]()
    order = (id for group in strong_components(sorted(ids), lambda id: sorted(tasks.parents(id))) for id in group)
    for id in (id for id in order if id in ids):
        at = latest_due(tasks.timing_or_manual(id), now())
        failed = (run.id for run in runs if run.status == "failed")
        if cause := next((each for each in failed if id in tasks.with_relatives([each], down=True)), None):
            runs.append(Run(id, "cancelled", message=f"{cause} failed before it", at=iso(at)))
            continue
        try:
            if result := _reason_not_to_load(tasks, id, at):
                results.append(result)
                continue
        except WorkFailed as failure:
            runs.append(Run(id, "failed", message=tasks.secrets(id).hidden_in(failure.message), at=iso(at)))
            continue
        [run] = (
            run_once(tasks, [id], at, RunRequest("apply", may_lack_input=True))
            if tasks.runs(id)
            else [_copy_stream(tasks, id)]
        )
        runs.append(run)
        if run.status == "succeeded":
            results.append(BuildResult(id, "build", "it is new, and has made its first load", run.rows))
        elif run.status == "skipped":
            results.append(BuildResult(id, "wait", run.message))
    return results, runs


def _reason_not_to_load(tasks: LiveTasks, id: str, at: datetime) -> BuildResult | None:
    facts, workspace = facts_in(tasks.state, id), tasks.workspace
    if facts.build is None or facts.build.target:
        return BuildResult(id, "wait", "it has been replaced")
    if why := facts.build.wait_reason or outside_schedule(facts.build, now()):
        return BuildResult(id, "wait", why)
    with HeldSessions(tasks.state.object, PROD, workspace.root, workspace.tell) as sessions:
        is_filled = partial(has_been_filled, sessions)
        written = [key for key in facts.without_aliases() if key.startswith(TABLE)]
        if filled := next(filter(is_filled, written), None):
            return BuildResult(
                id, "keep", f"{name_in(filled)} has been filled already, and keeps its rows until the next run"
            )
        read = (key for key, need in facts.needs.items() if key.startswith(TABLE) and need.flows and key not in written)
        if empty := next((key for key in read if is_filled_here(tasks.state, key) and not is_filled(key)), None):
            return BuildResult(id, "wait", never_filled(empty))
    return _missing_value(tasks, id, at) if tasks.runs(id) else None


def _missing_value(tasks: LiveTasks, id: str, at: datetime) -> BuildResult | None:
    outputs = {}
    with open_run_store(tasks.workspace) as store:
        for parent in tasks.timing_or_manual(id).uses_outputs_of:
            if (given := store.outputs(parent, PROD.name, period_for(tasks, TaskInstance(parent, at)))) is None:
                return BuildResult(id, "wait", missing_output(parent))
            outputs[parent] = given
    try:
        tasks.job(id, at, {}, outputs)
    except WorkFailed as failure:
        if failure.code == "parameter":
            return BuildResult(id, "wait", failure.message)
    return None


def _copy_stream(tasks: LiveTasks, id: str) -> Run:
    """Make a Stream's first round. `serve` goes on from its checkpoints."""
    from reconciler.transfer.streams.sync import StreamSync  # which loads Arrow

    obj, workspace = tasks.state.object(id), tasks.workspace
    replication = kind_of(obj).replication if obj else None
    assert obj is not None and replication is not None
    stream, instance, outcome = (
        replication(obj, tasks.settings),
        TaskInstance(id, now()),
        RunOutcome("succeeded", attempts=1),
    )

    def opened(name: str) -> AbstractContextManager[Engine]:
        address = address_of(tasks.state.object, name, PROD)
        return open_session(address, workspace.root, workspace.tell)

    def copying(table: TableName) -> None:
        workspace.tell(f"Stream {id} is copying all of {table}.")

    with open_run_store(workspace) as store:
        number = store.begin(instance, instance.at, PROD.name, "apply", run_version(tasks, id, {}))
        try:
            with opened(stream.source) as source, closing(change_log_of(bulk_transfer_of(source), id)) as log:
                StreamSync(stream, log, lambda: opened(stream.target), time.sleep, copying).catch_up()
        except WorkFailed as failure:
            message = tasks.secrets(id).hidden_in(redactor_for(tasks.state, id).message_of(failure))
            is_served = failure.code == "overtaken"  # `serve` has started it meanwhile
            outcome = outcome if is_served else RunOutcome("failed", message=message, attempts=1)
        return store.end(number, outcome)
