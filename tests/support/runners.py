"""Executes generated workflows: those of GitHub and Gitea with act, and GitLab's with gitlab-ci-local.

A job runs in a network namespace that has only loopback, with the test's own servers bridged into it. Its pip takes
the dependencies from .tools/wheels. Each job name keeps one Python environment, empty at first, as a runner's cache
does. The two actions that a workflow uses are stand-ins, since the real ones are on github.com.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.parse import urlsplit

import yaml

from tests.support.forge_site import run_git
from tests.support.servers import TOOLS, running, tool, unavailable

SOURCE_URL = "https://git.invalid/reconcile.git"
_GITLAB_RUNNER = TOOLS / "gitlab-ci-local"
# As actions/checkout does with `fetch-depth: 0` and `persist-credentials: true`.
_CHECKOUT = """
git init --quiet && git remote add origin "$REPOSITORY_URL"
git config http.extraheader "Authorization: basic $(printf %s "x-access-token:$TOKEN" | base64 -w0)"
git fetch --quiet origin && git checkout --quiet --detach "$COMMIT"
"""
_SETUP_PYTHON = 'echo "$PYTHON_ENVIRONMENTS/$JOB/bin" >>"$GITHUB_PATH"'


class Job(NamedTuple):
    name: str
    passed: bool
    log: str


class Runner(ExitStack):
    """The repository `source` answers for SOURCE_URL. Jobs reach the forge, and `ports` on loopback."""

    def __init__(self, site, source, secrets, ports):
        super().__init__()
        if not (TOOLS / "wheels").exists() or not _GITLAB_RUNNER.exists():
            unavailable("what the workflows need")
        if subprocess.run(["unshare", "--map-root-user", "--net", "true"], capture_output=True).returncode:
            unavailable("the right to make a network namespace")
        self._site, self._secrets, self._numbers = site, secrets, count()
        self._home = site.directory / "runner"
        self._url = re.sub("//.*@", "//", site.clone_url("bot"))  # with no credentials
        self._bridges = []
        for port in filter(None, [*ports, urlsplit(site.http.url).port, urlsplit(self._url).port]):
            self._bridge(port)
        for name in ("check", "plan", "apply"):
            folder = self._home / "python" / name
            subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
            (folder / "bin/pip").write_text(f'#!/bin/sh\nexec {sys.executable} -m pip --python {folder} "$@"\n')
            (folder / "bin/pip").chmod(0o755)
        run_git(self._home, "config", "--file=.gitconfig", f"url.{source.as_uri()}.insteadOf", SOURCE_URL)

    def _bridge(self, port):
        folder = Path(self.enter_context(TemporaryDirectory()))  # short enough for a socket's path
        outside = [tool("socat"), f"UNIX-LISTEN:{folder}/socket,fork", f"TCP:127.0.0.1:{port},nodelay"]
        self.enter_context(running(outside, folder, (folder / "socket").exists, as_self=True))
        inside = f"TCP-LISTEN:{port},bind=127.0.0.1,fork,nodelay UNIX-CONNECT:{folder}/socket"
        self._bridges.append(f"socat {inside} & bridges+=($!)")

    def on(self, event, pull=None):
        """Runs what the event starts, in a fresh clone, and gives the one job that ran."""
        folder = self._home / f"run-{next(self._numbers)}"
        run_git(self._home, "clone", "--quiet", "--branch", "prod", self._site.clone_url("bot"), folder)
        run_git(folder, "checkout", "--quiet", pull.branch if pull else "prod")
        run_git(folder, "remote", "set-url", "origin", self._url)
        start = self._gitlab if self._site.name == "gitlab" else self._actions
        return start(event, pull, folder, run_git(folder, "rev-parse", "HEAD"))

    def _actions(self, event, pull, folder, commit):
        site, (workflow,) = self._site, folder.glob(".git*/workflows/reconcile.yml")
        payload = {"ref": "refs/heads/prod", "after": commit}
        if pull:
            sides = {"head": {"ref": pull.branch, "sha": commit}, "base": {"ref": pull.base, "sha": "0" * 40}}
            shown = {"number": pull.number, "title": pull.title, "state": "open", "user": {"login": pull.author}}
            payload = {"pull_request": shown | sides}
        folder.with_suffix(".json").write_text(json.dumps(payload))
        own_token = site.actions_token if site.name == "github" else site.token("bot")
        secrets = {"GITHUB_TOKEN": own_token, "RECONCILE_TOKEN": site.token("bot"), **self._secrets}
        variables = {"GITEA_ACTIONS": "true"} if site.name == "gitea" else {}
        variables |= {"REPOSITORY_URL": self._url, "COMMIT": commit, "PYTHON_ENVIRONMENTS": self._home / "python"}
        command = [tool("act"), event, "--eventpath", folder.with_suffix(".json"), "--workflows", workflow, "--json"]
        command += ["--platform=ubuntu-latest=-self-hosted", "--no-cache-server", "--no-skip-checkout"]
        command += ["--action-offline-mode", "--artifact-server-addr=127.0.0.1", "--cache-server-addr=127.0.0.1"]
        for action in set(re.findall(r"uses: (\S+)", workflow.read_text())):
            command.append(f"--local-repository={action}={self._stand_in(action)}")
        command += [f"--secret={name}={value}" for name, value in secrets.items()]
        command += [f"--env={name}={value}" for name, value in variables.items()]
        done = self._offline(command, folder, {"ACT_DISABLE_VERSION_CHECK": "1"})
        lines = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
        log = "\n".join(line["msg"].rstrip() for line in lines)
        ran = [line["jobID"] for line in lines if line.get("jobResult") in ("success", "failure")]
        assert len(ran) == 1, done.stdout
        return Job(ran[0], not done.returncode, log)

    def _stand_in(self, action):
        folder = self._home / action.partition("@")[0]
        folder.mkdir(parents=True, exist_ok=True)
        script = _CHECKOUT if "checkout" in action else _SETUP_PYTHON
        variables = {"TOKEN": "${{ inputs.token || github.token }}", "JOB": "${{ github.job }}"}
        runs = {"using": "composite", "steps": [{"shell": "bash", "run": script, "env": variables}]}
        (folder / "action.yml").write_text(yaml.safe_dump({"name": action, "inputs": {"token": {}}, "runs": runs}))
        return folder

    def _gitlab(self, event, pull, folder, commit):
        variables = {"GITLAB_CI": "true", "CI_COMMIT_SHA": commit, "CI_PROJECT_URL": "https://gitlab.invalid/warehouse"}
        variables["CI_PROJECT_DIR"] = folder
        if pull:  # eve stands for the Reporter's token, which can comment and set no status
            variables |= {"CI_PIPELINE_SOURCE": "merge_request_event", "RECONCILE_TOKEN": self._site.token("eve")}
            variables |= {"CI_MERGE_REQUEST_IID": pull.number, "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": pull.base}
        else:
            variables |= {"CI_PIPELINE_SOURCE": "push", "RECONCILE_TOKEN": self._site.token("bot"), **self._secrets}
        # The fake serves no git over HTTP, so its bare repository answers for the project's address.
        run_git(folder, "config", f"url.{self._url}.insteadOf", "https://reconcile@gitlab.invalid/warehouse.git")
        expected = "apply" if not pull else "plan" if pull.base == "prod" else "check"
        path = f"{self._home}/python/{expected}/bin:{_GITLAB_RUNNER}/node/bin:{os.defpath}"  # in place of `image`
        command = [_GITLAB_RUNNER / "node_modules/.bin/gitlab-ci-local", "--force-shell-executor", "--no-color"]
        command += [f"--variable={name}={value}" for name, value in variables.items()]
        done = self._offline(command, folder, {"PATH": path, "GCL_IGNORE_PREDEFINED_VARS": ",".join(variables)})
        ran = re.findall(r"(?:PASS|FAIL) +reconcile-(\w+)", done.stdout)
        assert len(ran) == 1, done.stdout
        return Job(ran[0], not done.returncode, done.stdout)

    def _offline(self, command, folder, variables):
        script = [f"{tool('ip')} link set lo up", *self._bridges, """trap 'kill "${bridges[@]}"' EXIT"""]
        pip = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(TOOLS / "wheels"), "PIP_CONFIG_FILE": os.devnull}
        env = {
            "PATH": os.defpath,
            "HOME": str(self._home),
            "LANG": "C.UTF-8",
            "PIP_COMPILE": "false",
            **pip,
            **variables,
        }
        lines = "\n".join([*script, shlex.join(map(str, command))])
        output = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        in_namespace = [tool("unshare"), "--map-root-user", "--net", "bash", "-c", lines]
        return subprocess.run(in_namespace, cwd=folder, env=env, timeout=900, **output)
