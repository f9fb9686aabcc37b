"""`reconcile doctor`: checks that this machine and its token can publish. It fetches, and changes nothing."""

from collections.abc import Callable, Iterator
from functools import partial

from reconciler.index.workspace import Workspace
from reconciler.model.errors import CannotRun
from reconciler.model.findings import Diagnosis
from reconciler.scaffold.doctor.connections import check_connections
from reconciler.scaffold.doctor.forge import check_forge
from reconciler.scaffold.doctor.repository import check_git, check_remote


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
