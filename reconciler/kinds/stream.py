"""Stream: tables that follow those of another database, change by change."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple, NotRequired

from msgspec.structs import replace

from reconciler.environments import Environment
from reconciler.expressions.parameters import names_in_sql
from reconciler.kinds.common import tasks
from reconciler.kinds.common.checks import Data, columns_are_distinct, one_of, row_steps_are_whole, with_has_a_template
from reconciler.kinds.common.engine_limits import ENGINE_LIMIT
from reconciler.kinds.common.facts_builder import PLAN_CONTEXT, FactsBuilder, placement_of
from reconciler.kinds.common.masking import masked_in, missing_mask_faults, set_masks
from reconciler.kinds.common.owned_relations import ensure_tables, meaningful_notes, provide_table, relation_of
from reconciler.kinds.common.rendering import SqlRenderer
from reconciler.kinds.common.tasks import reason_given_to_wait
from reconciler.kinds.pipeline.lineage import SqlSettings, StepTracer, first_of_each
from reconciler.kinds.pipeline.parser import row_step
from reconciler.kinds.protocol import Kind, Outline, PublishContext, RunContext, Settings, Upstream
from reconciler.kinds.template import filled_steps, use_template
from reconciler.model.builds import BuildFacts
from reconciler.model.diagnostics import DefinitionCheck, Violation
from reconciler.model.facts import Facts, table_key
from reconciler.model.objects import Object, short_hash
from reconciler.model.specs import (
    ColumnNote,
    FilledSpec,
    IndexSpec,
    Mapped,
    ObjectSpec,
    OwnerSpec,
    TemplateValues,
    spec_of,
)
from reconciler.model.tables import TableName
from reconciler.model.transfers import (
    Derive,
    DetachStream,
    Filter,
    PipelineStep,
    PrepareStream,
    ReadQuery,
    Replication,
    Select,
    StreamedTable,
)
from reconciler.model.work import Publication
from reconciler.sql.dialects.abilities import abilities_of
from reconciler.sql.dialects.rules import dialects_with_change_log, rules_of
from reconciler.sql.dialects.types import looks_beyond_its_row, normal_expression
from reconciler.sql.names import quote_table
from reconciler.sql.outline import outline_sql


class StreamedTableSpec(TemplateValues):
    table: str
    target: str
    steps: NotRequired[list[Mapped]]
    template: NotRequired[str]
    columns: list[ColumnNote]
    indexes: list[IndexSpec]


class StreamSpec(ObjectSpec, OwnerSpec, FilledSpec):
    connection: NotRequired[str]
    source: str
    tables: list[StreamedTableSpec]
    state: Literal["active", "paused"]
    interval: int
    snapshot: int


class _Chain(NamedTuple):
    """The steps of one streamed table, in the form that a Pipeline's have."""

    steps: dict[str, PipelineStep]
    fields: dict[str, str]
    key: str  # of its target
    field: str


class _Detail(NamedTuple):
    source: str
    site: SqlSettings
    chains: list[_Chain]


