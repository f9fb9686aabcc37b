"""Reads what a database holds, whoever made it."""

import re

from reconciler.engines.database import OWN_SCHEMA, Database, spare_name
from reconciler.engines.state import Note, State
from reconciler.model.drift import Found
from reconciler.model.retained import RowsFound
from reconciler.model.tables import Index, TableName

_SYSTEM_SCHEMAS = (OWN_SCHEMA, "information_schema", "pg_catalog", "mysql", "performance_schema", "sys")
_NAME = r'(?:"(?:[^"]|"")*"|[^\s"()])+'
# DuckDB keeps the whole statement, and the others only its query.
_CREATE_VIEW = re.compile(rf"CREATE VIEW {_NAME} (\((?:{_NAME}| )+\) )?AS (.*)", re.DOTALL)


def tables_in(database: Database) -> list[TableName]:
    rows = database.execute(
        "SELECT table_schema, table_name FROM information_schema.tables "
        f"WHERE table_catalog IN ({database.text(database.catalog)}, 'def') AND table_type NOT LIKE '%TEMPORARY' "
        f"AND table_schema NOT IN ({database.texts(_SYSTEM_SCHEMAS)})"
    )
    return sorted(TableName(*row) for row in rows)


def look_at(database: Database, name: TableName) -> Found | None:
    table = database.resolve(name)
    kind = database.kind(table)
    if kind != "table":
        return Found(table, database.columns(table), query=view_query(database, table)) if kind else None
    shape = database.shape(table)
    plain = tuple(Index(index.columns, index.unique) for index in shape.indexes if index.plain)
    others = tuple(index.name for index in shape.indexes if not index.plain)
    return Found(table, shape.columns, shape.primary_key, plain, others)


def view_query(database: Database, view: TableName) -> str:
    """Empty if this user may not see it."""
    rows = database.execute(
        "SELECT table_schema, table_name, view_definition FROM information_schema.views "
        f"WHERE lower(table_schema) = lower({database.text(view.schema)}) "
        f"AND lower(table_name) = lower({database.text(view.name)})"
    )
    texts = (row[2] for row in rows if database.identity(TableName(*row[:2])) == database.identity(view))
    text = (next(texts, "") or "").strip().removesuffix(";")
    if whole := _CREATE_VIEW.fullmatch(text):
        return f"SELECT * FROM ({whole[2]}) AS named {whole[1]}".rstrip() if whole[1] else whole[2]
    return text


def as_stored(database: Database, query: str) -> str:
    """How the database would spell a view's query. Only it can tell, so it is shown one for a moment."""
    spare = TableName(OWN_SCHEMA, spare_name())
    with database.transaction(keep=False):
        database.execute(f"CREATE VIEW {database.table(spare)} AS {query}\n")
        stored = view_query(database, spare)
        database.execute(f"DROP VIEW {database.table(spare)}")  # MySQL would not roll it back
    return stored


def has_rows(database: Database, table: TableName) -> bool:
    return bool(database.execute(f"SELECT 1 FROM {database.table(table)} LIMIT 1"))


def rows_found(database: Database, state: State, name: TableName) -> RowsFound | None:
    table = database.resolve(name)
    with database.transaction(keep=False):
        if database.kind(table) is None:
            # This may be an empty stand-in for prod's database, or a login that may not see the table.
            return RowsFound() if state.is_set_up() and state.note(table) == Note() else None
        if not has_rows(database, table):
            return RowsFound()
        return RowsFound([column.name.lower() for column in database.columns(table)], state.marks(table))
