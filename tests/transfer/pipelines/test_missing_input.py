"""An input that lacks its rows or a column fails the run, and does not empty what was there."""

import pytest

from tests.support.copies import FILES, pipeline
from tests.support.exports import STORE, dataset, export, written
from tests.support.team import table

pytestmark = pytest.mark.slow

COLUMNS = "[{name: id, type: int}, {name: note, type: text}, {name: state, type: text, default: \"'new'\"}]"


def loading(output, **keys):
    return pipeline("load", {"input": {"connection": "files", "path": "in.csv"}}, {"output": output}, **keys)


def load(team, content, status=0):
    team.write({"data/files/in.csv": content})
    return team.json("run", "load", status=status)["runs"][0]["message"]


@pytest.mark.parametrize("output", [{"table": "raw.orders"}, {"connection": "files", "path": "out.csv"}])
def test_no_rows_replace_some_only_with_allow_empty(start, output):
    team = start(store=FILES, orders=table("orders", "id int"), load=loading(output))

    def rows():
        if "table" in output:
            return len(team.sql("from raw.orders"))
        return len((team.path / "data/files/out.csv").read_text().splitlines()) - 1

    for content in ("id\n", "id\n", "id\n1\n"):  # nothing may replace nothing
        load(team, content)
    assert ("allow_empty: true" in load(team, "id\n", status=1), rows()) == (True, 1)
    team.publish(load=loading(output, allow_empty=True))
    load(team, "id\n")
    assert rows() == 0


def test_an_export_keeps_its_delivery_when_its_table_is_emptied(start):
    team = start(store=STORE, orders=table("orders", "note text"), partner=dataset("raw.orders"), feed=export())
    team.sql("insert into raw.orders values ('=1+1')")
    assert "1 value that a spreadsheet would run" in team.run("run", "feed").text
    before = written(team)
    team.sql("delete from raw.orders")
    assert ("allow_empty: true" in team.run("run", "feed", status=1).text, written(team)) == (True, before)
    team.publish(feed=export(allow_empty=True))
    team.run("run", "feed")
    assert list(written(team).values()) == [["note"]]


@pytest.mark.parametrize("steps", [[], [{"filter": "id > 0"}]])
def test_a_file_may_have_one_more_column_and_may_lack_only_one_with_a_default(start, steps):
    ends = {"input": {"connection": "files", "path": "in.csv"}}, {"output": {"table": "raw.orders"}}
    team = start(store=FILES, orders=table("orders", COLUMNS), load=pipeline("load", ends[0], *steps, ends[1]))
    assert "column more is left out" in load(team, "id,more,note,state\n1,x,a,old\n")
    assert team.sql("from raw.orders") == [(1, "a", "old")]
    load(team, "id,note\n2,b\n")
    assert "lacks the column note" in load(team, "id,state\n3,old\n", status=1)
    assert "lacks the column state of raw.orders, and has 'stat'" in load(team, "id,note,stat\n3,c,old\n", status=1)
    assert team.sql("from raw.orders") == [(2, "b", "new")]


def test_a_column_with_the_default_null_may_be_left_out_of_a_data_file(start):
    columns = '[{name: id, type: int}, {name: note, type: text, default: "null"}]'
    team = start({"defs/notes.csv": "id\n1\n"}, notes=table("notes", columns, data_file="notes.csv"))
    assert team.sql("from raw.notes") == [(1, None)]
