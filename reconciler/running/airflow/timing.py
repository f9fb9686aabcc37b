"""How the tasks of one schedule share a DAG, and which of them take part in each of its runs. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime

from msgspec.structs import replace

from reconciler.expressions.scheduled_times import SECOND, iso, latest_time, times_after
from reconciler.model.runs import Timing
from reconciler.running.airflow.manifest import ManifestTask, dag_id_of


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
