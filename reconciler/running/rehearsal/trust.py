"""What someone else's change may not ask. A rehearsal shows counts, and a count can spell out a masked value."""

from collections.abc import Collection, Mapping

from reconciler.engines.scratch.space import NotRehearsed
from reconciler.language.sql import SqlFacts
from reconciler.model.tables import TableName
from reconciler.running.rehearsal.veils import Veils

TableColumn = tuple[TableName, str]

_OWN_REHEARSAL = "Its author can rehearse it with `--worktree`"


def is_masked(read: Mapping[TableName, Veils], source: TableColumn) -> bool:
    veils = read.get(source[0])
    return veils is None or bool(veils.get(source[1].lower(), any(veils.values())))


def refuse_masked_counts(
    sql: SqlFacts,
    reviewed: SqlFacts | None,
    read: Mapping[TableName, Veils],
    altered: Collection[TableColumn],
    uncompared: Collection[str],
) -> None:
    """Raise NotRehearsed if a query's rows, or its values that are compared, depend on a masked column in a new way.

    `reviewed` is the live version of the query. `altered` are the columns upstream whose values the change decides.
    `uncompared` are the query's columns that the table did not have, so that no count is made of them.
    """
    if not any(veil for veils in read.values() for veil in veils.values()):
        return
    output, was = sql.outputs.get(None), reviewed.outputs.get(None) if reviewed else None
    if output is None or output.open or sql.opaque:
        raise _refusal("it reads a table with masked columns, and cannot be traced by column")

    def masked_among(sources: Collection[TableColumn], is_reviewed: bool) -> list[str]:
        # Reviewed logic such as `salary > floor` is a new question once the change sets `floor`.
        if is_reviewed and not any((table, name.lower()) in altered for table, name in sources):
            return []
        return sorted(f"{table}.{name}" for table, name in sources if is_masked(read, (table, name)))

    if names := masked_among(sql.row_sources, bool(was and was.rows == output.rows)):
        raise _refusal(f"its row count would depend on the masked {', '.join(names)} in a new way")
    for column in output.columns:
        is_harmless = column.is_copy and column.name.lower() in uncompared
        if not is_harmless and (names := masked_among(column.sources, bool(was and column in was.columns))):
            raise _refusal(f"its column {column.name} would depend on the masked {', '.join(names)} in a new way")


def altered_columns(sql: SqlFacts, reviewed: SqlFacts | None, altered: Collection[TableColumn]) -> set[str] | None:
    """The columns of a query whose values the change decides, in lower case. None where it may be any."""
    output, was = sql.outputs.get(None), reviewed.outputs.get(None) if reviewed else None
    if output is None or was is None or output.open or sql.opaque:
        return None
    return {
        column.name.lower()
        for column in output.columns
        if column not in was.columns or any((table, name.lower()) in altered for table, name in column.sources)
    }


def refuse_masked_test(sql: SqlFacts, read: Mapping[TableName, Veils]) -> None:
    """Raise NotRehearsed if a data test that has had no review would count rows by a masked column."""
    is_exposed = any(veil for veils in read.values() for veil in veils.values())
    if is_exposed and (sql.opaque or any(is_masked(read, source) for source in sql.row_sources)):
        raise _refusal("its count would depend on a masked column in a new way")


def refuse_masked_change(columns: Collection[str], veils: Veils, what: str) -> None:
    if masked := sorted(name for name in columns if veils.get(name.lower())):
        raise _refusal(f"{what} the masked {', '.join(masked)}, which would show in its counts")


def _refusal(why: str) -> NotRehearsed:
    return NotRehearsed(f"{why}. {_OWN_REHEARSAL}")
