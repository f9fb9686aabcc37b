"""A failed test shows a few rows, masked, wherever it runs."""

import pytest

from tests.support.rehearsals import ORDERS, SHOP, rehearse, sales

pytestmark = pytest.mark.slow

TESTS = [{"not_null": ["region"]}]
ROW = [["4", None, "40", "***"]]


def test_a_run_and_its_log_show_them_and_the_old_rows_stay(db, start_on):
    warns = {
        "name": "few",
        "sql": "select upper(email) as e, amount from marts.sales where id = 1",
        "severity": "warning",
    }
    team = start_on(db, **SHOP | {"sales": sales(tests=[*TESTS, warns])})
    db.sql(ORDERS)
    [warned] = team.json("run", "sales")["runs"][0]["offending_rows"]
    assert (warned["only_warns"], warned["rows"]) == (True, [["***", "10"]])
    db.sql("update raw.orders set status = 'paid' where id = 4")
    said = team.json("run", "sales", status=1)
    assert said["runs"][0]["offending_rows"][0]["rows"] == ROW
    assert "40" not in said["runs"][0]["message"]
    assert "4   NULL    40      ***" in team.run("runs", "--log", "sales").out
    assert len(db.rows("marts.sales")) == 2


def test_a_warning_whose_rows_cannot_be_shown_does_not_fail_the_run(db, start_on):
    warns = {"sql": "select cast(region as integer) as n from marts.sales", "severity": "warning"}
    team = start_on(db, **SHOP | {"sales": sales(tests=[warns])})
    db.sql(ORDERS)
    team.run("run", "sales")
    assert len(db.rows("marts.sales")) == 2


@pytest.mark.parametrize(
    "mode",
    [
        {},
        {"mode": "view"},
        {"mode": "merge", "key": ["id"], "restate": "none"},
        {"mode": "merge", "key": ["id"], "restate": "all"},
    ],
)
def test_a_release_shows_them_and_keeps_them_out_of_the_ledger(duck, start_on, mode):
    team = start_on(duck, **SHOP | {"sales": sales(**mode)})
    duck.sql(ORDERS.replace("40", "987654"))
    team.run("run")
    change = {"sales": sales("id < 5", tests=TESTS, **mode)}
    [test] = rehearse(team, status=1, **change)["tables"][0]["failed_tests"]
    assert test["offending_rows"]["rows"] == [["4", None, "987654", "***"]]
    team.commit(**change)
    team.release()
    assert "4   NULL    987654  ***" in team.run("apply", status=1).out
    assert "987654" not in team.git("log", "-p", "reconcile/ledger", "--", "results", "ledger.json", "approved")
