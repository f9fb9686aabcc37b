import json

from tests.support.team import STARTING_FILES, Team, table, task


def test_check_lists_the_changes_and_warns_of_what_prod_lacks(start):
    team = start(bootstrap=False, orders=table("orders"), old=task("old", "select 1 as x"))
    team.commit(orders=table("orders", "id int, amount int, note text, more int"), fresh=table("fresh", "k int"))
    team.write(old=None, a=task("a", "select more, k from raw.orders, raw.fresh", schedule="@daily", depends_on=["b"]))
    team.write(b=task("b", "select 2 as y"))
    checked = team.json("check")
    assert {(o["name"], o["kind"], o["change"]) for o in checked["objects"]} == {
        ("old", "SqlTask", "delete"),
        ("a", "SqlTask", "new"),
        ("b", "SqlTask", "new"),
    }
    assert [code for code, _ in checked.codes("warning")] == [
        "schedule",
        "table-missing-in-prod",
        "table-schema-differs",
    ]


def test_check_fails_on_what_a_change_breaks_but_leaves_data_loss_to_the_release(start):
    team = start(bootstrap=False, orders=table("orders"), a=task("a", "select note from raw.orders"))
    team.write(orders=table("orders", "id int"))
    checked = team.json("check", status=1)
    assert checked.codes() == [("broken-column", "default/a")]
    assert ("data-loss", "default/orders") in checked.codes("warning")


def test_check_works_before_the_first_commit(tmp_path, start):
    team = start(bootstrap=False)
    team.git("switch", "-q", "--orphan", "empty")
    team.git("checkout", "dev", "--", ".")
    team.git("branch", "-D", "dev", "prod")
    assert len(team.json("check")["objects"]) == 2


def test_a_hook_in_a_linked_worktree_checks_a_folder_of_a_monorepo(tmp_path):
    team = Team(tmp_path)
    team.git("init", "-q", "-b", "dev")
    team.become("ana@example.com")
    files = STARTING_FILES | {"defs/orders.yaml": table("orders"), "defs/sums.yaml": task("sums", "from raw.orders")}
    team.commit({f"data-team/{name}": text for name, text in files.items()})
    team.git("rm", "-q", "data-team/defs/orders.yaml")
    hook = Team(tmp_path / "data-team", {"GIT_DIR": str(tmp_path / ".git")})
    assert hook.json("check", status=1).codes() == [("still-in-use", "default/sums")]


def test_the_code_quality_report_is_written_where_the_command_works(start):
    team = start(orders=table("orders"), sums=task("sums", "select id from raw.orders"))
    team.write(orders=None)
    team.run("check", "--code-quality", "quality.json", status=1)
    assert [issue["check_name"] for issue in json.loads((team.path / "quality.json").read_text())] == ["still-in-use"]
