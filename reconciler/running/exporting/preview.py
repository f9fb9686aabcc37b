"""What an export would write now. It reads the sources, and writes nothing."""

from datetime import datetime
from functools import partial
from itertools import islice

import pyarrow as pa

from reconciler.engines.protocol import Engine
from reconciler.language.cron import parse_cron
from reconciler.language.zones import zone_named
from reconciler.model.copying import Write, WriteTable
from reconciler.model.errors import CannotRun, Refused
from reconciler.model.exporting import Entity, EntityPreview, Export, Partition, Preview
from reconciler.model.snapshot import facts_in
from reconciler.model.stores import STORE_TYPES
from reconciler.model.work import WorkFailed
from reconciler.running.addresses import address_of
from reconciler.running.copying.ends import Ends
from reconciler.running.exporting.selection import Selection
from reconciler.running.masking.key import MaskKey, masking_key
from reconciler.running.masking.messages import discretion_for
from reconciler.running.masking.rules import as_text
from reconciler.running.periods import now, times_after
from reconciler.running.pool import Pool
from reconciler.running.tasks import Tasks
from reconciler.running.watch import Watch
from reconciler.views.previews import BY_HAND

DEFAULT_ROWS = 5
_NEXT_TIMES = 3


def preview_export(
    tasks: Tasks, id: str, at: datetime | None = None, rows: int = DEFAULT_ROWS, overrides: dict[str, str] | None = None
) -> Preview:
    """`tasks` are the live ones, or the working tree's on dev. No masked value is in the answer, or in a refusal."""
    workspace, facts, at = tasks.workspace, facts_in(tasks.snapshot, id), at or now()
    if facts.kind != "Export":
        raise CannotRun(f"{id} is {f'a {facts.kind}, ' if facts.kind else ''}not an Export", "name an Export")
    watch = Watch()
    pool = Pool(workspace.root, watch, workspace.tell)
    try:
        tasks = tasks.with_current_marks(id, pool)
        job, timing = tasks.job(id, at, overrides or {}, {}), tasks.timing_or_manual(id)
        if not isinstance(export := job.work, Export):
            raise Refused(f"{id} would be skipped: {job.skip}", "preview it at another time, or with other values")
        addresses = {name: address_of(tasks.snapshot, name, tasks.env) for name in export.connections()}
        sources = {entity.connection: addresses[entity.connection] for entity in export.entities}

        key = masking_key(workspace)

        def look(engines: dict[str, Engine]) -> tuple[str, tuple[EntityPreview, ...]]:
            with Ends(engines.__getitem__, addresses, workspace.root) as ends, watch.over(ends.cancel, None):
                is_store = addresses[export.target].type in STORE_TYPES
                location = ends.store(export.target).location(export.path) if is_store else ""
                shown = partial(_entity, ends, key, rows)
                return location or f"{export.target}: {export.path}", tuple(map(shown, export.entities, export.outputs))

        location, entities = watch.wait_for(lambda: pool.use_all(sources, look, None))
    except WorkFailed as failure:
        raise Refused(tasks.secrets().hidden_in(discretion_for(tasks.snapshot, id).message_of(failure))) from None
    finally:
        pool.rest()
    words = "once, when it is published" if facts.runs == "once" else BY_HAND
    words = parse_cron(timing.cron).in_words() if timing.cron else words
    zone = zone_named(timing.timezone)
    times = tuple(time.astimezone(zone) for time in islice(times_after(timing, at), _NEXT_TIMES)) if timing.cron else ()
    return Preview(id, tasks.env, location, words, timing.cron, timing.timezone, times, entities)


def _entity(ends: Ends, key: MaskKey, rows: int, entity: Entity, output: Write) -> EntityPreview:
    selection = Selection(entity, ends, key)
    parts = selection.parts()
    count = selection.count() if parts is None else sum(part.rows for part in parts)
    with selection.reading(limit=rows) as reader:
        sample = tuple(row for batch in reader for row in _texts(batch))
    return EntityPreview(
        entity,
        str(output.table) if isinstance(output, WriteTable) else ends.store(output.connection).location(output.path),
        count,
        tuple(Partition(part.load, part.rows) for part in parts or ()),
        selection.masks,
        tuple(column.name for column in selection.columns),
        sample,
    )


def _texts(batch: pa.RecordBatch) -> list[tuple[str | None, ...]]:
    return list(zip(*(as_text(column).to_pylist() for column in batch.columns), strict=True))
