"""What a release, a rollback and `run --full-refresh` do to the rows that a table has accumulated."""

import time

import pytest

from tests.support.team import ANA, BEN, CARLA, document, table, task

pytestmark = pytest.mark.slow
SALES = table("sales", "id int, day int, cents int")
MODES = {"append": {}, "partition": {"partition_by": ["day"]}, "merge": {"key": ["id"]}}
WATERMARK = "id > (select coalesce(max(id), 0) from marts.log)"


def log(value="cents", mode="partition", where="day = ${bizdate}", source="raw.sales", **keys):
    return task(
        "log", f"select id, day, {value} as amount from {source} where {where}", mode=mode, **MODES[mode], **keys
    )


@pytest.fixture
def loaded(start):
    """Starts a team whose tasks have run for the first three of four days."""

    def loaded(**definitions):
        team = start(sales=SALES, **definitions)
        team.sql("insert into raw.sales select n, 20260100 + n, n * 100 from range(1, 5) as numbers (n)")
        team.run("backfill", "*", "--from", "2026-01-01", "--to", "2026-01-03")
        return team

    return loaded


def amounts(team):
    return [amount for (amount,) in team.sql("select amount from marts.log order by id")]


def roll_back(team, release="r1"):
    team.merge(team.json("rollback", release)["pull_request"])
    return team.json("apply")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("restate", "after"),
    [
        ("none", [100, 200, 300]),
        ("all", [101, 201, 301]),
        ({"days": 2}, [100, 201, 301]),
        ({"from": "2026-01-03"}, [100, 200, 301]),
    ],
)
def test_restate_says_which_periods_get_the_new_logic(loaded, mode, restate, after):
    team = loaded(log=log(mode=mode))
    team.publish(log=log("cents + 1", mode, restate=restate, tests=[{"unique": ["id"]}]))
    assert amounts(team) == after
    team.run("backfill", "log", "--from", "2026-01-04", "--to", "2026-01-04")
    assert amounts(team) == [*after, 401]


def test_under_none_the_new_sql_is_still_tested(loaded):
    team = loaded(log=log())
    team.commit(
        log=log("-cents", restate="none", tests=[{"name": "positive", "sql": "from marts.log where amount < 0"}])
    )
    team.release()
    assert "positive (1 row)" in team.json("apply", status=1)["results"][0]["message"]
    assert amounts(team) == [100, 200, 300]


def test_a_watermark_starts_from_empty(loaded):
    team = loaded(log=log(mode="append", where=WATERMARK))
    team.publish(log=log("cents + 1", "append", WATERMARK, restate="all"))
    assert amounts(team) == [101, 201, 301, 401]


@pytest.mark.parametrize("mode", ["table", "view"])
def test_an_upstream_task_that_depends_on_the_date_is_replayed_aside(loaded, mode):
    def today(value):
        return task("today", f"select id, day, {value} as cents from raw.sales where day = ${{bizdate}}", mode=mode)

    team = loaded(today=today("cents"), log=log(where="true", source="marts.today", restate="all"))
    team.publish(today=today("cents + 1"))
    assert (amounts(team), team.sql("from marts.today")) == ([101, 201, 301], [(3, 20260103, 301)])


@pytest.mark.parametrize(("mode", "lost"), [("append", "rows"), ("partition", "partitions"), ("merge", "keys")])
def test_a_restatement_that_would_lose_rows_fails_unless_the_change_allows_it(loaded, mode, lost):
    team = loaded(log=log(mode=mode))
    team.sql("delete from raw.sales where id = 1")
    team.commit(log=log("cents + 1", mode, restate="all"))
    team.release()

    [result] = team.json("apply", status=1)["results"]

    assert (result["stages"][-1]["code"], f"1 of its 3 {lost}" in result["message"]) == ("data-loss", True)
    assert amounts(team) == [100, 200, 300]
    team.publish(log=log("cents + 2", mode, restate="all", allow_data_loss=["id", "day", "amount"]))
    assert amounts(team) == [202, 302]


EVERY_COLUMN = ["id", "day", "amount"]


def kept_sales(where):
    return task("kept", f"select id, day, cents from raw.sales where {where}", mode="view")


def log_of_kept(**keys):
    return log(mode="merge", source="marts.kept", where="true", restate="all", **keys)


@pytest.mark.parametrize("when", ["with it", "after it failed", "after an edit failed too"])
def test_allow_data_loss_alone_lets_a_change_upstream_lose_rows(loaded, when):
    team = loaded(kept=kept_sales("true"), log=log_of_kept())
    team.commit(kept=kept_sales("id > 2"))
    keys = {"description": "Sales"} if when == "after an edit failed too" else {}
    if when != "with it":
        team.commit(log=log_of_kept(**keys))
        team.release()
        failed = team.json("apply", status=1)
        assert set(failed.statuses.values()) == {"failed"}
        assert "add `allow_data_loss: [id, day, amount]` to default/log" in failed["results"][0]["message"]
        assert amounts(team) == [100, 200, 300, 400]

    team.commit(log=log_of_kept(allow_data_loss=EVERY_COLUMN, **keys))
    assert "allows data loss in column amount" in team.run("plan").out
    team.release()

    assert team.json("apply").statuses == {"default/kept": "published", "default/log": "published"}
    assert (amounts(team), team.json("plan").ids) == ([300, 400], [])


