import json
import os
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

from reconciler.definitions import kind_names

GITHUB = ("--forge", "github", "--repo", "acme/warehouse")


def read(path):
    return yaml.safe_load(Path(path).read_text())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_an_empty_folder_becomes_a_one_person_repo_with_no_commit(init, git):
    started = init()
    config = read("reconcile.yaml")
    assert (config["admins"], config["approval"], config["forge"]) == (["ana@example.com"], "none", {"type": "local"})
    assert started["new_repository"]
    assert git("rev-list", "--all") == ""
    assert sorted(git("ls-files", "--others").split()) == sorted(started["written"])
    assert len(git("check-ignore", "data/prod.duckdb", "data/dev.duckdb.wal").split()) == 2


@pytest.mark.slow
@pytest.mark.parametrize("monorepo", [False, True])
def test_the_printed_commands_lead_to_a_first_publish(init, git, reconcile, monorepo):
    if monorepo:
        git("init", "--bare", "../shared.git")
        git("clone", "../shared.git", ".")
        git("commit", "--allow-empty", "-m", "Earlier work")
    commands = "\n".join(init("data team")["next"])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["sh", "-ec", commands], check=True, env=os.environ | {"PATH": path})
    history = json.loads(reconcile("-C", "data team", "history", "--format", "json").stdout)
    assert {(each["id"], each["status"]) for each in history["results"]} == {
        ("config:reconcile", "published"),
        ("connection:warehouse", "published"),
    }
    assert git("-C", "data team", "status", "--porcelain", "--branch").split("...")[0] == "## dev"


def test_two_admins_review_each_other_and_their_logins_stay_text(init):
    init(*GITHUB, "--admin", "No", "--admin", "007", "--admin", "no")
    config = read("reconcile.yaml")
    assert (config["admins"], config["approval"]) == (["no", "007"], "admins")


@pytest.mark.parametrize(
    ("remote", "options", "forge"),
    [
        ("git@github.com:acme/warehouse.git", (), {"type": "github", "repo": "acme/warehouse"}),
        ("https://ana:s3cret@gitlab.com/acme/data/warehouse", (), {"type": "gitlab", "repo": "acme/data/warehouse"}),
        (
            "ssh://git@gitea.example.com:2222/a/b.git",
            (),
            {"type": "gitea", "url": "https://gitea.example.com", "repo": "a/b"},
        ),
        (
            "http://git.example.com:3000/a/b",
            ("--forge", "gitea"),
            {"type": "gitea", "url": "http://git.example.com:3000", "repo": "a/b"},
        ),
        (
            "https://example.com/gl/a/b",
            ("--forge", "gitlab", "--url", "https://example.com/gl/"),
            {"type": "gitlab", "url": "https://example.com/gl", "repo": "a/b"},
        ),
        ("git@github.com:a/b", ("--forge", "gitlab", "--repo", "c/d"), {"type": "gitlab", "repo": "c/d"}),
        ("git@github.com:a/b", ("--forge", "local"), {"type": "local"}),
        ("https://git.example.com/a/b", (), {"type": "local"}),
        ("/srv/github/b.git", (), {"type": "local"}),
    ],
)
def test_the_forge_comes_from_the_remote_without_its_credentials(init, git, remote, options, forge):
    git("init")
    git("remote", "add", "origin", remote)
    started = init(*options)
    assert read("reconcile.yaml")["forge"] == forge
    assert "s3cret" not in json.dumps(started)


