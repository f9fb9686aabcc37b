"""What the forge and git say about the review of a pull request."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, cached_property

from reconciler.approval.merge_diff import MergeDiff, diff_to, is_reviewable
from reconciler.forges.protocol import Forge
from reconciler.git.commits import merge_commit
from reconciler.git.repository import UnrelatedHistories
from reconciler.index.sources import Sources
from reconciler.index.workspace import Workspace
from reconciler.model.objects import Directives
from reconciler.model.pulls import PullRequest, Verdict
from reconciler.planning.approval import Evidence


class Review:
    """The evidence about one pull request. `dev` gives dev's tip, whose commits count as nobody's own edits."""

    def __init__(self, workspace: Workspace, forge: Forge, pull: PullRequest, dev: Callable[[], str | None]) -> None:
        self._workspace = workspace
        self._forge = forge
        self.pull = pull
        self._dev = cache(dev)

    @cached_property
    def commit_authors(self) -> Mapping[str, frozenset[str]]:
        return self._forge.commit_authors(self.pull)

    @cached_property
    def _verdicts(self) -> Sequence[Verdict]:
        return self._forge.verdicts(self.pull)

    def evidence(self, step: MergeDiff, adopted_authors: Collection[str]) -> Evidence:
        return Evidence(
            self.pull,
            self._verdicts,
            lambda person: person in adopted_authors or self._wrote(person, step.before),
            cache(lambda commit: self.gives(commit, step) and self._showed_adoptions(commit, step)),
        )

    def authors(self, before: Sources) -> set[str]:
        everyone = {person for people in self.commit_authors.values() for person in people}
        return {self.pull.author, *(person for person in everyone if self._wrote(person, before))}

    def stood_on(self, commit: str) -> bool:
        """Whether the branch had a commit in its history, at its end or when it was reviewed."""
        heads = {self.pull.head, *(verdict.commit for verdict in self._verdicts if verdict.commit)}
        return any(self._has(head) and self._workspace.git.is_ancestor(commit, head) for head in heads)

    def gives(self, commit: str, step: MergeDiff) -> bool:
        """Whether merging `commit` into prod as it stood before gives the same definitions as the real merge."""
        git, base, actual = self._workspace.git, step.before.history.commit, step.after.history.commit
        if not (base and actual and self._has(commit)):
            return False
        try:
            merged, _ = merge_commit(git, base, commit)
        except UnrelatedHistories:
            return False
        # An unreadable file stands for its last readable version, which the files alone do not show.
        if git.resolve(merged, "tree") == git.resolve(actual, "tree") and not step.after.unreadable_since(step.before):
            return True
        return diff_to(step.before, merged).substance() == step.substance()

    def _showed_adoptions(self, commit: str, step: MergeDiff) -> bool:
        """Whether the reviewer saw an adopted object's directives. No digest covers them, and anyone may push one."""
        if not step.adopted:
            return True
        reviewed, _ = step.after.moved(self._workspace.tree(commit), keep_paths=True)
        versions = ((step.after.object(entry.id), reviewed.object(entry.id)) for entry in step.adopted)
        return not any(
            now.directives.adds_to(then.directives if then else Directives()) for now, then in versions if now
        )

    def _has(self, commit: str) -> bool:
        return self._workspace.refs.obtain(commit, self._forge.head_ref(self.pull.number))

    def _wrote(self, person: str, prod: Sources) -> bool:
        theirs = (id for id, people in self.commit_authors.items() if person in people)
        return any(not self._has(id) or is_own_edit(id, prod, self._dev()) for id in theirs)


def is_own_edit(id: str, prod: Sources, dev: str | None) -> bool:
    """Whether a commit edits an object, and came from neither dev nor prod. In doubt, the answer is yes."""
    git = prod.history.git
    if any(tip and git.is_ancestor(id, tip) for tip in (dev, prod.history.commit)):
        return False
    parents = git.run("rev-parse", f"{id}^@").split()
    if len(parents) not in (1, 2):
        return True
    try:  # A merge, such as "update branch", edits only where it departs from git's own.
        start = parents[0] if len(parents) == 1 else merge_commit(git, *parents)[0]
    except UnrelatedHistories:
        return True
    step = diff_to(prod.moved(prod.history.at(start), keep_paths=True)[0], id)
    return bool(step.adopted or step.after.unreadable_since(step.before)) or any(
        map(is_reviewable, step.edits.values())
    )
