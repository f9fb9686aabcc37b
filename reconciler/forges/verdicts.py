"""Decides which reviews still count. Every forge reduces its own history with these rules."""

from collections.abc import Iterable
from datetime import UTC, datetime

from reconciler.model.pulls import Verdict

DISMISSED = "it was dismissed"
RETARGETED = "it was given before the base branch was changed"
UNKNOWN_COMMIT = "the forge cannot tell which commit it was given for"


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
