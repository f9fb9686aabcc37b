"""A rule that may show more than the marking project's needs that project's approval."""

import pytest

from reconciler.model.masks import Mask, may_show_more
from tests.support.exports import STORE, customers, dataset, export, written
from tests.support.team import BEN, CARLA, document, task

PROJECTS = {"hr": document("Project", "hr", approval=[CARLA]), "ads": document("Project", "ads", approval=[BEN])}
LAST_FOUR = document("Mask", "last_four", method="redact", keep_last=4)
FEED = {"partner": dataset("marts.a", project="ads"), "feed": export(project="ads")}


def reader(expression="email", mask=None):
    columns = {"columns": [{"name": "e", "mask": mask}]} if mask else {}
    return task("a", f"select {expression} as e from raw.customers", project="ads", **columns)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "id"),
    [
        ({"a": reader("substr(email, 1, 8)", "last_four")}, "ads/a"),
        ({"a": reader(mask="digest")}, "ads/a"),
        ({"feed": export(project="ads", mask_override="last_four")}, "ads/feed"),
    ],
)
def test_a_weaker_rule_is_pointed_out_and_is_not_published_without_the_marking_project(start, edit, id):
    masked = customers("nullify", project="hr")
    team = start(store=STORE, customers=masked, last_four=LAST_FOUR, a=reader(), **PROJECTS, **FEED)
    team.commit(**edit)
    plan = team.json("plan")
    assert plan.codes("warning") == [("weaker-mask", id)]
    assert {"for": "hr", "any_of": [CARLA]} in plan["approvals"]
    team.hotfix(**edit)
    assert team.json("apply", status=1).statuses == {id: "unapproved"}


@pytest.mark.slow
def test_a_stricter_rule_needs_nobody_else(start):
    team = start(store=STORE, customers=customers(project="hr"), a=reader(), **PROJECTS, **FEED)
    assert team.publish(a=reader(mask="redact")).statuses["ads/a"] == "published"


@pytest.mark.slow
def test_a_rule_keeps_the_last_characters_only_of_the_value_itself(start):
    sql = "select c.email, substr(email, 1, 9) as part from (select * from raw.customers) c"
    masked = customers("last_four", project="hr")
    team = start(store=STORE, customers=masked, last_four=LAST_FOUR, a=task("a", sql), **PROJECTS, **FEED)
    team.sql("insert into raw.customers values (1, 'zelda@hyrule.example', 7, 'Oslo')")
    team.run("run")
    assert written(team) == {"a/a.csv": ["email,part", "***mple,***"]}

    team.commit(last_four=document("Mask", "last_four", method="redact", keep_last=12))
    assert {"for": "hr", "any_of": [CARLA]} in team.json("plan")["approvals"]


@pytest.mark.parametrize(
    ("less", "more"),
    [
        (Mask("a", "nullify"), Mask("b", "redact")),
        (Mask("a", "redact"), Mask("b", "digest")),
        (Mask("a", "digest"), Mask("b", "characters")),
        (Mask("a", "digest"), Mask("b", "numeric")),
        (Mask("a", "redact", keep_last=2), Mask("b", "redact", keep_last=4)),
    ],
)
def test_rules_are_ordered_by_what_they_show(less, more):
    assert (may_show_more(more, less), may_show_more(less, more), may_show_more(more, more)) == (True, False, False)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (Mask("a", "redact", keep_first=1), Mask("b", "redact", keep_last=4)),
        (Mask("a", "redact", keep_last=4), Mask("b", "digest")),
        (Mask("a", "characters"), Mask("b", "numeric")),
        (Mask("a", "numeric", percent="1"), Mask("b", "numeric", round_to="100")),
    ],
)
def test_rules_that_show_different_things_each_may_show_more(one, other):
    assert may_show_more(one, other) and may_show_more(other, one)
