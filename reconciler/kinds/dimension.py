"""Dimension: chosen columns of a table or a query, with a key that each run checks."""

from reconciler.kinds.common import dimensional_models
from reconciler.kinds.common.owned_relations import stored_names
from reconciler.kinds.common.query_kind import CompileContext, CompiledQuery, query_kind
from reconciler.model.specs import spec_of


def _compile(context: CompileContext) -> CompiledQuery:
    spec = spec_of(context.builder.obj, dimensional_models.ModelSpec)
    dimensional_models.provide_model(
        context, dimensional_models.DIMENSION, key=list(stored_names(spec["key"], context.placement))
    )
    return dimensional_models.model_query(
        context,
        [*dimensional_models.listed_columns(spec, "key"), *dimensional_models.listed_columns(spec, "attributes")],
    )


KIND = query_kind(_compile, dimensional_models.ModelSpec, (dimensional_models.SOURCE_CHECK,), "model", rank=3)
