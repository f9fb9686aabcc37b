"""A SqlTask in `mode: continuous`: one job on a cluster, from meta tables into another."""

import re
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

from msgspec import convert
from msgspec.structs import replace

from reconciler.environments import Environment
from reconciler.expressions.periods import parse_duration
from reconciler.kinds.common.checks import Data
from reconciler.kinds.common.compiled_task import Compiler, compile_task
from reconciler.kinds.common.engine_limits import ENGINE_LIMIT
from reconciler.kinds.common.facts_builder import PLAN_CONTEXT, FactsBuilder, placement_of
from reconciler.kinds.common.job_state import state_shape
from reconciler.kinds.common.masking import unseen_marks
from reconciler.kinds.common.owned_relations import meaningful_notes, stored_names
from reconciler.kinds.common.parameters import ParameterValues
from reconciler.kinds.common.query_kind import link_filters, link_tables, query_faults
from reconciler.kinds.common.rendering import SqlRenderer
from reconciler.kinds.common.sql_resolution import SqlDetail, resolve
from reconciler.kinds.protocol import Kind, Outline, PublishContext, RunContext, Settings, Upstream
from reconciler.model.continuous import ClusterJob, ConnectorOptions, ContinuousFacts, DeployJob, MetaTable, RetireJob
from reconciler.model.diagnostics import DefinitionCheck, Fault, Violation
from reconciler.model.facts import Column, Dependency, Facts, Provision, connection_key, meta_table_key, table_key
from reconciler.model.objects import Object, short_hash
from reconciler.model.operations import RunBatch, WorkFailed
from reconciler.model.tables import TableName
from reconciler.model.work import Job, Publication, Timing
from reconciler.sql.dialects.connectors import holds_files_of, is_folder, replaces_rows, why_bounded
from reconciler.sql.dialects.rules import rules_of
from reconciler.sql.dialects.types import columns_in
from reconciler.sql.outline import outline_sql
from reconciler.sql.stateful import hints_in, words_of

_OWN_KEYS = ("state", "parallelism", "state_ttl", "reset_state")
_OF_RUNS = ("schedule", "depends_on", "when", "outputs", "before", "after", "tests", "unit_tests", "on_publish")
_OF_A_STORED_TABLE = ("restate", "allow_data_loss", "writes", "indexes", "physical", "privileges")
_UNNAMED = re.compile(r"_col\d+")  # what lineage calls an output that the SQL does not name
_LATER = replace(PLAN_CONTEXT, at=PLAN_CONTEXT.at + timedelta(days=500, hours=1, minutes=1, seconds=1))


