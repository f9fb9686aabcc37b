"""The ways in which reconcile says that something is wrong.

An exception ends the work. A Finding is reported, with its place and its fix. A Violation is a breach of a schema or of
a kind's checks, which the reader turns into a Finding. It never quotes a value, since any value may be a misplaced
secret.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches
from typing import Any, Literal, NamedTuple

from msgspec import Struct

Severity = Literal["error", "warning"]
FieldPath = tuple[str | int, ...]
"""The path to a value from the top of its document."""


_WORD = re.compile(r"[\w.-]{0,60}")


class CannotRun(Exception):
    """The command could not run (exit status 2)."""

    exit_status = 2

    def __init__(self, message: str, fix: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix


class Refused(CannotRun):
    """The command ran, and the answer is no (exit status 1)."""

    exit_status = 1


class Finding(Struct, frozen=True, omit_defaults=True):
    """An error or a warning, as users see it: with its file and line."""

    code: str
    message: str
    fix: str = ""
    severity: Severity = "error"
    id: str | None = None  # the object that it is about
    file: str | None = None  # relative to the root
    line: int | None = None
    caused_by: tuple[str, ...] = ()  # the changes that `apply` holds back for it


class Fault(Struct, frozen=True, omit_defaults=True):
    """A finding about one field of an object. It has no file or line yet, so it stays true when the object moves."""

    code: str
    message: str
    fix: str = ""
    severity: Severity = "error"
    field: str = ""  # a dotted path, such as `columns.2.type`
    near: str = ""  # a word to look for in that field's text
    offset: int = 0  # or the number of lines into that text


def has_errors(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)


def sorted_findings(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Return the findings once each: errors first, then by file and line."""
    return tuple(
        sorted(
            set(findings),
            key=lambda f: (f.severity, f.file or "", f.line or 0, f.id or "", f.code, f.message, f.fix, f.caused_by),
        )
    )


class Diagnosis(Struct, frozen=True):
    subject: str  # such as `git`, `branch prod` or `connection shop`
    status: Literal["passed", "failed", "unknown"]
    message: str
    fix: str = ""  # for `unknown`, how to check it by hand


def diagnosis(subject: str, holds: bool | None, wanted: str, problem: str, fix: str) -> Diagnosis:
    """Report one check. `wanted` describes a pass and `problem` a failure. `holds` is None if the check cannot tell."""
    if holds is None:
        return Diagnosis(subject, "unknown", f"reconcile cannot tell whether {wanted}", fix)
    return Diagnosis(subject, "passed", wanted) if holds else Diagnosis(subject, "failed", problem, fix)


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
