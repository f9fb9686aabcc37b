from datetime import UTC, datetime

import pytest

from tests.support.planning import codes, plan_of
from tests.support.team import ANA, table, task

ORDERS = {"orders": table("orders")}
ONE = "select 1 as x"


def config(more):
    return f"{{admins: [{ANA}], paths: [defs], connection: warehouse, {more}}}"


@pytest.mark.parametrize(
    ("definition", "code", "words"),
    [
        (task("a", ONE, shedule="@daily"), "invalid-definition", "schedule"),
        (task("a", "delete from raw.orders"), "invalid-definition", "not a single query"),
        (table("a", "id int; drop table x"), "invalid-definition", "type"),
        (task("a", ONE, target="raw.orders", mode="view"), "duplicate-target", "Table"),
        (table("a", table="RAW.Orders"), "duplicate-target", "default/orders"),
        (task("a", ONE, depends_on=["nobody"]), "unknown-reference", "default/nobody"),
        (task("a", ONE, connection="nowhere"), "unknown-reference", "nowhere"),
        (task("a", "select x from marts.a"), "cycle", "its own target"),
        (task("a", "select ${nothing} as x"), "parameter", "nothing"),
        (task("a", "select ${v} as x", params={"v": "1; drop table y"}), "parameter", "quotes"),
        (task("a", ONE, schedule="61 * * * *"), "schedule", "61"),
        (task("a", ONE, schedule={"cron": "@daily", "timezone": "Mars/Base"}), "schedule", "Mars/Base"),
        (task("a", "select amont from raw.orders"), "broken-column", "did you mean amount"),
        (task("a", ONE, tests=[{"unique": ["y"]}]), "broken-column", "y"),
        (task("a", ONE, mode="merge", key=["y"]), "broken-column", "y"),
        (task("a", ONE, target="raw.orders", mode="append"), "broken-column", "x"),
    ],
)
def test_each_fault_is_named_with_its_place_and_a_fix(definition, code, words):
    findings = [f for f in plan_of(ORDERS, {"a": definition}).findings if f.severity == "error"]
    assert {finding.code for finding in findings} == {code}
    first = findings[0]
    assert (first.id, first.file) == ("default/a", "defs/a.yaml")
    assert first.line and first.fix and words in f"{first.message} {first.fix}"


def test_a_cycle_is_reported_once_with_its_path():
    prod = {"a": task("a", ONE), "b": task("b", "select * from marts.a"), "c": task("c", "select * from marts.b")}
    (finding,) = plan_of(prod, {"a": task("a", "select *, 1 as more from marts.c")}).findings
    assert finding.code == "cycle"
    assert "default/a -> default/b -> default/c -> default/a" in finding.message


def test_an_incremental_task_may_read_its_own_target_and_a_cte_is_no_table():
    sql = "with orders as (select id from raw.orders) select id from orders where id > (select max(id) from marts.a)"
    assert plan_of(ORDERS, {"a": task("a", sql, mode="append")}).findings == ()


@pytest.mark.parametrize(
    ("sql", "code"), [("select x from nobody.knows", "unknown-table"), ("selec ((( from raw.orders", "unparsed-sql")]
)
def test_what_cannot_be_known_only_warns(sql, code):
    plan = plan_of(ORDERS, {"a": task("a", sql)})
    assert (codes(plan), codes(plan, "warning")) == ([], [(code, "a")])


def test_faults_on_prod_or_in_other_pending_work_do_not_block():
    prod = {**ORDERS, "broken": task("broken", "select gone, * from raw.orders")}
    edits = {"orders": table("orders", "id int, amount int, note text, more int"), "bad": task("bad", ONE, oops=1)}
    assert codes(plan_of(prod, edits, ["orders"])) == []


def test_a_column_that_makes_a_reader_ambiguous_blocks():
    prod = {**ORDERS, "b": table("b", "k int"), "a": task("a", "select note from raw.orders, raw.b")}
    assert codes(plan_of(prod, {"b": table("b", "k int, note text")})) == [("broken-column", "a")]


