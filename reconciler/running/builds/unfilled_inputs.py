"""Finds the tables that no run has filled yet, so that a task which runs only once does not deliver them empty."""

from collections.abc import Collection
from functools import cache, partial

from reconciler.environments import PROD
from reconciler.expressions.scheduled_times import iso, now
from reconciler.model.builds import BuildResult
from reconciler.model.facts import split_table_key
from reconciler.model.operations import WorkFailed
from reconciler.model.repo_state import facts_in
from reconciler.model.results import Run
from reconciler.planning.builds import never_filled
from reconciler.planning.inputs import tables_read
from reconciler.running.task_set import LiveTasks
from reconciler.sessions.pool import HeldSessions


def has_been_filled(sessions: HeldSessions, key: str) -> bool:
    connection, table = split_table_key(key)
    return sessions.engine(connection).build_area.status(table).is_filled


def waiting_for_inputs(
    tasks: LiveTasks, ids: Collection[str], requested: Collection[str]
) -> tuple[list[BuildResult], list[Run]]:
    """Return the tasks that wait for an input's first run, and a failed run for each whose database cannot tell.

    The `requested` tasks, and those downstream of them, are about to run, so nothing waits for those.
    """
    state, workspace, running = tasks.state, tasks.workspace, set(tasks.with_relatives(requested, down=True))
    waits, failed = list[BuildResult](), list[Run]()

    def awaits_a_run(key: str) -> bool:
        """Whether a task that is not about to run fills the table. A script does not count: it records no run there."""
        writers = state.providers(key)
        return running.isdisjoint(writers) and any(facts_in(state, each).build for each in writers)

    with HeldSessions(state.object, PROD, workspace.root, workspace.tell) as sessions:
        is_filled = cache(partial(has_been_filled, sessions))
        for id in sorted(ids):
            inputs = (table.key for table in tables_read(state, id) if table.starts_runs)
            try:
                if empty := next((key for key in inputs if awaits_a_run(key) and not is_filled(key)), None):
                    why = f"{never_filled(empty)}; once it has been, the next `apply` runs this task"
                    waits.append(BuildResult(id, "wait", why))
            except WorkFailed as failure:
                failed.append(Run(id, "failed", message=tasks.secrets(id).hidden_in(failure.message), at=iso(now())))
    return waits, failed