class _Reading:
    """One continuous task's definition, read. Its SQL and its live options hold no date, so any time will do."""

    def __init__(self, compiler: Compiler, obj: Object, settings: Settings, context: RunContext = PLAN_CONTEXT) -> None:
        self.builder = builder = FactsBuilder(obj, settings)
        self.placement = placement = placement_of(builder, "write", is_for_jobs=True)
        self.renderer = SqlRenderer(builder, placement, context)
        self.task = task = compile_task(compiler, builder, placement, self.renderer)
        self.cluster: dict[str, Any] = (builder.setting(connection_key(placement.connection)) or {}).get("jobs", {})
        self.job: ClusterJob | None = None
        if not rules_of(placement.dialect).runs_jobs:
            if placement.address:
                problem = f"`mode: continuous` needs a cluster, and {placement.connection} is {placement.dialect}"
                fix = "name a Connection to a Flink cluster or, on a database, use `schedule: {lag: 10s}`"
                builder.error(problem, fix, "mode", ENGINE_LIMIT)
            return
        # A row filter may read further tables.
        reads = {*outline_sql(task.body.text, placement.dialect, placement.default_schema).reads, *task.declared_reads}
        sources = [self._meta_table(table, task.body.field) for table in sorted(reads)]
        sink = task.target and self._meta_table(task.target, "target")
        if sink and all(sources) and task.query.text is not None:
            self.job = self._job(tuple(filter(None, sources)), sink)

    def _meta_table(self, table: TableName, field: str) -> MetaTable | None:
        message = f"{self.builder.obj.id} uses {table}, which is no meta table of {self.placement.connection}"
        fix = "check the name and its letter case, or declare it as a Table with the connector's `options`"
        unmet = Fault("unknown-reference", message, fix, field=field, near=table.name)
        key = meta_table_key(self.placement.connection, table)
        if not (value := self.builder.required_setting(key, Dependency(field=field), unmet)):
            return None
        meta = convert(value, MetaTable)
        options = self.with_values(meta.options, PLAN_CONTEXT)
        if options != self.with_values(meta.options, _LATER):
            problem = f"the `options` of {table} hold a date, and a job that never ends has no business date"
            self.builder.error(problem, "use dates only under `batch`", field, "parameter")
        return replace(meta, options=options)

    def with_values(self, options: ConnectorOptions, context: RunContext) -> ConnectorOptions:
        """Put Variables and dates into options. The task's own parameters could point them at someone else's rows."""
        values = ParameterValues(self.builder, self.placement.timezone, context, with_own=False)
        rendered = {key: values.put_into(value, "target") for key, value in options.values.items()}
        for name in sorted(values.secret):
            problem = f"a table's options use ${{{name}}}, which is a secret"
            self.builder.error(problem, "write the option's whole value as {env: NAME}", "target", "parameter")
        return replace(options, values=rendered)

    def _job(self, sources: tuple[MetaTable, ...], sink: MetaTable) -> ClusterJob:
        spec, placement, ttl = self.builder.spec, self.placement, 0.0
        with self.builder.checking("state_ttl"):
            ttl = parse_duration(str(spec["state_ttl"])) if "state_ttl" in spec else 0
        job = ClusterJob(
            self.builder.obj.id,
            placement.connection,
            self.task.body.text,
            sources,
            sink,
            placement.default_schema,
            placement.timezone,
            spec.get("parallelism", 1),
            ttl,
        )
        live = [replace(table, batch=None) for table in (*sources, sink)]
        words = words_of(job.query, placement.dialect)
        setup = job.default_schema, job.timezone, job.parallelism, ttl, self.cluster.get("setup")
        return replace(
            job,
            is_paused=spec.get("state") == "paused",
            state=state_shape(job, placement.dialect, self.cluster),
            digest=short_hash(job.id, words, live, setup),
            settings=self.cluster.get("settings", {}),
        )

    def checked_job(self) -> ClusterJob:
        self.builder.raise_errors()
        if self.job is None:
            raise WorkFailed("unknown-reference", f"{self.builder.obj.id} has no cluster to run on.", "conditions")
        return self.job


def _report_what_no_job_takes(reading: _Reading, later: _Reading) -> None:
    builder, task, values = reading.builder, reading.task, reading.renderer.values
    field, job = task.body.field, reading.job
    for name in sorted(values.secret):
        problem = f"${{{name}}} is a secret, and the cluster shows a job's SQL to everyone"
        builder.error(problem, "secrets go in a meta table's `options`, as {env: NAME}", field, "parameter")
    if task.body.text != later.task.body.text or task.query.has_both_loads:
        problem = "its SQL depends on a run's date or on `is_incremental()`, and a continuous task has no runs"
        builder.error(problem, "take times from the rows; a mirror table's `batch` may use dates", field, "parameter")
    if any(each.get("type") == "upstream" for each in builder.spec["params"].values()):
        builder.error("it has no runs, so it takes no other task's output", "use a Variable", "params", "parameter")
    if any(re.search(r"\boptions\W*\(", hint, re.IGNORECASE) for hint in hints_in(task.body.text, task.sql.dialect)):
        problem = "its OPTIONS hint could point a table at other rows than its grants and masks cover"
        builder.error(problem, "set the option in the Table", field, "permission")
    if job and any(source.table == job.sink.table for source in job.sources):
        builder.error(f"it reads {job.sink.table}, its own target", "write to another table", field, "cycle")
    if job and job.sources and all(reasons := [why_bounded(source.options) for source in job.sources]):
        problem = f"its job would end, since all that it reads does: {job.sources[0].table} ends, as {reasons[0]}"
        builder.error(problem, "read at least one table that goes on", field)


