"""A folder of a file store."""

from collections.abc import Sequence
from typing import Any

from reconciler.model.stores import FolderEntry
from reconciler.views.words import printable


def folder_json(location: str, entries: Sequence[FolderEntry]) -> dict[str, Any]:
    return {"location": location, "entries": [entry._asdict() for entry in entries]}


def folder_text(location: str, entries: Sequence[FolderEntry]) -> str:
    """List the folders first, and then the files with their sizes."""
    width = max((len(f"{entry.size:,} bytes") for entry in entries), default=0)
    folders = [f"{'':{width}}  {entry.name}/" for entry in entries if entry.is_folder]
    files = [f"{f'{entry.size:,} bytes':>{width}}  {entry.name}" for entry in entries if not entry.is_folder]
    lines = [f"  {line}" for line in folders + files or ["Nothing is there."]]
    return "\n".join(map(printable, [location, *lines]))
