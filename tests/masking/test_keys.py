"""Each delivery of an export is masked with the key of the one before, unless a reviewed edit says otherwise."""

import re

import pytest

from tests.support.exports import CUSTOMERS, STORE, customers, dataset, export, files_in, team_on, written

pytestmark = pytest.mark.slow
FIRST, SECOND = ({"RECONCILE_MASK_KEY": f"the {which} key of these tests"} for which in ("first", "second"))
NO_KEY = {"RECONCILE_MASK_KEY": None}
ROW = "insert into raw.customers values (1, 'zelda@hyrule.example', 5, 'Oslo')"


def delivering(start, table=CUSTOMERS, **keys):
    team = start(store=STORE, customers=table, partner=dataset("raw.customers"), feed=export(**keys))
    team.sql(ROW)
    return team


def run(team, env, *arguments, status=0):
    team.env = env
    return team.json("run", "feed", *arguments, status=status)["runs"][0].get("message", "")


def test_another_key_is_refused_until_a_release_names_it(start):
    team = delivering(start)
    run(team, NO_KEY)
    before = written(team)
    refusal = run(team, SECOND, status=1)
    assert "Set RECONCILE_MASK_KEY to the key" in refusal
    run(team, {"RECONCILE_MASK_KEY": (team.path / ".git/reconcile/mask.key").read_text()})
    assert written(team) == before

    team.publish(feed=export(mask_key_id=re.search(r'`mask_key_id: "(\w+)"`', refusal)[1]))
    assert "`mask_key_id` of default/feed asks for" in run(team, NO_KEY, status=1)
    run(team, SECOND)
    assert written(team) != before


def test_a_new_dated_folder_keeps_the_key_of_the_last_one(start):
    team = delivering(start, path="feeds/day-${bizdate}/all")
    run(team, FIRST, "--at", "2026-03-02")
    before = files_in(team.path / "data/out")
    assert "The last delivery of default/feed" in run(team, SECOND, "--at", "2026-03-03", status=1)
    assert files_in(team.path / "data/out") == before
    run(team, FIRST, "--at", "2026-03-03")


def test_a_database_target_keeps_its_key(db):
    feed = export(target="warehouse", path="shared")
    team = team_on(db, customers=CUSTOMERS, partner=dataset("raw.customers"), feed=feed)
    db.sql(ROW)
    run(team, FIRST)
    before = db.rows("shared.customers")
    assert "would not join" in run(team, SECOND, status=1)
    run(team, FIRST)
    assert db.rows("shared.customers") == before != []


def test_in_ci_a_generated_key_is_refused_where_a_rule_uses_it(start):
    team = delivering(start, customers("redact", "nullify"))
    run(team, NO_KEY | {"CI": "true"})
    team.env = {}
    team.publish(customers=CUSTOMERS, feed=export(path="other"))
    assert "secret of your CI" in run(team, NO_KEY | {"CI": "true"}, status=1)
    run(team, FIRST | {"CI": "true"})
