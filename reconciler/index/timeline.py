"""The versions that each object has had on dev and on prod, since the two last agreed."""

from collections.abc import Iterator, Mapping
from functools import cached_property

from msgspec import Struct

from reconciler.git.commits import Commit, changed_files, commits_between, descending_line, first_parent_line
from reconciler.git.repository import TreeEntry
from reconciler.git.sharded_map import ShardedMap, subtree
from reconciler.index import index
from reconciler.index.id_lists import BACKPORTED, read_backported
from reconciler.index.sources import Sources
from reconciler.index.workers import tracked
from reconciler.index.workspace import Workspace
from reconciler.model.diagnostics import CannotRun
from reconciler.model.graphs import reachable
from reconciler.model.objects import digest_of
from reconciler.model.plans import Edit, Submission
from reconciler.planning.edits import meaningful

_WORTH_KEEPING = 20  # commits


class BranchVersion(Struct, frozen=True, array_like=True):
    """One version that an object has had on a branch, and the commit that brought it."""

    digest: str | None
    submission: Submission = Submission()


class _Checkpoint(Struct):
    start: str
    recording: str | None
    tip: str


class Timeline:
    """Each side is walked only when asked for, and only from its checkpoint on."""

    def __init__(self, workspace: Workspace, sources: Sources, dev: str, prod: str) -> None:
        self._workspace = workspace
        self._sources = sources  # of any commit
        self._tips = {"dev": dev, "prod": prod}
        self._sides: dict[str, ShardedMap[list[BranchVersion]]] = {}

    def versions(self, side: str, id: str) -> list[BranchVersion]:
        """Return an object's versions on a side, from the one at the start. The list is empty if it has not changed."""
        return self._side(side).get(id) or []

    def for_ledger(self) -> dict[str, TreeEntry]:
        return {
            f"{index.LEDGER_FOLDER}/{side}": index.pack(
                self._workspace, self._checkpoint(side, tip), self._side(side).file_edits("turns")
            )
            for side, tip in self._tips.items()
        }

    @cached_property
    def _merge_base(self) -> str:
        base = self._workspace.git.merge_base(*self._tips.values())
        if base is None:
            dev, prod = self._workspace.dev, self._workspace.prod
            raise CannotRun(
                f"{dev} and {prod} share no history", f"start one from the other: `git branch {dev} {prod}`"
            )
        return base

    @cached_property
    def _start(self) -> str:
        git, base = self._workspace.git, self._merge_base
        recorded = read_backported(self._workspace.tree(self._tips["dev"]))
        if recorded and git.is_ancestor(recorded, self._tips["prod"]) and git.is_ancestor(base, recorded):
            return recorded
        return base

    @cached_property
    def _recording(self) -> str | None:
        """The commit of dev that recorded the start, unless the start is the merge base."""
        if self._start == self._merge_base:
            return None
        return next(self._workspace.tree(self._tips["dev"]).earlier_versions(BACKPORTED)).commit

    def _checkpoint(self, side: str, tip: str) -> _Checkpoint:
        return _Checkpoint(self._start, self._recording if side == "dev" else None, tip)

    def _side(self, side: str) -> ShardedMap[list[BranchVersion]]:
        if side not in self._sides:
            turns, since, commits, line = self._remaining(side)
            steps = tracked(self._steps(since, commits, line), len(line), f"Following {{}} commits of {side}")
            for commit, edits, origins in steps:
                for id, edit in meaningful(edits).items():
                    earlier = turns.get(id) or [BranchVersion(digest_of(edit.before))]
                    turns.put(id, [*earlier, BranchVersion(digest_of(edit.after), _submission(edit, commit, origins))])
            if len(line) > _WORTH_KEEPING:
                checkpoint = self._checkpoint(side, self._tips[side])
                index.keep_here(self._workspace, side, checkpoint, turns.file_edits("turns"))
            self._sides[side] = turns
        return self._sides[side]

    def _remaining(self, side: str) -> tuple[ShardedMap[list[BranchVersion]], str, dict[str, Commit], list[Commit]]:
        """Return what is known of a side, up to which commit, and the commits after it: all, and the side's own."""
        git, tip = self._workspace.git, self._tips[side]
        usable = []
        for checkpoint, tree in index.entries(self._workspace, side, _Checkpoint):
            since = checkpoint.tip
            if checkpoint == self._checkpoint(side, since) and since != self._start and git.resolve(since):
                commits = commits_between(git, since, tip)
                line = first_parent_line(commits, tip)
                if (line[0].parents[:1] if line else (tip,)) == (since,):
                    turns = ShardedMap[list[BranchVersion]](list[BranchVersion], git, subtree(git, tree, "turns"))
                    usable.append((turns, since, commits, line))
        if usable:
            return min(usable, key=lambda each: len(each[3]))
        commits = commits_between(git, self._start, tip)
        line = descending_line(commits, self._start, tip)
        if side == "dev" and self._recording:
            # A squashed backport does not descend from the commit that it recorded, but stands for it.
            line = first_parent_line(commits, tip)
            line = line[next((n for n, commit in enumerate(line) if commit.id == self._recording), 0) :]
        return ShardedMap(list[BranchVersion]), self._start, commits, line

    def _steps(
        self, since: str, commits: Mapping[str, Commit], line: list[Commit]
    ) -> Iterator[tuple[Commit | None, dict[str, Edit], dict[str, Commit]]]:
        """Yield for each commit of the line: itself if it is a plain step, its edits, and who last wrote each file."""
        if not line:
            return
        workspace = self._workspace
        sources, _ = self._sources.moved(workspace.tree(since))
        files = changed_files(workspace.git, workspace.prefix, commits.values())
        position = {id: n for n, id in enumerate(commits)}
        seen: set[str] = set()

        def unseen_parents(id: str) -> list[str]:
            return [parent for parent in commits[id].parents if parent in commits and parent not in seen]

        for commit in line:
            brought = reachable([commit.id], unseen_parents)
            seen |= brought
            writers = (
                commits[id] for id in sorted(brought, key=lambda id: (len(commits[id].parents) < 2, -position[id]))
            )
            origins = {path: writer for writer in writers for path in files[writer.id]}
            if commit.parents[:1] == (sources.history.commit,):
                yield commit, sources.step_to(commit.id, files[commit.id]), origins
            else:
                yield None, sources.move_to(workspace.tree(commit.id)), origins


def _submission(edit: Edit, step: Commit | None, origins: Mapping[str, Commit]) -> Submission:
    """Say who wrote a version and why, by the commit that a merge brought, and when it arrived, by the merge."""
    paths = (path for version in edit.versions for path in (version.file, *version.includes.values()))
    origin = max((origins[path] for path in paths if path in origins), key=lambda commit: commit.at, default=step)
    return Submission(origin.author, (step or origin).at, origin.subject) if origin else Submission()
