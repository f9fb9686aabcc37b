"""Moves the staged rows into the target, as the load mode says. The caller holds the transaction."""

from collections.abc import Sequence

from reconciler.engines.database import Database
from reconciler.engines.decisions import spelled
from reconciler.engines.foreign_keys import replace_referenced_rows
from reconciler.engines.partitions import claim_partitions
from reconciler.engines.staging import NEW_ROWS
from reconciler.model.tables import TableName
from reconciler.model.work import Period, RunSql, WorkFailed


def move_staged_rows(
    database: Database, table: TableName, work: RunSql, columns: Sequence[str], period: Period | None = None
) -> int:
    """Gives the number of rows. `columns` are those that were staged."""
    key = spelled(work.key, columns, database.fold, table)
    if work.mode in ("merge", "partition") and not key:
        raise WorkFailed("missing-column", f"Mode {work.mode} needs the columns to match rows on.", "conditions")
    target, names = database.table(table), database.names(columns)
    insert = f"INSERT INTO {target} ({names}) SELECT {names} FROM {NEW_ROWS}"
    if work.mode == "merge":
        _refuse_repeats(database, key)
        match = _same_key(database, target, key)
        if changing := [name for name in columns if name not in key]:
            database.execute(database.update_sql(target, NEW_ROWS, changing, match))
        database.execute(f"{insert} WHERE NOT EXISTS (SELECT 1 FROM {target} WHERE {match})")
        return _staged_count(database)
    if deletes := _deletes(database, table, work, key, period):
        if references := database.references_to(table):
            replace_referenced_rows(database, table, columns, " OR ".join(f"({each})" for each in deletes), references)
            return _staged_count(database)
        for statement in deletes.values():
            database.delete_without_cascading(statement)
    counted = database.execute(insert)  # only some databases answer with a count
    return counted[0][0] if counted else _staged_count(database)


def _deletes(
    database: Database, table: TableName, work: RunSql, key: Sequence[str], period: Period | None
) -> dict[str, str]:
    """The conditions on the old rows that go, each with the quickest statement that deletes those rows."""
    target = database.table(table)
    if work.mode == "table":
        return {"TRUE": f"DELETE FROM {target}"}
    if work.replaces:
        return {work.replaces: f"DELETE FROM {target} WHERE {work.replaces}"}
    if work.mode != "partition":
        return {}
    match = _same_key(database, target, key)
    deletes = {f"EXISTS (SELECT 1 FROM {NEW_ROWS} WHERE {match})": database.delete_sql(target, NEW_ROWS, key, match)}
    if period and (stale := claim_partitions(database, table, key, period)):
        deletes[stale] = f"DELETE FROM {target} WHERE {stale}"
    return deletes


def _same_key(database: Database, target: str, key: Sequence[str]) -> str:
    """NULL matches NULL, or a second run would double those rows. Only a plain `=` is sure to use an index."""
    conditions = []
    for name in map(database.name, key):
        has_null = database.execute(f"SELECT 1 FROM {NEW_ROWS} WHERE {name} IS NULL LIMIT 1")
        conditions.append(database.same_key_sql(f"{target}.{name}", f"{NEW_ROWS}.{name}", bool(has_null)))
    return " AND ".join(conditions)


def _refuse_repeats(database: Database, key: Sequence[str]) -> None:
    groups = database.group_by_key_sql(key)
    if database.execute(f"SELECT 1 FROM {NEW_ROWS} GROUP BY {groups} HAVING count(*) > 1 LIMIT 1"):
        raise WorkFailed(
            "constraint",
            f"The query gives several rows for one key ({', '.join(key)}), so a merge cannot tell which to keep. "
            "Make it give one row for each key.",
        )


def _staged_count(database: Database) -> int:
    return int(database.execute(f"SELECT count(*) FROM {NEW_ROWS}")[0][0])
