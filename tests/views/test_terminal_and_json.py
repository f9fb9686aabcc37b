import json
import re

import click
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from reconciler.model.diagnostics import Finding
from reconciler.model.objects import Directives
from reconciler.model.plans import Affected, Edit, Pending, Plan, PullRequest, Submission, UnitUse
from reconciler.model.results import Release, Result, Run, Stage, VersionReport
from reconciler.views.diffs import plan_summary
from reconciler.views.findings import annotations_github, annotations_gitlab, finding_json, findings_text
from reconciler.views.pending import pending_json, pending_text, quota_json, quota_text
from reconciler.views.plan import check_json, check_text, plan_json, plan_text
from reconciler.views.pulls import pull_json, pulls_text
from reconciler.views.results import history_text, results_json, results_text, version_json, version_text
from tests.views.samples import BROKEN, READINGS, change, plan_saying, sample_plan, task

RELEASE = Release("spring", "d" * 40, "ana", ("carla",), 7)
AT = "2026-03-01T09:30:00Z"
PUBLISHED = Result("s/daily", "SqlTask", "s", "changed", "published", 2, "x", RELEASE, AT, (Stage("quota", "passed"),))
FAILED = replace(PUBLISHED, id="s/top", status="failed", stages=(Stage("conditions", "failed", "no x\nLINE 1", "sql"),))
PENDING = [
    Pending(Edit(None, task("s/new")), "pending", Submission("ana", 1772357400, "Add it")),
    Pending(Edit(task("s/hotfix"), None), "prod-ahead", Submission()),
    Pending(Edit(task("s/both"), task("s/both", sql="1")), "conflict", Submission("ben", 1772357400, "")),
]


def plain(text):
    return click.unstyle(text).splitlines()


def test_a_plan_reads_like_terraforms():
    assert plain(plan_text(sample_plan()))[:25] == [
        "Read dev at aaaaaaaa and origin/prod at bbbbbbbb as prod.",
        "",
        "Wave 1",
        "  + sales/stores  SqlTask  additive  required for sales/daily",
        "      + target: raw.stores",
        "      + columns:",
        "      +   - {name: id, type: int}",
        "      +   - {name: region, type: text}",
        "      + sql:",
        "      +   select 1 as id",
        "",
        "  - sales/old     SqlTask  breaking",
        "      drops its table, with all its rows",
        "",
        "Wave 2",
        "  ~ sales/daily   SqlTask  logic",
        "      ~ schedule: 0 2 * * * → 0 3 * * *",
        "      ~ sql:",
        "      @ line 1",
        "          select day,",
        "      -     sum(amount) as revenue",
        "      +     sum(net) as revenue",
        "          from raw.orders",
        "      affects 1 object:",
        "        finance/margin  revenue",
    ]


def test_a_plan_ends_on_its_total_and_only_an_unblocked_one_offers_a_release():
    total, advice = plain(plan_text(sample_plan()))[-2:]
    assert total == "Plan: 1 new, 1 changed, 1 to delete; 1 breaking, 1 refreshed, 1 left out."
    assert "reconcile propose" in advice
    assert plain(plan_text(sample_plan([BROKEN])))[-1].startswith("Blocked: 1 error.")
    assert plain(plan_text(Plan("sha256:0"))) == ["No changes."]


def test_long_lists_of_what_is_affected_are_cut_with_a_count():
    affects = tuple(Affected(f"p/r{n}", tuple("abcdefghijk")) for n in range(25))
    text = click.unstyle(plan_text(Plan("", (change(task("p/a"), task("p/a", sql="1"), affects=affects),))))
    assert all(words in text for words in ("affects 25 objects", "h and 3 more", "… and 15 more"))


def test_what_no_field_shows_is_said_in_words():
    new = replace(task("p/b"), directives=Directives("p/a", {"net": "amt"}, {"tax": "unused"}))
    plan = Plan("", (change(task("p/a"), new, group=("p/b", "p/c")),))
    assert [line.strip() for line in plain(plan_text(plan))[2:6]] == [
        "renamed from p/a",
        "renames column amt to net",
        "allows data loss in column tax: unused",
        "published together with p/c",
    ]
    assert plan_json(plan)["changes"][0]["renamed_from"] == "p/a"


