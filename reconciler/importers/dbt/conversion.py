"""Turns a manifest's nodes into drafts, with their tests and the order of their runs."""

from collections.abc import Iterator

from reconciler.expressions.parameters import names_in_sql
from reconciler.importers.dbt import data_tests, tables
from reconciler.importers.dbt.data_tests import RunOrder
from reconciler.importers.dbt.manifest import DbtNode, DbtProject, Relations
from reconciler.importers.dbt.tables import fill_draft, why_dbt_keeps
from reconciler.importers.drafts import Destination, ImportedTable
from reconciler.model.diagnostics import CannotRun, Finding, has_errors
from reconciler.model.tables import TableName
from reconciler.sql.dialects import dialect_named
from reconciler.sql.names import quote_table

_HAVE_ROWS = ("model", "seed", "snapshot", "source")  # a source last, as it may name the table of another


def convert_project(project: DbtProject, destination: Destination) -> tuple[list[ImportedTable], list[Finding]]:
    if project.adapter and dialect_named(project.adapter) != destination.dialect:
        raise CannotRun(
            f"dbt compiled this project for {project.adapter}, and the connection here is {destination.dialect}",
            f"run `dbt compile --target NAME` for a {destination.dialect} target, or choose another --project",
        )
    conversion = _Conversion(project, destination)
    return conversion.drafts(), conversion.findings


class _Conversion:
    def __init__(self, project: DbtProject, destination: Destination) -> None:
        self.findings: list[Finding] = []
        self._project, self._destination = project, destination
        everything = dict(sorted((project.manifest.nodes | project.manifest.sources).items()))
        self._nodes = {id: node for id, node in everything.items() if node.resource_type in _HAVE_ROWS}
        self._tests = [node for node in everything.values() if node.resource_type == "test"]
        self._relations = Relations(self._nodes.values(), destination)
        self._tables: dict[str, ImportedTable] = {}  # these two by dbt's id
        self._tasks: dict[str, ImportedTable] = {}  # a model's own, or one that holds another node's tests
        self._same_as: dict[str, str] = {}

    def drafts(self) -> list[ImportedTable]:
        models = [node for node in self._nodes.values() if node.resource_type == "model"]
        models = [node for node in models if not why_dbt_keeps(node, self._project.adapter)]
        _refuse_uncompiled([node for node in (*models, *self._tests) if node.materialized != "ephemeral"])
        self._add_tables()
        order = RunOrder({id: self._parents(node) for id, node in self._nodes.items()})
        unchanged = data_tests.unchanged_tests(self._project.manifest)
        for test in self._tests:
            self._add_test(test, order, unchanged)
        for id, task in self._tasks.items():
            task.waits_for = list(self._unseen_parents(id, order))
            texts = (task.sql, *(test.get("sql", "") for test in task.tests))
            task.literals = [name for text in texts for name in names_in_sql(text, self._destination.dialect)]
        for node in (*self._nodes.values(), *self._tests):
            self.findings += map(self._project.origin_of(node).not_carried, tables.lost_settings(node))
        singular = [test for test in self._tests if not test.test_metadata]
        self.findings += tables.frozen_jinja(self._project, [*models, *singular])
        self.findings += tables.other_resources(self._project)
        return [*self._tables.values(), *(task for task in self._tasks.values() if task.mode == "script")]

    def _add_tables(self) -> None:
        owners: dict[TableName, str] = {}
        for node in sorted(self._nodes.values(), key=lambda node: _HAVE_ROWS.index(node.resource_type)):
            id, origin, table = node.unique_id, self._project.origin_of(node), self._relations.table_of(node)
            if node.materialized == "ephemeral":
                self.findings.append(origin.not_carried("it is ephemeral, so each of its readers has a copy, as a CTE"))
            elif table is None:
                self.findings.append(origin.skipped(f"{node.name} is no table; its readers name it as dbt did"))
            elif owners.setdefault(table, id) != id:
                self._same_as[id] = owners[table]
            else:
                draft = self._relations.draft(table, origin)
                draft.sql = self._relations.query(node.compiled_code or "")
                found = list(fill_draft(draft, node, self._project, self._destination.dialect))
                self.findings += found
                if not has_errors(found):
                    self._tables[id] = draft
        self._tasks = {id: draft for id, draft in self._tables.items() if draft.mode}

    def _parents(self, node: DbtNode) -> list[str]:
        return list(dict.fromkeys(self._same_as.get(id, id) for id in node.parents if id in self._nodes))

    def _add_test(self, test: DbtNode, order: RunOrder, unchanged: set[str]) -> None:
        parents = sorted(self._parents(test), key=lambda id: (id != test.attached_node, id not in self._tasks))
        if self._is_settled(test):
            what = f"a test of the kind {test.test_metadata.name}" if test.test_metadata else "the test"
            message = f"{what} is left out: dbt answered it while compiling, so its SQL reads no table"
            self.findings.append(self._project.origin_of(test).skipped(message))
            return
        host = self._nodes[order.last_of(parents)] if parents else test
        task = self._tasks.get(host.unique_id) or self._add_tester(host)
        short = None
        if task.mode != "script" and test.test_metadata and test.test_metadata.name in unchanged:
            short = data_tests.short_form(test, host, self._nodes, self._relations)
        task.tests += data_tests.entries_of(test, short, self._relations)

    def _is_settled(self, test: DbtNode) -> bool:
        names = [self._relations.table_of(self._nodes[id]) for id in self._parents(test)]
        sql = (test.compiled_code or "").lower()
        return bool(names) and all(table and table.name.lower() not in sql for table in names)

    def _add_tester(self, node: DbtNode) -> ImportedTable:
        """Add a task that writes nothing, to hold the tests of something that is not a task."""
        table = self._relations.table_of(node)
        name = node.name if node.resource_type == "test" else f"{table.name if table else node.name}_tests"
        schema = table.schema if table else node.schema or self._destination.default_schema
        task = ImportedTable(self._project.origin_of(node), TableName(schema, name), "", "script")
        task.sql = f"select 1 from {quote_table(table, self._destination.dialect)} where 1 = 0" if table else "select 1"
        self._tasks[node.unique_id] = task
        return task

    def _unseen_parents(self, id: str, order: RunOrder) -> Iterator[ImportedTable]:
        """Yield the tasks that a node must wait for, and that its SQL does not show."""
        task, node = self._tasks[id], self._nodes.get(id)
        referenced = {test["references"]["table"] for test in task.tests if "references" in test}
        waiting = [(each, True) for each in order.added.get(id, ())]
        waiting += [(each, task.mode == "script") for each in (self._parents(node) if node else ())]
        seen = set()
        while waiting:
            parent, is_hidden = entry = waiting.pop()
            if entry in seen:
                continue
            seen.add(entry)
            if other := self._tasks.get(parent):
                if other.mode == "script" or (is_hidden and other.spelling not in referenced):
                    yield other
            elif self._nodes[parent].materialized == "ephemeral":
                waiting += [(each, is_hidden) for each in self._parents(self._nodes[parent])]


def _refuse_uncompiled(nodes: list[DbtNode]) -> None:
    if missing := [node.name for node in nodes if node.compiled_code is None]:
        raise CannotRun(
            f"{len(missing)} of {len(nodes)} models and tests are not compiled, such as {missing[0]}",
            "run `dbt compile`, with no --select, as the last dbt command before the import",
        )
