"""A query of sqlglot's tree, reduced to its sources, projections and row logic."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import TypeVar

from msgspec.structs import replace
from sqlglot import exp

from reconciler.sql.dialects.rules import DialectRules
from reconciler.sql.lineage import ir
from reconciler.sql.lineage.completeness import is_named
from reconciler.sql.lineage.reduce_expressions import ExpressionReducer
from reconciler.sql.lineage.reduce_sources import SourceReducer, holds_sources, names_a_cte
from reconciler.sql.vocabulary import is_dynamic, lookup_query

Body = TypeVar("Body")

EVERYTHING = (ir.Item(ir.Expr("", (ir.Star(),))),)
_LIMITS = ("limit", "offset", "sample")
_ORDERS = ("order", "sort", "cluster", "distribute")
_MOVE_NO_DATA = ("hint", "locks", "windows")  # a window counts where it is used
_UNDERSTOOD = {
    *("expressions", "from_", "joins", "laterals", "where", "group", "having", "qualify", "windows", "distinct"),
    *("prewhere", "with_", "into", "kind", "hint", "locks", "operation_modifiers", *_LIMITS, *_ORDERS),
}


class QueryReducer:
    def __init__(self, rules: DialectRules, default_schema: str) -> None:
        self.rules = rules
        self.expressions = ExpressionReducer(rules, self.query)
        self.sources = SourceReducer(self.expressions, default_schema)
        self._numbers = count()

    def query(self, node: exp.Expr) -> ir.Query:
        ctes, body = self.under_ctes(node, self._body)
        return ir.With(ctes, body) if ctes else body

    def under_ctes(self, node: exp.Expr, reduce: Callable[[exp.Expr], Body]) -> tuple[tuple[ir.Cte, ...], Body]:
        """Reduce a node with its WITH clause in sight. CTEs that the database would not check are left out."""
        clause = node.args.get("with_")
        if not clause:
            return (), reduce(node)
        sources, outer = self.sources, self.sources.ctes
        named = [(self.expressions.name(cte.args["alias"].this), next(self._numbers)) for cte in clause.expressions]
        sources.ctes = outer | dict(named)
        body = reduce(node)
        ctes = []
        for index, cte in reversed(list(enumerate(clause.expressions))):
            number = named[index][1]
            may_recurse = clause.args.get("recursive") or self.rules.implicit_recursion
            sees_itself = bool(may_recurse) and isinstance(cte.this.unnest(), exp.Union)
            sources.ctes = outer | dict(named[: index + sees_itself])
            used, sources.used_ctes = sources.used_ctes, set()
            columns = self.expressions.names(cte.args["alias"].columns)
            query = self.query(cte.this)
            if number in used or self.rules.checks_unused_ctes:
                ctes.append(ir.Cte(number, query, columns, number in sources.used_ctes))
                used |= sources.used_ctes
            sources.used_ctes = used
        sources.ctes = outer
        return tuple(reversed(ctes)), body

    def unsupported(self, node: exp.Expr) -> ir.Unsupported:
        """Reduce a query that is not modelled. Its tables are kept, so runs are still ordered and masks still count."""
        expressions = self.expressions
        for part in node.walk():
            if is_dynamic(part, self.rules):
                expressions.note_dynamic(part)
            elif lookup := lookup_query(part, self.rules):
                self.query(lookup)
            elif isinstance(part, exp.Table) and is_named(part) and not _names_a_new_function(part):
                is_own_cte = not part.db and names_a_cte(part, self.rules)
                if not is_own_cte or expressions.name(part.this) in self.sources.ctes:
                    self.sources.named(part)
                if _is_filled(part):
                    self.sources.target(part)
        expressions.coverage.add_all(node)
        return ir.Unsupported(expressions.form(node))

    def _body(self, node: exp.Expr) -> ir.Query:
        if isinstance(node, exp.Select) and all(key in _UNDERSTOOD for key, value in node.args.items() if value):
            return self._select(node)
        if isinstance(node, exp.SetOperation):
            return self._set_operation(node)
        if isinstance(node, exp.Subquery) and holds_sources(node):
            return ir.SelectQuery(EVERYTHING, self.sources.joins(node), order=self._order(node), limit=self.limit(node))
        if isinstance(node, exp.Subquery):
            inner, order, limit = self.query(node.this), self._order(node), self.limit(node)
            if not (order or limit):
                return inner
            if isinstance(inner, ir.SelectQuery | ir.SetOperation) and not (inner.order or inner.limit):
                return replace(inner, order=order, limit=limit)  # so it may sort by what it does not select
            return ir.SelectQuery(
                EVERYTHING, (ir.JoinClause(ir.FromItem(ir.Derived(inner))),), order=order, limit=limit
            )
        if isinstance(node, exp.Values):
            return self._values(node)
        if isinstance(node, exp.Table):
            return ir.SelectQuery(EVERYTHING, self.sources.joins(node))
        if isinstance(node, exp.Pivot):
            source = self.sources.pivot(self.sources.joined(node.this), node)
            return ir.SelectQuery(EVERYTHING, (ir.JoinClause(source),), order=self._order(node), limit=self.limit(node))
        return self.unsupported(node)

    def _select(self, node: exp.Select) -> ir.SelectQuery:
        args, expressions = node.args, self.expressions
        outer = expressions.windows, expressions.grouped
        expressions.grouped = self._grouping_calls(args.get("group"))
        expressions.windows = {expressions.name(window.this): window for window in args.get("windows") or ()}
        joins = self.sources.joins(args["from_"].this, args.get("joins") or ()) if args.get("from_") else ()
        views = tuple(ir.JoinClause(self.sources.source(view), "cross") for view in args.get("laterals") or ())
        select = ir.SelectQuery(
            items=tuple(item for projection in node.expressions for item in expressions.items(projection)),
            joins=joins + views,
            where=self._where(node),
            group=tuple(self._group(args["group"], "")) if args.get("group") else (),
            having=expressions.optional(args.get("having")),
            qualify=expressions.optional(args.get("qualify")),
            distinct=self._distinct(args.get("distinct")),
            order=self._order(node),
            limit=self.limit(node),
            packed=bool(args.get("kind")),
        )
        expressions.windows, expressions.grouped = outer
        for key in _MOVE_NO_DATA:
            if clause := args.get(key):
                expressions.coverage.add_labels(*(clause if isinstance(clause, list) else [clause]))
        return select

    def _grouping_calls(self, group: exp.Expr | None) -> dict[str, exp.Expr]:
        names = self.rules.grouping_functions
        calls = group.find_all(exp.Anonymous) if group and names else ()
        return {call.name.lower(): call for call in calls if call.name.lower() in names}

    def _where(self, node: exp.Select) -> ir.Expr | None:
        if early := node.args.get("prewhere"):  # ClickHouse's filter before other columns are read
            return self.expressions.together(clause.this for clause in (early, node.args.get("where")) if clause)
        return self.expressions.optional(node.args.get("where"))

    def _set_operation(self, node: exp.SetOperation) -> ir.SetOperation:
        # A chain leans left, and may be hundreds long.
        chain = [node]
        while isinstance(left := chain[-1].this, exp.SetOperation) and not any(
            left.args.get(key) for key in ("with_", *_LIMITS, *_ORDERS)
        ):
            chain.append(left)
        arms = tuple(
            ir.Arm(
                link.key, bool(link.args.get("distinct")), bool(link.args.get("by_name")), self.query(link.expression)
            )
            for link in reversed(chain)
        )
        return ir.SetOperation(self.query(chain[-1].this), arms, self._order(node), self.limit(node))

    def _values(self, node: exp.Values) -> ir.ValuesList:
        rows = [row.expressions if isinstance(row, exp.Tuple | exp.Anonymous) else [row] for row in node.expressions]
        columns = [self.expressions.together(column) for column in zip(*rows, strict=False)]
        return ir.ValuesList(tuple(ir.Item(value, self._values_name(index)) for index, value in enumerate(columns)))

    def _values_name(self, index: int) -> str | None:
        return self.rules.values_column.format(index, index + 1) or None

    def _key(self, node: exp.Expr, manner: str = "") -> ir.SortKey:
        if isinstance(node, exp.Literal) and not node.is_string and node.name.isdecimal():
            return ir.SortKey(int(node.name), manner)
        word = node.this if isinstance(node, exp.Column) and not node.table else node
        if isinstance(word, exp.Var | exp.Identifier) and word.name.lower() == "all" and not word.args.get("quoted"):
            self.expressions.coverage.add(node)
            return ir.SortKey("all", manner)
        return ir.SortKey(self.expressions.reduce(node), manner)

    def _group(self, node: exp.Expr, place: str) -> Iterator[ir.SortKey]:
        if not isinstance(node, exp.Group | exp.Rollup | exp.Cube | exp.GroupingSets | exp.Tuple | exp.Paren):
            yield self._key(node, place)
            return
        if node.args.get("all"):
            yield ir.SortKey("all")
        terms = list(node.iter_expressions())
        if not terms:  # `()` and WITH ROLLUP
            yield ir.SortKey(ir.Expr(node.key), place)
        for index, term in enumerate(terms):
            yield from self._group(term, f"{place}{node.key}{index}")

    def _distinct(self, node: exp.Expr | None) -> tuple[ir.SortKey, ...]:
        if node is None:
            return ()
        on = node.args.get("on")
        if on is None:
            return (ir.SortKey("all"),)
        return tuple(self._key(term, "on") for term in (on.expressions if isinstance(on, exp.Tuple) else [on]))

    def _order(self, node: exp.Expr) -> tuple[ir.SortKey, ...]:
        return tuple(
            self._key(term.this, f"{bool(term.args.get('desc'))} {bool(term.args.get('nulls_first'))}")
            if isinstance(term, exp.Ordered)
            else self._key(term)
            for clause in _ORDERS
            if node.args.get(clause)
            for term in node.args[clause].expressions
        )

    def limit(self, node: exp.Expr) -> ir.Expr | None:
        limits = [node.args[key] for key in _LIMITS if node.args.get(key)]
        return self.expressions.together(limits) if limits else None


def _is_filled(table: exp.Table) -> bool:
    """Whether rows go to a table that a statement names, as to each of those in an `INSERT ALL`."""
    named = table.parent if isinstance(table.parent, exp.Schema) else table
    return named.arg_key == "this" and isinstance(named.parent, exp.Insert | exp.Into | exp.ToTableProperty)


def _names_a_new_function(name: exp.Table) -> bool:
    """Say whether a Table node is the name in a CREATE FUNCTION, which the parser reads as it does a table's."""
    parent = name.parent
    is_bare = isinstance(parent, exp.Create) and str(parent.args.get("kind")).upper() == "FUNCTION"
    return name.arg_key == "this" and (is_bare or isinstance(parent, exp.UserDefinedFunction))
