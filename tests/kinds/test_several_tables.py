"""An object that fills several tables links each only to what that one is made from."""

import pytest

from reconciler.planning.lineage import lineage_of, source, subjects_named
from tests.support.copies import FILES, pipeline
from tests.support.exports import dataset, export
from tests.support.kinds import Defined, define
from tests.support.planning import affects, plan_of
from tests.support.streams import stream
from tests.support.tasks import script
from tests.support.team import table, task

SHOP = {
    "shop": define("Connection", "shop", type="postgres", prod={"host": "127.0.0.1", "database": "shop"}),
    "orders": table("orders", "id int, day date", connection="shop"),
    "people": table("people", "id int, city text", connection="shop"),
}
RECENT = {"filter": "day > '2026-01-01'"}
COPIERS = {
    "pipeline": pipeline(
        "copy",
        {"input": {"connection": "shop", "table": "raw.orders"}},
        RECENT,
        {
            "output": {
                "table": "copied.orders",
                "tests": [{"references": {"column": "id", "table": "raw.known", "to": "id"}}],
            }
        },
        {"input": {"connection": "shop", "table": "raw.people"}},
        {"output": {"table": "copied.people"}},
    ),
    "stream": stream(
        {"table": "raw.orders", "target": "copied.orders", "steps": [RECENT]},
        {"table": "raw.people", "target": "copied.people"},
    ),
    "export": "---\n".join(
        [
            dataset({"table": "raw.orders", "load_column": "day"}, "raw.people", connection="shop"),
            export(target="warehouse", path="copied"),
        ]
    ),
}


def sources(snapshot, name):
    edges = lineage_of(snapshot, subjects_named(snapshot, name), down=False).edges()
    return {(str(source(edge)), edge.indirect) for edge in edges}


@pytest.mark.parametrize("kind", COPIERS)
def test_each_table_comes_from_its_own_source_alone(kind):
    snapshot = Defined(**SHOP, copy=COPIERS[kind]).state
    assert sources(snapshot, "copied.orders") == {("raw.orders", False)}
    assert sources(snapshot, "copied.people") == {("raw.people", False)}
    assert sources(snapshot, "copied.orders.id") == {("raw.orders.id", False), ("raw.orders.day", True)}
    assert sources(snapshot, "copied.people.id") == {("raw.people.id", False)}


def test_an_output_comes_from_all_that_is_joined_into_it_and_the_rejects_from_everything():
    joining = pipeline(
        "copy",
        {"input": {"connection": "shop", "table": "raw.orders"}},
        {"output": {"table": "copied.orders"}},
        {"name": "people", "input": {"connection": "shop", "tables": "raw.peo*"}},
        {"from": ["orders", "people"], "join": {"using": ["id"]}},
        {"select": ["day"]},
        {"output": {"table": "copied.days"}},
        rejects="copied.bad",
        max_errors=1,
    )
    snapshot, both = Defined(**SHOP, copy=joining).state, {("raw.orders", False), ("raw.people", False)}
    assert sources(snapshot, "copied.orders") == {("raw.orders", False)}
    assert sources(snapshot, "copied.days") == both <= sources(snapshot, "copied.bad")
    assert ("raw.people.id", True) in sources(snapshot, "copied.days.day")


def rebuilt(name, sql):
    return task(name, sql, target=f"raw.{name}", connection="shop")


@pytest.mark.parametrize("kind", COPIERS)
@pytest.mark.parametrize(
    "sql", ["select 1 as id, date '2026-01-01' as day where false", "select 1 as id, current_date as day"]
)
def test_a_change_to_one_source_reaches_only_the_readers_of_its_copy(kind, sql):
    prod = SHOP | {
        "orders": rebuilt("orders", "select 1 as id, date '2026-01-01' as day"),
        "copy": COPIERS[kind],
        "of_orders": task("of_orders", "select id from copied.orders"),
        "of_people": task("of_people", "select id from copied.people"),
    }
    reached = affects(plan_of(prod, {"orders": rebuilt("orders", sql)}), "orders")
    assert (reached["of_orders"], "of_people" in reached) == (["id"], False)


def test_a_change_reaches_a_pipeline_that_writes_a_file_and_a_script_that_only_reads():
    def to_file(name, *steps):
        return pipeline(
            name, {"input": {"table": "marts.a"}}, *steps, {"output": {"connection": "files", "path": f"{name}.csv"}}
        )

    prod = {
        "files": FILES,
        "a": task("a", "select 1 as id, 2 as n"),
        "whole": to_file("whole"),
        "ids": to_file("ids", {"select": ["id"]}),
        "counts": to_file("counts", {"select": ["n"]}),
        "mail": script("mail", reads=["marts.a"]),
    }
    plan = plan_of(prod, {"a": task("a", "select 3 as id, 2 as n")})
    assert affects(plan, "a") == {"ids": [], "mail": [], "whole": []}


@pytest.mark.parametrize(
    ("definition", "replaces"),
    [
        (task("t", "select 1 as id"), True),
        (task("t", "select 1 as id", target="raw.declared"), True),
        (task("t", "select 1 as id", mode="append"), False),
        (task("t", "delete from raw.declared", mode="script"), False),
        (define("Dimension", "t", target="raw.declared", source="raw.other", key="id"), True),
        (pipeline("t", {"input": {"table": "raw.other"}}, {"output": {"table": "raw.declared"}}), True),
        (pipeline("t", {"input": {"table": "raw.other"}}, {"output": {"table": "raw.a", "mode": "append"}}), False),
        (
            pipeline(
                "t",
                {"input": {"table": "raw.other"}},
                {"output": {"table": "raw.a", "mode": "append"}},
                {"output": {"table": "raw.b"}},
            ),
            True,
        ),
    ],
)
def test_a_task_says_if_a_run_replaces_any_table_so_that_catching_up_waits_for_its_readers(definition, replaces):
    facts = Defined(declared=table("declared", "id int"), t=definition).state.facts("default/t")
    assert (facts.faults, facts.replaces) == ((), replaces)
