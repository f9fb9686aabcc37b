"""A Parquet export beside DuckDB's own COPY: `python -m benchmarks.exporting`. See docs/concepts/performance.md."""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from statistics import median

import duckdb

from benchmarks.measuring import Cost, Failed, once, run, say

_COLUMNS = """
    i AS id, (hash(i) % 100000)::int AS customer_id, date '2024-01-01' + (i // 7000)::int AS day,
    timestamp '2024-01-01' + to_seconds(i * 12) AS placed_at, ((hash(i, 1) % 100000) / 100)::decimal(10, 2) AS amount,
    (hash(i, 2) % 1000) / 7 AS weight, ['open', 'paid', 'sent'][1 + (hash(i, 3) % 3)::int] AS status,
    'user' || hash(i) % 100000 || '@example.com' AS email, md5(i::text) AS note
"""
_DEFINITIONS = """
{kind: Connection, name: warehouse, type: duckdb, prod: {path: data/prod.duckdb}}
---
{kind: Connection, name: out, type: local, prod: {base: data/out}}
---
{kind: Table, name: orders, table: main.orders, external: true}
"""
_MASKED = """---
{kind: SqlTask, name: NAME, mode: view, target: main.NAME, sql: "select * from main.orders",
 columns: [{name: NAME, mask: digest}]}
"""
_DIGESTED = ("email", "note")  # the first has 100,000 values, and the second a value for each row
_EXPORT = """---
{kind: Dataset, name: NAME_rows, entities: [{name: orders, table: main.NAME}]}
---
{kind: Export, name: NAME_feed, dataset: NAME_rows, target: out, format: {type: parquet}, schedule: manual}
"""
_COPY = """
import sys, duckdb
database = duckdb.connect("data/prod.duckdb").execute("SET enable_progress_bar = false")
print(database.execute(f"COPY {sys.argv[1]} TO 'data/{sys.argv[2]}.parquet'").fetchone()[0])
"""
# What any program must add to a COPY to deliver as an Export does: a checksum of the file, and a wait for the disk.
_DELIVER = """
import hashlib, os
with open(f"data/{sys.argv[2]}.parquet", "rb+") as file:
    hashlib.file_digest(file, "sha256")
    os.fsync(file)
"""
_HMAC = "left(sha256(encode(repeat('o', 64)) || unhex(sha256(encode(repeat('i', 64)) || encode({})))), 32)"
_RECONCILE = (sys.executable, "-m", "reconciler")
_GOALS = {"orders": 1.2, **dict.fromkeys(_DIGESTED, 1.5)}  # times the wall time of COPY


def _prepare(folder: Path, rows: int) -> None:
    (folder / "data").mkdir()
    with duckdb.connect(folder / "data/prod.duckdb") as database:
        database.execute(f"CREATE TABLE orders AS SELECT {_COLUMNS} FROM range({rows}) AS t(i)")
    exports = _EXPORT.replace("NAME", "orders") + "".join((_MASKED + _EXPORT).replace("NAME", n) for n in _DIGESTED)
    (folder / "definitions").mkdir()
    (folder / "definitions/all.yaml").write_text(_DEFINITIONS + exports)
    (folder / "reconcile.yaml").write_text("{version: 1, paths: [definitions], connection: warehouse}\n")
    (folder / ".gitignore").write_text("data/\n")
    run(["git", "init", "-b", "prod"], folder)
    run(["git", "config", "user.email", "bench@example.com"], folder)
    run(["git", "config", "user.name", "bench"], folder)
    run(["git", "add", "."], folder)
    run(["git", "commit", "-m", "Start"], folder)
    run([*_RECONCILE, "apply", "--bootstrap", run(["git", "rev-parse", "HEAD"], folder).decode().strip()], folder)


def _measure(folder: Path, rows: int, table: str, rounds: int) -> list[Cost]:
    """Return the costs of COPY, of an export by hand and of reconcile's. Each in turn replaces its own earlier file."""

    def check(said: str) -> None:
        found = json.loads(said)
        if (found if isinstance(found, int) else found["runs"][0]["rows"]) != rows:
            raise Failed(f"not all {rows:,} rows were written: {said}")

    def copied(digest: str) -> str:
        return f"(SELECT * REPLACE ({digest.format(table)} AS {table}) FROM orders)" if table in _DIGESTED else table

    commands = [
        [sys.executable, "-c", _COPY, copied("sha256({})"), table],
        [sys.executable, "-c", _COPY + _DELIVER, copied(_HMAC), f"{table}_by_hand"],
        [*_RECONCILE, "run", f"{table}_feed", "--format", "json"],
    ]
    _, *turns = ([once(command, folder, check) for command in commands] for _ in range(1 + rounds))
    return [Cost(*map(median, zip(*side, strict=True))) for side in zip(*turns, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print("| rows | what | wall, s | CPU, s | peak, MB | wall / COPY | CPU / COPY | goal |\n" + "|---" * 8 + "|")
    for rows in (options.rows // 10, options.rows):
        say(f"Measuring {rows:,} rows")
        with tempfile.TemporaryDirectory() as folder:
            _prepare(Path(folder), rows)
            for table, goal in _GOALS.items():
                costs = _measure(Path(folder), rows, table, options.rounds)
                column, copy = f", digest of {table}" if table in _DIGESTED else "", costs[0]
                sides = (("COPY", ""), ("export by hand", ""), ("export", goal))
                for (name, wanted), (wall, cpu, memory) in zip(sides, costs, strict=True):
                    figures = f"{wall:.2f} | {cpu:.2f} | {memory:.0f} | {wall / copy.wall:.2f} | {cpu / copy.cpu:.2f}"
                    print(f"| {rows:,} | {name}{column} | {figures} | {wanted} |", flush=True)


if __name__ == "__main__":
    try:
        main()
    except Failed as failure:
        sys.exit(str(failure))
