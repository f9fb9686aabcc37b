"""The first run after a release that left a table's old columns in place. It builds aside, and then switches."""

from collections.abc import Callable
from contextlib import suppress
from uuid import uuid4

from reconciler.engines.base.build_area import BuildArea, StagedTable
from reconciler.engines.base.ddl_batch import publish_batch
from reconciler.engines.base.materializations.base import OutdatedColumns
from reconciler.engines.base.state_tables import RelationRecord, StateTables
from reconciler.model.builds import in_live_names, staged_name
from reconciler.model.operations import (
    EnsureTable,
    LoadOptions,
    LoadResult,
    RunSql,
    SwitchTable,
    WorkFailed,
    redirected_run,
)
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.sql.parsing import UnreadableSql
from reconciler.sql.rewriting import redirect_tables


def run_in_new_shape(
    state: StateTables, work: RunSql, load: LoadOptions, run: Callable[[RunSql, LoadOptions], LoadResult]
) -> LoadResult:
    """Call `run`. If the target has outdated columns, call it again for a staged table, and switch to that."""
    try:
        return run(work, load)
    except OutdatedColumns:
        assert work.target is not None
    database, area, table = state.database, BuildArea(state), state.database.resolve(work.target)
    record, status = state.record_of(table), area.status(table)
    if record.relation is None or (load.record and status.version > load.record.version):
        return run(work, load)  # another run or a release has come between
    staged = staged_name(table.name, uuid4().hex[:12])
    shape = EnsureTable(record.relation, record.columns, previous=record.relation)

    def locate(name: TableName) -> TableName | None:
        return staged if database.identity(name) == database.identity(table) else None

    def redirect(sql: str) -> str:
        try:
            return redirect_tables(sql, locate, database.dialect, database.default_schema)
        except UnreadableSql as error:
            raise WorkFailed(
                "unparsed-sql", f"A test or an output cannot be pointed at the new rows of {table}: {error}"
            ) from None

    try:
        area.stage_table(StagedTable(staged, table, shape))
        loaded = run(*redirected_run(work, load, staged, redirect, work.query))
        area.finish(staged)
        publish_batch(database, [SwitchTable(record.relation, staged, shape, table, status)], uuid4().hex, lambda: None)
    except WorkFailed as failure:
        failure.message = in_live_names(failure.message, [table])
        with suppress(WorkFailed):
            area.discard([staged])
        raise
    return loaded


def columns_after_next_run(state: StateTables, table: TableName) -> tuple[ColumnSpec, ...]:
    record = state.record_of(table) if state.is_set_up() else RelationRecord()
    return record.columns if record.outdated else state.database.columns(table)
