"""What publishing and deleting a stream ask of its source and its target."""

from collections.abc import Callable
from contextlib import closing

from msgspec.structs import replace

from reconciler.engines.base.bulk_transfer import BulkTransfer
from reconciler.engines.base.change_log import ChangeLog
from reconciler.engines.base.protocol import Engine
from reconciler.engines.registry import bulk_transfer_of, change_log_of
from reconciler.model.operations import DatabaseOperation, EnsureTable
from reconciler.model.tables import ColumnSpec
from reconciler.model.transfers import DetachStream, PrepareStream, StreamedTable
from reconciler.transfer.streams.sync import SourceQuery, StreamCheckpoint, StreamTarget

Engines = Callable[[str], Engine]


def stream_ddl(work: PrepareStream, engine: Engines) -> list[DatabaseOperation]:
    """Return the DDL for a Stream's tables. It changes nothing, and refuses a source that cannot be followed."""
    stream, transfer = work.replication, bulk_transfer_of(engine(work.replication.target))
    held = [
        _valid_checkpoint(StreamTarget(transfer), table, ensure)
        for table, ensure in zip(stream.tables, work.owned, strict=True)
    ]
    if stream.paused and all(held):  # so it can be paused while its source is down, or has changed
        return [_as_it_is(ensure, transfer) for ensure in work.owned]
    with _log(stream.id, stream.source, engine) as log:
        shapes = [log.shape(table.source) for table in stream.tables]
        log.check([table.source for table in stream.tables])
        for table, shape, checkpoint in zip(stream.tables, shapes, held, strict=True):
            shape.refuse_unless_grown_from(checkpoint.shape if checkpoint else None, table.source)
        routes = [SourceQuery(table, shape, log) for table, shape in zip(stream.tables, shapes, strict=True)]
    return [_shaped(ensure, route, transfer) for ensure, route in zip(work.owned, routes, strict=True)]


def _valid_checkpoint(target: StreamTarget, table: StreamedTable, ensure: EnsureTable) -> StreamCheckpoint | None:
    """Return a table's checkpoint, if the table exists and its rows are still valid."""
    checkpoint = target.checkpoint(table.target) if ensure.previous and target.has(table.target) else None
    return checkpoint if checkpoint and checkpoint.logic == table.logic else None


def _as_it_is(ensure: EnsureTable, transfer: BulkTransfer) -> EnsureTable:
    shape = transfer.database.shape(transfer.database.resolve(ensure.relation.table))
    columns = tuple(ColumnSpec(column.name, column.type) for column in shape.columns)
    return replace(ensure, relation=replace(ensure.relation, primary_key=shape.primary_key), columns=columns)


def _shaped(ensure: EnsureTable, route: SourceQuery, transfer: BulkTransfer) -> EnsureTable:
    columns = route.carried(transfer.dialect)
    relation = replace(ensure.relation, primary_key=tuple(columns[place].name for place in route.key))
    return replace(ensure, relation=relation, columns=columns).with_exact_keys()


def switch_stream(work: PrepareStream | DetachStream, engine: Engines) -> None:
    """Attach or detach the source's log, once the tables are ready. It may be repeated, so a retry finishes it.

    Only this creates a slot, so a Stream that is still running cannot bring back one that was dropped.
    """
    if isinstance(work, DetachStream):
        with _log(work.id, work.source, engine) as log:
            log.detach()
        return
    stream = work.replication
    if not stream.paused:
        with _log(stream.id, stream.source, engine) as log:
            log.attach([table.source for table in stream.tables])
    target = StreamTarget(bulk_transfer_of(engine(stream.target)))
    with target.writing(table.target for table in stream.tables):
        for table, ensure in zip(stream.tables, work.owned, strict=True):
            if ensure.previous is None or target.checkpoint(table.target).logic != table.logic:
                target.put_checkpoint(
                    table.target, StreamCheckpoint(table.logic)
                )  # which also shuts out the version before


def _log(id: str, source: str, engine: Engines) -> closing[ChangeLog]:
    return closing(change_log_of(bulk_transfer_of(engine(source)), id))