def test_protection_is_read_from_the_version_being_deleted():
    assert codes(plan_of({"a": task("a", ONE, protect=True)}, {"a": None})) == [("protected", "a")]


def test_too_many_deletes_block_with_the_numbers():
    prod = {"config": config("max_deletes: 2")} | {name: task(name, ONE) for name in "abc"}
    assert not plan_of(prod, dict.fromkeys("ab")).blocked
    (finding,) = plan_of(prod, dict.fromkeys("abc")).findings
    assert finding.code == "too-many-deletes" and "3" in finding.message


@pytest.mark.parametrize(
    ("columns", "keys", "is_blocked"),
    [
        ("id int, amount int", {}, True),
        ("id int, amount int", {"allow_data_loss": ["Note"]}, False),
        ("id int, amount smallint, note text", {}, True),
        ("id int, amount smallint, note text", {"allow_data_loss": ["note"]}, True),
        ("id int, amount bigint, note text, more int", {}, False),
        ("id int, amount int", {"external": True}, False),
    ],
)
def test_losing_accumulated_data_must_be_asked_for(columns, keys, is_blocked):
    assert (
        codes(plan_of(ORDERS, {"orders": table("orders", columns, **keys)})) == [("data-loss", "orders")] * is_blocked
    )


def test_a_mistyped_type_is_not_taken_for_a_loss():
    mistyped = table("orders", "id int, amount intger, note text")
    assert [code for code, _ in codes(plan_of(ORDERS, {"orders": mistyped}))] == ["invalid-definition"]


def test_a_spent_allowance_does_not_cover_a_later_loss():
    prod = {"orders": table("orders", allow_data_loss=["note"])}
    assert plan_of(prod, {"orders": table("orders", "id int, amount int", allow_data_loss=["note"])}).blocked
    anew = table("orders", "id int, amount int", allow_data_loss=[{"column": "note", "reason": "unused"}])
    assert not plan_of(prod, {"orders": anew}).blocked


def test_data_loss_follows_a_star_into_an_incremental_task():
    prod = {"a": task("a", "select 1 as x, 2 as y"), "log": task("log", "select * from marts.a", mode="append")}
    assert codes(plan_of(prod, {"a": task("a", ONE)})) == [("data-loss", "log"), ("history-undecided", "log")]


class TestGrants:
    PROD = {  # noqa: RUF012
        "projects": "{kind: Project, name: sales}\n---\n{kind: Project, name: ads}",
        "orders": table("orders", project="sales", grants={"read": []}),
    }
    READER = task("r", "select id from raw.orders", project="ads")

    def test_a_missing_grant_comes_with_the_edit_that_asks_for_it(self):
        (finding,) = plan_of(self.PROD, {"r": self.READER}).findings
        assert (finding.code, finding.id) == ("permission", "ads/r")
        assert "defs/orders.yaml" in finding.fix and "read: [ads]" in finding.fix

    def test_a_new_grant_is_required_by_its_reader_and_cannot_be_taken_from_it(self):
        granted = {"orders": table("orders", project="sales", grants={"read": ["ads"]}), "r": self.READER}
        plan = plan_of(self.PROD, granted, ["ads/r"], "required")
        assert ([c.reason for c in plan.changes], plan.blocked) == (["required", "selected"], False)
        assert codes(plan_of(self.PROD | granted, {"orders": self.PROD["orders"]})) == [("permission", "ads/r")]

    def test_a_grant_may_name_the_submitter(self):
        prod = self.PROD | {"orders": table("orders", project="sales", grants={"read": ["user:dan"]})}
        assert not plan_of(prod, {"r": self.READER}, people=["dan"]).blocked
        assert plan_of(prod, {"r": self.READER}, people=["eve"]).blocked

    def test_reading_a_connection_is_not_writing_to_it(self):
        prod = {"warehouse": "{kind: Connection, name: warehouse, type: duckdb, grants: {read: [default], write: []}}"}
        assert codes(plan_of(prod, {"t": table("t", external=True), "a": task("a", ONE)})) == [("permission", "a")]


