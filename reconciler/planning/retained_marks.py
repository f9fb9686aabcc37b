"""Which marks stay with a table's old rows when a release takes them out of its definition."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from reconciler.model.aliases import Aliases
from reconciler.model.facts import UNLISTED, UNMASKED, Mark, Marks, Offer
from reconciler.model.findings import Fault, Finding
from reconciler.model.graphs import reachable
from reconciler.model.keys import MASKING, TABLE, name_in, without_catalog
from reconciler.model.marks import each_once, incoming, marked_offer, marks_on, with_rule_of
from reconciler.model.plans import Edit
from reconciler.model.retained import ColumnOrigin, Retained, column_origins, marks_by_column, marks_of
from reconciler.model.snapshot import Snapshot, facts_in, flow_below
from reconciler.planning.edits import all_table_directives

_Place = tuple[str, str]  # a table's key, and a column's name in lower case


class Carried(NamedTuple):
    """The states before and after a release, each with the marks of its old rows."""

    base: Snapshot
    candidate: Snapshot
    retained: dict[str, Retained]  # afterwards, by table. An entry that has gained a mark has no token yet


def carry_marks(
    base: Snapshot, candidate: Snapshot, edits: Collection[Edit], retained: Mapping[str, Retained]
) -> Carried:
    """`candidate` is `base` with `edits`, and `retained` is what the ledger has for `base`."""
    if not (retained or base.providers(MASKING)):
        return Carried(base, candidate, {})
    before = base.with_retained(marks_of(retained))
    touched = candidate.touched if edits else ()
    release = _Release(before, candidate, touched)
    aliases, moves = Aliases(candidate), dict(_moves(base, candidate, edits))
    moves |= {each: move for key, move in moves.items() for each in aliases.of(key)}
    kept, known = defaultdict[str, dict[str, Marks]](dict), defaultdict[str, set[ColumnOrigin]](set)
    for key in sorted({*retained, *_tables_of(base, touched)}):
        entry, held = retained.get(key, Retained()), marks_by_column(marked_offer(base, key))
        heirs, renames = moves.get(key, ((), {}))
        # A table that moves to another database leaves its rows behind.
        for heir in {each for table in (key, *heirs) for each in (table, *aliases.of(table))}:
            known[heir] |= entry.cleared | column_origins(entry.columns) | column_origins(held)
            for name in {*held, *entry.columns}:
                place = (heir, renames.get(name, name))
                lost = [mark for mark in held.get(name, ()) if release.loses(mark, (key, name), place)]
                if staying := release.with_new_rules([*lost, *entry.columns.get(name, ())]):
                    kept[heir][place[1]] = each_once([*kept[heir].get(place[1], ()), *staying])
    kept = defaultdict(dict, {key: marks for key, marks in kept.items() if _keeps_rows(candidate, key)})
    after = candidate.with_retained(kept)
    # A table that reads marked old rows gets marked rows of its own, which outlast those that they came from.
    for key in _tables_of(after, after.touched if after is not candidate else ()):
        for name, marks in _incoming(marked_offer(after, key)).items() if _keeps_rows(candidate, key) else ():
            if gained := [mark for mark in marks if not _is_covered(mark, candidate, (key, name))]:
                kept[key][name] = each_once([*kept[key].get(name, ()), *gained])
    after = after.with_retained(kept)
    entries = {key: _entry(after, key, kept[key], known[key], retained.get(key)) for key in sorted({*kept, *known})}
    return Carried(before, after, {key: entry for key, entry in entries.items() if entry.columns or entry.cleared})


def _entry(
    after: Snapshot, key: str, columns: dict[str, Marks], known: set[ColumnOrigin], was: Retained | None
) -> Retained:
    in_force = column_origins(marks_by_column(marked_offer(after, key)))
    cleared = frozenset(known - in_force) if _keeps_rows(after, key) else frozenset()
    has_gained = was is None or not column_origins(columns) <= column_origins(was.columns) or cleared - was.cleared
    return Retained(columns, was.token if was and not has_gained else "", cleared)


class _Release:
    """Tells the marks that a release loses by the way from those that the marking project clears or changes."""

    def __init__(self, before: Snapshot, candidate: Snapshot, touched: Iterable[str]) -> None:
        self._before, self._candidate = before, candidate
        self._changed = dict(_changed_masks(before, candidate, touched))
        self._sources = cache(self._marked_sources)

    def loses(self, mark: Mark, was_at: _Place, is_at: _Place) -> bool:
        if any(_is_covered(each, self._candidate, is_at) for each in self.with_new_rules([mark])):
            return False
        return bool(mark.hidden_by) or not self._is_unmasked_upstream(mark.origin, was_at)

    def with_new_rules(self, marks: Iterable[Mark]) -> list[Mark]:
        """Drop the marks whose `mask` is removed, and give the others the rule that replaces theirs."""
        changed = []
        for mark in marks:
            old, new = self._changed.get((mark.project, mark.origin), (mark, mark))
            if new:
                changed.append(with_rule_of(new, mark) if mark.rule == old.rule else mark)
        return changed

    def _is_unmasked_upstream(self, origin: str, place: _Place) -> bool:
        """Whether every way by which the mark came here now passes an `unmasked`, which its project approves."""

        def uncleared_sources(each: _Place) -> list[_Place]:
            return [source for source in self._sources(origin, each) if not self._clears(origin, source)]

        def is_root(each: _Place) -> bool:
            old_rows = self._before.retained(each[0]).get(each[1], ())
            return not self._sources(origin, each) or _has(old_rows, origin)

        return not any(map(is_root, reachable([place], uncleared_sources)))

    def _clears(self, origin: str, place: _Place) -> bool:
        table = marked_offer(self._candidate, place[0])
        own = table and table.masks.get(place[1])
        return bool(table and own and own.rule == UNMASKED and _has(incoming(table, place[1]), origin))

    def _marked_sources(self, origin: str, place: _Place) -> list[_Place]:
        before, (key, name) = self._before, place
        writers = (facts_in(before, id).provides[key] for id in before.providers(key))
        columns = (column for offer in writers for column in offer.columns or () if column.name.lower() == name)
        sources = {
            (each, n.lower()) for column in columns for k, n in column.sources for each in (k, without_catalog(k))
        }
        return [(k, n) for k, n in sources - {place} if (t := marked_offer(before, k)) and _has(marks_on(t, n), origin)]


def _changed_masks(
    base: Snapshot, candidate: Snapshot, ids: Iterable[str]
) -> Iterator[tuple[tuple[str, str], tuple[Mark, Mark | None]]]:
    """Yield each `mask` that is replaced or removed on a column that otherwise stays, by project and origin."""
    for id in ids:
        for key, old in facts_in(base, id).provides.items():
            new = facts_in(candidate, id).provides.get(key)
            for name, mark in old.masks.items() if new else ():
                assert new is not None
                now = new.masks.get(name)
                if mark.rule != UNMASKED and now != mark and _logic_of(old, name) == _logic_of(new, name):
                    yield (mark.project, mark.origin), (mark, now if now and now.rule != UNMASKED else None)


def _logic_of(table: Offer, name: str) -> list[object]:
    """A declared column has no sources, and its `expression` holds its mask."""
    return [c.sources and (c.sources, c.expression) for c in table.columns or () if c.name.lower() == name]


def _moves(
    base: Snapshot, candidate: Snapshot, edits: Iterable[Edit]
) -> Iterator[tuple[str, tuple[Collection[str], dict[str, str]]]]:
    """Yield each table that an edited object owned, with those that may get its rows, and its columns' new names."""
    for edit in (edit for edit in edits if edit.before and edit.after):
        old, new = facts_in(base, edit.old_id).owned_tables(), facts_in(candidate, edit.id).owned_tables()
        renames = all_table_directives(edit, old.values()).column_renames
        new_names = {was.lower(): to.lower() for to, was in renames.items()}
        yield from ((key, (() if key in new else new.keys() - old.keys(), new_names)) for key in old)


