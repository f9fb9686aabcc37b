"""What kinds ask of a database, as values: DDL to publish, work to run, and the load modes."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from reconciler.model.builds import RunRecord, TableStatus
from reconciler.model.continuous import ClusterJob, JobOperation
from reconciler.model.facts import Storage
from reconciler.model.inputs import SkipRule
from reconciler.model.masks import StoredMarks
from reconciler.model.results import RowSample
from reconciler.model.tables import ColumnSpec, Relation, TableName

Mode = Literal["table", "view", "append", "partition", "merge", "snapshot", "script", "continuous"]


class ModeTraits(NamedTuple):
    storage: Storage = "accumulates"
    has_target: bool = True
    key_field: str = ""  # the definition's key that lists the columns by which new rows replace old ones
    rerun_adds_rows: bool = False  # so each period's load is recorded, and not done twice
    tracks_periods: bool = False  # each partition remembers the period that wrote it
    keeps_history: bool = False  # its rows are the only record of what its inputs once held, so none is ever replaced

    @property
    def rebuilds(self) -> bool:
        """Whether each run replaces all that the target showed before."""
        return self.storage != "accumulates"


MODES: dict[str, ModeTraits] = {
    "table": ModeTraits("rebuilt"),
    "view": ModeTraits("view"),
    "append": ModeTraits(rerun_adds_rows=True),
    "partition": ModeTraits(key_field="partition_by", tracks_periods=True),
    "merge": ModeTraits(key_field="key"),
    "snapshot": ModeTraits(key_field="key", keeps_history=True),
    "script": ModeTraits(has_target=False),
    "continuous": ModeTraits(),
}


def unique_key(mode: Mode, key: tuple[str, ...]) -> tuple[str, ...]:
    """Return `key` if the mode keeps one row for each of its values. A partition's key is shared by many rows."""
    return key if MODES[mode].key_field == "key" and not MODES[mode].keeps_history else ()


class EnsureTable(Struct, frozen=True):
    """Make a table have this shape, and keep its rows.

    With no `previous`, a table of that name is adopted if it has the shape, and is `target-exists` if not. With one,
    that table is renamed and altered, or that view is replaced. Where `previous` accumulates, only the columns in
    `may_lose` may be dropped or narrowed (else `data-loss`), and columns that were added by hand stay.
    """

    relation: Relation
    columns: tuple[ColumnSpec, ...] = ()
    query: str | None = None  # gives the shape, in place of `columns`
    previous: Relation | None = None
    column_renames: dict[str, str] = {}  # new name -> old name; all at once, so they may swap
    may_lose: frozenset[str] = frozenset()
    # The query again for each numeric parameter, with a fraction there. A column that this retypes gets decimals.
    queries_with_fractions: tuple[str, ...] = ()
    # No run replaces the rows now, so none of their values may go: a drop or a narrowing waits for the next run.
    keeps_rows: bool = False
    exact_columns: tuple[str, ...] = ()  # these tell all different texts apart, whatever the default collation is
    masked_columns: tuple[str, ...] = ()  # in lower case. It must have them, or the column that was meant is unmasked

    def with_exact_keys(self, merge_key: Sequence[str] = ()) -> "EnsureTable":
        """Return this with case-sensitive key columns, for a table whose column types nobody declared."""
        unique = (name for index in self.relation.indexes if index.unique for name in index.columns)
        return replace(self, exact_columns=(*self.relation.primary_key, *unique, *merge_key))


class EnsureView(Struct, frozen=True):
    """Create or replace a view. It replaces a table only if that is `previous`, and its rows can be rebuilt or lost."""

    relation: Relation
    query: str
    previous: Relation | None = None
    may_lose: frozenset[str] = frozenset()
    run: RunRecord | None = None  # of the build that tested it
    masked_columns: tuple[str, ...] = ()  # as in EnsureTable


