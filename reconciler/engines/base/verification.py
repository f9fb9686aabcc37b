"""The operations that only check: whether a table, a query or a script is as a change needs it."""

from collections.abc import Sequence

from reconciler.engines.base.database import Database, as_invalid_sql
from reconciler.engines.base.query_columns import reads_target
from reconciler.engines.base.schema_diff import NamingRules, column_differences, match_columns
from reconciler.engines.base.table_schema import names_of
from reconciler.model.operations import VerifyQuery, VerifyScript, VerifyTable, WorkFailed
from reconciler.model.tables import ColumnSpec, TableName


def verify_table(database: Database, work: VerifyTable) -> None:
    table = require_table(database, work.table)
    with as_invalid_sql(str(table)):
        actual = database.columns(table)
    if differences := column_differences(actual, work.columns, naming_rules_for(database, work.columns, actual)):
        message = f"{table} is not as declared: {'; '.join(differences)}. Correct the definition, or ask its owner."
        raise WorkFailed("table-differs", message, "conditions")


def verify_query(database: Database, work: VerifyQuery) -> None:
    with as_invalid_sql():
        given = names_of(database.describe(work.query))
        if work.into:
            table = require_table(database, work.into)
            columns = match_columns(given, names_of(database.columns(table)), database.fold, table)
            database.check_insert(table, columns, work.query)


def verify_own_reads(database: Database, query: str, table: TableName) -> None:
    """Check a query that reads its own target, which can be done only once the target exists."""
    if reads_target(database, query, table):
        verify_query(database, VerifyQuery(query, into=table))


def verify_script(database: Database, work: VerifyScript) -> None:
    with as_invalid_sql("the script"):
        database.parse(work.script)
    for table in work.reads:
        require_table(database, table)


def require_table(database: Database, name: TableName) -> TableName:
    """Return a table's resolved name, or fail if the database has no such table."""
    table = database.resolve(name)
    if not database.kind(table):
        message = f"The database has no table {table}. Create it, or correct the name."
        raise WorkFailed("missing-table", message, "conditions")
    return table


def naming_rules_for(database: Database, wanted: Sequence[ColumnSpec], actual: Sequence[ColumnSpec]) -> NamingRules:
    """Ask the database how it stores the wanted types, unless `actual` shows that already."""
    types = {column.type: column.type for column in actual}
    if unknown := sorted({column.type for column in wanted} - types.keys()):
        with as_invalid_sql("a column's type"):
            types.update(zip(unknown, database.stored_types(unknown), strict=True))
    return NamingRules(database.dialect, database.fold, types)
