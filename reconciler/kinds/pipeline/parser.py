"""Parses a Pipeline's steps into a Copy, and records every Connection and table that it uses as a dependency."""

import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import partial
from glob import escape
from typing import Any, Literal, NamedTuple, NotRequired

from msgspec.structs import replace

from reconciler.environments import PROD
from reconciler.expressions.steps import EMBEDDED, connections_of_steps
from reconciler.kinds.common import tasks
from reconciler.kinds.common.checks import COLUMNS_CHECK, TASK_CHECKS, Data, key_fits_mode, one_of
from reconciler.kinds.common.facts_builder import FactsBuilder, Placement, placement_of, store_of
from reconciler.kinds.common.owned_relations import stored_names
from reconciler.kinds.common.parameters import ParameterValues
from reconciler.kinds.common.rendering import RenderedSql, SqlRenderer
from reconciler.kinds.common.tasks import compile_tests
from reconciler.kinds.protocol import RunContext
from reconciler.model import facts, transfers
from reconciler.model.diagnostics import DefinitionCheck, Fault, FieldPath, Violation
from reconciler.model.repo_state import SchemaListing
from reconciler.model.specs import ColumnNote, FilledSpec, Mapped, OwnerSpec, TaskSpec, spec_of
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.sql.dialects import EMBEDDED_DIALECT
from reconciler.sql.dialects.types import normal_expression, normal_type
from reconciler.sql.names import column_name, column_spelling, quote_table, schema_name, stored_name

ACTIONS = ("input", "filter", "derive", "select", "join", "union", "output")
_CHOICES = {"input": ("table", "tables", "query", "path"), "output": ("table", "path"), "join": ("using", "on")}
_OF_FILES = ("format", "columns")
_SPREADSHEET = re.compile(r"\.(xls[xmb]|ods)$", re.IGNORECASE)
_OF_TABLES = ("mode", "key", "partition_by", "primary_key", "indexes", "tests")
_OPEN, _CLOSE = "select (\n", "\n)"
ROW_ACTIONS = ("filter", "derive", "select")


class PipelineSpec(TaskSpec, OwnerSpec, FilledSpec):
    connection: NotRequired[str]
    steps: list[Mapped]
    outputs: dict[str, dict[str, str]]
    columns: list[ColumnNote]
    allow_empty: bool
    max_errors: int
    rejects: NotRequired[dict[str, str]]


def _steps_are_whole(data: Data) -> Iterator[Violation]:
    names: set[str] = set()
    for index, step in enumerate(data.get("steps", ())):
        field = ("steps", index)
        yield from one_of(step, ACTIONS, field, "a step")
        for action in _CHOICES.keys() & step.keys():
            yield from one_of(step[action], _CHOICES[action], (*field, action), f"`{action}`")
            yield from _keys_fit_the_place(step[action], (*field, action))
        if "input" in step and "from" in step:
            yield Violation((*field, "from"), "an input takes no other step", "remove `from`")
        name = step.get("name", "")
        if name.isdecimal() or (name and (name.lower() in names or "output" in step)):
            why = "a number, or another step's" if "output" not in step else "of no use: no step can take an output"
            yield Violation((*field, "name"), f"the name `{name}` is {why}", "choose another, or remove it")
        names.add(name.lower())
    if "steps" in data and not any("output" in step for step in data["steps"]):
        yield Violation(("steps",), "the pipeline has no output", "add `- output: {table: schema.table}`")


def _rejects_have_room(data: Data) -> Iterator[Violation]:
    if "rejects" in data and not data.get("max_errors"):
        fix = "set `max_errors` to the number of bad rows that a run may put there"
        yield Violation(("rejects",), "`rejects` would stay empty, as the first bad row fails the run", fix)


def _keys_fit_the_place(end: Data, field: FieldPath) -> Iterator[Violation]:
    if "path" in end and "connection" not in end:
        yield Violation(field, "a `path` needs its file store", "add `connection`")
    for key in _OF_TABLES if "path" in end else _OF_FILES:
        if end.get(key) not in (None, [], "table"):
            yield Violation(
                (*field, key), f"`{key}` has no effect on a {'file' if 'path' in end else 'table'}", "remove it"
            )


def _keys_fit_each_output(data: Data) -> Iterator[Violation]:
    for index, step in enumerate(data.get("steps", ())):
        for problem in key_fits_mode(step.get("output", {})):
            yield problem._replace(field=("steps", index, "output", *problem.field))


