"""Marks stay with the rows that were written under them, whatever later releases make of the definitions."""

import json

import pytest

from tests.support.copies import pipeline
from tests.support.exports import STORE, customers, dataset, export, team_on, written
from tests.support.team import BEN, CARLA, document, table, task

pytestmark = pytest.mark.slow
EMAIL = "zelda@hyrule.example"
ROW = f"insert into raw.customers values (1, '{EMAIL}', 7, 'Oslo')"
WAITING = {"on_publish": "wait", "restate": "none"}  # so that a release leaves the old rows
PROJECTS = {
    "hr": document("Project", "hr", approval=[CARLA]),
    "ads": document("Project", "ads", approval=[BEN], defaults=WAITING),
}


def contacts(column="email", name="contact", **keys):
    return task("contacts", f"select id, {column} as {name} from raw.customers", **{"project": "ads", **keys})


def definitions(exported="marts.contacts", **more):
    feed = {"partner": dataset(exported, project="ads"), "feed": export(project="ads", schedule=None)}
    return {"store": STORE, "customers": customers(project="hr"), "contacts": contacts(), **PROJECTS, **feed, **more}


@pytest.fixture
def loaded(start):
    def loaded(*arguments, **more):
        team = start(**definitions(*arguments, **more))
        team.sql(ROW)
        team.run("run")
        return team

    return loaded


def delivery(team):
    team.run("run", "feed")
    return "\n".join(line for lines in written(team).values() for line in lines[1:])


def ledgers_marks(team):
    paths = team.git("ls-tree", "-r", "--name-only", "reconcile/ledger", "marks").split()
    entries = {k: v for path in paths for k, v in json.loads(team.git("show", f"reconcile/ledger:{path}")).items()}
    return {key.partition("/")[2]: sorted(entry["columns"]) for key, entry in entries.items() if "columns" in entry}


def test_old_rows_stay_masked_until_the_table_is_rebuilt(db):
    team = team_on(db, **definitions())
    db.sql(ROW)
    team.run("run")
    team.commit(contacts=contacts("city"))
    assert team.json("plan").codes("warning") == [("retained-mask", "ads/contacts")]
    team.release()
    team.json("apply")  # which runs the export again
    assert ledgers_marks(team) == {"marts.contacts": ["contact"]}
    assert EMAIL not in str(written(team)) + delivery(team) + team.run("export", "preview", "feed").text

    team.run("run", "contacts")
    assert delivery(team) == "1,Oslo"
    team.json("apply")
    assert (ledgers_marks(team), delivery(team)) == ({}, "1,Oslo")


def test_appended_rows_stay_masked_until_the_marking_project_clears_them(loaded):
    team = loaded(contacts=contacts(mode="append"))
    team.publish(contacts=contacts("city", mode="append"))
    team.run("run", "contacts", "--again")
    team.json("apply")
    assert len(delivery(team).split()) == 2 and not {EMAIL, "Oslo"} & set(delivery(team).replace(",", " ").split())

    cleared = contacts("city", mode="append", columns=[{"name": "contact", "mask": "unmasked"}])
    team.commit(contacts=cleared)
    assert {"for": "hr", "any_of": [CARLA]} in team.json("plan")["approvals"]
    number = team.json("propose", "--name", "cleared")["pull_request"]
    with team.acting_as(CARLA):
        team.run("pr", "approve", number)
    team.merge(number)
    team.json("apply")
    assert sorted(delivery(team).split()) == ["1,Oslo", f"1,{EMAIL}"]


@pytest.mark.parametrize("at_once", [True, False])
def test_old_rows_are_not_cleared_without_the_marking_project(loaded, at_once):
    team = loaded()
    if not at_once:
        team.hotfix(contacts=contacts("city"))  # which no apply has published when the next one arrives
    team.hotfix(contacts=contacts("city", columns=[{"name": "contact", "mask": "unmasked"}]))
    assert "unapproved" in [result["status"] for result in team.json("apply", status=1)["results"]]
    assert EMAIL not in delivery(team)


