"""`build`, `sandbox list` and `sandbox drop`, on each engine."""

import json
import stat
import time
from contextlib import closing
from pathlib import Path

import psycopg
import pymysql
import pytest

from tests.support.rehearsals import COLUMNS, sales
from tests.support.servers import wait_until
from tests.support.tasks import output_of, script
from tests.support.team import BEN, Team, document, table, task

pytestmark = pytest.mark.slow

WIDER = sales("status <> 'void'")


def build(team, *arguments, status=0, **definitions):
    team.write(**definitions)
    said = team.json("build", *arguments, status=status)
    return {each["id"].removeprefix("default/"): each["status"] for each in said["builds"]}


def rows(team, sql, *arguments):
    return [tuple(row.values()) for row in team.json("query", sql, *arguments)["rows"]]


def ids(team, *arguments):
    return [id for (id,) in rows(team, "select id from marts.sales order by id", *arguments)]


def prod_contents(db):
    return {name: db.rows(name) for name in db.relations() if not name.startswith("sandbox_")}


def test_it_builds_what_changed_once_and_reads_the_rest_from_prod(db, shop):
    team = shop(db)
    before = prod_contents(db)
    assert build(team) == {}
    assert build(team, sales=WIDER) == {"sales": "built", "totals": "built"}
    assert (ids(team), ids(team, "--env", "prod")) == ([1, 2, 3, 4], [1, 3])
    assert rows(team, "select total from marts.totals where region = 'EU'") == [(30,)]
    assert team.json("sandbox", "list")["sandboxes"][0]["tables"] == ["marts.sales", "marts.totals"]

    assert build(team) == {"sales": "unchanged", "totals": "unchanged"}
    doubled = task("totals", "select region, 2 * sum(amount) as total from marts.sales group by region", mode="view")
    assert build(team, totals=doubled) == {"sales": "unchanged", "totals": "built"}
    assert build(team, sales=sales("id = 2")) == {"sales": "built", "totals": "built"}
    assert rows(team, "select total from marts.totals") == [(40,)]
    assert build(team, "--again") == {"sales": "built", "totals": "built"}

    team.git("checkout", "defs")
    assert "run `reconcile build`" in team.run("query", "select * from marts.totals").err
    assert team.json("build")["removed"] != []
    assert ids(team) == [1, 3]
    assert prod_contents(db) == before
    team.run("sandbox", "drop")
    assert team.json("sandbox", "list")["sandboxes"] == []
    assert set(db.relations()) == set(before)


def test_two_people_build_one_model_at_once(db, shop, spawn, tmp_path, monkeypatch):
    ana = shop(db)
    before, ben = prod_contents(db), Team(tmp_path / "bens", {"DEV_USER": "ben"})
    ana.git("clone", "-q", ".", str(ben.path))
    ben.become(BEN)
    ben.write({"data/own": "own-secret"}, sales=sales("id = 2"))
    ana.write(sales=sales("id = 5"))
    builds = [spawn(ana, "build")]
    with monkeypatch.context() as as_ben:
        as_ben.setenv("DEV_USER", "ben")
        builds.append(spawn(ben, "build"))
    assert [each.process.wait(90) for each in builds] == [0, 0], [each.said for each in builds]
    assert (ids(ana), ids(ben), prod_contents(db)) == ([5], [2], before)
    [listed] = ana.json("sandbox", "list")["sandboxes"]
    assert listed["name"] == "ana"
    if db.type == "duckdb":
        assert stat.S_IMODE(Path(listed["location"]).stat().st_mode) == 0o600
        return
    with (
        closing(db.connect(user="ben", password="own-secret")) as bens,
        pytest.raises((psycopg.Error, pymysql.Error), match="denied"),
    ):
        bens.cursor().execute("select * from sandbox_ana__marts.sales")


def test_only_what_a_changed_column_reaches_is_built_and_selectors_bring_changed_parents(duck, shop):
    team = shop(
        duck, names=task("names", "select id from marts.sales"), note=script("note", "exit 1", depends_on=["sales"])
    )
    doubled = sales(columns="id, region, amount * 2 as amount, email")
    assert build(team, sales=doubled).items() >= {"sales": "built", "totals": "built"}.items()
    assert "names" not in build(team)
    team.run("sandbox", "drop")
    assert build(team, "totals") == {"sales": "built", "totals": "built"}
    assert build(team, "sales+", "--exclude", "totals") == {"sales": "unchanged", "names": "built", "note": "skipped"}


def test_a_failed_test_shows_its_rows_masked_and_cancels_the_readers(db, shop):
    team = shop(db)
    team.write(
        sales=sales(
            "status <> 'void'",
            tests=[{"not_null": ["region"]}, {"accepted_values": {"column": "id", "values": [1, 3, 4]}}],
        )
    )
    said = team.json("build", status=1)
    assert said.by_id("builds", "status") == {"default/sales": "failed", "default/totals": "cancelled"}
    assert [test["offending_rows"]["rows"] for test in said["builds"][0]["tests"]] == [
        [["4", None, "40", "***"]],
        [["2", "EU", "20", "***"]],
    ]
    again = team.run("build", status=1)
    assert "test not_null region fails on 1 row" in again.out
    assert "secret.example" not in said.text + again.text
    assert ids(team) == [1, 2, 3, 4]


