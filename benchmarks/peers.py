"""The same warehouse and the same change, for dbt and SQLMesh."""

import re
import shutil
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from benchmarks.environments import Tool
from benchmarks.measuring import Cost, expect, median, once, run
from benchmarks.warehouse import Warehouse

_MODEL_NAME = re.compile(r"\bm\d{6}\b")
_DBT_PROJECT = """\
name: warehouse
version: "1.0"
profile: warehouse
flags: {send_anonymous_usage_stats: false}
models: {warehouse: {+materialized: table}}
"""
_DBT_PROFILES = "warehouse: {target: prod, outputs: {prod: {type: duckdb, path: prod.duckdb, schema: marts}}}\n"
_SQLMESH_CONFIG = """\
gateways: {local: {connection: {type: duckdb, database: prod.duckdb}}}
default_gateway: local
model_defaults: {dialect: duckdb, start: 2024-01-01}
disable_anonymized_analytics: true
"""


def write_dbt_project(warehouse: Warehouse, folder: Path) -> None:
    _write_models(warehouse, folder, range(warehouse.size), 0, partial(_dbt_model, warehouse))
    write_dbt_settings(folder)


def write_sqlmesh_settings(folder: Path) -> None:
    (folder / "config.yaml").write_text(_SQLMESH_CONFIG)


def write_dbt_settings(folder: Path) -> None:
    (folder / "dbt_project.yml").write_text(_DBT_PROJECT)
    (folder / "profiles.yml").write_text(_DBT_PROFILES)


def _dbt_model(warehouse: Warehouse, model: int, revision: int) -> str:
    return warehouse.sql(model, revision, lambda name: f"{{{{ ref('{name}') }}}}")


def dbt(tool: Tool, warehouse: Warehouse, folder: Path, *flags: str) -> dict[str, Cost]:
    """Warm, it has whatever it cached while it parsed prod. Cold, it has only prod's manifest."""
    write_dbt_project(warehouse, folder)
    common = ["--quiet", "--profiles-dir", ".", *flags]
    run([tool.bin / "dbt", "parse", *common], folder)
    (folder / "target").rename(folder / "prod")
    _write_models(warehouse, folder, warehouse.changed, 1, partial(_dbt_model, warehouse))

    def check(output: str) -> None:
        expect(f"dbt {tool.version}", set(_MODEL_NAME.findall(output)), warehouse.reached_names())

    def listing(*, warm: bool) -> Cost:
        shutil.rmtree(folder / "target", ignore_errors=True)
        if warm:
            shutil.copytree(folder / "prod", folder / "target")
        return once([tool.bin / "dbt", "ls", "-s", "state:modified+", "--state", "prod", *common], folder, check)

    return {"warm": median(lambda: listing(warm=True)), "cold": median(lambda: listing(warm=False))}


def sqlmesh(tool: Tool, warehouse: Warehouse, folder: Path) -> dict[str, Cost]:
    """It plans against its applied prod, with its cache warm, and is told not to apply."""

    def text(model: int, revision: int) -> str:
        return f"MODEL (name marts.{warehouse.name(model)}, kind FULL);\n\n{warehouse.sql(model, revision)}"

    _write_models(warehouse, folder, range(warehouse.size), 0, text)
    write_sqlmesh_settings(folder)
    plan = [tool.bin / "sqlmesh", "plan", "--skip-backfill", "--skip-tests", "--skip-linter"]
    run([*plan, "--auto-apply", "--no-prompts"], folder)
    _write_models(warehouse, folder, warehouse.changed, 1, text)

    def check(output: str) -> None:
        expect("SQLMesh", set(_MODEL_NAME.findall(output)), warehouse.reached_names())

    return {"warm": once([*plan, "--no-diff", "-vv"], folder, check, stdin=b"n\n")}


def _write_models(
    warehouse: Warehouse, folder: Path, models: Iterable[int], revision: int, text: Callable[[int, int], str]
) -> None:
    for model in models:
        file = folder / "models" / f"{warehouse.path(model)}.sql"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text(model, revision))
