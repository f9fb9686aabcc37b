"""No masked value appears in an export, a preview, a log, an error, a file's name or a manifest."""

import hashlib
import hmac
import shutil

import pytest

from tests.support.copies import pipeline
from tests.support.exports import CUSTOMERS, STORE, customers, dataset, export, team_on, written
from tests.support.team import document, task

slow = pytest.mark.slow
KEY = "a key that only the tests know"
ROWS = (
    "(1, 'zelda@hyrule.example', 7654321, 'Oslo'), (2, 'O''Quill \"the\" Xqzjvwk', 1234567, 'Rome'), "
    "(3, null, null, 'Lima')"
)
SECRETS = ("zelda", "hyrule", "Quill", "Xqzjvwk", "7654321", "1234567", KEY)


def assert_discreet(team, *said):
    """In what was said, in all that was exported, and in what the run store and the ledger keep."""
    exported = list((team.path / "data/out").rglob("*"))
    kept = [file for file in (*exported, *(team.path / ".git/reconcile").glob("runs.sqlite*")) if file.is_file()]
    ledger = team.git("for-each-ref", "--format=%(refname)", "refs/heads/**/*ledger*", "refs/heads/*ledger*")
    texts = [
        *(each.text for each in said),
        *map(str, exported),
        team.git("log", "-p", *ledger.split(), "--", "results"),
    ]
    everything = "\n".join([*texts, *(file.read_bytes().decode(errors="replace") for file in kept)]).lower()
    assert "bootstrap" in everything
    assert [secret for secret in SECRETS if secret.lower() in everything] == []


@pytest.fixture
def filled(start):
    def filled(*entities, **definitions):
        partner = dataset(*entities or ["raw.customers"])
        team = start(**{"store": STORE, "customers": CUSTOMERS, "partner": partner, "feed": export(), **definitions})
        team.env = {"RECONCILE_MASK_KEY": KEY}
        team.sql(f"insert into raw.customers values {ROWS}")
        return team

    return filled


def test_an_export_and_its_preview_show_the_same_masked_rows(filled):
    team = filled()
    said = [team.run("run", "feed"), team.run("export", "preview", "feed"), team.json("export", "preview", "feed")]
    rows = [line.split(",") for line in written(team)["customers/customers.csv"][1:]]
    assert rows == [[cell or "" for cell in row] for row in said[-1]["entities"][0]["sample"]]
    assert rows[0][1] == hmac.new(KEY.encode(), b"zelda@hyrule.example", hashlib.sha256).hexdigest()[:32]
    assert rows[2] == ["3", "", "", "Lima"]
    assert_discreet(team, *said)


@slow
@pytest.mark.parametrize(("rule", "files"), [("digest", 3), ("characters", 3), ("redact", 2), ("nullify", 1)])
def test_a_masked_load_column_names_its_loads_by_their_masks(filled, rule, files):
    entities = [
        {"name": name, "table": "raw.customers", "load_column": "email"} for name in ("files", "folders", "last")
    ]
    own = {"folders": {"merge": "by_partition"}, "last": {"loads": "latest"}}
    team = filled(*entities, customers=customers(rule), feed=export(loads="all", entities=own))
    run = team.json("run", "feed")
    assert run["runs"][0]["rows"] == 3 + 3 + 1
    assert len(written(team)) == 2 * files + 1
    assert_discreet(team, run, team.run("export", "preview", "feed"), team.json("export", "preview", "feed"))

    team.commit(feed=export(loads=["someone@example.com"]))
    assert team.json("plan", status=1).codes() == [("masked-value", "default/feed")]


@slow
def test_a_mask_that_is_added_or_redefined_upstream_reaches_a_live_export(filled):
    copy = task("copy", "select id, email from raw.customers")
    team = filled("marts.copy", customers=customers(None, None), copy=copy)

    def first_row():
        team.run("run")
        return written(team)["copy/copy.csv"][1]

    assert first_row() == "1,zelda@hyrule.example"
    team.commit(customers=customers("nobody"), nobody=document("Mask", "nobody", method="constant", value="n/a"))
    assert "default/feed" in team.json("plan").by_id("refreshed", "why")
    team.publish()
    assert first_row() == "1,n/a"
    team.commit(nobody=document("Mask", "nobody", method="dictionary", values=["Kim"]))
    assert "default/feed" in team.json("plan").by_id("refreshed", "why")
    team.publish()
    assert first_row() == "1,Kim"
    team.publish(feed=export(mask_override="redact"))
    assert first_row() == "1,***"
    assert_discreet(team)


