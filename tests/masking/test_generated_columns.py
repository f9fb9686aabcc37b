"""The database fills a generated column from the others of its table, whichever task writes those."""

import pytest

from reconciler.index.analysis import Graph
from reconciler.model.mask_propagation import marks_on
from tests.support.planning import objects_of
from tests.support.team import table, task

PEOPLE = table("people", "[{name: id, type: int}, {name: email, type: text, mask: digest}]")
CREATE = "create table if not exists marts.work (p text, q text generated always as (lower(p)))"
ALTER = "alter table marts.work add column q text generated always as (lower(p)) stored"
FILL = "insert into marts.work (p) select {} from raw.people"


def script(name, sql):
    return task(name, sql, mode="script")


def writers(column):
    """Return the ways to define `q` in one object and to fill `p` in another. Ids decide which counts as the first."""
    fill, query = FILL.format(column), f"select {column} as p from raw.people"
    declared = table("work", "p text, q text", table="marts.work", external=True)
    return {
        "definer first": {"a": script("a", CREATE), "b": script("b", fill)},
        "filler first": {"a": script("a", fill), "b": script("b", CREATE)},
        "added later": {"a": script("a", f"create table marts.work as {query}"), "b": script("b", ALTER)},
        "declared": {"work": declared, "a": script("a", CREATE), "b": task("b", query, target="marts.work")},
        "in a hook": {"a": task("a", "select 1 as n", before=[CREATE]), "b": script("b", fill)},
    }


def marks_of_reader(graph):
    return {mark.origin for mark in marks_on(graph.facts("default/out").owned_table(), "q")}


def objects(way, column):
    return objects_of({"people": PEOPLE, "out": task("out", "select q from marts.work"), **writers(column)[way]})


@pytest.mark.parametrize("way", writers("email"))
def test_it_has_the_marks_of_what_another_task_writes_and_loses_them_with_it(way):
    clear, masked = objects(way, "id"), objects(way, "email")
    edited = {id: obj for id, obj in masked.items() if obj.digest != clear[id].digest}

    marked = Graph.of(clear.values()).with_edits(edited)

    assert marks_of_reader(marked) == marks_of_reader(Graph.of(masked.values())) == {"raw.people.email"}
    assert marks_of_reader(marked.with_edits({id: clear[id] for id in edited})) == set()
