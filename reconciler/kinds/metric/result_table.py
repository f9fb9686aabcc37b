"""What the tables of derived and composite metrics have in common: their day, their columns and their history."""

from collections.abc import Sequence
from datetime import date

from reconciler.kinds.common.dimensional_models import report_error
from reconciler.kinds.common.owned_relations import stored_names
from reconciler.kinds.common.query_kind import CompileContext, CompiledQuery
from reconciler.kinds.common.scheduling import PLAN_TIME
from reconciler.sql.names import quote_name

DAY_COLUMN = "bizdate"
_YEARS = range(300, 9000)  # the longest period stays within the calendar


def business_date(context: CompileContext, field: str) -> date:
    """Return the metric's day. It is the parameter `bizdate`, so `params` shows it and `--param` sets it."""
    values = context.renderer.values
    values.ask_for("bizdate", field)
    text = values.known.get("bizdate", "")
    try:
        day = date.fromisoformat(text)
    except ValueError:
        day = date.min
    if day.year in _YEARS:
        return day
    values.report(f"its period is counted from ${{bizdate}}, and {text!r} is no date", "write it as 20260131", field)
    return PLAN_TIME.date()


def value_column(context: CompileContext) -> str:
    obj = context.builder.obj
    return stored_names([obj.spec.get("column", obj.name)], context.placement)[0]


def day_condition(day: date, context: CompileContext, alias: str = "") -> str:
    """Return the condition for one day's rows of a table with history."""
    return f"{alias}{'.' if alias else ''}{quote_name(DAY_COLUMN, context.placement.dialect)} = date '{day}'"


def select_list(context: CompileContext, day: date, grain: Sequence[tuple[str, str]], value: str) -> list[str]:
    """Return the items of the metric's SELECT. `grain` has each grouping column's name and SQL."""
    builder = context.builder
    columns = [(DAY_COLUMN, f"date '{day}'")] if builder.spec["history"] else []
    columns += [*grain, (value_column(context), value)]
    names = [name.lower() for name, _ in columns]
    for name in dict.fromkeys(name for name in names if names.count(name) > 1):
        fix = "name one differently: by `as NAME` under `by`, or by `column` for the value"
        report_error(builder, f"would have two columns called {name}", fix, "by")
    return [f"{sql} as {quote_name(name, context.placement.dialect)}" for name, sql in columns]


def with_history(context: CompileContext, day: date, query: CompiledQuery) -> CompiledQuery:
    """With `history`, make a run replace only its own day, even if it gives no rows."""
    if not context.builder.spec["history"]:
        return query
    undated = f"{quote_name(DAY_COLUMN, context.placement.dialect)} is null"  # from before it had `history`
    return query._replace(mode="partition", key=(DAY_COLUMN,), replaces=f"{day_condition(day, context)} or {undated}")
