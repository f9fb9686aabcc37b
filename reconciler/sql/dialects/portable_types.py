"""The types whose values can move between databases unchanged, and what each database calls them."""

import re
from functools import cache
from typing import NamedTuple

from reconciler.sql.dialects.types import normal_type


class PortableType(NamedTuple):
    """A type in a form that belongs to no dialect."""

    kind: str  # one of `_NAMES`
    size: int = 0  # a decimal's digits or a text's characters; 0 where there is no limit
    scale: int = 0


# DuckDB's, PostgreSQL's and MySQL's name for each. MySQL's own TIMESTAMP ends in 2038, so instants are kept in UTC.
DIALECTS_WITH_TYPES = ("duckdb", "postgres", "mysql")
_NAMES: dict[str, tuple[str, str, str | None]] = {
    "bool": ("boolean", "boolean", "tinyint(1)"),
    "int8": ("tinyint", "smallint", "tinyint"),
    "int16": ("smallint", "smallint", "smallint"),
    "int32": ("int", "int", "int"),
    "int64": ("bigint", "bigint", "bigint"),
    "uint8": ("utinyint", "smallint", "tinyint unsigned"),
    "uint16": ("usmallint", "int", "smallint unsigned"),
    "uint32": ("uinteger", "bigint", "int unsigned"),
    "uint64": ("ubigint", "decimal(20, 0)", "bigint unsigned"),
    "float": ("real", "real", "float"),
    "double": ("double", "double precision", "double"),
    "decimal": ("decimal(38, 9)", "decimal", "decimal(65, 30)"),  # for one that states no digits
    "text": ("text", "text", "longtext"),
    "binary": ("blob", "bytea", "longblob"),
    "date": ("date", "date", "date"),
    "time": ("time", "time", "time(6)"),
    "timestamp": ("timestamp", "timestamp", "datetime(6)"),
    "timestamptz": ("timestamptz", "timestamptz", "datetime(6)"),
    "interval": ("interval", "interval", None),
    "uuid": ("uuid", "uuid", "char(36)"),
    "json": ("json", "json", "longtext"),
}
_MOST_DIGITS = {"duckdb": (38, 38), "postgres": (76, 76), "mysql": (65, 30)}  # in all, and after the point
_LONGEST_VARCHAR = {"duckdb": 0, "postgres": 10_485_760, "mysql": 768}  # MySQL's rows and keys are limited too

# By a type's words, once its sizes are taken out. The first that matches counts.
_KINDS = {
    "bool": "bool|boolean",
    "int8": "tinyint",
    "int16": "smallint|int2|smallserial|year",
    "int32": "int|integer|int4|serial|mediumint( unsigned)?",
    "int64": "bigint|int8|bigserial",
    "uint8": "utinyint|tinyint unsigned",
    "uint16": "usmallint|smallint unsigned",
    "uint32": "uinteger|uint|int unsigned",
    "uint64": "ubigint|bigint unsigned",
    "float": "real|float4?",
    "double": "double( precision)?|float8",
    "decimal": "(decimal|numeric)( unsigned)?",
    "text": "(tiny|medium|long|ci)?text|(var|bp)?char|character( varying)?|name|enum|set",
    "binary": "(tiny|medium|long)?blob|bytea|(var)?binary",
    "date": "date",
    "time": "time( without time zone)?",
    "timestamp": "timestamp(_m?s|_ns|ntz| without time zone)?|datetime",
    "timestamptz": "timestamptz(_ns)?|timestamp with time zone",
    "interval": "interval",
    "uuid": "uuid",
    "json": "jsonb?",
}
_EXCEPTIONS = {
    ("mysql", "tinyint(1)"): PortableType("bool"),
    ("duckdb", "hugeint"): PortableType("decimal", 38),  # which is what `sum` gives
    ("duckdb", "int128"): PortableType("decimal", 38),
}


@cache
def portable_type(type: str, dialect: str) -> PortableType | None:
    """Classify a type as a database reports it, or as `normal_type` writes it. None is a type that only it knows."""
    plain = type.lower().strip()
    if (dialect, plain) in _EXCEPTIONS:
        return _EXCEPTIONS[dialect, plain]
    words = " ".join(re.sub(r"\(.*\)", "", plain, flags=re.DOTALL).split())
    kind = next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, words)), None)
    sizes = [int(size) for size in re.findall(r"-?\d+", plain.partition("(")[2])]
    if kind == "decimal" and sizes:
        digits, scale = [*sizes, 0][:2]
        return PortableType(kind, digits, scale) if 0 <= scale <= digits <= 76 else PortableType(kind)
    if kind == "text" and sizes and words not in ("enum", "set"):
        return PortableType(kind, sizes[0])
    if kind == "timestamp" and (dialect, words) == ("mysql", "timestamp"):
        return PortableType("timestamptz")
    return PortableType(kind) if kind else None


@cache
def translate_type(type: str, source: str, target: str) -> str:
    """Return the type that holds a column's values in another dialect, or raise ValueError if there is none."""
    if source == target:
        return type
    found = portable_type(type, source)
    name = _NAMES[found.kind][DIALECTS_WITH_TYPES.index(target)] if found and target in DIALECTS_WITH_TYPES else None
    if found and name and found.kind == "decimal" and found.size:
        digits, scale = _MOST_DIGITS[target]
        name = f"decimal({found.size}, {found.scale})" if found.size <= digits and found.scale <= scale else None
    elif found and name and 0 < found.size <= _LONGEST_VARCHAR[target]:
        name = f"varchar({found.size})"
    if name is None:
        raise ValueError(f"has the {source} type {type}, for which {target} has none")
    return normal_type(name, target)


class ValueLimits(NamedTuple):
    """The values that a dialect's columns can hold, where that differs from what Arrow's types can."""

    stores_nul_character: bool = True
    stores_nan: bool = True
    has_unbounded_decimal: bool = False
    default_second_digits: int = 6  # the fractional digits of a time whose type states none
    converts_arrow_types: bool = False  # the database itself converts to the types that only it knows
    exports_own_types_as_text: bool = False


def value_limits(dialect: str) -> ValueLimits:
    return {
        "duckdb": ValueLimits(converts_arrow_types=True),
        "postgres": ValueLimits(stores_nul_character=False, has_unbounded_decimal=True, exports_own_types_as_text=True),
        "mysql": ValueLimits(stores_nan=False, default_second_digits=0),
    }.get(dialect, ValueLimits())