class TestQuota:
    @staticmethod
    def scheduled(*names, **keys):
        return {name: task(name, ONE, schedule="@daily", **keys) for name in names}

    def test_only_what_runs_by_itself_counts(self):
        prod = {"config": config("quota: 1"), **self.scheduled("a")}
        assert not plan_of(prod, {"b": task("b", ONE), "t": table("t")}).blocked
        plan = plan_of(prod, self.scheduled("b"))
        assert (codes(plan), plan.quota.peak) == ([("quota", "config:reconcile")], 2)

    def test_a_delete_makes_room_first(self):
        prod = {"config": config("quota: 1"), **self.scheduled("z")}
        plan = plan_of(prod, {"z": None, **self.scheduled("a")})
        assert (plan.blocked, plan.quota.peak) == (False, 1)

    def test_a_plan_that_adds_no_units_passes_over_the_limit(self):
        prod = {"config": config("quota: 1"), **self.scheduled("a", "b")}
        assert not plan_of(prod, {"a": task("a", "select 2 as x", schedule="@hourly")}).blocked

    def test_a_project_has_its_own_limit_which_the_same_release_may_raise(self):
        prod, more = {"p": "{kind: Project, name: p, quota: 1}"}, self.scheduled("a", "b", project="p")
        assert codes(plan_of(prod, more)) == [("quota", "project:p")]
        assert not plan_of(prod, more | {"p": "{kind: Project, name: p, quota: 2}"}).blocked

    def test_units_are_rounded_up(self):
        plan = plan_of({"config": config("objects_per_unit: {processing: 3}")}, self.scheduled(*"abcd"))
        assert plan.quota.after == 2


class TestRules:
    @pytest.mark.parametrize(
        ("rule", "edit", "is_broken"),
        [
            ("require: [owner]", task("a", ONE), True),
            ("require: [owner, description]", task("a", ONE, owner="ana", description="d"), False),
            ("require: [tests]", task("a", ONE), True),
            ("require: [tests]", table("a"), False),
            ("forbid: [select-star]", task("a", "select * from raw.orders"), True),
            ("forbid: [select-star]", task("a", "select count(*) as n from raw.orders"), False),
            ("require: [owner], match: {tags: [gold]}", task("a", ONE, tags=["Gold"]), True),
            ("require: [owner], match: {tags: [gold]}", task("a", ONE), False),
            ("require: [owner], match: {kinds: [Table]}", task("a", ONE), False),
            ("require: [owner], match: {changes: [changed]}", task("a", ONE), False),
        ],
    )
    def test_a_rule_holds_for_what_it_matches(self, rule, edit, is_broken):
        prod = {**ORDERS, "rule": f"{{kind: Rule, name: r, {rule}}}"}
        assert codes(plan_of(prod, {"a": edit})) == [("rule", "a")] * is_broken

    def test_an_exempt_approver_lets_a_breaking_change_pass(self):
        prod = {"a": task("a", ONE), "rule": "{kind: Rule, name: r, forbid: [breaking], exempt: [ana]}"}
        assert plan_of(prod, {"a": None}, approvers=["ben"]).blocked
        assert not plan_of(prod, {"a": None}, approvers=["ana"]).blocked

    @pytest.mark.parametrize(
        ("at", "is_frozen"),
        [
            ("12-04T21:59", False),
            ("12-04T22:00", True),
            ("12-05T05:59", True),
            ("12-05T22:00", False),
            ("11-27T23:00", False),
        ],
    )
    def test_the_plan_only_warns_of_a_freeze_which_may_cross_midnight(self, at, is_frozen):
        prod = {"rule": "{kind: Rule, name: r, freeze: {from: 2026-12-01, days: [fri], hours: '22:00-06:00'}}"}
        plan = plan_of(prod, {"a": task("a", ONE)}, at=datetime.fromisoformat(f"2026-{at}").replace(tzinfo=UTC))
        assert (codes(plan), codes(plan, "warning")) == ([], [("rule", "a")] * is_frozen)
