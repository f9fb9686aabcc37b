"""Checks the token, and compares the branch protections with those that docs/ci.md asks for."""

from collections.abc import Iterator, Mapping
from typing import Any

from reconciler.approval.settings import approved_settings
from reconciler.forges import open_forge
from reconciler.forges.hosted import STATUS_CONTEXT
from reconciler.forges.protections import Protection, Protections, ShowsProtections
from reconciler.forges.protocol import Forge
from reconciler.git.refs import HEADS
from reconciler.index.workspace import Workspace
from reconciler.ledger import lease, ledger
from reconciler.model.diagnostics import Diagnosis, diagnosis

_STATE_BRANCHES = [ref.removeprefix(HEADS) for ref in (ledger.REF, lease.REF)]
_GITHUB_CHECKS = ("check", "check / check")  # of the workflow that `init` writes, and of the reusable one
_GITEA_CHECK = "reconcile / check (pull_request)"
_PIPELINES = "turn on 'Pipelines must succeed' in the project's merge request settings"


def check_forge(workspace: Workspace) -> Iterator[Diagnosis]:
    settings = approved_settings(workspace, fetch=False)
    type, branches = settings["forge"]["type"], settings["branches"]
    if type == "local":
        message = "the local forge has no tokens or protections, and trusts git's user.email"
        yield Diagnosis("forge", "unknown", message, "for a team, set `forge` in reconcile.yaml")
        return
    forge = open_forge(settings["forge"], workspace.refs)
    yield from _check_token(forge, settings)
    if not isinstance(forge, ShowsProtections):
        yield Diagnosis(
            "forge", "unknown", f"{type} does not show its branch protections", "compare them with docs/ci.md"
        )
        return
    protections = forge.protections([*branches.values(), *_STATE_BRANCHES])
    yield _check_default_branch(type, protections, branches["prod"])
    yield from _check_prod(type, branches["prod"], protections.branches[branches["prod"]])
    yield from _check_dev(type, branches["dev"], protections.branches[branches["dev"]])
    for name in _STATE_BRANCHES:
        yield from _check_state_branch(name, protections.branches[name], workspace.git.porcelain.signs_commits)
    for name, protection in protections.branches.items():
        if protection.shows_secrets_to_writers:
            problem = "Developers may push or merge into this protected branch, and so read the protected variables"
            yield Diagnosis(
                f"branch {name}", "failed", problem, "allow only Maintainers to merge, and no Developer to push"
            )


def _check_token(forge: Forge, settings: Mapping[str, Any]) -> Iterator[Diagnosis]:
    """Check that the token can read. A read that the forge refuses raises, with the forge's reason."""
    for pull in forge.pulls(only_open=True)[:1]:
        forge.verdicts(pull)
    yield Diagnosis("token", "passed", "it can read pull requests")
    if login := forge.whoami():
        is_admin = login in map(str.lower, settings["admins"])
        problem = f"it belongs to the admin {login}, so whoever reads it in CI can approve releases"
        fix = "give the apply job the token of a bot account, and run doctor with that one"
        yield diagnosis("token", not is_admin, f"it belongs to {login}, who is no admin", problem, fix)


def _check_default_branch(type: str, protections: Protections, prod: str) -> Diagnosis:
    """Check that prod is the default branch. GitHub runs `pull_request_target` from that, and GitLab protects it."""
    name = protections.default_branch
    is_safe = name == prod if type in ("github", "gitlab") else name not in _STATE_BRANCHES
    message, fix = f"the default branch is {name or 'not set'}", f"make {prod} the default branch"
    return diagnosis("repository", is_safe, message, message, fix)


def _check_prod(type: str, name: str, protection: Protection) -> Iterator[Diagnosis]:
    subject = f"branch {name}"
    takes_pushes = protection.token_may_push or protection.writers_may_push
    fix = f"protect {name}, and let nobody push to it"
    yield diagnosis(subject, _negated(takes_pushes), "it takes only pull requests", "it takes direct pushes", fix)
    fix = _PIPELINES if type == "gitlab" else f"require the status {STATUS_CONTEXT} on {name}"
    problem = "a pull request can be merged although its plan is blocked"
    yield diagnosis(subject, protection.requires(STATUS_CONTEXT), "a merge needs a passing plan", problem, fix)


def _check_dev(type: str, name: str, protection: Protection) -> Iterator[Diagnosis]:
    checks = _GITHUB_CHECKS if type == "github" else (_GITEA_CHECK,)
    fix = _PIPELINES if type == "gitlab" else f"require the check `{checks[0]}` on {name}"
    problem = "a pull request can be merged although `reconcile check` fails"
    yield diagnosis(f"branch {name}", protection.requires(*checks), "a merge needs a passing check", problem, fix)


def _check_state_branch(name: str, protection: Protection, signs_commits: bool) -> Iterator[Diagnosis]:
    subject, fix = f"branch {name}", "protect reconcile/*, and let only the apply account push there"
    yield diagnosis(
        subject, protection.token_may_push, "this token may push to it", "this token may not push to it", fix
    )
    problem = "every writer may push to it, and so can forge what apply trusts"
    yield diagnosis(subject, _negated(protection.writers_may_push), "other writers are kept out", problem, fix)
    if protection.requires_signatures and not signs_commits:
        problem = "it takes only signed commits, and git does not sign here"
        yield Diagnosis(subject, "failed", problem, "set commit.gpgsign and user.signingkey where apply runs")


def _negated(fact: bool | None) -> bool | None:
    return None if fact is None else not fact