def _outline(compiler: Compiler, obj: Object, settings: Settings) -> Outline:
    reading = _Reading(compiler, obj, settings)
    builder, placement, task, job = reading.builder, reading.placement, reading.task, reading.job
    # The Table owns the target, also while it is missing.
    link_tables(builder, task._replace(target_is_declared=True))
    filters = link_filters(builder, task, reading.renderer.filters)
    builder.faults += query_faults(obj, task._replace(target_is_declared=True))
    _report_what_no_job_takes(reading, _Reading(compiler, obj, settings, _LATER))
    for table in (*job.sources, job.sink) if job else ():
        if table.batch:
            reading.with_values(table.batch, PLAN_CONTEXT)
    builder.traits |= {"select-star": task.has_star, "tests": True}  # it takes no tests, so it cannot miss them
    words, notes = words_of(task.body.text, placement.dialect), meaningful_notes(obj.spec["columns"])
    facts = builder.facts(
        dict.fromkeys(task.query.inlined_keys) | {"sql": short_hash(words), "columns": notes},
        shape=("sql",),
        rendered=short_hash(placement.connection, placement.address, job and (job.digest, job.state)),
        runs="always",
        category="processing",
        using=task.query.using,
        opaque=bool(task.sql.error is not None or obj.spec["reads"]),
        unseen_marks=unseen_marks(builder) if task.sql.hides_reads and not obj.spec["reads"] else (),
        continuous=job
        and ContinuousFacts(
            job.digest,
            job.state,
            placement.connection,
            placement.address,
            str(job.sink.table),
            sink_has_key=bool(job.sink.key),
            is_paused=job.is_paused,
            can_backfill=job.sink.batch is not None,
        ),
    )
    named = tuple(("columns", name) for name in stored_names((note["name"] for note in notes), placement))
    named += tuple(("target", name) for name in (job.sink.key if job else ()))
    detail = SqlDetail(placement.connection, task.target, task.sql, task.query.field, (), filters, named)
    columns = job.sink.columns if job else ()
    computed = {each.name: columns_in(each.expression, placement.dialect) for each in columns if each.expression}
    return Outline(facts, (detail, computed, job))


def _output_faults(job: ClusterJob, made: Provision, field: str) -> Iterator[Fault]:
    """Check that a query's columns can go to its target's by name."""

    def error(problem: str, fix: str) -> Fault:
        return Fault("invalid-definition", f"{job.id}: {problem}", fix, field=field)

    names, target = [each.name for each in made.columns or ()], job.sink.table
    for position, name in enumerate(names, 1):
        if made.open and _UNNAMED.fullmatch(name):
            yield error(f"its output column {position} has no name", f"add `as NAME`, with a column of {target}")
        elif name in names[: position - 1]:
            yield error(f"its query gives the column {name} twice", "remove one, or give it another name")
    for column in job.sink.columns if names and not made.open else ():
        is_key, is_stored = column.name in job.sink.key, not (column.expression or column.metadata)
        if column.name not in names and is_stored and (is_key or not column.nullable):
            why = f"is in the key of {target}" if is_key else f"cannot be null in {target}"
            yield error(f"its query does not give the column {column.name}, which {why}", "select it")


def _resolve(outline: Outline, upstream: Upstream) -> Facts:
    """Trace the query, and then the target's computed columns, which hold what the query wrote to others."""
    detail, computed, job = outline.detail
    facts = resolve(Outline(outline.facts, detail), upstream)
    made = facts.provides.get(key := table_key(detail.connection, detail.target)) if detail.target else None
    # An upstream column's marks are no reason to publish a job again.
    facts = replace(facts, rendered=outline.facts.rendered)
    if not (made and made.columns):
        return facts
    if job:
        facts = replace(facts, faults=(*facts.faults, *_output_faults(job, made, detail.field)))
    sources = {
        name: {s for c in made.columns if c.name in used for s in (*c.sources, (key, c.name))}
        for name, used in computed.items()
    }
    added = tuple(Column(name, sources=tuple(sorted(each))) for name, each in sources.items() if each)
    return replace(facts, provides=facts.provides | {key: replace(made, columns=made.columns + added)})


