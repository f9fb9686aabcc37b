import random

import pytest

from reconciler.index.analysis import Graph
from reconciler.model.operations import WorkFailed
from reconciler.model.tables import TableName
from tests.support.kinds import Defined, define
from tests.support.planning import affects, codes, field, objects_of, plan_of
from tests.support.tasks import output_of
from tests.support.team import table, task

FILTERED = "(select * from raw.orders where note = 'EU') as orders"


def orders(condition="note='EU'", **keys):
    grants = {"read": ["default", "ads"], "write": ["ads"], "rows": {"ads": condition} if condition else {}}
    return table("orders", project="sales", grants=grants, **keys)


PROD = {
    "sales": define("Project", "sales"),
    "ads": define("Project", "ads"),
    "orders": orders(),
    "theirs": task("theirs", "select id from raw.orders", project="ads", mode="view"),
    "ours": task("ours", "select id from raw.orders"),
}


def mapped(type="duckdb", prod=None, **dev):
    return {"warehouse": define("Connection", "warehouse", type=type, prod=prod or {"path": "p"}, dev=dev)}


def test_a_row_filter_reaches_views_runs_tests_and_outputs_of_that_project_alone():
    keys = {"tests": [{"references": {"column": "id", "table": "raw.orders", "to": "id"}}]}
    keys["outputs"] = {"n": "select count(*) from raw.orders"}
    repo = Defined(**PROD, t=task("t", "select id from raw.orders;", project="ads", **keys))
    job = repo.job("ads/t")
    assert job.work.query == repo.work("ads/theirs")[0].query == f"select id from {FILTERED}"
    assert job.outputs["n"].sql == f"select count(*) from {FILTERED}"
    assert "where note = 'EU') p" in job.work.tests[0].query
    assert repo.job("ours").work.query == "select id from raw.orders"


@pytest.mark.parametrize(("was", "now"), [("id > 1", "id > 2"), (None, "id > 2"), ("id > 1", None)])
def test_a_change_to_a_row_filter_refreshes_that_projects_readers(was, now):
    plan = plan_of(PROD | {"orders": orders(was)}, {"orders": orders(now)})
    assert [(each.id, each.why) for each in plan.refreshed] == [
        ("ads/theirs", "row filter on table raw.orders changed")
    ]
    assert codes(plan) == []
    assert affects(plan, "sales/orders")["ads/theirs"] == ["id"]


def test_a_new_reader_cannot_ship_without_the_filter_that_it_was_written_under():
    prod = {name: text for name, text in PROD.items() if name != "theirs"} | {"orders": orders(None)}
    assert field(plan_of(prod, PROD, ["ads/theirs"]), "reason")["sales/orders"] == "required"


def test_a_filter_is_no_select_star_and_its_columns_are_in_use():
    rule = define("Rule", "r", forbid=["select-star"])
    assert codes(plan_of(PROD | {"r": rule, "theirs": None}, {"theirs": PROD["theirs"]})) == []
    assert codes(plan_of(PROD, {"orders": orders("region = 'EU'")})) == [("broken-column", "ads/theirs")]


@pytest.mark.parametrize(
    "reader",
    [
        task("t", "select id from raw.orders where ~~~ (", project="ads"),
        task("t", "update raw.orders set id = 1", mode="script", project="ads"),
        task("t", "call copy_them()", mode="script", project="ads", reads=["raw.orders"]),
        define("ScriptTask", "t", project="ads", command="true", reads=["raw.orders"]),
    ],
)
def test_a_read_that_no_filter_can_reach_is_refused(reader):
    assert codes(plan_of(PROD, {"t": reader})) == [("permission", "ads/t")]
    with pytest.raises(WorkFailed, match="row filter"):
        Defined(**PROD, t=reader).job("ads/t")


def test_sql_that_cannot_be_filtered_is_never_published():
    repo = Defined(**PROD, t=task("t", "select id from raw.orders where ~~~ (", project="ads", mode="view"))
    with pytest.raises(WorkFailed, match="row filter"):
        repo.work("ads/t")


def test_a_row_filter_holds_in_dev_too():
    reader = task("t", "select id from ${sales}.orders", project="ads")
    repo = Defined(**PROD | {"orders": orders(table="${sales}.orders")}, t=reader)
    assert repo.job("ads/t", env="dev").work.query == f"select id from {FILTERED.replace('raw', 'sales_dev')}"


def test_the_schema_map_moves_the_target_the_sql_and_the_tests_in_dev_alone():
    reader = task("t", "select 'raw.a' as id from RAW.orders, other.b, c -- raw.d", tests=[{"not_null": "id"}])
    connection = mapped(path="d", schema_map={"Raw": "raw2", "marts": "marts2", "main": "main2"})
    repo = Defined(**PROD, **connection, t=reader)
    job = repo.job("t", env="dev")
    assert job.work.query == """select 'raw.a' as id from "raw2".orders, other.b, "main2".c -- raw.d"""
    assert job.writes == (job.work.target,) == (TableName("marts2", "t"),)
    assert '"marts2"."t"' in job.work.tests[0].query
    assert [repo.work(id, "dev")[0].relation.table.schema for id in ("t", "sales/orders")] == ["marts2", "raw2"]
    assert repo.job("t").work.target == TableName("marts", "t")
    assert plan_of(PROD | mapped(path="d"), connection).refreshed == ()


def test_a_write_that_the_map_cannot_move_keeps_its_real_name():
    script = task("t", "delete from raw.a; select wipe()", mode="script", writes=["raw.b"])
    repo = Defined(**mapped(path="d", schema_map={"raw": "raw2"}), t=script, u=task("u", "select from raw.a ((("))
    assert repo.job("t", env="dev").writes == (TableName("raw2", "a"), TableName("raw", "b"))
    with pytest.raises(WorkFailed, match="schema_map"):
        repo.job("u", env="dev")


def test_on_mysql_devs_database_stands_for_prods():
    connection = mapped("mysql", {"database": "shop"}, database="shop_dev")
    job = Defined(**connection, t=task("t", "select a from shop.b, c", target="t")).job("t", env="dev")
    assert (job.work.target, job.work.query) == (("shop_dev", "t", ""), "select a from `shop_dev`.b, `shop_dev`.c")


def test_facts_do_not_depend_on_the_edits_that_led_to_them():
    def source(rows, default):
        outputs = {"n": {"sql": "select 1", "default": default}} if default else {}
        return task("source", "select 1 as id", outputs=outputs, grants={"read": "ads", "rows": rows})

    reader = task(
        "a", "select ${n} n, ${v} v from marts.source", project="ads", params={"n": output_of("default/source", "n")}
    )
    versions = {
        "source": [None, source({}, ""), source({"ads": "id = 1"}, "x"), source({"default": "id = 2"}, "2")],
        "reader": [None, reader, reader.replace("marts.source", "raw.orders")],
        "orders": [None, orders(), orders(None)],
        "v": [None, define("Variable", "v", value="1"), define("Variable", "v", value="id")],
    }
    choose, before = random.Random(5).choice, objects_of(PROD)
    graph = Graph.of(before.values())
    for _ in range(30):
        after = objects_of(PROD | {name: choose(texts) for name, texts in versions.items()})
        graph = graph.with_edits({id: after.get(id) for id in before | after if before.get(id) != after.get(id)})
        fresh, before = Graph.of(after.values()), after
        assert {id: graph.facts(id) for id in graph.ids()} == {id: fresh.facts(id) for id in fresh.ids()}
