"""Finds the privileges that a login lacks for the tables that the definitions use, and changes nothing."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from reconciler.model.tables import TableName

if TYPE_CHECKING:
    from reconciler.engines.database import Database


class TablesUsed(NamedTuple):
    read: Sequence[TableName]
    written: Sequence[TableName]
    is_published_to: bool  # then it also needs the reconciler's own schema, and temporary tables


def missing_on_postgres(database: "Database", used: TablesUsed, own_schema: str) -> Iterator[str]:
    """The statements that would grant them."""
    [(role, catalog, may_create, may_stage)] = database.execute(
        "SELECT quote_ident(current_user), quote_ident(current_database()), "
        "has_database_privilege(current_database(), 'create'), has_database_privilege(current_database(), 'temp')"
    )
    schemas = "SELECT nspname::text, has_schema_privilege(oid, 'usage'), has_schema_privilege(oid, 'create')"
    rights = {name: (usage, create) for name, usage, create in database.execute(f"{schemas} FROM pg_namespace")}
    written = {table.schema for table in used.written} | ({own_schema} if used.is_published_to else set())
    if not may_create and not written <= rights.keys():
        yield f"GRANT CREATE ON DATABASE {catalog} TO {role};"
    if not may_stage and used.is_published_to:
        yield f"GRANT TEMPORARY ON DATABASE {catalog} TO {role};"
    for schema in sorted(rights.keys() & {*written, *(table.schema for table in used.read)}):
        if not (all(rights[schema]) if schema in written else rights[schema][0]):
            yield f"GRANT USAGE{', CREATE' * (schema in written)} ON SCHEMA {database.name(schema)} TO {role};"
    tables = database.execute(
        "SELECT nspname::text, relname::text, has_table_privilege(c.oid, 'select'), pg_has_role(relowner, 'usage') "
        "FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p', 'f', 'm', 'v')"
    )
    read, owned = set(used.read), set(used.written)
    for schema, name, may_select, is_owner in sorted(tables):
        table = TableName(schema, name)
        if not is_owner and (table in owned or (schema == own_schema and used.is_published_to)):
            yield f"ALTER TABLE {database.table(table)} OWNER TO {role};"
        elif not may_select and table in read:
            yield f"GRANT SELECT ON {database.table(table)} TO {role};"


def missing_on_mysql(
    database: "Database", used: TablesUsed, own_schema: str, is_denied: Callable[[str], bool]
) -> Iterator[str]:
    """`is_denied` prepares a statement, for which the server checks privileges, those from roles included."""
    [(account,)] = database.execute("SELECT current_user()")
    account = "@".join(map(database.name, account.rsplit("@", 1)))
    own = [TableName(own_schema, "format")] if used.is_published_to else []
    for schema in sorted({table.schema for table in (*used.written, *own)}):
        table = database.table(TableName(schema, "reconcile_probe"))
        statements = (f"CREATE TABLE {table} (n int)", f"INSERT INTO {table} VALUES ()", f"DELETE FROM {table}")
        if any(map(is_denied, (*statements, f"SELECT 1 FROM {table}"))):
            yield f"GRANT ALL ON {database.name(schema)}.* TO {account};"
    if is_denied("CREATE TEMPORARY TABLE reconcile_probe (n int)"):
        yield f"GRANT CREATE TEMPORARY TABLES ON {database.name(database.default_schema)}.* TO {account};"
    for table in map(database.table, used.read):
        if is_denied(f"SELECT * FROM {table}"):
            yield f"GRANT SELECT ON {table} TO {account};"