def _publish(compiler: Compiler, obj: Object, settings: Settings, context: PublishContext) -> Publication:
    if not context.environment.is_production:  # its tables' options name prod's topics and folders
        return Publication()
    job = _Reading(compiler, obj, settings).checked_job()
    previous = next((each.job for each in context.previous().work if isinstance(each, DeployJob)), None)
    return Publication(job.connection, (DeployJob(job, previous, context.reset_state),))


def _retire(
    compiler: Compiler, old: Object, settings: Settings, environment: Environment, new: Publication
) -> Sequence[RetireJob]:
    is_carried_on = any(isinstance(each, DeployJob) for each in new.work)
    job = _Reading(compiler, old, settings).job if environment.is_production and not is_carried_on else None
    return [RetireJob(job)] if job else []


def _timing(compiler: Compiler, obj: Object, settings: Settings) -> Timing | None:
    """Only a backfill has runs."""
    job = _Reading(compiler, obj, settings).job
    return Timing(None, job.timezone) if job and job.sink.batch else None


def _run(compiler: Compiler, obj: Object, settings: Settings, context: RunContext) -> Job:
    """Return one period of a backfill: the same query, as a batch over the other side of its mirror tables."""
    reading = _Reading(compiler, obj, settings)
    job, today = reading.checked_job(), RunContext(context.at, is_preview=True)
    later = replace(today, at=context.at + timedelta(days=1))

    def side(table: MetaTable, when: RunContext = today) -> MetaTable:
        return replace(table, options=reading.with_values(table.batch, when), batch=None) if table.batch else table

    sources, sink = tuple(map(side, job.sources)), side(job.sink)
    overwrites, problem = is_folder(sink.options), ""
    if not context.environment.is_production:
        problem = "its tables' options name prod's topics and folders. Leave out --env"
    elif job.sink.batch is None:
        problem = f"its target {sink.table} is no mirror table. Give that Table `batch` options"
    elif overwrites and any(holds_files_of(sink.options, each.options) for each in (job.sink, *job.sources, *sources)):
        problem = f"it would replace the files that its job writes or reads. Give {sink.table} another `batch` path"
    elif overwrites and sink == side(job.sink, later) and sources != tuple(side(each, later) for each in job.sources):
        problem = f"each day would replace the last one's files. Put ${{bizdate}} in the `batch` path of {sink.table}"
    elif not (overwrites or replaces_rows(sink)):
        fix = "Give that Table a `primary_key`, and a `batch` connector that replaces rows by it"
        problem = f"a second run would double the rows of {sink.table}. {fix}"
    if problem:
        raise WorkFailed("invalid-definition", f"{obj.id} cannot be backfilled: {problem}.", "conditions")
    reading.builder.raise_errors()
    work = RunBatch(replace(job, sources=sources, sink=sink), overwrites)
    return Job(work, connection=job.connection, writes=(sink.table,))


def _keys_fit_mode(data: Data) -> Iterator[Violation]:
    if data.get("mode") != "continuous":
        for key in (key for key in _OWN_KEYS if key in data):
            fix = "remove it" + "; `schedule.state` pauses a task that has runs" * (key == "state")
            yield Violation((key,), f"`{key}` has no effect outside `mode: continuous`", fix)
        return
    for key in filter(data.get, _OF_RUNS):
        fix = "remove it" + "; `state: paused` pauses the job" * (key == "schedule")
        yield Violation((key,), f"a continuous task has no runs, so `{key}` cannot apply", fix)
    for key in (*filter(data.get, _OF_A_STORED_TABLE), *["on_delete"] * (data.get("on_delete") == "drop")):
        yield Violation((key,), f"a continuous task owns no table, so `{key}` cannot apply", "remove it")


CONTINUOUS_CHECK = DefinitionCheck(_keys_fit_mode, ("mode",))


def continuous_kind(compiler: Compiler, spec: Any) -> Kind:
    return Kind(
        spec,
        rank=2,
        outline=partial(_outline, compiler),
        resolve=_resolve,
        publish=partial(_publish, compiler),
        retire=partial(_retire, compiler),
        timing=partial(_timing, compiler),
        run=partial(_run, compiler),
        executor="reconciler.running.executors.batch:execute",
    )
