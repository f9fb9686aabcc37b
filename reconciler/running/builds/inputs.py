"""The tables that a set of builds reads: what the databases say of them, and where each build finds them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, MutableMapping
from functools import cached_property, partial
from typing import NamedTuple
from uuid import uuid4

from reconciler.engines.base.build_batch import BuildBatch
from reconciler.engines.base.database import TransientError
from reconciler.engines.base.protocol import Engine
from reconciler.environments import PROD
from reconciler.model.builds import TableStatus
from reconciler.model.facts import TABLE, connection_key, split_table_key, table_key
from reconciler.model.graphs import reachable, strong_components
from reconciler.model.objects import short_hash
from reconciler.model.operations import WorkFailed
from reconciler.model.repo_state import Aliases, RepoState, facts_in, provider_of, providers_for, target_of
from reconciler.model.tables import TableName
from reconciler.running.builds.procedures import Procedure, ProcedureRunner, on_database
from reconciler.running.builds.request import BuildRequest
from reconciler.sessions.addresses import Address, address_of
from reconciler.sql.rewriting import redirect_tables

_CHECKSUM_SECONDS = 10  # a source that takes longer counts as unchanged, as it does for a run of the same period


class TableSource(NamedTuple):
    """Where the builds downstream find one table."""

    place: TableName | None = None  # None: where its name says
    is_rebuilt: bool = False  # it has none of the live table's rows
    never_filled: frozenset[tuple[str, str]] = frozenset()  # keys of such tables, each with the view on the way or ""
    obstacle: str = ""  # why no build can read it


class BuildInputs:
    """The graph of one BuildRequest. Beside the builds it has the views on their way, and the tables that get DDL."""

    def __init__(self, request: BuildRequest, checksums: MutableMapping[str, str]) -> None:
        """`checksums` has those that earlier builds of the same apply took, and gains the new ones."""
        self._request, self.state, self._checksums = request, request.tasks.state, checksums
        self.target_of = partial(target_of, self.state)
        active = [id for id, build in request.builds.items() if build.action != "wait" and self.target_of(id)]
        ids = reachable(active, self._needed_by)
        self.graph: dict[str, set[str]] = {}  # upstream first
        for group in strong_components(sorted(ids), lambda id: sorted(ids.intersection(self._upstream(id)))):
            for id in group:
                self.graph[id] = self.graph.keys() & set(self._upstream(id))
        self.waves: dict[str, int] = {}  # from 1, and higher than those of all that is upstream
        for id, above in self.graph.items():
            self.waves[id] = 1 + max((self.waves[each] for each in above), default=0)
        self.has_readers = {above for inputs in self.graph.values() for above in inputs}
        self.sources: dict[str, TableSource] = {}
        self.staged_views = defaultdict[str, set[TableName]](set)  # by Connection
        self.staged_tables = defaultdict[str, set[TableName]](set)
        self.failures: dict[str, WorkFailed] = {}  # by Connection, why it cannot be asked
        self._statuses: dict[str, TableStatus] = {}
        self.batches = defaultdict[str, BuildBatch](BuildBatch)  # by Connection
        self.logic_keys: dict[str, str] = {}  # by object, a hash of its version and those upstream
        self.keys: dict[str, str] = {}  # the same, with the rows that the live tables have

    def is_view(self, id: str) -> bool:
        build = facts_in(self.state, id).build
        return bool(build and build.method == "view")

    def reads(self, id: str, *, flows: bool = True) -> list[str]:
        """Return the keys of the tables that a task's query reads or, without `flows`, only its tests and outputs."""
        needs, target = facts_in(self.state, id).needs, self.target_of(id)
        return [
            key
            for key, need in needs.items()
            if key.startswith(TABLE) and key != target and need.flows == flows and need.access != "write"
        ]

    def _upstream(self, id: str) -> Iterator[str]:
        for key, need in facts_in(self.state, id).needs.items() if self.target_of(id) else ():
            yield from providers_for(self.state, id, key, need) if need.flows else ()

    def _needed_by(self, id: str) -> Iterator[str]:
        build = self._request.builds.get(id)
        if self.is_view(id) or (build and build.action != "wait"):
            request = self._request
            yield from (
                each
                for each in self._upstream(id)
                if each in request.builds or each in request.operations or self.is_view(each)
            )

    def address(self, connection: str) -> Address:
        if connection in self.failures:
            raise self.failures[connection]
        return address_of(self.state.object, connection, PROD)

    def live_table(self, key: str) -> TableName | None:
        """Return where a table's rows are before the release."""
        ddl = self._request.ddl.get(key)
        return ddl.live if ddl else split_table_key(key)[1]

    def status(self, key: str) -> TableStatus:
        return self._statuses.get(key, TableStatus())

    def source(self, key: str) -> TableSource:
        return self.sources.get(key) or self.as_it_is(key)

    def as_it_is(self, key: str) -> TableSource:
        """Describe a table that gets no new rows."""
        status = self.status(key)
        is_filled = status.is_filled or not is_filled_here(self.state, key)
        live = self.live_table(key)
        return TableSource(
            None if live == split_table_key(key)[1] else live,
            never_filled=frozenset() if is_filled else frozenset([(key, "")]),
        )

    def put_source(self, key: str, source: TableSource) -> None:
        self.sources |= dict.fromkeys(self.names_of(key), source)

    def names_of(self, key: str) -> list[str]:
        return [key, *self._aliases.of(key)]

    @cached_property
    def _aliases(self) -> Aliases:
        return Aliases(self.state)

    def redirect(self, connection: str, places: dict[str, TableName], sql: str) -> str:
        """Point a query at other places for some tables, which are given by their keys."""
        if not any(
            split_table_key(key)[1].name.lower() in sql.lower() or not key.isascii() or '"' in key or "`" in key
            for key in places
        ):
            return sql
        settings = self._request.tasks.settings(connection_key(connection))
        return redirect_tables(
            sql, lambda name: places.get(table_key(connection, name)), settings["dialect"], settings["default_schema"]
        )

    def places_for(self, id: str, own: TableName | None, *, flows: bool = True) -> dict[str, TableName]:
        """Return where a task finds the tables that are not under their own names. `own` stands for its target."""
        keys = [*self.reads(id), *(() if flows else self.reads(id, flows=False))]
        places = {key: place for key in keys if (place := self.source(key).place)}
        return places | (dict.fromkeys(self.names_of(self.target_of(id)), own) if own else {})

    def survey(self, runner: ProcedureRunner) -> None:
        """Ask the databases about every table, and work out the builds' keys."""
        by_connection = defaultdict[str, set[str]](set)
        for key in (key for id in self.graph for key in self._tables_of(id)):
            by_connection[split_table_key(key)[0]].add(key)
        runner.run(dict.fromkeys(by_connection, ()), lambda name: self._ask_statuses(name, sorted(by_connection[name])))
        read = {key for id in self.graph if self.target_of(id) for key in self.reads(id)}
        runner.run(dict.fromkeys(sorted(filter(self._needs_checksum, read)), ()), self._ask_checksum)
        for id, above in self.graph.items():
            obj, facts, build = self.state.object(id), facts_in(self.state, id), self._request.builds.get(id)
            version = obj and obj.digest, facts.rendered, facts.build, build and (build.action, build.restatement)
            self.logic_keys[id] = short_hash(version, sorted(self.logic_keys[each] for each in above))
            rows = [self._checksums.get(key) or self.status(key).last_run_id for key in self._tables_of(id)]
            self.keys[id] = short_hash(self.logic_keys[id], rows, sorted(self.keys[each] for each in above))

    def assume(self, id: str, key: str, surveyed: "BuildInputs") -> None:
        """Take one task's key as given, and what another survey found, in place of a survey."""
        self.keys[id] = self.logic_keys[id] = key
        self._statuses, self.staged_views, self.batches = surveyed._statuses, surveyed.staged_views, surveyed.batches

    def _tables_of(self, id: str) -> list[str]:
        if not self.target_of(id):
            return [key for key in facts_in(self.state, id).without_aliases() if key.startswith(TABLE)]
        parents = map(self.target_of, self._request.tasks.timing_or_manual(id).uses_outputs_of)
        return [self.target_of(id), *self.reads(id), *self.reads(id, flows=False), *filter(None, parents)]

    def _needs_checksum(self, key: str) -> bool:
        """Whether a table's rows may change with no run of ours to show it."""
        owner, status = provider_of(self.state, key), self.status(key)
        is_a_tasks = owner is not None and owner[0] in self.graph and self.is_view(owner[0])
        is_a_tasks |= owner is not None and bool(status.last_run) and facts_in(self.state, owner[0]).runs != "never"
        return status.exists and not is_a_tasks and key not in self._checksums

    @cached_property
    def _targets(self) -> set[str]:
        return set(map(self.target_of, self.graph))

    def _ask_statuses(self, connection: str, keys: Iterable[str]) -> Procedure[None]:
        tables = {key: table for key in keys if (table := self.live_table(key))}
        managed = {key for key in tables if key in self._targets or is_filled_here(self.state, key)}
        survey = partial(_survey, tables, managed)
        try:
            found, self.batches[connection] = yield from on_database(self.address(connection), survey)
            self._statuses |= found
        except WorkFailed as failure:
            self.failures[connection] = failure

    def _ask_checksum(self, key: str) -> Procedure[None]:
        connection, table = split_table_key(key)[0], self.live_table(key)
        assert table is not None
        address, checksum = self.address(connection), partial(_checksum, self.batches[connection], table)
        try:
            found = yield from on_database(address, checksum, _CHECKSUM_SECONDS)
        except WorkFailed as failure:
            found = "too large" if failure.code == "timeout" else ""
        self._checksums[key] = found or uuid4().hex


def is_filled_here(state: RepoState, key: str) -> bool:
    """Whether a table starts empty and is filled later. An external table, or a data file's, may be empty for good."""
    owner = provider_of(state, key)
    return owner is not None and (owner[1].storage == "accumulates" or facts_in(state, owner[0]).runs != "never")


def _checksum(batch: BuildBatch, table: TableName, engine: Engine) -> str:
    with engine.build_area.in_batch(batch, [table]):
        return engine.build_area.checksum(table)


def _survey(
    tables: dict[str, TableName], managed: set[str], engine: Engine
) -> tuple[dict[str, TableStatus], BuildBatch]:
    """Ask the database for each table's status. A source that cannot be read is assumed to have rows.

    `managed` has the keys of the tables that reconcile fills. Their status decides the builds, and is never assumed.
    """
    statuses = {}
    with engine.build_area.looking_up(list(tables.values())):
        for key, table in tables.items():
            try:
                statuses[key] = engine.build_area.status(table)
            except WorkFailed as failure:
                if key in managed or failure.code != "database-error" or isinstance(failure, TransientError):
                    raise
                statuses[key] = TableStatus(True, True)  # the login may not read it, which its reader's build reports
        return statuses, engine.build_area.new_batch()