class SwitchTable(Struct, frozen=True):
    """Put a staged table's rows in the place of a live table's. All that belongs to the live table stays with it."""

    relation: Relation
    staged: TableName
    shape: EnsureTable | None  # None where the live table keeps the shape that it has
    live: TableName | None  # where the old rows are before the batch; None if the name is still another table's
    expected: TableStatus  # of that table. If it has changed since, this fails with ROWS_CHANGED
    keep_as: TableName | None = None  # where the replaced rows go
    in_place: bool = False  # it must stay the very same table, so the rows are copied
    is_locked: bool = False  # another session of the caller's is keeping runs off the table
    wave: int = 0  # unless this is 0, it depends on no other switch of its wave

    @property
    def previous(self) -> Relation | None:
        return self.shape.previous if self.shape else self.relation


class IntendedChange(Struct, frozen=True):
    """What a release will do to one table or view, for an engine to say beforehand whether it would refuse."""

    table: TableName
    shape: EnsureTable | EnsureView | None = None  # None for a table that another object owns
    is_built: bool = False  # its rows are staged and then switched
    copies_rows: bool = False  # its old rows are read and written again


class BeginStep(Struct, frozen=True):
    """Start a step of a batch. The operations up to the next step are done at most once for this token."""

    token: str
    version: int = 0  # to store with each table that they change


class VerifyTable(Struct, frozen=True):
    """Check that an external table exists, and has at least these columns with these types."""

    table: TableName
    columns: tuple[ColumnSpec, ...] = ()


class VerifyQuery(Struct, frozen=True):
    """Check that the database accepts a query and, with `into`, that its columns can be inserted there by name."""

    query: str
    into: TableName | None = None


class VerifyScript(Struct, frozen=True):
    """Check that the database can parse a script, and has the tables that it reads. Nothing of it runs."""

    script: str
    reads: tuple[TableName, ...] = ()


class LoadRows(Struct, frozen=True):
    """Replace a table's rows with those of a CSV file from the repo, matching its header to the columns by name."""

    table: TableName
    file: str  # for messages
    content: bytes
    format: dict[str, Any] = {}


class DropRelation(Struct, frozen=True):
    """Drop a table or view if it is there."""

    relation: Relation


DatabaseOperation = (
    BeginStep
    | EnsureTable
    | EnsureView
    | SwitchTable
    | VerifyTable
    | VerifyQuery
    | VerifyScript
    | LoadRows
    | DropRelation
    | JobOperation
)
"""An operation that an engine carries out by itself, within one database."""


class DataTest(Struct, frozen=True):
    """A query that must give no rows. It names the target by its real name, and sees the new rows."""

    name: str
    query: str
    only_warns: bool = False
    is_custom: bool = False  # it was written in SQL
    columns: tuple[str, ...] = ()  # those that it tests
    select_lists: tuple[str, str] = ("", "")  # that of `query`, and a wider one that tells a person which rows they are

    @property
    def rows_query(self) -> str:
        """The query whose rows are shown when the test fails."""
        narrow, wide = self.select_lists
        return self.query.replace(f"select {narrow} from", f"select {wide} from", 1) if narrow else self.query


class RunWork(Struct, frozen=True):
    """What one run of a task does. The executor that its kind names carries it out."""

    why_not_rehearsed: ClassVar[str] = "it moves rows between systems"

    @property
    def sql(self) -> "RunSql | None":
        """This work, if all of it is SQL for one database."""
        return None

    def connections(self) -> list[str]:
        """List the Connections that the executor opens."""
        return []

    def tables(self) -> list[tuple[str, TableName]]:
        """List the tables that the executor fills, each with its Connection."""
        return []

    def written_files(self) -> list[tuple[str, str]]:
        """List the paths that the executor writes, each with its Connection."""
        return []

    def modes(self) -> list[Mode]:
        return []

    def data_tests(self) -> list[tuple[str, DataTest]]:
        """List the tests that the executor runs, each with its Connection."""
        return []

    def shown(self) -> tuple[str, list[str]]:
        """Return a heading, and the texts with their values put in, for `reconcile params` and the console."""
        return "", []


