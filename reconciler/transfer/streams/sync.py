"""Brings a Stream's tables up to date, one round at a time.

A round takes a snapshot of the source, and makes all the tables equal to it in one transaction, with their checkpoints.
So a kill leaves an earlier snapshot and its place in the log, and the first load is a round that copies everything.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing
from itertools import chain

import pyarrow as pa

from reconciler.engines.base.arrow_types import translate_columns
from reconciler.engines.base.change_log import ChangedKey, ChangeLog, Key, Position, SourceSchema, overtaken
from reconciler.engines.base.database import as_invalid_sql
from reconciler.engines.base.protocol import Engine
from reconciler.engines.registry import bulk_transfer_of
from reconciler.expressions.steps import StepInput, chain_sql
from reconciler.model.operations import WorkFailed
from reconciler.model.pipelines import Derive
from reconciler.model.streams import Replication, StreamedTable
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.sql.names import stored_name
from reconciler.transfer.streams.target import StreamCheckpoint, StreamTarget

# The source keeps others' changes too until the marks have passed them, and a repair may have made a table again.
_IDLE_MARK_SECONDS = 30
_SETTLING_SECONDS = 0.05


class SourceQuery:
    """The query by which the source gives one streamed table's rows, and the columns that it has."""

    def __init__(self, table: StreamedTable, shape: SourceSchema, log: ChangeLog) -> None:
        self.table, self.shape = table, shape
        self._database, self._dialect = log.transfer.database, log.transfer.dialect
        with as_invalid_sql(f"the steps of {table.source}"):
            self.columns = log.transfer.describe(self.query())
        self.names = [stored_name(column.name, self._dialect) for column in self.columns]
        self.key = [self._place_of(stored_name(column.name, self._dialect)) for column in shape.key]

    def query(self, condition: str = "true") -> str:
        """Return the query for the rows that meet a condition. It names each column, so it fails if one has gone."""
        names = [column.name for column in self.shape.columns]
        rows = f"(SELECT {self._database.names(names)} FROM (\n{self.table.query}\n) AS followed WHERE {condition})"
        return chain_sql(self.table.steps, StepInput(rows, names), self._dialect)[0]

    def carried(self, dialect: str) -> tuple[ColumnSpec, ...]:
        return translate_columns(self.columns, self._dialect, dialect, str(self.table.source))

    def _place_of(self, key: str) -> int:
        derived = (name for step in self.table.steps if isinstance(step, Derive) for name in step.columns)
        if key not in self.names or key in (stored_name(name, self._dialect) for name in derived):
            message = f"The steps of {self.table.source} drop or replace {key}, which is in its key. Let it through."
            raise WorkFailed("invalid-definition", message, "conditions")
        return self.names.index(key)


class StreamSync:
    """It is of no more use after a failure. `pause` waits some seconds, and raises once the Stream is to stop."""

    def __init__(
        self,
        stream: Replication,
        log: ChangeLog,
        open_target: Callable[[], AbstractContextManager[Engine]],
        pause: Callable[[float], None],
        on_copy: Callable[[TableName], None],
    ) -> None:
        self._tables = {table.source: table for table in stream.tables}
        self._log, self._open_target, self._pause, self._on_copy = log, open_target, pause, on_copy
        self._routes: dict[TableName, SourceQuery] = {}
        with open_target() as engine:
            self._checkpoints = self._stored_checkpoints(StreamTarget(bulk_transfer_of(engine)))
        self._position = self._newest()  # ahead of the marks, while the log has nothing for these tables
        self._checkpointed_at = time.monotonic()
        self._unconstrained = set(self._tables)  # a kill may have come just after their copy

    def catch_up(self) -> float:
        """Do one round, and return the time of the snapshot that the tables now show."""
        log, sources = self._log, list(self._tables)
        shapes = {source: log.shape(source) for source in sources}
        for source, table in self._tables.items():
            shapes[source].refuse_unless_grown_from(self._checkpoints[source].shape, source)
            if source not in self._routes or self._routes[source].shape != shapes[source]:
                self._routes[source] = SourceQuery(table, shapes[source], log)
        since = self._position if log.has_changes_since(self._position, sources) else None
        newest = since and self._newest()
        whole = {
            s
            for s, table in self._tables.items()
            if self._checkpoints[s] != StreamCheckpoint(table.logic, shapes[s], newest)
        }
        if whole:
            log.wait_for_writers(whole, lambda: self._pause(_SETTLING_SECONDS))
        moment = time.time()
        with log.snapshot(sources):
            changed = log.changed_keys(since, shapes)
            first = next(changed, None)
            is_due = bool(whole or first) or time.monotonic() - self._checkpointed_at > _IDLE_MARK_SECONDS
            if is_due:
                self._write(whole, chain([first] if first else [], changed), shapes)
        self._position = log.position
        if is_due:
            log.confirm(log.position)
        return moment

    def _newest(self) -> Position | None:
        return max(
            (checkpoint.position for checkpoint in self._checkpoints.values() if checkpoint.position), default=None
        )

    def _stored_checkpoints(self, target: StreamTarget) -> dict[TableName, StreamCheckpoint]:
        checkpoints = {source: target.checkpoint(table.target) for source, table in self._tables.items()}
        for source, table in self._tables.items():
            if checkpoints[source].logic not in ("", table.logic):
                raise overtaken(str(table.target))
        return checkpoints

    def _write(
        self, whole: set[TableName], changed: Iterable[ChangedKey], shapes: Mapping[TableName, SourceSchema]
    ) -> None:
        with self._open_target() as engine:
            transfer = bulk_transfer_of(engine)
            target = StreamTarget(transfer)
            self._verify_checkpoints(target)
            for source in whole:
                target.add_columns(self._tables[source].target, self._routes[source].carried(transfer.dialect))
            with target.writing(table.target for table in self._tables.values()):
                self._verify_checkpoints(target)
                self._apply(target, whole, changed)
                checkpoints = {
                    s: StreamCheckpoint(table.logic, shapes[s], self._log.position) for s, table in self._tables.items()
                }
                for source, checkpoint in checkpoints.items():
                    if checkpoint != self._checkpoints[source]:
                        target.put_checkpoint(self._tables[source].target, checkpoint)
            for source in self._unconstrained | whole:
                target.add_deferred_constraints(self._tables[source].target)
            self._unconstrained = set()
        self._checkpoints, self._checkpointed_at = checkpoints, time.monotonic()

    def _verify_checkpoints(self, target: StreamTarget) -> None:
        for source, checkpoint in self._stored_checkpoints(target).items():
            if checkpoint != self._checkpoints[source]:
                raise overtaken(str(self._tables[source].target))

    def _apply(self, target: StreamTarget, whole: set[TableName], changed: Iterable[ChangedKey]) -> None:
        """Write the changed rows. Every read sees the same snapshot, so their order does not matter."""
        waiting, whole = defaultdict[TableName, set[Key]](set), set(whole)
        for source, key in changed:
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

    def _copy_some(self, target: StreamTarget, route: SourceQuery, keys: list[Key]) -> bool:
        self._pause(0)
        columns = target.columns(route.table.target, route.names)
        with closing(
            self._log.read(route.query(self._log.key_condition(route.shape.key, keys)), route.columns)
        ) as rows:
            return target.replace(route.table.target, columns, route.key, keys, rows)

    def _until_stopped(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            self._pause(0)
            yield batch
