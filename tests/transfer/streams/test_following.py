"""What arrives in the target, a round at a time."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from reconciler.model.operations import WorkFailed
from tests.support.servers import wait_until
from tests.support.streams import ORDERS, start_between, stream

pytestmark = pytest.mark.slow

PAIRS = [("postgres", "duck"), ("postgres", "mysql"), ("mysql", "postgres")]  # test_types.py has all six
CREATE = "create table shop.orders (id int primary key, status varchar(10), amount int, note text)"
FILL = "insert into shop.orders values (1, 'paid', 10, ''), (2, 'open', 20, null), (3, 'paid', 30, 'ü😀''\"')"


@pytest.fixture
def orders(source):
    source.sql(CREATE, FILL)
    return source


@pytest.mark.parametrize(("source", "db"), PAIRS, indirect=True)
def test_every_kind_of_change_arrives_through_the_steps(start, orders, db, by_hand):
    steps = [{"filter": "status = 'paid'"}, {"derive": {"twice": "amount * 2"}}, {"select": ["id", "twice", "note"]}]
    orders.sql("create table shop.tags (name varchar(20), n int, primary key (name, n))")
    tables = (ORDERS | {"steps": steps}, {"table": "shop.tags", "target": "raw.tags"})
    live = by_hand(start_between(start, orders, db, live=stream(*tables)), orders, db)
    assert live.catch_up() == ["shop.orders", "shop.tags"]
    large = random.Random(1).randbytes(20_000).hex()  # which PostgreSQL keeps out of the row, and out of its log

    for statements in (
        [],
        [f"insert into shop.orders values (4, 'paid', 40, '{large}'), (5, 'open', 50, 'x')"],
        ["update shop.orders set amount = 41 where id = 4", "insert into shop.tags values ('a', 1), ('it''s', 2)"],
        ["update shop.orders set id = id + 100 where id > 3", "update shop.tags set name = 'A' where n = 1"],
        ["update shop.orders set status = case status when 'paid' then 'open' else 'paid' end"],
        ["delete from shop.orders where id = 2", "insert into shop.orders values (2, 'paid', 1, 'again')"],
        ["begin", "delete from shop.orders", "rollback", "delete from shop.tags where n = 2"],
    ):
        orders.sql("select 1", *statements)
        assert live.catch_up() == []
        wanted = orders.rows("(select id, amount * 2 as twice, note from shop.orders where status = 'paid') as wanted")
        assert (db.rows("raw.orders"), db.rows("raw.tags")) == (wanted, orders.rows("shop.tags"))

    orders.sql("truncate shop.orders", "insert into shop.orders values (9, 'paid', 9, null)")
    assert live.catch_up() == ["shop.orders"]
    assert db.rows("raw.orders") == [(9, 18, None)]


def test_a_transaction_arrives_whole_however_large_and_only_once_committed(start, orders, duck, by_hand):
    team = start_between(start, orders, duck, live=stream())
    live = by_hand(team, orders, duck)
    live.catch_up()
    with orders.connect() as slow:
        slow.cursor().execute("begin")
        slow.cursor().execute(f"insert into shop.orders (id) values {', '.join(f'({n})' for n in range(10, 6000))}")
        orders.sql("delete from shop.orders where id = 1")
        live.catch_up()
        assert duck.sql("select id from raw.orders order by id") == [(2,), (3,)]
        slow.cursor().execute("commit")
    assert by_hand(team, orders, duck).catch_up() == []  # as after a restart
    assert duck.rows("raw.orders") == orders.rows("shop.orders")


@pytest.mark.parametrize(("source", "db"), PAIRS, indirect=True)
def test_an_added_column_is_followed_and_any_other_change_stops_it_until_it_is_copied_anew(start, orders, db, by_hand):
    team = start_between(start, orders, db, live=stream())
    live = by_hand(team, orders, db)
    live.catch_up()
    orders.sql("alter table shop.orders add column channel varchar(5) default 'web'")
    live.catch_up()
    before = orders.rows("shop.orders")
    assert db.rows("raw.orders") == before
    assert team.json("drift", "--exit-code")["drift"] == []

    retype = "alter column amount type bigint" if orders.type == "postgres" else "modify amount bigint"
    orders.sql(f"alter table shop.orders drop column note, {retype}", "update shop.orders set amount = 5000000000")
    with pytest.raises(WorkFailed, match=r"amount is now bigint, and was int.*note was dropped.*`snapshot`"):
        live.catch_up()
    assert team.publish(live=stream(state="paused")).statuses == {"default/live": "published"}
    assert db.rows("raw.orders") == before

    team.publish(live=stream(snapshot=2))
    with pytest.raises(WorkFailed, match="A publish or another process"):
        live.catch_up()
    assert by_hand(team, orders, db).catch_up() == ["shop.orders"]
    assert db.rows("raw.orders") == orders.rows("shop.orders")


def test_only_a_table_whose_steps_change_is_copied_anew(start, orders, duck, by_hand):
    def both(condition, target="raw.other", **keys):
        return stream(ORDERS | {"steps": [{"filter": condition}]}, {"table": "shop.other", "target": target}, **keys)

    orders.sql("create table shop.other (id int primary key)")
    team = start_between(start, orders, duck, live=both("id > 1"))
    by_hand(team, orders, duck).catch_up()
    team.publish(live=both("id>1", "raw.moved", interval=5))
    orders.sql("insert into shop.other values (7)")
    assert by_hand(team, orders, duck).catch_up() == []
    team.publish(live=both("id > 2", "raw.moved"))
    assert by_hand(team, orders, duck).catch_up() == ["shop.orders"]
    assert (duck.sql("select id from raw.orders"), duck.rows("raw.moved")) == ([(3,)], [(7,)])


def test_a_retyped_key_and_a_new_unique_index_hold_once_it_is_copied_anew(start, mysql_source, db, by_hand):
    source = mysql_source
    source.sql("create table shop.orders (id int primary key, n int)")
    source.sql("insert into shop.orders select seq, 0 from shop.seq_1_to_1200")
    team = start_between(start, source, db, live=stream())
    by_hand(team, source, db).catch_up()
    source.sql("alter table shop.orders modify id varchar(9)", "update shop.orders set n = id")
    team.publish(live=stream(ORDERS | {"indexes": [{"columns": ["n"], "unique": True}]}, snapshot=2))
    live = by_hand(team, source, db)
    live.catch_up()
    source.sql("update shop.orders set n = 1201 - n")  # more rows than one query takes, and each takes another's value
    live.catch_up()
    assert db.rows("raw.orders") == source.rows("shop.orders")
    for repeat in ("('1', -1)", "('new', 1)"):
        with pytest.raises(Exception, match=r"(?i)duplicate"):
            db.sql(f"insert into raw.orders values {repeat}")


def test_a_table_that_a_repair_made_again_is_filled_though_its_source_is_idle(
    start, mysql_source, duck, by_hand, monkeypatch
):
    mysql_source.sql(CREATE, FILL)
    team = start_between(start, mysql_source, duck, live=stream())
    live = by_hand(team, mysql_source, duck)
    live.catch_up()
    duck.sql("drop table raw.orders")
    team.json("apply", "--repair")
    monkeypatch.setattr("reconciler.transfer.streams.sync._IDLE_MARK_SECONDS", 0)
    with pytest.raises(WorkFailed, match="A publish"):
        live.catch_up()
    live.catch_up()
    assert duck.rows("raw.orders") == mysql_source.rows("shop.orders")


def test_of_two_followers_one_writes(start, postgres_source, duck, by_hand):
    orders = postgres_source
    orders.sql(CREATE, FILL)
    team = start_between(start, orders, duck, live=stream())
    first, second = by_hand(team, orders, duck), by_hand(team, orders, duck)
    first.catch_up()
    second.catch_up()
    orders.sql("delete from shop.orders where id = 1")
    first.catch_up()
    orders.sql("delete from shop.orders where id = 2")
    with pytest.raises(WorkFailed, match="another process"):
        second.catch_up()
    second.catch_up()
    assert duck.rows("raw.orders") == orders.rows("shop.orders")


def test_a_purged_binlog_and_changes_logged_as_statements_are_made_up_for(start, mysql_source, duck, by_hand):
    source = mysql_source
    source.sql(CREATE, FILL)
    live = by_hand(start_between(start, source, duck, live=stream()), source, duck)
    live.catch_up()
    for statements, copied in (
        (["update shop.orders set amount = 1", "flush logs", "delete from shop.orders where id = 3"], []),
        (["set binlog_row_image = minimal", "update shop.orders set amount = 4"], ["shop.orders"]),
        (["set binlog_format = statement", "update shop.orders set amount = 2"], ["shop.orders"]),
        (["update shop.orders set amount = 3", "reset master to 1000"], ["shop.orders"]),
    ):
        source.sql(*statements)
        assert live.catch_up() == copied
        assert duck.rows("raw.orders") == source.rows("shop.orders")


def test_partitions_and_other_replica_identities(start, postgres_source, duck, by_hand):
    source = postgres_source
    source.sql(
        "create table shop.orders (id int primary key, n int) partition by range (id)",
        "create table shop.low partition of shop.orders for values from (0) to (10)",
        "create table shop.high (n int, id int not null)",
        "alter table shop.orders attach partition shop.high for values from (10) to (20)",
        'create table shop."Odd one" ("A b" text not null, n int)',
        'create unique index odd on shop."Odd one" ("A b")',
        'alter table shop."Odd one" replica identity using index odd',
        "create table shop.whole (id int primary key, n int)",
        "alter table shop.whole replica identity full",
    )
    pairs = {"shop.orders": "raw.orders", 'shop."Odd one"': "raw.odd", "shop.whole": "raw.whole"}
    tables = ({"table": table, "target": target} for table, target in pairs.items())
    live = by_hand(start_between(start, source, duck, live=stream(*tables)), source, duck)
    live.catch_up()
    for statements in (
        [f"insert into {table} values ('1', 1), ('11', 2)" for table in pairs],
        ["update shop.orders set id = 12 where id = 1", "update shop.whole set id = -id"],
        ['update shop."Odd one" set "A b" = n || \'x\'', "delete from shop.orders where id = 11"],
        ["truncate shop.high", "insert into shop.low values (5, 5)"],
        ["alter table shop.orders detach partition shop.low"],
    ):
        source.sql(*statements)
        live.catch_up()
        assert [duck.rows(target) for target in pairs.values()] == [source.rows(table) for table in pairs]


def test_a_commit_that_is_logged_before_it_can_be_seen_is_not_lost(start, postgres_source, duck, by_hand):
    source = postgres_source
    source.sql(CREATE)
    live = by_hand(start_between(start, source, duck, live=stream()), source, duck)
    live.catch_up()
    waiting = "from pg_stat_activity where wait_event = 'SyncRep'"

    def set_standby(name):
        admin.execute(f"alter system set synchronous_standby_names = '{name}'")
        admin.execute("select pg_reload_conf()")

    def commit_hangs():
        commit = pool.submit(source.sql, f"insert into shop.orders (id) values ({next(ids)})")
        wait_until(lambda: commit.done() or admin.execute(f"select 1 {waiting}").fetchall(), "a commit")
        return not commit.done()

    ids = itertools.count(1)
    with source.connect(user="admin") as admin, ThreadPoolExecutor() as pool:
        set_standby("absent")
        try:
            wait_until(commit_hangs, "the setting to hold")
            source.sql("set synchronous_commit = local", "insert into shop.orders (id) values (0)")
            live.catch_up()
            seen = source.rows("shop.orders")
            assert duck.rows("raw.orders") == seen
        finally:
            set_standby("")
    assert live.catch_up() == []
    assert duck.rows("raw.orders") == source.rows("shop.orders") != seen
