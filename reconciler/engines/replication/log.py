"""What a source supplies, so that a stream can follow it.

The log says which keys have changed. Their rows are then read from the tables, as they were at one moment. So the
steps run in the source, values travel as a Pipeline's do, and to hear of a change twice is harmless.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import ClassVar, NamedTuple

from msgspec import Struct

from reconciler.engines.extras import module_of_extra
from reconciler.engines.transfer.port import Batches, Port
from reconciler.language.sql.portable import portable
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.model.work import WorkFailed

Position = tuple[int, int]  # a file's number, and a place in it
Key = tuple[str | bytes, ...]

UNFIT = "unfit-source"
COPY_ANEW = "raise the Stream's `snapshot` by one and release it, which copies its tables anew"
_KEY_KINDS = ("int", "uint", "decimal", "text", "binary", "date", "timestamp", "bool", "uuid")
_DIALECTS = ("postgres", "mysql")


class SourceShape(Struct, frozen=True):
    columns: tuple[ColumnSpec, ...]  # names and types only
    key: tuple[ColumnSpec, ...]
    stamp: str = ""  # changes when the rows may have, with no word in the log

    def refuse_unless_grown_from(self, before: "SourceShape | None", table: TableName) -> None:
        if before is None:
            return
        types = {column.name: column.type for column in self.columns}
        changes = [
            f"{name} is now {types[name]}, and was {type}" if name in types else f"{name} was dropped or renamed"
            for name, type in ((column.name, column.type) for column in before.columns)
            if types.get(name) != type
        ]
        if [column.name for column in before.key] != [column.name for column in self.key]:
            changes.append(f"its key is now ({', '.join(column.name for column in self.key)})")
        if changes:
            message = f"{table} has changed in the source: {'; '.join(changes)}. To go on, undo that, or {COPY_ANEW}."
            raise WorkFailed("schema-changed", message, "conditions")


class Touched(NamedTuple):
    table: TableName
    key: Key | None  # None for all of its rows


class Log(ABC):
    keys_per_query: ClassVar[int]

    position: Position
    """Once `touched` is exhausted: all that the log holds before this is in the frozen rows."""

    def __init__(self, port: Port, stream: str) -> None:
        self.port = port
        self.stream = stream

    @abstractmethod
    def check(self, tables: Sequence[TableName]) -> None:
        """That the server and the login are set up to follow these tables, which exist. It changes nothing."""

    @abstractmethod
    def shape(self, table: TableName) -> SourceShape:
        """Refuses a table that cannot be followed."""

    @abstractmethod
    def attach(self, tables: Sequence[TableName]) -> None:
        """Have the server keep the changes to these tables, from now on. It may be repeated."""

    @abstractmethod
    def detach(self) -> None:
        """Undo `attach`. It may be repeated."""

    @abstractmethod
    def reaches(self, position: Position | None, tables: Sequence[TableName]) -> bool:
        """Whether it has all changes since then. It refuses if it would not have those to come."""

    @abstractmethod
    def settle(self, tables: Collection[TableName], pause: Callable[[], None]) -> None:
        """Before these tables are copied: wait for transactions that would be neither in the copy nor in the log."""

    @abstractmethod
    def frozen(self, tables: Sequence[TableName]) -> AbstractContextManager[None]:
        """Within it, `read` sees one moment."""

    @abstractmethod
    def touched(self, since: Position | None, shapes: Mapping[TableName, SourceShape]) -> Iterator[Touched]:
        """Up to the frozen moment."""

    @abstractmethod
    def read(self, query: str, columns: Sequence[ColumnSpec]) -> Batches: ...

    @abstractmethod
    def among(self, key: Sequence[ColumnSpec], values: Sequence[Key]) -> str:
        """The condition that a row has one of these keys."""

    @abstractmethod
    def confirm(self, position: Position) -> None:
        """The target has committed it, so the server may forget what came before."""

    @abstractmethod
    def close(self) -> None: ...


def log_of(port: Port, stream: str) -> Log:
    if port.dialect not in _DIALECTS:
        raise unfit("A Stream can follow only PostgreSQL and MySQL. Copy from others with a Pipeline.")
    log: Log = module_of_extra(f"{__package__}.{port.dialect}", port.dialect, "engine").LOG(port, stream)
    return log


def unfit(message: str) -> WorkFailed:
    return WorkFailed(UNFIT, message, "conditions")


def portable_kind(column: ColumnSpec, dialect: str) -> str:
    found = portable(column.type, dialect)
    return found.kind if found else ""


def shape_of(
    table: TableName, columns: Sequence[ColumnSpec], key: Sequence[str], dialect: str, stamp: str = ""
) -> SourceShape:
    plain = {column.name: ColumnSpec(column.name, column.type) for column in columns}
    for column in (plain[name] for name in key):
        kind = portable_kind(column, dialect)
        # The binlog has MariaDB's UUID and a SET in forms that no query takes.
        is_opaque = dialect == "mysql" and column.type.startswith(("uuid", "set"))
        if is_opaque or kind == "interval" or not kind.startswith(_KEY_KINDS):
            raise unfit(
                f"The key of {table} has the column {column.name}, of type {column.type}, by which a Stream cannot "
                "find rows. Give it a key of whole numbers, decimals, text, bytes or dates, or copy it with a Pipeline."
            )
    return SourceShape(tuple(plain.values()), tuple(plain[name] for name in key), stamp)


def missing(table: TableName) -> WorkFailed:
    return unfit(f"The source has no table {table} that the login may see. Grant SELECT on it, or correct `tables`.")


def overtaken(what: str) -> WorkFailed:
    return WorkFailed("overtaken", f"A publish or another process has changed {what}.")
