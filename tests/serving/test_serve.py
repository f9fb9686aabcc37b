"""`serve` as a real process, on schedules of seconds."""

import json
import re
import socket
import sqlite3
import threading
import time
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

from tests.support.servers import wait_until
from tests.support.tasks import output_of, script
from tests.support.team import shapes_only, task

pytestmark = pytest.mark.slow

EACH_SECOND = "* * * * * ?"
STAMP = {"at": "$[yyyy-MM-dd HH:mm:ss]"}
SERVE = ("serve", "--port", 0, "--interval", 0.5)


def wait_for_idle_pull(url):
    """The next pull may start one more apply. While that runs, pulls are three seconds apart or more."""
    times = []

    def has_pulled_again_soon():
        metrics = httpx.get(f"{url}/metrics", trust_env=False).text
        last = float(re.search(r"^reconcile_last_pull_timestamp_seconds (.*)", metrics, re.MULTILINE)[1])
        times.extend({last} - set(times))
        return len(times) > 2 and times[-1] - times[-2] < 3

    wait_until(has_pulled_again_soon, "a pull with no apply")


def times_of(team, name, status="succeeded"):
    listed = team.json("runs", "--status", status, "-n", 10_000)["runs"]
    return sorted(datetime.fromisoformat(run["at"]) for run in listed if run["id"] == f"default/{name}")


def wait_for_run(team, name, after):
    wait_until(lambda: any(at > after for at in times_of(team, name)), f"a run of {name}")


def assert_every_second_once(rows, at_least):
    stamps = sorted(datetime.fromisoformat(stamp) for (stamp,) in rows)
    assert len(stamps) >= at_least
    assert stamps == [stamps[0] + timedelta(seconds=n) for n in range(len(stamps))]


def test_killed_and_restarted_it_loses_and_doubles_no_period(db, start_on, spawn):
    db.sql("create schema raw", "create table raw.plain (stamp varchar(20))")
    each = {"schedule": EACH_SECOND, "params": STAMP}
    team = start_on(
        db,
        project=shapes_only(),
        stage=task("stage", "select concat('${at}', '') as stamp", **each),
        log=task("log", "select stamp from marts.stage", mode="append", schedule=EACH_SECOND),
        plain=task("plain", "insert into raw.plain values ('${at}')", mode="script", **each),
        latest=task("latest", "select 1 as n", schedule={"cron": EACH_SECOND, "catch_up": "latest"}),
    )
    began = datetime.now(UTC).replace(microsecond=0)
    for kill_at in (r"(?s)(default/log .*){2}", "default/stage .* succeeded", r"(?s)(default/plain .*){3}"):
        serving = spawn(team, *SERVE)
        serving.until(kill_at)
        serving.kill()
        time.sleep(2)
    # As if each kill had come between the commit and the note of it: all of the last three periods are asked for again.
    _move_cursors_back(team, timedelta(seconds=3), not_before=times_of(team, "log")[0])
    serving, restarted = spawn(team, *SERVE), datetime.now(UTC)
    for name in ("log", "plain", "latest"):
        wait_for_run(team, name, restarted)
    assert serving.stop() == 0

    periods = (restarted - times_of(team, "log")[0]).seconds
    assert times_of(team, "log")[0] > began
    assert_every_second_once(db.rows("marts.log"), periods)
    assert_every_second_once(db.rows("raw.plain"), periods)
    assert "already loaded" in serving.said
    assert times_of(team, "latest", "failed") == []
    latest = times_of(team, "latest")
    assert 0 < len(set(latest)) <= (latest[-1] - latest[0]).seconds


def _move_cursors_back(team, by, not_before):
    with sqlite3.connect(team.path / ".git/reconcile/runs.sqlite") as store:
        for key, value in store.execute("select * from state where key like 'cursor %'").fetchall():
            cursor = json.loads(value)
            cursor["through"] = max(datetime.fromisoformat(cursor["through"]) - by, not_before).isoformat()
            store.execute("update state set value = ? where key = ?", (json.dumps(cursor), key))
    store.close()


