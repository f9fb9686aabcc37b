"""Wording that every rendering shares."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from reconciler.model.plans import ReadCommit

SIGNS = {"new": "+", "changed": "~", "delete": "-", "refreshed": "~"}

# Controls, line separators, the marks that reorder or hide text, and surrogates, which cannot be encoded.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ud800-\udfff\ufeff]")


def printable(text: str) -> str:
    """Return text as one line, with whatever could steer a terminal or mislead a reader written as an escape."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def printable_lines(text: str) -> list[str]:
    return [printable(line.expandtabs(4)) for line in text.replace("\r\n", "\n").rstrip("\n").split("\n")]


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: max(most - 1, 0)] + "…"[:most]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int = 8) -> str:
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def by_count(words: Iterable[str]) -> str:
    """Count words, as in `3 succeeded, 1 failed`."""
    return ", ".join(f"{count:,} {word}" for word, count in Counter(words).most_common())


def iso_time(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def short_time(iso: str) -> str:
    """Shorten a time in UTC to the form `2026-03-01 09:30`."""
    return iso[:16].replace("T", " ")


def read_commits_words(readings: Sequence[ReadCommit]) -> str:
    return f"Read {' and '.join(map(_words, readings))}." if readings else ""


def read_commits_json(readings: Sequence[ReadCommit]) -> list[dict[str, Any]]:
    return [{"role": reading.role, "name": reading.name, "commit": reading.commit} for reading in readings]


def _words(reading: ReadCommit) -> str:
    role = "" if reading.name == reading.role else f" as {reading.role}"
    return f"{reading.name}{f' at {reading.commit[:8]}' if reading.commit else ''}{role}"
