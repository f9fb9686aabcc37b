"""The main job as a team has it: the workflows that `init` writes, executed, publish merged releases to PostgreSQL."""

import pytest

from tests.support.databases import PASSWORD
from tests.support.forge_sites import on
from tests.support.runners import SOURCE_URL, Runner
from tests.support.team import Team, table, task

pytestmark = pytest.mark.slow

RELEASES = [
    ("orders", table("orders", "id int"), "raw.orders", ["id"]),
    ("daily", task("daily", "select count(*) as n from raw.orders", mode="view"), "marts.daily", ["n"]),
    ("orders", table("orders", "id int, note text"), "raw.orders", ["id", "note"]),
]


def set_up_by_the_manual(site, database, source):
    ana, bot = (Team(site.clone(user).path, {"RECONCILE_TOKEN": site.token(user)}) for user in ("ana", "bot"))
    forge = [f"--{key if key != 'type' else 'forge'}={value}" for key, value in site.settings.items()]
    url = f"postgres://etl@127.0.0.1:{database.login['port']}/warehouse"
    ana.run("init", *forge, "--admin=ana", "--admin=ben", f"--database={url}", f"--source={source}")
    first = ana.commit(message="Set up reconcile")
    ana.git("push", "--quiet", "origin", "HEAD:refs/heads/prod", "HEAD:refs/heads/dev")
    site.protect_as_the_manual_says()
    bot.git("pull", "--quiet", "origin", "prod")
    bot.env["DATABASE_PASSWORD"] = PASSWORD
    bot.run("apply", "--bootstrap", first)
    bot.run("doctor")
    return ana


@on("gitea", "github", "gitlab")
def test_merges_publish_through_the_generated_workflows(site, postgres, project_repository):
    source = f"{SOURCE_URL}@{project_repository.git('rev-parse', 'HEAD')}"
    ana, forge = set_up_by_the_manual(site, postgres, source), site.clone("ben").forge
    is_gitea = site.name == "gitea"  # the one real forge, which enforces its protections

    with Runner(site, project_repository.path, {"DATABASE_PASSWORD": PASSWORD}, [postgres.login["port"]]) as runner:

        def job(name, event, pull=None, passes=True):
            ran = runner.on(event, pull)
            assert (ran.name, ran.passed) == (name, passes), ran.log
            assert "warning:" not in ran.log and PASSWORD not in ran.log, ran.log
            return ran.log

        for number, (name, definition, relation, columns) in enumerate(RELEASES if is_gitea else RELEASES[:1]):
            ana.git("fetch", "--quiet")
            ana.git("switch", "--quiet", "--no-track", "--create", f"work-{number}", "origin/dev")
            ana.commit({f"definitions/{name}.yaml": definition})
            submitted = forge.pull(ana.json("pr", "open", f"work-{number}", "--base", "dev")["pull_request"])
            job("check", "pull_request", submitted)
            if is_gitea:  # as its own runner reports a job
                status = {"context": "reconcile / check (pull_request)", "state": "success"}
                site.call("owner", "POST", f"/statuses/{submitted.head}", status)
            ana.run("pr", "merge", submitted.number)

            release = forge.pull(ana.json("propose", "--name", f"r{number}")["pull_request"])
            if number == 0:
                assert "is not approved" in job("plan", "pull_request", release, passes=False)
            if number == 0 and is_gitea:
                assert "status checks" in ana.run("pr", "merge", release.number, status=1).err
            forge.review(release.number, approve=True)
            job("plan", "pull_request_review", release)
            [comment] = site.comments(release.number)
            assert f"default/{name}" in comment
            assert postgres.columns(relation) != columns

            ana.run("pr", "merge", release.number)
            assert "1 published" in job("apply", "push")
            assert postgres.columns(relation) == columns
