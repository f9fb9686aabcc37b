"""The interface of one type of file store. Paths here are whole, and already known to lie within the base."""

from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

from reconciler.connections.settings import ConnectionSettings
from reconciler.model.operations import WorkFailed


class StoreNode(NamedTuple):
    """A file, a folder or a link, as a driver lists it."""

    name: str
    is_folder: bool
    size: int
    is_link: bool = False  # a link is never a folder, so that no walk follows it


class Driver(Protocol):
    base: str
    errors: tuple[type[Exception], ...]  # what its library raises when the store refuses or cannot be reached

    def url(self, path: str) -> str: ...

    def nodes(self, folder: str) -> list[StoreNode] | None:
        """List a folder, or return None if there is no such folder."""

    def link_target(self, path: str) -> str | None:
        """Return where a symbolic link points, or None for anything else."""

    def fetch(self, path: str, scratch: Path) -> Path:
        """Return the file's path on this machine: `scratch`, if it had to be downloaded."""

    def upload(self, local: Path, path: str) -> None:
        """Write a file. Unless the driver is Renaming, it must appear whole or not at all."""

    def make_folders(self, folder: str) -> None: ...

    def remove_file(self, path: str) -> None: ...

    def remove_empty_folder(self, folder: str) -> None: ...


@runtime_checkable
class RenamingDriver(Protocol):
    """A store that shows a file while it is being written, so that it gets its name only when whole."""

    def move(self, source: str, target: str) -> None:
        """Rename a file in one step, also over an existing one."""


def timeout_of(settings: ConnectionSettings) -> int:
    """Return the time-out of a request, in seconds."""
    return int(settings.values.get("connect_timeout", 60))


def bad_settings(problem: str) -> WorkFailed:
    return WorkFailed("connection", f"The connection's {problem}.", "conditions")
