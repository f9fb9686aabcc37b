"""What a type of store supplies. Paths here are whole, and already known to lie within the base."""

from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

from reconciler.connections.settings import ConnectionSettings
from reconciler.model.operations import WorkFailed


class Node(NamedTuple):
    name: str
    is_folder: bool
    size: int
    is_link: bool = False  # a link is never a folder, so that no walk follows it


class Driver(Protocol):
    base: str
    errors: tuple[type[Exception], ...]  # what its library raises when the store refuses or cannot be reached

    def url(self, path: str) -> str: ...

    def nodes(self, folder: str) -> list[Node] | None:
        """None where there is no such folder."""

    def link_target(self, path: str) -> str | None:
        """None for all but a symbolic link."""

    def fetch(self, path: str, scratch: Path) -> Path:
        """The file on this machine: `scratch`, if it had to be downloaded."""

    def upload(self, local: Path, path: str) -> None:
        """All or nothing, unless the driver is Renaming."""

    def make_folders(self, folder: str) -> None: ...

    def remove_file(self, path: str) -> None: ...

    def remove_empty_folder(self, folder: str) -> None: ...


@runtime_checkable
class Renaming(Protocol):
    """A store that shows a file while it is being written, so that it gets its name only when whole."""

    def move(self, source: str, target: str) -> None:
        """In one step, also over an existing file."""


def patience(settings: ConnectionSettings) -> int:
    """In seconds."""
    return int(settings.values.get("connect_timeout", 60))


def bad_settings(problem: str) -> WorkFailed:
    return WorkFailed("connection", f"The connection's {problem}.", "conditions")
