"""Binds a FROM clause, and the expressions, stars and projections that read from it."""

import re
from collections.abc import Callable, Sequence

from msgspec.structs import astuple, replace

from reconciler.model.tables import TableName
from reconciler.sql.dialects.types import element_of, infer, is_scalar
from reconciler.sql.lineage import ir
from reconciler.sql.lineage import values as bound
from reconciler.sql.lineage.binding_log import BindingLog
from reconciler.sql.lineage.duplicate_names import numbered
from reconciler.sql.lineage.ir import NO_TYPE, Expr, Hole, Item, Nested, Position, Query, Ref, Star, Variable
from reconciler.sql.lineage.scope import Member, Scope, struct_fields
from reconciler.sql.lineage.values import QUICK, BoundColumn, BoundRelation, BoundValue, UnlistedColumns, combine, spend

_NEVER_LATERAL = frozenset(("right", "full", "semi", "anti"))  # joins whose right side may not read the left one


class ExpressionResolver:
    def __init__(self, resolve_query: Callable[[Query, Scope], BoundRelation]) -> None:
        self.resolve_query = resolve_query

    def value(self, expr: Expr, scope: Scope, repeated: BoundValue | None = None) -> BoundValue:
        """Bind an expression. `repeated` is the column that COLUMNS() stands for this time."""
        if not expr.form:
            value = self._hole(expr.holes[0], scope, repeated)
            return replace(value, type=None) if expr.type == NO_TYPE else value
        holes = [self._hole(hole, scope, repeated) for hole in expr.holes]
        return combine(
            expr.form, holes, infer(expr.type, tuple([hole.type for hole in holes]), scope.record.rules.name)
        )

    def project(self, item: Item, scope: Scope, placeholder: str) -> BoundRelation:
        """Return the columns of one projection. The relation's `rows` is not used."""
        expr = item.value
        for hole in expr.holes:
            if type(hole) is Star and (hole.repeats or not expr.form):
                return self._expand(item, hole, scope)
        value = self.value(expr, scope)
        field = BoundColumn(item.name or placeholder, value, (), item.name is not None)
        takes_any_name = item.name is None and not expr.form and type(expr.holes[0]) is Position
        return BoundRelation([field], value, (UnlistedColumns(value),) if item.spreads or takes_any_name else ())

    def _expand(self, item: Item, star: Star, scope: Scope) -> BoundRelation:
        columns = self._star(star, scope)
        if item.name or star.rename:
            names = {item.name or field.name for field in columns.fields}
            if len(names) < len(columns.fields):  # duplicates are numbered in order
                scope.record.take_by_position(columns)
        if not item.value.form and not item.is_alias:
            return columns
        if len(item.value.holes) > 1 and not scope.record.unordered.isdisjoint(columns.tables):
            # An external table may have more columns than it lists, and each would get the other operands' values.
            operands = self.value(item.value, scope, BoundValue(""))
            scope.record.lose_track_of(bound.unknown_relation(operands))
        fields = [
            BoundColumn(
                item.name or field.name, self.value(item.value, scope, field.value), () if item.name else field.origins
            )
            for field in columns.fields
        ]
        rests = tuple(
            replace(rest, value=self.value(item.value, scope, rest.any_column() if item.is_alias else rest.value))
            for rest in columns.rests
        )
        if item.name and "\\" in item.name:  # names built from the pattern's groups
            return replace(
                columns, fields=[], rests=(UnlistedColumns(replace(columns, fields=fields, rests=rests).whole()),)
            )
        return replace(columns, fields=fields, rests=rests)

    def _hole(self, hole: Hole, scope: Scope, repeated: BoundValue | None) -> BoundValue:
        if isinstance(hole, Ref):
            return scope.find(hole).value
        if isinstance(hole, Nested):
            relation = self.resolve_query(hole.query, scope)
            if hole.rows_only:
                return relation.rows
            only_type = relation.fields[0].value.type if len(relation.fields) == 1 else None
            return combine("subquery", [relation.rows, relation.whole()], only_type)
        if isinstance(hole, Variable):
            return combine("variable", scope.record.settings)
        if isinstance(hole, Position):
            if not scope.rests and len(scope.members) == 1 and 0 < hole.number <= len(scope.columns):
                scope.record.stars.update(scope.tables)
                scope.record.take_by_position(scope.members[0].relation)
                return scope.columns[hole.number - 1][0].value
            scope.record.take_by_position(columns := self._star(Star(), scope))
            return combine(f"#{hole.number}", [columns.whole()])
        return repeated if repeated and hole.repeats else self._star(hole, scope).whole()

    def _star(self, star: Star, scope: Scope) -> BoundRelation:
        spend(len(scope.members) // QUICK)
        columns: list[tuple[BoundColumn, Member | None]]
        if star.qualifier:
            members = (member for each in scope.chain() for member in each.members)
            member = next((member for member in members if member.answers_to(star.qualifier)), None)
            if member is None:  # the fields of a struct
                struct = scope.find(Ref(star.qualifier)).value
                replacements = [self.value(value, scope) for _, value in star.replace]
                return BoundRelation(
                    [], struct, (UnlistedColumns(combine(repr(astuple(star)[1:]), [struct, *replacements])),)
                )
            columns = [(field, member) for field in member.relation.fields]
            rests, tables = member.relation.rests, member.relation.tables
        else:
            columns, rests, tables = scope.columns, tuple(scope.rests), tuple(scope.tables)
        spend(len(columns) + len(rests) + len(tables) // QUICK)
        scope.record.stars.update(tables)
        found = BoundRelation([field for field, _ in columns], BoundValue(""), rests, tables)
        if star.exclude or star.replace or star.rename or star.only:
            found = self._edited(star, found, columns, scope)
        if star.pattern is not None:
            found = replace(found, fields=[field for field in found.fields if re.search(star.pattern, field.name)])
            if not found.fields and not rests:
                # Names are matched in their stored case, which we do not keep.
                if star.pattern != star.pattern.lower():
                    return replace(
                        found, rests=(UnlistedColumns(combine(star.pattern, [field.value for field, _ in columns])),)
                    )
                scope.record.problem(star.pattern, tables, "missing")
            elif len(found.fields) == 1:
                scope.record.uses.update(found.fields[0].origins)
        if star.unknown_pick:
            return replace(found, fields=[], rests=(UnlistedColumns(combine(star.unknown_pick, [found.whole()])),))
        if not found.fields and not rests and star.exclude:
            scope.record.problem("*", tables, "count")
        return found

    def _edited(
        self, star: Star, found: BoundRelation, columns: list[tuple[BoundColumn, Member | None]], scope: Scope
    ) -> BoundRelation:
        by_name: dict[str, list[tuple[int, Member | None]]] = {}
        for index, (field, member) in enumerate(columns):
            by_name.setdefault(field.name, []).append((index, member))

        def places(ref: Ref) -> list[int]:
            *qualifier, name = ref.parts
            matches = [
                index
                for index, member in by_name.get(name, ())
                if not qualifier or member is None or member.answers_to(qualifier)
            ]
            spend(len(by_name.get(name, ())))
            for field in [columns[index][0] for index in matches] or [rest.field(name) for rest in found.rests]:
                scope.record.uses.update(field.origins if ref.certain else ())
            if not matches and not found.rests and ref.certain and not scope.called(qualifier[0] if qualifier else ""):
                scope.record.problem(name, found.tables, "missing")
            return matches

        fields = dict(enumerate(found.fields))
        if star.only:
            picked = {index for name in star.only for index in places(Ref((name,)))}
            fields = {index: field for index, field in fields.items() if index in picked}
        for name, expr in star.replace:
            replacement = BoundColumn(name, self.value(expr, scope))
            matches = places(Ref((name,))) or [len(columns) + len(fields)]
            for index in matches[1:]:
                fields.pop(index, None)
            fields[matches[0]] = replacement
        for ref, name in star.rename:
            for index in places(replace(ref, certain=not scope.record.rules.ignores_missing_renames)):
                fields[index] = replace(fields.get(index, columns[index][0]), name=name)
            if masked := scope.record.with_masked_column(ref.parts[-1], found.rests):
                value = bound.either("renamed", [rest.field(ref.parts[-1]).value for rest in masked])
                fields[max(len(columns), *fields, 0) + 1] = BoundColumn(name, value)
        for ref in star.exclude:
            for index in places(ref):
                fields.pop(index, None)
        # Which unlisted columns are left out is part of what they are.
        edits = repr((star.exclude, star.rename, star.only))
        gone = {ref.parts[0].lower() for ref in star.exclude if len(ref.parts) == 1}
        rests = tuple(
            replace(
                rest,
                value=combine(edits, [rest.value]),
                # One that may have been numbered as a duplicate is still there.
                masked=frozenset(
                    each for each in rest.masked if each[1] not in gone or bound.unnumbered(each[1]) in rest.namesakes
                ),
            )
            for rest in found.rests
        )
        return replace(found, fields=list(fields.values()), rests=rests)


class SourceResolver:
    def __init__(
        self, record: BindingLog, expressions: ExpressionResolver, read: Callable[[TableName], bound.BoundRelation]
    ) -> None:
        self.record = record
        self.expressions = expressions
        self.read = read
        self.ctes: dict[int, bound.BoundRelation] = {}

    def bind(
        self, joins: Sequence[ir.JoinClause], outer: Scope | None, level: int
    ) -> tuple[Scope, list[bound.BoundValue]]:
        """Return the scope that the clause gives, and its row logic."""
        # A comma binds less tightly than JOIN, so each run of joins is a scope of its own until the next comma.
        whole = Scope(self.record, outer, level)
        run = Scope(self.record, whole, level)
        logic: list[bound.BoundValue] = []
        for join in joins:
            if join.kind == "," and run.members:
                whole.add(run.members, whole.columns + run.columns)
                run = Scope(self.record, whole, level)
            run.out_of_reach = self.record.rules.checks_lateral_joins and not _NEVER_LATERAL.isdisjoint(
                join.kind.split()
            )
            right, rows = self._source(join.source, run, outer)
            run.out_of_reach = False
            logic += [bound.BoundValue(join.kind + join.source.sample), *rows]
            logic += self._join(join, run, right)
        whole.add(run.members, whole.columns + run.columns)
        whole.check_parameters()
        return whole, logic

    def _source(self, source: ir.FromItem, left: Scope, outer: Scope | None) -> tuple[Scope, list[bound.BoundValue]]:
        body, level = source.body, left.level
        if isinstance(body, ir.Joins):
            scope, logic = self.bind(body.joins, left, level)
            if source.alias is None:
                return scope, [bound.combine("joins", logic)]
            relation = _as_relation(scope, logic)
        elif isinstance(body, ir.Table):
            relation = self.read(body.name)
        elif isinstance(body, ir.CteRef):
            if body.number not in self.ctes:  # read by its own first arm
                self.record.opaque = True
            relation = self.ctes.get(body.number) or bound.unknown_relation(bound.BoundValue("cte"))
        elif isinstance(body, ir.Derived):
            relation = self.expressions.resolve_query(
                body.query, left if body.lateral else Scope(self.record, outer, level)
            )
        elif isinstance(body, ir.Pivot | ir.Unpivot):
            relation = self._pivot(body, left)
        else:
            relation = self._function(body, left)
        bound.spend(len(relation.fields) + len(relation.rests) + len(relation.tables) // bound.QUICK)
        if len(source.columns) > len(relation.fields) and not relation.rests and relation.tables:
            self.record.problem("*", relation.tables, "count")
            relation = replace(relation, rests=(bound.UnlistedColumns(relation.rows),))
        if source.columns:
            self.record.stars.update(relation.tables)
        relation = self.renamed(relation, source.columns)
        if self.record.rules.numbers_duplicates and not isinstance(body, ir.Table):
            relation = numbered(relation, self.record)
        table = body.name if isinstance(body, ir.Table) else None
        earlier = [scope for scope in left.chain() if scope.level == level and scope.members]
        if any(scope.may_hold(table) for scope in earlier):
            relation = bound.marked(relation, f"{sum(len(scope.members) for scope in earlier)}:")
        member = Member(source.alias, relation, table, isinstance(body, ir.Function) and body.shadows)
        scope = Scope(self.record, None, level)
        scope.add([member], [(field, member) for field in relation.fields])
        return scope, [relation.rows]

    def renamed(self, relation: bound.BoundRelation, names: Sequence[str]) -> bound.BoundRelation:
        if names and (relation.rests or self.record.has_unknown_order(relation)):
            self.record.lose_track_of(relation)
        return bound.renamed(relation, names)

    def _function(self, function: ir.Function, left: Scope) -> bound.BoundRelation:
        call = self.expressions.value(function.call, left)
        fields = [
            bound.BoundColumn(name, bound.combine(f"#{index}", [call])) for index, name in enumerate(function.columns)
        ]
        if function.unnests and struct_fields(element := element_of(call.type), self.record.rules.name):
            fields[0] = replace(fields[0], value=replace(fields[0].value, type=element))
        closed = function.more == "no" or (function.more == "if-structs" and is_scalar(element_of(call.type)))
        return bound.BoundRelation(fields, call, () if closed else (bound.UnlistedColumns(replace(call, type=None)),))

    def _pivot(self, pivot: ir.Pivot | ir.Unpivot, left: Scope) -> bound.BoundRelation:
        scope, logic = self.bind([ir.JoinClause(pivot.source)], left, left.level)
        self.record.stars.update(scope.tables)
        source = _as_relation(scope, logic)
        rows = bound.combine("pivot", [self.expressions.value(pivot.logic, scope), source.rows])
        fields = self._unpivoted(pivot, scope) if isinstance(pivot, ir.Unpivot) else None
        if fields is None:
            return bound.unknown_relation(bound.combine("pivot", [rows, source.whole()]))
        return replace(source, fields=fields, rows=rows)

    def _unpivoted(self, unpivot: ir.Unpivot, scope: Scope) -> list[bound.BoundColumn] | None:
        """Return the columns that stay, and then the new ones. None means that the columns it takes are not known."""
        taken: set[str] = set()
        values: list[list[bound.BoundValue]] = [[] for _ in unpivot.values]
        for group in unpivot.groups:
            parts = [self.expressions.project(ir.Item(expr), scope, "") for expr in group]
            fields = [field for part in parts for field in part.fields]
            if any(part.rests for part in parts) or len(values) not in (1, len(fields)):
                return None
            taken.update(field.name for field in fields)
            taken.update(hole.parts[-1] for expr in group for hole in expr.holes if isinstance(hole, ir.Ref))
            for index, field in enumerate(fields):
                values[index % len(values)].append(field.value)
        name = [
            bound.BoundColumn(unpivot.name, bound.combine(unpivot.logic.form, map(bound.BoundValue, sorted(taken))))
        ]
        new = [
            bound.BoundColumn(column, bound.either("unpivot", each))
            for column, each in zip(unpivot.values, values, strict=True)
        ]
        kept = [field for field, _ in scope.columns if field.name not in taken]
        return kept + (new + name if unpivot.values_first else name + new)

    def _join(self, join: ir.JoinClause, left: Scope, right: Scope) -> list[bound.BoundValue]:
        """Add the right side to the left one."""
        words = join.kind.split()
        names, guessed, logic = join.using, set[str](), []
        if "natural" in words:
            self.record.stars.update(left.tables, right.tables)
            names = tuple(dict.fromkeys(field.name for field, _ in left.columns if right.called(field.name)))
            if left.rests or right.rests:
                guessed = {*_masked_in_other(left, right), *_masked_in_other(right, left)}.difference(names)
                names += tuple(sorted(guessed))
                logic += [_as_relation(side, []).whole() for side in (left, right)]
            elif not names and self.record.rules.natural_join_needs_columns:
                self.record.problem("*", left.tables + right.tables, "count")
        shared = {}
        for name in names:
            sides = [self._join_column(name, side, named="natural" not in words) for side in (left, right)]
            logic += [side.value for side in sides]
            value = (
                bound.either("coalesce", [side.value for side in sides])
                if "full" in words or name in guessed
                else sides["right" in words].value
            )
            if sides[0].value.type != sides[1].value.type:
                value = replace(value, type=None)
            shared[name] = bound.BoundColumn(
                name, value, tuple(origin for origin in sides[0].origins if origin in sides[1].origins)
            )
        before = len(left.members), left.columns
        left.add(right.members, self._joined_columns(left, right, shared))
        if join.on:
            logic.append(self.expressions.value(join.on, left))
        if "semi" in words or "anti" in words:
            left.go_back_to(*before)
        return logic

    def _join_column(self, name: str, side: Scope, named: bool) -> bound.BoundColumn:
        if not named and len(side.called(name)) == 1:
            return side.called(name)[0][0]
        bound.spend(len(side.members) // bound.QUICK)
        alone = Scope(self.record, None, side.level)
        alone.add(side.members, side.columns)
        return alone.find(ir.Ref((name,)))

    def _joined_columns(
        self, left: Scope, right: Scope, shared: dict[str, bound.BoundColumn]
    ) -> list[tuple[bound.BoundColumn, Member | None]]:
        if not shared:
            return left.columns + right.columns
        bound.spend(len(left.columns) // bound.QUICK)
        others = [column for column in right.columns if column[0].name not in shared]
        if self.record.rules.using_comes_first:
            kept = [column for column in left.columns if column[0].name not in shared]
            return [*((field, None) for field in shared.values()), *kept, *others]
        kept = [
            (shared[field.name], None) if field.name in shared else (field, member) for field, member in left.columns
        ]
        return [*kept, *((field, None) for name, field in shared.items() if not left.called(name)), *others]


def _masked_in_other(side: Scope, other: Scope) -> list[str]:
    """Return those of one side's columns that the other side may have too, as an unlisted column with a mask."""
    rests = other.rests
    return [field.name for field, _ in side.columns if side.record.with_masked_column(field.name, rests)]


def _as_relation(scope: Scope, logic: list[bound.BoundValue]) -> bound.BoundRelation:
    return bound.BoundRelation(
        [field for field, _ in scope.columns], bound.combine("joins", logic), tuple(scope.rests), tuple(scope.tables)
    )
