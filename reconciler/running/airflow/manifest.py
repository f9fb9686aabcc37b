"""What Airflow knows of the live set. This is a stored format: fields are only ever added, with defaults."""

import re
from datetime import datetime
from pathlib import Path
from zlib import crc32

import msgspec
from msgspec import Struct

from reconciler.model.diagnostics import CannotRun
from reconciler.model.work import Timing, Wait

FORMAT = 1
MANIFEST_FILE = "reconcile_manifest.json"


class ManifestTask(Struct, frozen=True, omit_defaults=True):
    """A task that has a schedule."""

    timing: Timing
    since: datetime  # when this schedule reached Airflow, which runs only the times after it
    waits: tuple[Wait, ...] = ()  # written and implied, all on entries
    readers: tuple[str, ...] = ()  # the tasks that wait for it, if each of its runs replaces the rows of the last


class SourceClone(Struct, frozen=True):
    """The clone that wrote the manifest. Its remote's address is left out, since that may hold a token."""

    top: str
    prefix: str  # from there to reconcile.yaml
    branch: str  # one that has reconcile.yaml


class Manifest(Struct, frozen=True):
    format: int
    ledger_commit: str
    source: SourceClone
    tasks: dict[str, ManifestTask]
    publishing: tuple[str, ...] = ()  # an apply is changing their tables, so they wait


def read_manifest(path: Path) -> Manifest:
    content = path.read_bytes()
    try:
        version = msgspec.json.decode(content, type=_Version).format
        if version > FORMAT:
            message = f"{path} has format {version}, and this reconcile reads up to {FORMAT}"
            raise CannotRun(message, "upgrade reconcile on every Airflow host")
        return msgspec.json.decode(content, type=Manifest)
    except msgspec.DecodeError as error:
        raise CannotRun(f"{path} cannot be read: {error}", "delete it, and run `reconcile airflow sync`") from error


class _Version(Struct):
    format: int


def dag_id_of(timing: Timing) -> str:
    """Return a schedule's DAG id. Nothing else goes into it, so no other change moves a task from its history."""
    schedule = f"{timing.cron} {timing.timezone}"
    words = "_".join(re.findall(r"\w+", schedule))
    return f"reconcile.{words[:80]}.{_checksum(schedule)}"


def task_id_of(id: str) -> str:
    """Return an Airflow task id, of letters, digits and `_.-`. A checksum keeps apart ids that would look alike."""
    if re.fullmatch(r"[\w-]{1,100}/[\w-]{1,100}", id):
        return id.replace("/", ".")
    return ".".join([*(re.sub(r"[^\w-]", "_", part)[:100] for part in id.split("/")), _checksum(id)])


def _checksum(text: str) -> str:
    return f"{crc32(text.encode()):08x}"
