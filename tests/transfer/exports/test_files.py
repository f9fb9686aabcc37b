"""Exports to a store, through the command line."""

import csv
import json
import stat

import duckdb
import pytest

from reconciler.storage.formats import read_batches
from tests.support.exports import STORE, dataset, delivered, export, files_in, written
from tests.support.team import STARTING_FILES, table, task

ORDERS = {"table": "raw.orders", "base": "incremental", "load_column": "day"}
ROWS = "(1, '2026-03-01', 'a'), (2, '2026-03-02', 'b'), (3, '2026-03-02', '=1+1'), (4, null, 'd')"
HEADER = "id,day,note"
slow = pytest.mark.slow


@pytest.fixture
def feed(start):
    def feed(*entities, rows=ROWS, columns="id int, day date, note text", files=None, **keys):
        definitions = {"orders": table("orders", columns), "partner": dataset(*entities or [ORDERS])}
        team = start(files, store=STORE, feed=export(**keys), **definitions)
        team.sql(f"insert into raw.orders {rows if rows.startswith('select') else f'values {rows}'}")
        return team

    return feed


def test_the_latest_load_is_exported_by_default_and_no_cell_is_a_formula(feed):
    team = feed()
    assert team.json("run", "feed")["runs"][0]["rows"] == 2
    assert written(team) == {"orders/day=2026-03-02.csv": [HEADER, "2,2026-03-02,b", "3,2026-03-02,'=1+1"]}
    manifest = json.loads((team.path / "data/out/feed/manifest.json").read_text())
    assert (manifest["format"], manifest["export"], manifest["entities"][0]["rows"]) == (1, "default/feed", 2)

    team.sql("insert into raw.orders values (5, '2026-03-03', 'e')")
    team.run("run", "feed")
    assert list(written(team)) == ["orders/day=2026-03-03.csv"]


NULL = "day=__HIVE_DEFAULT_PARTITION__"
LAYOUTS = [
    ({"loads": "all"}, {"day=2026-03-01.csv": "1", "day=2026-03-02.csv": "23", f"{NULL}.csv": "4"}),
    ({"loads": "all", "merge": "merged"}, {"orders.csv": "1234"}),
    (
        {
            "loads": ["2026-03-01", "${day}"],
            "params": {"day": "2026-03-02"},
            "merge": "by_partition",
            "rows_per_file": 1,
        },
        {f"day=2026-03-0{day}/part-0000{part}.csv": id for day, part, id in ("101", "202", "213")},
    ),
    ({"loads": "all", "entities": {"orders": {"loads": "latest", "merge": "merged"}}}, {"orders.csv": "23"}),
]


@slow
@pytest.mark.parametrize(("keys", "ids"), LAYOUTS)
def test_loads_and_merge_decide_the_files(feed, keys, ids):
    team = feed(**keys)
    team.run("run", "feed")
    found = {name: "".join(line[0] for line in lines[1:]) for name, lines in written(team).items()}
    assert found == {f"orders/{name}": own for name, own in ids.items()}


@slow
def test_each_entity_may_have_its_own_format(feed):
    formats = {type: {"format": {"type": type}} for type in ("jsonl", "parquet", "orc", "avro")}
    formats["text"] = {"format": {"compression": "gzip", "escape_formulas": False}}
    team = feed(
        *({**ORDERS, "name": name} for name in formats), format={"type": "csv", "delimiter": ";"}, entities=formats
    )
    team.run("run", "feed")
    folder = team.path / "data/out/feed"
    assert [name.partition(".")[2] for name in delivered(folder)] == ["jsonl", "parquet", "orc", "avro", "csv.gz"]
    for entity in json.loads((folder / "manifest.json").read_text())["entities"]:
        rows = read_batches(folder / entity["files"][0]["path"], entity["format"]).read_all()
        assert rows["note"].to_pylist() == ["b", "=1+1"]
    assert entity["format"]["delimiter"] == ";"


@slow
def test_an_empty_table_gives_its_header_and_a_missing_load_leaves_the_previous_export(feed):
    team = feed(loads=["${day}"], params={"day": "2026-03-01"}, entities={"orders": {"merge": "merged"}})
    team.run("run", "feed")
    before = written(team)
    assert "has no load '2025-01-01'" in team.run("run", "feed", "--param", "day=2025-01-01", status=1).text
    team.run("run", "feed", "--param", "day=2026-03-01' or ''='", status=1)
    assert written(team) == before

    team.publish(feed=export(allow_empty=True))
    team.sql("delete from raw.orders")
    team.run("run", "feed")
    assert written(team) == {"orders/orders.csv": [HEADER]}


@slow
def test_a_sample_is_repeatable_and_follows_the_base_and_the_nearest_probability(feed):
    entities = [ORDERS, {**ORDERS, "name": "snapshot", "base": "snapshot", "sample_probability": 0.5}]
    config = {"reconcile.yaml": STARTING_FILES["reconcile.yaml"] + "sample_probability: 0.1\n"}
    rows = "select i, date '2026-03-01' + (i % 2)::int, 'x' from range(10000) t(i)"
    team = feed(*entities, rows=rows, files=config, loads="sample")

    def sampled():
        team.run("run", "feed")
        return {name: set(lines[1:]) for name, lines in written(team).items()}

    first = sampled()
    sizes = {name: len(lines) for name, lines in first.items()}
    expected = {"orders/day=2026-03-01.csv": 500, "orders/day=2026-03-02.csv": 500, "snapshot/day=2026-03-02.csv": 2500}
    assert sizes == pytest.approx(expected, rel=0.15)
    assert [entity["rows"] for entity in team.json("export", "preview", "feed")["entities"]] == [
        sum(size for name, size in sizes.items() if name.startswith(entity)) for entity in ("orders", "snapshot")
    ]
    team.sql("create or replace table raw.orders as from raw.orders order by random()")
    assert sampled() == first


