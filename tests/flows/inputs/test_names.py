"""Awkward names stay names in git, SQL, the shell and the console, from the first check to the rollback."""

import csv
import json

import pytest
from markdown_it import MarkdownIt

from tests.flows.inputs.pages import every_page
from tests.support.databases import PASSWORD
from tests.support.streams import connection, start_between, stream
from tests.support.team import Team, table

pytestmark = pytest.mark.slow

NAME = "-a 'b\"`%s%41\\$(c);#<u>&|{d}北é"
IN_SQL = f"{NAME}*?[e]:f.g"  # an object's name cannot hold these
IN_PATHS = IN_SQL.replace("\\", "")  # a backslash in a path is Windows' slash, also to DuckDB
IN_REFS = "'b\"`%s%41$(c);#<u>&|{d}北é"
DEV, PROD = f"dev{IN_REFS}", f"prod{IN_REFS}"
AUTHOR, REVIEWER = "-o'neil+%s`é@example.com", '$(ben)"北@example.com'
PROJECT, FOLDER = f"{NAME}p", f"-{IN_REFS} x/{IN_PATHS}/{IN_PATHS}"
SCHEMA, KEY, VALUE = f"{IN_SQL}s", f"{IN_SQL}k", f"{IN_SQL}v"


def id_of(suffix):
    return f"{PROJECT}/{NAME}{suffix}"


