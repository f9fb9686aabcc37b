"""Finds how a query uses its date, by comparing its text for two dates. That decides whether it can be restated."""

import re
from collections.abc import Iterator

from sqlglot import exp

from reconciler.model.builds import DateUse
from reconciler.sql.dialects.rules import rules_of
from reconciler.sql.parsing import UnreadableSql, parse, tokenize

_CLOCK = re.compile(
    r"""\b(?:current_(?:date|time|timestamp)|localtime(?:stamp)?|utc_(?:date|time|timestamp))\b(?:\s*\(\s*\d*\s*\))?
    |\b(?:now|today|curdate|curtime|sysdate|getdate|timeofday|get_current_time(?:stamp)?|current_localtime(?:stamp)?
        |(?:clock|statement|transaction)_timestamp)\s*\(\s*\d*\s*\)
    |\bunix_timestamp\s*\(\s*\)
    |'(?:now|today|yesterday)'(?=\s*::\s*(?:date|time))""",
    re.IGNORECASE | re.VERBOSE,
)
_CHOOSING = (exp.Where, exp.Having, exp.Qualify, exp.Join, exp.From)


def date_use(text: str, for_other_date: str, dialect: str) -> DateUse:
    """Compare one query, rendered for two dates that differ in every part."""
    try:
        dated = _differing_nodes(text, for_other_date, dialect)
        clocked = _differing_nodes(_CLOCK.sub("1", text), _CLOCK.sub("2", text), dialect)
    except UnreadableSql:
        return DateUse(is_known=False)
    stamps = [item for node in dated if (item := _select_item(node))]
    clock_stamps = [item for node in clocked if (item := _select_item(node)) and not _is_compared(item)]
    return DateUse(
        len(stamps) < len(dated) or any(map(_is_compared, stamps)),
        _names(stamps),
        _names(clock_stamps),
        " and ".join(each.sql(rules_of(dialect).parser) for each in _period_conditions(dated)),
    )


def _differing_nodes(text: str, other: str, dialect: str) -> list[exp.Expr]:
    """Return the literals and names of `text` that are different in `other`."""
    if text == other:
        return []
    rules = rules_of(dialect)
    own, others = (
        [node for tree in parse(each, tokenize(each, rules), rules) for node in tree.walk()] for each in (text, other)
    )
    if list(map(type, own)) != list(map(type, others)):
        raise UnreadableSql("the date changes the form of the query")
    pairs = zip(own, others, strict=True)
    return [node for node, twin in pairs if isinstance(node.this, str) and node.this != twin.this]


def _select_item(node: exp.Expr) -> exp.Expr | None:
    """Return the column, group or ordering that a node is part of, or None if the node chooses rows."""
    while node.parent and not isinstance(node.parent, (exp.Select, *_CHOOSING)):
        node = node.parent
    return node if isinstance(node.parent, exp.Select) else None


def _is_compared(item: exp.Expr) -> bool:
    """Whether another SELECT chooses rows by this column, as when a CTE holds the date."""
    name = item.alias.lower()
    columns = (column for column in item.root().find_all(exp.Column) if column.name.lower() == name)
    return any(column.parent_select is not item.parent and _select_item(column) is None for column in columns)


def _names(items: list[exp.Expr]) -> tuple[str, ...]:
    return tuple(sorted({item.alias.lower() or "an unnamed column" for item in items if item.arg_key == "expressions"}))


def _period_conditions(dated: list[exp.Expr]) -> list[exp.Expr]:
    """Return conditions on the query's columns that hold for this date's rows, if the outermost SELECT shows them."""
    select = dated[0].root() if dated else None
    if not isinstance(select, exp.Select):
        return []

    def is_dated(part: exp.Expr) -> bool:
        return any(node is each for node in part.walk() for each in dated)

    items = {
        item.unalias(): _column_of(item) for item in select.expressions if item.alias or isinstance(item, exp.Column)
    }
    where = select.args.get("where")
    conditions = [each for each in (_conjuncts(where.this) if where else ()) if is_dated(each)]
    rewritten = [each.transform(lambda node: items[node].copy() if node in items else node) for each in conditions]
    is_whole = all(_uses_only(each, items) for each in conditions)
    if conditions and is_whole and _is_bounded(conditions):
        return rewritten
    constants = (value for value in items if is_dated(value) and not value.find(exp.Column, exp.Select))
    return [items[value].eq(value.copy()) for value in constants]


def _column_of(item: exp.Expr) -> exp.Column:
    return exp.Column(this=item.args["alias" if item.alias else "this"].copy())


def _conjuncts(condition: exp.Expr) -> Iterator[exp.Expr]:
    condition = condition.unnest()
    if isinstance(condition, exp.And):
        yield from _conjuncts(condition.left)
        yield from _conjuncts(condition.right)
    else:
        yield condition


def _uses_only(node: exp.Expr, items: dict[exp.Expr, exp.Column]) -> bool:
    if node in items:
        return True
    return not isinstance(node, exp.Column | exp.Select) and all(
        _uses_only(each, items) for each in node.iter_expressions()
    )


def _is_bounded(conditions: list[exp.Expr]) -> bool:
    """Whether the conditions name one date, or a window. With only one bound, they hold for other periods' rows too."""
    kinds = set(map(type, conditions))
    return kinds <= {exp.EQ, exp.Between} or (
        len(conditions) == 2 and bool(kinds & {exp.GT, exp.GTE}) and bool(kinds & {exp.LT, exp.LTE})
    )
