"""The git commands that a person would type, run through GitPython: fetch, push, the working tree, config, signing.

GitPython is imported on first use, since a plan of a clone that is up to date needs none of this.
"""

from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryFile

from reconciler.git.commands import GitCommands, GitOutput, git_environment, git_is_missing, to_text

_FETCH = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-gc")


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
