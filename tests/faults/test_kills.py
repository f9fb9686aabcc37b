"""Real processes that are killed, race, or are paused."""

import math
import os
import random
import signal
import threading
import time
from contextlib import ExitStack
from itertools import pairwise

import pytest

from reconciler.git.commits import write_commit
from reconciler.git.repository import Git
from reconciler.ledger import lease, ledger
from reconciler.publishing import claims
from tests.faults import injection
from tests.faults.injection import Fault, Tripwire, everything, injected
from tests.faults.processes import applying
from tests.faults.world import ENGINES, VERSIONS, on

pytestmark = pytest.mark.slow


def eagerly(patch):
    """As in a long release: the lease is given up for the builds, and renewed at each step."""
    patch.setattr(claims, "_LONG_SECONDS", 0)
    patch.setattr(lease, "_TRUSTED_FOR", 0)
    patch.setattr(lease, "_RENEWALS_PER_TERM", math.inf)
    patch.setattr(lease.Lease, "keep_until", lambda *_: None)


def timed_operations(world, is_eager):
    """When each operation of an undisturbed apply starts, and when the last has ended."""
    moments = []

    class Clock(Fault):
        def meet(self, text, writes, perform, fail):
            moments.append(time.monotonic())
            return perform()

    with pytest.MonkeyPatch.context() as patch, injected(everything, Clock()):
        if is_eager:
            eagerly(patch)
        world.rewind()
        world.apply(status=0)
    return [*moments, time.monotonic()]


@pytest.mark.parametrize(
    ("world", "kills"), [("duckdb", 50), ("postgres", 50), ("mariadb", 60), ("solo", 40)], indirect=["world"]
)
def test_sigkill_at_a_random_instant(world, kills, cases, monkeypatch):
    """The instant is a random delay into a random operation, so that it is inside the apply on any machine."""
    monkeypatch.setattr("reconciler.git.refs._ABANDONED_AFTER", 1)
    timings = [timed_operations(world, is_eager) for is_eager in (False, True)]
    for seed in cases(range(kills), 2):
        chance = random.Random(seed)
        is_eager, with_gits, is_overtaken = (chance.random() < 0.5 for _ in range(3))
        moments = timings[is_eager]
        while not killed(world, chance, moments, is_eager, with_gits):
            pass  # it was over first
        if is_overtaken and world.remote:
            world.merge_sequel()
        world.converge(is_overtaken)


def killed(world, chance, moments, is_eager, with_gits):
    lengths = [end - start for start, end in pairwise(moments)]
    # Half by time, which favours git's slow steps, and half by number, which favours the database's many.
    [at] = chance.choices(range(len(lengths)), lengths if chance.random() < 0.5 else None)
    delay = chance.uniform(0, lengths[at])

    def prepare():
        patch = pytest.MonkeyPatch()
        if is_eager:
            eagerly(patch)
        kill = (os.killpg if with_gits else os.kill), (os.getpid(), signal.SIGKILL)
        everything(patch, Tripwire(at, threading.Timer(delay, *kill).start))

    world.rewind()
    with applying(world.bot, prepare) as victim:
        victim.process.join()
    assert victim.process.exitcode in (0, -signal.SIGKILL)
    return victim.process.exitcode != 0


@on(*ENGINES)
def test_eight_applies_race_from_separate_clones(world, cases):
    for _ in cases(range(3), 1):
        world.rewind()
        clones = [world.clone(f"racer-{number}") for number in range(8)]
        with ExitStack() as stack:
            racers = [stack.enter_context(applying(clone)) for clone in clones]
            reports = [racer.report() for racer in racers]
        assert [status for status, _ in reports] == [0] * 8, reports
        results = [each for _, report in reports for each in report["results"] if each["change"] != "refreshed"]
        assert sorted((each["id"], each["version"]) for each in results) == VERSIONS
        world.assert_released()


@on(*ENGINES)
def test_a_holder_is_paused_past_its_lease(world, cases):
    """Its successor publishes a newer release meanwhile, or waits for the database that it has locked."""
    with injected(everything, Fault()) as clean:
        world.apply(status=0)
    pushes = [at for at, (text, _) in enumerate(clean.operations) if text.startswith("push")]
    held = range(pushes[0] + 1, pushes[-1] + 1)
    for at in cases(sorted({*pushes[1:], *random.Random(0).sample(held, 7)}), 1):
        world.rewind()
        successor = world.clone("successor")

        def pause(at=at):
            def stop():
                os.kill(os.getpid(), signal.SIGSTOP)
                lease._TRUSTED_FOR = 0  # which has passed by now, as its lease has

            lease.TERM = 0.5
            lease.Lease.keep_until = lambda *_: None  # renewals would move the Nth operation
            everything(pytest.MonkeyPatch(), Tripwire(at, stop))

        with applying(world.bot, pause) as holder:
            holder.await_stop()
            world.merge_sequel()

            def wake_it_when_locked_out():
                def tell(message):
                    if "Waiting for the apply" not in message:
                        holder.signal(signal.SIGCONT)

                pytest.MonkeyPatch().setattr("reconciler.cli.common.tell", tell)

            with applying(successor, wake_it_when_locked_out) as taking_over:
                status, report = taking_over.report()
                assert status == 0, report
            holder.signal(signal.SIGCONT)
            status, report = holder.report()
        # It stops, unless all that it had left to do was to let go.
        assert status == 0 or "another apply" in report["error"]["message"], report
        world.assert_released(overtaken=True)


def test_a_second_apply_waits_visibly_and_replaces_a_killed_holder_at_once(world):
    def stop_at_the_first_statement():
        injection.database(pytest.MonkeyPatch(), Tripwire(0, lambda: os.kill(os.getpid(), signal.SIGSTOP)))

    told = []
    with applying(world.bot, stop_at_the_first_statement) as holder:
        holder.await_stop()

        def tell(message):
            told.append(message)
            holder.signal(signal.SIGKILL)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("reconciler.cli.common.tell", tell)
            world.apply(status=0)  # with an hour of the lease left
    assert told[0].startswith("Waiting for the apply on")
    world.assert_released()


def test_the_last_push_of_a_dead_holder_arrives_late(world):
    with injected(injection.git, Fault()) as clean:
        world.apply(status=0)
    at = next(at for at, (text, _) in enumerate(clean.operations) if text.startswith("push") and "ledger" in text)
    world.rewind()

    def arrive():
        remote = Git(world.remote)
        late = write_commit(remote, [remote.run("rev-parse", ledger.REF)], {}, "Late")
        remote.run("update-ref", ledger.REF, late)

    with injected(injection.git, Tripwire(at, arrive)):
        world.converge()
