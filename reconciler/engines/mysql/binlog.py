"""What one event of a binlog says has changed."""

import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

from reconciler.engines.base.change_log import Key, portable_kind
from reconciler.model.tables import ColumnSpec, TableName

ENCODINGS = {"utf8mb4": "utf-8", "utf8mb3": "utf-8", "utf8": "utf-8", "ascii": "ascii", "latin1": "cp1252"}
_BYTE_FOR_BYTE = "iso8859-1"
_HARMLESS = re.compile(r"\s*(begin|commit|savepoint|rollback|grant|revoke|analyze|optimize|flush)\b", re.IGNORECASE)
_CHANGES_STRUCTURE = re.compile(
    r"\s*(alter|create|drop|rename|truncate|repair|xa|set password|set default)\b", re.IGNORECASE
)
_RUNS_A_QUERY = re.compile(
    r"\s*create\s+(or\s+replace\s+)?(temporary\s+)?table\b.*\bselect\b", re.IGNORECASE | re.DOTALL
)
_HEARTBEAT = re.compile(
    r"\s*(insert\s+into|update|delete\s+from)\s+mysql\.", re.IGNORECASE
)  # as hosts such as RDS write
_LEADING_COMMENTS = re.compile(r"(\s|/\*M?!\d*|/\*.*?\*/|(--\s|#)[^\n]*\n)*", re.DOTALL)


def may_change(statement: str, table: TableName) -> bool:
    """Whether a statement that the binlog has as text, and not as rows, may have changed the table's rows.

    DDL changes only the tables that it names. Any other statement may reach every table through a view, a trigger or
    a function. The rows of an XA transaction were logged before its commit showed them.
    """
    statement = _LEADING_COMMENTS.sub("", statement, count=1)
    if _HARMLESS.match(statement):
        return False
    if _RUNS_A_QUERY.match(statement) or not (_CHANGES_STRUCTURE.match(statement) or _HEARTBEAT.match(statement)):
        return True
    named = rf"^XA COMMIT\b|(?<![\w$]){re.escape(table.name)}(?![\w$])"
    return bool(re.search(named, statement, re.IGNORECASE))


def keys_in(event: Any, key: Sequence[ColumnSpec], charsets: Mapping[str, str | None]) -> Iterator[Key | None]:
    """Yield the key of each row of an event, before and after its change. None is a key that the log does not show."""
    # The library's idea of each column's sign and character set slips after some types, such as YEAR.
    unsigned = {column.name for column in key if "unsigned" in column.type}
    for column in event.columns:
        column.unsigned, column.character_set_name = column.name in unsigned, _BYTE_FOR_BYTE
    for row in event.rows:
        for image in (row[side] for side in ("values", "before_values", "after_values") if side in row):
            values = (_value(image.get(column.name), column, charsets[column.name]) for column in key)
            known = tuple(value for value in values if value is not None)
            yield known if len(known) == len(key) else None


def _value(value: object, column: ColumnSpec, charset: str | None) -> str | bytes | None:
    if value is None:
        return None
    if not isinstance(value, str) or column.type.startswith("enum"):
        return f"{value:f}" if isinstance(value, Decimal) else str(value)
    data = value.encode(_BYTE_FOR_BYTE)
    if portable_kind(column, "mysql") == "binary":
        fixed = re.fullmatch(r"binary\((\d+)\)", column.type)  # the log leaves its padding out
        return data.ljust(int(fixed[1]), b"\0") if fixed else data
    try:
        return data.decode(ENCODINGS[charset or "ascii"])
    except UnicodeDecodeError:
        return None
