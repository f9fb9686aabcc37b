"""Binds a FROM clause: which columns it offers under which names, and what decides its rows."""

from collections.abc import Callable, Sequence

from reconciler.model.tables import TableName
from reconciler.sql.dialects.types import element_of, is_scalar
from reconciler.sql.lineage.resolve_expressions import ExpressionResolver
from reconciler.sql.lineage.scope import BindingLog, Member, Scope, struct_fields
from reconciler.sql.lineage.tree import (
    CteRef,
    Derived,
    FromItem,
    Function,
    Item,
    JoinClause,
    Joins,
    Pivot,
    Ref,
    Table,
    Unpivot,
)
from reconciler.sql.lineage.values import (
    QUICK,
    BoundColumn,
    BoundRelation,
    BoundValue,
    UnlistedColumns,
    combine,
    either,
    marked,
    numbered,
    renamed,
    spend,
    unknown_relation,
)

_NEVER_LATERAL = frozenset(("right", "full", "semi", "anti"))  # joins whose right side may not read the left one


class SourceResolver:
    def __init__(
        self, record: BindingLog, expressions: ExpressionResolver, read: Callable[[TableName], BoundRelation]
    ) -> None:
        self.record = record
        self.expressions = expressions
        self.read = read
        self.ctes: dict[int, BoundRelation] = {}

    def bind(self, joins: Sequence[JoinClause], outer: Scope | None, level: int) -> tuple[Scope, list[BoundValue]]:
        """Return the scope that the clause gives, and its row logic."""
        # A comma binds less tightly than JOIN, so each run of joins is a scope of its own until the next comma.
        whole = Scope(self.record, outer, level)
        run = Scope(self.record, whole, level)
        logic: list[BoundValue] = []
        for join in joins:
            if join.kind == "," and run.members:
                whole.add(run.members, whole.columns + run.columns)
                run = Scope(self.record, whole, level)
            run.out_of_reach = self.record.rules.checks_lateral_joins and not _NEVER_LATERAL.isdisjoint(
                join.kind.split()
            )
            right, rows = self._source(join.source, run, outer)
            run.out_of_reach = False
            logic += [BoundValue(join.kind + join.source.sample), *rows]
            logic += self._join(join, run, right)
        whole.add(run.members, whole.columns + run.columns)
        return whole, logic

    def _source(self, source: FromItem, left: Scope, outer: Scope | None) -> tuple[Scope, list[BoundValue]]:
        body, level = source.body, left.level
        if isinstance(body, Joins):
            scope, logic = self.bind(body.joins, left, level)
            if source.alias is None:
                return scope, [combine("joins", logic)]
            relation = _as_relation(scope, logic)
        elif isinstance(body, Table):
            relation = self.read(body.name)
        elif isinstance(body, CteRef):
            if body.number not in self.ctes:  # read by its own first arm
                self.record.opaque = True
            relation = self.ctes.get(body.number) or unknown_relation(BoundValue("cte"))
        elif isinstance(body, Derived):
            relation = self.expressions.resolve_query(
                body.query, left if body.lateral else Scope(self.record, outer, level)
            )
        elif isinstance(body, Pivot | Unpivot):
            relation = self._pivot(body, left)
        else:
            relation = self._function(body, left)
        spend(len(relation.fields) + len(relation.rests) + len(relation.tables) // QUICK)
        if len(source.columns) > len(relation.fields) and not relation.rests and relation.tables:
            self.record.problem("*", relation.tables, "count")
            relation = relation._replace(rests=(UnlistedColumns(relation.rows),))
        if source.columns:
            self.record.stars.update(relation.tables)
        relation = renamed(relation, source.columns)
        if self.record.rules.numbers_duplicates and not isinstance(body, Table):
            relation = numbered(relation)
        table = body.name if isinstance(body, Table) else None
        earlier = [scope for scope in left.chain() if scope.level == level and scope.members]
        if any(scope.may_hold(table) for scope in earlier):
            relation = marked(relation, f"{sum(len(scope.members) for scope in earlier)}:")
        member = Member(source.alias, relation, table, isinstance(body, Function) and body.shadows)
        scope = Scope(self.record, None, level)
        scope.add([member], [(field, member) for field in relation.fields])
        return scope, [relation.rows]

    def _function(self, function: Function, left: Scope) -> BoundRelation:
        call = self.expressions.value(function.call, left)
        fields = [BoundColumn(name, combine(f"#{index}", [call])) for index, name in enumerate(function.columns)]
        if function.unnests and struct_fields(element := element_of(call.type), self.record.rules.name):
            fields[0] = fields[0]._replace(value=fields[0].value._replace(type=element))
        closed = function.more == "no" or (function.more == "if-structs" and is_scalar(element_of(call.type)))
        return BoundRelation(fields, call, () if closed else (UnlistedColumns(call._replace(type=None)),))

    def _pivot(self, pivot: Pivot | Unpivot, left: Scope) -> BoundRelation:
        scope, logic = self.bind([JoinClause(pivot.source)], left, left.level)
        self.record.stars.update(scope.tables)
        source = _as_relation(scope, logic)
        rows = combine("pivot", [self.expressions.value(pivot.logic, scope), source.rows])
        fields = self._unpivoted(pivot, scope) if isinstance(pivot, Unpivot) else None
        if fields is None:
            return unknown_relation(combine("pivot", [rows, source.whole()]))
        return source._replace(fields=fields, rows=rows)

    def _unpivoted(self, unpivot: Unpivot, scope: Scope) -> list[BoundColumn] | None:
        """Return the columns that stay, and then the new ones. None means that the columns it takes are not known."""
        taken: set[str] = set()
        values: list[list[BoundValue]] = [[] for _ in unpivot.values]
        for group in unpivot.groups:
            parts = [self.expressions.project(Item(expr), scope, "") for expr in group]
            fields = [field for part in parts for field in part.fields]
            if any(part.rests for part in parts) or len(values) not in (1, len(fields)):
                return None
            taken.update(field.name for field in fields)
            taken.update(hole.parts[-1] for expr in group for hole in expr.holes if isinstance(hole, Ref))
            for index, field in enumerate(fields):
                values[index % len(values)].append(field.value)
        name = [BoundColumn(unpivot.name, combine(unpivot.logic.form, map(BoundValue, sorted(taken))))]
        new = [
            BoundColumn(column, either("unpivot", each)) for column, each in zip(unpivot.values, values, strict=True)
        ]
        kept = [field for field, _ in scope.columns if field.name not in taken]
        return kept + (new + name if unpivot.values_first else name + new)

    def _join(self, join: JoinClause, left: Scope, right: Scope) -> list[BoundValue]:
        """Add the right side to the left one."""
        words = join.kind.split()
        names, logic = join.using, []
        if "natural" in words:
            self.record.stars.update(left.tables, right.tables)
            names = tuple(dict.fromkeys(field.name for field, _ in left.columns if right.called(field.name)))
            if left.rests or right.rests:
                logic += [_as_relation(side, []).whole() for side in (left, right)]
            elif not names and self.record.rules.natural_join_needs_columns:
                self.record.problem("*", left.tables + right.tables, "count")
        shared = {}
        for name in names:
            sides = [self._join_column(name, side, named="natural" not in words) for side in (left, right)]
            logic += [side.value for side in sides]
            value = (
                either("coalesce", [side.value for side in sides]) if "full" in words else sides["right" in words].value
            )
            if sides[0].value.type != sides[1].value.type:
                value = value._replace(type=None)
            shared[name] = BoundColumn(
                name, value, tuple(origin for origin in sides[0].origins if origin in sides[1].origins)
            )
        before = len(left.members), left.columns
        left.add(right.members, self._joined_columns(left, right, shared))
        if join.on:
            logic.append(self.expressions.value(join.on, left))
        if "semi" in words or "anti" in words:
            left.go_back_to(*before)
        return logic

    def _join_column(self, name: str, side: Scope, named: bool) -> BoundColumn:
        if not named and len(side.called(name)) == 1:
            return side.called(name)[0][0]
        spend(len(side.members) // QUICK)
        alone = Scope(self.record, None, side.level)
        alone.add(side.members, side.columns)
        return alone.find(Ref((name,)))

    def _joined_columns(
        self, left: Scope, right: Scope, shared: dict[str, BoundColumn]
    ) -> list[tuple[BoundColumn, Member | None]]:
        if not shared:
            return left.columns + right.columns
        spend(len(left.columns) // QUICK)
        others = [column for column in right.columns if column[0].name not in shared]
        if self.record.rules.using_comes_first:
            kept = [column for column in left.columns if column[0].name not in shared]
            return [*((field, None) for field in shared.values()), *kept, *others]
        kept = [
            (shared[field.name], None) if field.name in shared else (field, member) for field, member in left.columns
        ]
        return [*kept, *((field, None) for name, field in shared.items() if not left.called(name)), *others]


def _as_relation(scope: Scope, logic: list[BoundValue]) -> BoundRelation:
    return BoundRelation(
        [field for field, _ in scope.columns], combine("joins", logic), tuple(scope.rests), tuple(scope.tables)
    )
