"""What INSERT, UPDATE, DELETE and MERGE do to a table: each column may keep its old values and gains new ones."""

from collections.abc import Sequence

from reconciler.sql.budget import spend
from reconciler.sql.resolve_queries import QueryResolver
from reconciler.sql.scope import Member, Scope
from reconciler.sql.tree import Branch, Insert, Modify, Query, SelectQuery, With
from reconciler.sql.values import BoundColumn, BoundRelation, BoundValue, UnlistedColumns, combine, unknown_relation


class ChangeResolver:
    def __init__(self, queries: QueryResolver) -> None:
        self.queries = queries
        self.record = queries.record

    def apply(self, modify: Modify, target: BoundRelation) -> BoundRelation:
        self.queries.define(modify.ctes, None)
        scope, logic = self.queries.sources.bind(modify.joins, None, 1)
        if modify.insert:
            given = self.queries.query(modify.insert.query, None)
            target = self._insert(target, modify.insert, given)
            scope = self._scope_of([Member(modify.alias, target, modify.table)])
            if any(branch.action == "conflict" for branch in modify.branches):
                scope.outer = self._upsert_scope(target, modify.insert.query, given)
        for branch in modify.branches:
            target = self._branch(target, branch, scope, logic)
        return target

    def _upsert_scope(self, target: BoundRelation, query: Query, given: BoundRelation) -> Scope:
        """Return what an upsert may name.

        By dialect, that is `excluded`, the query's tables, or an alias of its row.
        """
        row = self._scope_of([Member(None, unknown_relation(given.whole()))])
        while isinstance(query, With):
            query = query.body
        scope = self._scope_of([Member("excluded", target)])
        scope.outer = self.queries.sources.bind(query.joins, row, 1)[0] if isinstance(query, SelectQuery) else row
        return scope

    def _scope_of(self, members: list[Member]) -> Scope:
        spend(sum(len(member.relation.fields) for member in members))
        scope = Scope(self.record, None, 1)
        scope.add(members, [(field, member) for member in members for field in member.relation.fields])
        return scope

    def _insert(self, target: BoundRelation, insert: Insert, given: BoundRelation) -> BoundRelation:
        names = list(insert.columns)
        if insert.partition:
            nowhere = Scope(self.record, None, 0)
            fixed = {name: self.queries.expressions.value(value, nowhere) for name, value in insert.partition if value}
            if not (names or target.rests):
                names = [field.name for field in target.fields if field.name not in fixed]
            if names:
                names += [name for name, value in insert.partition if value is None and name not in names]
            target = self._assign(target, list(fixed.items()), None)
        filled = self._fill(target, given, names, insert.by_name)
        return filled._replace(rows=combine("insert", [target.rows, given.rows]))

    def _branch(self, target: BoundRelation, branch: Branch, scope: Scope, logic: list[BoundValue]) -> BoundRelation:
        if branch.sees != "both":
            # Only one side has a row here, so its columns win over the other's.
            side = self._scope_of(scope.members[:1] if branch.sees == "target" else scope.members[1:])
            side.outer, scope = scope, side
        value_of = self.queries.expressions.value
        chosen = combine(branch.action, [*logic, *([value_of(branch.condition, scope)] if branch.condition else [])])
        if branch.copies_all:
            source = scope.members[-1].relation
            self.record.stars.update(source.tables)
            given = BoundRelation([], chosen, (UnlistedColumns(source.whole()),))
            target = self._fill(target, given, (), False)
        elif branch.values:
            given = BoundRelation(
                [BoundColumn("", combine("set", [value_of(value, scope), chosen])) for value in branch.values], chosen
            )
            target = self._fill(target, given, branch.columns, False)
        if branch.action.endswith("update"):
            return target
        return target._replace(rows=combine("change", [target.rows, chosen]))

    def _fill(self, target: BoundRelation, given: BoundRelation, names: Sequence[str], by_name: bool) -> BoundRelation:
        """Return the target, with the given values added to those of its columns."""
        if by_name:
            names = [field.name for field in given.fields]
        elif not names:
            self.record.stars.update(target.tables)
        if target.rests and not names:
            # Its columns are not known: the query's own names are the best guess.
            return self._assign(
                target,
                [
                    (field.name, combine(f"#{index}", [field.value]))
                    for index, field in enumerate(given.fields)
                    if field.name
                ],
                given,
            )
        listed = names or [field.name for field in target.fields]
        for name in names:
            known = self.record.fields_called(name, target) or [rest.field(name) for rest in target.rests]
            self.record.uses.update(origin for field in known for origin in field.origins)
            if not known:
                self.record.problem(name, target.tables, "missing")
        if given.rests and not by_name:
            anything = given.whole()
            return self._assign(
                target, [(name, combine(f"#{index}", [anything])) for index, name in enumerate(listed)], None
            )
        may_be_short = not names and self.record.rules.accepts_short_inserts
        if len(given.fields) > len(listed) or (0 < len(given.fields) < len(listed) and not may_be_short):
            self.record.problem("*", target.tables + given.tables, "count")
        pairs = [(name, field.value) for name, field in zip(listed, given.fields, strict=False)]
        filled = set(listed)
        pairs += [
            (field.name, rest.field(field.name).value)
            for field in target.fields
            if field.name not in filled
            for rest in given.rests
        ]
        return self._assign(target, pairs, None)

    def _assign(
        self, target: BoundRelation, pairs: list[tuple[str, BoundValue]], unplaced: BoundRelation | None
    ) -> BoundRelation:
        spend(len(target.fields))
        fields = {field.name: field for field in target.fields}
        for name, value in pairs:
            field = fields.get(name) or (target.rests[0].field(name) if target.rests else None)
            if field:
                fields[name] = field._replace(value=combine("or", [field.value, value], field.value.type))
        rests = target.rests
        if unplaced:
            rests = tuple(rest._replace(value=combine("or", [rest.value, unplaced.whole()])) for rest in rests)
        return target._replace(fields=list(fields.values()), rests=rests)
