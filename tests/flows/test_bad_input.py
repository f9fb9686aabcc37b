"""Each gets a message with its cause and its fix, and none is read as a delete."""

import subprocess

import pytest

from tests.support.team import Team, task

pytestmark = pytest.mark.slow

A = task("a", "select 1 as x", project="p", mode="view")
PROD = {"p": "{kind: Project, name: p}", "a": A, "b": task("b", "select 1 as x")}


@pytest.mark.parametrize(
    ("files", "code", "words"),
    [
        ({"defs/a.yaml": A + "tags: [unclosed\n"}, "invalid-yaml", "defs/a.yaml"),
        ({"defs/a.yaml": f"<<<<<<< HEAD\n{A}=======\n{A}>>>>>>> x\n"}, "invalid-yaml", "conflict"),
        ({"defs/a.yaml": None, "defs/moved.yaml": A + "\t: ["}, "invalid-yaml", "defs/moved.yaml"),
        ({"defs/a.yaml": A.replace("kind", "knid")}, "invalid-definition", "kind"),
        ({"defs/a.yaml": A.replace("project", "projcet")}, "invalid-definition", "project"),
        ({"defs/twin.yaml": A.replace('"a"', '"A"')}, "duplicate-id", "defs/twin.yaml"),
        ({"reconcile.yaml": "paths: [defs\n"}, "invalid-yaml", "reconcile.yaml"),
        ({"reconcile.yaml": "pahts: [defs]\n"}, "invalid-definition", "paths"),
    ],
)
def test_a_faulty_file_blocks_and_deletes_nothing(start, files, code, words):
    team = start(bootstrap=False, **PROD)
    team.commit(files)
    for arguments in (["plan"], ["plan", "--head", "dev"]):
        plan = team.json(*arguments, status=1)
        assert "delete" not in plan.by_id("changes", "change").values()
        assert any(f["code"] == code and f["fix"] and f["line"] and words in str(f) for f in plan["findings"])
    assert "delete" not in team.json("pending", status=1).by_id("objects", "change").values()
    team.json("check", status=1)


def test_a_bootstrap_names_the_fault_in_the_settings(start):
    team = start({"reconcile.yaml": "paths: [defs\n"}, bootstrap=False)
    said = team.run("apply", "--bootstrap", team.git("rev-parse", "prod"), status=2).text
    assert "no readable reconcile.yaml; line 1: not valid YAML" in said


def test_an_unreadable_file_blocks_only_plans_that_may_include_it(start):
    team = start(bootstrap=False, **PROD)
    team.commit(a="{", b=task("b", "select 2 as x"))
    assert team.json("plan", "b").ids == ["default/b"]
    assert team.json("plan", "a", status=1).codes() == [("invalid-yaml", None)]


def test_a_folder_moved_behind_a_symlink_is_not_deleted(start):
    team = start({"defs/sub/c.yaml": task("c", "select 1 as x")}, bootstrap=False)
    team.git("mv", "defs/sub", "elsewhere")
    (team.path / "defs/sub").symlink_to("../elsewhere")
    team.commit()
    plan = team.json("plan", status=1)
    assert (plan.ids, "symlink" in plan.out) == ([], True)


def test_a_file_broken_on_prod_keeps_its_objects_live_until_it_is_mended(start):
    team = start(**PROD)
    team.hotfix(a="{")
    assert team.json("apply", status=1).codes() == [("invalid-yaml", None)]
    team.hotfix(b=task("b", "select 2 as x"))
    assert team.json("apply", status=1).statuses == {"default/b": "published"}
    assert "marts.a" in team.tables()
    team.hotfix(a=A.replace("1", "2"))
    assert team.json("apply").by_id("results", "change") == {"p/a": "changed"}


def test_a_missing_branch(start):
    team = start(bootstrap=False)
    team.git("branch", "-D", "prod")
    said = team.json("plan", status=2)
    assert "no branch 'prod'" in said["error"]["message"] and "git branch prod" in said.err


def test_a_folder_that_is_no_repo_and_a_repo_with_no_root(tmp_path):
    assert "not in a git repository" in Team(tmp_path).run("plan", status=2).err
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    assert "reconcile init" in Team(tmp_path).run("plan", status=2).err


def test_a_shallow_clone_is_deepened_or_told_how(start, tmp_path):
    origin = start(bootstrap=False, **PROD)
    origin.commit(b=task("b", "select 2 as x"))
    origin.push_to_prod(hot=task("hot", "select 1 as x"))

    def clone(name, *more):
        origin.git("clone", "-q", "--depth", "1", "--branch", "dev", *more, origin.path.as_uri(), str(tmp_path / name))
        return Team(tmp_path / name)

    assert clone("one").json("plan").ids == ["default/b"]
    cut_off = clone("two", "--no-single-branch")
    cut_off.git("remote", "set-url", "origin", str(tmp_path / "nowhere"))
    assert "git fetch --unshallow" in cut_off.run("plan", status=2).err


def test_a_root_in_a_monorepo_ignores_its_neighbours(tmp_path):
    team = Team.start(tmp_path, {"other/compose.yaml": "services: {"}, bootstrap=False)
    (tmp_path / "data team").mkdir()
    team.git("mv", "reconcile.yaml", "defs", "data team")
    team.git("branch", "-f", "prod", team.commit())
    team = Team(tmp_path / "data team")
    team.run("apply", "--bootstrap", team.git("rev-parse", "prod"))
    assert team.publish(b=PROD["b"]).statuses == {"default/b": "published"}
    assert team.tables() == ["marts.b"]
