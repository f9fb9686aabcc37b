"""A merged release that creates, alters, renames, deletes, builds and restates, and that can be rewound cheaply."""

import io
import json
import shutil
import subprocess
import tarfile
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from unittest.mock import patch

import pytest

from reconciler.running.airflow.worker import run_task
from tests.support.fake_github import FakeGitHub
from tests.support.forge_site import run_git
from tests.support.team import Team, table, task

# Done twice, the swap would undo itself and the rename would find nothing.
SWAPPED = """[{name: id, type: int, renamed_from: amount}, {name: amount, type: int, renamed_from: id},
 {name: more, type: %s}]"""
LIVE = {
    "orders": table("orders", "id int, amount int"),
    "clients": table("clients", "id int"),
    "old": table("old", "id int", on_delete="drop"),
    "star": task("star", "select * from raw.orders", mode="view"),
    "total": task("total", "select sum(amount) as amount from raw.orders"),
    "log": task("log", "select 1 as id, amount from marts.total", mode="merge", key=["id"], restate="all"),
}
ROWS = ("insert into raw.orders values (1, 10), (2, 20)", "insert into raw.clients values (7)")
RELEASE = {
    "orders": table("orders", SWAPPED % "int"),
    "clients": table("customers", "id int", renamed_from="clients"),
    "old": None,
    "new": task("new", "select id from raw.customers"),
    "total": task("total", "select sum(amount + 50) as amount from raw.orders", tests=[{"not_null": ["amount"]}]),
}
SEQUEL = {"orders": table("orders", SWAPPED % "bigint")}

RELEASED = {
    "raw.orders": (["id", "amount", "more"], [(10, 1, None), (20, 2, None)]),
    "raw.customers": (["id"], [(7,)]),
    "marts.star": (["id", "amount", "more"], [(10, 1, None), (20, 2, None)]),
    "marts.new": (["id"], [(7,)]),
    "marts.total": (["amount"], [(103,)]),
    "marts.log": (["id", "amount"], [(1, 103)]),
}
VERSIONS = [
    ("default/customers", 2),
    ("default/new", 1),
    ("default/old", 2),
    ("default/orders", 2),
    ("default/total", 2),
]
ENGINES = ("duckdb", "postgres", "mariadb")


def on(*worlds):
    return pytest.mark.parametrize("world", worlds, indirect=True)


