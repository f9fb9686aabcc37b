"""How git is run: the fixed environment of every call, and the porcelain commands, which go through GitPython."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

from reconciler.model.diagnostics import CannotRun

# Messages are matched in English, a prompt would hang CI, and replace refs could show approval another history.
_ENVIRONMENT = {
    "LC_ALL": "C",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
}
# Otherwise git waits for ever on a remote that has fallen silent.
_PATIENCE = {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "300"}
TRY_AGAIN = "check the free disk space and the repository's permissions, then run the command again"
_URL_CREDENTIALS = re.compile(r"(?<=://)\S+@")  # to the last @: a password may hold one, or a /
_FETCH = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-gc")


class GitOutput(NamedTuple):
    status: int
    stdout: bytes
    stderr: str  # without the credentials of any URL

    @classmethod
    def of(cls, status: int, stdout: bytes, stderr: bytes) -> "GitOutput":
        return cls(status, stdout, _URL_CREDENTIALS.sub("", to_text(stderr)).strip())


class GitFailed(CannotRun):
    pass


def to_text(raw: bytes) -> str:
    return raw.decode(errors="replace")


def git_environment(more: Mapping[str, str] | None) -> dict[str, str]:
    os.environ.pop("GIT_DIR", None)  # git sets it for a hook, and then takes any folder for the top of the tree
    return {**_PATIENCE, **os.environ, **_ENVIRONMENT, **(more or {})}


def git_is_missing() -> CannotRun:
    return CannotRun("git is not installed", "install git 2.38 or later, and put it on PATH")


class GitCommands(ABC):
    def __init__(self, directory: Path) -> None:
        self.directory = directory

    @abstractmethod
    def attempt(self, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> GitOutput: ...

    def run(self, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> str:
        output = self.attempt(*arguments, stdin=stdin, env=env)
        if output.status:
            raise GitFailed(f"git {arguments[0]} failed: {output.stderr}", TRY_AGAIN)
        return to_text(output.stdout).removesuffix("\n")


class Porcelain(GitCommands):
    """One working tree, or bare repository. A method that returns an Output leaves a failure to its caller."""

    def attempt(self, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> GitOutput:
        try:
            from git import Git as GitPython
        except ImportError as error:  # as GitPython reports a missing program
            raise git_is_missing() from error

        with TemporaryFile() as file:
            file.write(stdin)
            file.seek(0)
            status, stdout, stderr = GitPython(self.directory).execute(
                ["git", *arguments],
                istream=file,
                env=git_environment(env),
                with_extended_output=True,
                with_exceptions=False,
                stdout_as_string=False,
            )
        return GitOutput.of(status, stdout, stderr.encode(errors="replace"))

    def init(self, branch: str) -> None:
        self.run("init", "--quiet", f"--initial-branch={branch}")

    def clone(self, url: str, branch: str, folder: str) -> None:
        self.run("clone", "--quiet", f"--branch={branch}", "--", url, folder)

    def config(self, key: str) -> str | None:
        """Ask git itself: GitPython's own reader does not follow every way in which git finds its settings."""
        return to_text(self.attempt("config", "--get", key).stdout).strip() or None

    @cached_property
    def signs_commits(self) -> bool:
        return self.run("config", "--type=bool", "--default=false", "--get", "commit.gpgsign") == "true"

    def fetch(self, remote: str, *refspecs: str, prune: bool = False) -> GitOutput:
        return self.attempt(*_FETCH, *["--prune"] * prune, "--end-of-options", remote, *refspecs)

    def unshallow(self, remote: str) -> GitOutput:
        return self.attempt("fetch", "--quiet", "--no-tags", "--unshallow", remote)

    def push(self, remote: str, refspec: str, *options: str) -> GitOutput:
        return self.attempt("push", *options, remote, refspec)

    def current_branch(self) -> str:
        """Return the checked-out branch's name, which is empty on a detached HEAD."""
        return self.run("branch", "--show-current")

    def switch_to_new(self, branch: str) -> None:
        self.run("switch", "--quiet", "--create", branch)

    def switch_to_new_at(self, branch: str, start: str) -> bool:
        """Take the uncommitted edits to a new branch at `start`. Return False, with nothing done, if they clash."""
        return not self.attempt(
            "switch", "--quiet", "--no-track", "--no-overwrite-ignore", "--create", branch, start
        ).status

    def has_changes(self, path: str) -> bool:
        return bool(self.run("status", "--porcelain", "--", path))

    def commit(self, paths: Iterable[str], message: str) -> None:
        """Commit just these files as they are in the working tree, and leave whatever else is staged."""
        listed = "\0".join(paths).encode()
        self.run("update-index", "--add", "--remove", "-z", "--stdin", stdin=listed + b"\0")
        self.run(
            "commit", "--quiet", f"--message={message}", "--pathspec-from-file=-", "--pathspec-file-nul", stdin=listed
        )

    def fast_forward(self, commit: str) -> GitOutput:
        careful = ("--ff-only", "--no-autostash", "--no-overwrite-ignore", "--no-verify-signatures", "--no-squash")
        return self.attempt("merge", "--quiet", *careful, commit)

    def checkout_of(self, ref: str) -> Path | None:
        """Return the working tree that has a branch checked out, if one has."""
        for worktree in self.run("worktree", "list", "--porcelain", "-z").split("\0\0"):
            first, *attributes = worktree.split("\0")
            path = Path(first.removeprefix("worktree "))
            if f"branch {ref}" in attributes and path.is_dir():
                return path
        return None
