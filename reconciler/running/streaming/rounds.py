"""Brings a stream's tables up to date, a round at a time.

A round freezes the source, and makes all the tables equal to that moment in one transaction, with their marks. So a
kill leaves an earlier moment and its place in the log, and the first snapshot is only a round that copies everything.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing
from itertools import chain

import pyarrow as pa

from reconciler.engines.protocol import Engine
from reconciler.engines.replication.log import Key, Log, Position, SourceShape, Touched, overtaken
from reconciler.engines.replication.target import Mark, Target
from reconciler.engines.transfer import port_of
from reconciler.model.streaming import Replication
from reconciler.model.tables import TableName
from reconciler.running.streaming.routes import Route

# The source keeps others' changes too until the marks have passed them, and a repair may have made a table again.
_IDLE_MARK_SECONDS = 30
_SETTLING_SECONDS = 0.05


class Rounds:
    """Of no more use after a failure. `pause` waits so many seconds, and raises once the stream is to stop."""

    def __init__(
        self,
        stream: Replication,
        log: Log,
        open_target: Callable[[], AbstractContextManager[Engine]],
        pause: Callable[[float], None],
        on_copy: Callable[[TableName], None],
    ) -> None:
        self._tables = {table.source: table for table in stream.tables}
        self._log, self._open_target, self._pause, self._on_copy = log, open_target, pause, on_copy
        self._routes: dict[TableName, Route] = {}
        with open_target() as engine:
            self._marks = self._stored_marks(Target(port_of(engine)))
        self._position = self._newest()  # ahead of the marks, while the log has nothing for these tables
        self._marked_at = time.monotonic()
        self._untightened = set(self._tables)  # a kill may have come just after their copy

    def catch_up(self) -> float:
        """Gives the time of the moment that the tables now show."""
        log, sources = self._log, list(self._tables)
        shapes = {source: log.shape(source) for source in sources}
        for source, table in self._tables.items():
            shapes[source].refuse_unless_grown_from(self._marks[source].shape, source)
            if source not in self._routes or self._routes[source].shape != shapes[source]:
                self._routes[source] = Route(table, shapes[source], log)
        since = self._position if log.reaches(self._position, sources) else None
        newest = since and self._newest()
        whole = {s for s, table in self._tables.items() if self._marks[s] != Mark(table.logic, shapes[s], newest)}
        if whole:
            log.settle(whole, lambda: self._pause(_SETTLING_SECONDS))
        moment = time.time()
        with log.frozen(sources):
            touched = log.touched(since, shapes)
            first = next(touched, None)
            is_due = bool(whole or first) or time.monotonic() - self._marked_at > _IDLE_MARK_SECONDS
            if is_due:
                self._write(whole, chain([first] if first else [], touched), shapes)
        self._position = log.position
        if is_due:
            log.confirm(log.position)
        return moment

    def _newest(self) -> Position | None:
        return max((mark.position for mark in self._marks.values() if mark.position), default=None)

    def _stored_marks(self, target: Target) -> dict[TableName, Mark]:
        marks = {source: target.mark(table.target) for source, table in self._tables.items()}
        for source, table in self._tables.items():
            if marks[source].logic not in ("", table.logic):
                raise overtaken(str(table.target))
        return marks

    def _write(
        self, whole: set[TableName], touched: Iterable[Touched], shapes: Mapping[TableName, SourceShape]
    ) -> None:
        with self._open_target() as engine:
            port = port_of(engine)
            target = Target(port)
            self._check_marks(target)
            for source in whole:
                target.add_columns(self._tables[source].target, self._routes[source].carried(port.dialect))
            with target.writing(table.target for table in self._tables.values()):
                self._check_marks(target)
                self._apply(target, whole, touched)
                marks = {s: Mark(table.logic, shapes[s], self._log.position) for s, table in self._tables.items()}
                for source, mark in marks.items():
                    if mark != self._marks[source]:
                        target.put_mark(self._tables[source].target, mark)
            for source in self._untightened | whole:
                target.tighten(self._tables[source].target)
            self._untightened = set()
        self._marks, self._marked_at = marks, time.monotonic()

    def _check_marks(self, target: Target) -> None:
        for source, mark in self._stored_marks(target).items():
            if mark != self._marks[source]:
                raise overtaken(str(self._tables[source].target))

    def _apply(self, target: Target, whole: set[TableName], touched: Iterable[Touched]) -> None:
        """Every read sees the same moment, so their order does not matter."""
        waiting, whole = defaultdict[TableName, set[Key]](set), set(whole)
        for source, key in touched:
            if key is None:
                whole.add(source)
            elif source not in whole:
                waiting[source].add(key)
                if len(waiting[source]) >= self._log.keys_per_query:
                    route, keys = self._routes[source], list(waiting.pop(source))
                    # A row of this part could take a unique value that one of the next part has yet to give up.
                    if target.has_unique_index(route.table.target) or not self._copy_some(target, route, keys):
                        whole.add(source)
        for source, route in self._routes.items():
            if source in whole or (source in waiting and not self._copy_some(target, route, list(waiting[source]))):
                self._on_copy(source)
                columns = target.columns(route.table.target, route.names)
                with closing(self._log.read(route.query(), route.columns)) as rows:
                    target.replace_all(route.table.target, columns, self._until_stopped(rows))

    def _copy_some(self, target: Target, route: Route, keys: list[Key]) -> bool:
        self._pause(0)
        columns = target.columns(route.table.target, route.names)
        with closing(self._log.read(route.query(self._log.among(route.shape.key, keys)), route.columns)) as rows:
            return target.replace(route.table.target, columns, route.key, keys, rows)

    def _until_stopped(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            self._pause(0)
            yield batch
