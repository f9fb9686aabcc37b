"""What a kind says about running an object: when it runs, and what one run does."""

from collections.abc import Callable
from datetime import datetime
from typing import Literal

from msgspec import Struct

from reconciler.model.copying import Copy
from reconciler.model.tables import TableName
from reconciler.model.work import RunScript, RunSql

Env = Literal["dev", "prod"]
RunWork = RunSql | RunScript | Copy


def _no_files(path: str) -> bytes:
    raise FileNotFoundError(path)


def _no_variables(name: str) -> None:
    return None


class Occasion(Struct, frozen=True):
    """All that one run knows, beyond the definitions."""

    at: datetime  # the scheduled time, with a time zone
    env: Env = "prod"
    overrides: dict[str, str] = {}  # from --param; a name that the task does not use is ignored
    outputs: dict[str, dict[str, str]] = {}  # a direct parent's id -> output -> value; where absent, its default
    read: Callable[[str], bytes] = _no_files  # a file that this version includes, by its path from the root
    foreseen: bool = False  # no run is under way, so an output with no default is unknown, and not missing
    environment: Callable[[str], str | None] = _no_variables  # the host's variables, which only a real run may read


class OutputSpec(Struct, frozen=True):
    sql: str | None = None  # a rendered query of one value, asked after the work; None where a script reports it
    default: str | None = None  # stands in for NULL, no row, or no line from the script


class Job(Struct, frozen=True):
    """One run of one object, with every value put in."""

    work: RunWork | None  # None when it is skipped
    params: dict[str, str] = {}
    skip: str = ""  # why `when` skips it
    outputs: dict[str, OutputSpec] = {}
    connection: str | None = None
    writes: tuple[TableName, ...] = ()  # all of them, as named in this environment
    retries: int = 0
    timeout: float | None = None  # seconds
    dry_run: bool = False
    secrets: tuple[str, ...] = ()  # the values that came from the environment, which `params` shows as ***


class Wait(Struct, frozen=True):
    """A `depends_on` entry."""

    id: str
    period: str = "current"  # or previous, 24h, or a number of days such as 7d
    policy: Literal["all", "first", "last", "nearest"] = "all"


class Timing(Struct, frozen=True):
    cron: str | None  # None: by hand only
    timezone: str = "UTC"
    start: datetime | None = None  # both are inclusive, and in UTC
    end: datetime | None = None
    retries: int = 0
    timeout: float | None = None  # seconds
    catch_up: Literal["all", "latest"] = "all"
    state: Literal["normal", "paused", "dry-run"] = "normal"
    waits: tuple[Wait, ...] = ()
    uses_outputs_of: tuple[str, ...] = ()
