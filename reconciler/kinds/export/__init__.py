"""Export: a Dataset's tables, masked, as files in a store or as tables in a database."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from reconciler.expressions.parameters import PLACEHOLDER
from reconciler.kinds.common import tasks
from reconciler.kinds.common.checks import PARAMS_CHECK
from reconciler.kinds.common.facts_builder import FactsBuilder
from reconciler.kinds.common.owned_relations import ensure_tables, relation_of
from reconciler.kinds.common.placement import timing_of
from reconciler.kinds.export.facts import ResolvedEntity, outline, resolve
from reconciler.kinds.export.parser import ExportParser, ExportSpec, export_builder
from reconciler.kinds.protocol import Kind, PublishContext, RunContext, Settings
from reconciler.model.facts import entities_key, table_key
from reconciler.model.masks import Retained, mask_for
from reconciler.model.objects import Object
from reconciler.model.operations import WorkFailed
from reconciler.model.specs import spec_of
from reconciler.model.tables import ColumnSpec
from reconciler.model.transfers import Derive, Entity, Export, PipelineStep, PrepareCopy, ReadQuery, Select
from reconciler.model.work import Job, Publication
from reconciler.sql.dialects import EMBEDDED_DIALECT
from reconciler.sql.dialects.portable_types import DIALECTS_WITH_TYPES, translate_type


def _work(builder: FactsBuilder, parser: ExportParser, settings: Settings) -> Export:
    """Return an Export's work. Its masks are those of the tables as they are now, whenever it was published."""
    obj, spec, routes = builder.obj, spec_of(builder.obj, ExportSpec), parser.routes()
    builder.raise_errors()
    resolved = msgspec.json.decode(settings(entities_key(obj.id)) or "{}", type=dict[str, ResolvedEntity])
    entities = []
    for route in routes:
        if (known := resolved.get(route.entity.name)) is None:
            raise WorkFailed("untraced-mask", f"The masks of {route.entity.table} are not known.", "conditions")
        builder.faults += known.refusals
        override = spec.get("mask_override", "")
        masks = {name: mask_for(marks, settings, override) for name, marks in known.marks.items()}
        cleared = parser.context.retained.get(
            table_key(route.entity.connection, route.entity.table), Retained()
        ).cleared
        entities.append(replace(route.entity, level=known.level, columns=known.columns, masks=masks, cleared=cleared))
    builder.raise_errors()
    return Export(
        steps={name: step for entity in entities for name, step in _shaping(entity)},
        outputs=tuple(route.output for route in routes),
        id=obj.id,
        entities=tuple(entities),
        target=parser.target,
        path=parser.path,
        properties={key: str(value) for key, value in spec["properties"].items() if parser.store},
        path_pattern=tuple(PLACEHOLDER.sub("*", parser.folder).split("/")),
        mask_key_id=spec.get("mask_key_id", ""),
        checks_key=parser.context.environment.is_production,
    )


def _shaping(entity: Entity) -> Iterator[tuple[str, PipelineStep]]:
    last = f"{entity.name} table"
    yield last, ReadQuery(entity.connection, f"SELECT * FROM (\n{entity.query}\n) AS e LIMIT 0", str(entity.table))
    if entity.columns:
        yield f"{entity.name} columns", Select((last,), entity.columns)
        last = f"{entity.name} columns"
    yield entity.name, Derive((last,), dict.fromkeys(_made_text(entity), "''"))


def _made_text(entity: Entity) -> list[str]:
    spelled = {name.lower(): name for name in entity.columns}
    return [spelled.get(name, name) for name, mask in entity.masks.items() if mask.gives_text]


def _publish(obj: Object, settings: Settings, context: PublishContext) -> Publication:
    builder = export_builder(obj, settings)
    parser = ExportParser(builder, context.run_context())
    work, placement = _work(builder, parser, settings), parser.database
    if placement is None:
        return Publication(work=(PrepareCopy(work),))
    # Another entity's table is no earlier version of this one's.
    relations = [
        replace(relation_of(obj.spec, placement, table, "rebuilt"), role=entity.name)
        for entity, (_, table) in zip(work.entities, work.tables(), strict=True)
    ]
    with builder.checking("target", f"export to one of {', '.join(DIALECTS_WITH_TYPES)}", "missing-engine"):
        text = translate_type("TEXT", EMBEDDED_DIALECT, placement.dialect)
    builder.raise_errors()
    owned = (
        replace(ensure, columns=tuple(ColumnSpec(name, text) for name in _made_text(entity)))
        for ensure, entity in zip(ensure_tables(relations, context), work.entities, strict=True)
    )
    return Publication(work=(PrepareCopy(work, tuple(owned)),), owned=tuple(relations))


def _run(obj: Object, settings: Settings, context: RunContext) -> Job:
    builder = export_builder(obj, settings)
    parser = ExportParser(builder, context)
    skip = tasks.reason_to_skip(builder, parser.values)
    work = None if skip else _work(builder, parser, settings)
    return tasks.job_of(builder, parser.placement, parser.values, work, skip=skip)


KIND = Kind(
    ExportSpec,
    rank=3,
    outline=outline,
    checks=(PARAMS_CHECK,),
    resolve=resolve,
    publish=_publish,
    run=_run,
    timing=lambda obj, settings: timing_of(export_builder(obj, settings)),
    executor="reconciler.running.executors.transfer:execute_export",
    file_store=lambda obj: spec_of(obj, ExportSpec)["target"],
    has_preview=True,
)
