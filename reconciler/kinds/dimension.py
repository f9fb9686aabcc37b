"""Dimension: chosen columns of a table or a query, with a key that each run checks."""

from reconciler.kinds.common.dimensional_models import (
    DIMENSION,
    SOURCE_CHECK,
    ModelSpec,
    listed_columns,
    model_query,
    provide_model,
)
from reconciler.kinds.common.owned_relations import stored_names
from reconciler.kinds.common.query_kind import CompileContext, CompiledQuery, query_kind
from reconciler.model.specs import spec_of


def _compile(context: CompileContext) -> CompiledQuery:
    spec = spec_of(context.builder.obj, ModelSpec)
    provide_model(context, DIMENSION, key=list(stored_names(spec["key"], context.placement)))
    return model_query(context, [*listed_columns(spec, "key"), *listed_columns(spec, "attributes")])


KIND = query_kind(_compile, ModelSpec, (SOURCE_CHECK,), "model", rank=3)
