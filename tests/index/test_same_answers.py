"""The index and the checkpoints change the time, and never the answer."""

import random
import shutil
import subprocess

import pytest

from reconciler.index import analysis, index
from reconciler.index.id_lists import backported_text
from tests.support import index_damage as damage
from tests.support.random_repos import first_files, random_files
from tests.support.seeds import seeds
from tests.support.team import Team, table, task

pytestmark = [pytest.mark.usefixtures("eager_cache"), pytest.mark.slow]


def answers(team):
    commands = (["pending", "--all"], ["plan"], ["plan", "--head", "dev"])
    return [(said.status, said.out) for said in (team.json(*command, status=None) for command in commands)]


def answers_after(team, change, where=(damage.LOCAL, damage.LEDGER)):
    with damage.refs_kept(team):
        damage.rewrite(team, change, where)
        return answers(team)


def edit(team, chance):
    files = random_files(chance)
    team.commit({path: text for path, text in files.items() if text is not None or (team.path / path).exists()})


def merge(team, into, other):
    with team.on(into):
        if subprocess.run(
            ["git", "merge", "--no-ff", "--no-edit", other], cwd=team.path, capture_output=True
        ).returncode:
            team.commit() if not team.git("diff", "--name-only", "--", "reconcile.yaml") else team.git(
                "merge", "--abort"
            )


def happen(team, chance):
    match chance.choice(
        ["edit"] * 5 + ["squash"] * 2 + ["hotfix", "merge", "merge back", "backport", "apply", "trust"]
    ):
        case "edit":
            edit(team, chance)
        case "squash":
            differing = team.git("diff", "--name-only", "--no-renames", "prod", "dev").split()
            files = {path: team.path / path for path in differing if chance.random() < 0.7}
            team.push_to_prod({path: file.read_bytes() if file.exists() else None for path, file in files.items()})
        case "hotfix":
            with team.on("prod"):
                edit(team, chance)
        case "merge":
            merge(team, "prod", "dev")
        case "merge back":
            merge(team, "dev", "prod")
        case "backport":
            team.commit({".reconcile/backported": backported_text(team.git("rev-parse", "prod"))})
        case "apply":
            team.run("apply", status=None)
        case "trust":
            team.run("apply", "--rebaseline", team.git("rev-parse", "prod"), "--reason", "test", status=None)


@pytest.mark.parametrize("seed", seeds(3, 6))
def test_plans_and_the_pending_list_are_the_same_whatever_state_the_index_is_in(start, monkeypatch, seed):
    chance = random.Random(seed)
    team = start(first_files(chance), bootstrap=False)
    damage.keep_objects_loose(team)
    if seed % 3 != 2:
        team.run("apply", "--bootstrap", team.git("rev-parse", "prod"))
    seen = []
    for _ in range(4 if seed else 2):
        for _ in range(7):
            happen(team, chance)
        expected = answers_after(team, damage.missing)
        seen.append(expected)

        assert answers_after(team, damage.missing, damage.LOCAL) == expected, "the ledger's alone"
        assert answers_after(team, damage.missing, damage.LEDGER) == expected, "a stale local one alone"
        assert answers(team) == expected, "stale"
        assert answers(team) == expected, "fresh"
        for change in chance.sample(damage.DAMAGES[1:], 2):
            assert answers_after(team, change) == expected, change.__name__
        with damage.refs_kept(team), damage.objects_lost(team, lambda blobs: chance.sample(blobs, len(blobs) // 4)):
            assert answers(team) == expected, "objects lost"
        with damage.refs_kept(team):
            with monkeypatch.context() as patch:
                # An analyser that knows no users, and stamps its index as its own.
                patch.setattr(index, "_analyser", lambda: "another")
                patch.setattr(analysis.Graph, "store", lambda self, id, facts: self.maps.facts.put(id, facts))
                team.run("pending", status=None)
            assert answers(team) == expected, "another analyser's"
    assert all(seen.count(each) == 1 for each in seen)
    assert any('"changes": [\n' in plan for _, (_, plan), _ in seen)


def test_a_checkpoint_from_a_squashed_backport_is_not_used_once_prod_is_really_merged(start):
    team = start(bootstrap=False, m=task("m", "select 1 as n"))
    recorded = team.push_to_prod(other=table("other"))
    team.commit({".reconcile/backported": backported_text(recorded)}, other=table("other"))
    team.commit(m=task("m", "select 2 as n"))
    team.commit(m=task("m", "select 3 as n"))
    team.push_to_prod(m=task("m", "select 2 as n"))
    team.run("pending")
    team.git("merge", "--no-edit", recorded)

    assert answers(team) == answers_after(team, damage.missing)


def test_apply_gives_the_same_results_with_a_damaged_index(start, tmp_path):
    team = start(
        t=table("t", "id int, a int"), star=task("star", "select * from raw.t"), m=task("m", "select a from marts.star")
    )
    damage.keep_objects_loose(team)
    team.commit(t=table("t", "id int, a int, b int"), bad=task("bad", "select no_such_function(a) as a from raw.t"))
    team.release()

    def outcome(name, change=None, lost=lambda blobs: []):
        copy = Team(shutil.copytree(team.path, tmp_path / name))
        if change:
            damage.rewrite(copy, change)
        with damage.objects_lost(copy, lost):
            said = copy.json("apply", status=1)
        results = [(each["id"], each["change"], each["status"], each["version"]) for each in said["results"]]
        copy.commit(t=table("t", "id int, b int"))
        return results, copy.columns("marts.star"), copy.json("plan", status=1)["findings"]

    expected = outcome("sound")
    assert {(id, status) for id, _, status, _ in expected[0]} == {
        ("default/t", "published"),
        ("default/star", "published"),
        ("default/bad", "failed"),
    }
    for change in damage.DAMAGES:
        assert outcome(change.__name__, change) == expected, change.__name__
    for n in range(3):
        assert outcome(f"lost{n}", lost=lambda blobs, n=n: blobs[n::3]) == expected