def test_an_invalid_definition_is_not_quoted_for_it_may_hold_a_secret():
    faulty = replace(task("p/a", password="hunter2"), problems=(BROKEN,))
    assert "hunter2" not in plan_text(Plan("", (change(None, faulty),)))


def test_a_plans_json_has_the_documented_fields():
    found = json.loads(json.dumps(plan_json(sample_plan([BROKEN]))))
    daily = found["changes"][2]
    expected = {"id": "sales/daily", "change": "changed", "impact": "logic", "wave": 2, "reason": "selected"}
    assert daily.items() >= expected.items()
    assert daily["fields"][0] == {"path": "schedule", "before": "0 2 * * *", "after": "0 3 * * *"}
    assert daily["affects"] == [{"id": "finance/margin", "columns": ["revenue"]}]
    assert found["blocked"] is True
    assert found["quota"] == {"limit": 100, "before": 41, "peak": 43, "after": 42}
    assert found["approvals"] == [{"for": "sales", "any_of": ["carla", "dan"]}]
    assert found["left_out"] == [{"id": "hr/pay", "why": "only carla may publish in hr"}]


def test_a_summary_fits_a_commit_status():
    plan = sample_plan([BROKEN, replace(BROKEN, severity="warning")] * 10_000)
    changes = (*plan.changes, replace(plan.changes[0], impact="unknown")) * 10_000
    assert len(plan_summary(replace(plan, changes=changes, left_out=plan.left_out * 10_000))) <= 140


def test_a_finding_has_its_place_and_its_fix_and_every_json_key():
    assert plain(findings_text([BROKEN])) == [
        "defs/margin.yaml:7: error [broken-column]",
        f"  {BROKEN.message}",
        f"  fix: {BROKEN.fix}",
    ]
    nowhere = {"code": "c", "severity": "error", "id": None, "file": None, "line": None, "message": "m", "fix": ""}
    assert finding_json(Finding("c", "m")) == nowhere


def test_github_annotations_are_one_escaped_command_each():
    odd = Finding("rule", "100%\n::stop-commands::x", "", "warning", file="a,b:c.yaml", line=2)
    assert annotations_github([odd, Finding("quota", "full", "raise it")], "data/").splitlines() == [
        "::warning file=data/a%2Cb%3Ac.yaml,line=2,title=rule::100%25%0A::stop-commands::x",
        "::error title=quota::full%0Afix: raise it",
    ]


def test_gitlab_annotations_all_have_a_place_and_a_fingerprint_that_survives_a_move():
    first, twin, placeless = annotations_gitlab([BROKEN, replace(BROKEN, line=9), Finding("quota", "full")], "data/")
    assert first["location"] == {"path": "data/defs/margin.yaml", "lines": {"begin": 7}}
    assert placeless["location"] == {"path": "data/reconcile.yaml", "lines": {"begin": 1}}
    assert twin["fingerprint"] != first["fingerprint"]
    assert annotations_gitlab([replace(BROKEN, line=70)], "")[0]["fingerprint"] == first["fingerprint"]


def test_check_lists_each_object_and_gives_a_verdict():
    old = {"id": "sales/old", "name": "old", "kind": "SqlTask", "change": "delete", "file": "defs/old.yaml"}
    assert check_json(sample_plan())["objects"][1] == old
    assert plain(check_text(sample_plan([BROKEN])))[-1] == "Checks failed: 3 changed objects, 1 error."


def test_the_pending_list_says_what_to_do_about_conflicts_and_hotfixes():
    text = click.unstyle(pending_text(PENDING, READINGS, ()))
    assert "1 pending, 1 in conflict, 1 ahead on prod." in text
    assert "`reconcile backport --keep dev|prod s/both`" in text
    assert "`reconcile backport`" in text
    assert plain(pending_text([], (), ())) == ["Nothing is pending."]


