"""From a version that is on prod but never went live."""

import pytest

from tests.support.team import table, task

pytestmark = pytest.mark.slow

NOWHERE = "select x from raw.nowhere"
RENAMED = "[{name: id, type: int}, {name: total, type: int, renamed_from: amount}]"


def assert_clean(team):
    assert team.json("apply")["results"] == []
    assert team.columns("raw.orders") == ["id", "amount", "note"]
    assert team.json("pending")["objects"] == []


@pytest.mark.parametrize("columns", ["id int, total int, note text", "id int, amount int, note int", RENAMED])
def test_the_rollback_of_a_failed_change_restores_the_live_table_as_it_is(start, columns):
    team = start(orders=table("orders"))
    team.hotfix(orders=table("orders", columns))
    assert team.json("apply", status=1).statuses == {"default/orders": "failed"}
    team.merge(team.json("rollback", "pr-1")["pull_request"])
    assert_clean(team)


def test_what_never_went_live_is_not_protected(start):
    team = start(orders=table("orders"))
    team.hotfix(new=task("new", NOWHERE, protect=True))
    team.run("apply", status=1)
    team.merge(team.json("rollback", "pr-1")["pull_request"])
    assert_clean(team)


def test_an_unapproved_column_has_no_data_to_lose(start):
    team = start(orders=table("orders"))
    team.push_to_prod(orders=table("orders", "id int, amount int, note text, more int"), new=task("new", NOWHERE))
    team.release("--keep", "dev", "orders", "--keep", "dev", "new")
    assert_clean(team)


def test_a_plan_after_a_failed_change_names_the_loss_that_apply_would(start):
    team = start(orders=table("orders"))
    team.hotfix(orders=table("orders", "id int, note text"))
    team.run("apply", status=1)
    team.commit(orders=table("orders", "id int, note text, more int"))
    assert team.json("plan", "--keep", "dev", "orders", status=1).codes() == [("data-loss", "default/orders")]
    team.commit(orders=table("orders", "id int, note text, more int", allow_data_loss=["amount"]))
    team.release("--keep", "dev", "orders")
    team.run("apply")
    assert team.columns("raw.orders") == ["id", "note", "more"]


def test_a_plan_keeps_the_protection_that_a_failed_change_did_not_lift(start):
    team = start(old=task("old", "select 1 as x", protect=True))
    team.commit(old=task("old", NOWHERE))
    team.release()
    team.run("apply", status=1)
    team.commit(old=None)
    assert team.json("plan", status=1).codes() == [("protected", "default/old")]
