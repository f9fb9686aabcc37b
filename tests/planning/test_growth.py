"""The short cuts that keep large plans linear give what the long ways give, and the work grows as the size does."""

import random
import re
import sys
from datetime import UTC, datetime

import pytest

from benchmarks.growth_cases import CASES, root
from reconciler.definitions import read_file
from reconciler.index.analysis import Graph
from reconciler.model import limits
from reconciler.model.facts import Column, Provision
from reconciler.model.plans import Edit
from reconciler.model.text_search import line_of_mention
from reconciler.planning.decision import ReleaseRequest, decide
from reconciler.planning.planner import describe
from reconciler.planning.policy import Policy
from tests.support.team import STARTING_FILES


def test_a_name_is_found_on_the_line_where_a_regular_expression_finds_it():
    chance = random.Random(1)
    for _ in range(3000):
        text, name = ("".join(chance.choices("aAbéÉ_1 .\n", k=chance.randint(1, most))) for most in (30, 3))
        found = re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text, re.IGNORECASE)
        assert line_of_mention(text, name) == (found and text.count("\n", 0, found.start())), (text, name)


def test_the_columns_of_a_name_are_those_that_a_search_finds():
    chance = random.Random(1)
    for _ in range(200):
        columns = tuple(Column(chance.choice("aAbBcé"), str(n)) for n in range(chance.randint(0, 40)))
        for name in "aBÉx":
            found = Provision(columns=columns).columns_named(name)
            assert list(found) == [column for column in columns if column.name.lower() == name.lower()]


def steps_to_plan(case, size):
    """Counts the lines of Python that it takes to analyse a repo, and to plan its release."""

    def objects_in(files):
        return {obj.id: obj for path in files for obj in read_file(path, lambda at: files[at].encode()).objects}

    def count(*_):
        nonlocal steps
        steps += 1
        return count

    start = {path: text for path, text in STARTING_FILES.items() if path.endswith(".yaml")}
    before, steps = objects_in(start | root("1") | case.files(size)), 0
    edited = case.edited(size) if case.edited else {}
    edits = {id: Edit(before[id], obj) for id, obj in objects_in(edited).items()}
    tracer = sys.gettrace()
    sys.settrace(lambda frame, *_: count if re.search("/(index|planning|model)/", frame.f_code.co_filename) else None)
    try:
        base = Graph.of(before.values())
        plan = describe(
            decide(base, ReleaseRequest(edits, edits)), Policy(base.object), datetime(2026, 1, 1, tzinfo=UTC)
        )
    finally:
        sys.settrace(tracer)
    assert len(plan.changes) == len(edits)
    return steps


@pytest.mark.slow
@pytest.mark.parametrize("name", ["appends", "writers", "masked-writers", "untraced-writers", "masks"])
def test_each_further_unit_of_size_costs_the_same(name, monkeypatch):
    monkeypatch.setattr(limits, "PLAN_AFFECTED", 0)  # up to it, each link of a chain lists all those below
    small, middle, large = (steps_to_plan(CASES[name], size) for size in (20, 40, 60))
    assert large - middle < 1.02 * (middle - small)
