"""Reports what differs between two builds of a table, with sample rows that hold no masked value."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from reconciler.engines.base.table_schema import names_of
from reconciler.expressions.literal_secrets import HIDDEN
from reconciler.masking import disclosure
from reconciler.masking.disclosure import Visibilities, Visibility
from reconciler.model import limits
from reconciler.model.results import ColumnChange, Row, Sample, TableChange
from reconciler.model.tables import TableName
from reconciler.rehearsal.connection import ReadableTable, RehearsalConnection
from reconciler.rehearsal.table_diff import (
    ComparedColumn,
    DiffCounts,
    ExampleRow,
    TableComparison,
    is_number,
    may_be_key,
)
from reconciler.views.terminal import clipped, counted

_LONGEST_INFERRED_KEY = 4
_ALL_HIDDEN = "no samples: each column is masked, depends on a masked one, or is from a table that nothing live uses"


class TableBuilds(NamedTuple):
    former: TableName  # the table's live name, which its masks go by
    before: ReadableTable | None
    again: ReadableTable | None  # a second build of `before`
    prod: ReadableTable | None
    after: ReadableTable
    renames: Mapping[str, str]  # new name -> old name
    keys: Sequence[Sequence[str]]  # those that are declared


def compare_builds(
    connection: RehearsalConnection, table: TableChange, sides: TableBuilds, samples: int
) -> TableChange:
    scratch, after = connection.scratch, sides.after
    before = sides.before or ReadableTable(
        scratch.new_table([replace(c, default=None) for c in after.columns]), after.columns, {}
    )
    unstable, noise = _unstable(connection, before, sides.again)
    paired = _pairs(connection, before, after, sides.renames if sides.before else {})
    pairs = [pair for pair in paired if pair.before.name not in unstable]
    key, is_inferred = _key(connection, (before.place, after.place), pairs, sides.keys) if sides.before else ([], False)
    comparison = TableComparison(scratch, (before.place, after.place), pairs, key or pairs)
    counts = comparison.counts()
    by_column = counts.by_column
    if not key and counts.added == counts.removed > 0:  # which looks like rows that changed
        alone = {pair: _multisets(connection, before, after, [pair]) for pair in pairs}
        by_column = {pair: min(each.added, each.removed) for pair, each in alone.items()}
    columns = tuple(_column_changes(before, after, paired, by_column))
    new = tuple(column.name for column in columns if column.change == "added")

    shown = _visibilities(before, after, paired)
    notes = [f"two builds without the change differ in {counted(noise, 'row')}, which may count here"] * bool(noise)
    examples = []
    if samples and (counts.added or counts.removed or counts.changed or new):
        if all(shown[column.name.lower()] is Visibility.HIDDEN for column in after.columns):
            notes.append(_ALL_HIDDEN)
        else:
            examples = comparison.examples(samples, of_equal_rows=bool(new) and not counts.changed)
    differs = counts.added or counts.removed or counts.changed or columns or str(sides.former) != table.table
    return replace(
        table,
        change="new" if sides.before is None else "changed" if differs else "same",
        rows_before=counts.before,
        rows_after=counts.after,
        added=counts.added,
        removed=counts.removed,
        changed=counts.changed,
        key=tuple(pair.after.name for pair in key),
        key_is_inferred=is_inferred,
        columns=columns,
        unstable=unstable,
        behind=_behind(connection, sides.prod, before, unstable),
        masked=tuple(
            name for name in dict.fromkeys(names_of((*after.columns, *before.columns))) if shown[name.lower()]
        ),
        samples=_samples(connection, sides.former, comparison, examples, (before, after), shown, new),
        notes=(*table.notes, *notes),
    )


def _pairs(
    connection: RehearsalConnection, before: ReadableTable, after: ReadableTable, renames: Mapping[str, str]
) -> list[ComparedColumn]:
    fold = connection.scratch.database.fold
    old = {fold(column.name): column for column in before.columns}
    renamed = {fold(new): fold(was) for new, was in renames.items() if fold(was) in old}
    source = {name: name for name in old if name not in renamed.values()} | renamed
    return [
        ComparedColumn(old[source[fold(column.name)]], column)
        for column in after.columns
        if fold(column.name) in source
    ]


def _multisets(
    connection: RehearsalConnection, one: ReadableTable, other: ReadableTable, pairs: Sequence[ComparedColumn]
) -> DiffCounts:
    return TableComparison(connection.scratch, (one.place, other.place), pairs, pairs).counts()


def _unstable(
    connection: RehearsalConnection, before: ReadableTable, again: ReadableTable | None
) -> tuple[tuple[str, ...], int]:
    """Return the columns that differ between two builds of the live SQL, and how many rows differ without them."""
    pairs = _pairs(connection, before, again, {}) if again else []
    if not again or not (found := _multisets(connection, before, again, pairs)).added + found.removed:
        return (), 0
    stable = [pair for pair in pairs if not _multisets(connection, before, again, [pair]).added]
    if found.before != found.after or not stable:
        return (), max(found.added, found.removed)
    return tuple(pair.before.name for pair in pairs if pair not in stable), _multisets(
        connection, before, again, stable
    ).added


def _behind(
    connection: RehearsalConnection, prod: ReadableTable | None, before: ReadableTable, unstable: Sequence[str]
) -> int | None:
    """Count the rows of prod's table that a run would change even without the proposed change."""
    if prod is None or prod.place == before.place:
        return None
    pairs = [pair for pair in _pairs(connection, prod, before, {}) if pair.after.name not in unstable]
    found = _multisets(connection, prod, before, pairs)
    return max(found.added, found.removed)


