"""What every engine promises of `run`."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from reconciler.model.operations import DataTest
from tests.support.work import refused, run, table, view

OLD = [(1, 1, "a"), (1, 2, "b"), (2, 3, "c"), (None, 4, "d")]
NEW = "select 2 as id, 1 as part union all select 5, null -- by name"
NO_FIVE = DataTest("no five", "select * from marts.t where id = 5 -- none")


@pytest.fixture(autouse=True)
def target(db):
    db.publish(table("marts.t", "part int; id int; note varchar(9) = 'new'", primary_key=("id",)))
    db.sql("insert into marts.t values (1, 1, 'a'), (1, 2, 'b'), (2, 3, 'c'), (null, 4, 'd')")


@pytest.mark.parametrize(
    ("mode", "key", "rows"),
    [
        ("table", (), [(1, 2, "new"), (None, 5, "new")]),
        ("partition", ("part",), [(1, 2, "new"), (2, 3, "c"), (None, 5, "new")]),
        ("merge", ("id",), [*OLD, (None, 5, "new")]),
    ],
)
def test_running_twice_gives_the_same_rows(db, mode, key, rows):
    with db.session() as engine:
        assert [engine.run(run("marts.t", NEW, mode, key=key)) for _ in range(2)] == [2, 2]
    assert db.rows("marts.t") == rows


def test_append_adds_rows(db):
    assert db.run(run("marts.t", "select 9 as id, null as part", "append")) == 1
    assert db.rows("marts.t") == [*OLD, (None, 9, "new")]


def test_merge_updates_only_the_columns_that_the_query_gives(db):
    db.run(run("marts.t", "select 7 as part, 1 as id", "merge", key=("id",)))
    assert db.sql("select * from marts.t where id = 1") == [(7, 1, "a")]


def test_a_query_sees_the_old_rows_of_its_target(db):
    db.run(run("marts.t", "with old as (select max(id) as id from marts.t) select id + 1 as id from old"))
    assert db.rows("marts.t") == [(None, 5, "new")]


@pytest.mark.parametrize(
    ("work", "code", "words"),
    [
        (run("marts.t", NEW, tests=(NO_FIVE,)), "test-failed", "no five (1 row)"),
        (run("marts.t", NEW, "merge", key=("id",), tests=(NO_FIVE,)), "test-failed", "no five"),
        (run("marts.t", NEW, tests=(DataTest("odd", "select nope"),)), "invalid-sql", "the test odd"),
        (run("marts.t", "select 1 as id union all select 1"), "database-error", "uplicate"),
        (run("marts.t", "select 1 as id union all select 1", "merge", key=("id",)), "constraint", "several rows"),
        (run("marts.t", "select 1 as id, 2 as nope"), "missing-column", "nope"),
        (run("marts.nope", NEW), "invalid-sql", "marts.nope"),
        (run(None, "delete from marts.t; select nope", "script"), "database-error", "nope"),
        (run(None, "update marts.t set id = 5 where id = 4", "script", tests=(NO_FIVE,)), "test-failed", "no five"),
    ],
)
def test_a_failure_leaves_the_old_rows_and_a_usable_session(db, work, code, words):
    with db.session() as engine:
        with refused(code, words):
            engine.run(work)
        assert engine.run(run("marts.t", "select id + 10 as id from marts.t", "append")) == 4
    assert db.sql("select * from marts.t where id < 10 order by id") == OLD


def test_a_view_takes_its_new_query_only_if_its_tests_pass(db):
    db.publish(view("marts.v", "select id from marts.t where id < 2"))
    small = (DataTest("small", "select * from marts.v where id > 3"),)
    assert db.run(run("marts.v", "select id from marts.t where id < 4", "view", tests=small)) == 3
    with refused("test-failed"):
        db.run(run("marts.v", "select id from marts.t", "view", tests=small))
    assert db.rows("marts.v") == [(1,), (2,), (3,)]


def test_a_script_runs_all_its_statements_and_later_work_sees_them(db):
    script = "create table marts.log (note text); -- one; two\ninsert into marts.log values ('a;b');\n-- end"
    with db.session() as engine:
        engine.try_out([table("marts.log", "other int")])
        assert engine.run(run(None, script, "script")) is None
        engine.publish([table("marts.log", "note text")], "adopt", lambda: None)
    assert db.rows("marts.log") == [("a;b",)]


def test_a_script_may_have_its_own_transactions(db):
    db.run(run(None, "begin; delete from marts.t; rollback; begin; delete from marts.t where id > 1; commit", "script"))
    assert db.rows("marts.t") == OLD[:1]


def test_runs_at_the_same_time_lose_nothing(db):
    work = run("marts.t", "select max(id) + 1 as id from marts.t")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(db.run, [work] * 6)) == [1] * 6
    assert db.sql("select id from marts.t") == [(10,)]
