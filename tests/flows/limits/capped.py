"""Runs the command in a process that the system ends if it takes far more than it should."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.support.team import Said

CPU_SECONDS = 60
MEMORY_BYTES = 2 << 30
_CAPPED = f"""
import resource, runpy
resource.setrlimit(resource.RLIMIT_CPU, ({CPU_SECONDS}, {CPU_SECONDS}))
resource.setrlimit(resource.RLIMIT_DATA, ({MEMORY_BYTES}, {MEMORY_BYTES}))
runpy.run_module("reconciler", run_name="__main__")
"""

needs_caps = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")


def capped(team, *arguments, status):
    command = [sys.executable, "-c", _CAPPED, "-C", team.path, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr[-2000:]
    assert done.returncode == status, (done.stdout + done.stderr)[:2000]
    return Said(SimpleNamespace(exit_code=done.returncode, stdout=done.stdout, stderr=done.stderr))
