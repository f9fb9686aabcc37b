"""What a program that takes no lock writes to a table is never lost: it stays there, or is kept and reported."""

import itertools
import re
import threading
from contextlib import closing, suppress

import pytest
from msgspec.structs import replace

from reconciler.engines.base.build_area import StagedTable
from reconciler.model.builds import KeptTable, staged_name
from reconciler.model.operations import LoadOptions, SnapshotRule, SwitchTable, WorkFailed
from reconciler.model.tables import TableLayout
from tests.support.servers import wait_until
from tests.support.team import task
from tests.support.work import refused
from tests.warehouses.test_faults import Killed, dies, moments
from tests.warehouses.test_recovery import before_statement, die, fail, rewrite

SWITCH = r"(?i)EXCHANGE|ALTER TABLE .raw.\..t. (RENAME|SWAP)|CREATE OR REPLACE TABLE .raw.\..t. "


def kept_rows(db, message):
    kept = re.search(r"is kept as (.+?)\. Make", message)[1]
    return db.native(f"SELECT * FROM {kept} ORDER BY id")


def test_a_write_in_the_last_moment_before_a_switch_is_kept_and_fails_the_apply(db, start_on, monkeypatch):
    team = start_on(db, t=db.declared("t", "id int, n text"))
    db.sql("insert into raw.t values (1, '5')")
    team.commit(t=db.declared("t", "id int, n int", allow_data_loss=["n"]))
    team.release()
    write = db.translated("insert into raw.t values (2, '6')")
    with monkeypatch.context() as patch:
        before_statement(patch, db, SWITCH, lambda database: database.send(write))
        message = team.json("apply", status=1).by_id("results", "message")["default/t"]
    assert db.rows("raw.t") == [(1, 5)]
    assert team.json("apply").statuses == {"default/t": "published"}
    assert (db.rows("raw.t"), kept_rows(db, message)) == ([(1, 5)], [(1, "5"), (2, "6")])


def write_before_the_switch(patch, db, sql="insert into raw.t values (2, '6')"):
    before_statement(patch, db, SWITCH, lambda database: database.send(db.translated(sql)))


@pytest.mark.warehouses("snowflake", "bigquery")
@pytest.mark.parametrize("cluster_by", [(), ("id",)])
def test_a_displaced_write_is_found_after_a_kill_just_behind_the_switch(db, monkeypatch, cluster_by):
    change = rewrite(db, layout=TableLayout(cluster_by=cluster_by))
    with monkeypatch.context() as patch, suppress(Killed):
        write_before_the_switch(patch, db)
        before_statement(patch, db, r"(?i)SELECT count.* FROM .raw.\.(.t. FOR SYSTEM_TIME|.reconcile_)", die)
        db.publish(change, token="change")
    assert db.told == []
    with refused("rows-displaced") as caught:
        db.publish(change, token="change")
    db.publish(change, token="change")
    assert (db.rows("raw.t"), kept_rows(db, caught.value.message)) == ([(1, 5)], [(1, "5"), (2, "6")])


@pytest.mark.warehouses("snowflake", "bigquery")
def test_an_old_table_that_cannot_be_counted_stays_until_it_can(db, monkeypatch):
    change = rewrite(db, layout=TableLayout(cluster_by=("id",)))
    with monkeypatch.context() as patch, refused("half-published"):
        write_before_the_switch(patch, db)
        before_statement(patch, db, r"(?i)SELECT count.* FROM .raw.\..reconcile_", fail)
        db.publish(change, token="change")
    with refused("rows-displaced") as caught:
        db.publish(change, token="change")
    assert kept_rows(db, caught.value.message) == [(1, "5"), (2, "6")]


@pytest.mark.warehouses("bigquery")
def test_a_history_that_cannot_be_read_fails_the_apply(db, monkeypatch):
    change = rewrite(db)
    before_statement(monkeypatch, db, ".* FOR SYSTEM_TIME", fail)
    with refused("rows-displaced", "could not be checked"):
        db.publish(change, token="change")
    db.publish(change, token="change")
    assert db.rows("raw.t") == [(1, 5)]


