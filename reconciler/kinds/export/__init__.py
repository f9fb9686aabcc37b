"""Export: a Dataset's tables, masked, as files in a store or as tables in a database."""

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from reconciler.expressions.parameters import PLACEHOLDER
from reconciler.kinds.common import tasks
from reconciler.kinds.common.checks import PARAMS_CHECK, SCHEDULE_CHECK
from reconciler.kinds.common.facts_builder import PLAN_CONTEXT, FactsBuilder, merged_dependency, timing_of
from reconciler.kinds.common.owned_relations import ensure_tables, provide_table, relation_of
from reconciler.kinds.export.parser import EntityRoute, ExportParser, ExportSpec, export_builder
from reconciler.kinds.protocol import Kind, Outline, PublishContext, RunContext, Settings, Upstream
from reconciler.model import facts as keys
from reconciler.model.diagnostics import Fault
from reconciler.model.facts import Column, Dependency, Facts, Marks, Provision, entities_key, table_key
from reconciler.model.mask_propagation import all_marks, marked_columns
from reconciler.model.masks import Retained, mask_for
from reconciler.model.objects import Object, short_hash
from reconciler.model.operations import WorkFailed
from reconciler.model.specs import spec_of
from reconciler.model.tables import ColumnSpec
from reconciler.model.transfers import Derive, Entity, Export, Level, PipelineStep, PrepareCopy, ReadQuery, Select
from reconciler.model.work import Job, Publication
from reconciler.sql.dialects import EMBEDDED_DIALECT
from reconciler.sql.dialects.portable_types import DIALECTS_WITH_TYPES, translate_type


class ResolvedEntity(Struct, frozen=True):
    """What the repo knows of an entity's table. Publishing and running read it back from the facts."""

    level: Level
    columns: tuple[str, ...]
    marks: dict[str, Marks]
    refusals: tuple[Fault, ...]


class _Detail(NamedTuple):
    id: str
    routes: list[EntityRoute]
    override: tuple[str, object] | None  # the rule and its definition


def outline(obj: Object, settings: Settings) -> Outline:
    builder, spec = export_builder(obj, settings), spec_of(obj, ExportSpec)
    parser = ExportParser(builder, PLAN_CONTEXT)
    routes = parser.routes()
    for route in routes:
        if parser.database:
            provide_table(builder, parser.database, parser.tables[route.result], "rebuilt")
        else:
            builder.provides[route.result] = Provision(owns=True, storage="rebuilt", dialect=route.placement.dialect)
        if any(keys.without_catalog(each.source) == keys.without_catalog(route.result) for each in routes):
            message = f"{obj.id} would write over {keys.name_in(route.result)}, which it reads"
            fix = "set `path` to another schema, or a `table_prefix` under `properties`"
            builder.faults.append(Fault("duplicate-table", message, fix, field="path"))
    if parser.store:
        _claim_folder(builder, parser)
    running = tasks.outline_task(builder, parser.placement, parser.values, "integration")
    running |= {} if "schedule" in spec else {"runs": "once"}
    builder.provides[keys.entities_key(obj.id)] = Provision(value="{}")
    rule = spec.get("mask_override")
    override = (rule, builder.setting(keys.mask_key(rule))) if rule else None
    if override:
        builder.provides[keys.UNMASKING] = Provision(value=True)
    ends = [(route.entity, route.output, route.placement.address) for route in routes]
    rendered = short_hash(msgspec.to_builtins(ends), parser.connection, override, parser.placement.schedule)
    facts = builder.facts({"schedule": spec.get("schedule")}, rendered=rendered, replaces=True, **running)
    return Outline(facts, _Detail(obj.id, routes, override))


def _claim_folder(builder: FactsBuilder, parser: ExportParser) -> None:
    builder.provides[keys.folder_key(parser.target, parser.folder)] = Provision(value=builder.obj.id, owns=True)
    for outer in accumulate(parser.folder.split("/")[:-1], "{}/{}".format):
        if other := builder.setting(keys.folder_key(parser.target, outer)):
            message = f"{builder.obj.id} writes within {outer}, all of which each run of {other} replaces"
            builder.faults.append(Fault("duplicate-target", message, "give each a folder of its own", field="path"))


