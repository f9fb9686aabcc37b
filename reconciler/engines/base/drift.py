"""Finds what was changed by hand since publishing, and repairs it where that loses no data."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from reconciler.engines.base.constraints import add_constraints, broken_by_rows
from reconciler.engines.base.database import Database
from reconciler.engines.base.ddl_batch import wanted_grants
from reconciler.engines.base.introspection import as_stored, view_query
from reconciler.engines.base.query_columns import columns_for, naming_rules_for
from reconciler.engines.base.staging import unpublished_columns
from reconciler.engines.base.state_tables import RelationRecord, StateTables
from reconciler.engines.base.table_schema import (
    Constraints,
    constraints_of,
    diff_columns,
    missing_constraints,
    names_of,
)
from reconciler.model.operations import DatabaseOperation, EnsureTable, EnsureView, VerifyTable, WorkFailed
from reconciler.model.results import Drift
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.sql.dialects.types import widens


def drift_of(database: Database, state: StateTables, work: DatabaseOperation) -> list[Drift]:
    """Compare the database with what one operation left there when it was published."""
    if isinstance(work, VerifyTable):
        return [replace(drift, repairable=False) for drift in _of_external(database, work)]
    if not isinstance(work, EnsureTable | EnsureView):
        return []
    table, kind = database.resolve(work.relation.table), "view" if work.relation.is_view else "table"
    found = database.kind(table)
    if found is None:
        return [Drift(table, "missing-table", f"the {kind} is gone", True)]
    if found != kind:
        return [Drift(table, "wrong-kind", f"a {found} stands where the {kind} was", False)]
    record = state.record_of(table) if state.is_set_up() else RelationRecord()
    if isinstance(work, EnsureView):
        drifts = list(_of_view(database, table, record, work))
    else:
        record = replace(record, columns=(*record.columns, *_followed_columns(database, table, work, record)))
        drifts = [*_of_table(database, table, work, record), *_of_sources(database, table, work, record.columns)]
    return [*drifts, *_of_grants(database, table, work)]


def _followed_columns(
    database: Database, table: TableName, work: EnsureTable, record: RelationRecord
) -> list[ColumnSpec]:
    """Return the source's new columns that the table has too. A Stream adds them with no publish."""
    new = unpublished_columns(database, names_of(work.columns), record.columns) if record.columns else []
    missing = unpublished_columns(database, new, database.columns(table)) if new else []
    return [column for column in work.columns if column.name in new and column.name not in missing]


def repair_table(database: Database, state: StateTables, work: EnsureTable) -> None:
    """Restore a table's columns, constraints and grants. Columns added or widened by hand stay, as they hold data."""
    table = database.resolve(work.relation.table)
    record, actual = state.record_of(table), database.shape(table)
    published = list({column.name: column for column in (*record.columns, *record.outdated)}.values()) or work.columns
    stuck = {drift.column for drift in _of_columns(database, table, published, actual.columns) if not drift.repairable}
    types = {database.fold(column.name): column.type for column in actual.columns}
    wanted = [replace(c, type=types[database.fold(c.name)]) if c.name in stuck else c for c in published]
    guarded = replace(work, previous=replace(work.relation, accumulates=True))
    change = diff_columns(guarded, actual, wanted, published, naming_rules_for(database, wanted, actual.columns))
    if change.changes_anything:
        database.alter(table, change)
    add_constraints(database, table, change.after, constraints_of(work.relation, wanted, database.fold))
    database.change_grants(table, set(), wanted_grants(work.relation))


def _of_external(database: Database, work: VerifyTable) -> list[Drift]:
    table = database.resolve(work.table)
    if not database.kind(table):
        return [Drift(table, "missing-table", "the table is gone", False)]
    return list(_of_columns(database, table, work.columns, database.columns(table)))


