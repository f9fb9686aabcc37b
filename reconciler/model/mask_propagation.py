"""How the marks of masked columns travel along lineage."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from msgspec.structs import replace

from reconciler.model import facts as keys
from reconciler.model.diagnostics import Fault
from reconciler.model.repo_state import RepoState, facts_in, provision_of


def incoming(provision: keys.Provision, name: str) -> keys.Marks:
    """Return the marks that reach a column from upstream, before the table's own `mask` applies. Case is ignored."""
    found = provision.columns_named(name)
    marks = (mark for column in found for mark in column.marks) if found else provision.marks
    return distinct_marks([*marks, *provision.retained.get(name.lower(), ())])


def marks_on(provision: keys.Provision, name: str) -> keys.Marks:
    """Return a column's marks. Its own rule keeps the upstream marks' projects, which must still approve a clearing."""
    marks, own = incoming(provision, name), provision.masks.get(name.lower())
    if own is None:
        return marks
    if own.rule == keys.UNMASKED:
        return ()
    return distinct_marks([own, *(with_rule_of(own, mark)._replace(hidden_by="") for mark in marks)])


def with_rule_of(other: keys.Mark, mark: keys.Mark) -> keys.Mark:
    return mark._replace(rule=other.rule, version=other.version, keeps_part=other.keeps_part)


def marked_columns(provision: keys.Provision) -> dict[str, keys.Marks]:
    names = [
        *(column.name.lower() for column in provision.columns or () if column.marks),
        *provision.masks,
        *provision.retained,
    ]
    return {name: marks for name in names if (marks := marks_on(provision, name))}


def all_marks(provision: keys.Provision) -> keys.Marks:
    return distinct_marks([*provision.marks, *(mark for marks in marked_columns(provision).values() for mark in marks)])


def marked_table(state: RepoState, key: str) -> keys.Provision | None:
    """Return a table with the marks of all who fill it, and those of its old rows."""
    return state.remembered(_marked_table, key)


def _marked_table(state: RepoState, key: str) -> keys.Provision | None:
    provision = provision_of(state, key)
    return with_old_rows(
        provision and with_other_writers(state, key, provision, state.providers(key)), state.retained(key)
    )


def with_old_rows(table: keys.Provision | None, retained: Mapping[str, keys.Marks]) -> keys.Provision | None:
    """Add the marks of a table's old rows. They also count where no definition provides the table any more."""
    if not retained:
        return table
    table = table or keys.Provision()
    anywhere, listed = retained.get(keys.UNLISTED, ()), [column.name.lower() for column in table.columns or ()]
    is_closed = table.columns is not None and not table.open
    names = listed if is_closed else sorted({*listed, *retained} - {keys.UNLISTED})
    by_column = {name: tuple(map(_for_old_rows, (*retained.get(name, ()), *anywhere))) for name in names}
    marks = table.marks if is_closed else distinct_marks([*table.marks, *anywhere])
    return replace(table, marks=marks, retained={name: each for name, each in by_column.items() if each})


def _for_old_rows(mark: keys.Mark) -> keys.Mark:
    """Turn a mark that came through untraceable logic into `nullify`: that logic is gone, and cannot be rewritten."""
    return keys.Mark("nullify", mark.project, mark.origin) if mark.hidden_by else mark


def with_other_writers(state: RepoState, key: str, table: keys.Provision, ids: Iterable[str]) -> keys.Provision:
    """Add to a table the marks that the other objects which write to it bring."""
    if not key.startswith(keys.TABLE):
        return table
    provisions = {id: facts_in(state, id).provides[key] for id in ids}
    fillers = {
        id: provision for id, provision in provisions.items() if provision is not table and provision.is_marked()
    }
    if not fillers:
        return table
    columns = tuple(
        replace(
            c,
            marks=distinct_marks(
                [*c.marks, *(m for provision in fillers.values() for m in marks_on(provision, c.name))]
            ),
        )
        for c in table.columns or ()
    )
    unlisted = list(table.marks)
    if table.columns is None or table.open:
        listed = {column.name.lower() for column in columns}
        for id, provision in fillers.items():
            others = (mark for name, marks in marked_columns(provision).items() if name not in listed for mark in marks)
            unlisted += _hidden([*provision.marks, *others], id)
    return _with_defaults(key, replace(table, columns=table.columns and columns, marks=distinct_marks(unlisted)))


def _with_defaults(key: str, table: keys.Provision) -> keys.Provision:
    """Pass the marks of a table's columns on to those that the database computes from them, as by a `default`."""

    def marked(column: keys.Column) -> keys.Column:
        own = (mark for source, name in column.sources if source == key for mark in marks_on(table, name))
        return replace(column, marks=distinct_marks([*column.marks, *map(_computed, own)]))

    has_computed = table.owns and any(source == key for each in table.columns or () for source, _ in each.sources)
    while has_computed and (columns := tuple(map(marked, table.columns or ()))) != table.columns:
        table = replace(table, columns=columns)
    return table


