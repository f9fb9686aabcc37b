"""What lineage knows of the rows of one step of a Pipeline or a Stream."""

from typing import NamedTuple

from msgspec.structs import replace

from reconciler.model.facts import Column, Provision
from reconciler.model.transfers import (
    Join,
    Transform,
)
from reconciler.sql.dialects.portable_types import translate_type
from reconciler.sql.names import carried_name, stored_name


class TracedStep(NamedTuple):
    """What is known of one step's rows."""

    dialect: str
    columns: tuple[Column, ...] = ()
    open: bool = False
    stars: frozenset[str] = frozenset()  # the keys of the tables all of whose columns are among them
    rows: str = ""
    inputs: frozenset[tuple[str, str]] = frozenset()  # as in Provision
    masked: tuple[str, ...] = ()  # the columns that it does not list, and that may be masked
    is_unordered: bool = False  # as in Provision
    unlisted_sources: tuple[tuple[str, str], ...] = ()  # as in QueryOutput
    may_have_more: bool = False  # it may have unlisted columns of an external table, or of a pattern's other matches
    may_rename_masks: bool = False  # a join may have renamed a masked column, because one of those had its name
    made_by: Transform | None = None  # None for a step that reads

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def listed(self, name: str) -> Column | None:
        return next((column for column in self.columns if column.name == name), None)

    def named(self, name: str) -> list[Column]:
        """Return its columns of that name. Case is ignored, since each database folds it in its own way."""
        return [column for column in self.columns if column.name.lower() == name.lower()]

    def filling(self, table: Provision) -> Provision:
        return replace(
            table,
            columns=self.columns,
            open=self.open,
            is_unordered=self.is_unordered,
            rows=self.rows,
            inputs=tuple(sorted(self.inputs)),
        )

    def open_if_partial(self, table: Provision) -> Provision:
        """Return the table that it fills, as an open one if a run may give it more columns than are listed."""
        return replace(table, open=table.open or self.may_have_more)

    def carried(self, dialect: str) -> "TracedStep":
        columns = (
            replace(
                column,
                name=stored_name(carried_name(column.name, self.dialect, dialect), dialect),
                type=_carried(column.type, self.dialect, dialect),
            )
            for column in self.columns
        )
        return self._replace(dialect=dialect, columns=tuple(columns))


def masked_after(step: Transform, inputs: list[TracedStep]) -> tuple[str, ...]:
    """Return a step's unlisted columns that may be masked. A join renames those whose name an earlier input has."""
    names, taken, is_open = {name for each in inputs for name in each.masked}, set[str](), False
    for origin, each in zip(step.of, inputs, strict=True) if isinstance(step, Join) else ():
        own = {*each.masked, *(column.name.lower() for column in each.columns)}
        names |= {f"{origin.lower()}_{name}" for name in (own if is_open else own & taken)}
        taken, is_open = taken | own, is_open or each.open
    return tuple(sorted(names))


def _carried(type: str | None, source: str, target: str) -> str | None:
    """Return a type in another dialect, or None. Only publishing refuses a type, as only the database is sure of it."""
    try:
        return type and translate_type(type, source, target)
    except ValueError:
        return None
