"""The work of Pipelines, Streams and Exports, as values. Table names are those of the environment."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from reconciler.model.masks import ColumnOrigin, Mask
from reconciler.model.operations import DataTest, EnsureTable, Mode, RunWork, WorkFailed
from reconciler.model.tables import ColumnSpec, TableName

StreamState = Literal["starting", "copying", "streaming", "paused", "retrying", "stopped", "offline"]
Level = Literal["managed", "registered", "addressed"]
Loads = Literal["all", "latest", "sample"] | tuple[str, ...]
Merge = Literal["by_partition", "merged_per_partition", "merged"]

MANIFEST = "manifest.json"


class ReadQuery(Struct, frozen=True):
    connection: str
    query: str
    label: str  # for messages: its table, or else its step


class ReadTables(Struct, frozen=True):
    """Reads every table of a schema whose name matches a glob at run time, as a union by column name."""

    connection: str
    schema: str
    pattern: str
    queries: dict[str, str] = {}  # by table name, where `select *` will not do: these have row filters
    excluded: tuple[str, ...] = ()  # table names


class ReadFiles(Struct, frozen=True):
    connection: str
    path: str  # a glob under the store's base
    format: dict[str, Any] = {}  # over the connection's preset
    columns: tuple[ColumnSpec, ...] = ()  # with DuckDB's types; none means those that the first file has


class Filter(Struct, frozen=True):
    of: tuple[str]
    condition: str


class Derive(Struct, frozen=True):
    """Adds or replaces columns. Each expression sees the columns of the step before."""

    of: tuple[str]
    columns: dict[str, str]


class Select(Struct, frozen=True):
    of: tuple[str]
    columns: tuple[str, ...]


class Join(Struct, frozen=True):
    """Joins steps. A column whose name an earlier side has too is named STEP_COLUMN."""

    of: tuple[str, ...]
    type: Literal["inner", "left", "right", "full"] = "inner"
    using: tuple[str, ...] = ()
    on: str = ""  # in place of `using`, for two steps, which it knows by their names


class Union(Struct, frozen=True):
    """Appends the rows of several steps, matching their columns by name."""

    of: tuple[str, ...]
    distinct: bool = False


Read = ReadQuery | ReadTables | ReadFiles
Transform = Filter | Derive | Select | Join | Union
PipelineStep = Read | Transform


class WriteTable(Struct, frozen=True):
    """Loads a step's rows into a table, with the same modes and tests as a SqlTask."""

    of: str
    connection: str
    table: TableName
    mode: Literal["table", "append", "partition", "merge"] = "table"
    key: tuple[str, ...] = ()
    tests: tuple[DataTest, ...] = ()
    allow_empty: bool = False  # no rows at all may replace some


class WriteFile(Struct, frozen=True):
    of: str
    connection: str
    path: str
    format: dict[str, Any] = {}
    allow_empty: bool = False


def nothing_to_write(target: str) -> WorkFailed:
    message = f"The input has no rows, and would replace those of {target}, which stay."
    return WorkFailed("empty-input", f"{message} If no rows is a valid result, set `allow_empty: true`.")


Write = WriteTable | WriteFile

REJECT_COLUMNS = ("rejected_at", "output", "place", "cause", "content")


class Rejects(Struct, frozen=True):
    """The table that keeps the bad rows which an output leaves out."""

    connection: str
    table: TableName


