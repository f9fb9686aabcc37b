"""How the marks of masked columns travel along lineage."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from msgspec.structs import replace

from reconciler.model.facts import UNLISTED, UNMASKED, Column, Facts, Mark, Marks, Need, Offer
from reconciler.model.findings import Fault
from reconciler.model.keys import TABLE, in_words, without_catalog
from reconciler.model.snapshot import Snapshot, facts_in, offer_of


def incoming(offer: Offer, name: str) -> Marks:
    """What reaches a column, before the table's own definition has its say. Databases differ on letter case."""
    found = [column for column in offer.columns or () if column.name.lower() == name.lower()]
    marks = (mark for column in found for mark in column.marks) if found else offer.marks
    return each_once([*marks, *offer.retained.get(name.lower(), ())])


def marks_on(offer: Offer, name: str) -> Marks:
    """A new rule keeps the earlier marks' projects, so that it is no way around their approval."""
    marks, own = incoming(offer, name), offer.masks.get(name.lower())
    if own is None:
        return marks
    if own.rule == UNMASKED:
        return ()
    return each_once([own, *(with_rule_of(own, mark)._replace(hidden_by="") for mark in marks)])


def with_rule_of(other: Mark, mark: Mark) -> Mark:
    return mark._replace(rule=other.rule, version=other.version, keeps_part=other.keeps_part)


def marked_columns(offer: Offer) -> dict[str, Marks]:
    names = [*(column.name.lower() for column in offer.columns or () if column.marks), *offer.masks, *offer.retained]
    return {name: marks for name in names if (marks := marks_on(offer, name))}


def all_marks(offer: Offer) -> Marks:
    return each_once([*offer.marks, *(mark for marks in marked_columns(offer).values() for mark in marks)])


def marked_offer(snapshot: Snapshot, key: str) -> Offer | None:
    """Return a table with the marks of all who fill it, and those of its old rows."""
    offer = offer_of(snapshot, key)
    return with_old_rows(offer and with_fillers(snapshot, key, offer, snapshot.providers(key)), snapshot.retained(key))


def with_old_rows(table: Offer | None, retained: Mapping[str, Marks]) -> Offer | None:
    """Add the marks of a table's old rows. They also count where no definition provides the table any more."""
    if not retained:
        return table
    table = table or Offer()
    anywhere, listed = retained.get(UNLISTED, ()), [column.name.lower() for column in table.columns or ()]
    is_closed = table.columns is not None and not table.open
    names = listed if is_closed else sorted({*listed, *retained} - {UNLISTED})
    by_column = {name: tuple(map(_for_old_rows, (*retained.get(name, ()), *anywhere))) for name in names}
    marks = table.marks if is_closed else each_once([*table.marks, *anywhere])
    return replace(table, marks=marks, retained={name: each for name, each in by_column.items() if each})


def _for_old_rows(mark: Mark) -> Mark:
    """Turn a mark that came through untraceable logic into `nullify`: that logic is gone, and cannot be rewritten."""
    return Mark("nullify", mark.project, mark.origin) if mark.hidden_by else mark


def with_fillers(snapshot: Snapshot, key: str, table: Offer, ids: Iterable[str]) -> Offer:
    if not key.startswith(TABLE):
        return table
    offers = {id: facts_in(snapshot, id).provides[key] for id in ids}
    fillers = {id: offer for id, offer in offers.items() if offer is not table and offer.is_marked()}
    if not fillers:
        return table
    columns = tuple(
        replace(c, marks=each_once([*c.marks, *(m for offer in fillers.values() for m in marks_on(offer, c.name))]))
        for c in table.columns or ()
    )
    unlisted = list(table.marks)
    if table.columns is None or table.open:
        listed = {column.name.lower() for column in columns}
        for id, offer in fillers.items():
            others = (mark for name, marks in marked_columns(offer).items() if name not in listed for mark in marks)
            unlisted += _hidden([*offer.marks, *others], id)
    return replace(table, columns=table.columns and columns, marks=each_once(unlisted))


