"""What a release does to rows: which tables it builds or restates, and what each run records for a later build."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from reconciler.model.tables import TableName

BuildAction = Literal["build", "restate", "keep", "wait"]
BuildMethod = Literal["query", "view", "first load"]
RestateRange = Literal["none", "all"] | dict[str, int | str]
"""The value of `restate`. A mapping has `days` or `from`."""

OWN_SCHEMA = "_reconcile"
STAGED_PREFIX, KEPT_PREFIX = "staged_", "kept_"
KEPT_DAYS = 7
BUILT_ASIDE = "Its rows are built aside, and wait for the switch."  # the message of such a run until it ends


def is_private(table: TableName) -> bool:
    """Whether a table is a staged or a kept one. No definition may use those: they have no grants or masks."""
    return table.schema.lower() == OWN_SCHEMA and table.name.lower().startswith((STAGED_PREFIX, KEPT_PREFIX))


def staged_name(label: str, key: str) -> TableName:
    """Name a staged table or view. `key` is a hash of all that decides its rows, so that equal builds share a name."""
    return TableName(OWN_SCHEMA, f"{STAGED_PREFIX}{_plain(label)}_{key}")


def in_live_names(message: str, tables: Sequence[TableName]) -> str:
    """Put these tables' names where a database's message has those of their staged versions."""
    by_label = {_plain(table.name): str(table) for table in reversed(tables)}
    staged = (
        rf"""(?:["`]?{OWN_SCHEMA}["`]?\.)?(["`]?){STAGED_PREFIX}(\w+?)_[0-9a-f]{{12}}(?:_view|_[0-9a-f]{{8}})?\b\1"""
    )
    return re.sub(staged, lambda found: by_label.get(found[2], found[0]), message)


class KeptTable(NamedTuple):
    """The rows that a switch replaced. All of this is in the kept table's name."""

    label: str  # the start of the live table's name
    source: str  # a hash of the task's first id
    version: int  # of the switch that replaced them
    replaced_at: int  # milliseconds since 1970

    @property
    def name(self) -> TableName:
        return TableName(
            OWN_SCHEMA, f"{KEPT_PREFIX}{_plain(self.label)}_{self.source}_{self.version}_{self.replaced_at}"
        )

    @property
    def expires_at(self) -> int:
        return self.replaced_at // 1000 + KEPT_DAYS * 86400

    @classmethod
    def named(cls, table: TableName) -> "KeptTable | None":
        found = re.fullmatch(rf"{KEPT_PREFIX}(.*)_([0-9a-f]+)_([0-9]+)_([0-9]+)", table.name)
        return found and cls(found[1], found[2], int(found[3]), int(found[4]))


def _plain(label: str) -> str:
    return re.sub("[^a-z0-9]", "_", label.lower())[:20]


class BuildFacts(Struct, frozen=True, omit_defaults=True, gc=False):
    """What the planner knows about an object that a release can fill."""

    method: BuildMethod
    target: str = ""  # the key of a query's table
    mode: str = ""
    place: str = ""  # a hash of the database that holds the table
    sql: str = ""  # a hash of the query
    parameters: str = ""  # a hash of the row filters that apply, and of where the parameters get their values
    checks: str = ""  # a hash of the data tests, the keys and the outputs
    layout: str = ""  # a hash of `physical`, if it has that
    wait_reason: str = ""  # why it always waits for its next run
    why_not_restated: str = ""  # why its history can never be computed again
    can_redirect: bool = True  # its SQL can be pointed at staged tables
    start: float | None = None  # of its schedule, in seconds since 1970
    end: float | None = None
    restate: RestateRange | None = None


class DateUse(NamedTuple):
    """How a query depends on the date of its run, and on the clock."""

    chooses_rows: bool = False  # by the date
    date_columns: tuple[str, ...] = ()  # the columns that are computed from the date, in lower case
    clock_columns: tuple[str, ...] = ()
    period_condition: str = ""  # a condition on the query's own columns that holds for the rows of this date alone
    is_known: bool = True


class Restatement(Struct, frozen=True):
    """How the old rows of an accumulating table can be computed again."""

    by_period: bool  # else one full load gives them all
    range: RestateRange = "all"
    replayed: tuple[str, ...] = ()  # the upstream tasks to build again for each period, upstream first
    obstacle: str = ""  # why they cannot be computed again
    finds_period_rows: bool = True  # a period can be loaded again over the rows that it wrote before
    is_rollback: bool = False


class PlannedBuild(Struct, frozen=True):
    """What a release does to one task's rows, and why."""

    id: str
    action: BuildAction
    why: str
    restatement: Restatement | None = None


class BuildResult(Struct, frozen=True):
    """What `apply` did to one task's rows. The ledger stores it, so its fields are only added."""

    id: str
    action: BuildAction
    why: str
    rows: int | None = None
    kept: str = ""  # the table that holds the replaced rows


class RunRecord(Struct, frozen=True, omit_defaults=True):
    """One run, as `_reconcile` stores it with the rows that it wrote. This is a stored format."""

    id: str  # random
    at: str  # its scheduled time
    period: str = ""  # in words
    version: int = 0  # of the ledger that it ran from, which counts switches
    overrides: dict[str, str] = {}  # from --param, without secrets
    inputs: dict[str, dict[str, str]] = {}  # the outputs that it took, by their task
    outputs: dict[str, str | None] = {}
    rows: int | None = None
    repeats: str = ""  # the id of the run that a restatement did again


class TableStatus(NamedTuple):
    """What a database says about a table before a build."""

    exists: bool = False
    has_rows: bool = False
    last_run: RunRecord | None = None
    version: int = 0
    is_view: bool = False
    unfilled: tuple[str, ...] = ()  # the columns that an earlier release added or retyped, and that wait for a run

    @property
    def last_run_id(self) -> str:
        return self.last_run.id if self.last_run else ""

    @property
    def is_filled(self) -> bool:
        """Whether it has rows or has had a run, which may have left it empty. A view needs neither."""
        return self.has_rows or self.is_view or bool(self.last_run)


class LoadHistory(NamedTuple):
    """The periods that an accumulating table holds."""

    runs: list[RunRecord]  # oldest first
    has_older_rows: bool = False  # some rows have no recorded run: they were adopted, or written by 0.1.0
    older_periods: tuple[str, ...] = ()  # the business dates or times that its named loads stand for
    partitions: tuple[str, ...] = ()  # the values of its first partition column
