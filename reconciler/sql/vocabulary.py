"""What we know of SQL's built-in words: keywords that look like columns, and the names and types of results."""

import re
from functools import partial

from sqlglot import exp

from reconciler.sql.dialects.result_types.terms import warehouse_term
from reconciler.sql.dialects.rules import DialectRules
from reconciler.sql.dialects.types import NULL, SMALL_NUMBER, normal_type
from reconciler.sql.lineage.ir import TypeTerm


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_NILADIC = _words("""
    current_catalog current_database current_date current_datetime current_path current_role current_schema
    current_time current_timestamp current_user default localtime localtimestamp session_user sysdate systimestamp
    system_user user utc_date utc_time utc_timestamp
""")
DATE_PARTS = _words("""
    year years y yy yyy yyyy yr yrs isoyear yearofweek yearofweekiso quarter quarters q qtr qtrs month months mm mon
    mons week weeks w wk weekofyear woy wy isoweek weekiso week_iso day days d dd dayofmonth dayofweek weekday dow dw
    dayofweekiso dayofyear yearday doy dy hour hours h hh hr hrs minute minutes m mi min mins second seconds s sec secs
    millisecond milliseconds ms msec microsecond microseconds us usec nanosecond nanoseconds ns nsec epoch epoch_second
    epoch_millisecond epoch_microsecond epoch_nanosecond timezone_hour timezone_minute date time datetime timestamp
    decade century millennium monday tuesday wednesday thursday friday saturday sunday
""")
# Functions that sqlglot does not class as such.
_AGGREGATES = _words("""
    arbitrary bit_and bit_or bit_xor bitstring_agg count_star entropy every favg fsum geomean histogram json_agg
    json_arrayagg json_group_array json_group_object jsonb_agg kahan_sum list mad mean product range_agg weighted_avg
""")
_ROW_MULTIPLIERS = _words("""
    generate_subscripts inline_outer json_array_elements json_array_elements_text json_each json_each_text
    json_object_keys jsonb_array_elements jsonb_array_elements_text jsonb_each jsonb_each_text jsonb_object_keys
    jsonb_path_query regexp_matches regexp_split_to_table stack string_to_table unlist
""")
_READ_BY_TEXT = _words("""
    connectby crosstab crosstab2 crosstab3 crosstab4 cursor_to_xml database_to_xml database_to_xml_and_xmlschema dblink
    identifier json_execute_serialized_sql query query_table query_to_xml query_to_xml_and_xmlschema schema_to_xml
    schema_to_xml_and_xmlschema table_to_xml table_to_xml_and_xmlschema ts_stat pragma_storage_info
""")

_AGGREGATE_NODES = (exp.AggFunc, exp.JSONArrayAgg, exp.List)
_EXPLODING = (exp.Explode, exp.Unnest, exp.ExplodingGenerateSeries)
_COMPUTED = (exp.ComputedColumnConstraint, exp.GeneratedAsIdentityColumnConstraint, exp.DefaultColumnConstraint)
_LABELS = {
    (exp.PropertyEQ, "this"),
    (exp.Kwarg, "this"),
    (exp.Collate, "expression"),
    (exp.DataType, "collate"),
    (exp.Normalize, "form"),
    (exp.NextValueFor, "this"),
    (exp.ModelAttribute, "this"),
}
_FIXED_TYPES: dict[type[exp.Expr], str] = {
    exp.Null: NULL,
    **dict.fromkeys((exp.Count, exp.RowNumber, exp.Rank, exp.DenseRank), "BIGINT"),
    **dict.fromkeys((exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Between, exp.Like, exp.In), "BOOLEAN"),
    **dict.fromkeys((exp.Boolean, exp.And, exp.Or, exp.Not, exp.Is, exp.Exists), "BOOLEAN"),
}
_TYPE_RULES: dict[type[exp.Expr], str] = {
    exp.Sum: "sum",
    **dict.fromkeys((exp.Case, exp.Coalesce, exp.Greatest, exp.Least, exp.Min, exp.Max, exp.Distinct), "choice"),
    **dict.fromkeys((exp.Lag, exp.Lead, exp.FirstValue, exp.LastValue), "choice"),
    **dict.fromkeys((exp.Add, exp.Sub, exp.Mul, exp.Neg, exp.Abs), "arithmetic"),
    **dict.fromkeys((exp.Div, exp.Avg), "ratio"),
}
_MIN_OR_MAX = {exp.Min, exp.Max}
_LAG_OR_LEAD = {exp.Lag, exp.Lead}
_KEEP_THEIR_TYPE = {exp.Paren, exp.Window, exp.Filter, exp.IgnoreNulls}
_COMPARISONS = {exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Between}
_TAKE_NUMBERS = {exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Sum, exp.Avg, exp.Round}
_MAX_TERM_DEPTH = 20
_TAKES_DATE_PART = re.compile("date|time|day|trunc|extract|anonymous")
_KEEP_THEIR_NAME = (exp.Sum, exp.Count, exp.Min, exp.Max, exp.Avg, exp.Coalesce, exp.Lower, exp.Upper, exp.Round)


