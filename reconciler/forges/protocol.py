"""The interface of a forge, and the rules for which reviews still count. Every method raises CannotRun on failure."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Literal, Protocol

from reconciler.model.diagnostics import CannotRun
from reconciler.model.plans import MergeMethod, PullRequest, Verdict

DISMISSED = "it was dismissed"
RETARGETED = "it was given before the base branch was changed"
UNKNOWN_COMMIT = "the forge cannot tell which commit it was given for"


class Forbidden(CannotRun):
    """The token may not do this, as when a fork's job tries to comment."""


class Forge(Protocol):
    comment_limit: int  # in characters

    def whoami(self) -> str:
        """Return the token's login. It is empty for a token that belongs to no person, and cannot tell its name."""

    def open_pull(self, branch: str, base: str, title: str, body: str, reviewers: Sequence[str]) -> PullRequest:
        """Open a pull request for a pushed branch, or update the one that is open from it into `base`."""

    def pull(self, number: int) -> PullRequest: ...

    def pulls(self, *, only_open: bool) -> Sequence[PullRequest]:
        """List the pull requests, newest first."""

    def merged_as(self, commit: str, base: str) -> PullRequest | None:
        """Return the pull request whose merge left `base` at exactly this commit."""

    def verdicts(self, pull: PullRequest) -> Sequence[Verdict]: ...

    def commit_authors(self, pull: PullRequest) -> Mapping[str, frozenset[str]]:
        """Map each commit that the forge shows in the pull request to the logins and addresses of its author."""

    def author_of(self, commit: str) -> frozenset[str]:
        """Return the logins that the forge links to the author of a commit that it holds."""

    def head_ref(self, number: int) -> str:
        """Return the ref on the remote from which the pull request's head can be fetched."""

    def review(self, number: int, *, approve: bool, remark: str = "") -> None: ...

    def merge(self, number: int, method: MergeMethod) -> PullRequest: ...

    def comment(self, number: int, marker: str) -> str | None:
        """Return our own comment that starts with `marker`."""

    def keep_comment(self, number: int, marker: str, body: str) -> None:
        """Edit our own comment that starts with `marker`, or add it. `body` starts with the marker."""

    def set_status(self, commit: str, state: Literal["success", "failure"], description: str) -> None: ...


def utc(moment: str | datetime) -> str:
    """Spell a time in the one way that lets times be compared as text."""
    parsed = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    return parsed.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def effective_reviews(reviews: Iterable[Verdict], merged_at: str | None = None) -> list[Verdict]:
    """Return each reviewer's last review up to the merge. `reviews` are oldest first.

    A last review that was dismissed leaves nothing: it does not bring back the one that it replaced.
    """
    latest = {review.reviewer: review for review in reviews if merged_at is None or review.at <= merged_at}
    return [latest[reviewer] for reviewer in sorted(latest) if latest[reviewer].void != DISMISSED]
