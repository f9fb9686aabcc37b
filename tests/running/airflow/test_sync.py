import subprocess
import sys
from datetime import UTC, datetime

import pytest

from reconciler.model.diagnostics import CannotRun
from reconciler.model.work import Wait
from reconciler.running.airflow.manifest import MANIFEST_FILE, SourceClone, read_manifest
from reconciler.running.airflow.sync import DAG_FILE
from reconciler.running.airflow.worker import clone_for
from tests.support.team import Team, task


@pytest.mark.slow
def test_the_manifest_follows_what_is_live_and_nothing_else(start, tmp_path, monkeypatch):
    team = start(
        top=task("top", "select 1 as n", schedule="@daily"),
        between=task("between", "select n from marts.top", mode="view"),
        bottom=task("bottom", "select n from marts.between", schedule="@daily"),
    )
    team.git("clone", "-q", ".", tmp_path / "host")
    host, dags = Team(tmp_path / "host"), tmp_path / "dags"

    synced = host.json("airflow", "sync", dags)
    assert synced["written"] == [MANIFEST_FILE, DAG_FILE]
    assert "is a database file" in synced.err
    (dag,) = synced["dags"]
    assert dag["tasks"] == ["default/bottom", "default/top"]
    first = read_manifest(dags / MANIFEST_FILE)
    assert first.tasks["default/bottom"].waits == (Wait("default/top", policy="nearest"),)
    assert host.json("airflow", "sync", dags)["written"] == []

    later = datetime(2100, 1, 1, tzinfo=UTC)
    monkeypatch.setattr("reconciler.running.airflow.sync.now", lambda: later)
    (dags / DAG_FILE).write_text("# edited\n")
    team.publish(added=task("added", "select n from marts.top", schedule="@daily"), bottom=None)
    team.push_to_prod(rogue=task("rogue", "select 1 as n", schedule="@daily"))
    team.json("apply", status=1)
    assert host.json("airflow", "sync", dags)["dags"] == [{"id": dag["id"], "tasks": ["default/added", "default/top"]}]
    second = read_manifest(dags / MANIFEST_FILE)
    assert second.ledger_commit == team.git("rev-parse", "reconcile/ledger")
    assert second.tasks["default/top"].since == first.tasks["default/top"].since
    assert second.tasks["default/top"].readers == ("default/added",)
    assert second.tasks["default/added"].since == later
    assert (dags / DAG_FILE).read_text() == "# edited\n"
    assert sorted(path.name for path in dags.iterdir()) == [DAG_FILE, MANIFEST_FILE]


def test_a_sync_that_cannot_be_done_says_why_and_keeps_the_manifest(start, tmp_path):
    team = start(bootstrap=False)
    assert "no ledger" in team.run("airflow", "sync", tmp_path, status=2).err
    team.json("apply", "--bootstrap", team.git("rev-parse", "prod"))
    for content, advice in [('{"format": 2}', "upgrade reconcile"), ('{"format": 1', "delete it")]:
        (tmp_path / MANIFEST_FILE).write_text(content)
        assert advice in team.run("airflow", "sync", tmp_path, status=2).err
        assert (tmp_path / MANIFEST_FILE).read_text() == content


def test_a_worker_uses_the_clone_it_is_given_or_keeps_its_own(start, tmp_path):
    team = start(bootstrap=False)
    source = SourceClone(str(tmp_path / "another-host"), "", "prod")
    with pytest.raises(CannotRun, match="no clone"):
        clone_for(source, {})
    assert clone_for(source, {"RECONCILE_CLONE": str(team.path)}) == team.path

    environment = {"RECONCILE_REMOTE": str(team.path), "AIRFLOW_HOME": str(tmp_path / "home")}
    kept = clone_for(source, environment)
    assert kept.is_relative_to(tmp_path / "home")
    assert (kept / "reconcile.yaml").exists()
    team.path.rename(tmp_path / "gone")
    assert clone_for(source, environment) == kept


def test_parsing_loads_neither_git_nor_sql_nor_a_driver():
    code = "import sys, reconciler.running.airflow.timing; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"sqlglot", "duckdb", "yaml", "reconciler.git", "reconciler.kinds"}.intersection(loaded)
