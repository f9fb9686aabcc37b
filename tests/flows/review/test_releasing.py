"""The commands that cut branches and open pull requests."""

from unittest.mock import Mock

import pytest

from reconciler.model.plans import Plan, PullRequest
from reconciler.releasing.pull_plan import MARKER, post_plan
from tests.support.crew import daily, view
from tests.support.team import table, task
from tests.views import samples

pytestmark = pytest.mark.slow


def states(team, *options):
    return team.json("pending", *options).by_id("objects", "state")


def test_submit_commits_only_definitions_and_refuses_what_fails_the_checks(team):
    assert "nothing to submit" in team.run("submit", "-m", "Nothing", status=1).err
    team.write({"notes.txt": "mine\n"}, top=task("top", "select absent from raw.orders"))
    team.git("add", "notes.txt")
    assert "129 characters" in team.run("submit", "-m", "x" * 129, status=1).err
    assert team.json("submit", "-m", "Broken", status=1)["pull_request"] is None
    assert team.git("branch", "--show-current") == "dev"

    team.write(top=view("top"), daily=None)
    first = team.json("submit", "-m", "--Swap $(daily) für top")
    assert team.git("status", "--short") == "A  notes.txt"
    team.write(more=view("more"))
    assert team.json("submit", "-m", "More")["pull_request"] == first["pull_request"]
    team.merge(first["pull_request"], approver=None)
    assert team.json("pending").by_id("objects", "remark") == {
        "default/daily": "--Swap $(daily) für top",
        "default/more": "More",
        "default/top": "--Swap $(daily) für top",
    }


def test_a_dismissed_object_stays_out_until_its_next_edit_or_an_undo(team):
    team.commit(one=view("one"), two=view("two"), daily=None)
    assert team.json("dismiss", "one", "daily")["dismissed"] == ["default/daily", "default/one"]
    team.merge(team.json("submit", "-m", "Not now")["pull_request"], approver=None)
    team.git("switch", "-q", "dev")
    assert states(team) == {"default/two": "pending"}
    assert team.json("propose", "--name", "rest").ids == ["default/two"]
    assert team.json("plan", "--head", "dev", status=1).codes() == [
        ("merge-differs", "default/daily"),
        ("merge-differs", "default/one"),
    ]
    team.run("dismiss", "--undo", "daily")
    team.commit(one=view("one", description="Edited"))
    assert set(states(team, "--all").values()) == {"pending"}
    assert "matches no pending object" in team.run("dismiss", "absent", status=2).err


def test_propose_takes_one_document_and_its_included_file_and_updates_its_pull_request(team):
    def shared(one, two):
        included = "kind: SqlTask\nname: one\ntarget: marts.one\nsql_file: one.sql\n"
        return {"defs/shared.yaml": f"# About one\n{included}{one}---\n# About two\n{view('two')}{two}"}

    team.publish(shared("", "") | {"defs/one.sql": "select 1 as a\n"})
    team.commit(shared("owner: ana\n", "owner: ben\n") | {"defs/one.sql": "select 1 as b\n"})
    first = team.json("propose", "one", "--name", "part")
    assert team.git("show", "release/part:defs/shared.yaml") == shared("owner: ana\n", "")["defs/shared.yaml"].strip()
    assert team.git("show", "release/part:defs/one.sql") == "select 1 as b"
    head = team.git("rev-parse", "release/part")
    team.run("propose", "one", "--name", "part", "--remarks", "The same again")
    assert team.git("rev-parse", "release/part") == head

    team.commit({"defs/one.sql": None}, shared=view("two"))
    again = team.json("propose", "one", "--name", "part")
    assert again["pull_request"] == first["pull_request"] and again["digest"] != first["digest"]
    assert "defs/one.sql" not in team.git("ls-tree", "-r", "release/part")
    assert team.json("plan", "--pr", again["pull_request"])["digest"] == again["digest"]
    assert "branch's name" in team.run("propose", "--name", "a b", status=2).err


def test_propose_refuses_a_blocked_plan_and_half_of_a_shared_included_file(team):
    both = {name: f"kind: SqlTask\nname: {name}\ntarget: marts.{name}\nsql_file: q.sql\n" for name in ("one", "two")}
    team.publish({"defs/q.sql": "select 1 as a\n"}, **both)
    team.commit({"defs/q.sql": "select 1 as b\n"}, top=task("top", "select absent from raw.orders"))
    assert team.json("propose", "top", "--name", "no", status=1)["pull_request"] is None
    assert "default/two would differ" in team.run("propose", "one", "--name", "no", status=1).err
    assert team.git("branch", "--list", "release/no") == ""


