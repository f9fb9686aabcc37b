"""How the tasks of one schedule share a DAG, and whether a run may start, by Airflow's state of the runs around it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from typing import Literal, NamedTuple

from msgspec.structs import replace

from reconciler.expressions.scheduled_times import SECOND, iso, latest_time, times_after
from reconciler.model.work import Timing
from reconciler.running.airflow.manifest import ManifestTask, dag_id_of
from reconciler.running.dependencies import TaskInstance, awaited_times

InstanceState = Literal["succeeded", "skipped", "failed", "pending", "absent"]
"""`absent`: Airflow has not made a run for that time, or not yet."""


def by_dag(tasks: Mapping[str, ManifestTask]) -> dict[str, dict[str, ManifestTask]]:
    dags: dict[str, dict[str, ManifestTask]] = defaultdict(dict)
    for id, entry in tasks.items():
        dags[dag_id_of(entry.timing)][id] = entry
    return dags


def edges_in(dag: Mapping[str, ManifestTask]) -> list[tuple[str, str]]:
    """Return each parent and child where the child waits for the parent within the same DAG run."""
    return [
        (wait.id, id)
        for id, entry in dag.items()
        for wait in entry.waits
        if wait.id in dag and wait.period == "current" and wait.policy in ("all", "nearest")
    ]


def shared_timing(entries: Iterable[ManifestTask]) -> Timing:
    """Return the schedule of a DAG, which fires whenever one of its tasks is due."""
    timings = [
        replace(each.timing, start=max(each.since + SECOND, each.timing.start or each.since)) for each in entries
    ]
    active = [each for each in timings if each.state != "paused"]
    counted = active or timings
    ends = [each.end for each in counted if each.end]
    return Timing(
        counted[0].cron,
        counted[0].timezone,
        start=min(each.start for each in counted if each.start),
        end=max(ends) if len(ends) == len(counted) else None,
        catch_up="all" if any(each.catch_up == "all" for each in counted) else "latest",
        state="normal" if active else "paused",
    )


def next_time(timing: Timing, last: datetime | None, now: datetime) -> datetime | None:
    """Return the time of the run that follows the one at `last`."""
    if timing.state == "paused":
        return None
    following = next(times_after(timing, last or (timing.start or now) - SECOND), None)
    if following and following < now and timing.catch_up == "latest":
        return latest_time(timing, now, following)
    return following


def why_not_due(entry: ManifestTask, at: datetime) -> str:
    """Say why a task does not run at the schedule's time `at`. The text is empty if it does."""
    timing = entry.timing
    if timing.state == "paused":
        return "It is paused."
    if at <= entry.since:
        return f"Its schedule took effect at {iso(entry.since)}."
    if not (timing.start or at) <= at <= (timing.end or at):
        return "This time is outside its schedule's `start` and `end`."
    return ""


def is_superseded(timing: Timing, at: datetime, now: datetime) -> bool:
    """Whether `catch_up: latest` drops the run at `at`."""
    following = next(times_after(timing, at), None)
    return timing.catch_up == "latest" and following is not None and following <= now


def since_for(timing: Timing, before: ManifestTask | None, now: datetime) -> datetime:
    """Return when a schedule takes effect. One that is new, or was paused until now, starts no past runs."""
    if before is None or dag_id_of(before.timing) != dag_id_of(timing):
        return now
    was_in_effect = not why_not_due(before, max(now, before.since + SECOND))
    return before.since if was_in_effect or before.timing == timing else now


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
