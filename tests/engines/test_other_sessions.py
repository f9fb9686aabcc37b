"""Foreign keys and readers that others have put on a target lose nothing, and hold up nothing unrelated."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from reconciler.engines.base import locks
from reconciler.model.operations import LoadRows
from tests.support.servers import wait_until
from tests.support.work import built, name, refused, run, table, view

pytestmark = pytest.mark.slow
ROWS = "select 1 as id, 1 as day, 'a' as note union all select 2, 1, 'b'"


@pytest.fixture
def referenced(server):
    server.publish(table("marts.t", "id int; day int; note text", primary_key=("id",)))
    server.run(run("marts.t", ROWS))
    key = "foreign key (t) references marts.t (id) on delete cascade"
    server.sql(
        f"create table marts.remarks (id int primary key, t int, {key})", "insert into marts.remarks values (9, 1)"
    )
    return server


@pytest.mark.parametrize(("mode", "key"), [("table", ()), ("partition", ("day",))])
def test_a_run_updates_referenced_rows_in_place_and_never_cascades(referenced, mode, key):
    db = referenced
    assert db.run(run("marts.t", ROWS, mode, key=key)) == 2
    db.run(run("marts.t", "select 1 as id, 1 as day, 'new' as note union all select 3, 1, 'c'", mode, key=key))
    wanted = [(1, 1, "new"), (3, 1, "c")]
    assert (db.rows("marts.t"), db.rows("marts.remarks")) == (wanted, [(9, 1)])
    with refused("constraint", "Rows of marts.remarks reference"):
        db.run(run("marts.t", "select 3 as id, 1 as day", mode, key=key))
    with refused("constraint", "several rows"):
        db.run(run("marts.t", "select 1 as id, 1 as day union all select 1, 1", mode, key=key))
    assert (db.rows("marts.t"), db.rows("marts.remarks")) == (wanted, [(9, 1)])


def test_a_data_file_does_not_cascade_either(referenced):
    with refused("constraint", "Rows of marts.remarks reference"):
        referenced.publish(LoadRows(name("marts.t"), "t.csv", b"id,day,note\n1,1,a\n"))
    assert referenced.rows("marts.remarks") == [(9, 1)]


@contextmanager
def idle_reader(db, relation):
    with closing(db.connect()) as reader:
        for statement in ("begin", f"select * from {relation}"):
            reader.cursor().execute(statement)
        yield


def test_an_unchanged_view_is_run_and_published_while_a_reader_holds_it(server, monkeypatch):
    monkeypatch.setattr(locks, "_PATIENCE_SECONDS", 0)
    shown = view("marts.v", "select id from marts.t")
    server.publish(table("marts.t", "id int"))
    server.publish(shown)
    with idle_reader(server, "marts.v"):
        assert server.run(run("marts.v", shown.query, "view")) == 0
        server.publish(view("marts.v", shown.query, after=shown))
        with refused("locked", "marts.v could not be locked", "(etl"):
            server.run(run("marts.v", f"{shown.query} where id > 1", "view"))
    server.sql("create or replace view marts.v as select id from marts.t union all select 5")
    assert server.run(run("marts.v", shown.query, "view")) == 0


def test_ddl_that_waits_for_a_reader_says_so_and_holds_up_nobody(server):
    first = table("marts.t", "id int")
    server.publish(first, built("marts.other", "select 1 as n"), view("marts.v", "select 1 as n"))
    with ThreadPoolExecutor() as threads:
        with idle_reader(server, "marts.t"):
            publishing = threads.submit(server.publish, table("marts.t", "id int; note text", after=first))
            [told] = wait_until(lambda: server.told, "the publish to say whom it waits for")
            assert told.startswith("Waiting to change marts.t, for the open transaction of") and "(etl" in told
            assert server.rows("marts.t") == []
            assert server.run(run("marts.other", "select 1 as n")) == 1
            assert server.run(run("marts.v", "select 2 as n", "view")) == 1
            assert not publishing.done()
        publishing.result()
    assert server.columns("marts.t") == ["id", "note"]
