from datetime import UTC, datetime

import pytest

from reconciler.model.operations import WorkFailed
from reconciler.model.tables import TableName
from reconciler.model.work import OutputSpec, Wait
from tests.support.kinds import Defined, define
from tests.support.planning import affects, codes, field, order, plan_of, short
from tests.support.tasks import output_of
from tests.support.team import table, task

SALES = define("Project", "sales", unit="retail")
REGION = define("Variable", "region", dev="test", prod="EU")
USER = task("user", "select '${region}' as region")
LOAD = task("load", "select 1 as id", outputs={"max_id": {"sql": "select max(id) from marts.load", "default": 0}})
CHILD = task("child", "select ${since} as since", params={"since": output_of("load", "max_id")})


def refreshed(plan):
    return [short(remark.id) for remark in plan.refreshed]


def test_every_type_of_value_is_put_in_for_its_environment():
    params = {"day": "${yyyy-mm-dd - 1}", "note": "", "keep": {"type": "fixed"}, "own": {"type": "local", "value": "x"}}
    sql = "select '${day}|${note}|${keep}|${own}|${region}|${bizdate}|$[0]' a from ${sales_dev}.a, ${retail}.b"
    repo = Defined(s=SALES, r=REGION, o=define("Variable", "own", value="hidden"), t=task("t", sql, params=params))
    assert repo.job("t").work.query == "select '2026-02-27||${keep}|x|EU|20260228|$[0]' a from sales.a, retail.b"
    dev = repo.job("t", env="dev", overrides={"day": "it's $[yyyy]", "sales_dev": "other", "keep": "no"})
    assert dev.work.query == "select 'it''s $[yyyy]||${keep}|x|test|20260228|$[0]' a from sales_dev.a, retail_dev.b"


def test_dates_count_in_the_time_zone_of_the_schedule():
    schedule = {"cron": "@daily", "timezone": "America/Los_Angeles"}
    repo = Defined(v=define("Variable", "hour", value="$[dd HH]"), t=task("t", "select '${hour}'", schedule=schedule))
    assert repo.job("t").params == {"hour": "28 18"}


@pytest.mark.parametrize(
    ("sql", "keys"),
    [
        ("select ${nobody} a", {}),
        ("select 1 a", {"params": {"region": "US"}}),
        ("select 1 a", {"params": {"bizdate": "1"}}),
        ("select 1 a", {"params": {"sales": {"type": "local", "value": "x"}}}),
        ("select 1 a", {"params": {"nobody": {"type": "global"}}}),
        ("select 1 a", {"params": {"long": "x" * 259}}),
        ("select 1 a", {"params": {"day": "${yyyy-qq}"}}),
        ("select ${text} a", {"params": {"text": "1; drop table t"}}),
        ("select 1 a", {"params": {"p": output_of("load", "min_id")}}),
        ("select 1 a", {"params": {"p": output_of("nobody", "max_id")}}),
        ("select 1 a", {"params": {"p": output_of("t", "n")}, "outputs": {"n": "select 1"}}),
        ("select 1 a", {"when": "${nobody} > 0"}),
        ("select 1 a", {"when": "exit(1)"}),
        ("select 1 a", {"outputs": {"n": "select ${nobody}"}}),
    ],
)
def test_a_fault_in_a_parameter_blocks_the_plan_once_and_stops_a_run(sql, keys):
    prod, new = {"s": SALES, "r": REGION, "load": LOAD}, task("t", sql, **keys)
    assert codes(plan_of(prod, {"t": new})) == [("parameter", "t")]
    with pytest.raises(WorkFailed) as raised:
        Defined(**prod, t=new).job("t")
    assert raised.value.code == "parameter"


@pytest.mark.parametrize("name", ["glb_x", "x" * 33, "a-b"])
def test_an_unwise_name_only_warns(name):
    plan = plan_of({}, {"t": task("t", "select 1 a", params={name: {"type": "local", "value": "x" * 258}})})
    assert (codes(plan), codes(plan, "warning")) == ([], [("parameter", "t")])


@pytest.mark.parametrize(
    ("keys", "code"),
    [
        ({"name": "sales", "value": "1"}, "parameter"),
        ({"name": "bizdate", "value": "1"}, "parameter"),
        ({"name": "v", "value": "${nonsense}"}, "parameter"),
        ({"name": "v"}, "invalid-definition"),
        ({"name": "v", "prod": "1"}, "invalid-definition"),
        ({"name": "v", "value": "1", "dev": "1", "prod": "1"}, "invalid-definition"),
    ],
)
def test_a_faulty_variable_is_reported(keys, code):
    assert codes(plan_of({"s": SALES}, {"v": define("Variable", **keys)})) == [(code, f"variable:{keys['name']}")]


def test_a_new_variable_is_required_and_one_in_use_cannot_go():
    edits = {"r": REGION, "u": USER}
    assert field(plan_of({}, edits, ["user"]), "reason") == {"variable:region": "required", "user": "selected"}
    assert ("missing-dependency", "user") in codes(plan_of({}, edits, ["user"], "selected"))
    assert codes(plan_of(edits, {"r": None})) == [("still-in-use", "user")]


def test_a_changed_variable_refreshes_all_its_users_and_no_others():
    prod = {
        "r": REGION,
        "u": USER,
        "tested": task("tested", "select 1 a", tests=[{"sql": "select 1 where '${region}' = ''"}]),
        "gated": task("gated", "select 1 a", when="${region} = 'EU'"),
        "script": define("ScriptTask", "script", command='echo "$region"'),
        "own": task("own", "select '${region}' a", params={"region": {"type": "local", "value": "x"}}),
    }
    plan = plan_of(prod, {"r": REGION.replace("EU", "US")})
    assert refreshed(plan) == ["gated", "script", "tested", "user"]
    assert affects(plan, "variable:region")["user"] == ["region"]
    assert refreshed(plan_of(prod, {"r": REGION.replace("test", "trial")})) == []


