"""The pending list: dev against prod, object by object."""

import shlex
from collections import Counter
from collections.abc import Sequence
from typing import Any

from reconciler.model.diagnostics import Finding
from reconciler.model.plans import Pending, PendingState, ReadCommit
from reconciler.views.findings import finding_json, findings_lines
from reconciler.views.terminal import aligned, bold, dim, paint, paragraphs, sign, toned
from reconciler.views.words import clipped, iso_time, read_commits_json, read_commits_words, short_time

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


def pending_text(objects: Sequence[Pending], readings: Sequence[ReadCommit], findings: Sequence[Finding]) -> str:
    counts = Counter(pending.state for pending in objects)
    total = ", ".join(f"{counts[state]:,} {words}" for state, (words, _) in _STATES.items() if counts[state])
    ids = {p.state: shlex.quote(p.edit.id) if counts[p.state] == 1 else "ID" for p in objects}
    return paragraphs(
        [dim(read_commits_words(readings))] if readings else [],
        aligned(map(_row, objects), _HEADINGS) if objects else [],
        findings_lines(findings),
        [
            bold(f"{total or 'Nothing is pending'}."),
            *(paint(advice.format(id=ids[state])) for state, (_, advice) in _STATES.items() if counts[state]),
        ],
    )


def pending_json(
    objects: Sequence[Pending], readings: Sequence[ReadCommit], findings: Sequence[Finding]
) -> dict[str, Any]:
    return {
        "objects": [_object_json(pending) for pending in objects],
        "findings": [finding_json(finding) for finding in findings],
        "read": read_commits_json(readings),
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
        "submitted_at": iso_time(submission.at) if submission.at else None,
        "remark": submission.remark,
        "project": edit.latest.project,
        "renamed_from": edit.renamed_from,
    }


def _planned(pending: Pending) -> str | None:
    return None if pending.state == "prod-ahead" else pending.edit.type


def _row(pending: Pending) -> list[str]:
    edit, submission, change = pending.edit, pending.submission, _planned(pending)
    was = dim(f" (was {edit.old_id})") if edit.renamed_from else ""
    return [
        f"{sign(change) if change else ' '} {bold(edit.id)}{was}",
        paint(edit.latest.kind),
        toned(change or ""),
        toned(pending.state),
        paint(submission.submitter),
        short_time(iso_time(submission.at)) if submission.at else "",
        paint(clipped(submission.remark, 72)),
    ]
