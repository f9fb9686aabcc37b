"""A ScriptTask gets only the host's variables that it lists, and a Connection's secret only with that grant."""

import html

import pytest

from tests.support.planning import codes, plan_of
from tests.support.tasks import script
from tests.support.team import document

HOST = {"HR_PASSWORD": "hunter2-hunter2", "DATA_DIR": "/data", "OTHER": "x", "LC_TIME": "C", "https_proxy": "p"}


def connection(name, **keys):
    prod = {"host": {"env": "HR_HOST"}, "database": name, "user": "etl", "password": {"env": "HR_PASSWORD"}}
    return document("Connection", name, type="postgres", prod=prod, **keys)


def test_a_script_gets_the_base_its_values_and_what_it_lists(start, tmp_path):
    dump = script("dump", f"env > {tmp_path}/seen", env=["DATA_DIR", "ABSENT"], params={"k": 1})
    team = start(dump=dump, hr=connection("hr", grants={}))
    team.env = HOST
    team.run("run", "dump")
    seen = dict(line.split("=", 1) for line in (tmp_path / "seen").read_text().splitlines())
    assert HOST.keys() & seen.keys() == {"DATA_DIR", "LC_TIME", "https_proxy"}
    assert {"PATH", "k", "RECONCILE_ROOT"} <= seen.keys()
    assert "not set on this host: ABSENT" in team.run("runs", "--log", "dump").out


@pytest.mark.parametrize(
    ("keys", "is_refused"),
    [
        ({"command": 'echo "$DATA_DIR/"'}, True),
        ({"command": 'echo "${DATA_DIR%/}"'}, True),
        ({"command": "sh clean.sh", "files": ["clean.sh"]}, True),
        ({"command": 'echo "$DATA_DIR"', "env": ["DATA_DIR"]}, False),
        ({"command": 'echo "${DATA_DIR:-/tmp}" "$PWD" "$NOT_ON_THE_HOST"'}, False),
        ({"command": 'DATA_DIR=here; echo "$DATA_DIR"'}, False),
    ],
)
def test_a_script_that_would_find_a_variable_of_the_host_empty_does_not_start(start, keys, is_refused):
    team = start({"defs/clean.sh": 'echo "$DATA_DIR"\n'}, s=script("s", **keys))
    team.env = HOST
    assert ("Add `env: [DATA_DIR]`" in team.run("run", "s", status=int(is_refused)).text) == is_refused


@pytest.mark.parametrize(
    ("variable", "grants", "errors"),
    [
        ("HR_PASSWORD", [None], []),
        ("HR_PASSWORD", [{"write": ["default"]}], []),
        ("HR_PASSWORD", [{}], ["permission"]),
        ("HR_PASSWORD", [{"read": ["default"]}], ["permission"]),
        ("HR_PASSWORD", [None, {}], ["permission"]),
        ("HR_PASSWORD", [{}, {"write": ["default"]}], ["permission"]),
        ("HR_HOST", [{}], []),
        ("RECONCILE_MASK_KEY", [], ["invalid-definition"]),
    ],
)
def test_a_secret_needs_the_write_grant_of_every_connection_that_names_it(variable, grants, errors):
    keys = [{} if each is None else {"grants": each} for each in grants]
    connections = {f"hr{n}": connection(f"hr{n}", **each) for n, each in enumerate(keys)}
    assert [code for code, _ in codes(plan_of(connections, {"s": script("s", env=[variable])}))] == errors


def test_a_grant_that_a_script_uses_cannot_be_taken_away():
    prod = {"hr": connection("hr"), "s": script("s", env=["HR_PASSWORD"])}
    [finding] = plan_of(prod, {"hr": connection("hr", grants={})}).findings
    assert (finding.code, finding.id, finding.caused_by) == ("permission", "default/s", ("connection:hr",))
    assert "write access to the secret in HR_PASSWORD" in finding.message


def test_the_plan_shows_the_variables_of_a_new_script(start):
    team = start()
    team.commit(s=script("s", env=["DATA_DIR"]))
    assert "environment variables DATA_DIR" in team.run("plan").out
    assert "environment variables `DATA_DIR`" in html.unescape(team.run("plan", "--format", "markdown").out)
