"""A join or a union with a table whose columns no definition lists: valid steps are accepted, and no mask is lost."""

import duckdb
import pytest

from tests.support.copies import SHOP, pipeline
from tests.support.exports import CUSTOMERS, STORE, dataset, export, written
from tests.support.team import document, table

pytestmark = pytest.mark.slow

SECRET = "ana@secret.example"
INPUTS = {
    "undeclared": {"connection": "shop", "table": "main.accounts"},
    "declared": {"table": "raw.contacts"},
    "masked": {"table": "raw.customers"},
    "masked_query": {"query": "select id, email from raw.customers"},
    "masked_star": {"connection": "shop", "table": "main.people"},
    "masked_open": {"connection": "shop", "query": "select id, email, a.* exclude (id, email) from main.people as a"},
}
PEOPLE = document(
    "SqlTask",
    "people",
    connection="shop",
    target="main.people",
    mode="view",
    sql="select * from main.hidden",
    columns=[{"name": "email", "mask": "digest"}],
)


@pytest.fixture
def team(start):
    team = start(bootstrap=False, shop=SHOP, store=STORE, customers=CUSTOMERS, people=PEOPLE)
    team.push_to_prod(contacts=table("contacts", "id int, email text"))
    team.git("merge", "-q", "prod")
    (team.path / "data").mkdir()
    with duckdb.connect(team.path / "data/shop.duckdb") as shop:
        shop.execute("create table accounts as select 1 as id, 'desk@example.com' as email, 180 as seats")
        shop.execute(f"create table hidden as select 1 as id, '{SECRET}' as email, 20 as seats")
    team.run("apply", "--bootstrap", team.git("rev-parse", "prod"))
    team.sql(f"insert into raw.customers values (1, '{SECRET}', 10, 'Oslo')")
    team.sql("insert into raw.contacts values (1, 'desk@example.com')")
    return team


def combining(first, second, how, *steps):
    inputs = ({"name": name, "input": INPUTS[name]} for name in (first, second))
    return pipeline("both", *inputs, {"from": [first, second], **how}, *steps, {"output": {"table": "raw.both"}})


@pytest.mark.parametrize("sides", [("declared", "undeclared"), ("undeclared", "declared")])
def test_later_steps_may_use_the_columns_of_either_side_of_a_join(team, sides):
    steps = {"filter": "seats > 150"}, {"select": ["id", "seats", f"{sides[1]}_email"]}
    team.publish(both=combining(*sides, {"join": {"using": ["id"]}}, *steps))
    assert team.sql("from raw.both") == [(1, 180, "desk@example.com")]


@pytest.mark.parametrize("masked", [name for name in INPUTS if name.startswith("masked")])
@pytest.mark.parametrize("other", ["undeclared", "declared"])
@pytest.mark.parametrize("is_first", [True, False])
def test_a_mask_follows_a_column_whose_name_both_sides_of_a_join_have(team, masked, other, is_first):
    sides = (masked, other) if is_first else (other, masked)
    name = "email" if is_first else f"{masked}_email"
    both = combining(*sides, {"join": {"using": ["id"]}}, {"derive": {"copied": name}}, {"select": [name, "copied"]})
    assert_masked_on_export(team, both)


@pytest.mark.parametrize("sides", [("masked_open", "undeclared"), ("undeclared", "masked_open")])
def test_a_mask_follows_a_column_through_a_union(team, sides):
    assert_masked_on_export(team, combining(*sides, {"union": "all"}, {"select": ["email"]}))


@pytest.mark.parametrize("sides", [("masked_star", "declared"), ("declared", "masked_star"), ("undeclared", "masked")])
def test_a_mask_follows_a_column_into_the_whole_row_of_a_step(team, sides):
    steps = {"derive": {"whole": "concat_ws(',', *columns(*))"}}, {"select": ["whole"]}
    assert_masked_on_export(team, combining(*sides, {"join": {"using": ["id"]}}, *steps))


def test_a_mask_follows_a_renamed_column_past_an_exclude_of_its_old_name(team):
    steps = {"derive": {"whole": "concat_ws(',', *columns(* exclude (email)))"}}, {"select": ["whole"]}
    assert_masked_on_export(team, combining("undeclared", "masked_star", {"join": {"using": ["id"]}}, *steps))


def test_a_mask_follows_a_column_that_a_query_takes_by_position(team):
    query = "select * from main.accounts union all select seats, email as note, id from main.people"
    steps = {"input": {"connection": "shop", "query": query}}, {"select": ["email"]}, {"output": {"table": "raw.both"}}
    assert_masked_on_export(team, pipeline("both", *steps))


def assert_masked_on_export(team, both):
    team.publish(both=both, partner=dataset("raw.both"), feed=export(schedule=None))
    [lines] = written(team).values()
    assert SECRET in str(team.sql("from raw.both"))
    assert len(lines) > 1
    assert SECRET not in str(lines)
