"""What a database really holds, and how that differs from what is live."""

from typing import Literal, NamedTuple

from msgspec import Struct

from reconciler.model.tables import ColumnSpec, Index, TableName

DriftCode = Literal[
    "missing-table",
    "wrong-kind",
    "missing-column",
    "extra-column",
    "changed-type",
    "missing-constraint",
    "missing-privilege",
    "changed-view",
    "new-source-column",
    "changed-source-type",
]


class RelationInfo(Struct, frozen=True):
    """A table or view as the database has it."""

    table: TableName
    columns: tuple[ColumnSpec, ...]
    primary_key: tuple[str, ...] = ()
    indexes: tuple[Index, ...] = ()
    other_indexes: tuple[str, ...] = ()  # the names of those on expressions or on some rows
    query: str | None = None  # of a view, as the database spells it


class Drift(Struct, frozen=True):
    table: TableName
    code: DriftCode
    message: str
    repairable: bool  # without losing data
    column: str | None = None


class Drifted(NamedTuple):
    id: str
    drift: Drift
    repaired: bool = False
