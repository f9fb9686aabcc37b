"""The commands that look into real databases: `drift`, `apply --repair`, `check --live` and `import db`."""

import json

import pytest

from reconciler.engines.registry import engine_spec
from tests.support.databases import PASSWORD
from tests.support.team import Team, table, task

pytestmark = pytest.mark.slow

COLUMNS = "[{name: id, type: int}, {name: amount, type: bigint}, {name: code, type: 'varchar(9)'}]"
ORDERS = table("orders", COLUMNS, primary_key=["id"], indexes=[{"columns": ["code"]}])
BIG = task("big", "select id from raw.orders where id > 1", mode="view")


@pytest.fixture
def team_on(db):
    connection = {"kind": "Connection", "name": "warehouse", "type": db.type, "prod": db.settings}
    ignored = {".gitignore": "data/\npassword\n"}
    return lambda **definitions: Team.start(db.root, ignored, warehouse=json.dumps(connection), **definitions)


def drift_in(said):
    return {(each["table"], each["code"], each["column"]): each["repairable"] for each in said["drift"]}


def test_drift_is_reported_and_repaired_where_that_loses_no_data(db, team_on):
    team = team_on(
        orders=ORDERS, big=BIG, gone=task("gone", "select 1 as x"), thin=table("thin", "a bigint, b int, c int")
    )
    assert team.json("drift", "--exit-code")["drift"] == []

    retype = "modify {} {}" if db.type == "mysql" else "alter {} type {}"
    (index,) = db.indexes("raw.orders")
    db.sql(
        "insert into raw.orders values (1, 10, 'a'), (2, 20, 'b')",
        "insert into raw.thin values (1, 2, 3)",
        f"drop index {index} on raw.orders" if db.type == "mysql" else f"drop index raw.{index}",
        "alter table raw.orders add column mine int default 7",
        f"alter table raw.thin {retype.format('a', 'int')}",
        f"alter table raw.thin {retype.format('b', 'bigint')}",
        "alter table raw.thin drop column c",
        "create or replace view marts.big as select id from raw.orders",
        "drop table marts.gone",
    )
    stays = {("raw.orders", "extra-column", "mine"): False, ("raw.thin", "changed-type", "b"): False}
    assert drift_in(team.json("drift", "--exit-code", status=3)) == stays | {
        ("raw.orders", "missing-constraint", None): True,
        ("raw.thin", "changed-type", "a"): True,
        ("raw.thin", "missing-column", "c"): True,
        ("marts.big", "changed-view", None): True,
        ("marts.gone", "missing-table", None): True,
    }

    assert "5 repaired" in team.run("apply", "--repair", status=1).out
    assert drift_in(team.json("drift")) == stays
    assert db.rows("raw.orders") == [(1, 10, "a", 7), (2, 20, "b", 7)]
    assert (db.rows("raw.thin"), db.rows("marts.big"), db.rows("marts.gone")) == ([(1, 2, None)], [(2,)], [])


def test_a_revoked_privilege_is_drift(db, team_on):
    if not engine_spec(db.type).capabilities.roles:
        assert team_on(t=table("t", privileges={"select": ["reader"]})).json("drift")["drift"] == []
        return
    team = team_on(t=table("t", privileges={"select": ["reader"]}))
    db.sql("revoke select on raw.t from reader")
    assert [(each["code"], each["repaired"]) for each in team.json("apply", "--repair")["drift"]] == [
        ("missing-privilege", True)
    ]


def test_a_live_check_asks_the_approved_database_and_changes_nothing(db, team_on):
    team = team_on(orders=ORDERS, thin=table("thin", "a int, b int"))
    db.sql("alter table raw.thin drop column b")
    before = db.contents()
    elsewhere = {
        "kind": "Connection",
        "name": "warehouse",
        "type": db.type,
        "prod": {"path" if "path" in db.settings else "database": "other"},
    }
    team.write(
        warehouse=json.dumps(elsewhere),
        new=json.dumps(elsewhere | {"name": "new"}),
        fine=BIG,
        absent=task("absent", "select x from raw.nothing"),
        differs=task("differs", "select b from raw.thin"),
        refused=task("refused", "select no_such_function(id) as x from raw.orders"),
        unasked=task("unasked", "select 1 as x", connection="new"),
    )
    checked = team.json("check", "--live")
    assert checked.codes("warning") == [
        ("invalid-sql", "default/refused"),
        ("not-live", "default/unasked"),
        ("table-missing-in-prod", "default/absent"),
        ("table-schema-differs", "default/differs"),
        ("unknown-table", "default/absent"),
    ]
    assert db.contents() == before and PASSWORD not in checked.text


def test_an_imported_database_is_adopted_with_its_rows(db, team_on):
    team = team_on()
    odd = "`Odd Name`" if db.type == "mysql" else '"Odd Name"'
    db.sql(
        "create schema shop",
        "create schema private",
        f"create table shop.items (id int primary key, price decimal(8, 2) not null default 0, {odd} varchar(20))",
        "create unique index by_price on shop.items (price)",
        "create table private.notes (id int)",
        "create view shop.dear as select id, price from shop.items where price > 5",
        "insert into shop.items values (1, 9.5, 'x')",
    )
    before = db.contents()
    assert "private, shop" in team.run("import", "db", "warehouse", "shpo", status=2).err
    imported = team.json("import", "db", "warehouse", "shop", "--project", "shop")
    assert imported.by_id("written", "kind") == {
        "project:shop": "Project",
        "shop/dear": "SqlTask",
        "shop/items": "Table",
    }
    assert set(team.publish().statuses.values()) == {"published"}
    assert db.contents() == before
    assert team.json("drift")["drift"] == team.json("import", "db", "warehouse", "shop")["written"] == []