class World:
    """`apply` runs in the clone of `bot`. With no `site` it is the only repository, on the local forge."""

    def __init__(self, directory, db, site):
        self.db, self._site = db, site
        self.now, self._saved = directory / "now", directory / "saved"
        self.now.mkdir(exist_ok=True)
        self.remote = self.now / "remote.git" if site else None
        self.bot = Team(self.now / "bot", {"RECONCILE_TOKEN": site.token("bot")} if site else {})
        self._shared = self.remote or self.bot.path / ".git"
        self._sequel = self._merge_on_forge() if site else self._merge_locally()
        self._old_ledger = run_git(self._shared, "rev-parse", "reconcile/ledger").strip()
        self._batches = self._ledger()["ledger.json"]["batches"]
        for repository in {self._shared, self.bot.path / ".git"}:
            run_git(repository, "repack", "-adqn")
            run_git(repository, "pack-refs", "--all")
            shutil.rmtree(repository / "hooks", ignore_errors=True)
        shutil.copytree(self.now, self._saved)
        self._start = self._saved
        self._statements = _dump(db)

    def _warehouse(self):
        settings = {"path": str(self.db.path)} if self.db.type == "duckdb" else dict(self.db.settings)
        if "password" in settings:
            settings["password"] = {"file": str(self.db.root / "password")}
        return json.dumps({"kind": "Connection", "name": "warehouse", "type": self.db.type, "prod": settings})

    def _merge_locally(self):
        team = Team.start(self.bot.path, warehouse=self._warehouse(), **LIVE)
        self.db.sql(*ROWS)
        team.run("run")
        team.hotfix(**RELEASE)

    def _merge_on_forge(self):
        site = self._site
        ana, ben = site.clone("ana"), site.clone("ben")
        team = Team(ana.path, self.bot.env)
        config = {"admins": ["ana", "ben"], "paths": ["defs"], "connection": "warehouse", "forge": site.settings}
        first = team.commit({"reconcile.yaml": json.dumps(config)}, warehouse=self._warehouse(), **LIVE)
        ana.push("prod", "dev")
        team.run("apply", "--bootstrap", first)
        self.db.sql(*ROWS)
        team.run("run")
        run_git(self.now, "clone", "-q", "--template=", site.bare.as_uri(), self.bot.path)
        tips = []
        for number, definitions in enumerate((RELEASE, SEQUEL), 1):
            ana.start(f"change-{number}")
            team.commit(**definitions)
            ana.push()
            Team(ana.path, {"RECONCILE_TOKEN": site.token("ana")}).run("pr", "open", f"change-{number}")
            reviewer = Team(ben.path, {"RECONCILE_TOKEN": site.token("ben")})
            ben.start("prod")
            reviewer.merge(number, approver=site.email("ben"))
            tips.append(site.tip("prod"))
        shutil.copytree(site.bare, self.remote)
        run_git(self.remote, "update-ref", "refs/heads/prod", tips[0])
        self.bot.git("remote", "set-url", "origin", str(self.remote))
        # A forge's side of a push does not die with the job that pushes.
        if shutil.which("setsid"):
            self.bot.git("config", "remote.origin.receivepack", "setsid -w git-receive-pack")
        return tips[1]

    @contextmanager
    def without_remote(self):
        """The clone holds the shared branches itself, which halves the cost of a case that is not about them."""
        alone = self._saved.with_name("alone")
        if not alone.exists():
            self.rewind()
            self.bot.git("fetch", "-q", "--update-head-ok", "origin", "+refs/heads/*:refs/heads/*")
            self.bot.git("remote", "remove", "origin")
            shutil.rmtree(self.remote)
            shutil.copytree(self.now, alone)
        self._start, self._shared = alone, self.bot.path / ".git"
        try:
            self.rewind()
            yield
        finally:
            self._start, self._shared = self._saved, self.remote

    def rewind(self):
        for folder in self.now.iterdir():  # not `now` itself, which may be a mounted disk
            shutil.rmtree(folder)
        shutil.copytree(self._start, self.now, dirs_exist_ok=True)
        if self._statements:
            self.db.sql(*self._statements)

    def merge_sequel(self):
        """A second release, which alters `orders` again."""
        run_git(self.remote, "update-ref", "refs/heads/prod", self._sequel)

    def clone(self, name):
        return Team(shutil.copytree(self.bot.path, self.now / name), self.bot.env)

    def apply(self, status=None):
        return self.bot.json("apply", status=status)

    def converge(self, overtaken=False):
        """One plain apply, which has no lease to wait for. A scheduler runs from the old ledger before and after."""

        def tell(message):
            assert "Waiting for the apply" not in message

        self._run_from_old_ledger()
        with patch("reconciler.cli.common.tell", tell):
            self.apply(status=0)
        self.assert_released(overtaken)
        assert self.db.private("staged") == []
        assert self._run_from_old_ledger().status == "succeeded"
        assert self.db.rows("marts.total") == RELEASED["marts.total"][1]

    def _run_from_old_ledger(self):
        with patch("reconciler.running.airflow.worker.RELOAD_PAUSES", (0, 0)):
            return run_task(self.bot.path, self._old_ledger, "default/total", datetime.now(UTC), {})

    def assert_released(self, overtaken=False):
        """Reads the database through its driver and the ledger through git, so the product vouches for nothing."""
        assert _contents(self.db) == RELEASED
        ledger = self._ledger()
        assert not ledger["ledger.json"]["intent"]
        assert not [path for path in ledger if path.startswith(("approved/", "stale/", "unapproved/"))]
        batches = sorted(path for path in ledger if path.startswith("results/"))[self._batches :]
        published = [each for path in batches for each in ledger[path] if each["status"] == "published"]
        versions = sorted((each["id"], each["version"]) for each in published if each["change"] != "refreshed")
        # An overtaken version that never took effect is skipped.
        assert versions == VERSIONS or (overtaken and versions == sorted([*VERSIONS, ("default/orders", 3)])), versions

    def _ledger(self):
        archive = subprocess.check_output(["git", "archive", "reconcile/ledger", ":!index"], cwd=self._shared)
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            return {file.name: json.load(tar.extractfile(file)) for file in tar if file.isfile()}


@contextmanager
def hosted_world(directory, db):
    (directory / "forge").mkdir()
    site = FakeGitHub(directory / "forge")
    with site.http, closing(site):
        world = World(directory, db, site)
        site.http.remember_replies()
        yield world


def _contents(db):
    """On one connection, since opening them is most of the cost."""
    with closing(db.connect()) as connection:
        cursor = connection.cursor()
        cursor.execute(f"select table_schema, table_name from information_schema.tables where {_in('raw', 'marts')}")
        found = {}
        for name in [".".join(row) for row in cursor.fetchall()]:
            cursor.execute(f"select * from {name} order by 1")
            found[name] = [column[0] for column in cursor.description], [tuple(row) for row in cursor.fetchall()]
        return found


def _in(*schemas):
    return f"table_schema in {schemas!r}"


def _dump(db):
    """The statements that put a server back as it is now. DuckDB's file is rewound with the repositories."""
    if db.type == "duckdb":
        return []
    schemas, statements = ("raw", "marts", "_reconcile"), []
    for schema in schemas:
        statements += [
            f"drop schema if exists {schema}{' cascade' * (db.type == 'postgres')}",
            f"create schema {schema}",
        ]
    db.sql("create schema saved")
    where = f"{_in(*schemas)} and table_type = 'BASE TABLE'"
    like = "(like {} including all)" if db.type == "postgres" else "like {}"
    for schema, name in db.sql(f"select table_schema, table_name from information_schema.tables where {where}"):
        real, saved = f"{schema}.{name}", f"saved.{name}"
        db.sql(f"create table {saved} {like.format(real)}", f"insert into {saved} select * from {real}")
        statements += [f"create table {real} {like.format(saved)}", f"insert into {real} select * from {saved}"]
    return [*statements, "create view marts.star as select * from raw.orders"]