def with_marks(
    id: str,
    facts: keys.Facts,
    upstream: Callable[[str], keys.Provision | None],
    retained: Callable[[str], Mapping[str, keys.Marks]],
) -> keys.Facts:
    """Carry the marks of the tables that an object reads to those that it writes.

    `retained` gives the marks of a table's old rows, which the object may read back from its own target.
    """
    written = {key: provision for key, provision in facts.provides.items() if provision.dialect or provision.exit}
    tables = (key for key in facts.needs if key.startswith(keys.TABLE)) if written else ()
    read = {key: provision for key in tables if (provision := upstream(key)) and provision.is_marked()}
    if not (read or facts.unseen_marks or any(provision.masks or retained(key) for key, provision in written.items())):
        return facts
    while True:  # it may read what it wrote before
        own = {key: with_old_rows(provision, retained(key)) or provision for key, provision in written.items()}
        inputs = _Inputs(facts.needs, read, own)
        marked = {key: _marked(id, facts, provision, inputs) for key, provision in written.items()}
        if marked == written:
            return replace(facts, provides=facts.provides | written, faults=(*facts.faults, *_leaks(id, written)))
        written = marked


def _leaks(id: str, written: Mapping[str, keys.Provision]) -> Iterator[Fault]:
    for key, provision in written.items():
        if provision.exit and (marks := all_marks(provision)):
            origins = ", ".join(sorted({mark.origin for mark in marks}))
            fix = "leave it out, write it to a table and deliver that with an Export, or have it `unmasked`"
            if key.startswith(keys.STORED_QUERY):
                fix = "leave it out, or list under `writes` the tables that its values reach"
            yield Fault(
                "masked-value",
                f"{id} would show the masked {origins} in its {keys.describe_key(key)}",
                fix,
                field=provision.exit,
            )


class _Inputs:
    """The marks of the tables that one object reads."""

    def __init__(
        self,
        needs: Mapping[str, keys.Dependency],
        read: Mapping[str, keys.Provision],
        written: Mapping[str, keys.Provision],
    ) -> None:
        self._needs, self._read, self._written = needs, read, written

    def column(self, key: str, name: str) -> Iterator[keys.Mark]:
        for each in {key, keys.without_catalog(key)}:
            if each in self._read:
                yield from self._relayed(marks_on(self._read[each], name), each, name)
            if each in self._written:
                yield from marks_on(self._written[each], name)

    def unlisted(self) -> Iterator[keys.Mark]:
        """Yield the marks that a `*` carries to columns which the repo does not list."""
        for key, need in self._reads():
            if need.star:
                yield from self._relayed(self._read[key].marks, key, "")

    def used(self, everything: bool) -> Iterator[keys.Mark]:
        for key, need in self._reads():
            names = marked_columns(self._read[key]) if everything or need.star else (*need.columns, *need.row_columns)
            for name in names:
                yield from self.column(key, name)
            if everything:
                yield from self._relayed(self._read[key].marks, key, "")

    def unfollowed(self) -> Iterator[keys.Mark]:
        """Yield the marks of the tables that the object may read in a way that lineage cannot follow."""
        for key, provision in self._read.items():
            if self._needs[key].is_unfollowed:
                yield from self._relayed(all_marks(provision), key, "")

    def in_any_table(self) -> Iterator[keys.Mark]:
        """Yield the marks of every table that the object reads for any purpose, or writes."""
        for provision in (*self._read.values(), *(each for each in self._written.values() if each.dialect)):
            yield from all_marks(provision)

    def _reads(self) -> Iterator[tuple[str, keys.Dependency]]:
        for key, need in self._needs.items():
            if need.flows:
                yield from ((each, need) for each in {key, keys.without_catalog(key)} if each in self._read)

    def _relayed(self, marks: keys.Marks, key: str, name: str) -> Iterable[keys.Mark]:
        """Record a mark's way between writers of one table, so that it cannot keep itself alive by going round them."""
        if self._needs[key].flows and not self._needs[key].owner_only:
            return marks
        here = f"{key}.{name.lower()}"
        return (mark._replace(relays=(*mark.relays, here)) for mark in marks if here not in mark.relays)


def _marked(id: str, facts: keys.Facts, provision: keys.Provision, inputs: _Inputs) -> keys.Provision:
    anywhere = _hidden(inputs.used(everything=True) if facts.opaque else inputs.unlisted(), id)
    anywhere += [*facts.unseen_marks, *_hidden(inputs.unfollowed(), id)]
    anywhere = anywhere if provision.value is None else []  # a value has a query of its own

    def traced(column: keys.Column) -> keys.Column:
        marks = (mark for source in column.sources for mark in inputs.column(*source))
        return replace(column, marks=distinct_marks([*anywhere, *(marks if column.is_copy else map(_computed, marks))]))

    unlisted = []
    if provision.exit and provision.columns is None:
        unlisted = [*anywhere, *_hidden(inputs.in_any_table(), id)]
    elif provision.open or provision.columns is None:
        unlisted = [*anywhere, *_hidden(inputs.used(everything=provision.columns is None), id)]
    return replace(
        provision, columns=provision.columns and tuple(map(traced, provision.columns)), marks=distinct_marks(unlisted)
    )


def _computed(mark: keys.Mark) -> keys.Mark:
    """Return the mark for a computed column. It keeps no characters, as a substring may end anywhere in the value."""
    return mark._replace(rule="redact", version="", keeps_part=False) if mark.keeps_part else mark


def _hidden(marks: Iterable[keys.Mark], id: str) -> list[keys.Mark]:
    return [mark if mark.hidden_by else mark._replace(hidden_by=id) for mark in marks]


def distinct_marks(marks: Iterable[keys.Mark]) -> keys.Marks:
    return tuple(sorted(set(marks)))
