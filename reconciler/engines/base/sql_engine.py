"""The Engine of every SQL database."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from reconciler.engines.base.database import Database
from reconciler.engines.base.ddl_batch import DdlBatch
from reconciler.engines.base.drift import drift_of, repair_table
from reconciler.engines.base.introspection import inspect_relation, rows_found
from reconciler.engines.base.locks import retrying_locks
from reconciler.engines.base.materializations import materialization_of
from reconciler.engines.base.state_tables import StateTables
from reconciler.model import operations
from reconciler.model.masks import RowsFound
from reconciler.model.objects import short_hash
from reconciler.model.results import Drift, RelationInfo
from reconciler.model.tables import TableName


class SqlEngine:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._state = StateTables(database)

    def publish(self, work: Sequence[operations.DatabaseOperation], token: str, guard: Callable[[], None]) -> None:
        changed = sorted(set(map(self.database.resolve, _changed_by(work))))
        if not changed:  # it only verifies, which a login that may only read must be able to do
            guard()
            self.try_out(work)
            return
        retrying_locks(self.database, changed, lambda: self._publish(changed, work, token, guard))

    def _publish(
        self,
        changed: Sequence[TableName],
        work: Sequence[operations.DatabaseOperation],
        token: str,
        guard: Callable[[], None],
    ) -> None:
        self._state = StateTables(self.database)  # afresh, since an attempt that failed may have undone its setting up
        with self.database.ddl_transaction():
            for table in changed:
                self.database.lock_against_runs(table)
            guard()
            self._state.set_up()
            if not self._state.is_done(token):
                DdlBatch(self.database, self._state, work).carry_out()
                self._state.mark_done(token)

    def has_published(self, token: str) -> bool:
        with self.database.ddl_transaction(keep=False):  # which waits for a commit that is still on its way
            state = StateTables(self.database)  # afresh, since the failure may have undone its setting up
            return state.is_set_up() and state.is_done(token)

    def try_out(self, work: Sequence[operations.DatabaseOperation], token: str = "") -> None:
        with self.dry_run(work, token):
            pass

    @contextmanager
    def dry_run(self, work: Sequence[operations.DatabaseOperation], token: str = "") -> Iterator[None]:
        changed = sorted(set(map(self.database.resolve, _changed_by(work))))

        def begin() -> ExitStack:
            with ExitStack() as stack:
                stack.enter_context(self.database.ddl_transaction(keep=False))
                state = StateTables(self.database)
                if changed:
                    state.set_up()
                if not (state.is_set_up() and state.is_done(token)):
                    DdlBatch(self.database, state, work).carry_out()
                return stack.pop_all()

        with retrying_locks(self.database, changed, begin):
            yield

    def drift(self, work: Sequence[operations.DatabaseOperation]) -> list[Drift]:
        return [drift for each in work for drift in drift_of(self.database, self._state, each)]

    def repair(self, work: Sequence[operations.DatabaseOperation], token: str, guard: Callable[[], None]) -> None:
        tables = [each for each in work if isinstance(each, operations.EnsureTable)]
        if not tables or any(drift.code == "missing-table" for drift in self.drift(tables)):
            self.publish(work, token, guard)  # there are no rows to lose
            return
        names = [self.database.resolve(each.relation.table) for each in tables]

        def repair_all() -> None:
            with self.database.ddl_transaction():
                for name, each in zip(names, tables, strict=True):
                    self.database.lock_against_runs(name)
                    guard()
                    repair_table(self.database, self._state, each)

        retrying_locks(self.database, names, repair_all)

    def tables(self) -> list[TableName]:
        return self.database.table_names()

    def inspect(self, table: TableName) -> RelationInfo | None:
        return inspect_relation(self.database, table)

    def identity(self) -> str:
        with self.database.transaction(keep=False):
            return short_hash([str(part) for part in self.database.execute(self.database.identity_sql)[0]])

    def rows_found(self, table: TableName) -> RowsFound | None:
        return rows_found(self.database, self._state, table)

    def run(self, work: operations.RunSql) -> int | None:
        return self.load(work, operations.LoadOptions()).rows

    def load(self, work: operations.RunSql, load: operations.LoadOptions) -> operations.LoadResult:
        return materialization_of(self._state, work, load).run()

    def cancel(self) -> None:
        self.database.cancel()


def _changed_by(batch: Sequence[operations.DatabaseOperation]) -> Iterator[TableName]:
    for work in batch:
        match work:
            case operations.EnsureTable() | operations.EnsureView():
                yield from (relation.table for relation in (work.relation, work.previous) if relation)
            case operations.DropRelation():
                yield work.relation.table
            case operations.LoadRows():
                yield work.table
