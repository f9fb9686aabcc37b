"""From two builds of a table to what differs between them, with samples that no masked value is in."""

from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

import pyarrow as pa
from msgspec.structs import replace

from reconciler.engines.scratch.comparing import Comparison, Counts, Example, Pair, is_number, may_be_key
from reconciler.engines.shapes import names_of
from reconciler.language.literal_secrets import HIDDEN
from reconciler.model.rehearsals import ColumnChange, Row, Sample, TableChange
from reconciler.model.tables import TableName
from reconciler.running.masking.key import masking_key
from reconciler.running.masking.rows import masked_table
from reconciler.running.rehearsal import veils
from reconciler.running.rehearsal.building import Held, Site
from reconciler.running.rehearsal.veils import Veil, Veils
from reconciler.views.words import clipped, counted

_LONGEST_INFERRED_KEY = 4
_LONGEST_VALUE = 200
_ALL_HIDDEN = "no samples: each column is masked, depends on a masked one, or is from a table that nothing live uses"


class Sides(NamedTuple):
    former: TableName  # the table's live name, which its masks go by
    before: Held | None
    again: Held | None  # a second build of `before`
    prod: Held | None
    after: Held
    renames: Mapping[str, str]  # new name -> old name
    keys: Sequence[Sequence[str]]  # those that are declared


def compared(site: Site, table: TableChange, sides: Sides, samples: int) -> TableChange:
    scratch, after = site.scratch, sides.after
    before = sides.before or Held(
        scratch.new_table([replace(c, default=None) for c in after.columns]), after.columns, {}
    )
    unstable, noise = _unstable(site, before, sides.again)
    paired = _pairs(site, before, after, sides.renames if sides.before else {})
    pairs = [pair for pair in paired if pair.before.name not in unstable]
    key, is_inferred = _key(site, (before.place, after.place), pairs, sides.keys) if sides.before else ([], False)
    comparison = Comparison(scratch, (before.place, after.place), pairs, key or pairs)
    counts = comparison.counts()
    by_column = counts.by_column
    if not key and counts.added == counts.removed > 0:  # which looks like rows that changed
        alone = {pair: _multisets(site, before, after, [pair]) for pair in pairs}
        by_column = {pair: min(each.added, each.removed) for pair, each in alone.items()}
    columns = tuple(_column_changes(before, after, paired, by_column))
    new = tuple(column.name for column in columns if column.change == "added")

    shown = _veils(before, after, paired)
    notes = [f"two builds without the change differ in {counted(noise, 'row')}, which may count here"] * bool(noise)
    examples = []
    if samples and (counts.added or counts.removed or counts.changed or new):
        if all(shown[column.name.lower()] is Veil.HIDDEN for column in after.columns):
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
        behind=_behind(site, sides.prod, before, unstable),
        masked=tuple(
            name for name in dict.fromkeys(names_of((*after.columns, *before.columns))) if shown[name.lower()]
        ),
        samples=_samples(site, sides.former, comparison, examples, (before, after), shown, new),
        notes=(*table.notes, *notes),
    )


def _pairs(site: Site, before: Held, after: Held, renames: Mapping[str, str]) -> list[Pair]:
    fold = site.scratch.database.fold
    old = {fold(column.name): column for column in before.columns}
    renamed = {fold(new): fold(was) for new, was in renames.items() if fold(was) in old}
    source = {name: name for name in old if name not in renamed.values()} | renamed
    return [Pair(old[source[fold(column.name)]], column) for column in after.columns if fold(column.name) in source]


def _multisets(site: Site, one: Held, other: Held, pairs: Sequence[Pair]) -> Counts:
    return Comparison(site.scratch, (one.place, other.place), pairs, pairs).counts()


def _unstable(site: Site, before: Held, again: Held | None) -> tuple[tuple[str, ...], int]:
    """The columns that differ from one build to the next, and the number of rows that do even without those."""
    pairs = _pairs(site, before, again, {}) if again else []
    if not again or not (found := _multisets(site, before, again, pairs)).added + found.removed:
        return (), 0
    stable = [pair for pair in pairs if not _multisets(site, before, again, [pair]).added]
    if found.before != found.after or not stable:
        return (), max(found.added, found.removed)
    return tuple(pair.before.name for pair in pairs if pair not in stable), _multisets(
        site, before, again, stable
    ).added


