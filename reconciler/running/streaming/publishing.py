"""What publishing and deleting a stream ask of its source and its target."""

from collections.abc import Callable
from contextlib import closing

from msgspec.structs import replace

from reconciler.engines.protocol import Engine
from reconciler.engines.replication.log import Log, log_of
from reconciler.engines.replication.target import Mark, Target
from reconciler.engines.transfer import Port, port_of
from reconciler.model.streaming import PrepareStream, ReleaseStream, StreamedTable
from reconciler.model.tables import ColumnSpec
from reconciler.model.work import EnsureTable, Work
from reconciler.running.streaming.routes import Route

Engines = Callable[[str], Engine]


def target_work(work: PrepareStream, engine: Engines) -> list[Work]:
    """It changes nothing, and refuses a source that cannot be followed."""
    stream, port = work.replication, port_of(engine(work.replication.target))
    held = [_held(Target(port), table, ensure) for table, ensure in zip(stream.tables, work.owned, strict=True)]
    if stream.paused and all(held):  # so it can be paused while its source is down, or has changed
        return [_as_it_is(ensure, port) for ensure in work.owned]
    with _log(stream.id, stream.source, engine) as log:
        shapes = [log.shape(table.source) for table in stream.tables]
        log.check([table.source for table in stream.tables])
        for table, shape, mark in zip(stream.tables, shapes, held, strict=True):
            shape.refuse_unless_grown_from(mark.shape if mark else None, table.source)
        routes = [Route(table, shape, log) for table, shape in zip(stream.tables, shapes, strict=True)]
    return [_shaped(ensure, route, port) for ensure, route in zip(work.owned, routes, strict=True)]


def _held(target: Target, table: StreamedTable, ensure: EnsureTable) -> Mark | None:
    """Its mark, if the table is there and its rows stay good."""
    mark = target.mark(table.target) if ensure.previous and target.has(table.target) else None
    return mark if mark and mark.logic == table.logic else None


def _as_it_is(ensure: EnsureTable, port: Port) -> EnsureTable:
    shape = port.database.shape(port.database.resolve(ensure.relation.table))
    columns = tuple(ColumnSpec(column.name, column.type) for column in shape.columns)
    return replace(ensure, relation=replace(ensure.relation, primary_key=shape.primary_key), columns=columns)


def _shaped(ensure: EnsureTable, route: Route, port: Port) -> EnsureTable:
    columns = route.carried(port.dialect)
    relation = replace(ensure.relation, primary_key=tuple(columns[place].name for place in route.key))
    return replace(ensure, relation=relation, columns=columns).with_exact_keys()


def switch(work: PrepareStream | ReleaseStream, engine: Engines) -> None:
    """Once the tables are as they should be. It may be repeated, so a retry after a kill finishes it.

    Only this makes a slot, so a stream that is still running cannot bring back one that was dropped.
    """
    if isinstance(work, ReleaseStream):
        with _log(work.id, work.source, engine) as log:
            log.detach()
        return
    stream = work.replication
    if not stream.paused:
        with _log(stream.id, stream.source, engine) as log:
            log.attach([table.source for table in stream.tables])
    target = Target(port_of(engine(stream.target)))
    with target.writing(table.target for table in stream.tables):
        for table, ensure in zip(stream.tables, work.owned, strict=True):
            if ensure.previous is None or target.mark(table.target).logic != table.logic:
                target.put_mark(table.target, Mark(table.logic))  # which also shuts out the version before


def _log(id: str, source: str, engine: Engines) -> closing[Log]:
    return closing(log_of(port_of(engine(source)), id))
