"""Writes files atomically, so that a reader sees all of a file or none of it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4


def write_atomically(path: Path, content: bytes) -> None:
    with _written_beside(path, content, 0o666) as aside:
        aside.replace(path)


def create_private(path: Path, content: bytes) -> None:
    """Create a file that only its owner can read. If two processes try at once, both end up with the same content."""
    with _written_beside(path, content, 0o600) as aside, suppress(FileExistsError):
        path.hardlink_to(aside)


@contextmanager
def _written_beside(path: Path, content: bytes, mode: int) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(f".{uuid4().hex}.tmp")
    try:
        aside.touch(mode, exist_ok=False)
        with aside.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        yield aside
    finally:
        aside.unlink(missing_ok=True)
