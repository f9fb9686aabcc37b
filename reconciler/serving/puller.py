"""Keeps the clone and the live set up to date, on a thread of its own, so that no outage holds up a schedule."""

import json
import math
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from reconciler.git.refs import HEADS
from reconciler.index.workspace import Workspace
from reconciler.ledger import ledger as ledger_branch
from reconciler.ledger.ledger import Ledger
from reconciler.model.diagnostics import CannotRun
from reconciler.views.terminal import listed

_LONGEST_PAUSE = 900.0  # seconds between tries of an apply that keeps failing


class Puller:
    def __init__(
        self,
        root: Path,
        interval: float,
        applies: bool,
        tell: Callable[[str], None],
        on_problem: Callable[[str, str], None],
    ) -> None:
        """`on_problem` is called once for each new problem, with `pull` or `apply` and the message."""
        self._root = root
        self._interval = interval
        self._applies = applies
        self._tell = tell
        self._on_problem = on_problem
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_pulling, daemon=True)
        self._child: subprocess.Popen[bytes] | None = None
        self._applied: str | None = None  # the commit of prod
        self._pause, self._retry_at = interval, math.inf
        self.has_tried = threading.Event()
        self.pulled_at = 0.0
        self.problems = {"pull": "", "apply": ""}

    def start(self) -> None:
        self._thread.start()

    def stop_pulling(self) -> None:
        self._stopping.set()

    @property
    def is_applying(self) -> bool:
        return self._child is not None

    def end_apply(self) -> None:
        """Kill the apply that is under way. The next apply finishes what it had begun."""
        if child := self._child:
            child.kill()
            child.wait()

    def _keep_pulling(self) -> None:
        workspace = Workspace(self._root)
        with closing(workspace.git):
            while not self._stopping.is_set():
                try:
                    self._pull(workspace)
                except (CannotRun, OSError) as error:
                    self._note("pull", str(error))
                self.has_tried.set()
                self._stopping.wait(self._interval)

    def _pull(self, workspace: Workspace) -> None:
        refs = workspace.refs
        refs.refresh(HEADS + workspace.prod, ledger_branch.REF)
        self.pulled_at = time.time()
        self._note("pull", "")
        self.has_tried.set()
        prod = refs.last_seen(HEADS + workspace.prod)
        ledger = Ledger.at(refs, refs.last_seen(ledger_branch.REF), workspace.prefix)
        was_interrupted = ledger and ledger.header.intent and not self.problems["apply"]
        is_due = prod != self._applied or was_interrupted or time.monotonic() >= self._retry_at
        if self._applies and is_due and not self._stopping.is_set():
            problem = self._apply()
            self._pause = min(self._pause * 2, _LONGEST_PAUSE) if problem and prod == self._applied else self._interval
            self._applied, self._retry_at = prod, time.monotonic() + self._pause if problem else math.inf
            if not self._stopping.is_set():
                self._note("apply", problem)

    def _apply(self) -> str:
        """Run `apply` in a process of its own, which frees its memory and can be killed. Return its problem, if any."""
        command = [sys.executable, "-P", "-m", "reconciler", "-C", str(self._root), "apply", "--format", "json"]
        try:
            with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, process_group=0) as child:
                self._child = child
                answer = json.loads(child.communicate()[0])
        except ValueError:
            return f"apply ended with status {child.returncode}, and gave no report"
        finally:
            self._child = None
        if published := [result["id"] for result in answer.get("results", ()) if result["status"] == "published"]:
            self._tell(f"Published {listed(published)}.")
        return _problem_in(answer)

    def _note(self, step: str, problem: str) -> None:
        before, self.problems[step] = self.problems[step], problem
        if problem and (not before or (step == "apply" and problem != before)):
            self._on_problem(step, problem)
        elif before and not problem:
            self._tell(f"The {step} works again.")


def _problem_in(answer: dict[str, Any]) -> str:
    if "error" in answer:
        return str(answer["error"]["message"])
    problems = [f"{r['id']}: {r['status']}: {r['message']}" for r in answer["results"] if r["status"] != "published"]
    return listed([*problems, *(finding["message"] for finding in answer["findings"])], 5)
