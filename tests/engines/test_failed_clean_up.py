"""A session that fails to release a lock, restore a setting or roll back leaves nothing behind for the next user."""

from contextlib import suppress

import psycopg
import pymysql
import pytest

from reconciler.model.operations import WorkFailed
from reconciler.sessions.addresses import Address
from reconciler.sessions.pool import SessionPool
from reconciler.sessions.watchdog import Watchdog
from tests.support.work import run, table

pytestmark = pytest.mark.slow


def fail_once(monkeypatch, owner, method, error, start=""):
    """The first call whose statement has that start fails, and its connection stays open."""
    send, failed = getattr(owner, method), []

    def faulty(self, *arguments, **keywords):
        if not failed and (not start or str(arguments[0]).startswith(start)):
            failed.append(arguments)
            raise error
        return send(self, *arguments, **keywords)

    monkeypatch.setattr(owner, method, faulty)
    return failed


def interrupt_on_mysql(monkeypatch, start):
    error = pymysql.OperationalError(1317, "Query execution was interrupted")
    return fail_once(monkeypatch, pymysql.cursors.Cursor, "execute", error, start)


def fail_to_roll_back(server, monkeypatch):
    if server.type == "mysql":
        return fail_once(monkeypatch, pymysql.Connection, "rollback", pymysql.OperationalError(1317, "stopped"))
    return fail_once(monkeypatch, psycopg.Connection, "execute", psycopg.OperationalError(), "ROLLBACK")


def test_an_idle_session_does_not_keep_the_lock_that_it_failed_to_release(mysql, monkeypatch):
    mysql.publish(table("marts.t", "id int"))
    with mysql.session() as engine:
        failed = interrupt_on_mysql(monkeypatch, "SELECT RELEASE_LOCK")
        assert engine.run(run("marts.t", "select 1 as id")) == 1
        [(release,)] = failed
        assert mysql.sql(release.replace("RELEASE_LOCK(", "GET_LOCK(")[:-1] + ", 10)") == [(1,)]
    assert mysql.rows("marts.t") == [(1,)]


def test_a_session_is_not_used_with_a_setting_that_it_failed_to_restore(mysql, monkeypatch):
    with mysql.session() as engine:
        interrupt_on_mysql(monkeypatch, "SET lock_wait_timeout = DEFAULT")
        with suppress(WorkFailed), engine.database.with_short_lock_waits():
            pass
        with pytest.raises(WorkFailed, match="the connection was lost"):
            engine.database.execute("SELECT @@lock_wait_timeout")


def test_the_next_transaction_does_not_commit_what_a_session_failed_to_roll_back(server, monkeypatch):
    server.publish(table("marts.t", "id int"))
    with server.session() as engine:
        database = engine.database
        failed = fail_to_roll_back(server, monkeypatch)
        with suppress(WorkFailed), database.transaction():
            database.execute("INSERT INTO marts.t VALUES (1)")
            raise WorkFailed("test-failed", "A test has failed.")
        with suppress(WorkFailed), database.transaction():
            pass
    assert failed
    assert server.rows("marts.t") == []


def test_the_pool_does_not_lend_a_session_that_a_failed_clean_up_closed(server, monkeypatch, tmp_path):
    pool, addresses = SessionPool(tmp_path, Watchdog(), print), {"db": Address(server.type, server.settings)}
    failed = fail_to_roll_back(server, monkeypatch)
    pool.with_sessions(addresses, lambda engines: engines["db"].database.roll_back(), None)
    assert failed
    assert pool.with_sessions(addresses, lambda engines: engines["db"].first_value("select 7", "UTC"), None) == "7"
    pool.close_idle()
