"""Pull requests, as text and as JSON."""

from collections.abc import Sequence
from typing import Any

from reconciler.model.plans import PullRequest
from reconciler.views.terminal import aligned, bold, clipped, dim, paint, printable, toned


def pull_json(pull: PullRequest) -> dict[str, Any]:
    fields = ("number", "title", "author", "branch", "base", "head", "state", "url", "merge_commit", "merged_at")
    return {"pull_request": pull.number, **{name: getattr(pull, name) for name in fields}}


def pulls_text(pulls: Sequence[PullRequest]) -> str:
    if not pulls:
        return "No pull requests."
    rows = (
        [
            bold(f"#{pull.number}"),
            toned(pull.state),
            paint(clipped(pull.title, 60)),
            paint(pull.author),
            paint(f"{pull.branch} → {pull.base}"),
            dim(pull.url),
        ]
        for pull in pulls
    )
    return "\n".join(aligned(rows, ("PR", "STATE", "TITLE", "AUTHOR", "BRANCHES", "")))


def opened_text(pull: PullRequest, *, needs_review: bool = False) -> str:
    """Announce a new pull request. The local forge has no web page, so the next commands are named."""
    review = f"Once an approver has run `reconcile pr approve {pull.number}`, merge" if needs_review else "Merge"
    onward = f"  {pull.url}" if pull.url else f"{review} it with `reconcile pr merge {pull.number}`."
    return printable(f"Pull request {pull.number} is open, from {pull.branch} into {pull.base}.") + f"\n{onward}"


def opened_json(pull: PullRequest | None) -> dict[str, Any]:
    return {"pull_request": pull and pull.number, "branch": pull and pull.branch, "url": pull and pull.url}
