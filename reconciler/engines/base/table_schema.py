"""The schema of a real table, and the change from one schema to another."""

from collections.abc import Callable, Iterable

from msgspec import Struct

from reconciler.model.tables import ColumnSpec, Index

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