class Repo:
    """One object of each sort that puts names into SQL, paths or a script's environment."""

    def __init__(self, db, path):
        self.db, self.team = db, Team(path, {"RECONCILE_MASK_KEY": "0" * 64})
        if db.type == "duckdb":
            db.settings = {"path": f"data/{IN_PATHS.replace('?', '')}.duckdb"}
            db.path = path / db.settings["path"]
        self.key, self.value = self.quoted(KEY), self.quoted(VALUE)

    def quoted(self, name):
        mark = "`" if self.db.type == "mysql" else '"'
        return mark + name.replace(mark, mark * 2) + mark

    def table(self, suffix):
        return f"{self.quoted(SCHEMA)}.{self.quoted(IN_SQL + suffix)}"

    def rows(self, suffix):
        return self.db.rows(self.table(suffix))

    def file(self, suffix, kind, **keys):
        document = {"kind": kind, "name": NAME + suffix, "project": PROJECT, **keys}
        return {f"{FOLDER}{suffix}.yaml": json.dumps(document, ensure_ascii=False)}

    def source(self, suffix="t", value=None, table="t", **keys):
        columns = [{"name": self.key, "type": "int"}, {"name": self.value, "type": "varchar(80)", **(value or {})}]
        keys = {"columns": columns, "primary_key": [self.key], "indexes": [{"columns": [columns[1]["name"]]}], **keys}
        return self.file(suffix, "Table", table=self.table(table), **keys)

    def tasks(self):
        query = f"select {self.key}, {self.value} from {self.table('t')}"
        tests = [{"unique": [self.key]}, {"not_null": [self.value], "name": NAME}]
        steps = [
            {"input": {"table": self.table("t")}},
            {"select": [self.key, self.value]},
            {"output": {"connection": f"{NAME}o", "path": f"{IN_PATHS}.csv", "format": {"escape_formulas": False}}},
        ]
        headings = [{"name": KEY, "type": "int"}, {"name": '"' + VALUE.replace('"', '""') + '"', "type": "text"}]
        loading = [
            {"input": {"connection": f"{NAME}o", "path": "-a*.csv", "columns": headings}},
            {"output": {"table": self.table("l"), "mode": "merge", "key": [self.key]}},
        ]
        entity = {"name": "plain", "table": self.table("m"), "load_column": self.value}
        return {
            f"{FOLDER}.sql": query,
            f"{FOLDER}.sh": 'printf "id=%s\\n" "$RECONCILE_ID" >> "$RECONCILE_OUTPUT"',
            **self.file("v", "SqlTask", target=self.table("v"), mode="view", sql_file=f"{IN_PATHS}.sql"),
            **self.file("m", "SqlTask", target=self.table("m"), mode="merge", key=[self.key], sql=query, tests=tests),
            **self.file("p", "SqlTask", target=self.table("p"), mode="partition", partition_by=[self.value], sql=query),
            **self.file(
                "s", "ScriptTask", command="sh ./*.sh", files=[f"{IN_PATHS}.sh"], outputs=["id"], schedule="@daily"
            ),
            **self.file("w", "Pipeline", steps=steps),
            **self.file("l", "Pipeline", steps=loading, depends_on=[f"{NAME}w"]),
            **self.file("d", "Dataset", entities=[entity]),
            **self.file("x", "Export", dataset=f"{NAME}d", target=f"{NAME}o", path=IN_PATHS, schedule="manual"),
        }

    def models(self):
        day = self.quoted(f"{IN_SQL}d")
        events = f"select {self.key}, cast('2026-01-31' as date) as {day} from {self.table('t')}"
        dimension = {"source": self.table("t"), "key": self.key, "attributes": [self.value]}
        fact = {"sql": events, "time": day, "measures": [self.key]}
        fact["dimensions"] = {"one": {"dimension": f"{NAME}i", "columns": self.key}}
        derived = {"type": "derived", "metric": f"{NAME}a", "by": [f"one.{self.value}"]}
        return {
            **self.file("i", "Dimension", target=self.table("i"), **dimension),
            **self.file("f", "Fact", target=self.table("f"), **fact),
            **self.file("a", "Metric", type="atomic", fact=f"{NAME}f", expression=f"sum({self.key})"),
            **self.file("e", "Metric", target=self.table("e"), **derived),
        }

    def start(self):
        team, db = self.team, self.db
        login = {} if db.type == "duckdb" else {"password": {"file": "data/login"}}
        governing = [
            {"kind": "Connection", "name": NAME, "type": db.type, "prod": db.settings | login},
            {"kind": "Connection", "name": f"{NAME}o", "type": "local", "prod": {"base": f"data/{IN_PATHS}"}},
            {"kind": "Project", "name": PROJECT},
        ]
        branches = {"dev": DEV, "prod": PROD}
        config = {"admins": [AUTHOR, REVIEWER], "paths": [f"-{IN_REFS} x"], "connection": NAME, "branches": branches}
        files = {"reconcile.yaml": json.dumps(config), ".gitignore": "data/", "data/login": PASSWORD}
        team.path.mkdir()
        team.git("init", "-q", "-b", PROD)
        team.git("config", "user.name", NAME)
        team.git("config", "--", "user.email", AUTHOR)
        first = team.commit(files | {f"{FOLDER}.yaml": "\n---\n".join(map(json.dumps, governing))})
        team.git("switch", "-q", "-c", DEV)
        team.run("check")
        team.run("apply", "--bootstrap", first)

    def release(self, name, files):
        self.team.commit(files)
        self.team.run("check")
        self.merge_and_apply(self.team.json("propose", f"--name={name}")["pull_request"])

    def merge_and_apply(self, number):
        team = self.team
        team.git("config", "--", "user.email", REVIEWER)
        team.run("pr", "approve", number)
        team.git("config", "--", "user.email", AUTHOR)
        team.run("plan", "--pr", number, "--require-approval", "--comment")
        team.run("pr", "merge", number)
        assert set(team.json("apply").statuses.values()) == {"published"}


