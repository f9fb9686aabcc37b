"""Reads MySQL's catalog. These functions see the real tables, and not the copies of a dry run."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import groupby

from msgspec.structs import replace

from reconciler.engines.base.database import Database, ForeignKey, Grant, RelationKind, TablesUsed
from reconciler.engines.base.table_schema import OWN_PREFIX, StoredIndex, TableSchema, names_of
from reconciler.model.builds import OWN_SCHEMA
from reconciler.model.operations import WorkFailed
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.sql.dialects.portable_types import portable_type

# A server that demands primary keys gets this column in each table that has none. `select *` does not show it.
ROW_ID = "reconcile_row_id"
ROW_ID_SQL = f"{ROW_ID} bigint unsigned NOT NULL AUTO_INCREMENT /*!80023 INVISIBLE */ /*M! INVISIBLE */ PRIMARY KEY"
_SERVERS_ROW_ID = "my_row_id"  # which `sql_generate_invisible_primary_key` adds to tables that others create

_COLLATION = re.compile(r" COLLATE (\w+)$")
_MARIADB_EXACT, _MYSQL_EXACT = "utf8mb4_nopad_bin", "utf8mb4_0900_bin"
_KEY_LENGTH = 255


def read_kind(database: Database, table: TableName) -> RelationKind | None:
    found = database.execute(
        f"SELECT table_type FROM information_schema.tables WHERE {table_condition(database, table)}"
    )
    return None if not found else "view" if found[0][0] == "VIEW" else "table"


def read_definition(database: Database, table: TableName) -> str:
    """Return a table's CREATE statement, "view" for a view, or nothing if there is no such relation."""
    kind = read_kind(database, table)
    return str(database.execute(f"SHOW CREATE TABLE {database.table(table)}")[0][1]) if kind == "table" else kind or ""


def read_columns(database: Database, table: TableName, is_mariadb: bool) -> tuple[ColumnSpec, ...]:
    # The information schema would show a missing table or a broken view as one with no columns.
    database.execute(f"SELECT * FROM {database.table(table)} LIMIT 0")
    columns = []
    for name, type, nullable, default, extra in database.execute(
        "SELECT column_name, column_type, is_nullable, column_default, extra FROM information_schema.columns "
        f"WHERE {table_condition(database, table)} ORDER BY ordinal_position"
    ):
        if is_row_id(name, extra):
            continue
        if default is not None and not is_mariadb and "DEFAULT_GENERATED" not in extra:
            default = database.text(default)
        columns.append(ColumnSpec(name, plain_type(type), nullable == "YES", None if default == "NULL" else default))
    return tuple(columns)


def read_shape(database: Database, table: TableName, is_mariadb: bool) -> TableSchema:
    rows = database.execute(
        "SELECT index_name, non_unique, column_name, sub_part FROM information_schema.statistics "
        f"WHERE {table_condition(database, table)} ORDER BY index_name, seq_in_index"
    )
    indexes = {}
    for (name, non_unique), group in groupby(rows, key=lambda row: row[:2]):
        parts = [row[2:] for row in group]
        plain = name.startswith(OWN_PREFIX) or all(column and not prefix for column, prefix in parts)
        indexes[name] = StoredIndex(name, tuple(column for column, _ in parts if column), not non_unique, plain)
    key = indexes.pop("PRIMARY").columns if "PRIMARY" in indexes else ()
    columns = read_columns(database, table, is_mariadb)
    is_visible = set(key) <= set(names_of(columns))
    return TableSchema(columns, key if is_visible else (), tuple(indexes.values()))


def read_row_id(database: Database, table: TableName) -> str | None:
    """Return the name of the invisible column that stands in for a primary key, if the table has one."""
    rows = database.execute(f"SHOW COLUMNS FROM {database.table(table)}")
    return next((name for name, *_, extra in rows if is_row_id(name, extra)), None)


def read_collations(database: Database, table: TableName) -> dict[str, str]:
    """Return the collation of each text column, by its name in lower case."""
    rows = database.execute(f"SHOW FULL COLUMNS FROM {database.table(table)}")
    return {name.lower(): collation for name, _, collation, *_ in rows if collation}


def read_foreign_key_columns(database: Database, table: TableName) -> set[str]:
    """Return the table's columns, in lower case, that are on either side of a foreign key."""
    schema, name = database.text(table.schema), database.text(table.name)
    rows = database.execute(
        "SELECT column_name FROM information_schema.key_column_usage "
        f"WHERE {table_condition(database, table)} AND referenced_table_name IS NOT NULL "
        "UNION SELECT referenced_column_name FROM information_schema.key_column_usage "
        f"WHERE referenced_table_schema = {schema} AND referenced_table_name = {name}"
    )
    return {column.lower() for (column,) in rows}


def read_references(database: Database, table: TableName) -> list[ForeignKey]:
    rows = database.execute(
        "SELECT constraint_name, table_schema, table_name, column_name, referenced_column_name "
        f"FROM information_schema.key_column_usage WHERE referenced_table_schema = {database.text(table.schema)} "
        f"AND referenced_table_name = {database.text(table.name)} ORDER BY 2, 3, 1, ordinal_position"
    )
    references = []
    for (name, schema, other), parts in groupby(rows, lambda row: row[:3]):
        columns, key = zip(*(row[3:] for row in parts), strict=True)
        rule = database.execute(
            "SELECT delete_rule FROM information_schema.referential_constraints "
            f"WHERE constraint_schema = {database.text(schema)} AND constraint_name = {database.text(name)}"
        )
        cascades = rule not in ([("RESTRICT",)], [("NO ACTION",)])
        references.append(ForeignKey(name, TableName(schema, other), columns, key, cascades))
    return references


