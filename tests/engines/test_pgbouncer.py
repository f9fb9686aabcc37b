"""Behind PgBouncer in transaction mode, nothing relies on session state. The fixture fails a test that leaves any."""

import pytest

from reconciler.engines.postgres.scripts import kept_in_transaction, refuse_unqualified_names
from reconciler.model.operations import VerifyScript
from reconciler.model.transfers import ReadQuery, WriteTable
from tests.support.copies import copy_rows
from tests.support.pgbouncer import PooledWarehouse, other_clients, pgbouncer_server
from tests.support.rehearsals import COLUMNS, ORDERS, counts, rehearse, sales
from tests.support.streams import start_between, stream
from tests.support.team import table as table_yaml
from tests.support.work import built, name, refused, run, table

pytestmark = pytest.mark.slow


@pytest.fixture
def shop(any_postgres):
    """`orders` is in the default schema `shop`, and another table of that name is in `public`."""
    any_postgres.sql(
        "create schema shop",
        "create table shop.orders as select 'shop' as origin",
        "create table public.orders as select 'public' as origin",
    )
    any_postgres.settings["default_schema"] = "shop"
    return any_postgres


def test_every_run_reads_the_default_schema_whatever_other_clients_have_left(shop):
    shop.publish(built("marts.t", "select origin, ''::text as shown from orders"))
    if isinstance(shop, PooledWarehouse):
        with shop.every_server_connection() as clients:
            for client in clients:
                client.execute("create temporary table left_behind as select 'theirs' as origin")
    shop.sql("create view shop.left_behind as table shop.orders")
    shown = "concat_ws(' ', 1 / 3::float8, interval '1 day', 'a'::bytea, current_setting('transaction_isolation'))"
    work = run("marts.t", f"select origin, {shown} as shown from orders join left_behind using (origin)", "append")
    with shop.session() as engine:
        assert [engine.run(work) for _ in range(6)] == [1] * 6
    assert set(shop.rows("marts.t")) == {("shop", r"0.3333333333333333 1 day \x61 read committed")}


def test_a_real_table_is_not_taken_for_the_staging_table_of_that_name(shop):
    shop.publish(table("marts.t", "n int"))
    shop.sql("create table shop.reconcile_new_rows as select 7 as n")
    shop.run(run("marts.t", "select 1 as n"))
    assert (shop.rows("marts.t"), shop.rows("shop.reconcile_new_rows")) == ([(1,)], [(7,)])


def test_a_pipeline_reads_the_default_schema(shop):
    steps = {"in": ReadQuery("db", "select origin from orders", "orders")}
    for number in range(3):
        copy_rows(shop.root, {"db": shop}, steps, WriteTable("in", "db", name("marts.t"), "append"), create=not number)
    assert shop.rows("marts.t") == [("shop",)] * 3


@pytest.mark.parametrize("ending", ["select 1", "select nope", "insert into shop.later values (1), (1); commit"])
def test_a_script_keeps_the_default_schema_past_its_own_commits_and_leaves_nothing_behind(shop, ending):
    shop.sql("create table shop.later (n int unique deferrable initially deferred)")
    script = f"""
        set work_mem = '5MB'; create temporary table mine as table orders; prepare one as select 1; listen news;
        select pg_advisory_lock(7); declare kept cursor with hold for select 1; commit;
        rollback; create table seen as select origin from orders join mine using (origin); end; {ending}"""
    if ending == "select 1":
        shop.run(run(None, script, "script"))
    else:
        with refused("database-error"):
            shop.run(run(None, script, "script"))
    assert shop.rows("shop.seen") == [("shop",)]


def test_a_statement_that_needs_a_session_is_refused_at_publish_only_behind_a_pooler(shop):
    script = "create index concurrently mine on orders (origin)"
    if isinstance(shop, PooledWarehouse):
        with refused("needs-session", "SCHEMA.NAME", "PgBouncer", stage="conditions"):
            shop.publish(VerifyScript(script))
        with refused("needs-session"):
            shop.run(run(None, script, "script"))
        script = script.replace("orders", "shop.orders")
    shop.publish(VerifyScript(script))
    shop.run(run(None, script, "script"))
    assert (shop.indexes("shop.orders"), shop.indexes("public.orders")) == (["mine"], [])


@pytest.mark.parametrize(
    "statement",
    [
        "vacuum {}",
        "VACUUM FULL ANALYZE a.b, {} (x, y);",
        "vacuum (analyze, verbose) {}",
        "create unique index concurrently if not exists i on only {} using btree (lower(x)) where y",
        "create index concurrently on {} (x)",
        "/* a.b */ drop index concurrently if exists {} restrict",
        "reindex (verbose) table concurrently {}",
        "alter table a.b detach partition {} concurrently",
    ],
)
def test_only_a_name_without_a_schema_needs_the_session(statement):
    for qualified in ("shop.orders", '"my shop" . "on"'):
        refuse_unqualified_names(statement.format(qualified))
    for bare in ("orders", '"shop.orders"', "full_orders"):
        with refused("needs-session"):
            refuse_unqualified_names(statement.format(bare))


def test_text_that_only_looks_like_a_commit_is_left_alone():
    script = (
        "select '; commit;', E'\\'; commit;', \"; commit;\", $a$; commit; $$; commit;$a$; -- ; commit;\n"
        "/* /* ; commit; */ ; commit; */ select case when true then 1 end; vacuum"
    )
    assert kept_in_transaction(script) == script


def test_a_rehearsal_leaves_no_time_outs_and_no_tables(pgbouncer, start_on):
    team = start_on(pgbouncer, orders=table_yaml("orders", COLUMNS), sales=sales())
    pgbouncer.sql(ORDERS)
    team.run("run")
    assert counts(rehearse(team, sales=sales("status = 'open'"))) == {"sales": (2, 2, 0)}


def test_a_stream_follows_a_source_and_fills_a_target_through_the_pooler(start, postgres_source, pgbouncer, by_hand):
    port = postgres_source.login["port"]
    with (
        pgbouncer_server(port) as pooler_port,
        other_clients(source := PooledWarehouse(pgbouncer.root, port, pooler_port)),
    ):
        source.sql("create schema shop", "create table shop.orders (id bytea, day date, n int, primary key (id, day))")
        source.sql("insert into shop.orders values ('a', '2026-01-02', 1), ('b', '2026-01-02', 2)")
        with by_hand(start_between(start, source, pgbouncer, live=stream()), source, pgbouncer) as live:
            assert live.catch_up() == ["shop.orders"]
            for change in ("update shop.orders set n = n + 10", "delete from shop.orders where n = 11"):
                source.sql(change)
                assert live.catch_up() == []
                assert pgbouncer.rows("raw.orders") == source.rows("shop.orders")