def resolve(outline: Outline, upstream: Upstream) -> Facts:
    facts, detail = outline.facts, outline.detail
    provides, needs, faults = dict(facts.provides), dict(facts.needs), list(facts.faults)
    resolved = {}
    for route in detail.routes:
        entity = route.entity
        table = upstream(route.source) or upstream(keys.without_catalog(route.source))
        known = resolved[entity.name] = _resolved(detail.id, route, table)
        faults += [*known.refusals, *_copy_warning(detail.id, route, known.level)]
        deciding = (entity.load_column,) if entity.load_column else ()
        needs[route.source] = merged_dependency(
            needs[route.source], Dependency("fine", columns=deciding, row_columns=deciding, star=True)
        )
        provides[route.result] = replace(
            provides[route.result],
            columns=tuple(_exported(c, route, known, detail.override) for c in (table and table.columns) or ()),
            open=not known.columns,
            is_delivery=True,
            mask_override=detail.override[0] if detail.override else "",
            inputs=tuple((route.source, name) for name in ("", *deciding)),
            rows=short_hash(entity.query, entity.base, entity.load_column, entity.loads, entity.probability),
        )
    provides[keys.entities_key(detail.id)] = Provision(value=msgspec.json.encode(resolved).decode())
    shapes = [provides[route.result].columns for route in detail.routes]
    rules = [{name: _rules(marks) for name, marks in known.marks.items()} for known in resolved.values()]
    rendered = short_hash(facts.rendered, shapes, rules)
    return replace(facts, provides=provides, needs=needs, faults=tuple(faults), rendered=rendered)


def _rules(marks: Marks) -> list[tuple[str, str]]:
    return sorted({(mark.rule, mark.version) for mark in marks})


def _exported(column: Column, route: EntityRoute, known: ResolvedEntity, override: object) -> Column:
    """Return a column as it is delivered. A mask may change its type."""
    marks = known.marks.get(column.name.lower())
    logic = short_hash(override or _rules(marks)) if marks else ""
    is_same = not marks and route.placement.connection == route.output.connection
    return Column(column.name, column.type if is_same else None, logic, ((route.source, column.name),), is_copy=True)


def _resolved(id: str, route: EntityRoute, table: Provision | None) -> ResolvedEntity:
    level: Level = "managed"
    if table is None or not table.dialect:
        level = "addressed"
    elif table.owns and table.storage == "elsewhere":
        level = "registered"
    columns = tuple(table.types()) if table and table.owns and not table.open else ()
    listed = {name.lower() for name in columns}
    marks = {name: own for name, own in marked_columns(table or Provision()).items() if name in listed or not listed}
    return ResolvedEntity(level, columns, marks, tuple(_refusals(id, route, level, table or Provision())))


def _refusals(id: str, route: EntityRoute, level: Level, table: Provision) -> Iterator[Fault]:
    entity, marks = route.entity, all_marks(table)
    if level != "managed" and entity.loads not in ("latest", "sample"):
        message = f"{id}: the repo does not make {entity.table}, so {entity.name} is {level} and has no older loads"
        fix = "set its `loads` to latest or sample, or copy it into a table of the repo with a Pipeline"
        yield Fault("invalid-definition", message, fix, field=route.field)
    if isinstance(entity.loads, tuple) and entity.load_column.lower() in marked_columns(table):
        message = f"{id} lists values of {entity.table}.{entity.load_column}, which is masked"
        yield Fault("masked-value", message, "set `loads` to all, latest or sample", field=route.field)
    for culprit in sorted({mark.hidden_by for mark in marks if mark.hidden_by}):
        origins = ", ".join(sorted({mark.origin for mark in marks if mark.hidden_by == culprit}))
        message = f"the masked {origins} may reach {entity.table} through {culprit}, whose columns cannot be traced"
        fix = (
            f"if {culprit} has the warning `unparsed-sql`, correct its SQL; or else name the columns in it, list all "
            f"its `reads`, or set `mask` on each column of {entity.table}"
        )
        yield Fault("untraced-mask", f"{id}: {message}", fix, field="dataset")


def _copy_warning(id: str, route: EntityRoute, level: Level) -> Iterator[Fault]:
    entity = route.entity
    if level == "addressed" or (level == "registered" and entity.loads == "latest"):
        message = f"{id}: {entity.name} is {level}, so the first run will copy {entity.table} from its source"
        fix = "make sure that the source can take the load, or bring the table in with a Pipeline"
        yield Fault("unmanaged-entity", message, fix, "warning", "dataset")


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
    checks=(PARAMS_CHECK, SCHEDULE_CHECK),
    resolve=resolve,
    publish=_publish,
    run=_run,
    timing=lambda obj, settings: timing_of(export_builder(obj, settings)),
    executor="reconciler.running.executors.transfer:execute_export",
    file_store=lambda obj: spec_of(obj, ExportSpec)["target"],
    has_preview=True,
)
