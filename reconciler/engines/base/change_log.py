"""The interface of a source's change log, which a Stream follows.

The log says which keys have changed. Their rows are then read from a snapshot of the tables. So the steps run in the
source, values travel as a Pipeline's do, and hearing of a change twice is harmless.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import ClassVar, NamedTuple

from msgspec import Struct

from reconciler.engines.base.bulk_transfer import Batches, BulkTransfer
from reconciler.model.operations import WorkFailed
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.sql.dialects.portable_types import portable_type

Position = tuple[int, int]  # a file's number, and a place in it
Key = tuple[str | bytes, ...]

UNFIT = "unfit-source"
RESYNC_HINT = "raise the Stream's `snapshot` by one and release it, which copies its tables anew"
_KEY_KINDS = ("int", "uint", "decimal", "text", "binary", "date", "timestamp", "bool", "uuid")


class SourceSchema(Struct, frozen=True):
    columns: tuple[ColumnSpec, ...]  # names and types only
    key: tuple[ColumnSpec, ...]
    stamp: str = ""  # changes when the rows may have changed with no entry in the log

    def refuse_unless_grown_from(self, before: "SourceSchema | None", table: TableName) -> None:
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
            message = f"{table} has changed in the source: {'; '.join(changes)}. To go on, undo that, or {RESYNC_HINT}."
            raise WorkFailed("schema-changed", message, "conditions")


class ChangedKey(NamedTuple):
    table: TableName
    key: Key | None  # None for all of its rows


class ChangeLog(ABC):
    keys_per_query: ClassVar[int]

    position: Position
    """Once `changed_keys` is exhausted, the snapshot has every change that the log holds before this position."""

    def __init__(self, transfer: BulkTransfer, stream: str) -> None:
        self.transfer = transfer
        self.stream = stream

    @abstractmethod
    def check(self, tables: Sequence[TableName]) -> None:
        """Check that the server and the login are set up to follow these tables, which exist. It changes nothing."""

    @abstractmethod
    def shape(self, table: TableName) -> SourceSchema:
        """Return a table's columns and key, or refuse a table that cannot be followed."""

    @abstractmethod
    def attach(self, tables: Sequence[TableName]) -> None:
        """Have the server keep the changes to these tables, from now on. It may be repeated."""

    @abstractmethod
    def detach(self) -> None:
        """Undo `attach`. It may be repeated."""

    @abstractmethod
    def has_changes_since(self, position: Position | None, tables: Sequence[TableName]) -> bool:
        """Whether the log still has every change since `position`. It fails if the log would miss future changes."""

    @abstractmethod
    def wait_for_writers(self, tables: Collection[TableName], pause: Callable[[], None]) -> None:
        """Wait for the open transactions whose rows would be neither in a new copy of these tables nor in the log."""

    @abstractmethod
    def snapshot(self, tables: Sequence[TableName]) -> AbstractContextManager[None]:
        """Open a snapshot of the source, which every `read` in the block sees."""

    @abstractmethod
    def changed_keys(self, since: Position | None, shapes: Mapping[TableName, SourceSchema]) -> Iterator[ChangedKey]:
        """Yield the keys that have changed between `since` and the snapshot."""

    @abstractmethod
    def read(self, query: str, columns: Sequence[ColumnSpec]) -> Batches: ...

    @abstractmethod
    def key_condition(self, key: Sequence[ColumnSpec], values: Sequence[Key]) -> str:
        """Return the condition that a row has one of these keys."""

    @abstractmethod
    def confirm(self, position: Position) -> None:
        """Tell the server that the target has committed up to here, so that it may forget the changes before."""

    @abstractmethod
    def close(self) -> None: ...


def unfit_source(message: str) -> WorkFailed:
    return WorkFailed(UNFIT, message, "conditions")


def portable_kind(column: ColumnSpec, dialect: str) -> str:
    found = portable_type(column.type, dialect)
    return found.kind if found else ""


def source_schema(
    table: TableName,
    columns: Sequence[ColumnSpec],
    key: Sequence[str],
    dialect: str,
    stamp: str = "",
    opaque_types: tuple[str, ...] = (),
) -> SourceSchema:
    plain = {column.name: ColumnSpec(column.name, column.type) for column in columns}
    for column in (plain[name] for name in key):
        kind = portable_kind(column, dialect)
        if column.type.startswith(opaque_types) or kind == "interval" or not kind.startswith(_KEY_KINDS):
            raise unfit_source(
                f"The key of {table} has the column {column.name}, of type {column.type}, by which a Stream cannot "
                "find rows. Give it a key of whole numbers, decimals, text, bytes or dates, or copy it with a Pipeline."
            )
    return SourceSchema(tuple(plain.values()), tuple(plain[name] for name in key), stamp)


def missing_source_table(table: TableName) -> WorkFailed:
    return unfit_source(
        f"The source has no table {table} that the login may see. Grant SELECT on it, or correct `tables`."
    )


def overtaken(what: str) -> WorkFailed:
    return WorkFailed("overtaken", f"A publish or another process has changed {what}.")
