import hashlib

import pytest

from reconciler.definitions import ParsedFile, UnsafePath, read_file, read_yaml
from reconciler.model.diagnostics import CannotRun, Fault
from reconciler.model.objects import Directives
from tests.support.definitions import TABLE, TASK, only_object, parse, valid_object


@pytest.mark.parametrize("text", ["no", "010", "1.10", "16:00", "2026-01-31", "1e3", "0x1F", ".inf", "null", "on"])
def test_a_text_field_keeps_its_text(text):
    obj = valid_object(f"{TASK}params:\n  p: {text}\ntags: [{text}]\ncolumns: [{{name: {text}, mask: digest}}]")
    assert (obj.spec["params"]["p"]["value"], obj.spec["tags"], obj.spec["columns"][0]["name"]) == (text, [text], text)


@pytest.mark.parametrize(
    ("word", "meaning"), [("yes", True), ("ON", True), ('"true"', True), ("No", False), ("", False)]
)
def test_a_boolean_takes_the_usual_words(word, meaning):
    assert valid_object(f"{TASK}protect: {word}").spec["protect"] is meaning


@pytest.mark.parametrize("name", ["no", "010", "daily orders", "it's", "-rf", "注文", "a.b", "a\\b"])
def test_names_may_be_unusual(name):
    assert valid_object(TASK.replace("name: t", f"name: {name}\nproject: {name}")).id == f"{name}/{name}"


def test_a_governing_id_is_in_lower_case_and_the_name_is_kept():
    obj = valid_object("kind: PROJECT\nname: Sales\nrenamed_from: Shop\nschema: {dev: play}")
    assert (obj.id, obj.kind, obj.name, obj.project) == ("project:sales", "Project", "Sales", None)
    assert obj.directives.renamed_from == "project:shop"
    assert obj.spec["schema"] == {"dev": "play", "prod": "Sales"}


SCHEDULE = {"cron": "0 2 * * *", "retries": 0, "catch_up": "all", "state": "normal"}


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("schedule: 0 2 * * *", SCHEDULE),
        ("schedule: {cron: 0 2 * * *, retries: 010, state: Paused}", SCHEDULE | {"retries": 10, "state": "paused"}),
        ("schedule: Manual", "manual"),
        ("depends_on: other", [{"id": "default/other", "period": "current", "policy": "all"}]),
        ("depends_on: [{id: b/c, period: 7D, policy: LAST}]", [{"id": "b/c", "period": "7d", "policy": "last"}]),
        ("params: {a: 1}", {"a": {"type": "local", "value": "1", "implicit": True}}),
        ("params:\n  a:\n", {"a": {"type": "local", "value": "", "implicit": True}}),
        ("params: {a: {type: Local, value: 1}}", {"a": {"type": "local", "value": "1"}}),
        ("params: {a: {type: fixed}}", {"a": {"type": "fixed"}}),
        ("tags: gold", ["gold"]),
        ("tags:", []),
        ("tests: [{unique: id}]", [{"unique": ["id"], "severity": "error"}]),
        ("grants: {read: [Sales, 'User:Ana']}", {"read": ["Sales", "user:ana"], "rows": {}}),
    ],
)
def test_each_shorthand_has_one_full_form(line, value):
    assert valid_object(TASK + line).spec[line.partition(":")[0]] == value


@pytest.mark.parametrize(("written", "value"), [("None", "none"), ("ADMINS", "admins"), ("Ana", ["ana"])])
def test_approval_is_a_word_or_a_list(written, value):
    assert valid_object(f"approval: {written}", "reconcile.yaml").spec["approval"] == value


def test_keys_that_inherit_have_no_default():
    assert not {"connection", "owner", "schedule", "grants"} & set(valid_object(TASK).spec)
    assert not {"approval", "admins", "connection", "publishers"} & set(valid_object("{kind: Project, name: p}").spec)


def test_an_empty_config_has_every_default():
    obj = valid_object("# nothing yet\n", "reconcile.yaml")
    assert obj.id == "config:reconcile"
    expected = {"approval": "admins", "forge": {"type": "local"}, "paths": ["."], "max_deletes": 20, "timezone": "UTC"}
    assert expected.items() <= obj.spec.items()


def test_logins_groups_and_paths_are_normalised():
    spec = valid_object("admins: Group:Data\ngroups: {Data: [Dan, Carla]}\npaths: ./defs/", "reconcile.yaml").spec
    assert (spec["admins"], spec["groups"], spec["paths"]) == (["group:data"], {"data": ["carla", "dan"]}, ["defs"])


def test_anchors_and_merge_keys_work_and_own_keys_win():
    text = "kind: Connection\nname: c\ntype: Postgres\nprod: &p {host: a, port: 6543}\ndev:\n  host: b\n  <<: *p\n"
    assert valid_object(text).spec["dev"] == {"host": "b", "port": 6543}


def test_a_type_with_no_engine_takes_any_settings():
    text = "kind: Connection\nname: c\ntype: snowflake\nprod: {account: 007, token: {env: T}, session: {tags: [a]}}"
    assert valid_object(text).spec["prod"] == {"account": "007", "token": {"env": "T"}, "session": {"tags": ["a"]}}


