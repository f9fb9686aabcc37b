"""A Pipeline from its definition to its rows, through the command line."""

import duckdb
import pyarrow.parquet as pq
import pytest

from tests.support.copies import FILES, SHOP, pipeline
from tests.support.team import Team, shapes_only, table, task

pytestmark = pytest.mark.slow

ORDERS = {"input": {"connection": "shop", "table": "orders"}}


def shop(team, *statements):
    (team.path / "data").mkdir(exist_ok=True)
    with duckdb.connect(team.path / "data/shop.duckdb") as database:
        return [database.execute(statement).fetchall() for statement in statements][-1]


@pytest.fixture
def team(start):
    team = start(shop=SHOP, store=FILES)
    shop(
        team,
        "create table orders (id int, day date, status text, price decimal(8, 2), quantity int)",
        "insert into orders values (1, '2026-03-01', 'paid', 2.5, 2), (2, '2026-03-01', 'open', 1, 1),"
        " (3, '2026-03-02', 'paid', 4, 3)",
    )
    return team


def test_a_pipeline_is_reviewed_published_and_run_like_any_task(team):
    steps = [
        ORDERS,
        {"filter": "status = 'paid' and day = '${day}'"},
        {"derive": {"total": "price * quantity"}},
        {"select": ["id", "day", "total"]},
        {"output": {"table": "raw.orders", "mode": "merge", "key": ["id"]}},
        {"output": {"connection": "files", "path": "out/${day}.parquet"}},
    ]
    load = pipeline("load", *steps, params={"day": "${yyyy-mm-dd}"}, schedule="0 1 * * *")
    team.commit(load=load, sums=task("sums", "select sum(total) as total from raw.orders"))
    assert team.json("pending").by_id("objects", "kind")["default/load"] == "Pipeline"
    plan = team.json("plan", "sums")
    assert (plan.ids, plan["quota"]["after"]) == (["default/load", "default/sums"], 1)
    team.release()
    assert set(team.json("apply").statuses.values()) == {"published"}
    assert (team.columns("raw.orders"), team.sql("from raw.orders")) == (["id", "day", "total"], [])

    for day in ("2026-03-02", "2026-03-03", "2026-03-03"):
        assert team.json("run", "--at", f"{day}T01:00").by_id("runs", "rows")["default/load"] == 2
    assert team.sql("select id, total from raw.orders order by id") == [(1, 5), (3, 12)]
    assert team.sql("from marts.sums") == [(17,)]
    assert pq.read_table(team.path / "data/files/out/2026-03-02.parquet")["id"].to_pylist() == [3]
    edges = team.json("lineage", "marts.sums.total", "--up")["edges"]
    assert {edge["from"].rpartition(".")[2] for edge in edges} >= {"price", "quantity", "total"}
    assert team.json("drift", "--exit-code")["drift"] == []

    hostile = team.json("run", "load", "--param", "day=2026-03-01' or ''='", status=1)
    assert "Conversion Error" in hostile["runs"][0]["message"]


def test_each_table_of_a_pipeline_is_renamed_kept_or_dropped_by_itself(team):
    def load(*tables, **keys):
        outputs = ({"output": {"table": name, "mode": "append"}} for name in tables)
        return pipeline("load", ORDERS, *outputs, max_errors=1, rejects="raw.bad", **keys)

    team.publish(load=load("raw.a", "raw.b"))
    [again] = team.json("run")["runs"]
    assert (again["status"], "A release has already loaded" in again["message"]) == ("skipped", True)
    team.publish(load=load("raw.c", "raw.a", on_delete="drop"))
    assert team.tables() == ["raw.a", "raw.bad", "raw.c"]
    assert team.sql("select count(*) from raw.c") == [(3,)]
    team.publish(load=None)
    assert team.tables() == []


