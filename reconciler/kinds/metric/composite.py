"""A composite metric: a formula over derived ones, at the finest of their grains."""

from datetime import date
from functools import partial
from typing import NamedTuple

from reconciler.kinds.common.dimensional_models import METRICS, linked_model, report_error
from reconciler.kinds.common.query_kind import CompileContext, CompiledQuery
from reconciler.kinds.common.tasks import CompiledTest
from reconciler.kinds.metric import star_schema
from reconciler.kinds.metric.star_schema import formula_of
from reconciler.model.facts import Provision, metric_key
from reconciler.sql.formulas import Formula, FormulaName, same_or_null
from reconciler.sql.names import quote_name, quote_table

_FIELD = "expression"
_FINEST = "finest"


class _Input(NamedTuple):
    id: str
    alias: str
    table: str  # these three are quoted
    column: str
    day: str  # a WHERE that picks the day's rows from its history, or nothing
    grain: list[str]

    def rows(self, keys: list[str], *values: str) -> str:
        return f"select {', '.join([*keys, *values])} from {self.table}{self.day}"


def compile_composite(context: CompileContext) -> CompiledQuery:
    builder = context.builder
    value = {"what": METRICS["composite"], "connection": context.placement.connection}
    builder.provides[metric_key(builder.obj.id)] = Provision(value=value)
    day = star_schema.business_date(context, _FIELD)
    formula = formula_of(context, builder.spec[_FIELD], _FIELD)
    inputs = _inputs(context, formula, day) if formula else None
    query = _query(context, formula, inputs, day) if formula and inputs else CompiledQuery(None, _FIELD)
    return star_schema.with_history(context, day, query._replace(covers=(_FIELD,)))


def _id_of(context: CompileContext, name: FormulaName) -> str:
    return f"{name.qualifier or context.builder.obj.project}/{name.name}"


def _inputs(context: CompileContext, formula: Formula, day: date) -> list[_Input] | None:
    builder, placement = context.builder, context.placement
    ids = list(dict.fromkeys(_id_of(context, name) for name in formula.names()))
    if not ids or formula.aggregates():
        problem = "aggregates, which only an atomic metric may" if ids else "names no metric"
        report_error(builder, problem, "write a formula over derived metrics, such as revenue_7d / orders_7d", _FIELD)
        return None
    inputs = []
    for position, id in enumerate(ids, 1):
        metric = linked_model(builder, placement, id, METRICS["derived"], _FIELD)
        if metric and (table := context.renderer.table(metric["target"], _FIELD)):
            if builder.spec["history"] and not metric["history"]:
                problem = f"keeps each day, but {id} holds only that of its last run"
                report_error(builder, problem, f"give {id} `history: true` too", "history")
            quoted = quote_table(table, placement.dialect), quote_name(metric["column"], placement.dialect)
            where = f" where {star_schema.day_condition(day, context)}" if metric["history"] else ""
            inputs.append(_Input(id, f"metric_{position}", *quoted, where, metric["grain"]))
    return inputs if len(inputs) == len(ids) and _grains_nest(context, inputs) else None


def _grain_of(inputs: list[_Input]) -> _Input:
    return max(inputs, key=lambda each: len(each.grain))


def _grains_nest(context: CompileContext, inputs: list[_Input]) -> bool:
    finest = _grain_of(inputs)
    other = next((each for each in inputs if not set(each.grain) <= set(finest.grain)), None)
    if other:
        one, two = (f"{each.id}, by ({', '.join(each.grain)})" for each in (finest, other))
        problem = f"joins {one}, to {two}; each row of one would be multiplied by those of the other"
        fix = "one metric's `by` must hold all the others' columns; `as NAME` gives two columns the same name"
        report_error(context.builder, problem, fix, _FIELD, other.id.rpartition("/")[2], "fan-out")
    return not other


def _query(context: CompileContext, formula: Formula, inputs: list[_Input], day: date) -> CompiledQuery:
    dialect, grain = context.placement.dialect, _grain_of(inputs).grain
    quote = partial(quote_name, dialect=dialect)
    finest = [each for each in inputs if len(each.grain) == len(grain)]
    places = {each.id: (_FINEST if each in finest else each.alias, each.alias) for each in inputs}
    value = formula.sql(lambda name: places[_id_of(context, name)], exact_division=True)
    selected = star_schema.select_list(
        context, day, [(name, f"{quote(_FINEST)}.{quote(name)}") for name in grain], value
    )
    lines = ["select", ",\n".join(f"  {each}" for each in selected)]
    lines += ["from (", _side_by_side(finest, [quote(name) for name in grain], dialect), f") as {quote(_FINEST)}"]
    guards = []
    for each in inputs:
        keys, alias = [quote(name) for name in each.grain], quote(each.alias)
        if each not in finest:
            matches = [same_or_null(f"{alias}.{key}", f"{quote(_FINEST)}.{key}", dialect) for key in keys]
            rows = each.rows(keys, f"{each.column} as {alias}")
            lines.append(f"left join ({rows}) as {alias} on {' and '.join(matches) or '1 = 1'}")
        if each.day:  # a day that was built before its `by` last changed may have several
            repeats = f"{each.rows([], 'count(*) as n')}{_grouped(keys)} having count(*) > 1"
            guards.append(CompiledTest(f"one row of {each.id} for each group", _FIELD, repeats))
    return CompiledQuery("\n".join(lines), _FIELD, guards=tuple(guards))


def _side_by_side(inputs: list[_Input], keys: list[str], dialect: str) -> str:
    """Return a full join in which NULL matches NULL, as a union: databases lack it, or compare all pairs of rows."""
    aliases = [quote_name(each.alias, dialect) for each in inputs]

    def stacked(own: _Input) -> str:
        # A bare NULL would be text in PostgreSQL; this one has the column's type.
        values = [e.column if e is own else f"(select {e.column} from {e.table} where 1 = 0)" for e in inputs]
        return own.rows(keys, *(f"{value} as {alias}" for value, alias in zip(values, aliases, strict=True)))

    if len(inputs) == 1:
        return f"  {stacked(inputs[0])}"
    selected = ", ".join([*keys, *(f"max({alias}) as {alias}" for alias in aliases)])
    union = "\n    union all\n    ".join(map(stacked, inputs))
    return f"  select {selected}\n  from (\n    {union}\n  ) as stacked{_grouped(keys)}"


def _grouped(keys: list[str]) -> str:
    return f" group by {', '.join(keys)}" if keys else ""
