"""A live database's tables and views, as drafts."""

from collections.abc import Iterable, Sequence
from typing import Any

from reconciler.engines.registry import open_engine
from reconciler.environments import ENVIRONMENTS
from reconciler.importers.drafts import Destination, ImportedTable, Origin, definition_name
from reconciler.index.workspace import Workspace
from reconciler.model.diagnostics import CannotRun, Finding
from reconciler.model.facts import connection_key
from reconciler.model.operations import WorkFailed
from reconciler.model.repo_state import RepoState
from reconciler.model.results import RelationInfo
from reconciler.model.tables import ColumnSpec, Index, TableName
from reconciler.sql.dialects.types import normal_expression, normal_type
from reconciler.sql.names import column_name


def read_database(
    workspace: Workspace, state: RepoState, name: str, env: str, schemas: Sequence[str]
) -> list[RelationInfo]:
    connection = state.object(connection_key(name))
    settings = connection and ENVIRONMENTS[env].connection_settings(connection)
    if connection is None or not settings:
        raise CannotRun(f"connection {name} has no `{env}` settings", "add them, or choose the others with --env")
    try:
        with open_engine(connection.spec["type"], settings, workspace.root, workspace.tell) as engine:
            tables, wanted = engine.tables(), {schema.lower() for schema in schemas}
            if unknown := wanted - {table.schema.lower() for table in tables}:
                known = ", ".join(sorted({table.schema for table in tables})) or "none"
                raise CannotRun(f"{name} has no table in a schema {min(unknown)}", f"its schemas with tables: {known}")
            chosen = (table for table in tables if not wanted or table.schema.lower() in wanted)
            return [found for table in chosen if (found := engine.inspect(table))]
    except WorkFailed as failure:
        raise CannotRun(f"Connection {name}: {failure.message}") from None


def drafts_of(
    relations: Iterable[RelationInfo], destination: Destination, external: bool
) -> tuple[list[ImportedTable], list[Finding]]:
    """Turn tables and views into drafts. With `external`, a view becomes a Table like any other."""
    drafts, findings, dialect = [], list[Finding](), destination.dialect

    def each_spelled(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(definition_name(name, dialect) for name in names)

    for found in relations:
        origin = Origin(str(found.table), 0)
        parts = each_spelled((found.table.schema, found.table.name))
        table = TableName(*(column_name(part, dialect) for part in parts))
        draft = ImportedTable(origin, table, ".".join(parts))
        if found.query == "" and not external:
            findings.append(origin.skipped("this user may not read the view's query"))
            continue
        if found.query and not external:
            draft.mode, draft.sql = "view", found.query
        else:
            draft.columns = {column.name: _column(column, origin, dialect, findings) for column in found.columns}
            draft.primary_key = each_spelled(found.primary_key)
            draft.indexes = [Index(each_spelled(index.columns), index.unique) for index in found.indexes]
        for name in found.other_indexes:
            findings.append(origin.not_carried(f"index {name} is on an expression or on some rows; it stays as it is"))
        drafts.append(draft)
    return drafts, findings


def _column(column: ColumnSpec, origin: Origin, dialect: str, findings: list[Finding]) -> dict[str, Any]:
    try:
        type_ = normal_type(column.type, dialect)
    except ValueError:
        type_ = "text"
        findings.append(origin.not_carried(f"{column.name} has the type {column.type}, which is written as text"))
    default = column.default
    try:
        if default and "nextval(" in default.lower():
            raise ValueError("a sequence is no part of a definition")
        default = default and normal_expression(default, dialect)
    except ValueError:
        findings.append(origin.not_carried(f"the default of {column.name}, {default}, stays only in the database"))
        default = None
    return {
        "name": definition_name(column.name, dialect),
        "type": type_,
        "nullable": column.nullable and None,
        "default": default,
    }