def test_run_apply_and_serve_share_one_duckdb_file(start_unbuilt, spawn):
    slow = "select max(hash(range)) as n from range(5000000)"
    team = start_unbuilt(
        log=task("log", "select '${at}' as stamp", mode="append", schedule=EACH_SECOND, params=STAMP),
        long=task("long", slow),
    )
    serving = spawn(team, *SERVE, "--no-apply")
    serving.until("default/log .* succeeded")
    long = spawn(team, "backfill", "long", "--from", "1990-01-01", "--to", "2026-01-01")  # it would take many minutes
    long.until("succeeded")
    busy_since = datetime.now(UTC)
    assert team.publish(new=task("new", "select 1 as n", schedule=EACH_SECOND)).statuses == {"default/new": "published"}
    team.run("run", "new")
    wait_for_run(team, "log", busy_since)
    serving.until("default/new .* succeeded")
    assert long.process.poll() is None
    assert (long.stop(), serving.stop()) == (1, 0)
    assert team.json("runs", "--status", "failed", "--status", "running")["runs"] == []
    assert_every_second_once(team.sql("from marts.log"), 2)


@pytest.fixture
def webhook(monkeypatch):
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("RECONCILE_WEBHOOK_URL", f"http://127.0.0.1:{server.server_port}/hook/s3cr3t")
        yield received
        server.shutdown()


def test_it_publishes_what_is_approved_reports_failures_and_outlasts_its_remote(start, spawn, webhook, tmp_path):
    paused = task("tick", "select 1 as n", schedule={"cron": EACH_SECOND, "state": "paused"})
    team = start(tick=paused)
    hub = tmp_path / "hub.git"
    team.git("clone", "-q", "--mirror", ".", str(hub))
    team.git("remote", "add", "origin", str(hub))
    team.git("fetch", "-q")
    serving = spawn(team, *SERVE)
    url = serving.until(r"(http://\S+)/health")[1]
    assert url.startswith("http://127.0.0.1:")
    assert "another `reconcile serve`" in team.run(*SERVE, status=2).err

    team.commit(
        tick=paused.replace("paused", "normal") + "outputs: {n: {sql: select 7, default: 0}}\n",
        bad=script("bad", 'env; exit "$n"', schedule="0/2 * * * * ?", params={"n": output_of("tick")}),
        after=script("after", "true", schedule="0/2 * * * * ?", depends_on=["bad"]),
    )
    team.git("push", "-q", "origin", "dev")
    released = datetime.now(UTC).replace(microsecond=0)
    team.release()
    serving.until("default/after .* cancelled .* default/bad has not succeeded")
    wait_until(lambda: webhook, "the webhook")
    assert (webhook[0]["event"], webhook[0]["run"]["message"]) == ("run-failed", "The script exited with status 7.")
    assert times_of(team, "tick")[0] > released
    wait_until(lambda: "Published" in serving.said, "the apply")
    assert httpx.get(f"{url}/health", trust_env=False).json()["failing"] == ["runs"]

    wait_for_idle_pull(url)
    hub.rename(tmp_path / "gone")
    serving.until("the pull failed")
    wait_for_run(team, "tick", datetime.now(UTC))
    health = httpx.get(f"{url}/health", trust_env=False)
    assert health.status_code == 200
    assert health.json()["failing"] == ["pull", "runs"]
    metrics = httpx.get(f"{url}/metrics", trust_env=False).text
    assert "reconcile_scheduled_tasks 3.0" in metrics
    assert 'reconcile_runs_total{status="failed"} 0.0' not in metrics
    (tmp_path / "gone").rename(hub)
    serving.until("The pull works again")
    assert serving.stop() == 0
    assert [event["event"] for event in webhook].count("pull-failed") == 1
    assert "s3cr3t" not in serving.said + team.run("runs", "--log", "bad").out + json.dumps(webhook)


