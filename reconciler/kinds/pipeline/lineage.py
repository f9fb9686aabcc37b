"""Traces column lineage through the steps of a Pipeline or a Stream, from the columns that the repo declares."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import dropwhile
from typing import NamedTuple

from msgspec.structs import replace

from reconciler.expressions.steps import StepInput, connections_of_steps, is_named, own_text, step_sql
from reconciler.kinds.common.exits import ExitColumns, shown_by
from reconciler.kinds.common.facts_builder import merged_dependency
from reconciler.kinds.common.sql_resolution import own_shape, upstream_shape
from reconciler.kinds.pipeline.traced_step import TracedStep, masked_after
from reconciler.kinds.protocol import Upstream
from reconciler.model.diagnostics import Fault
from reconciler.model.facts import Column, Dependency, Provision, Unresolved, table_key
from reconciler.model.graphs import reachable
from reconciler.model.objects import short_hash
from reconciler.model.tables import TableName
from reconciler.model.transfers import (
    Derive,
    Filter,
    Join,
    PipelineStep,
    ReadFiles,
    ReadQuery,
    ReadTables,
    Select,
    Transform,
    Union,
)
from reconciler.sql.dialects import EMBEDDED_DIALECT
from reconciler.sql.facts import ANY_COLUMN, SqlFacts, TableColumns
from reconciler.sql.lineage.resolve import resolve_sql
from reconciler.sql.lineage.values import unnumbered
from reconciler.sql.names import quote_table, stored_name
from reconciler.sql.outline import outline_sql


class SqlSettings(NamedTuple):
    """How to read SQL on one Connection."""

    dialect: str
    default_schema: str


class StepTracer:
    """Traces steps, and adds the columns that they use to `needs`, which has a key for each table that is read."""

    def __init__(
        self,
        sites: Mapping[str, SqlSettings],
        needs: dict[str, Dependency],
        upstream: Upstream,
        written: Mapping[str, Provision] = {},
    ) -> None:
        """`written` has the object's own tables, for SQL that runs after they are filled."""
        self._sites, self._needs, self._upstream, self._written = sites, needs, upstream, written
        self.traced: dict[str, TracedStep] = {}
        self.unresolved: list[Unresolved] = []
        self.faults: list[Fault] = []
        self.opaque = False

    def trace(
        self, steps: Mapping[str, PipelineStep], fields: Mapping[str, str], matches: Mapping[str, list[TableName]]
    ) -> None:
        sites = connections_of_steps(steps)
        for name, step in steps.items():
            if isinstance(step, ReadFiles):
                columns = tuple(
                    Column(stored_name(column.name, EMBEDDED_DIALECT), column.type) for column in step.columns
                )
                rows = short_hash(step.connection, step.path, step.format)
                self.traced[name] = TracedStep(EMBEDDED_DIALECT, columns, not columns, rows=rows)
            elif isinstance(step, ReadTables):
                self.traced[name] = self._matching(step, matches[name])
            elif isinstance(step, ReadQuery):
                self.traced[name] = self._query(step.query, step.connection, fields[name])
            else:
                self.traced[name] = self._transformed(step, sites[name], fields[name])

    def use(self, sources: Iterable[tuple[str, str]], field: str, *, for_rows: bool = False) -> None:
        for key, name in sources:
            if key in self._needs:
                need = Dependency("fine", columns=(name,), row_columns=(name,) if for_rows else ())
                self._needs[key] = merged_dependency(self._needs[key], need)
                if (shape := self._shape(key)) and not shape.open and name not in dict(shape.columns):
                    self.unresolved.append(Unresolved(name, (key,), "missing", field))

    def pass_on(self, traced: TracedStep) -> None:
        """Record that a step passes on every column of its starred tables, also columns that they gain later."""
        for key in traced.stars & self._needs.keys():
            self._needs[key] = merged_dependency(self._needs[key], Dependency("fine", star=True))

    def check(self, text: str, site: str, field: str, written: Mapping[str, Provision]) -> ExitColumns:
        """Trace a test or an output, which runs once the tables are `written`. Return what it may show."""
        later = StepTracer(self._sites, self._needs, self._upstream, written)
        _, sql = later._bound(text, site, field, {})
        self.unresolved += later.unresolved
        return shown_by(sql, site, lambda table: later._shape(table_key(site, table)))

    def sources_of_every_step(self) -> set[tuple[str, str]]:
        steps = self.traced.values()
        listed = {source for each in steps for column in each.columns for source in column.sources}
        shapes = {key: self._shape(key) for key in frozenset[str]().union(*(each.stars for each in steps))}
        unlisted = {(key, name) for key, shape in shapes.items() if shape and shape.open for name in shape.masked}
        return listed.union(unlisted, *(each.unlisted_sources for each in steps))

    def _query(self, text: str, site: str, field: str) -> TracedStep:
        traced, sql = self._bound(text, site, field, {})
        stars, output = frozenset(table_key(site, table) for table in sql.stars), sql.outputs.get(None)
        unlisted = ((table_key(site, table), name) for table, name in (output.unlisted_sources if output else ()))
        masked = self._masked_in(stars) if traced.open else ()
        return traced._replace(
            stars=stars,
            masked=masked,
            unlisted_sources=tuple(unlisted),
            may_have_more=traced.is_unordered,
            may_rename_masks=bool(output and output.may_renumber_masks),
        )

    def _masked_columns(self, step: TracedStep) -> Iterator[str]:
        """Yield the names, in lower case, of a step's listed columns that come from a masked one."""
        keys = {key for column in step.columns for key, _ in column.sources}
        masked = {(key, name) for key in keys if (shape := self._shape(key)) for name in shape.masked}
        for column in step.columns:
            if any((key, name.lower()) in masked or (key, ANY_COLUMN) in masked for key, name in column.sources):
                yield column.name.lower()

    def _masked_in(self, keys: Iterable[str]) -> tuple[str, ...]:
        shapes = (shape for key in keys if (shape := self._shape(key)) and shape.open)
        return tuple(sorted({name for shape in shapes for name in shape.masked}))

    def _matching(self, step: ReadTables, tables: list[TableName]) -> TracedStep:
        keys = [table_key(step.connection, table) for table in tables]
        shapes = [self._shape(key) or TableColumns((), True) for key in keys]
        types: dict[str, str | None] = {}
        for name, type in (column for shape in shapes for column in shape.columns):
            types[name] = type if types.get(name, type) == type else None
        columns = tuple(
            Column(name, type, "", tuple((key, name) for key in keys), is_copy=True) for name, type in types.items()
        )
        is_open = not shapes or any(shape.open for shape in shapes)
        rows = short_hash(step.connection, step.schema, step.pattern, keys)
        inputs = frozenset((key, "") for key in keys)
        dialect, masked = self._sites[step.connection].dialect, self._masked_in(keys)
        is_unordered = any(shape.is_unordered for shape in shapes)
        return TracedStep(
            dialect, columns, is_open, frozenset(keys), rows, inputs, masked, is_unordered, may_have_more=True
        )

    def _transformed(self, step: Transform, site: str, field: str) -> TracedStep:
        dialect = self._sites[site].dialect
        above = {TableName("_steps", f"s{n}"): self.traced[name].carried(dialect) for n, name in enumerate(step.of)}
        # A derived column replaces a listed one of its name, which `*` would keep beside it.
        sources = [
            StepInput(quote_table(table, dialect), None if each.open and not isinstance(step, Derive) else each.names)
            for table, each in above.items()
        ]
        try:
            text, _ = step_sql(step, sources, dialect)
        except ValueError as error:
            self.faults.append(Fault("broken-column", str(error), "`select` the same columns in each", field=field))
            return TracedStep(dialect, open=True, inputs=frozenset().union(*(each.inputs for each in above.values())))
        traced, sql = self._bound(text, site, field, above)
        for table, each in above.items():
            named = [name for name in sorted(sql.uses.get(table, ())) if is_named(name, own_text(step))]
            self.use((source for name in named for source in self._column(each, name).sources), field)
        inputs = list(above.values())
        first, is_open = inputs[0], self._is_open(step, inputs, traced)
        if isinstance(step, Filter | Select | Derive):
            derived = step.columns if isinstance(step, Derive) else ()
            kept = (column if column.name in derived else self._column(first, column.name) for column in traced.columns)
            traced = traced._replace(columns=tuple(kept))
        elif is_open:  # the SQL of a run will match the columns by name, which a `*` does not
            names = dict.fromkeys(column.name for each in inputs for column in each.columns)
            traced = traced._replace(columns=tuple(self._column_from_inputs(step, name) for name in names))
        passed_on = [] if isinstance(step, Select) else inputs
        return traced._replace(
            open=is_open,
            stars=frozenset(key for each in passed_on for key in each.stars),
            rows=first.rows if isinstance(step, Select | Derive) else traced.rows,
            masked=masked_after(step, inputs) if is_open else (),
            is_unordered=any(each.is_unordered for each in passed_on),
            may_have_more=any(each.may_have_more for each in passed_on),
            may_rename_masks=any(each.may_rename_masks for each in passed_on) or self._may_rename_masks(step, inputs),
            made_by=step,
        )

    def _is_open(self, step: Transform, inputs: list[TracedStep], traced: TracedStep) -> bool:
        """Whether a step may give columns that it does not list. Those of an external table count if one is masked."""
        first = inputs[0]
        if isinstance(step, Derive):  # which would replace the other column of that name, and leave the masked one
            replaced = {name.lower() for name in step.columns}
            return first.open or (first.may_rename_masks and not replaced.isdisjoint(self._masked_columns(first)))
        if isinstance(step, Union) and any(each.masked for each in inputs):
            return all(each.open or each.may_have_more for each in inputs)
        return traced.open

    def _may_rename_masks(self, step: Transform, inputs: list[TracedStep]) -> bool:
        later = list(dropwhile(lambda each: not each.may_have_more, inputs))[1:]
        return isinstance(step, Join) and any(any(self._masked_columns(each)) for each in later)

    def _column(self, step: TracedStep, name: str) -> Column:
        if listed := step.listed(name):
            return listed
        return self._column_from_inputs(step.made_by, name) if step.made_by else self._starred(step, name)

    def _starred(self, step: TracedStep, name: str) -> Column:
        """Return a column that a step may read through a `*`, perhaps as a duplicate that the database has numbered."""
        keys = [key for key in step.stars if not (shape := self._shape(key)) or shape.open]
        others = set(step.unlisted_sources)
        if (stem := unnumbered(name)) != name.lower() and len(step.stars) + bool(step.columns) > 1:
            others.update((key, each) for key in keys for each in self._masked_in([key]) if unnumbered(each) == stem)
            others.update(each for c in step.columns if unnumbered(c.name) == stem for each in c.sources)
        return Column(name, None, "", tuple(sorted(others.union((key, name) for key in keys))), is_copy=not others)

    def _column_from_inputs(self, step: Transform, name: str) -> Column:
        """Return a column of a step with an undeclared input. It gets the sources of each column that it may be."""

        def further_up(place: tuple[str, str]) -> Iterable[tuple[str, str]]:
            above = self.traced[place[0]]
            return self._candidates(above.made_by, place[1]) if above.made_by and not above.named(place[1]) else ()

        found: list[Column] = []
        for origin, column in sorted(reachable(self._candidates(step, name), further_up)):
            above = self.traced[origin]
            found += above.named(column) or ([] if above.made_by else [self._starred(above, column)])
        logic = short_hash([each.expression for each in found])
        sources = tuple(sorted({source for each in found for source in each.sources}))
        return Column(name, None, logic, sources, is_copy=all(each.is_copy or not each.sources for each in found))

    def _candidates(self, step: Transform, name: str) -> Iterator[tuple[str, str]]:
        """Yield each input step that may give a step's column, with the name that the column has there."""
        is_join = isinstance(step, Join)
        is_key = isinstance(step, Join) and name.lower() in map(str.lower, step.using)
        is_taken = False  # in a join, by an earlier input
        for place, origin in enumerate(step.of):
            above, prefix = self.traced[origin], f"{origin}_"
            names = [] if is_taken else [name]
            names += [name[len(prefix) :]] if is_join and place and name.lower().startswith(prefix.lower()) else []
            yield from ((origin, each) for each in names if above.open or above.named(each))
            is_taken |= is_join and not is_key and bool(above.listed(name))

    def _bound(
        self, text: str, site: str, field: str, steps: Mapping[TableName, TracedStep]
    ) -> tuple[TracedStep, SqlFacts]:
        """Resolve a step's SQL. `steps` are the earlier steps that stand behind some of its table names."""

        def shape_of(table: TableName) -> TableColumns | None:
            if table not in steps:
                return self._shape(table_key(site, table))
            step = steps[table]
            masked = (*step.masked, *self._masked_columns(step))
            return TableColumns([(each.name, each.type) for each in step.columns], step.open, masked, step.is_unordered)

        def origin(table: TableName, name: str) -> Column:
            stored = Column(name, None, "", ((table_key(site, table), name),), is_copy=True)
            return self._column(steps[table], name) if table in steps else stored

        outline = outline_sql(text, *self._sites[site])
        sql = resolve_sql(outline, shape_of)
        self.opaque |= sql.opaque
        for table, names in sql.uses.items():
            self.use(((table_key(site, table), name) for name in sorted(names) if table not in steps), field)
        deciding = [origin(*each) for each in sorted(sql.row_sources)]
        row_sources = [source for column in deciding for source in column.sources]
        self.use(row_sources, field, for_rows=True)
        read = ((table_key(site, table), "") for table in outline.reads if table not in steps)
        inputs = frozenset(row_sources).union(read, *(each.inputs for each in steps.values()))
        for problem in sql.problems:
            keys = {key for t in problem.tables for key in (steps[t].stars if t in steps else [table_key(site, t)])}
            self.unresolved.append(Unresolved(problem.column, tuple(sorted(keys)), problem.reason, field))
        dialect, output = self._sites[site].dialect, sql.outputs.get(None)
        if output is None:
            return TracedStep(dialect, open=True, inputs=inputs), sql
        columns = {}
        for column in output.columns:
            origins = [origin(*source) for source in column.sources]
            logic = short_hash(column.expression, [each.expression for each in origins])
            sources = tuple(sorted({source for each in origins for source in each.sources}))
            is_copy = column.is_copy and all(each.is_copy or not each.sources for each in origins)
            columns[column.name] = Column(column.name, column.type, logic, sources, is_copy=is_copy)
        rows = short_hash(output.rows, [each.rows for each in steps.values()], [c.expression for c in deciding])
        traced = TracedStep(dialect, tuple(columns.values()), output.open, rows=rows, inputs=inputs)
        return traced._replace(is_unordered=output.is_unordered), sql

    def _shape(self, key: str) -> TableColumns | None:
        if key in self._written:
            table = self._written[key]
            # A run may give it more columns, and may keep the letter case of a name that lineage has folded.
            return own_shape(replace(table, open=True) if table.owns else self._upstream(key))
        return upstream_shape(self._upstream, key) if key in self._needs else None


def first_of_each(unresolved: list[Unresolved]) -> tuple[Unresolved, ...]:
    """Keep each missing column's report at the first step that lacks it."""
    return tuple({(each.column, each.keys): each for each in unresolved[::-1]}.values())
