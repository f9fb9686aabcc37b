"""An entry point supplies all of an engine: beside the shared suite, rehearsals and bulk transfer."""

import json

from tests.support.team import document, table, task


def test_a_change_is_rehearsed_on_it_and_prod_stays_as_it_is(sqlite, start_on):
    team = start_on(
        sqlite,
        orders=table("orders", "id int, amount decimal(8,2), note text"),
        big=task("big", "select id, amount from raw.orders where amount > 10"),
    )
    sqlite.sql("insert into raw.orders values (1, 5, 'a'), (2, 20, 'b'), (3, 30, 'c')")
    team.run("run")
    before = sqlite.contents()
    team.commit(big=task("big", "select id, amount from raw.orders where amount < 25"))

    [found] = team.json("rehearse")["tables"]

    assert (found["table"], found["added"], found["removed"]) == ("marts.big", 1, 1)
    assert sqlite.contents() == before


def test_a_pipeline_reads_it_in_bulk_and_writes_to_it(sqlite, start):
    steps = [
        {"name": "source", "input": {"connection": "lite", "table": "raw.orders"}},
        {"output": {"connection": "warehouse", "table": "marts.copy"}},
        {"from": "source", "output": {"connection": "other", "table": "marts.copy"}},
    ]
    other = sqlite.path.with_name("other.sqlite")
    team = start(
        lite=document("Connection", "lite", type="sqlite", prod=sqlite.settings),
        other=document("Connection", "other", type="sqlite", prod={"path": str(other)}),
        orders=table("orders", connection="lite"),
        copy=json.dumps({"kind": "Pipeline", "name": "copy", "steps": steps}),
    )
    rows = [(1, 5, "it's"), (2, None, "é")]
    sqlite.sql("insert into raw.orders values (1, 5, 'it''s'), (2, null, 'é')")

    team.run("run")

    sqlite.path = other
    assert team.sql("from marts.copy order by id") == sqlite.rows("marts.copy") == rows
