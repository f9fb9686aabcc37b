"""Refuses the parts of someone else's change whose row counts could spell out a masked value."""

from collections.abc import Collection, Mapping

from reconciler.engines.base.scratch import NotRehearsed
from reconciler.model.tables import TableName
from reconciler.rehearsal.sample_visibility import Visibilities, of_source
from reconciler.sql.facts import SqlFacts, TableColumn

ROWS = ""  # in place of a column's name among those that a change alters: it decides which rows the table has

_OWN_REHEARSAL = "Its author can rehearse it with `--worktree`"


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
    return any(visibility for veils in read.values() for visibility in veils.values())


def _masked_among(sources: Collection[TableColumn], read: Mapping[TableName, Visibilities]) -> str:
    return ", ".join(sorted(f"{table}.{name}" for table, name in sources if of_source(read, (table, name))))


def refuse_masked_change(columns: Collection[str], veils: Visibilities, what: str) -> None:
    if masked := sorted(name for name in columns if veils.get(name.lower())):
        raise _refusal(f"{what} the masked {', '.join(masked)}, which would show in its counts")


def _refusal(why: str) -> NotRehearsed:
    return NotRehearsed(f"{why}. {_OWN_REHEARSAL}")
