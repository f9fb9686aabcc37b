"""Records what a table holds before an append and will hold after it, so that a kill leaves no doubt between the two.

Only the rows in the range of the new ones are hashed. The warehouse then skips the other partitions, and another
program's write to those does not matter.
"""

import re

from reconciler.engines.warehouse.driver import AppendStates, StoredRelation, WarehouseDriver
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.sql.dialects.types import type_family

_TIME_TYPE = re.compile(r"date|timestamp", re.IGNORECASE)


def append_states(
    driver: WarehouseDriver, old_rows: str, source: TableName, relation: StoredRelation, added_rows: int
) -> AppendStates:
    """`old_rows` is the SQL that names the table's rows as they will be just before the append."""
    columns = [each for each in relation.columns if each.name not in relation.generated]
    names, hash_sql = driver.names(relation.stored_names), driver.rows_hash_sql(columns)
    old, new = (f"SELECT {names} FROM {rows} AS reconcile_side" for rows in (old_rows, driver.table(source)))
    both = f"({old} UNION ALL {new})"

    def within(condition: str) -> AppendStates:
        sources = [f"(SELECT * FROM {rows} AS reconcile_all WHERE {condition})" for rows in (old_rows, both)]
        found = driver.select_from_each(sources, f"count(*) AS reconcile_count, {hash_sql} AS reconcile_hash")
        before, after = ((int(count), hash) for [(count, hash)] in found)
        return AppendStates(condition, hash_sql, before, after)

    with driver.in_time_zone("UTC"):  # as `count_and_hash` does
        ranged = [each for each in columns if _prunes(each, relation, driver.dialect)]
        states = within(_range_sql(driver, source, ranged))
        # A value's text may be less exact than the value, and the range then leaves out some of the new rows.
        return states if states.after[0] - states.before[0] == added_rows else within(_range_sql(driver, source, []))


def _prunes(column: ColumnSpec, relation: StoredRelation, dialect: str) -> bool:
    """Whether a filter on a column is likely to let the warehouse skip files."""
    keys = " ".join([*relation.layout.partition_by, *relation.layout.cluster_by])
    is_key = re.search(rf"(?<!\w){re.escape(column.name)}(?!\w)", keys, re.IGNORECASE)
    return bool(_TIME_TYPE.match(column.type) or (is_key and type_family(column.type, dialect)))


def _range_sql(driver: WarehouseDriver, source: TableName, columns: list[ColumnSpec]) -> str:
    """Return the condition that each column lies between the source's extremes, which are given as constants."""
    ends = [driver.shown_text_sql(f"{end}({driver.name(c.name)})", c.type) for c in columns for end in ("min", "max")]
    [texts] = (
        driver.execute(f"SELECT {', '.join(ends)} FROM {driver.table(source)} AS reconcile_side") if ends else [()]
    )
    conditions = []
    for column, lowest, highest in zip(columns, texts[::2], texts[1::2], strict=True):
        if isinstance(lowest, str) and isinstance(highest, str):
            low, high = (driver.try_cast_sql(driver.text(t), driver.text_type, column.type) for t in (lowest, highest))
            conditions.append(
                f"({driver.name(column.name)} BETWEEN {low} AND {high} OR {driver.name(column.name)} IS NULL)"
            )
    return " AND ".join(conditions) or "1 = 1"
