"""No release loses rows, or moves them to another table or column, without saying so."""

import pytest

from tests.support.copies import pipeline
from tests.support.team import document, table, task

pytestmark = pytest.mark.slow

ORDERS = table("orders", "id int, day int")
QUERY = "select id, day from raw.orders"
APPEND, BY_DAY = {"mode": "append"}, {"mode": "partition", "partition_by": ["day"]}
BY_ID, BY_BOTH = ({"mode": "merge", "key": key} for key in (["id"], ["day", "id"]))
WRITERS = {
    "task": lambda mode, **keys: task("log", QUERY, restate="none", **mode, **keys),
    "pipeline": lambda mode, **keys: pipeline(
        "log", {"input": {"query": QUERY}}, {"output": {"table": "marts.log", **mode}}, **keys
    ),
}


@pytest.mark.parametrize("is_declared", [False, True])
@pytest.mark.parametrize("writer", WRITERS.values(), ids=WRITERS)
def test_a_mode_or_key_that_would_replace_more_rows_is_data_loss(start, writer, is_declared):
    declared = {"kept": table("kept", "id int, day int", table="marts.log")} if is_declared else {}
    team = start(bootstrap=False, orders=ORDERS, **declared)
    for before, harmless, harmful in (
        (APPEND, [], [{}, BY_DAY, BY_ID]),
        (BY_DAY, [APPEND, BY_BOTH], [{}, BY_ID]),
        ({}, [APPEND, BY_DAY], []),
    ):
        team.push_to_prod(log=writer(before))
        team.git("reset", "--hard", "prod")
        for after in [*harmless, *harmful]:
            team.write(log=writer(after))
            codes = team.json("plan", "--worktree", status=None).codes()
            assert codes == [("data-loss", "default/log")] * (after in harmful), (before, after)
        team.write(log=writer({}, allow_data_loss=["id", "day"]))
        team.run("plan", "--worktree")
        team.git("checkout", "--", ".")


def test_a_data_file_or_a_new_owner_cannot_replace_accumulated_rows_either(start):
    team = start(orders=ORDERS, log=task("log", QUERY, **APPEND))
    seeded = table("orders", "id int, day int", data_file="orders.csv")
    team.commit(
        {"defs/orders.csv": "id,day\n"}, orders=seeded, log=None, fresh=task("fresh", QUERY, target="marts.log")
    )
    assert team.json("plan", status=1).codes() == [("data-loss", "default/fresh"), ("data-loss", "default/orders")]


def test_columns_that_only_renamed_from_swaps_are_swapped_in_that_release_and_never_again(start):
    team = start(pairs=table("pairs", "a int, b int"), reader=task("reader", "select a from raw.pairs"))
    team.sql("insert into raw.pairs values (1, 2)")
    swapped = "[{name: a, type: int, renamed_from: b}, {name: b, type: int, renamed_from: a}]"
    team.commit(pairs=table("pairs", swapped))
    plan = team.json("plan")
    assert (plan.by_id("changes", "impact"), plan["changes"][0]["affects"][0]["id"]) == (
        {"default/pairs": "logic"},
        "default/reader",
    )
    assert "renamed_from" in team.run("plan").out
    team.release()
    assert (team.json("apply").statuses, team.sql("from raw.pairs")) == ({"default/pairs": "published"}, [(2, 1)])
    assert team.json("plan").ids == []
    team.publish(pairs=table("pairs", swapped, description="Two numbers"))
    team.publish(pairs=table("pairs", "a int, b int"))
    assert team.sql("from raw.pairs") == [(2, 1)]


@pytest.mark.parametrize("new_table", ["raw.fresh", "raw.orders"])
def test_rows_follow_a_rename_that_was_held_up_and_not_the_new_object_of_the_old_name(start, new_table):
    team = start(orders=ORDERS)
    team.sql("insert into raw.orders values (1, 1); create table raw.orders_old (clash int)")
    team.commit(orders=None, old=table("orders_old", "id int, day int", renamed_from="orders"))
    team.release()
    team.run("apply", status=1)
    team.commit(orders=table("orders", "id int, day int", table=new_table))
    team.release()
    assert team.json("apply", status=1).statuses == {"default/orders_old": "failed", "default/orders": "cancelled"}
    team.sql("drop table raw.orders_old")
    assert set(team.json("apply").statuses.values()) == {"published"}
    assert (team.sql("from raw.orders_old"), team.sql(f"from {new_table}")) == ([(1, 1)], [])


def test_a_rename_and_a_new_object_of_the_old_name_cannot_share_a_release(start):
    team = start(orders=ORDERS)
    old = table("orders_old", "id int, day int", renamed_from="orders")
    team.commit(old=old, orders=table("orders", "id int, day int", table="raw.fresh"))
    assert team.json("plan", status=1).codes() == [("data-loss", "default/orders_old")]


def test_a_release_that_deletes_every_table_and_task_is_blocked(start):
    team = start(orders=ORDERS, log=task("log", QUERY), other=table("other"))
    team.commit(orders="", log="", other="")
    assert team.json("plan", status=1).codes() == [("too-many-deletes", "config:reconcile")]
    team.hotfix(orders="", log="", other="")
    assert set(team.json("apply", status=1).statuses.values()) == {"failed"}


def test_a_change_of_case_is_a_rename_and_a_likely_one_gets_a_hint(start):
    team = start(a=table("Orders", table="raw.orders"), b=table("b", "x int, y text"))
    team.commit(a=table("orders"), b=table("c", "x int, y text"))
    plan = team.json("plan")
    assert plan.by_id("changes", "change") == {"default/b": "delete", "default/c": "new", "default/orders": "changed"}
    assert plan.codes("warning") == [("likely-rename", "default/c")]
    team.release()
    assert team.json("apply").by_id("results", "version")["default/orders"] == 2


def test_edits_that_change_no_value_are_not_logic_and_rerun_nothing(start):
    def template(remark):
        return document("Template", "all", sql=f"select {{{{ column }}}} {remark} from raw.orders")

    def definitions(remark, type, **keys):
        user = document("SqlTask", "user", target="marts.user", template="all", **{"with": {"column": "id"}})
        shared = task("shared", "select id from raw.orders", **keys)
        return {
            "all": template(remark),
            "user": user,
            "a": task("a", f"select 1 as id {remark}"),
            "shared": shared,
            "wide": table("wide", f"n {type}"),
        }

    team = start(orders=ORDERS, reader=task("reader", "select id from marts.a"), **definitions("", "int"))
    team.commit(**definitions("/* why */", "bigint", privileges={"select": ["bi"]}))
    impacts = {
        "default/all": "cosmetic",
        "default/a": "cosmetic",
        "default/shared": "additive",
        "default/wide": "additive",
    }
    assert team.json("plan").by_id("changes", "impact") == impacts
    team.release()
    assert team.json("apply", "--run")["runs"] == []


def test_check_does_not_miss_on_prod_a_table_of_the_same_change(start):
    team = start()
    team.write(orders=ORDERS, log=task("log", QUERY))
    assert team.json("check").codes("warning") == team.json("check", "--live").codes("warning") == []
