"""A table of how the dialects differ. The defaults are lenient, so an unknown dialect raises no false alarm."""

import logging
import string
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from sqlglot.dialects.dialect import Dialect, NormalizationStrategy
from sqlglot.tokenizer_core import Token

# What sqlglot would log on standard error is reported as `opaque` instead.
logging.getLogger("sqlglot").addHandler(logging.NullHandler())

Fold = Callable[[str, bool], str]  # a name, and whether it was quoted


class DialectRules(NamedTuple):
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
    qualifies_clashing_outputs: bool = False  # `t.a` is named `t.a`, where another table of the join has an `a`
    names_after_content: bool = False  # `a::int` is named `a`, and `sum(a)` is named `sum`
    names_only_paths: bool = False  # `s.f` is named `f`, and `(s).f` and `l[1].f` are named by their text
    infers_types: bool = False  # `infer` in types.py knows its rules. Those of a warehouse are in result_types/
    dotted_structs: bool = True  # `a.b` may be a field of the column `a`
    alias_qualifier: bool = False  # `alias.a` means the select list's alias `a`
    using_column_wins: bool = False  # a USING column is preferred to a third table's column of that name
    late_alias_is_error: bool = False  # an alias may not be used before it is defined, even if an outer query has it
    checks_lateral_joins: bool = False  # the right side of a RIGHT or FULL join may not name the left
    natural_join_needs_columns: bool = False
    ignores_missing_renames: bool = False  # `* RENAME (a AS b)` is accepted where there is no column `a`
    accepts_short_inserts: bool = False  # an INSERT may give fewer values than the table has columns
    rename_keeps_schema: bool = False  # `RENAME TO name` leaves the table in its schema
    rename_uses_default_schema: bool = False  # `RENAME TO name` moves the table to the default schema
    has_duplicate_key_update: bool = False  # ON DUPLICATE KEY UPDATE, in which VALUES(a) is the incoming value
    has_named_partitions: bool = False  # `INSERT ... PARTITION (p)` names a partition, and not a column
    chains_calls: bool = False  # `a.f()` means `f(a)`
    columns_hide_parameters: bool = False  # in a lambda of `x`, `x.f` means a table or a column `x` if there is one
    calls_by_field: bool = False  # `(a).f` means `f(a)`
    row_functions: frozenset[str] = frozenset()  # those for which `t.f` gives the values of all of the row `t`
    reads_files: bool = False  # a file's name may stand where a table's does
    reads_by_text: frozenset[str] = frozenset()  # functions and table engines that take a table's name as text
    lookup_functions: tuple[str, ...] = ()  # by how their names start: `f('table', …)` gives a value from that table
    table_suffixes: str = ""  # each of these signs may follow a table's name, to pick a part of it or its statistics
    has_wildcard_tables: bool = False  # `events_*` reads each table whose name starts so
    has_array_paths: bool = False  # a subquery's `FROM t.a` unnests the column `a` of an outer query's `t`
    grouping_functions: frozenset[str] = frozenset()  # in GROUP BY, each gives a column of its own name
    statistics_tables: frozenset[str] = frozenset()  # catalogs that show the common values of other tables
    has_json_arrow: bool = False  # `doc -> 'key'` reads JSON
    assigns_in_order: bool = False  # in `SET a = …, b = a`, `b` gets the new value of `a`
    has_dual: bool = False
    has_subcolumns: bool = False  # a table has more columns than it lists, such as `_part` and `tags.size0`
    names_may_be_patterns: bool = False  # a quoted name in the select list may be a regular expression
    has_dollar_positions: bool = False  # `$1` is the first column
    unnest_alias_hides_columns: bool = False  # the alias of UNNEST wins over a column of that name
    has_time_series: bool = False  # generate_series takes two times and an interval
    has_recurring: bool = False  # `recurring.name` reads a recursive CTE
    has_virtual_columns: bool = False  # a generated column may end with VIRTUAL, which sqlglot does not parse
    has_unicode_names: bool = False  # U&"..."
    runs_comments: bool = False  # the server executes /*! ... */
    values_column: str = ""  # the name of a VALUES column, given its number from 0 and from 1
    subquery_name: str | None = None  # the name of a subquery that has no alias
    names_series_column: bool = False  # generate_series and range give a column of their own name
    alias_names_column: bool = False  # the alias of unnest or generate_series also names its column
    unnest_gives_elements: bool = False
    unnest_spreads_structs: bool = False
    casts_to_families: bool = False  # CAST takes a family such as SIGNED or CHAR, and the database picks the size
    counts_in_bigint: bool = False
    divisor_type: str | None = "double"  # the cast that gives a quotient of integers its fraction
    null_safe_equals: str = "is not distinct from"
    local_clock: str = "localtimestamp"  # the time in the session's zone, to the microsecond
    text_cast: str = "text"  # the type that a CAST to text of any length takes
    md5_hex: str = "md5({})"  # a text's MD5, as 32 hex digits in a text
    standard_settings: str = ""  # ends a query, so that an outer join or an aggregate of no rows gives NULL
    correlates_subqueries: bool = True
    names_cte_columns: bool = True  # as in `WITH t (a, b) AS`
    number_or_null: str = ""  # reads a text as a number, where the database does not do so to compare the two
    time_literal: str = "{type} '{text}'"  # compares with a date, a timestamp and an instant alike
    casts_null: bool = True  # to any type
    dots_in_quotes: bool = False  # one pair of quotes may hold several parts of a table's name
    sizes_columns_by_literal: bool = False  # a column made from a string literal is only as wide as that literal
    standard_clauses: Callable[[list[Token]], list[Token]] | None = None  # puts what sqlglot lacks in terms that it has
    # What a plan needs to know about the database behind the dialect
    default_port: int | None = None
    schema_is_database: bool = False  # so one session reaches every database of its server
    catalog_setting: str = ""  # the Connection setting that names the catalog of `schema.table`
    ddl_commits: bool = False  # a statement other than a query or DML ends the open transaction
    has_change_log: bool = False  # so it can be the source of a Stream
    runs_jobs: bool = False  # it is a cluster for continuous tasks, and holds no tables
    is_warehouse: bool = False  # no transaction holds a run or a release together
    folds_roles: bool = False  # a role in `privileges` is read as an identifier is, and not letter for letter
    address_settings: tuple[str, ...] = ()  # those that say which database it is, beside a host, a port and a URL


