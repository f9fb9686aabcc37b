"""Splits prod's history into the units that arrived together: a pull request's merge, or a pushed commit."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from reconciler.approval.merge_diff import diff_to
from reconciler.approval.review import Review
from reconciler.git.commits import Commit, commits_between
from reconciler.index.sources import Sources
from reconciler.model.graphs import reachable


class ProdMerge(NamedTuple):
    commit: Commit  # prod's tip after it
    review: Review | None


def merges_since(start: Sources, tip: str, review_at: Callable[[str], Review | None]) -> list[ProdMerge]:
    """Return them oldest first. They are found from the tip back, since a forge knows a merge by its last commit."""
    history, found = _History(start, tip, review_at), []
    while commit := history.commits.get(tip):
        found.append(ProdMerge(commit, history.review_at(tip)))
        tip = history.tip_before(*found[-1])
    return found[::-1]


class _History:
    def __init__(self, start: Sources, tip: str, review_at: Callable[[str], Review | None]) -> None:
        assert start.history.commit
        self._start, self._first = start, start.history.commit
        self.review_at = cache(review_at)
        self.commits: dict[str, Commit] = {}  # those that descend from the start, each after its parents
        for commit in reversed(commits_between(start.history.git, self._first, tip).values()):
            if self._parents(commit):
                self.commits[commit.id] = commit
        self._position = {id: n for n, id in enumerate((self._first, *self.commits))}

    def tip_before(self, commit: Commit, review: Review | None) -> str:
        if review and review.pull.head == commit.id:
            return self._before_fast_forward(commit, review)
        if review and len(commit.parents) == 1:
            return self._before_rebase(commit, review)
        return self._parents(commit)[0]

    def _parents(self, commit: Commit) -> list[str]:
        return [id for id in commit.parents if id == self._first or id in self.commits]

    def _before_fast_forward(self, last: Commit, review: Review) -> str:
        """Return the newest commit that the pull request did not bring.

        After "update branch", it is no first parent.
        """

        def came_with_it(id: str) -> bool:
            return id == last.id or (id in self.commits and id in review.commit_authors and not self.review_at(id))

        seen = reachable([last.id], lambda id: self._parents(self.commits[id]) if came_with_it(id) else ())
        return max((id for id in seen if not came_with_it(id)), key=self._position.__getitem__)

    def _before_rebase(self, last: Commit, review: Review) -> str:
        """Return the commit before a rebase's, which have new ids: the longest run that adds up to the pull request."""
        tips = [last.parents[0]]
        while (commit := self.commits.get(tips[-1])) and len(tips) < len(review.commit_authors):
            # What the branch stood on is not its own, although merging the branch would bring it along.
            is_older = commit.id not in review.commit_authors and review.stood_on(commit.id)
            if is_older or len(commit.parents) > 1 or self.review_at(commit.id):
                break
            tips.append(commit.parents[0])
        for tip in reversed(tips[1:]):
            before, _ = self._start.moved(self._start.history.at(tip), keep_paths=True)
            if review.gives(review.pull.head, diff_to(before, last.id)):
                return tip
        return tips[0]