CHECKS = (
    DefinitionCheck(_steps_are_whole, ("steps",)),
    DefinitionCheck(_keys_fit_each_output, ("steps",)),
    DefinitionCheck(_rejects_have_room, ("rejects", "max_errors")),
    *TASK_CHECKS,
    COLUMNS_CHECK,
)


class OutputTable(NamedTuple):
    """A table that the Pipeline writes."""

    placement: Placement
    table: TableName  # as written, before any `schema_map`
    located: TableName
    fills: bool  # a Table declares it
    spec: dict[str, Any]
    field: str


class PipelineParser:
    """Parses a Pipeline's definition. A step with an error is reported and left out, as are the steps that read it."""

    def __init__(self, builder: FactsBuilder, context: RunContext) -> None:
        self._builder, self._context, self.spec = builder, context, spec_of(builder.obj, PipelineSpec)
        self.placement = placement_of(builder, None)  # which is that of the embedded DuckDB too
        self.values = ParameterValues(builder, self.placement.schedule_zone(), context)
        self.places = {EMBEDDED: self.placement}
        self.steps: dict[str, transfers.PipelineStep] = {}
        self.fields: dict[str, str] = {}  # by step
        self.matches: dict[str, list[TableName]] = {}  # by step, the tables of the repo that its pattern matches
        self.sql: list[tuple[Placement, RenderedSql]] = []  # all that was written in SQL
        self.outputs: list[tuple[transfers.Write, OutputTable | None]] = []
        self.rejects: OutputTable | None = None
        self._renderers = {
            EMBEDDED: SqlRenderer(builder, self.placement, replace(context, environment=PROD), self.values)
        }
        self._named: dict[object, str] = {}

    def copy(self) -> transfers.Copy:
        spec = self.spec
        names, previous = list(_step_names(spec["steps"])), list[str]()
        for position, (name, step) in enumerate(zip(names, spec["steps"], strict=True)):
            action = next(key for key in ACTIONS if key in step)
            field, taken = f"steps.{position}.{action}", step.get("from") or previous
            if action == "input" or self._can_take(taken, names[:position], position, action):
                self._add(name, action, step[action], tuple(taken), field)
            previous = taken if action == "output" else [name]
        rejects = self._rejects(spec["rejects"]) if "rejects" in spec else None
        for name, read in self.steps.items():
            if isinstance(read, transfers.ReadTables):
                self.steps[name] = self._with_matches(name, read)
        return transfers.Copy(self.steps, tuple(output for output, _ in self.outputs), spec["max_errors"], rejects)

    def targets(self) -> list[OutputTable]:
        return [target for target in (*(target for _, target in self.outputs), self.rejects) if target]

    def row_filters(self) -> dict[str, dict[TableName, str]]:
        return {name: renderer.filters for name, renderer in self._renderers.items() if renderer.filters}

    def query(self, text: str, placement: Placement, field: str) -> RenderedSql:
        renderer = self._renderers[placement.connection]
        self.sql.append((placement, renderer.sql(renderer.with_values(text, field), field)))
        return self.sql[-1][1]

    def _can_take(self, taken: list[str], earlier: list[str], position: int, action: str) -> bool:
        is_several = action in ("join", "union")
        if unknown := [name for name in taken if name not in earlier]:
            fix = f"name one of {', '.join(earlier)}" if earlier else "start with an `input`"
            self._builder.error(
                f"no step before step {position + 1} is named {unknown[0]}", fix, f"steps.{position}.from"
            )
        elif not taken or (len(taken) > 1) != is_several:
            wanted, fix = ("several steps", "list them") if is_several else ("one step", "name it")
            message = f"`{action}` takes {wanted}, and step {position + 1} has {len(taken)}"
            self._builder.error(message, f"{fix} under `from`, after an `input`", f"steps.{position}")
        else:
            return all(name in self.steps for name in taken)
        return False

    def _add(self, name: str, action: str, spec: Any, of: tuple[str, ...], field: str) -> None:
        if action == "output":
            self._output(spec, of[0], field)
        elif step := self._input(name, spec, field) if action == "input" else self._transform(action, spec, of, field):
            self.steps[name], self.fields[name] = step, field

    def _input(self, name: str, spec: dict[str, Any], field: str) -> transfers.PipelineStep | None:
        if "path" in spec:
            columns = []
            for position, column in enumerate(spec.get("columns", ())):
                with self._builder.checking(f"{field}.columns.{position}.type", "use a type that DuckDB knows"):
                    heading = column_spelling(column["name"], EMBEDDED_DIALECT)
                    columns.append(ColumnSpec(heading, normal_type(column["type"], EMBEDDED_DIALECT)))
            connection, path = self._file(spec, "read", field)
            return transfers.ReadFiles(connection, path, spec.get("format", {}), tuple(columns))
        placement, renderer = self._database(spec, "read", field)
        if "query" in spec:
            return transfers.ReadQuery(
                placement.connection, self.query(spec["query"], placement, f"{field}.query").text, f"step {name}"
            )
        if "tables" in spec:
            schema, dot, pattern = spec["tables"].rpartition(".")
            if pattern[:1] in '"`' and len(pattern) > 2:
                pattern = pattern[1:-1]
            elif schema_name("A", placement.dialect) == "a":
                pattern = pattern.lower()
            within = renderer.table(f"{schema}{dot}any_table", f"{field}.tables")
            return within and transfers.ReadTables(placement.connection, within.schema, pattern)
        if table := renderer.table(spec["table"], f"{field}.table"):
            self._name_once((placement.connection, table), table, f"{field}.table")
            return transfers.ReadQuery(
                placement.connection, self._all_of(table, placement, f"{field}.table"), str(table)
            )
        return None

    def _all_of(self, table: TableName, placement: Placement, field: str) -> str:
        sql = self._renderers[placement.connection].sql(f"SELECT * FROM {quote_table(table, placement.dialect)}", field)
        self.sql.append((placement, sql))
        return sql.text

    def _with_matches(self, name: str, step: transfers.ReadTables) -> transfers.ReadTables:
        """Record the repo's tables that a pattern matches. The Pipeline's own outputs never match."""
        placement, renderer, field = self.places[step.connection], self._renderers[step.connection], self.fields[name]
        within = TableName(step.schema, "")
        listed = renderer.setting_of(within, lambda table: facts.listing_key(step.connection, table.schema))
        listed = listed or SchemaListing()
        own = [t.table.name for t in self.targets() if (t.placement, t.table.schema) == (placement, step.schema)]

        def is_match(table: str) -> bool:
            return fnmatchcase(table, step.pattern) and table not in own

        for key in (key for key in listed.others if is_match(facts.split_table_key(key)[1].name)):
            self._builder.need(key, facts.Dependency("fine", is_unfollowed=True))
        self.matches[name] = [within._replace(name=each) for each in listed.owned if is_match(each)]
        queries = {}
        for table in self.matches[name]:
            self._name_once((step.connection, table), table, f"{field}.tables")
            if renderer.row_filter(table):
                queries[table.name] = self._all_of(table, placement, f"{field}.tables")
            tasks.link_read(self._builder, placement, table, f"{field}.tables")
        return replace(step, schema=renderer.located(within).schema, queries=queries, excluded=tuple(own))

    def _transform(self, action: str, spec: Any, of: tuple[str, ...], field: str) -> transfers.PipelineStep:
        placement = self.places[connections_of_steps({**self.steps, "": transfers.Union(of)})[""]]
        if action in ROW_ACTIONS:
            return row_step(action, spec, of[0], placement, field, partial(self._expression, placement))
        if action == "union":
            return transfers.Union(of, spec == "distinct")
        if "on" in spec and len(of) > 2:
            self._builder.error("a join with `on` takes two steps", "use `using`, or join them two at a time", field)
        on = self._expression(placement, spec["on"], f"{field}.on") if "on" in spec else ""
        return transfers.Join(of, spec["type"], stored_names(spec.get("using", ()), placement), on)

    def _expression(self, placement: Placement, text: str, field: str) -> str:
        """Check and render one expression. A subquery in it is a read like any other, with its grant and row filter."""
        text = self._renderers[placement.connection].with_values(text, field)
        with self._builder.checking(field, f"write one {placement.dialect} expression, with text in single quotes"):
            normal_expression(text, placement.dialect)
            sql = self._renderers[placement.connection].sql(f"{_OPEN}{text}{_CLOSE}", field)
            if sql.outline.reads and placement.connection == EMBEDDED:
                raise ValueError("a step on files or on several connections can read a table only through an `input`")
            self.sql.append((placement, sql))
            return sql.text.removeprefix(_OPEN).removesuffix(_CLOSE)
        return "NULL"

    def _output(self, spec: dict[str, Any], of: str, field: str) -> None:
        allow_empty = self.spec["allow_empty"]
        if "path" in spec:
            connection, path = self._file(spec, "write", field)
            self._name_once((connection, path), path, f"{field}.path")
            self.outputs.append((transfers.WriteFile(of, connection, path, spec.get("format", {}), allow_empty), None))
        elif target := self._target(spec, field):
            placement, renderer = target.placement, self._renderers[target.placement.connection]
            tests = []
            for test in compile_tests(spec.get("tests", ()), target.table, placement, renderer):
                self.sql.append((placement, renderer.sql(test.sql, f"{field}.{test.field}")))
                tests.append(test.with_query(self.sql[-1][1].text))
            key = stored_names(spec.get("key") or spec.get("partition_by") or (), placement)
            mode = spec.get("mode", "table")
            write = transfers.WriteTable(of, placement.connection, target.located, mode, key, tuple(tests), allow_empty)
            self.outputs.append((write, target))

    def _rejects(self, spec: dict[str, Any]) -> transfers.Rejects | None:
        """Parse `rejects`. By default that table is on the Connection of the first output table."""
        beside = {"connection": self.targets()[0].placement.connection} if self.targets() else {}
        self.rejects = self._target(beside | spec | {"mode": "append"}, "rejects")
        return self.rejects and transfers.Rejects(self.rejects.placement.connection, self.rejects.located)

    def _target(self, spec: dict[str, Any], field: str) -> OutputTable | None:
        placement, renderer = self._database(spec, "write", field)
        if (table := renderer.table(spec["table"], f"{field}.table")) is None:
            return None
        self._name_once((placement.connection, table), table, f"{field}.table")
        fills = renderer.setting_of(table, lambda each: facts.declaration_key(placement.connection, each))
        return OutputTable(placement, table, renderer.located(table), bool(fills), spec, field)

    def _database(
        self, spec: dict[str, Any], access: Literal["read", "write"], field: str
    ) -> tuple[Placement, SqlRenderer]:
        placement = placement_of(self._builder, access, spec.get("connection"), f"{field}.connection")
        if placement.connection not in self.places:
            self.places[placement.connection] = placement
            self._renderers[placement.connection] = SqlRenderer(self._builder, placement, self._context, self.values)
        return placement, self._renderers[placement.connection]

    def _file(self, spec: dict[str, Any], access: Literal["read", "write"], field: str) -> tuple[str, str]:
        """Return a file's Connection and its path with values put in. In a pattern, a value matches only itself."""
        connection = store_of(self._builder, access, spec["connection"], f"{field}.connection")
        path = self.values.put_into(spec["path"], f"{field}.path", escape if access == "read" else str)
        if path.startswith("/") or ".." in path.split("/"):
            self._builder.error(
                f"its path would leave the base of {connection}", "write a path within it", f"{field}.path"
            )
        if _SPREADSHEET.search(path) and (access == "write" or "type" not in spec.get("format", {})):
            problem = f"{path} is named as a spreadsheet, which reconcile cannot {access}"
            self._builder.error(problem, "use a .csv file, which every spreadsheet opens and saves", f"{field}.path")
        return connection, path

    def _name_once(self, identity: object, shown: object, field: str) -> None:
        if (first := self._named.setdefault(identity, field)) != field:
            message = f"{self._builder.obj.id} names {shown} twice, in `{first}` and in `{field}`"
            fix = "name it once: several steps may take one input with `from`, and a `union` may feed one output"
            self._builder.faults.append(Fault("duplicate-table", message, fix, field=field))


def _step_names(steps: list[dict[str, Any]]) -> Iterator[str]:
    """Yield each step's name. An unnamed input goes by its table's name, and any other step by its number."""
    taken = {step["name"] for step in steps if "name" in step}
    for number, step in enumerate(steps, 1):
        bare = step.get("input", {}).get("table", "").rpartition(".")[2]
        name = step.get("name") or (bare if bare.isidentifier() and bare not in taken else str(number))
        taken.add(name)
        yield name


def row_step(
    action: str, given: Any, of: str, placement: Placement, field: str, expression: Callable[[str, str], str]
) -> transfers.Filter | transfers.Derive | transfers.Select:
    """Parse a filter, derive or select step. `expression` checks and renders some SQL, given with its field."""
    if action == "filter":
        return transfers.Filter((of,), expression(given, field))
    if action == "select":  # a column that it names twice, as in another letter case, goes on once
        names = {stored_name(name, placement.dialect): name for name in stored_names(given, placement)}
        return transfers.Select((of,), tuple(names.values()))
    # By name, since the order of keys is no part of a definition.
    terms = {name: expression(given[name], f"{field}.{name}") for name in sorted(given)}
    return transfers.Derive((of,), {column_name(name, placement.dialect): sql for name, sql in terms.items()})