def test_publishing_verifies_the_source_and_the_declared_table(team):
    team.commit(
        narrow=table("narrow", "id int"),
        absent=pipeline("absent", {"input": {"connection": "shop", "table": "nope"}}, {"output": {"table": "raw.x"}}),
        wide=pipeline("wide", ORDERS, {"output": {"table": "raw.narrow"}}),
    )
    team.release()
    applied = team.json("apply", status=1)
    assert applied.statuses == {"default/narrow": "published", "default/absent": "failed", "default/wide": "failed"}
    assert "nope" in applied.text and "raw.narrow has no column day" in applied.text
    assert team.tables() == ["raw.narrow"]


def test_a_renamed_column_and_the_pipeline_that_reads_it_publish_together(start):
    def load(column):
        steps = [{"derive": {"n": column}}, {"select": ["n"]}, {"output": {"connection": "shop", "table": "copied"}}]
        return pipeline("load", {"input": {"table": "raw.t"}}, *steps)

    team = start(shop=SHOP, t=table("t", "old int"), load=load("old"))
    team.sql("insert into raw.t values (7)")
    team.publish(t=table("t", "[{name: fresh, type: int, renamed_from: old}]"), load=load("fresh"))
    team.json("run")
    assert shop(team, "from copied") == [(7,)]


def test_bad_rows_of_a_file_go_to_the_rejects_table_with_their_place_and_cause(team):
    def load(limit):
        steps = [{"input": {"connection": "files", "path": "in/*.csv"}}, {"output": {"table": "raw.people"}}]
        return pipeline("load", *steps, max_errors=limit, rejects="raw.bad")

    team.publish(people=table("people", "id int, zip text, score decimal(4,1)"), load=load(2))
    team.write({"data/files/in/a.csv": "\ufeffID;Zip;Score\r\n1;00750;2,5\r\nx;1;1\r\n3;2;9999\r\n"})
    assert team.json("run")["runs"][0]["rows"] == 1
    assert team.sql("from raw.people") == [(1, "00750", 2.5)]
    bad = team.sql("select output, place, cause, content from raw.bad order by place")
    assert [row[:2] for row in bad] == [("raw.people", "in/a.csv:3"), ("raw.people", "in/a.csv:4")]
    assert "column id" in bad[0][2] and "column score" in bad[1][2] and "9999" in bad[1][3]

    team.write({"data/files/in/b.csv": "id,zip,score\n4,1,1\ny,1,1\n"})
    assert "in/b.csv:3" in team.json("run", status=1)["runs"][0]["message"]
    assert team.sql("select (select count(*) from raw.people), count(*) from raw.bad") == [(1, 2)]


def test_a_pattern_applies_each_matching_tables_row_filter(start):
    guarded = table("t_1", "id int", project="sales", grants={"read": ["default"], "rows": {"default": "id > 1"}})
    load = pipeline("load", {"input": {"tables": "raw.t_*"}}, {"output": {"table": "raw.t_all"}})
    team = start(sales="{kind: Project, name: sales}", t=guarded, load=load)
    team.sql("insert into raw.t_1 values (1), (2); create table raw.t_2 as select 0 as id")
    for _ in range(2):
        team.json("run")
    assert team.sql("from raw.t_all order by id") == [(0,), (2,)]


def test_a_dev_run_makes_its_own_tables_and_never_writes_prods(tmp_path):
    def files(dev):
        return {
            "warehouse": f"{{kind: Connection, name: warehouse, type: duckdb, prod: {{path: data/prod.duckdb}},"
            f" dev: {{path: data/{dev}.duckdb}}}}",
            "load": pipeline("load", {"input": {"query": "select 1 as id"}}, {"output": {"table": "raw.one"}}),
        }

    team = Team.start(tmp_path / "repo", project=shapes_only(), **files("shop"))
    team.json("run", "--env", "dev")
    assert (shop(team, "from raw.one"), team.sql("from raw.one")) == ([(1,)], [])
    team.write(**files("prod"))
    assert "a table of prod" in team.json("run", "--env", "dev", status=1)["runs"][0]["message"]


def test_check_warns_of_an_input_that_prod_lacks(start):
    team = start()
    team.commit(t=table("t"))
    team.write(load=pipeline("load", {"input": {"table": "raw.t"}}, {"output": {"table": "raw.u"}}))
    assert team.json("check").codes("warning") == [("table-missing-in-prod", "default/load")]