def _tables_of(snapshot: Snapshot, ids: Iterable[str]) -> set[str]:
    """The marked tables with rows of their own that these objects write."""
    offers = (each for id in ids for each in facts_in(snapshot, id).provides.items())
    keys = {key for key, offer in offers if key.startswith(TABLE) and offer.is_marked()}
    return {key for key in keys if _keeps_rows(snapshot, key)}


def _keeps_rows(snapshot: Snapshot, key: str) -> bool:
    table = marked_offer(snapshot, key)
    return table is None or not (table.storage == "view" or table.is_delivery)


def _incoming(table: Offer | None) -> dict[str, Marks]:
    listed = {column.name.lower(): column.marks for column in (table and table.columns) or ()}
    return listed | {UNLISTED: table.marks if table else ()}


def _is_covered(mark: Mark, snapshot: Snapshot, place: _Place) -> bool:
    """Whether the definitions give the column a mark of the same project that shows no more."""
    table, name = marked_offer(snapshot, place[0]), place[1]
    if table is None:
        return False
    if mark.hidden_by:
        return any(each.hidden_by and each.project == mark.project for each in incoming(table, name))
    return any(
        each.project == mark.project
        and (each.rule == mark.rule or (each.origin == mark.origin and not each.keeps_part))
        for each in (*incoming(table, name), *marks_on(table, name))
    )


def _has(marks: Marks, origin: str) -> bool:
    return any(mark.origin == origin for mark in marks)


def old_row_findings(carried: Carried, candidate: Snapshot, edits: Mapping[str, Edit]) -> Iterator[Finding]:
    """Report the columns that stay masked for their old rows, and what that breaks. `candidate` has no old marks."""
    before, after = carried.base, carried.candidate
    for key, entry in carried.retained.items():
        table = marked_offer(after, key)
        gained = column_origins(entry.columns) - column_origins(before.retained(key))
        gained = frozenset((name, origin) for name, origin in gained if table and (not name or marks_on(table, name)))
        writers = [obj for state in (after, before) for id in state.providers(key) if (obj := state.object(id))]
        if gained and writers and not (table and table.is_alias):
            names = ", ".join(sorted({name or "any column" for name, _ in gained}))
            origins = ", ".join(sorted({origin for _, origin in gained}))
            message = f"{name_in(key)} may hold rows with the masked {origins} in {names}, which stays masked"
            fix = "rebuild the table in full, or have the marking project approve `mask: unmasked` on the column"
            yield writers[0].report(Fault("retained-mask", message, fix, "warning"))
    for id in sorted(
        flow_below(after, {id for key in carried.retained for id in (*after.users(key), *after.providers(key))})
    ):
        known = (*facts_in(candidate, id).faults, *(() if id in edits else facts_in(before, id).faults))
        if obj := after.object(id):
            yield from (obj.report(fault) for fault in facts_in(after, id).faults if fault not in known)
