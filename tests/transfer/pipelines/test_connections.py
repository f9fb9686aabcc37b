"""Pipelines that write to servers and stores, through the command line."""

import json
import subprocess
import sys

import pytest

from tests.support.copies import FILES, pipeline
from tests.support.servers import wait_until
from tests.support.stores import EVERY_STORE

pytestmark = pytest.mark.slow


def connection(name, type, settings):
    return json.dumps({"kind": "Connection", "name": name, "type": type, "prod": settings})


def connection_to(db):
    files = {"path": str(db.path)} if db.type == "duckdb" else {"password": {"file": str(db.root / "password")}}
    return connection("there", db.type, db.settings | files)


def test_a_target_is_made_widened_renamed_kept_and_dropped_on_any_engine(start, db):
    def load(table, columns="1 as id", **keys):
        output = {"connection": "there", "table": table, "mode": "merge", "key": ["id"], "primary_key": ["id"]}
        return pipeline("load", {"input": {"query": f"select {columns}"}}, {"output": output}, **keys)

    team = start(there=connection_to(db), load=load("raw.a"))
    team.json("run")
    team.publish(load=load("raw.b", "2 as id, 'x' as note"))
    team.json("run")
    assert (db.relations(), db.rows("raw.b")) == ({"raw.b": "table"}, [(1, None), (2, "x")])
    assert team.json("drift")["drift"] == []

    team.commit(load=load("raw.b"))
    assert team.json("plan", status=1).codes() == [("data-loss", "default/load")]
    team.publish(load=None)
    assert len(db.rows("raw.b")) == 2
    team.publish(load=load("raw.b", "2 as id, 'x' as note", on_delete="drop"))
    assert len(db.rows("raw.b")) == 2
    team.publish(load=None)
    assert db.relations() == {}


def test_a_kill_half_way_leaves_a_table_as_it_was(start, db, tmp_path):
    """The second file is read once the first has been written. Its store stalls, and says so."""
    columns = [{"name": "id", "type": "int"}]
    steps = [{"input": {"connection": "files", "path": "*.csv", "columns": columns}}]
    load = pipeline("load", *steps, {"output": {"connection": "there", "table": "raw.t"}})
    team = start(there=connection_to(db), store=FILES, load=load)
    team.write({"data/files/a.csv": "id\n1\n"})
    team.json("run")
    team.write({"data/files/a.csv": "id\n" + "2\n" * 130_000, "data/files/b.csv": "id\n3\n"})

    killed_at(team, tmp_path, "fetch", "path.endswith('b.csv')")

    assert db.rows("raw.t") == [(1,)]
    team.write({"data/files/a.csv": "id\n2\n"})
    team.json("run")
    assert db.rows("raw.t") == [(2,), (3,)]


def test_a_kill_before_the_last_step_leaves_a_file_as_it_was(start, tmp_path):
    output = {"output": {"connection": "files", "path": "out.csv"}}
    team = start(store=FILES, load=pipeline("load", {"input": {"query": "select 1 as id"}}, output))
    team.write({"data/files/out.csv": "old"})

    killed_at(team, tmp_path, "move", "True")

    assert (team.path / "data/files/out.csv").read_text() == "old"
    team.json("run")
    assert (team.path / "data/files/out.csv").read_text() == "id\n1\n"


def killed_at(team, folder, method, condition):
    stalling = f"""
import pathlib, time
from reconciler.cli import main
from reconciler.storage.local import _Local
real = _Local.{method}
def stalled(self, path, other):
    if {condition}:
        pathlib.Path({str(folder / "stalled")!r}).touch()
        time.sleep(600)
    return real(self, path, other)
_Local.{method} = stalled
main()
"""
    with subprocess.Popen([sys.executable, "-c", stalling, "-C", team.path, "run"]) as run:
        try:
            wait_until((folder / "stalled").exists, "the run to stall")
        finally:
            run.kill()


@pytest.mark.parametrize("type", EVERY_STORE)
def test_rows_go_out_to_a_store_and_back_and_no_parameter_leaves_its_base(start, new_store, type):
    site, file = new_store(type), {"connection": "files", "path": "${folder}/rows.csv.gz"}
    columns, keys = [{"name": "id", "type": "int"}], {"params": {"folder": "day=1"}}
    team = start(
        store=connection("files", type, site.within("base").settings),
        out=pipeline("out", {"input": {"query": "select 7 as id"}}, {"output": file}, **keys),
        back=pipeline("back", {"input": file | {"columns": columns}}, {"output": {"table": "raw.t"}}, **keys),
    )
    for name in ("out", "back"):
        team.json("run", name)
        for folder in ("..", "a/../..", "/tmp"):
            assert "leave the" in team.run("run", name, "--param", f"folder={folder}", status=None).text
    assert team.sql("from raw.t") == [(7,)]
    with site.open() as store:
        assert store.glob("**") == ["base/day=1/rows.csv.gz"]


@pytest.mark.parametrize("dev", ["data/files/", "./data/files", "data/dev"])
def test_a_dev_run_writes_only_to_a_base_of_its_own(start, dev):
    team = start()
    stores = FILES.replace("}}", f"}}, dev: {{base: {dev}}}}}")
    columns = [{"name": "id", "type": "int"}]
    steps = [{"input": {"connection": "files", "path": "in.csv", "columns": columns}}]
    load = pipeline("load", *steps, {"output": {"connection": "files", "path": "out.csv"}})
    team.write({f"{dev}/in.csv": "id\n1\n"}, store=stores, load=load)

    said = team.run("run", "--env", "dev", status=None)

    assert not (team.path / "data/files/out.csv").exists()
    assert (team.path / "data/dev/out.csv").exists() if dev == "data/dev" else "a file of prod" in said.text
