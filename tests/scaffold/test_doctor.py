"""`reconcile doctor` names each miss with a fix that works, and changes nothing."""

import json
import os
import sys

import pytest

from tests.support.copies import pipeline
from tests.support.crew import HostedCrew
from tests.support.databases import PASSWORD
from tests.support.forge_sites import on
from tests.support.team import Team, document, table, task

slow = pytest.mark.slow


def failures(team, *options):
    said = team.json("doctor", *options, status=None)
    found = [each for each in said["checks"] if each["status"] == "failed"]
    assert said.status == bool(found)
    return found


def messages(team, *options):
    return [f"{each['subject']}: {each['message']}" for each in failures(team, *options)]


@slow
@on("github", "gitlab", "gitea")
def test_each_missing_protection_is_named_and_those_of_the_manual_pass(site):
    crew = HostedCrew(site)
    bot = crew.by("bot")
    before = bot.git("ls-remote", "origin")
    assert messages(bot) == [
        "branch prod: it takes direct pushes",
        "branch prod: a pull request can be merged although its plan is blocked",
        "branch dev: a pull request can be merged although `reconcile check` fails",
        "branch reconcile/ledger: every writer may push to it, and so can forge what apply trusts",
        "branch reconcile/lease: every writer may push to it, and so can forge what apply trusts",
    ]
    site.protect_as_the_manual_says()
    assert messages(bot) == []
    assert messages(crew.ana) == [
        "token: it belongs to the admin ana, so whoever reads it in CI can approve releases",
        "branch reconcile/ledger: this token may not push to it",
        "branch reconcile/lease: this token may not push to it",
    ]
    [expired] = failures(Team(bot.path, {"RECONCILE_TOKEN": "an-expired-token"}))
    assert (expired["subject"], "401" in expired["message"], "token is valid" in expired["fix"]) == (
        "token",
        True,
        True,
    )
    assert bot.git("ls-remote", "origin") == before


@slow
@on("gitea")
def test_credentials_that_may_only_read_are_found_by_a_dry_run(site):
    bot = HostedCrew(site).by("bot")
    bot.git("remote", "set-url", "origin", site.clone_url("bot").replace(site.token("bot"), site.read_only_token))
    said = bot.run("doctor", status=1).out
    assert "git cannot push to origin" in said and site.read_only_token not in said


@slow
@on("gitlab")
def test_settings_that_hand_secrets_to_developers_fail(site):
    bot = HostedCrew(site).by("bot")
    site.protect_as_the_manual_says()
    site.default_branch, site.developers_can_merge = "dev", True
    found = messages(bot)
    assert found[0] == "repository: the default branch is dev"
    assert found[1].startswith("branch dev: Developers may push or merge")


def test_before_the_first_apply_it_creates_no_database_and_no_branch(start):
    team = start(bootstrap=False)
    before = team.git("branch")
    assert "reconcile apply --bootstrap" in team.run("doctor").out
    assert (team.git("branch"), (team.path / "data").exists()) == (before, False)


def test_an_old_git_a_missing_branch_and_a_clashing_one_fail(start, tmp_path, monkeypatch):
    team = start(bootstrap=False)
    team.git("branch", "-m", "prod", "reconcile")
    old = tmp_path / "bin" / "git"
    old.parent.mkdir()
    old.write_text('#!/bin/sh\n[ "$1" = version ] && exec echo git version 2.34.1\nPATH=${PATH#*:} exec git "$@"\n')
    old.chmod(0o755)
    monkeypatch.setenv("PATH", f"{old.parent}:{os.environ['PATH']}")
    assert [(each["subject"], each["fix"]) for each in failures(team)] == [
        ("git", "install git 2.38 or later"),
        ("branch prod", "run `git branch prod`"),
        ("branch reconcile", "rename or delete that branch"),
    ]


def test_a_connection_that_is_not_live_is_opened_only_on_request(start, monkeypatch):
    team = start()
    unset = {"host": "127.0.0.1", "database": "shop", "password": {"env": "UNSET_PASSWORD"}}
    team.write(shop=document("Connection", "shop", type="postgres", prod=unset))
    team.write(
        drop=document("Connection", "drop", type="s3", prod={"endpoint": "http://127.0.0.1:1", "base": "s3://drop"})
    )
    monkeypatch.setitem(sys.modules, "reconciler.storage.s3", None)
    assert messages(team) == []
    team.write(typo=document("Connection", "typo", type="postgres", prod={"hots": "127.0.0.1"}))
    no_driver, no_secret, faulty = messages(team, "--worktree")
    assert "hots" in faulty
    assert "reconcile[s3]" in no_driver and "UNSET_PASSWORD" in no_secret


@slow
@pytest.mark.parametrize("database", ["postgres", "mysql", "oracle_mysql"])
def test_the_grants_that_it_prints_are_enough_to_publish_and_run(start, database, request):
    db = request.getfixturevalue(database)
    db.sql("create schema raw", "create table raw.orders (id int primary key)")
    if database != "postgres":
        db.sql("grant select on warehouse.* to reader")
    prod = db.settings | {"user": "reader", "password": {"file": "data/login"}}
    connection = json.dumps({"kind": "Connection", "name": "warehouse", "type": db.type, "prod": prod})
    definitions = {
        "orders": table("orders", "id int", external=True),
        "daily": task("daily", "select id from raw.orders"),
    }
    team = start({"defs/warehouse.yaml": connection, "data/login": PASSWORD}, bootstrap=False, **definitions)

    [lacking] = failures(team)
    assert list(db.relations()) == ["raw.orders"]
    try:
        db.sql(*lacking["fix"].removeprefix("have an administrator run: ").split(";")[:-1])
        assert messages(team) == []
        team.run("apply", "--bootstrap", team.git("rev-parse", "prod"))
        team.run("run")
    finally:
        if database == "postgres":
            with db.connect(user="admin") as admin:
                admin.execute("drop owned by reader cascade")


@slow
@pytest.mark.parametrize("database", ["postgres", "mysql", "oracle_mysql"])
def test_a_source_that_is_only_read_needs_no_right_to_write(start, database, request):
    db = request.getfixturevalue(database)
    db.sql("create schema raw", "create table raw.orders (id int primary key)", "insert into raw.orders values (7)")
    db.sql(
        "grant usage on schema raw to reader"
        if database == "postgres"
        else "grant select, create temporary tables on warehouse.* to reader",
        "grant select on raw.orders to reader",
    )
    shop = document(
        "Connection", "shop", type=db.type, prod=db.settings | {"user": "reader", "password": {"file": "data/login"}}
    )
    copy = pipeline("copy", {"input": {"connection": "shop", "table": "raw.orders"}}, {"output": {"table": "raw.copy"}})
    orders = table("orders", "id int", external=True, connection="shop")
    team = start({"data/login": PASSWORD}, shop=shop, orders=orders, copy=copy)
    assert messages(team) == []
    team.run("run")
    assert team.sql("from raw.copy") == [(7,)]


@slow
def test_a_database_whose_readers_are_in_another_time_zone_fails(start_on, server):
    team = start_on(server)
    setting = "alter database warehouse set timezone =" if server.type == "postgres" else "set global time_zone ="
    server.sql(f"{setting} '{'Asia/Kolkata' if server.type == 'postgres' else '+05:30'}'")
    try:
        [found] = messages(team)
        assert "so a view shows readers other dates than a table built in UTC" in found
        team.write({"reconcile.yaml": (team.path / "reconcile.yaml").read_text() + "timezone: Asia/Kolkata\n"})
        assert messages(team, "--worktree") == []
    finally:
        server.sql(f"{setting} default")