@slow
def test_no_load_value_leaves_its_folder_or_meets_another(feed, tmp_path):
    values = [
        "../../../up",
        "/etc",
        "a\\b",
        "..",
        "",
        "A",
        "a",
        "x" * 400,
        "x" * 401,
        "__HIVE_DEFAULT_PARTITION__",
        "'",
    ]
    rows = ", ".join(f"({n}, '{value.replace(chr(39), chr(39) * 2)}')" for n, value in enumerate(values))
    entities = [{**ORDERS, "name": name} for name in ("files", "folders")]
    own = {"folders": {"merge": "by_partition"}}
    team = feed(*entities, rows=f"{rows}, (99, null)", columns="id int, day text", loads="all", entities=own)
    team.run("run", "feed")
    files = written(team)
    assert len({name.lower() for name in files}) == 2 * (len(values) + 1)
    assert {(name.split("/")[0], name.count("/")) for name in files} == {("files", 1), ("folders", 2)}
    assert all(len(lines) == 2 for lines in files.values())
    assert {next(csv.reader(lines[1:]))[1] for lines in files.values()} == set(values)
    assert all(name.startswith("repo/data/out/feed/") for name in files_in(tmp_path) if name.endswith(".csv"))


@slow
def test_no_parameter_or_link_leads_out_of_the_base(feed, tmp_path):
    team = feed(path="${to}", params={"to": "feed"})
    outside, base = tmp_path / "outside", team.path / "data/out"
    outside.mkdir()
    (base / "linked").mkdir(parents=True)
    (base / "away").symlink_to(outside)
    for path in ("../escaped", "a/../../escaped", str(outside), "", ".", "a\\..\\..\\b", "away", "away/deeper"):
        said = team.run("run", "feed", "--param", f"to={path}", status=1).text
        assert "base" in said, path
    team.run("run", "feed")
    for file in (base / "feed/orders").iterdir():
        file.unlink()
    (base / "feed/orders").rmdir()
    (base / "feed/orders").symlink_to(outside)
    assert "symbolic link" in team.run("run", "feed", status=1).text
    assert not files_in(outside)
    assert not (team.path / "data/escaped").exists()


@slow
@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("theirs.csv", "x", "someone else's"),
        ("manifest.json", '{"name": "an app"}', "is not an export's"),
        ("manifest.json", '{"format": 2, "export": "x", "entities": []}', "newer version"),
    ],
)
def test_a_folder_that_is_not_its_own_is_left_alone(feed, name, content, cause):
    team = feed()
    team.write({f"data/out/feed/{name}": content})
    assert cause in team.run("run", "feed", status=1).text
    assert files_in(team.path / "data/out") == [f"feed/{name}"]


@slow
def test_properties_reach_the_store_and_only_declared_columns_leave(feed):
    team = feed(properties={"permission": "640"}, format={"type": "parquet"})
    team.sql("alter table raw.orders add column by_hand text")
    team.run("run", "feed")
    file = team.path / "data/out/feed/orders/day=2026-03-02.parquet"
    assert stat.S_IMODE(file.stat().st_mode) == 0o640
    assert duckdb.read_parquet(str(file)).columns == ["id", "day", "note"]


def test_a_preview_shows_what_a_run_would_write_and_writes_nothing(feed):
    team = feed(loads="all", path="feeds/${day}", params={"day": "${yyyymmdd}"}, schedule="0 15 10 ? * MON-FRI")
    shown = team.json("export", "preview", "feed", "--at", "2026-03-07T12:00", "--rows", "1")
    assert shown["location"] == f"file://{team.path}/data/out/feeds/20260306"
    assert shown["schedule"]["next"][0] == "2026-03-09T10:15:00+00:00"
    (entity,) = shown["entities"]
    assert (entity["level"], entity["rows"], entity["sample"]) == ("managed", 4, [["1", "2026-03-01", "a"]])
    assert [(each["load"], each["rows"]) for each in entity["partitions"]] == [
        ("2026-03-01", 1),
        ("2026-03-02", 2),
        (None, 1),
    ]
    assert "orders: 4 rows" in team.run("export", "preview", "feed").out
    assert "not an Export" in team.run("export", "preview", "orders", status=2).err
    assert not (team.path / "data/out").exists()


def test_browsing_a_faulty_connection_names_its_fault(start):
    team = start()
    team.write(store="{kind: Connection, name: out, type: local, dev: {bsae: data/out}}")
    said = team.run("export", "browse", "out", "--env", "dev", status=2).text
    assert "defs/store.yaml:1" in said and "base" in said


@slow
@pytest.mark.parametrize("format", ["csv", "parquet"])
@pytest.mark.parametrize("columns", [[], [{"name": "note", "mask": "digest"}]], ids=["plain", "masked"])
def test_a_view_that_needs_much_memory_is_exported(start, format, columns):
    sql = "select len(list(range)) as n, 'a' as note from range(40000000)"
    large = task("large", sql, mode="view", columns=columns)
    team = start(None, store=STORE, large=large, partner=dataset("marts.large"), feed=export(format={"type": format}))
    team.run("run", "feed")
    [name] = delivered(team.path / "data/out/feed")
    assert duckdb.sql(f"select n from '{team.path}/data/out/feed/{name}'").fetchall() == [(40_000_000,)]
