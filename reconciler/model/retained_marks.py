"""The marks that stay with rows after the definitions have lost them: in the ledger, and stored beside the rows."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from reconciler.model.facts import UNLISTED, Marks, Provision
from reconciler.model.mask_propagation import marked_columns

ColumnOrigin = tuple[str, str]
"""A column's name in lower case, and the `origin` of one of its marks."""


class Retained(Struct, frozen=True, omit_defaults=True):
    """What the ledger knows about the old rows of one table. This is a stored format."""

    columns: dict[str, Marks] = {}  # the marks that old rows may still carry
    token: str = ""  # new whenever `columns` gain a mark; a rebuild counts only if it stores this token
    cleared: frozenset[ColumnOrigin] = frozenset()  # stored marks that no longer count: cleared on purpose, or renamed


class StoredMarks(Struct, frozen=True, omit_defaults=True):
    """The marks under which a table's rows were written, as `_reconcile` has them. This is a stored format."""

    marks: frozenset[ColumnOrigin] = frozenset()
    tokens: frozenset[str] = frozenset()  # each `Retained.token` that the last full rebuild ran under


class RowsFound(NamedTuple):
    """What a database says about a table's rows."""

    columns: Collection[str] = ()  # in lower case; none if the table is missing or has no rows
    stored: StoredMarks = StoredMarks()


def marks_by_column(table: Provision | None) -> dict[str, Marks]:
    if table is None:
        return {}
    return marked_columns(table) | ({UNLISTED: table.marks} if table.marks else {})


def column_origins(columns: Mapping[str, Marks]) -> frozenset[ColumnOrigin]:
    return frozenset((name, mark.origin) for name, marks in columns.items() for mark in marks)


def marks_of(retained: Mapping[str, Retained]) -> dict[str, dict[str, Marks]]:
    """Return the marks of old rows by table and column, without the entries' tokens and cleared marks."""
    return {key: entry.columns for key, entry in retained.items()}


def still_retained(entry: Retained, found: RowsFound) -> Retained:
    """Drop the marks that, by the database's word, no row carries any more."""
    if not found.columns:
        return Retained()
    columns = {name: marks for name, marks in entry.columns.items() if name in found.columns or name == UNLISTED}
    if entry.token not in found.stored.tokens:
        return replace(entry, columns=columns)
    stored = found.stored.marks
    left = {
        name: tuple(mark for mark in marks if not stored.isdisjoint({(name, mark.origin), (UNLISTED, mark.origin)}))
        for name, marks in columns.items()
    }
    return Retained({name: marks for name, marks in left.items() if marks}, entry.token, entry.cleared & stored)
