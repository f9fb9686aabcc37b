"""From a Pipeline's steps to a Copy, with every connection and table that it uses recorded as a need."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import partial
from glob import escape
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from reconciler.kinds.common import tasks
from reconciler.kinds.common.data_tests import compile_tests
from reconciler.kinds.common.draft import Draft
from reconciler.kinds.common.holdings import folded
from reconciler.kinds.common.placement import Place, place_of, store_of
from reconciler.kinds.common.rendering import Renderer, Sql
from reconciler.kinds.common.values import Values
from reconciler.kinds.pipeline.row_steps import ROW_ACTIONS, row_step
from reconciler.language.sql import column_spelling, normal_expression, normal_type, quote_table, schema_name
from reconciler.language.steps import EMBEDDED, sites_of
from reconciler.model import keys
from reconciler.model.copying import (
    Copy,
    Join,
    ReadFiles,
    ReadQuery,
    ReadTables,
    Rejects,
    Step,
    Union,
    Write,
    WriteFile,
    WriteTable,
)
from reconciler.model.findings import Fault
from reconciler.model.runs import Occasion
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.model.work import DataTest

ACTIONS = ("input", *ROW_ACTIONS, "join", "union", "output")
_OPEN, _CLOSE = "select (\n", "\n)"


class Target(NamedTuple):
    """A table that it writes."""

    place: Place
    table: TableName  # as written, before any `schema_map`
    located: TableName
    fills: bool  # a Table declares it
    spec: dict[str, Any]
    field: str


class Reading:
    """Faults go to the draft. A step that has one is left out, and so are those that take it."""

    def __init__(self, draft: Draft, occasion: Occasion) -> None:
        self._draft, self._occasion = draft, occasion
        self.place = place_of(draft, None)  # which is that of the embedded DuckDB too
        self.values = Values(draft, self.place.schedule_zone(), occasion)
        self.places = {EMBEDDED: self.place}
        self.steps: dict[str, Step] = {}
        self.fields: dict[str, str] = {}  # by step
        self.matches: dict[str, list[TableName]] = {}  # by step, the tables of the repo that its pattern matches
        self.sql: list[tuple[Place, Sql]] = []  # all that was written in SQL
        self.outputs: list[tuple[Write, Target | None]] = []
        self.rejects: Target | None = None
        self._renderers = {EMBEDDED: Renderer(draft, self.place, replace(occasion, env="prod"), self.values)}
        self._named: dict[object, str] = {}

    def copy(self) -> Copy:
        spec = self._draft.spec
        names, previous = list(_step_names(spec["steps"])), list[str]()
        for position, (name, step) in enumerate(zip(names, spec["steps"], strict=True)):
            action = next(key for key in ACTIONS if key in step)
            field, taken = f"steps.{position}.{action}", step.get("from") or previous
            if action == "input" or self._can_take(taken, names[:position], position, action):
                self._add(name, action, step[action], tuple(taken), field)
            previous = taken if action == "output" else [name]
        rejects = self._rejects(spec["rejects"]) if "rejects" in spec else None
        for name, step in self.steps.items():
            if isinstance(step, ReadTables):
                self.steps[name] = self._with_matches(name, step)
        return Copy(self.steps, tuple(output for output, _ in self.outputs), spec["max_errors"], rejects)

    def targets(self) -> list[Target]:
        return [target for target in (*(target for _, target in self.outputs), self.rejects) if target]

    def row_filters(self) -> dict[str, dict[TableName, str]]:
        return {name: renderer.filters for name, renderer in self._renderers.items() if renderer.filters}

    def query(self, text: str, place: Place, field: str) -> Sql:
        renderer = self._renderers[place.connection]
        self.sql.append((place, renderer.sql(renderer.with_values(text, field), field)))
        return self.sql[-1][1]

    def _can_take(self, taken: list[str], earlier: list[str], position: int, action: str) -> bool:
        is_several = action in ("join", "union")
        if unknown := [name for name in taken if name not in earlier]:
            fix = f"name one of {', '.join(earlier)}" if earlier else "start with an `input`"
            self._draft.fault(
                f"no step before step {position + 1} is named {unknown[0]}", fix, f"steps.{position}.from"
            )
        elif not taken or (len(taken) > 1) != is_several:
            wanted, fix = ("several steps", "list them") if is_several else ("one step", "name it")
            message = f"`{action}` takes {wanted}, and step {position + 1} has {len(taken)}"
            self._draft.fault(message, f"{fix} under `from`, after an `input`", f"steps.{position}")
        else:
            return all(name in self.steps for name in taken)
        return False

    def _add(self, name: str, action: str, spec: Any, of: tuple[str, ...], field: str) -> None:
        if action == "output":
            self._output(spec, of[0], field)
        elif step := self._input(name, spec, field) if action == "input" else self._transform(action, spec, of, field):
            self.steps[name], self.fields[name] = step, field

    def _input(self, name: str, spec: dict[str, Any], field: str) -> Step | None:
        if "path" in spec:
            columns = []
            for position, column in enumerate(spec.get("columns", ())):
                with self._draft.checking(f"{field}.columns.{position}.type", "use a type that DuckDB knows"):
                    heading = column_spelling(column["name"], "duckdb")
                    columns.append(ColumnSpec(heading, normal_type(column["type"], "duckdb")))
            connection, path = self._file(spec, "read", field)
            return ReadFiles(connection, path, spec.get("format", {}), tuple(columns))
        place, renderer = self._database(spec, "read", field)
        if "query" in spec:
            return ReadQuery(place.connection, self.query(spec["query"], place, f"{field}.query").text, f"step {name}")
        if "tables" in spec:
            schema, dot, pattern = spec["tables"].rpartition(".")
            if pattern[:1] in '"`' and len(pattern) > 2:
                pattern = pattern[1:-1]
            elif schema_name("A", place.dialect) == "a":
                pattern = pattern.lower()
            within = renderer.table(f"{schema}{dot}any_table", f"{field}.tables")
            return within and ReadTables(place.connection, within.schema, pattern)
        if table := renderer.table(spec["table"], f"{field}.table"):
            self._name_once((place.connection, table), table, f"{field}.table")
            return ReadQuery(place.connection, self._all_of(table, place, f"{field}.table"), str(table))
        return None

    def _all_of(self, table: TableName, place: Place, field: str) -> str:
        sql = self._renderers[place.connection].sql(f"SELECT * FROM {quote_table(table, place.dialect)}", field)
        self.sql.append((place, sql))
        return sql.text

    def _with_matches(self, name: str, step: ReadTables) -> ReadTables:
        """Its own outputs never match."""
        place, renderer, field = self.places[step.connection], self._renderers[step.connection], self.fields[name]
        within = TableName(step.schema, "")
        listed = renderer.setting_of(within, lambda table: keys.listing_key(step.connection, table.schema)) or ()
        own = [t.table.name for t in self.targets() if (t.place, t.table.schema) == (place, step.schema)]
        names = [each for each in listed if fnmatchcase(each, step.pattern) and each not in own]
        self.matches[name] = [within._replace(name=each) for each in names]
        queries = {}
        for table in self.matches[name]:
            self._name_once((step.connection, table), table, f"{field}.tables")
            if renderer.row_filter(table):
                queries[table.name] = self._all_of(table, place, f"{field}.tables")
            tasks.link_read(self._draft, place, table, f"{field}.tables")
        return replace(step, schema=renderer.located(within).schema, queries=queries, excluded=tuple(own))

    def _transform(self, action: str, spec: Any, of: tuple[str, ...], field: str) -> Step:
        place = self.places[sites_of({**self.steps, "": Union(of)})[""]]
        if action in ROW_ACTIONS:
            return row_step(action, spec, of[0], place, field, partial(self._expression, place))
        if action == "union":
            return Union(of, spec == "distinct")
        if "on" in spec and len(of) > 2:
            self._draft.fault("a join with `on` takes two steps", "use `using`, or join them two at a time", field)
        on = self._expression(place, spec["on"], f"{field}.on") if "on" in spec else ""
        return Join(of, spec["type"], folded(spec.get("using", ()), place), on)

    def _expression(self, place: Place, text: str, field: str) -> str:
        """A subquery in it is a read like any other, with its grant and its row filter."""
        text = self._renderers[place.connection].with_values(text, field)
        with self._draft.checking(field, f"write one {place.dialect} expression, with text in single quotes"):
            normal_expression(text, place.dialect)
            sql = self._renderers[place.connection].sql(f"{_OPEN}{text}{_CLOSE}", field)
            if sql.outline.reads and place.connection == EMBEDDED:
                raise ValueError("a step on files or on several connections can read a table only through an `input`")
            self.sql.append((place, sql))
            return sql.text.removeprefix(_OPEN).removesuffix(_CLOSE)
        return "NULL"

    def _output(self, spec: dict[str, Any], of: str, field: str) -> None:
        allow_empty = self._draft.spec["allow_empty"]
        if "path" in spec:
            connection, path = self._file(spec, "write", field)
            self._name_once((connection, path), path, f"{field}.path")
            self.outputs.append((WriteFile(of, connection, path, spec.get("format", {}), allow_empty), None))
        elif target := self._target(spec, field):
            place, renderer = target.place, self._renderers[target.place.connection]
            tests = []
            for test in compile_tests(spec.get("tests", ()), target.table, place, renderer):
                self.sql.append((place, renderer.sql(test.sql, f"{field}.{test.field}")))
                tests.append(DataTest(test.name, self.sql[-1][1].text, test.only_warns))
            key = folded(spec.get("key") or spec.get("partition_by") or (), place)
            mode = spec.get("mode", "table")
            write = WriteTable(of, place.connection, target.located, mode, key, tuple(tests), allow_empty)
            self.outputs.append((write, target))

    def _rejects(self, spec: dict[str, Any]) -> Rejects | None:
        """Beside the first table that it fills, unless it says otherwise."""
        beside = {"connection": self.targets()[0].place.connection} if self.targets() else {}
        self.rejects = self._target(beside | spec | {"mode": "append"}, "rejects")
        return self.rejects and Rejects(self.rejects.place.connection, self.rejects.located)

    def _target(self, spec: dict[str, Any], field: str) -> Target | None:
        place, renderer = self._database(spec, "write", field)
        if (table := renderer.table(spec["table"], f"{field}.table")) is None:
            return None
        self._name_once((place.connection, table), table, f"{field}.table")
        fills = renderer.setting_of(table, lambda each: keys.declaration_key(place.connection, each))
        return Target(place, table, renderer.located(table), bool(fills), spec, field)

    def _database(self, spec: dict[str, Any], access: Literal["read", "write"], field: str) -> tuple[Place, Renderer]:
        place = place_of(self._draft, access, spec.get("connection"), f"{field}.connection")
        if place.connection not in self.places:
            self.places[place.connection] = place
            self._renderers[place.connection] = Renderer(self._draft, place, self._occasion, self.values)
        return place, self._renderers[place.connection]

    def _file(self, spec: dict[str, Any], access: Literal["read", "write"], field: str) -> tuple[str, str]:
        """The connection, and the path with its values. In a pattern, a value matches only itself."""
        connection = store_of(self._draft, access, spec["connection"], f"{field}.connection")
        path = self.values.put_into(spec["path"], f"{field}.path", escape if access == "read" else str)
        if path.startswith("/") or ".." in path.split("/"):
            self._draft.fault(
                f"its path would leave the base of {connection}", "write a path within it", f"{field}.path"
            )
        return connection, path

    def _name_once(self, identity: object, shown: object, field: str) -> None:
        if (first := self._named.setdefault(identity, field)) != field:
            message = f"{self._draft.obj.id} names {shown} twice, in `{first}` and in `{field}`"
            fix = "name it once: several steps may take one input with `from`, and a `union` may feed one output"
            self._draft.faults.append(Fault("duplicate-table", message, fix, field=field))


def _step_names(steps: list[dict[str, Any]]) -> Iterator[str]:
    """Where it has none, an input goes by its table's bare name, and any other step by its number."""
    taken = {step["name"] for step in steps if "name" in step}
    for number, step in enumerate(steps, 1):
        bare = step.get("input", {}).get("table", "").rpartition(".")[2]
        name = step.get("name") or (bare if bare.isidentifier() and bare not in taken else str(number))
        taken.add(name)
        yield name
