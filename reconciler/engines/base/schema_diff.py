"""Compares a table with its definition, and gives the changes between them or refuses. It touches no database.

A change takes two steps. `diff_columns` gets the columns right, and keeps only the constraints that the rows are sure
to meet. `diff_constraints` adds the others, once the rows have been checked against them.
"""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from reconciler.engines.base.table_schema import Constraints, Fold, SchemaChange, StoredIndex, TableSchema, names_of
from reconciler.model.operations import EnsureTable, EnsureView, WorkFailed
from reconciler.model.tables import ColumnSpec, Index, Relation, TableName
from reconciler.sql.dialects.types import widens


class NamingRules(Struct, frozen=True):
    """How one database reads names and types."""

    dialect: str
    fold: Fold
    types: Mapping[str, str]  # a type as it is declared -> as the database reports it


def match_columns(names: Iterable[str], columns: Sequence[str], fold: Fold, table: TableName) -> tuple[str, ...]:
    """Return each name as `columns` spells it. A name that is not among them is an error."""
    known = {fold(name): name for name in columns}
    if unknown := [name for name in names if fold(name) not in known]:
        message = f"{table} has no column {', '.join(unknown)}. Its columns are {', '.join(columns)}."
        raise WorkFailed("missing-column", message, "conditions")
    return tuple(known[fold(name)] for name in names)


def constraints_of(relation: Relation, columns: Sequence[ColumnSpec], fold: Fold) -> Constraints:
    names = names_of(columns)
    key = match_columns(relation.primary_key, names, fold, relation.table)
    indexes = (
        Index(match_columns(index.columns, names, fold, relation.table), index.unique) for index in relation.indexes
    )
    not_null = tuple(column.name for column in columns if not column.nullable or column.name in key)
    return Constraints(not_null, key, tuple(dict.fromkeys(indexes)))


def column_differences(actual: Sequence[ColumnSpec], wanted: Sequence[ColumnSpec], rules: NamingRules) -> list[str]:
    """Describe each wanted column that is missing or has another type."""
    types = {rules.fold(column.name): column.type for column in actual}
    found = []
    for column in wanted:
        type = types.get(rules.fold(column.name))
        if type is None:
            found.append(f"it has no column {column.name}")
        elif type != rules.types[column.type]:
            found.append(f"its column {column.name} is {type}, not {column.type}")
    return found


def check_adoption(
    table: TableName, actual: Sequence[ColumnSpec], wanted: Sequence[ColumnSpec], rules: NamingRules
) -> None:
    """Refuse to take over an existing table whose columns differ from the definition's."""
    names = {rules.fold(column.name) for column in wanted}
    extra = [f"it has an extra column {name}" for name in names_of(actual) if rules.fold(name) not in names]
    if differences := column_differences(actual, wanted, rules) + extra:
        raise target_exists(table, "; ".join(differences))


def target_exists(table: TableName, why: str) -> WorkFailed:
    return WorkFailed(
        "target-exists",
        f"{table} already exists and cannot be taken over: {why}. "
        "Make the definition match it, choose another name, or move it out of the way by hand.",
    )


def check_replacement(work: EnsureView, actual: Sequence[ColumnSpec], fold: Fold) -> None:
    """Refuse to put a view in the place of an accumulating table, unless every column may be lost."""
    allowed = set(map(fold, work.may_lose))
    if lost := [name for name in names_of(actual) if fold(name) not in allowed]:
        raise _data_loss(work.relation.table, ["a view would replace the table and its rows"], lost)


