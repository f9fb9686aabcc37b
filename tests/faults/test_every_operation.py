"""Fail the Nth operation of an apply, for every N. One plain apply then finishes the release."""

import pytest

from tests.faults import injection
from tests.faults.injection import LOST, LOST_FOR_GOOD, ONCE, PERSISTS, Fault, FaultAtCommit, injected
from tests.faults.world import ENGINES, on

pytestmark = pytest.mark.slow

each_mode = pytest.mark.parametrize("mode", [ONCE, PERSISTS, LOST])


@pytest.fixture
def sweep(world, cases):
    def apply_with_fault(layer, mode, at, total):
        """Builds that overlap open more sessions, so an apply may end before its Nth operation of `total`.

        The fault is then aimed again, at the same distance from the end.
        """
        for _ in range(3):
            world.rewind()
            with injected(layer, Fault(mode, at)) as fault:
                said = world.apply()
            if fault.fired:
                break
            at, total = at - (total - len(fault.operations)), len(fault.operations)
        assert fault.fired
        return said

    def run(layer, mode, few, recover=world.converge, only=lambda text: True):
        world.rewind()
        with injected(layer, Fault()) as clean:
            world.apply(status=0)
        # A read whose reply is lost is a read that failed.
        places = [
            at
            for at, (text, writes) in enumerate(clean.operations)
            if (writes or mode in (ONCE, PERSISTS)) and only(text)
        ]
        failures = []
        for at in cases(places, few):
            try:
                said = apply_with_fault(layer, mode, at, len(clean.operations))
                if said.status == 0:
                    world.assert_released()
                recover()
            except Exception as error:
                failures.append(f"operation {at}, {clean.operations[at][0][:70]!r}: {error!r:.600}")
        if failures:
            pytest.fail("\n".join(failures), pytrace=False)

    return run


@each_mode
@on(*ENGINES)
def test_database(world, sweep, mode):
    with world.without_remote():
        sweep(injection.database, mode, 2)


@on("mariadb")
def test_a_new_table_whose_status_cannot_be_read_is_not_published_empty(world):
    with world.without_remote():
        with injected(injection.database, Fault()) as clean:
            world.apply(status=0)
        first = next(at for at, (text, _) in enumerate(clean.operations) if "table_name = 'new'" in text)
        world.rewind()
        with injected(injection.database, Fault(ONCE, first)):
            world.apply(status=1)
        assert "marts.new" not in world.db.relations()
        world.converge()


@each_mode
@on(*ENGINES, "solo")
def test_git(sweep, mode):
    sweep(injection.git, mode, 1)


@pytest.mark.parametrize("mode", [ONCE, PERSISTS])
def test_reading_git_objects(world, sweep, mode):
    with world.without_remote():
        sweep(injection.objects, mode, 2)


@each_mode
@on(*ENGINES)
def test_forge(sweep, mode):
    sweep(injection.forge, mode, 1)


@on(*ENGINES)
def test_remote_vanishes(world, sweep):
    with injected(injection.remote(world.remote), Fault(PERSISTS, 0)):
        assert "cannot fetch from origin" in world.apply(status=2).err
    sweep(injection.remote(world.remote), PERSISTS, 1)


@on(*ENGINES)
def test_a_commit_in_doubt_is_overtaken_by_a_newer_release(world, sweep):
    """The newer version's renames start from the live one, so apply must learn which that is."""

    def overtake():
        world.merge_sequel()
        with injected(injection.database, Fault(PERSISTS, 0)):
            assert world.apply().status in (1, 2)
        world.converge(overtaken=True)

    sweep(injection.database, LOST_FOR_GOOD, 1, overtake, only=lambda text: text == "COMMIT")


def test_a_rebaseline_is_the_way_past_a_database_that_is_gone_for_good(world):
    with injected(injection.database, FaultAtCommit(LOST_FOR_GOOD, after='DROP table "raw"."orders"')):
        assert "the next apply finds out" in world.apply(status=1).out
        world.merge_sequel()
        assert "a newer release changes default/orders" in world.apply(status=2).err
        prod = world.bot.git("rev-parse", "origin/prod")
        said = world.bot.json("apply", "--rebaseline", prod, "--reason", "It is gone", status=1)
    assert said.by_id("results", "release")["default/orders"] == f"rebaseline-{prod[:10]}"