@pytest.mark.warehouses("snowflake", "bigquery")
def test_a_rewrite_with_a_new_layout_that_is_killed_around_its_switch_leaves_nothing_behind(db):
    for at in itertools.count(8):
        db.reset()
        change = rewrite(db, layout=TableLayout(cluster_by=("id",)))
        died = dies(db, at, lambda engine, change=change: engine.publish([change], "change", lambda: None))
        db.publish(change, token="change")
        assert (db.contents(), db.told) == ({"raw.t": (["id", "n"], [(1, 5)])}, []), at
        if not died:
            break
    assert at > 20


def daily(value, **keys):
    sql = f"select {value} as amount, ds from raw.sales where ds = ${{bizdate}}"
    return task("daily", sql, mode="append", **keys)


@pytest.fixture
def restating(db, start_on):
    """A team whose next apply restates the second of a table's two days."""
    team = start_on(db, sales=db.declared("sales", "ds int, cents int"), daily=daily("cents"))
    db.sql("insert into raw.sales values (20260101, 100), (20260102, 200)")
    team.run("backfill", "daily", "--from", "2026-01-01", "--to", "2026-01-02")
    team.commit(daily=daily("cents * 2", restate={"from": "2026-01-02"}))
    team.release()
    return team


def write_by_hand(patch, db, pattern):
    write = db.translated("insert into marts.daily (amount, ds) values (7, 20251231)")
    before_statement(patch, db, pattern, lambda database: database.send(write))


def test_a_write_while_some_periods_are_restated_stays_in_the_table(db, restating, monkeypatch):
    db.sql("insert into raw.sales values (20260102, 300)")  # so the table does not shrink, which is refused anyway
    write_by_hand(monkeypatch, db, r"(?is)INSERT INTO ._reconcile.\..reconcile_.*cents \* 2")
    restating.run("apply")
    assert db.values("marts.daily", "ds, amount") == [(20251231, 7), (20260101, 100), (20260102, 400), (20260102, 600)]
    assert db.private("staged") == []


def test_a_write_just_before_the_switch_of_a_restatement_stays_or_is_kept(db, restating, monkeypatch):
    write_by_hand(
        monkeypatch, db, r"(?i)(EXCHANGE TABLES|ALTER TABLE|CREATE OR REPLACE TABLE|MERGE INTO) .marts.\..daily. "
    )
    restated = [(20260101, 100), (20260102, 400)]
    if db.type == "trino":  # whose MERGE finds the write, so that the table is copied again
        restating.run("apply")
        assert db.values("marts.daily", "ds, amount") == [(20251231, 7), *restated]
        assert len(db.private("kept")) == 1
        return
    message = restating.json("apply", status=1).by_id("results", "message")["default/daily"]
    kept = re.search(r"is kept as (.+?)\. Make", message)[1]
    assert db.native(f"SELECT amount FROM {kept} ORDER BY amount") == [(7,), (100,), (200,)]
    restating.run("apply")
    assert db.values("marts.daily", "ds, amount") == restated


def update_sql(db):
    """It changes the one row of `raw.t`, and leaves their number."""
    special = {
        "clickhouse": "ALTER TABLE raw.t UPDATE n = '6' WHERE 1",
        "spark": "INSERT OVERWRITE raw.t SELECT 1, '6'",
    }
    return special.get(db.type) or db.translated("update raw.t set n = '6' where id = 1")


@pytest.mark.slice
def test_an_update_during_a_copy_refuses_the_change_and_one_in_the_last_moment_is_kept(db, monkeypatch):
    change = rewrite(db)
    with monkeypatch.context() as patch, refused("rows-changed"):
        before_statement(patch, db, r"(?is)INSERT INTO ._reconcile.* AS stored", lambda own: own.send(update_sql(db)))
        db.publish(change)
    assert db.rows("raw.t") == [(1, "6")]
    with monkeypatch.context() as patch, refused("rows-displaced") as caught:
        before_statement(patch, db, SWITCH, lambda own: own.send(update_sql(db).replace("'6'", "'7'")))
        db.publish(change)
    assert (db.rows("raw.t"), kept_rows(db, caught.value.message)) == ([(1, 6)], [(1, "7")])


