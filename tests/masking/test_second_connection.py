"""A second Connection to a database is no way around the masks and grants of its tables."""

import pytest

from reconciler.environments import written_address
from tests.support.exports import STORE, customers, dataset, export, team_on, written
from tests.support.team import document, table, task

slow = pytest.mark.slow
ROW = "insert into raw.customers values (1, 'zelda@hyrule.example', 7, 'Oslo')"
READER = {
    "a": task("a", "select email from raw.customers", connection="second"),
    "partner": dataset({"table": "marts.a", "connection": "second"}),
    "feed": export(),
}
SECOND = document("Connection", "second", type="duckdb", prod={"path": "./data/prod.duckdb"})


def masked_columns(team):
    return team.json("export", "preview", "feed")["entities"][0]["masked"]


@slow
def test_connections_that_plainly_name_one_database_share_its_tables(start):
    team = start(store=STORE, customers=customers())
    team.sql(ROW)
    team.commit(second=SECOND, **READER)
    assert team.json("plan").codes("warning") == []
    team.publish(b=task("b", "select email as e from marts.a"))
    team.run("run")
    assert masked_columns(team) == {"email": "digest"} and "zelda" not in str(written(team))

    team.commit(a=task("a", "select 1 as other", connection="second"))
    assert team.json("plan", status=1).codes() == [("broken-column", "default/b")]


@slow
def test_grants_and_row_filters_hold_on_the_second_connection(start):
    grants = {"read": ["ads"], "rows": {"ads": "city = 'Rome'"}}
    projects = {name: document("Project", name) for name in ("hr", "ads")}
    team = start(customers=customers(project="hr", grants=grants), second=SECOND, **projects)
    team.sql(ROW)
    team.publish(b=task("b", "select id from raw.customers", connection="second", project="ads"))
    team.run("run", "b")
    assert team.sql("from marts.b") == []
    team.commit(a=READER["a"])
    assert team.json("plan", status=1).codes() == [("permission", "default/a")]


def disguised(db):
    """Settings that lead to the same database by a way that no definition shows, and the variables that they need."""
    if db.type == "duckdb":
        (db.root / "data").mkdir(exist_ok=True)
        (db.root / "data/link.duckdb").symlink_to(db.path)
        return {"path": "data/link.duckdb"}, {}
    return db.settings | {"host": {"env": "SECOND_HOST"}}, {"SECOND_HOST": db.settings["host"]}


@slow
def test_apply_refuses_a_second_connection_that_only_the_database_can_tell(db):
    team = team_on(db, store=STORE, customers=customers())
    settings, team.env = disguised(db)
    team.hotfix(second=document("Connection", "second", type=db.type, prod=settings), **READER)
    said = " ".join(team.run("apply", status=1).text.split())
    assert "lead to the same database" in said and "same_database_as: warehouse" in said

    team.hotfix(second=document("Connection", "second", type=db.type, prod=settings, same_database_as="warehouse"))
    team.json("apply")
    assert masked_columns(team) == {"email": "digest"}


@slow
def test_a_run_is_refused_once_the_table_that_it_reads_under_another_name_is_masked(db):
    team = team_on(db, store=STORE, customers=customers(None, None))
    settings, team.env = disguised(db)
    team.hotfix(second=document("Connection", "second", type=db.type, prod=settings), **READER)
    team.json("apply")
    team.run("run", "a")
    team.hotfix(customers=customers())
    team.json("apply")
    assert "same database" in " ".join(team.run("run", "a", status=1).text.split())


@slow
def test_a_table_of_the_same_name_in_another_database_is_not_refused(start):
    elsewhere = document("Connection", "second", type="duckdb", prod={"path": "data/other.duckdb"})
    own = table("own", "email text", table="raw.customers", connection="second")
    team = start(store=STORE, customers=customers(), second=elsewhere, own=own, **READER)
    team.run("run", "a")
    assert masked_columns(team) == {}


@pytest.mark.parametrize(
    ("type", "one", "other", "is_same"),
    [
        ("postgres", {"host": "DB.example", "database": "w"}, {"url": "postgresql://u@db.example:5432/w"}, True),
        ("postgres", {"host": "localhost", "database": "w"}, {"host": "127.0.0.1", "database": "w", "user": "x"}, True),
        ("postgres", {"url": {"env": "URL"}}, {"url": {"env": "URL"}}, True),
        ("postgres", {"url": {"env": "URL"}}, {"url": {"env": "OTHER"}}, False),
        ("postgres", {"host": "db", "database": "w"}, {"host": "db", "database": "x"}, False),
        ("mysql", {"host": "db", "database": "w"}, {"host": "db", "database": "x", "port": 3306}, True),
        ("mysql", {"host": "db"}, {"host": "db", "port": 3307}, False),
    ],
)
def test_which_settings_plainly_name_one_database(type, one, other, is_same):
    assert (written_address(type, one) == written_address(type, other)) == is_same
