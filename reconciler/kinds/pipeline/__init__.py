"""Pipeline: steps that carry rows from tables, queries and files to tables and files."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from reconciler.expressions.steps import mentions
from reconciler.kinds.common import owned_relations, tasks
from reconciler.kinds.common.engine_limits import StoredTable, check_engine_limits, stored_table
from reconciler.kinds.common.exits import record_exit
from reconciler.kinds.common.facts_builder import PLAN_CONTEXT, FactsBuilder, merged_dependency
from reconciler.kinds.common.masking import masked_in, missing_mask_faults, unseen_marks
from reconciler.kinds.common.physical import with_partitions
from reconciler.kinds.pipeline.lineage import SqlSettings, StepTracer, first_of_each
from reconciler.kinds.pipeline.parser import CHECKS, OutputTable, PipelineParser, PipelineSpec
from reconciler.kinds.pipeline.traced_step import TracedStep
from reconciler.kinds.protocol import Kind, Outline, PublishContext, RunContext, Settings, Upstream
from reconciler.model import facts as keys
from reconciler.model.diagnostics import Fault
from reconciler.model.objects import Object, short_hash
from reconciler.model.operations import MODES
from reconciler.model.tables import ColumnSpec, TableLayout, TableName
from reconciler.model.transfers import REJECT_COLUMNS, Copy, PrepareCopy, ReadFiles, WriteFile, WriteTable
from reconciler.model.work import Job, Publication
from reconciler.sql.dialects import EMBEDDED_DIALECT
from reconciler.sql.dialects.portable_types import DIALECTS_WITH_TYPES, translate_type
from reconciler.sql.names import column_name

_OWNERS_KEYS = ("primary_key", "indexes")


class _Written(NamedTuple):
    of: str | None  # None for the rejects
    connection: str
    key: str
    named: tuple[str, ...]  # the columns that its keys and indexes name
    field: str
    stored: StoredTable | None  # unless a Table owns it


class _Detail(NamedTuple):
    copy: Copy
    sites: dict[str, SqlSettings]
    fields: dict[str, str]
    matches: dict[str, list[TableName]]
    written: list[_Written]
    checks: list[tuple[str, str, str]]  # the connection, text and field of each test and output


def storage_of(target: OutputTable) -> keys.Storage:
    return MODES[target.spec.get("mode", "table")].storage


def reject_columns(dialect: str) -> tuple[ColumnSpec, ...]:
    types = ("TIMESTAMPTZ", "TEXT", "TEXT", "TEXT", "TEXT")
    names = (column_name(name, dialect) for name in REJECT_COLUMNS)
    return tuple(map(ColumnSpec, names, (translate_type(type, EMBEDDED_DIALECT, dialect) for type in types)))


def parse_pipeline(builder: FactsBuilder, parser: PipelineParser) -> tuple[Copy, dict[str, str]]:
    """Return the Copy, and the queries of the `outputs`, which run in the database of its last output table."""
    copy, queries = parser.copy(), {}
    last = next((target for _, target in reversed(parser.outputs) if target), None)
    for name, output in parser.spec["outputs"].items():
        if last:
            queries[name] = parser.query(output["sql"], last.placement, f"outputs.{name}.sql").text
    builder.faults += _faults(builder.obj, parser, copy)
    return copy, queries


def outline(obj: Object, settings: Settings) -> Outline:
    builder = FactsBuilder(obj, settings)
    parser = PipelineParser(builder, PLAN_CONTEXT)
    copy, _ = parse_pipeline(builder, parser)
    written = [_provide(builder, t, output.of) for output, t in parser.outputs if t]
    written += [_provide(builder, parser.rejects, None)] if parser.rejects else []
    for file in (output for output in copy.outputs if isinstance(output, WriteFile)):
        builder.provides[keys.written_file_key(file.connection, file.path)] = keys.Provision(exit="steps")
    checks, reads_own_target = [], False
    for placement, sql in parser.sql:
        is_check = ".tests." in sql.field or sql.field.startswith("outputs.")
        checks += [(placement.connection, sql.text, sql.field)] if is_check else []
        for table in sql.outline.reads:
            if all(keys.table_key(placement.connection, table) != each.key for each in written):
                tasks.link_read(builder, placement, table, sql.field, flows=not is_check or "references" in sql.field)
            elif not is_check:
                reads_own_target = True
    running = tasks.outline_task(builder, parser.placement, parser.values, "integration")
    builder.traits["tests"] = any(target.spec.get("tests") for target in parser.targets())
    builder.traits["select-star"] = any(sql.outline.has_star for _, sql in parser.sql if sql.field.endswith(".query"))
    places = {name: placement._replace(timezone="") for name, placement in parser.places.items()}
    filters = {name: sorted(each.items()) for name, each in parser.row_filters().items()}
    fingerprints = {sql.field: sql.outline.fingerprint for _, sql in parser.sql if not sql.field.endswith(".tables")}
    facts = builder.facts(
        {
            "steps": [_less_layout(step, f"steps.{n}", fingerprints) for n, step in enumerate(parser.spec["steps"])],
            "writes": [step["output"] for step in parser.spec["steps"] if "output" in step],
            "columns": owned_relations.meaningful_notes(parser.spec["columns"]),
        },
        shape=("steps",) if all(isinstance(output, WriteTable) for output in copy.outputs) else (),
        rendered=short_hash(places, [t[1:4] for t in parser.targets()], parser.values.known, filters),
        loading=short_hash([(each.mode, each.key) for each in copy.outputs if isinstance(each, WriteTable)]),
        replaces=any(storage_of(target) == "rebuilt" for target in parser.targets()),
        reads_own_target=reads_own_target,
        build=tasks.build_facts(builder, parser.placement, parser.values, "first load") if written else None,
        opaque=any(sql.outline.error for _, sql in parser.sql),
        unseen_marks=unseen_marks(builder) if any(sql.outline.hides_reads for _, sql in parser.sql) else (),
        **running,
    )
    sites = {
        name: SqlSettings(placement.dialect, placement.default_schema) for name, placement in parser.places.items()
    }
    return Outline(facts, _Detail(copy, sites, parser.fields, parser.matches, written, checks))


def _less_layout(part: Any, field: str, fingerprints: dict[str, str]) -> Any:
    """Replace each SQL text by its fingerprint. SQL with a `${name}` stays, as a fingerprint covers one value only."""
    if isinstance(part, dict):
        return {key: _less_layout(value, f"{field}.{key}", fingerprints) for key, value in part.items()}
    return fingerprints.get(field, part) if isinstance(part, str) and "${" not in part else part


def _provide(builder: FactsBuilder, target: OutputTable, of: str | None) -> _Written:
    placement, spec = target.placement, target.spec
    if target.fills:
        tasks.link_writes(builder, placement, [(target.table, f"{target.field}.table")])
    else:
        owned_relations.provide_table(builder, placement, target.table, storage_of(target))
        check_engine_limits(builder, placement.dialect, spec, f"{target.field}.")
    mode = spec.get("mode", "table")
    owned_relations.record_load_mode(
        builder, placement, target.table, mode, spec.get("key") or spec.get("partition_by") or ()
    )
    named = [name for key in ("key", "partition_by", "primary_key") for name in spec.get(key, ())]
    named += [name for index in spec.get("indexes", ()) for name in index["columns"]]
    key = keys.table_key(placement.connection, target.table)
    stored = None if target.fills else stored_table(builder, placement, _layout(target), target.field, target.field)
    return _Written(of, placement.connection, key, owned_relations.stored_names(named, placement), target.field, stored)


def _layout(target: OutputTable) -> TableLayout:
    spec = target.spec
    return with_partitions(TableLayout(), spec.get("mode", ""), spec.get("partition_by", ()), target.placement.dialect)


def _faults(obj: Object, parser: PipelineParser, copy: Copy) -> Iterator[Fault]:
    def invalid(message: str, fix: str, field: str) -> Fault:
        return Fault("invalid-definition", f"{obj.id}: {message}", fix, field=field)

    for _, (field, sql, _) in parser.sql:
        if sql.error:
            message = f"the SQL of {obj.id} cannot be parsed, so its impact is unknown: {sql.error}"
            yield Fault("unparsed-sql", message, "correct it, unless the database accepts it", "warning", field)
        elif not sql.is_query:
            yield invalid(f"`{field}` is not a single query", "write one SELECT", field)
    for output, target in parser.outputs:
        inputs = [copy.steps[name] for name in mentions(copy.steps, output.of)]
        if target and target.fills:
            for key in (key for key in _OWNERS_KEYS if target.spec.get(key)):
                yield invalid(f"a Table owns {target.table}", f"move `{key}` to that Table", f"{target.field}.{key}")
        elif target and any(isinstance(step, ReadFiles) and not step.columns for step in inputs):
            fix = f"list the files' `columns` in their `input`, or declare {target.table} as a Table"
            yield invalid(f"nothing gives {target.table} its shape before a file is read", fix, f"{target.field}.table")
    if parser.spec["outputs"] and not any("table" in step.get("output", ()) for step in parser.spec["steps"]):
        yield invalid("`outputs` are asked of a table's database, and it writes only files", "remove them", "outputs")


def resolve(outline: Outline, upstream: Upstream) -> keys.Facts:
    facts, detail = outline.facts, outline.detail
    provides, needs = dict(facts.provides), dict(facts.needs)
    tracer = StepTracer(detail.sites, needs, upstream)
    tracer.trace(detail.copy.steps, detail.fields, detail.matches)
    for output in detail.copy.outputs:
        tracer.pass_on(tracer.traced[output.of])
    for file in (output for output in detail.copy.outputs if isinstance(output, WriteFile)):
        key, traced = keys.written_file_key(file.connection, file.path), tracer.traced[file.of]
        provides[key] = replace(provides[key], columns=traced.columns, open=traced.open)
    unresolved, filled, tables = tracer.unresolved, list[tuple[str, str]](), {}
    for written in detail.written:
        dialect = detail.sites[written.connection].dialect
        traced = tracer.traced[written.of].carried(dialect) if written.of else _rejected(tracer, dialect, filled)
        made = traced.filling(provides[written.key])
        provides[written.key], tables[written.key], named = made, traced.open_if_partial(made), written.named
        tracer.faults += written.stored.type_faults(made) if written.stored else ()
        if not made.owns:
            needs[written.key] = merged_dependency(
                needs[written.key], keys.Dependency("fine", columns=tuple(made.types()))
            )
            made, named = upstream(written.key) or made, (*named, *made.types())
        filled += [(written.key, name) for name in (*made.types(), *provides[written.key].masks)]
        if made.columns is not None and not made.open:
            lacking = [name for name in named if name not in made.types() and name.lower() not in made.types()]
            unresolved += [keys.Unresolved(name, (written.key,), "missing", written.field) for name in lacking]
    for connection, text, field in detail.checks:
        record_exit(provides, field, tracer.check(text, connection, field, tables))
    tracer.faults += missing_mask_faults(list(tables.values()), "columns")
    for key, masks in _masks_of_other_outputs(detail, tracer, upstream):
        provides[key] = replace(provides[key], masks=masks | provides[key].masks)
    return replace(
        facts,
        provides=provides,
        needs=needs,
        unresolved=() if facts.has_errors() else first_of_each(unresolved),
        opaque=facts.opaque or tracer.opaque,
        faults=facts.faults + (() if facts.has_errors() else tuple(tracer.faults)),
        rendered=short_hash(facts.rendered, [provides[written.key].shape_and_marks() for written in detail.written]),
    )


def _masks_of_other_outputs(
    detail: _Detail, tracer: StepTracer, upstream: Upstream
) -> Iterator[tuple[str, dict[str, keys.Mark]]]:
    """Yield each output's key with the masks of a Table that is filled from the same input. They apply by name."""
    files = (output for output in detail.copy.outputs if isinstance(output, WriteFile))
    last_steps = {written.key: written.of for written in detail.written if written.of}
    last_steps |= {keys.written_file_key(file.connection, file.path): file.of for file in files}
    steps = {key: mentions(detail.copy.steps, last).keys() for key, last in last_steps.items()}
    for filled in (written.key for written in detail.written if written.of and not written.stored):
        declared = (upstream(filled) or keys.Provision()).masks
        masks = {name: mark for name, mark in declared.items() if mark.rule != keys.UNMASKED}
        for key in (key for key in steps if key != filled and not steps[key].isdisjoint(steps[filled])):
            rows = tracer.traced[last_steps[key]]
            yield key, {name: masks[name] for name in masks if rows.open or rows.may_have_more or rows.named(name)}