@pytest.mark.warehouses("clickhouse")
def test_a_mutation_that_is_under_way_keeps_a_table_from_being_copied(db):
    change = rewrite(db)
    db.native("SYSTEM STOP MERGES raw.t", f"{update_sql(db)} SETTINGS mutations_sync = 0")
    with refused("rows-changed"):
        db.publish(change)


@pytest.mark.warehouses("clickhouse")
def test_an_insert_that_is_still_running_at_the_switch_is_awaited_and_kept(db, monkeypatch):
    import chdb  # whose own connection runs beside those of the client

    def insert_slowly():
        with closing(chdb.connect(db.settings["path"])) as other:
            other.query("INSERT INTO raw.t SELECT 2 + sleep(2), '6'")

    change, writer = rewrite(db), threading.Thread(target=insert_slowly)

    def start(own):
        writer.start()
        wait_until(
            lambda: own.send("SELECT 1 FROM system.processes WHERE query LIKE 'INSERT INTO raw.t%'"), "the insert", 20
        )

    before_statement(monkeypatch, db, SWITCH, start)
    with refused("rows-displaced") as caught:
        db.publish(change)
    writer.join()
    assert kept_rows(db, caught.value.message) == [(1, "5"), (2, "6")]


@pytest.mark.warehouses("clickhouse")
def test_a_background_merge_is_not_taken_for_a_write(db, monkeypatch):
    db.publish(
        db.table("raw.t", "id int!; n text", layout=TableLayout(cluster_by=("id",), format="ReplacingMergeTree"))
    )
    db.sql("insert into raw.t values (1, '4')", "insert into raw.t values (1, '5')")
    before_statement(monkeypatch, db, SWITCH, lambda own: own.send("OPTIMIZE TABLE raw.t FINAL"))
    db.load(db.run("raw.t", "select 2 as id, '6' as n", "append"))
    assert db.native("SELECT * FROM raw.t FINAL ORDER BY id") == [(1, "5"), (2, "6")]


def test_the_hash_tells_which_row_has_which_value_and_a_null_from_a_zero(db):
    nested = "" if db.type == "snowflake" else ", [0] as list"  # whose fake has no type for it

    def hash_of(first, second):
        rows = (f"select {id} as id, cast({n} as int) as n{nested}" for id, n in (first, second))
        query = db.translated(" union all ".join(rows))
        return database.count_and_hash(f"({query}) AS given", database.rows_hash_sql(database.query_columns(query)))

    with db.session() as engine:
        database = engine.database
        found = [hash_of((1, 0), (2, 1)), hash_of((1, 1), (2, 0)), hash_of((1, "null"), (2, 1))]
        assert (len(set(found)), hash_of((2, 1), (1, 0))) == (3, found[0])


def test_a_merge_does_not_undo_a_write_to_a_column_that_its_query_lacks(db, monkeypatch):
    db.publish(db.table("raw.t", "id int; n text; amount int"))
    db.sql("insert into raw.t values (1, '5', 10)")
    work = db.run("raw.t", "select 1 as id, 11 as amount union all select 2, 20", "merge", ["id"])
    update = update_sql(db) + ", 10" * (db.type == "spark")
    if db.type in ("clickhouse", "spark"):  # which have no MERGE, and copy the table
        before_statement(monkeypatch, db, r"(?s)CREATE TABLE .*reconcile_is_new", lambda own: own.send(update))
        with refused("rows-changed"):
            db.load(work)
    else:
        before_statement(monkeypatch, db, OVERWRITE, lambda own: own.send(update))
    db.load(work)
    assert db.rows("raw.t") == [(1, "6", 11), (2, None, 20)]