class SnapshotRule(Struct, frozen=True):
    """How `mode: snapshot` tells that a row has changed, and where it records when each version held."""

    valid_from: str
    valid_to: str
    updated_at: str = ""  # the query's column that says when a row last changed
    compared: tuple[str, ...] | None = None  # with None, a later `updated_at` is a change; with (), any column's
    own_columns: tuple[str, ...] = ()  # all that the snapshot adds to those of the query
    closes_deletes: bool = False
    clock: str = ""  # the SQL for the time of the run


class Hooks(Struct, frozen=True):
    """A task's `before` and `after` statements."""

    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()


class RunSql(RunWork, frozen=True):
    """Fill a table from a query, by column name. A failure of any kind, or a kill, leaves the old rows."""

    connection: str
    target: TableName | None  # None for a script
    mode: Mode
    query: str
    key: tuple[str, ...] = ()  # what `merge` matches on, or `partition` replaces by
    tests: tuple[DataTest, ...] = ()
    delete_condition: str = ""  # the rows that are deleted even where the query gives none
    timezone: str = "UTC"  # of the session
    has_star: bool = False  # then a column that a source has gained since publishing is left out
    has_both_loads: bool = False  # `query` is one that `sql.incremental.both_loads` has made
    snapshot: SnapshotRule | None = None
    hooks: Hooks = Hooks()  # only a real run passes these on, in its LoadOptions

    why_not_rehearsed: ClassVar[str] = "it is a script"

    @property
    def sql(self) -> "RunSql":
        return self

    def connections(self) -> list[str]:
        return [self.connection]

    def modes(self) -> list[Mode]:
        return [self.mode]

    def data_tests(self) -> list[tuple[str, DataTest]]:
        return [(self.connection, test) for test in self.tests]

    def shown(self) -> tuple[str, list[str]]:
        return f"SQL for {self.target}" if self.target else "SQL", [*self.hooks.before, self.query, *self.hooks.after]


class RunBatch(RunWork, frozen=True):
    """Run a continuous task's query once, over the batch side of its mirror tables."""

    job: ClusterJob
    overwrites: bool  # it replaces all that its sink holds

    why_not_rehearsed: ClassVar[str] = "it runs on a cluster"

    def connections(self) -> list[str]:
        return [self.job.connection]

    def shown(self) -> tuple[str, list[str]]:
        return f"SQL for {self.job.sink.table}", [self.job.query]


class Period(Struct, frozen=True):
    """The period that a run in mode `partition` stands for. Each partition remembers the period that wrote it last."""

    name: str
    drops_stale_partitions: bool = False  # those that this period wrote last, and that the run no longer gives
    external_reads: tuple[TableName, ...] = ()  # if one is a view, it may read the target, and nothing is dropped


class LoadOptions(Struct, frozen=True):
    """What a run records and asks in the transaction that writes its rows."""

    name: str | None = None  # recorded with the rows; a load whose name is there already is not done again
    again: bool = False  # do it even then, unless an earlier attempt of this very run did it
    outputs: dict[str, str] = {}  # name -> a query of one value, which sees the new rows
    period: Period | None = None
    run_id: str = ""  # the same for all attempts of one run
    check_outputs: Callable[[dict[str, str]], None] = lambda _: None  # raises, to undo the load
    marks: dict[TableName, StoredMarks] = {}  # those of the rows that are written to each table
    record: RunRecord | None = None  # to store with the rows. A table of a newer version than it refuses the run
    # Is told of each test that fails, with its count and its first rows, which are not masked yet.
    on_failed_test: Callable[[DataTest, int, RowSample], None] | None = None
    is_staged: bool = False  # the target is a staged table, which nobody reads yet
    hooks: Hooks = Hooks()
    skip_rule: SkipRule | None = None  # with one, the run compares its inputs with the last run's, and records them


