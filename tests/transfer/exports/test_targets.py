"""Exports from and to each database, and to each store."""

import hashlib
import json
from decimal import Decimal

import pytest

from tests.support.exports import STORE, connection, customers, dataset, export, team_on, written
from tests.support.stores import EVERY_STORE
from tests.support.team import document, table

pytestmark = pytest.mark.slow
COLUMNS = (
    "[{name: id, type: int, mask: digest}, {name: day, type: date},"
    " {name: pay, type: 'decimal(8, 2)', mask: numeric}, {name: note, type: 'varchar(3)', mask: nullify},"
    " {name: city, type: 'varchar(9)'}]"
)
ORDERS = {"table": "raw.orders", "load_column": "day", "base": "incremental"}
ROWS = "(1, '2026-03-01', 100, 'abc', 'Oslo'), (2, '2026-03-02', 200, 'def', 'Zoë'), (3, '2026-03-02', null, null, '')"


def test_each_database_exports_to_files_to_itself_and_to_another(db):
    other = document("Connection", "other", type="duckdb", prod={"path": "data/prod.duckdb"})
    exports = {
        "feed": export(loads="all"),
        "half": export("half", loads="sample", merge="merged", entities={"orders": {"sample_probability": 0.5}}),
        "own": export("own", target="warehouse", path="shared", properties={"table_prefix": "x_"}),
        "away": export("away", target="other", loads=["2026-03-02"]),
    }
    team = team_on(db, store=STORE, other=other, orders=table("orders", COLUMNS), partner=dataset(ORDERS), **exports)
    db.sql(f"insert into raw.orders values {ROWS}")
    for _ in range(2):
        team.run("run", "feed", "own", "away")
    rows = sorted(team.sql("from main.orders"), key=repr)
    assert rows == db.rows("shared.x_orders")
    by_city = {city: (len(id), pay, note) for id, _, pay, note, city in rows}
    assert by_city == {"Zoë": (32, pytest.approx(Decimal(200), abs=20), None), "": (32, None, None)}
    assert by_city["Zoë"][1] != 200
    assert {line[:32] for line in written(team)["orders/day=2026-03-02.csv"][1:]} == {row[0] for row in rows}
    assert team.json("drift", "--exit-code")["drift"] == []

    db.sql(f"insert into raw.orders (id) values {', '.join(f'({n})' for n in range(4, 401))}")
    samples = []
    for _ in range(2):
        team.run("run", "half")
        samples.append(sorted(written(team, "half")["orders/orders.csv"]))
    assert samples[0] == samples[1]
    assert 150 < len(samples[0]) < 250


def test_a_new_mask_retypes_a_table_that_is_exported_to(start):
    feed = export(target="warehouse", path="shared", schedule=None)
    team = start(customers=customers(None, None), partner=dataset("raw.customers"), feed=feed)
    team.sql("insert into raw.customers values (1, 'a@example.com', 100, 'Oslo')")
    team.run("run", "feed")
    assert team.sql("select salary from shared.customers") == [(100,)]
    team.publish(customers=customers(None, "redact"))
    assert team.sql("select salary from shared.customers") == [("***",)]


PROPERTIES = {
    "local": {"permission": "604"},
    "sftp": {"permission": "604"},
    "hdfs": {"permission": "604", "replication": 1, "block_size": 2 << 20},
    "s3": {"storage_class": "REDUCED_REDUNDANCY"},
    "azure": {"access_tier": "Cool"},
}


@pytest.mark.parametrize("type", EVERY_STORE)
def test_each_store_takes_an_export_twice(start, new_store, tmp_path, type):
    site = new_store(type)
    feed = export(loads="all", properties=PROPERTIES.get(type))
    entity = {**ORDERS, "load_column": "city"}
    team = start(store=connection("out", site), orders=table("orders", COLUMNS), partner=dataset(entity), feed=feed)
    team.sql(f"insert into raw.orders values {ROWS}")
    team.run("run", "feed")
    team.sql("update raw.orders set city = '../a b' where id = 1")
    team.run("run", "feed")
    with site.open() as store:
        with store.reading("feed/manifest.json") as local:
            files = json.loads(local.read_text())["entities"][0]["files"]
        ending = "/part-00000.csv" if type == "hdfs" else ".csv"
        assert store.glob("feed/orders/**") == sorted(
            f"feed/orders/city={c}{ending}" for c in ("", "..%2Fa%20b", "Zo%C3%AB")
        )
        for file in files:
            with store.reading(f"feed/{file['path']}") as local:
                assert hashlib.sha256(local.read_bytes()).hexdigest() == file["sha256"]
        key = f"{store._driver.base}/feed/manifest.json"
        if type == "s3":
            assert (
                store._driver._client.head_object(Bucket="files", Key=key[1:])["StorageClass"] == "REDUCED_REDUNDANCY"
            )
        elif type == "azure":
            assert store._driver._client.get_blob_client(key[1:]).get_blob_properties().blob_tier == "Cool"
        elif type == "hdfs":
            status = store._driver._ask("GET", key, op="GETFILESTATUS").json()["FileStatus"]
            assert (status["permission"], status["blockSize"]) == ("604", 2 << 20)
        elif type != "ftp":
            assert (site.disk / "feed/manifest.json").stat().st_mode & 0o777 == 0o604