def test_on_a_hosted_forge_the_admin_is_a_login_and_a_guess_is_said_to_be_one(init, git):
    assert any("organization" in note for note in init("guessed", *GITHUB)["notes"])
    assert read("guessed/reconcile.yaml")["admins"] == ["acme"]
    git("config", "--global", "user.email", "123+Ana@users.noreply.github.com")
    init("known", *GITHUB)
    assert read("known/reconcile.yaml")["admins"] == ["ana"]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (("--forge", "gitea"), "--url URL and --repo OWNER/NAME"),
        (("--repo", "a/b"), "--forge"),
        (("--forge", "github", "--repo", "warehouse"), "--repo does not name"),
        (("--forge", "gitea", "--repo", "a/b", "--url", "https://ana:s3cret@example.com"), "--url is not"),
        ((*GITHUB, "--admin", "ana@example.com"), "logins"),
        (("--admin", "ana, ben"), "one login"),
        ((*GITHUB, "--source", "reconcile"), "--source"),
        ((*GITHUB, "--source", "https://ana:s3cret@example.com/r.git"), "no credentials"),
        ((*GITHUB, "--source", "https://example.com/r.git@${{ github.head_ref }}"), "--source"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(reconcile, here, options, said):
    output = reconcile("init", "new", *options, status=2).output
    assert said in output
    assert "s3cret" not in output
    assert not any(here.iterdir())


def test_with_no_identity_it_asks_for_one(reconcile, git):
    git("config", "--global", "--unset", "user.email")
    assert "--admin" in reconcile("init", status=2).stderr


def test_it_overwrites_nothing_and_a_second_run_changes_nothing(init, here):
    (here / ".gitignore").write_text("*.log")
    (here / ".gitlab-ci.yml").write_text("lint: {script: make}\n")
    started = init("--forge", "gitlab", "--repo", "a/b")
    assert (here / ".gitignore").read_text() == "*.log\n/data/*.duckdb*\n"
    assert read(".gitlab-ci.yml") == {"lint": {"script": "make"}}
    assert started["kept"] == [".gitlab-ci.yml"]
    assert any("local: .gitlab/reconcile.yml" in note for note in started["notes"])
    before = contents(here)
    again = init("--admin", "eve")
    assert (again["written"], again["next"][1:], contents(here)) == ([], started["next"][1:], before)


def test_an_existing_repo_gets_workflows_for_its_own_forge_and_branches(init, here):
    (here / "reconcile.yaml").write_text("forge: {type: github, repo: a/b}\nbranches: {dev: main, prod: live}\n")
    assert init()["written"] == [".reconcile/schema.json", ".github/workflows/reconcile.yml"]
    workflow = read(".github/workflows/reconcile.yml")
    assert workflow[True]["push"]["branches"] == ["live"]  # YAML 1.1 reads `on` as true
    assert "== 'main'" in workflow["jobs"]["check"]["if"]


def test_in_a_monorepo_workflows_go_to_the_top_and_run_in_the_folder(init, git, here):
    git("init", "--initial-branch=main")
    git("commit", "--allow-empty", "-m", "Earlier work")
    git("branch", "prod")
    started = init("teams/data", *GITHUB)
    assert not (here / "teams/data/.git").exists()
    jobs = read(".github/workflows/reconcile.yml")["jobs"]
    assert {job["steps"][-1]["working-directory"] for job in jobs.values()} == {"teams/data"}
    assert "git branch prod" not in started["next"]
    assert any("prod exists" in note for note in started["notes"])


def test_a_root_inside_another_is_refused(init, reconcile):
    init()
    assert "lies inside" in reconcile("init", "definitions", status=2).stderr


def test_on_gitea_it_does_not_switch_off_workflows_in_githubs_folder(init, here):
    (here / ".github/workflows").mkdir(parents=True)
    init("--url", "https://gitea.example.com", "--repo", "a/b")
    assert (here / ".github/workflows/reconcile.yml").exists()
    assert not (here / ".gitea").exists()


def test_ci_installs_from_the_option_else_as_this_copy_was_else_from_nowhere(init, installed_from):
    def source(folder, *options):
        init(folder, *GITHUB, *options)
        return read(f"{folder}/.github/workflows/reconcile.yml")["env"]["RECONCILE_SOURCE"]

    assert source("unknown") == ""  # on GitHub, any writer can set a repository variable
    installed_from("file:///src/reconcile", "abc123")
    assert source("out-of-reach") == ""
    installed_from("https://example.com/reconcile.git", "abc123")
    assert source("recorded") == "https://example.com/reconcile.git@abc123"
    assert source("given", "--source", "git@example.com:t/r.git@v1") == "ssh://git@example.com/t/r.git@v1"


def test_the_editors_schema_accepts_what_init_wrote(init, here):
    init()
    for file in (here / "reconcile.yaml", here / "definitions/warehouse.yaml"):
        schema = file.parent / file.read_text().splitlines()[0].partition("$schema=")[2]
        jsonschema.Draft202012Validator(json.loads(schema.read_text())).validate(read(file))


def test_schemas_print_outside_a_repo(reconcile):
    assert json.loads(reconcile("schema", "sqltask").stdout)["title"] == "SqlTask"
    assert tuple(json.loads(reconcile("schema").stdout)["$defs"]) == kind_names()
    assert "SqlTask" in reconcile("schema", "Task", status=2).stderr
