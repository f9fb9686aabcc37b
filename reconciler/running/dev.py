"""Runs of the working tree on the connections' dev settings. Each first gives its tables their shape."""

from collections.abc import Iterable
from datetime import datetime
from functools import cached_property, partial

from msgspec.structs import replace

from reconciler.catalog.index import State, live_snapshot
from reconciler.catalog.workspace import Workspace
from reconciler.kinds import kind_of
from reconciler.kinds.protocol import Handover
from reconciler.model.copying import Copy, WriteFile
from reconciler.model.errors import Refused
from reconciler.model.keys import TABLE, connection_key, table_key
from reconciler.model.objects import Directives, Object
from reconciler.model.runs import Job
from reconciler.model.snapshot import Snapshot, facts_in, source_of
from reconciler.model.tables import TableName
from reconciler.model.work import Publication, RunSql, WorkFailed
from reconciler.repo import ledger as ledger_branch
from reconciler.repo.ledger import Ledger
from reconciler.running.addresses import whereabouts
from reconciler.running.tasks import Tasks, connections_in
from reconciler.views.findings import findings_text

_SEPARATE = "Give its Connection a `dev` database of its own, or a `schema_map` that moves that schema."


class DevTasks(Tasks):
    env = "dev"

    def __init__(self, workspace: Workspace, state: State) -> None:
        refs = workspace.refs
        self._ledger = Ledger.at(refs, refs.last_seen(ledger_branch.REF), None)
        super().__init__(workspace, state.snapshot, self._ledger)  # dev may read prod's tables, with their old rows
        self._tree = state.sources.tree
        doubtful = (self.snapshot.object(id) for id in self.snapshot.ids() if facts_in(self.snapshot, id).opaque)
        problems = [problem for each in state.sources.unreadable().values() for problem in each]
        if problems := problems + [problem for obj in doubtful if obj for problem in obj.problems]:
            raise Refused(f"the working tree has definitions that cannot be read:\n{findings_text(problems)}")

    def included(self, id: str, path: str) -> bytes:
        return self._tree.read(path) or b""

    def preparation(self, id: str, job: Job, at: datetime) -> tuple[Publication, ...]:
        if isinstance(job.work, Copy):
            self._refuse_prods_files(job.work)
            writes = job.work.tables()
        elif job.connection:
            writes = [(job.connection, table) for table in job.writes]
        else:
            return ()
        facts = facts_in(self.snapshot, id)
        for connection, table in writes:
            if self._is_prods(connection, table):
                raise WorkFailed("prod-write", f"In dev it would write to {table}, a table of prod. {_SEPARATE}")
        is_script = isinstance(job.work, RunSql) and job.work.mode == "script"
        if is_script and facts.opaque and self._prod_names_of(job.connection or ""):
            raise WorkFailed("prod-write", "Dev shares prod's database, and not all that this script writes is known.")
        owners = (source_of(self.snapshot, key) for key in facts.needs if key.startswith(TABLE))
        declared = sorted({found[0] for found in owners if found and not self.runs(found[0])})
        return tuple(publication for each in (*declared, id) for publication in self._shaping(each, at))

    def _shaping(self, id: str, at: datetime) -> Iterable[Publication]:
        obj = self.snapshot.object(id)
        assert obj is not None
        directives = Directives(allow_data_loss=obj.directives.allow_data_loss)
        publish = partial(kind_of(obj).publish, obj, self.settings)
        handover = Handover((), directives, partial(self.included, id), at, "dev")
        held = publish(handover).holds
        if held and not any(self._is_prods(each.connection, each.table) for each in held):  # else it is only read
            yield publish(replace(handover, held=held))  # dev has no ledger: what is there is its own

    def _refuse_prods_files(self, copy: Copy) -> None:
        root = self.workspace.root
        for output in (output for output in copy.outputs if isinstance(output, WriteFile)):
            store = self.snapshot.object(connection_key(output.connection))
            here = store and whereabouts(store, "dev", root)
            if here and any(whereabouts(each, "prod", root) == here for each in self._prod_connections):
                fix = "Give its Connection a `dev` base of its own."
                raise WorkFailed("prod-write", f"In dev it would write to {output.path}, a file of prod. {fix}")

    def _is_prods(self, connection: str, table: TableName) -> bool:
        # A catalog's name may stand for any database that a script has attached.
        names = [connection] if table.catalog else self._prod_names_of(connection)
        keys = [table_key(name, each) for name in names for each in (table, table._replace(catalog=""))]
        return any(snapshot.providers(key) or snapshot.users(key) for snapshot in self._prods for key in keys)

    def _prod_names_of(self, name: str) -> list[str]:
        """The connections whose prod database is this one's dev database."""
        own, root = self.snapshot.object(connection_key(name)), self.workspace.root
        here = own and whereabouts(own, "dev", root)
        return [obj.name.lower() for obj in self._prod_connections if here and whereabouts(obj, "prod", root) == here]

    @cached_property
    def _prods(self) -> list[Snapshot]:
        """What is live, and what would be."""
        return [self.snapshot, *([live_snapshot(self.workspace, self._ledger)] if self._ledger else [])]

    @cached_property
    def _prod_connections(self) -> list[Object]:
        return [obj for snapshot in self._prods for obj in connections_in(snapshot)]
