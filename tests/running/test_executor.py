"""Retries, time-outs, parallel tasks and stops, through the command line."""

import errno
import os
from urllib.parse import quote

import pytest

from reconciler.engines.base.sql_engine import SqlEngine
from reconciler.model.operations import WorkFailed
from tests.support.databases import PASSWORD
from tests.support.servers import free_port, wait_until
from tests.support.tasks import output_of, script
from tests.support.team import shapes_only, table, task

pytestmark = pytest.mark.slow

ENDLESS = {
    "duckdb": "select max(hash(range)) from range(100000000000000)",
    "postgres": "select count(*) from pg_sleep(600)",
    "mysql": "select count(*) from information_schema.collations a, information_schema.collations b where sleep(1) = 0",
}
AWKWARD = ["it's", 'a "b"', "back\\slash\\", "\\'; drop table raw.orders; --", "$(exit 1) `x` ${y} %s é"]


def daily(**keys):
    return {"cron": "@daily", **keys}


def test_a_failure_is_tried_again_as_often_as_asked(start, tmp_path):
    team = start(
        flaky=script("flaky", f"test -e {tmp_path}/seen || ! touch {tmp_path}/seen", schedule=daily(retries=5)),
        broken=script("broken", f"echo tried >> {tmp_path}/tries; echo why >&2; exit 3", schedule=daily(retries=1)),
    )
    ran = team.json("run", status=1)
    assert ran.by_id("runs", "status") == {"default/flaky": "succeeded", "default/broken": "failed"}
    assert ran.by_id("runs", "attempts") == {"default/flaky": 2, "default/broken": 2}
    assert (tmp_path / "tries").read_text() == "tried\ntried\n"
    log = team.json("runs", "--log", "broken")["log"]
    assert log.count("why\n") == 2
    assert "attempt 2 of 2" in log


def test_a_time_out_ends_the_query_and_leaves_the_old_rows(db, start_on):
    endless = task("slow", "select 2 as n", tests=[{"sql": ENDLESS[db.type]}], schedule=daily(timeout="1s"))
    team = start_on(db, project=shapes_only(), slow=endless, quick=task("quick", "select 1 as n"))
    db.sql("insert into marts.slow values (1)")
    ran = team.json("run", "--jobs", 1, status=1)
    assert "time-out of 1 s" in ran.by_id("runs", "message")["default/slow"]
    assert db.rows("marts.slow") == db.rows("marts.quick") == [(1,)]


def test_a_time_out_ends_a_script_with_what_it_started(start, tmp_path):
    fifo = tmp_path / "held"
    command = f"mkfifo {fifo}; exec 3<>{fifo}; sleep 600 & wait"
    team = start(slow=script("slow", command, schedule=daily(timeout="2s")))
    assert "time-out of 2 s" in team.run("run", status=1).out

    def has_no_reader():
        try:
            os.close(os.open(fifo, os.O_WRONLY | os.O_NONBLOCK))
        except OSError as error:
            return error.errno == errno.ENXIO

    wait_until(has_no_reader, "the script's child to end")


def test_independent_tasks_run_side_by_side_up_to_the_limit(start, tmp_path):
    def meeting(name):
        wait = f'until test "$(grep -c began {events})" -ge "$company"; do sleep 0.05; done'
        command = f"echo began >> {events}; {wait}; echo ended >> {events}"
        return script(name, command, params={"company": 3}, schedule=daily(timeout="60s"))

    events = tmp_path / "events"
    team = start(**{name: meeting(name) for name in "abc"})
    team.run("run", "--jobs", 3)
    assert events.read_text().split() == ["began"] * 3 + ["ended"] * 3
    events.unlink()
    team.run("run", "--jobs", 1, "--param", "company=1")
    assert events.read_text().split() == ["began", "ended"] * 3


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_run_that_is_cut_short_leaves_the_old_rows_and_is_listed_as_cancelled(start_unbuilt, spawn, ending):
    team = start_unbuilt(slow=task("slow", "select 2 as n", tests=[{"sql": ENDLESS["duckdb"]}]))
    team.sql("insert into marts.slow values (1)")
    running = spawn(team, "run")
    wait_until(lambda: team.json("runs", "--status", "running")["runs"], "the run")
    getattr(running, ending)()
    assert "Traceback" not in running.said
    assert team.json("runs").by_id("runs", "status") == {"default/slow": "cancelled"}
    assert team.sql("from marts.slow") == [(1,)]


def test_a_publish_waits_for_the_run_on_its_table(postgres, start_on, spawn):
    gated = "select id from raw.orders where pg_advisory_xact_lock_shared(7) is not null"
    team = start_on(postgres, orders=table("orders"), copy=task("copy", gated))
    postgres.sql("insert into raw.orders (id) values (1)")
    team.commit(copy=task("copy", "select id, note from raw.orders"))
    team.release()

    def sessions_waiting():
        return postgres.sql("select count(*) from pg_locks where not granted")[0][0]

    with postgres.connect() as gate:
        gate.execute("select pg_advisory_lock(7)")
        running = spawn(team, "run")
        wait_until(lambda: sessions_waiting() == 1, "the run")
        applying = spawn(team, "apply")
        wait_until(lambda: sessions_waiting() == 2, "the publish")
        assert postgres.columns("marts.copy") == ["id"]
    assert (running.process.wait(90), applying.process.wait(90)) == (0, 0)
    assert postgres.rows("marts.copy") == [(1, None)]


