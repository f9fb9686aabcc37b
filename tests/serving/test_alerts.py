"""Alerts from a real `serve`, to a mail server and to fakes of the chat services, by their makers' documents."""

import email
import json
import random
from datetime import UTC, datetime, timedelta
from email.policy import default

import pytest
from aiosmtpd.controller import Controller

from reconciler.expressions.scheduled_times import deadline_of, latest_overdue, times_between
from reconciler.model.alerts import Alert
from reconciler.model.work import Timing
from reconciler.views.alerts import webhook_body
from tests.support.servers import free_port, wait_until
from tests.support.servers_http import Loopback, Reply
from tests.support.tasks import script
from tests.support.team import document, task

EACH_SECOND = "* * * * * ?"
SERVE = ("serve", "--port", 0, "--interval", 0.5, "--no-apply")


def text_in(kind, body):
    """Return what a service would show, or None if it would refuse the body."""
    if kind == "teams":
        [attachment] = body["attachments"] if body.get("type") == "message" else [{}]
        if attachment.get("contentType") != "application/vnd.microsoft.card.adaptive" or len(json.dumps(body)) > 28_000:
            return None
        return "\n".join(run["text"] for block in attachment["content"]["body"] for run in block["inlines"])
    if kind == "google-chat" and (body.keys() - {"text", "thread", "cardsV2"} or len(body["text"].encode()) > 4096):
        return None
    return body.get("text")


@pytest.fixture
def hooks(monkeypatch):
    received = {kind: [] for kind in ("slack", "teams", "google-chat", "json")}

    def answer(request):
        kind = request.path.split("/")[1]
        if (text := text_in(kind, request.body)) is None:
            return Reply(400)
        received[kind].append(request.body if kind == "json" else text)
        return Reply(200)

    with Loopback(answer) as server:
        for kind in received:
            monkeypatch.setenv(kind.replace("-", "_").upper(), f"{server.url}/{kind}/a@s3cr3t")
        yield received | {"server": server}


@pytest.fixture
def mailbox(monkeypatch):
    received = []

    class Handler:
        async def handle_DATA(self, server, session, envelope):
            received.append((envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=default)))
            return "250 OK"

    server = Controller(Handler(), hostname="127.0.0.1", port=free_port(), server_hostname="localhost")
    server.start()
    monkeypatch.setenv("EMAIL", f"smtp://127.0.0.1:{server.port}")
    yield received
    server.stop()


def to(kind, **keys):
    return {"type": kind, "url": {"env": kind.replace("-", "_").upper()}, **keys}


def project(name, *alerts, **keys):
    return document("Project", name, alerts=list(alerts), defaults={"on_publish": "wait"}, **keys)


def events(hooks):
    return [(each["event"], each.get("id")) for each in hooks["json"]]


@pytest.mark.slow
def test_a_failure_is_told_once_in_each_form_across_a_restart_and_so_is_the_recovery(
    start, spawn, hooks, mailbox, tmp_path
):
    fixed, keys = tmp_path / "fixed", {"project": "sales", "schedule": EACH_SECOND}
    team = start(
        sales=project(
            "sales", to("slack"), to("teams"), to("google-chat"), to("email", to=["oncall@example.com"]), owner="dana"
        ),
        other=project("other", to("json")),
        load=script("load", f"test -e {fixed}", **keys),
        report=script("report", depends_on=["load"], **keys),
        mail=script("mail", depends_on=["report"], **keys),
    )
    said = ""
    for _ in range(2):
        serving = spawn(team, *SERVE, "--public-url", "https://console.example/")
        serving.until(r"(?s)(sales/load .*? failed.*?){3}")
        said += serving.said
        if said == serving.said:
            assert serving.stop() == 0
    fixed.touch()
    texts = [hooks[kind] for kind in ("slack", "teams", "google-chat")]
    wait_until(lambda: all(len(each) == 2 for each in (*texts, mailbox)), "the recovery")
    assert serving.stop() == 0
    assert (mailbox[0][0], mailbox[1][1]["Subject"]) == (
        ["oncall@example.com"],
        "[reconcile] sales/load succeeds again",
    )
    for failure, recovery in (*texts, [message.get_content() for _, message in mailbox]):
        for part in (
            "sales/load failed",
            "exited with status 1",
            "Owner: dana",
            "Cancelled: sales/mail, sales/report",
            "https://console.example/objects/sales/load/-/runs?run=1",
            "reconcile retry sales/load",
        ):
            assert part in failure
        assert "succeeds again" in recovery
        assert "have not run again" in recovery
    assert hooks["json"] == []
    assert "s3cr3t" not in said
    assert {each["id"] for each in team.json("retry")["runs"]} == {"sales/load", "sales/report", "sales/mail"}


