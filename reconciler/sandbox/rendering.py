"""Renders the working tree's objects for a sandbox or a preview, and words their errors."""

from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from reconciler.engines.base.scratch import NotRehearsed, without_scratch_names
from reconciler.expressions.scheduled_times import now
from reconciler.model.facts import split_table_key
from reconciler.model.operations import WorkFailed
from reconciler.rehearsal.build import Build
from reconciler.rehearsal.outputs import StepRenderer
from reconciler.rehearsal.proposed_tasks import BuildSteps
from reconciler.running.builds.periods import latest_due
from reconciler.running.task_set import TaskSet
from reconciler.sandbox.databases import SandboxConnection
from reconciler.sandbox.working_tasks import WorkingTasks
from reconciler.sql.facts import SqlFacts


class RunValues(NamedTuple):
    """The values that tasks are rendered with."""

    at: datetime | None  # with none, each task takes the latest time that is due
    overrides: dict[str, str]

    def time_for(self, tasks: TaskSet, id: str) -> datetime:
        return self.at or latest_due(tasks.timing_or_manual(id), now())


def rendered(connection: SandboxConnection, build: Build, id: str, values: RunValues, notes: list[str]) -> BuildSteps:
    """Render an object for a table that starts empty. It raises WorkFailed, and NotRehearsed for a missing grant."""
    tasks = connection.proposed
    tasks.refuse_ungranted(id)
    emptied = split_table_key(key)[1] if (key := tasks.table_of(id)) else None
    at = values.time_for(tasks, id)
    return StepRenderer(connection, tasks, build, values.overrides).steps(id, at, notes, emptied)


def reviewed_facts(connection: SandboxConnection, id: str, values: RunValues) -> SqlFacts | None:
    """Return the facts of the live version's query. A column that is computed as it is there may show by its mask."""
    tasks = connection.proposed
    job = tasks.has_masks and tasks.live.preview_job(tasks.live_id(id), values.time_for(tasks, id), values.overrides)
    if job and job.work and job.work.sql and job.connection == connection.name:
        with suppress(WorkFailed, NotRehearsed), connection.scratch.attempt():
            return Build(connection).validated(job.work.sql.query).facts
    return None


def readable_message(tasks: WorkingTasks, id: str, error: WorkFailed | NotRehearsed) -> str:
    """Return an error with no secret, and without the echo of rewritten SQL or the names of draft tables."""
    text = error.message if isinstance(error, WorkFailed) else f"It is not run: {error}."
    return tasks.secrets(id).hidden_in(without_scratch_names(text))
