"""What a plan says, in words that suit both a terminal and Markdown."""

from collections import Counter

from reconciler.model.plans import Affected, Approval, Change, Plan, Quota
from reconciler.views.findings import tally
from reconciler.views.words import clipped, listed

_STATUS_WIDTH = 140  # of a commit status on GitHub


def plan_summary(plan: Plan) -> str:
    found = tally(plan.findings)
    if plan.blocked:
        summary = f"Blocked: {found}. {totals(plan)}."
    else:
        summary = f"{'Plan: ' if plan.changes else ''}{totals(plan)}.{f' {found}.' if found else ''}"
    return clipped(summary, _STATUS_WIDTH)


def totals(plan: Plan) -> str:
    types = Counter(change.edit.type for change in plan.changes)
    main = f"{types['new']:,} new, {types['changed']:,} changed, {types['delete']:,} to delete"
    more = {
        "breaking": sum(change.impact == "breaking" for change in plan.changes),
        "of unknown impact": sum(change.impact == "unknown" for change in plan.changes),
        "refreshed": len(plan.refreshed),
        "left out": len(plan.left_out),
    }
    rest = ", ".join(f"{count:,} {words}" for words, count in more.items() if count)
    return (main if plan.changes else "No changes") + (f"; {rest}" if rest else "")


def reason_words(change: Change) -> str:
    if change.reason == "selected" or not change.needed_by:
        return change.reason
    return f"{change.reason} for {listed(change.needed_by, 3)}"


def notes(change: Change) -> list[str]:
    """Return what a reviewer should know about a change that no field shows."""
    edit = change.edit
    said = [f"renamed from {edit.old_id}"] if edit.renamed_from else []
    if edit.after and edit.before:
        old, new = edit.before.directives, edit.after.directives
        renames = sorted(new.column_renames.items() - old.column_renames.items())
        said += [f"renames column {was} to {now}" for now, was in renames]
        losses = sorted(new.allow_data_loss.items() - old.allow_data_loss.items())
        said += [f"allows data loss in column {name}{f': {why}' if why else ''}" for name, why in losses]
    if edit.after and (variables := edit.after.spec.get("env")):
        said.append(f"reads the host's environment variables {', '.join(variables)}")
    if edit.type == "delete" and edit.latest.spec.get("on_delete") == "drop":
        said.append("drops its table, with all its rows")
    if others := [id for id in change.group[:5] if id != edit.id][:4]:
        more = len(change.group) - 1 - len(others)
        said.append(f"published together with {', '.join(others)}{f' and {more:,} more' if more > 0 else ''}")
    return said


def affected_words(affected: Affected) -> str:
    return f"{affected.id} ({listed(affected.columns)})" if affected.columns else affected.id


def approval_words(approval: Approval) -> str:
    if not approval.any_of:
        return "nobody may approve; name admins or an `approval` list"
    return ("any one of " if len(approval.any_of) > 1 else "") + listed(approval.any_of, 20)


def quota_words(quota: Quota) -> str:
    """Describe a change in quota. The text is empty if there is no limit and no change."""
    if quota.limit is None and quota.before == quota.peak == quota.after:
        return ""
    peak = f", {quota.peak:,} at the peak" if quota.peak > max(quota.before, quota.after) else ""
    limit = "no limit" if quota.limit is None else f"the limit is {quota.limit:,}"
    course = "stay at" if quota.before == quota.after else f"go from {quota.before:,} to"
    return f"units in use {course} {quota.after:,}{peak}; {limit}"
