"""Planted secrets reach no output, log, comment, page, webhook or git object, in any form, whatever fails."""

import base64
import html
import json
import subprocess
import sys
from urllib.parse import quote, quote_plus

import httpx
import pytest

from tests.flows.inputs.pages import every_page
from tests.support.crew import HostedCrew
from tests.support.databases import PASSWORD
from tests.support.forge_sites import on
from tests.support.servers import free_port, wait_until
from tests.support.servers_http import Loopback, Reply
from tests.support.stores import SECRET
from tests.support.tasks import script
from tests.support.team import Team, table, task

MASK_KEY = "mask-key-0123456789abcdef"
HOOK = "hook-T0/B1-s3cr3t"
WRONG = 'wr0ng "pass" wörd+&/'
KEY_LINES = ("b3BlbnNzaC1rZXktdjEAAAAABG5vbmUAAAAE", "QyNTUxOQAAACDfirstlineofnothing")
# What a script does when someone is debugging it.
CARELESS = """
env | grep -E '^(RECONCILE_|WAREHOUSE|FILES|OTHER_)'
git -C "$RECONCILE_ROOT" remote -v
cat "$RECONCILE_ROOT/data/login"
echo $DEPLOY_KEY
for user in a ab abc; do printf '%s:%s' $user "$FILES" | base64 -w0; echo; done
"$PYTHON" -c 'import json, os, urllib.parse as u; p = os.environ["OTHER_PASSWORD"]
print(json.dumps(p), u.urlencode({"p": p}), u.quote(p), p.encode())'
exit 3
"""


def forms_of(secret):
    """In base64, a text reads differently at each of three offsets."""
    shifted = (base64.b64encode(b"x" * n + secret.encode()).decode()[4:-4] for n in range(3))
    escaped = (quote(secret), quote(secret, safe=""), quote_plus(secret), html.escape(secret))
    return {secret, json.dumps(secret)[1:-1], repr(secret.encode())[2:-1], *escaped, *shifted}


def leaks(places, secrets):
    return sorted(
        (place, line[:300])
        for place, text in places.items()
        for form in {form for secret in secrets for form in forms_of(secret)}
        if form in text
        for line in text.splitlines()
        if form in line
    )


def connection(name, type, **settings):
    return json.dumps({"kind": "Connection", "name": name, "type": type, "prod": settings})


