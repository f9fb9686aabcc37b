"""What the resolver knows of a value, a column and a relation, and the budget that bounds its work.

A short text can ask for any amount of work: each `*` over a self join doubles it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from msgspec import Struct
from msgspec.structs import replace

from reconciler.model import limits
from reconciler.model.tables import TableName
from reconciler.sql.facts import ANY_COLUMN, TableColumn, TableColumns
from reconciler.sql.lineage.ir import sql_hash

NO_SOURCES: frozenset[TableColumn] = frozenset()
QUICK = 8  # so many items that are only copied or compared make one step

_left: ContextVar[list[int]] = ContextVar("steps left")


class BoundValue(Struct, frozen=True, gc=False):
    key: str  # equal keys mean equal computations
    sources: frozenset[TableColumn] = NO_SOURCES
    type: str | None = None
    is_copy: bool = False  # it is one of its source columns, unchanged


class BoundColumn(Struct, frozen=True, gc=False):
    name: str
    value: BoundValue
    origins: tuple[TableColumn, ...] = ()  # the table columns that gave it its name, through stars
    named: bool = True  # False where `name` is our placeholder for one that the database makes up


class UnlistedColumns(Struct, frozen=True, gc=False):
    """Columns that we cannot list: those of a table, or some computed from a value."""

    value: BoundValue
    table: TableName | None = None
    masked: frozenset[TableColumn] = NO_SOURCES  # those of the table's that are known only by their masks
    # By name, the sources of the columns that the database may have numbered as `name_1`, for sharing that name.
    namesakes: Mapping[str, frozenset[TableColumn]] = {}

    def field(self, name: str) -> BoundColumn:
        origins = ((self.table, name),) if self.table else ()
        sources = self.known_sources(name).union(origins)
        return BoundColumn(
            name, BoundValue(f"{self.value.key}.{name}", sources, is_copy=not self.value.sources), origins
        )

    def known_sources(self, name: str) -> frozenset[TableColumn]:
        """Return the columns, among those that the repo knows, from which one of these with that name may come."""
        spend(2 + len(self.value.sources) // QUICK)
        sources, name = self.value.sources, name.lower()
        if self.table and not self.masked.isdisjoint([(self.table, name), (self.table, ANY_COLUMN)]):
            sources |= {(self.table, name)}
        if self.namesakes and (stem := unnumbered(name)) != name:
            sources |= self.namesakes.get(stem, NO_SOURCES)
        return sources

    def any_column(self) -> BoundValue:
        """Return a value that stands for any of these, for SQL that takes them by position or all together."""
        if not (self.masked or self.namesakes):
            return self.value
        spend(len(self.namesakes))
        return replace(self.value, sources=self.value.sources.union(self.masked, *self.namesakes.values()))


class BoundRelation(Struct, frozen=True, gc=False):
    fields: Sequence[BoundColumn]
    rows: BoundValue
    rests: tuple[UnlistedColumns, ...] = ()  # where there are any, the fields' positions are not known either
    tables: tuple[TableName, ...] = ()  # those whose shape decides its own

    def whole(self) -> BoundValue:
        return combine("row", [*(field.value for field in self.fields), *(rest.any_column() for rest in self.rests)])


def with_sources(column: BoundColumn, more: frozenset[TableColumn]) -> BoundColumn:
    return replace(column, value=replace(column.value, sources=column.value.sources | more))


def unnumbered(name: str) -> str:
    """Return a name in lower case, without the numbers that DuckDB gives to a duplicate: `a` for `a_1` and `a_2_1`."""
    parts = name.lower().split("_")
    while len(parts) > 1 and parts[-1].isdecimal() and len(parts[-1]) <= 2 and not parts[-1].startswith("0"):
        parts.pop()
    return "_".join(parts)


def combine(form: str, values: Iterable[BoundValue], type: str | None = None) -> BoundValue:
    keys, sets, size = [form], [], 0
    for value in values:
        keys.append(value.key)
        if sources := value.sources:
            sets.append(sources)
            size += len(sources)
    spend(len(keys) + size // QUICK)
    sources = sets[0] if len(sets) == 1 else NO_SOURCES.union(*sets)
    return BoundValue(sql_hash(*keys), sources, type)


def either(form: str, values: Sequence[BoundValue]) -> BoundValue:
    """Return a value that is one of several, and has their type if they agree on it."""
    types = {value.type for value in values}
    value = combine(form, values, types.pop() if len(types) == 1 else None)
    return replace(value, is_copy=all(each.is_copy or not each.sources for each in values))


def table_relation(table: TableName, shape: TableColumns | None) -> BoundRelation:
    key = f"{table.catalog}\x1e{table.schema}\x1e{table.name}"
    fields = []
    for name, type in shape.columns if shape else ():
        origins = ((table, name),)
        fields.append(BoundColumn(name, BoundValue(f"{key}.{name}", frozenset(origins), type, is_copy=True), origins))
    spend(4 * len(fields))
    rests: tuple[UnlistedColumns, ...] = ()
    if shape is None or shape.open:
        unlisted = set(shape.masked if shape else ()).difference(field.name.lower() for field in fields)
        rests = (UnlistedColumns(BoundValue(key), table, frozenset((table, name) for name in unlisted)),)
    return BoundRelation(fields, BoundValue(key), rests, (table,))


def unknown_relation(value: BoundValue) -> BoundRelation:
    return BoundRelation((), value, (UnlistedColumns(value),))


def marked(relation: BoundRelation, mark: str) -> BoundRelation:
    """Return the same relation with keys of its own, to tell the two sides of a self join apart."""
    spend(2 * len(relation.fields))
    return replace(
        relation,
        fields=[replace(field, value=replace(field.value, key=mark + field.value.key)) for field in relation.fields],
        rests=tuple(replace(rest, value=replace(rest.value, key=mark + rest.value.key)) for rest in relation.rests),
    )


def renamed(relation: BoundRelation, names: Sequence[str]) -> BoundRelation:
    """Return a relation with its first columns renamed by position."""
    if not names:
        return relation
    if relation.rests:
        whole = relation.whole()
        return replace(
            relation,
            fields=[
                *(BoundColumn(name, combine(f"#{index}", [whole])) for index, name in enumerate(names)),
                *(field for field in relation.fields if field.name not in names),
            ],
        )
    fields = [BoundColumn(name, field.value) for name, field in zip(names, relation.fields, strict=False)]
    return replace(relation, fields=[*fields, *relation.fields[len(names) :]])


class TooLarge(Exception):
    """Tracing has passed a limit. The message says which."""


@contextmanager
def budget() -> Iterator[None]:
    token = _left.set([limits.TRACING_STEPS])
    try:
        yield
    finally:
        _left.reset(token)


def spend(steps: int) -> None:
    left = _left.get()
    left[0] -= steps
    if left[0] < 0:
        raise TooLarge(f"takes over {limits.TRACING_STEPS:,} steps to trace")
