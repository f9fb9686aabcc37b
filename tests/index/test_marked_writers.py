"""A reader of a table gets the marks of all its writers, however many bring the same ones."""

import random

import pytest

from reconciler.index.analysis import Graph
from reconciler.model.mask_propagation import all_marks, marked_columns
from tests.support.copies import pipeline
from tests.support.exports import CUSTOMERS, customers
from tests.support.planning import objects_of
from tests.support.seeds import seeds
from tests.support.team import table, task

COLUMNS = "abc"
RULES = {"email": "digest", "salary": "numeric"}  # as `CUSTOMERS` has them


def writer(name, sources):
    values = ", ".join(f"{source} as {column}" for column, source in zip(COLUMNS, sources, strict=True))
    return task(name, f"select {values} from raw.customers", target="raw.notes", mode="append")


@pytest.mark.parametrize("seed", seeds(3, 10))
def test_a_reader_has_just_the_marks_that_some_writer_brings_after_each_edit(seed):
    chance = random.Random(seed)
    shapes = [[chance.choice(["city", "city", *RULES]) for _ in COLUMNS] for _ in range(4)]
    notes, reader = table("notes", "a text, b text, c text"), task("copy", "select a, b, c from raw.notes")
    graph, writers = Graph.of(objects_of({"customers": CUSTOMERS, "notes": notes, "copy": reader}).values()), {}
    for _ in range(12):
        edited = {f"w{n}": chance.choice(shapes) for n in chance.sample(range(7), chance.randint(1, 7))}
        objects = objects_of({name: writer(name, sources) for name, sources in edited.items()})
        graph = graph.with_edits({f"default/{name}": objects[f"default/{name}"] for name in edited})
        writers |= edited

        marked = marked_columns(graph.facts("default/copy").provides["table:warehouse/marts.copy"])
        pairs = (pair for sources in writers.values() for pair in zip(COLUMNS, sources, strict=True))
        expected = {(column, RULES[source]) for column, source in pairs if source in RULES}
        assert {(column, mark.rule) for column, marks in marked.items() for mark in marks} == expected


def test_a_mark_does_not_outlive_its_mask_by_going_round_a_pattern():
    steps = {"input": {"tables": "raw.c*"}}, {"select": ["email"]}, {"output": {"table": "marts.all"}}
    archive = task("archive", "insert into raw.cold (email) select email from marts.all", mode="script")
    definitions = {"customers": CUSTOMERS, "all": pipeline("all", *steps), "archive": archive}
    masked = Graph.of(objects_of(definitions).values())
    assert all_marks(masked.facts("default/archive").provides["table:warehouse/raw.cold"])

    cleared = objects_of(definitions | {"customers": customers(email=None, salary=None)})
    edited = masked.with_edits({"default/customers": cleared["default/customers"]})
    assert all_marks(edited.facts("default/all").provides["table:warehouse/marts.all"]) == ()