_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def _lower(name: str, quoted: bool) -> str:
    return name.lower()


def _ascii_lower(name: str, quoted: bool) -> str:
    return name.lower() if name.isascii() else name.translate(_ASCII_LOWER)


def _keep(name: str, quoted: bool) -> str:
    return name


def _as_postgres_cuts(name: str, quoted: bool) -> str:
    """Cut a name to 63 bytes, as PostgreSQL does. One with a `${value}` has no length yet."""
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


def _flags(names: str) -> dict[str, bool]:
    return dict.fromkeys(names.split(), True)


_WAREHOUSE = _flags("is_warehouse ddl_commits")
_SPARK = {
    **_WAREHOUSE,
    "names_may_be_patterns": True,
    "values_column": "col{1}",
    "null_safe_equals": "<=>",
    "local_clock": "localtimestamp()",
    "text_cast": "string",
    "address_settings": ("catalog",),
    "default_schema": "default",
    "catalog_setting": "catalog",
    "aliases_in_where": False,
    "pseudo_columns": _words("_metadata grouping__id window session_window"),
    "grouping_functions": _words("window session_window"),
    "reads_by_text": _words("table_changes"),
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
        "names_only_paths": True,
        "outputs_are_aliases": False,
        "infers_types": True,
        **_flags("alias_qualifier using_column_wins late_alias_is_error checks_lateral_joins rename_keeps_schema"),
        **_flags("natural_join_needs_columns ignores_missing_renames chains_calls reads_files has_recurring"),
        **_flags("names_series_column unnest_gives_elements has_time_series columns_hide_parameters has_json_arrow"),
        "values_column": "col{0}",
        "subquery_name": "unnamed_subquery",
        "divisor_type": None,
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
        **_flags("checks_lateral_joins accepts_short_inserts rename_keeps_schema calls_by_field has_virtual_columns"),
        **_flags("has_unicode_names alias_names_column unnest_spreads_structs has_change_log has_time_series"),
        "has_json_arrow": True,
        "statistics_tables": _words("pg_stats pg_statistic pg_stats_ext pg_stats_ext_exprs"),
        "row_functions": _words(
            "to_json to_jsonb row_to_json json_build_array jsonb_build_array hstore concat quote_literal"
            " quote_nullable record_out record_send array_agg json_agg jsonb_agg json_agg_strict jsonb_agg_strict"
            " any_value"
        ),
        "values_column": "column{1}",
        "divisor_type": "decimal",  # its round() takes no double
        "default_port": 5432,
    },
    "mysql": {
        "fold_column": _lower,
        "dotted_structs": False,
        "pseudo_columns": _words("_rowid my_row_id"),
        "aliases_in_where": False,
        "group_prefers_aliases": True,
        **_flags("rename_uses_default_schema has_duplicate_key_update has_dual runs_comments casts_to_families"),
        **_flags("counts_in_bigint sizes_columns_by_literal schema_is_database has_change_log"),
        **_flags("has_named_partitions has_json_arrow assigns_in_order"),
        "values_column": "column_{0}",
        "null_safe_equals": "<=>",
        "local_clock": "localtimestamp(6)",
        "text_cast": "char",
        "ddl_commits": True,
        "default_port": 3306,
    },
    "snowflake": {
        "default_schema": "PUBLIC",
        "pseudo_columns": _words("metadata$action metadata$isupdate metadata$row_id metadata$filename nextval"),
        "implicit_recursion": True,
        "implicit_lateral": True,
        "has_dual": True,
        "values_column": "COLUMN{1}",
        "catalog_setting": "database",
        **_WAREHOUSE,
        "local_clock": "cast(current_timestamp(6) as timestamp_ntz(6))",  # its localtimestamp is an instant
        "text_cast": "varchar",
        "default_port": 443,
        "address_settings": ("account", "database"),
        "folds_roles": True,
        "has_dollar_positions": True,
        "reads_by_text": _words("result_scan to_query"),
    },
    "bigquery": {
        **_flags("unnest_gives_elements unnest_spreads_structs has_wildcard_tables has_array_paths"),
        "table_suffixes": "$@",
        "catalog_setting": "project",
        **_STANDARD_ALIASES,
        "fold_table": _keep,
        "pseudo_columns": _words("_partitiontime _partitiondate _table_suffix _file_name"),
        "group_prefers_aliases": True,
        "whole_rows": True,
        "checks_unused_ctes": True,
        **_WAREHOUSE,
        "dots_in_quotes": True,
        "unnest_alias_hides_columns": True,
        "names_cte_columns": False,
        "local_clock": "current_datetime()",
        "text_cast": "string",
        "md5_hex": "to_hex(md5({}))",
        "number_or_null": "safe_cast({} as float64)",
        "time_literal": "'{text}'",  # a DATE does not compare with a TIMESTAMP, nor that with a DATETIME
        "address_settings": ("project",),
    },
    "spark": _SPARK | {"default_port": 15002},
    "databricks": _SPARK | {"default_port": 443},
    "trino": {
        **_WAREHOUSE,
        "local_clock": "localtimestamp(6)",
        "text_cast": "varchar",
        "md5_hex": "lower(to_hex(md5(to_utf8({}))))",
        "number_or_null": "try_cast({} as double)",
        "default_port": 443,
        "address_settings": ("catalog",),
        "catalog_setting": "catalog",
        **_STANDARD_ALIASES,
        "pseudo_columns": _words("$path $bucket $partition $file_size $file_modified_time"),
        "table_suffixes": "$",
    },
    "hive": {
        "names_may_be_patterns": True,
        "reports": _words("missing"),
        "pseudo_columns": _words(
            "input__file__name block__offset__inside__file row__offset__inside__block raw__data__size row__id"
            " row__is__deleted grouping__id"
        ),
    },
    "clickhouse": {
        **_WAREHOUSE,
        "default_schema": "default",
        "reports": _words("missing"),
        "aliases_everywhere": True,
        "has_subcolumns": True,
        "reads_by_text": _words(
            "buffer cluster clusterallreplicas dictionary distributed loop merge mergetreeindex remote remotesecure"
        ),
        "lookup_functions": ("dictget", "joinget"),
        "qualifies_clashing_outputs": True,
        "local_clock": "now64(6)",
        "text_cast": "Nullable(String)",
        "md5_hex": "lower(hex(MD5({})))",
        "standard_settings": "settings join_use_nulls = 1, aggregate_functions_null_for_empty = 1",
        "correlates_subqueries": False,
        "casts_null": False,
        "schema_is_database": True,
        "default_port": 8123,
    },
    "flink": {
        **_STANDARD_ALIASES,
        "default_schema": "default_database",
        "pseudo_columns": _words("localtime localtimestamp current_database pi"),  # functions with no brackets
        "runs_jobs": True,
        "text_cast": "string",
    },
    "oracle": {"has_dual": True, **_NOT_KNOWN},
    "redshift": {"default_schema": "public", **_NOT_KNOWN},
    "sqlite": {"default_schema": "main", "implicit_recursion": True, **_NOT_KNOWN},
    "tsql": {"default_schema": "dbo", "implicit_recursion": True, **_NOT_KNOWN},
}


@cache
def rules_of(dialect: str) -> DialectRules:
    """Return a dialect's rules, or raise ValueError if sqlglot does not know it."""
    more: dict[str, Any] = {}
    if dialect == "flink":
        from reconciler.sql.dialects.flink import with_standard_clauses  # which registers the dialect

        more["standard_clauses"] = with_standard_clauses
    parser = Dialect.get_or_raise(dialect)
    fold = _FOLDS.get(parser.normalization_strategy, _lower)  # sqlglot adds ways to ignore case
    return DialectRules(dialect, parser, fold, fold)._replace(**_KNOWN.get(dialect, _NOT_KNOWN), **more)


def dialects_with_change_log() -> list[str]:
    return [name for name, known in _KNOWN.items() if known.get("has_change_log")]
