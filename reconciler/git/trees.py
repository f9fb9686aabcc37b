"""The files under the root, in a commit or in the working tree. Paths are relative to the root."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Protocol

from reconciler.definitions import NOT_UTF8, UnsafePath
from reconciler.git.repository import FILE, SUBMODULE, SYMLINK, TREE, Git

GONE = "000000"


class Tree(Protocol):
    @property
    def commit(self) -> str | None:
        """The newest commit in this tree's history."""

    def read(self, path: str) -> bytes | None: ...

    def read_ahead(self, paths: Iterable[str]) -> None:
        """Load these files in one go, since they will be read next."""

    def listing(self) -> dict[str, str]:
        """Return the mode of every file."""


class CommitTree:
    def __init__(self, git: Git, prefix: str, commit: str | None) -> None:
        self.git = git
        self.prefix = prefix  # from the top of the repository to the root: "", or ending in a slash
        self.commit = commit

    def at(self, commit: str | None) -> "CommitTree":
        return CommitTree(self.git, self.prefix, commit)

    @cached_property
    def _top(self) -> str:
        entry = self.git.entry(self.commit, self.prefix) if self.commit else None
        return entry.id if entry and entry.mode == TREE else self.git.empty_tree

    def read(self, path: str) -> bytes | None:
        entry = self.git.entry(self._top, path)
        if entry and entry.mode in (SYMLINK, SUBMODULE):
            raise UnsafePath(path)
        return self.git.read(entry.id) if entry and entry.mode != TREE else None

    def read_ahead(self, paths: Iterable[str]) -> None:
        entries = (self.git.entry(self._top, path) for path in paths)
        self.git.read_ahead([entry.id for entry in entries if entry and entry.mode == FILE])

    def listing(self) -> dict[str, str]:
        return self.changes_since(self.at(None))

    def changes_since(self, other: "CommitTree") -> dict[str, str]:
        """Return the new mode of every file that differs from another commit's."""
        if other.commit == self.commit:
            return {}
        fields = self.git.run("diff-tree", "-r", "-z", "--no-renames", other._top, self._top).split("\0")
        return {path: about.split()[1] for about, path in zip(fields[::2], fields[1::2], strict=False)}

    def earlier_versions(self, path: str) -> Iterator["CommitTree"]:
        """Yield the first-parent commits that changed a file, newest first."""
        if self.commit:
            for commit in self.git.run("rev-list", "--first-parent", self.commit, "--", self.prefix + path).split():
                yield self.at(commit)


class WorkingTree:
    """What `git add --all` would commit, read without writing anything."""

    def __init__(self, git: Git, prefix: str) -> None:
        self.head = CommitTree(git, prefix, git.resolve("HEAD"))
        self.commit = self.head.commit
        self._root = git.directory / prefix

    def read(self, path: str) -> bytes | None:
        parts = Path(path).parts
        if NOT_UTF8 in path and self.changes.get(path) != GONE:
            raise UnsafePath(path)  # it cannot be found by this name, and must not count as absent
        if any(self._root.joinpath(*parts[: n + 1]).is_symlink() for n in range(len(parts))):
            raise UnsafePath(path)
        return (self._root / path).read_bytes() if (self._root / path).is_file() else None

    def read_ahead(self, paths: Iterable[str]) -> None:
        """The operating system reads ahead by itself."""

    def listing(self) -> dict[str, str]:
        return {path: mode for path, mode in (self.head.listing() | self.changes).items() if mode != GONE}

    @cached_property
    def changes(self) -> dict[str, str]:
        """Return the mode of every file that differs from HEAD."""
        git, prefix = self.head.git, self.head.prefix
        status = git.run("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--", prefix or ".")
        states = {line[3:].removeprefix(prefix): line[:2] for line in status.split("\0") if line}
        return {path: self._mode(self._root / path, state) for path, state in states.items()}

    @staticmethod
    def _mode(file: Path, state: str) -> str:
        if NOT_UTF8 in str(file):
            return GONE if "D" in state else FILE
        return SYMLINK if file.is_symlink() else FILE if file.is_file() else GONE
