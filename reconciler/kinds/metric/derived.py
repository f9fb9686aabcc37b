"""A derived metric: an atomic one, for the rows that pass a filter within a period, by some dimensions."""

from datetime import UTC, date, datetime, time

from reconciler.expressions.periods import window_of, zone_named
from reconciler.kinds.common.dimensional_models import METRICS, linked_model, report_error
from reconciler.kinds.common.query_kind import CompileContext, CompiledQuery
from reconciler.kinds.metric import star_schema
from reconciler.kinds.metric.spec import MetricSpec
from reconciler.kinds.metric.star_schema import StarSchema, formula_of
from reconciler.model.facts import Provision, metric_key
from reconciler.model.specs import spec_of
from reconciler.sql.formulas import Formula


def compile_derived(context: CompileContext) -> CompiledQuery:
    builder, spec = context.builder, spec_of(context.builder.obj, MetricSpec)
    day = star_schema.business_date(context, "period")
    by = {f"by.{position}": _grouping(context, text, f"by.{position}") for position, text in enumerate(spec["by"])}
    builder.provides[metric_key(builder.obj.id)] = Provision(
        value={
            "what": METRICS["derived"],
            "connection": context.placement.connection,
            "target": spec["target"],
            "column": star_schema.value_column(context),
            "grain": [formula.label for formula in by.values() if formula],
            "history": spec["history"],
        }
    )
    query = _query(context, day, by) or CompiledQuery(None, "metric")
    # Facts are worked out for one day, on which two periods may well be the same.
    query = query._replace(covers=("by", "filter"), using=(spec["metric"],), row_logic=spec["period"])
    return star_schema.with_history(context, day, query)


def _grouping(context: CompileContext, text: str, field: str) -> Formula | None:
    formula = formula_of(context, text, field, named=True)
    if formula and not formula.label:
        report_error(context.builder, f"groups by {text!r}, which has no name", "add `as NAME` after it", field)
        return None
    return formula


def _query(context: CompileContext, day: date, by: dict[str, Formula | None]) -> CompiledQuery | None:
    spec = spec_of(context.builder.obj, MetricSpec)
    condition = formula_of(context, spec.get("filter", "true"), "filter")
    atomic = linked_model(context.builder, context.placement, spec["metric"], METRICS["atomic"], "metric")
    if not atomic or not (star := StarSchema.around(context, atomic["fact"], "metric")):
        return None
    grain = [(f.label, sql) for field, f in by.items() if f and (sql := star.row_value(f, field))]
    passes = condition and star.row_value(condition, "filter")
    expression = formula_of(context, atomic["expression"], "metric")
    value = expression and star.aggregate(expression, "metric")
    if not (value and passes and len(grain) == len(by)):
        return None
    conditions = [*_within(star, spec["period"], day), *([f"({passes})"] if "filter" in spec else [])]
    first = 2 if spec["history"] else 1
    positions = ", ".join(map(str, range(first, first + len(grain))))
    return star.query(
        star_schema.select_list(context, day, grain, value),
        "where " + "\n  and ".join(conditions),
        positions and f"group by {positions}",
    )


def _within(star: StarSchema, period: str, day: date) -> list[str]:
    """Return the conditions for a period. Bounds on the bare column suit a date and a timestamp, and use an index."""

    def midnight(of: date) -> str:
        if not star.fact["timezone"]:
            return f"date '{of}'"
        instant = datetime.combine(of, time.min, zone_named(star.fact["timezone"]))
        return f"timestamp '{instant.astimezone(UTC).replace(tzinfo=None)}'"  # every session is in UTC

    column, (start, end) = star.column(star.fact["time"]), window_of(period, day)
    return [*([f"{column} >= {midnight(start)}"] if start else []), f"{column} < {midnight(end)}"]
