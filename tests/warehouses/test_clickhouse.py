"""What is particular to ClickHouse."""

import pytest
from msgspec.structs import replace

from reconciler.model.operations import Hooks, LoadRows, WorkFailed
from reconciler.model.tables import ColumnSpec, TableLayout
from reconciler.sql.rewriting import name_outputs
from tests.support.servers import free_port
from tests.support.team import task
from tests.support.work import refused

pytestmark = pytest.mark.warehouses("clickhouse")


def stored(db, table, field):
    schema, name = table.split(".")
    return db.native(f"SELECT {field} FROM system.tables WHERE database = '{schema}' AND name = '{name}'")[0][0]


def test_physical_keys_are_given_and_changed_with_the_rows_kept(db, start_on):
    def events(**physical):
        return db.declared("events", "id int, day date, version int", physical=physical)

    team = start_on(db, events=events(partition_by=["toYYYYMM(day)"], order_by=["id"]))
    db.sql("insert into raw.events values (1, date '2026-01-02', 1), (2, date '2026-02-03', 1)")
    assert stored(db, "raw.events", "(partition_key, sorting_key)") == ("toYYYYMM(day)", "id")

    team.publish(
        events=events(order_by=["day", "id"], engine="ReplacingMergeTree", properties={"index_granularity": 64})
    )

    assert stored(db, "raw.events", "(engine, partition_key, sorting_key)") == ("ReplacingMergeTree", "", "day, id")
    assert "index_granularity = 64" in stored(db, "raw.events", "engine_full")
    assert (db.values("raw.events", "id"), team.json("drift")["drift"]) == ([(1,), (2,)], [])


def test_one_partition_is_replaced_within_the_very_same_table(db):
    db.publish(db.table("marts.t", "ds int; n int", layout=TableLayout(('"ds"',))))
    db.sql("insert into marts.t values (1, 1), (2, 2)")
    before = stored(db, "marts.t", "uuid")
    db.load(db.run("marts.t", "select 2 as ds, 5 as n", "partition", ["ds"]))
    db.load(db.run("marts.t", "select 2 as ds, 6 as n", "append"))
    assert (db.rows("marts.t"), stored(db, "marts.t", "uuid")) == ([(1, 1), (2, 5), (2, 6)], before)


def test_a_retype_keeps_what_was_made_by_hand_and_never_breaks_the_table(db):
    db.native(
        "CREATE DATABASE raw",
        "CREATE TABLE raw.t (id Int32, note Nullable(String), n Nullable(Int32) CODEC(ZSTD(3)), "
        "INDEX mine n TYPE minmax GRANULARITY 1) ENGINE = MergeTree PARTITION BY id % 2 ORDER BY id",
        "INSERT INTO raw.t VALUES (1, 'abc', 1), (2, '7', 2), (3, NULL, 3)",
    )
    first = db.table("raw.t", "id int!; note text; n int")
    db.publish(first)
    db.publish(db.table("raw.t", "id int!; note int; n int", after=first, may_lose=["note"]))
    assert db.values("raw.t", "id, note") == [(1, None), (2, 7), (3, None)]
    assert all(part in stored(db, "raw.t", "create_table_query") for part in ("ZSTD(3)", "INDEX mine", "id % 2"))


@pytest.mark.parametrize("value", ["toInt64(3000000000)", "toUInt32(3000000000)", "toFloat64(1e30)"])
def test_a_number_that_a_cast_would_wrap_is_refused(db, value):
    db.publish(db.table("marts.t", "n int"))
    with refused("value-changed"):
        db.load(db.run("marts.t", f"select {value} as n"))


def test_a_table_of_another_engine_is_never_written(db):
    db.native(
        "CREATE DATABASE raw", "CREATE TABLE raw.t (n Nullable(Int32)) ENGINE = Log", "INSERT INTO raw.t VALUES (1)"
    )
    with refused("unsupported-change", "engine Log"):
        db.load(db.run("raw.t", "select 2 as n"))
    assert db.rows("raw.t") == [(1,)]


def test_a_column_of_a_join_has_the_name_that_the_plan_gave_it(db, start_on):
    joined = "select b.id from raw.a as a join raw.a as b on a.id = b.id join raw.a as c on c.id = a.id"
    start_on(db, a=db.declared("a", "id int"), joined=task("joined", joined))
    assert db.columns("marts.joined") == ["id"]
    with_a_bare_name = f"{joined} where id > 1"
    assert name_outputs(with_a_bare_name, "clickhouse") == with_a_bare_name


def test_a_server_that_is_down_is_reported_without_the_password(db):
    (db.root / "password").write_text("hunter2-secret")
    db.settings = {"host": "127.0.0.1", "port": free_port(), "secure": False, "password": {"file": "password"}}
    with refused("connection", "Cannot connect to ClickHouse") as caught:
        db.relations()
    assert "hunter2" not in caught.value.message


