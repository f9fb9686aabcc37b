"""How much of each column a sample may show.

A mask's rule is safe only on the values that it was approved for: one that keeps the last four characters would show
the first four of a value that a change has reversed. So a change's own definitions can only hide more, and its SQL is
traced anew over the columns that the database really has.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import IntEnum
from functools import partial

from reconciler.model.mask_propagation import marked_table
from reconciler.model.masks import masks_for
from reconciler.model.repo_state import RepoState, value_of
from reconciler.model.tables import TableName
from reconciler.sql.facts import OutputColumn, SqlFacts


class Visibility(IntEnum):
    PLAIN = 0
    RULED = 1  # by its live mask
    HIDDEN = 2


Visibilities = Mapping[str, Visibility]  # by column, in lower case


def strictest_by_column(pairs: Iterable[tuple[str, Visibility]]) -> dict[str, Visibility]:
    return {name.lower(): visibility for name, visibility in sorted(pairs, key=lambda pair: pair[1])}


def by_marks(live: RepoState, proposed: RepoState, key: str, names: Sequence[str]) -> Visibilities:
    """Return each column's visibility by its marks. A mask that the change adds or alters hides the column."""
    approved, wished = (masks_for(marked_table(each, key), names, partial(value_of, each)) for each in (live, proposed))

    def visibility(name: str) -> Visibility:
        if name in wished and wished[name] != approved.get(name):
            return Visibility.HIDDEN
        return Visibility.RULED if name in approved else Visibility.PLAIN

    return strictest_by_column((name, visibility(name)) for name in names)


def in_prod(live: RepoState, proposed: RepoState, key: str, names: Sequence[str]) -> Visibilities:
    """Return the visibility of a table in prod. One that no live definition names, such as a catalog's, is hidden."""
    if live.providers(key) or live.users(key):
        return by_marks(live, proposed, key, names)
    return strictest_by_column((name, Visibility.HIDDEN) for name in names)


def of_source(read: Mapping[TableName, Visibilities], source: tuple[TableName, str]) -> Visibility:
    """Return how much may be shown of a column that a query reads. An unknown one takes its table's strictest."""
    veils = read.get(source[0], {"": Visibility.HIDDEN})
    return veils.get(source[1].lower(), max(veils.values(), default=Visibility.PLAIN))


def of_query(
    sql: SqlFacts,
    reviewed: SqlFacts | None,
    names: Sequence[str],
    own: Visibilities,
    read: Mapping[TableName, Visibilities],
) -> Visibilities:
    """Return the visibility of a query's columns. `reviewed` is its live version, and `own` is its target's."""
    visibility_of = partial(of_source, read)
    output, was = sql.outputs.get(None), reviewed and reviewed.outputs.get(None)
    if output is None or output.open or sql.opaque or sql.problems or len(output.columns) != len(names):
        is_exposed = any(visibility for veils in (own, *read.values()) for visibility in veils.values())
        return strictest_by_column((name, Visibility.HIDDEN if is_exposed else Visibility.PLAIN) for name in names)

    # A join on a masked column makes the other side's values equal to it.
    choosing = max(map(visibility_of, sql.row_sources), default=Visibility.PLAIN)
    if choosing is Visibility.HIDDEN or (choosing and not (was and was.rows == output.rows)):
        return strictest_by_column((name, Visibility.HIDDEN) for name in names)

    approved = was.columns if was else ()
    # Where this task is the one that masks a column, its plain sources must not come out under another name.
    guarded = {
        s for c in approved if own.get(c.name.lower()) and not any(map(visibility_of, c.sources)) for s in c.sources
    }
    return strictest_by_column(
        (name, _of_column(column, column in approved, own.get(name.lower(), Visibility.PLAIN), visibility_of, guarded))
        for name, column in zip(names, output.columns, strict=True)
    )


def _of_column(
    column: OutputColumn,
    is_approved: bool,
    own: Visibility,
    visibility_of: Callable[[tuple[TableName, str]], Visibility],
    guarded: set[tuple[TableName, str]],
) -> Visibility:
    sources = set(map(visibility_of, column.sources))
    if not own and not any(sources):
        return Visibility.PLAIN if is_approved or guarded.isdisjoint(column.sources) else Visibility.HIDDEN
    # This ignores `unmasked`, which was approved for other rows: the average salary of one person is a salary.
    is_as_approved = (
        is_approved and own is Visibility.RULED and sources in (set(), {Visibility.PLAIN}, {Visibility.RULED})
    )
    return Visibility.RULED if is_as_approved else Visibility.HIDDEN
