"""GitHub's merge queue: the required status on its commits, and apply after it has moved prod."""

import json

import pytest

from tests.support.crew import daily, view
from tests.support.forge_sites import on
from tests.support.team import Team, task

pytestmark = [pytest.mark.slow, on("github")]


def queue_job(hosted, commit, *command, base="prod"):
    """Runs a command as the job of a `merge_group` event."""
    clone = hosted.site.clone("bot")
    clone.git("checkout", "-q", "--detach", commit)
    event = clone.path.with_suffix(".json")
    event.write_text(json.dumps({"merge_group": {"head_sha": commit, "base_ref": f"refs/heads/{base}"}}))
    env = {"GITHUB_ACTIONS": "true", "GITHUB_EVENT_PATH": str(event), "RECONCILE_TOKEN": hosted.site.actions_token}
    return Team(clone.path, env).json(*command or ("plan", "--comment", "--require-approval"), status=None)


def two_in_the_queue(hosted, method, approved):
    first, second = hosted.open("first", one=view("one")), hosted.open("second", two=view("two"))
    hosted.push("second", three=view("three"))
    for number in approved:
        hosted.approve(number)
    ahead = hosted.site.enqueue(first, method)
    return {first: ahead, second: hosted.site.enqueue(second, method, after=ahead)}


@pytest.mark.parametrize("method", ["merge", "squash", "rebase"])
def test_two_releases_that_merge_in_one_push_each_keep_their_review(hosted, method):
    entries = two_in_the_queue(hosted, method, approved=[1, 2])
    plan = queue_job(hosted, entries[2])
    assert (plan.status, sorted(plan.ids)) == (0, ["default/three", "default/two"]), plan.text
    assert (hosted.site.status(entries[2])[0], hosted.site.comments(2)) == ("success", [])

    hosted.site.merge_from_queue(entries, late_reads=2)  # apply starts before GitHub shows them as merged
    releases = hosted.apply(status=0).by_id("results", "release")
    assert releases == {"default/one": "pr-1", "default/two": "pr-2", "default/three": "pr-2"}


def test_an_approval_does_not_cover_the_pull_request_that_is_queued_ahead(hosted):
    entries = two_in_the_queue(hosted, "squash", approved=[2])
    plan = queue_job(hosted, entries[2])
    assert [each["message"].partition(":")[0] for each in plan["findings"]] == ["pull request 1 is not approved"]
    assert (plan.status, hosted.site.status(entries[2])[0]) == (1, "failure")

    hosted.site.merge_from_queue(entries)
    statuses = hosted.apply(status=1).statuses
    assert statuses == {"default/one": "unapproved", "default/two": "published", "default/three": "published"}


def test_a_queued_commit_must_hold_what_was_approved_and_continue_from_prod(hosted):
    site, number = hosted.site, hosted.open("fix", daily=daily("reviewed"))
    hosted.approve(number)
    site.enqueue(number, "merge")
    branch = site.git("branch", "--list", "gh-readonly-queue/*")
    edited = hosted.push(branch, daily=daily("other"))
    assert "the definitions were edited after it" in queue_job(hosted, edited).out

    assert "is not waiting in the merge queue" in queue_job(hosted, site.tip("fix")).err
    hosted.push("prod", {"README.md": "Moved on\n"})
    assert "prod has moved since" in queue_job(hosted, edited).err


@pytest.mark.parametrize(("base", "command"), [("prod", ()), ("dev", ("check",))])
def test_pull_requests_that_break_only_together_are_stopped(hosted, base, command):
    first = hosted.open("first", base=base, top=task("top", "select id from marts.daily"))
    second = hosted.open("second", base=base, daily=task("daily", "select 1 as one"))
    hosted.approve(first)
    hosted.approve(second)
    ahead = hosted.site.enqueue(first, "merge")
    assert queue_job(hosted, ahead, *command, base=base).status == 0
    both = queue_job(hosted, hosted.site.enqueue(second, "merge", after=ahead), *command, base=base)
    assert both.status == 1 and [id for _, id in both.codes()] == ["default/top"], both.text
