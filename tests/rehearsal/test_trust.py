"""A rehearsal runs SQL that nobody has reviewed."""

import json

import pytest

from reconciler.engines.registry import engine_spec
from reconciler.model.operations import WorkFailed
from tests.support.rehearsals import COLUMNS, counts, rehearse, sales, sampled, tables
from tests.support.team import BEN, table, task

pytestmark = pytest.mark.slow


def effects(database, folder):
    """Queries that would write, or reach a file, and the statements that set them up."""
    private, written = folder / "private.csv", folder / "written.csv"
    private.write_text("a\nsecret\n")
    deleting = "with gone as (delete from raw.orders returning id) select id from gone"
    if database.type == "duckdb":
        setup = ["create sequence raw.counter"]
        queries = [f"select * from read_csv('{private}')", f"select * from '{private}'", deleting]
        return [*queries, "select nextval('raw.counter') as n"], setup
    if database.type == "postgres":
        body = "'delete from raw.orders returning 1'"
        setup = ["create sequence raw.counter", f"create function raw.wipe() returns int language sql as {body}"]
        queries = [f"select pg_read_file('{private}') as a", f"select ('{private}'::text).pg_read_file as a", deleting]
        return [*queries, "select nextval('raw.counter') as n", "select raw.wipe() as n"], setup
    setup = ["create function raw.wipe() returns int begin delete from raw.orders; return 1; end"]
    queries = [f"select 1 into outfile '{written}'", f"select 1 as a /*! into outfile '{written}' */"]
    return [*queries, "select raw.wipe() as n", "select id from raw.orders for update"], setup


def test_only_plain_queries_are_run_even_with_a_login_that_may_write(db, shop, tmp_path):
    queries, setup = effects(db, tmp_path)
    queries += ["select id from raw.orders where (", "select 1 as a; delete from raw.orders"]
    queries += ["select id from raw.orders order /* which the parser cannot read */ by id"]
    queries += {
        "duckdb": [f"select content from read_blob('{getattr(db, 'path', '')}')", "from query_table('raw.orders')"],
        "postgres": ["select table_to_xml('raw.orders', true, true, '')::text as a"],
        "mysql": [f"select load_file('{tmp_path}/private.csv') as a", "select @a := email as a from raw.orders"],
    }[db.type]
    team = shop(db, role=False, rows=setup)
    prod = db.contents()

    said = rehearse(
        team,
        status=None,
        script=task("script", "delete from raw.orders where id = 1", mode="script"),
        program=json.dumps({"kind": "ScriptTask", "name": "program", "command": f"touch {tmp_path}/written.csv"}),
        **{f"q{n}": task(f"q{n}", query) for n, query in enumerate(queries)},
    )

    skipped, failed = said.by_id("skipped", "why"), said.by_id("failed", "why")
    assert {*skipped, *failed} >= {f"default/q{n}" for n in range(len(queries))}
    assert all("is not a single query" in why for why in failed.values()), failed
    assert "a script" in skipped["default/script"] and "a program" in skipped["default/program"]
    assert said["tables"] == [] and db.contents() == prod and not (tmp_path / "written.csv").exists()


def test_the_database_itself_refuses_what_the_parser_might_miss(db, shop, tmp_path):
    queries, setup = effects(db, tmp_path)
    shop(db, role=False, rows=setup)
    queries += ["set enable_external_access = true", "load httpfs"] * (db.type == "duckdb")
    prod = db.contents()
    with engine_spec(db.type).scratch(db.settings, db.root, print, 60) as scratch:
        for query in [*queries, "delete from raw.orders"]:
            with pytest.raises(WorkFailed), scratch.attempt():
                if "outfile" in query:
                    scratch.describe(query)
                scratch.ask(query)
        assert scratch.ask("select count(*) from raw.orders") == [(5,)]

    assert db.contents() == prod and not (tmp_path / "written.csv").exists()


def test_no_change_shows_a_masked_value(db, shop):
    last_four = "{kind: Mask, name: tail, method: redact, keep_last: %d}"
    columns = COLUMNS.replace("digest", "tail")
    team = shop(
        db,
        tail=last_four % 4,
        orders=table("orders", columns),
        own=task("own", "select id, status as state from raw.orders", columns=[{"name": "state", "mask": "redact"}]),
        rows=["create table raw.stray as select * from raw.orders"],
    )
    as_number = "cast(email as unsigned)" if db.type == "mysql" else "cast(email as int)"
    queries = {
        "renamed": "select id, email as contact from raw.orders",
        "turned": "select id, reverse(email) as email from raw.orders",
        "nested": "select id, (select max(email) from raw.orders) as top from raw.orders",
        "joined": "select g.v from (select 'bob@secret.example' as v) g join raw.orders o on o.email = g.v",
        "stray": "select * from raw.stray",
        "by_place": "with t (a, b, c, d, e) as (select * from raw.orders) select a, e from t",
        "further": "select id, contact from marts.renamed",
    }
    definitions = {name: task(name, query) for name, query in queries.items()}
    definitions |= {
        "cleared": task("cleared", queries["renamed"], columns=[{"name": "contact", "mask": "unmasked"}]),
        "quoting": task("quoting", f"select {as_number} as n from raw.orders"),
        "own": task("own", "select id, status as shown from raw.orders"),
        "sales": sales("true"),
    }

    said = rehearse(team, status=1, **definitions)

    found = tables(said)
    assert sampled(found["sales"], "added")[0] == ("2", "EU", "20", "***mple")
    for name in ("renamed", "turned", "nested", "by_place", "further", "cleared"):
        assert [row[1] for row in sampled(found[name], "added")] == ["***"] * 3, name
    assert [row[1] for row in sampled(found["own"], "changed")] == ["***"] * 3
    assert [(found[name]["added"], found[name]["samples"]) for name in ("joined", "stray")] == [(1, []), (5, [])]
    assert "may quote a masked value" in said.by_id("failed", "why")["default/quoting"]
    assert "secret" not in said.text

    undeclared = columns.replace(",\n  {name: email", ", {name: email").partition(", {name: email")[0] + "]"
    for loosened in (
        {"tail": last_four % 15},
        {"orders": table("orders", columns.replace(", mask: tail", ""))},
        {"orders": table("orders", undeclared, external=True), "all": task("all", "select * from raw.orders")},
        {"orders": None},
    ):
        said = rehearse(team, status=None, **loosened)
        assert tables(said)["renamed"]["samples"] and "secret" not in said.text, loosened


