"""One SQL expression of a metric: which names it uses, whether it aggregates, and its text once they are bound."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from sqlglot import exp

from reconciler.sql.dialects.rules import rules_of
from reconciler.sql.parsing import UnreadableSql, parse_fragment

_MAKES_ROWS = (exp.UDTF, exp.Explode, exp.GenerateSeries)
_AROUND_AN_AGGREGATE = (exp.Filter, exp.WithinGroup)
_IGNORES_REPEATS = (exp.Min, exp.Max, exp.AnyValue, exp.ApproxDistinct, exp.LogicalAnd, exp.LogicalOr)


class Name(NamedTuple):
    """`qualifier.name`, as written."""

    qualifier: str
    name: str
    column: str  # the name as the database has it


class Formula:
    def __init__(self, text: str, dialect: str, *, named: bool = False) -> None:
        """Raises ValueError. With `named`, it may end in `as NAME`."""
        self._rules = rules_of(dialect)
        try:
            tree = parse_fragment(f"({text}\n)" if named else text, self._rules, exp.Condition)
        except UnreadableSql as error:
            raise ValueError(f"{text!r} is not one {dialect} expression: {error}") from error
        tree = tree.this if named and isinstance(tree, exp.Paren) else tree
        label = tree.args["alias"] if isinstance(tree, exp.Alias) else isinstance(tree, exp.Column) and tree.this
        self._tree = tree.unalias()
        if self._tree.is_star or isinstance(self._tree, exp.Tuple) or self._tree.find(exp.Alias, exp.Command):
            raise ValueError(f"{text!r} is not a single value")
        if self._tree.find(exp.Query, exp.Window, exp.DML):
            raise ValueError(f"{text!r} holds a subquery or a window, which a metric cannot")
        if self._tree.find(*_MAKES_ROWS):
            raise ValueError(f"{text!r} makes several rows of one, which would multiply the measures")
        if any(column.is_star for column in self._tree.find_all(exp.Column)):
            raise ValueError(f"{text!r} has a `*` after a dot; count rows with count(*)")
        self.label: str = self._folded(label) if label else ""  # what a query would call it

    def names(self) -> list[Name]:
        return list(dict.fromkeys(map(self._name, self._tree.find_all(exp.Column, bfs=False))))

    def aggregates(self) -> bool:
        return bool(self._tree.find(exp.AggFunc))

    def may_aggregate(self) -> bool:
        """A function that the parser does not know may be an aggregate."""
        return bool(self._tree.find(exp.AggFunc, exp.Anonymous))

    def outside_aggregates(self) -> list[Name]:
        columns = self._tree.find_all(exp.Column, bfs=False)
        return [
            self._name(c) for c in columns if not c.find_ancestor(exp.AggFunc, exp.Anonymous, *_AROUND_AN_AGGREGATE)
        ]

    def totalled(self) -> Iterator[list[Name]]:
        """For each aggregate that a repeated row would change, the names that give its values, conditions aside."""
        for call in self._tree.find_all(exp.AggFunc):
            if not isinstance(call, _IGNORES_REPEATS) and not isinstance(call.this, exp.Distinct):
                values = call.walk(prune=_is_condition)
                yield [self._name(node) for node in values if isinstance(node, exp.Column) and not _is_condition(node)]

    def sql(self, bind: Callable[[Name], tuple[str, str]], *, exact_division: bool = False) -> str:
        """`bind` gives a name's table alias and column. An exact division keeps its fraction, and by zero is NULL."""
        tree = exp.Paren(this=self._tree.copy())
        for column in list(tree.find_all(exp.Column)):
            alias, name = bind(self._name(column))
            column.replace(exp.column(name, alias, quoted=True))
        for division in list(tree.find_all(exp.Div, exp.IntDiv, exp.Mod)) if exact_division else ():
            divisor, type_ = division.args["expression"], self._rules.divisor_type
            if type_ and isinstance(division, exp.Div):
                divisor = exp.Cast(this=divisor, to=exp.DataType.build(type_))
            division.set("expression", exp.Nullif(this=divisor, expression=exp.Literal.number(0)))
        text: str = tree.this.sql(self._rules.parser, comments=False)
        return text

    def _name(self, column: exp.Column) -> Name:
        return Name(".".join(part.name for part in column.parts[:-1]), column.name, self._folded(column.this))

    def _folded(self, identifier: exp.Expr) -> str:
        return self._rules.fold_column(identifier.name, bool(identifier.args.get("quoted")))


def same_or_null(left: str, right: str, dialect: str) -> str:
    return f"{left} {rules_of(dialect).null_safe_equals} {right}"


def _is_condition(node: exp.Expr) -> bool:
    return node.arg_key == "this" and isinstance(node.parent, exp.If | exp.Case | exp.CountIf)
