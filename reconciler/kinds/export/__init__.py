"""Export: a Dataset's tables, masked, as files in a store or as tables in a database."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from reconciler.kinds.common import tasks
from reconciler.kinds.common.draft import Draft
from reconciler.kinds.common.holdings import ensure_all, relation_of
from reconciler.kinds.common.scheduling import timing_of
from reconciler.kinds.export.facts import Resolved, outline, resolve
from reconciler.kinds.export.reading import Reading, draft_of
from reconciler.kinds.protocol import Handover, Kind, Settings
from reconciler.language.parameters import PLACEHOLDER
from reconciler.language.sql.portable import carried_type
from reconciler.model.copying import Derive, PrepareCopy, ReadQuery, Select, Step
from reconciler.model.exporting import Entity, Export
from reconciler.model.keys import entities_key
from reconciler.model.masks import mask_for
from reconciler.model.objects import Object
from reconciler.model.runs import Job, Occasion
from reconciler.model.tables import ColumnSpec
from reconciler.model.work import Publication, WorkFailed


def _work(draft: Draft, reading: Reading, settings: Settings) -> Export:
    """Its masks are those of the tables' versions in `settings`, whenever it was published itself."""
    obj, routes = draft.obj, reading.routes()
    draft.refuse_if_faulty()
    resolved = msgspec.json.decode(settings(entities_key(obj.id)) or "{}", type=dict[str, Resolved])
    entities = []
    for route in routes:
        if (known := resolved.get(route.entity.name)) is None:
            raise WorkFailed("untraced-mask", f"The masks of {route.entity.table} are not known.", "conditions")
        draft.faults += known.refusals
        override = obj.spec.get("mask_override", "")
        masks = {name: mask_for(marks, settings, override) for name, marks in known.marks.items()}
        entities.append(replace(route.entity, level=known.level, columns=known.columns, masks=masks))
    draft.refuse_if_faulty()
    return Export(
        steps={name: step for entity in entities for name, step in _shaping(entity)},
        outputs=tuple(route.output for route in routes),
        id=obj.id,
        entities=tuple(entities),
        target=reading.target,
        path=reading.path,
        properties={key: str(value) for key, value in obj.spec["properties"].items() if reading.store},
        path_pattern=tuple(PLACEHOLDER.sub("*", reading.folder).split("/")),
        mask_key_id=obj.spec.get("mask_key_id", ""),
        checks_key=reading.occasion.env == "prod",
    )


def _shaping(entity: Entity) -> Iterator[tuple[str, Step]]:
    last = f"{entity.name} table"
    yield last, ReadQuery(entity.connection, f"SELECT * FROM (\n{entity.query}\n) AS e LIMIT 0", str(entity.table))
    if entity.columns:
        yield f"{entity.name} columns", Select((last,), entity.columns)
        last = f"{entity.name} columns"
    yield entity.name, Derive((last,), dict.fromkeys(_made_text(entity), "''"))


def _made_text(entity: Entity) -> list[str]:
    spelled = {name.lower(): name for name in entity.columns}
    return [spelled.get(name, name) for name, mask in entity.masks.items() if mask.gives_text]


def _publish(obj: Object, settings: Settings, handover: Handover) -> Publication:
    draft = draft_of(obj, settings)
    reading = Reading(draft, handover.occasion())
    work, place = _work(draft, reading, settings), reading.database
    if place is None:
        return Publication(copy=PrepareCopy(work))
    # Another entity's table is no earlier version of this one's.
    relations = [
        replace(relation_of(obj.spec, place, table, "rebuilt"), role=entity.name)
        for entity, (_, table) in zip(work.entities, work.tables(), strict=True)
    ]
    with draft.checking("target", "export to DuckDB, PostgreSQL or MySQL", "missing-engine"):
        text = carried_type("TEXT", "duckdb", place.dialect)
    draft.refuse_if_faulty()
    owned = (
        replace(ensure, columns=tuple(ColumnSpec(name, text) for name in _made_text(entity)))
        for ensure, entity in zip(ensure_all(relations, handover), work.entities, strict=True)
    )
    return Publication(holds=tuple(relations), copy=PrepareCopy(work, tuple(owned)))


def _run(obj: Object, settings: Settings, occasion: Occasion) -> Job:
    draft = draft_of(obj, settings)
    reading = Reading(draft, occasion)
    skip = tasks.reason_to_skip(draft, reading.values)
    work = None if skip else _work(draft, reading, settings)
    return tasks.job_of(draft, reading.place, reading.values, work, skip=skip)


KIND = Kind(
    rank=3,
    outline=outline,
    resolve=resolve,
    publish=_publish,
    run=_run,
    timing=lambda obj, settings: timing_of(draft_of(obj, settings)),
)