def test_from_the_first_check_to_the_rollback(db, tmp_path):
    repo = Repo(db, tmp_path / IN_PATHS.replace("?", ""))
    team, rows = repo.team, [(1, NAME[1:]), (2, "plain")]
    repo.start()
    with (team.path / f"{FOLDER}.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([(KEY, VALUE), *rows])
    team.commit(repo.source(data_file=f"{IN_PATHS}.csv") | repo.tasks() | repo.models())

    team.run("check")
    assert sorted(team.json("plan").ids) == sorted(map(id_of, "tvmpswldxifae"))
    assert id_of("t") in team.run("plan").out
    comment = MarkdownIt("commonmark").enable("table").render(team.run("plan", "--format", "markdown").out)
    assert "<u>" not in comment and "&lt;u&gt;" in comment
    repo.release(f"-{IN_REFS}1", {})
    team.run("run", "-j", 1)

    assert [repo.rows(suffix) for suffix in "tvmpl"] == [rows] * 5
    assert sorted(repo.rows("e")) == sorted((value, key) for key, value in rows)
    assert f"output id = {id_of('s')}" in team.run("runs", f"--log={id_of('s')}").out
    delivery = team.path / "data" / IN_PATHS / IN_PATHS
    ((part,),) = (each["files"] for each in json.loads((delivery / "manifest.json").read_text())["entities"])
    assert list(csv.reader((delivery / part["path"]).read_text().splitlines())) == [
        [f"'{KEY}", f"'{VALUE}"],
        ["2", "plain"],
    ]
    team.run("drift", "--exit-code")
    assert f"{IN_SQL}t" in team.run("lineage", "--", id_of("m")).out
    assert "<u>" not in team.run("lineage", "--format", "mermaid", "--", id_of("m")).out

    edited = (team.path / f"{FOLDER}.sql").read_text() + f" where {repo.key} = 1"
    team.write({f"{FOLDER}.sql": edited})
    assert "1 removed" in team.run("rehearse", "--worktree").out
    team.git("restore", ".")

    gone = dict.fromkeys(repo.tasks() | repo.models())
    renamed = {"name": repo.quoted(f"{IN_SQL}n"), "renamed_from": repo.value}
    source = repo.source("n", renamed, "n", renamed_from=f"{NAME}t", data_file=f"{IN_PATHS}n.csv")
    source |= dict.fromkeys(repo.source())
    with (team.path / f"{FOLDER}n.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([(KEY, f"{IN_SQL}n"), *rows])
    if db.type == "duckdb":
        team.commit(gone | source)
        pages = every_page(team, *map(id_of, "tnsx"), f"{NAME}o")
        assert not [link for link, page in pages.items() if "<u>" in page.html]
        shown = {link.partition("?")[0] for link, page in pages.items() if id_of("t") in page.text}
        assert len(shown) > 5
        gone = source = {}
    repo.release(f"-{IN_REFS}2", gone | source)
    assert db.sql(f"select {repo.key}, {renamed['name']} from {repo.table('n')} order by 1") == rows
    assert f"{SCHEMA}.{IN_SQL}v" not in db.relations()

    repo.merge_and_apply(team.run("rollback", "--format=json", "--", f"-{IN_REFS}2")["pull_request"])
    assert repo.rows("v") == rows
    assert id_of("t") in team.run("history", f"--publisher={AUTHOR}", f"--release=-{IN_REFS}1").out


def test_a_stream_follows_such_a_table(source, duck, start, by_hand):
    names = Repo(source, duck.root)
    there, columns = names.table("t"), f"{names.key} int primary key, {names.value} text"
    source.sql(f"create schema {names.quoted(SCHEMA)}", f"create table {there} ({columns})")
    source.sql(f"insert into {there} values (1, 'a'), (2, 'b')")
    here = '"' + IN_SQL.replace('"', '""') + '"'
    team = start_between(start, source, duck, live=stream({"table": there, "target": f"raw.{here}"}, name=NAME))
    following = by_hand(team, source, duck, f"default/{NAME}")

    following.catch_up()
    source.sql(f"delete from {there} where {names.key} = 1", f"update {there} set {names.value} = 'c'")

    assert following.catch_up() == [] and duck.rows(f"raw.{here}") == [(2, "c")]


def test_two_long_names_are_never_published_as_one_table(server, start):
    team = start({"defs/warehouse.yaml": connection("warehouse", server), "data/login": PASSWORD})
    team.commit(**{name: table(name, table=f"raw.{'x' * 70}{name}") for name in "ab"})
    if server.type == "postgres":  # which cuts them without a word
        assert team.json("plan", status=1).codes() == [("duplicate-target", f"default/{name}") for name in "ab"]
    else:
        team.release()
        assert "Incorrect table name" in team.run("apply", status=1).out


def test_import_numbers_the_queries_of_a_file_with_a_long_name(start):
    warehouse = "{kind: Connection, name: warehouse, type: postgres, prod: {host: 127.0.0.1, database: a}}"
    team, name = start({"defs/warehouse.yaml": warehouse}, bootstrap=False), f"{'x' * 70}.sql"
    team.write({name: "select 1 as a; select 2 as b;"})
    assert len(team.json("import", "sql", name)["written"]) == 2
    team.run("check")


@pytest.mark.parametrize("mark", ["?", "\\"])
def test_a_path_that_duckdb_would_misread_is_refused(tmp_path, mark):
    team = Team.start(tmp_path / f"a{mark}b", {"defs/t.yaml": table("t")}, bootstrap=False)
    assert f"has a {mark}" in team.run("apply", "--bootstrap", team.git("rev-parse", "prod"), status=1).out
