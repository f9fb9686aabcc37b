"""A DuckDB query's rows as Arrow batches or as a file, with no value changed on the way."""

from pathlib import Path
from typing import cast

import duckdb
import pyarrow.parquet as pq
from duckdb.sqltypes import DuckDBPyType

from reconciler.engines.files.formats import write_batches
from reconciler.engines.files.formulas import FormulaGuard
from reconciler.engines.files.options import Format, compression_of
from reconciler.engines.files.parquet import ROW_GROUP_ROWS
from reconciler.engines.files.rows import BATCH_ROWS
from reconciler.language.sql import quote_text
from reconciler.model.work import WorkFailed

# DuckDB writes Parquet sooner than Arrow does. It would store the types that are not listed here in another way.
_WRITTEN_EXACTLY = {
    *(f"{sign}{size}" for sign in ("", "u") for size in ("tinyint", "smallint", "integer", "bigint")),
    *("boolean", "float", "double", "decimal", "varchar", "blob", "date", "time", "timestamp"),
    "timestamp with time zone",
}
_HUGE = ("hugeint", "uhugeint")
# Arrow would get DuckDB's internal bytes for these, or a time without its offset.
_AS_TEXT = ("bit", "bignum", "time with time zone")
_MOST_HOURS = 2_562_046  # Arrow counts an interval's time in 64 bits of nanoseconds
# By type, the values that DuckDB turns into other values when it hands them to Arrow.
_OUT_OF_RANGE = {
    **dict.fromkeys(_HUGE, "{0} IS NOT NULL AND try_cast({0} AS decimal(38, 0)) IS NULL"),
    **dict.fromkeys(("timestamp_s", "timestamp_ms", "timestamp_ns", "timestamptz_ns"), "isinf({0})"),
    "interval": f"abs(hour({{0}})) > {_MOST_HOURS}",
}


def exact_rows(rows: duckdb.DuckDBPyRelation, huge_as_text: bool = False) -> duckdb.DuckDBPyRelation:
    """The same rows, in types that Arrow holds. Reading a value that would change fails, and names its column."""
    columns = []
    for place, (name, type) in enumerate(zip(rows.columns, rows.types, strict=True), 1):
        value = f"#{place}"
        if type.id in _AS_TEXT or (huge_as_text and type.id in _HUGE):
            value += "::text"
        elif condition := _out_of_range(value, type, name):
            problem = f"Column {name} has a value of type {type} that is too large to be copied unchanged"
            message = quote_text(f"{problem}. Cast it to text.", "duckdb")
            value += "::decimal(38, 0)" if type.id in _HUGE else ""
            value = f"CASE WHEN {condition} THEN error({message}) ELSE {value} END"
        columns.append(duckdb.SQLExpression(value).alias(name))
    return rows.select(*columns)


def _out_of_range(value: str, type: DuckDBPyType, column: str) -> str:
    """A SQL condition on `value` and on all that is nested in it. It is empty for a type whose values all fit."""
    if type.id in (*_AS_TEXT, "variant"):
        message = f"Column {column} holds the type {type}, which cannot be copied unchanged. Cast it to text or JSON."
        raise WorkFailed("unsupported-type", message)
    if type.id in _OUT_OF_RANGE:
        return _OUT_OF_RANGE[type.id].format(value)
    conditions = []
    if type.id in ("list", "array", "map"):
        lists = [f"map_keys({value})", f"map_values({value})"] if type.id == "map" else [value]
        for items, (_, item_type) in zip(lists, type.children, strict=False):
            if condition := _out_of_range("item", cast(DuckDBPyType, item_type), column):
                conditions.append(f"list_bool_or(list_transform({items}, lambda item: {condition}))")
    elif type.id in ("struct", "tuple", "union"):
        extract = "union_extract" if type.id == "union" else "struct_extract"
        for place, (name, part) in enumerate(type.children, 1):
            key = quote_text(name, "duckdb") if name else place
            conditions.append(_out_of_range(f"{extract}({value}, {key})", cast(DuckDBPyType, part), column))
    return " OR ".join(filter(None, conditions))


def write_query(session: duckdb.DuckDBPyConnection, query: str, path: Path, format: Format, guard: FormulaGuard) -> int:
    """As `write_batches`. What DuckDB refuses is raised as it is, since only the caller knows what is masked."""
    rows = exact_rows(session.sql(query), huge_as_text=format["type"] == "csv")
    if format["type"] != "parquet" or not _WRITTEN_EXACTLY.issuperset(type.id for type in rows.types):
        return write_batches(rows.to_arrow_reader(BATCH_ROWS), path, format, guard)
    compression = compression_of(format).replace("none", "uncompressed")
    size = format.get("row_group_size", ROW_GROUP_ROWS)
    try:
        rows.write_parquet(str(path.absolute()), compression=compression, row_group_size=size)
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    return int(pq.read_metadata(path).num_rows)
