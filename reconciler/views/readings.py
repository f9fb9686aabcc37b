"""Says which commits an answer was read from."""

from collections.abc import Sequence
from typing import Any

from reconciler.model.plans import ReadCommit


def read_commits_words(readings: Sequence[ReadCommit]) -> str:
    return f"Read {' and '.join(map(_words, readings))}." if readings else ""


def read_commits_json(readings: Sequence[ReadCommit]) -> list[dict[str, Any]]:
    return [{"role": reading.role, "name": reading.name, "commit": reading.commit} for reading in readings]


def _words(reading: ReadCommit) -> str:
    role = "" if reading.name == reading.role else f" as {reading.role}"
    return f"{reading.name}{f' at {reading.commit[:8]}' if reading.commit else ''}{role}"
