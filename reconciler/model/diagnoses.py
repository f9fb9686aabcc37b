"""What `reconcile doctor` finds out about a set-up."""

from typing import Literal

from msgspec import Struct


class Diagnosis(Struct, frozen=True):
    subject: str  # such as `git`, `branch prod` or `connection shop`
    status: Literal["passed", "failed", "unknown"]
    message: str
    fix: str = ""  # for `unknown`, how to check it by hand


def diagnosis(subject: str, holds: bool | None, wanted: str, problem: str, fix: str) -> Diagnosis:
    """`wanted` and `problem` say how things are where the condition holds, and where it does not. None is neither."""
    if holds is None:
        return Diagnosis(subject, "unknown", f"reconcile cannot tell whether {wanted}", fix)
    return Diagnosis(subject, "passed", wanted) if holds else Diagnosis(subject, "failed", problem, fix)
