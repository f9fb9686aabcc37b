"""Applies a SchemaChange on PostgreSQL, and recreates the views that depend on the table, with their grants.

The table stays the same table, so it keeps its grants, triggers and policies.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

from msgspec import Struct

from reconciler.engines.base.database import Database, unique_name
from reconciler.engines.base.state_tables import StateTables
from reconciler.engines.base.table_schema import SchemaChange, names_of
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


@contextmanager
def readers_following_the_name(database: Database, table: TableName) -> Iterator[None]:
    """Point the views that read a table at the one that has its name after the block. They stay the same views."""
    views = [(name, *_options_and_query(database, name)) for name in direct_readers(database, table)]
    yield
    for name, options, query in views:
        database.execute(f"CREATE OR REPLACE VIEW {database.table(name)} {options} AS {query}")


def direct_readers(database: Database, table: TableName) -> list[TableName]:
    return _readers(database, table, None, deepest=1)


def _options_and_query(database: Database, view: TableName) -> tuple[str, str]:
    asked = "array_to_string(reloptions, ', '), pg_get_viewdef(oid)"
    [(options, query)] = database.execute(f"SELECT {asked} FROM pg_class WHERE oid = {oid(database, view)}")
    return f"WITH ({options})" if options else "", query.rstrip(";")


def _readers(
    database: Database, table: TableName, columns: Sequence[str] | None, deepest: int = 1000
) -> list[TableName]:
    """Return the views that read a table, directly or not, each after all the views that it reads."""
    reads = "pg_depend d JOIN pg_rewrite r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid"
    of_view = "d.refclassid = 'pg_class'::regclass AND r.rulename = '_RETURN' AND r.ev_class <> d.refobjid"
    chosen = "true" if columns is None else f"attname = ANY (ARRAY[{database.texts(columns)}]::name[])"
    rows = database.execute(
        f"""WITH RECURSIVE reader (id, depth) AS (
            SELECT r.ev_class, 1 FROM {reads} LEFT JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
            WHERE {of_view} AND d.refobjid = {oid(database, table)} AND {chosen}
            UNION SELECT r.ev_class, depth + 1 FROM {reads} JOIN reader ON d.refobjid = reader.id
            WHERE {of_view} AND depth < {deepest}
        ) CYCLE id SET looped USING path
        SELECT nspname, relname FROM reader JOIN pg_class c ON c.oid = id JOIN pg_namespace n ON n.oid = relnamespace
        GROUP BY 1, 2 ORDER BY max(depth), 1, 2"""
    )
    return [TableName(*row) for row in rows]


def _read(database: Database, name: TableName) -> _View:
    this, quoted = oid(database, name), database.text(database.table(name))
    [(materialized, populated)] = database.execute(
        f"SELECT relkind = 'm', relispopulated FROM pg_class WHERE oid = {this}"
    )
    kind = "MATERIALIZED VIEW" if materialized else "VIEW"
    extras = database.execute(
        f"""{grant_statements_sql(database, name)}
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
        *_options_and_query(database, name),
        "" if populated else "WITH NO DATA",
        database.columns(name),
        [*extras, (None, f"ALTER {kind} {database.table(name)} OWNER TO {owner}")],
    )


def grant_statements_sql(database: Database, name: TableName) -> str:
    """Return a query for the GRANT statements that a relation has had, each after its column if it has one."""
    this, quoted = oid(database, name), database.text(database.table(name))
    to = """CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
        || CASE WHEN is_grantable THEN ' WITH GRANT OPTION' ELSE '' END"""
    return f"""SELECT NULL::name, format('GRANT %s ON %s TO %s', privilege_type, {quoted}, {to})
            FROM pg_class, aclexplode(relacl) WHERE oid = {this} AND grantee <> relowner
        UNION ALL SELECT attname, format('GRANT %s (%I) ON %s TO %s', privilege_type, attname, {quoted}, {to})
            FROM pg_attribute, aclexplode(attacl) WHERE attrelid = {this} AND NOT attisdropped"""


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


def alter(database: Database, table: TableName, change: SchemaChange) -> bool:
    """Alter the table, and return whether its columns could also be put in the wanted order."""
    for index in change.dropped_indexes:
        if index.ours:  # the others go with their columns
            database.execute(f"DROP INDEX {database.table(table._replace(name=index.name))}")
    if change.changes_key and change.before.primary_key:
        key = f"SELECT conname FROM pg_constraint WHERE conrelid = {oid(database, table)} AND contype = 'p'"
        _apply(database, table, [f"DROP CONSTRAINT {database.name(database.execute(key)[0][0])}"])

    # Views follow a rename, so that comes before they are set aside.
    dropped = {name: unique_name() if name in change.after.names else name for name in change.dropped}
    rename_columns(database, table, change.renamed | {old: new for old, new in dropped.items() if old != new})
    retyped = [new.name for old, new in change.kept if old.type != new.type]
    with readers_set_aside(database, table, [*dropped.values(), *retyped, *names_of(change.out_of_place)]):
        _apply(database, table, [f"DROP COLUMN {database.name(name)}" for name in dropped.values()])
        _apply(database, table, [f"ADD COLUMN {database.column_sql(column)}" for column in change.added])
        for old, new in change.kept:
            with _converter(database, new.type) if new.name in change.lossy else nullcontext("") as converter:
                _apply(database, table, _column_actions(database, old, new, converter))
        in_order = not change.out_of_place or _move_to_end(database, table, names_of(change.out_of_place))

    if change.changes_key and change.after.primary_key:
        _apply(database, table, [f"ADD PRIMARY KEY ({database.names(change.after.primary_key)})"])
    for index in change.added_indexes:
        database.execute(database.index_sql(table, index))
    return in_order


