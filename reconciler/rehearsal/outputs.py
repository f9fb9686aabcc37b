"""Renders a task with the outputs of its parents, which are worked out by their queries and not by running them."""

from collections.abc import Iterator
from datetime import datetime

from reconciler.engines.base.scratch import NotRehearsed
from reconciler.model.operations import WorkFailed
from reconciler.model.tables import TableName
from reconciler.rehearsal.build import Build
from reconciler.rehearsal.connection import RehearsalConnection
from reconciler.rehearsal.proposed_tasks import BuildSteps, Outputs, build_steps_of
from reconciler.running.task_set import TaskSet


class StepRenderer:
    """Renders the tasks of one version of the definitions, for one build."""

    def __init__(
        self, connection: RehearsalConnection, tasks: TaskSet, build: Build, overrides: dict[str, str]
    ) -> None:
        self._connection, self._tasks, self._build, self._overrides = connection, tasks, build, overrides
        self._outputs: Outputs = {}

    def steps(self, id: str, at: datetime, notes: list[str], emptied: TableName | None = None) -> BuildSteps:
        """Render one object. An output that reads the table `emptied` is a watermark, and takes its default."""
        for parent in self._tasks.timing_or_manual(id).uses_outputs_of:
            if parent not in self._outputs:
                self._outputs[parent] = {}  # in case they use each other's
                self._outputs[parent] = dict(self._outputs_of(parent, at, notes, emptied))
        return build_steps_of(self._tasks, id, at, self._overrides, self._outputs)

    def _outputs_of(
        self, id: str, at: datetime, notes: list[str], emptied: TableName | None
    ) -> Iterator[tuple[str, str]]:
        """Yield a parent's outputs. One that cannot be worked out is left to its default."""
        connection = self._connection
        try:
            with connection.scratch.attempt():
                connection.proposed.refuse_ungranted(id)
                job = self.steps(id, at, notes, emptied).job
        except (WorkFailed, NotRehearsed):
            job = None
        for name, output in job.outputs.items() if job else ():
            try:
                if not (job and output.sql and job.connection == connection.name):
                    raise NotRehearsed("no query on this connection gives it")
                if emptied in self._build.screened(output.sql).outline.reads:
                    raise NotRehearsed(f"it reads {emptied}, which starts empty here")
                with connection.scratch.attempt():
                    value = self._build.value(output.sql)
                yield from [(name, value)] if value is not None else ()
            except (WorkFailed, NotRehearsed) as why:
                notes.append(f"the output {name} of {id} is not used: {why}")
