"""The refs that a team shares: the remote's where there is one, else this repository's own."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from reconciler.git.commands import GitFailed, GitOutput, to_text
from reconciler.git.repository import Git
from reconciler.model.diagnostics import CannotRun
from reconciler.model.plans import ReadCommit

HEADS = "refs/heads/"
_LOST_RACE = ("stale info", "failed to update ref", "cannot lock ref", "incorrect old value", "already exists")
_NOT_THERE = ("couldn't find remote ref", "not our ref", "unadvertised object", "no such remote ref")
_LOCK = re.compile(r"(?i)unable to create (?:file |')(.+?(?:\.lock|packed-refs\.new))'?: File exists")
_ABANDONED_AFTER = 10.0  # seconds; git holds the lock of a ref for an instant


class SharedRefs:
    def __init__(self, git: Git) -> None:
        self.git = git

    @cached_property
    def remote(self) -> str | None:
        """The remote that the team shares: `origin`, or the only one."""
        remotes = self.git.run("remote").split()
        if len(remotes) > 1 and "origin" not in remotes:
            raise CannotRun(
                f"cannot tell which remote the team shares: {', '.join(remotes)}",
                "run `git remote rename NAME origin` for the shared one",
            )
        return "origin" if "origin" in remotes else next(iter(remotes), None)

    def local_name(self, ref: str) -> str:
        """Return the ref in which this repository keeps what it last saw of a shared ref."""
        if self.remote and ref.startswith(HEADS):
            return f"refs/remotes/{self.remote}/{ref.removeprefix(HEADS)}"
        return ref

    def last_seen(self, ref: str) -> str | None:
        """Return a shared ref's commit as it was last fetched."""
        return self.git.resolve(self.local_name(ref))

    def refresh(self, *refs: str) -> None:
        """Bring refs, or patterns that end in `*`, up to date. Those gone from the remote go here too."""
        if not self.remote:
            return
        # As a pattern, a ref that does not exist is pruned instead of being an error.
        patterns = [ref.removesuffix("*") + "*" for ref in refs]
        specs = [f"+{pattern}:{self.local_name(pattern)}" for pattern in patterns]
        for _ in range(5):
            output = self._moving_refs(partial(self.git.porcelain.fetch, self.remote, *specs, prune=True))
            if not output.status:
                return
            if "cannot lock ref" not in output.stderr and "unable to update local ref" not in output.stderr:
                break  # anything but another process fetching into this clone
        raise self._unreachable("fetch from", output.stderr)

    def current(self, ref: str) -> str | None:
        """Fetch a shared ref, and return its commit."""
        self.refresh(ref)
        return self.last_seen(ref)

    def obtain(self, commit: str, *refs: str) -> bool:
        """Whether a commit is here, after asking the remote for `refs` and then for the commit itself.

        False is the remote's answer, and never a failure to ask it.
        """
        for wanted in (*refs, commit):
            if self.remote and not self.git.resolve(commit):
                output = self._moving_refs(partial(self.git.porcelain.fetch, self.remote, wanted))
                if output.status and not any(reason in output.stderr for reason in _NOT_THERE):
                    raise self._unreachable("fetch from", output.stderr)
        return self.git.resolve(commit) is not None

    def swap(self, ref: str, old: str | None, new: str | None) -> bool:
        """Move a ref only if it is still at `old`. None is a ref that does not exist. False: someone else moved it."""
        if not self.remote:
            return self._swap_here(ref, old, new)
        lease = f"--force-with-lease={ref}:{old or ''}"
        output = self.git.porcelain.push(self.remote, f"{new or ''}:{ref}", "--porcelain", "--no-verify", lease)
        said = f"{to_text(output.stdout)}\n{output.stderr}"
        if output.status:
            with suppress(GitFailed):  # the push's own error says more
                if (current := self.current(ref)) == new:
                    return True  # only the reply was lost
                if current != old and any(reason in said for reason in _LOST_RACE):
                    return False
            rejected = [line.split("\t")[-1] for line in said.splitlines() if line.startswith("!")]
            raise self._unreachable(f"push {ref} to", " ".join([*rejected, output.stderr]))
        self._update_ref(*([self.local_name(ref), new] if new else ["-d", self.local_name(ref)]))
        return True

    def _swap_here(self, ref: str, old: str | None, new: str | None) -> bool:
        arguments = [ref, new, old or ""] if new else ["-d", ref, old or ""]
        output = self._update_ref(*arguments)
        current = self.git.resolve(ref) if output.status else new
        if current == old != new:
            raise GitFailed(f"cannot write {ref}: {output.stderr}")
        return current == new

    def _update_ref(self, *arguments: str) -> GitOutput:
        return self._moving_refs(partial(self.git.attempt, "update-ref", *arguments))

    def _moving_refs(self, command: Callable[[], GitOutput]) -> GitOutput:
        """Run a command that moves refs, and clear away the lock files that a killed git has left."""
        for _ in range(5):
            output = command()
            named = ((self.git.directory / name).resolve() for name in _LOCK.findall(output.stderr))
            locks = [lock for lock in named if lock.is_relative_to(self.git.common_directory.resolve())]
            if not locks:
                break
            for lock in locks:
                _outwait(lock)
        return output

    def _unreachable(self, action: str, said: str) -> GitFailed:
        return GitFailed(
            f"cannot {action} {self.remote}: {said}",
            "check the network, git's credentials and the branch protections, then run the command again",
        )


