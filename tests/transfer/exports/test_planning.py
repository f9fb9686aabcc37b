"""What the plan says of exports, and the run of one that has no schedule."""

import json

import pytest

from reconciler.running import runner
from tests.support.exports import CUSTOMERS, STORE, customers, dataset, export, written
from tests.support.team import document, table, task

pytestmark = pytest.mark.slow


@pytest.fixture
def team(start):
    team = start(store=STORE, customers=CUSTOMERS, partner=dataset("raw.customers"))
    team.sql("insert into raw.customers values (1, 'a@example.com', 100, 'Oslo')")
    return team


def test_each_mistake_is_reported_with_its_cause(team):
    mistakes = {
        "no Dataset default/other": {"dataset": "other"},
        "has no entity orders": {"entities": {"orders": {"loads": "all"}}},
        "did you mean `latest`": {"loads": "lastest"},
        "is a single load": {"loads": ["2026-01-01"]},
        "not a folder within the base": {"path": "../up"},
        "has no property `acl`": {"properties": {"acl": "private"}},
        "`format` has no effect": {"target": "warehouse", "path": "shared", "format": {"type": "csv"}},
        "csv has no compression xz": {"format": {"compression": "xz"}},
        "cannot clear masks": {"mask_override": "unmasked"},
        "uses the mask 'nope'": {"mask_override": "nope"},
        "would write over raw.customers": {"target": "warehouse", "path": "raw"},
        "writes within e0": {"path": "e0/inner"},
    }
    team.commit(**{f"e{n}": export(f"e{n}", **keys) for n, keys in enumerate(mistakes.values())})
    said = {f"default/e{n}": "" for n in range(len(mistakes))}
    for finding in team.json("plan", status=1)["findings"]:
        said[finding["id"]] += f"{finding['message']} {finding['fix']}"
    assert [cause for cause, text in zip(mistakes, said.values(), strict=True) if cause not in text] == []


def test_two_exports_cannot_share_a_folder_and_a_load_column_must_exist(team):
    team.commit(
        a=export("a", path="x"),
        b=export("b", path="./x/"),
        d=dataset({"table": "raw.customers", "load_column": "day"}, name="d"),
    )
    codes = set(team.json("plan", status=1).codes())
    assert codes == {
        ("duplicate-target", "default/a"),
        ("duplicate-target", "default/b"),
        ("broken-column", "default/d"),
    }


@pytest.mark.parametrize(
    ("source", "findings"),
    [
        ("raw.customers", {"all": [], "latest": [], "sample": []}),
        ("raw.theirs", {"all": ["invalid-definition"], "latest": ["unmanaged-entity"], "sample": []}),
        (
            "raw.unknown",
            {
                "all": ["invalid-definition", "unmanaged-entity"],
                "latest": ["unmanaged-entity"],
                "sample": ["unmanaged-entity"],
            },
        ),
    ],
    ids=["managed", "registered", "addressed"],
)
def test_an_entitys_level_decides_its_loads_and_its_warning(team, source, findings):
    exports = {loads: export(loads, loads=loads) for loads in findings}
    team.commit(theirs=table("theirs", external=True), partner=dataset(source), **exports)
    found = [each for each in team.json("plan", status=None)["findings"] if each["code"] != "unknown-table"]
    assert {loads: sorted(f["code"] for f in found if f["id"] == f"default/{loads}") for loads in findings} == findings


def test_only_scheduled_exports_count_toward_quota_three_to_a_unit(team):
    scheduled = {f"s{n}": export(f"s{n}", schedule="0 15 10 ? * MON-FRI") for n in range(4)}
    team.commit(**scheduled, **{f"o{n}": export(f"o{n}", schedule=None) for n in range(3)})
    assert team.json("plan")["quota"]["after"] == 2


def test_a_change_to_a_column_names_the_export_that_delivers_it(team):
    team.publish(a=task("a", "select id, city from raw.customers"), partner=dataset("marts.a"), feed=export())
    team.commit(a=task("a", "select id, upper(city) as city from raw.customers"))
    assert team.json("plan")["changes"][0]["affects"] == [{"id": "default/feed", "columns": ["city"]}]
    assert "default/feed" in {edge["via"] for edge in team.json("lineage", "raw.customers.city", "--down")["edges"]}


def test_an_export_needs_its_projects_grant_and_gets_its_row_filter(team):
    team.sql("insert into raw.customers values (2, null, null, 'Rome')")
    feed = export(project="ads", dataset="default/partner")
    team.commit(ads=document("Project", "ads"), feed=feed, customers=customers(grants={"read": []}))
    assert team.json("plan", status=1).codes() == [("permission", "ads/feed")]
    team.publish(customers=customers(grants={"read": ["ads"], "rows": {"ads": "city = 'Rome'"}}))
    team.run("run", "feed")
    assert written(team)["customers/customers.csv"][1:] == ["2,,,Rome"]


def test_with_no_schedule_it_runs_once_for_each_change_that_matters(team):
    def ran(**definitions):
        return [run["id"] for run in team.publish(**definitions)["runs"]]

    team.publish(default=document("Project", "default", defaults={"schedule": "@daily"}))
    assert ran(feed=export(schedule=None)) == ["default/feed"]
    assert written(team)["customers/customers.csv"][1].endswith(",Oslo")
    assert (team.json("apply")["runs"], team.json("schedule", "feed")["cron"]) == ([], None)
    assert ran(feed=export(schedule=None, description="For the partner")) == []
    assert ran(customers=customers("redact")) == ["default/feed"]
    assert written(team)["customers/customers.csv"][1].startswith("1,***,")


def test_its_one_run_is_owed_until_it_has_succeeded(team, monkeypatch):
    team.commit(feed=export(schedule=None))
    team.release()
    with monkeypatch.context() as patch:
        patch.setattr(runner, "run_once", lambda *_: (_ for _ in ()).throw(SystemExit(9)))
        team.run("apply", status=9)
    team.write({"data/out/feed/manifest.json": json.dumps({"theirs": True})})
    assert team.json("apply", status=1).by_id("runs", "status") == {"default/feed": "failed"}
    (team.path / "data/out/feed/manifest.json").unlink()
    assert team.json("apply").by_id("runs", "status") == {"default/feed": "succeeded"}
    assert team.json("apply")["runs"] == []