def _apply(database: Database, table: TableName, actions: Iterable[str]) -> None:
    if listed := ", ".join(actions):
        database.execute(f"ALTER TABLE {database.table(table)} {listed}")


def rename_columns(database: Database, table: TableName, renames: dict[str, str]) -> None:
    spares = {old: unique_name() for old in renames}
    for old, new in [*spares.items(), *((spares[old], new) for old, new in renames.items())]:
        _apply(database, table, [f"RENAME COLUMN {database.name(old)} TO {database.name(new)}"])


def _column_actions(database: Database, old: ColumnSpec, new: ColumnSpec, converter: str = "") -> list[str]:
    name, retyped = database.name(new.name), old.type != new.type
    actions = []
    if old.nullable != new.nullable:
        actions.append("DROP NOT NULL" if new.nullable else "SET NOT NULL")
    if old.default is not None and (retyped or old.default != new.default):
        actions.append("DROP DEFAULT")
    if retyped:
        value = f"{converter}({name})" if converter else f"{name}::{new.type}"
        actions.append(f"TYPE {new.type} USING {value}")
    if new.default is not None and (retyped or old.default != new.default):
        actions.append(f"SET DEFAULT ({new.default})")
    return [f"ALTER COLUMN {name} {action}" for action in actions]


@contextmanager
def _converter(database: Database, type: str) -> Iterator[str]:
    """Yield the name of a temporary function that casts to `type`, and gives NULL for a value that does not fit."""
    name = f"pg_temp.{unique_name()}"
    body = f"DECLARE v {type}; BEGIN v := $1; RETURN v; EXCEPTION WHEN data_exception THEN RETURN NULL; END"
    database.execute(f"CREATE FUNCTION {name}(anyelement) RETURNS {type} LANGUAGE plpgsql AS {database.text(body)}")
    yield name
    database.execute(f"DROP FUNCTION {name}")


def _move_to_end(database: Database, table: TableName, names: tuple[str, ...]) -> bool:
    """Move columns to the end by copying each to a new one. Return False, with nothing done, if that loses anything."""
    this, quoted = oid(database, table), database.table(table)
    moving = f"attrelid = {this} AND attname = ANY (ARRAY[{database.texts(names)}]::name[])"
    if database.execute(
        f"""SELECT 1 FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE {moving} AND (
            attgenerated <> '' OR attacl IS NOT NULL OR attcollation <> typcollation
            OR EXISTS (SELECT 1 FROM pg_index WHERE indrelid = attrelid AND indisreplident)
            OR EXISTS (SELECT 1 FROM pg_inherits WHERE attrelid IN (inhrelid, inhparent))
            OR EXISTS (
                SELECT 1 FROM pg_depend WHERE (refobjid, refobjsubid) = (attrelid, attnum)
                AND classid NOT IN ('pg_attrdef'::regclass, 'pg_constraint'::regclass)
                AND objid NOT IN (SELECT indexrelid FROM pg_index)))"""
    ):
        return False
    dependencies = "pg_depend JOIN pg_attribute ON (refobjid, refobjsubid) = (attrelid, attnum)"
    on_moving = f"IN (SELECT objid FROM {dependencies} WHERE {moving})"
    table_text = database.text(quoted)
    again = database.execute(
        f"""SELECT format('ALTER TABLE %s ADD CONSTRAINT %I %s', {table_text}, conname, pg_get_constraintdef(oid))
            FROM pg_constraint WHERE conrelid = {this} AND contype <> 'n' AND (oid {on_moving} OR conindid {on_moving})
        UNION ALL SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indexrelid {on_moving}
            AND indexrelid NOT IN (SELECT conindid FROM pg_constraint WHERE contype <> 'f')
        UNION ALL SELECT format('COMMENT ON COLUMN %s.%I IS %L', {table_text}, attname, description)
            FROM pg_attribute JOIN pg_description ON (objoid, objsubid) = (attrelid, attnum) WHERE {moving}"""
    )
    stored = {column.name: column for column in database.columns(table)}
    columns = [(stored[database.fold(name)], database.name(name), unique_name()) for name in names]
    settings = [
        action
        for column, _, _ in columns
        for action in _column_actions(database, ColumnSpec(column.name, column.type), column)
    ]
    steps = [
        *(f"RENAME COLUMN {name} TO {spare}" for _, name, spare in columns),
        ", ".join(f"ADD COLUMN {name} {column.type}" for column, name, _ in columns),
        # Unlike an UPDATE, this fires no trigger.
        ", ".join(f"ALTER COLUMN {name} TYPE {column.type} USING {spare}" for column, name, spare in columns),
        ", ".join([*(f"DROP COLUMN {spare}" for _, _, spare in columns), *settings]),
    ]
    return not try_statements(database, *(f"ALTER TABLE {quoted} {step}" for step in steps), *(row[0] for row in again))
