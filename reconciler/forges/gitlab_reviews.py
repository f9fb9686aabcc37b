"""Verdicts on GitLab, whose approvals name no commit: each is bound, by time, to the version that was showing."""

import re
from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from reconciler.forges.verdicts import DISMISSED, RETARGETED, UNKNOWN_COMMIT, effective_reviews, utc
from reconciler.model.pulls import PullRequest, Verdict

REJECTION = "<!-- reconcile:reject -->"
"""Starts the note of `pr reject`: the REST API cannot request changes."""

_APPROVED = "approved this merge request"
_RETARGET = re.compile(r"changed target branch from |deleted the .* branch\. This merge request now targets ")


class GitLabUser(Struct):
    id: int
    username: str
    name: str = ""

    @property
    def login(self) -> str:
        return self.username.lower()


class GitLabNote(Struct):
    id: int
    body: str
    author: GitLabUser
    created_at: datetime
    system: bool


class GitLabApproval(Struct):
    user: GitLabUser
    approved_at: datetime | None = None  # older servers lack it


class DiffVersion(Struct):
    id: int
    created_at: datetime
    head_commit_sha: str | None = None


def verdicts(
    pull: PullRequest, approvals: Sequence[GitLabApproval], versions: Sequence[DiffVersion], notes: Sequence[GitLabNote]
) -> Sequence[Verdict]:
    versions = sorted(versions, key=lambda version: version.id)
    notes = sorted(notes, key=lambda note: note.id)
    retargets = [note.created_at for note in notes if note.system and _RETARGET.match(note.body)]
    complete = bool(versions) and versions[-1].head_commit_sha == pull.head
    timed = pull.state != "merged" or pull.merged_at is not None

    def showing(at: datetime) -> str | None:
        earlier = [version for version in versions if version.created_at <= at]
        return earlier[-1].head_commit_sha if earlier and earlier[-1].created_at < at else None

    history: list[Verdict] = []
    noted: dict[str, datetime] = {}
    for note in notes:
        who, at = note.author.login, note.created_at
        if note.body == "requested changes" if note.system else note.body.startswith(REJECTION):
            history.append(Verdict(who, False, showing(at), utc(at)))
        elif note.system and note.body == _APPROVED:
            # It ends a rejection, but stands only if `approvals` still has it.
            history.append(Verdict(who, True, None, utc(at), DISMISSED))
            noted[who] = at
        elif note.system and note.body == f"un{_APPROVED}":
            noted.pop(who, None)

    for approval in approvals:
        who = approval.user.login
        # Its note is written a moment after it, and must not be taken for a later word.
        history = [each for each in history if not (each.reviewer == who and each.approves)]
        if given := approval.approved_at or noted.get(who):
            commit = showing(given) if complete and timed else None
            void = RETARGETED if any(at >= given for at in retargets) else "" if commit else UNKNOWN_COMMIT
            history.append(Verdict(who, True, commit, utc(given), void))
        else:
            history.append(Verdict(who, True, None, "", "GitLab does not tell when it was given"))
    return effective_reviews(sorted(history, key=lambda each: (each.at, not each.approves)), pull.merged_at)
