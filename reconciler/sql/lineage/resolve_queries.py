"""Binds a query: works out its columns, and what decides its rows."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence

from msgspec.structs import replace

from reconciler.model import limits
from reconciler.model.tables import TableName
from reconciler.sql.facts import TableColumn
from reconciler.sql.lineage import values as bound
from reconciler.sql.lineage.binding_log import BindingLog
from reconciler.sql.lineage.ir import Arm, Cte, Item, Query, Ref, SelectQuery, SetOperation, SortKey, ValuesList, With
from reconciler.sql.lineage.resolve_sources import ExpressionResolver, SourceResolver
from reconciler.sql.lineage.scope import Member, Scope


class QueryResolver:
    def __init__(self, record: BindingLog, read: Callable[[TableName], bound.BoundRelation]) -> None:
        self.record = record
        self.rules = record.rules
        self.expressions = ExpressionResolver(self.query)
        self.sources = SourceResolver(record, self.expressions, read)

    def query(self, query: Query, outer: Scope | None) -> bound.BoundRelation:
        """Bind a query. With no outer scope it is a statement's own query, whose order alone changes nothing."""
        if isinstance(query, SelectQuery):
            return self._select(query, outer)
        if isinstance(query, With):
            self.define(query.ctes, outer)
            return self.query(query.body, outer)
        if isinstance(query, SetOperation):
            return self._set_operation(query, self.query(query.first, outer), outer)
        if isinstance(query, ValuesList):
            values = self._select(SelectQuery(query.columns), outer)
            return replace(values, rows=bound.combine("values", [values.whole()]))
        self.record.opaque = True
        return bound.unknown_relation(bound.BoundValue(query.form))

    def define(self, ctes: Iterable[Cte], outer: Scope | None) -> None:
        outer = outer or Scope(self.record, None, 0)
        for cte in ctes:
            query = cte.query
            if isinstance(query, With):
                self.define(query.ctes, outer)
                query = query.body
            if cte.recursive and isinstance(query, SetOperation):
                self.sources.ctes[cte.number] = self._recursive(cte, query, outer)
            else:
                self.sources.ctes[cte.number] = self.sources.renamed(self.query(query, outer), cte.columns)

    def _select(self, select: SelectQuery, outer: Scope | None) -> bound.BoundRelation:
        scope, logic = self.sources.bind(select.joins, outer, outer.level + 1 if outer else 1)
        rules, value_of = self.rules, self.expressions.value
        fields: list[bound.BoundColumn] = []
        rests: list[bound.UnlistedColumns] = []
        tables: list[TableName] = []
        ungrouped: list[bound.BoundValue] = []  # what GROUP BY ALL stands for
        aliases: dict[str, bound.BoundColumn] = {}
        unnamed = 0
        scope.aliases = aliases if rules.aliases_in_select else {}
        scope.aliases_first = rules.aliases_everywhere
        if rules.late_alias_is_error:
            scope.later_aliases = {item.name for item in select.items if item.is_alias and item.name}
        hiding = {item.name for item in select.items if rules.aliases_everywhere and item.is_alias}
        hidden: set[str] = set()  # names that were bound to a column before their alias was met
        for item in select.items:
            projected = self.expressions.project(item, scope, f"_col{unnamed}")
            if hiding and (names := _hidden_columns(item, hiding, scope)):
                hidden |= names.difference(aliases)
                projected = replace(projected, fields=_untyped(projected.fields))
            unnamed += not all(field.named for field in projected.fields)
            fields += projected.fields
            rests += projected.rests
            tables += projected.tables
            if len(fields) + len(rests) > limits.QUERY_COLUMNS:
                raise bound.TooLarge(f"selects over {limits.QUERY_COLUMNS:,} columns")
            if item.is_alias and projected.fields:
                aliases[projected.fields[0].name] = projected.fields[0]
            if item.value.multiplies:
                logic.append(projected.whole())
            if select.group and not item.value.aggregates:
                ungrouped.append(projected.whole())
        scope.later_aliases = ()
        for name in hidden.intersection(aliases):
            followed = (field.value.sources for field, _ in scope.called(name))
            self.record.misplaced |= self.record.masked_among(aliases[name].value.sources.difference(*followed))
        result = bound.BoundRelation(fields, bound.BoundValue(""), tuple(rests), tuple(dict.fromkeys(tables)))

        if select.where:
            scope.aliases = aliases if rules.aliases_in_where else {}
            logic += [bound.BoundValue("where"), value_of(select.where, scope)]
        if rules.outputs_are_aliases:
            aliases = {field.name: field for field in fields} | aliases
        scope.aliases = aliases if rules.aliases_in_expressions else {}
        if select.group:
            logic += [
                bound.BoundValue("group"),
                *self._keys(select.group, scope, result, ungrouped, rules.group_prefers_aliases),
            ]
        elif any(item.value.aggregates for item in select.items):
            logic.append(bound.BoundValue("one row"))
        for name, condition in (("having", select.having), ("qualify", select.qualify)):
            scope.in_having = name == "having"
            scope.aliases_first = scope.in_having or rules.outputs_are_aliases
            if condition:
                logic += [bound.BoundValue(name), value_of(condition, scope)]
        if select.distinct:
            logic += [bound.BoundValue("distinct"), *self._keys(select.distinct, scope, result)]
        order = self._keys(select.order, scope, result)
        # An inner query's order can reach the result through LIMIT, first() or string_agg() further out.
        if order and (outer or select.limit or any(key.manner for key in select.distinct)):
            logic += [bound.BoundValue("order"), *order]
        if select.limit:
            logic.append(value_of(select.limit, scope))
        if select.packed:
            result = replace(
                result,
                fields=_untyped(fields),
                rests=(bound.UnlistedColumns(result.whole()),),
            )
        return replace(result, rows=bound.combine("select", logic))

    def _keys(
        self,
        keys: Sequence[SortKey],
        scope: Scope,
        result: bound.BoundRelation,
        every: list[bound.BoundValue] | None = None,
        outputs_first: bool = True,
    ) -> list[bound.BoundValue]:
        values = []
        for key in keys:
            term = key.value
            values.append(bound.BoundValue(key.manner))
            if isinstance(term, str):
                bound.spend(len(every or ()))
                values += [result.whole()] if every is None else every
            elif isinstance(term, int):
                values.append(self._ordinal(term, result))
            elif not term.form and isinstance(ref := term.holes[0], Ref) and len(ref.parts) == 1:
                values += self._named_key(ref, scope, result, outputs_first)
            else:
                values.append(self.expressions.value(term, scope))
        return values

    def _named_key(
        self, ref: Ref, scope: Scope, result: bound.BoundRelation, outputs_first: bool
    ) -> list[bound.BoundValue]:
        """Bind a bare name in GROUP BY or ORDER BY, which may mean an output as well as a column."""
        name = ref.parts[0]
        outputs = list(self.record.fields_called(name, result))
        columns = [field.value for field, _ in scope.called(name)]
        bound.spend(len(outputs) + len(columns))
        if len(columns) > 1 and not self.rules.outputs_are_aliases:
            both_selected = len({field.value for field in outputs}.intersection(columns)) > 1
            if not outputs_first or (both_selected and name not in scope.aliases):
                return [scope.find(ref).value]  # which finds it ambiguous
        if outputs and (outputs_first or len(columns) != 1):
            self.record.uses.update(origin for field in outputs for origin in field.origins)
            unlisted = [] if outputs_first else [rest.field(name) for rest in scope.rests]
            return [field.value for field in outputs + unlisted]
        if not columns and self.rules.names_after_content and not all(field.named for field in result.fields):
            return [scope.find(replace(ref, certain=False)).value, result.whole()]  # perhaps a made-up name
        return [scope.find(ref).value]

    def _ordinal(self, number: int, result: bound.BoundRelation) -> bound.BoundValue:
        if not result.rests and 0 < number <= len(result.fields):
            return result.fields[number - 1].value
        if not result.rests and result.tables:
            self.record.problem("*", result.tables, "count")
        return bound.combine(f"#{number}", [result.whole()])

    def _set_operation(
        self, operation: SetOperation, result: bound.BoundRelation, outer: Scope | None
    ) -> bound.BoundRelation:
        sides = [result]
        for arm in operation.arms:
            sides.append(self.query(arm.query, outer))
            result = self._combined(result, arm, sides[-1])
        if not (operation.order or operation.limit):
            return result
        scope = Scope(self.record, outer, outer.level + 1 if outer else 1)
        # DuckDB also sorts by a name or an expression of any arm, so we call none of them missing.
        member = Member(None, replace(result, rests=(*result.rests, bound.UnlistedColumns(result.whole()))))
        scope.add([member], [(field, member) for field in result.fields])
        order = self._keys(operation.order, scope, result)
        if not (outer or operation.limit):
            return result
        limit = [self.expressions.value(operation.limit, scope)] if operation.limit else []
        return replace(result, rows=bound.combine("order", [result.rows, *order, *limit]))

    def _combined(self, left: bound.BoundRelation, arm: Arm, right: bound.BoundRelation) -> bound.BoundRelation:
        bound.spend(len(left.fields) + (len(left.tables) + len(left.rests)) // bound.QUICK)
        tables = tuple(dict.fromkeys(left.tables + right.tables))
        is_aligned = _have_one_layout(left, right)
        if not (arm.by_name or is_aligned):
            self.record.take_by_position(left, right)
        if arm.by_name:
            for side in (left, right):
                for name, times in Counter(field.name for field in side.fields).items():
                    if times > 1:
                        self.record.problem(name, side.tables, "ambiguous")
            fields, rests = united_by_name(left, right), left.rests + right.rests
        elif left.rests or right.rests:  # positions are unknown, so any column of the right may be the match
            unnamed = tuple(replace(rest, masked=bound.NO_SOURCES) for rest in right.rests)
            anything = (replace(right, rests=unnamed) if is_aligned else right).whole()
            fields = [
                replace(field, value=bound.combine(f"#{index}", [field.value, anything]))
                for index, field in enumerate(left.fields)
            ]
            rests = tuple(replace(rest, value=bound.combine("or", [rest.value, anything])) for rest in left.rests)
        else:
            if len(left.fields) != len(right.fields):
                self.record.problem("*", tables, "count")
            pairs = zip(left.fields, right.fields, strict=False)
            fields = [replace(first, value=bound.either("or", [first.value, second.value])) for first, second in pairs]
            fields += left.fields[len(fields) :]
            rests = ()
        result = bound.BoundRelation(fields, bound.BoundValue(""), rests, tables)
        logic = [left.rows, right.rows]
        if arm.distinct or arm.operator != "union":
            logic.append(result.whole())
        return replace(result, rows=bound.combine(f"{arm.operator} {arm.distinct} {arm.by_name}", logic))

    def _recursive(self, cte: Cte, operation: SetOperation, outer: Scope) -> bound.BoundRelation:
        """Bind a recursive CTE in one pass, with stand-ins for its own columns that are replaced afterwards."""
        anchor = self.sources.renamed(self.query(operation.first, outer), cte.columns)
        itself = TableName("", str(cte.number), "\0recursion")
        stand_ins = [
            replace(
                field,
                value=bound.BoundValue(f"itself.{field.name}", frozenset({(itself, field.name)}), field.value.type),
            )
            for field in anchor.fields
        ]
        self.sources.ctes[cte.number] = replace(anchor, fields=stand_ins, rows=bound.BoundValue("itself"))
        result = self._set_operation(operation, anchor, outer)
        by_name = {field.name: field.value for field in result.fields}

        def closed(value: bound.BoundValue) -> bound.BoundValue:
            reached: dict[str, bound.BoundValue] = {}
            waiting: list[TableColumn] = list(value.sources)
            while waiting:
                table, name = waiting.pop()
                if table == itself and name not in reached:
                    reached[name] = by_name[name]
                    bound.spend(1 + len(reached[name].sources))
                    waiting += reached[name].sources
            whole = bound.combine("recursive", [value, *(reached[name] for name in sorted(reached))], value.type)
            return replace(whole, sources=frozenset(source for source in whole.sources if source[0] != itself))

        fields = [replace(field, value=closed(field.value)) for field in result.fields]
        rests = tuple(replace(rest, value=closed(rest.value)) for rest in result.rests)
        return bound.BoundRelation(fields, closed(result.rows), rests, result.tables)


def _have_one_layout(left: bound.BoundRelation, right: bound.BoundRelation) -> bool:
    """Whether both select the same `*`, so that their columns line up in whatever order the database has them."""

    def layout(side: bound.BoundRelation) -> object:
        return side.tables, [field.origins for field in side.fields], [(r.table, r.value.key) for r in side.rests]

    is_plain = not left.rests or all(field.origins for field in left.fields)
    return bool(left.tables) and is_plain and layout(left) == layout(right)


def _untyped(fields: Iterable[bound.BoundColumn]) -> list[bound.BoundColumn]:
    return [replace(field, value=replace(field.value, type=None)) for field in fields]


def _hidden_columns(item: Item, aliases: Container[str | None], scope: Scope) -> set[str]:
    """Return the columns that a projection names and another one's alias hides, even from further down the list."""
    names = (hole.parts[0] for hole in item.value.holes if type(hole) is Ref and len(hole.parts) == 1)
    own = item.name if item.is_alias else None
    return {name for name in names if name in aliases and name != own and scope.called(name)}


def united_by_name(left: bound.BoundRelation, right: bound.BoundRelation) -> list[bound.BoundColumn]:
    sides = [({field.name: field for field in side.fields}, side.rests) for side in (left, right)]
    fields = []
    for name in sides[0][0] | sides[1][0]:
        known = [named[name] for named, _ in sides if name in named]
        guessed = [rest.field(name) for named, rests in sides if name not in named for rest in rests]
        value = bound.either(f"or {name in sides[0][0]}", [field.value for field in known + guessed])
        fields.append(
            bound.BoundColumn(name, value, tuple(origin for field in known for origin in field.origins), known[0].named)
        )
    return fields
