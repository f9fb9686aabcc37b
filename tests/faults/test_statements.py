"""A kill at any statement loses nothing, and doing the same again finishes the job."""

import itertools
import subprocess
import sys
from contextlib import suppress

import pytest

from reconciler.model.operations import DropRelation, LoadRows
from reconciler.model.tables import Index
from tests.support.work import built, name, run, table, view

pytestmark = pytest.mark.slow

A = table("raw.a", "id int; x int; y int; junk int", primary_key=("id",), privileges={"select": ("reader",)})
B = table("raw.b", "code varchar(9)", accumulates=False)
OLD = table("raw.old", "n int")
RELEASE = (
    table(
        "raw.b",
        "id bigint; x int; y int; z int = 7",
        after=A,
        renames={"x": "y", "y": "x"},
        may_lose=["junk"],
        primary_key=("id",),
        indexes=(Index(("x",), unique=True),),
        privileges={"update": ("reader",)},
    ),
    table("raw.a", "code int", after=B, accumulates=False),
    table("ref.c", "n int", accumulates=False),
    LoadRows(name("ref.c"), "c.csv", b"n\n1\n2\n"),
    view("ref.v", "select x from raw.b"),
    DropRelation(OLD.relation),
)
RELEASED = {
    "raw.b": [(1, 20, 10, 7), (2, 40, 30, 7)],
    "raw.a": [(5,), (None,)],
    "ref.c": [(1,), (2,)],
    "ref.v": [(20,), (40,)],
}


class Killed(BaseException):
    pass


def dies(db, survives, action):
    """Let the engine send that many statements, and no more. Give whether it wanted to."""
    with db.session() as engine:
        execute, sent = engine.database.execute, itertools.count()

        def mortal(statement):
            # Dying before a read is the same as dying before the next write.
            if not statement.startswith(("SELECT", "SHOW", "DESCRIBE", "WITH")) and next(sent) >= survives:
                raise Killed
            return execute(statement)

        engine.database.execute = mortal
        with suppress(Killed):
            action(engine)
            return False
    return True


def rows_of(db):
    return {relation: db.rows(relation) for relation in db.relations()}


def set_up(db):
    db.reset()
    db.publish(A, B, OLD)
    db.sql("insert into raw.a values (1, 10, 20, 0), (2, 30, 40, 0)", "insert into raw.b values ('5'), ('x')")


def test_a_publish_killed_at_any_statement_is_finished_by_the_same_call(db, stride):
    set_up(db)
    before = rows_of(db)
    for survives in itertools.count(0, stride):
        died = dies(db, survives, lambda engine: engine.publish(RELEASE, "release", lambda: None))
        if died and not has_journal(db) and rows_of(db) == before:
            continue  # nothing happened, and the next round is the retry
        db.publish(*RELEASE, token="release")
        assert rows_of(db) == RELEASED, survives
        assert len(db.indexes("raw.b")) == 1
        if not died:
            break
        set_up(db)
    assert survives > 20


def test_the_first_publish_killed_at_any_statement_is_finished_by_the_same_call(db, stride):
    """It also makes the reconciler's own tables."""
    for survives in itertools.count(0, stride):
        db.reset()
        died = dies(db, survives, lambda engine: engine.publish([OLD], "first", lambda: None))
        db.publish(OLD, token="first")
        assert (rows_of(db), len(db.rows("_reconcile.tokens"))) == ({"raw.old": []}, 1)
        if not died:
            break
    assert survives > 8


def has_journal(db):
    return db.type == "mysql" and db.rows("_reconcile.journal")


def test_a_run_killed_at_any_statement_leaves_the_old_rows_or_the_new(db):
    first = built("marts.t", "select 1 as n")
    db.publish(first)
    db.sql("insert into marts.t values (1), (1)")
    db.publish(built("marts.t", "select 1 as n", after=first, primary_key=("n",)))
    work, seen = run("marts.t", "select 2 as n"), []
    while dies(db, len(seen), lambda engine: engine.run(work)):
        seen.append(db.rows("marts.t"))
    assert [rows for rows, _ in itertools.groupby(seen)] == [[(1,), (1,)], [(2,)]]
    with pytest.raises(Exception, match=r"(?i)duplicate"):
        db.sql("insert into marts.t values (2)")


def test_a_process_killed_in_a_run_leaves_the_old_rows_and_no_lock(db):
    db.publish(table("marts.t", "n int"))
    db.sql("insert into marts.t values (1)")
    program = f"""
import os, pathlib, signal
from reconciler.engines.registry import open_engine
from reconciler.model.tables import TableName
from reconciler.model.operations import RunSql
with open_engine({db.type!r}, {db.settings!r}, pathlib.Path({str(db.root)!r}), print) as engine:
    execute = engine.database.execute
    engine.database.execute = lambda sql: os.kill(os.getpid(), signal.SIGKILL) if sql == "COMMIT" else execute(sql)
    engine.run(RunSql("db", TableName("marts", "t"), "table", "select 2 as n"))
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == -9
    db.run(run("marts.t", "select n + 10 as n from marts.t"))
    assert db.rows("marts.t") == [(11,)]
