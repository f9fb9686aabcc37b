"""Finds the tables that no run has filled yet, so that a task which runs only once does not deliver them empty."""

from collections.abc import Collection, Iterator
from functools import cache, partial

from reconciler.environments import PROD
from reconciler.expressions.scheduled_times import iso, now
from reconciler.model.builds import BuildResult
from reconciler.model.facts import TABLE, split_table_key
from reconciler.model.graphs import reachable
from reconciler.model.operations import WorkFailed
from reconciler.model.repo_state import RepoState, facts_in, provider_of
from reconciler.model.results import Run
from reconciler.planning.builds import never_filled
from reconciler.running.task_set import LiveTasks
from reconciler.sessions.pool import HeldSessions


def has_been_filled(sessions: HeldSessions, key: str) -> bool:
    connection, table = split_table_key(key)
    status = sessions.engine(connection).build_area.status(table)
    return status.has_rows or status.is_view or bool(status.last_run)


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
            try:
                if empty := next(
                    (key for key in _tables_read(state, id) if awaits_a_run(key) and not is_filled(key)), None
                ):
                    waits.append(BuildResult(id, "wait", f"{never_filled(empty)}; the first apply after that runs it"))
            except WorkFailed as failure:
                failed.append(Run(id, "failed", message=tasks.secrets(id).hidden_in(failure.message), at=iso(now())))
    return waits, failed


def _tables_read(state: RepoState, id: str) -> list[str]:
    """Return the keys of the tables that a task reads, also through views."""

    def read_by(reader: str) -> Iterator[str]:
        needs = facts_in(state, reader).needs
        return (key for key, need in needs.items() if key.startswith(TABLE) and need.flows and need.access == "read")

    def behind(key: str) -> Iterator[str]:
        owner = provider_of(state, key)
        return read_by(owner[0]) if owner and owner[1].storage == "view" else iter(())

    return sorted(reachable(read_by(id), behind))
