"""In mode `partition`, the rerun of a period drops the partitions that it wrote last and no longer gives."""

import pytest

from tests.support.copies import pipeline
from tests.support.team import document, table, task

pytestmark = pytest.mark.slow

ORDERS = table("orders", "batch int, region text, n int")
QUERY = "select region, n from raw.orders where batch = ${bizdate} and n >= ${least}"
PARTITIONED = {"mode": "partition", "partition_by": ["region"]}
FIRST, SECOND = ("--at", "2026-03-02"), ("--at", "2026-03-03")


@pytest.mark.parametrize("kind", ["task", "pipeline"])
def test_only_the_partitions_that_the_period_wrote_last_go(db, start_on, kind):
    output = {"output": {"table": "marts.sales", **PARTITIONED}}
    sales = {
        "task": task("sales", QUERY, params={"least": 0}, **PARTITIONED),
        "pipeline": pipeline("sales", {"input": {"query": QUERY}}, output, params={"least": 0}),
    }
    team = start_on(db, orders=ORDERS, sales=sales[kind])
    first = "(20260301, 'eu', 1), (20260301, 'EU', 2), (20260301, null, 3), (20260301, 'us', 4)"
    db.sql(f"insert into raw.orders values {first}, (20260302, 'us', 5)", "insert into marts.sales values ('old', 0)")
    team.run("run", *FIRST)
    team.run("run", *SECOND)
    team.run("run", *FIRST, "--param", "least=99")  # with other values, it is no rerun
    assert len(db.rows("marts.sales")) == 5
    db.sql("delete from raw.orders where n in (2, 3, 4)")
    team.run("run", *FIRST)
    assert db.rows("marts.sales") == [("eu", 1), ("old", 0), ("us", 5)]

    db.sql("delete from raw.orders")
    team.run("run", *FIRST, status=int(kind == "pipeline"))  # whose empty input needs `allow_empty`
    assert len(db.rows("marts.sales")) == (3 if kind == "pipeline" else 2)


SINCE = {"since": {"type": "upstream", "from": "mark", "output": "n"}}
MARK = "select coalesce(max(n), 0) from marts.sales"
SCRIPT = document(
    "ScriptTask", "mark", command='echo "n=$(cat "$MARK")" >"$RECONCILE_OUTPUT"', outputs={"n": {}}, env=["MARK"]
)
WATERMARKS = {
    "own target": ({}, f"({MARK})", {}),
    "output": ({"mark": task("mark", "select 1 as one", outputs={"n": {"sql": MARK}})}, "${since}", SINCE),
    "hand-made view": ({}, "(from raw.mark)", {}),
    "script": ({"mark": SCRIPT}, "${since}", SINCE),
}


@pytest.mark.parametrize("watermark", WATERMARKS)
def test_a_rerun_that_a_watermark_empties_drops_nothing(start_unbuilt, watermark, tmp_path, monkeypatch):
    parents, since, params = WATERMARKS[watermark]
    monkeypatch.setenv("MARK", str(tmp_path / "mark"))
    team = start_unbuilt(orders=ORDERS, sales=table("sales", "region text, n int", table="marts.sales"))
    team.sql(f"create view raw.mark as {MARK}; insert into raw.orders values (1, 'eu', 1)")
    query = f"select region, n from raw.orders where n > {since}"
    team.publish(load=task("load", query, target="marts.sales", params=params, **PARTITIONED), **parents)
    for mark, rows in ((0, 1), (1, 0)):
        (tmp_path / "mark").write_text(str(mark))
        assert team.json("run", *FIRST).by_id("runs", "rows")["default/load"] == rows
    assert team.sql("from marts.sales") == [("eu", 1)]
