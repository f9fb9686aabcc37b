"""What is large, and within the limits, gets a whole answer. `benchmarks/growth.py` measures what it costs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.growth_cases import CASES, root
from reconciler.model.graphs import memoized_closure, reachable
from tests.flows.limits.capped import capped, needs_caps
from tests.support.team import table, task

DEPTH = 1500  # past Python's stack


@pytest.mark.slow
@needs_caps
def test_a_column_that_goes_is_missed_all_down_a_deep_chain(start):
    above = ["raw.root", *(f"marts.t{n}" for n in range(DEPTH - 1))]
    tasks = (task(f"t{n}", f"select * from {source} where amount > 0") for n, source in enumerate(above))
    team = start(bootstrap=False, root=table("root"), chain="---\n".join(tasks))
    assert f"marts.t{DEPTH - 1}.amount" in capped(team, "lineage", "raw.root.amount", status=0).out
    team.commit(root=table("root", "id int, note text"))
    assert capped(team, "plan", status=1).out.count("which goes away with the change to default/root") == DEPTH


@pytest.mark.slow
@needs_caps
@pytest.mark.parametrize("name", ["columns", "unions", "joins", "ctes"])
def test_ten_times_the_usual_query_is_traced_to_its_source(start, name):
    team = start(root("1") | CASES[name].files(10 * CASES[name].usual), bootstrap=False)
    lineage = capped(team, "lineage", "raw.root.amount", "--format", "json", status=0)
    assert not lineage["incomplete"]
    assert any(edge["via"].endswith("/last") for edge in lineage["edges"])


@given(st.lists(st.lists(st.integers(0, 7), max_size=3), min_size=8, max_size=8), st.permutations(range(8)))
def test_gathering_visits_each_node_once_and_gives_what_a_walk_does(edges, starts):
    visited = []

    def visit(node):
        visited.append(node)
        return [-node], edges[node]

    gathered = memoized_closure(visit)
    for start in starts:
        assert gathered(start) == {-node for node in reachable([start], edges.__getitem__)}
    assert sorted(visited) == list(range(8))
