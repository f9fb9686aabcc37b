"""Three small tables that the tests of SQL analysis share, as shapes and in a real DuckDB."""

import duckdb

from reconciler.sql.facts import TableColumns
from reconciler.sql.lineage.resolve import resolve_sql
from reconciler.sql.names import default_schema
from reconciler.sql.outline import outline_sql

TABLES = {"t": ["id", "a", "b", "c"], "u": ["id", "a", "d", "e"], "v": ["k", "f", "g"]}


def analyse(sql, dialect="duckdb", tables=TABLES):
    """Columns are given as `name` or `name type`, and are INT by default."""
    outline = outline_sql(sql, dialect, default_schema(dialect) or "db")
    assert outline.error is None, outline.error
    fold = str.upper if dialect == "snowflake" else str

    def shape_of(table):
        columns = tables.get(table.name.lower())
        if columns is None:
            return None
        pairs = [column.partition(" ") for column in columns]
        return TableColumns([(fold(name), type or "INT") for name, _, type in pairs], False)

    return resolve_sql(outline, shape_of)


def dotted(pairs):
    return {f"{table.name}.{column}".lower() for table, column in pairs}


def used(facts):
    return dotted((table, column) for table, columns in facts.uses.items() for column in columns)


def lineage(output):
    return {column.name.lower(): " ".join(sorted(dotted(column.sources))) for column in output.columns}


def without(table, column, tables=TABLES):
    return tables | {table: [each for each in tables[table] if each.split()[0] != column]}


def database(tables=TABLES):
    connection = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    for name, columns in tables.items():
        definitions = ", ".join(column if " " in column else f"{column} int" for column in columns)
        connection.execute(f"create table {name} ({definitions})")
    return connection


def rejects(connection, sql):
    try:
        connection.execute(f"describe {sql}")
    except duckdb.BinderException:
        return True
    return False
