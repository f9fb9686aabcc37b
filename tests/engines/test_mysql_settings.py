"""Settings of MySQL servers that refuse, or add to, the tables that the reconciler creates."""

import pytest

from tests.support.work import built, name, run, table

pytestmark = pytest.mark.slow


@pytest.fixture(params=["neither", "generate", "require", "both", "mariadb"])
def demanding(request):
    """A server with each combination of the settings about primary keys."""
    if request.param == "mariadb":
        db = request.getfixturevalue("mysql")
        db.sql("set global innodb_force_primary_key = on")
        yield db
        db.sql("set global innodb_force_primary_key = off")
    else:
        db = request.getfixturevalue("oracle_mysql")
        db.set_key_rules(generate=request.param in ("generate", "both"), require=request.param in ("require", "both"))
        yield db


def drift(db, work):
    with db.session() as engine:
        return engine.drift([work])


def test_a_table_is_filled_and_reshaped_as_its_primary_key_comes_and_goes(demanding):
    work = None
    for query, key, rows in (
        ("select 1 as a, 2 as b", (), [(1, 2)]),
        ("select 2 as b, 1 as a, 3 as my_row_id", (), [(2, 1, 3)]),
        ("select 1 as a, 2 as b", ("a",), [(1, 2)]),
        ("select 1 as a, 2 as b", ("b",), [(1, 2)]),
        ("select 1 as a, 'x' as b", (), [(1, "x")]),
    ):
        work = built("raw.t", query, after=work, primary_key=key)
        demanding.publish(work)
        demanding.run(run("raw.t", query))
        assert (demanding.rows("raw.t"), drift(demanding, work)) == (rows, [])
        with demanding.session() as engine:
            assert engine.inspect(name("raw.t")).primary_key == key


def test_a_key_that_the_server_generated_is_no_column_and_gives_way_to_a_declared_one(oracle_mysql):
    db = oracle_mysql
    db.sql("create schema raw", "create table raw.t (a int, b int)", "insert into raw.t values (1, 2)")
    db.sql("set global show_gipk_in_create_table_and_information_schema = off")
    try:
        adopted = table("raw.t", "a int; b int")
        reordered = table("raw.t", "b int; a int", after=adopted)
        for work in (adopted, reordered, table("raw.t", "b int; a int", after=reordered, primary_key=("a",))):
            db.publish(work)
            assert drift(db, work) == []
    finally:
        db.sql("set global show_gipk_in_create_table_and_information_schema = on")
    assert db.rows("raw.t") == [(2, 1)]
    assert [(column, key) for column, _, _, key, *_ in db.sql("show columns from raw.t")] == [("b", ""), ("a", "PRI")]


def test_a_grouped_query_with_now_is_published_and_zero_dates_stay_refused(oracle_mysql):
    db, query = oracle_mysql, "select d, count(*) as n, now() as seen from raw.days group by d"
    db.publish(table("raw.days", "d date!"), built("raw.seen", query))
    db.sql("insert into raw.days values ('2026-03-01')")
    assert db.run(run("raw.seen", query)) == 1
    with pytest.raises(Exception, match="Incorrect date value"):
        db.run(run("raw.days", "select '0000-00-00' as d"))
