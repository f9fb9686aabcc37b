"""The interface of an engine, and its registration. Every failure, from a wrong password on, is a WorkFailed."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from reconciler.connections import module_of_extra
from reconciler.model.continuous import JobStatus
from reconciler.model.inputs import InputState, TaskInputs
from reconciler.model.masks import RowsFound
from reconciler.model.operations import (
    DatabaseOperation,
    DataTest,
    IntendedChange,
    LoadOptions,
    LoadResult,
    RunBatch,
    RunSql,
)
from reconciler.model.results import Drift, RelationInfo, RowSample, ScanEstimate
from reconciler.model.tables import TableLoss, TableName

if TYPE_CHECKING:
    from reconciler.engines.base.build_area import BuildArea
    from reconciler.engines.base.bulk_transfer import ArrowNativeTransfer, BulkTransfer
    from reconciler.engines.base.change_log import ChangeLog
    from reconciler.engines.base.sandbox import SandboxSpace
    from reconciler.engines.base.scratch import ScratchSpace


class Engine(Protocol):
    """An open session on a database. `open_engine` gives one as a context manager."""

    @property
    def build_area(self) -> "BuildArea":
        """Where a release's tables are built and tested before they are switched."""

    def publish(self, work: Sequence[DatabaseOperation], token: str, guard: Callable[[], None]) -> None:
        """Do all of the work or none of it, at most once for each token.

        The token is stored with the effects, so that a retry after a kill does not rename twice. A BeginStep
        gives the operations after it a token of their own. `guard` is called
        under the database's publishing lock before any effect, and raises if the caller may no longer publish.
        """

    def has_published(self, token: str) -> bool:
        """Say whether a `publish` that failed took effect after all: the commit may arrive, and its reply be lost."""

    def try_out(self, work: Sequence[DatabaseOperation], token: str = "") -> None:
        """Fail as `publish` would, and change nothing."""

    def dry_run(self, work: Sequence[DatabaseOperation], token: str = "") -> AbstractContextManager[None]:
        """Do as `try_out` does. Within the block, queries are described as if the operations had been carried out."""

    def check_change(self, change: IntendedChange) -> None:
        """Fail if the engine lacks what a change needs, or would lose something that the table has. It only reads."""

    def drift(self, work: Sequence[DatabaseOperation]) -> list[Drift]:
        """Return how the database differs from what one object's operations left there. It changes nothing."""

    def repair(self, work: Sequence[DatabaseOperation], token: str, guard: Callable[[], None]) -> None:
        """Undo the drift that can be undone without losing data."""

    def tables(self) -> list[TableName]:
        """List the tables and views, without the database's own."""

    def inspect(self, table: TableName) -> RelationInfo | None:
        """Return a table's or a view's structure, or None if there is no such relation."""

    def broken_views(
        self, losses: Sequence[TableLoss], is_owned: Callable[[TableName], bool]
    ) -> list[tuple[TableName, str, str]]:
        """List the hand-made views that these changes would break, each with the change's id and the reason."""

    def identity(self) -> str:
        """Return a hash that is equal for all sessions on one database, whatever address and login they use."""

    def rows_found(self, table: TableName) -> RowsFound | None:
        """Say whether a table has rows, and which marks are stored with them. None where that cannot be told."""

    def failing_tests(self, tests: Sequence[DataTest], zone: str) -> list[tuple[DataTest, int, RowSample]]:
        """Run tests on the rows that are there. Return those that fail, with counts and first rows, not masked yet."""

    def first_value(self, query: str, zone: str) -> str | None:
        """Return the first value of a query, as the database spells it in that time zone."""

    def input_states(self, tasks: Sequence[TaskInputs]) -> list[InputState]:
        """Return, for each task, the row versions of its inputs now and at its last run. It writes nothing."""

    def note_change(self, table: TableName) -> None:
        """Record that a script may have changed a table's rows."""

    def scan_estimate(self, query: str, zone: str) -> ScanEstimate | None:
        """Say how many bytes a query would scan, without running it. None if the database gives no estimates."""

    def run(self, work: RunSql) -> int | None:
        """Run a query into its target, and return the number of rows written, or that a view shows."""

    def load(self, work: RunSql, load: LoadOptions) -> LoadResult:
        """Do as `run` does, at most once for each `load.name`, and return the outputs too."""

    def cancel(self) -> None:
        """From another thread, stop the statement that is running, if one is. The session is of no more use."""

    def is_open(self) -> bool:
        """Say, without asking the server, whether the session can be kept for another task."""


class FileEngine(Engine, Protocol):
    """A session on a file that admits one process."""

    def sibling(self, default_schema: str | None) -> AbstractContextManager[Engine]:
        """Open another session under the same lock on the file, for another thread or another Connection."""

    def is_awaited(self) -> bool:
        """Whether another process is waiting for the file."""


class JobEngine(Engine, Protocol):
    """A session on a cluster that runs continuous tasks. Their jobs are all that it publishes."""

    def job_statuses(self, tasks: Mapping[str, bool]) -> list[JobStatus]:
        """Say how these tasks' jobs are doing. Each id comes with whether the task is paused."""

    def check_client(self) -> None:
        """Fail unless this machine can submit jobs to the cluster."""

    def run_batch(self, work: RunBatch, period: str) -> None:
        """Run a query once over sources that end, and wait for it."""


class Capabilities(NamedTuple):
    """What the shared code may assume about a database."""

    transactional_ddl: bool = False  # without it, the engine's own `ddl_transaction` must make DDL atomic
    roles: bool = False  # it has roles, so `privileges` apply
    single_process: bool = False  # with a `path`, one process opens it at a time, and `connect` gives a FileEngine
    query_tags: bool = False  # it labels each statement with the object and the release
    views_follow_renames: bool = False  # a view keeps working when a table or a column under it is renamed


Tell = Callable[[str], None]
"""Shows the user a line of progress, such as what a command is waiting for."""


class EngineSpec(NamedTuple):
    """Everything that one engine supplies. An engine that leaves a part out cannot be used for that job."""

    connect: Callable[[Mapping[str, Any], Path, Tell], AbstractContextManager[Engine]]
    capabilities: Capabilities = Capabilities()
    bulk_transfer: "Callable[[Any], BulkTransfer] | None" = None  # for Pipelines and Exports; it is given the Database
    change_log: "Callable[[Any, str], ChangeLog] | None" = None  # for a Stream; it is given the BulkTransfer and an id
    # For rehearsals. It is given the arguments of `connect`, and a time-out in seconds.
    scratch: "Callable[[Mapping[str, Any], Path, Tell, int], AbstractContextManager[ScratchSpace]] | None" = None
    embedded: "Callable[[Path], AbstractContextManager[ArrowNativeTransfer]] | None" = None  # a private database
    # For sandboxes, previews and tests alone. It is given the arguments of `connect`, and a private folder.
    sandbox: "Callable[[Mapping[str, Any], Path, Tell, Path], AbstractContextManager[SandboxSpace]] | None" = None
    sealed: "Callable[[], AbstractContextManager[ScratchSpace]] | None" = None  # in memory, with nothing in reach
    extra: str = ""  # the extra that installs its client, where `drivers` leaves that out


def lazily(engine: str, name: str) -> Callable[..., Any]:
    """Return a stand-in for `MODULE:NAME` of a built-in engine, which imports the driver only when it is called."""
    module, _, attribute = name.partition(":")
    path = f"reconciler.engines.{engine}.{module}"
    return lambda *arguments: getattr(module_of_extra(path, engine, "engine"), attribute)(*arguments)
