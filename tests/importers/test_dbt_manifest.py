"""`import dbt` on small manifests, written by hand."""

import json

import pytest
import yaml

from tests.support.team import Team

NEW_ROWS = "select * from src {% if is_incremental() %}BRANCH{% endif %}"


def node(kind, name, sql=None, parents=(), config=None, **keys):
    return {
        "unique_id": f"{kind}.p.{name}",
        "name": name,
        "resource_type": kind,
        "package_name": "p",
        "original_file_path": f"{kind}s/{name}.{'csv' if kind == 'seed' else 'sql'}",
        "database": "db",
        "schema": "main",
        "relation_name": None if kind == "test" else f'"db"."main"."{name}"',
        "raw_code": sql,
        "compiled_code": sql,
        "depends_on": {"nodes": [each if "." in each else f"model.p.{each}" for each in parents]},
        "config": {"materialized": "table" if kind == "model" else kind, **(config or {})},
        **keys,
    }


def model(name, sql="select 1 as id", *arguments, **keys):
    return node("model", name, sql, *arguments, **keys)


def incremental(raw, compiled, **config):
    return model("m", compiled, config={"materialized": "incremental", **config}, raw_code=raw)


def generic(kind, on, *others, sql=None, config=None, **kwargs):
    metadata = {"name": kind, "kwargs": {"column_name": "id", **kwargs}}
    sql = sql or f"select id from db.main.{on}"
    return node(
        "test", f"{kind}_{on}", sql, [*others, on], config, test_metadata=metadata, attached_node=f"model.p.{on}"
    )


def manifest(*nodes, version=12, adapter="duckdb", **keys):
    url = f"https://schemas.getdbt.com/dbt/manifest/v{version}.json"
    return json.dumps(
        {
            "metadata": {"dbt_schema_version": url, "adapter_type": adapter, "project_name": "p"},
            "nodes": {each["unique_id"]: each for each in nodes if each["resource_type"] != "source"},
            "sources": {each["unique_id"]: each for each in nodes if each["resource_type"] == "source"},
            **keys,
        }
    )


class Repo(Team):
    def bring(self, *nodes, status=0, **keys):
        self.write({"dbt/target/manifest.json": manifest(*nodes, **keys)})
        return self.run("import", "dbt", "dbt", status=status).text

    def __getitem__(self, name):
        [file] = self.path.glob(f"defs/*/{name}.yaml")
        return yaml.safe_load(file.read_text(encoding="utf-8"))


@pytest.fixture
def repo(tmp_path):
    repo = Repo(tmp_path)
    repo.git("init", "-q")
    config = "version: 1\npaths: [defs]\nconnection: w\n"
    repo.write({"reconcile.yaml": config}, w="{kind: Connection, name: w, type: duckdb, prod: {path: p.duckdb}}")
    return repo


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "there is no target/manifest.json"),
        ('{"metadata": {', "is not as dbt writes it"),
        ("[]", "is not as dbt writes it"),
        (manifest(version=6), "manifest/v6"),
        (manifest(version=13), "manifest/v13"),
        (manifest(model("a"), model("b", None)), "1 of 2 models and tests are not compiled, such as b"),
        (manifest(model("a"), node("test", "t")), "such as t"),
        (manifest(model("a"), adapter="snowflake"), "compiled this project for snowflake"),
    ],
)
def test_a_manifest_that_will_not_do_says_what_to_run(repo, content, cause):
    repo.write({"dbt/dbt_project.yml": "", **({"dbt/target/manifest.json": content} if content else {})})
    said = repo.run("import", "dbt", "dbt", status=2).text
    assert cause in said
    assert "run `dbt compile" in said