def _of_sources(
    database: Database, table: TableName, work: EnsureTable, published: Sequence[ColumnSpec]
) -> Iterator[Drift]:
    """Yield how the columns that a table's sources give today differ from those that it was published with."""
    try:
        with database.transaction(keep=False):
            # The type that a numeric parameter widens a column to is no change of its source.
            given = columns_for(database, replace(work, queries_with_fractions=(), masked_columns=()), exists=True)
            stored = naming_rules_for(database, [*given, *published], ()).types
    except WorkFailed as failure:
        if failure.code != "invalid-sql":
            raise
        return  # a source has lost a table or a column, which is that source's own drift
    yield from _new_source_columns(database, table, given, published)
    types = {database.fold(column.name): stored[column.type] for column in published}
    for column in given:
        was, now = types.get(database.fold(column.name)), stored[column.type]
        if was and now != was and not widens(now, was, database.dialect):
            message = f"column {column.name} is {was}, and its source now gives {now}"
            yield Drift(table, "changed-source-type", message, False, column.name)


def _new_source_columns(
    database: Database, table: TableName, given: Sequence[ColumnSpec], published: Sequence[ColumnSpec]
) -> list[Drift]:
    new = unpublished_columns(database, names_of(given), published) if published else []
    return [Drift(table, "new-source-column", f"a source has gained the column {name}", False, name) for name in new]


def _of_table(database: Database, table: TableName, work: EnsureTable, record: RelationRecord) -> Iterator[Drift]:
    published, actual = record.columns or work.columns, database.shape(table)
    if not published:
        return
    outdated = names_of(record.outdated)  # they change with the next run
    yield from (each for each in _of_columns(database, table, published, actual.columns) if each.column not in outdated)
    spelled = {database.fold(name): name for name in actual.names}
    columns = [replace(column, name=spelled.get(database.fold(column.name), column.name)) for column in published]
    missing = missing_constraints(actual, constraints_of(work.relation, columns, database.fold))
    waiting = _each(record.waiting)
    for words, one in _each(missing).items():
        named = {*one.not_null, *one.primary_key, *(name for index in one.indexes for name in index.columns)}
        if words not in waiting and named <= set(actual.names):
            yield Drift(table, "missing-constraint", f"{words} is gone", not broken_by_rows(database, table, one))


def _each(constraints: Constraints) -> dict[str, Constraints]:
    each = {f"NOT NULL on {name}": Constraints(not_null=(name,)) for name in constraints.not_null}
    if key := constraints.primary_key:
        each[f"the primary key ({', '.join(key)})"] = Constraints(primary_key=key)
    return each | {f"the index on ({', '.join(i.columns)})": Constraints(indexes=(i,)) for i in constraints.indexes}


def _of_columns(
    database: Database, table: TableName, published: Sequence[ColumnSpec], actual: Sequence[ColumnSpec]
) -> Iterator[Drift]:
    stored = naming_rules_for(database, published, actual).types
    found = {database.fold(column.name): column for column in actual}
    for column in published:
        name, wanted, now = column.name, stored[column.type], found.pop(database.fold(column.name), None)
        if now is None:
            yield Drift(table, "missing-column", f"column {name} is gone", True, name)
        elif now.type != wanted:
            fits = widens(now.type, wanted, database.dialect)
            yield Drift(table, "changed-type", f"column {name} is {now.type}, not {wanted}", fits, name)
    for column in found.values():
        yield Drift(table, "extra-column", f"column {column.name} was added by hand", False, column.name)


def _of_view(database: Database, view: TableName, record: RelationRecord, work: EnsureView) -> Iterator[Drift]:
    query = record.query or work.query
    try:
        wanted = as_stored(database, query)
        new_columns = _new_source_columns(database, view, database.describe(query), record.columns)
    except WorkFailed as failure:
        if failure.code != "database-error":
            raise
        yield Drift(view, "changed-view", f"its query no longer works: {failure.message.splitlines()[0]}", False)
        return
    yield from new_columns  # with those, the same query would be stored in another way
    if not new_columns and wanted != view_query(database, view):
        yield Drift(view, "changed-view", "the view has another query than the published one", True)


def _of_grants(database: Database, table: TableName, work: EnsureTable | EnsureView) -> Iterator[Drift]:
    wanted = wanted_grants(work.relation) if database.capabilities.roles else set()
    for privilege, role in sorted(wanted - database.grants(table) if wanted else ()):
        yield Drift(table, "missing-privilege", f"{role} no longer has {privilege}", True)
