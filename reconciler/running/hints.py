"""What to tell someone who asked for a run that cannot be had."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from reconciler.index.index import working_state
from reconciler.model.diagnostics import CannotRun
from reconciler.model.repo_state import RepoState, facts_in
from reconciler.model.results import Run
from reconciler.planning.selectors import id_named
from reconciler.running.run_store import open_run_store
from reconciler.running.task_set import TaskSet


def how_to_run(tasks: TaskSet, name: str, among: Collection[str]) -> str | None:
    """Return a hint for the name of an object that is not `among` those that can be run."""
    with suppress(CannotRun):  # such as a name that is not unique, for which the first message stands
        if not id_named(name, among):
            if id := id_named(name, list(tasks.snapshot.ids())):
                return _no_task(tasks.snapshot, id)
            if tasks.environment.is_production and (
                id := id_named(name, list(working_state(tasks.workspace).snapshot.ids()))
            ):
                return f"{id} is not published yet: release it and run `reconcile apply`, or try it with `--env dev`"
    return None


def unbuilt_inputs(tasks: TaskSet, chosen: Collection[str], runs: Sequence[Run]) -> list[str]:
    """Return a hint if a run in dev failed and its upstream tasks have never run there."""
    failed = [run.id for run in runs if run.status == "failed" and not tasks.environment.is_production]
    above = sorted({parent for id in failed for parent in tasks.parents(id) if tasks.runs(parent)}.difference(chosen))
    if not above:
        return []
    with open_run_store(tasks.workspace) as store:
        unbuilt = [id for id in above if not store.runs(1, id=[id], env=[tasks.environment.name], status=["succeeded"])]
    return [f"Not yet run in dev: {', '.join(unbuilt)}. To run those first, give --upstream."] if unbuilt else []


def _no_task(snapshot: RepoState, id: str) -> str:
    facts = facts_in(snapshot, id)
    if facts.runs == "always":
        return f"{id} is a {facts.kind}, which `reconcile serve` keeps going in prod"
    return f"{id} has no runs of its own; with --downstream, the tasks that use this {facts.kind} run"
