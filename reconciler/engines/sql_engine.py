"""The Engine of every SQL database."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from reconciler.engines.batch import Batch
from reconciler.engines.database import Database
from reconciler.engines.drifting import drift_of, mend_table
from reconciler.engines.filling import run_sql
from reconciler.engines.lock_waits import retrying_locks
from reconciler.engines.state import State
from reconciler.engines.surveying import look_at, rows_found, tables_in
from reconciler.model.drift import Drift, Found
from reconciler.model.hashing import short_hash
from reconciler.model.retained import RowsFound
from reconciler.model.tables import TableName
from reconciler.model.work import DropRelation, EnsureTable, EnsureView, Load, Loaded, LoadRows, RunSql, Work


class SqlEngine:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._state = State(database)

    def publish(self, work: Sequence[Work], token: str, guard: Callable[[], None]) -> None:
        changed = sorted(set(map(self.database.resolve, _changed_by(work))))
        if not changed:  # it only verifies, which a login that may only read must be able to do
            guard()
            self.try_out(work)
            return
        retrying_locks(self.database, changed, lambda: self._publish(changed, work, token, guard))

    def _publish(
        self, changed: Sequence[TableName], work: Sequence[Work], token: str, guard: Callable[[], None]
    ) -> None:
        self._state = State(self.database)  # afresh, since an attempt that failed may have undone its setting up
        with self.database.publishing():
            for table in changed:
                self.database.keep_runs_off(table)
            guard()
            self._state.set_up()
            if not self._state.is_done(token):
                Batch(self.database, self._state, work).carry_out()
                self._state.mark_done(token)

    def has_published(self, token: str) -> bool:
        with self.database.publishing(keep=False):  # which waits for a commit that is still on its way
            state = State(self.database)  # afresh, since the failure may have undone its setting up
            return state.is_set_up() and state.is_done(token)

    def try_out(self, work: Sequence[Work], token: str = "") -> None:
        with self.supposing(work, token):
            pass

    @contextmanager
    def supposing(self, work: Sequence[Work], token: str = "") -> Iterator[None]:
        changed = sorted(set(map(self.database.resolve, _changed_by(work))))

        def begin() -> ExitStack:
            with ExitStack() as stack:
                stack.enter_context(self.database.publishing(keep=False))
                state = State(self.database)
                if changed:
                    state.set_up()
                if not (state.is_set_up() and state.is_done(token)):
                    Batch(self.database, state, work).carry_out()
                return stack.pop_all()

        with retrying_locks(self.database, changed, begin):
            yield

    def drift(self, work: Sequence[Work]) -> list[Drift]:
        return [drift for each in work for drift in drift_of(self.database, self._state, each)]

    def repair(self, work: Sequence[Work], token: str, guard: Callable[[], None]) -> None:
        tables = [each for each in work if isinstance(each, EnsureTable)]
        if not tables or any(drift.code == "missing-table" for drift in self.drift(tables)):
            self.publish(work, token, guard)  # there are no rows to lose
            return
        names = [self.database.resolve(each.relation.table) for each in tables]

        def mend() -> None:
            with self.database.publishing():
                for name, each in zip(names, tables, strict=True):
                    self.database.keep_runs_off(name)
                    guard()
                    mend_table(self.database, self._state, each)

        retrying_locks(self.database, names, mend)

    def tables(self) -> list[TableName]:
        return tables_in(self.database)

    def look_at(self, table: TableName) -> Found | None:
        return look_at(self.database, table)

    def identity(self) -> str:
        with self.database.transaction(keep=False):
            return short_hash([str(part) for part in self.database.execute(self.database.identity_sql)[0]])

    def rows_found(self, table: TableName) -> RowsFound | None:
        return rows_found(self.database, self._state, table)

    def run(self, work: RunSql) -> int | None:
        return self.load(work, Load()).rows

    def load(self, work: RunSql, load: Load) -> Loaded:
        return run_sql(self.database, self._state, work, load)

    def cancel(self) -> None:
        self.database.cancel()


def _changed_by(batch: Sequence[Work]) -> Iterator[TableName]:
    for work in batch:
        match work:
            case EnsureTable() | EnsureView():
                yield from (relation.table for relation in (work.relation, work.previous) if relation)
            case DropRelation():
                yield work.relation.table
            case LoadRows():
                yield work.table
