"""Runs tasks for each of their periods in a range of business dates, oldest first."""

from collections.abc import Collection
from datetime import date
from typing import NamedTuple

from msgspec.structs import replace

from reconciler.expressions.scheduled_times import DAY, bounds_of, now, times_between
from reconciler.model import limits
from reconciler.model.diagnostics import CannotRun
from reconciler.model.graphs import reachable
from reconciler.model.results import Run
from reconciler.running.dependencies import TaskInstance, awaited_times, waits_of
from reconciler.running.run_request import period_for
from reconciler.running.runner import RunGraph, Runner, progress, rounds_of, run_graph, topological_order
from reconciler.running.task_set import TaskSet


class Backfill(NamedTuple):
    runs: list[Run]
    done_before: int
    left: int  # not started, after a failure


def with_output_sources(tasks: TaskSet, ids: Collection[str]) -> set[str]:
    return set(filter(tasks.runs, reachable(ids, lambda id: tasks.timing_or_manual(id).uses_outputs_of)))


def backfill(tasks: TaskSet, ids: Collection[str], first: date, last: date, runner: Runner, restart: bool) -> Backfill:
    """Run each period in order. Stop after one in which a run fails, since later periods may build on it."""
    whole = _run_graph(tasks, ids, first, last)
    if not whole:
        fix = "`reconcile schedule ID` lists its times; a run's business date is the day before its time"
        raise CannotRun(f"no period has a business date from {first} to {last}", fix)
    due, runs = whole.keys() if restart else _not_done(tasks, whole, runner), list[Run]()
    if early := sum(instance.at > now() for instance in due):
        tasks.workspace.tell(
            f"warning: {early:,} of these runs would not be due yet, and may find no data. Check --to."
        )
    with progress(len(due), tasks.workspace.tell) as show:
        for graph in rounds_of(whole, due):
            tasks = tasks.newest()
            runs += (ended := run_graph(tasks, graph, runner, show))
            if any(run.status == "failed" for run in ended):
                break
    return Backfill(runs, len(whole) - len(due), len(due) - len(runs))


def _run_graph(tasks: TaskSet, ids: Collection[str], first: date, last: date) -> RunGraph:
    timings = {id: tasks.timing_or_manual(id) for id in sorted(ids)}
    timings = {id: timing if timing.cron else replace(timing, cron="@daily") for id, timing in timings.items()}
    graph: dict[TaskInstance, list[TaskInstance]] = {}
    for id, timing in timings.items():
        waits, before = waits_of(id, timings.get, tasks.parents), list[TaskInstance]()
        for at in times_between(timing, *bounds_of(timing, first + DAY, last + DAY)):
            above = [TaskInstance(w.id, time) for w in waits for time in awaited_times(timing, at, w, timings[w.id])]
            graph[TaskInstance(id, at)], before = [*before, *above], [TaskInstance(id, at)]
            if len(graph) > limits.BACKFILL_RUNS:
                raise CannotRun(f"that would be over {limits.BACKFILL_RUNS:,} runs", "backfill fewer dates at a time")
    return graph


def _not_done(tasks: TaskSet, graph: RunGraph, runner: Runner) -> set[TaskInstance]:
    """Return the runs still to do, with those downstream, and the inputs that a later period may have replaced."""

    def parents(instance: TaskInstance) -> list[TaskInstance]:
        return [each for each in graph[instance] if each in graph and each.id != instance.id]

    def is_done(instance: TaskInstance) -> bool:
        return runner.store.is_backfilled(
            instance.id, tasks.environment.name, period_for(tasks, instance), runner.version(tasks, instance.id)
        )

    due: set[TaskInstance] = set()
    for instance in topological_order(graph):
        if due.intersection(parents(instance)) or not is_done(instance):
            due.add(instance)
    return reachable(due, lambda instance: [each for each in parents(instance) if tasks.replaces(each.id)])
