"""Sampled exports from MariaDB, and from Oracle's MySQL, which has no MD5()."""

import pytest

from tests.support.exports import STORE, dataset, export, team_on, written
from tests.support.team import document


@pytest.mark.slow
@pytest.mark.parametrize("db", ["mysql", "oracle_mysql"], indirect=True)
def test_a_sample_has_its_share_of_the_rows_and_is_repeatable(db):
    numbers = document("Table", "numbers", table="raw.numbers", columns=[{"name": "n", "type": "int"}])
    partner = dataset({"table": "raw.numbers", "sample_probability": 0.25})
    team = team_on(db, out=STORE, numbers=numbers, partner=partner, feed=export(loads="sample"))
    db.sql(f"insert into raw.numbers values {', '.join(f'({n})' for n in range(2000))}")

    def sampled():
        team.run("run", "feed")
        [(_header, *rows)] = written(team).values()
        return set(rows)

    first = sampled()
    assert len(first) == pytest.approx(500, rel=0.15)
    assert sampled() == first
