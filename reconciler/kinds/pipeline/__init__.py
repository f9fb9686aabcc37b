"""Pipeline: steps that carry rows from tables, queries and files to tables and files."""

from msgspec.structs import replace

from reconciler.kinds.common import tasks
from reconciler.kinds.common.facts_builder import FactsBuilder
from reconciler.kinds.common.owned_relations import ensure_tables, relation_of
from reconciler.kinds.pipeline.facts import outline, parse_pipeline, reject_columns, resolve, storage_of
from reconciler.kinds.pipeline.parser import PipelineParser
from reconciler.kinds.pipeline.spec import CHECKS, PipelineSpec
from reconciler.kinds.protocol import Kind, PublishContext, RunContext, Settings
from reconciler.model.objects import Object
from reconciler.model.transfers import PrepareCopy
from reconciler.model.work import Job, Publication
from reconciler.sql.dialects.portable_types import DIALECTS_WITH_TYPES


def _publish(obj: Object, settings: Settings, context: PublishContext) -> Publication:
    builder = FactsBuilder(obj, settings)
    parser = PipelineParser(builder, context.run_context())
    copy, _ = parse_pipeline(builder, parser)
    builder.raise_errors()
    relations, columns = [], []
    for target in (target for target in parser.targets() if not target.fills):
        is_rejects = target is parser.rejects
        spec = target.spec if is_rejects else {"privileges": parser.spec["privileges"], **target.spec}
        relation = relation_of(spec, target.placement, target.located, storage_of(target))
        relations.append(replace(relation, role="rejects" if is_rejects else ""))
        with builder.checking(
            "rejects", f"keep the rejects in one of {', '.join(DIALECTS_WITH_TYPES)}", "missing-engine"
        ):
            columns.append(reject_columns(target.placement.dialect) if is_rejects else ())
    builder.raise_errors()
    owned = (replace(work, columns=own) for work, own in zip(ensure_tables(relations, context), columns, strict=True))
    return Publication(work=(PrepareCopy(copy, tuple(owned)),), owned=tuple(relations))


def _run(obj: Object, settings: Settings, context: RunContext) -> Job:
    builder = FactsBuilder(obj, settings)
    parser = PipelineParser(builder, context)
    if skip := tasks.reason_to_skip(builder, parser.values):
        return tasks.job_of(builder, parser.placement, parser.values, None, skip=skip)
    copy, queries = parse_pipeline(builder, parser)
    return tasks.job_of(builder, parser.placement, parser.values, copy, output_sql=queries)


KIND = Kind(
    PipelineSpec,
    rank=2,
    outline=outline,
    checks=CHECKS,
    resolve=resolve,
    publish=_publish,
    timing=tasks.timing,
    run=_run,
    executor="reconciler.running.executors.transfer:execute_pipeline",
)
