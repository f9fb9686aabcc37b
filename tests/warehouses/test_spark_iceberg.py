"""Spark's steps for Iceberg tables, on a real Spark 3.5. Only the Connect client is a stand-in."""

import pickle
import re
import subprocess
import threading
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path

import pyarrow as pa
import pytest

from reconciler.engines.base.table_schema import SchemaChange
from reconciler.model.operations import LoadOptions, Period
from reconciler.model.tables import TableLayout
from tests.support.seeds import IS_WHOLE
from tests.support.servers import TOOLS, unavailable
from tests.support.work import refused
from tests.warehouses.servers.spark import JAVA_OPTIONS, QUICK, Spark, environment
from tests.warehouses.test_faults import dies
from tests.warehouses.test_other_writers import (
    assert_that_a_snapshot_keeps_an_update_of_its_history,
    assert_that_an_update_before_an_overwrite_is_not_lost,
    kept_rows,
    overwrite_with_a_copy,
    write_before_the_switch,
)
from tests.warehouses.test_recovery import rewrite

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("spark"), *[pytest.mark.whole_only] * (not IS_WHOLE)]

OPTIONS = QUICK | {
    "spark.driver.extraJavaOptions": JAVA_OPTIONS,
    "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
    "spark.sql.catalog.ice": "org.apache.iceberg.spark.SparkCatalog",
    "spark.sql.catalog.ice.catalog-impl": "org.apache.iceberg.inmemory.InMemoryCatalog",
    "spark.sql.catalog.ice.warehouse": "/warehouse",
}


