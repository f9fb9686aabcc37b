"""A stream keeps up, and stays equal to its source, whatever other sessions are doing there."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from reconciler.engines.mysql.change_log import may_change
from reconciler.model.tables import TableName
from tests.support.servers import wait_until
from tests.support.streams import ORDERS, start_between, stream

slow = pytest.mark.slow
TAGS = {"table": "shop.tags", "target": "raw.tags"}


@pytest.fixture(params=["gtids", "anonymous"])
def oracle_source(request, oracle_mysql):
    modes = ["ON", "ON_PERMISSIVE", "OFF_PERMISSIVE", "OFF"]
    [(now,)] = oracle_mysql.sql("select @@gtid_mode")
    path = modes if request.param == "anonymous" else modes[::-1]
    steps = [f"set global gtid_mode = {mode}" for mode in path[path.index(now) :]]
    oracle_mysql.sql("set global enforce_gtid_consistency = on", *steps)
    oracle_mysql.sql("create schema shop", "create table shop.orders (id int primary key, n int)")
    oracle_mysql.sql(f"insert into shop.orders values {', '.join(f'({id}, 0)' for id in range(20))}")
    return oracle_mysql


@slow
def test_ten_writers_never_hold_it_up_and_each_round_shows_one_moment(start, oracle_source, duck, by_hand):
    live, done = (
        by_hand(start_between(start, oracle_source, duck, live=stream()), oracle_source, duck),
        threading.Event(),
    )

    def transfer(id):
        with closing(oracle_source.connect()) as connection, connection.cursor() as cursor:
            while not done.is_set():
                cursor.execute("begin")
                cursor.execute(f"update shop.orders set n = n + 1 where id = {id}")
                time.sleep(0.05)
                cursor.execute(f"update shop.orders set n = n - 1 where id = {id + 10}")
                cursor.execute("commit")

    def copied_so_far():
        live.catch_up()
        [(balance, transfers)] = duck.sql("select sum(n), sum(abs(n)) / 2 from raw.orders")
        assert balance == 0
        return transfers

    with ThreadPoolExecutor(10) as threads:
        writers = [threads.submit(transfer, id) for id in range(10)]
        try:
            wait_until(lambda: copied_so_far() > 300, "the stream to advance")
        finally:
            done.set()
    assert [writer.result() for writer in writers] == [None] * 10
    live.catch_up()
    assert duck.rows("raw.orders") == oracle_source.rows("shop.orders")


@slow
def test_a_commit_that_mysql_has_logged_and_not_yet_shown_is_not_lost(start, oracle_source, duck, by_hand, monkeypatch):
    live = by_hand(start_between(start, oracle_source, duck, live=stream()), oracle_source, duck)
    live.catch_up()
    monkeypatch.setattr("reconciler.engines.mysql.change_log._PATIENCE_SECONDS", 0)
    before = oracle_source.sql("show binary logs")
    oracle_source.sql("set global binlog_group_commit_sync_delay = 1000000")
    try:
        with ThreadPoolExecutor() as threads:
            threads.submit(oracle_source.sql, "update shop.orders set n = 7 where id = 1")
            wait_until(lambda: oracle_source.sql("show binary logs") != before, "the commit to be logged")
            live.catch_up()
    finally:
        oracle_source.sql("set global binlog_group_commit_sync_delay = 0")
    live.catch_up()
    assert duck.sql("select n from raw.orders where id = 1") == [(7,)]


@slow
def test_a_write_through_a_view_that_is_logged_as_a_statement_arrives(start, mysql_source, duck, by_hand):
    mysql_source.sql("create table shop.orders (id int primary key, n int)", "insert into shop.orders values (1, 1)")
    mysql_source.sql("create view shop.open_ones as select * from shop.orders")
    live = by_hand(start_between(start, mysql_source, duck, live=stream()), mysql_source, duck)
    live.catch_up()
    mysql_source.sql("set binlog_format = statement", "/* begin */ update shop.open_ones set n = 2")
    live.catch_up()
    assert duck.rows("raw.orders") == [(1, 2)]


@pytest.mark.parametrize(
    ("statement", "reaches"),
    [
        ("SELECT `shop`.`restock`(3)", True),
        ("-- note\ninsert into audit values (1)", True),
        ("create table other as select restock(3)", True),
        ("/*!40000 ALTER TABLE other DISABLE KEYS */", False),
        ("/* tool */ truncate orders", True),
        ("/* tool */ alter table other add n int", False),
        ("create view other as select 1", False),
        ("INSERT INTO mysql.rds_heartbeat2(id, value) values (1, 2)", False),
        ("XA START X'31',X'',1", False),
        ("BEGIN", False),
    ],
)
def test_only_ddl_on_other_tables_is_known_to_leave_a_table_alone(statement, reaches):
    assert may_change(statement, TableName("shop", "orders")) == reaches


@slow
def test_a_renamed_enum_value_arrives(start, postgres_source, duck, by_hand):
    source = postgres_source
    source.sql("create type shop.state as enum ('open')", "create domain shop.states as shop.state[]")
    source.sql(
        "create table shop.orders (id int primary key, state shop.state)", "insert into shop.orders values (1, 'open')"
    )
    source.sql(
        "create table shop.tags (id int primary key, past shop.states)", "insert into shop.tags values (1, '{open}')"
    )
    as_text = TAGS | {"steps": [{"derive": {"words": "past::text"}}, {"select": ["id", "words"]}]}
    plain = ORDERS | {"steps": [{"derive": {"word": "state::text"}}, {"select": ["id", "word"]}]}
    live = by_hand(start_between(start, source, duck, live=stream(plain, as_text)), source, duck)
    live.catch_up()
    source.sql("alter type shop.state rename value 'open' to 'due'")
    live.catch_up()
    assert (duck.rows("raw.orders"), duck.rows("raw.tags")) == ([(1, "due")], [(1, "{due}")])


@slow
def test_a_copy_waits_only_for_transactions_that_wrote_to_its_table(start, postgres_source, duck, by_hand):
    source = postgres_source
    source.sql("create table shop.orders (id int primary key)", "create table shop.tags (id int primary key)")
    team = start_between(start, source, duck, live=stream())
    with source.connect(user="admin", dbname="postgres") as elsewhere, source.connect() as writer:
        elsewhere.execute("begin; select pg_current_xact_id()")
        writer.execute("begin; insert into shop.tags values (1)")  # the log has none of this: tags is not published yet
        live = by_hand(team, source, duck)
        live.catch_up()
        source.sql("truncate shop.orders", "insert into shop.orders values (5)")
        assert (live.catch_up(), duck.rows("raw.orders")) == (["shop.orders"], [(5,)])

        team.publish(live=stream(ORDERS, TAGS))
        with ThreadPoolExecutor() as threads:
            copying = threads.submit(by_hand(team, source, duck).catch_up)
            polls = "select 1 from pg_stat_activity where query like 'SELECT 1 FROM pg_locks own%'"
            wait_until(lambda: source.sql(polls) or copying.done(), "the copy to wait for the writer")
            writer.execute("commit")
        assert (copying.result(), duck.rows("raw.tags")) == (["shop.tags"], [(1,)])