def test_deleting_the_old_rows_ends_the_mark(loaded):
    team = loaded(contacts=contacts(mode="append"))
    team.publish(contacts=contacts("city", mode="append"))
    team.sql("delete from marts.contacts")
    team.run("run", "contacts", "--again")
    assert delivery(team) == "1,Oslo"


@pytest.mark.parametrize("reader", ["table", "view", "pipeline"])
def test_a_table_that_read_the_old_rows_stays_masked_after_they_are_gone(loaded, reader):
    team = loaded()
    team.publish(contacts=contacts("city"))
    copy = task("copy", "select id, contact as c from marts.contacts", project="ads", mode=reader)
    if reader == "pipeline":
        copy = pipeline("copy", {"input": {"table": "marts.contacts"}}, {"output": {"table": "marts.copy"}})
    team.publish(copy=copy, partner=dataset("marts.copy", project="ads"))
    team.run("run", "copy")
    assert EMAIL not in delivery(team)
    team.run("run", "contacts")
    team.json("apply")
    assert EMAIL not in delivery(team)
    team.run("run", "copy")
    assert delivery(team) == "1,Oslo"


def test_one_apply_with_runs_rebuilds_a_chain_and_delivers_the_new_values(loaded):
    team = loaded("marts.copy", copy=task("copy", "select * from marts.contacts", project="ads"))
    team.commit(contacts=contacts("city"))
    team.release()
    team.json("apply", "--run")
    assert (list(written(team).values()), ledgers_marks(team)) == ([["id,contact", "1,Oslo"]], {})


def test_the_rows_of_a_deleted_task_stay_masked(loaded):
    declared = table("kept", "id int, contact text", project="ads")
    team = loaded("raw.kept", kept=declared, contacts=contacts(mode="append", target="raw.kept"))
    team.publish(contacts=None)
    assert delivery(team).startswith("1,") and EMAIL not in delivery(team)


def test_a_table_that_no_definition_provides_any_more_stays_masked(loaded):
    team = loaded()
    team.publish(contacts=None, feed=None, partner=None)
    team.publish(partner=dataset("marts.contacts", project="ads"), feed=export(project="ads"))
    assert delivery(team).startswith("1,") and EMAIL not in delivery(team)

    team.commit(star=task("star", "select * from marts.contacts"), partner=dataset("marts.star", project="ads"))
    assert ("untraced-mask", "ads/feed") in team.json("plan", status=1).codes()


def test_old_marks_follow_a_renamed_table_and_column(loaded):
    team = loaded(contacts=contacts(mode="append"))
    team.publish(contacts=contacts("city", mode="append"))
    renames = [{"name": "reach", "renamed_from": "contact"}]
    moved = contacts("city", "reach", mode="append", target="marts.moved", columns=renames)
    team.publish(contacts=moved, partner=dataset("marts.moved", project="ads"))
    assert ledgers_marks(team) == {"marts.moved": ["reach"]}
    assert delivery(team).startswith("1,") and EMAIL not in delivery(team)


def test_old_rows_cannot_leave_as_an_output(loaded):
    team = loaded()
    team.publish(contacts=contacts("city"))
    asking = task("asking", "select 1 as n", outputs={"v": {"sql": "select max(contact) from marts.contacts"}})
    team.commit(asking=asking)
    assert team.json("plan", status=1).codes() == [("masked-value", "default/asking")]
    team.hotfix(asking=asking)
    assert "would show the masked" in team.json("apply", status=1)["results"][0]["message"]
    team.hotfix(asking=asking + "on_publish: wait\n")
    team.json("apply")
    assert "would show the masked" in " ".join(team.run("run", "asking", status=1).text.split())


