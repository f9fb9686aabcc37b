"""Adding constraints to a table that has rows."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from reconciler.engines.base.database import Database, LockTimeout, unique_name
from reconciler.engines.base.schema_diff import diff_constraints, missing_constraints
from reconciler.engines.base.state_tables import StateTables
from reconciler.engines.base.table_schema import Constraints, TableSchema
from reconciler.model.operations import WorkFailed
from reconciler.model.tables import TableName


def with_constraints(shape: TableSchema, constraints: Constraints) -> TableSchema:
    return diff_constraints(shape, constraints, unique_name()).after


def add_constraints(database: Database, table: TableName, shape: TableSchema, required: Constraints) -> Constraints:
    """Add the required constraints that the rows meet, and return those that they break."""
    missing = missing_constraints(shape, required)
    broken = broken_by_rows(database, table, missing)
    possible = Constraints(
        tuple(name for name in missing.not_null if name not in broken.not_null),
        () if broken.primary_key else missing.primary_key,
        tuple(index for index in missing.indexes if index not in broken.indexes),
    )
    if possible:
        database.alter(table, diff_constraints(shape, possible, unique_name()))
    return broken


def broken_by_rows(database: Database, table: TableName, constraints: Constraints) -> Constraints:
    def has_null(name: str) -> bool:
        return bool(
            database.select(f"SELECT 1 FROM {database.table(table)} WHERE {database.name(name)} IS NULL LIMIT 1")
        )

    def has_repeats(names: Sequence[str]) -> bool:
        known = " AND ".join(f"{database.name(name)} IS NOT NULL" for name in names)
        grouped = f"GROUP BY {database.names(names)} HAVING count(*) > 1"
        return bool(database.select(f"SELECT 1 FROM {database.table(table)} WHERE {known} {grouped} LIMIT 1"))

    key = constraints.primary_key
    return Constraints(
        tuple(filter(has_null, constraints.not_null)),
        key if key and (any(map(has_null, key)) or has_repeats(key)) else (),
        tuple(index for index in constraints.indexes if index.unique and has_repeats(index.columns)),
    )


def refuse_if_broken(table: TableName, broken: Constraints) -> None:
    faults = [f"{name} holds NULL" for name in broken.not_null]
    if broken.primary_key:
        faults.append(f"the primary key ({', '.join(broken.primary_key)}) is repeated or NULL")
    faults += [f"the unique index ({', '.join(index.columns)}) has repeated values" for index in broken.indexes]
    if faults:
        raise WorkFailed(
            "constraint",
            f"The rows of {table} break its definition: {'; '.join(faults)}. "
            "Correct the rows, give a new column a default, or relax the definition.",
        )


def add_deferred_constraints(database: Database, state: StateTables, table: TableName) -> None:
    """Add the constraints that old rows had broken. If readers hold the table, they wait for the next run."""
    with suppress(LockTimeout), database.ddl_transaction():
        record = state.record_of(table)
        broken = add_constraints(database, table, database.shape(table), record.waiting)
        state.put_record(table, replace(record, waiting=broken))
