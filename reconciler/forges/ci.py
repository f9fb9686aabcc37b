"""The CI job that this process runs in, and GitHub's merge queue. Neither ever decides which forge is asked."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from reconciler.git.refs import HEADS, SharedRefs
from reconciler.model.diagnostics import CannotRun


class CiJob(Struct, frozen=True):
    system: Literal["github", "gitlab", "gitea", "other"]
    pull_request: int | None = None
    head: str | None = None  # the real head commit, never a test merge
    base: str | None = None  # the branch that the pull request goes into
    title: str | None = None
    author: str | None = None  # of the pull request, in lower case
    summary_file: Path | None = None
    in_merge_queue: bool = False  # then `head` is the commit that the queue would move `base` to


class _User(Struct):
    login: str


class _Side(Struct):
    ref: str
    sha: str


class _Pull(Struct):
    number: int
    head: _Side
    base: _Side
    title: str | None = None
    user: _User | None = None


class _MergeGroup(Struct):
    head_sha: str
    base_ref: str


class _Event(Struct):
    pull_request: _Pull | None = None
    merge_group: _MergeGroup | None = None


def ci_job(environ: Mapping[str, str]) -> CiJob | None:
    def on(*variables: str) -> bool:
        return any(environ.get(variable, "").lower() not in ("", "0", "false") for variable in variables)

    if on("GITEA_ACTIONS", "FORGEJO_ACTIONS"):  # first, as their runners set GitHub's variables too
        return _actions_job("gitea", environ)
    if on("GITHUB_ACTIONS"):
        return _actions_job("github", environ)
    if on("GITLAB_CI"):
        return _gitlab_job(environ)
    return CiJob("other") if on("CI", "JENKINS_URL", "TF_BUILD", "TEAMCITY_VERSION") else None


def _actions_job(system: Literal["github", "gitea"], environ: Mapping[str, str]) -> CiJob:
    summary = Path(path) if (path := environ.get("GITHUB_STEP_SUMMARY")) else None
    event = _read_event(path) if (path := environ.get("GITHUB_EVENT_PATH")) else _Event()
    if group := event.merge_group:
        base = group.base_ref.removeprefix("refs/heads/")
        return CiJob(system, head=group.head_sha, base=base, summary_file=summary, in_merge_queue=True)
    if (pull := event.pull_request) is None:
        return CiJob(system, head=environ.get("GITHUB_SHA") or None, summary_file=summary)
    author = pull.user.login.lower() if pull.user else None
    return CiJob(system, pull.number, pull.head.sha, pull.base.ref, pull.title, author, summary)


def _read_event(path: str) -> _Event:
    try:
        return msgspec.json.decode(Path(path).read_bytes(), type=_Event)
    except (OSError, msgspec.DecodeError) as error:
        raise CannotRun(
            f"cannot read the job's event from {path}: {error}",
            "in a container, mount the file that GITHUB_EVENT_PATH names",
        ) from None


def _gitlab_job(environ: Mapping[str, str]) -> CiJob:
    """Read a GitLab job. It names who started the pipeline, who need not be the author, so `author` stays unknown."""
    number = environ.get("CI_MERGE_REQUEST_IID", "")
    return CiJob(
        "gitlab",
        pull_request=int(number) if number.isdecimal() else None,
        head=environ.get("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA") or environ.get("CI_COMMIT_SHA") or None,
        base=environ.get("CI_MERGE_REQUEST_TARGET_BRANCH_NAME") or None,
        title=environ.get("CI_MERGE_REQUEST_TITLE") or None,
    )


def queued_commits(refs: SharedRefs, base: str) -> dict[str, int]:
    """Map each commit that the queue may move `base` to, to the number of the last pull request in it."""
    folder = f"{HEADS}gh-readonly-queue/{base}/"
    refs.refresh(f"{folder}*")
    listed = refs.git.run("for-each-ref", "--format=%(objectname) %(refname)", refs.local_name(folder))
    entries = re.findall(rf"^(\w+) {re.escape(refs.local_name(folder))}pr-(\d+)-[0-9a-f]+$", listed, re.MULTILINE)
    return {commit: int(number) for commit, number in entries}