def _rejected(tracer: StepTracer, dialect: str, filled: list[tuple[str, str]]) -> TracedStep:
    """Return the columns of the rejects table. A bad row may show any column, so `content` inherits every mask."""
    every = sorted(tracer.sources_of_every_step().union(filled))
    try:
        columns = reject_columns(dialect)
    except ValueError:  # a dialect with no engine
        columns = tuple(ColumnSpec(column_name(name, dialect), "") for name in REJECT_COLUMNS)
    sources = {"content": tuple(every)}
    kept = tuple(keys.Column(c.name, c.type or None, "", sources.get(c.name, ())) for c in columns)
    return TracedStep(dialect, kept, inputs=frozenset().union(*(each.inputs for each in tracer.traced.values())))


def _publish(obj: Object, settings: Settings, context: PublishContext) -> Publication:
    builder = FactsBuilder(obj, settings)
    parser = PipelineParser(builder, context.run_context())
    copy, _ = parse_pipeline(builder, parser)
    builder.raise_errors()
    relations, columns = [], []
    for target in (target for target in parser.targets() if not target.fills):
        is_rejects = target is parser.rejects
        shared: dict[str, Any] = {
            key: obj.spec[key] for key in ("privileges", "description", "columns") if key in obj.spec
        }
        spec = target.spec if is_rejects else {**shared, **target.spec}
        layout = _layout(target)
        relation = owned_relations.relation_of(spec, target.placement, target.located, storage_of(target), layout)
        relations.append(replace(relation, role="rejects" if is_rejects else ""))
        with builder.checking(
            "rejects", f"keep the rejects in one of {', '.join(DIALECTS_WITH_TYPES)}", "missing-engine"
        ):
            columns.append(reject_columns(target.placement.dialect) if is_rejects else ())
    builder.raise_errors()
    owned = (
        replace(work, columns=own, keeps_rows=context.environment.is_production)
        for work, own in zip(owned_relations.ensure_tables(relations, context), columns, strict=True)
    )
    dialect = next((target.placement.dialect for target in parser.targets()), EMBEDDED_DIALECT)
    masked = masked_in(obj.spec.get("columns", ()), dialect)
    return Publication(work=(PrepareCopy(copy, tuple(owned), masked),), owned=tuple(relations))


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
