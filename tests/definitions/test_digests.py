import hashlib

import pytest

from reconciler.definitions import with_defaults, without_defaults
from tests.support.definitions import TABLE, TASK, valid_object

FULL = """\
kind: SqlTask
name: daily
project: sales
description: Café totals
target: marts.daily
tags: [gold, daily]
schedule: "0 2 * * *"
depends_on: [b, a]
params: {x: 1, y: 2}
columns: [{name: b, mask: digest}, {name: a, description: First}]
sql: |
  select 1 as a,
         2 as b
"""

SAME = {
    "line ends and a mark": "\ufeff" + FULL.replace("\n", "\r\n"),
    "comments": f"# top\n---\n{FULL}# end\n...\n",
    "key order": FULL.replace("kind: SqlTask\n", "").replace("x: 1, y: 2", "y: 2, x: 1") + "kind: sqltask",
    "quoting": FULL.replace("x: 1", "'x': \"1\"").replace("Café totals", ">\n  Café\n  totals"),
    "defaults": FULL.replace('"0 2 * * *"', "{cron: 0 2 * * *, retries: 0}") + "mode: TABLE\nprotect: no\ntests: []",
    "order of sets": FULL.replace("[gold, daily]", "[daily, gold, gold]").replace("[b, a]", "[sales/a, {id: b}]"),
    "space after the SQL": FULL.replace("sql: |", "sql: |+") + "  \n\n",
    "sql_file": FULL.partition("sql: |")[0] + "sql_file: d.sql",
    "directives": FULL.replace("mask: digest}", "mask: digest, renamed_from: z}, {name: c, renamed_from: y}")
    + "renamed_from: old\nallow_data_loss: x",
}


@pytest.mark.parametrize("case", SAME)
def test_the_same_meaning_has_the_same_digest_and_spec(case):
    other = valid_object(SAME[case], "moved/é.yml", {"moved/d.sql": "select 1 as a,\r\n       2 as b\r\n"})
    assert (other.digest, repr(other.spec)) == (valid_object(FULL).digest, repr(valid_object(FULL).spec))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (TASK, TASK.replace("select 1", "select  1")),
        (TASK, TASK + "project: other"),
        (TASK, TASK + "schedule: manual"),
        (TASK, TASK + "protect: true"),
        (TASK, TASK + "grants: {}"),
        (TASK + "grants: {}", TASK + "grants: {read: []}"),
        (TASK + "primary_key: [a, b]", TASK + "primary_key: [b, a]"),
        (TASK + "params: {a: 1}", TASK + "params: {a: {type: local, value: 1}}"),
        (TABLE.replace("[{", "[{name: b, type: int}, {"), TABLE.replace("}]", "}, {name: b, type: int}]")),
        (TABLE + "data_file: 1.csv", TABLE + "data_file: 2.csv"),
        ("{kind: Project, name: p}", "{kind: Project, name: p, approval: admins}"),
        ("{kind: Project, name: p}", "{kind: Project, name: p, publishers: []}"),
    ],
)
def test_another_meaning_has_another_digest(one, other):
    files = {"defs/1.csv": "id\n1\n", "defs/2.csv": "id\n2\n"}
    assert valid_object(one, files=files).digest != valid_object(other, files=files).digest


# Ledgers hold digests. If one of these fails, every published object would look changed: fix the code, not the test.
PINNED = [
    ("", '{"id":"config:reconcile","kind":"Config","spec":{}}'),
    (
        "admins: [Ben, ana]\nforge: {type: local}\nbranches: {dev: dev, prod: main}\npaths: [.]",
        '{"id":"config:reconcile","kind":"Config","spec":{"admins":["ana","ben"],"branches":{"prod":"main"}}}',
    ),
    (
        "{kind: Project, name: p}",
        '{"id":"project:p","kind":"Project","spec":{"schema":{"dev":"p_dev","prod":"p"}}}',
    ),
    (
        "{kind: Connection, name: c, type: mysql, prod: {password: {env: P}}}",
        '{"id":"connection:c","kind":"Connection","spec":{"prod":{"password":{"env":"P"}},"type":"mysql"}}',
    ),
    (
        "{kind: Rule, name: r, strength: block, match: {}, freeze: {days: [sat, Fri]}}",
        '{"id":"rule:r","kind":"Rule","spec":{"freeze":{"days":["fri","sat"]}}}',
    ),
    (
        TABLE,
        '{"id":"default/t","kind":"Table","spec":{"columns":[{"name":"id","type":"int"}],"table":"a.t"}}',
    ),
    (
        FULL,
        '{"id":"sales/daily","kind":"SqlTask","spec":{'
        '"columns":[{"description":"First","name":"a"},{"mask":"digest","name":"b"}],'
        '"depends_on":[{"id":"sales/a"},{"id":"sales/b"}],"description":"Caf\\u00e9 totals",'
        '"params":{"x":{"implicit":true,"type":"local","value":"1"},"y":{"implicit":true,"type":"local","value":"2"}},'
        '"schedule":{"cron":"0 2 * * *"},"sql":"select 1 as a,\\n       2 as b","tags":["daily","gold"],'
        '"target":"marts.daily"}}',
    ),
]


@pytest.mark.parametrize(("text", "hashed"), PINNED)
def test_digests_never_drift(text, hashed):
    obj = valid_object(text, "a.yaml" if "kind" in text else "reconcile.yaml")
    assert obj.digest == "sha256:" + hashlib.sha256(hashed.encode()).hexdigest()
    assert with_defaults(obj.kind, without_defaults(obj.kind, obj.spec)) == obj.spec


def test_filled_defaults_are_not_shared():
    with_defaults("Table", {})["tags"].append("x")
    assert with_defaults("Table", {})["tags"] == []


def test_a_later_releases_kinds_and_keys_pass_through():
    assert with_defaults("Unheard", {"a": [{"b": 1}]}) == {"a": [{"b": 1}]}
    assert without_defaults("Table", with_defaults("Table", {"later": {}})) == {"later": {}}