def test_empty_documents_are_skipped_and_repeated_ids_are_all_returned():
    parsed = parse(f"---\n---\n# note\n---\n{TASK}---\n{TASK}---\n")
    assert ([(obj.id, obj.line) for obj in parsed.objects], parsed.problems) == (
        [("default/t", 5), ("default/t", 10)],
        (),
    )


def test_a_missing_file_has_nothing():
    assert read_file("a.yaml", {}.get) == ParsedFile()


def test_directives_leave_the_spec():
    obj = valid_object(
        "kind: Table\nname: t\nproject: p\ntable: a.t\nrenamed_from: old\n"
        "allow_data_loss: [x, {column: y, reason: unused}]\n"
        "columns: [{name: b, type: int, renamed_from: a}]"
    )
    assert obj.directives == Directives("p/old", {"b": "a"}, {"x": "", "y": "unused"})
    assert "renamed_from" not in str(obj.spec)
    assert not {"allow_data_loss", "kind", "name", "project"} & set(obj.spec)


def test_places_point_at_the_first_line_of_text_and_follow_sorted_entries():
    obj = valid_object("kind: SqlTask\nname: t\ntarget: a.t\nsql: |\n  select\n  oops\ndepends_on:\n  - z\n  - a\n")
    assert obj.report(Fault("x", "m", field="sql", near="oops")).line == 6
    assert [entry["id"] for entry in obj.spec["depends_on"]] == ["default/a", "default/z"]
    assert (obj.places["depends_on.0.id"], obj.places["depends_on.1"]) == (("defs/a.yaml", 9), ("defs/a.yaml", 8))


FROM_FILE = "kind: SqlTask\nname: t\ntarget: a.t\nsql_file: {}\n"


@pytest.mark.parametrize("written", ["../sql/t.sql", "./../sql//t.sql", "..\\sql\\t.sql"])
def test_sql_file_is_read_relative_to_its_definition(written):
    obj = valid_object(FROM_FILE.format(written), files={"sql/t.sql": "\ufeffselect\r\n  1\r\n"})
    assert (obj.spec["sql"], obj.includes) == ("select\n  1", {"sql_file": "sql/t.sql"})
    assert obj.places["sql"] == ("sql/t.sql", 1)
    assert "sql_file" not in obj.spec


def test_data_file_becomes_the_hash_of_its_normalised_content():
    obj = valid_object(TABLE + "data_file: t.csv", files={"defs/t.csv": "\ufeffid\r\n1\r\n"})
    assert (obj.spec["data_file"], obj.includes) == (
        hashlib.sha256(b"id\n1\n").hexdigest(),
        {"data_file": "defs/t.csv"},
    )


@pytest.mark.parametrize(
    "written", ["../../t.sql", "/t.sql", "C:\\t.sql", "../.git/config", "..", '"a\\0b"', "x" * 300]
)
def test_a_path_that_is_no_file_under_the_root_is_never_read(written):
    asked = []
    parsed = read_file("defs/a.yaml", lambda path: asked.append(path) or FROM_FILE.format(written).encode())
    assert (asked, parsed.includes) == (["defs/a.yaml"], ())
    assert [problem.line for problem in parsed.objects[0].problems] == [4]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "does not exist"),
        (b" \n", "is empty"),
        (b"select\n'caf\xe9'", "defs/t.sql:2: the file is not UTF-8"),
        (b"select\n<<<<<<< HEAD\n1", "defs/t.sql:2: a merge-conflict marker"),
    ],
)
def test_an_unusable_sql_file_is_the_objects_problem_and_is_still_listed(content, cause):
    parsed = parse(FROM_FILE.format("t.sql"), files={"defs/t.sql": content})
    assert (parsed.includes, parsed.problems) == (("defs/t.sql",), ())
    assert cause in parsed.objects[0].problems[0].message


def test_symlinks_are_reported():
    def read(path):
        if path != "a.yaml":
            raise UnsafePath
        return FROM_FILE.format("t.sql").encode()

    assert "symlink" in read_file("a.yaml", read).objects[0].problems[0].message
    assert [(p.code, "symlink" in p.message) for p in read_file("b.yaml", read).problems] == [("invalid-yaml", True)]


def test_a_broken_object_keeps_its_id_and_a_digest_that_follows_its_content():
    broken, reformatted, edited = (only_object(TASK + line) for line in ("bad: 1", "bad: '1' # why", "bad: 2"))
    assert broken.id == "default/t"
    assert broken.digest == reformatted.digest
    assert len({broken.digest, edited.digest, valid_object(TASK).digest}) == 3


def test_read_yaml_gives_text():
    assert read_yaml("f", b"version: 1\nids: [{a: no}]") == {"version": "1", "ids": [{"a": "no"}]}
    assert read_yaml("f", b"# empty") is None


@pytest.mark.parametrize("content", [b"a: 1\na: 2", b"a: 1\nb: [", b"a: 1\n--- b", b"a: 1\n\xff"])
def test_read_yaml_names_the_file_and_line(content):
    with pytest.raises(CannotRun, match=r"^f\.yaml:2: "):
        read_yaml("f.yaml", content)
