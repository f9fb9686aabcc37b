"""Finds the views that no definition owns, and that a change to their tables would break. It changes nothing."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

import sqlglot
from sqlglot.errors import SqlglotError

from reconciler.engines.base.database import Database, TransientError
from reconciler.engines.base.table_schema import names_of
from reconciler.model.objects import short_hash
from reconciler.model.operations import WorkFailed
from reconciler.model.tables import TableLoss, TableName
from reconciler.sql.outline import outline_sql
from reconciler.sql.parsing import UnreadableSql
from reconciler.sql.rewriting import redirect_tables

_STAND_IN = "reconcile_changed_"
_ECHO = re.compile(r"\s*^(LINE \d+:|Candidate bindings|HINT:).*", re.DOTALL | re.MULTILINE)


def broken_views(
    database: Database,
    losses: Sequence[TableLoss],
    is_owned: Callable[[TableName], bool],
    check: Callable[[str], object],
) -> Iterator[tuple[TableName, str, str]]:
    """Yield each such view, with the id of the change and the reason.

    The database judges: `check` gets the view's query over tables of the new shape, and raises if it is invalid.
    """
    by_table = {database.identity(loss.table): loss for loss in losses}
    waiting = {view: definition for view, definition in sorted(database.views().items()) if not is_owned(view)}
    reached: dict[TableName, str] = {}  # the views that read a changed table, each with its query over tables alone
    names = {table.name.lower() for table in by_table}
    while names:  # first the views on the tables, and then the views on those
        readers = [view for view, definition in waiting.items() if any(name in definition.lower() for name in names)]
        names = set()
        for view in readers:
            query = _without_views(database, _query_in(waiting[view], database.dialect), reached)
            reads = outline_sql(query, database.dialect, database.default_schema).reads
            if changed := {table: loss for table in reads if (loss := by_table.get(database.identity(table)))}:
                reached[database.identity(view)] = query
                names.add(view.name.lower())
                del waiting[view]
                if found := _breakage(database, query, changed, check):
                    yield view, *found


def _without_views(database: Database, query: str, views: Mapping[TableName, str]) -> str:
    """Put these views' own queries in the place of their names."""
    reads = outline_sql(query, database.dialect, database.default_schema).reads
    inner = {table: views[name] for table in reads if (name := database.identity(table)) in views}
    places = {table: TableName("", f"reconcile_view_{short_hash(table)}") for table in inner}
    try:
        moved = redirect_tables(query, places.get, database.dialect, database.default_schema)
    except UnreadableSql:
        return query
    common = ", ".join(f"{places[table].name} AS (\n{text}\n)" for table, text in inner.items())
    return f"WITH {common} SELECT * FROM (\n{moved}\n) AS inlined" if inner else query


def _query_in(definition: str, dialect: str) -> str:
    if definition.upper().startswith("CREATE "):
        with suppress(SqlglotError):
            if query := sqlglot.parse_one(definition, dialect).expression:
                return str(query.sql(dialect))
    return definition.rstrip("; \n")


def _breakage(
    database: Database, query: str, changed: Mapping[TableName, TableLoss], check: Callable[[str], object]
) -> tuple[str, str] | None:
    follows = database.capabilities.views_follow_renames
    for loss in changed.values():
        if loss.is_dropped or (loss.is_renamed and not follows):
            return loss.id, f"it reads {loss.table}, which is {'dropped' if loss.is_dropped else 'renamed'}"
    places = {table: TableName("", f"{_STAND_IN}{place}") for place, table in enumerate(changed)}

    def error_with(shapes: Mapping[TableName, TableLoss]) -> str:
        tried = {table: shapes.get(table) or TableLoss("", loss.table) for table, loss in changed.items()}
        stand_ins = ", ".join(
            f"{places[table].name} AS ({_in_new_shape(database, loss, check)})" for table, loss in tried.items()
        )
        moved = redirect_tables(query, places.get, database.dialect, database.default_schema)
        return _error_of(check, f"WITH {stand_ins} SELECT 1 AS one FROM (\n{moved}\n) AS asked")

    try:
        can_be_tried = not error_with({})
    except UnreadableSql:
        can_be_tried = False
    for table, loss in changed.items():
        if can_be_tried and (error := error_with({table: loss})):
            return loss.id, re.sub(rf"{_STAND_IN}\d+", loss.table.name, _ECHO.sub("", error))
        lost = [*loss.dropped, *(() if follows else loss.renamed)]
        named = [name for name in lost if re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", query)]
        if named and not can_be_tried:
            return loss.id, f"it could not be tried, and names the column {named[0]}, which {loss.table} loses"
    return None


def _in_new_shape(database: Database, loss: TableLoss, check: Callable[[str], object]) -> str:
    table, fold = database.resolve(loss.table), database.fold
    dropped, retyped = set(map(fold, loss.dropped)), {fold(name): type for name, type in loss.retyped.items()}
    renamed = {} if database.capabilities.views_follow_renames else {fold(k): v for k, v in loss.renamed.items()}

    def value(name: str) -> str:
        cast = f"CAST(NULL AS {retyped.get(fold(name))})"
        return cast if fold(name) in retyped and not _error_of(check, f"SELECT {cast} AS one") else database.name(name)

    names = [name for name in names_of(database.columns(table)) if fold(name) not in dropped]
    columns = ", ".join(f"{value(name)} AS {database.name(renamed.get(fold(name), name))}" for name in names)
    return f"SELECT {columns or '1 AS reconcile_nothing'} FROM {database.table(table)}"


def _error_of(check: Callable[[str], object], query: str) -> str:
    try:
        check(query)
    except WorkFailed as failure:
        if failure.code != "database-error" or isinstance(failure, TransientError):
            raise
        return failure.message
    return ""