def _outwait(lock: Path) -> None:
    """Wait until a lock file's holder lets go of it, and remove it if that holder is plainly dead."""
    with suppress(FileNotFoundError):
        made = lock.stat().st_mtime
        deadline = min(made, time.time()) + _ABANDONED_AFTER
        while lock.stat().st_mtime == made:
            if time.time() > deadline:
                lock.unlink()
            time.sleep(0.05)


class NoBranch(CannotRun):
    """Dev or prod is missing, under the name that the settings give it."""


def find_branch(refs: SharedRefs, name: str, role: str) -> ReadCommit | None:
    """Return the local branch, or its remote-tracking one if the local one is absent or behind."""
    git = refs.git
    local, shared = git.resolve(HEADS + name), refs.last_seen(HEADS + name)
    if not (local or shared) and refs.remote and git.attempt("check-ref-format", HEADS + name).status == 0:
        shared = refs.current(HEADS + name)  # a single-branch clone
    if shared and shared != local and (not local or git.is_ancestor(local, shared)):
        return ReadCommit(role, f"{refs.remote}/{name}", shared)
    return ReadCommit(role, name, local) if local else None


def branch(refs: SharedRefs, name: str, role: str) -> ReadCommit:
    if found := find_branch(refs, name, role):
        return found
    raise _no_branch(refs, name, role)


def shared_branch(refs: SharedRefs, name: str, role: str) -> ReadCommit:
    """Return the branch as the remote has it now, whatever this clone has not pushed."""
    if commit := refs.current(HEADS + name):
        return ReadCommit(role, f"{refs.remote}/{name}" if refs.remote else name, commit)
    raise _no_branch(refs, name, role)


def revision(refs: SharedRefs, name: str, role: str) -> ReadCommit:
    """Resolve a branch as `find_branch` does, or anything else that names a commit."""
    commit = refs.git.resolve(name)
    if commit and not refs.git.resolve(HEADS + name):
        return ReadCommit(role, name, commit)
    if found := find_branch(refs, name, role):
        return found
    raise CannotRun(f"there is no branch or commit {name!r}", "check the name with `git branch --all`, or `git fetch`")


def push_if_ahead(refs: SharedRefs, name: str) -> None:
    local, shared = refs.git.resolve(HEADS + name), refs.current(HEADS + name)
    if not (local or shared):
        raise CannotRun(f"there is no branch {name!r}", "check the name with `git branch --all`")
    if local and local != shared and (shared is None or refs.git.is_ancestor(shared, local)):
        refs.swap(HEADS + name, shared, local)


def complete_history(refs: SharedRefs) -> None:
    """Fetch the rest of a shallow clone's history."""
    git = refs.git
    if git.run("rev-parse", "--is-shallow-repository") == "true":
        output = git.porcelain.unshallow(refs.remote or "origin")
        if output.status or git.run("rev-parse", "--is-shallow-repository") == "true":
            raise CannotRun(
                f"this clone is shallow, and its history could not be fetched: {output.stderr}",
                "run `git fetch --unshallow`; in CI, check out with `fetch-depth: 0` (GitLab: `GIT_DEPTH: 0`)",
            )


def _no_branch(refs: SharedRefs, name: str, role: str) -> NoBranch:
    if refs.remote and refs.git.resolve(HEADS + name):
        return NoBranch(f"{refs.remote} has no branch {name!r}", f"run `git push {refs.remote} {name}`")
    if refs.git.resolve("HEAD") is None:
        return NoBranch(
            f"there is no branch {name!r}, as nothing is committed yet",
            "make the first commit and the branches; `reconcile init` prints the commands, and overwrites nothing",
        )
    return NoBranch(
        f"there is no branch {name!r}",
        f"create it with `git branch {name}`, or name your {role} branch under `branches` in reconcile.yaml",
    )