def multiplies_rows(node: exp.Expr) -> bool:
    if isinstance(node, _EXPLODING):
        return not isinstance(node.parent, exp.In)
    return isinstance(node, exp.Inline) or (isinstance(node, exp.Anonymous) and node.name.lower() in _ROW_MULTIPLIERS)


def is_aggregate(node: exp.Expr) -> bool:
    """Whether it folds a group's rows into one, which it does not do over a window."""
    named = isinstance(node, exp.Anonymous) and node.name.lower() in _AGGREGATES
    if not (named or isinstance(node, _AGGREGATE_NODES)):
        return False
    while isinstance(node.parent, exp.Filter | exp.IgnoreNulls | exp.RespectNulls | exp.WithinGroup):
        node = node.parent
    return not (isinstance(node.parent, exp.Window) and node.arg_key == "this")


def implied_name(node: exp.Expr, rules: DialectRules) -> exp.Expr | str | None:
    """Return the name of a projection that has no alias, if that is certain."""
    wrappers = (exp.Paren, exp.Cast, exp.Window, exp.Filter) if rules.names_after_content else exp.Paren
    while isinstance(node, wrappers):
        node = node.this
    start = node
    while isinstance(start, exp.Dot) and isinstance(start.expression, exp.Identifier):
        start = start.this
    if rules.names_only_paths and not isinstance(start, exp.Column):
        return None
    if isinstance(node, exp.Column | exp.Dot):
        last = node.this if isinstance(node, exp.Column) else node.expression
        return last if isinstance(last, exp.Identifier) else None
    return node.key if rules.names_after_content and isinstance(node, _KEEP_THEIR_NAME) else None


def declared_type(node: exp.Expr | None, rules: DialectRules) -> str | None:
    try:
        return normal_type(node.sql(rules.parser), rules.name) if node else None
    except ValueError:
        return None


def type_term(node: exp.Expr, holes: dict[int, int], rules: DialectRules, depth: int = 0) -> TypeTerm:
    """Return how an expression's type follows from those of its references. `holes` maps a node's id to its index."""
    if rules.is_warehouse:
        return warehouse_term(node, holes, rules, partial(declared_type, rules=rules))
    while type(node) in _KEEP_THEIR_TYPE:
        node = node.this
    if id(node) in holes:
        return holes[id(node)]
    if isinstance(node, exp.Cast):
        vague = rules.casts_to_families and not node.to.is_type("decimal", "date", "double", "json")
        return None if vague else declared_type(node.to, rules)
    if not rules.infers_types:
        counts = isinstance(node, exp.Count) and rules.counts_in_bigint
        return normal_type("bigint", rules.name) if counts else None
    if isinstance(node, exp.Literal):
        return "TEXT" if node.is_string else SMALL_NUMBER if node.name.isdecimal() and len(node.name) < 10 else None
    kind = type(node)
    if kind not in _TYPE_RULES or depth > _MAX_TERM_DEPTH:
        return _FIXED_TYPES.get(kind)
    operands = _operands(node)
    if (kind in _MIN_OR_MAX and len(operands) > 1) or (kind in _LAG_OR_LEAD and node.args.get("default")):
        return None  # a list of the top few; a default that only some databases cast
    terms = tuple([type_term(operand, holes, rules, depth + 1) for operand in operands])
    return None if None in terms else (_TYPE_RULES[kind], terms)


def _operands(node: exp.Expr) -> list[exp.Expr]:
    if isinstance(node, exp.Binary):
        return [node.this, node.expression]
    if isinstance(node, exp.Case):
        return [*(branch.args["true"] for branch in node.args["ifs"]), *filter(None, [node.args.get("default")])]
    return [operand for operand in node.iter_expressions() if operand.arg_key != "offset"]


