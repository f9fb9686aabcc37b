"""Runs one live task on an Airflow worker, from a clone of the repo."""

import time
from collections.abc import Callable, Mapping
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from reconciler.git.commands import Porcelain
from reconciler.index.workspace import Workspace
from reconciler.ledger import ledger as ledger_branch
from reconciler.ledger.ledger import Ledger
from reconciler.model.diagnostics import CannotRun
from reconciler.model.objects import short_hash
from reconciler.model.operations import WorkFailed
from reconciler.running.airflow.manifest import SourceClone
from reconciler.running.dependencies import TaskInstance
from reconciler.running.job_executor import RELOAD_PAUSES, JobExecutor, RunOutcome
from reconciler.running.run_request import RunRequest, prepare_run
from reconciler.running.task_set import LiveTasks


def run_task(
    directory: Path,
    ledger_commit: str,
    id: str,
    at: datetime,
    outputs: Mapping[str, Mapping[str, str]],
    tell: Callable[[str], None] = lambda _: None,
) -> RunOutcome:
    """Run the version of `id` that is live at a commit of the ledger, for the scheduled time `at`.

    If a release has switched its table since that commit, the newest ledger is fetched, and its version runs.
    `directory` is in a clone, which fetches that commit if it lacks it. `outputs` are the parents', by id and then
    name. The task's retries and time-out apply. Calling it again for the same time doubles no SqlTask's rows. A failure
    of the task is in the Outcome; CannotRun means that the clone or the commit is not there. No run store is used.
    """
    workspace = Workspace(directory, tell)
    executor = JobExecutor(workspace)
    try:
        with closing(workspace.git):
            tasks = _tasks_at(workspace, ledger_commit)
            given = {parent: dict(values) for parent, values in outputs.items()}
            instance = TaskInstance(id, at.astimezone(UTC))
            for pause in RELOAD_PAUSES:
                outcome = executor.execute(prepare_run(tasks, instance, RunRequest("schedule"), given, executor.pool))
                if not outcome.is_outdated:
                    break
                time.sleep(pause)
                tasks = tasks.fetched()
            return outcome
    except WorkFailed as failure:
        return RunOutcome("failed", message=failure.message)
    finally:
        executor.pool.close_idle()


def _tasks_at(workspace: Workspace, ledger_commit: str) -> LiveTasks:
    refs = workspace.refs
    commit = workspace.git.resolve(ledger_commit) if refs.obtain(ledger_commit, ledger_branch.REF) else None
    if (ledger := Ledger.at(refs, commit, workspace.prefix)) is None:
        raise CannotRun(f"the ledger has no commit {ledger_commit}", "check that this clone can fetch its remote")
    return LiveTasks(workspace, ledger)


def clone_for(source: SourceClone, environment: Mapping[str, str]) -> Path:
    """Return the folder of reconcile.yaml: in the named clone, else in one kept here, else in the one that synced."""
    top = Path(environment.get("RECONCILE_CLONE") or source.top).expanduser()
    if (url := environment.get("RECONCILE_REMOTE")) and not environment.get("RECONCILE_CLONE"):
        home = Path(environment.get("AIRFLOW_HOME") or "~/airflow").expanduser().resolve()
        top = home / "reconcile-clones" / short_hash(url, source.prefix)
        _keep_clone(url, source.branch, top)
    if not (top / source.prefix).is_dir():
        raise CannotRun(
            f"this worker has no clone at {top / source.prefix}",
            "set RECONCILE_REMOTE to the repo's git URL, or RECONCILE_CLONE to the top folder of a clone",
        )
    return top / source.prefix


def _keep_clone(url: str, branch: str, top: Path) -> None:
    """Clone the repo if that is not done yet. The clone appears whole or not at all, whenever the worker dies."""
    top.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(top.with_suffix(".lock")):
        if not top.exists():
            with TemporaryDirectory(dir=top.parent) as aside:
                Porcelain(Path(aside)).clone(url, branch, "clone")
                Path(aside, "clone").rename(top)
