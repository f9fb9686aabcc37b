"""Resolves branch names to commits, and fetches the history that an answer needs."""

from reconciler.git.refs import HEADS, SharedRefs
from reconciler.model.errors import CannotRun
from reconciler.model.plans import ReadCommit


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