def snapshot_of_two_changes(db):
    """Return a run that changes the key 1, closes the key 2, leaves NULL alone and adds 3. The time stays that of 1."""

    def run(*rows):
        times = "cast('2026-01-01' as date) as valid_from, cast(null as date) as valid_to"
        query = " union all ".join(f"select {id} as id, '{n}' as n, {times}" for id, n in rows)
        return db.run("raw.t", query, "snapshot", ["id"], snapshot=rule)

    own = db.names(["valid_from", "valid_to"])
    rule = SnapshotRule(*own, compared=(), own_columns=own, closes_deletes=True)
    db.publish(db.table("raw.t", "id int; n text; valid_from date; valid_to date"))
    db.sql("insert into raw.t values (1, '5', date '2025-01-01', date '2026-01-01')")
    db.load(run((1, "a"), (2, "b"), ("null", "n")))
    return run((1, "A"), (3, "c"), ("null", "n"))


def versions(db):
    return db.values("raw.t", "id, n, case when valid_to is null then 'current' else 'closed' end")


NEW_VERSIONS = [
    (1, "A", "current"),
    (1, "a", "closed"),
    (2, "b", "closed"),
    (3, "c", "current"),
    (None, "n", "current"),
]


def assert_that_a_snapshot_keeps_an_update_of_its_history(db, monkeypatch):
    work, update = snapshot_of_two_changes(db), db.translated("update raw.t set n = '6' where n = '5'")
    before_statement(monkeypatch, db, OVERWRITE, lambda own: own.send(update))
    db.load(work)
    assert versions(db) == [(1, "6", "closed"), *NEW_VERSIONS]


@pytest.mark.warehouses("snowflake", "bigquery", "trino")
def test_a_snapshot_does_not_undo_a_write_to_the_history_of_a_key_that_it_changes(db, monkeypatch):
    assert_that_a_snapshot_keeps_an_update_of_its_history(db, monkeypatch)


@pytest.mark.warehouses("snowflake", "bigquery", "trino")
def test_the_merge_of_a_snapshot_adds_nothing_when_a_recovery_sends_it_again(db, monkeypatch):
    work, sent = snapshot_of_two_changes(db), []
    with db.session() as engine, suppress(Killed):
        send = engine.database.send

        def dying_after_the_merge(sql):
            rows = die(None) if sent else send(sql)
            sent.extend(re.findall(OVERWRITE, sql))
            return rows

        engine.database.send = dying_after_the_merge
        engine.load(work, LoadOptions("monday"))
    before_statement(monkeypatch, db, OVERWRITE, sent.append)
    db.load(work, name="monday")
    assert (len(sent), versions(db)) == (2, [(1, "5", "closed"), *NEW_VERSIONS])


OVERWRITE = r"(?i)(MERGE INTO|EXCHANGE TABLES) .raw.\..t. |ALTER TABLE .raw.\..t. RENAME TO"
KEPT = KeptTable("t", "0" * 12, 2, 1).name


def overwrite_with_a_copy(db, shape="id int; n text"):
    """Return the switch that gives a table, in place, a copy of its row and one more."""
    db.publish(first := db.table("raw.t", "id int; n text"))
    db.sql("insert into raw.t values (1, '5')")
    second, table, staged = db.table("raw.t", shape, after=first), first.relation.table, staged_name("t", "0" * 12)
    with db.session() as engine:
        engine.build_area.stage_table(StagedTable(staged, table, second, with_rows=True, replaces_copied_rows=True))
        work = replace(db.run("raw.t", "select 2 as id, 'new' as n", "append"), target=staged)
        engine.load(work, LoadOptions(is_staged=True))
        return SwitchTable(second.relation, staged, second, table, engine.build_area.status(table), KEPT, in_place=True)


def assert_that_an_update_before_an_overwrite_is_not_lost(db, monkeypatch, shape, update):
    switch = overwrite_with_a_copy(db, shape)
    before_statement(monkeypatch, db, OVERWRITE, lambda own: own.send(update))
    with pytest.raises(WorkFailed, match=r"(?i)someone") as caught:
        db.publish(switch)
    if caught.value.code == "rows-displaced":
        assert [row[:2] for row in kept_rows(db, caught.value.message)] == [(1, "6")]
    else:
        is_altered = shape != "id int; n text"
        assert caught.value.code == ("half-published" if is_altered else "rows-changed")
        assert (db.values("raw.t", "id, n"), bool(db.private("kept"))) == ([(1, "6")], is_altered)


