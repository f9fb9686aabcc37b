"""The definitions with some changes, under the Connections, grants and row filters that are live."""

from collections.abc import Callable, Iterable
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from reconciler.engines.base.database import Database
from reconciler.engines.base.scratch import NotRehearsed
from reconciler.environments import REHEARSAL
from reconciler.model.facts import MASKING, ROW_FILTER, connection_key, describe_key, without_catalog
from reconciler.model.operations import DataTest, EnsureTable, EnsureView, LoadRows, RunSql
from reconciler.model.plans import Edit
from reconciler.model.repo_state import downstream_graph, facts_in, value_of
from reconciler.model.tables import TableName
from reconciler.model.work import Job
from reconciler.operations.planner import Operations, Transition, operations_for
from reconciler.planning.decision import with_edits_applied
from reconciler.planning.policy import is_granted
from reconciler.running.task_set import LiveTasks, TaskSet

Outputs = dict[str, dict[str, str]]


class BuildSteps(NamedTuple):
    """What publishing one version of an object and running it once would do."""

    shape: EnsureTable | EnsureView | None = None
    seed: LoadRows | None = None
    job: Job | None = None

    @property
    def run(self) -> RunSql | None:
        return self.job.work.sql if self.job and self.job.work else None

    @property
    def table(self) -> TableName | None:
        return self.shape.relation.table if self.shape else self.run.target if self.run else None

    @property
    def former_table(self) -> TableName | None:
        return self.shape.previous.table if self.shape and self.shape.previous else self.table

    @property
    def renames(self) -> dict[str, str]:
        return self.shape.column_renames if isinstance(self.shape, EnsureTable) else {}

    @property
    def unique_keys(self) -> list[tuple[str, ...]]:
        relation = self.shape and self.shape.relation
        keys = [relation.primary_key, *(each.columns for each in relation.indexes if each.unique)] if relation else []
        return [key for key in keys if key]

    def tests(self, database: Database) -> list[DataTest]:
        return [*(self.run.tests if self.run else ()), *self.key_tests(database)]

    def key_tests(self, database: Database) -> list[DataTest]:
        """Return a test for each unique key, since the scratch tables have no constraints."""
        tests = []
        for key in self.unique_keys:
            assert self.table is not None
            known = " AND ".join(f"{database.name(name)} IS NOT NULL" for name in key)
            is_exact = isinstance(self.shape, EnsureTable) and self.shape.exact_columns
            groups = database.group_by_key_sql(key) if is_exact else database.names(key)
            rows = f"{database.table(self.table)} WHERE {known} GROUP BY {groups} HAVING count(*) > 1"
            query = f"select 1 AS found from {rows}"
            shown = "1 AS found", f"{database.names(key)}, count(*) AS occurrences"
            tests.append(DataTest(f"unique key {', '.join(key)}", query, columns=key, select_lists=shown))
        return tests

    def effect(self) -> object:
        """Return a value that is equal for recipes which build equal tables from equal sources."""
        relation = self.shape and self.shape.relation
        columns = self.shape.columns if isinstance(self.shape, EnsureTable) else ()
        keys = relation and (relation.primary_key, [index for index in relation.indexes if index.unique])
        return self.table, columns, keys, self.seed and self.seed.content, self.job and self.job.work


class ProposedTasks(TaskSet):
    def __init__(
        self, live: LiveTasks, edits: Iterable[Edit], read: Callable[[str], bytes | None], *, is_own: bool
    ) -> None:
        """`is_own` says that whoever rehearses the change wrote it, and so could run its SQL anyway."""
        self.live, self._read, self.is_own = live, read, is_own
        self.edits = {edit.id: edit for edit in edits}
        self.ignored = [id for id, edit in self.edits.items() if self._is_live_connection(edit)]
        taken = (edit for id, edit in self.edits.items() if id not in self.ignored)
        super().__init__(live.workspace, with_edits_applied(live.state, taken), live.ledger)

    def _is_live_connection(self, edit: Edit) -> bool:
        return any(id.startswith(connection_key("")) and self.live.state.object(id) for id in edit.by_id())

    def settings(self, key: str) -> Any:
        """Return a setting's value. A change can narrow a row filter, and never widen one."""
        value = value_of(self.state, key)
        approved = value_of(self.live.state, key) if key.startswith(ROW_FILTER) else None
        if approved is None or approved == value:
            return value
        return f"({approved}) AND ({value})" if value else approved

    @cached_property
    def has_masks(self) -> bool:
        return bool(self.retained or self.live.state.providers(MASKING) or self.state.providers(MASKING))

    @cached_property
    def people(self) -> list[str]:
        """Who asks, for `user:` grants."""
        return [self.workspace.git.user_email] if self.is_own else []

    def host_variable(self, name: str) -> str | None:
        """Return nothing: SQL that has had no review gets no secret."""
        return None

    def included(self, id: str, path: str) -> bytes:
        return (self._read(path) or b"") if id in self.edits else self.live.included(id, path)

    def live_id(self, id: str) -> str:
        return self.edits[id].old_id if id in self.edits else id

    def reached(self) -> set[str]:
        """Return the changed objects, and all that are downstream of them."""
        ids = {*self.edits, *self.state.touched}.difference(self.ignored)
        return set(downstream_graph(self.state, filter(self.state.facts, ids)))

    def refuse_ungranted(self, id: str) -> None:
        """Refuse an object whose new reads or writes have no live grant. What its live version does was granted."""
        live, facts = self.live.state, facts_in(self.state, id)
        before = facts_in(live, id).needs
        for key, need in facts.needs.items():
            if key in before and before[key].access in (need.access, "write"):
                continue
            if not all(
                is_granted(live, each, need, facts.project, self.people) for each in (key, without_catalog(key))
            ):
                raise NotRehearsed(f"project {facts.project} has no live grant to {need.access} {describe_key(key)}")


def operations_of(tasks: TaskSet, id: str, at: datetime) -> Operations:
    """List what `apply` would do for a proposed version. For any other, list what would create it."""
    base, edit = tasks.state, Edit(None, tasks.state.object(id))
    if isinstance(tasks, ProposedTasks) and id in tasks.edits:
        base, edit = tasks.live.state, Edit(tasks.live.state.object(tasks.live_id(id)), edit.after)
    transition = Transition(base, tasks.state, [edit] if edit.versions else [])
    return operations_for(transition, REHEARSAL, at, lambda _, path: tasks.included(id, path), settings=tasks.settings)


def build_steps_of(tasks: TaskSet, id: str, at: datetime, overrides: dict[str, str], outputs: Outputs) -> BuildSteps:
    """Render an object's operations and its job. It raises WorkFailed."""
    work = [each.operation for each in operations_of(tasks, id, at).listed]
    return BuildSteps(
        next((each for each in work if isinstance(each, EnsureTable | EnsureView)), None),
        next((each for each in work if isinstance(each, LoadRows)), None),
        tasks.job(id, at, overrides, outputs) if tasks.runs(id) else None,
    )
