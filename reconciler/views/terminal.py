"""Colour, alignment and shared wording. Text reaches a terminal only through `paint`, which escapes control codes."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

import click

from reconciler.model.plans import ReadCommit

_WORDS_BY_COLOUR = {
    "green": "+ new additive published passed succeeded open build built",
    "yellow": "~ changed refreshed logic warning warned cancelled prod-ahead restate",
    "red": "- delete breaking error failed unapproved conflict closed",
    "magenta": "unknown merged",
    "cyan": "@ keep wait",
}
_COLOURS = {word: colour for colour, words in _WORDS_BY_COLOUR.items() for word in words.split()}
_WIDEST_COLUMN = 60  # a longer cell pushes its own row, not all of them
SIGNS = {"new": "+", "changed": "~", "delete": "-", "refreshed": "~"}

# Controls, line separators, the marks that reorder or hide text, and surrogates, which cannot be encoded.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ud800-\udfff\ufeff]")


def paint(text: object, **style: Any) -> str:
    safe = printable(str(text))
    return click.style(safe, **style) if safe and style else safe


def bold(text: object) -> str:
    return paint(text, bold=True)


def dim(text: object) -> str:
    return paint(text, dim=True)


def toned(word: str, text: str | None = None) -> str:
    """Return `text`, or else the word itself, in the colour that this sign, state or status has everywhere."""
    shown = word if text is None else text
    return paint(shown, fg=_COLOURS[word]) if word in _COLOURS else paint(shown)


def sign(change: str) -> str:
    return toned(SIGNS[change])


def hanging(label: str, text: str) -> list[str]:
    """Return a painted label and then users' text, whose further lines line up under its first."""
    first, *rest = printable_lines(text)
    return [label + first, *(" " * _width(label) + line for line in rest)]


def aligned(rows: Iterable[Sequence[str]], headings: Sequence[str] = ()) -> list[str]:
    """Lay rows of painted cells out in columns."""
    table = [*([[dim(heading) for heading in headings]] if headings else []), *rows]
    sizes = [[_width(cell) for cell in row] for row in table]
    widths = [min(max(column), _WIDEST_COLUMN) for column in zip(*sizes, strict=True)]
    return [
        "  ".join(
            cell + " " * (width - size) for cell, size, width in zip(row, own, widths, strict=True) if width or size
        ).rstrip()
        for row, own in zip(table, sizes, strict=True)
    ]


def with_messages(rows: Sequence[tuple[list[str], str]]) -> list[str]:
    """Lay out rows whose last column is a message's first line. Its further lines go below the row."""
    messages = [printable_lines(message) for _, message in rows]
    heads = aligned([*cells, message[0]] for (cells, _), message in zip(rows, messages, strict=True))
    return [line for head, message in zip(heads, messages, strict=True) for line in (head, *indented(message[1:], 4))]


def indented(lines: Iterable[str], by: int = 2) -> list[str]:
    return [" " * by + line if line else "" for line in lines]


def titled(title: str, lines: Sequence[str]) -> list[str]:
    return [bold(title), *indented(lines)] if lines else []


def paragraphs(*blocks: Sequence[str]) -> str:
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _width(cell: str) -> int:
    text = click.unstyle(cell)
    if text.isascii():
        return len(text)
    from rich.cells import cell_len  # which plain output need not load

    return cell_len(text)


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
