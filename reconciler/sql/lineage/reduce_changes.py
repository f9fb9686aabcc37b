"""INSERT, UPDATE, DELETE and MERGE, reduced to the values that they put into each column."""

from collections.abc import Iterator

from msgspec.structs import replace
from sqlglot import exp

from reconciler.model.tables import TableName
from reconciler.sql.lineage import ir
from reconciler.sql.lineage.ir import Branch, Expr, FromItem, Insert, JoinClause, Joins, Modify, SelectQuery, Table
from reconciler.sql.lineage.reduce_queries import QueryReducer
from reconciler.sql.lineage.reduce_sources import is_temporary


class ChangeReducer:
    def __init__(self, queries: QueryReducer) -> None:
        self.queries = queries
        self.expressions = queries.expressions
        self.sources = queries.sources

    def modify(self, node: exp.Expr) -> Modify | None:
        """Reduce a statement that changes rows. None means that its meaning is not modelled."""
        if isinstance(node, exp.Insert):
            return self._insert(node)
        args = node.args
        if isinstance(node, exp.Delete) and args.get("tables") and not node.this:  # BigQuery needs no FROM
            first = args["tables"][0]
        elif args.get("tables") or node.this.args.get("joins") or isinstance(node.this, exp.Subquery):
            return self._modify_joined(node)
        else:
            first = node.this
        table, alias = self.sources.target(first), self._alias(first)
        joins = [JoinClause(FromItem(Table(table), alias))]
        if isinstance(node, exp.Merge):
            on = self.expressions.reduce(args["on"]) if args.get("on") else None
            using = self.expressions.names(args.get("using_cond") or ())
            joins.append(JoinClause(self.sources.joined(args["using"]), "full", on, using))
            return Modify(table, alias, joins=tuple(joins), branches=tuple(map(self._when, args["whens"].expressions)))
        for other in [args["from_"].this] if args.get("from_") else args.get("using") or ():
            joins += self.sources.joins(other)
        return Modify(table, alias, joins=tuple(joins), branches=(self._branch(node),))

    def _modify_joined(self, node: exp.Expr) -> Modify | None:
        """Reduce MySQL's UPDATE or DELETE over a join, which name their targets by alias."""
        first = (node.args.get("using") or [node.this])[0]
        joins = self.sources.joins(first)
        tables = dict(tables_in(joins))
        if isinstance(node, exp.Delete):
            listed = node.args.get("tables") or [node.this]
            self.expressions.coverage.handled.update(map(id, listed))
            named = [table.this for table in listed]
        else:
            named = [pair.this.args.get("table") for pair in node.expressions]
        aliases = {self.expressions.name(name) if name else None for name in named}
        if None in aliases:
            aliases = set(tables)
        self.sources.writes |= {
            tables[alias] for alias in aliases if alias in tables and not is_temporary(tables[alias])
        }
        alias = aliases.pop() if len(aliases) == 1 else None
        return Modify(tables[alias], alias, joins=joins, branches=(self._branch(node),)) if alias in tables else None

    def _alias(self, node: exp.Expr) -> str:
        alias = node.args.get("alias")
        return self.expressions.name(alias.this if alias else node.this)

    def _branch(self, node: exp.Expr) -> Branch:
        conditions = [node.args[key] for key in ("where", "order", "limit") if node.args.get(key)]
        return Branch(node.key, self.expressions.together(conditions), *self._assignments(node.expressions))

    def _assignments(self, pairs: list[exp.Expr]) -> tuple[tuple[str, ...], tuple[Expr, ...]]:
        columns, values = [], []
        for pair in pairs:
            targets = pair.this.expressions if isinstance(pair.this, exp.Tuple) else [pair.this]
            given = pair.expression.expressions if len(targets) > 1 and isinstance(pair.expression, exp.Tuple) else []
            for index, target in enumerate(targets):
                columns.append(self.expressions.name(target.find(exp.Column) or target))
                values.append(self.expressions.reduce(given[index] if index < len(given) else pair.expression))
        return tuple(columns), tuple(_in_order(columns, values) if self.queries.rules.assigns_in_order else values)

    def _when(self, node: exp.Expr) -> Branch:
        then, matched = node.args["then"], node.args.get("matched")
        action = then.name.lower() if isinstance(then, exp.Var) else then.key
        branch = Branch(
            f"{bool(matched)} {bool(node.args.get('source'))} {action}",
            self.expressions.reduce(node.args["condition"]) if node.args.get("condition") else None,
            sees="both" if matched else "target" if node.args.get("source") else "source",
        )
        if isinstance(then, exp.Update) and then.expressions and isinstance(then.expressions[0], exp.EQ):
            columns, values = self._assignments(then.expressions)
            return replace(branch, columns=columns, values=values)
        if isinstance(then, exp.Insert) and isinstance(then.expression, exp.Tuple):
            columns = self.expressions.names(then.this.expressions) if then.this else ()
            return replace(
                branch, columns=columns, values=tuple(map(self.expressions.reduce, then.expression.expressions))
            )
        self.expressions.coverage.add_labels(*(part for part in then.iter_expressions() if part.arg_key != "where"))
        return replace(branch, copies_all=isinstance(then, exp.Update | exp.Insert))

    def _insert(self, node: exp.Insert) -> Modify | None:
        listed = isinstance(node.this, exp.Schema)
        target = node.this.this if listed else node.this
        if not isinstance(target, exp.Table):
            return None
        table, alias = self.sources.target(target), target.args.get("alias")
        columns = self.expressions.names(node.this.expressions if listed else alias.columns if alias else ())
        body = node.expression or node.args.get("source")
        clause = target.args.get("partition") or node.args.get("partition")
        partition = tuple(
            (self.expressions.name(part.this), self.expressions.reduce(part.expression))
            if isinstance(part, exp.EQ)
            else (self.expressions.name(part), None)
            for part in (clause.expressions if clause and not self.queries.rules.has_named_partitions else ())
        )
        self.expressions.coverage.add_labels(*filter(None, (clause, node.args.get("hint"))))
        query = self.queries.query(body) if body else SelectQuery(())
        branches = [Branch("overwrite")] if node.args.get("overwrite") or node.args.get("alternative") else []
        if conflict := node.args.get("conflict"):
            filters = filter(None, map(conflict.args.get, ("index_predicate", "where")))
            conditions = [*(conflict.args.get("conflict_keys") or ()), *filters]
            branches.append(
                Branch("conflict", self.expressions.together(conditions), *self._assignments(conflict.expressions))
            )
        insert = Insert(query, columns, bool(node.args.get("by_name")) or not body, partition)
        return Modify(table, self._alias(target), insert=insert, branches=tuple(branches))


def _in_order(columns: list[str], values: list[Expr]) -> Iterator[Expr]:
    """Yield each assigned value, with the references of the earlier assignments whose columns it names."""
    assigned: dict[str, Expr] = {}
    for column, value in zip(columns, values, strict=True):
        names = dict.fromkeys(hole.parts[-1] for hole in value.holes if isinstance(hole, ir.Ref))
        earlier = (hole for name in names if name in assigned for hole in assigned[name].holes)
        if more := [hole for hole in dict.fromkeys(earlier) if hole not in value.holes]:
            value = Expr(ir.sql_hash(value.form, "in order"), (*value.holes, *more))
        assigned[column] = value
        yield value


def tables_in(joins: tuple[JoinClause, ...]) -> Iterator[tuple[str | None, TableName]]:
    """Yield each joined table with its alias, also those inside brackets."""
    for join in joins:
        if isinstance(body := join.source.body, Joins):
            yield from tables_in(body.joins)
        elif isinstance(body, Table):
            yield join.source.alias, body.name