def test_a_new_variable_may_not_take_the_name_of_a_plain_local():
    prod = {"t": task("t", "select '${region}' a", params={"region": "x"})}
    assert codes(plan_of(prod, {"r": REGION})) == [("parameter", "t")]


def test_a_variable_needs_its_grant():
    closed, granted = (define("Variable", "region", value="EU", grants={"read": [to]}) for to in ("sales", "default"))
    assert codes(plan_of({"r": closed}, {"u": USER})) == [("permission", "user")]
    assert codes(plan_of({"r": granted, "u": USER}, {"r": closed})) == [("permission", "user")]
    assert field(plan_of({"r": closed}, {"r": granted, "u": USER}, ["user"]), "reason")["variable:region"] == "required"


def test_naming_an_output_makes_the_dependency():
    plan = plan_of({}, {"load": LOAD, "child": CHILD}, ["child"])
    assert (order(plan), codes(plan)) == (["load", "child"], [])
    bare = task("load", "select 1 as id")
    assert field(plan_of({"load": bare}, {"load": LOAD, "child": CHILD}, ["child"]), "reason")["load"] == "required"
    prod = {"load": LOAD, "child": CHILD}
    assert codes(plan_of(prod, {"load": bare})) == [("still-in-use", "child")]
    assert codes(plan_of(prod, {"load": None})) == [("still-in-use", "child")]
    assert affects(plan_of(prod, {"load": LOAD.replace("max(id)", "min(id)")}), "load") == {"child": ["since"]}
    assert [code for code, _ in codes(plan_of(prod, {"load": LOAD + "depends_on: child\n"}))] == ["cycle"]


def test_a_watermark_may_be_read_from_the_table_that_its_child_fills():
    mark = task("mark", "select 1 a", outputs={"top": "select max(id) from raw.orders"})
    fill = task("fill", "select ${n} as id", mode="append", target="raw.orders", params={"n": output_of("mark", "top")})
    prod = {"orders": table("orders"), "mark": mark, "fill": fill}
    assert codes(plan_of({}, prod)) == []
    assert codes(plan_of(prod, {"mark": mark.replace("max(id)", "max(idd)")})) == [
        ("broken-column", "mark"),
        ("history-undecided", "fill"),
    ]


def test_an_output_comes_from_the_run_then_the_default_and_stays_a_value():
    repo = Defined(load=LOAD, child=CHILD)
    assert repo.job("load").outputs == {"max_id": OutputSpec("select max(id) from marts.load", "0")}
    assert repo.job("child").work.query == "select 0 as since"
    assert repo.job("child", outputs={"default/load": {"max_id": "7"}}).work.query == "select 7 as since"
    with pytest.raises(WorkFailed, match="number or a plain name") as raised:
        repo.job("child", outputs={"default/load": {"max_id": "7; drop table hunter2"}})
    assert "hunter2" not in raised.value.message


def test_an_output_with_no_default_can_be_published_but_not_run_without():
    repo = Defined(load=LOAD.replace(', "default": 0', ""), child=CHILD)
    assert repo.work("child")[0].query == "select 1 as since"
    assert repo.job("child", overrides={"since": "5"}).work.query == "select 5 as since"
    with pytest.raises(WorkFailed, match="default/load has given no max_id"):
        repo.job("child")


def test_when_skips_before_an_empty_value_can_reach_the_sql():
    repo = Defined(load=LOAD, child=CHILD + "when: ${since} != '' and ${since} > 0\n")
    jobs = [repo.job("child", outputs={"default/load": {"max_id": value}}) for value in ("", "0", "10")]
    assert [(bool(job.skip), bool(job.work)) for job in jobs] == [(True, False), (True, False), (False, True)]


def test_timing_gives_the_whole_schedule():
    schedule = {"cron": "@daily", "timezone": "Asia/Tokyo", "start": "2026-01-02", "end": "2026-01-03T09:00Z"}
    schedule |= {"retries": 2, "timeout": "1h 30m", "state": "dry-run"}
    waits = [{"id": "t", "period": "previous", "policy": "last"}]
    child = task("t", "select 1 a", schedule=schedule, depends_on=waits, params={"p": output_of("load", "max_id")})
    repo = Defined(load=LOAD, t=child, orders=table("orders"))
    timing, job = repo.timing("t"), repo.job("t")
    assert (timing.start, timing.end) == (datetime(2026, 1, 1, 15, tzinfo=UTC), datetime(2026, 1, 3, 9, tzinfo=UTC))
    assert (timing.waits, timing.uses_outputs_of) == ((Wait("default/t", "previous", "last"),), ("default/load",))
    assert (job.retries, job.timeout, job.dry_run, job.writes) == (2, 5400, True, (TableName("marts", "t"),))
    assert (repo.timing("load").cron, repo.timing("orders"), repo.job("orders")) == (None, None, None)


@pytest.mark.parametrize(
    "keys",
    [{"start": "soon"}, {"end": "2026-02-30"}, {"start": "2026-02-02", "end": "2026-02-01"}, {"timeout": 0},
     {"timezone": "Mars/Olympus"}, {"start": "0001-01-01"}],
)  # fmt: skip
def test_a_faulty_schedule_is_reported(keys):
    faulty = task("t", "select '${bizdate}' a", schedule={"cron": "@daily", **keys})
    assert codes(plan_of({}, {"t": faulty})) == [("schedule", "t")]
    with pytest.raises(WorkFailed):
        Defined(t=faulty).timing("t")
