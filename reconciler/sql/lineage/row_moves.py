"""DDL that moves rows from one table to another, such as `RENAME TABLE`. The parser keeps it as text."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from reconciler.model.tables import TableName
from reconciler.sql.lineage.words import Words


class RowMove(NamedTuple):
    how: Literal["rename", "swap", "share"]  # to share is to put rows beside the target's own, by column name
    source: TableName
    target: TableName


def row_moves(code: Words) -> list[RowMove]:
    """Return what one statement moves, in order. The list is empty for any other statement."""
    if code.has(0, "rename", "table"):
        return [RowMove("rename", *pair) for pair in _pairs(code, "to")]
    if code.has(0, "exchange", "tables"):
        return [RowMove("swap", *pair) for pair in _pairs(code, "and")]
    table, end = code.table_at(2)
    return list(_of_alter(code, table, end)) if table and code.has(0, "alter", "table") else []


def _pairs(code: Words, between: str) -> Iterator[tuple[TableName, TableName]]:
    for index in code.places_of(between):
        first, second = code.table_at(code.start_of_name(index - 1))[0], code.table_at(index + 1)[0]
        if first and second:
            yield first, second


def _of_alter(code: Words, table: TableName, start: int) -> Iterator[RowMove]:
    def after(*words: str) -> Iterator[TableName]:
        places = (index + len(words) for index in code.places_of(*words) if index >= start)
        return (other for index in places if (other := code.table_at(index)[0]))

    if code.has(start, "set", "schema") and (schema := code.table_at(start + 2)[0]):
        yield RowMove("rename", table, table._replace(schema=schema.name))
    if code.has(start, "inherit"):
        yield from (RowMove("share", table, parent) for parent in after("inherit"))
    if code.places_of("move", "partition"):
        yield from (RowMove("share", table, other) for other in after("to", "table"))
    # In PostgreSQL a partition is a table, which has its bounds after it. In ClickHouse it comes FROM a table.
    has_bounds = code.places_of("for", "values") or code.has(len(code.tokens) - 1, "default")
    if code.places_of("attach", "partition") and not has_bounds:
        yield from (RowMove("share", other, table) for other in after("from"))
    exchanged = after("with", "table") if code.places_of("exchange", "partition") else ()
    for other in (*exchanged, *(after("attach", "partition") if has_bounds else ())):
        yield from (RowMove("share", other, table), RowMove("share", table, other))
