"""The definitions with a plan's changes, under the connections, grants and row filters that are live."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from reconciler.engines.scratch.space import NotRehearsed
from reconciler.kinds import kind_of
from reconciler.kinds.protocol import Handover
from reconciler.model.keys import ROW_FILTER, connection_key, in_words, without_catalog
from reconciler.model.objects import Directives
from reconciler.model.plans import Edit, Plan
from reconciler.model.runs import Job
from reconciler.model.snapshot import facts_in, flow_below, value_of
from reconciler.model.tables import Relation, TableName
from reconciler.model.work import EnsureTable, EnsureView, LoadRows, Publication, RunSql
from reconciler.planning.decision import with_all
from reconciler.planning.edits import fresh_directives
from reconciler.planning.grants import is_granted
from reconciler.running.tasks import LiveTasks, Tasks

Outputs = dict[str, dict[str, str]]


class Recipe(NamedTuple):
    """What publishing one version of an object and running it once would do."""

    shape: EnsureTable | EnsureView | None = None
    seed: LoadRows | None = None
    job: Job | None = None

    @property
    def run(self) -> RunSql | None:
        return self.job.work if self.job and isinstance(self.job.work, RunSql) else None

    @property
    def table(self) -> TableName | None:
        return self.shape.relation.table if self.shape else self.run.target if self.run else None

    @property
    def former_table(self) -> TableName | None:
        return self.shape.previous.table if self.shape and self.shape.previous else self.table

    @property
    def renames(self) -> dict[str, str]:
        return self.shape.column_renames if isinstance(self.shape, EnsureTable) else {}

    def effect(self) -> object:
        """Equal for recipes that give equal tables from equal sources."""
        relation = self.shape and self.shape.relation
        columns = self.shape.columns if isinstance(self.shape, EnsureTable) else ()
        keys = relation and (relation.primary_key, [index for index in relation.indexes if index.unique])
        return self.table, columns, keys, self.seed and self.seed.content, self.job and self.job.work


class Proposed(Tasks):
    def __init__(self, live: LiveTasks, plan: Plan, read: Callable[[str], bytes | None], *, is_own: bool) -> None:
        """`is_own`: whoever rehearses the change also wrote it, so it can ask nothing that their login could not."""
        self.live, self.plan, self._read, self.is_own = live, plan, read, is_own
        self.edits = {change.edit.id: change.edit for change in plan.changes}
        self.ignored = [id for id, edit in self.edits.items() if self._is_live_connection(edit)]
        taken = (edit for id, edit in self.edits.items() if id not in self.ignored)
        super().__init__(live.workspace, with_all(live.snapshot, taken), live.ledger)

    def _is_live_connection(self, edit: Edit) -> bool:
        return any(id.startswith(connection_key("")) and self.live.snapshot.object(id) for id in edit.by_id())

    def settings(self, key: str) -> Any:
        """A change can narrow a row filter, and never widen one."""
        value = value_of(self.snapshot, key)
        approved = value_of(self.live.snapshot, key) if key.startswith(ROW_FILTER) else None
        if approved is None or approved == value:
            return value
        return f"({approved}) AND ({value})" if value else approved

    def host_variable(self, name: str) -> None:
        """SQL that has had no review gets no secret."""

    def included(self, id: str, path: str) -> bytes:
        return (self._read(path) or b"") if id in self.edits else self.live.included(id, path)

    def live_id(self, id: str) -> str:
        return self.edits[id].old_id if id in self.edits else id

    def reached(self) -> set[str]:
        """All that the changes may matter to."""
        ids = {*self.edits, *self.snapshot.touched}.difference(self.ignored)
        return set(flow_below(self.snapshot, filter(self.snapshot.facts, ids)))

    def refuse_ungranted(self, id: str) -> None:
        """A grant counts once it is live. What the live version does was granted."""
        live, facts = self.live.snapshot, facts_in(self.snapshot, id)
        before = facts_in(live, id).needs
        for key, need in facts.needs.items():
            if key in before and before[key].access in (need.access, "write"):
                continue
            if not all(is_granted(live, each, need, facts.project) for each in (key, without_catalog(key))):
                raise NotRehearsed(f"project {facts.project} has no live grant to {need.access} {in_words(key)}")


def publication_of(tasks: Tasks, id: str, at: datetime) -> Publication:
    """For a proposed version, as the change from the live one."""
    obj = tasks.snapshot.object(id)
    if obj is None:
        return Publication()
    held: tuple[Relation, ...] = ()
    directives = Directives()
    if isinstance(tasks, Proposed) and id in tasks.edits:
        held = publication_of(tasks.live, tasks.live_id(id), at).holds
        directives = fresh_directives(tasks.live.snapshot.object(tasks.live_id(id)), obj)
    return kind_of(obj).publish(obj, tasks.settings, Handover(held, directives, partial(tasks.included, id), at))


def recipe_of(tasks: Tasks, id: str, at: datetime, overrides: dict[str, str], outputs: Outputs) -> Recipe:
    """Raises WorkFailed."""
    work = publication_of(tasks, id, at).work
    return Recipe(
        next((each for each in work if isinstance(each, EnsureTable | EnsureView)), None),
        next((each for each in work if isinstance(each, LoadRows)), None),
        tasks.job(id, at, overrides, outputs) if tasks.runs(id) else None,
    )
