"""Compares dev with prod, object by object and three ways, and reads the filters that a person typed."""

from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime, time
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

from reconciler.definitions import kind_names
from reconciler.expressions.periods import zone_named
from reconciler.git.trees import CommitTree, WorkingTree
from reconciler.index.id_lists import DISMISSED, ListedVersion, read_listed
from reconciler.index.index import IndexedTree
from reconciler.index.timeline import BranchVersion, Timeline
from reconciler.index.workspace import Workspace
from reconciler.model.diagnostics import CannotRun, Finding
from reconciler.model.objects import digest_of, normalized_name
from reconciler.model.plans import Edit, Pending, Submission
from reconciler.model.plans import PendingState as PendingState
from reconciler.planning.edits import Version, doubtful_deletes, meaningful, releasable, three_way_state, with_renames
from reconciler.planning.selectors import Filters, refuse_unknown_projects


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


class BranchComparison:
    def __init__(self, workspace: Workspace, prod: IndexedTree, dev: CommitTree | WorkingTree) -> None:
        self._workspace, self._prod = workspace, prod.sources.history.commit
        self.dev, found = prod.sources.moved(dev)
        self._newly_unreadable = self.dev.unreadable_since(prod.sources)
        differing = releasable(found)
        self.hidden = doubtful_deletes(differing, self._newly_unreadable)
        self.edits = with_renames({id: edit for id, edit in differing.items() if id not in self.hidden})
        tips = dev.commit, self._prod
        self._timeline = Timeline(workspace, prod.sources, tips[0], tips[1]) if tips[0] and tips[1] else None
        dismissed = read_listed(dev, DISMISSED)
        self.states: dict[str, PendingState] = {}
        for id, edit in sorted(self.edits.items()):
            states = {self._state(name, differing[name]) for name in (edit.id, edit.old_id)}
            state = states.pop() if len(states) == 1 else "conflict"
            is_dismissed = state == "pending" and ListedVersion(id, digest_of(edit.after)) in dismissed
            self.states[id] = "dismissed" if is_dismissed else state

    def problems(self) -> list[Finding]:
        """The errors of the files that cannot be read on dev."""
        return [problem for problems in self.dev.unreadable().values() for problem in problems]

    def having(self, *states: PendingState) -> dict[str, Edit]:
        return {id: self.edits[id] for id, state in self.states.items() if state in states}

    def submission(self, id: str) -> Submission:
        is_prods = self.states[id] == "prod-ahead"
        turns = self._versions("prod" if is_prods else "dev", id)
        if turns and (is_prods or turns[-1].digest == digest_of(self.edits[id].after)):
            return turns[-1].submission
        return Submission(self._user, int(datetime.now(UTC).timestamp()), "not committed yet")

    def are_all_mine(self, ids: Iterable[str]) -> bool:
        """Whether this clone's user submitted each of these changes, or has yet to commit it."""
        return all(self.submission(id).submitter == self._user for id in ids)

    @cached_property
    def _user(self) -> str:
        return self._workspace.git.user_email

    def was_rolled_back(self, id: str) -> bool:
        digests = [turn.digest for turn in self._versions("prod", id)]
        return self.states[id] == "prod-ahead" and digests[-1] in digests[:-1]

    def check_filters(self, filters: Filters) -> None:
        if filters.project:
            refuse_unknown_projects(filters, [*self.dev.ids(), *self.edits])

    def matches(self, id: str, filters: Filters) -> bool:
        edit = self.edits[id]
        submission = self.submission(id) if filters.person or filters.since or filters.until else Submission()
        return filters.keep(
            datetime.fromtimestamp(submission.at, UTC),
            project=edit.latest.project,
            kind=edit.latest.kind,
            change=None if self.states[id] == "prod-ahead" else edit.type,
            person=submission.submitter,
        )

    def unsubmitted_hint(self) -> str:
        """Return a hint for an empty list, whose usual reason is work that is only in this checkout."""
        workspace, dev = self._workspace, self.dev.history.commit
        tree = workspace.working_tree()
        if not (dev and tree.commit) or isinstance(self.dev.tree, WorkingTree):
            return ""
        differing = meaningful(self.dev.moved(tree)[1])
        if differing:  # which a checkout that is merely behind dev, or of prod, also is
            is_released = self._prod and workspace.git.is_ancestor(tree.commit, self._prod)
            start = tree.commit if is_released else workspace.git.merge_base(dev, tree.commit)
            own = self.dev.moved(workspace.tree(start))[0].moved(tree)[1]
            if ids := sorted(differing.keys() & meaningful(own).keys()):
                more = f" and {len(ids) - 1:,} more" if ids[1:] else ""
                if workspace.has_one_branch:
                    return f"`reconcile plan` shows your edits to {ids[0]}{more}, and `reconcile submit` releases them"
                return (
                    f"your edits to {ids[0]}{more} are not on {workspace.dev} yet: `reconcile plan --worktree`"
                    " plans them, and they are pending once the pull request of `reconcile submit` is merged"
                )
        return ""

    def listing(self, ids: Collection[str]) -> list[Pending]:
        return [Pending(self.edits[id], self.states[id], self.submission(id), self.was_rolled_back(id)) for id in ids]

    def _versions(self, side: str, id: str) -> list[BranchVersion]:
        return self._timeline.versions(side, id) if self._timeline else []

    def _state(self, id: str, edit: Edit) -> PendingState:
        prod = self._versions("prod", id)
        if not prod or digest_of(edit.before) == digest_of(edit.after):  # such as a swap of columns
            return "pending"  # so dev's history need not be read
        dev = self._versions("dev", id) or prod[:1]
        if dev[-1].digest != digest_of(edit.after):
            dev = [*dev, BranchVersion(digest_of(edit.after), Submission(at=int(datetime.now(UTC).timestamp())))]
        return three_way_state(*([Version(turn.digest, turn.submission.at) for turn in side] for side in (dev, prod)))
