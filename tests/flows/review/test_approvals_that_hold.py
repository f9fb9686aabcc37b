"""What people do in good faith is not refused."""

import pytest

from tests.support.crew import ORDERS, Crew, daily, project, view
from tests.support.forge_sites import on
from tests.support.team import ANA, CARLA, EVE, STARTING_FILES, Team

pytestmark = pytest.mark.slow


def test_a_rebase_and_a_reformat_keep_an_approval(crew):
    number = crew.open("fix", daily=daily("new"))
    crew.approve(number)
    crew.push("prod", {"README.md": "Moved on\n"})
    with crew.ana.on("fix"):
        crew.ana.git("rebase", "prod")
    crew.push("fix", by="ben", daily=None, moved="# Tidied by its approver\n" + daily("new").replace('"', ""))
    assert crew.goes_live(number, "rebase").status == 0


@pytest.mark.parametrize("method", ["merge", "squash", "rebase"])
def test_two_releases_in_flight_each_keep_their_approval(crew, method):
    first, second = crew.open("first", one=view("one")), crew.open("second", two=view("two"))
    crew.push("second", three=view("three"))
    crew.push("first", daily=daily("new"))
    for number in (first, second):
        crew.approve(number)
    for number in (second, first):
        assert crew.gate(number).status == 0
        crew.merge(number, method)
    assert crew.apply(status=0).by_id("results", "release") == {
        "default/one": "pr-1",
        "default/daily": "pr-1",
        "default/two": "pr-2",
        "default/three": "pr-2",
    }


@on("gitea")
@pytest.mark.parametrize("rebase", [False, True])
def test_update_branch_a_second_page_of_reviews_and_a_deleted_branch(hosted, rebase):
    site, number = hosted.site, hosted.open("release/late", daily=daily("new"))
    for _ in range(6):
        site.call("carla", "POST", f"/pulls/{number}/reviews", {"event": "COMMENT", "body": "A thought"})
    hosted.approve(number)
    hosted.push("prod", {"README.md": "Moved on\n"})
    site.update_branch(number, rebase=rebase)
    assert hosted.gate(number).status == 0
    hosted.merge(number, "squash")
    site.delete_branch("release/late")
    assert hosted.apply(status=0).by_id("results", "release") == {"default/daily": "late"}


@on("gitea")
def test_dev_with_its_merge_commits_can_be_fast_forwarded_into_prod(hosted):
    for name in ("one", "two"):
        hosted.merge(hosted.open(name, by="ben", base="dev", **{name: view(name)}))
    number = hosted.ana.json("pr", "open", "dev")["pull_request"]
    hosted.approve(number)
    assert hosted.goes_live(number, "fast-forward-only").status == 0


def test_authorship_on_dev_does_not_disqualify_even_once_dev_is_reset(crew):
    crew.push("dev", by="ben", one=view("one"))
    number = crew.ana.json("propose", "--name", "cut")["pull_request"]
    crew.approve(number)
    crew.goes_live(number)

    crew.push("dev", by="ben", two=view("two"))
    crew.ana.git("branch", "snapshot", "dev")
    number = crew.ana.json("pr", "open", "snapshot")["pull_request"]
    crew.approve(number)
    crew.goes_live(number)

    crew.push("dev", by="ben", three=view("three"))
    number = crew.ana.json("pr", "open", "dev")["pull_request"]
    crew.approve(number)
    crew.merge(number, "squash")
    crew.ana.git("reset", "-q", "--hard", "prod")
    assert crew.apply(status=0).statuses == {"default/three": "published"}


def test_one_person_needs_no_review_and_a_pull_request_only_for_publishers(start):
    alone = {"reconcile.yaml": STARTING_FILES["reconcile.yaml"] + "approval: none\n"}
    crew = Crew(start(alone, orders=ORDERS, sales=project("sales", publishers=[ANA])))
    crew.push("prod", daily=daily())
    assert crew.apply(status=0).statuses == {"default/daily": "published"}
    crew.goes_live(crew.open("mine", one=view("one", project="sales")))

    crew.push("prod", by="carla", two=view("two", project="sales"))
    crew.publishes_nothing("without a pull request")
    number = crew.by("eve").json("propose", "--adopt")["pull_request"]
    assert f"only {ANA} may publish in project sales" in crew.gate(number).out
    crew.approve(number, "ana")
    assert crew.goes_live(number).status == 0

    crew.push("prod", three=view("three", project="sales"))
    crew.publishes_nothing("without a pull request")
    assert f"{ANA}'s approval does not count: they wrote" in crew.gate(crew.adopt("ana", by="eve")).out


def test_a_group_approves_and_publishers_get_a_request_for_what_was_left_out(crew):
    sales = project("sales", admins=["group:data"], publishers=[CARLA])
    crew.ana.publish(crew.settings(groups={"data": [EVE]}), sales=sales)
    crew.push("dev", mine=view("mine"), theirs=view("theirs", project="sales"))
    proposed = crew.ana.json("propose", "--name", "both")
    assert (proposed.ids, list(proposed.by_id("left_out", "why"))) == (["default/mine"], ["sales/theirs"])
    request = proposed["request"]
    assert (request["branch"], request["approvals"]) == ("release/both-request", [{"for": "sales", "any_of": [EVE]}])
    assert CARLA in crew.ana.git("show", f"refs/reconcile/forge:pulls/{request['pull_request']}.json")

    crew.approve(request["pull_request"], "eve")
    assert f"only {CARLA} may publish in project sales" in crew.gate(request["pull_request"]).out
    crew.approve(request["pull_request"], "carla")
    assert crew.goes_live(request["pull_request"]).statuses == {"sales/theirs": "published"}


def test_the_loop_works_in_a_folder_of_a_monorepo(tmp_path):
    top = Team(tmp_path)
    top.git("init", "-q", "-b", "prod")
    top.become(ANA)
    team = Team(tmp_path / "data team")
    team.write(STARTING_FILES, orders=ORDERS, daily=daily())
    team.run("apply", "--bootstrap", top.commit({"app/k8s.yaml": "kind: Deployment\n"}))
    top.git("switch", "-q", "-c", "dev")
    crew = Crew(team)

    team.write({"../app/k8s.yaml": "kind: Service\n"}, daily=daily("new"))
    crew.merge(team.json("submit", "-m", "Add a column")["pull_request"])
    assert top.git("status", "--short") == "M app/k8s.yaml"
    top.git("restore", "app")
    number = team.json("propose", "--name", "one")["pull_request"]
    crew.approve(number)
    crew.push("release/one", {"../app/main.py": "print()\n"}, by="ben")
    crew.push("prod", {"../app/other.py": "print()\n"})
    assert crew.goes_live(number, "rebase").status == 0

    crew.push("prod", one=view("one"))
    crew.goes_live(crew.adopt())
    crew.merge(crew.ana.json("backport")["pull_request"])
    assert top.git("diff", "--name-only", "dev", "prod") == "data team/.reconcile/backported"
    assert crew.ana.json("rollback", "one").ids == ["default/daily"]
