"""The loop as a team runs it: from their own clones, a forge, and CI jobs."""

import pytest

from reconciler.releasing.pull_plan import MARKER
from tests.support.crew import daily, view
from tests.support.forge_sites import on
from tests.support.team import task

pytestmark = pytest.mark.slow


def states(hosted):
    return hosted.switch("dev").json("pending").by_id("objects", "state")


def submit_and_release(hosted, method):
    site, ana = hosted.site, hosted.switch("dev")
    ana.write(daily=daily("total"), top=task("top", "select total from marts.daily"), later=view("later"))
    submitted = ana.json("submit", "-m", "Add totals")["pull_request"]
    checked = hosted.job("check", submitted)
    assert checked.status == 0 and "default/later" in checked.out, checked.text
    hosted.merge(submitted, method)

    number = ana.json("propose", "top", "--name", "totals")["pull_request"]
    head = hosted.pull(number).head
    assert site.requested(number) == ["ben"]
    assert hosted.gate(number).codes() == [("approval", None)]
    assert site.status(head)[0] in ("failure", "failed")
    hosted.approve(number)
    assert hosted.gate(number).ids == ["default/daily", "default/top"]
    (comment,) = site.comments(number)
    assert comment.startswith(f"{MARKER}\n### ✅") and "default/top" in comment
    assert site.status(head)[0] == "success"
    assert site.settings["type"] == "gitlab" or "default/top" in hosted.summary.read_text()

    hosted.merge(number, method)
    site.delete_branch("release/totals")
    results = hosted.apply(status=0)["results"]
    assert {(each["release"], each["publisher"], *each["approvers"]) for each in results} == {("totals", "ana", "ben")}
    assert hosted.live() == {"daily": ["id", "total"], "top": ["total"]}
    assert states(hosted) == {"default/later": "pending"}


@on("github", "gitlab")
def test_a_selective_release_goes_live_on_the_fakes(hosted):
    submit_and_release(hosted, "squash")


@on("gitea")
@pytest.mark.parametrize("method", ["merge", "squash", "rebase"])
def test_a_release_a_hotfix_its_backport_a_rollback_and_a_fix_forward(hosted, method):
    submit_and_release(hosted, method)
    ana = hosted.ana

    def publish(number):
        hosted.approve(number)
        hosted.merge(number, method)
        return hosted.apply(status=0)["results"][0]["release"]

    number = hosted.open("hotfix", daily=daily("total", "tax"))
    hosted.push("hotfix", {"NOTES.md": "Why\n"})
    hotfix = publish(number)
    assert (hotfix, hosted.live()["daily"]) == (f"pr-{number}", ["id", "total", "tax"])
    assert states(hosted)["default/daily"] == "prod-ahead"
    hosted.merge(ana.json("backport")["pull_request"], method)
    assert states(hosted) == {"default/later": "pending"}
    assert (ana.path / "NOTES.md").exists()

    publish(ana.json("rollback", hotfix)["pull_request"])
    assert hosted.live()["daily"] == ["id", "total"]
    hosted.push("dev", daily=daily("total", "vat"))
    assert states(hosted)["default/daily"] == "conflict"
    publish(ana.json("propose", "daily", "--keep", "dev", "daily", "--name", "vat")["pull_request"])
    assert hosted.live()["daily"] == ["id", "total", "vat"]
    assert states(hosted) == {"default/later": "pending"}


@on("gitea")
def test_a_fast_forward_after_update_branch_leaves_each_release_its_own_commits(hosted):
    first, second = hosted.open("first", one=view("one")), hosted.open("second", two=view("two"))
    hosted.push("second", three=view("three"))
    hosted.approve(first)
    hosted.approve(second)
    hosted.merge(first, "fast-forward-only")
    hosted.site.update_branch(second)
    assert hosted.gate(second).status == 0
    hosted.merge(second, "fast-forward-only")
    assert hosted.apply(status=0).by_id("results", "release") == {
        "default/one": f"pr-{first}",
        "default/two": f"pr-{second}",
        "default/three": f"pr-{second}",
    }


@on("gitea")
def test_a_read_only_token_and_a_rerun_leave_the_comment_alone(hosted):
    site, number = hosted.site, hosted.open("fix", daily=daily("old"))
    old = hosted.pull(number).head
    hosted.approve(number)
    said = hosted.job("plan", number, token=site.read_only_token)
    assert (said.status, site.comments(number), site.status(old)) == (0, [], None)
    assert "this token may only read" in said.err and "default/daily" in hosted.summary.read_text()

    hosted.push("fix", daily=daily("newer"))
    hosted.gate(number)
    hosted.job("plan", number, commit=old)
    hosted.merge(number)
    assert "is merged already" in hosted.gate(number).err
    (comment,) = site.comments(number)
    assert "newer" in comment


@on("gitlab", "github")
def test_a_token_that_can_comment_but_set_no_status_is_not_said_to_have_lost_the_plan(hosted):
    site, number = hosted.site, hosted.open("fix", daily=daily("new"))
    said = hosted.job("plan", number, token=site.token("eve"))  # as GitLab's Reporter
    assert (len(site.comments(number)), site.status(hosted.pull(number).head)) == (1, None)
    assert "not on the pull request" not in said.err
    assert ("may not set the plan's commit status" in said.err) == (site.name == "github")
    assert "not on the pull request" in hosted.job("plan", number, token=site.read_only_token).err


@on("github")
def test_check_annotates_the_line(hosted):
    number = hosted.open("broken", base="dev", top=task("top", "select id,\n  absent\nfrom raw.orders"))
    said = hosted.job("check", number, format="text")
    assert said.status == 1
    assert "\n::error file=defs/top.yaml,line=6,title=" in f"\n{said.out}"
