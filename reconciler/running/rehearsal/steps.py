"""Takes the objects of one connection through a rehearsal, one at a time."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from reconciler.engines.scratch.space import NotRehearsed
from reconciler.model.keys import TABLE, place_in, row_filter_key
from reconciler.model.rehearsals import FailedTest, TableChange
from reconciler.model.runs import Job
from reconciler.model.snapshot import facts_in, offer_of
from reconciler.model.tables import TableName
from reconciler.model.work import DataTest, EnsureTable, RunScript, RunSql, WorkFailed
from reconciler.running.rehearsal.building import Build, Site, withholding
from reconciler.running.rehearsal.reporting import Sides, compared
from reconciler.running.rehearsal.trust import refuse_masked_change
from reconciler.running.rehearsal.versions import Outputs, Recipe, recipe_of
from reconciler.running.tasks import Tasks


class Terms(NamedTuple):
    at: datetime
    overrides: dict[str, str]
    samples: int
    timeout: int  # seconds


class _Built(NamedTuple):
    """A table whose last writer may be yet to come."""

    report: TableChange
    former: TableName
    renames: dict[str, str]
    keys: list[tuple[str, ...]]


def refuse_unless_query(job: Job) -> None:
    if job.work is None:
        raise NotRehearsed(job.skip)
    if job.dry_run:
        raise NotRehearsed("its state is dry-run")
    if isinstance(job.work, RunScript):
        raise NotRehearsed("it runs a program, and only queries are rehearsed")
    if not isinstance(job.work, RunSql):
        raise NotRehearsed("it moves rows between systems, and only queries are rehearsed")
    if job.work.target is None:
        raise NotRehearsed("it is a script, and only queries are rehearsed")


class Steps:
    """Prod's rows may be older than their sources, so the live versions are built too: twice, to learn what varies."""

    def __init__(self, site: Site, terms: Terms) -> None:
        self._site, self._terms, self._proposed = site, terms, site.proposed
        self._before, self._after, self._again = Build(site), Build(site), Build(site)
        self._outputs: dict[tuple[Build, str], dict[str, str]] = {}
        self._notes: list[str] = []
        self.unreported: dict[TableName, _Built] = {}

    def take(self, id: str, notes: list[str]) -> bool:
        """Whether the change matters to it. Raises NotRehearsed or WorkFailed."""
        proposed, live_id = self._proposed, self._proposed.live_id(id)
        self._notes = list(notes)
        proposed.refuse_ungranted(id)
        new, old = self._recipe(proposed, self._after, id), Recipe()
        with suppress(WorkFailed):
            old = self._recipe(proposed.live, self._before, live_id)
        read = (place_in(key) for key in facts_in(proposed.snapshot, id).needs if key.startswith(TABLE))
        is_fed = any(name == self._site.name and t._replace(catalog="") in self._after.tables for name, t in read)
        if new.effect() == old.effect() and not is_fed:
            return False
        if new.job:
            refuse_unless_query(new.job)
        if new.table is None or new.former_table is None:
            return False
        table, former = self._site.plain(new.table), self._site.plain(new.former_table)
        self._refuse_unfiltered(id, table, former)
        if not proposed.is_own:
            keyed = {name for key in _matching_keys(new) - _matching_keys(old) for name in key}
            refuse_masked_change(keyed, self._site.marks(table, sorted(keyed)), "it would match rows by")

        reviewed, is_comparable = None, bool(old.run and old.table and self._site.plain(old.table) == former)
        earlier = dict(self._before.tables)
        if is_comparable:
            try:
                reviewed = self._before.carry_out(old, is_live=True)
            except (WorkFailed, NotRehearsed):
                is_comparable = False
                self._notes.append(f"the live version of {id} cannot be built, so this compares with prod's rows")
        try:
            self._after.carry_out(new, reviewed, is_live=False)
        except (WorkFailed, NotRehearsed):
            self._before.tables = earlier  # or its readers would see fresh rows on one side only
            raise
        if is_comparable:
            with suppress(WorkFailed):
                self._again.carry_out(self._recipe(proposed.live, self._again, live_id), is_live=True)
        if new.run and new.run.mode not in ("table", "view"):
            self._notes.append(f"this is one run of {id} in mode {new.run.mode}, on top of prod's rows")
        self._note(id, new, table, former, tuple(self._failed_tests(new, old)))
        return True

    def _refuse_unfiltered(self, id: str, table: TableName, former: TableName) -> None:
        """Row filters and grants go by a table's name, and a comparison reads all of its target."""
        live, site = self._proposed.live, self._site
        offer = offer_of(live.snapshot, site.key(former))
        if table != former and offer and (offer.row_filters or offer.grants is not None):
            raise NotRehearsed(f"it renames {former}, whose live grants would not hold under the new name")
        project = facts_in(self._proposed.snapshot, id).project or ""
        if live.settings(row_filter_key(site.name, former, project)):
            raise NotRehearsed(f"project {project} may see only some rows of {former}")

    def _recipe(self, tasks: Tasks, build: Build, id: str) -> Recipe:
        outputs: Outputs = {}
        for parent in tasks.timing_or_manual(id).uses_outputs_of:
            if (build, parent) not in self._outputs:
                self._outputs[build, parent] = {}  # in case they use each other's
                self._outputs[build, parent] = dict(self._outputs_of(tasks, build, parent))
            outputs[parent] = self._outputs[build, parent]
        return recipe_of(tasks, id, self._terms.at, self._terms.overrides, outputs)

    def _outputs_of(self, tasks: Tasks, build: Build, id: str) -> Iterator[tuple[str, str]]:
        """One that cannot be had takes its default."""
        try:
            with self._site.scratch.attempt():
                self._proposed.refuse_ungranted(id)
                job = self._recipe(tasks, build, id).job
        except (WorkFailed, NotRehearsed):
            job = None
        for name, output in job.outputs.items() if job else ():
            try:
                if not (job and output.sql and job.connection == self._site.name):
                    raise NotRehearsed("no query on this connection gives it")
                with self._site.scratch.attempt():
                    value = build.value(output.sql)
                yield from [(name, value)] if value is not None else ()
            except (WorkFailed, NotRehearsed) as why:
                self._notes.append(f"the output {name} of {id} is not used: {why}")

    def _failed_tests(self, recipe: Recipe, live: Recipe) -> Iterator[FailedTest]:
        reviewed = {test.query for test in (*(live.run.tests if live.run else ()), *self._constraints(live))}
        for test in (*(recipe.run.tests if recipe.run else ()), *self._constraints(recipe)):
            before = 0
            try:
                with self._site.scratch.attempt():
                    after = self._after.count(test.query, is_reviewed=test.query in reviewed)
            except NotRehearsed as why:
                self._notes.append(f"the test {test.name} is not run: {why}")
                continue
            if after:
                with suppress(WorkFailed, NotRehearsed), self._site.scratch.attempt():
                    before = self._before.count(test.query)
                yield FailedTest(test.name, before, after)

    def _constraints(self, recipe: Recipe) -> Iterator[DataTest]:
        """The scratch tables have none."""
        database = self._site.scratch.database
        for key in _keys_of(recipe) if recipe.table else ():
            assert recipe.table
            known = " AND ".join(f"{database.name(name)} IS NOT NULL" for name in key)
            is_exact = isinstance(recipe.shape, EnsureTable) and recipe.shape.exact_columns
            groups = database.group_by_key_sql(key) if is_exact else database.names(key)
            rows = f"FROM {database.table(recipe.table)} WHERE {known} GROUP BY {groups}"
            yield DataTest(f"unique key {', '.join(key)}", f"SELECT 1 AS found {rows} HAVING count(*) > 1")

    def _note(
        self, id: str, recipe: Recipe, table: TableName, former: TableName, tests: tuple[FailedTest, ...]
    ) -> None:
        first = _Built(TableChange(self._site.name, str(table), (), "same"), former, recipe.renames, [])
        built = self.unreported.get(table, first)
        built.keys.extend([*_keys_of(recipe), *([recipe.run.key] if recipe.run and recipe.run.mode == "merge" else [])])
        report, renamed = built.report, [f"it was named {former}"] * (former != table)
        notes = tuple(dict.fromkeys([*report.notes, *renamed, *self._notes]))
        report = replace(report, ids=(*report.ids, id), failed_tests=report.failed_tests + tests, notes=notes)
        self.unreported[table] = built._replace(report=report)

    def report(self, table: TableName) -> TableChange:
        """Raises WorkFailed."""
        site, database = self._site, self._site.scratch.database
        report, former, renames, keys = self.unreported.pop(table)
        with site.scratch.attempt():
            before, after, prod = self._before.held(former), self._after.tables[table], site.in_prod(former)
            if prod and database.kind(prod.place) == "table":
                keys.append(database.shape(prod.place).primary_key)
            sides = Sides(former, before, self._again.tables.get(former), prod, after, renames, keys)
            with withholding(after.veils, *(each.veils for each in (before, prod) if each)):
                return compared(site, report, sides, self._terms.samples)

    def dropped(self, id: str, table: TableName) -> TableChange:
        database = self._site.scratch.database
        with self._site.scratch.attempt():
            held = self._site.in_prod(self._site.plain(table))
            with withholding(held.veils if held else {}):
                rows = self._site.scratch.ask(f"SELECT count(*) FROM {database.table(held.place)}")[0][0] if held else 0
        return TableChange(self._site.name, str(table), (id,), "dropped", rows_before=rows, removed=rows)


def _matching_keys(recipe: Recipe) -> set[tuple[str, ...]]:
    return {*_keys_of(recipe), recipe.run.key if recipe.run else ()}


def _keys_of(recipe: Recipe) -> list[tuple[str, ...]]:
    relation = recipe.shape and recipe.shape.relation
    keys = [relation.primary_key, *(index.columns for index in relation.indexes if index.unique)] if relation else []
    return [key for key in keys if key]