def test_sql_keeps_its_layout_and_loses_only_the_projects_own_database(repo):
    sql = """-- from "db"."main"."a"\nselect 'db.main.a\n\n\n' as x,  db.main.a.id\n from "db"."main"."a", x.main.b"""
    notes = {"x": {"name": "x", "description": "An x"}}
    config = {"materialized": "view", "grants": {"+select": ["bi"]}}
    repo.bring(model("m", f"\n\n{sql}\n", config=config, tags=["daily"], description="Why", columns=notes))
    assert repo["m"] == {
        "kind": "SqlTask",
        "name": "m",
        "description": "Why",
        "tags": ["daily"],
        "target": "main.m",
        "mode": "view",
        "columns": [{"name": "x", "description": "An x"}],
        "privileges": {"select": ["bi"]},
        "sql": """-- from "db"."main"."a"\nselect 'db.main.a\n\n\n' as x,  main.a.id\n from "main"."a", x.main.b\n""",
    }


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"incremental_strategy": "merge"}, {"mode": "append"}),
        ({"unique_key": "a, b"}, {"mode": "partition", "partition_by": ["a", "b"]}),
        ({"incremental_strategy": "insert_overwrite"}, {"mode": "table"}),
        ({"incremental_strategy": "insert_overwrite", "partition_by": {"field": "a"}}, {"partition_by": ["a"]}),
        ({"unique_key": "a || b"}, {"kind": "Table", "external": True}),
        ({"incremental_strategy": "microbatch"}, {"kind": "Table", "external": True}),
    ],
)
def test_a_strategy_becomes_a_mode_or_is_left_to_dbt(repo, config, expected):
    said = repo.bring(incremental("select 1", "select 1", **config))
    assert expected.items() <= repo["m"].items()
    assert ("nothing here fills" in said) == ("external" in expected)


@pytest.mark.parametrize(
    ("branch", "compiled"),
    [
        ("left join {{ this }} t using (id) where t.id is null", "left join db.main.m t using (id) where t.id is null"),
        ("and a > (select max(a) from {{ this }}) or b", "and a > (select max(a) from db.main.m) or b"),
        ("{{ only_new() }}", "where id not in (from db.main.m)"),
        ("where day > today() - {{ var('days') }}", "where day > today() - 3"),
        ("where day = today() {% else %} where true", "where day = today()"),
    ],
)
def test_a_branch_that_cannot_be_waived_for_the_first_run_is_listed_and_loses_no_rows(repo, branch, compiled):
    said = repo.bring(incremental(NEW_ROWS.replace("BRANCH", branch), f"select * from src {compiled}"))
    assert "a first run may miss rows" in said
    assert repo["m"]["mode"] == "append"


def test_an_index_carries_over_unless_it_is_on_an_expression(repo):
    indexes = [{"columns": ["id"], "unique": True}, {"columns": ["lower(id)"]}]
    assert "an index of m is not on plain columns" in repo.bring(model("m", config={"indexes": indexes}))
    assert repo["m"]["indexes"] == [{"columns": ["id"], "unique": True}]


def test_tests_that_point_at_each_other_make_no_cycle(repo):
    both = "select 1 from db.main.a, db.main.b"
    repo.bring(
        model("a"),
        model("b"),
        model("c"),
        generic("relationships", "a", "b", sql=both, to="ref('b')", field="id"),
        generic("relationships", "b", "a", sql=both, to="ref('a')", field="id"),
        node("test", "z", "select 1 from db.main.b, db.main.c", ["b", "c"]),
    )
    assert repo["a"]["tests"] == [
        {"references": {"column": "id", "table": "main.b", "to": "id"}},
        {"name": "relationships_b", "sql": "select 1 from main.a, main.b\n"},
    ]
    assert (repo["b"]["depends_on"], repo["b"]["tests"][0]["name"]) == (["c"], "z")


@pytest.mark.parametrize(
    ("test", "keys"),
    [
        (generic("not_null", "a", column_name="id + 1"), {}),
        (generic("accepted_values", "a", values=["it''s"]), {}),
        (generic("accepted_values", "a", values=["current_date"], quote=False), {}),
        (generic("unique", "a", config={"where": "id > 1"}), {}),
        (generic("unique", "a"), {"macros": {"m": node("macro", "default__test_unique")}}),
    ],
)
def test_a_generic_test_that_asks_something_else_keeps_its_sql(repo, test, keys):
    repo.bring(model("a"), test, **keys)
    assert repo["a"]["tests"] == [{"name": test["name"], "sql": "select id from main.a\n"}]