def test_a_misspelt_setting_is_refused(db):
    db.settings = db.settings | {"databse": "raw"}
    with refused("connection", "no setting `databse`"):
        db.relations()


def test_a_hook_reads_the_new_rows_and_one_about_the_table_reaches_the_live_one(db):
    db.publish(db.table("marts.t", "n int"), db.table("marts.audit", "n int"))
    hooks = Hooks(
        after=("insert into marts.audit select max(n) from marts.t", "alter table marts.t modify comment 'x'")
    )
    db.load(db.run("marts.t", "select 7 as n", "append"), hooks=hooks)
    assert (db.rows("marts.audit"), stored(db, "marts.t", "comment")) == ([(7,)], "x")


def test_a_date_that_would_be_changed_in_silence_is_refused(db):
    work = replace(db.table("ref.t", "day date", accumulates=False), columns=(ColumnSpec("day", "Date"),))
    with refused("bad-data-file", "1970-01-01 to 2149-06-06"):
        db.publish(work, LoadRows(work.relation.table, "t.csv", b"day\n1969-12-31\n"))


def test_a_database_that_is_not_atomic_is_refused_before_any_change(db, start_on):
    team = start_on(db)
    team.commit(a=task("a", "select 1 as n"), b=task("b", "select 1 as n", target="b"))
    team.release()
    applied = team.json("apply", status=1)
    assert applied.statuses == {"default/a": "published", "default/b": "failed"}
    assert "engine Atomic" in applied.by_id("results", "message")["default/b"]


def test_a_change_that_stops_halfway_is_finished_once_the_cause_is_gone(db):
    batch = db.table("raw.a", "n int"), db.table("raw.b", "n int")
    with db.session() as engine:
        send = engine.database.send

        def refusing(statement):
            return send("SELECT throwIf(1, 'no room')" if statement.startswith('CREATE TABLE "raw"."b"') else statement)

        engine.database.send = refusing
        with refused("half-published", "no room", "CREATE TABLE"):
            engine.publish(batch, "release", lambda: None)
    with db.session() as engine:
        assert engine.has_published("release")
    assert (db.relations(), db.private()) == (["raw.a", "raw.b"], [])


def test_a_table_whose_rows_a_policy_hides_is_never_copied(db):
    db.publish(first := db.table("raw.filtered", "id int; n int"))
    db.sql("insert into raw.filtered values (1, 1), (2, 2)")
    before = stored(db, "raw.filtered", "uuid")
    with refused("hidden-values", "sees_through_policies"):
        db.publish(db.table("raw.filtered", "id int; n bigint", after=first))
    assert (db.rows("raw.filtered"), stored(db, "raw.filtered", "(uuid, total_rows)")) == ([(1, 1)], (before, 2))


def test_the_version_of_a_replacing_engine_takes_no_null(db, start_on):
    physical = {"engine": "ReplacingMergeTree(version)", "order_by": "id"}
    team = start_on(db, t=task("t", "select 1 as id, 1 as version", physical=physical))
    team.publish(t=task("t", "select 1 as id, 2 as version, 3 as n", physical=physical))
    assert (db.rows("marts.t"), team.json("drift")["drift"]) == ([(1, 2, 3)], [])
    with refused("database-error", "NULL"):
        db.load(db.run("marts.t", "select 1 as id, nullif(2, 2) as version, 3 as n"))


@pytest.mark.parametrize(
    ("asked", "answer", "words"),
    [
        ("SELECT 1 FROM system.settings", "SELECT 1", "is ClickHouse Cloud"),
        ("SELECT name, engine FROM system.databases", "SELECT 'raw', 'Replicated'", "engine Replicated"),
    ],
)
def test_a_cluster_is_refused_before_anything_is_created(db, asked, answer, words):
    """No cluster runs here, so one answer of the server is replaced by a cluster's."""
    with db.session() as engine:
        send = engine.database.send
        engine.database.send = lambda statement: send(answer if statement.startswith(asked) else statement)
        with pytest.raises(WorkFailed, match=f"{words}.* only to one server"):
            engine.publish([db.table("raw.t", "n int")], "release", lambda: None)
    assert db.relations() == []


def test_a_masked_value_is_hidden_under_the_names_that_the_server_makes_up(db, start_on):
    planted, mask = "zq7hidden@secret.example", [{"name": "email", "mask": "digest"}]
    team = start_on(
        db,
        people=task("people", f"select 1 as id, '{planted}' as email", columns=mask),
        desks=task("desks", "select 1 as id, 'desk' as email"),
        joined=task("joined", "select * from marts.desks d join marts.people p using (id)"),
        paired=task("paired", "select pair.1 as x from (select (email, id) as pair from marts.people)"),
    )
    for name in ("marts.joined", "marts.paired"):
        assert planted in str(db.rows(name))
        assert "zq7hidden" not in team.run("query", f"select * from {name}").text
