"""`reconcile` as a process of its own, for tests that signal it or run beside it."""

import re
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.support.servers import wait_until


class Command:
    """`reconcile` in a process of its own."""

    def __init__(self, team, arguments, file):
        self._file = file
        with file.open("w") as output:
            command = [sys.executable, "-m", "reconciler", "-C", team.path, *map(str, arguments)]
            self.process = subprocess.Popen(command, stdout=output, stderr=output)

    @property
    def said(self):
        return self._file.read_text()

    def until(self, pattern):
        def found():
            is_over, match = self.process.poll() is not None, re.search(pattern, self.said)
            assert match or not is_over, self.said
            return match

        return wait_until(found, pattern)

    def stop(self):
        self.process.terminate()
        return self.process.wait(90)

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def spawn(tmp_path_factory):
    with ExitStack() as stack:

        def spawn(team, *arguments):
            command = Command(team, arguments, tmp_path_factory.mktemp("said") / "output")
            stack.callback(command.kill)
            return command

        yield spawn
