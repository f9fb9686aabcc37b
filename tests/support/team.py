"""A real git repo with dev and prod, worked on through the command line."""

import json
import subprocess
import textwrap
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pytest
from click.testing import CliRunner

from reconciler.cli import main

ANA, BEN, CARLA, EVE = (f"{name}@example.com" for name in ("ana", "ben", "carla", "eve"))

STARTING_FILES = {
    "reconcile.yaml": f"version: 1\nadmins: [{ANA}, {BEN}]\npaths: [defs]\nconnection: warehouse\n",
    ".gitignore": "data/\n",
    "defs/warehouse.yaml": "{kind: Connection, name: warehouse, type: duckdb, prod: {path: data/prod.duckdb}}\n",
}


def table(name, columns="id int, amount int, note text", **keys):
    """A Table `raw.NAME`. Columns are `name type` pairs, or YAML."""
    if not columns.startswith("["):
        columns = json.dumps([dict(zip(("name", "type"), c.split(None, 1), strict=True)) for c in columns.split(", ")])
    return document("Table", name, **{"table": f"raw.{name}", **keys}) + f"columns: {columns}\n"


def task(name, sql, **keys):
    """A SqlTask that fills `marts.NAME`."""
    target = {} if keys.get("mode") == "script" else {"target": f"marts.{name}"}
    return document("SqlTask", name, **target | keys) + "sql: |\n" + textwrap.indent(sql, "  ") + "\n"


def document(kind, name, **keys):
    """YAML with a line for each key."""
    return "".join(f"{key}: {json.dumps(value)}\n" for key, value in {"kind": kind, "name": name, **keys}.items())


def shapes_only(project="default"):
    """A Project whose releases build nothing, for a test that is about the runs."""
    return document("Project", project, defaults={"on_publish": "wait", "restate": "none"})


class Said:
    """One command's outcome. Indexing it reads the JSON."""

    def __init__(self, result):
        self.status, self.out, self.err = result.exit_code, result.stdout, result.stderr
        self.text = self.out + self.err

    def __getitem__(self, key):
        return json.loads(self.out)[key]

    def by_id(self, key, field):
        return {entry["id"]: entry[field] for entry in self[key]}

    @property
    def ids(self):
        return [change["id"] for change in self["changes"]]

    @property
    def statuses(self):
        return self.by_id("results", "status")

    def codes(self, severity="error"):
        return sorted((f["code"], f["id"]) for f in self["findings"] if f["severity"] == severity)


class Team:
    """Files are given as a mapping, or as keywords that name `defs/KEY.yaml`. None deletes one."""

    def __init__(self, path: Path, env=None):
        self.path = path
        self.env = env or {}
        self._releases = 0

    @classmethod
    def start(cls, path, files=None, *, bootstrap=True, **definitions):
        path.mkdir(parents=True, exist_ok=True)
        team = cls(path)
        team.git("init", "-q", "-b", "prod")
        team.become(ANA)
        team.commit({**STARTING_FILES, **(files or {})}, **definitions)
        team.git("switch", "-q", "-c", "dev")
        if bootstrap:
            team.json("apply", "--bootstrap", team.git("rev-parse", "prod"))
        return team

    def git(self, *arguments):
        done = subprocess.run(["git", *arguments], cwd=self.path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def become(self, email):
        self.git("config", "user.email", email)
        self.git("config", "user.name", email.partition("@")[0])

    @contextmanager
    def acting_as(self, email):
        before = self.git("config", "user.email")
        self.become(email)
        yield
        self.become(before)

    @contextmanager
    def on(self, branch, start=None):
        before = self.git("branch", "--show-current")
        self.git("switch", "-q", *(["-c", branch, start] if start else [branch]))
        yield
        self.git("switch", "-q", before)

    def write(self, files=None, **definitions):
        for name, content in {**(files or {}), **{f"defs/{k}.yaml": v for k, v in definitions.items()}}.items():
            file = self.path / name
            if content is None:
                file.unlink()
            else:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content if isinstance(content, bytes) else content.encode())

    def commit(self, files=None, message="Edit", **definitions):
        self.write(files, **definitions)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")

    def push_to_prod(self, files=None, **definitions):
        with self.on("prod"):
            return self.commit(files, **definitions)

    def run(self, *arguments, status=0):
        result = CliRunner().invoke(
            main, ["-C", str(self.path), *map(str, arguments)], env=self.env, catch_exceptions=False
        )
        assert status is None or result.exit_code == status, f"exit {result.exit_code}\n{result.output}"
        return Said(result)

    def json(self, *arguments, status=0):
        return self.run(*arguments, "--format", "json", status=status)

    def merge(self, number, method="merge", approver=BEN):
        if approver:
            with self.acting_as(approver):
                self.run("pr", "approve", number)
        self.run("pr", "merge", number, "--method", method)

    def release(self, *arguments, method="merge", approver=BEN, name=None):
        """Propose, approve and merge."""
        self._releases += 1
        proposed = self.json("propose", *arguments, "--name", name or f"r{self._releases}")
        self.merge(proposed["pull_request"], method, approver)

    def hotfix(self, files=None, method="merge", approver=BEN, **definitions):
        """A reviewed pull request straight into prod, whatever its plan says."""
        self._releases += 1
        branch = f"hotfix-{self._releases}"
        with self.on(branch, "prod"):
            self.commit(files, **definitions)
        self.merge(self.json("pr", "open", branch)["pull_request"], method, approver)

    def publish(self, files=None, **definitions):
        """Commit on dev, release and apply."""
        self.commit(files, **definitions)
        self.release()
        return self.json("apply")

    def sql(self, query):
        with duckdb.connect(self.path / "data/prod.duckdb") as database:
            return database.execute(query).fetchall()

    def columns(self, name):
        return [row[0] for row in self.sql(f"describe {name}")]

    def tables(self):
        found = self.sql("select table_schema || '.' || table_name from information_schema.tables")
        return sorted(name for (name,) in found if not name.startswith("_reconcile."))


@pytest.fixture
def start(tmp_path):
    """Starts a Team whose prod holds the given files, and is live."""
    return lambda *arguments, **keywords: Team.start(tmp_path / "repo", *arguments, **keywords)


@pytest.fixture
def start_unbuilt(start):
    """Starts a Team whose releases leave every table to its next run."""
    return lambda *arguments, **keywords: start(*arguments, default_project=shapes_only(), **keywords)