class PipedClient:
    """All sessions share the one of the process."""

    def __init__(self, process):
        self.process, self.turn, self.sent = process, threading.Lock(), []

    def tell(self, request):
        pickle.dump(request, self.process.stdin)
        self.process.stdin.flush()

    def run(self, request, tags=None):
        from reconciler.engines.spark.errors import spark_error

        with self.turn:
            self.sent.append(request)
            self.tell(request)
            answer = pickle.load(self.process.stdout)
        if isinstance(answer, str):
            answer = answer.rpartition("\nCaused by: ")[2]  # the Connect client fetches that too
            condition = re.search(r"\[([A-Z_.]+)\]", answer)
            raise spark_error(condition[1] if condition else "", answer[:1000])
        return answer

    def query(self, query, tags):
        if columns := list(zip(*self.run(query), strict=True)):
            yield pa.record_batch(list(map(pa.array, columns)), list(map(str, range(len(columns)))))

    def set_options(self, options, *, again=False):
        self.run(dict(options))

    def started_again(self):
        return nullcontext()

    def interrupt(self, owner, slots):
        return []

    def greet(self): ...

    def close(self): ...


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    if not find_spec("pyspark"):
        unavailable("pyspark, the client of spark,")
    env, folder = environment("spark-iceberg"), tmp_path_factory.mktemp("iceberg")
    command = [TOOLS / "spark-iceberg/bin/python", Path(__file__).with_name("iceberg") / "spark_in_process.py"]
    with subprocess.Popen(command, cwd=folder, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        piped = PipedClient(process)
        piped.tell(OPTIONS)
        yield piped
        piped.tell(None)


@pytest.fixture
def ice(client, monkeypatch, tmp_path):
    monkeypatch.setattr("reconciler.engines.spark.session.SparkClient", lambda *_: client)
    db = Spark("spark-iceberg", tmp_path, {"catalog": "ice", "format": "iceberg"})
    for table in db.relations():
        db.native(f"DROP {db.relation(table).kind} {table}")
    return db


def writes_to(client, table):
    """The first words of the statements that have changed a table since the last call."""
    pattern = rf"(INSERT \w+|MERGE INTO|CREATE OR REPLACE TABLE|\w+ TABLE(?: IF EXISTS)?) `marts`\.`{table}`"
    sent, client.sent = client.sent, []
    found = (re.match(pattern, each) for each in sent if isinstance(each, str))
    return [each[1] for each in found if each]


def test_each_mode_is_one_statement(ice, client):
    layout = TableLayout(("`ds`",), ("`id`",))
    ice.publish(ice.table("marts.t", "ds text; id int", layout=layout, description="Days."))
    ice.sql("insert into marts.t values ('a', 1), ('b', 2), (null, 3), ('', 4)")
    monday = {"period": Period("monday", True)}
    for query, mode, key, load, statement, rows in [
        ("'c' as ds, 5 as id union all select null, 6", "partition", ["ds"], monday, "MERGE INTO", [1, 2, 4, 5, 6]),
        ("'a' as ds, 7 as id union all select 'a', 7", "partition", ["ds"], monday, "MERGE INTO", [2, 4, 7, 7]),
        ("'z' as ds, 2 as id", "merge", ["id"], {}, "MERGE INTO", [2, 4, 7, 7]),
        ("'' as ds, 8 as id", "append", [], {}, "INSERT INTO", [2, 4, 7, 7, 8]),
        ("'y' as ds, 9 as id", "table", [], {}, "INSERT INTO", [9]),
    ]:
        writes_to(client, "t")
        ice.load(ice.run("marts.t", f"select {query}", mode, key), **load)
        assert (writes_to(client, "t"), ice.values("marts.t", "id")) == ([statement], [(id,) for id in rows])
    found = ice.relation("marts.t")
    assert (found.layout.partition_by, found.layout.cluster_by, found.comments[""]) == (("`ds`",), ("`id`",), "Days.")
    assert ice.private() == []


def test_columns_change_in_place_and_a_layout_by_a_copy(ice, client):
    described = {"description": "Orders.", "column_descriptions": {"id": "The key."}}
    first = ice.table("marts.u", "id int; n int; junk int", layout=TableLayout(properties={"old": 1}), **described)
    ice.publish(first, view := ice.view("marts.v", "select id from marts.u"))
    ice.sql("insert into marts.u values (1, 2, 3)")
    writes_to(client, "u")
    shape = "id bigint; m int; seen date"
    second = ice.table("marts.u", shape, first, {"m": "n"}, ["junk"], layout=first.relation.layout, **described)
    ice.publish(second)
    assert set(writes_to(client, "u")) == {"ALTER TABLE"}

    layout = TableLayout(("bucket(4, `id`)",), ("`m`",), properties={"new": True})
    ice.publish(third := ice.table("marts.u", shape, second, layout=layout, **described))
    assert (writes_to(client, "u"), ice.native("SHOW TABLES IN marts LIKE 'reconcile*'")) == (["ALTER TABLE"], [])
    found = ice.relation("marts.u")
    assert (found.layout.partition_by, found.layout.cluster_by) == (("bucket(4, id)",), ("`m`",))
    assert (found.layout.properties["new"], "old" in found.layout.properties) == ("true", False)
    assert (found.comments[""], found.comments["id"]) == ("Orders.", "The key.")
    assert ice.relation("marts.v").query == view.query

    ice.publish(moved := ice.table("other.u", shape, third, layout=layout, **described))
    assert (ice.relations(), ice.rows("other.u")) == (["marts.v", "other.u"], [(1, 2, None)])
    ice.native("CREATE TABLE marts.w (id int NOT NULL, n int) USING iceberg")
    ice.publish(adopted := ice.table("marts.w", "id int; n int"))
    with refused("unsupported-change", "NOT NULL"):
        ice.publish(ice.table("marts.w", "id int; n text", adopted, may_lose=["n"], layout=TableLayout(("`id`",))))
    assert ice.relation(str(moved.relation.table)).comments["id"] == "The key."


def test_a_write_in_the_last_moment_is_kept_even_if_it_leaves_the_number_of_rows(ice, monkeypatch):
    change = rewrite(ice)
    ice.native("ALTER TABLE raw.t CREATE TAG audited")
    with refused("unsupported-change", "branches and tags"):
        ice.publish(change)
    ice.native("ALTER TABLE raw.t DROP TAG audited")
    write_before_the_switch(monkeypatch, ice, "update raw.t set n = '6'")
    with refused("rows-displaced") as caught:
        ice.publish(change)
    assert (ice.rows("raw.t"), kept_rows(ice, caught.value.message)) == ([(1, 5)], [(1, "6")])


def test_a_copy_overwrites_a_table_in_place_only_if_nobody_has_written_to_it(ice, monkeypatch):
    ice.publish(overwrite_with_a_copy(ice))
    assert ice.rows("raw.t") == [(1, "5"), (2, "new")]
    ice.native("DROP TABLE raw.t", *(f"DROP TABLE _reconcile.{name}" for name in ice.private("kept")))
    assert_that_an_update_before_an_overwrite_is_not_lost(
        ice, monkeypatch, "id int; n text", "UPDATE raw.t SET n = '6'"
    )


def test_a_merge_updates_only_the_columns_that_its_query_gives(ice, client):
    ice.publish(ice.table("marts.m", "id int; n text; amount int"))
    ice.sql("insert into marts.m values (1, '5', 10)")
    ice.load(ice.run("marts.m", "select 1 as id, 11 as amount union all select 2, 20", "merge", ["id"]))
    assert any("UPDATE SET `amount` = given.`amount` WHEN" in each for each in map(str, client.sent))
    assert ice.rows("marts.m") == [(1, "5", 11), (2, None, 20)]


def test_a_built_table_gets_a_new_shape_by_one_replacement(ice, client):
    ice.publish(ice.built("marts.a", "select 0 as n"))
    ice.native("ALTER TABLE marts.a SET TBLPROPERTIES ('by' = 'hand')")
    with ice.session() as engine, engine.database.ddl_transaction():
        database, table = engine.database, ice.named("marts.a")
        database.execute(database.create_as_sql(staged := database.new_stand_in(), "SELECT 'x' AS n"))
        change = SchemaChange(database.shape(table), database.shape(staged), {"n": "n"})
        writes_to(client, "a")
        database.swap_in(staged, table, change, None)
    assert (writes_to(client, "a")[0], ice.rows("marts.a")) == ("CREATE OR REPLACE TABLE", [("x",)])
    found = ice.relation("marts.a")
    assert found.id
    assert found.id not in found.layout.properties.values()


def test_a_killed_merge_is_done_once(ice):
    ice.publish(ice.table("marts.k", "id int; n int"))
    ice.sql("insert into marts.k values (1, 0)")
    work = ice.run("marts.k", "select id, n + 1 as n from marts.k", "merge", ["id"])
    for number, at in enumerate(range(12, 19, 3), 1):
        assert dies(ice, at, lambda engine, at=at: engine.load(work, LoadOptions(f"period {at}")))
        ice.load(work, name=f"period {at}")
        assert ice.rows("marts.k") == [(1, number)]


def test_a_snapshot_does_not_undo_a_write_to_the_history_of_a_key_that_it_changes(ice, monkeypatch):
    assert_that_a_snapshot_keeps_an_update_of_its_history(ice, monkeypatch)
