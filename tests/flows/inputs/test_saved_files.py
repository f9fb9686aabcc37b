"""Definitions as Windows, a Mac or a paste leaves them mean what clean ones do, or the cause is named."""

import json
import os
import unicodedata

import pytest

from tests.support.definitions import TABLE, TASK, parse, valid_object
from tests.support.tasks import script
from tests.support.team import ANA, Team, table, task

pytestmark = pytest.mark.slow

BOM = "\ufeff"
LOAD = '#!/bin/sh\necho "n=$(cat rate.txt)" >> "$RECONCILE_OUTPUT"\ncksum < logo.bin\n'
FILES = {
    "defs/all.yaml": "---\n".join(
        [
            table("people", "id int, note text", data_file="people.csv"),
            "kind: SqlTask\nname: noted\ntarget: marts.noted\nsql_file: noted.sql\n",
            script("load", "./load.sh", files=["load.sh", "rate.txt", "logo.bin"], outputs=["n"]) + "\n",
        ]
    ),
    "defs/people.csv": 'id,note\n1,"two\nlines"\n',
    "defs/noted.sql": "select id -- the key\nfrom raw.people\nwhere note = 'two\nlines'\n",
    "defs/load.sh": LOAD,
    "defs/rate.txt": "7\n",
}
LOGO = {"defs/logo.bin": b"\x89PNG\r\n\x1a\n\0"}


def decomposed(text):
    return unicodedata.normalize("NFD", text)


def faults(text, path="defs/a.yaml"):
    parsed = parse(text, path)
    found = [*parsed.problems, *(problem for obj in parsed.objects for problem in obj.problems)]
    return [f"{each.line}: {each.message}; {each.fix}" for each in found]


def assert_runs_as_the_clean_files_do(team):
    team.run("run")
    log = team.run("runs", "--log", "load").out
    assert team.sql("from marts.noted") == [(1,)]
    assert "output n = 7\n" in log and " 9\n" in log  # the picture keeps its nine bytes


def test_files_committed_from_notepad_run_as_clean_ones_and_are_no_change(start):
    team = start({name: BOM + text.replace("\n", "\r\n") for name, text in FILES.items()} | LOGO)
    assert_runs_as_the_clean_files_do(team)
    team.commit(FILES)
    assert team.json("plan").ids == []


def test_a_checkout_with_autocrlf_has_no_changes_and_submits_only_its_edit(start, tmp_path):
    origin = start(FILES | LOGO, bootstrap=False)
    origin.git("switch", "-q", "--detach")
    origin.git("clone", "-q", "-c", "core.autocrlf=true", "--branch", "dev", ".", str(tmp_path / "windows"))
    team = Team(tmp_path / "windows")
    team.become(ANA)
    team.run("apply", "--bootstrap", team.git("rev-parse", "origin/prod"))
    saved = (team.path / "defs/all.yaml").read_bytes()
    assert b"\r\n" in saved and team.json("plan", "--worktree").ids == []

    team.write({"defs/all.yaml": saved.replace(b"name: noted\r\n", b"name: noted\r\nowner: ana\r\n")})
    team.run("submit", "-m", "Own it")
    team.merge(1)
    team.git("fetch", "-q")
    team.release()

    assert team.json("apply").statuses == {"default/noted": "published"}
    assert origin.git("diff", "--numstat", "prod~", "prod") == "1\t0\tdefs/all.yaml"
    assert_runs_as_the_clean_files_do(team)


def test_files_that_were_joined_keep_their_byte_order_marks_and_their_meaning():
    clean = [TASK, "---\n" + TABLE.replace("name: t", "name: u"), "---\n", TASK.replace("name: t", "name: v")]
    digests = [[obj.digest for obj in parse("".join(mark + text for text in clean)).objects] for mark in ("", BOM)]
    assert digests[0] == digests[1] and len(digests[0]) == 3


