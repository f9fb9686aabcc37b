"""Switches a PostgreSQL table by renaming a staged clone into its place, in a time that does not grow with its rows.

The clone gets the table's columns, defaults, checks and indexes when it is made, and its owner, privileges, comment
and views at the switch. A table that has anything else is not renamed: `is_plain` says so, and its rows are copied.
"""

from collections.abc import Sequence

from reconciler.engines.base.database import Database, LockTimeout, TransientError, unique_name
from reconciler.engines.base.table_schema import OWN_PREFIX, SchemaChange
from reconciler.engines.postgres import alter
from reconciler.engines.postgres.catalog import oid
from reconciler.model.builds import OWN_SCHEMA
from reconciler.model.objects import short_hash
from reconciler.model.operations import WorkFailed
from reconciler.model.tables import TableName


def clone(database: Database, table: TableName, staged: TableName) -> None:
    this, name = oid(database, table), database.table(staged)
    [(options,)] = database.execute(
        f"SELECT array_to_string(reloptions, ', ') FROM pg_class WHERE oid = {this} "
        "AND relkind = 'r' UNION ALL SELECT NULL LIMIT 1"
    )
    like = f"LIKE {database.table(table)} INCLUDING ALL EXCLUDING INDEXES EXCLUDING IDENTITY EXCLUDING STATISTICS"
    database.execute(f"CREATE TABLE {name} ({like}){f' WITH ({options})' if options else ''}")
    for column, sequence in database.execute(
        f"SELECT attname::text, pg_get_serial_sequence({this}::text, attname) FROM pg_attribute "
        f"WHERE attrelid = {this} AND attidentity <> '' AND NOT attisdropped"
    ):
        database.execute(
            f"ALTER TABLE {name} ALTER {database.name(column)} SET DEFAULT nextval({database.text(sequence)})"
        )
    for index, is_unique, method, constraint in _indexes(database, table):
        copy = database.name(_staged_index(staged, index))
        if constraint:
            database.execute(f"ALTER TABLE {name} ADD CONSTRAINT {copy} {constraint}")
        else:
            database.execute(f"CREATE {'UNIQUE ' * is_unique}INDEX {copy} ON {name} {method}")


def _indexes(database: Database, table: TableName) -> list[tuple[str, bool, str, str | None]]:
    """Return each index's name, whether it is unique, its definition from USING on, and its constraint's, if any."""
    start = "format('%I.%I USING ', nspname, t.relname)"
    rows = database.execute(
        f"""SELECT i.relname::text, indisunique,
            substr(definition, strpos(definition, {start}) + length({start}) - length('USING ')),
            (SELECT pg_get_constraintdef(oid) FROM pg_constraint
                WHERE (conindid, conrelid) = (indexrelid, indrelid) AND contype IN ('p', 'u', 'x'))
        FROM pg_index JOIN pg_class i ON i.oid = indexrelid JOIN pg_class t ON t.oid = indrelid
            JOIN pg_namespace n ON n.oid = t.relnamespace, pg_get_indexdef(indexrelid) AS definition
        WHERE indrelid = {oid(database, table)} AND indisvalid ORDER BY 1"""
    )
    return [(name, is_unique, method, constraint) for name, is_unique, method, constraint in rows]


def _staged_index(staged: TableName, index: str) -> str:
    """Name an index's copy. All staged tables share one schema, and the prefix tells our indexes from others."""
    return f"{OWN_PREFIX if index.startswith(OWN_PREFIX) else 'by_hand_'}{short_hash(staged, index)}"


def definition(database: Database, table: TableName) -> object:
    this = oid(database, table)
    return (
        _indexes(database, table),
        database.columns(table),
        database.execute(
            f"""SELECT array_to_string(reloptions, ', ') FROM pg_class WHERE oid = {this}
        UNION ALL SELECT conname || pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = {this}
        UNION ALL SELECT objsubid || description FROM pg_description WHERE objoid = {this} AND objsubid > 0
        ORDER BY 1"""
        ),
    )


