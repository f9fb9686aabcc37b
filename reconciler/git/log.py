"""Runs of commits, read with one call for all of them."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from reconciler.git.repository import Git


class Commit(NamedTuple):
    id: str
    parents: tuple[str, ...]
    at: int  # when it was committed
    author: str  # the address, in lower case
    subject: str


def commits_between(git: Git, old: str, new: str) -> dict[str, Commit]:
    """Return the commits that `new` has and `old` lacks, each before its parents."""
    if old == new:
        return {}
    listing = git.run(
        "rev-list", "--date-order", "--no-commit-header", "--format=%H %P%x00%ct%x00%ae%x00%s", new, f"^{old}"
    )
    commits = {}
    for line in filter(None, listing.split("\n")):
        ids, at, author, subject = line.split("\0", 3)
        id, *parents = ids.split()
        commits[id] = Commit(id, tuple(parents), int(at or 0), author.lower(), subject)
    return commits


def first_parent_line(commits: Mapping[str, Commit], tip: str) -> list[Commit]:
    """Return the tip's first-parent commits, oldest first."""
    line = []
    while commit := commits.get(tip):
        line.append(commit)
        tip = commit.parents[0] if commit.parents else ""
    return line[::-1]


def descending_line(commits: Mapping[str, Commit], start: str, tip: str) -> list[Commit]:
    """Return the tip's first-parent commits that descend from `start`, oldest first."""
    descendants = {start}
    for commit in reversed(list(commits.values())):
        if not descendants.isdisjoint(commit.parents):
            descendants.add(commit.id)
    return [commit for commit in first_parent_line(commits, tip) if commit.id in descendants]


def changed_files(git: Git, prefix: str, commits: Iterable[Commit]) -> dict[str, dict[str, str]]:
    """Return, for each commit, the new mode of every file under `prefix` that differs from its first parent's."""
    changes: dict[str, dict[str, str]] = {}
    pairs = []
    for commit in commits:
        changes[commit.id] = {}
        pairs.append(" ".join((commit.id, *commit.parents[:1])) + "\n")
    arguments = ("diff-tree", "--stdin", "-r", "-z", "--root", "--no-renames", "--", prefix or ".")
    fields = iter(git.run(*arguments, stdin="".join(pairs).encode()).split("\0") if pairs else ())
    current: dict[str, str] = {}
    for field in fields:
        if field.startswith(":"):
            current[next(fields).removeprefix(prefix)] = field.split()[1]
        elif field:
            current = changes[field]
    return changes
