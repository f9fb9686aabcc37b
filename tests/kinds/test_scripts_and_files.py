import pytest

from reconciler.index.sources import document_of
from reconciler.model.tables import TableName
from tests.support.definitions import only_object, valid_object
from tests.support.kinds import Defined, define
from tests.support.planning import codes, field, order, plan_of
from tests.support.tasks import output_of
from tests.support.team import table, task

NOTE = define("File", "note.txt", content="Hello\n\n")
READER = define("ScriptTask", "s", command="cat note.txt", resources=["note.txt"])
PROGRAM = "kind: ScriptTask\nname: s\npython: load.py\nfiles: [lib/util.py, ../logo.png]\n"
FILES = {"defs/load.py": "import lib.util\r\n", "defs/lib/util.py": "", "logo.png": b"\x89PNG\0"}


def test_values_reach_a_script_only_through_its_environment():
    command = 'for f in *; do echo "${f} ${note} $region ${sales} ${HOME} $ZONE $other"; done; n=1; echo ${n}'
    params = {"note": "a'; rm -rf \\ \"$(x)", "tier": {"type": "global"}, "top": output_of("parent", "top")}
    repo = Defined(
        sales=define("Project", "sales"),
        **{name: define("Variable", name, dev="d", prod="p") for name in ("region", "tier", "home", "ZONE", "unused")},
        parent=define("ScriptTask", "parent", command="true", outputs=["top"]),
        s=define("ScriptTask", "s", command=command, params=params),
    )
    job = repo.job("s", env="dev", outputs={"default/parent": {"top": "${bizdate}"}})
    given = {"note": params["note"], "region": "d", "tier": "d", "sales": "sales_dev", "top": "${bizdate}"}
    assert job.params == given | {"ZONE": "d", "bizdate": "20260228"}
    assert job.params.items() < job.work.environment.items()
    assert (job.work.command, job.connection) == (command, None)
    assert repo.job("parent").work.outputs == ("top",)


@pytest.mark.parametrize(
    ("keys", "code"),
    [
        ({"command": "echo ${nobody}"}, "parameter"),
        ({"command": "echo day=${day}"}, "parameter"),
        ({"command": "true", "params": {"a=b": "1"}}, "parameter"),
        ({"command": "true", "params": {"RECONCILE_OUTPUT": "1"}}, "parameter"),
        ({"command": "true", "resources": ["orders"]}, "unknown-reference"),
        ({"command": "true", "outputs": ["a=b"]}, "invalid-definition"),
        ({"command": "true", "outputs": [{"a": "b"}]}, "invalid-definition"),
        ({"command": "true", "files": ["../../secret"]}, "invalid-definition"),
        ({"command": "true", "files": [["a"]]}, "invalid-definition"),
        ({"command": "true", "code": "pass"}, "invalid-definition"),
        ({"python": "missing.py"}, "invalid-definition"),
        ({}, "invalid-definition"),
    ],
)
def test_a_faulty_script_is_reported(keys, code):
    assert codes(plan_of({"orders": table("orders")}, {"s": define("ScriptTask", "s", **keys)})) == [(code, "s")]


def test_a_script_takes_its_place_by_its_tables_and_counts_toward_quota():
    script = define("ScriptTask", "s", command="true", reads="marts.z", writes="raw.orders", schedule="@daily")
    all = {"a": task("a", "select id from raw.orders"), "orders": table("orders"), "s": script, "note": NOTE}
    all["z"] = task("z", "select 1 a")
    plan = plan_of({}, all)
    assert order(plan) == ["note.txt", "orders", "z", "s", "a"]
    assert (codes(plan), plan.quota.after) == ([], 1)
    assert Defined(**all).job("s").writes == (TableName("raw", "orders"),)


def test_a_file_is_laid_beside_its_users_who_need_it_and_follow_it():
    repo = Defined(note=NOTE, s=READER)
    assert repo.job("s").work.files == {"note.txt": b"Hello\n\n"}
    assert (repo.job("note.txt"), repo.timing("note.txt"), repo.work("note.txt")) == (None, None, ())
    prod = {"note": NOTE, "s": READER}
    assert field(plan_of({}, prod, ["s"]), "reason")["note.txt"] == "required"
    assert codes(plan_of(prod, {"note": None})) == [("still-in-use", "s")]
    assert [each.id for each in plan_of(prod, {"note": NOTE.replace("Hello", "Hi")}).refreshed] == ["default/s"]


def test_a_resource_cannot_replace_the_program():
    name = "__main__.py"
    edits = {"f": define("File", name, content=""), "s": define("ScriptTask", "s", code="pass", resources=[name])}
    assert codes(plan_of({}, edits)) == [("invalid-definition", "s")]


def test_a_saved_query_blocks_no_change():
    prod = {"orders": task("orders", "select 1 a"), "q": define("File", "q", sql="select a from marts.orders")}
    assert codes(plan_of(prod, {"orders": None})) == []


def test_a_scripts_digest_covers_its_files_and_not_where_they_are():
    script = valid_object(PROGRAM, files=FILES)
    assert sorted(script.includes.values()) == sorted(FILES)
    assert document_of(script)["files"] == ["lib/util.py", "../logo.png"]
    for path in FILES:
        assert valid_object(PROGRAM, files=FILES | {path: "changed"}).digest != script.digest
    moved = {path.replace("defs", "other").replace("load", "go"): content for path, content in FILES.items()}
    assert valid_object(PROGRAM.replace("load", "go"), "other/b.yaml", moved).digest == script.digest
    clash = only_object(PROGRAM.replace("lib/util.py", "logo.png"), files=FILES | {"defs/logo.png": ""})
    assert "under one name" in clash.problems[0].message


def test_a_resource_keeps_its_last_line_end():
    file = valid_object("{kind: File, name: f, path: f.csv}", files={"defs/f.csv": "\ufeffa,b\r\n"})
    assert file.spec["content"] == "a,b\n"


@pytest.mark.slow
def test_a_script_runs_with_its_published_files_and_passes_a_value_on(start):
    value = 'it\'s; \\ "$(false)"'
    script = define("ScriptTask", "s", python="s.py", files=["lib/util.py"], params={"note": value}, outputs=["said"])
    program = "import os, lib.util\nopen(os.environ['RECONCILE_OUTPUT'], 'w').write(lib.util.KEY + os.environ['note'])"
    child = task("t", "select '${said}' as said", params={"said": output_of("s", "said")})
    team = start({"defs/s.py": program, "defs/lib/util.py": "KEY = 'said='"}, s=script, t=child)
    team.commit({"defs/lib/util.py": "raise SystemExit('not released')"})
    team.run("run", "t", "--upstream")
    assert team.sql("from marts.t") == [(value,)]