class LoadResult(Struct, frozen=True):
    """What a run wrote. `_reconcile.loads` stores this."""

    rows: int | None = None  # written, or for a view shown
    outputs: dict[str, str | None] = {}
    earlier: bool = False  # nothing was done: this is what the recorded load gave
    warnings: tuple[str, ...] = ()  # the tests that failed, and only warn
    notes: tuple[str, ...] = ()  # sentences for the run's message
    run_id: str = ""  # of the run that wrote the rows
    is_unchanged: bool = False  # nothing was done, since its inputs are as they were. The outputs are the last run's


class RunScript(RunWork, frozen=True):
    """Lay `files` in an empty folder, and run a script there. Values reach it only through `environment`.

    It reports outputs as NAME=VALUE lines in the file that the variable RECONCILE_OUTPUT names.
    """

    command: str | None = None  # for the shell
    python: str | None = None  # or the path, among `files`, of a Python file
    files: dict[str, bytes] = {}  # by relative path, which never leaves the folder
    environment: dict[str, str] = {}
    outputs: tuple[str, ...] = ()
    host_variables: tuple[str, ...] = ()  # those that it gets from the host, beside the base that every script gets
    expanded_variables: tuple[str, ...] = ()  # those that its shell code expands with no default, and never sets
    why_not_rehearsed: ClassVar[str] = "it runs a program"

    def shown(self) -> tuple[str, list[str]]:
        return "Command", [self.command] if self.command else []


class WorkFailed(Exception):
    """An operation or a run could not be carried out. Nothing of its batch took effect."""

    def __init__(
        self, code: str, message: str, stage: Literal["conditions", "publish"] = "publish", position: int = 0
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message  # says what to do about it, and holds no secret
        self.stage = stage
        self.position = position  # of the failed operation, in its batch


class Unreachable(WorkFailed):
    """A database server takes no connection, or has dropped one. The same work may succeed once it is back."""


class OutdatedRun(WorkFailed):
    """A run comes from a ledger that is older than its table. It has written nothing."""

    def __init__(self, table: TableName) -> None:
        message = (
            f"{table} has a newer version than the ledger that this run came from, so nothing was written. "
            "If an apply was interrupted, run `reconcile apply` to finish it."
        )
        super().__init__("outdated", message, "conditions")


ROWS_CHANGED = "rows-changed"  # the code of a switch that finds rows which its build has not seen
ROWS_DISPLACED = "rows-displaced"  # a change is made, and has set aside what someone else wrote just before


def redirected_run(
    work: RunSql, load: LoadOptions, staged: TableName, redirect: Callable[[str], str], query: str
) -> tuple[RunSql, LoadOptions]:
    """Return a run that fills a staged table from `query`. `redirect` points its tests and outputs at staged tables."""
    tests = tuple(replace(test, query=redirect(test.query)) for test in work.tests)
    outputs = {name: redirect(sql) for name, sql in load.outputs.items()}
    marks = {staged: load.marks[work.target]} if work.target and work.target in load.marks else {}
    hooks = replace(load.hooks, after=tuple(map(redirect, load.hooks.after)))
    rule = load.skip_rule and replace(load.skip_rule, when="never")  # a skip would leave the staged table empty
    staged_load = replace(load, outputs=outputs, marks=marks, is_staged=True, hooks=hooks, skip_rule=rule)
    return replace(work, target=staged, query=query, tests=tests), staged_load


_OF_A_DATABASE = ("database-error", "invalid-sql", "locked")


@contextmanager
def naming_connections(names: Collection[str], *, is_opening: bool = False) -> Iterator[None]:
    """Put the Connections' names before a database's error in the block. While one is opened, any error is its own."""
    try:
        yield
    except WorkFailed as failure:
        is_theirs = is_opening or failure.code in _OF_A_DATABASE or isinstance(failure, Unreachable)
        if is_theirs and names and not failure.message.startswith("Connection"):
            failure.message = f"Connection{'s' * (len(names) > 1)} {' and '.join(sorted(names))}: {failure.message}"
            failure.args = (failure.message,)
        raise
