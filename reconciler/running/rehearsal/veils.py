"""How much of each column a sample may show.

A mask's rule is safe only on the values that it was approved for: one that keeps the last four characters would show
the first four of a value that a change has reversed. So a change's own definitions can only hide more, and its SQL is
traced anew over the columns that the database really has.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import IntEnum
from functools import partial

from reconciler.language.sql import OutputColumn, SqlFacts
from reconciler.model.marks import marked_offer
from reconciler.model.masks import masks_for
from reconciler.model.snapshot import Snapshot, value_of
from reconciler.model.tables import TableName


class Veil(IntEnum):
    PLAIN = 0
    RULED = 1  # by its live mask
    HIDDEN = 2


Veils = Mapping[str, Veil]  # by column, in lower case


def merged(pairs: Iterable[tuple[str, Veil]]) -> dict[str, Veil]:
    return {name.lower(): veil for name, veil in sorted(pairs, key=lambda pair: pair[1])}


def marked(live: Snapshot, proposed: Snapshot, key: str, names: Sequence[str]) -> Veils:
    approved, wished = (masks_for(marked_offer(each, key), names, partial(value_of, each)) for each in (live, proposed))

    def veil(name: str) -> Veil:
        if name in wished and wished[name] != approved.get(name):
            return Veil.HIDDEN
        return Veil.RULED if name in approved else Veil.PLAIN

    return merged((name, veil(name)) for name in names)


def in_prod(live: Snapshot, proposed: Snapshot, key: str, names: Sequence[str]) -> Veils:
    """Nobody has said what may be shown of a table that no live definition names, such as a catalog's statistics."""
    if live.providers(key) or live.users(key):
        return marked(live, proposed, key, names)
    return merged((name, Veil.HIDDEN) for name in names)


def veil_in(read: Mapping[TableName, Veils], source: tuple[TableName, str]) -> Veil:
    """Return how much may be shown of a column that a query reads. An unknown one takes its table's strictest."""
    veils = read.get(source[0], {"": Veil.HIDDEN})
    return veils.get(source[1].lower(), max(veils.values(), default=Veil.PLAIN))


def traced(
    sql: SqlFacts, reviewed: SqlFacts | None, names: Sequence[str], own: Veils, read: Mapping[TableName, Veils]
) -> Veils:
    """Of a query's columns. `reviewed` is the live version of the query, and `own` has the marks of its target."""
    veil_of = partial(veil_in, read)
    output, was = sql.outputs.get(None), reviewed and reviewed.outputs.get(None)
    if output is None or output.open or sql.opaque or sql.problems or len(output.columns) != len(names):
        is_exposed = any(veil for veils in (own, *read.values()) for veil in veils.values())
        return merged((name, Veil.HIDDEN if is_exposed else Veil.PLAIN) for name in names)

    # A join on a masked column makes the other side's values equal to it.
    choosing = max(map(veil_of, sql.row_sources), default=Veil.PLAIN)
    if choosing is Veil.HIDDEN or (choosing and not (was and was.rows == output.rows)):
        return merged((name, Veil.HIDDEN) for name in names)

    approved = was.columns if was else ()
    # Where this task is the one that masks a column, its plain sources must not come out under another name.
    guarded = {s for c in approved if own.get(c.name.lower()) and not any(map(veil_of, c.sources)) for s in c.sources}
    return merged(
        (name, _veil(column, column in approved, own.get(name.lower(), Veil.PLAIN), veil_of, guarded))
        for name, column in zip(names, output.columns, strict=True)
    )


def _veil(
    column: OutputColumn,
    is_approved: bool,
    own: Veil,
    veil_of: Callable[[tuple[TableName, str]], Veil],
    guarded: set[tuple[TableName, str]],
) -> Veil:
    sources = set(map(veil_of, column.sources))
    if not own and not any(sources):
        return Veil.PLAIN if is_approved or guarded.isdisjoint(column.sources) else Veil.HIDDEN
    # This ignores `unmasked`, which was approved for other rows: the average salary of one person is a salary.
    is_as_approved = is_approved and own is Veil.RULED and sources in (set(), {Veil.PLAIN}, {Veil.RULED})
    return Veil.RULED if is_as_approved else Veil.HIDDEN
