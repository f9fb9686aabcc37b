"""Metric. A derived or a composite one has a table. The other two only describe columns."""

from collections.abc import Callable
from functools import partial

from reconciler.kinds.common import tasks
from reconciler.kinds.common.dimensional_models import METRICS
from reconciler.kinds.common.facts_builder import FactsBuilder
from reconciler.kinds.common.owned_relations import stored_names
from reconciler.kinds.common.placement import PLAN_CONTEXT, placement_of
from reconciler.kinds.common.query_kind import CompileContext, CompiledQuery, query_kind
from reconciler.kinds.common.rendering import SqlRenderer
from reconciler.kinds.common.sql_resolution import SqlDetail, resolve
from reconciler.kinds.metric.composite import compile_composite
from reconciler.kinds.metric.derived import compile_derived
from reconciler.kinds.metric.spec import TYPE_CHECK, MetricSpec
from reconciler.kinds.metric.star_schema import StarSchema, formula_of
from reconciler.kinds.protocol import Kind, Outline, Settings
from reconciler.model.facts import Provision, metric_key
from reconciler.model.objects import Object
from reconciler.model.specs import spec_of
from reconciler.sql.names import quote_name, quote_table
from reconciler.sql.outline import outline_sql

_RANK = 5


def _atomic(context: CompileContext) -> CompiledQuery:
    spec = spec_of(context.builder.obj, MetricSpec)
    _provide(context, fact=spec["fact"], expression=spec["expression"])
    formula = formula_of(context, spec["expression"], "expression")
    star = StarSchema.around(context, spec["fact"], "fact")
    value = formula and star and star.aggregate(formula, "expression")
    return star.query([value])._replace(covers=("expression",)) if star and value else CompiledQuery(None)


def _registered(context: CompileContext) -> CompiledQuery:
    _provide(context)
    spec, placement = spec_of(context.builder.obj, MetricSpec), context.placement
    table, (column,) = context.renderer.table(spec["table"], "table"), stored_names([spec["column"]], placement)
    text = table and f"select {quote_name(column, placement.dialect)} from {quote_table(table, placement.dialect)}"
    return CompiledQuery(text, "table", origins=((column, "column"),))


def _provide(context: CompileContext, **more: str) -> None:
    builder = context.builder
    value = {"what": METRICS[builder.spec["type"]], "connection": context.placement.connection, **more}
    builder.provides[metric_key(builder.obj.id)] = Provision(value=value)


def _outline(compiler: Callable[[CompileContext], CompiledQuery], obj: Object, settings: Settings) -> Outline:
    """Outline a metric that has no table. Its query is never run, and only says which columns the metric needs."""
    builder = FactsBuilder(obj, settings)
    builder.traits["tests"] = True  # it takes none, so it cannot miss them
    placement = placement_of(builder, "read")
    renderer = SqlRenderer(builder, placement, PLAN_CONTEXT)
    query = compiler(CompileContext(builder, placement, renderer, None, renderer.with_values))
    sql = outline_sql(query.text or "select 1", placement.dialect, placement.default_schema)
    for table in sql.reads:
        tasks.link_read(builder, placement, table, query.field)
    facts = builder.facts(dict.fromkeys(query.covers, sql.fingerprint))
    return Outline(
        facts, SqlDetail(placement.connection, None, sql, query.field, (), (), (), query.origins, query.type_rules)
    )


_DERIVED = query_kind(compile_derived, MetricSpec, (TYPE_CHECK,), "metric", _RANK + 1)
KIND = _DERIVED._replace(
    by_type={
        "atomic": Kind(MetricSpec, _RANK, partial(_outline, _atomic), resolve=resolve),
        "registered": Kind(MetricSpec, _RANK, partial(_outline, _registered), resolve=resolve),
        "derived": _DERIVED,
        "composite": query_kind(compile_composite, MetricSpec, (), "metric", _RANK + 2),
    }
)
