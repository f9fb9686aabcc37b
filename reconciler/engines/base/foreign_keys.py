"""Protects the rows of tables that reference a target. A plain DELETE would cascade to them, or be refused."""

from collections.abc import Sequence

from reconciler.engines.base.database import Database, ForeignKey
from reconciler.engines.base.staging import NEW_ROWS
from reconciler.model.operations import WorkFailed
from reconciler.model.tables import TableName

_STAYING = "reconcile_staying_keys"


def replace_referenced_rows(
    database: Database, table: TableName, columns: Sequence[str], old_rows: str, references: Sequence[ForeignKey]
) -> None:
    """Replace the rows that meet `old_rows` by the staged ones. A row whose key stays is updated in place."""
    target, names, key = database.table(table), database.names(columns), references[0].key
    can_match = set(key) <= set(columns) and all(set(each.key) == set(key) for each in references)

    def same(left: str, right: str) -> str:
        pairs = (database.same_key_sql(f"{left}.{name}", f"{right}.{name}") for name in map(database.name, key))
        return " AND ".join(pairs) if can_match else "FALSE"

    def stays(row: str) -> str:
        return f"EXISTS (SELECT 1 FROM {_STAYING} WHERE {same(_STAYING, row)})"

    with database.temporary_table(_STAYING, f"AS SELECT {database.names(key)} FROM {target} WHERE {old_rows}"):
        database.execute(
            f"DELETE FROM {_STAYING} WHERE NOT EXISTS (SELECT 1 FROM {NEW_ROWS} WHERE {same(_STAYING, NEW_ROWS)})"
        )
        going = f"({old_rows}) AND NOT {stays(target)}"
        for reference in references:
            if reference.table != table or old_rows != "(TRUE)":  # else the referencing rows are replaced too
                _refuse_if_referenced(database, table, going, reference)
        database.execute(f"DELETE FROM {target} WHERE {going}")
        database.execute(f"INSERT INTO {target} ({names}) SELECT {names} FROM {NEW_ROWS} WHERE NOT {stays(NEW_ROWS)}")
        if not can_match:
            return
        repeated = f"WHERE {stays(NEW_ROWS)} GROUP BY {database.names(key)} HAVING count(*) > 1"
        if database.execute(f"SELECT 1 FROM {NEW_ROWS} {repeated} LIMIT 1"):
            message = f"The query gives several rows for one key ({', '.join(key)}) of {table}. Make it give one."
            raise WorkFailed("constraint", message)
    if changing := [name for name in columns if name not in key]:
        database.execute(database.update_sql(target, NEW_ROWS, changing, same(target, NEW_ROWS)))


def refuse_cascades(database: Database, table: TableName) -> None:
    """Refuse a load that deletes rows and inserts them again, if the delete would cascade to another table."""
    for reference in database.references_to(table):
        if reference.cascades and reference.table != table:
            _refuse_if_referenced(database, table, "TRUE", reference)


def _refuse_if_referenced(database: Database, table: TableName, going: str, reference: ForeignKey) -> None:
    target = database.table(table)
    pairs = zip(map(database.name, reference.columns), map(database.name, reference.key), strict=True)
    match = " AND ".join(f"referencing.{column} = {target}.{key}" for column, key in pairs)
    referenced = f"EXISTS (SELECT 1 FROM {database.table(reference.table)} AS referencing WHERE {match})"
    # The first query spares a login that may not read the other table, as long as no row goes.
    if all(
        database.execute(f"SELECT 1 FROM {target} WHERE {rows} LIMIT 1")
        for rows in (going, f"{going} AND {referenced}")
    ):
        raise WorkFailed(
            "constraint",
            f"Rows of {reference.table} reference rows of {table} that this would delete, so the old rows stay. "
            f"Delete those rows of {reference.table} first, or drop its foreign key {reference.name}.",
        )