def diff_columns(
    work: EnsureTable,
    actual: TableSchema,
    wanted: Sequence[ColumnSpec],
    published: Sequence[ColumnSpec],
    rules: NamingRules,
) -> SchemaChange:
    """Return the change to a table's columns. Columns of `actual` that were never `published` were added by hand."""
    fold = rules.fold
    old = {column.name: column for column in actual.columns}
    ours = {fold(column.name): column for column in published}
    may_lose = set(map(fold, work.may_lose))
    guarded = work.previous is not None and work.previous.accumulates
    sources = _sources(actual.names, names_of(wanted), work.column_renames, fold)
    required = constraints_of(work.relation, wanted, fold)

    columns, lossy, losses = [], set(), {}
    for column in wanted:
        if column.name not in sources:
            columns.append(replace(column, nullable=True))
            continue
        source = old[sources[column.name]]
        retyped = source.type != rules.types[column.type]
        if retyped and not (guarded and widens(source.type, rules.types[column.type], rules.dialect)):
            lossy.add(column.name)
            if guarded and not {fold(column.name), fold(source.name)} & may_lose:
                losses[column.name] = f"{column.name} would narrow from {source.type} to {column.type}"
        last = ours.get(fold(source.name), ColumnSpec(source.name, source.type))
        stays_required = column.name not in lossy and (column.name in required.not_null or last.nullable)
        same_default = column.name not in lossy and column.default == last.default and source.default is not None
        columns.append(
            ColumnSpec(
                column.name,
                column.type if retyped else source.type,
                nullable=source.nullable or not stays_required,
                default=source.default if same_default else column.default,
            )
        )

    taken = {fold(column.name) for column in wanted}
    for name in [name for name in actual.names if name not in sources.values()]:
        if not guarded or fold(name) in may_lose:
            continue
        if fold(name) in ours or fold(name) in taken:
            losses[name] = f"{name} would be dropped"
        else:
            columns.append(old[name])
            sources[name] = name
    if losses:
        raise _data_loss(work.relation.table, losses.values(), losses)

    new_names = {source: name for name, source in sources.items()}
    key_is_ours = work.previous is not None and bool(work.previous.primary_key)
    key = _surviving_key(actual.primary_key, new_names, lossy, required.primary_key, key_is_ours)
    after = TableSchema(
        tuple(replace(column, nullable=False) if column.name in key else column for column in columns),
        key,
        tuple(_surviving_indexes(actual.indexes, new_names, lossy, required.indexes)),
    )
    return SchemaChange(actual, after, sources, frozenset(lossy))


def missing_constraints(shape: TableSchema, required: Constraints) -> Constraints:
    """Return those of the required constraints that the table does not have yet."""
    nullable = {column.name for column in shape.columns if column.nullable}
    return Constraints(
        tuple(name for name in required.not_null if name in nullable),
        () if required.primary_key == shape.primary_key else required.primary_key,
        tuple(index for index in required.indexes if not any(stored.serves(index) for stored in shape.indexes)),
    )


def diff_constraints(shape: TableSchema, constraints: Constraints, index_prefix: str) -> SchemaChange:
    """Return the change that adds these constraints."""
    columns = (replace(old, nullable=False) if old.name in constraints.not_null else old for old in shape.columns)
    indexes = (
        StoredIndex(f"{index_prefix}_{number}", index.columns, index.unique)
        for number, index in enumerate(constraints.indexes)
    )
    after = TableSchema(tuple(columns), constraints.primary_key or shape.primary_key, (*shape.indexes, *indexes))
    return SchemaChange(shape, after, {name: name for name in shape.names})


def _sources(actual: Sequence[str], wanted: Sequence[str], renames: Mapping[str, str], fold: Fold) -> dict[str, str]:
    """Map each wanted column to the existing column whose values it takes."""
    unclaimed = {fold(name): name for name in actual}
    former = {fold(new): fold(old) for new, old in renames.items()}
    sources = {}
    for name in wanted:
        if fold(name) in former and former[fold(name)] in unclaimed:
            sources[name] = unclaimed.pop(former[fold(name)])
    for name in wanted:
        if name not in sources and fold(name) in unclaimed:
            sources[name] = unclaimed.pop(fold(name))
    return sources


def _surviving_key(
    key: Sequence[str], new_names: Mapping[str, str], lossy: set[str], wanted: tuple[str, ...], is_ours: bool
) -> tuple[str, ...]:
    renamed = tuple(new_names[name] for name in key if name in new_names)
    intact = len(renamed) == len(key) and lossy.isdisjoint(renamed)
    made_by_hand = not wanted and not is_ours
    return renamed if intact and (renamed == wanted or made_by_hand) else ()


def _surviving_indexes(
    indexes: Iterable[StoredIndex], new_names: Mapping[str, str], lossy: set[str], wanted: Sequence[Index]
) -> Iterable[StoredIndex]:
    for index in indexes:
        if all(name in new_names for name in index.columns):
            renamed = replace(index, columns=tuple(new_names[name] for name in index.columns))
            if not index.ours or (any(map(renamed.serves, wanted)) and lossy.isdisjoint(renamed.columns)):
                yield renamed


def _data_loss(table: TableName, losses: Iterable[str], columns: Iterable[str]) -> WorkFailed:
    return WorkFailed(
        "data-loss",
        f"{table} holds rows that a run cannot rebuild, and {'; '.join(losses)}. "
        f"If that is meant, add `allow_data_loss: [{', '.join(columns)}]` to the same change.",
    )
