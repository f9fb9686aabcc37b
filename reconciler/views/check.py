"""The submission checks: which objects changed, and what is wrong with them."""

from typing import Any

from reconciler.model.plans import Change, Plan
from reconciler.views.findings import finding_json, findings_lines, tally
from reconciler.views.markdown import COMMENT_LIMIT, findings_part, table_head
from reconciler.views.markdown_text import code, listing, page, prose, row, stacked
from reconciler.views.terminal import aligned, bold, dim, paint, paragraphs, sign, toned
from reconciler.views.words import counted, read_commits_json, read_commits_words


def check_text(plan: Plan) -> str:
    rows = [
        [f"{sign(edit.type)} {bold(edit.id)}", paint(edit.latest.kind), toned(edit.type), dim(edit.latest.file)]
        for edit in (change.edit for change in plan.changes)
    ]
    return paragraphs(
        [dim(read_commits_words(plan.readings))] if plan.readings else [],
        aligned(rows),
        findings_lines(plan.findings),
        [paint(_verdict(plan), bold=True, fg="red" if plan.blocked else "green")],
    )


def check_json(plan: Plan) -> dict[str, Any]:
    changed = ((change.edit.latest, change.edit.type) for change in plan.changes)
    return {
        "blocked": plan.blocked,
        "objects": [
            {"id": obj.id, "name": obj.name, "kind": obj.kind, "change": change, "file": obj.file}
            for obj, change in changed
        ],
        "findings": [finding_json(finding) for finding in plan.findings],
        "read": read_commits_json(plan.readings),
    }


def check_markdown(plan: Plan, limit: int = COMMENT_LIMIT) -> str:
    objects = listing(table_head("Changed objects", "Object", "Kind", "Change", "File"), plan.changes, _row, "object")
    return page(
        f"### {'❌' if plan.blocked else '✅'} {_verdict(plan)}",
        findings_part(plan.findings, "error"),
        stacked([findings_part(plan.findings, "warning"), objects]),
        "_Shortened to fit. Run `reconcile check` for all of it._",
        limit,
    )


def _row(change: Change) -> str:
    obj = change.edit.latest
    return row(code(obj.id), prose(obj.kind), change.edit.type, code(obj.file))


def _verdict(plan: Plan) -> str:
    changed = counted(len(plan.changes), "changed object") if plan.changes else "no changes"
    found = f", {tally(plan.findings)}" if plan.findings else ""
    return f"Checks {'failed' if plan.blocked else 'passed'}: {changed}{found}."
