"""Dev and prod at one pair of commits, with what pages need of them. Each is made once, when first asked for."""

import time
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from reconciler.forges.address import edit_url
from reconciler.git.branches import find_branch
from reconciler.index.index import IndexedTree, moved, state_at
from reconciler.index.workspace import Workspace
from reconciler.model.errors import CannotRun
from reconciler.model.plans import Pending, Plan
from reconciler.model.pulls import PullRequest, Verdict
from reconciler.releasing.filters import repo_zone
from reconciler.releasing.plan import PendingPlanner, PlanOptions
from reconciler.releasing.reviewing import UnderReview, under_review


class PlanPreview(NamedTuple):
    plan: Plan
    behind: dict[str, list[str]]  # the required and the optional objects that the scope leaves out


class Branches:
    def __init__(self, workspace: Workspace, earlier: "Branches | None") -> None:
        self.workspace = workspace
        self._known: IndexedTree | None = earlier._known if earlier else None  # dev moves far more often than prod
        self.zone = repo_zone(workspace)
        self.me = workspace.git.user_email
        found = ((role, find_branch(workspace.refs, getattr(workspace, role), role)) for role in ("dev", "prod"))
        self.readings = {role: reading for role, reading in found if reading}
        self._previews = lru_cache(32)(self._preview)
        self._reviews = lru_cache(8)(self._review)

    @cached_property
    def planner(self) -> PendingPlanner | None:
        """The planner of pending objects, or None for a team that lacks either branch."""
        return PendingPlanner(self.workspace, known=self.prod) if len(self.readings) == 2 else None

    @cached_property
    def pending(self) -> dict[str, Pending]:
        """The pending objects, the last submitted first."""
        listing = self.planner.comparison.listing(self.planner.comparison.states) if self.planner else []
        return {each.edit.id: each for each in sorted(listing, key=lambda each: -each.submission.at)}

    @cached_property
    def waiting(self) -> int:
        return sum(each.state != "dismissed" for each in self.pending.values())

    @cached_property
    def prod(self) -> IndexedTree | None:
        self._known = self._state("prod")
        return self._known

    @cached_property
    def dev(self) -> IndexedTree | None:
        if self.planner:
            return moved(self.planner.prod, self.workspace.tree(self.readings["dev"].commit))
        return self._state("dev")

    @cached_property
    def forge_settings(self) -> dict[str, Any]:
        approved = self.planner.standing.policy.config if self.planner else {}
        return dict((approved or self.workspace.config)["forge"])

    @cached_property
    def login(self) -> str | None:
        return self.planner.standing.forge.whoami() if self.planner else None

    def edit_url(self, file: str, *, on_dev: bool = True) -> str | None:
        workspace = self.workspace
        branch = workspace.dev if on_dev and "dev" in self.readings else workspace.prod
        try:
            return edit_url(self.forge_settings, branch, workspace.prefix + file)
        except CannotRun:
            return None  # the pages that need the forge say what is wrong with its address

    def preview(self, wish: PlanOptions, *, with_reach: bool) -> PlanPreview:
        return self._previews(wish, with_reach, _minute())

    def review(self, pull: PullRequest, verdicts: tuple[Verdict, ...]) -> UnderReview:
        return self._reviews(pull, verdicts, _minute())

    def _review(self, pull: PullRequest, *_: object) -> UnderReview:
        return under_review(self.workspace, pull, self.prod)

    def _preview(self, wish: PlanOptions, with_reach: bool, *_: object) -> PlanPreview:
        assert self.planner
        plan, decision = self.planner.plan(wish, with_reach=with_reach)
        missing = {other for id in decision.edits for other in decision.requires[id]} - decision.edits.keys()
        return PlanPreview(
            plan, {"required": sorted(missing), "optional": sorted(decision.choice.stale.keys() - missing)}
        )

    def _state(self, role: str) -> IndexedTree | None:
        return state_at(self.workspace, self.readings[role].commit, self._known) if role in self.readings else None


def _minute() -> int:
    """Return the current minute, for the key of a cached plan, since a freeze goes by the clock."""
    return int(time.time()) // 60
