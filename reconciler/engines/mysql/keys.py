"""Keys in MySQL tables: the invisible primary key that some servers demand, and text keys that compare exactly."""

import re
from collections.abc import Mapping

from msgspec.structs import replace

from reconciler.engines.base.table_schema import TableSchema
from reconciler.model.tables import ColumnSpec
from reconciler.sql.dialects.portable_types import portable_type

# A server that demands primary keys gets this column in each table that has none. `select *` does not show it.
ROW_ID = "reconcile_row_id"
ROW_ID_SQL = f"{ROW_ID} bigint unsigned NOT NULL AUTO_INCREMENT /*!80023 INVISIBLE */ /*M! INVISIBLE */ PRIMARY KEY"
_SERVERS_ROW_ID = "my_row_id"  # which `sql_generate_invisible_primary_key` adds to tables that others create

_COLLATION = re.compile(r" COLLATE (\w+)$")
_MARIADB_EXACT, _MYSQL_EXACT = "utf8mb4_nopad_bin", "utf8mb4_0900_bin"
_KEY_LENGTH = 255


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
