"""One `git cat-file` that stays open, since starting git takes as long as reading a hundred objects."""

import subprocess
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Literal

Process = subprocess.Popen[bytes]
Question = Literal["info", "contents"]


class BatchReader:
    def __init__(self, start: Callable[..., Process]) -> None:
        self._start = start
        self._process: Process | None = None
        self._turn = threading.RLock()

    def ask(self, question: Question, names: Sequence[str]) -> list[bytes | None]:
        """Return each named object's id or contents, or None if it is missing. The list ends early if git dies."""
        request = "".join(f"{question} {name}\n" for name in names) + "flush\n"
        answers: list[bytes | None] = []
        with self._turn:
            process = self._process or self._open()
            assert process.stdin and process.stdout
            try:
                with suppress(BrokenPipeError):
                    # Git says nothing before `flush`, so however long the request, neither pipe can block the other.
                    process.stdin.write(request.encode(errors="surrogateescape"))
                    process.stdin.flush()
                while len(answers) < len(names) and (header := process.stdout.readline().split()):
                    if not header[-1].isdigit():
                        answers.append(None)
                    elif question == "info":
                        answers.append(header[0])
                    else:
                        content = process.stdout.read(int(header[-1]))
                        if not process.stdout.read(1):
                            break
                        answers.append(content)
            finally:
                if len(answers) < len(names):
                    self.close()
        return answers

    def close(self) -> None:
        with self._turn:
            if self._process:
                self._process = None
                self._stop()

    def _open(self) -> Process:
        self._process = self._start(["cat-file", "--batch-command", "--buffer"], stderr=subprocess.DEVNULL)
        self._stop = weakref.finalize(self, _stop, self._process)
        return self._process


def _stop(process: Process) -> None:
    with suppress(BrokenPipeError), process:  # leaving the block closes the pipes and waits
        process.kill()
