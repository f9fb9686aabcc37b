"""The work of a Stream, as values. SQL is in the source's dialect, and runs there."""

from typing import Literal

from msgspec import Struct

from reconciler.model.operations import EnsureTable
from reconciler.model.pipelines import Derive, Filter, Select
from reconciler.model.tables import TableName

StreamState = Literal["starting", "copying", "streaming", "paused", "retrying", "stopped", "offline"]


class StreamedTable(Struct, frozen=True):
    source: TableName
    query: str  # of all the rows that the project may read there
    steps: tuple[Filter | Derive | Select, ...]
    target: TableName
    logic: str  # a hash; when it changes, the table is copied anew


class Replication(Struct, frozen=True):
    id: str
    source: str  # connections
    target: str
    tables: tuple[StreamedTable, ...]
    interval: float = 1.0  # seconds between looks at the log
    paused: bool = False


class PrepareStream(Struct, frozen=True):
    """Publishes a Stream: its source must have a usable change log, and gives the tables their columns and keys."""

    replication: Replication
    owned: tuple[EnsureTable, ...]  # one for each table, lacking its columns and its key


class DetachStream(Struct, frozen=True):
    """Tells a source that it need keep no more changes for a Stream."""

    id: str
    source: str


class StreamStatus(Struct, frozen=True):
    id: str
    state: StreamState  # `offline` where no `serve` is running it
    lag_seconds: float | None = None  # the age of the moment that its tables show; None before the first copy
    problem: str = ""
