"""Carries out one batch of DDL operations, inside a database's DDL transaction."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import assert_never

from msgspec.structs import replace

from reconciler.engines.base import query_columns, table_schema
from reconciler.engines.base.constraints import add_constraints, refuse_cascades, refuse_if_broken, with_constraints
from reconciler.engines.base.database import Database, Grant, RelationKind, as_invalid_sql, unique_name
from reconciler.engines.base.materializations.view import is_unchanged, put_view
from reconciler.engines.base.query_columns import columns_for
from reconciler.engines.base.state_tables import RelationRecord, StateTables
from reconciler.engines.base.table_schema import Constraints, TableSchema
from reconciler.model import operations
from reconciler.model.tables import ColumnSpec, Relation, TableName

_Ensure = operations.EnsureTable | operations.EnsureView
_PRIVILEGES = ("SELECT", "INSERT", "UPDATE", "DELETE", "TRUNCATE", "REFERENCES", "TRIGGER", "ALL")


class DdlBatch:
    def __init__(self, database: Database, state: StateTables, work: Sequence[operations.DatabaseOperation]) -> None:
        self._database = database
        self._state = state
        self._work = work
        identity = database.identity
        held = [(one.previous, one.relation) for one in work if isinstance(one, _Ensure) and one.previous]
        # These are keyed by identity. `leaving` has the names that work still to come will give up.
        self._leaving = {identity(old.table): old for old, new in held if identity(old.table) != identity(new.table)}
        self._set_aside: dict[TableName, TableName] = {}  # where those went when the name was needed sooner
        self._old_records = {identity(old.table): state.record_of(old.table) for old, _ in held}
        self._claimed: dict[TableName, RelationRecord] = {}  # names that work already done has taken

    def carry_out(self) -> None:
        for position, work in enumerate(self._work):
            try:
                self._do(work)
            except operations.WorkFailed as failure:
                failure.position = position
                raise

    def _do(self, work: operations.DatabaseOperation) -> None:
        match work:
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
            case operations.VerifyScript():
                query_columns.verify_script(self._database, work)
            case _:
                assert_never(work)

    def _ensure_table(self, work: operations.EnsureTable) -> None:
        database = self._database
        table = database.resolve(work.relation.table)
        held, record = self._take_name(table, work.previous)
        with self._clearing(table, "view", held) as inherited:
            found = database.kind(table)
            if found == "view":
                raise table_schema.target_exists(table, "it is a view")
            wanted = columns_for(database, work, exists=bool(found))
            required = table_schema.constraints_of(work.relation, wanted, database.fold)
            if found:
                own_work = work if held else replace(work, previous=None, column_renames={})
                waiting = self._alter(table, own_work, wanted, required, record)
            else:
                database.create_table(table, with_constraints(TableSchema(wanted), required))
                self._state.forget_loads(table)
                waiting = Constraints()
        if work.query is not None and not found:
            query_columns.verify_own_reads(database, work.query, table)
        published = tuple(replace(column, nullable=column.name not in required.not_null) for column in wanted)
        self._finish(table, work, inherited, RelationRecord(published, waiting))

    def _alter(
        self,
        table: TableName,
        work: operations.EnsureTable,
        wanted: Sequence[ColumnSpec],
        required: Constraints,
        record: RelationRecord,
    ) -> Constraints:
        """Alter an existing table, and return the constraints that its rows break, which wait for the next run."""
        database = self._database
        actual = database.shape(table)
        rules = query_columns.naming_rules_for(database, wanted, actual.columns)
        if work.previous is None:
            table_schema.check_adoption(table, actual.columns, wanted, rules)
        change = table_schema.diff_columns(work, actual, wanted, record.columns, rules)
        if change.changes_anything:
            database.alter(table, change)
        database.apply_collations(table, wanted)
        broken = add_constraints(database, table, change.after, required)
        if work.relation.accumulates:
            refuse_if_broken(table, broken)
        return broken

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
            if found and not held:
                actual = database.columns(view)
                table_schema.check_adoption(
                    view, actual, wanted, query_columns.naming_rules_for(database, wanted, actual)
                )
            if not (found and record.columns == wanted and is_unchanged(database, view, record, work.query)):
                record = put_view(database, view, work.query, wanted)
        self._finish(view, work, inherited, record)

    def _load_rows(self, work: operations.LoadRows) -> None:
        from reconciler.engines.base.data_file import read_rows  # which loads Arrow

        database = self._database
        table = query_columns.require_table(database, work.table)
        record = self._claimed.get(database.identity(table)) or self._state.record_of(table)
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
    def _clearing(self, table: TableName, unwanted: RelationKind, held: RelationKind | None) -> Iterator[set[Grant]]:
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
            self._state.put_record(table, RelationRecord())

    def _claim(self, table: TableName, record: RelationRecord) -> None:
        self._claimed[self._database.identity(table)] = record
        self._state.put_record(table, record)

    def _finish(self, table: TableName, work: _Ensure, inherited: set[Grant], record: RelationRecord) -> None:
        wanted = wanted_grants(work.relation)
        withdrawn = wanted_grants(work.previous) - wanted if work.previous else set()
        self._database.change_grants(table, withdrawn, (inherited - withdrawn) | wanted)
        self._claim(table, record)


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