def test_a_unique_key_is_tested(db, shop):
    team = shop(db)
    team.write(sales=sales("region is not null", primary_key=["region"]))
    [test] = team.json("build", "sales", status=1)["builds"][0]["tests"]
    assert sorted(test["offending_rows"]["rows"]) == [["EU", "2"], ["US", "2"]]


def test_new_tables_data_files_and_new_shapes_reach_their_readers(db, shop):
    team = shop(db)
    team.write({"defs/rates.csv": "region,rate\nEU,2\nUS,3\n"})
    built = build(
        team,
        orders=table("orders", COLUMNS.replace("]", ", {name: bonus, type: int, default: '7'}]")),
        rates=table("rates", "region varchar(10), rate int", data_file="rates.csv"),
        paid=task(
            "paid", "select o.id, o.bonus * r.rate as n from raw.orders o join raw.rates r on o.region = r.region"
        ),
    )
    assert built == {"orders": "built", "rates": "built", "paid": "built"}
    assert rows(team, "select n from marts.paid where id in (1, 3) order by id") == [(14,), (21,)]
    team.write({"defs/rates.csv": "region,rate\nEU,1\n"})
    assert team.json("preview", "rates")["rows"] == [{"region": "EU", "rate": 1}]
    assert build(team) == {"orders": "unchanged", "rates": "built", "paid": "built"}


def test_an_accumulating_task_starts_empty_each_time_whatever_its_watermark(db, shop):
    def log(columns):
        return task(
            "log",
            f"select {columns} from raw.orders where id > (select coalesce(max(id), 0) from marts.log)",
            mode="append",
        )

    def by_output(columns):
        return task(
            "copy",
            f"select {columns} from raw.orders where id > ${{n}}",
            mode="append",
            params={"n": output_of("mark")},
        )

    mark = task(
        "mark", "select 1 as one", outputs={"n": {"sql": "select coalesce(max(id), 0) from marts.copy", "default": 0}}
    )
    team = shop(db, log=log("id"), copy=by_output("id"), mark=mark)
    assert len(db.rows("marts.log")) == len(db.rows("marts.copy")) == 5
    for columns in ("id, amount", "id, amount + 1 as amount"):
        team.write(log=log(columns), copy=by_output(columns))
        assert team.json("build").by_id("builds", "rows") == {"default/log": 5, "default/copy": 5}
        assert len(team.json("preview", "log")["rows"]) == 5


def test_it_cannot_write_to_prod_even_with_a_login_that_could(db, shop, monkeypatch):
    team = shop(db)
    monkeypatch.setenv("DEV_USER", "etl")
    team.write({"data/own": (team.path / "data/login").read_text()})
    before = prod_contents(db)
    if db.type == "postgres":
        db.sql("create function wipe() returns int language sql as 'delete from raw.orders returning 1'")
    elif db.type == "mysql":
        db.sql("create function warehouse.wipe() returns int begin delete from raw.orders; return 1; end")
    writes = [
        "delete from raw.orders",
        "select 1; drop table raw.orders",
        "select wipe() as n",
        "select * into marts.stolen from raw.orders",
    ]
    for sql in writes:
        team.run("query", sql, status=1)
        team.write(new=task("new", sql))
        team.run("build", status=1)
    assert build(team, new=task("new", "delete from raw.orders", mode="script")) == {"new": "skipped"}
    assert prod_contents(db) == before


def test_a_sandbox_holds_up_no_release_and_is_never_promoted(postgres, shop):
    team = shop(postgres)
    assert build(team, mine=task("mine", "select id, amount from marts.sales", mode="view")) == {"mine": "built"}
    team.write(mine=None)
    totals = task("totals", "select region, count(*) as total from marts.sales group by region", mode="view")
    assert set(team.publish(sales=sales(columns="id, region"), totals=totals).statuses.values()) == {"published"}
    assert "marts.mine" not in postgres.relations()


def test_an_unused_sandbox_is_cleared_and_no_other_schema(db, shop, monkeypatch):
    team = shop(db)
    db.sql("create schema sandbox_old", "create table sandbox_old.kept (n int)")
    build(team, sales=WIDER)
    for days, left in ((13.9, 1), (14.1, 0)):
        with monkeypatch.context() as later:
            later.setattr(time, "time", lambda now=time.time(), days=days: now + days * 86400)  # noqa: B008
            assert len(team.json("sandbox", "list")["sandboxes"]) == left
    assert "there is no sandbox old" in team.run("sandbox", "drop", "old", status=2).err
    assert [name for name in db.relations() if name.startswith("sandbox")] == ["sandbox_old.kept"]


