"""Drops and recreates dependent views, with their grants and comments. PostgreSQL cannot alter what a view reads."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec import Struct

from reconciler.engines.base.database import Database
from reconciler.engines.base.state_tables import StateTables
from reconciler.engines.postgres.catalog import oid, try_statements
from reconciler.model.operations import WorkFailed
from reconciler.model.tables import ColumnSpec, TableName


class _View(Struct, frozen=True):
    name: TableName
    kind: str  # VIEW or MATERIALIZED VIEW
    options: str
    query: str
    ending: str
    columns: tuple[ColumnSpec, ...]
    extras: list[tuple[str | None, str]]  # statements that give back what it had, each with its column if it has one


def put_view(database: Database, name: TableName, query: str) -> None:
    if not database.kind(name):
        database.execute(f"CREATE VIEW {database.table(name)} AS {query}\n")
        return
    view = _read(database, name)
    if try_statements(database, f"CREATE OR REPLACE VIEW {database.table(name)} {view.options} AS {query}\n"):
        with readers_set_aside(database, name):
            database.execute(f"DROP VIEW {database.table(name)}")
            database.execute(_create_sql(database, view, query))
            _restore_extras(database, view)


@contextmanager
def readers_set_aside(database: Database, table: TableName, columns: Sequence[str] | None = None) -> Iterator[None]:
    """Drop the views that read the table, or just these columns of it, and create them again after the block."""
    views = [_read(database, name) for name in _readers(database, table, columns)]
    for view in reversed(views):
        database.execute(f"DROP {view.kind} {database.table(view.name)}")
    yield
    for view in views:
        _restore(database, view, table)


def _readers(database: Database, table: TableName, columns: Sequence[str] | None) -> list[TableName]:
    """Return the views that read a table, directly or not, each after all the views that it reads."""
    reads = "pg_depend d JOIN pg_rewrite r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid"
    of_view = "d.refclassid = 'pg_class'::regclass AND r.rulename = '_RETURN' AND r.ev_class <> d.refobjid"
    chosen = "true" if columns is None else f"attname = ANY (ARRAY[{database.texts(columns)}]::name[])"
    rows = database.execute(
        f"""WITH RECURSIVE reader (id, depth) AS (
            SELECT r.ev_class, 1 FROM {reads} LEFT JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
            WHERE {of_view} AND d.refobjid = {oid(database, table)} AND {chosen}
            UNION SELECT r.ev_class, depth + 1 FROM {reads} JOIN reader ON d.refobjid = reader.id WHERE {of_view}
        ) CYCLE id SET looped USING path
        SELECT nspname, relname FROM reader JOIN pg_class c ON c.oid = id JOIN pg_namespace n ON n.oid = relnamespace
        GROUP BY 1, 2 ORDER BY max(depth), 1, 2"""
    )
    return [TableName(*row) for row in rows]


def _read(database: Database, name: TableName) -> _View:
    this, quoted = oid(database, name), database.text(database.table(name))
    [(materialized, populated, options, query)] = database.execute(
        "SELECT relkind = 'm', relispopulated, array_to_string(reloptions, ', '), pg_get_viewdef(oid) "
        f"FROM pg_class WHERE oid = {this}"
    )
    kind = "MATERIALIZED VIEW" if materialized else "VIEW"
    to = """CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
        || CASE WHEN is_grantable THEN ' WITH GRANT OPTION' ELSE '' END"""
    extras = database.execute(
        f"""SELECT NULL::name, format('GRANT %s ON %s TO %s', privilege_type, {quoted}, {to})
            FROM pg_class, aclexplode(relacl) WHERE oid = {this} AND grantee <> relowner
        UNION ALL SELECT attname, format('GRANT %s (%I) ON %s TO %s', privilege_type, attname, {quoted}, {to})
            FROM pg_attribute, aclexplode(attacl) WHERE attrelid = {this}
        UNION ALL SELECT NULL, format('COMMENT ON {kind} %s IS %L', {quoted}, obj_description({this}, 'pg_class'))
        UNION ALL SELECT attname, format('COMMENT ON COLUMN %s.%I IS %L', {quoted}, attname, description)
            FROM pg_attribute JOIN pg_description ON (objoid, objsubid) = (attrelid, attnum) WHERE attrelid = {this}
        UNION ALL SELECT NULL, pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = {this}
        UNION ALL SELECT NULL, pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = {this}
        UNION ALL SELECT NULL, pg_get_ruledef(oid) FROM pg_rewrite WHERE ev_class = {this} AND rulename <> '_RETURN'"""
    )
    [(owner,)] = database.execute(f"SELECT relowner::regrole::text FROM pg_class WHERE oid = {this}")
    return _View(
        name,
        kind,
        f"WITH ({options})" if options else "",
        query.rstrip(";"),
        "" if populated else "WITH NO DATA",
        database.columns(name),
        [*extras, (None, f"ALTER {kind} {database.table(name)} OWNER TO {owner}")],
    )


def _restore(database: Database, view: _View, changed: TableName) -> None:
    if failure := try_statements(database, _create_sql(database, view, view.query)):
        published = StateTables(database).record_of(view.name).query
        if published is None:
            raise WorkFailed(
                "dependent-view",
                f"The view {view.name}, which was made by hand, would not work after this change to {changed}: "
                f"{failure.message.splitlines()[0]}. Change or drop that view first.",
            )
        # The stored query has each `*` spelled out, so the one that was written may still work.
        if try_statements(database, _create_sql(database, view, published)):
            database.execute(_create_sql(database, view, _failing_query_sql(database, view, changed)))
    _restore_extras(database, view)


def _failing_query_sql(database: Database, view: _View, changed: TableName) -> str:
    """Return a query that fails when read, for a published view that is broken until its own new version comes."""
    columns = ", ".join(f"NULL::{column.type} AS {database.name(column.name)}" for column in view.columns)
    why = database.text(f"{view.name} no longer fits {changed}, and waits to be published again")
    return f"SELECT {columns} WHERE {why}::text::boolean"


def _create_sql(database: Database, view: _View, query: str) -> str:
    return f"CREATE {view.kind} {database.table(view.name)} {view.options} AS {query}\n{view.ending}"


def _restore_extras(database: Database, view: _View) -> None:
    # Default privileges may have given the new view more than the old one had.
    database.change_grants(view.name, database.grants(view.name), set())
    columns = {None, *(column.name for column in database.columns(view.name))}
    for column, statement in view.extras:
        if column in columns:
            database.execute(statement)
