"""Pull requests and reviews, the same on every forge. Logins are in lower case; times are ISO 8601 in UTC."""

from typing import Literal

from msgspec import Struct

MergeMethod = Literal["merge", "squash", "rebase"]


class PullRequest(Struct, frozen=True):
    number: int
    title: str
    author: str
    branch: str  # the head branch's name, also after it was deleted
    base: str
    head: str  # the head commit; once merged, as it was at the merge
    state: Literal["open", "merged", "closed"]
    url: str = ""
    body: str = ""
    from_fork: bool = False
    merge_commit: str | None = None  # the base's tip right after the merge
    merged_at: str | None = None


class Verdict(Struct, frozen=True, omit_defaults=True):
    """One person's review as it counts: their latest before the merge that was not dismissed."""

    reviewer: str
    approves: bool
    commit: str | None  # the very commit that they reviewed
    at: str
    void: str = ""  # why this approval cannot count, such as "it was given before the base branch was changed"