class _StreamParser:
    """Parses a Stream's definition, and reports its errors to the builder."""

    def __init__(self, builder: FactsBuilder, context: RunContext) -> None:
        self._builder, self.spec = builder, spec_of(builder.obj, StreamSpec)
        self.source = placement_of(builder, "read", self.spec["source"], "source")
        self.target = placement_of(builder, "write")
        self._reader = SqlRenderer(builder, self.source, context)
        self._writer = SqlRenderer(builder, self.target, context, self._reader.values)
        self._named: dict[str, str] = {}
        self.tables: list[StreamedTable] = []
        self.chains: list[_Chain] = []
        if self.source.address and not rules_of(self.source.dialect).has_change_log:
            message = f"its source {self.source.connection} is {self.source.dialect}, which has no log to follow"
            fix = f"name a {' or '.join(dialects_with_change_log())} Connection, or use a Pipeline"
            self._builder.error(message, fix, "source")
        if not abilities_of(self.target.dialect).takes_streams:
            message = f"its target {self.target.connection} is {self.target.dialect}, which takes no changes row by row"
            fix = "use a Pipeline in `mode: merge`, or stream into another database and copy from there"
            self._builder.error(message, fix, "connection", ENGINE_LIMIT)
        for position, spec in enumerate(self.spec["tables"]):
            self._add(spec, f"tables.{position}")

    def _add(self, spec: StreamedTableSpec, field: str) -> None:
        source, target = self.source, self.target
        table = self._reader.table(spec["table"], f"{field}.table")
        into = self._writer.table(spec["target"], f"{field}.target")
        if table is None or into is None:
            return
        self._name_once(table_key(source.connection, table), table, f"{field}.table")
        self._name_once(table_key(target.connection, into), into, f"{field}.target")
        tasks.link_read(self._builder, source, table, f"{field}.table")
        provide_table(self._builder, target, into, "rebuilt")
        set_masks(self._builder, table_key(target.connection, into), spec["columns"], f"{field}.columns")
        query = self._reader.sql(f"SELECT * FROM {quote_table(table, source.dialect)}", f"{field}.table").text
        use = use_template(self._builder, "steps", spec, f"{field}.") if "template" in spec else None
        specs = filled_steps(use, source.dialect) if use else spec.get("steps", ())
        named = dict(self._steps(specs, table.name, f"{field}.{'template' if use else 'steps'}"))
        steps = tuple(named.values())
        logic = short_hash(self.spec["snapshot"], source.address, query, list(map(self._meaning, steps)))
        self.tables.append(StreamedTable(self._reader.located(table), query, steps, self._writer.located(into), logic))
        self.chains.append(
            _Chain(
                {table.name: ReadQuery(source.connection, query, str(table)), **named},
                {table.name: f"{field}.table"} | {name: name for name in named},
                table_key(target.connection, into),
                field,
            )
        )

    def _steps(
        self, specs: Iterable[dict[str, Any]], previous: str, within: str
    ) -> Iterator[tuple[str, Filter | Derive | Select]]:
        """Yield each step, named after its field."""
        for position, spec in enumerate(specs):
            [(action, given)] = spec.items()
            field = f"{within}.{position}.{action}"
            yield field, row_step(action, given, previous, self.source, field, self._expression)
            previous = field

    def _expression(self, text: str, field: str) -> str:
        placement, values = self.source, self._reader.values
        if names := [name for name in names_in_sql(text, placement.dialect) if not values.namespace(name)]:
            message = f"${{{names[0]}}} has no value, since Variables and dates are not available in a Stream"
            values.report(message, "write the value itself", field, names[0])
            return "NULL"
        text = self._reader.with_values(text, field)
        with self._builder.checking(field, f"write one {placement.dialect} expression over the columns of one row"):
            normal_expression(text, placement.dialect)
            if outline_sql(f"select (\n{text}\n)", placement.dialect, placement.default_schema).reads:
                raise ValueError("a step cannot read a table, as the Stream would not hear of changes there")
            if looks_beyond_its_row(text, placement.dialect):
                raise ValueError("a step cannot use a window or an aggregate, nor make several rows of one")
            return text
        return "NULL"

    def _meaning(self, step: Filter | Derive | Select) -> object:
        """Return a step without its SQL's layout, a change to which is no reason to copy a table again."""
        if isinstance(step, Select):
            return step.columns
        terms = step.columns if isinstance(step, Derive) else {"": step.condition}
        return {name: normal_expression(text, self.source.dialect) for name, text in terms.items()}

    def _name_once(self, key: str, table: TableName, field: str) -> None:
        if (first := self._named.setdefault(key, field)) != field:
            message = f"it names {table} twice, in `{first}` and in `{field}`"
            self._builder.error(message, "name each table once", field, "duplicate-table")

    def replication(self) -> Replication:
        spec, ends = self.spec, (self.source.connection, self.target.connection)
        return Replication(self._builder.obj.id, *ends, tuple(self.tables), spec["interval"], spec["state"] == "paused")


def _wait_reason(builder: FactsBuilder) -> str:
    return "it is paused" if builder.spec["state"] == "paused" else reason_given_to_wait(builder)


