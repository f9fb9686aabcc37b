"""What GitHub, GitLab and Gitea do alike. Above all, a write that got no answer is checked before it is sent again."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from msgspec.structs import replace

from reconciler.forges.api import ATTEMPTS, Api, Denied, OutcomeUnknown, RequestDeclined
from reconciler.forges.protocol import Forbidden
from reconciler.git.repository import Git
from reconciler.model.diagnostics import CannotRun, Refused
from reconciler.model.plans import MergeMethod, PullRequest

STATUS_CONTEXT = "reconcile/plan"

T = TypeVar("T")
_log = logging.getLogger(__name__)


class HostedForge(ABC):
    comment_limit = 60_000

    def __init__(self, api: Api, git: Git) -> None:
        self._api = api
        self._git = git

    def open_pull(self, branch: str, base: str, title: str, body: str, reviewers: Sequence[str]) -> PullRequest:
        title, body = title[:255], self._as_text(body)

        def open_or_update() -> int:
            for pull in self._open_between(branch, base):
                if (pull.branch, pull.base, pull.from_fork) == (branch, base, False):
                    self._edit_pull(pull.number, title, body)
                    return pull.number
            return self._create_pull(branch, base, title, body)

        try:
            pull = self.pull(_until_known(open_or_update))
        except RequestDeclined as error:
            if error.status in (401, 403):
                raise
            raise CannotRun(
                f"cannot open a pull request from {branch} into {base}: {error.message}",
                f"check that both branches are pushed and differ, and `forge.repo`. {error.fix}".strip(),
            ) from None
        for reviewer in sorted({login.lower() for login in reviewers} - {pull.author}):
            try:  # one at a time, as one bad login fails a whole request
                self._request_review(pull.number, reviewer)
            except CannotRun as error:
                _log.warning("could not ask %s for a review: %s", reviewer, error.message)
        return pull

    def merged_as(self, commit: str, base: str) -> PullRequest | None:
        def results(pulls: Iterable[PullRequest]) -> list[PullRequest]:
            return [pull for pull in pulls if (pull.state, pull.base, pull.merge_commit) == ("merged", base, commit)]

        # The index by commit can lag behind a merge. The list also proves that "none" is not "no access".
        found = results(self._pulls_with(commit)) or results(self._lately_merged(base))
        if not found:
            return None
        # A pull request also counts as merged when another brings in its commits. The outer one did the merge.
        outer = (commit, self._git.resolve(f"{commit}^2"))
        first = min(found, key=lambda pull: (pull.head not in outer, pull.merged_at or ""))
        return replace(self.pull(first.number), merge_commit=commit)

    def review(self, number: int, *, approve: bool, remark: str = "") -> None:
        pull = self._still_open(number)
        try:
            self._submit_review(pull, approve, self._as_text(remark))
        except RequestDeclined as error:
            if error.status == 403:
                raise
            raise Refused(
                f"the forge does not take your review of #{number}: {error.reason}",
                error.fix or "ask someone other than its author to review it",
            ) from None

    def merge(self, number: int, method: MergeMethod) -> PullRequest:
        pull = self._still_open(number)
        try:
            self._merge(pull, method)
        except OutcomeUnknown:
            if self.pull(number).state != "merged":
                raise
        except RequestDeclined as error:
            if error.status in (401, 403):
                raise
            raise Refused(
                f"the forge does not merge #{number}: {error.reason}",
                f"look for conflicts, failed checks or a rule against the {method} method at {pull.url}",
            ) from None
        for _ in polling(f"#{number} to show as merged"):
            if (pull := self.pull(number)).state == "merged":
                break
        return pull

    def comment(self, number: int, marker: str) -> str | None:
        return next((text for text in self._own_comments(number).values() if text.startswith(marker)), None)

    def keep_comment(self, number: int, marker: str, body: str) -> None:
        body = self._as_text(body)

        def add_or_edit() -> None:
            ours = [(key, text) for key, text in self._own_comments(number).items() if text.startswith(marker)]
            if not ours:
                self._add_comment(number, body)
            elif ours[0][1].strip() != body.strip():
                self._edit_comment(number, ours[0][0], body)

        _until_known(add_or_edit)

    def _post_status(self, path: str, status: Mapping[str, str]) -> None:
        try:
            self._api.write("POST", path, status, repeatable=True)
        except RequestDeclined as error:
            if error.status == 404 and not isinstance(error, Denied):  # how a repository hides from a mere reader
                raise Forbidden(error.message, error.fix) from None
            raise

    def _still_open(self, number: int) -> PullRequest:
        pull = self.pull(number)
        if pull.state != "open":
            raise Refused(f"pull request #{number} is {pull.state}", "`reconcile pr list` shows the open ones")
        return pull

    def _as_text(self, markdown: str) -> str:
        return markdown[: self.comment_limit]

    @abstractmethod
    def pull(self, number: int) -> PullRequest: ...

    @abstractmethod
    def _open_between(self, branch: str, base: str) -> Iterable[PullRequest]:
        """Return at least the open pull requests between two branches."""

    @abstractmethod
    def _pulls_with(self, commit: str) -> Iterable[PullRequest]: ...

    @abstractmethod
    def _lately_merged(self, base: str) -> Iterable[PullRequest]: ...

    @abstractmethod
    def _create_pull(self, branch: str, base: str, title: str, body: str) -> int: ...

    @abstractmethod
    def _edit_pull(self, number: int, title: str, body: str) -> None: ...

    @abstractmethod
    def _request_review(self, number: int, login: str) -> None: ...

    @abstractmethod
    def _submit_review(self, pull: PullRequest, approve: bool, remark: str) -> None: ...

    @abstractmethod
    def _merge(self, pull: PullRequest, method: MergeMethod) -> None: ...

    @abstractmethod
    def _own_comments(self, number: int) -> Mapping[int, str]:
        """Return the text of this token's own comments by their id, oldest first."""

    @abstractmethod
    def _add_comment(self, number: int, body: str) -> None: ...

    @abstractmethod
    def _edit_comment(self, number: int, comment: int, body: str) -> None: ...


def polling(awaited: str) -> Iterator[None]:
    """Yield the turns of a loop that polls for a forge's background work, for about a minute."""
    for turn in range(40):
        yield
        time.sleep(min(0.1 * 1.5**turn, 2))
    raise CannotRun(f"waited a minute for {awaited}", "run the command again")


def _until_known(look_then_write: Callable[[], T]) -> T:
    for attempt in range(ATTEMPTS - 1):
        try:
            return look_then_write()
        except OutcomeUnknown:
            time.sleep(0.5 * 2**attempt)
    return look_then_write()