def with_marks(
    id: str, facts: Facts, upstream: Callable[[str], Offer | None], retained: Callable[[str], Mapping[str, Marks]]
) -> Facts:
    """Carry the marks of the tables that an object reads to those that it writes.

    `retained` gives the marks of a table's old rows, which the object may read back from its own target.
    """
    written = {key: offer for key, offer in facts.provides.items() if offer.dialect or offer.exit}
    tables = (key for key in facts.needs if key.startswith(TABLE)) if written else ()
    read = {key: offer for key in tables if (offer := upstream(key)) and offer.is_marked()}
    if not (read or facts.unseen_marks or any(offer.masks or retained(key) for key, offer in written.items())):
        return facts
    while True:  # it may read what it wrote before
        own = {key: with_old_rows(offer, retained(key)) or offer for key, offer in written.items()}
        inputs = _Inputs(facts.needs, read, own)
        marked = {key: _marked(id, facts, offer, inputs) for key, offer in written.items()}
        if marked == written:
            return replace(facts, provides=facts.provides | written, faults=(*facts.faults, *_leaks(id, written)))
        written = marked


def _leaks(id: str, written: Mapping[str, Offer]) -> Iterator[Fault]:
    for key, offer in written.items():
        if offer.exit and (marks := all_marks(offer)):
            origins = ", ".join(sorted({mark.origin for mark in marks}))
            fix = "leave it out, write it to a table and deliver that with an Export, or have it `unmasked`"
            yield Fault(
                "masked-value", f"{id} would show the masked {origins} in its {in_words(key)}", fix, field=offer.exit
            )


class _Inputs:
    def __init__(self, needs: Mapping[str, Need], read: Mapping[str, Offer], written: Mapping[str, Offer]) -> None:
        self._needs, self._read, self._written = needs, read, written

    def column(self, key: str, name: str) -> Iterator[Mark]:
        for each in {key, without_catalog(key)}:
            if each in self._read:
                yield from self._relayed(marks_on(self._read[each], name), each, name)
            if each in self._written:
                yield from marks_on(self._written[each], name)

    def unlisted(self) -> Iterator[Mark]:
        """Those that a `*` takes along, to columns that no name shows."""
        for key, need in self._reads():
            if need.star:
                yield from self._relayed(self._read[key].marks, key, "")

    def used(self, everything: bool) -> Iterator[Mark]:
        for key, need in self._reads():
            names = marked_columns(self._read[key]) if everything or need.star else (*need.columns, *need.row_columns)
            for name in names:
                yield from self.column(key, name)
            if everything:
                yield from self._relayed(self._read[key].marks, key, "")

    def _reads(self) -> Iterator[tuple[str, Need]]:
        for key, need in self._needs.items():
            if need.flows:
                yield from ((each, need) for each in {key, without_catalog(key)} if each in self._read)

    def _relayed(self, marks: Marks, key: str, name: str) -> Iterable[Mark]:
        """Writers of one table may feed each other and be no cycle. A mark must not keep itself alive among them."""
        if self._needs[key].flows and not self._needs[key].owner_only:
            return marks
        here = f"{key}.{name.lower()}"
        return (mark._replace(relays=(*mark.relays, here)) for mark in marks if here not in mark.relays)


def _marked(id: str, facts: Facts, offer: Offer, inputs: _Inputs) -> Offer:
    anywhere = _hidden(inputs.used(everything=True) if facts.opaque else inputs.unlisted(), id)
    anywhere = [*anywhere, *facts.unseen_marks] if offer.value is None else []  # a value has a query of its own

    def traced(column: Column) -> Column:
        marks = (mark for source in column.sources for mark in inputs.column(*source))
        return replace(column, marks=each_once([*anywhere, *(marks if column.is_copy else map(_computed, marks))]))

    unlisted = []
    if offer.open or offer.columns is None:
        unlisted = [*anywhere, *_hidden(inputs.used(everything=offer.columns is None), id)]
    return replace(offer, columns=offer.columns and tuple(map(traced, offer.columns)), marks=each_once(unlisted))


def _computed(mark: Mark) -> Mark:
    """Return the mark for a computed column. It keeps no characters, as a substring may end anywhere in the value."""
    return mark._replace(rule="redact", version="", keeps_part=False) if mark.keeps_part else mark


def _hidden(marks: Iterable[Mark], id: str) -> list[Mark]:
    return [mark if mark.hidden_by else mark._replace(hidden_by=id) for mark in marks]


def each_once(marks: Iterable[Mark]) -> Marks:
    return tuple(sorted(set(marks)))
