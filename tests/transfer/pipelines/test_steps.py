"""Each step and output mode, on each engine, and what a source is asked for."""

import pyarrow.parquet as pq
import pytest

from reconciler.engines.duckdb.bulk_transfer import DuckDBTransfer
from reconciler.model.operations import DataTest, WorkFailed
from reconciler.model.tables import TableName
from reconciler.model.transfers import (
    Derive,
    Filter,
    Join,
    ReadFiles,
    ReadQuery,
    ReadTables,
    Select,
    Union,
    WriteFile,
    WriteTable,
)
from tests.support.copies import copy_rows

OUT = TableName("dst", "t")


def read(table, connection="db"):
    return ReadQuery(connection, f"select * from src.{table}", table)


def with_shop(db):
    db.sql(
        "create schema src",
        "create table src.orders_1 (id int, customer int, name varchar(9))",
        "create table src.orders_2 (name varchar(9), customer int, id int)",
        "create table src.customers (customer int, name varchar(9))",
        "insert into src.orders_1 values (1, 1, 'a'), (2, 9, 'b')",
        "insert into src.orders_2 values ('a', 1, 1), ('c', 2, 3)",
        "insert into src.customers values (1, 'Ana'), (2, 'Ben')",
    )
    return db


def test_all_steps_run_in_one_source_and_feed_several_outputs(db, tmp_path):
    steps = {
        "all": ReadTables("db", "src", "orders_?"),
        "one": read("orders_1"),
        "orders": Union(("all", "one"), distinct=True),
        "customers": read("customers"),
        "both": Join(("orders", "customers"), "left", ("customer",)),
        "late": Filter(("both",), "id > 1"),
        "more": Derive(("late",), {"id": "id * 10", "was": "id"}),
        "last": Select(("more",), ("id", "was", "customers_name")),
    }
    outputs = (WriteTable("last", "db", OUT), WriteFile("all", "files", "all.parquet"))

    assert copy_rows(tmp_path, {"db": with_shop(db)}, steps, *outputs, create=True).rows == 6

    assert db.rows("dst.t") == [(20, 2, None), (30, 3, "Ben")]
    assert sorted(pq.read_table(tmp_path / "all.parquet")["id"].to_pylist()) == [1, 1, 2, 3]


def test_a_server_is_joined_with_a_file_and_another_database(server, duck, tmp_path):
    (tmp_path / "extra.csv").write_text("NAME;ID;Customer\nz;7;2\n")
    steps = {
        "stored": read("orders_1"),
        "filed": ReadFiles("files", "extra.csv"),
        "o": Union(("stored", "filed")),
        "c": read("customers", "duck"),
        "both": Join(("o", "c"), "inner", on="o.customer = c.customer"),
        "last": Select(("both",), ("id", "c_name")),
    }
    ends = {"db": with_shop(server), "duck": with_shop(duck)}
    server.sql("create schema dst", "create table dst.t (id int, c_name text)")

    copy_rows(tmp_path, ends, steps, WriteTable("last", "db", OUT))

    assert server.rows("dst.t") == [(1, "Ana"), (7, "Ben")]


def test_only_the_rows_and_columns_that_are_used_leave_a_source(duck, tmp_path, monkeypatch):
    left, real = [], DuckDBTransfer.read

    def recording(port, query, columns):
        for batch in real(port, query, columns):
            left.append(batch.to_pydict())
            yield batch

    monkeypatch.setattr(DuckDBTransfer, "read", recording)
    (tmp_path / "wanted.csv").write_text("id\n2\n")
    steps = {"o": read("orders_1"), "late": Filter(("o",), "name = 'b'"), "wanted": ReadFiles("files", "wanted.csv")}
    steps |= {"both": Join(("late", "wanted"), using=("id",)), "last": Select(("both",), ("id",))}

    assert copy_rows(tmp_path, {"db": with_shop(duck)}, steps, WriteFile("last", "files", "out.csv")).rows == 1
    assert left == [{"id": [2]}]


@pytest.mark.parametrize(
    ("mode", "key", "kept"),
    [
        ("table", (), []),
        ("append", (), [(1, 1, "old"), (5, 1, "old"), (6, 6, "old")]),
        ("merge", ("id",), [(5, 1, "old"), (6, 6, "old")]),
        ("partition", ("customer",), [(6, 6, "old")]),
    ],
)
def test_each_mode_keeps_its_rows_and_a_failed_test_keeps_them_all(db, tmp_path, mode, key, kept):
    with_shop(db).sql("create schema dst", "create table dst.t (id int, customer int, name varchar(9))")
    db.sql("insert into dst.t values (1, 1, 'old'), (5, 1, 'old'), (6, 6, 'old')")
    before, steps = db.rows("dst.t"), {"in": read("orders_1")}
    failing = (DataTest("no b", "select * from dst.t where name = 'b'"),)

    with pytest.raises(WorkFailed, match="no b"):
        copy_rows(tmp_path, {"db": db}, steps, WriteTable("in", "db", OUT, mode, key, failing))
    assert db.rows("dst.t") == before

    copy_rows(tmp_path, {"db": db}, steps, WriteTable("in", "db", OUT, mode, key))
    assert db.rows("dst.t") == sorted([(1, 1, "a"), (2, 9, "b"), *kept])


def test_tables_that_differ_or_are_absent_are_named(duck, tmp_path):
    for pattern, words in (("*", "do not both have the column id"), ("none_*", "No table in db matches src.none_")):
        with pytest.raises(WorkFailed, match=words):
            steps = {"in": ReadTables("db", "src", pattern)}
            copy_rows(
                tmp_path,
                {"db": duck if duck.path.exists() else with_shop(duck)},
                steps,
                WriteFile("in", "files", "a.csv"),
            )


def test_a_guessed_type_changes_no_value_of_a_later_file_or_a_text_column(duck, tmp_path):
    files = {"a": "zip,code,n\n", "b": "zip,code,n\n12345,1.5,1\n", "c": "zip,code,n\n00750,1.25,2.5\n"}
    for name, text in files.items():
        (tmp_path / f"{name}.csv").write_text(text)
    duck.sql("create schema dst", "create table dst.t (zip text, code text, n double)")

    def through_a_filter(path, output):
        steps = {"in": ReadFiles("files", path), "some": Filter(("in",), "n > 0")}
        return copy_rows(tmp_path, {"db": duck}, steps, output).rows

    assert through_a_filter("a.csv", WriteTable("some", "db", OUT)) == 0
    through_a_filter("?.csv", WriteTable("some", "db", OUT))
    assert duck.rows("dst.t") == [("00750", "1.25", 2.5), ("12345", "1.5", 1)]
    through_a_filter("?.csv", WriteFile("some", "files", "out.parquet"))
    assert pq.read_table(tmp_path / "out.parquet")["zip"].to_pylist() == ["12345", "00750"]


def test_a_row_that_only_its_column_refuses_keeps_its_file_and_line(server, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.csv").write_text("Short Name,n\nok,1\n")
    (tmp_path / "in/b.csv").write_text("Short Name,n\n\nok,x\nlonger,1\n")
    server.sql("create schema dst", "create table dst.t (short_name varchar(2), n int)")

    with pytest.raises(WorkFailed, match=r"^in/b.csv:4: the value in column short_name is too long"):
        steps = {"in": ReadFiles("files", "in/*.csv")}
        copy_rows(tmp_path, {"db": server}, steps, WriteTable("in", "db", OUT), max_errors=1)
    assert server.rows("dst.t") == []