def is_plain(database: Database, table: TableName) -> bool:
    """Whether a table has only what `swap_in` carries over. Any other object that depends on it rules that out."""
    carried = """(classid = 'pg_type'::regclass AND deptype = 'i') OR classid = 'pg_attrdef'::regclass
        OR classid = 'pg_class'::regclass
            AND (objid IN (t.oid, t.reltoastrelid) OR objid IN (SELECT indexrelid FROM pg_index))
        OR classid = 'pg_constraint'::regclass AND objid IN (
            SELECT oid FROM pg_constraint WHERE conrelid = t.oid AND contype <> 'f' AND convalidated)
        OR classid = 'pg_rewrite'::regclass AND objid IN (
            SELECT r.oid FROM pg_rewrite r JOIN pg_class v ON v.oid = ev_class
            WHERE rulename = '_RETURN' AND v.relkind = 'v' AND pg_has_role(v.relowner, 'usage'))"""
    found = database.execute(
        f"""SELECT 1 FROM pg_class t WHERE oid = {oid(database, table)} AND relkind = 'r' AND relpersistence = 'p'
            AND NOT (relrowsecurity OR relforcerowsecurity OR relispartition) AND relreplident = 'd'
            AND reltablespace = 0 AND reloftype = 0
            AND NOT EXISTS (SELECT 1 FROM pg_depend
                WHERE refclassid = 'pg_class'::regclass AND refobjid = t.oid AND NOT ({carried}))
            AND NOT EXISTS (SELECT 1 FROM pg_depend
                WHERE refclassid = 'pg_type'::regclass AND refobjid = t.reltype AND deptype <> 'i')
            AND NOT EXISTS (SELECT 1 FROM pg_depend
                WHERE classid = 'pg_class'::regclass AND objid = t.oid AND deptype = 'e')
            AND NOT EXISTS (SELECT 1 FROM pg_inherits WHERE t.oid IN (inhrelid, inhparent))
            AND NOT EXISTS (SELECT 1 FROM pg_seclabel WHERE objoid = t.oid)
            AND NOT EXISTS (SELECT 1 FROM pg_attribute
                WHERE attrelid = t.oid AND attnum > 0 AND (attstattarget >= 0 OR attoptions IS NOT NULL)
                    AND NOT attisdropped)
            AND NOT EXISTS (SELECT 1 FROM pg_index WHERE indrelid = t.oid AND (indisclustered OR NOT indisvalid
                OR obj_description(indexrelid, 'pg_class') IS NOT NULL))
            AND NOT EXISTS (SELECT 1 FROM pg_constraint
                WHERE conrelid = t.oid AND contype <> 'c' AND obj_description(oid, 'pg_constraint') IS NOT NULL)
            AND NOT EXISTS (SELECT 1 FROM pg_publication_tables
                WHERE (schemaname, tablename) = ({database.texts(table[:2])}))"""
    )
    return bool(found)


def swap_in(
    database: Database, staged: TableName, table: TableName, change: SchemaChange | None, keep_as: TableName | None
) -> bool:
    """Rename a staged table into place. If the login may not, as when it cannot hand it to the owner, undo all."""
    database.execute("SAVEPOINT swapping")
    try:
        if change is None:  # an empty table shows which privileges a new one gets in that schema
            database.create_schema(table)
            database.execute(f"CREATE TABLE {database.table(table)} ()")
        is_swapped = change is not None or is_plain(database, table)
        if is_swapped:
            _swap(database, staged, table, change, keep_as)
    except TransientError:
        raise
    except WorkFailed as failure:
        if failure.code != "database-error":
            raise
        is_swapped = False
    if not is_swapped:
        database.execute("ROLLBACK TO SAVEPOINT swapping")
    database.execute("RELEASE SAVEPOINT swapping")
    return is_swapped