def _behind(site: Site, prod: Held | None, before: Held, unstable: Sequence[str]) -> int | None:
    if prod is None or prod.place == before.place:
        return None
    pairs = [pair for pair in _pairs(site, prod, before, {}) if pair.after.name not in unstable]
    found = _multisets(site, prod, before, pairs)
    return max(found.added, found.removed)


def _key(
    site: Site, tables: tuple[TableName, TableName], pairs: Sequence[Pair], declared: Sequence[Sequence[str]]
) -> tuple[list[Pair], bool]:
    """One that is declared, or else the fewest leading columns that are unique on both sides."""
    fold = site.scratch.database.fold
    by_name = {fold(pair.after.name): pair for pair in pairs}
    keys = [[by_name[fold(name)] for name in key] for key in declared if key and by_name.keys() >= set(map(fold, key))]
    leading = [list(pairs[:size]) for size in range(1, min(len(pairs), _LONGEST_INFERRED_KEY + 1))]
    for key in [*keys, *(key for key in leading if all(may_be_key(pair.after.type) for pair in key))]:
        if Comparison(site.scratch, tables, key, key).has_unique_key():
            return key, key not in keys
    return [], False


def _column_changes(
    before: Held, after: Held, pairs: Sequence[Pair], changed: Mapping[Pair, int]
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


def _veils(before: Held, after: Held, pairs: Sequence[Pair]) -> Veils:
    """The same on both sides, since an unchanged value is on both."""
    shown = veils.merged([*before.veils.items(), *after.veils.items()])
    renamed = ((each.name, max(shown[side.name.lower()] for side in pair)) for pair in pairs for each in pair)
    return veils.merged([*shown.items(), *renamed])


def _samples(
    site: Site,
    former: TableName,
    comparison: Comparison,
    examples: Sequence[Example],
    tables: tuple[Held, Held],
    shown: Veils,
    new: tuple[str, ...],
) -> tuple[Sample, ...]:
    def rows(side: int, absent: str) -> dict[str, Row]:
        identities = [each.identity for each in examples if each.outcome != absent]
        return _rows(site, former, comparison, side, identities, tables[side], shown)

    before, after = rows(0, "added"), rows(1, "removed")
    samples = []
    for outcome, identity, pairs in examples:
        differing = (*(pair.after.name for pair in pairs), *new) if outcome == "changed" else ()
        samples.append(Sample(outcome, before.get(identity), after.get(identity), differing))
    return tuple(sorted(samples, key=_natural_order))


def _natural_order(sample: Sample) -> tuple[str, list[tuple[int, str]]]:
    return sample.change, [(len(value or ""), value or "") for value in (sample.after or sample.before or {}).values()]


def _rows(
    site: Site, former: TableName, comparison: Comparison, side: int, identities: list[str], held: Held, shown: Veils
) -> dict[str, Row]:
    """A hidden value never leaves the database."""
    fetched = [column for column in held.columns if shown[column.name.lower()] is not Veil.HIDDEN]
    found = comparison.rows(side, identities, fetched)
    texts = {column.name: [row[place] for row in found.values()] for place, column in enumerate(fetched)}
    ruled = {c.name: _typed(texts.pop(c.name), c.type) for c in fetched if shown[c.name.lower()] and found}
    if ruled:
        live = site.proposed.live
        masked = masked_table(pa.table(ruled), live.snapshot, site.key(former), masking_key(live.workspace))
        texts |= {name: [_text(value) for value in masked.rows[name].to_pylist()] for name in masked.masks}
    return {
        identity: {name: _text(texts[name][place]) if name in texts else HIDDEN for name in names_of(held.columns)}
        for place, identity in enumerate(found)
    }


def _typed(texts: list[str | None], type: str) -> pa.Array:
    """The rule `numeric` takes only numbers."""
    if is_number(type):
        try:
            return pa.array([None if text is None else Decimal(text) for text in texts])
        except (ArithmeticError, TypeError, pa.ArrowException):  # NaN, or too many digits
            pass
    return pa.array(texts, pa.string())


def _text(value: object) -> str | None:
    return None if value is None else clipped(str(value), _LONGEST_VALUE)
