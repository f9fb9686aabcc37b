"""Carries out one batch of DDL operations, inside a database's DDL transaction."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import assert_never

from msgspec.structs import replace

from reconciler.engines.base import query_columns, reshape, table_schema
from reconciler.engines.base.comments import DescribedRelation, comment_changes
from reconciler.engines.base.constraints import add_constraints, refuse_cascades, refuse_if_broken, with_constraints
from reconciler.engines.base.database import Database, Grant, RelationKind, as_invalid_sql, unique_name
from reconciler.engines.base.locks import retrying_locks
from reconciler.engines.base.materializations.view import is_unchanged, put_view
from reconciler.engines.base.query_columns import columns_for
from reconciler.engines.base.row_checks import refuse_failing_rows
from reconciler.engines.base.state_tables import RelationRecord, StateTables
from reconciler.engines.base.switch import Switch
from reconciler.engines.base.table_schema import Constraints, names_of
from reconciler.model import operations
from reconciler.model.continuous import DeployJob, RetireJob, VerifyJob
from reconciler.model.sources import LoadTestedRows
from reconciler.model.tables import Relation, TableName

_Ensure = operations.EnsureTable | operations.EnsureView | operations.SwitchTable
_PRIVILEGES = ("SELECT", "INSERT", "UPDATE", "DELETE", "TRUNCATE", "REFERENCES", "TRIGGER", "ALL")


def publish_batch(
    database: Database, work: Sequence[operations.DatabaseOperation], token: str, guard: Callable[[], None]
) -> None:
    """Do as `Engine.publish` says, for work that changes something."""
    changed = changed_tables(database, work)
    switches = (each for each in work if isinstance(each, operations.SwitchTable) and each.is_locked)
    locked = set(changed_tables(database, list(switches)))

    def attempt() -> None:
        state = StateTables(database)  # afresh, since an attempt that failed may have undone its setting up
        with database.ddl_transaction():
            database.lock_all_against_runs([table for table in changed if table not in locked])
            guard()
            state.set_up()
            DdlBatch(state, work, token).carry_out()

    retrying_locks(database, changed, attempt)


def changed_tables(database: Database, batch: Sequence[operations.DatabaseOperation]) -> list[TableName]:
    tables, version = set[TableName](), 0
    for work in batch:
        match work:
            case operations.BeginStep():
                version = work.version
            case operations.EnsureTable() | operations.EnsureView() | operations.SwitchTable():
                tables.update(relation.table for relation in (work.relation, work.previous) if relation)
            case operations.DropRelation():
                tables.add(work.relation.table)
            case operations.LoadRows():
                tables.add(work.table)
            case operations.VerifyQuery(into=TableName() as table) if version:
                tables.add(table)
    return sorted(set(map(database.resolve, tables)))


class DdlBatch:
    """`token` is that of the operations before the first BeginStep. Those of a token that is stored are left out."""

    def __init__(self, state: StateTables, work: Sequence[operations.DatabaseOperation], token: str) -> None:
        self._database, self._state = state.database, state
        steps, step = list[operations.BeginStep](), operations.BeginStep(token)
        for each in work:
            step = each if isinstance(each, operations.BeginStep) else step
            steps.append(step)
        changed = changed_tables(self._database, work)
        self._changes_anything = bool(changed)
        switches = [each for each in work if isinstance(each, operations.SwitchTable)]
        self._database.read_ahead(
            [*changed, *(name for each in switches for name in (each.staged, each.keep_as) if name)]
        )
        tokens = list(dict.fromkeys(step.token for step in steps))
        done = state.done_tokens(tokens) if state.is_set_up() else set()
        self._tokens = [token for token in tokens if token not in done]
        self._work = {position: each for position, each in enumerate(work) if steps[position].token not in done}
        self._steps = steps
        self._position = 0
        identity = self._database.identity
        held = [
            (one.previous, one.relation) for one in self._work.values() if isinstance(one, _Ensure) and one.previous
        ]
        # These are keyed by identity. `leaving` has the names that work still to come will give up.
        self._leaving = {identity(old.table): old for old, new in held if identity(old.table) != identity(new.table)}
        self._set_aside: dict[TableName, TableName] = {}  # where those went when the name was needed sooner
        self._old_records = {identity(old.table): state.record_of(old.table) for old, _ in held}
        self._claimed: dict[TableName, RelationRecord] = {}  # names that work already done has taken
        self._records: dict[TableName, RelationRecord] = {}  # to store at the end, by table
        self._described: dict[TableName, tuple[int, DescribedRelation]] = {}  # each with its operation's position

    @property
    def _version(self) -> int:
        return self._steps[self._position].version

    def carry_out(self) -> None:
        try:
            self._do_all()
        except operations.WorkFailed as failure:
            failure.position = self._position
            raise
        if self._changes_anything:
            self._state.put_records(self._records)
            self._state.mark_done(self._tokens)

    def _do_all(self) -> None:
        database, switches = self._database, dict[int, Switch]()
        rest = dict(self._work)
        switched = (each.live for each in rest.values() if isinstance(each, operations.SwitchTable))
        database.read_statuses_ahead(list(filter(None, switched)))
        for self._position, work in rest.items():
            if isinstance(work, operations.SwitchTable):
                switches[self._position] = Switch(self._state, work)
        # Copying rows takes long and holds up no reader, so it comes before the locks that do.
        uses = Counter(table for work in self._work.values() for table in changed_tables(database, [work]))
        for self._position, switch in switches.items():
            table = database.resolve(switch.work.relation.table)
            old = self._old_records.get(database.identity(table))
            if old and uses[table] == 1 and switch.only_copies_rows(old):
                self._begin_part()
                self._switch(switch)
                del rest[self._position]
        if switches:
            replaced = (
                each for each in rest.values() if isinstance(each, operations.SwitchTable | operations.EnsureView)
            )
            database.lock_for_switch([database.resolve(each.previous.table) for each in replaced if each.previous])
        for self._position, work in rest.items():
            self._begin_part()
            self._do(work, switches)
        # A test may read another table of the batch, so it waits for them all.
        for self._position, work in rest.items():
            if isinstance(work, LoadTestedRows) and work.table == work.tested:
                refuse_failing_rows(database, work)
        self._put_comments()

    def _begin_part(self) -> None:
        work = self._work[self._position]
        tables, wave = changed_tables(self._database, [self._steps[self._position], work]), 0
        if isinstance(work, operations.SwitchTable):
            tables, wave = [*tables, *filter(None, [work.staged, work.keep_as])], work.wave
        self._database.begin_part(self._steps[self._position].token, tables, wave)

    def _put_comments(self) -> None:
        """This comes last, since a switch may bring back the comments that a table had when it was cloned."""
        database = self._database
        for table, found in database.comments(list(self._described)).items() if self._described else ():
            self._position, described = self._described[table]
            if changes := comment_changes(database, described, found):
                self._begin_part()
                database.set_comments(table, _kind(described.relation), changes)

    def _do(self, work: operations.DatabaseOperation, switches: Mapping[int, Switch]) -> None:
        match work:
            case operations.BeginStep():
                pass
            case operations.SwitchTable():
                self._switch(switches[self._position])
            case operations.EnsureTable():
                self._ensure_table(work)
            case operations.EnsureView():
                self._ensure_view(work)
            case operations.LoadRows():
                self._load_rows(work)
            case operations.DropRelation():
                self._drop(work.relation)
            case operations.VerifyTable():
                query_columns.verify_table(self._database, work)
            case operations.VerifyQuery():
                query_columns.verify_query(self._database, work)
                if work.into and self._version:  # its writer has a new version
                    self._claim(table := self._database.resolve(work.into), self._record_of(table))
            case operations.VerifyScript():
                query_columns.verify_script(self._database, work)
            case DeployJob() | RetireJob() | VerifyJob():
                raise operations.WorkFailed("engine-limit", "A database runs no continuous task. Name a cluster.")
            case _:
                assert_never(work)

    def _ensure_table(self, work: operations.EnsureTable) -> None:
        database = self._database
        table = database.resolve(work.relation.table)
        held, old = self._take_name(table, work.previous)
        with self._clearing(table, "view", held) as inherited:
            found = self._has_table(table)
            wanted = columns_for(database, work, exists=found)
            if found:
                record = reshape.alter_table(database, table, work if held else _adopting(work), wanted, old)
                record = self._with_unfilled(table, work, old, record) if held else record
            else:
                record = reshape.create_table(database, table, work, wanted)
                self._state.forget_loads(table)
        if work.query is not None and not found:
            query_columns.verify_own_reads(database, work.query, table)
        self._finish(table, work, inherited, replace(record, version=old.version))

    def _with_unfilled(
        self, table: TableName, work: operations.EnsureTable, old: RelationRecord, new: RelationRecord
    ) -> RelationRecord:
        """Note the columns that only the next run will fill, so that no later release builds on their NULLs."""
        if not work.keeps_rows or work.relation.accumulates or not old.columns:
            return new
        last_run, fold = self._state.last_run(table), self._database.fold
        since = last_run.id if last_run else ""
        filled = set(map(fold, names_of(old.columns))) - set(
            map(fold, old.unfilled if old.unfilled_since == since else ())
        )
        lacking = (name for name in names_of(new.columns) if fold(work.column_renames.get(name, name)) not in filled)
        unfilled = (*lacking, *names_of(new.outdated))
        return replace(new, unfilled=unfilled, unfilled_since=since) if unfilled else new

    def _switch(self, switch: Switch) -> None:
        work, database = switch.work, self._database
        table = database.resolve(work.relation.table)
        held, old = self._take_name(table, work.previous) if work.shape else ("table", self._record_of(table))
        with self._clearing(table, "view", held) as inherited:
            if self._has_table(table):
                record = switch.replace(table, work.shape and (work.shape if held else _adopting(work.shape)), old)
            else:
                record = switch.create(table)
        self._records[work.staged] = RelationRecord()
        if work.keep_as:
            self._records[work.keep_as] = RelationRecord(old.own_columns)
        self._finish(table, work, inherited, replace(record, version=old.version))

    def _has_table(self, table: TableName) -> bool:
        if (found := self._database.kind(table)) == "view":
            raise table_schema.target_exists(table, "it is a view")
        return bool(found)

    def _record_of(self, table: TableName) -> RelationRecord:
        return self._claimed.get(self._database.identity(table)) or self._state.record_of(table)

    def _ensure_view(self, work: operations.EnsureView) -> None:
        database = self._database
        view = database.resolve(work.relation.table)
        held, record = self._take_name(view, work.previous)
        if held == "table" and work.previous and work.previous.accumulates:
            table_schema.check_replacement(work, database.columns(view), database.fold)
        with self._clearing(view, "table", held) as inherited:
            found = database.kind(view)
            if found == "table":
                raise table_schema.target_exists(view, "it is a table")
            with as_invalid_sql():
                wanted = database.describe(work.query)
            table_schema.require_masked(work.masked_columns, names_of(wanted))
            if found and not held:
                actual = database.columns(view)
                table_schema.check_adoption(
                    view, actual, wanted, query_columns.naming_rules_for(database, wanted, actual)
                )
            if not (found and record.columns == wanted and is_unchanged(database, view, record, work.query)):
                record = replace(put_view(database, view, work.query, wanted), version=record.version)
        if work.run:
            self._state.put_run(view, work.run, with_ddl=True)
        self._finish(view, work, inherited, record)

    def _load_rows(self, work: operations.LoadRows) -> None:
        from reconciler.engines.base.data_file import read_rows  # which loads Arrow

        database = self._database
        table = query_columns.require_table(database, work.table)
        record = self._record_of(table)
        shape = database.shape(table)
        without_default = {database.fold(column.name) for column in record.columns if column.default is None}
        optional = [name for name in shape.names if database.fold(name) not in without_default]
        rows = read_rows(work, with_constraints(shape, record.waiting), database.dialect, optional)
        if rows.undeclared:
            database.tell(f"warning: {table} does not declare {', '.join(rows.undeclared)}, which {work.file} has.")
        refuse_cascades(database, table)
        try:
            database.replace_rows(table, rows.columns, rows.values)
        except operations.WorkFailed as failure:
            raise rows.explain(failure) from None
        if record.waiting:
            refuse_if_broken(table, add_constraints(database, table, shape, record.waiting))
            self._claim(table, replace(record, waiting=Constraints()))

    def _drop(self, relation: Relation) -> None:
        if table := self._locate(relation):
            self._database.change_grants(table, wanted_grants(relation), set())
            self._database.drop(table, _kind(relation))
            self._give_up(table)

    def _take_name(self, table: TableName, previous: Relation | None) -> tuple[RelationKind | None, RelationRecord]:
        """Rename the object's old relation to `table`. Return its kind and its record, if the database still has it."""
        database = self._database
        identity = database.identity(table)
        if (occupant := self._leaving.pop(identity, None)) and self._locate(occupant):
            aside = self._set_aside[identity] = table._replace(name=unique_name())
            database.move(table, aside, _kind(occupant))
            self._state.move_loads(table, aside)
        if not previous:
            return None, RelationRecord()
        if self._leaving.pop(database.identity(previous.table), None):
            self._give_up(previous.table)
        if not (source := self._locate(previous)):
            return None, RelationRecord()
        if database.identity(source) != identity:
            if database.kind(table):
                raise table_schema.target_exists(table, f"{previous.table} is to be renamed to it")
            database.move(source, table, _kind(previous))
            self._state.move_loads(source, table)
        return _kind(previous), self._old_records[database.identity(previous.table)]

    def _locate(self, relation: Relation) -> TableName | None:
        """Return where a relation is now. One of another kind, or one that this batch has created, does not count."""
        identity = self._database.identity(relation.table)
        if identity in self._set_aside:
            return self._set_aside[identity]
        table = self._database.resolve(relation.table)
        return table if identity not in self._claimed and self._database.kind(table) == _kind(relation) else None

    @contextmanager
    def _clearing(self, table: TableName, unwanted: RelationKind, held: str | None) -> Iterator[set[Grant]]:
        """Drop the old relation if it is of the `unwanted` kind, and yield the grants that its successor inherits."""
        if held != unwanted:
            yield set()
            return
        grants = self._database.grants(table)
        with self._database.replacing(table):
            self._database.drop(table, unwanted)
            yield grants

    def _give_up(self, table: TableName) -> None:
        if self._database.identity(table) not in self._claimed:
            # The version stays, so that a run from an older ledger does not bring the relation back.
            self._records[self._database.identity(table)] = RelationRecord(version=self._version)

    def _claim(self, table: TableName, record: RelationRecord) -> None:
        identity = self._database.identity(table)
        self._claimed[identity] = self._records[identity] = replace(record, version=self._version or record.version)

    def _finish(self, table: TableName, work: _Ensure, inherited: set[Grant], record: RelationRecord) -> None:
        wanted = wanted_grants(work.relation)
        withdrawn = wanted_grants(work.previous) - wanted if work.previous else set()
        self._database.change_grants(table, withdrawn, (inherited - withdrawn) | wanted)
        self._claim(table, record)
        shape = work.shape if isinstance(work, operations.SwitchTable) else work
        renames = shape.column_renames if isinstance(shape, operations.EnsureTable) else {}
        if (described := DescribedRelation(work.relation, work.previous, renames)).has_descriptions:
            self._described[table] = self._position, described


def _adopting(work: operations.EnsureTable) -> operations.EnsureTable:
    return replace(work, previous=None, column_renames={})


def _kind(relation: Relation) -> RelationKind:
    return "view" if relation.is_view else "table"


def wanted_grants(relation: Relation) -> set[Grant]:
    for privilege in relation.privileges:
        if privilege.upper() not in _PRIVILEGES:
            known = ", ".join(_PRIVILEGES).lower()
            raise operations.WorkFailed(
                "unknown-privilege", f"`{privilege}` is no privilege. Use one of {known}.", "conditions"
            )
    return {(privilege.upper(), role) for privilege, roles in relation.privileges.items() for role in roles}