def read_open_transactions(database: Database) -> list[str]:
    """Describe the oldest open transactions. The server shows them only to a login that has PROCESS."""
    with suppress(WorkFailed):
        rows = database.execute(
            "SELECT id, user FROM information_schema.innodb_trx JOIN information_schema.processlist "
            "ON id = trx_mysql_thread_id WHERE id <> connection_id() ORDER BY trx_started LIMIT 3"
        )
        return [f"connection {id} ({user})" for id, user in rows]
    return []


def read_grants(database: Database, table: TableName) -> set[Grant]:
    grants = set()
    privileges = f"information_schema.table_privileges WHERE {table_condition(database, table)}"
    for privilege, grantee in database.execute(f"SELECT privilege_type, grantee FROM {privileges}"):
        user, _, host = grantee[1:-1].rpartition("'@'")
        grants.add((privilege, user if host in ("", "%") else f"{user}@{host}"))
    return grants


def table_condition(database: Database, table: TableName) -> str:
    """Return the condition that picks a table's rows in the information schema."""
    return f"table_schema = {database.text(table.schema)} AND table_name = {database.text(table.name)}"


def plain_type(type: str) -> str:
    """Return a type without an integer's display width, which says nothing of its values. `tinyint(1)` is boolean."""
    return type if type == "tinyint(1)" else re.sub(r"^(\w*int)\(\d+\)", r"\1", type)


def missing_grants(database: Database, used: TablesUsed, is_denied: Callable[[str], bool]) -> Iterator[str]:
    """Yield the GRANT statements that the login needs.

    `is_denied` prepares a statement, for which the server checks privileges, those from roles included.
    """
    [(account,)] = database.execute("SELECT current_user()")
    account = "@".join(map(database.name, account.rsplit("@", 1)))
    own = [TableName(OWN_SCHEMA, "format")] if used.is_published_to else []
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


def is_row_id(name: str, extra: str) -> bool:
    """Whether a column is an invisible key, and so no part of the table's data. `extra` is as in SHOW COLUMNS."""
    return name == ROW_ID or (name == _SERVERS_ROW_ID and "INVISIBLE" in extra and "auto_increment" in extra)


def as_key(column: ColumnSpec, is_primary: bool, is_mariadb: bool) -> ColumnSpec:
    """Return the column with a collation that tells `a`, `A` and `a ` apart, and the length that a key needs."""
    found, type = portable_type(column.type, "mysql"), column.type
    if found and found.kind == "binary" and is_primary and "blob" in type.lower():
        return replace(column, type=f"varbinary({_KEY_LENGTH})")
    if not found or found.kind != "text":
        return column
    sized = f"varchar({_KEY_LENGTH})" if is_primary and type.lower().endswith("text") else type
    return replace(column, type=f"{sized} COLLATE {_MARIADB_EXACT if is_mariadb else _MYSQL_EXACT}")


def stated_collation(column: ColumnSpec) -> str | None:
    """Return the collation that `as_key` has put in the column's type."""
    found = _COLLATION.search(column.type)
    return found[1] if found else None


def collation_advice(shape: TableSchema, collations: Mapping[str, str]) -> str:
    """Return advice to follow a "Duplicate entry" error, or nothing if every unique key compares exactly."""
    unique = {*shape.primary_key, *(name for index in shape.indexes if index.unique for name in index.columns)}
    inexact = {name for name, collation in collations.items() if collation not in (_MARIADB_EXACT, _MYSQL_EXACT)}
    if not (named := sorted(name for name in unique if name.lower() in inexact)):
        return ""
    return (
        f". The collation of {', '.join(named)} may ignore case, accents or trailing spaces. To keep such keys apart, "
        "release any edit to the task, pipeline or stream that created the table. In any other table, give "
        f"the column the collation {_MYSQL_EXACT} (MySQL) or {_MARIADB_EXACT} (MariaDB)."
    )


def without_counter(definition: str) -> str:
    """Return a CREATE TABLE statement without its next AUTO_INCREMENT value, which every insert changes."""
    return re.sub(r" AUTO_INCREMENT=\d+", "", definition)


def read_stored_columns(database: Database, table: TableName) -> list[str]:
    stored = f"{table_condition(database, table)} AND coalesce(generation_expression, '') = ''"
    return [
        name
        for (name,) in database.execute(
            f"SELECT column_name FROM information_schema.columns WHERE {stored} ORDER BY ordinal_position"
        )
    ]


def is_plain(database: Database, table: TableName) -> bool:
    """Whether a clone can take a table's place. Triggers, foreign keys and row history would leave with the old one."""
    triggers = (
        f"event_object_schema = {database.text(table.schema)} AND event_object_table = {database.text(table.name)}"
    )
    return not (
        database.execute(f"SELECT 1 FROM information_schema.triggers WHERE {triggers}")
        or read_foreign_key_columns(database, table)
        or database.execute(
            f"SELECT 1 FROM information_schema.tables WHERE {table_condition(database, table)} "
            "AND table_type <> 'BASE TABLE'"
        )
    )
