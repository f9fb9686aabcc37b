import json
import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest

from tests.running.airflow.cluster import WORKERS, airflow_cluster
from tests.support.databases import PASSWORD, PostgresWarehouse, postgres_server
from tests.support.team import table, task

EARLY = {"cron": "0/30 * * * * ?", "timezone": "Asia/Kathmandu"}
LATE = {"cron": "10/30 * * * * ?", "timezone": "Asia/Kathmandu"}
AT = {"at": "$[yyyy-MM-dd HH:mm:ss]"}
PARAMS = {"top": {"type": "upstream", "from": "total", "output": "top"}, **AT}


def stamped(name, label, schedule):
    sql = f"select '${{at}}'::text as at, made, ${{top}} as top, amount, '{label}'::text as label from marts.total"
    return task(name, sql, mode="merge", key=["at"], params=PARAMS, schedule=schedule, restate="none")


CHAIN = {
    "total": task(
        "total",
        "select '${at}'::text as made, sum(amount) as amount from raw.orders",
        params=AT,
        outputs={"top": {"sql": "select max(id) from raw.orders", "default": 0}},
        schedule=EARLY,
    ),
    "beside": stamped("beside", "first", EARLY),
    "across": stamped("across", "first", LATE),
    "unwanted": task("unwanted", "select 1 as one", params=PARAMS, when="${top} > 100", schedule=EARLY),
    "slow": task("slow", "select pg_sleep(99)", mode="script", schedule=EARLY | {"retries": 1, "timeout": "1s"}),
    "doomed": task("doomed", "select 1 as one", depends_on=[{"id": "slow", "policy": "nearest"}], schedule=LATE),
}
FAILING = ["default.slow", "default.doomed"]


@contextmanager
def watching(clone, dags):
    command = [sys.executable, "-m", "reconciler", "-C", clone, "airflow", "sync", dags, "--watch", "1"]
    with subprocess.Popen(command) as process:
        try:
            yield
        finally:
            process.terminate()


def runs_of(airflow, task_id, state, commit):
    """The scheduled times of its runs at a ledger commit."""
    found = airflow.sql(
        "select logical_date, value from task_instance t join dag_run using (dag_id, run_id)"
        " join xcom using (dag_id, run_id, task_id) where task_id = %s and t.state = %s and key = 'ledger_commit'",
        f"default.{task_id}",
        state,
    )
    return sorted(at for at, value in found if commit in value)


def wait_for(airflow, commit, **states):
    def have_run():
        failed = airflow.sql("select task_id from task_instance where state = 'failed' and task_id <> all(%s)", FAILING)
        assert not failed, airflow.task_logs(failed[0][0])
        return all(runs_of(airflow, name, state, commit) for name, state in states.items())

    airflow.wait(have_run, states)


@pytest.mark.slow
def test_airflow_runs_what_is_published_as_the_embedded_runner_does_and_nothing_else(start, tmp_path, monkeypatch):
    monkeypatch.setenv("WAREHOUSE_PASSWORD", PASSWORD)
    with postgres_server() as port:
        warehouse = PostgresWarehouse(tmp_path, port)
        settings = warehouse.settings | {"password": {"env": "WAREHOUSE_PASSWORD"}}
        connection = {"kind": "Connection", "name": "warehouse", "type": "postgres", "prod": settings}
        team = start(warehouse=json.dumps(connection), orders=table("orders"), **CHAIN)
        warehouse.sql("insert into raw.orders values (1, 10, 'a'), (7, 5, 'b')")
        for clone in ("syncing", "given"):
            team.git("clone", "-q", ".", tmp_path / clone)
        clones = {"one": {"RECONCILE_REMOTE": str(team.path)}, "two": {"RECONCILE_CLONE": str(tmp_path / "given")}}
        environments = {name: clones[name] | {"WAREHOUSE_PASSWORD": PASSWORD} for name in WORKERS}

        with airflow_cluster(tmp_path / "airflow", port, environments) as airflow:
            began = datetime.now(UTC)
            with watching(tmp_path / "syncing", airflow.dags):
                commit = team.git("rev-parse", "reconcile/ledger")
                wait_for(airflow, commit, beside="success", across="success", unwanted="skipped", slow="failed")
                assert "attempt 2 of 2" in airflow.task_logs("default.slow")
                assert "time-out of 1 s" in airflow.task_logs("default.slow")
                airflow.wait(lambda: "default/slow has not succeeded" in airflow.task_logs("default.doomed"), "doomed")
                assert {row[2:] for row in warehouse.rows("marts.beside")} == {(7, 15, "first")}
                assert warehouse.rows("marts.unwanted") == []
                dags = sorted(airflow.sql("select dag_id from dag"))

                added = task("added", "select count(*) as n from marts.beside", schedule=EARLY)
                team.publish(beside=stamped("beside", "second", EARLY), added=added, slow=None, doomed=None)
                rogue = task("rogue", "select 1 as one", schedule=EARLY)
                team.push_to_prod(across=stamped("across", "unreviewed", LATE), rogue=rogue)
                assert set(team.json("apply", status=1).statuses.values()) == {"unapproved"}
                commit = team.git("rev-parse", "reconcile/ledger")
                wait_for(airflow, commit, beside="success", across="success", added="success")

            assert sorted(airflow.sql("select dag_id from dag")) == dags
            assert not airflow.sql("select from task_instance where task_id = 'default.rogue'")
            times = [at for (at,) in airflow.sql("select logical_date from dag_run")]
            assert min(times) > began
            assert {at.second for at in times} <= {0, 30, 10, 40}
            assert all(airflow.tasks_done_by(worker) for worker in WORKERS)
            newest = {name: runs_of(airflow, name, "success", commit)[-1] for name in ("beside", "across")}

        assert {row[2:] for row in warehouse.rows("marts.across")} == {(7, 15, "first")}
        assert all(at == made for at, made, *_ in warehouse.rows("marts.beside"))
        for name, at in newest.items():
            by_airflow = warehouse.rows(f"marts.{name}")
            warehouse.sql(f"delete from marts.{name}", "delete from marts.total")
            team.json("run", "total", "--at", at.replace(second=at.second // 30 * 30).isoformat())
            team.json("run", name, "--at", at.isoformat())
            (embedded,) = warehouse.rows(f"marts.{name}")
            assert embedded in by_airflow
            assert embedded[2:] == (7, 15, "second" if name == "beside" else "first")