def test_a_stop_lets_runs_end_and_one_that_it_cuts_short_runs_again(start, spawn, tmp_path):
    began, go = tmp_path / "began", tmp_path / "go"
    wait = f'echo "$at" >> {began}; until test -e {go}; do sleep 0.1; done'
    team = start(wait=script("wait", wait, schedule=EACH_SECOND, params=STAMP))
    serving = spawn(team, *SERVE, "--grace", 0.2)
    wait_until(began.exists, "the script")
    assert serving.stop() == 0
    [cut_short] = times_of(team, "wait", "cancelled")

    serving = spawn(team, *SERVE)
    wait_until(lambda: began.read_text().count("\n") == 2, "the script again")
    serving.process.terminate()
    serving.until("Stopping")
    go.touch()
    assert serving.process.wait(90) == 0
    assert times_of(team, "wait") == [cut_short]


def test_a_change_that_is_not_approved_is_reported_once_and_the_live_version_goes_on(start, spawn, webhook):
    team = start(
        tick=task("tick", "select 1 as n", schedule=EACH_SECOND),
        dry=task("dry", "select 1 as n", schedule={"cron": EACH_SECOND, "state": "dry-run"}),
    )
    team.push_to_prod(tick=task("tick", "select 2 as n", schedule=EACH_SECOND))
    serving = spawn(team, *SERVE)
    url = serving.until(r"(http://\S+)/health")[1]
    wait_until(lambda: webhook, "the webhook")
    for name in ("tick", "dry"):
        wait_for_run(team, name, datetime.now(UTC))
    health = httpx.get(f"{url}/health", trust_env=False).json()
    assert (health["status"], health["failing"]) == ("degraded", ["apply"])
    assert "reconcile_apply_failing 1.0" in httpx.get(f"{url}/metrics", trust_env=False).text
    assert serving.stop() == 0
    [event] = webhook
    assert event["event"] == "apply-failed"
    assert "default/tick: unapproved" in event["message"]
    assert (team.sql("from marts.tick"), team.sql("from marts.dry")) == ([(1,)], [])


def test_what_keeps_it_from_starting_is_named(start, monkeypatch):
    team = start(bootstrap=False)
    assert "--bootstrap" in team.run(*SERVE, status=2).err
    team.json("apply", "--bootstrap", team.git("rev-parse", "prod"))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen" in team.run("serve", "--port", taken.getsockname()[1], status=2).err
    monkeypatch.setenv("RECONCILE_WEBHOOK_URL", "s3cr3t")
    refused = team.run(*SERVE, status=2).err
    assert "is not a URL" in refused
    assert "s3cr3t" not in refused


def test_a_period_outlasts_its_databases_outage_and_health_shows_it(postgres, start_on, spawn):
    log = task("log", "select '${at}' as stamp from pg_sleep(0.5)", mode="append", schedule=EACH_SECOND, params=STAMP)
    team = start_on(postgres, project=shapes_only(), log=log)
    serving = spawn(team, *SERVE)
    url = serving.until(r"http://\S+/health")[0]
    serving.until("default/log .* succeeded")
    with postgres.connect(user="admin", dbname="postgres") as admin:
        admin.execute("alter database warehouse allow_connections false")
        try:
            admin.execute("select pg_terminate_backend(pid) from pg_stat_activity where datname = 'warehouse'")
            wait_until(lambda: len(times_of(team, "log", "failed")) > 1, "a second attempt")
            health = httpx.get(url, trust_env=False).json()
        finally:
            admin.execute("alter database warehouse allow_connections true")
    [failed] = set(times_of(team, "log", "failed"))
    assert (health["status"], health["failing"]) == ("degraded", ["runs"])
    assert [(each["id"], datetime.fromisoformat(each["at"])) for each in health["periods"]["failed"]] == [
        ("default/log", failed)
    ]
    wait_for_run(team, "log", failed + timedelta(seconds=1))
    wait_until(lambda: httpx.get(url, trust_env=False).json()["status"] == "ok", "health to recover")
    assert serving.stop() == 0
    assert_every_second_once(postgres.rows("marts.log"), 4)
