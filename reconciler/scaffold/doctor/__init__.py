"""`reconcile doctor`: checks that this machine and its token can publish. It fetches, and changes nothing."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from reconciler.approval.settings import approved_settings
from reconciler.git.refs import HEADS
from reconciler.index.workspace import Workspace
from reconciler.ledger import ledger
from reconciler.model.diagnostics import CannotRun, Diagnosis, diagnosis
from reconciler.scaffold.doctor.connections import check_connections
from reconciler.scaffold.doctor.forge import check_forge

_OLDEST_GIT = (2, 38)  # for `git merge-tree --write-tree`


def check_git(workspace: Workspace) -> Iterator[Diagnosis]:
    version = workspace.git.run("version")
    is_new_enough = tuple(map(int, re.findall(r"\d+", version)[:2])) >= _OLDEST_GIT
    fix = "install git {}.{} or later".format(*_OLDEST_GIT)
    yield diagnosis("git", is_new_enough, f"{version} is new enough", f"{version} is too old", fix)


def check_remote(workspace: Workspace) -> Iterator[Diagnosis]:
    refs = workspace.refs
    where = refs.remote or "this repository"
    for name in approved_settings(workspace, fetch=True)["branches"].values():
        fix = f"run `git push {where} {name}`" if refs.remote else f"run `git branch {name}`"
        exists = bool(refs.current(HEADS + name))
        yield diagnosis(f"branch {name}", exists, f"it exists in {where}", f"it does not exist in {where}", fix)
    if refs.current(f"{HEADS}reconcile"):
        problem = "git cannot create reconcile/ledger beside a branch named reconcile"
        yield Diagnosis("branch reconcile", "failed", problem, "rename or delete that branch")
    if refs.remote and workspace.git.resolve("HEAD"):
        # A dry run logs in as a push does. The forge applies its branch protections only to a real one.
        output = workspace.git.porcelain.push(where, f"HEAD:{HEADS}reconcile-doctor", "--dry-run", "--no-verify")
        problem = f"git cannot push to {where}: {output.stderr}"
        fix = "give git the credentials of an account that has write access"
        yield diagnosis("remote", not output.status, f"{where} accepts git's credentials for a push", problem, fix)
    if not refs.last_seen(ledger.REF):
        message = "there is no ledger yet, and apply needs one"
        yield Diagnosis(
            "ledger", "unknown", message, "once the other checks pass, run `reconcile apply --bootstrap COMMIT`"
        )


def diagnose(workspace: Workspace, *, of_worktree: bool) -> list[Diagnosis]:
    """Run all checks. A group of checks that cannot go on is one failure, and the other groups still run."""
    groups: dict[str, Callable[[Workspace], Iterator[Diagnosis]]] = {
        "git": check_git,
        "remote": check_remote,
        "token": check_forge,
        "connections": partial(check_connections, of_worktree=of_worktree),
    }
    found: list[Diagnosis] = []
    for subject, check in groups.items():
        try:
            found.extend(check(workspace))
        except CannotRun as error:
            found.append(Diagnosis(subject, "failed", error.message, error.fix))
    return found
