"""What the reconciler asks of a database. Every refusal, from a wrong password on, is a WorkFailed."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from reconciler.model.drift import Drift, Found
from reconciler.model.retained import RowsFound
from reconciler.model.tables import TableName
from reconciler.model.work import Load, Loaded, RunSql, Work


class Engine(Protocol):
    """An open session. `open_engine` gives one as a context manager."""

    def publish(self, work: Sequence[Work], token: str, guard: Callable[[], None]) -> None:
        """Do all of the work or none of it, at most once for each token.

        The token is stored with the effects, so that a retry after a kill does not rename twice. `guard` is called
        under the database's publishing lock before any effect, and raises if the caller may no longer publish.
        """

    def has_published(self, token: str) -> bool:
        """Settles a `publish` that failed: its commit may have arrived, with only the reply lost."""

    def try_out(self, work: Sequence[Work], token: str = "") -> None:
        """Fail as `publish` would, and change nothing."""

    def supposing(self, work: Sequence[Work], token: str = "") -> AbstractContextManager[None]:
        """As `try_out`, and within the block a query is described as if the work were done."""

    def drift(self, work: Sequence[Work]) -> list[Drift]:
        """How the database differs from what one object's work left there. Changes nothing."""

    def repair(self, work: Sequence[Work], token: str, guard: Callable[[], None]) -> None:
        """Restore what is repairable of that drift."""

    def tables(self) -> list[TableName]:
        """With the views, and without the database's own."""

    def look_at(self, table: TableName) -> Found | None: ...

    def identity(self) -> str:
        """Return a hash that is equal for all sessions on one database, whatever address and login they use."""

    def rows_found(self, table: TableName) -> RowsFound | None:
        """Say whether a table has rows, and which marks are stored with them. None where that cannot be told."""

    def run(self, work: RunSql) -> int | None:
        """Fill the target, and give the number of rows written, or for a view the number that it shows."""

    def load(self, work: RunSql, load: Load) -> Loaded:
        """`run`, at most once for each name, with outputs."""

    def cancel(self) -> None:
        """From another thread, stop the statement that is running, if one is. The session is of no more use."""


class FileEngine(Engine, Protocol):
    """A session on a file that admits one process."""

    def sibling(self, default_schema: str | None) -> AbstractContextManager[Engine]:
        """Another session within the same turn: for another thread, or another Connection to the same file."""

    def is_awaited(self) -> bool:
        """Whether someone is waiting for a turn."""
