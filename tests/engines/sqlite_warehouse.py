"""A test database on the engine in `outside_package/`."""

import sqlite3
import tomllib
from datetime import date
from decimal import Decimal
from pathlib import Path

from tests.support.databases import Warehouse

PACKAGE = Path(__file__).parent / "outside_package"

sqlite3.register_converter("date", lambda text: date.fromisoformat(text.decode()))
sqlite3.register_converter("decimal", lambda text: Decimal(text.decode()))


def install(folder, monkeypatch):
    """Do for this process what pip would: put the package on the path, with the entry points that it declares."""
    project = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]
    info = folder / "reconcile_sqlite-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    [(group, entries)] = project["entry-points"].items()
    (info / "entry_points.txt").write_text(f"[{group}]\n" + "".join(f"{k} = {v}\n" for k, v in entries.items()))
    monkeypatch.syspath_prepend(folder)
    monkeypatch.syspath_prepend(PACKAGE)


class SqliteWarehouse(Warehouse):
    """SQL by hand goes to the driver with the engine's names for schemas, and no other change."""

    type = "sqlite"

    def __init__(self, root):
        super().__init__(root)
        self.path = root / "data/warehouse.sqlite"
        self.path.parent.mkdir()
        self.settings = {"path": str(self.path)}

    def connect(self):
        return sqlite3.connect(self.path, detect_types=sqlite3.PARSE_DECLTYPES, isolation_level=None)

    def sql(self, *statements):
        from reconcile_sqlite.emulation import with_flat_names

        return super().sql(*(with_flat_names(each) for each in statements if not each.startswith("create schema")))

    def columns(self, table):
        return [name for (name,) in self.sql(f"select name from pragma_table_info('{table}')")]

    def relations(self):
        return dict(
            self.sql("select name, type from sqlite_master where type <> 'index' and name not glob '_reconcile*'")
        )

    def private(self, prefix):
        return [name for (name,) in self.sql(f"select name from sqlite_master where name glob '_reconcile.{prefix}*'")]

    def indexes(self, table):
        return [name for (name,) in self.sql(f"select name from pragma_index_list('{table}') where origin = 'c'")]
