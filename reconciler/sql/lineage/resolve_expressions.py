"""Binds expressions, stars and projections in a scope."""

import re
from collections.abc import Callable

from reconciler.sql.dialects.types import infer
from reconciler.sql.lineage.scope import Member, Scope
from reconciler.sql.lineage.tree import Expr, Hole, Item, Nested, Position, Query, Ref, Star, Variable
from reconciler.sql.lineage.values import QUICK, BoundColumn, BoundRelation, BoundValue, UnlistedColumns, combine, spend


class ExpressionResolver:
    def __init__(self, resolve_query: Callable[[Query, Scope], BoundRelation]) -> None:
        self.resolve_query = resolve_query

    def value(self, expr: Expr, scope: Scope, repeated: BoundValue | None = None) -> BoundValue:
        """Bind an expression. `repeated` is the column that COLUMNS() stands for this time."""
        if not expr.form:
            return self._hole(expr.holes[0], scope, repeated)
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
        return BoundRelation([field], value, (UnlistedColumns(value),) if item.spreads else ())

    def _expand(self, item: Item, star: Star, scope: Scope) -> BoundRelation:
        columns = self._star(star, scope)
        if not item.value.form and not item.is_alias:
            return columns
        fields = [
            BoundColumn(
                item.name or field.name, self.value(item.value, scope, field.value), () if item.name else field.origins
            )
            for field in columns.fields
        ]
        rests = tuple(rest._replace(value=self.value(item.value, scope, rest.value)) for rest in columns.rests)
        if item.name and "\\" in item.name:  # names built from the pattern's groups
            return columns._replace(
                fields=[], rests=(UnlistedColumns(columns._replace(fields=fields, rests=rests).whole()),)
            )
        return columns._replace(fields=fields, rests=rests)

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
                return scope.columns[hole.number - 1][0].value
            return combine(f"#{hole.number}", [self._star(Star(), scope).whole()])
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
                return BoundRelation([], struct, (UnlistedColumns(combine(repr(star[1:]), [struct, *replacements])),))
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
            found = found._replace(fields=[field for field in found.fields if re.search(star.pattern, field.name)])
            if not found.fields and not rests:
                # Names are matched in their stored case, which we do not keep.
                if star.pattern != star.pattern.lower():
                    return found._replace(
                        rests=(UnlistedColumns(combine(star.pattern, [field.value for field, _ in columns])),)
                    )
                scope.record.problem(star.pattern, tables, "missing")
            elif len(found.fields) == 1:
                scope.record.uses.update(found.fields[0].origins)
        if star.unknown_pick:
            return found._replace(fields=[], rests=(UnlistedColumns(combine(star.unknown_pick, [found.whole()])),))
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
            for index in places(ref._replace(certain=not scope.record.rules.ignores_missing_renames)):
                fields[index] = columns[index][0]._replace(name=name)
        for ref in star.exclude:
            for index in places(ref):
                fields.pop(index, None)
        # Which unlisted columns are left out is part of what they are.
        edits = repr((star.exclude, star.rename, star.only))
        rests = tuple(rest._replace(value=combine(edits, [rest.value])) for rest in found.rests)
        return found._replace(fields=list(fields.values()), rests=rests)