@pytest.mark.slow
@on("gitea")
def test_no_secret_shows_anywhere(site, postgres, mysql, new_store, spawn, monkeypatch, tmp_path):
    places, run = {}, Team.run

    def recorded(team, *arguments, **keywords):
        said = run(team, *arguments, **keywords)
        places[f"{len(places)}: {arguments}"] = said.text
        return said

    monkeypatch.setattr(Team, "run", recorded)
    url = f"postgres://etl:{quote(PASSWORD, safe='')}@127.0.0.1:{postgres.login['port']}/warehouse"
    hook, store = Loopback(lambda _: Reply(200)), new_store("ftp")
    planted = {
        "WAREHOUSE": url,
        "FILES": SECRET,
        "OTHER_PASSWORD": WRONG,
        "DEPLOY_KEY": "\n".join(KEY_LINES) + "\n",
        "RECONCILE_TOKEN": site.token("ana"),
        "RECONCILE_MASK_KEY": MASK_KEY,
        "RECONCILE_WEBHOOK_URL": f"{hook.url}/{HOOK}",
        "PYTHON": sys.executable,
    }
    for name, value in planted.items():
        monkeypatch.setenv(name, value)
    crew = HostedCrew(site)
    team = crew.ana
    team.git("remote", "set-url", "origin", site.clone_url("bot"))
    team.write({"data/login": PASSWORD})
    people = "[{name: id, type: int}, {name: email, type: text, mask: digest}]"
    feed = {"kind": "Export", "name": "feed", "dataset": "all", "target": "files", "schedule": "manual"}
    listed = [name for name in planted if not name.startswith("RECONCILE_")]
    number = crew.open(
        "work",
        {".gitignore": "data/"},
        pg=connection("pg", "postgres", url={"env": "WAREHOUSE"}),
        maria=connection("maria", "mysql", **mysql.settings | {"password": {"file": "data/login"}}),
        store=connection("files", "ftp", **store.settings | {"password": {"env": "FILES"}}),
        people=table("people", people, connection="pg"),
        one=task("one", "select 1 as n", connection="maria"),
        all="{kind: Dataset, name: all, connection: pg, entities: [{name: people, table: raw.people}]}",
        feed=json.dumps(feed),
        careless=script("careless", CARELESS, env=listed, schedule="* * * * * ?"),
        handing=script("handing", 'echo "n=Bearer $OTHER_PASSWORD" >> "$RECONCILE_OUTPUT"', env=listed, outputs=["n"]),
    )
    crew.approve(number)
    team.run("plan", "--pr", number, "--comment")
    crew.merge(number)
    crew.switch("prod")
    right = dict(team.env)
    wrong = right | {"WAREHOUSE": url.replace("hunter2", quote(WRONG, safe="")), "FILES": WRONG}
    broken = wrong | {"WAREHOUSE": f"postgres://etl:{WRONG}@127.0.0.1:{free_port()}/warehouse"}
    looks = [("drift",), ("check", "--live"), ("import", "db", "pg", "--out", tmp_path / "imported")]
    looks += [("export", "browse", "files"), ("export", "preview", "feed"), ("run", "--format", "json")]

    team.env = wrong
    assert "password" in team.run("apply", status=None).text
    team.env = right
    team.run("apply")
    postgres.sql("insert into raw.people values (1, 'a@example.com')")
    for team.env in (wrong, broken, right):
        for arguments in looks:
            team.run(*arguments, status=None)
    assert (store.disk / "feed/manifest.json").exists()
    places |= {f"file {file}": file.read_text() for file in store.disk.rglob("*.*")}
    log = team.run("runs", "--log", "careless").out
    assert "FILES=***" in log and "RECONCILE_MASK_KEY" not in log and "(fetch)" in log and "p=***" in log, log
    assert "output n holds a secret" in team.run("runs", "--log", "handing").out
    team.run("history", "--format", "json")
    team.run("show", "connection:pg")
    places |= {
        f"page {link}": page.html for link, page in every_page(team, "careless", "handing", "feed", "pg").items()
    }

    team.env = {"RECONCILE_TOKEN": "revoked-t0ken-of-ours"}
    team.run("pr", "list", status=2)
    team.env = right
    with hook:
        serving = spawn(team, "serve", "--port", 0, "--interval", 0.5)
        address = serving.until(r"(http://\S+)/health")[1]
        # With a slash in the password, git takes what is before it for the server, and shows the rest.
        own = site.settings["url"].removeprefix("http://").rstrip("/")
        team.git("remote", "set-url", "origin", site.clone_url("bot").replace("bot:", f"{own}/"))
        assert "cannot fetch" in team.run("apply", status=2).err
        wait_until(lambda: {"run-failed", "pull-failed"} <= {each.body["event"] for each in hook.requests}, "events")
        places |= {page: httpx.get(f"{address}/{page}", trust_env=False).text for page in ("health", "metrics")}
        assert serving.stop() == 0
    places |= {"serve": serving.said, "webhook": repr([each.body for each in hook.requests])}
    places["comments"] = "\n".join(site.comments(number))
    assert "careless" in places["comments"]
    team.git("rev-parse", "origin/reconcile/ledger")  # so its objects are among these
    objects = subprocess.check_output(["git", "cat-file", "--batch", "--batch-all-objects"], cwd=team.path)
    kept = {file: file.read_bytes() for file in (team.path / ".git/reconcile").rglob("*") if file.is_file()}
    places |= {str(place): content.decode(errors="replace") for place, content in {"git": objects, **kept}.items()}

    tokens = ("revoked-t0ken-of-ours", *map(site.token, ("ana", "ben", "bot")))
    assert leaks(places, (PASSWORD, WRONG, SECRET, MASK_KEY, HOOK, *KEY_LINES, *tokens)) == []
