"""Reading what MySQL really holds, whatever a trial pretends."""

import re
from contextlib import suppress
from itertools import groupby

from reconciler.engines.database import Database, Grant, Kind, Reference
from reconciler.engines.mysql_keys import is_row_id
from reconciler.engines.shapes import OWN_PREFIX, Shape, StoredIndex, names_of
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.model.work import WorkFailed


def read_kind(database: Database, table: TableName) -> Kind | None:
    found = database.execute(f"SELECT table_type FROM information_schema.tables WHERE {is_about(database, table)}")
    return None if not found else "view" if found[0][0] == "VIEW" else "table"


def read_definition(database: Database, table: TableName) -> str:
    """Empty if there is no such thing."""
    kind = read_kind(database, table)
    return str(database.execute(f"SHOW CREATE TABLE {database.table(table)}")[0][1]) if kind == "table" else kind or ""


def read_columns(database: Database, table: TableName, is_mariadb: bool) -> tuple[ColumnSpec, ...]:
    # The information schema would show a missing table or a broken view as one with no columns.
    database.execute(f"SELECT * FROM {database.table(table)} LIMIT 0")
    columns = []
    for name, type, nullable, default, extra in database.execute(
        "SELECT column_name, column_type, is_nullable, column_default, extra FROM information_schema.columns "
        f"WHERE {is_about(database, table)} ORDER BY ordinal_position"
    ):
        if is_row_id(name, extra):
            continue
        if default is not None and not is_mariadb and "DEFAULT_GENERATED" not in extra:
            default = database.text(default)
        columns.append(ColumnSpec(name, plain_type(type), nullable == "YES", None if default == "NULL" else default))
    return tuple(columns)


def read_shape(database: Database, table: TableName, is_mariadb: bool) -> Shape:
    rows = database.execute(
        "SELECT index_name, non_unique, column_name, sub_part FROM information_schema.statistics "
        f"WHERE {is_about(database, table)} ORDER BY index_name, seq_in_index"
    )
    indexes = {}
    for (name, non_unique), group in groupby(rows, key=lambda row: row[:2]):
        parts = [row[2:] for row in group]
        plain = name.startswith(OWN_PREFIX) or all(column and not prefix for column, prefix in parts)
        indexes[name] = StoredIndex(name, tuple(column for column, _ in parts if column), not non_unique, plain)
    key = indexes.pop("PRIMARY").columns if "PRIMARY" in indexes else ()
    columns = read_columns(database, table, is_mariadb)
    is_visible = set(key) <= set(names_of(columns))
    return Shape(columns, key if is_visible else (), tuple(indexes.values()))


def read_row_id(database: Database, table: TableName) -> str | None:
    """The name of the invisible column that stands in for a primary key, if the table has one."""
    rows = database.execute(f"SHOW COLUMNS FROM {database.table(table)}")
    return next((name for name, *_, extra in rows if is_row_id(name, extra)), None)


def read_collations(database: Database, table: TableName) -> dict[str, str]:
    """The collation of each text column, by its name in lower case."""
    rows = database.execute(f"SHOW FULL COLUMNS FROM {database.table(table)}")
    return {name.lower(): collation for name, _, collation, *_ in rows if collation}


def read_foreign_key_columns(database: Database, table: TableName) -> set[str]:
    """The table's columns, in lower case, that are on either side of a foreign key."""
    schema, name = database.text(table.schema), database.text(table.name)
    rows = database.execute(
        "SELECT column_name FROM information_schema.key_column_usage "
        f"WHERE {is_about(database, table)} AND referenced_table_name IS NOT NULL "
        "UNION SELECT referenced_column_name FROM information_schema.key_column_usage "
        f"WHERE referenced_table_schema = {schema} AND referenced_table_name = {name}"
    )
    return {column.lower() for (column,) in rows}


def read_references(database: Database, table: TableName) -> list[Reference]:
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
        references.append(Reference(name, TableName(schema, other), columns, key, cascades))
    return references


def read_open_transactions(database: Database) -> list[str]:
    """The server does not say which of them holds a table, and shows them only to a login that has PROCESS."""
    with suppress(WorkFailed):
        rows = database.execute(
            "SELECT id, user FROM information_schema.innodb_trx JOIN information_schema.processlist "
            "ON id = trx_mysql_thread_id WHERE id <> connection_id() ORDER BY trx_started LIMIT 3"
        )
        return [f"connection {id} ({user})" for id, user in rows]
    return []


def read_grants(database: Database, table: TableName) -> set[Grant]:
    grants = set()
    for privilege, grantee in database.execute(
        f"SELECT privilege_type, grantee FROM information_schema.table_privileges WHERE {is_about(database, table)}"
    ):
        user, _, host = grantee[1:-1].rpartition("'@'")
        grants.add((privilege, user if host in ("", "%") else f"{user}@{host}"))
    return grants


def is_about(database: Database, table: TableName) -> str:
    return f"table_schema = {database.text(table.schema)} AND table_name = {database.text(table.name)}"


def plain_type(type: str) -> str:
    """Without the display width of an integer, which says nothing of its values. `tinyint(1)` is the boolean."""
    return type if type == "tinyint(1)" else re.sub(r"^(\w*int)\(\d+\)", r"\1", type)
