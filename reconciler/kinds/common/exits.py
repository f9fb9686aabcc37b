"""The columns whose values leave lineage by a task's output, a hook, or a script's file or function."""

from msgspec.structs import replace

from reconciler.model.facts import Column, Provision, table_key
from reconciler.sql.facts import ANY_COLUMN, SqlFacts, SqlOutline, TableColumn
from reconciler.sql.lineage.resolve import ShapeOf

# One column that stands for all the values that leave. None means that they may come from any column.
ExitColumns = tuple[Column, ...] | None


def record_exit(provides: dict[str, Provision], field: str, columns: ExitColumns) -> None:
    """Give these columns to the hook, the file or the output whose SQL is at `field`, if there is one."""
    for key, provision in list(provides.items()):
        if provision.exit and field in (provision.exit, f"{provision.exit}.sql"):
            provides[key] = replace(provision, columns=columns)


def shown_by(query: SqlFacts, connection: str, shape_of: ShapeOf) -> ExitColumns:
    output = query.outputs.get(None)
    if output is None or not output.is_complete:
        return read_by(query, connection, shape_of)
    return _one_column({source for column in output.columns for source in column.sources}, query, connection)


def written_by(hook: SqlFacts, connection: str, shape_of: ShapeOf) -> ExitColumns:
    """Return what a hook writes. A value that stays in its own column is left out.

    A hook that writes no lasting table may fill a file, a variable or a temporary table, so all that it reads counts.
    """
    outputs = {table: output for table, output in hook.outputs.items() if table}
    if not outputs:
        return read_by(hook, connection, shape_of)
    columns = ((table, column) for table, output in outputs.items() for column in output.columns)
    listed = {source for table, column in columns for source in column.sources if source != (table, column.name)}
    return _one_column(listed.union(*(each.unlisted_sources for each in outputs.values())), hook, connection)


def read_by(sql: SqlFacts, connection: str, shape_of: ShapeOf) -> ExitColumns:
    sources = {(table, name) for table, names in sql.uses.items() for name in names}
    starred = ((table, shape) for table in sql.stars if (shape := shape_of(table)))
    sources |= {(table, name) for table, shape in starred for name in (*dict(shape.columns), *shape.masked)}
    return _one_column(sources, sql, connection)


def given_by_functions(script: SqlOutline, connection: str, shape_of: ShapeOf) -> ExitColumns:
    """Return the masked columns that the functions which a script creates may give to their callers."""
    masked = ((table, name) for table in script.unfollowed if (shape := shape_of(table)) for name in shape.masked)
    words = {*script.function_words}
    named = ((table, name) for table, name in masked if name in words or ANY_COLUMN in (name, *words))
    return (Column("value", sources=tuple((table_key(connection, table), name) for table, name in named)),)


def _one_column(sources: set[TableColumn], sql: SqlFacts, connection: str) -> ExitColumns:
    if sql.opaque and not sql.misplaced:
        return None
    keyed = ((table_key(connection, table), name) for table, name in sources | sql.misplaced)
    return (Column("value", sources=tuple(sorted(keyed))),)
