"""Creating and opening a DuckDB file, which another program may have open."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import duckdb

from reconciler.model.operations import WorkFailed

FOREIGN_HOLDER_SECONDS = 60.0
_MAGIC_BYTES = b"DUCK"  # after a checksum of eight


def create_file(path: Path) -> None:
    """Create the file whole or not at all, since DuckDB cannot open one that was cut short. Hold the file's lock."""
    draft = path.with_name(f"{path.name}.reconcile-new")
    draft.unlink(missing_ok=True)
    duckdb.connect(draft).close()
    draft.replace(path)


def open_file(
    path: Path, tell: Callable[[str], None], opener: Callable[[Path], duckdb.DuckDBPyConnection] = duckdb.connect
) -> duckdb.DuckDBPyConnection:
    # Given a CSV or Parquet file, DuckDB would open a database in memory and lose all that is published to it.
    with suppress(FileNotFoundError), path.open("rb") as file:
        if file.read(12)[8:] != _MAGIC_BYTES:
            raise cannot_open(path, "it is not a DuckDB database. Move it away, or correct the connection's `path`.")
    deadline = None
    while True:
        try:
            return opener(path)
        except duckdb.IOException as error:
            if not any(sign in str(error) for sign in ("Could not set lock", "already open")):
                raise
            if deadline is None:
                deadline = time.monotonic() + FOREIGN_HOLDER_SECONDS
                tell(f"Waiting up to {FOREIGN_HOLDER_SECONDS:g} s for another program to close {path}.")
            if time.monotonic() > deadline:
                raise cannot_open(path, f"another program has it open. Close that, and try again. {error}") from None
            time.sleep(0.1)


def cannot_open(path: Path, why: str) -> WorkFailed:
    return WorkFailed("connection", f"Cannot open {path}: {why}", "conditions")