def test_gits_own_merge_may_not_lose_a_revert(team):
    team.publish(daily=daily("new"))
    team.commit(daily=daily())
    blocked = team.json("plan", "--head", "dev", status=1)
    assert blocked.codes() == [("merge-differs", "default/daily")] and "reconcile propose" in blocked.out
    assert team.json("propose", "--name", "revert").ids == ["default/daily"]


def test_gits_own_merge_may_not_bring_back_what_was_rolled_back(team):
    team.publish(daily=daily("new"))
    team.merge(team.json("rollback", "r1")["pull_request"])
    assert team.json("plan", "--head", "dev", status=1).codes() == [("merge-differs", "default/daily")]
    assert "prod already has" in team.run("rollback", "r1", status=1).err


@pytest.mark.parametrize("method", ["merge", "squash", "rebase"])
def test_backport_takes_prods_hotfixes_and_asks_about_the_rest(team, method):
    team.commit(undone=view("undone"), dropped=view("dropped"))
    team.release(name="oops")
    team.merge(team.json("rollback", "oops")["pull_request"])
    team.hotfix({"NOTES.md": "One\n"}, daily=daily("prods"), added=view("added"))
    team.commit(daily=daily("devs"), later=view("later"))
    assert "default/daily, default/dropped, default/undone" in team.run("backport", status=1).err

    keep = ("--keep", "dev", "daily", "--keep", "dev", "undone", "--keep", "prod", "dropped")
    team.merge(team.json("backport", *keep)["pull_request"], method, None)
    waiting = dict.fromkeys(("default/daily", "default/later", "default/undone"), "pending")
    assert states(team) == waiting
    assert team.json("backport")["pull_request"] is None

    team.hotfix({"NOTES.md": "Two\n"}, added=view("added", owner="ben"))
    team.merge(team.json("backport")["pull_request"], method, None)
    assert states(team) == waiting
    assert (team.path / "NOTES.md").read_text() == "Two\n"


def test_after_a_backport_gits_own_merge_of_dev_is_clean_again(crew, team):
    crew.merge(crew.open("feature", base="dev", daily=daily("devs")))
    team.hotfix(daily=daily("prods"))
    team.merge(team.json("backport", "--keep", "dev", "daily")["pull_request"], approver=None)
    assert team.json("plan", "--head", "dev").ids == ["default/daily"]


def test_rollback_inverts_renames_and_keeps_added_columns_with_their_data(team):
    team.publish(stock=table("stock", "id int, qty int"), gone=view("gone"))
    team.sql("insert into raw.stock values (1, 5)")
    columns = "[{name: id, type: bigint}, {name: units, type: int%s}, {name: bin, type: text}]"
    renamed = table("goods", columns % ", renamed_from: qty", renamed_from="default/stock")
    team.publish(stock=renamed, gone=None, added=view("added"))
    team.sql("update raw.goods set bin = 'A1'")
    team.hotfix(stock=table("goods", columns % ""))  # only tidies the spent directives away

    team.merge(team.json("rollback", "r2")["pull_request"])
    assert team.json("apply").by_id("results", "version") == {"default/stock": 3, "default/gone": 3, "default/added": 2}
    assert team.tables() == ["marts.daily", "marts.gone", "raw.orders", "raw.stock"]
    assert team.sql("select id, qty, bin from raw.stock") == [(1, 5, "A1")]
    assert team.columns("raw.stock") == ["id", "qty", "bin"]

    assert "has changed on prod since r1" in team.run("rollback", "r1", status=1).err
    assert "nothing before the bootstrap" in team.run("rollback", "bootstrap", status=1).err
    assert "no approved release" in team.run("rollback", "absent", status=2).err


def test_a_comment_on_five_thousand_changes_fits_with_its_marker():
    plan = Plan("sha256:0", tuple(samples.change(None, samples.task(f"sales/t{n}")) for n in range(5000)))
    forge, pull = Mock(comment_limit=60_000), PullRequest(1, "Big", "ana", "big", "prod", "a" * 40, "open")
    forge.comment.return_value = None
    post_plan(forge, pull, pull.head, plan, pytest.fail)
    (number, marker, body), (commit, state, summary) = forge.keep_comment.call_args[0], forge.set_status.call_args[0]
    assert (number, marker, commit, state) == (1, MARKER, pull.head, "success")
    assert body.startswith(MARKER) and 30_000 < len(body) <= 60_000 and "5,000" in summary
