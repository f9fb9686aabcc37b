"""The MERGE statements that change a warehouse's table in one step. Sending one twice changes nothing more."""

from collections.abc import Iterable

from reconciler.engines.base.row_changes import Upsert
from reconciler.engines.warehouse.driver import KeyedRows, Step, StoredRelation, WarehouseDriver
from reconciler.model.tables import TableName

SEEKS_NULL = "reconcile_seeks_null"
_IS_KEY = "reconcile_is_key"


def insert_given_sql(driver: WarehouseDriver, relation: StoredRelation) -> str:
    """Return the action that inserts a row of the MERGE's source, which is called `given`."""
    values = ", ".join(f"given.{driver.name(name)}" for name in relation.stored_names)
    return f"INSERT ({driver.names(relation.stored_names)}) VALUES ({values})"


def upsert_step(driver: WarehouseDriver, table: TableName, upsert: Upsert, relation: StoredRelation) -> Step:
    """Return a MERGE that copies no old value, so that a concurrent write to another column or row stays."""
    values = {each.name: driver.default_sql(each) for each in relation.columns if each.name not in relation.generated}
    values |= {name: f"given.{driver.name(name)}" for name in upsert.inserted}
    changes = ", ".join(f"{name} = given.{name}" for name in map(driver.name, upsert.updated))
    update = f"WHEN MATCHED THEN UPDATE SET {changes} " * bool(changes)
    condition = f" AND {upsert.inserts_if}" * bool(upsert.inserts_if)
    return Step(
        f"MERGE INTO {driver.table(table)} AS stored USING ({upsert.rows}) AS given ON {upsert.match} {update}"
        f"WHEN NOT MATCHED{condition} THEN INSERT ({driver.names(values)}) VALUES ({', '.join(values.values())})",
        table,
    )


def replace_keys_step(
    driver: WarehouseDriver, table: TableName, new: KeyedRows, relation: StoredRelation, filters: Iterable[str] = ()
) -> Step:
    """The source has each key once, to delete its old rows, and then the new rows, which match none."""
    names, key = relation.stored_names, set(map(driver.fold, new.key))
    keys = ", ".join(driver.name(name) if driver.fold(name) in key else "NULL" for name in names)
    source = (
        f"SELECT {driver.names(names)}, FALSE AS {_IS_KEY} FROM {driver.table(new.rows)} "
        f"UNION ALL SELECT {keys}, TRUE FROM {driver.table(new.keys)}"
    )
    match = " AND ".join([f"given.{_IS_KEY}", new.match("stored", "given"), *filters])
    return Step(
        f"MERGE INTO {driver.table(table)} AS stored USING ({source}) AS given ON {match} WHEN MATCHED THEN DELETE "
        f"WHEN NOT MATCHED AND NOT given.{_IS_KEY} THEN {insert_given_sql(driver, relation)}",
        table,
    )


def replace_matching_step(
    driver: WarehouseDriver, table: TableName, rows: TableName, relation: StoredRelation, going: str, match: str
) -> Step:
    """Return a MERGE that deletes the rows which `match` one of the query `going`, and inserts `rows`.

    `going` gives the table's columns and then `SEEKS_NULL`, which `match` compares as `seeks_null_sql` does. A new row
    has NULL there, so the join leaves it out of its hash table, and does not compare it with every old row.
    """
    names = driver.names(relation.stored_names)
    source = f"SELECT {names}, CAST(NULL AS boolean) AS {SEEKS_NULL} FROM {driver.table(rows)} UNION ALL {going}"
    return Step(
        f"MERGE INTO {driver.table(table)} AS stored USING ({source}) AS given ON {match} WHEN MATCHED THEN DELETE "
        f"WHEN NOT MATCHED AND given.{SEEKS_NULL} IS NULL THEN {insert_given_sql(driver, relation)}",
        table,
    )


def seeks_null_sql(driver: WarehouseDriver, column: str) -> str:
    return f"given.{SEEKS_NULL} = (stored.{driver.name(column)} IS NULL)"


def replace_all_step(
    driver: WarehouseDriver, table: TableName, rows: TableName, relation: StoredRelation, guard: str = ""
) -> Step:
    """Return a MERGE that replaces all of a table's rows. `guard` is a join and a filter that may fail the statement.

    A MERGE deletes only the rows that it has read, so a write that commits while it runs stays, or fails it. Two rows
    of its source match every old row, by whether one column is NULL, which keeps the join an equality.
    """
    sides = f"(SELECT TRUE AS {SEEKS_NULL} UNION ALL SELECT FALSE) AS sides"
    going = f"SELECT {'NULL, ' * len(relation.stored_names)}{SEEKS_NULL} FROM {sides} {guard}".rstrip()
    return replace_matching_step(driver, table, rows, relation, going, seeks_null_sql(driver, relation.stored_names[0]))
