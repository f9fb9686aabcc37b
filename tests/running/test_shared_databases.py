"""Two Connections may lead to one database, each with a default schema of its own."""

import json

import pytest

from tests.support.copies import pipeline
from tests.support.kinds import define
from tests.support.team import table, task

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("path", ["data/prod.duckdb", "./data/../data/prod.duckdb"])
def test_each_keeps_its_default_schema_and_a_copy_between_them_ends(start, path):
    team = start(
        shop=define("Connection", "shop", type="duckdb", default_schema="shop", prod={"path": path}),
        here=table("here", "id int", table="orders"),
        there=table("there", "id int", table="orders", connection="shop"),
        only=table("only", "id int", table="stock", connection="shop"),
    )
    team.sql(
        "insert into main.orders values (1); insert into shop.orders values (2); insert into shop.stock values (3)"
    )
    rows = {"connection": "shop", "query": "select id from orders union all select id from stock"}
    published = team.publish(
        a=task("a", "select id from orders"),
        copy=pipeline("copy", {"input": rows}, {"output": {"table": "raw.copied"}}),
        z=task("z", "select id from orders union all select id from stock", connection="shop"),
    )
    assert set(published.statuses.values()) == {"published"}

    team.run("run")
    assert team.sql("from marts.a") == [(1,)]
    assert team.sql("from marts.z order by id") == team.sql("from raw.copied order by id") == [(2,), (3,)]
    team.run("drift", "--exit-code")


@pytest.mark.parametrize("twin", [{}, {"default_schema": "warehouse"}], ids=["alike", "in sessions of their own"])
def test_one_step_that_changes_tables_through_both_changes_them_all(start_on, db, spawn, twin):
    """Neither may pass for done because the other is, nor wait for the other's lock."""

    def definitions(name, **renamed):
        columns = [{"name": "id", "type": "int"}, {"name": name, "type": "int", **renamed}]
        return {
            "here": define("Table", "here", table="raw.here", columns=columns),
            "there": define("Table", "there", table="raw.there", connection="twin", columns=columns),
            "copy": pipeline(
                "copy",
                {"name": "a", "input": {"table": "raw.here"}},
                {"name": "b", "input": {"connection": "twin", "table": "raw.there"}},
                {"from": ["a", "b"], "union": "all"},
                {"select": ["id", name]},
                {"output": {"table": "raw.united"}},
            ),
        }

    team = start_on(db)
    settings = json.loads((team.path / "defs/warehouse.yaml").read_text())
    team.publish(twin=json.dumps(settings | {"name": "twin"} | twin), **definitions("old"))
    db.sql("insert into raw.here values (1, 2)", "insert into raw.there values (3, 4)")

    team.commit(**definitions("new", renamed_from="old"))
    team.release()
    apply = spawn(team, "apply")
    assert apply.until(r"Apply: .*|Waiting .*")[0] == "Apply: 3 published.", apply.said
    assert apply.process.wait(90) == 0

    assert db.columns("raw.here") == db.columns("raw.there") == ["id", "new"]
    team.run("run")
    assert db.rows("raw.united") == [(1, 2), (3, 4)]
