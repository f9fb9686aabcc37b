"""The schema of a real table, and the changes that make it match its definition without losing data."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from reconciler.model.operations import EnsureTable, EnsureView, WorkFailed
from reconciler.model.tables import ColumnSpec, Index, Relation, TableLayout, TableName
from reconciler.sql.dialects.types import widens

Fold = Callable[[str], str]  # two names are the same where they fold to the same text

OWN_PREFIX = "reconcile_"  # of the indexes that the reconciler makes, the only ones that it may take away


class StoredIndex(Struct, frozen=True):
    name: str
    columns: tuple[str, ...]  # for an index on expressions, every column that they use
    unique: bool = False
    plain: bool = True  # on whole columns and all rows

    @property
    def ours(self) -> bool:
        return self.name.startswith(OWN_PREFIX)

    def serves(self, index: Index) -> bool:
        return self.plain and (self.columns, self.unique) == (index.columns, index.unique)


class TableSchema(Struct, frozen=True):
    columns: tuple[ColumnSpec, ...]
    primary_key: tuple[str, ...] = ()
    indexes: tuple[StoredIndex, ...] = ()
    layout: TableLayout = TableLayout()  # as it was last published

    @property
    def names(self) -> tuple[str, ...]:
        return names_of(self.columns)


class Constraints(Struct, frozen=True, omit_defaults=True):
    """The constraints that are added once a table's columns are right. Existing rows may break any of them."""

    not_null: tuple[str, ...] = ()
    primary_key: tuple[str, ...] = ()
    indexes: tuple[Index, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.not_null or self.primary_key or self.indexes)


class SchemaChange(Struct, frozen=True):
    """A change from one schema of a table to another."""

    before: TableSchema
    after: TableSchema
    sources: dict[str, str]  # a column of `after` -> the column of `before` whose values it takes
    lossy: frozenset[str] = frozenset()  # columns of `after` in which a value that does not convert becomes NULL

    @property
    def changes_anything(self) -> bool:
        return self.before != self.after or self.sources != {name: name for name in self.before.names}

    @property
    def kept(self) -> list[tuple[ColumnSpec, ColumnSpec]]:
        old = {column.name: column for column in self.before.columns}
        return [(old[self.sources[new.name]], new) for new in self.after.columns if new.name in self.sources]

    @property
    def renamed(self) -> dict[str, str]:
        """Each renamed column's new name, by its old one."""
        return {old: new for new, old in self.sources.items() if old != new}

    @property
    def added(self) -> list[ColumnSpec]:
        return [column for column in self.after.columns if column.name not in self.sources]

    @property
    def dropped(self) -> list[str]:
        kept = set(self.sources.values())
        return [name for name in self.before.names if name not in kept]

    @property
    def changes_key(self) -> bool:
        return tuple(self.sources.get(name) for name in self.after.primary_key) != self.before.primary_key

    @property
    def added_indexes(self) -> list[StoredIndex]:
        return _only_in(self.after, self.before)

    @property
    def dropped_indexes(self) -> list[StoredIndex]:
        return _only_in(self.before, self.after)

    @property
    def out_of_place(self) -> tuple[ColumnSpec, ...]:
        """The columns that must be moved: all from the first that renaming, dropping and appending leave misplaced."""
        new_names = {old: new for new, old in self.sources.items()}
        order = [new_names[name] for name in self.before.names if name in new_names] + list(names_of(self.added))
        remaining = iter(order)
        in_place = 0
        while in_place < len(order) and self.after.columns[in_place].name in remaining:
            in_place += 1
        return self.after.columns[in_place:]


def names_of(columns: Iterable[ColumnSpec]) -> tuple[str, ...]:
    return tuple(column.name for column in columns)


def _only_in(shape: TableSchema, other: TableSchema) -> list[StoredIndex]:
    names = {index.name for index in other.indexes}
    return [index for index in shape.indexes if index.name not in names]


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


def require_masked(masked: Iterable[str], columns: Sequence[str]) -> None:
    """Refuse a mask on a column that the rows lack. After a typo or a rename, their values would go unmasked."""
    if unknown := sorted(set(masked).difference(map(str.lower, columns))):
        message = f"`columns` masks {', '.join(unknown)}, and the rows have only {', '.join(columns)}."
        raise WorkFailed("missing-column", f"{message} Put the mask on the column that holds the values.", "conditions")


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
        is_by_hand = fold(name) not in ours and fold(name) not in taken and bool(guarded or ours)
        if is_by_hand and fold(name) not in may_lose:
            columns.append(old[name])
            sources[name] = name
        elif guarded and fold(name) not in may_lose:
            losses[name] = f"{name} would be dropped"
    if losses:
        raise _data_loss(work.relation.table, losses.values(), losses)

    new_names = {source: name for name, source in sources.items()}
    key_is_ours = work.previous is not None and bool(work.previous.primary_key)
    key = _surviving_key(actual.primary_key, new_names, lossy, required.primary_key, key_is_ours)
    after = TableSchema(
        tuple(replace(column, nullable=False) if column.name in key else column for column in columns),
        key,
        tuple(_surviving_indexes(actual.indexes, new_names, lossy, required.indexes)),
        work.relation.layout,
    )
    return SchemaChange(actual, after, sources, frozenset(lossy))


def without_losses(
    change: SchemaChange, wanted: Sequence[ColumnSpec], rules: NamingRules
) -> tuple[list[ColumnSpec], list[ColumnSpec]]:
    """Return the columns nearest to `wanted` that lose no value, and the outdated ones among them."""
    narrowed = {
        new.name: replace(old, name=new.name)
        for old, new in change.kept
        if new.name in change.lossy and not widens(old.type, rules.types[new.type], rules.dialect)
    }
    taken = set(map(rules.fold, change.after.names))
    dropped = [
        replace(old, nullable=True)
        for old in change.before.columns
        if old.name in change.dropped and rules.fold(old.name) not in taken
    ]
    return [*(narrowed.get(column.name, column) for column in wanted), *dropped], [*narrowed.values(), *dropped]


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
    key = constraints.primary_key or shape.primary_key
    after = TableSchema(tuple(columns), key, (*shape.indexes, *indexes), shape.layout)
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