def test_values_stay_values_from_the_command_line_through_sql_a_script_and_their_outputs(db, start_on):
    def selecting(name, **keys):
        return task(name, "select concat('${v}', '') as v", **keys)

    passing = 'printf "v=%s\\n" "${v}" >> "$RECONCILE_OUTPUT"'
    team = start_on(
        db,
        orders=table("orders"),
        first=selecting("first", params={"v": "x"}, outputs={"v": {"sql": "select v from marts.first"}}),
        shell=script("shell", passing, params={"v": output_of("first", "v")}, outputs=["v"]),
        last=selecting("last", params={"v": output_of("shell", "v")}),
        plain=task("plain", "insert into raw.orders (note) values ('${v}')", mode="script", params={"v": "x"}),
        bare=task("bare", "select ${n} as n", params={"n": 1}),
    )
    for value in AWKWARD:
        team.run("run", "first", "plain", "--param", f"v={value}")
        team.run("run", "shell", "last")
        assert db.rows("marts.first") == db.rows("marts.last") == [(value,)]
    assert sorted(note for *_, note in db.rows("raw.orders")) == sorted(AWKWARD)
    assert "put it in quotes" in team.run("run", "bare", "--param", "n=1; drop table raw.orders", status=1).out


def test_a_wrong_password_or_a_server_that_is_down_is_named_with_no_secret(server, start_on):
    url = f"{server.type}://etl:{quote(PASSWORD, safe='')}@127.0.0.1:{server.login['port']}/warehouse"
    server.settings = {"url": {"file": "data/url"}}
    (server.root / "repo/data").mkdir(parents=True)
    (server.root / "repo/data/url").write_text(url)
    team = start_on(server, one=task("one", "select 1 as n"))
    team.write({"data/login": "wrong-s3cr3t"})
    refused = team.run("run", status=1).text
    assert "password" in refused
    team.write({"data/login": PASSWORD, "data/url": url.replace(str(server.login["port"]), str(free_port()))})
    down = team.run("run", status=1).text
    assert "refused" in down
    said = refused + down + team.run("runs", "--log", 1).text + team.run("runs", "--log", 2).text
    assert not any(secret in said for secret in ("s3cr3t", "hunter2", "Traceback"))


def test_a_secret_that_a_script_prints_is_hidden_in_its_log(start, monkeypatch):
    monkeypatch.setenv("RATES_TOKEN", "t0ken-of-ours")
    team = start(loud=script("loud", 'echo "using $RATES_TOKEN"', env=["RATES_TOKEN"]))
    team.run("run")
    assert "using ***" in team.run("runs", "--log", "loud").out


def test_apply_runs_what_it_published_and_what_that_affects(start_unbuilt):
    team = start_unbuilt(
        top=task("top", "select 1 as n"),
        below=task("below", "select n from marts.top"),
        apart=task("apart", "select 1 as n"),
    )
    team.commit(top=task("top", "select 2 as n"))
    team.release()
    assert team.json("apply", "--run").by_id("runs", "trigger") == {"default/top": "apply", "default/below": "apply"}
    assert (team.sql("from marts.below"), team.sql("from marts.apart")) == ([(2,)], [])


def test_dev_runs_the_working_tree_and_never_writes_to_prod(start_unbuilt):
    def connection(dev):
        return f"{{kind: Connection, name: warehouse, type: duckdb, prod: {{path: data/prod.duckdb}}, {dev}}}"

    team = start_unbuilt(top=task("top", "select 1 as n"))
    team.write(top=task("top", "select 2 as n, 3 as more"))
    assert "no `dev` settings" in team.run("run", "--env", "dev", status=1).out
    team.write(warehouse=connection("dev: {path: data/prod.duckdb}"))
    assert "a table of prod" in team.run("run", "--env", "dev", status=1).out
    team.write(warehouse=connection("dev: {path: data/prod.duckdb, schema_map: {marts: mine}}"))
    team.run("run", "--env", "dev")
    assert (team.sql("from mine.top"), team.sql("from marts.top")) == ([(2, 3)], [])
    assert team.json("runs", "--env", "prod")["runs"] == []


def failing_once(monkeypatch, *, after_commit):
    """The session is lost just before the first load, or just after it."""
    load, failures = SqlEngine.load, [WorkFailed("database-error", "The connection was lost.")]

    def faulty(*arguments):
        loaded = load(*arguments) if after_commit or not failures else None
        if failures:
            raise failures.pop()
        return loaded

    monkeypatch.setattr(SqlEngine, "load", faulty)


@pytest.mark.parametrize(
    ("after_commit", "again", "status", "rows"),
    [(True, True, "succeeded", 2), (False, True, "succeeded", 2), (False, False, "failed", 1)],
)
def test_a_retry_appends_once_and_tells_its_own_load_from_an_older_one(
    start_unbuilt, monkeypatch, after_commit, again, status, rows
):
    team = start_unbuilt(log=task("log", "select 1 as n", mode="append", schedule=daily(retries=1)))
    team.run("run", "--at", "2026-01-02")
    failing_once(monkeypatch, after_commit=after_commit)

    [ran] = team.json("run", "--at", "2026-01-02", *["--again"] * again, status=None)["runs"]

    assert (ran["status"], ran["attempts"], len(team.sql("from marts.log"))) == (status, 2, rows)


def test_an_output_that_holds_a_secret_undoes_the_load_and_is_stored_nowhere(start):
    outputs = {"key": {"sql": "select '${glb_key}'"}}
    team = start(
        key="{kind: Variable, name: glb_key, value: {env: PARTNER_KEY}}",
        log=task("log", "select 1 as n", mode="append", outputs=outputs),
    )
    team.env = {"PARTNER_KEY": "s3cret-of-the-partner"}

    assert "holds a secret" in team.run("run", status=1).text
    assert team.sql("from marts.log") == team.sql("from _reconcile.loads") == []
