"""A real Gitea, and one repository on it."""

import getpass
import os
import shlex
import subprocess
import uuid
from contextlib import contextmanager, suppress

import httpx

from tests.support.forge_site import USERS, WRITERS, Site
from tests.support.servers import free_port, reachable, running, server_directory, tool, unprivileged, wait_until
from tests.support.servers_http import Loopback, Reply

_PASSWORD = "only-for-tests-1"
_SETTINGS = """
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[security]
INSTALL_LOCK = true
[api]
MAX_RESPONSE_ITEMS = 5
DEFAULT_PAGING_NUM = 3
[actions]
ENABLED = false
[cron.update_checker]
ENABLED = false
"""


# Gitea's git hooks start the program again, which takes a tenth of a second each time. They go through this launcher,
# which leaves at once where Gitea's hook would: on a push of Gitea's own, and in the update hook for a branch.
_LAUNCHER = """#!/bin/bash
if [[ $1 == hook ]]; then
    [[ $GITEA_INTERNAL_PUSH == true || $* == *" update refs/heads/"* ]] && exit 0
    export GOGC=off
fi
exec -a "$0" {program} "$@"
"""


class GiteaServer:
    def __init__(self, client):
        self.client = client
        self.tokens = {}

    def call(self, user, method, path, body=None):
        response = self.client.request(method, path, json=body, headers={"authorization": f"token {self.tokens[user]}"})
        assert response.is_success, f"{method} {path}: {response.status_code} {response.text}"
        return response.json() if response.content else None

    def new_token(self, user, *scopes):
        wanted = {"name": uuid.uuid4().hex, "scopes": scopes}
        return self.client.post(f"/users/{user}/tokens", json=wanted, auth=(user, _PASSWORD)).json()["sha1"]

    def is_up(self):
        with suppress(httpx.TransportError):
            return self.client.get("/version").is_success
        return False


@contextmanager
def gitea_server():
    """Its pages hold five items, so that ordinary tests cross them."""
    program, port = tool("gitea"), free_port()
    api = httpx.Client(base_url=f"http://127.0.0.1:{port}/api/v1", trust_env=False, timeout=60)
    with server_directory() as home, api:
        owner = unprivileged()
        settings = home / "app.ini"
        settings.write_text(_SETTINGS.format(port=port))
        if owner:
            os.chown(settings, owner["user"], owner["group"])
        gitea = [reachable(program, home), "--work-path", home, "--config", settings]
        env = {"PATH": os.environ["PATH"], "HOME": str(home), "USER": "nobody" if owner else getpass.getuser()}
        admin = ["--admin", "--username=owner", f"--password={_PASSWORD}", "--email=owner@example.com"]
        for command in (["migrate"], ["admin", "user", "create", *admin, "--must-change-password=false"]):
            done = subprocess.run([*gitea, *command], cwd=home, env=env, capture_output=True, text=True, **owner)
            assert done.returncode == 0, done.stdout + done.stderr
        server = GiteaServer(api)
        launcher = home / "launcher"
        launcher.write_text(_LAUNCHER.format(program=shlex.quote(str(gitea[0]))))
        launcher.chmod(0o755)
        with running([launcher, *gitea[1:], "web"], home, server.is_up, env):
            server.tokens["owner"] = server.new_token("owner", "all")
            for user in USERS:
                account = {"username": user, "email": f"{user}@example.com", "password": _PASSWORD}
                server.call("owner", "POST", "/admin/users", account | {"must_change_password": False})
                server.tokens[user] = server.new_token(user, "write:repository", "write:issue", "read:user")
            server.tokens["reader"] = server.new_token("bot", "read:repository", "read:issue", "read:user")
            yield server


class GiteaSite(Site):
    name = "gitea"

    def __init__(self, directory, server):
        super().__init__(directory)
        self._server = server
        self.read_only_token = server.tokens["reader"]
        self.http = Loopback(self._relay)
        created = server.call("owner", "POST", "/user/repos", {"name": uuid.uuid4().hex, "default_branch": "prod"})
        self.settings = {"type": "gitea", "url": self.http.url, "repo": created["full_name"]}
        self._repo = created["full_name"]
        for user in WRITERS:
            self.call("owner", "PUT", f"/collaborators/{user}", {"permission": "write"})

    def call(self, user, method, path, body=None):
        return self._server.call(user, method, f"/repos/{self._repo}{path}", body)

    def token(self, user):
        return self._server.tokens[user]

    def clone_url(self, user):
        return f"http://{user}:{self.token(user)}@127.0.0.1:{self._server.client.base_url.port}/{self._repo}"

    def protect(self, pattern, pushers=(), checks=(), files=""):
        pushing = {"enable_push": bool(pushers), "enable_push_whitelist": True, "push_whitelist_usernames": pushers}
        required = {"enable_status_check": bool(checks), "status_check_contexts": checks}
        rule = {"rule_name": pattern, "protected_file_patterns": files, **pushing, **required}
        self.call("owner", "POST", "/branch_protections", rule)

    def delete_branch(self, branch):
        self.call("owner", "DELETE", f"/branches/{branch}")

    def update_branch(self, number, rebase=False):
        self.call("owner", "POST", f"/pulls/{number}/update?style={'rebase' if rebase else 'merge'}")

    def retarget(self, number, base):
        self.call("owner", "PATCH", f"/pulls/{number}", {"base": base})

    def dismiss(self, number, user):
        reviews = self.call("owner", "GET", f"/pulls/{number}/reviews")
        last = max(review["id"] for review in reviews if review["user"]["login"] == user)
        self.call("owner", "POST", f"/pulls/{number}/reviews/{last}/dismissals", {"message": "No longer holds"})

    def comment(self, number, user, text):
        self.call(user, "POST", f"/issues/{number}/comments", {"body": text})

    def comments(self, number):
        return [comment["body"] for comment in self.call("owner", "GET", f"/issues/{number}/comments")]

    def requested(self, number):
        return sorted(user["login"] for user in self.call("owner", "GET", f"/pulls/{number}")["requested_reviewers"])

    def status(self, commit):
        statuses = self.call("owner", "GET", f"/commits/{commit}/status")["statuses"] or []
        return next(((s["status"], s["description"]) for s in statuses if s["context"] == "reconcile/plan"), None)

    def _relay(self, request):
        if request.path.endswith("/pulls"):
            # A moment after its first push, a repository still counts as empty. No person is that fast.
            wait_until(lambda: not self.call("owner", "GET", "")["empty"], "Gitea to take in the first push")
        headers = {name: value for name, value in request.headers.items() if name in ("authorization", "content-type")}
        path = request.path.removeprefix("/api/v1")
        # Later versions than the one that runs here give the first page where none is asked for.
        query = {"page": "1", **request.query} if request.method == "GET" else request.query
        reply = self._server.client.request(
            request.method, path, params=query, content=request.content, headers=headers
        )
        kept = {name: value for name, value in reply.headers.items() if name in ("link", "location", "x-total-count")}
        return Reply(reply.status_code, reply.content, kept)
