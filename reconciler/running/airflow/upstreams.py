"""Whether a run may start, by what Airflow says of the runs around it. Pure."""

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from typing import Literal, NamedTuple

from reconciler.expressions.scheduled_times import SECOND, iso, latest_time
from reconciler.running.airflow.manifest import ManifestTask
from reconciler.running.airflow.timing import is_superseded, why_not_due
from reconciler.running.dependencies import TaskInstance, awaited_times

InstanceState = Literal["succeeded", "skipped", "failed", "pending", "absent"]
"""`absent`: Airflow has not made a run for that time, or not yet."""


class Blocker(NamedTuple):
    """An upstream run that keeps another from starting."""

    instance: TaskInstance
    cancellation: str = ""  # why waiting for it is of no use


class UpstreamView(NamedTuple):
    """What one scheduled run knows about the runs around it."""

    tasks: Mapping[str, ManifestTask]
    state_of: Callable[[TaskInstance], InstanceState]
    started: datetime  # when Airflow began it, which is late after downtime
    now: datetime

    def blocker(self, instance: TaskInstance) -> Blocker | None:
        """Return the first upstream run that keeps this one from starting."""
        for above in awaited_instances(self.tasks, instance):
            timing, state = self.tasks[above.id].timing, self.state_of(above)
            if timing.state == "paused" and state != "succeeded":
                return Blocker(above, f"{above.id} is paused, and has not succeeded for {iso(above.at)}")
            if state == "absent" and is_superseded(timing, above.at, self.started):
                above = TaskInstance(above.id, latest_time(timing, self.started) or above.at)
                state = self.state_of(above)
            if state == "failed":
                return Blocker(above, f"{above.id} has not succeeded for {iso(above.at)}")
            if state == "pending" or (state == "absent" and not is_superseded(timing, above.at, self.now)):
                return Blocker(above)
        return None

    def reader(self, instance: TaskInstance) -> TaskInstance | None:
        """Return an earlier run that has yet to read the rows which this one would replace."""
        for id in self.tasks[instance.id].readers:
            at = latest_time(self.tasks[id].timing, instance.at - SECOND)
            if at and not why_not_due(self.tasks[id], at) and self._can_finish(TaskInstance(id, at), instance.at):
                return TaskInstance(id, at)
        return None

    def _can_finish(self, instance: TaskInstance, before: datetime) -> bool:
        """Whether a run can finish by runs before that time alone. Waiting only for such runs cannot deadlock."""
        seen = set()
        while instance not in seen and instance.at < before and self.state_of(instance) == "pending":
            seen.add(instance)
            if (found := self.blocker(instance)) is None:
                return True
            instance = found.instance
        return False


def awaited_instances(tasks: Mapping[str, ManifestTask], instance: TaskInstance) -> Iterator[TaskInstance]:
    """Yield the upstream runs to wait for, newest first, and none from before their task was published."""
    entry = tasks[instance.id]
    for wait in entry.waits:
        upstream = tasks[wait.id]
        times = awaited_times(entry.timing, instance.at, wait, upstream.timing)
        yield from (TaskInstance(wait.id, at) for at in reversed(times) if at > upstream.since)


def output_sources(tasks: Mapping[str, ManifestTask], instance: TaskInstance) -> Iterator[TaskInstance]:
    """Yield, for each parent whose outputs it uses, the last run that it waits for, or else the latest before it."""
    above = list(awaited_instances(tasks, instance))
    for parent in filter(tasks.__contains__, tasks[instance.id].timing.uses_outputs_of):
        last = max((each.at for each in above if each.id == parent), default=None)
        if at := last or latest_time(tasks[parent].timing, instance.at):
            yield TaskInstance(parent, at)
