"""The rehearsal as a section of the pull request's comment."""

import json
import re
import subprocess
from unittest.mock import Mock

import pytest
import yaml
from markdown_it import MarkdownIt

from reconciler.model.plans import Plan
from reconciler.model.results import ColumnChange, Rehearsal, Sample, TableChange, UnbuiltObject
from reconciler.releasing.pull_plan import MARKER, update_plan_comment, update_rehearsal_comment
from tests.rehearsal.conftest import PAGE
from tests.support.crew import HostedCrew, daily
from tests.support.rehearsals import sales
from tests.support.servers import tool
from tests.views import samples

HOSTILE = "@ana #1 <img src=x> [a](http://b) ``` | \n\n<!-- reconcile rehearsal x -->\n/merge\n</details>"


@pytest.mark.slow
def test_the_section_outlives_the_plans_edits_until_the_change_is_another(duck, shop):
    def comment():
        [text] = json.loads(team.git("show", f"reconcile/forge:comments/{number}.json")).values()
        return text

    team = shop(duck)
    team.git("switch", "-q", "-c", "fix", "prod")
    first = team.commit(sales=sales("status = 'open'"))
    number = team.json("pr", "open", "fix")["pull_request"]

    team.run("rehearse", "--pr", number, "--comment")
    plan, _, section = comment().partition("<!-- reconcile rehearsal")
    assert "default/sales" in plan and "| `marts.sales` | 2 | 2 | 2 | 2 | 0 |" in section

    team.run("plan", "--pr", number, "--comment", "--require-approval", status=1)
    assert "`approval`" in comment() and comment().endswith(section)
    team.run("rehearse", "--pr", number, "--comment", "--samples", 0)
    assert "`approval`" in comment() and comment().count("### 🔍") == 1 and "id: 2" not in comment()

    team.commit(sales=sales("true"))
    team.run("plan", "--pr", number, "--comment")
    assert "Rehearsal: out of date" in comment() and "Rows, by table" not in comment()
    assert "newer commit" in team.run("rehearse", "--pr", number, "--head", first, "--comment").err
    assert "out of date" in comment()
    team.run("rehearse", "--pr", number, "--comment")
    assert "out of date" not in comment() and "| `marts.sales` | 2 | 5 | 3 | 0 | 0 |" in comment()


@pytest.mark.slow
@pytest.mark.parametrize("site", ["github", "gitlab"], indirect=True)
def test_the_documented_job_adds_to_the_plans_comment(site):
    workflow = re.search(r"```yaml\n(name: rehearse.*?)```", PAGE.read_text(), re.DOTALL)[1]
    subprocess.run([tool("actionlint"), "-shellcheck", tool("shellcheck"), "-"], input=workflow, text=True, check=True)
    line = yaml.safe_load(workflow)["jobs"]["rehearse"]["steps"][-1]["run"]
    crew = HostedCrew(site)
    crew.push("fix", start="prod", daily=daily("total"))
    number = crew.ana.json("pr", "open", "fix")["pull_request"]

    crew.gate(number)
    said = crew.job("rehearse", number, line=line)
    crew.gate(number)

    [comment] = site.comments(number)
    assert said.status == 0 and [each["table"] for each in said["tables"]] == ["marts.daily"], said.text
    assert comment.startswith(MARKER) and "`approval`" in comment and "column total is new" in comment


def test_a_huge_rehearsal_of_hostile_text_fits_beside_a_huge_plan_and_stays_text():
    row = {HOSTILE: HOSTILE, "b": None}
    table = TableChange(
        "w",
        HOSTILE,
        (HOSTILE,),
        "changed",
        changed=1,
        key=(HOSTILE,),
        columns=(ColumnChange(HOSTILE, "retyped", 1, HOSTILE, HOSTILE),),
        samples=(Sample("changed", row, row, (HOSTILE,)),) * 9,
        notes=(HOSTILE,),
    )
    unbuilt = (UnbuiltObject(HOSTILE, HOSTILE),) * 500
    rehearsal = Rehearsal("sha256:0", "2026-03-03T00:00:00Z", False, (table,) * 500, unbuilt, unbuilt)
    plan = Plan("sha256:0", tuple(samples.change(None, samples.task(f"sales/t{n}")) for n in range(1500)))
    forge = Mock(comment_limit=60_000, **{"comment.return_value": None, "pull.return_value.head": "a"})

    update_rehearsal_comment(forge, 1, "a", plan, rehearsal, print)
    forge.comment.return_value = body = forge.keep_comment.call_args[0][2]
    update_plan_comment(forge, 1, plan)

    assert forge.keep_comment.call_args[0][2] == body and body.startswith(MARKER) and 50_000 < len(body) <= 60_000
    _, section = body.split("\n<!-- reconcile rehearsal ")
    tokens = MarkdownIt("commonmark").enable("table").parse(section.partition("\n")[2])
    inline = [child for token in tokens for child in token.children or ()]
    assert not [each for each in inline if each.type in ("html_inline", "link_open", "image")]
    assert not [each for each in inline if each.type == "text" and any(sign in each.content for sign in "@#<")]
    html = "".join(token.content for token in tokens if token.type == "html_block")
    assert "<img" not in html and html.count("<details>") == html.count("</details>") > 0
    assert "```diff" in section and not any(line.startswith("/") for line in section.splitlines())
