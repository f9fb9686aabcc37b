"""A renamed table keeps its rows, however the rename reaches live."""

import pytest

from tests.support.team import table

pytestmark = pytest.mark.slow

ROW = (1, 10, "a")
SALES = table("sales", renamed_from="orders")


@pytest.fixture
def team(start):
    team = start(orders=table("orders"))
    team.sql(f"insert into raw.orders values {ROW}")
    return team


@pytest.mark.parametrize("columns", ["id int, amount int, note text", "other int"])
def test_a_rename_is_published_before_a_later_release_uses_the_old_name(team, columns):
    team.hotfix(orders=None, sales=SALES)
    team.hotfix(orders=table("orders", columns))
    assert team.json("apply").by_id("results", "change") == {"default/sales": "changed", "default/orders": "new"}
    assert (team.sql("from raw.sales"), team.sql("from raw.orders")) == ([ROW], [])


def test_two_tables_swap_names_over_releases_that_one_apply_finds(team):
    team.publish(returns=table("returns"))
    team.hotfix(orders=None, sales=SALES)
    team.hotfix(returns=None, orders=table("orders", renamed_from="returns"))
    team.hotfix(sales=None, returns=table("returns", renamed_from="sales"))
    team.run("apply")
    assert (team.sql("from raw.returns"), team.sql("from raw.orders")) == ([ROW], [])


@pytest.mark.parametrize("half", ["orders", "sales"])
def test_either_name_adopts_the_whole_rename(team, half):
    team.push_to_prod(orders=None, sales=SALES)
    team.merge(team.json("propose", "--adopt", half)["pull_request"])
    team.run("apply")
    assert (team.tables(), team.sql("from raw.sales")) == (["raw.sales"], [ROW])


def test_a_rename_that_was_rolled_back_in_time_is_never_published(team):
    team.hotfix(orders=None, sales=SALES)
    team.merge(team.json("rollback", "pr-1")["pull_request"])
    assert team.json("apply")["results"] == []