def test_a_schema_that_is_not_recorded_is_neither_used_nor_dropped(postgres, shop):
    team = shop(postgres)
    postgres.sql("create schema sandbox_ana__marts", "create table sandbox_ana__marts.sales (n int)")
    team.write(sales=WIDER)
    assert "is no sandbox of this login's" in team.run("build", status=1).out
    team.run("sandbox", "drop")
    assert [name for name in postgres.relations() if name.startswith("sandbox")] == ["sandbox_ana__marts.sales"]


def test_default_privileges_do_not_open_a_sandbox(postgres, shop):
    team = shop(postgres)
    with closing(postgres.connect(user="admin")) as admin:
        admin.execute("alter default privileges for role ana grant usage on schemas to public")
        admin.execute("alter default privileges for role ana grant select on tables to public")
    build(team, sales=WIDER)
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        postgres.sql("select * from sandbox_ana__marts.sales")


def test_two_people_of_one_name_are_told_and_a_newer_format_is_refused(postgres, shop):
    team = shop(postgres)
    build(team, sales=WIDER)
    with team.acting_as("ana@elsewhere.example"):
        assert "belongs to ana@example.com" in team.run("build", status=1).out
        assert build(team, "--sandbox", "ana2") == {"sales": "built", "totals": "built"}
    with closing(postgres.connect(user="admin")) as admin:
        admin.execute("""update sandbox_ana.reconcile_sandbox set note = '{"format": 2}' where id = 'sandbox'""")
    assert "has format 2" in team.run("query", "select 1", status=1).err
    assert "cannot be a sandbox's name" in team.run("build", "--sandbox", "a__b; drop", status=2).err


def test_dev_is_known_for_prod_without_prods_secret(server, shop):
    url = f"{server.type}://etl@127.0.0.1:{server.login['port']}/warehouse"
    team = shop(server, {"data/url": url}, prod={"url": {"file": "data/url"}, "password": {"file": "data/login"}})
    team.write({"data/url": None, "data/login": None}, sales=WIDER)
    said = team.run("build")
    assert "shared tables" not in said.err
    assert ids(team) == [1, 2, 3, 4]


def test_where_dev_is_another_database_its_shared_tables_are_read(postgres, shop):
    team = shop(postgres)
    with closing(postgres.connect(user="admin")) as admin:
        admin.execute("create database other owner ana")
        try:
            with closing(postgres.connect(user="ana", password="own-secret", dbname="other")) as dev:
                dev.execute(
                    "create schema raw_dev; create table raw_dev.orders as "
                    "select 9 id, 'EU' region, 'paid' status, 1 amount, 'x' email"
                )
            connection = json.loads((team.path / "defs/warehouse.yaml").read_text())
            connection["dev"] |= {"database": "other", "schema_map": {"raw": "raw_dev"}}
            team.write(warehouse=json.dumps(connection), sales=WIDER)
            assert "read from dev's shared tables" in team.run("build").err
            assert ids(team) == [9]
            assert "`rehearsal` login" in team.run("query", "select 1", "--env", "prod", status=1).err
        finally:
            admin.execute("drop database other with (force)")


def test_a_long_build_on_duckdb_lets_a_run_go_first(duck, shop, spawn):
    team = shop(duck)
    team.write(slow=task("slow", "select max(hash(a.range, o.id)) as n from range(100000000000) a, raw.orders o"))
    building = spawn(team, "build")
    wait_until(lambda: list(team.path.glob(".git/reconcile/sandboxes/*/*.duckdb")), "the sandbox")
    while "goes first" not in building.said:
        assert building.process.poll() is None, building.said
        assert team.json("run", "sales").by_id("runs", "status") == {"default/sales": "succeeded"}
    assert building.stop() != 0


def test_before_the_first_apply_everything_is_new(start):
    team = start(bootstrap=False, one=task("one", "select 1 as n"), two=task("two", "select n + 1 as n from marts.one"))
    assert build(team) == {"one": "built", "two": "built"}
    assert rows(team, "select n from marts.two") == [(2,)]
    assert not (team.path / "data/prod.duckdb").exists()


def test_what_prod_gained_since_the_checkout_is_read_from_prod(duck, shop):
    team = shop(duck)
    team.hotfix(sales=WIDER)
    team.run("apply")
    assert build(team, mine=task("mine", "select count(*) as n from marts.sales")) == {"mine": "built"}
    assert rows(team, "select n from marts.mine") == [(4,)]


def test_a_variable_or_a_parameter_that_changes_builds_again(duck, shop):
    def least(value):
        return document("Variable", "least", value=value)

    team = shop(duck, least=least("10"), big=task("big", "select id from raw.orders where amount > ${least}"))
    assert build(team, least=least("40")) == {"big": "built"}
    assert build(team, "--param", "least=30") == {"big": "built"}
    assert rows(team, "select count(*) from marts.big") == [(2,)]


def test_a_table_with_a_new_name_is_built_for_its_readers(duck, shop):
    team = shop(duck)
    totals = task("totals", "select region, 1 + sum(amount) as total from marts.sold group by region", mode="view")
    assert build(team, sales=sales(target="marts.sold"), totals=totals) == {"sales": "built", "totals": "built"}
    assert build(team) == {"sales": "unchanged", "totals": "unchanged"}
