"""What is wrong, where, and how to fix it: in a definition, or in the set-up that `reconcile doctor` checks."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

Severity = Literal["error", "warning"]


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
