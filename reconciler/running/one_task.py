"""One run of one live task, for a scheduler other than our own."""

from collections.abc import Callable, Mapping
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from reconciler.catalog.workspace import Workspace
from reconciler.model.errors import CannotRun
from reconciler.model.work import WorkFailed
from reconciler.repo import ledger as ledger_branch
from reconciler.repo.ledger import Ledger
from reconciler.running.orders import Request, order_for
from reconciler.running.performing import Outcome, Performer
from reconciler.running.tasks import LiveTasks
from reconciler.running.waiting import Slot


def run_task(
    directory: Path,
    ledger_commit: str,
    id: str,
    at: datetime,
    outputs: Mapping[str, Mapping[str, str]],
    tell: Callable[[str], None] = lambda _: None,
) -> Outcome:
    """Run the version of `id` that is live at a commit of the ledger, for the scheduled time `at`.

    `directory` is in a clone, which fetches that commit if it lacks it. `outputs` are the parents', by id and then
    name. The task's retries and time-out apply. Calling it again for the same time doubles no SqlTask's rows. A failure
    of the task is in the Outcome; CannotRun means that the clone or the commit is not there. No run store is used.
    """
    workspace = Workspace(directory, tell)
    performer = Performer(workspace.root, tell)
    try:
        with closing(workspace.git):
            tasks = _tasks_at(workspace, ledger_commit)
            given = {parent: dict(values) for parent, values in outputs.items()}
            order = order_for(tasks, Slot(id, at.astimezone(UTC)), Request("schedule"), given, performer.pool)
    except WorkFailed as failure:
        return Outcome("failed", message=failure.message)
    else:
        return performer.perform(order)
    finally:
        performer.pool.rest()


def _tasks_at(workspace: Workspace, ledger_commit: str) -> LiveTasks:
    refs = workspace.refs
    commit = workspace.git.resolve(ledger_commit) if refs.obtain(ledger_commit, ledger_branch.REF) else None
    if (ledger := Ledger.at(refs, commit, workspace.prefix)) is None:
        raise CannotRun(f"the ledger has no commit {ledger_commit}", "check that this clone can fetch its remote")
    return LiveTasks(workspace, ledger)