def test_a_loss_that_was_allowed_is_stopped_by_rolling_back_its_cause(loaded):
    team = loaded(kept=kept_sales("true"), log=log_of_kept())
    team.commit(kept=kept_sales("id > 2"))
    team.release()
    team.run("apply", status=1)
    team.commit(log=log_of_kept(allow_data_loss=EVERY_COLUMN))
    team.release()

    assert "roll back the release that would cause the loss" in team.run("rollback", "r2", status=1).text
    roll_back(team, "r1")
    assert amounts(team) == [100, 200, 300, 400]


def test_allow_data_loss_counts_only_in_the_release_that_adds_it(loaded):
    team = loaded(kept=kept_sales("true"), log=log_of_kept())
    team.publish(log=log_of_kept(allow_data_loss=EVERY_COLUMN))
    team.commit(kept=kept_sales("id > 2"))
    team.release()
    assert "{column: NAME, reason: TEXT}" in team.json("apply", status=1)["results"][0]["message"]

    team.publish(log=log_of_kept(allow_data_loss=[{"column": name, "reason": "Test sales"} for name in EVERY_COLUMN]))
    assert amounts(team) == [300, 400]
    team.commit(log=log_of_kept())
    assert team.json("plan").ids == []


def test_rows_from_before_the_recorded_runs_are_restated_by_their_partitions(start):
    team = start(bootstrap=False, sales=SALES, log=log())
    (team.path / "data").mkdir()
    team.sql(
        "create schema raw; create schema marts; create table raw.sales (id int, day int, cents int);"
        "insert into raw.sales values (1, 20260101, 100), (2, 20260102, 200), (3, 20260103, 300);"
        "create table marts.log as select id, day, cents as amount from raw.sales where id < 3"
    )
    team.run("apply", "--bootstrap", team.git("rev-parse", "prod"))
    team.publish(log=log("cents + 1", restate="all"))
    assert amounts(team) == [101, 201]


def test_replaced_rows_are_dropped_after_seven_days(loaded, monkeypatch):
    team = loaded(log=log())
    [build] = team.publish(log=log("cents + 1", restate="all"))["builds"]
    began = time.time()

    def is_kept_after(days):
        monkeypatch.setattr(time, "time", lambda: began + days * 86400)
        team.run("apply")
        return bool(team.sql(f"from duckdb_tables() where '_reconcile.' || table_name = '{build['kept']}'"))

    assert (is_kept_after(6.9), is_kept_after(7.1)) == (True, False)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("restate", ["none", "all"])
def test_a_rollback_leaves_no_day_of_the_undone_version(loaded, mode, restate):
    team = loaded(log=log(mode=mode))
    team.publish(log=log("cents / 100", mode, restate=restate))
    team.run("backfill", "log", "--from", "2026-01-04", "--to", "2026-01-04")
    roll_back(team)
    assert amounts(team) == [100, 200, 300, 400]
    assert team.sql("select typeof(amount) from marts.log limit 1") == [("INTEGER",)]


def test_a_rollback_lists_the_periods_that_it_cannot_run_again(loaded):
    team = loaded(log=log())
    team.publish(log=log("cents + 1", restate="all"))
    team.run("backfill", "log", "--from", "2026-01-04", "--to", "2026-01-04")
    team.sql("delete from raw.sales")

    [build] = roll_back(team)["builds"]

    assert (amounts(team), build["rows"]) == ([100, 200, 300, 401], None)
    assert "keep the rows of the undone version, since their sources give no rows now: 2026-01-04" in build["why"]


def test_a_full_refresh_restates_by_hand_with_the_same_guard(loaded):
    team = loaded(log=log(), total=task("total", "select sum(amount) as n from marts.log"))
    team.sql("update raw.sales set cents = cents + 1")
    said = team.json("run", "--full-refresh")
    assert (amounts(team), team.sql("from marts.total")) == ([101, 201, 301], [(603,)])
    assert "_reconcile.kept_log" in said["runs"][0]["message"]

    team.sql("delete from raw.sales where id = 1")
    said = team.json("run", "--full-refresh", status=1)
    assert said.by_id("runs", "status") == {"default/log": "failed", "default/total": "cancelled"}
    assert "1 of its 3 partitions" in said["runs"][0]["message"]
    team.run("run", "--full-refresh", "--allow-data-loss")
    assert amounts(team) == [201, 301]
    assert team.sql("from duckdb_tables() where table_name like 'staged%'") == []


