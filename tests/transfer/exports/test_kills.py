"""An export that is killed with SIGKILL, before each of its changes to the store in turn."""

import itertools
import signal
import subprocess
import sys

import pytest

from tests.support.exports import STORE, dataset, delivered, export, written
from tests.support.team import table

KILLED_AT_STEP = """
import itertools, os, signal, sys
from reconciler.cli import main
from reconciler.storage.local import _Local

steps, last = itertools.count(1), int(sys.argv[1])

def dying(method):
    def step(self, *arguments):
        if next(steps) == last:
            os.kill(os.getpid(), signal.SIGKILL)
        return method(self, *arguments)
    return step

for name in ("move", "remove_file"):
    setattr(_Local, name, dying(getattr(_Local, name)))
main(["run", "feed"])
"""


@pytest.mark.slow
def test_a_killed_export_leaves_the_previous_one_or_the_new_one_whole(start, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # a killed process leaves its scratch files
    partner = dataset({"table": "raw.orders", "load_column": "amount"})
    team = start(store=STORE, orders=table("orders"), partner=partner, feed=export(loads="all"))
    old, new = ["1,1,old", "2,2,old"], ["2,2,new", "3,3,new"]
    found = []

    def fill(lines):
        rows = ", ".join("({}, {}, '{}')".format(*line.split(",")) for line in lines)
        team.sql(f"delete from raw.orders; insert into raw.orders values {rows}")

    for step in itertools.count(1):
        fill(old)
        team.run("run", "feed")
        assert [lines[1] for lines in written(team).values()] == old  # and it has cleared up after the kill
        fill(new)
        status = subprocess.run([sys.executable, "-c", KILLED_AT_STEP, str(step)], cwd=team.path).returncode
        found.append([content.decode().split()[1] for content in delivered(team.path / "data/out/feed").values()])
        if status != -signal.SIGKILL:
            break
    assert status == 0
    assert found == [old] * 3 + [new] * (len(found) - 3)
    assert len(found) > 5
