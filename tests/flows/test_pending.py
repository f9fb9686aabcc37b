import random

import pytest

from tests.support.seeds import seeds
from tests.support.team import ANA, CARLA, task


def version(n, name="a"):
    return None if n is None else task(name, f"select {n} as x")


def test_each_row_of_the_three_way_table(start):
    rows = {
        "added": ([None, 1], [None], "pending", "new"),
        "edited": ([1, 2], [1], "pending", "changed"),
        "removed": ([1, None], [1], "pending", "delete"),
        "squashed": ([1, 2, 3], [1, 2], "pending", "changed"),
        "reverted": ([1, 2, 1], [1, 2], "pending", "changed"),
        "withdrawn": ([None, 1, None], [None, 1], "pending", "delete"),
        "hotfixed": ([1], [1, 2], "prod-ahead", None),
        "hot_added": ([None], [None, 1], "prod-ahead", None),
        "rolled_back": ([1, 2], [1, 2, 1], "prod-ahead", None),
        "clashing": ([1, 2], [1, 3], "conflict", "changed"),
    }
    team = start(bootstrap=False, **{name: version(1, name) for name, row in rows.items() if row[0][0]})
    for side, commit in enumerate((team.commit, team.push_to_prod)):
        for step in (1, 2):
            commit(**{name: version(row[side][step], name) for name, row in rows.items() if step < len(row[side])})

    listed = {each["id"]: (each["state"], each["change"]) for each in team.json("pending")["objects"]}
    assert listed == {f"default/{name}": row[2:] for name, row in rows.items()}
    plan = team.json("plan", status=1)
    assert set(plan.ids) == {f"default/{name}" for name, row in rows.items() if row[3]}
    assert plan.codes() == [("conflict", "default/clashing")]
    assert team.json("plan", "clashing", "--keep", "dev", "clashing").ids == ["default/clashing"]
    assert "--keep dev default/hotfixed" in team.run("plan", "hotfixed", status=2).err


@pytest.mark.slow
@pytest.mark.parametrize("method", ["merge", "squash", "rebase"])
@pytest.mark.parametrize("seed", seeds(2, 3))
def test_states_hold_through_random_releases_and_hotfixes(start, method, seed):
    """The oracle is the list of who acted on each object since the two branches last agreed on it."""
    chance, names = random.Random(seed), "abcd"
    team = start(bootstrap=False, **{name: version(0, name) for name in names})
    dev, prod, acted = dict.fromkeys(names, 0), dict.fromkeys(names, 0), {name: set() for name in names}
    for step in range(1, 15):
        name, releasable = chance.choice(names), [each for each in names if acted[each] == {"dev"}]
        action = chance.choices(["edit", "delete", "release", "hotfix", "pick"], [5, 1, 4 * bool(releasable), 1, 1])[0]
        if action == "release":
            chosen = chance.sample(releasable, chance.randint(1, len(releasable)))
            team.release(*chosen, method=method, approver=None)
            prod |= {each: dev[each] for each in chosen}
        elif action == "hotfix":
            team.hotfix(method=method, approver=None, **{name: version(step, name)})
            prod[name] = step
            acted[name].add("prod")
        elif (new := {"edit": step, "delete": None, "pick": prod[name]}[action]) != dev[name]:
            with team.on(f"feature-{step}", "dev"):
                team.commit(**{name: version(new, name)})
            team.merge(team.json("pr", "open", f"feature-{step}", "--base", "dev")["pull_request"], method, None)
            dev[name] = new
            acted[name].add("dev")
        acted = {each: set() if dev[each] == prod[each] else who for each, who in acted.items()}
        words = {("dev",): "pending", ("prod",): "prod-ahead", ("dev", "prod"): "conflict"}
        expected = {f"default/{each}": words[tuple(sorted(who))] for each, who in acted.items() if who}
        assert team.json("pending").by_id("objects", "state") == expected, (step, action)


def test_filters_and_selectors(start, monkeypatch):
    team = start(bootstrap=False, p="{kind: Project, name: p}", gone=version(1, "gone"))
    with team.acting_as(CARLA), team.on("feature", "dev"):
        team.commit(a=task("a", "select 1 as x", project="p", tags=["gold"]), message="Add a")
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2026-03-01T23:30:00Z")
    team.git("merge", "-q", "--no-ff", "feature")
    monkeypatch.delenv("GIT_COMMITTER_DATE")
    team.commit(gone=None)

    def listed(*filters):
        return list(team.json("pending", *filters).by_id("objects", "id"))

    merged = team.json("pending", "--project", "p")["objects"][0]
    assert (merged["submitter"], merged["remark"], merged["submitted_at"][:10]) == (CARLA, "Add a", "2026-03-01")
    assert (
        listed("--submitter", CARLA.upper()) == listed("--until", "2026-03-01") == listed("--change", "new") == ["p/a"]
    )
    assert (
        listed("--mine") == listed("--today") == listed("--since", "2026-03-02", "--submitter", ANA) == ["default/gone"]
    )
    assert listed("--kind", "table") == []
    assert team.json("plan", "p/*").ids == team.json("plan", "tag:gold").ids == team.json("plan", "A").ids == ["p/a"]
    assert "did you mean p/a" in team.run("plan", "p/aa", status=2).err
    team.run("plan", "--exit-code", status=3)


def test_moving_and_reformatting_is_no_change(start):
    team = start(bootstrap=False, a=version(1))
    text = "\ufeff# moved\r\nsql_file: q.sql\r\nmode: TABLE\r\ntarget: marts.a\r\nname: a\r\nkind: sqltask\r\n"
    team.commit({"defs/süb dir/x.yml": text, "defs/süb dir/q.sql": "select 1 as x\r\n"}, a=None)
    assert team.json("pending")["objects"] == []
    team.commit({"defs/süb dir/q.sql": "select 2 as x"})
    assert team.json("pending").by_id("objects", "change") == {"default/a": "changed"}


def test_the_working_tree_can_stand_for_dev_and_is_left_alone(start):
    team = start(bootstrap=False, a=version(1), b=version(1, "b"))
    team.write(a=version(2), b=None, c=version(1, "c"))
    status = team.git("status", "--porcelain")
    assert team.json("plan").ids == []
    assert team.json("plan", "--worktree").ids == ["default/b", "default/a", "default/c"]
    assert team.git("status", "--porcelain") == status
