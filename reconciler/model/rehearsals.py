"""What a rehearsal found. No value here is one that a mask hides."""

from typing import Literal

from msgspec import Struct

Row = dict[str, str | None]


class ColumnChange(Struct, frozen=True):
    name: str
    change: Literal["added", "removed", "renamed", "retyped", "values"]
    changed: int = 0  # rows in which its value differs
    before: str | None = None  # its type; where it was renamed, its name
    after: str | None = None


class Sample(Struct, frozen=True):
    change: Literal["added", "removed", "changed"]
    before: Row | None
    after: Row | None
    columns: tuple[str, ...] = ()  # those that differ, which a mask may not show


class FailedTest(Struct, frozen=True):
    name: str
    before: int  # offending rows
    after: int


class TableChange(Struct, frozen=True):
    connection: str
    table: str
    ids: tuple[str, ...]  # the objects that were built for it
    change: Literal["new", "changed", "same", "dropped"]
    rows_before: int = 0
    rows_after: int = 0
    added: int = 0
    removed: int = 0
    changed: int = 0
    key: tuple[str, ...] = ()  # by which rows were matched; with none, a changed row is one removed and one added
    key_is_inferred: bool = False
    columns: tuple[ColumnChange, ...] = ()
    unstable: tuple[str, ...] = ()  # columns that are not compared: they differ between two builds of the live SQL
    behind: int | None = None  # rows of prod's table that a run would change even without this change
    failed_tests: tuple[FailedTest, ...] = ()
    masked: tuple[str, ...] = ()
    samples: tuple[Sample, ...] = ()
    notes: tuple[str, ...] = ()


class UnbuiltObject(Struct, frozen=True):
    id: str
    why: str


class Rehearsal(Struct, frozen=True):
    digest: str  # of the plan
    at: str  # the scheduled time that the tasks were given
    blocked: bool = False  # the plan is
    tables: tuple[TableChange, ...] = ()
    skipped: tuple[UnbuiltObject, ...] = ()
    failed: tuple[UnbuiltObject, ...] = ()

    @property
    def has_failed(self) -> bool:
        return bool(self.failed) or any(test.after > test.before for t in self.tables for test in t.failed_tests)