@slow
def test_with_no_key_a_clone_keeps_its_own_and_says_so(filled):
    team = filled()
    team.run("run", "feed")
    shared = written(team)
    team.env = {"RECONCILE_MASK_KEY": "short"}
    assert "fewer than 16" in team.run("run", "feed", status=1).text
    team.env = {"RECONCILE_MASK_KEY": None}
    shutil.rmtree(team.path / "data/out")
    assert "RECONCILE_MASK_KEY is not set" in team.run("run", "feed").err
    own = written(team)
    team.run("run", "feed")
    assert written(team) == own != shared
    assert "RECONCILE_MASK_KEY is not set" in team.run("runs", "--log", "default/feed").out


@slow
def test_no_failure_quotes_a_masked_value(db):
    """Each database quotes values in its own way."""
    email = [{"name": "email", "type": "varchar(50)"}, {"name": "salary", "type": "int"}]
    failing = {
        "numbers": task("numbers", "select email as id from raw.customers", target="raw.numbers", mode="append"),
        "cast": task("cast", "select cast(email as integer) as n from raw.customers"),
        "small": task("small", "select salary as id from raw.customers", target="raw.small", mode="append"),
        "twice": task(
            "twice", "select a.email, a.salary from raw.customers a, raw.customers b", target="raw.once", mode="append"
        ),
        "tested": task(
            "tested",
            "select email from raw.customers",
            tests=[{"accepted_values": {"column": "email", "values": ["x"]}}],
        ),
        "tried": task(
            "tried",
            "select email from raw.customers",
            tests=[{"sql": "select 1 from marts.tried where cast(email as integer) >= 0"}],
        ),
        "piped": pipeline(
            "piped",
            {"input": {"query": "select email as id from raw.customers"}},
            {"output": {"table": "raw.numbers", "mode": "append"}},
        ),
    }
    if db.type == "postgres":
        del failing["numbers"]  # which it refuses before it reads a row
    tables = {
        "t1": document("Table", "t1", table="raw.numbers", columns=[{"name": "id", "type": "int"}]),
        "t2": document("Table", "t2", table="raw.small", columns=[{"name": "id", "type": "smallint"}]),
        "t3": document(
            "Table", "t3", table="raw.once", columns=email, indexes=[{"columns": ["email", "salary"], "unique": True}]
        ),
    }
    team = team_on(db, customers=CUSTOMERS, **tables, **failing)
    db.sql(f"insert into raw.customers values {ROWS}")
    runs = team.json("run", status=1)
    assert set(runs.by_id("runs", "status").values()) == {"failed"}
    assert "(Words that may be masked values are left out.)" in runs.by_id("runs", "message")["default/twice"]

    db.sql("insert into raw.customers select * from raw.customers")
    team.commit(customers=customers(indexes=[{"columns": ["salary"], "unique": True}]))
    team.release()
    assert_discreet(team, runs, team.run("apply", status=1), team.run("history"))


@slow
def test_an_export_that_fails_on_a_value_does_not_quote_it(filled):
    team = filled("marts.bad", bad=task("bad", "select email::int as n from raw.customers", mode="view"))
    said = [team.run("run", "feed", status=1), team.run("export", "preview", "feed", status=1)]
    assert all("Conversion Error: Could not convert string" in each.text for each in said)
    assert_discreet(team, *said)


@slow
@pytest.mark.parametrize("declared", [True, False])
def test_a_reject_that_holds_a_masked_value_is_masked_too(filled, declared):
    columns = [{"name": "id", "type": "int"}, {"name": "email", "type": "text"}]
    source = {"input": {"connection": "inbox", "path": "people.csv", **({} if declared else {"columns": columns})}}
    notes = {} if declared else {"columns": [{"name": "email", "mask": "digest"}]}
    output = {"output": {"table": "raw.customers" if declared else "raw.people", "mode": "append"}}
    load = pipeline("load", source, {"select": ["id", "email"]}, output, max_errors=1, rejects="raw.rejects", **notes)
    inbox = document("Connection", "inbox", type="local", prod={"base": "data/in"})
    team = filled("raw.rejects", load=load, inbox=inbox)
    team.write({"data/in/people.csv": "id,email\n8,fine@example.com\nzelda,zelda@hyrule.example\n"})
    said = [team.run("run"), team.json("export", "preview", "feed")]
    assert "hyrule" in team.sql("select content from raw.rejects")[0][0]
    assert (said[1]["entities"][0]["rows"], list(said[1]["entities"][0]["masked"])) == (1, ["content"])

    team.write({"data/in/people.csv": "id,email\nzelda,zelda@hyrule.example\n9,hyrule,Quill\n"})
    assert_discreet(team, *said, team.run("run", "load", "--again", status=1))