def _outline(obj: Object, settings: Settings) -> Outline:
    builder = FactsBuilder(obj, settings)
    parser = _StreamParser(builder, PLAN_CONTEXT)
    source, target = parser.source, parser.target
    logic = [(table.target, table.logic) for table in parser.tables]
    layouts = [(spec["indexes"], meaningful_notes(spec["columns"])) for spec in parser.spec["tables"]]
    facts = builder.facts(
        {"tables": (layouts, logic), "layouts": layouts},
        shape=("tables", "state", "interval"),
        rendered=short_hash(source.connection, target.connection, target.address, target.owner, logic),
        runs="always",
        build=BuildFacts("first load", wait_reason=_wait_reason(builder)),
        category="processing" if any(table.steps for table in parser.tables) else "integration",
    )
    return Outline(facts, _Detail(source.connection, SqlSettings(source.dialect, source.default_schema), parser.chains))


def _resolve(outline: Outline, upstream: Upstream) -> Facts:
    facts, (source, site, chains) = outline.facts, outline.detail
    provides, needs = dict(facts.provides), dict(facts.needs)
    tracer = StepTracer({source: site}, needs, upstream)
    for steps, fields, key, field in chains:
        tracer.trace(steps, fields, {})
        traced = tracer.traced[list(steps)[-1]].carried(provides[key].dialect)
        tracer.pass_on(traced)
        provides[key] = traced.filling(provides[key])
        tracer.faults += missing_mask_faults([traced.open_if_partial(provides[key])], f"{field}.columns")
    return replace(
        facts,
        provides=provides,
        needs=needs,
        unresolved=() if facts.has_errors() else first_of_each(tracer.unresolved),
        opaque=tracer.opaque,
        faults=facts.faults + (() if facts.has_errors() else tuple(tracer.faults)),
        rendered=short_hash(facts.rendered, [provides[chain.key].shape_and_marks() for chain in chains]),
    )


def _publish(obj: Object, settings: Settings, context: PublishContext) -> Publication:
    if not context.environment.is_production:  # its source there is not followed
        return Publication()
    builder = FactsBuilder(obj, settings)
    parser = _StreamParser(builder, context.run_context())
    builder.raise_errors()
    shared: dict[str, Any] = {key: obj.spec[key] for key in ("privileges", "description") if key in obj.spec}
    relations = [
        relation_of({**shared, **spec}, parser.target, table.target, "rebuilt")
        for spec, table in zip(parser.spec["tables"], parser.tables, strict=True)
    ]
    pairs, dialect = zip(ensure_tables(relations, context), parser.spec["tables"], strict=True), parser.target.dialect
    owned = tuple(replace(ensure, masked_columns=masked_in(spec["columns"], dialect)) for ensure, spec in pairs)
    work = PrepareStream(parser.replication(), owned)
    return Publication(work=(work,), owned=tuple(relations))


def _replication(obj: Object, settings: Settings) -> Replication:
    return _StreamParser(FactsBuilder(obj, settings), PLAN_CONTEXT).replication()


def _retire(old: Object, settings: Settings, environment: Environment, new: Publication) -> list[DetachStream]:
    """Release the source's log, unless the new version follows the same source under the same id."""
    was = _replication(old, settings)
    followed = [(each.replication.id, each.replication.source) for each in new.work if isinstance(each, PrepareStream)]
    return [DetachStream(was.id, was.source)] * (environment.is_production and (was.id, was.source) not in followed)


def _tables_are_whole(data: Data) -> Iterator[Violation]:
    for index, table in enumerate(data.get("tables", ())):
        problems = [*row_steps_are_whole(table), *with_has_a_template(table), *columns_are_distinct(table)]
        problems += one_of(table, ("steps", "template"), (), "it") if "steps" in table else ()
        yield from (problem._replace(field=("tables", index, *problem.field)) for problem in problems)


KIND = Kind(
    StreamSpec,
    rank=2,
    outline=_outline,
    checks=(DefinitionCheck(_tables_are_whole, ("tables",)),),
    resolve=_resolve,
    publish=_publish,
    retire=_retire,
    replication=_replication,
)
