import json
from pathlib import Path

import pytest

from reconciler.forges.ci import CiJob, ci_job
from reconciler.model.diagnostics import CannotRun

PULL = {
    "number": 7,
    "title": "Größer",
    "user": {"login": "Ana"},
    "head": {"ref": "work", "sha": "head"},
    "base": {"ref": "prod", "sha": "base"},
}
REQUEST = {
    "GITLAB_CI": "true",
    "CI_MERGE_REQUEST_IID": "7",
    "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "prod",
    "CI_MERGE_REQUEST_TITLE": "Title",
    "GITLAB_USER_LOGIN": "whoever-pressed-retry",
}


def actions(tmp_path, event):
    (tmp_path / "event.json").write_text(json.dumps(event))
    return {"GITHUB_ACTIONS": "true", "GITHUB_EVENT_PATH": str(tmp_path / "event.json"), "GITHUB_SHA": "checkout"}


@pytest.mark.parametrize("event", [{"pull_request": PULL}, {"pull_request": PULL, "review": {"user": {"login": "b"}}}])
@pytest.mark.parametrize(("system", "more"), [("github", {}), ("gitea", {"GITEA_ACTIONS": "true"})])
def test_a_pull_request_or_review_event_gives_the_real_head(tmp_path, event, system, more):
    job = ci_job(actions(tmp_path, event) | more | {"GITHUB_STEP_SUMMARY": "summary.md"})
    assert job == CiJob(system, 7, "head", "prod", "Größer", "ana", Path("summary.md"))


def test_a_push_has_a_head_and_no_pull_request(tmp_path):
    assert ci_job(actions(tmp_path, {"ref": "refs/heads/prod"})) == CiJob("github", head="checkout")
    assert ci_job({"GITLAB_CI": "true", "CI_COMMIT_SHA": "checkout"}) == CiJob("gitlab", head="checkout")


@pytest.mark.parametrize(("checkout", "source"), [("head", ""), ("test-merge", "head")])
def test_a_merge_request_pipeline_gives_the_real_head(checkout, source):
    job = ci_job(REQUEST | {"CI_COMMIT_SHA": checkout, "CI_MERGE_REQUEST_SOURCE_BRANCH_SHA": source})
    assert job == CiJob("gitlab", 7, "head", "prod", "Title")


def test_other_systems_are_told_from_a_laptop():
    assert [ci_job(environ) for environ in ({}, {"CI": "false"}, {"CI": "true"})] == [None, None, CiJob("other")]


def test_an_unreadable_event_is_not_taken_for_a_push(tmp_path):
    with pytest.raises(CannotRun, match="cannot read the job's event"):
        ci_job({"GITHUB_ACTIONS": "true", "GITHUB_EVENT_PATH": str(tmp_path / "absent.json")})
