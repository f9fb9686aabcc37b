"""The Engine of every SQL database."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from reconciler.engines.base import hand_made_views, row_checks
from reconciler.engines.base.build_area import BuildArea
from reconciler.engines.base.database import Database, TransientError
from reconciler.engines.base.ddl_batch import DdlBatch, changed_tables, publish_batch
from reconciler.engines.base.deferred_shape import run_in_new_shape
from reconciler.engines.base.drift import drift_of, repair_table
from reconciler.engines.base.input_versions import input_states
from reconciler.engines.base.introspection import database_identity, inspect_relation, rows_found
from reconciler.engines.base.locks import retrying_locks
from reconciler.engines.base.materializations import materialization_of
from reconciler.engines.base.state_tables import StateTables
from reconciler.model import operations
from reconciler.model.inputs import InputState, TaskInputs
from reconciler.model.masks import RowsFound
from reconciler.model.results import Drift, RelationInfo, RowSample, ScanEstimate
from reconciler.model.tables import TableLoss, TableName

_ALTERING_ROWS = ("missing-column", "changed-type", "changed-view")  # the drift whose repair changes what a query gives


class SqlEngine:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._state = StateTables(database)
        self.build_area = BuildArea(self._state)

    def publish(self, work: Sequence[operations.DatabaseOperation], token: str, guard: Callable[[], None]) -> None:
        if changed_tables(self.database, work):
            publish_batch(self.database, work, token, guard)
        else:  # it only verifies, which a login that may only read must be able to do
            guard()
            self.try_out(work)

    def has_published(self, token: str) -> bool:
        with self.database.ddl_transaction(keep=False):  # which waits for a commit that is still on its way
            state = StateTables(self.database)  # afresh, since the failure may have undone its setting up
            return state.is_set_up() and bool(state.done_tokens([token]))

    def try_out(self, work: Sequence[operations.DatabaseOperation], token: str = "") -> None:
        with self.dry_run(work, token):
            pass

    @contextmanager
    def dry_run(self, work: Sequence[operations.DatabaseOperation], token: str = "") -> Iterator[None]:
        changed = changed_tables(self.database, work)

        def begin() -> ExitStack:
            with ExitStack() as stack:
                stack.enter_context(self.database.ddl_transaction(keep=False))
                state = StateTables(self.database)
                if changed:
                    state.set_up()
                DdlBatch(state, work, token).carry_out()
                return stack.pop_all()

        with retrying_locks(self.database, changed, begin):
            yield

    def check_change(self, change: operations.IntendedChange) -> None:
        """A database alters a table in place, so it has nothing to refuse beforehand."""

    def drift(self, work: Sequence[operations.DatabaseOperation]) -> list[Drift]:
        return [drift for each in work for drift in drift_of(self.database, self._state, each)]

    def repair(self, work: Sequence[operations.DatabaseOperation], token: str, guard: Callable[[], None]) -> None:
        drifts = self.drift(work)
        altered = sorted({drift.table for drift in drifts if drift.repairable and drift.code in _ALTERING_ROWS})
        self._note_repairs(altered)  # beforehand too, since a kill may come between the repair and its record
        self._repair(work, {drift.table for drift in drifts if drift.code == "missing-table"}, token, guard)
        self._note_repairs(altered)

    def _note_repairs(self, tables: Sequence[TableName]) -> None:
        """Make the tasks with `lag` or `only_if_changed` that fill or read these tables run again."""
        for table in tables if self._state.is_set_up() else ():
            with self.database.write_transaction(table):
                self._state.forget_inputs(table)
                self._state.note_change(table, is_atomic=False)

    def _repair(
        self,
        work: Sequence[operations.DatabaseOperation],
        missing: set[TableName],
        token: str,
        guard: Callable[[], None],
    ) -> None:
        tables = [each for each in work if isinstance(each, operations.EnsureTable)]
        names = [self.database.resolve(each.relation.table) for each in tables]
        if not tables or missing.intersection(names):
            self.publish(work, token, guard)  # there are no rows to lose
            return

        def repair_all() -> None:
            with self.database.ddl_transaction():
                self.database.lock_all_against_runs(names)
                guard()
                for each in tables:
                    repair_table(self.database, self._state, each)

        retrying_locks(self.database, names, repair_all)

    def tables(self) -> list[TableName]:
        return self.database.table_names()

    def inspect(self, table: TableName) -> RelationInfo | None:
        return inspect_relation(self.database, table)

    def broken_views(
        self, losses: Sequence[TableLoss], is_owned: Callable[[TableName], bool]
    ) -> list[tuple[TableName, str, str]]:
        return list(hand_made_views.broken_views(self.database, losses, is_owned, self.database.describe))

    def identity(self) -> str:
        return database_identity(self.database)

    def rows_found(self, table: TableName) -> RowsFound | None:
        return rows_found(self.database, self._state, table)

    def failing_tests(
        self, tests: Sequence[operations.DataTest], zone: str
    ) -> list[tuple[operations.DataTest, int, RowSample]]:
        with self.database.in_time_zone(zone):
            return list(row_checks.failing_tests(self.database, tests))

    def first_value(self, query: str, zone: str) -> str | None:
        with self.database.in_time_zone(zone):
            return row_checks.first_value(self.database, query)

    def input_states(self, tasks: Sequence[TaskInputs]) -> list[InputState]:
        with self.database.transaction(keep=False):
            return input_states(self._state, tasks)

    def note_change(self, table: TableName) -> None:
        with self.database.write_transaction(self.database.resolve(table)):
            if self._state.is_set_up():
                self._state.note_change(table, is_atomic=False)

    def scan_estimate(self, query: str, zone: str) -> ScanEstimate | None:
        try:
            scanned = self.database.scanned_bytes(query, zone)
        except operations.WorkFailed as failure:
            if failure.code != "database-error" or isinstance(failure, TransientError):
                raise
            return ScanEstimate(None, self.database.scan_cap)
        return None if scanned is None else ScanEstimate(scanned, self.database.scan_cap)

    def run(self, work: operations.RunSql) -> int | None:
        return self.load(work, operations.LoadOptions()).rows

    def load(self, work: operations.RunSql, load: operations.LoadOptions) -> operations.LoadResult:
        return run_in_new_shape(self._state, work, load, lambda *given: materialization_of(self._state, *given).run())

    def cancel(self) -> None:
        self.database.cancel()

    def is_open(self) -> bool:
        return self.database.is_open()
