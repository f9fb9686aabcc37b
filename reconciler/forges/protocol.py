"""The interface of a forge. Every method raises CannotRun when the forge cannot answer."""

from collections.abc import Mapping, Sequence
from typing import Literal, Protocol

from reconciler.model.errors import CannotRun
from reconciler.model.pulls import MergeMethod, PullRequest, Verdict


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
