"""Runs a known set of runs in dependency order, and shows their progress: for `run`, `backfill` and `apply --run`."""

import sys
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from graphlib import CycleError, TopologicalSorter
from itertools import count

from reconciler.expressions.scheduled_times import iso, now
from reconciler.index.workspace import Workspace
from reconciler.ledger.ledger import Ledger
from reconciler.model.errors import Refused
from reconciler.model.graphs import reachable
from reconciler.model.repo_state import RepoState, facts_in
from reconciler.model.results import Run
from reconciler.running.dependencies import TaskInstance
from reconciler.running.run_request import RunRequest
from reconciler.running.run_store import open_run_store
from reconciler.running.runner import DEFAULT_JOBS, Runner
from reconciler.running.task_set import LiveTasks, TaskSet
from reconciler.views.runs import progress_line

RunGraph = Mapping[TaskInstance, Collection[TaskInstance]]
"""Runs, each with the runs that it waits for. A run that is not itself a key has ended already."""


def run_once(
    tasks: TaskSet,
    ids: Collection[str],
    at: datetime,
    request: RunRequest,
    jobs: int = DEFAULT_JOBS,
    named: Collection[str] = (),
) -> list[Run]:
    """Run tasks for one scheduled time. A paused task runs only if it is among the `named`."""
    if not ids:
        return []
    paused = sorted(id for id in ids if id not in named and is_paused(tasks, id))
    wanted = set(ids).difference(paused)

    def nearest_above(id: str) -> set[str]:
        return wanted & reachable(tasks.parents(id), lambda each: () if each in wanted else tasks.parents(each))

    graph = {
        TaskInstance(id, at): [TaskInstance(parent, at) for parent in sorted(nearest_above(id))]
        for id in sorted(wanted)
    }
    workspace = tasks.workspace
    with (
        open_run_store(workspace) as store,
        Runner(workspace, store, request, jobs) as runner,
        progress(len(graph), workspace.tell) as show,
    ):
        runs = run_graph(tasks, graph, runner, show)
    return [*runs, *(Run(id, "skipped", message="It is paused. Name it to run it.", at=iso(at)) for id in paused)]


def run_published(
    workspace: Workspace, ledger: Ledger, live: RepoState, ids: Collection[str], owed: Collection[str]
) -> list[Run]:
    """Run published tasks and all downstream of them. A task that runs once does so only if it is still `owed`."""
    tasks = LiveTasks(workspace, ledger, live)
    affected = {id for id in tasks.with_relatives(ids, down=True) if facts_in(live, id).runs != "once"}
    return run_once(tasks, affected.union(owed), now(), RunRequest("apply"))


def is_paused(tasks: TaskSet, id: str) -> bool:
    return tasks.timing_or_manual(id).state == "paused"


def topological_order(graph: RunGraph) -> list[TaskInstance]:
    try:
        return [instance for instance in TopologicalSorter(graph).static_order() if instance in graph]
    except CycleError as error:
        circle = " -> ".join(instance.id for instance in error.args[1])
        raise Refused(f"these tasks wait for each other: {circle}", "remove one of the dependencies") from None


def run_graph(tasks: TaskSet, graph: RunGraph, runner: Runner, show: Callable[[Run], None]) -> list[Run]:
    """Run a graph of runs. A failure cancels the runs downstream of it, and no others. The order is repeatable."""
    order = topological_order(graph)
    sorter = TopologicalSorter({instance: [each for each in graph[instance] if each in graph] for instance in order})
    sorter.prepare()
    ready, runs, causes = deque[TaskInstance](), dict[TaskInstance, Run](), dict[TaskInstance, str]()
    while sorter.is_active():
        ready += sorter.get_ready()
        while ready and runner.has_room:
            instance, tasks = ready.popleft(), tasks.newest()
            if cause := next((causes[each] for each in graph[instance] if each in causes), None):
                causes[instance] = cause
                runner.cancel_before_start(tasks, instance, f"{cause} failed before it")
            else:
                runner.start(tasks, instance, graph[instance])
        for instance, number, outcome in runner.ended():
            runs[instance] = runner.store.end(number, outcome)
            if outcome.status == "failed":
                causes[instance] = instance.id
            show(runs[instance])
            sorter.done(instance)
    return [runs[instance] for instance in order]


@contextmanager
def progress(total: int, tell: Callable[[str], None]) -> Iterator[Callable[[Run], None]]:
    """Yield a function that prints a line for a run that has ended, above a progress bar at a terminal."""
    done = count(1)
    if total < 2 or not sys.stderr.isatty():
        yield lambda run: tell(f"[{next(done)}/{total}] {progress_line(run)}")
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
    from rich.text import Text

    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=total)

        def show(run: Run) -> None:
            bar.console.print(Text.from_ansi(progress_line(run)))
            bar.advance(task)

        yield show