def test_the_marking_project_may_remove_its_own_mask(loaded):
    team = loaded(contacts=contacts(mode="append"))
    team.commit(customers=customers(email=None, project="hr"))
    assert team.json("plan").codes("warning") == []
    team.release(approver=CARLA)
    team.json("apply")
    assert delivery(team) == f"1,{EMAIL}"


def test_a_host_with_an_older_ledger_does_not_deliver_rows_that_a_newer_release_masks(loaded):
    team = loaded(contacts=contacts("city"))
    older = team.git("rev-parse", "reconcile/ledger")
    team.publish(contacts=contacts("email"))
    team.run("run", "contacts")
    team.git("update-ref", "refs/heads/reconcile/ledger", older)
    said = " ".join(team.run("run", "feed", status=1).text.split())
    assert "were written with the masked raw.customers.email in contact" in said and EMAIL not in str(written(team))


def test_a_rule_that_gives_text_gives_null_to_an_exported_tables_number(start):
    feed = export(project="ads", target="warehouse", path="delivered", schedule=None)
    masked = customers(salary="digest", project="hr")
    team = start(**definitions(customers=masked, contacts=contacts("salary"), feed=feed))
    team.sql(ROW)
    team.run("run")
    team.publish(contacts=contacts("id"))
    assert team.sql("from delivered.contacts") == [(1, None)]


def test_a_ledger_with_old_marks_has_a_format_that_earlier_releases_refuse(loaded):
    team = loaded()
    team.publish(contacts=contacts("city"))
    assert json.loads(team.git("show", "reconcile/ledger:ledger.json"))["format"] > 1


@pytest.mark.parametrize("keys", [{}, {"mode": "merge", "key": ["id"], "restate": "all"}])
def test_a_release_that_replaces_the_old_rows_ends_their_mark(loaded, keys):
    team = loaded(contacts=contacts(**keys))
    team.publish(contacts=contacts("city", on_publish="build", **keys))
    assert (ledgers_marks(team), EMAIL in delivery(team)) == ({}, False)


def test_a_rollback_brings_back_no_masked_rows_whose_mark_has_ended(loaded):
    merged = {"mode": "merge", "key": ["id"], "on_publish": "build"}
    team = loaded(contacts=contacts(**merged))
    team.publish(contacts=contacts("city", **merged))
    team.publish(contacts=contacts("upper(city)", restate="all", **merged))
    assert ledgers_marks(team) == {}

    team.merge(team.json("rollback", "r2")["pull_request"])
    team.run("apply")

    assert team.sql("select contact from marts.contacts") == team.sql("select city from raw.customers")


def test_an_apply_on_a_machine_without_prods_database_file_ends_no_mark(loaded):
    team = loaded()
    team.publish(contacts=contacts("city"))
    (team.path / "data/prod.duckdb").rename(team.path / "data/elsewhere.duckdb")
    team.json("apply")
    assert ledgers_marks(team) == {"marts.contacts": ["contact"]}


def test_a_dropped_table_takes_its_marks_along(loaded):
    team = loaded(contacts=contacts(on_delete="drop"))
    team.publish(contacts=None, feed=None, partner=None)
    assert ledgers_marks(team) == {}


@pytest.mark.parametrize("mode", ["table", "append"])
def test_a_task_cannot_read_its_own_old_rows_into_an_output(loaded, mode):
    team = loaded(contacts=contacts(mode=mode))
    team.commit(contacts=contacts("city", mode=mode, outputs={"v": {"sql": "select max(contact) from marts.contacts"}}))
    assert team.json("plan", status=1).codes() == [("masked-value", "ads/contacts")]


def test_a_task_that_moves_its_own_old_rows_to_another_column_marks_that_column(loaded):
    def both(sql):
        return task("contacts", sql, project="ads", mode="append")

    team = loaded(contacts=both("select email as contact, city as other from raw.customers"))
    team.publish(contacts=both("select 'none' as contact, contact as other from marts.contacts"))
    team.run("run", "contacts", "--again")
    assert len(delivery(team).split()) == 2 and EMAIL not in delivery(team)