def test_restating_another_projects_table_needs_its_approval(start):
    def paid(value):
        return task("paid", f"select id, day, {value} as cents from raw.sales")

    finance = document("Project", "finance", admins=[CARLA])
    team = start(
        sales=SALES, finance=finance, paid=paid("cents"), log=log(source="marts.paid", project="finance", restate="all")
    )
    team.commit(paid=paid("cents + 1"))
    assert team.json("plan")["approvals"] == [
        {"for": "default", "any_of": [ANA, BEN]},
        {"for": "finance", "any_of": [CARLA]},
    ]
    team.release()

    [result] = team.json("apply", status=1)["results"]

    assert (result["status"], "whose finance/log it restates" in result["message"]) == ("unapproved", True)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("restate", "changed"), [("none", 0), ("all", 3), ({"days": 2}, 2)])
def test_a_rehearsal_shows_the_rows_that_apply_then_changes(loaded, mode, restate, changed):
    team = loaded(log=log(mode=mode, primary_key=["id"]))
    team.commit(log=log("cents + 1", mode, restate=restate, primary_key=["id"]))
    [report] = team.json("rehearse")["tables"]
    team.release()
    team.run("apply")
    assert (report["added"], report["removed"], report["changed"]) == (0, 0, changed)
    assert sum(amount % 100 for amount in amounts(team)) == changed


def test_a_setting_that_returns_to_its_old_value_is_no_rollback(loaded):
    def rate(value):
        return document("Variable", "rate", value=value)

    team = loaded(rate=rate("19"), log=log("${rate}", restate="none"))
    team.publish(rate=rate("16"))
    team.run("backfill", "log", "--from", "2026-01-04", "--to", "2026-01-04")
    team.publish(rate=rate("19"))
    assert amounts(team) == [19, 19, 19, 16]


@pytest.mark.parametrize("mode", MODES)
def test_two_rollbacks_in_a_row_bring_back_the_first_rows(loaded, mode):
    team = loaded(log=log(mode=mode))
    team.publish(log=log("cents + 1", mode, restate="all"))
    team.publish(log=log("cents + 2", mode, restate="all"))
    team.sql("delete from raw.sales")
    assert [roll_back(team, name) and amounts(team) for name in ("r2", "r1")] == [[101, 201, 301], [100, 200, 300]]


@pytest.mark.parametrize("mode", MODES)
def test_a_rollback_runs_again_the_bad_periods_that_a_full_refresh_has_kept(loaded, mode):
    team = loaded(log=log(mode=mode))
    team.publish(log=log("cents + 1", mode, restate="none"))
    team.run("backfill", "log", "--from", "2026-01-04", "--to", "2026-01-04")
    team.run("run", "log", "--full-refresh")
    roll_back(team)
    assert amounts(team) == [100, 200, 300, 400]


def test_a_merge_in_a_range_or_a_rollback_leaves_no_key_of_the_old_logic(loaded):
    team = loaded(log=log(mode="merge", where="day = ${bizdate} and cents > 0"))
    team.publish(log=log(mode="merge", restate="none"))
    team.sql("insert into raw.sales values (5, 20260104, -1)")
    team.run("backfill", "log", "--from", "2026-01-04", "--to", "2026-01-04")
    roll_back(team)
    assert amounts(team) == [100, 200, 300, 400]

    team.sql("delete from raw.sales where id = 3")
    team.hotfix(log=log("cents + 1", "merge", "day = ${bizdate} and cents > 0", restate={"days": 2}))
    assert "1 of its 4 keys" in team.json("apply", status=1)["results"][0]["message"]


def test_a_period_keeps_its_business_date_when_the_schedule_moves_to_another_zone(loaded):
    def scheduled(value, zone, **keys):
        return log(value, schedule={"cron": "0 1 * * *", "timezone": zone}, **keys)

    team = loaded(log=scheduled("cents", "Asia/Tokyo"))
    team.publish(log=scheduled("cents + 1", "UTC", restate={"days": 1}))
    assert amounts(team) == [100, 200, 301]


def test_no_later_release_builds_on_a_column_that_still_waits(loaded):
    def staging(more="", **keys):
        return task("staging", f"select id, day, cents{more} from raw.sales", **keys)

    team = loaded(staging=staging(), log=log(source="marts.staging", restate="all"))
    team.publish(staging=staging(", cents * 2 as doubled", on_publish="wait"))
    [build] = team.publish(log=log("doubled", source="marts.staging", restate="all"))["builds"]
    assert (build["action"], amounts(team)) == ("wait", [100, 200, 300])

    team.run("run", "staging")
    team.publish(log=log("doubled + 1", source="marts.staging", restate="all"))
    assert amounts(team) == [201, 401, 601]


def test_a_new_table_does_not_file_another_days_rows_under_its_period(loaded):
    team = loaded(today=task("today", "select cents from raw.sales where day = ${bizdate}"))
    daily = task("daily", "select ${bizdate} as day, sum(cents) as cents from marts.today", mode="append")
    [build] = team.publish(daily=daily)["builds"]
    assert (build["action"], "marts.today holds 2026-01-03" in build["why"]) == ("wait", True)
