"""What may be disclosed: how much of each column a sample of rows shows, and which row counts could leak a value."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from enum import IntEnum
from functools import partial

from reconciler.engines.base.scratch import NotRehearsed
from reconciler.model.facts import MASKING
from reconciler.model.graphs import reachable
from reconciler.model.mask_propagation import marked_table
from reconciler.model.masks import masks_for
from reconciler.model.repo_state import RepoState, facts_in, upstream, value_of
from reconciler.model.tables import TableName
from reconciler.sql.facts import OutputColumn, SqlFacts, TableColumn
from reconciler.sql.lineage.values import unnumbered

ROWS = ""  # in place of a column's name among those that a change alters: it decides which rows the table has

_OWN_REHEARSAL = "Its author can rehearse it with `--worktree`"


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
    suspects = _may_be_renamed_masks(proposed, key, names)

    def visibility(name: str) -> Visibility:
        if name in suspects or (name in wished and wished[name] != approved.get(name)):
            return Visibility.HIDDEN
        return Visibility.RULED if name in approved else Visibility.PLAIN

    return strictest_by_column((name, visibility(name)) for name in names)


def _may_be_renamed_masks(state: RepoState, key: str, names: Sequence[str]) -> set[str]:
    """Return those of a table's real columns that the repo does not list, and that may be masked ones by other names.

    Any may be, if a masked column is missing. Otherwise it is one that a join has renamed, to `email_1` or `b_email`,
    because an external table has an `email` that it does not list, or one that the database has named, as `t.email`.
    """
    if not (state.providers(MASKING) and (table := marked_table(state, key))):
        return set()
    unlisted = {name for name in names if not table.columns_named(name) and name.lower() not in table.masks}
    expected = {name for name in table.masked_names() if table.columns_named(name) or table.storage == "view"}
    if expected.difference(table.retained, map(str.lower, names)):
        return unlisted
    if not unlisted or table.open or (table.owns and table.storage == "elsewhere"):
        return set()
    above = (facts_in(state, id) for id in reachable(state.providers(key), partial(upstream, state)))
    masked = {name for facts in above for provision in facts.provides.values() for name in provision.masked_names()}
    stems, endings = set(map(unnumbered, masked)), tuple(f"_{name}" for name in masked)
    numbered = {name for name in unlisted if name.lower() != unnumbered(name) and unnumbered(name) in stems}
    made_up = {name for name in unlisted if masked and ("." in name or "(" in name)}
    return numbered | made_up | {name for name in unlisted if name.lower().endswith(endings)}


def in_prod(live: RepoState, proposed: RepoState, key: str, names: Sequence[str]) -> Visibilities:
    """Return the visibility of a table in prod. One that no live definition names, such as a catalog's, is hidden."""
    if live.providers(key) or live.users(key):
        return by_marks(live, proposed, key, names)
    return strictest_by_column((name, Visibility.HIDDEN) for name in names)


def of_source(read: Mapping[TableName, Visibilities], source: tuple[TableName, str]) -> Visibility:
    """Return how much may be shown of a column that a query reads. An unknown one takes its table's strictest."""
    visibilities = read.get(source[0], {"": Visibility.HIDDEN})
    return visibilities.get(source[1].lower(), max(visibilities.values(), default=Visibility.PLAIN))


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
    if output is None or not output.is_complete or sql.opaque or sql.problems or len(output.columns) != len(names):
        is_exposed = any(visibility for table in (own, *read.values()) for visibility in table.values())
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


def refuse_masked_counts(
    sql: SqlFacts,
    reviewed: SqlFacts | None,
    read: Mapping[TableName, Visibilities],
    altered: Collection[TableColumn],
    uncompared: Collection[str],
) -> None:
    """Raise NotRehearsed if a query's rows, or its values that are compared, depend on a masked column in a new way.

    `reviewed` is the live version of the query. `altered` are the columns upstream whose values the change decides.
    `uncompared` are the query's columns that the table did not have, so that no count is made of them.
    """
    if not _has_masked_columns(read):
        return
    output = sql.outputs.get(None)
    if output is None or output.open or sql.opaque:
        raise _refusal("it reads a table with masked columns, and cannot be traced by column")
    # Reviewed logic such as `salary > floor` asks a new question once the change sets `floor`, or picks the rows.
    changed = altered_columns(sql, reviewed, read, altered)
    has_new_rows = changed is None or ROWS in changed
    if has_new_rows and (names := _masked_among(sql.row_sources, read)):
        raise _refusal(f"its row count would depend on the masked {names} in a new way")
    for column in output.columns:
        name = column.name.lower()
        is_changed = changed is None or name in changed
        is_new = (is_changed and name not in uncompared) if column.is_copy else (is_changed or has_new_rows)
        if is_new and (names := _masked_among(column.sources, read)):
            raise _refusal(f"its column {column.name} would depend on the masked {names} in a new way")


def altered_columns(
    sql: SqlFacts, reviewed: SqlFacts | None, read: Collection[TableName], altered: Collection[TableColumn]
) -> set[str] | None:
    """Return the query's columns whose values the change decides, and ROWS if it picks the rows. None means all."""
    output, was = sql.outputs.get(None), reviewed.outputs.get(None) if reviewed else None
    if output is None or was is None or output.open or sql.opaque:
        return None
    names = {c.name.lower() for c in output.columns if c not in was.columns or _any_altered(c.sources, altered)}
    return names | {ROWS} if was.rows != output.rows or _has_altered_rows(sql, read, altered) else names


def refuse_masked_test(
    sql: SqlFacts, read: Mapping[TableName, Visibilities], altered: Collection[TableColumn], *, is_reviewed: bool
) -> None:
    """Raise NotRehearsed if a data test counts rows by a masked column, and the change sets the test or its input."""
    is_new = not is_reviewed or _has_altered_rows(sql, read, altered)
    if is_new and _has_masked_columns(read) and (sql.opaque or _masked_among(sql.row_sources, read)):
        raise _refusal("its count would depend on a masked column in a new way")


def _has_altered_rows(sql: SqlFacts, read: Collection[TableName], altered: Collection[TableColumn]) -> bool:
    return _any_altered([*sql.row_sources, *((table, ROWS) for table in read)], altered)


def _any_altered(sources: Collection[TableColumn], altered: Collection[TableColumn]) -> bool:
    return any((table, name.lower()) in altered for table, name in sources)


def _has_masked_columns(read: Mapping[TableName, Visibilities]) -> bool:
    return any(visibility for table in read.values() for visibility in table.values())


def _masked_among(sources: Collection[TableColumn], read: Mapping[TableName, Visibilities]) -> str:
    return ", ".join(sorted(f"{table}.{name}" for table, name in sources if of_source(read, (table, name))))


def refuse_masked_change(columns: Collection[str], visibilities: Visibilities, what: str) -> None:
    if masked := sorted(name for name in columns if visibilities.get(name.lower())):
        raise _refusal(f"{what} the masked {', '.join(masked)}, which would show in its counts")


def _refusal(why: str) -> NotRehearsed:
    return NotRehearsed(f"{why}. {_OWN_REHEARSAL}")
