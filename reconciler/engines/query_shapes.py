"""The columns that a table must have, for the rows of today's query and for those of any later run."""

from collections.abc import Sequence

from msgspec.structs import replace

from reconciler.engines.database import Database
from reconciler.engines.own_target import reads, shape_from, without_target
from reconciler.language.sql import type_family
from reconciler.model.tables import ColumnSpec
from reconciler.model.work import EnsureTable


def columns_for(database: Database, work: EnsureTable, *, exists: bool) -> tuple[ColumnSpec, ...]:
    table, columns = database.resolve(work.relation.table), work.columns
    if work.query is not None:
        columns = shape_from(database, work.query, table, exists)
    fractional = set[str]()
    for query in work.queries_with_fractions:
        can_bind = exists or not reads(database, query, table)
        # The database refuses a fraction where only a whole number will do, as in `round(x, ${digits})`.
        other = database.describe_if_valid(query if can_bind else without_target(database, query, table))
        fractional |= _retyped_numbers(database, columns, other or ())
    exact, primary = (set(map(database.fold, names)) for names in (work.exact_columns, work.relation.primary_key))

    def fitted(column: ColumnSpec) -> ColumnSpec:
        name = database.fold(column.name)
        if column.name in fractional:
            return replace(column, type=database.fraction_type)
        return database.as_key(column, name in primary) if name in exact else column

    return tuple(map(fitted, columns))


def _retyped_numbers(database: Database, columns: Sequence[ColumnSpec], other: Sequence[ColumnSpec]) -> set[str]:
    """The exact numbers that have another type in `other`. A float holds any fraction already."""
    return {
        column.name
        for column, retyped in zip(columns, other, strict=False)
        if column.type != retyped.type
        and type_family(column.type, database.dialect) == type_family(retyped.type, database.dialect) == "number"
        and not column.type.lower().startswith(("real", "float", "double"))
    }
