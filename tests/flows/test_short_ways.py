"""From an edit to live in few commands, and the selectors and messages on that way."""

import shlex
import subprocess

import pytest
import yaml

from tests.support.rehearsals import SHOP, rehearse, sales
from tests.support.team import ANA, BEN, Team, document, table, task

pytestmark = pytest.mark.slow


@pytest.fixture
def one_branch(tmp_path):
    team = Team(tmp_path / "repo")
    team.path.mkdir()
    for command in team.json("init", "--one-branch", "--admin", ANA, "--admin", BEN)["next"][1:]:
        team.become(ANA)
        if command.startswith("git"):
            subprocess.run(shlex.split(command), cwd=team.path, check=True, capture_output=True)
    team.run("apply", "--bootstrap", team.git("rev-parse", "main"))
    return team


@pytest.mark.parametrize("method", ["merge", "squash"])
def test_with_one_branch_submit_is_the_release(one_branch, method):
    team = one_branch
    assert team.git("branch", "--format=%(refname:short)").split() == ["main", "reconcile/lease", "reconcile/ledger"]
    for number in (1, 2):
        team.write({"definitions/n.yaml": task("n", f"select {number} as n")})
        assert team.json("plan").ids == ["default/n"]
        said = team.json("submit", "-m", "Count")
        assert said["approvals"] != []
        team.merge(said["pull_request"], method)
        assert team.json("apply").statuses == {"default/n": "published"}
        assert team.sql("from marts.n") == [(number,)]
    assert "only main" in team.run("propose", "--name", "x", status=2).err


def test_with_one_branch_a_blocked_plan_is_not_submitted(one_branch):
    team = one_branch
    team.write({"definitions/t.yaml": table("t")})
    team.merge(team.json("submit", "-m", "Add")["pull_request"])
    team.run("apply")
    team.write({"definitions/t.yaml": table("t", "id int")})
    assert set(team.json("submit", "-m", "Drop", status=1).codes()) == {("data-loss", "default/t")}


def test_with_one_branch_nobody_approves_a_commit_of_their_own(one_branch):
    team = one_branch
    team.write({"definitions/n.yaml": task("n", "select 1 as n")})
    number = team.json("submit", "-m", "Count")["pull_request"]
    with team.acting_as(BEN):
        team.commit({"definitions/n.yaml": task("n", "select 666 as n")})
    team.merge(number, approver=BEN)
    assert team.json("apply", status=1).statuses == {"default/n": "unapproved"}


def test_the_workflow_of_one_branch_names_it_once(tmp_path):
    team = Team(tmp_path)
    team.run("init", "--one-branch", "--forge", "github", "--repo", "shop/data")
    workflow = yaml.safe_load((tmp_path / ".github/workflows/reconcile.yml").read_text())
    assert workflow[True]["pull_request"]["branches"] == workflow[True]["push"]["branches"] == ["main"]


@pytest.mark.parametrize("method", ["merge", "squash", "rebase"])
def test_submit_and_propose_need_no_switch_or_pull(start, tmp_path, method):
    origin, hub = start(), tmp_path / "hub.git"
    origin.git("clone", "-q", "--mirror", ".", str(hub))
    ana, ben = Team(tmp_path / "ana"), Team(tmp_path / "ben")
    for team, email in ((ana, ANA), (ben, BEN)):
        origin.git("clone", "-q", "--branch", "dev", str(hub), str(team.path))
        team.become(email)
    for number in (1, 2):
        ana.write(n=task("n", f"select {number} as n"))
        ben.merge(ana.json("submit", "-m", "Count")["pull_request"], method, approver=None)
        proposed = ana.json("propose", "--name", f"r{number}")
        assert proposed.ids == ["default/n"]
        ben.merge(proposed["pull_request"])
        ben.run("apply")
        assert ben.sql("from marts.n") == [(number,)]


def test_graph_selectors_and_exclude_mean_the_same_everywhere(start):
    chain = {"a": "select 1 as n", "b": "from marts.a", "c": "from marts.b", "d": "from marts.c", "x+": "select 1 as n"}
    team = start(**{name: task(name, sql, target=f"marts.{name[0]}") for name, sql in chain.items()})

    def names(ids):
        return "".join(sorted({id.removeprefix("default/") for id in ids}))

    team.commit(**{name: task(name, sql, target=f"marts.{name[0]}", description="New") for name, sql in chain.items()})
    cases = {
        "+c": "abc",
        "b+": "bcd",
        "1+c+": "bcd",
        "a+1": "ab",
        "x+": "x+",
        "+d --exclude b+1": "ad",
        "--exclude +c": "dx+",
    }
    for selectors, expected in cases.items():
        assert names(team.json("plan", *selectors.split()).ids) == expected, selectors
        assert names(team.json("run", *selectors.split()).by_id("runs", "id")) == expected, selectors
        assert names(team.json("runs", *selectors.split()).by_id("runs", "id")) == expected, selectors
    for command in ("plan", "run", "runs", "drift", "build", "test", "retry"):
        assert "matches no" in team.run(command, "--exclude", "typo", status=2).err
        assert "matches no" in team.run(command, "+typo", status=2).err


