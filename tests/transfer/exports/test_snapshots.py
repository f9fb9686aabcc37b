"""A delivery is one snapshot of its database, whatever is written there meanwhile."""

import pytest

from reconciler.engines.duckdb.file import open_file
from reconciler.transfer.exports.entity_reader import EntityReader
from tests.support.exports import STORE, dataset, export, team_on, written
from tests.support.team import table


@pytest.mark.slow
def test_every_load_of_every_entity_shows_the_same_moment(db, monkeypatch):
    tables = {name: table(name, "day int, version int") for name in ("a", "b")}
    partner = dataset(*({"table": f"raw.{name}", "load_column": "day"} for name in tables))
    team = team_on(db, out=STORE, partner=partner, feed=export(loads="all", merge="merged_per_partition"), **tables)
    db.sql(*(f"insert into raw.{name} values (1, 0), (2, 0)" for name in tables))
    write = EntityReader.write

    def write_then_update(*arguments):
        rows = write(*arguments)
        db.sql(*(f"update raw.{name} set version = version + 1" for name in tables))
        return rows

    monkeypatch.setattr(EntityReader, "write", write_then_update)
    if db.type == "duckdb":  # a second session in this process must have the same settings
        monkeypatch.setattr(db, "connect", lambda: open_file(db.path, pytest.fail))
    team.run("run", "feed")
    assert [lines[1].split(",")[1] for lines in written(team).values()] == ["0"] * 4
    assert db.sql("select max(version) from raw.b") == [(4,)]