def test_an_accent_in_a_name_is_the_same_however_it_is_encoded():
    keys = "project: é\nconnection: é\ntags: [é]\ndepends_on: [é/ü]\nrenamed_from: ö\ngrants: {read: [é]}\n"
    text = TASK.replace("name: t", "name: café") + keys
    one, other = valid_object(text), valid_object(decomposed(text))
    assert (one.id, one.digest, one.directives) == (other.id, other.digest, other.directives)


def test_either_encoding_selects_an_object_and_both_together_are_a_duplicate(start):
    team = start(bootstrap=False)
    team.commit(a=TASK.replace("name: t", "name: café"))
    assert team.json("plan", decomposed("café")).ids == team.json("plan", decomposed("*é")).ids == ["default/café"]
    team.commit(b=TABLE.replace("name: t", decomposed("name: café")))
    assert ("duplicate-id", "default/café") in team.json("plan", status=1).codes()


@pytest.mark.parametrize("name", ["t\xa0", "a\xa0b", "t\u200b", "\u202et", "t\u3000", "..", "a/b", "a*", " t"])
def test_a_name_that_would_look_like_another_or_act_as_a_path_is_refused(name):
    (fault,) = faults(TASK.replace("name: t", f"name: {json.dumps(name)}"))
    assert fault.startswith("2: `name` cannot hold")


@pytest.mark.parametrize("name", ["می\u200cگفت", "किताब", "売上\u3000日次", "a.b"])
def test_a_name_may_have_the_joiners_marks_and_spaces_of_its_script(name):
    assert valid_object(TASK.replace("name: t", f"name: {name}")).name == name


def test_pasted_spaces_in_yaml_are_named():
    assert faults(TASK + "params:\n\xa0\xa0n: 1\n")[0].startswith("6: a key is not indented with plain spaces")
    assert "non-breaking" in faults("version:\xa01\n", "reconcile.yaml")[0]


@pytest.mark.parametrize("type", ["postgres", "mysql"])
def test_a_pasted_space_in_sql_is_named_where_the_database_would_take_it_for_a_letter(start, type):
    warehouse = json.dumps(
        {"kind": "Connection", "name": "warehouse", "type": type, "prod": {"host": "127.0.0.1", "database": "a"}}
    )
    team = start({"defs/warehouse.yaml": warehouse}, bootstrap=False)
    team.write(a=task("a", "select 'a\xa0b' as n -- a\xa0b"))
    assert team.json("check")["findings"] == []
    team.write(a=task("a", "select\n1 as\xa0n"))
    (finding,) = team.json("check", status=None)["findings"]
    assert "non-breaking space" in finding["message"] and finding["line"] == 6, finding


def test_the_servers_do_take_a_pasted_space_for_a_letter(server):
    server.sql("create schema raw", "create view raw.pasted as select 1 as\xa0n")
    assert server.columns("raw.pasted") == ["as\xa0n"]


def test_a_file_whose_name_is_not_utf8_is_named_and_never_passed_over(start):
    team, path = start(bootstrap=False), os.fsdecode(b"defs/caf\xe9.yaml")
    team.write({path: TASK})
    assert "is not UTF-8 text" in team.run("check", status=1).out
    team.commit()
    assert all("is not UTF-8 text" in team.run(command, status=1).out for command in ("check", "plan"))
    (team.path / path).rename(team.path / "defs/café.yaml")
    assert "default/t" in team.run("check").out
    team.commit()
    assert "not UTF-8" in team.run("propose", "--name", os.fsdecode(b"\xe9"), status=2).err


def test_import_reads_joined_windows_files_and_keeps_names_of_any_script(start):
    team = start(bootstrap=False)
    statements = [f'{BOM}create table raw."{name}" (id int);\r\n' for name in ("किताब", decomposed("été"))]
    team.write({"all.sql": "".join(statements)})
    imported = team.json("import", "sql", "all.sql")
    assert [file["id"] for file in imported["written"]] == ["default/किताब", "default/été"]
    assert imported["findings"] == []
