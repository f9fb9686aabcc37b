"""Random walks through a team's life. `RECONCILE_TESTS_WHOLE=1` takes many more, and `-s` shows what each did."""

import pytest

from tests.flows.stateful.walk import METHODS, Walk
from tests.flows.stateful.world import World
from tests.support.seeds import seeds

SEEDS = seeds(1, 12)
STEPS = 30


@pytest.mark.slow
@pytest.mark.parametrize("style", [*METHODS, "mixed"])
@pytest.mark.parametrize("seed", SEEDS)
def test_only_what_is_approved_goes_live_and_there_is_a_way_back(tmp_path, monkeypatch, style, seed):
    def set_clock(moment):
        monkeypatch.setenv("GIT_AUTHOR_DATE", moment)
        monkeypatch.setenv("GIT_COMMITTER_DATE", moment)

    world = World(tmp_path / "repo", set_clock)
    walk = Walk(world, style, seed)
    try:
        for _ in range(STEPS):
            walk.step()
        walk.tidy_up()
    except BaseException:
        print(*world.log, sep="\n")
        raise
    print(dict(world.counts))
