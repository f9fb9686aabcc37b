"""How dialects differ in folding and finding names. The defaults are lenient, so they raise no false alarm."""

import logging
import string
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from sqlglot.dialects.dialect import Dialect, NormalizationStrategy

# What sqlglot would log on standard error is reported as `opaque` instead.
logging.getLogger("sqlglot").addHandler(logging.NullHandler())

Fold = Callable[[str, bool], str]  # a name, and whether it was quoted


class Rules(NamedTuple):
    name: str
    parser: Dialect
    fold_table: Fold
    fold_column: Fold  # also for aliases and CTEs
    default_schema: str | None = None
    pseudo_columns: frozenset[str] = frozenset()  # in lower case
    # The reasons for which it is known to reject a name. Any other problem makes a query opaque, and blocks nothing.
    reports: frozenset[str] = frozenset(("missing", "ambiguous", "count"))
    aliases_in_select: bool = True
    aliases_in_where: bool = True
    aliases_in_expressions: bool = True  # of GROUP BY, HAVING and ORDER BY; a bare alias is allowed everywhere
    outputs_are_aliases: bool = True  # there, `t.a` in the select list also settles what `a` means
    group_prefers_aliases: bool = False
    aliases_everywhere: bool = False  # an alias hides a column, and any part of the statement may use it
    whole_rows: bool = False  # a table's alias is a value
    bare_date_parts: bool = True  # `day` may be a keyword where a column could stand
    checks_unused_ctes: bool = False
    implicit_recursion: bool = False  # a CTE may read itself without RECURSIVE
    implicit_lateral: bool = False  # a subquery in FROM sees the tables before it
    using_comes_first: bool = True  # where a star puts the columns of USING
    numbers_duplicates: bool = False  # a second column `a` becomes `a_1`
    names_after_content: bool = False  # `a::int` is named `a`, and `sum(a)` is named `sum`
    infers_types: bool = False  # `inference` knows its rules
    dotted_structs: bool = True  # `a.b` may be a field of the column `a`


_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def _lower(name: str, quoted: bool) -> str:
    return name.lower()


def _ascii_lower(name: str, quoted: bool) -> str:
    return name.lower() if name.isascii() else name.translate(_ASCII_LOWER)


def _keep(name: str, quoted: bool) -> str:
    return name


def _as_postgres_cuts(name: str, quoted: bool) -> str:
    """Two names that differ only after 63 bytes are one name. One with a `${value}` has no length yet."""
    name = name if quoted else _ascii_lower(name, quoted)
    return name if "${" in name else name.encode()[:63].decode(errors="ignore")


_FOLDS: dict[NormalizationStrategy, Fold] = {
    NormalizationStrategy.LOWERCASE: lambda name, quoted: name if quoted else _ascii_lower(name, quoted),
    NormalizationStrategy.UPPERCASE: lambda name, quoted: name if quoted else name.upper(),
    NormalizationStrategy.CASE_SENSITIVE: _keep,
    NormalizationStrategy.CASE_INSENSITIVE: _lower,
    NormalizationStrategy.CASE_INSENSITIVE_UPPERCASE: lambda name, quoted: name.upper(),
}


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SPARK = {
    "default_schema": "default",
    "aliases_in_where": False,
    "pseudo_columns": _words("_metadata grouping__id window session_window"),
}
_NOT_KNOWN: dict[str, Any] = {"reports": frozenset()}
_STANDARD_ALIASES = {"aliases_in_select": False, "aliases_in_where": False}
_KNOWN: dict[str, dict[str, Any]] = {
    "duckdb": {
        "default_schema": "main",
        "fold_table": _ascii_lower,
        "fold_column": _ascii_lower,
        "pseudo_columns": _words("rowid"),
        "whole_rows": True,
        "bare_date_parts": False,
        "implicit_lateral": True,
        "using_comes_first": False,
        "numbers_duplicates": True,
        "outputs_are_aliases": False,
        "infers_types": True,
    },
    "postgres": {
        **_STANDARD_ALIASES,
        "default_schema": "public",
        "fold_table": _as_postgres_cuts,
        "fold_column": _as_postgres_cuts,
        "pseudo_columns": _words("ctid xmin xmax cmin cmax tableoid"),
        "aliases_in_expressions": False,
        "outputs_are_aliases": False,
        "whole_rows": True,
        "bare_date_parts": False,
        "checks_unused_ctes": True,
        "names_after_content": True,
        "dotted_structs": False,
        "infers_types": True,
    },
    "mysql": {
        "fold_column": _lower,
        "dotted_structs": False,
        "pseudo_columns": _words("_rowid my_row_id"),
        "aliases_in_where": False,
        "group_prefers_aliases": True,
    },
    "snowflake": {
        "default_schema": "PUBLIC",
        "pseudo_columns": _words("metadata$action metadata$isupdate metadata$row_id metadata$filename nextval"),
        "implicit_recursion": True,
        "implicit_lateral": True,
    },
    "bigquery": {
        **_STANDARD_ALIASES,
        "fold_table": _keep,
        "pseudo_columns": _words("_partitiontime _partitiondate _table_suffix _file_name"),
        "group_prefers_aliases": True,
        "whole_rows": True,
        "checks_unused_ctes": True,
    },
    "spark": _SPARK,
    "databricks": _SPARK,
    "trino": {
        **_STANDARD_ALIASES,
        "pseudo_columns": _words("$path $bucket $partition $file_size $file_modified_time"),
    },
    "hive": {
        "reports": _words("missing"),
        "pseudo_columns": _words(
            "input__file__name block__offset__inside__file row__offset__inside__block raw__data__size row__id"
            " row__is__deleted grouping__id"
        ),
    },
    "clickhouse": {"reports": _words("missing"), "aliases_everywhere": True},
    "redshift": {"default_schema": "public", **_NOT_KNOWN},
    "sqlite": {"default_schema": "main", "implicit_recursion": True, **_NOT_KNOWN},
    "tsql": {"default_schema": "dbo", "implicit_recursion": True, **_NOT_KNOWN},
}


@cache
def rules_of(dialect: str) -> Rules:
    """Raises ValueError for a dialect that sqlglot does not know."""
    parser = Dialect.get_or_raise(dialect)
    fold = _FOLDS.get(parser.normalization_strategy, _lower)  # sqlglot adds ways to ignore case
    return Rules(dialect, parser, fold, fold)._replace(**_KNOWN.get(dialect, _NOT_KNOWN))
