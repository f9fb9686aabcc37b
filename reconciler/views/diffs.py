"""Shows a change to a definition as lines with + and -, escaped so that they are safe to print."""

import json
from collections.abc import Iterator
from difflib import unified_diff
from itertools import islice
from typing import Any, NamedTuple

from msgspec.structs import replace

from reconciler.expressions.literal_secrets import without_secrets
from reconciler.model.plans import Change, FieldChange
from reconciler.views.words import printable, printable_lines

_INLINE_WIDTH = 90
_SAYS_SOMETHING_WHEN_EMPTY = {"publishers"}


class DiffLine(NamedTuple):
    sign: str  # `+`, `-`, `~` for a value that was replaced, `@` for a position in a text, or a space
    text: str


def diff_lines(change: Change) -> list[DiffLine]:
    """Return the lines of the fields that differ, or of all the fields of a new object."""
    new = change.edit.after if change.edit.type == "new" else None
    if new and not new.problems:
        spec = without_secrets(replace(new, spec=change.written or new.spec)).spec
        said = [(key, value) for key, value in spec.items() if _says_something(key, value)]
        said.sort(key=lambda field: (_is_text(*field), isinstance(field[1], list | dict)))
        return [DiffLine("+", text) for key, value in said for text in _spelled(key, value)]
    return [line for field in change.fields for line in _field_lines(field)]


def _field_lines(field: FieldChange) -> Iterator[DiffLine]:
    path, before, after = field.path, field.before, field.after
    if isinstance(before, str) and isinstance(after, str) and (_is_text(path, before) or _is_text(path, after)):
        yield DiffLine("~", f"{printable(path)}:")
        yield from _text_diff(before, after)
    elif before is not None and after is not None and len(both := f"{_inline(before)} → {_inline(after)}") < 80:
        yield DiffLine("~", f"{printable(path)}: {both}")
    else:
        for sign, value in (("-", before), ("+", after)):
            yield from (DiffLine(sign, text) for text in (_spelled(path, value) if value is not None else ()))


def _text_diff(before: str, after: str) -> Iterator[DiffLine]:
    old, new = printable_lines(before), printable_lines(after)
    if old == new:
        yield DiffLine(" ", "  (only white space differs)")
    for line in islice(unified_diff(old, new, lineterm=""), 2, None):
        if line.startswith("@"):
            yield DiffLine("@", f"line {line.split()[2].lstrip('+').partition(',')[0]}")
        else:
            yield DiffLine(line[0], f"  {line[1:]}")


def _spelled(key: str, value: Any) -> list[str]:
    label = f"{printable(key)}:"
    if _is_text(key, value):
        return [label, *(f"  {line}" for line in printable_lines(value))]
    inline = _inline(value)
    if isinstance(value, list) and (len(inline) > _INLINE_WIDTH or any(isinstance(item, dict) for item in value)):
        return [label, *(f"  - {_inline(item)}" for item in value)]
    if isinstance(value, dict) and len(inline) > _INLINE_WIDTH:
        return [label, *(f"  {line}" for name, item in value.items() for line in _spelled(str(name), item))]
    return [f"{label} {inline}"]


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        entries = sorted(value.items(), key=lambda entry: entry[0] != "name")
        return "{" + ", ".join(f"{printable(str(key))}: {_inline(item)}" for key, item in entries) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    if isinstance(value, str) and value and value == value.strip():
        return printable(value)
    return printable(json.dumps(value, ensure_ascii=False))


def _is_text(path: str, value: Any) -> bool:
    return isinstance(value, str) and (path == "sql" or "\n" in value)


def _says_something(key: str, value: Any) -> bool:
    return value is not False and (value not in (None, "", [], {}) or key in _SAYS_SOMETHING_WHEN_EMPTY)
