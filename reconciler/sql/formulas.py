"""One SQL expression of a metric: which names it uses, whether it aggregates, and its text once they are bound."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from sqlglot import exp

from reconciler.sql.dialects.rules import rules_of
from reconciler.sql.parsing import UnreadableSql, parse_fragment

_MAKES_ROWS = (exp.UDTF, exp.Explode, exp.GenerateSeries)
_AROUND_AN_AGGREGATE = (exp.Filter, exp.WithinGroup)
_IGNORES_REPEATS = (exp.Min, exp.Max, exp.AnyValue, exp.ApproxDistinct, exp.LogicalAnd, exp.LogicalOr)


class FormulaName(NamedTuple):
    """A column reference, `qualifier.name`, as it is written."""

    qualifier: str
    name: str
    column: str  # the name as the database has it


class Formula:
    def __init__(self, text: str, dialect: str, *, named: bool = False) -> None:
        """Parse an expression, or raise ValueError. With `named`, it may end in `as NAME`."""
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

    def names(self) -> list[FormulaName]:
        return list(dict.fromkeys(map(self._name, self._tree.find_all(exp.Column, bfs=False))))

    def aggregates(self) -> bool:
        return bool(self._tree.find(exp.AggFunc))

    def may_aggregate(self) -> bool:
        """Whether it has an aggregate, or a function that the parser does not know and that may be one."""
        return bool(self._tree.find(exp.AggFunc, exp.Anonymous))

    def outside_aggregates(self) -> list[FormulaName]:
        columns = self._tree.find_all(exp.Column, bfs=False)
        return [
            self._name(c) for c in columns if not c.find_ancestor(exp.AggFunc, exp.Anonymous, *_AROUND_AN_AGGREGATE)
        ]

    def totalled(self) -> Iterator[list[FormulaName]]:
        """Yield the names that give the values of each aggregate which a repeated row would change."""
        for call in self._tree.find_all(exp.AggFunc):
            if not isinstance(call, _IGNORES_REPEATS) and not isinstance(call.this, exp.Distinct):
                values = call.walk(prune=_is_condition)
                yield [self._name(node) for node in values if isinstance(node, exp.Column) and not _is_condition(node)]

    def sql(self, bind: Callable[[FormulaName], tuple[str, str]], *, exact_division: bool = False) -> str:
        """Return the SQL, with each name's table alias and column from `bind`.

        An exact division keeps its fraction, and gives NULL for a divisor of zero.
        """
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

    def _name(self, column: exp.Column) -> FormulaName:
        return FormulaName(".".join(part.name for part in column.parts[:-1]), column.name, self._folded(column.this))

    def _folded(self, identifier: exp.Expr) -> str:
        return self._rules.fold_column(identifier.name, bool(identifier.args.get("quoted")))


def same_or_null(left: str, right: str, dialect: str) -> str:
    return f"{left} {rules_of(dialect).null_safe_equals} {right}"


def _is_condition(node: exp.Expr) -> bool:
    return node.arg_key == "this" and isinstance(node.parent, exp.If | exp.Case | exp.CountIf)
