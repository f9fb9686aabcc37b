"""A Pipeline's facts."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from reconciler.kinds.common import tasks
from reconciler.kinds.common.draft import Draft, both
from reconciler.kinds.common.holdings import folded, meaningful_notes, note_load_mode, provide_table
from reconciler.kinds.common.masking import unseen_marks
from reconciler.kinds.common.scheduling import FORESEEN
from reconciler.kinds.pipeline.reading import Reading, Target
from reconciler.kinds.pipeline.tracing import Site, Traced, Tracer, first_of_each
from reconciler.kinds.protocol import Outline, Settings, Upstream
from reconciler.language.sql import column_name
from reconciler.language.sql.portable import carried_type
from reconciler.language.steps import mentions
from reconciler.model.copying import REJECT_COLUMNS, Copy, ReadFiles, WriteFile, WriteTable
from reconciler.model.facts import Column, Facts, Need, Offer, Storage, Unresolved
from reconciler.model.findings import Fault
from reconciler.model.hashing import short_hash
from reconciler.model.keys import table_key, written_file_key
from reconciler.model.objects import Object
from reconciler.model.tables import ColumnSpec, TableName

_OWNERS_KEYS = ("primary_key", "indexes")


class _Written(NamedTuple):
    of: str | None  # None for the rejects
    connection: str
    key: str
    named: tuple[str, ...]  # the columns that its keys and indexes name
    field: str


class _Detail(NamedTuple):
    copy: Copy
    sites: dict[str, Site]
    fields: dict[str, str]
    matches: dict[str, list[TableName]]
    written: list[_Written]
    checks: list[tuple[str, str, str]]  # the connection, text and field of each test and output


def storage_of(target: Target) -> Storage:
    return "rebuilt" if target.spec.get("mode", "table") == "table" else "accumulates"


def reject_columns(dialect: str) -> tuple[ColumnSpec, ...]:
    types = ("TIMESTAMPTZ", "TEXT", "TEXT", "TEXT", "TEXT")
    return tuple(map(ColumnSpec, REJECT_COLUMNS, (carried_type(type, "duckdb", dialect) for type in types)))


def read(draft: Draft, reading: Reading) -> tuple[Copy, dict[str, str]]:
    """The Copy, and the queries of its `outputs`, which are asked where its last table is."""
    copy, queries = reading.copy(), {}
    last = next((target for _, target in reversed(reading.outputs) if target), None)
    for name, output in draft.spec["outputs"].items():
        if last:
            queries[name] = reading.query(output["sql"], last.place, f"outputs.{name}.sql").text
    draft.faults += _faults(draft.obj, reading, copy)
    return copy, queries


def outline(obj: Object, settings: Settings) -> Outline:
    draft = Draft(obj, settings)
    reading = Reading(draft, FORESEEN)
    copy, _ = read(draft, reading)
    written = [_provide(draft, t, output.of) for output, t in reading.outputs if t]
    written += [_provide(draft, reading.rejects, None)] if reading.rejects else []
    for file in (output for output in copy.outputs if isinstance(output, WriteFile)):
        draft.provides[written_file_key(file.connection, file.path)] = Offer(exit="steps")
    checks, reads_own_target = [], False
    for place, sql in reading.sql:
        is_check = ".tests." in sql.field or sql.field.startswith("outputs.")
        checks += [(place.connection, sql.text, sql.field)] if is_check else []
        for table in sql.outline.reads:
            if all(table_key(place.connection, table) != each.key for each in written):
                tasks.link_read(draft, place, table, sql.field, flows=not is_check or "references" in sql.field)
            elif not is_check:
                reads_own_target = True
    running = tasks.outline_task(draft, reading.place, reading.values, "integration")
    draft.traits["tests"] = any(target.spec.get("tests") for target in reading.targets())
    draft.traits["select-star"] = any(sql.outline.has_star for _, sql in reading.sql if sql.field.endswith(".query"))
    places = {name: place._replace(timezone="") for name, place in reading.places.items()}
    filters = {name: sorted(each.items()) for name, each in reading.row_filters().items()}
    fingerprints = {sql.field: sql.outline.fingerprint for _, sql in reading.sql if not sql.field.endswith(".tables")}
    facts = draft.facts(
        {
            "steps": [_less_layout(step, f"steps.{n}", fingerprints) for n, step in enumerate(obj.spec["steps"])],
            "writes": [step["output"] for step in obj.spec["steps"] if "output" in step],
            "columns": meaningful_notes(obj.spec["columns"]),
        },
        shape=("steps",) if all(isinstance(output, WriteTable) for output in copy.outputs) else (),
        rendered=short_hash(places, [t[1:4] for t in reading.targets()], reading.values.known, filters),
        loading=short_hash([(each.mode, each.key) for each in copy.outputs if isinstance(each, WriteTable)]),
        replaces=any(storage_of(target) == "rebuilt" for target in reading.targets()),
        reads_own_target=reads_own_target,
        opaque=any(sql.outline.error for _, sql in reading.sql),
        unseen_marks=unseen_marks(draft) if any(sql.outline.hides_reads for _, sql in reading.sql) else (),
        **running,
    )
    sites = {name: Site(place.dialect, place.default_schema) for name, place in reading.places.items()}
    return Outline(facts, _Detail(copy, sites, reading.fields, reading.matches, written, checks))


def _less_layout(part: Any, field: str, fingerprints: dict[str, str]) -> Any:
    """SQL with a ${name} stays as it is: its fingerprint is that of one value."""
    if isinstance(part, dict):
        return {key: _less_layout(value, f"{field}.{key}", fingerprints) for key, value in part.items()}
    return fingerprints.get(field, part) if isinstance(part, str) and "${" not in part else part


def _provide(draft: Draft, target: Target, of: str | None) -> _Written:
    place, spec = target.place, target.spec
    if target.fills:
        tasks.link_writes(draft, place, [(target.table, f"{target.field}.table")])
    else:
        provide_table(draft, place, target.table, storage_of(target))
    mode = spec.get("mode", "table")
    note_load_mode(draft, place, target.table, mode, spec.get("key") or spec.get("partition_by") or ())
    named = [name for key in ("key", "partition_by", "primary_key") for name in spec.get(key, ())]
    named += [name for index in spec.get("indexes", ()) for name in index["columns"]]
    key = table_key(place.connection, target.table)
    return _Written(of, place.connection, key, folded(named, place), target.field)


def _faults(obj: Object, reading: Reading, copy: Copy) -> Iterator[Fault]:
    def invalid(message: str, fix: str, field: str) -> Fault:
        return Fault("invalid-definition", f"{obj.id}: {message}", fix, field=field)

    for _, (field, sql, _) in reading.sql:
        if sql.error:
            message = f"the SQL of {obj.id} cannot be parsed, so its impact is unknown: {sql.error}"
            yield Fault("unparsed-sql", message, "correct it, unless the database accepts it", "warning", field)
        elif not sql.is_query:
            yield invalid(f"`{field}` is not a single query", "write one SELECT", field)
    for output, target in reading.outputs:
        inputs = [copy.steps[name] for name in mentions(copy.steps, output.of)]
        if target and target.fills:
            for key in (key for key in _OWNERS_KEYS if target.spec.get(key)):
                yield invalid(f"a Table owns {target.table}", f"move `{key}` to that Table", f"{target.field}.{key}")
        elif target and any(isinstance(step, ReadFiles) and not step.columns for step in inputs):
            fix = f"list the files' `columns` in their `input`, or declare {target.table} as a Table"
            yield invalid(f"nothing gives {target.table} its shape before a file is read", fix, f"{target.field}.table")
    if obj.spec["outputs"] and not any("table" in step.get("output", ()) for step in obj.spec["steps"]):
        yield invalid("`outputs` are asked of a table's database, and it writes only files", "remove them", "outputs")


def resolve(outline: Outline, upstream: Upstream) -> Facts:
    facts, detail = outline.facts, outline.detail
    provides, needs = dict(facts.provides), dict(facts.needs)
    tracer = Tracer(detail.sites, needs, upstream)
    tracer.trace(detail.copy.steps, detail.fields, detail.matches)
    for output in detail.copy.outputs:
        tracer.pass_on(tracer.traced[output.of])
    for connection, text, field in detail.checks:
        asked = tracer.query(text, connection, field)
        tasks.trace_output(provides, field, None if asked.open else (s for c in asked.columns for s in c.sources))
    for file in (output for output in detail.copy.outputs if isinstance(output, WriteFile)):
        key, traced = written_file_key(file.connection, file.path), tracer.traced[file.of]
        provides[key] = replace(provides[key], columns=traced.columns, open=traced.open)
    unresolved, filled = tracer.unresolved, list[tuple[str, str]]()
    for written in detail.written:
        dialect = detail.sites[written.connection].dialect
        traced = tracer.traced[written.of].carried(dialect) if written.of else _rejected(tracer, dialect, filled)
        made = traced.filling(provides[written.key])
        provides[written.key], named = made, written.named
        if not made.owns:
            needs[written.key] = both(needs[written.key], Need("fine", columns=tuple(made.types())))
            made, named = upstream(written.key) or made, (*named, *made.types())
        filled += [(written.key, name) for name in (*made.types(), *provides[written.key].masks)]
        if made.columns is not None and not made.open:
            lacking = [name for name in named if name not in made.types() and name.lower() not in made.types()]
            unresolved += [Unresolved(name, (written.key,), "missing", written.field) for name in lacking]
    return replace(
        facts,
        provides=provides,
        needs=needs,
        unresolved=() if facts.has_errors() else first_of_each(unresolved),
        opaque=facts.opaque or tracer.opaque,
        faults=facts.faults + (() if facts.has_errors() else tuple(tracer.faults)),
        rendered=short_hash(facts.rendered, [provides[written.key].outward() for written in detail.written]),
    )


def _rejected(tracer: Tracer, dialect: str, filled: list[tuple[str, str]]) -> Traced:
    """A bad row's content may show any column, and so it inherits every mask, also those of where it was going."""
    every = sorted(
        {source for each in tracer.traced.values() for c in each.columns for source in c.sources} | {*filled}
    )
    try:
        columns = reject_columns(dialect)
    except ValueError:  # a dialect with no engine
        columns = tuple(ColumnSpec(column_name(name, dialect), "") for name in REJECT_COLUMNS)
    sources = {"content": tuple(every)}
    kept = tuple(Column(c.name, c.type or None, "", sources.get(c.name, ())) for c in columns)
    return Traced(dialect, kept, inputs=frozenset().union(*(each.inputs for each in tracer.traced.values())))