def test_a_filter_that_names_no_project_is_an_error(start):
    team = start(sales=document("Project", "sales"))
    for command in ("pending", "plan", "history"):
        assert "did you mean sales?" in team.run(command, "--project", "sale", status=2).err
        team.run(command, "--project", "Sales")


def test_check_refuses_a_value_in_a_schema_map_and_a_spreadsheet_output(start):
    team = start(orders=table("orders"))
    output = {"output": {"connection": "files", "path": "out/Orders.XLSX", "format": {"type": "csv"}}}
    team.write(
        other=document(
            "Connection", "other", type="duckdb", dev={"path": "d.duckdb", "schema_map": {"raw": "dev_${user}"}}
        ),
        store=document("Connection", "files", type="local", prod={"base": "data"}),
        sheet=document("Pipeline", "sheet", steps=[{"input": {"table": "raw.orders"}}, output]),
    )
    messages = " ".join(each["message"] for each in team.json("check", status=1)["findings"])
    assert "puts no value in for ${…}" in messages
    assert "named as a spreadsheet" in messages


def test_a_databases_error_names_its_connection(db, start_on):
    team = start_on(db, orders=table("orders"), n=task("n", "select id from raw.orders"))
    db.sql("drop table raw.orders")
    assert team.json("run", status=1)["runs"][0]["message"].startswith("Connection warehouse: ")


def test_parallel_work_of_one_command_is_not_called_another_publish(server, start_on):
    team = start_on(server)
    said = team.publish(**{f"t{n}": task(f"t{n}", "select 1 as n") for n in range(12)})
    assert "another publish" not in said.text


VIEWS = {
    "by_amount": "select id, amount from marts.sales",
    "by_region": "select id, region from marts.sales",
    "of_totals": "select total from marts.totals",
}


@pytest.mark.parametrize(
    ("change", "broken"),
    [
        ({"sales": sales(columns="id, amount"), "totals": None}, {"by_region", "of_totals"}),
        ({"sales": sales(columns="id, region, amount + 1 as amount, 1 as more")}, set()),
    ],
)
def test_a_hand_made_view_that_would_break_is_reported_before_the_merge(db, start_on, change, broken):
    team = start_on(db, **SHOP)
    db.sql(*(f"create view raw.{name} as {sql}" for name, sql in VIEWS.items()))
    said = rehearse(team, status=int(bool(broken)), **change)
    assert {each["view"] for each in said["broken_views"]} == {f"raw.{name}" for name in broken}
    found = [each["message"] for each in team.json("check", "--live")["findings"] if each["code"] == "breaks-view"]
    assert {name for name in VIEWS if any(name in message for message in found)} == broken


def test_a_view_on_a_view_is_reported_too(db, start_on):
    team = start_on(db, total=task("total", "select 7 as amount, 1 as n"))
    views = {"whole": "* from marts.total", "part": "amount from marts.whole", "safe": "1 as one from marts.unrelated"}
    db.sql("create table marts.unrelated (n int)")
    db.sql(*(f"create view marts.{name} as select {sql}" for name, sql in views.items()))
    broken = {each["view"] for each in rehearse(team, status=1, total=task("total", "select 1 as n"))["broken_views"]}
    assert broken - {"marts.whole"} == {"marts.part"}


@pytest.mark.parametrize("change", ["rename", "retype", "move"])
def test_a_view_is_reported_exactly_where_the_release_breaks_it(db, start_on, change):
    def total(column="amount", value="7", **keys):
        return task("total", f"select {value} as {column}", **keys)

    team = start_on(db, total=total())
    db.sql("create view marts.by_hand as select amount + 1 as n from marts.total")
    new = {
        "rename": total("sum", columns=[{"name": "sum", "renamed_from": "amount"}]),
        "retype": total(value="cast('7' as char(1))"),
        "move": total(target="marts.moved"),
    }[change]
    is_reported = bool(rehearse(team, status=None, total=new)["broken_views"])
    team.commit()
    team.release()
    is_refused = team.run("apply", status=None).status == 1
    try:
        db.sql("select * from marts.by_hand")
    except Exception:
        is_refused = True
    assert is_reported == is_refused


def test_a_rehearsals_samples_show_the_key_and_what_differs(start):
    def wide(last):
        return task(
            "wide",
            f"select 1 as id, {', '.join(f'{n} as c{n}' for n in range(16))}, {last} as last",
            primary_key=["id"],
        )

    team = start(wide=wide(1))
    team.write(wide=wide(2))
    assert ["id", "last"] in [line.split() for line in team.run("rehearse", "--worktree").out.splitlines()]
    assert "id: 1, last: 1 → 2\n" in team.run("rehearse", "--worktree", "--format", "markdown").out
