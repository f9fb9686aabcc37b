"""A definition's breach of its schema or of its kind's checks, and the care that the messages take.

A value is never quoted, since any value may be a misplaced secret. Keys and names go through `shown`.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches
from typing import Any, NamedTuple

FieldPath = tuple[str | int, ...]
"""The path to a value from the top of its document."""


_WORD = re.compile(r"[\w.-]{0,60}")


class Violation(NamedTuple):
    """A breach of a schema or a check, in one field of a definition as it is written."""

    field: FieldPath
    message: str
    fix: str


def quoted_key(key: str) -> str:
    """Return a key for a message, cut to its first word: to YAML, `password:hunter2` is one key."""
    found = _WORD.match(key)
    word = found.group() if found else ""
    return f"`{word}`" if word == key else f"`{word}…`"


def dotted(field: FieldPath) -> str:
    return ".".join(map(str, field))


def field_label(field: FieldPath) -> str:
    """Return a field as messages name it. The line number says which entry of a list is meant."""
    keys = ".".join(quoted_key(part).strip("`") for part in field if isinstance(part, str))
    if not keys:
        return "the definition"
    return f"an entry of `{keys}`" if isinstance(field[-1], int) else f"`{keys}`"


def nearest(word: str, choices: Iterable[str]) -> str | None:
    folded = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word[:100].lower(), folded, n=1)
    return folded[matches[0]] if matches else None


class DefinitionCheck(NamedTuple):
    """A rule that spans several keys. It is skipped if one of `keys` breaks the schema, which is reported already."""

    problems: Callable[[Any], Iterator[Violation]]  # is given the definition as it is written, with no defaults
    keys: tuple[str, ...]