def _swap(
    database: Database, staged: TableName, table: TableName, change: SchemaChange | None, keep_as: TableName | None
) -> None:
    this, name, aside = oid(database, table), database.table(table), keep_as or TableName(OWN_SCHEMA, unique_name())
    dropped = {old: unique_name() if old in change.after.names else old for old in change.dropped} if change else {}
    renames = (change.renamed if change else {}) | {old: new for old, new in dropped.items() if old != new}
    alter.rename_columns(database, table, renames)  # which views and column privileges follow
    retyped = [new.name for old, new in change.kept if old.type != new.type] if change else []
    [(owner, comment)] = database.execute(
        f"SELECT relowner::regrole::text, obj_description(oid, 'pg_class') FROM pg_class WHERE oid = {this}"
    )
    grants, indexes = database.execute(alter.grant_statements_sql(database, table)), _index_names(database, table)
    with (
        alter.readers_set_aside(database, table, [*dropped.values(), *retyped]),
        alter.readers_following_the_name(database, table),
    ):
        for index in indexes:
            _rename_index(database, table.schema, index, _staged_index(aside, index))
        _move(database, table, aside)
        _move(database, staged, table)
        database.execute(f"ALTER TABLE {name} OWNER TO {owner}")
        database.execute(f"COMMENT ON TABLE {name} IS {database.text(comment)}")
        for column, statement in grants:
            if column not in dropped.values():
                database.execute(statement)
    _restore_index_names(database, staged, table, indexes)
    if keep_as:
        alter.rename_columns(database, aside, {new: old for old, new in renames.items()})
        grantees = f"""SELECT (aclexplode(relacl)).grantee FROM pg_class WHERE oid = {oid(database, aside)}
            UNION SELECT (aclexplode(attacl)).grantee FROM pg_attribute WHERE attrelid = {oid(database, aside)}"""
        for (role,) in database.execute(
            f"SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END FROM ({grantees}) AS held"
        ):
            if role != owner:
                database.execute(f"REVOKE ALL ON {database.table(aside)} FROM {role} CASCADE")
    else:
        database.execute(f"DROP TABLE {database.table(aside)}")


def _move(database: Database, table: TableName, to: TableName) -> None:
    spare = table._replace(name=unique_name())
    database.execute(f"ALTER TABLE {database.table(table)} RENAME TO {database.name(spare.name)}")
    database.execute(f"ALTER TABLE {database.table(spare)} SET SCHEMA {database.name(to.schema)}")
    database.execute(
        f"ALTER TABLE {database.table(spare._replace(schema=to.schema))} RENAME TO {database.name(to.name)}"
    )


def _index_names(database: Database, table: TableName) -> list[str]:
    own = f"pg_index JOIN pg_class c ON c.oid = indexrelid WHERE indrelid = {oid(database, table)}"
    return [name for (name,) in database.execute(f"SELECT relname::text FROM {own}")]


def _restore_index_names(database: Database, staged: TableName, table: TableName, old: Sequence[str]) -> None:
    """Give the indexes their old names. A new primary key is named after the staged table, and gets the usual name."""
    names = {_staged_index(staged, index): index for index in old}
    for index in _index_names(database, table):
        if index in names:
            _rename_index(database, table.schema, index, names[index])
        elif index.startswith(staged.name):
            usual = table._replace(name=f"{table.name}_pkey")
            is_free = database.execute(f"SELECT to_regclass({database.text(database.table(usual))}) IS NULL")[0][0]
            _rename_index(database, table.schema, index, usual.name if is_free else f"key_{unique_name()}")


def _rename_index(database: Database, schema: str, index: str, to: str) -> None:
    database.execute(f"ALTER INDEX {database.table(TableName(schema, index))} RENAME TO {database.name(to)}")


def lock_for_switch(database: Database, relations: Sequence[TableName], contended: list[TableName]) -> None:
    """Lock relations and the views on them, views first, as readers do.

    A reader that takes them in another order makes the wait time out. The relation that it held then goes to the front
    of `contended`, and is locked first in the next attempt.
    """
    kinds = {relation: kind for relation in relations if (kind := database.kind(relation))}
    tables = [relation for relation, kind in kinds.items() if kind == "table"]
    views = [
        *(each for each in reversed(kinds) if kinds[each] == "view"),
        *(view for table in tables for view in alter.direct_readers(database, table)),
    ]
    wanted = dict.fromkeys([*views, *tables])
    for relation in dict.fromkeys([*(each for each in contended if each in wanted), *wanted]):
        # LOCK would also lock every table under a view.
        owner = f"SELECT relowner::regrole::text FROM pg_class WHERE oid = {oid(database, relation)}"
        try:
            for (role,) in database.execute(f"{owner} AND pg_has_role(relowner, 'usage')"):
                database.execute(f"ALTER TABLE {database.table(relation)} OWNER TO {role}")
        except LockTimeout:
            contended.insert(0, relation)
            raise
