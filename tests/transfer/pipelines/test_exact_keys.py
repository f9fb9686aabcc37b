"""Keys that differ only in case, accents or an emoji are different keys, on every engine."""

import pytest

from tests.support.copies import pipeline
from tests.support.team import document

pytestmark = pytest.mark.slow
INBOX = document("Connection", "inbox", type="local", prod={"base": "data/in"})
COLUMNS = [{"name": "k", "type": "text"}, {"name": "n", "type": "int"}]


@pytest.mark.parametrize("mode", [{"mode": "merge", "key": ["k"]}, {"mode": "partition", "partition_by": ["k"]}])
def test_a_pipelines_own_target_keeps_keys_that_a_collation_would_take_for_one(db, start_on, mode):
    source = {"input": {"connection": "inbox", "path": "${file}.csv", "columns": COLUMNS}}
    load = pipeline("load", source, {"output": {"table": "raw.keyed", **mode}}, params={"file": "first"})
    team = start_on(db, inbox=INBOX, load=load)
    team.write(
        {"data/in/first.csv": "k,n\naB3x,1\nJosé,1\n🍎,1\n", "data/in/next.csv": "k,n\nAb3X,2\nJose,2\n🍌,2\n🍎,3\n"}
    )
    team.run("run", "load")
    team.run("run", "load", "--param", "file=next")
    assert dict(db.rows("raw.keyed")) == {"aB3x": 1, "José": 1, "Ab3X": 2, "Jose": 2, "🍌": 2, "🍎": 3}