class Copy(RunWork, frozen=True):
    """A whole Pipeline. Each output reads its inputs again, in order, and is atomic by itself."""

    steps: dict[str, PipelineStep]  # by name, each after those that it takes
    outputs: tuple[Write, ...]
    max_errors: int = 0  # bad rows that one output may leave out
    rejects: Rejects | None = None  # where those go

    def tables(self) -> list[tuple[str, TableName]]:
        ends = [*self.outputs, self.rejects]
        return [(end.connection, end.table) for end in ends if isinstance(end, WriteTable | Rejects)]

    def connections(self) -> list[str]:
        ends = [*self.steps.values(), *self.outputs, self.rejects]
        return sorted({end.connection for end in ends if isinstance(end, Read | Write | Rejects)})

    def written_files(self) -> list[tuple[str, str]]:
        return [(output.connection, output.path) for output in self.outputs if isinstance(output, WriteFile)]

    def modes(self) -> list[Mode]:
        return [output.mode for output in self.outputs if isinstance(output, WriteTable)]

    def data_tests(self) -> list[tuple[str, DataTest]]:
        return [(each.connection, test) for each in self.outputs if isinstance(each, WriteTable) for test in each.tests]

    def shown(self) -> tuple[str, list[str]]:
        return "Steps", list(_rendered_steps(self))


class PrepareCopy(Struct, frozen=True):
    """Publishes a Copy: the sources must accept its steps, and give the output tables their columns."""

    copy: Copy
    owned: tuple[EnsureTable, ...] = ()  # a table here lists only the columns whose type is fixed
    masked_columns: tuple[str, ...] = ()  # in lower case. Each must be a column of one of the outputs


def _rendered_steps(copy: Copy) -> Iterator[str]:
    """Yield a line for each step that can hold a parameter's value."""
    for step in (*copy.steps.values(), *copy.outputs):
        match step:
            case ReadQuery():
                yield f"input from {step.connection}: {step.query.strip()}"
            case ReadFiles():
                yield f"input from {step.connection}: {step.path}"
            case Filter():
                yield f"filter: {step.condition}"
            case Derive():
                yield from (f"derive {name}: {sql}" for name, sql in step.columns.items())
            case Join() if step.on:
                yield f"join on: {step.on}"
            case WriteFile():
                yield f"output to {step.connection}: {step.path}"
            case WriteTable():
                yield f"output to {step.connection}: {step.table}"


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


class Entity(Struct, frozen=True, kw_only=True):
    """One table of an export."""

    name: str
    connection: str
    table: TableName
    query: str  # selects all the rows that the project may read
    base: Literal["snapshot", "incremental"]
    load_column: str  # with none, the table is one load
    loads: Loads
    probability: str
    merge: Merge
    rows_per_file: int
    format: dict[str, Any]  # the file format with its defaults filled in; empty for a database
    level: Level = "addressed"
    columns: tuple[str, ...] = ()  # none where the repo does not know them all
    masks: dict[str, Mask] = {}  # by column in lower case
    cleared: frozenset[ColumnOrigin] = frozenset()  # marks that may be stored with its rows, and no longer count


class Export(Copy, frozen=True, kw_only=True):
    """A Copy with one output for each entity, in order. Its steps give the outputs their columns, and read no rows."""

    id: str
    entities: tuple[Entity, ...]
    target: str
    path: str  # in a database, the schema
    properties: dict[str, str]  # settings of the store, for this export alone
    path_pattern: tuple[str, ...] = ()  # the parts of `path` as it is written, with * for each parameter
    mask_key_id: str = ""  # the key that the definition asks for
    checks_key: bool = True  # False in dev, where nobody joins one delivery with the next

    def shown(self) -> tuple[str, list[str]]:
        return "Target", [f"{self.target}: {self.path}"]


class Partition(Struct, frozen=True):
    """One value of an entity's load column, and how many rows have it."""

    load: str | None  # masked, if its column is; None for NULL, and where there is no load column
    rows: int


class EntityPreview(Struct, frozen=True):
    entity: Entity
    location: str
    rows: int
    partitions: tuple[Partition, ...]
    masks: dict[str, Mask]  # by column
    columns: tuple[str, ...]
    sample: tuple[tuple[str | None, ...], ...]  # masked


class Preview(Struct, frozen=True):
    id: str
    env: str
    location: str
    schedule: str  # in words
    cron: str | None
    timezone: str
    next: tuple[datetime, ...]
    entities: tuple[EntityPreview, ...]
