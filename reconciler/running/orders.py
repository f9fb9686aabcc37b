"""From a task and a time to all that a thread needs to run it."""

from datetime import datetime
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from reconciler.catalog.workspace import Workspace
from reconciler.model.copying import Copy, WriteTable
from reconciler.model.exporting import Export
from reconciler.model.hashing import short_hash
from reconciler.model.keys import TABLE, place_in, schema_map_key
from reconciler.model.retained import StoredMarks
from reconciler.model.runs import Job
from reconciler.model.snapshot import facts_in
from reconciler.model.tables import TableName
from reconciler.model.work import Load, Publication, RunSql
from reconciler.running.addresses import Address, address_of
from reconciler.running.masking.key import MaskKey, masking_key
from reconciler.running.masking.messages import Discretion, discretion_for
from reconciler.running.masking.stored_marks import marks_to_store
from reconciler.running.periods import iso, period_name, period_of
from reconciler.running.pool import Pool
from reconciler.running.reruns import period_of_run
from reconciler.running.secrets import Secrets
from reconciler.running.tasks import Tasks
from reconciler.running.waiting import Slot

Trigger = Literal["manual", "backfill", "apply", "schedule"]


class Request(Struct, frozen=True):
    """Who wants some runs, and how."""

    trigger: Trigger = "manual"
    overrides: dict[str, str] = {}
    again: bool = False  # append even to a period that is loaded


class Order(Struct, frozen=True):
    job: Job
    trigger: Trigger
    period: str  # in words
    load: Load
    addresses: dict[str, Address]  # of the connections that it uses
    preparation: tuple[Publication, ...]
    secrets: Secrets
    discretion: Discretion = Discretion()
    mask_key: MaskKey | None = None  # for an export
    locks: Path = Path()  # the folder by which this clone's exports take turns


def period_for(tasks: Tasks, slot: Slot) -> datetime:
    return period_of(tasks.timing_or_manual(slot.id), slot.at)


def order_for(tasks: Tasks, slot: Slot, request: Request, outputs: dict[str, dict[str, str]], pool: Pool) -> Order:
    """Raises WorkFailed."""
    tasks = tasks.with_current_marks(slot.id, pool)
    job = tasks.job(slot.id, slot.at, request.overrides, outputs)
    timing = tasks.timing_or_manual(slot.id)
    period = period_name(timing, period_of(timing, slot.at))
    mode = _mode_of(job)
    name, first_id = None, (slot.id, *tasks.former_ids(slot.id))[-1]
    if mode == "append":
        values = f" with values {short_hash(job.params)}" if job.params and not timing.cron else ""
        name = f"{first_id}, {period}{values}"
    elif request.trigger == "schedule" and mode not in (None, "table", "view"):
        # A scheduler that is killed after the commit will ask again.
        name = f"{first_id}, scheduled for {iso(slot.at)}"
    load = Load(name, request.again, {key: output.sql for key, output in job.outputs.items() if output.sql})
    load = replace(load, marks=_marks_by_table(tasks, slot.id))
    if "partition" in _modes_of(job):
        # A run with other values from `--param` is no rerun of this period.
        overrides = sorted((name, value) for name, value in request.overrides.items() if name in job.params)
        load = replace(load, period=period_of_run(tasks.snapshot, slot.id, f"{first_id}, {period}, {overrides}"))
    uses_tables = any(key.startswith(TABLE) for key in facts_in(tasks.snapshot, slot.id).needs)
    names = [job.connection] if job.connection and (mode or uses_tables) else []
    names = job.work.connections() if isinstance(job.work, Copy) else names
    addresses = {each: address_of(tasks.snapshot, each, tasks.env) for each in names}
    preparation = tasks.preparation(slot.id, job, slot.at) if job.work else ()
    discretion = discretion_for(tasks.snapshot, slot.id)
    order = Order(job, request.trigger, period, load, addresses, preparation, tasks.secrets(slot.id, job), discretion)
    return _for_export(order, job.work, tasks.workspace) if isinstance(job.work, Export) else order


def _marks_by_table(tasks: Tasks, id: str) -> dict[TableName, StoredMarks]:
    """Return the marks to store, by each table's name in the job. In dev, `schema_map` has changed that name."""
    marks: dict[TableName, StoredMarks] = {}
    for key, stored in marks_to_store(tasks.snapshot, tasks.retained, id).items():
        connection, table = place_in(key)
        schemas = (tasks.env == "dev" and tasks.settings(schema_map_key(connection))) or {}
        table = table._replace(schema=schemas.get(table.schema, table.schema))
        other = marks.get(table, StoredMarks())  # of a table of that name on another Connection
        marks[table] = StoredMarks(stored.marks | other.marks, stored.tokens | other.tokens)
    return marks


def _for_export(order: Order, export: Export, workspace: Workspace) -> Order:
    target = order.addresses[export.target]
    addresses = order.addresses | {export.target: target._replace(settings={**target.settings, **export.properties})}
    locks = workspace.git.common_directory / "reconcile/exports"
    return replace(order, addresses=addresses, mask_key=masking_key(workspace), locks=locks)


def _mode_of(job: Job) -> str | None:
    """Of a copy, only an append needs to be told from a repeat."""
    if isinstance(job.work, Copy):
        return "append" if "append" in _modes_of(job) else None
    return next(iter(_modes_of(job)), None)


def _modes_of(job: Job) -> list[str]:
    writes = job.work.outputs if isinstance(job.work, Copy) else [job.work]
    return [each.mode for each in writes if isinstance(each, WriteTable | RunSql)]