@pytest.mark.parametrize("shape", ["id int; n text", "id int; n text; more int"])
def test_an_update_before_a_table_is_overwritten_in_place_is_not_lost(db, monkeypatch, shape):
    update = update_sql(db) + ", NULL" * (db.type == "spark" and "more" in shape)
    assert_that_an_update_before_an_overwrite_is_not_lost(db, monkeypatch, shape, update)


def test_an_overwrite_in_place_that_is_killed_is_finished(db):
    for at in moments(db, 7):
        db.reset()
        switch = overwrite_with_a_copy(db, "id int; n text; more int")
        died = dies(db, at, lambda engine, switch=switch: engine.publish([switch], "switch", lambda: None))
        db.publish(switch, token="switch")
        assert (db.rows("raw.t"), db.told) == ([(1, "5", None), (2, "new", None)], []), at
        if not died:
            break
    assert at > 20


@pytest.mark.warehouses("snowflake", "bigquery", "trino")
def test_a_write_after_a_kill_before_an_overwrite_stays(db, monkeypatch):
    switch = overwrite_with_a_copy(db)
    with monkeypatch.context() as patch, suppress(Killed):
        before_statement(patch, db, OVERWRITE, die)
        db.publish(switch, token="switch")
    db.sql("insert into raw.t values (3, 'by hand')")
    with refused("rows-changed"):
        db.publish(switch, token="switch")
    assert (db.rows("raw.t"), db.private("kept")) == ([(1, "5"), (3, "by hand")], [])
    db.load(db.run("raw.t", "select 4 as id, 'run' as n", "append"))
    assert len(db.rows("raw.t")) == 3


@pytest.mark.warehouses("spark")
def test_a_write_to_a_partition_of_plain_files_during_a_merge_is_kept(db, monkeypatch):
    db.publish(db.table("raw.t", "id int; n text", layout=TableLayout(("`n`",))))
    db.sql("insert into raw.t values (1, '5')")
    write_before_the_switch(monkeypatch, db, "insert into raw.t values (3, '5')")
    with refused("rows-displaced") as caught:
        db.load(db.run("raw.t", "select 2 as id, '5' as n", "merge", ["id"]))
    assert kept_rows(db, caught.value.message) == [(1, "5"), (3, "5")]


APPEND = r"(?i)(INSERT INTO|ALTER TABLE) .raw.\..t. "


def append_is_killed(db, patch, *, after, stored=1):
    """Kill the append of the row 2, to a table that has one row, just before or just after its statement."""

    def last_act(own):
        if after:
            own.send(f"INSERT INTO {own.table(work.target)} VALUES (2)")
        raise Killed

    db.publish(db.table("raw.t", "id int"))
    db.sql(f"insert into raw.t values ({stored})")
    work = db.run("raw.t", "select 2 as id", "append")
    with patch.context() as killing, suppress(Killed):
        before_statement(killing, db, APPEND, last_act)
        db.load(work, name="monday")
    return work


@pytest.mark.parametrize("after", [False, True])
def test_a_killed_append_of_rows_that_the_table_has_already_loads_once(db, monkeypatch, after):
    work = append_is_killed(db, monkeypatch, after=after, stored=2)
    db.load(work, name="monday")
    assert db.rows("raw.t") == [(2,), (2,)]


@pytest.mark.parametrize("after", [False, True])
def test_a_write_to_another_day_does_not_keep_a_killed_append_from_loading_once(db, monkeypatch, after):
    def last_act(own):
        if after:
            own.send(db.translated(f"insert into raw.t {query}"))
        raise Killed

    def row(id, day):
        return f"select {id} as id, date '2026-01-0{day}' as ds, timestamp '2026-01-0{day} 10:00:00' as seen"

    db.publish(db.table("raw.t", "id int; ds date; seen timestamp"))
    query = f"{row(1, 2)} union all select 2, null, null union all select 3, null, null"
    work = db.run("raw.t", query, "append")
    with monkeypatch.context() as patch, suppress(Killed):
        before_statement(patch, db, APPEND, last_act)
        db.load(work, name="monday")
    db.sql(f"insert into raw.t {row(4, 1)} union all {row(5, 3)}")
    db.load(work, name="monday")
    assert db.values("raw.t", "id") == [(1,), (2,), (3,), (4,), (5,)]