@pytest.mark.slow
def test_warnings_and_deadlines_alert_and_a_receiver_that_is_down_gets_them_later(start, spawn, hooks, tmp_path):
    go = tmp_path / "go"
    tests = [{"sql": "select n from marts.warns", "severity": "warning"}]
    team = start(
        project=project("default", to("json")),
        warns=task("warns", "select 424242 as n", tests=tests, schedule=EACH_SECOND),
        late=script(
            "late",
            f"until test -e {go}; do sleep 0.1; done",
            schedule={"cron": EACH_SECOND, "deadline": "3s", "catch_up": "latest"},
        ),
    )
    with hooks["server"].down():
        serving = spawn(team, *SERVE)
        wait_until(lambda: hooks["server"].requests, "a first try")
    wait_until(lambda: len(hooks["json"]) == 2, "both alerts")
    go.touch()
    wait_until(lambda: len(hooks["json"]) >= 3, "the recovery")
    assert serving.stop() == 0
    assert events(hooks)[:3] == [
        ("tests-warned", "default/warns"),
        ("deadline-missed", "default/late"),
        ("recovered", "default/late"),
    ]
    assert "424242" not in json.dumps(hooks["json"])


@pytest.mark.slow
def test_a_connection_that_cannot_be_opened_is_one_cause(postgres, start_on, spawn, hooks):
    tasks = {name: task(name, "select 1 as n", schedule=EACH_SECOND) for name in "abc"}
    team = start_on(postgres, project=project("default", to("json")), **tasks)
    login = team.path / "data/login"
    password = login.read_text()
    login.write_text("wrong")
    serving = spawn(team, *SERVE)
    serving.until(r"(?s)( failed .*?){3}")
    login.write_text(password)
    wait_until(lambda: len(hooks["json"]) == 2, "the recovery")
    assert serving.stop() == 0
    assert [each["event"] for each in hooks["json"]] == ["run-failed", "recovered"]
    assert hooks["json"][0]["message"].startswith("Connection warehouse: Cannot connect")


@pytest.mark.parametrize("kind", ["slack", "teams", "google-chat"])
def test_any_text_fits_and_mentions_nobody(kind):
    hostile = "<!channel> <users/all> @here ``` [x](http://evil.example) \x1b[2J" + "\U0001f600" * 9000
    text = text_in(kind, webhook_body(kind, Alert("run-failed", hostile, hostile, cancelled=("a/b",) * 9000)))
    assert text and "\x1b" not in text
    assert kind == "teams" or not any(each in text for each in ("<!channel>", "<users/all>"))


def test_a_literal_url_and_an_email_with_no_recipient_are_refused(start):
    team = start()
    team.write(a=project("a", {"type": "slack", "url": "https://hooks.example/s3cr3t"}), b=project("b", to("email")))
    said = team.json("check", status=1)
    assert {id for _, id in said.codes()} == {"project:a", "project:b"}
    assert "s3cr3t" not in said.text


def test_the_latest_overdue_time_is_the_last_whose_deadline_has_come():
    chance = random.Random(17)
    for _ in range(150):
        cron, deadline = (
            chance.choice(["0 2 * * *", "30 * * * *", "0 6 * * 1"]),
            chance.choice(["06:00", "2:30", "90m", "2d"]),
        )
        timing = Timing(cron, chance.choice(["UTC", "Europe/Berlin"]), deadline=deadline)
        moment = datetime(2026, 3, 27, tzinfo=UTC) + timedelta(minutes=30 * chance.randrange(200))
        times = times_between(timing, moment - timedelta(days=10), moment)
        assert latest_overdue(timing, moment) == max(at for at in times if deadline_of(timing, at) <= moment)