def test_a_hotfix_is_never_listed_as_a_delete():
    new, hotfix, _ = pending_json(PENDING, READINGS, ())["objects"]
    assert (new["change"], new["submitted_at"], hotfix["change"]) == ("new", AT, None)
    assert "delete" not in pending_text(PENDING, READINGS, ())


def test_results_give_each_failure_its_stage_and_the_way_to_retry():
    lines = plain(results_text([PUBLISHED, FAILED], [Run("s/daily", "succeeded", 1200)]))
    assert lines[:-1] == [
        "Release spring (#7) by ana, approved by carla",
        "  ~ s/daily  SqlTask  v2  published",
        "  ~ s/top    SqlTask  v2  failed",
        "      conditions [sql]: no x",
        "                        LINE 1",
        "",
        "Runs",
        "  s/daily  succeeded  1,200 rows",
        "",
        "Apply: 1 published, 1 failed. Runs: 1 succeeded.",
    ]
    assert "reconcile republish" in lines[-1]


def test_a_dry_run_never_says_published():
    assert "published" not in results_text([PUBLISHED], dry_run=True)


def test_results_and_versions_in_json_name_their_release():
    (failed,) = results_json([FAILED])["results"]
    assert (failed["release"], failed["pull_request"], failed["message"]) == ("spring", 7, "no x\nLINE 1")
    assert failed["stages"][0]["stage"] == failed["stages"][0]["name"] == "conditions"
    version = version_json(VersionReport(PUBLISHED, True, (1, 2), "a.yaml", {"kind": "SqlTask"}))
    assert (version["version"], version["versions"], version["approvers"]) == (2, [1, 2], ["carla"])


def test_quota_says_how_far_over_a_limit_is():
    uses = [UnitUse(None, None, 3, {"integration": (7, 3)}), UnitUse("s", 2, 3, {"integration": (7, 3)})]
    assert plain(quota_text(uses))[2].split()[:5] == ["s", "3", "2", "1", "over"]
    found = quota_json(uses)
    assert (found["limit"], found["used"], found["projects"][0]["limit"]) == (None, 3, 2)
    assert found["categories"] == {"integration": {"objects": 7, "units": 3}}


@pytest.mark.parametrize("wide", ["売上", "e\u0301e\u0301e\u0301e\u0301"])
def test_columns_line_up_by_what_a_terminal_shows(wide):
    pulls = [PullRequest(1, title, "ana", "b", "prod", "h", "open") for title in ("four", wide)]
    _, narrow, other = plain(pulls_text(pulls))
    assert other.replace(wide, "four") == narrow
    assert pull_json(pulls[0])["pull_request"] == pull_json(pulls[0])["number"] == 1


STEERING = ["\x1b[8m", "\x1b]0;x\x07", "\x9b2J", "\r", "\n", "\t", "\b", "\x00", "\u202e", "\udc80", "{", "x"]


@settings(max_examples=40)
@given(st.lists(st.sampled_from(STEERING), max_size=4).map("".join))
def test_users_text_cannot_steer_a_terminal(text):
    plan, release = plan_saying(text), Release(text, text, text, (text,), 1, text)
    result = Result(text, text, text, "new", "failed", 1, "", release, text, (Stage("rules", "failed", text, text),))
    runs = (Run(text, "failed", None, text),)
    for output in (
        plan_text(plan),
        check_text(plan),
        annotations_github(plan.findings, text),
        pending_text([Pending(plan.changes[0].edit, "conflict", Submission(text, 1, text))], plan.readings, ()),
        results_text([result], runs),
        history_text([result]),
        version_text(VersionReport(result, False, (), text, {}, runs), text),
        pulls_text([PullRequest(1, text, text, text, text, text, "open", text)]),
        quota_text([UnitUse(text, 1, 1, {text: (1, 1)})]),
    ):
        assert re.sub(r"\x1b\[([012]|3\d)m|\n", "", output).isprintable()
