"""A secret in SQL, a parameter or a Variable is refused when it is new, and is never printed."""

import pytest

from reconciler.definitions import read_file
from reconciler.expressions.literal_secrets import literal_secrets, without_secrets
from tests.support.team import document, table, task

SECRET = "MADEUP_4f9x"
WRITTEN = {
    "v": document("Variable", "api_key", value=SECRET),
    "s": document("ScriptTask", "s", params={"api_token": SECRET}, command="echo ${api_token} ${api_key}"),
    "q": task("q", f"create temporary secret s (type http, bearer_token '{SECRET}')", mode="script"),
    "c": task("c", f"attach 'host=db.invalid user=u password={SECRET}' as p (type nothing)", mode="script"),
}


def parsed(text):
    [obj] = read_file("defs/t.yaml", lambda _: text.encode()).objects
    assert obj.problems == ()
    return obj


@pytest.mark.parametrize(
    "sql",
    [
        f"attach 'dbname=x password={SECRET} host=h' as p (type postgres)",
        f"attach 'dbname=x password=''{SECRET}''' as p",
        f"create secret (type s3, key_id 'k', secret '{SECRET}')",
        f"create secret (type azure, connection_string 'AccountName=a;AccountKey={SECRET};x=y')",
        f"set s3_secret_access_key = '{SECRET}'",
        f"create user mapping for a server s options (user 'u', password '{SECRET}')",
        f"create user u identified by '{SECRET}'",
        f"select * from read_csv('https://h/f.csv?sig={SECRET}&x=1')",
        f"select 1 -- attach 'password={SECRET}'",
        f"do $$ begin perform dblink('host=h password={SECRET}', 'x'); end $$",
    ],
)
def test_a_secret_in_sql_is_found_and_hidden(sql):
    obj = parsed(task("t", sql, mode="script"))
    assert literal_secrets(obj) == [("sql", SECRET)]
    assert without_secrets(obj).spec["sql"] == obj.spec["sql"].replace(SECRET, "***")


@pytest.mark.parametrize(
    "sql",
    [
        "select password, token from t where token=other_token and password = 'x'",
        "update t set password = 'reset' where secret is null",
        "select * from t where url like '%token=%' or url = 'a?token=' || token",
        "attach 'host=h password=${db_password}' as p",
        "create secret (type s3, secret '${s3_secret}')",
        "select 'password' as kind, 'token' as other",
        "select regexp_extract(url, 'token=([^&]*)', 1) from t",
    ],
)
def test_sql_that_only_mentions_secrets_has_none(sql):
    assert literal_secrets(parsed(task("t", sql, mode="script"))) == []


def test_parameters_are_secret_by_their_names():
    params = {"db_password": SECRET, "partition_key": "day", "max_token": 5, "use_token": True, "token_count": "many"}
    obj = parsed(document("ScriptTask", "s", command="true", params=params))
    assert literal_secrets(obj) == [("params.db_password.value", SECRET)]


def test_new_secrets_are_refused_and_not_printed(start):
    team = start(bootstrap=False, orders=table("orders"))
    team.commit(**WRITTEN)
    ids = ["default/c", "default/q", "default/s", "variable:api_key"]
    assert sorted(team.json("plan", status=1).codes()) == [("invalid-definition", id) for id in ids]
    said = [team.run("plan", "--format", format, status=1) for format in ("text", "json", "markdown")]
    said += [team.run("params", "s"), team.run("params", "c")]
    assert [each.text for each in said if SECRET in each.text] == []


def test_a_secret_that_is_on_prod_blocks_no_edit_and_is_not_printed_when_it_goes(start):
    team = start(bootstrap=False, **WRITTEN)
    team.commit(s=WRITTEN["s"] + "description: Edited\n")
    assert team.json("plan").codes() == []
    team.commit(
        v=document("Variable", "api_key", value={"env": "API_KEY"}),
        s=document("ScriptTask", "s", params={"api_token": {"env": "API_TOKEN"}}, command="true"),
        q=task("q", "select 1", mode="script"),
        c=None,
    )
    said = [team.run("plan", "--format", format).text for format in ("text", "json", "markdown")]
    assert "API_TOKEN" in said[2] and [text for text in said if SECRET in text] == []


@pytest.mark.slow
def test_a_secret_from_the_environment_reaches_the_task_and_no_log(start):
    team = start(
        v=document("Variable", "api_key", value={"env": "PLAIN_ONE"}),
        s=document("ScriptTask", "s", params={"word": {"env": "PLAIN_TWO"}}, command='echo "${word} ${api_key}"'),
        t=task("t", "select length('${api_key}') as n"),
    )
    assert "PLAIN_ONE, which is not set" in " ".join(team.run("run", "t", status=1).text.split())
    team.env = {"PLAIN_ONE": f"{SECRET}'s", "PLAIN_TWO": f"{SECRET}-2"}
    team.write(shown=task("shown", "select '${api_key}' as shown"))
    said = [team.run("run", "s", "t"), team.run("params", "t"), team.run("rehearse", "--worktree")]
    assert team.sql("from marts.t") == [(len(SECRET) + 2,)]
    stored = b"".join(file.read_bytes() for file in (team.path / ".git/reconcile").glob("runs.sqlite*"))
    assert b"*** ***" in stored and SECRET.encode() not in stored
    assert [each.text for each in said if SECRET in each.text] == []


def test_a_connections_password_needs_its_grant_and_a_view_takes_no_secret(start):
    prod = {"host": "db.invalid", "database": "d", "password": {"env": "HR_PASSWORD"}}
    team = start(bootstrap=False, hr=document("Connection", "hr", type="postgres", prod=prod, grants={"write": []}))
    team.commit(
        t=task("t", "select '${p}' as p", params={"p": {"env": "HR_PASSWORD"}}),
        v=task("v", "select '${p}' as p", params={"p": {"env": "OTHER"}}, mode="view"),
    )
    assert sorted(team.json("plan", status=1).codes()) == [("parameter", "default/v"), ("permission", "default/t")]
