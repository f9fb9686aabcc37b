"""Creates and replaces the views that tasks define, and leaves alone one that has not changed."""

from collections.abc import Sequence

from reconciler.engines.database import Database
from reconciler.engines.state import Note
from reconciler.model.tables import ColumnSpec, TableName


def is_unchanged(database: Database, view: TableName, note: Note, query: str) -> bool:
    """The stored text differs after an edit by hand, and on PostgreSQL after a table that it reads was renamed."""
    return note.query == query and note.stored_query is not None and note.stored_query == database.stored_query(view)


def put_view(database: Database, view: TableName, query: str, columns: Sequence[ColumnSpec]) -> Note:
    """Gives the note to keep. `columns` are those that were published."""
    database.put_view(view, query)
    return Note(tuple(columns), query=query, stored_query=database.stored_query(view))


def only_columns(database: Database, query: str, names: Sequence[str]) -> str:
    return f"SELECT {database.names(names)} FROM (\n{query}\n) AS published"
