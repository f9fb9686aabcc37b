"""The types whose values can move between databases unchanged, and what each database calls them."""

import re
from functools import cache
from typing import NamedTuple, Protocol

from sqlglot import exp

from reconciler.sql.dialects.rules import DialectRules
from reconciler.sql.dialects.types import normal_type

Type = exp.DataType.Type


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


class TypeTranslation(Protocol):
    """The two dialects of an import, and the way from one to the other."""

    source: DialectRules
    target: DialectRules
    transpiles: bool

    def generate(self, node: exp.Expr, /) -> tuple[str, object]: ...


SERIALS = {Type.SMALLSERIAL: "smallint", Type.SERIAL: "int", Type.BIGSERIAL: "bigint"}

# sqlglot passes on the name of a type that a database lacks, so what each engine has is listed here.
_EVERYWHERE = "bigint boolean date decimal double float int json smallint text time timestamp"
_NATIVE = {
    "duckdb": f"{_EVERYWHERE} bignum bit blob enum geometry hugeint int128 interval list map real struct time_ns "
    "timestamp_ms timestamp_ns timestamp_s timestamptz timetz tinyint ubigint uhugeint uint128 uinteger union "
    "usmallint utinyint uuid variant",
    "postgres": f"{_EVERYWHERE} bit bytea char inet interval jsonb real timestamptz timetz uuid varchar xml",
    "mysql": f"{_EVERYWHERE} binary bit blob char datetime enum longblob longtext mediumblob mediumint mediumtext "
    "tinyblob tinyint tinytext varbinary varchar year",
}
_UNSIZED_OUTSIDE_MYSQL = {Type.TINYINT, Type.BINARY, Type.VARBINARY, Type.BLOB}
_MOST_IMPORTED_DIGITS = {"duckdb": 38, "mysql": 65}
_NEAREST = {
    **dict.fromkeys((Type.TINYINT, Type.UTINYINT, Type.YEAR), "smallint"),
    **dict.fromkeys((Type.MEDIUMINT, Type.UMEDIUMINT, Type.USMALLINT), "int"),
    Type.UINT: "bigint",
    Type.UBIGINT: "decimal(20, 0)",
    **dict.fromkeys((Type.INT128, Type.UINT128), "decimal(38, 0)"),
    **dict.fromkeys((Type.MONEY, Type.SMALLMONEY), "decimal(19, 4)"),
    **dict.fromkeys((Type.DECIMAL, Type.BIGDECIMAL, Type.UDECIMAL, Type.UDOUBLE), "double"),
    **dict.fromkeys((Type.BINARY, Type.VARBINARY, Type.BLOB, Type.IMAGE), "blob"),
    **dict.fromkeys((Type.TINYBLOB, Type.MEDIUMBLOB, Type.LONGBLOB), "blob"),
    **dict.fromkeys((Type.DATETIME, Type.DATETIME2, Type.DATETIME64, Type.SMALLDATETIME), "timestamp(6)"),
    **dict.fromkeys((Type.TIMESTAMP_S, Type.TIMESTAMP_MS, Type.TIMESTAMP_NS), "timestamp(6)"),
    **dict.fromkeys((Type.TIMESTAMP, Type.TIMESTAMPNTZ), "timestamp(6)"),
    **dict.fromkeys((Type.TIMESTAMPTZ, Type.TIMESTAMPLTZ), "timestamptz"),
    **dict.fromkeys((Type.TIME, Type.TIMETZ), "time(6)"),
    **dict.fromkeys((Type.ARRAY, Type.STRUCT, Type.MAP, Type.OBJECT, Type.VARIANT, Type.SUPER, Type.JSONB), "json"),
    Type.UUID: "char(36)",
}


def imported_type(written: exp.Expr, translation: TypeTranslation) -> tuple[str, bool]:
    """Return the type, and whether it is only the nearest one."""
    dialect = translation.target.name
    if written.this in SERIALS:
        return SERIALS[written.this], False
    if written.this is Type.DECIMAL and not written.expressions and _lacks_any_precision(translation):
        return "decimal(38, 9)", True
    if own := _own_type(_without_idle_sizes(written, translation), translation):
        return own, False
    nearest = exp.DataType.build(_NEAREST.get(written.this, "text"), dialect="duckdb")
    if dialect == "mysql" and nearest.this is Type.VARBINARY:
        return "longblob", True
    return _tidy(normal_type(translation.generate(nearest)[0], dialect)), True


def _lacks_any_precision(translation: TypeTranslation) -> bool:
    """Whether a bare `numeric` would lose digits: PostgreSQL's holds any number, where others round it."""
    return translation.source.name == "postgres" and translation.target.name in _MOST_IMPORTED_DIGITS


def _without_idle_sizes(written: exp.Expr, translation: TypeTranslation) -> exp.Expr:
    """Drop sizes such as in `tinyint(1)` and `varchar(max)`, which limit nothing, and which other databases refuse."""
    dialect = translation.target.name
    if dialect not in _NATIVE:
        return written
    is_unlimited = any(size.name.lower() == "max" for size in written.expressions)
    is_for_display = written.this in (Type.FLOAT, Type.DOUBLE) and len(written.expressions) == 2
    if is_unlimited or (dialect != "mysql" and (is_for_display or written.this in _UNSIZED_OUTSIDE_MYSQL)):
        return exp.DataType(this=written.this)
    return written


def _own_type(written: exp.Expr, translation: TypeTranslation) -> str | None:
    dialect = translation.target.name
    try:
        text = normal_type(translation.generate(written)[0], dialect)
    except ValueError:
        return None
    # Files for a server use that server's types. Those tried on DuckDB are often written for another database.
    if dialect in _NATIVE and (translation.transpiles or dialect == "duckdb"):
        parts = exp.DataType.build(text, dialect=dialect, udt=True).find_all(exp.DataType)
        if not all(_is_native(part, dialect) for part in parts):
            return None
    return _tidy(text)


def _is_native(part: exp.DataType, dialect: str) -> bool:
    sizes = [int(size.name) for size in part.expressions if size.name.isdecimal()]
    if part.this is Type.ARRAY:
        return dialect != "mysql" and bool(part.expressions)
    if part.this is Type.DECIMAL and sizes and sizes[0] > _MOST_IMPORTED_DIGITS.get(dialect, 1000):
        return False
    if part.this in exp.DataType.TEMPORAL_TYPES and sizes and sizes[0] > 6 and dialect != "duckdb":
        return False
    if part.this is Type.VARBINARY and dialect == "mysql" and not sizes:
        return False
    return re.split(r"\W", part.sql(dialect).lower())[0] in _NATIVE[dialect].split()


def _tidy(text: str) -> str:
    """Return a type in lower case, unless it holds names or values."""
    return text.lower() if re.fullmatch(r"[A-Z_ 0-9]+(\([0-9, ]+\))?[\[\]0-9]*", text) else text
