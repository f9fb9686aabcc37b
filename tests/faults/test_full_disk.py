"""A real disk, which holds the repositories and DuckDB's file, fills up during an apply."""

import os
import shutil
import subprocess
from contextlib import contextmanager, suppress
from functools import partial

import pytest

from reconciler.model.operations import WorkFailed
from tests.faults.injection import GIT_WRITES, Fault, Tripwire, everything, injected
from tests.faults.world import on
from tests.support.work import table

pytestmark = pytest.mark.slow


@contextmanager
def small_disk(folder):
    """Gives the file with which to `fill` it."""
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", folder]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True, check=False).returncode:
        pytest.skip("mounting a small tmpfs needs Linux and root")
    try:
        yield folder / "ballast"
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(ballast, but=0):
    with ballast.open("wb", buffering=0) as file:
        with suppress(OSError):
            while file.write(bytes(1 << 20)):
                pass
        assert os.statvfs(ballast).f_bavail == 0
        file.truncate(file.tell() - but)


@on("duckdb", "solo")
def test_the_disk_fills_up_before_any_write(world, cases):
    with injected(everything, Fault()) as clean:
        world.apply(status=0)
    places = [at for at, (text, _) in enumerate(clean.operations) if text.startswith((*GIT_WRITES, "COMMIT"))]
    with small_disk(world.now) as ballast:
        for at in cases(places, 1):
            world.rewind()
            with injected(everything, Tripwire(at, partial(fill, ballast))):
                said = world.apply()
            ballast.unlink()
            if said.status == 0:
                world.assert_released()
            world.converge()


@pytest.mark.parametrize("room", [4096, 8192, 12288])
def test_a_database_file_that_there_was_no_room_to_create_is_created_later(duck, room):
    with small_disk(duck.root) as ballast:
        fill(ballast, but=room)
        with pytest.raises(WorkFailed, match="No space left"):
            duck.publish(table("raw.a", "n int"))
        ballast.unlink()
        duck.publish(table("raw.a", "n int"))
        assert duck.relations() == {"raw.a": "table"}
