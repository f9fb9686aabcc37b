"""Reads a repository's branch protections, as far as each forge shows them to a token that is no administrator's."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import Protocol, TypeVar, runtime_checkable
from urllib.parse import quote

from msgspec import Struct, field

from reconciler.forges.api import Api, RequestDeclined

T = TypeVar("T")


class Protection(Struct, frozen=True):
    """The rules of one branch. None stands for what the forge does not say."""

    writers_may_push: bool | None = None  # everyone with write access, without a pull request
    token_may_push: bool | None = None
    required_checks: tuple[str, ...] | None = None  # names or glob patterns
    requires_signatures: bool | None = None
    shows_secrets_to_writers: bool = False  # on GitLab: it is protected, and Developers may push or merge

    def requires(self, *checks: str) -> bool | None:
        """Whether any of these checks must pass before a merge."""
        if self.required_checks is None:
            return None
        return any(fnmatchcase(check, pattern) for check in checks for pattern in self.required_checks)


class Protections(Struct, frozen=True):
    default_branch: str
    branches: dict[str, Protection]


@runtime_checkable
class ShowsProtections(Protocol):
    def protections(self, branches: Sequence[str]) -> Protections: ...


class _Permissions(Struct):
    push: bool = True


class _Repository(Struct):
    default_branch: str | None = None
    permissions: _Permissions | None = None  # GitHub's
    only_allow_merge_if_pipeline_succeeds: bool | None = None  # GitLab's


class _GiteaBranch(Struct):
    protected: bool
    user_can_push: bool
    enable_status_check: bool
    status_check_contexts: list[str] | None


def of_gitea(api: Api, repo: str, branches: Sequence[str]) -> Protections:
    def protection(name: str) -> Protection:
        branch = _if_there(lambda: api.get(f"{repo}/branches/{quote(name)}", _GiteaBranch))
        if branch is None:
            return Protection()
        checks = (branch.status_check_contexts or []) if branch.enable_status_check else []
        # Gitea does not say whether a token that may push to a protected branch is the only one.
        writers_may_push = not branch.protected or (None if branch.user_can_push else False)
        return Protection(writers_may_push, branch.user_can_push, tuple(checks))

    return Protections(api.get(repo, _Repository).default_branch or "", {name: protection(name) for name in branches})


class _GitLabBranch(Struct):
    protected: bool
    can_push: bool
    developers_can_push: bool
    developers_can_merge: bool


def of_gitlab(api: Api, project: str, branches: Sequence[str]) -> Protections:
    settings = api.get(project, _Repository)
    needs_pipeline = settings.only_allow_merge_if_pipeline_succeeds
    checks = None if needs_pipeline is None else ("*",) if needs_pipeline else ()

    def protection(name: str) -> Protection:
        branch = _if_there(lambda: api.get(f"{project}/repository/branches/{quote(name, safe='')}", _GitLabBranch))
        if branch is None:
            return Protection()
        is_open = branch.protected and (branch.developers_can_push or branch.developers_can_merge)
        return Protection(not branch.protected or branch.developers_can_push, branch.can_push, checks, None, is_open)

    return Protections(settings.default_branch or "", {name: protection(name) for name in branches})


class _RequiredCheck(Struct):
    context: str


class _RuleParameters(Struct):
    required_status_checks: list[_RequiredCheck] = []


class _Rule(Struct):
    type: str
    ruleset_id: int = 0
    parameters: _RuleParameters = field(default_factory=_RuleParameters)


class _Ruleset(Struct):
    current_user_can_bypass: str = "never"


class _ClassicChecks(Struct):
    contexts: list[str] = []


class _ClassicProtection(Struct):
    enabled: bool = False
    required_status_checks: _ClassicChecks = field(default_factory=_ClassicChecks)


class _GitHubBranch(Struct):
    protection: _ClassicProtection = field(default_factory=_ClassicProtection)


def of_github(api: Api, repo: str, branches: Sequence[str]) -> Protections:
    settings = api.get(repo, _Repository)
    may_write = (settings.permissions or _Permissions()).push

    @cache
    def may_bypass(ruleset: int) -> bool:
        return api.get(f"{repo}/rulesets/{ruleset}", _Ruleset).current_user_can_bypass in ("always", "exempt")

    def protection(name: str) -> Protection:
        # A private repository on a free plan has no rulesets, and GitHub then refuses to list them.
        rules = _if_there(lambda: api.linked(f"{repo}/rules/branches/{quote(name)}", _Rule), (403, 404)) or []
        branch = _if_there(lambda: api.get(f"{repo}/branches/{quote(name)}", _GitHubBranch))
        classic = (branch or _GitHubBranch()).protection  # whose rules, but for its checks, only administrators see
        blocking = {rule.ruleset_id for rule in rules if rule.type in ("pull_request", "update")}
        unblocked = None if classic.enabled else True
        checks = [check.context for rule in rules for check in rule.parameters.required_status_checks]
        return Protection(
            False if blocking else unblocked,
            may_write and all(map(may_bypass, blocking)) and unblocked,
            (*checks, *classic.required_status_checks.contexts),
            any(rule.type == "required_signatures" and not may_bypass(rule.ruleset_id) for rule in rules),
        )

    return Protections(settings.default_branch or "", {name: protection(name) for name in branches})


def _if_there(ask: Callable[[], T], absent: Sequence[int] = (404,)) -> T | None:
    try:
        return ask()
    except RequestDeclined as error:
        if error.status in absent:
            return None
        raise
