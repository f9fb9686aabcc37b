"""Chooses an imported column's type for the Connection: its own spelling, or the nearest type that the dialect has."""

import re
from typing import Protocol

from sqlglot import exp

from reconciler.sql.dialects.rules import DialectRules
from reconciler.sql.dialects.types import normal_type

Type = exp.DataType.Type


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
_MOST_DIGITS = {"duckdb": 38, "mysql": 65}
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
    return translation.source.name == "postgres" and translation.target.name in _MOST_DIGITS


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
    if part.this is Type.DECIMAL and sizes and sizes[0] > _MOST_DIGITS.get(dialect, 1000):
        return False
    if part.this in exp.DataType.TEMPORAL_TYPES and sizes and sizes[0] > 6 and dialect != "duckdb":
        return False
    if part.this is Type.VARBINARY and dialect == "mysql" and not sizes:
        return False
    return re.split(r"\W", part.sql(dialect).lower())[0] in _NATIVE[dialect].split()


def _tidy(text: str) -> str:
    """Return a type in lower case, unless it holds names or values."""
    return text.lower() if re.fullmatch(r"[A-Z_ 0-9]+(\([0-9, ]+\))?[\[\]0-9]*", text) else text
