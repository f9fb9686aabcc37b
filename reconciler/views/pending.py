"""The pending list, dev against prod, and the processing units in use."""

import shlex
from collections import Counter
from collections.abc import Sequence
from typing import Any

from reconciler.model.diagnostics import Finding
from reconciler.model.plans import Pending, PendingState, ReadCommit, UnitUse
from reconciler.views import terminal
from reconciler.views.findings import finding_json, findings_lines

_HEADINGS = ("  OBJECT", "KIND", "CHANGE", "STATE", "SUBMITTER", "SUBMITTED (UTC)", "REMARK")
_STATES: dict[PendingState, tuple[str, str]] = {
    "pending": (
        "pending",
        "See what would go live with `reconcile plan`; release with `reconcile propose --name NAME`.",
    ),
    "conflict": (
        "in conflict",
        "A conflict changed on both branches. Choose with `reconcile backport --keep dev|prod {id}`, or merge by hand.",
    ),
    "prod-ahead": (
        "ahead on prod",
        "Prod is ahead after a hotfix or a rollback: update dev with `reconcile backport`.",
    ),
    "dismissed": ("dismissed", "A dismissed object returns with its next edit, or by `reconcile dismiss --undo {id}`."),
}
_FREE = "Only what runs by itself counts. Tables, files, templates and tasks run by hand are free."
_FULL = "A release that adds units past a limit is blocked: unschedule or delete something, or raise `quota`."


def pending_text(objects: Sequence[Pending], readings: Sequence[ReadCommit], findings: Sequence[Finding]) -> str:
    counts = Counter(pending.state for pending in objects)
    total = ", ".join(f"{counts[state]:,} {words}" for state, (words, _) in _STATES.items() if counts[state])
    ids = {p.state: shlex.quote(p.edit.id) if counts[p.state] == 1 else "ID" for p in objects}
    return terminal.paragraphs(
        [terminal.dim(terminal.read_commits_words(readings))] if readings else [],
        terminal.aligned(map(_row, objects), _HEADINGS) if objects else [],
        findings_lines(findings),
        [
            terminal.bold(f"{total or 'Nothing is pending'}."),
            *(terminal.paint(advice.format(id=ids[state])) for state, (_, advice) in _STATES.items() if counts[state]),
        ],
    )


def pending_json(
    objects: Sequence[Pending], readings: Sequence[ReadCommit], findings: Sequence[Finding]
) -> dict[str, Any]:
    return {
        "objects": [_object_json(pending) for pending in objects],
        "findings": [finding_json(finding) for finding in findings],
        "read": terminal.read_commits_json(readings),
    }


def _object_json(pending: Pending) -> dict[str, Any]:
    edit, submission = pending.edit, pending.submission
    return {
        "id": edit.id,
        "kind": edit.latest.kind,
        "change": _planned(pending),
        "state": pending.state,
        "file": edit.latest.file,
        "submitter": submission.submitter,
        "submitted_at": terminal.iso_time(submission.at) if submission.at else None,
        "remark": submission.remark,
        "project": edit.latest.project,
        "renamed_from": edit.renamed_from,
    }


def _planned(pending: Pending) -> str | None:
    return None if pending.state == "prod-ahead" else pending.edit.type


def _row(pending: Pending) -> list[str]:
    edit, submission, change = pending.edit, pending.submission, _planned(pending)
    was = terminal.dim(f" (was {edit.old_id})") if edit.renamed_from else ""
    return [
        f"{terminal.sign(change) if change else ' '} {terminal.bold(edit.id)}{was}",
        terminal.paint(edit.latest.kind),
        terminal.toned(change or ""),
        terminal.toned(pending.state),
        terminal.paint(submission.submitter),
        terminal.short_time(terminal.iso_time(submission.at)) if submission.at else "",
        terminal.paint(terminal.clipped(submission.remark, 72)),
    ]


def quota_text(uses: Sequence[UnitUse]) -> str:
    full = any(use.limit is not None and use.units >= use.limit for use in uses)
    table = terminal.aligned(map(_quota_row, uses), ("SCOPE", "UNITS", "LIMIT", "LEFT", "USED BY"))
    return terminal.paragraphs(table, [_FULL if full else terminal.dim(_FREE)])


def quota_json(uses: Sequence[UnitUse]) -> dict[str, Any]:
    repo = next((use for use in uses if use.project is None), UnitUse(None, None, 0, {}))
    projects = [{"project": use.project, **_use_json(use)} for use in uses if use.project is not None]
    return {**_use_json(repo), "projects": projects}


def _use_json(use: UnitUse) -> dict[str, Any]:
    categories = {name: {"objects": objects, "units": units} for name, (objects, units) in use.categories.items()}
    return {"limit": use.limit, "used": use.units, "categories": categories}


def _quota_row(use: UnitUse) -> list[str]:
    users = (
        f"{name} {units:,} ({terminal.counted(objects, 'object')})" for name, (objects, units) in use.categories.items()
    )
    return [
        terminal.bold("whole repo") if use.project is None else terminal.paint(use.project),
        f"{use.units:,}",
        terminal.dim("none") if use.limit is None else f"{use.limit:,}",
        "" if use.limit is None else _left(use.limit - use.units),
        terminal.paint(", ".join(users)),
    ]


def _left(units: int) -> str:
    return f"{units:,}" if units >= 0 else terminal.toned("error", f"{-units:,} over")
