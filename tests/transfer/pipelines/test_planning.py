"""What the plan, the checks and the lineage know of a Pipeline, from git alone."""

import pytest

from tests.support.copies import FILES, pipeline
from tests.support.team import Team, table, task

OUT = {"output": {"table": "raw.out"}}
MONTHS = {name: table(name, "id int, price int, status text, spare int") for name in ("orders_1", "orders_2")}
LOAD = pipeline(
    "load",
    {"name": "o", "input": {"tables": "raw.orders_*"}},
    {"filter": "status = 'paid'"},
    {"derive": {"total": "round(price * 2)"}},
    {"select": ["id", "total"]},
    OUT,
)


def of(name):
    return {"input": {"table": f"raw.{name}"}}


@pytest.fixture
def team(tmp_path):
    return Team.start(tmp_path / "repo", bootstrap=False, store=FILES, load=LOAD, **MONTHS)


def test_lineage_runs_from_every_matching_table(team):
    def sources(column):
        edges = team.json("lineage", f"raw.out.{column}", "--up", "--env", "dev")["edges"]
        return {".".join(edge["from"].split(".")[-2:]) for edge in edges}

    team.commit(orders_3=table("orders_3", "id int, price int, status text"), other=table("other", "price int"))
    assert sources("total") >= {"orders_1.price", "orders_2.price", "orders_3.price"}
    assert not {source for source in sources("id") if "price" in source or "other" in source}


def test_a_change_affects_only_the_columns_that_it_reaches(team):
    readers = {"ids": task("ids", "select id from raw.out"), "sums": task("sums", "select total from raw.out")}
    team.push_to_prod(**readers)
    team.git("merge", "-q", "prod")

    team.commit(load=LOAD.replace("* 2", "* 3"))
    assert team.json("plan")["changes"][0]["affects"] == [{"id": "default/sums", "columns": ["total"]}]
    team.commit(load=LOAD.replace("paid", "open"))
    assert [each["id"] for each in team.json("plan")["changes"][0]["affects"]] == ["default/ids", "default/sums"]
    team.commit(load=LOAD.replace('["id", "total"]', '["id"]'))
    assert team.json("plan", status=1).codes() == [("broken-column", "default/sums")]


@pytest.mark.parametrize(("gone", "is_used"), [("price", True), ("status", True), ("spare", False)])
def test_a_source_cannot_lose_a_column_that_a_step_uses(team, gone, is_used):
    left = ", ".join(each for each in ("id int", "price int", "status text", "spare int") if gone not in each)
    team.commit(orders_2=table("orders_2", left, allow_data_loss=[gone]))
    assert team.json("plan", status=None).codes() == [("broken-column", "default/load")] * is_used


@pytest.mark.parametrize(
    ("steps", "code"),
    [
        ([of("orders_1"), of("ORDERS_1"), {"output": {"table": "raw.x"}}], "duplicate-table"),
        ([of("orders_1"), {"input": {"tables": "raw.orders_?"}}, {"output": {"table": "raw.x"}}], "duplicate-table"),
        ([of("orders_1"), *[{"output": {"table": "raw.x"}}] * 2], "duplicate-table"),
        ([of("orders_1"), OUT], "duplicate-target"),
        ([of("orders_1"), {"filter": "nope = 1"}, {"output": {"table": "raw.x"}}], "broken-column"),
        ([of("orders_1"), {"from": "nope", "output": {"table": "raw.x"}}], "invalid-definition"),
        ([of("orders_1"), {"union": "all"}, {"output": {"table": "raw.x"}}], "invalid-definition"),
        ([of("orders_1"), {"output": {"table": "raw.x", "mode": "merge"}}], "invalid-definition"),
        ([of("orders_1"), {"output": {"connection": "files", "path": "../x.csv"}}], "invalid-definition"),
        ([of("orders_1"), {"output": {"connection": "nope", "path": "x.csv"}}], "unknown-reference"),
        ([of("orders_1"), {"output": {"connection": "files", "path": "${day}.csv"}}], "parameter"),
        ([{"input": {"connection": "files", "path": "a.csv"}}, {"output": {"table": "raw.x"}}], "invalid-definition"),
    ],
)
def test_check_finds_a_faulty_step(team, steps, code):
    team.write(faulty=pipeline("faulty", *steps))
    assert {found for found, _ in team.json("check", status=1).codes()} == {code}


def test_check_warns_of_an_input_that_differs_on_prod(team):
    team.commit(orders_1=table("orders_1", "id int, price int, status text, spare int, added int"))
    team.write(more=pipeline("more", of("orders_1"), {"output": {"table": "raw.x"}}))
    assert ("table-schema-differs", "default/more") in team.json("check").codes("warning")


def test_three_scheduled_pipelines_take_one_unit_of_quota(team):
    def more(count):
        steps = ((of("orders_1"), {"output": {"table": f"raw.x{n}"}}) for n in range(count))
        return "---\n".join(pipeline(f"p{n}", *each, schedule="@daily") for n, each in enumerate(steps))

    team.commit({"reconcile.yaml": (team.path / "reconcile.yaml").read_text() + "quota: 1\n"}, more=more(3))
    assert team.json("plan")["quota"]["after"] == 1
    team.commit(more=more(4))
    assert {code for code, _ in team.json("plan", status=1).codes()} == {"quota"}
