"""The filters of the pending list and of the history, from what a person typed."""

from collections.abc import Mapping
from datetime import UTC, datetime, time
from typing import Any
from zoneinfo import ZoneInfo

from reconciler.definitions import kind_names
from reconciler.expressions.periods import zone_named
from reconciler.index.workspace import Workspace
from reconciler.model.diagnostics import CannotRun
from reconciler.model.objects import normalized_name
from reconciler.planning.selectors import Filters


class BadFilter(CannotRun):
    def __init__(self, name: str, why: str) -> None:
        super().__init__(f"the filter `{name}` cannot be read", why)
        self.name = name


def repo_zone(workspace: Workspace) -> ZoneInfo:
    try:
        return zone_named(workspace.config["timezone"])
    except ValueError:
        return zone_named("UTC")  # the plan reports it


def read_filters(workspace: Workspace, given: Mapping[str, Any]) -> Filters:
    """Parse the filters. `given` has a tuple for each list, text for `since` and `until`, and `mine` and `today`."""
    zone = repo_zone(workspace)

    def moment(name: str, time_of_day: time) -> datetime | None:
        text = given.get(name)
        try:
            parsed = datetime.fromisoformat(text) if text else None
        except ValueError:
            raise BadFilter(name, "write 2026-01-31, or 2026-01-31T16:00") from None
        if parsed and len(text or "") <= len("2026-01-31"):
            parsed = datetime.combine(parsed, time_of_day)
        return parsed and parsed.replace(tzinfo=parsed.tzinfo or zone)

    lists = {
        key: tuple(normalized_name(v).lower() for v in each) for key, each in given.items() if isinstance(each, tuple)
    }
    if unknown := set(lists["kind"]) - {kind.lower() for kind in kind_names()}:
        raise BadFilter("kind", f"{min(unknown)!r} is none of {', '.join(kind_names())}")
    if given.get("mine"):
        if not (me := workspace.git.porcelain.config("user.email")):
            raise BadFilter("mine", "git does not know who you are; set `git config user.email`")
        lists["person"] += (me.lower(),)
    since = moment("since", time.min)
    if given.get("today"):
        since = datetime.combine(datetime.now(UTC).astimezone(zone), time.min, zone)
    return Filters(**lists, since=since, until=moment("until", time.max))
