"""The facts and the work of any kind that comes down to one query for a target, or to a script."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from msgspec.structs import replace

from reconciler.expressions.stand_ins import with_fraction, with_room
from reconciler.kinds.common import owned_relations, tasks
from reconciler.kinds.common.checks import COLUMNS_CHECK, TASK_CHECKS
from reconciler.kinds.common.compiled_task import (
    CompileContext,
    CompiledTask,
    Compiler,
    WrittenQuery,
    begin_compiling,
    compile_task,
    first_load_of,
    zone_of,
)
from reconciler.kinds.common.engine_limits import StoredTable, stored_table
from reconciler.kinds.common.facts_builder import PLAN_CONTEXT, FactsBuilder, Placement, placement_of
from reconciler.kinds.common.hooks import decides_rows, hook_faults, hook_key
from reconciler.kinds.common.masking import masked_in, unseen_marks
from reconciler.kinds.common.physical import PHYSICAL_CHECK, Physical, read_physical, with_partitions
from reconciler.kinds.common.rendering import SqlRenderer
from reconciler.kinds.common.sql_resolution import SqlDetail, ZoneUse, resolve
from reconciler.kinds.common.unit_tests import unit_test_faults
from reconciler.kinds.protocol import Kind, Outline, PublishContext, RunContext, Settings
from reconciler.model import limits
from reconciler.model.builds import BuildFacts, DateUse
from reconciler.model.diagnostics import DefinitionCheck, Fault
from reconciler.model.facts import Dependency, Provision, stored_query_key, table_key
from reconciler.model.objects import Object, short_hash
from reconciler.model.operations import MODES, EnsureTable, Hooks, RunSql, VerifyQuery, VerifyScript
from reconciler.model.specs import QuerySpec
from reconciler.model.tables import TableName
from reconciler.model.work import Job, Publication
from reconciler.sql.date_use import date_use
from reconciler.sql.facts import SqlOutline
from reconciler.sql.names import quote_table
from reconciler.sql.outline import on_search_path, outline_sql
from reconciler.sql.screening import mentions_clock, writes_a_file

_VALUE_KEYS = ("type", "value", "from", "output", "env")  # of a parameter
_TO_ANOTHER_DATE = timedelta(days=500, hours=1, minutes=1, seconds=1)  # in which every part differs
_NEEDS_HOOKS = "its rows may depend on its `before` or `after` statements, which only a run carries out"
_OWNERS_KEYS = ("primary_key", "indexes", "physical", "privileges", "grants")


def query_kind(
    compiler: Compiler,
    spec: type = QuerySpec,
    checks: Sequence[DefinitionCheck] = (),
    category: str = "processing",
    rank: int = 2,
) -> Kind:
    """Return the kind whose definitions `compiler` turns into one query. `category` is its quota category."""
    return Kind(
        spec,
        rank,
        partial(_outline, compiler, category),
        (*checks, *TASK_CHECKS, COLUMNS_CHECK, PHYSICAL_CHECK),
        resolve,
        partial(_publish, compiler),
        timing=tasks.timing,
        run=partial(_run, compiler),
        date_use=partial(_date_use, compiler),
        executor="reconciler.running.executors.sql:execute",
    )


def _outline(compiler: Compiler, category: str, obj: Object, settings: Settings) -> Outline:
    builder, placement, renderer = begin_compiling(obj, settings, PLAN_CONTEXT)
    task, spec = compile_task(compiler, builder, placement, renderer), obj.spec
    query, physical = task.query, read_physical(builder, placement.dialect)
    link_tables(builder, task)
    for hook in task.hooks:
        path = hook.sql.outline.search_path
        renderer.may_read(sorted(on_search_path(task.sql.reads, path, placement.default_schema)), hook.sql.field)
    filters = link_filters(builder, task, renderer.filters)
    running = tasks.outline_task(builder, placement, renderer.values, category, is_sql=True)
    builder.faults += [*query_faults(obj, task), *unit_test_faults(builder, renderer, task.sql)]
    builder.traits["select-star"] = task.has_star
    notes = owned_relations.meaningful_notes(spec.get("columns", ()))
    given = renderer.values.known, sorted(renderer.filters.items())
    hides_reads = task.sql.hides_reads or any(hook.is_opaque for hook in task.hooks)
    key = (query.key, query.snapshot) if query.snapshot else query.key
    hook_prints = [hook.sql.outline.fingerprint for hook in task.hooks]
    facts = builder.facts(
        dict.fromkeys(query.inlined_keys)
        | {"sql": task.sql.fingerprint, "columns": notes, **physical.normalised(spec)},
        shape=("sql",) if task.target else (),
        rendered=short_hash(
            placement._replace(timezone=""),
            task.target,
            task.target_is_declared,
            task.sql.fingerprint,
            given,
            *hook_prints,
        ),
        loading=query.row_logic + (short_hash(query.mode, key) if task.storage == "accumulates" else ""),
        using=query.using,
        replaces=task.storage != "accumulates",
        reads_own_target=task.target in task.sql.reads,
        build=_build_facts(builder, renderer, task, physical),
        opaque=bool(task.sql.error is not None or spec.get("reads") or spec.get("writes")),
        unseen_marks=unseen_marks(builder) if hides_reads and not spec.get("reads") else (),
        **running,
    )
    later = tuple((sql.field, sql.outline) for sql in task.test_and_output_queries())
    named = (
        *_named_columns(spec, placement),
        *physical.columns,
        *(("snapshot", name) for name in (query.snapshot and query.snapshot.compared) or ()),
    )
    about_sql = task.sql, query.field, later, filters, named, query.origins, query.type_rules
    zone = ZoneUse(zone_of(task), mentions_clock(task.body.text)) if zone_of(task) != "UTC" else None
    hooks = tuple((hook.sql.field, hook.sql.outline) for hook in task.hooks if not hook.leaves_rows)
    sides = tuple(each.outline for each in query.written) if query.has_both_loads else ()
    stored = _stored_target(builder, task, physical)
    snapshot = (query.written[0].outline, query.snapshot.own_columns) if query.snapshot else None
    return Outline(
        facts, SqlDetail(placement.connection, task.target, *about_sql, zone, hooks, sides, snapshot, stored)
    )


def _stored_target(builder: FactsBuilder, task: CompiledTask, physical: Physical) -> StoredTable | None:
    if task.target is None or task.target_is_declared or task.storage == "view":
        return None
    layout = with_partitions(physical.layout, task.query.mode, task.query.key, task.placement.dialect)
    layout_field = "physical" if layout == physical.layout else "partition_by"
    return stored_table(builder, task.placement, layout, task.query.field, layout_field)


def _build_facts(
    builder: FactsBuilder, renderer: SqlRenderer, task: CompiledTask, physical: Physical
) -> BuildFacts | None:
    if task.target is None:
        return None
    spec, placement = builder.spec, task.placement
    sources = {name: {key: given.get(key) for key in _VALUE_KEYS} for name, given in spec["params"].items()}
    queries = [*(sql.outline.fingerprint for sql in task.test_and_output_queries()), *spec.get("unit_tests", ())]
    facts = tasks.build_facts(builder, placement, renderer.values, "view" if task.storage == "view" else "query")
    needs_hooks = _NEEDS_HOOKS if decides_rows(task.hooks, {task.target, *task.sql.reads}) else ""
    return replace(
        facts,
        wait_reason=facts.wait_reason or needs_hooks,
        why_not_restated="it is a snapshot, the only record of what its inputs held"
        if task.query.snapshot
        else needs_hooks,
        target=table_key(placement.connection, task.target),
        mode=task.query.mode,
        place=short_hash(placement.connection, placement.address),
        sql=task.sql.fingerprint,
        parameters=short_hash(sources, sorted(renderer.filters.items())),
        checks=short_hash(queries, [test.only_warns for test, _ in task.tests], spec["primary_key"], spec["indexes"]),
        layout=short_hash(physical.layout) if physical != Physical() else "",
        can_redirect=task.sql.error is None and not task.sql.hides_reads and not spec.get("reads"),
    )


def _date_use(compiler: Compiler, obj: Object, settings: Settings, context: RunContext) -> DateUse:
    def text_at(at: datetime) -> str:
        builder, placement, renderer = begin_compiling(obj, settings, replace(context, at=at))
        target = renderer.table(obj.spec["target"], "target")
        query = compiler(CompileContext(builder, placement, renderer, target, renderer.with_values))
        return first_load_of(query, query.text or "")

    dialect = placement_of(FactsBuilder(obj, settings), "write").dialect
    return date_use(text_at(context.at), text_at(context.at + _TO_ANOTHER_DATE), dialect)


def _writes_a_file(task: CompiledTask) -> bool:
    return task.target is None and writes_a_file(task.body.text, task.placement.dialect)


def link_tables(builder: FactsBuilder, task: CompiledTask) -> None:
    writes = [(table, task.body.field) for table in task.sql.writes]
    writes += [(table, "writes") for table in task.declared_writes]
    hooks = [hook.sql for hook in task.hooks if not hook.leaves_rows]
    writes += [(table, sql.field) for sql in hooks for table in sql.outline.writes if table != task.target]
    creates = {*task.sql.creates, *(table for sql in hooks for table in sql.outline.creates)}
    builder.provides |= {hook_key(builder.obj.id, sql.field): Provision(exit=sql.field) for sql in hooks}
    if _writes_a_file(task):
        builder.provides[hook_key(builder.obj.id, task.body.field)] = Provision(exit=task.body.field)
    if task.sql.function_words and task.sql.unfollowed and not task.declared_writes:
        # Like an output it has a value and a query of its own, so what the rest of the script reads does not count.
        builder.provides[stored_query_key(builder.obj.id)] = Provision(value=True, exit=task.body.field)
    if task.target and task.target_is_declared:
        writes.append((task.target, "target"))
    elif task.target:
        owned_relations.provide_table(builder, task.placement, task.target, task.storage)
    tasks.link_writes(builder, task.placement, writes, creates)
    if task.target:
        owned_relations.record_load_mode(builder, task.placement, task.target, task.query.mode, task.query.key)
    reads = [(table, task.body.field, True) for table in task.sql.reads]
    reads += [(table, "reads", True) for table in task.declared_reads]
    reads += [(table, sql.field, test.orders_runs) for test, sql in task.tests for table in sql.outline.reads]
    # An output orders nothing: a watermark is read from the very table that its child goes on to fill.
    reads += [(table, sql.field, False) for sql in task.outputs.values() for table in sql.outline.reads]
    reads += [(table, sql.field, True) for sql in hooks for table in sql.outline.reads]
    for table, field, flows in reads:
        if table != task.target and table not in creates:
            tasks.link_read(builder, task.placement, table, field, flows=flows)


def link_filters(builder: FactsBuilder, task: CompiledTask, conditions: dict[TableName, str]) -> tuple[SqlOutline, ...]:
    """Depend on the tables that row filters read. Their owner wrote the filter, so they need no grant."""
    placement, queries = task.placement, []
    for table, condition in sorted(conditions.items()):
        text = f"select 1 from {quote_table(table, placement.dialect)} where {condition}"
        queries.append(outline_sql(text, placement.dialect, placement.default_schema))
        for other in set(queries[-1].reads) - {table, task.target}:
            need = Dependency("warning", table in task.sql.reads, field=task.body.field)
            builder.need(table_key(placement.connection, other), need)
    return tuple(queries)


def query_faults(obj: Object, task: CompiledTask) -> Iterator[Fault]:
    mode = task.query.mode
    written = task.query.written or [WrittenQuery(task.sql, task.query.source_lines)] * (task.query.text is not None)
    queries = [(task.body.field, *each) for each in written]
    queries += [(each.field, each.outline, ()) for each in task.test_and_output_queries()]
    yield from hook_faults(obj.id, task.hooks, task.target)
    for field, sql, source_lines in queries:
        if sql.error:
            message = f"the SQL of {obj.id} cannot be parsed, so its impact is unknown: {sql.error}"
            fix = "correct it or, if the database accepts it, list its tables under `reads` and `writes`"
            if "{{" in sql.body or "{%" in sql.body:
                fix = "if this is Jinja, give the task or its Project `jinja: true`; a parameter is written ${name}"
            line = source_lines[min(sql.error_line, len(source_lines) - 1)] if source_lines else sql.error_line
            yield Fault("unparsed-sql", message, fix, "warning", field, offset=line)
        elif not sql.is_query and (MODES[mode].has_target or field != task.body.field):
            fix = "write one SELECT; other statements need `mode: script`, with no `target`"
            yield Fault("invalid-definition", f"`{field}` of {obj.id} is not a single query", fix, field=field)
    if task.sql.untraced and not obj.spec.get("reads"):
        message = f"the analysis cannot follow {task.sql.untraced}, so the impact on {obj.id} is unknown"
        fix = "list the tables that it reads under `reads`, and those that it writes under `writes`"
        yield Fault("unparsed-sql", message, fix, "warning", task.body.field)
    if "lag" in (task.placement.schedule or {}) and MODES[mode].rerun_adds_rows and task.target not in task.sql.reads:
        message = f"{obj.id} has `lag`, so it appends all that its query gives each time that an input changes"
        fix = "select only the rows that its own table lacks, or use `mode: merge`"
        yield Fault("schedule", message, fix, "warning", "mode")
    if task.target_is_declared and task.storage == "view":
        message = f"{obj.id} is a view, but a Table declares {task.target}"
        yield Fault("duplicate-target", message, "remove the Table, or choose another target", field="target")
    elif task.target_is_declared:
        for key in (key for key in _OWNERS_KEYS if obj.spec.get(key)):
            message = f"{obj.id} sets `{key}`, but a Table owns {task.target}"
            yield Fault("invalid-definition", message, f"move `{key}` to that Table", field=key)
    elif task.target in task.sql.reads and task.storage != "accumulates":
        fix = "read another table, or use an incremental mode: append, partition or merge"
        message = f"{obj.id} is built from {task.target}, its own target: {obj.id} -> {obj.id}"
        yield Fault("cycle", message, fix, field=task.body.field, near=task.target.name if task.target else "")


def _named_columns(spec: dict[str, Any], placement: Placement) -> Iterator[tuple[str, str]]:
    named = {field: spec.get(field, ()) for field in ("key", "partition_by", "primary_key")}
    named["indexes"] = [name for index in spec.get("indexes", ()) for name in index["columns"]]
    named["columns"] = [note["name"] for note in spec.get("columns", ()) if "mask" in note]
    return ((field, name) for field, names in named.items() for name in owned_relations.stored_names(names, placement))


def _publish(compiler: Compiler, obj: Object, settings: Settings, context: PublishContext) -> Publication:
    builder, placement, renderer = begin_compiling(obj, settings, context.run_context())
    task = compile_task(compiler, builder, placement, renderer)
    builder.raise_errors()
    if task.target is None:
        reads = tuple(renderer.located(table) for table in task.sql.reads if table not in task.sql.creates)
        return Publication(placement.connection, (VerifyScript(task.body.text, reads),))
    target = renderer.located(task.target)
    if task.target_is_declared:
        return Publication(placement.connection, (VerifyQuery(task.body.text, target),))
    first_load = first_load_of(task.query, task.body.text)
    layout = read_physical(builder, placement.dialect).layout
    layout = with_partitions(layout, task.query.mode, task.query.key, placement.dialect)
    relation = owned_relations.relation_of(obj.spec, placement, target, task.storage, layout)

    def query_with(stand_ins: Callable[[str], str]) -> str:
        context = CompileContext(
            builder, placement, renderer, task.target, lambda sql, at: renderer.with_values(stand_ins(sql), at)
        )
        text = compiler(context).text
        is_other = text and text != task.query.text
        return first_load_of(task.query, renderer.sql(text, task.body.field).text) if text and is_other else first_load

    work = owned_relations.ensure_relation(relation, context, query=first_load)
    work = replace(work, masked_columns=masked_in(obj.spec.get("columns", ()), placement.dialect))
    if isinstance(work, EnsureTable):
        values, dialect = renderer.values, placement.dialect
        # These queries size the columns for any value of a parameter, and not only today's.
        padded_query = query_with(lambda sql: with_room(sql, values.known, limits.LOCAL_VALUE_CHARACTERS, dialect))
        others = (query_with(partial(with_fraction, name=name, dialect=dialect)) for name in values.numeric_names())
        fractions = tuple(query for query in others if query != first_load)
        work = replace(work, query=padded_query, queries_with_fractions=fractions).with_exact_keys()
        work = replace(work, keeps_rows=context.environment.is_production)
    return Publication(placement.connection, (work,), (relation,))


def _run(compiler: Compiler, obj: Object, settings: Settings, context: RunContext) -> Job:
    builder, placement, renderer = begin_compiling(obj, settings, context)
    if skip := tasks.reason_to_skip(builder, renderer.values):
        return tasks.job_of(builder, placement, renderer.values, None, skip=skip)
    task = compile_task(compiler, builder, placement, renderer)
    builder.faults += query_faults(obj, task)
    target = task.target and renderer.located(task.target)
    work = RunSql(
        placement.connection,
        target,
        task.query.mode,
        task.body.text,
        owned_relations.stored_names(task.query.key, placement),
        tuple(test.with_query(sql.text) for test, sql in task.tests),
        task.query.delete_condition,
        zone_of(task),
        task.has_star,
        task.query.has_both_loads,
        task.query.snapshot,
        Hooks(task.hook_texts("before"), task.hook_texts("after")),
    )
    # No `schema_map` reaches a write that no parser can see.
    parsed = [*task.sql.writes, *(table for hook in task.hooks for table in hook.sql.outline.writes)]
    writes = [*filter(None, [target]), *map(renderer.located, parsed), *task.declared_writes]
    queries = {name: sql.text for name, sql in task.outputs.items()}
    return tasks.job_of(builder, placement, renderer.values, work, writes=writes, output_sql=queries)
