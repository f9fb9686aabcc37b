"""Keeps the clone and the live set up to date, on a thread of its own, so that no outage holds up a schedule."""

import json
import math
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from reconciler.git.refs import HEADS
from reconciler.index.workspace import Workspace
from reconciler.ledger import ledger as ledger_branch
from reconciler.ledger.ledger import Ledger
from reconciler.model.diagnostics import CannotRun
from reconciler.views.terminal import listed

_TIDY_SECONDS = 3600.0  # between applies that only drop kept tables which have expired, or try an owed run
_LONG_APPLY_SECONDS = 3.0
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
        """`on_problem` is called with `pull` or `apply`: once for each new problem, and with none when it works."""
        self._root = root
        self._interval = interval
        self._applies = applies
        self._tell = tell
        self._on_problem = on_problem
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_pulling, daemon=True)
        self._children: list[subprocess.Popen[bytes]] = []
        self._applied: str | None = None  # the commit of prod
        self._pause, self._retry_at = interval, math.inf
        self._tidy_at = 0.0
        self.has_tried = threading.Event()
        self.pulled_at = 0.0
        self.problems = {"pull": "", "apply": ""}

    def start(self) -> None:
        self._thread.start()

    def stop_pulling(self) -> None:
        self._stopping.set()

    @property
    def is_applying(self) -> bool:
        return bool(self._children)

    def end_apply(self) -> None:
        """Kill the applies that are under way. The next apply finishes what they had begun."""
        for child in list(self._children):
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
        is_untidy = ledger and ledger.header.is_unfinished(time.time()) and time.monotonic() >= self._tidy_at
        is_due = prod != self._applied or was_interrupted or is_untidy or time.monotonic() >= self._retry_at
        if self._applies and is_due and not self._stopping.is_set():
            problem, self._tidy_at = self._apply(workspace, prod), time.monotonic() + _TIDY_SECONDS
            self._pause = min(self._pause * 2, _LONGEST_PAUSE) if problem and prod == self._applied else self._interval
            self._applied, self._retry_at = prod, time.monotonic() + self._pause if problem else math.inf
            if not self._stopping.is_set():
                self._note("apply", problem)

    def _apply(self, workspace: Workspace, prod: str | None) -> str:
        """Run `apply` in a process of its own, which frees its memory and can be killed. Return its problem, if any."""
        command = [sys.executable, "-P", "-m", "reconciler", "-C", str(self._root), "apply", "--skip-failed-builds"]
        with subprocess.Popen(
            [*command, "--format", "json"], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, process_group=0
        ) as child:
            self._children.append(child)
            try:
                answer = json.loads(self._output_of(child, workspace, prod))
            except ValueError:
                return f"apply ended with status {child.returncode}, and gave no report"
            finally:
                self._children.remove(child)
        if published := [result["id"] for result in answer.get("results", ()) if result["status"] == "published"]:
            self._tell(f"Published {listed(published)}.")
        return _problem_in(answer)

    def _output_of(self, child: "subprocess.Popen[bytes]", workspace: Workspace, prod: str | None) -> bytes:
        """Wait for an apply. During a long build, keep pulling, and start another for each hotfix that is merged."""
        while True:
            with suppress(subprocess.TimeoutExpired):
                return child.communicate(timeout=max(self._interval, _LONG_APPLY_SECONDS))[0]
            with suppress(CannotRun, OSError):
                workspace.refs.refresh(HEADS + workspace.prod, ledger_branch.REF)
                self.pulled_at, newest = time.time(), workspace.refs.last_seen(HEADS + workspace.prod)
                if newest != prod and not self._stopping.is_set():
                    self._apply(workspace, prod := newest)  # what it leaves undone, the first apply reports

    def _note(self, step: str, problem: str) -> None:
        before, self.problems[step] = self.problems[step], problem
        if not problem or not before or (step == "apply" and problem != before):
            self._on_problem(step, problem)
        if before and not problem:
            self._tell(f"The {step} works again.")


def _problem_in(answer: dict[str, Any]) -> str:
    if "error" in answer:
        return str(answer["error"]["message"])
    problems = [f"{r['id']}: {r['status']}: {r['message']}" for r in answer["results"] if r["status"] != "published"]
    settled = {each["id"] for each in answer["builds"]}
    failed = (run for run in answer["runs"] if run["status"] == "failed" and run["id"] not in settled)
    problems = problems or [f"{run['id']}: its run failed: {run['message']}" for run in failed]
    return listed([*problems, *(finding["message"] for finding in answer["findings"])], 5)
