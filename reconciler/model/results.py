"""What `apply` and runs did. The ledger stores these, so fields are only ever added, with defaults."""

from typing import Any, Literal

from msgspec import Struct

Status = Literal["published", "failed", "cancelled", "unapproved"]
StageName = Literal["approval", "rules", "conditions", "quota", "publish"]
STAGES: tuple[StageName, ...] = ("approval", "rules", "conditions", "quota", "publish")


class Stage(Struct, frozen=True, omit_defaults=True):
    stage: StageName
    status: Literal["passed", "failed", "skipped"]
    message: str = ""
    code: str = ""


class Release(Struct, frozen=True, omit_defaults=True):
    """How a version got onto prod."""

    name: str
    commit: str
    publisher: str
    approvers: tuple[str, ...] = ()
    pull_request: int | None = None
    url: str = ""
    authors: tuple[str, ...] = ()  # of its commits
    number: int = 0  # its place among all releases


class Result(Struct, frozen=True):
    id: str
    kind: str
    project: str | None
    change: Literal["new", "changed", "delete", "refreshed"]
    status: Status
    version: int | None  # the one that it became, or would have; None if unapproved
    digest: str | None
    release: Release
    at: str
    stages: tuple[Stage, ...]
    renamed_from: str | None = None

    @property
    def message(self) -> str:
        return next((stage.message for stage in self.stages if stage.status == "failed"), "")


class Run(Struct, frozen=True):
    id: str
    status: Literal["succeeded", "failed", "cancelled", "skipped", "running"]
    rows: int | None = None
    message: str = ""
    at: str = ""  # its scheduled time
    number: int | None = None  # in the run store
    trigger: str = ""
    env: str = "prod"
    attempts: int = 0
    started: str = ""
    seconds: float | None = None


class VersionReport(Struct, frozen=True):
    """What `reconcile show` reports about one version."""

    result: Result  # the one that published this version, or else the object's latest
    live: bool
    versions: tuple[int, ...]  # all that were published
    file: str
    definition: dict[str, Any]  # as it would be written, less its defaults
    runs: tuple[Run, ...] = ()