def _key(
    connection: RehearsalConnection,
    tables: tuple[TableName, TableName],
    pairs: Sequence[ComparedColumn],
    declared: Sequence[Sequence[str]],
) -> tuple[list[ComparedColumn], bool]:
    """Return a declared key that is unique on both sides, or else the fewest leading columns that are."""
    fold = connection.scratch.database.fold
    by_name = {fold(pair.after.name): pair for pair in pairs}
    keys = [[by_name[fold(name)] for name in key] for key in declared if key and by_name.keys() >= set(map(fold, key))]
    leading = [list(pairs[:size]) for size in range(1, min(len(pairs), _LONGEST_INFERRED_KEY + 1))]
    for key in [*keys, *(key for key in leading if all(may_be_key(pair.after.type) for pair in key))]:
        if TableComparison(connection.scratch, tables, key, key).has_unique_key():
            return key, key not in keys
    return [], False


def _column_changes(
    before: ReadableTable, after: ReadableTable, pairs: Sequence[ComparedColumn], changed: Mapping[ComparedColumn, int]
) -> Iterator[ColumnChange]:
    for pair in pairs:
        (was, now), count = pair, changed.get(pair, 0)
        if was.name != now.name:
            yield ColumnChange(now.name, "renamed", count, was.name, now.name)
        elif was.type != now.type:
            yield ColumnChange(now.name, "retyped", count, was.type, now.type)
        elif count:
            yield ColumnChange(now.name, "values", count)
    old, new = {pair.before for pair in pairs}, {pair.after for pair in pairs}
    yield from (ColumnChange(each.name, "added", after=each.type) for each in after.columns if each not in new)
    yield from (ColumnChange(each.name, "removed", before=each.type) for each in before.columns if each not in old)


def _visibilities(before: ReadableTable, after: ReadableTable, pairs: Sequence[ComparedColumn]) -> Visibilities:
    """Return each column's visibility. Both sides get the stricter, since an unchanged value is on both."""
    shown = disclosure.strictest_by_column([*before.visibility.items(), *after.visibility.items()])
    renamed = ((each.name, max(shown[side.name.lower()] for side in pair)) for pair in pairs for each in pair)
    return disclosure.strictest_by_column([*shown.items(), *renamed])


def _samples(
    connection: RehearsalConnection,
    former: TableName,
    comparison: TableComparison,
    examples: Sequence[ExampleRow],
    tables: tuple[ReadableTable, ReadableTable],
    shown: Visibilities,
    new: tuple[str, ...],
) -> tuple[Sample, ...]:
    def rows(side: int, absent: str) -> dict[str, Row]:
        identities = [each.identity for each in examples if each.outcome != absent]
        return _rows(connection, former, comparison, side, identities, tables[side], shown)

    before, after = rows(0, "added"), rows(1, "removed")
    samples = []
    for outcome, identity, pairs in examples:
        differing = (*(pair.after.name for pair in pairs), *new) if outcome == "changed" else ()
        samples.append(Sample(outcome, before.get(identity), after.get(identity), differing))
    return tuple(sorted(samples, key=_natural_order))


def _natural_order(sample: Sample) -> tuple[str, list[tuple[int, str]]]:
    return sample.change, [(len(value or ""), value or "") for value in (sample.after or sample.before or {}).values()]


def _rows(
    connection: RehearsalConnection,
    former: TableName,
    comparison: TableComparison,
    side: int,
    identities: list[str],
    readable: ReadableTable,
    shown: Visibilities,
) -> dict[str, Row]:
    """Fetch and mask sample rows. A hidden value never leaves the database."""
    fetched = [column for column in readable.columns if shown[column.name.lower()] is not Visibility.HIDDEN]
    found = comparison.rows(side, identities, fetched)
    texts = {column.name: [row[place] for row in found.values()] for place, column in enumerate(fetched)}
    if ruled := {c.name: texts.pop(c.name) for c in fetched if shown[c.name.lower()] and found}:
        texts |= connection.masked_texts(former, ruled, [each.name for each in fetched if is_number(each.type)])
    return {
        identity: {name: _text(texts[name][place]) if name in texts else HIDDEN for name in names_of(readable.columns)}
        for place, identity in enumerate(found)
    }


def _text(value: object) -> str | None:
    return None if value is None else clipped(str(value), limits.SAMPLE_VALUE_CHARACTERS)