def is_number(node: exp.Expr) -> bool:
    """Whether the place where it stands takes nothing but a number, or something as plain."""
    parent = node.parent
    if parent is not None and type(parent) in _COMPARISONS:
        return any(side.is_number for side in parent.iter_expressions())
    return type(parent) in _TAKE_NUMBERS


def is_niladic(word: str) -> bool:
    """Whether a bare word may be a function that needs no brackets, such as `current_user`."""
    return word.lower() in _NILADIC


def may_be_keyword(node: exp.Column, rules: DialectRules) -> bool:
    """Whether an unqualified name may be something other than a column."""
    word, parent = node.name.lower(), node.parent
    if word in DATE_PARTS and rules.bare_date_parts and isinstance(parent, exp.Func):
        return bool(_TAKES_DATE_PART.search(parent.key))
    return is_niladic(word) or is_label(node)


def may_be_virtual(parts: tuple[str, ...], name: str, rules: DialectRules) -> bool:
    """Whether a dotted name, whose part `name` no table lists, may still be columns to the database."""
    if rules.has_subcolumns:  # as in `_part`, `tags.size0`, and the columns of a Nested type
        return name.startswith("_") or name != parts[-1]
    return rules.names_may_be_patterns and bool(re.search(r"[*+?|]", name))


def defines_generated_column(statement: exp.Expr) -> bool:
    """Whether it is DDL for a column whose value, or whose default, is computed from other columns or variables."""
    clauses = statement.find_all(*_COMPUTED) if isinstance(statement, exp.Create | exp.Alter) else ()
    return any(type(part) is exp.Column or reads_variable(part) for clause in clauses for part in clause.walk())


def is_label(node: exp.Expr) -> bool:
    """Whether it stands where SQL takes the name of a parameter, a collation or the like."""
    return (type(node.parent), node.arg_key) in _LABELS


def is_dynamic(node: exp.Expr, rules: DialectRules) -> bool:
    """Whether it names a table or a column by a text, which we do not follow."""
    if type(node) is not exp.Anonymous:
        return type(node) is exp.DynamicIdentifier
    name = node.name.lower()
    is_unknown_lookup = name.startswith(rules.lookup_functions) and not lookup_query(node, rules)
    return is_unknown_lookup or name in _READ_BY_TEXT or name in rules.reads_by_text


def lookup_query(node: exp.Expr, rules: DialectRules) -> exp.Select | None:
    """Return a query for the values among which a call such as `dictGet('geo.cities', 'name', id)` picks one."""
    if type(node) is not exp.Anonymous or not node.name.lower().startswith(rules.lookup_functions):
        return None
    table, *others = node.expressions or [exp.Null()]
    if isinstance(table, exp.Column):
        parts = [part.name for part in table.parts]
    else:
        parts = table.name.split(".", 1) if table.is_string else []
    if not 0 < len(parts) <= 2:
        return None
    value = exp.column(others[0].name) if len(others) > 1 and others[0].is_string else exp.Star()
    return exp.select(value).from_(exp.table_(parts[-1], parts[0] if parts[1:] else None))


def takes_a_lambda(call: exp.Expr | None) -> bool:
    """Whether a call is to one of the functions over lists, in a dialect where `->` also reads JSON."""
    name = call.name if isinstance(call, exp.Anonymous) else call.key if call else ""
    return re.search("transform|filter|apply|reduce|^columns$", name.lower()) is not None


def reads_variable(node: exp.Expr) -> bool:
    if type(node) is exp.Anonymous:
        return node.name.lower() in ("getvariable", "current_setting", "getsetting")
    return type(node) in (exp.Parameter, exp.SessionParameter)


def sets_variable(node: exp.Expr) -> bool:
    """Whether an expression passes a value on outside its own result, as MySQL's `@last := a` does."""
    if type(node) is exp.Anonymous:
        return node.name.lower() == "set_config"
    return type(node) is exp.PropertyEQ and type(node.this) is exp.Parameter


def is_simple_pattern(pattern: str) -> bool:
    """Whether Python's engine reads it as the database's does, and cannot take long over it."""
    if not re.fullmatch(r"(?:[\w ^$|.*+?()-]|\\[dw.]|\[\^?\w[\w-]*\])*", pattern) or re.search(r"\)[*+]|\(\?", pattern):
        return False
    try:
        re.compile(pattern)
    except re.error:
        return False
    return sum(map(pattern.count, "*+?(")) <= 4