@pytest.mark.warehouses("clickhouse", "snowflake", "bigquery")
@pytest.mark.parametrize("is_source_dropped", [False, True])
def test_an_update_of_the_rows_of_a_killed_append_does_not_make_it_load_twice(db, monkeypatch, is_source_dropped):
    def last_act(own):
        own.send(db.translated(f"insert into raw.t {query}"))
        raise Killed

    db.publish(db.table("raw.t", "id int; seen date"))
    work = db.run("raw.t", query := "select 1 as id, date '2026-01-01' as seen", "append")
    with monkeypatch.context() as patch, suppress(Killed):
        before_statement(patch, db, APPEND, last_act)
        db.load(work, name="monday")
    start = "alter table raw.t update" if db.type == "clickhouse" else "update raw.t set"
    db.native(f"{start} seen = cast('2026-02-02' as date) where id = 1")
    for name in db.private("reconcile_") if is_source_dropped else ():
        db.sql(f'drop {name.rpartition("_")[2]} "_reconcile"."{name}"')
    with refused("half-published", "someone else"):
        db.load(work, name="monday")
    assert db.values("raw.t", "id") == [(1,)]


@pytest.mark.warehouses("clickhouse", "snowflake", "bigquery")
def test_a_refused_append_gives_its_own_error_whatever_was_written_meanwhile(db, monkeypatch):
    db.publish(db.table("raw.t", "row_count int; rows_hash int; fresh int; stored int; asked int"))
    work = db.run("raw.t", "select 2 as row_count", "append", tests=["select 7 as n where 1 = 0"])
    write = db.translated("insert into raw.t (row_count) values (1)")
    with monkeypatch.context() as patch, refused("database-error"):
        before_statement(patch, db, APPEND, fail)
        before_statement(patch, db, r"(?s).*AS offending", lambda own: own.send(write))
        db.load(work, name="monday")
    db.load(work, name="monday")
    assert db.values("raw.t", "row_count") == [(1,), (2,)]


@pytest.mark.warehouses("clickhouse")
def test_a_killed_append_whose_rows_a_policy_may_hide_is_not_repeated_unasked(db, monkeypatch):
    def last_act(own):
        own.send("INSERT INTO raw.filtered VALUES (2, 2)")
        raise Killed

    db.publish(db.table("raw.filtered", "id int; n int"))
    work = db.run("raw.filtered", "select 2 as id, 2 as n", "append")
    with monkeypatch.context() as patch, suppress(Killed):
        before_statement(patch, db, 'ALTER TABLE "raw"."filtered"', last_act)
        db.load(work, name="monday")
    with refused("half-published", "does not show"):
        db.load(work, name="monday")


@pytest.mark.parametrize("stored", [1, 2])
def test_an_insert_of_as_many_rows_is_not_taken_for_a_killed_append(db, monkeypatch, stored):
    work = append_is_killed(db, monkeypatch, after=False, stored=stored)
    db.sql("insert into raw.t values (3)")
    with refused("half-published", "someone else") as caught:
        db.load(work, name="monday")
    db.native(re.search("send `(.*)`. Then", caught.value.message)[1])
    db.load(work, name="monday")
    assert (db.rows("raw.t"), db.private("give_up")) == ([(stored,), (2,), (3,)], [])


@pytest.mark.warehouses("clickhouse", "snowflake", "bigquery", "trino")
def test_a_delete_of_as_many_rows_does_not_make_a_killed_append_load_twice(db, monkeypatch):
    work = append_is_killed(db, monkeypatch, after=True)
    db.sql("delete from raw.t where id = 1")
    with refused("half-published", "someone else") as caught:
        db.load(work, name="monday")
    source = re.search(r"empty _reconcile\.(\w+), or", caught.value.message)[1]
    db.sql(f'delete from "_reconcile"."{source}" where true')
    db.load(work, name="monday")
    assert db.rows("raw.t") == [(2,)]