def test_all_that_is_left_behind_is_listed(repo):
    said = repo.bring(
        node("snapshot", "history"),
        model("learned", None, language="python"),
        model("fast", config={"materialized": "materialized_view", "pre-hook": [{"sql": "x"}]}),
        model("dated", raw_code="select '{{ run_started_at }}', {{ env_var('N') }} -- target.name"),
        node("source", "file", relation_name="read_csv('a.csv')"),
        node(
            "source", "fresh", freshness={"warn_after": {"count": 1}}, columns={"a": {"name": "a", "description": "A"}}
        ),
        generic("has_column", "fast", sql="select 1 where false"),
        exposures={"e": node("exposure", "board")},
        unit_tests={"u": node("unit_test", "adds_up")},
        disabled={"d": [model("old")]},
    )
    for words in (
        *("it is a snapshot", "it is a Python model", "materialized_view", "`pre-hook` of fast", "run_started_at"),
        *("env_var('N')", "file is no table", "`freshness` of fresh", "kept as comments", "kind has_column"),
        *("exposure board", "unit test adds_up", "old is disabled"),
    ):
        assert words in said
    assert "target.name" not in said
    assert repo["history"]["external"]
    assert "tests" not in repo["fast"]


def test_a_source_takes_its_columns_from_the_catalog_unless_it_is_a_seed(repo):
    columns = {"B": {"name": "b", "type": "DATE", "index": 2}, "A": {"name": "a", "type": "BIGINT", "index": 1}}
    catalog = {"nodes": {}, "sources": {"source.p.s": {"columns": columns}}}
    repo.write({"dbt/target/catalog.json": json.dumps(catalog), "dbt/seeds/k.csv": "id\n1\n"})
    notes = {"A": {"name": "A", "description": "First"}}
    repo.bring(node("source", "s", columns=notes), node("source", "k"), node("seed", "k"))
    assert [(each["name"], each.get("description")) for each in repo["s"]["columns"]] == [("a", "First"), ("b", None)]
    assert repo["k"]["data_file"] == "k.csv"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot read it"),
        (b"a\n\xe9\n", "not UTF-8"),
        ("a\n1,2\n", "line 2 has 2 values"),
        ("a,A\n", "same name"),
    ],
)
def test_a_bad_seed_is_named_and_the_rest_is_imported(repo, content, cause):
    repo.write({"dbt/seeds/s.csv": content} if content else {})
    assert cause in repo.bring(node("seed", "s"), model("m"), status=1)
    assert [file.name for file in repo.path.glob("defs/*/*")] == ["m.yaml"]


def test_a_seed_as_a_spreadsheet_saves_it_reads_as_dbt_reads_it(repo):
    repo.write({"dbt/seeds/s.csv": '\ufeffn,share,day\r\n"$1,200",5.5%,31/01/2026\r\n'})
    said = repo.bring(node("seed", "s", config={"fast": False, "column_types": {"day": "date"}}))
    assert [column["type"] for column in repo["s"]["columns"]] == ["int", "double", "date"]
    assert (repo.path / "defs/main/s.csv").read_text() == "n,share,day\n1200,5.5,31/01/2026\n"
    assert "will not load" not in said


def test_nothing_is_overwritten_or_written_twice(repo):
    repo.write({"dbt/seeds/s.csv": "id\n1\n", "dbt/seeds/t.csv": "id\n1\n", "defs/main/t.csv": "mine"})
    nodes = (node("seed", "s"), node("seed", "t"), node("test", "few", "from db.main.s", ["seed.p.s"]))
    assert "defs/main/t.csv exists" in repo.bring(*nodes)
    before = {file: file.read_bytes() for file in repo.path.glob("defs/*/*")}
    assert sorted(file.name for file in before) == ["s.csv", "s.yaml", "s_tests.yaml", "t.csv"]
    assert "Wrote 1 SqlTask." in repo.bring(*nodes, model("m", "from db.main.s", ["seed.p.s"]))
    assert repo["m"]["depends_on"] == ["default/s_tests"]
    assert before == {file: file.read_bytes() for file in before}