def test_connections_row_filters_and_grants_are_the_live_ones(duck, shop, tmp_path):
    def reader(project, where):
        return task(project, f"select id from raw.orders where {where}", project=project)

    team = shop(
        duck,
        projects="{kind: Project, name: eu}\n---\n{kind: Project, name: other}\n",
        orders=table("orders", COLUMNS, grants={"read": ["eu"], "rows": {"eu": "region = 'EU'"}}),
        eu=reader("eu", "id = 1"),
    )
    elsewhere = {"kind": "Connection", "type": "duckdb", "prod": {"path": str(tmp_path / "elsewhere.duckdb")}}

    said = rehearse(
        team,
        status=None,
        warehouse=json.dumps(elsewhere | {"name": "warehouse"}),
        lake=json.dumps(elsewhere | {"name": "lake"}),
        far=task("far", "select 1 as n", connection="lake"),
        orders=table("orders", COLUMNS, grants={"read": ["eu", "other"]}),
        eu=reader("eu", "true"),
        other=reader("other", "true"),
    )

    assert counts(said) == {"eu": (1, 0, 0)} and sampled(tables(said)["eu"], "added") == [("2",)]
    assert said.by_id("skipped", "why") == {
        "connection:warehouse": "a rehearsal uses only the Connections that are live",
        "default/far": "its Connection lake is not live yet",
        "other/other": "project other has no live grant to read table raw.orders",
    }
    assert not (tmp_path / "elsewhere.duckdb").exists()


def rehearse_as_reviewer(team, **definitions):
    team.commit(**definitions)
    with team.acting_as(BEN):
        return team.json("rehearse", "--at", "2026-03-03", status=None)


def test_someone_elses_change_needs_the_rehearsal_login(postgres, shop):
    team = shop(postgres, role=False)
    said = rehearse_as_reviewer(team, sales=sales("status <> 'void'"))
    assert said["tables"] == [] and "no `rehearsal` login" in said.by_id("skipped", "why")["default/sales"]
    assert counts(team.json("rehearse", "--at", "2026-03-03"))["sales"] == (2, 0, 0)


def test_someone_elses_change_shows_no_count_that_depends_on_a_masked_column_in_a_new_way(db, shop):
    floor = task("floor", "select 'b' as lowest")
    above = task("above", "select o.id from raw.orders o, marts.floor f where o.email > f.lowest")
    pay = ["create table raw.pay (salary int)", "insert into raw.pay values (7)"]
    team = shop(db, rows=pay, floor=floor, above=above)
    probes = {
        "filter": "select id from raw.orders where email like 'a%'",
        "grouped": "select count(*) as n from raw.orders group by left(email, 1)",
        "failure": "select 1 / (length(email) - 18) as n from raw.orders",
        "unknown": "select o.id from raw.orders o, raw.pay p where p.salary > 5",
    }
    said = rehearse_as_reviewer(
        team,
        **{name: task(name, sql) for name, sql in probes.items()},
        apart=task("apart", "select count(email) as n from raw.orders"),
        floor=task("floor", "select 'c' as lowest"),
        keyed=task("keyed", "select email from raw.orders", primary_key=["email"]),
        tested=task("tested", "select id, email from raw.orders", tests=[{"not_null": ["email"]}]),
        sales=sales("status <> 'void'"),
    )
    refused = {id.removeprefix("default/") for id in said.by_id("skipped", "why")}
    assert refused == {*probes, "apart", "above", "keyed"}
    assert counts(said) == {"sales": (2, 0, 0), "totals": (1, 0, 1), "tested": (5, 0, 0), "floor": (1, 1, 0)}
    assert tables(said)["tested"]["failed_tests"] == [] and "masked" in tables(said)["tested"]["notes"][0]


def test_someone_elses_change_cannot_narrow_live_logic_over_a_masked_column_to_one_person(duck, shop):
    early = "select id from marts.sales where email < 'b'"
    flagged = "select id, email < 'b' as is_early from raw.orders where {}"
    live = {
        "early": task("early", early),
        "passed": task("passed", "select id, email from marts.sales", tests=[{"not_null": ["email"]}]),
        "later": task("later", early.replace("sales", "passed")),
        "flagged": task("flagged", flagged.format("id > 0")),
    }
    team = shop(duck, **live)
    said = rehearse_as_reviewer(team, sales=sales("id = 4"), flagged=task("flagged", flagged.format("id = 1")))
    assert set(said.by_id("skipped", "why")) == {"default/early", "default/later", "default/flagged"}
    assert counts(said)["passed"] == (1, 2, 0) and tables(said)["passed"]["failed_tests"] == []
