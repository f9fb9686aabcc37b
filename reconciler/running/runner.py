"""Starts runs on threads and records them. Its callers decide what starts when."""

import os
import queue
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple, Self

from reconciler.index.workspace import Workspace
from reconciler.model.errors import CannotRun
from reconciler.model.hashing import short_hash
from reconciler.model.operations import WorkFailed
from reconciler.model.repo_state import facts_in
from reconciler.running.dependencies import TaskInstance
from reconciler.running.job_executor import STOPPED, JobExecutor, RunOutcome
from reconciler.running.run_request import PreparedRun, RunRequest, period_for, prepare_run
from reconciler.running.run_store import RunStore
from reconciler.running.task_set import TaskSet
from reconciler.sessions.watchdog import Stopped
from reconciler.views.runs import progress_line

DEFAULT_JOBS = min(8, max(4, os.cpu_count() or 1))
_STOP_SECONDS = 15


class EndedRun(NamedTuple):
    instance: TaskInstance
    number: int  # in the run store, which does not have the outcome yet
    outcome: RunOutcome


class Runner:
    """Only `wake` may be called from another thread. Leaving the `with` block cancels the runs that are under way."""

    def __init__(self, workspace: Workspace, store: RunStore, request: RunRequest, jobs: int = DEFAULT_JOBS) -> None:
        self.store = store
        self.request = request
        self.under_way: dict[int, TaskInstance] = {}
        self._jobs = jobs
        self._tell = workspace.tell
        self._executor = JobExecutor(workspace)
        self._ended: queue.SimpleQueue[EndedRun | None] = queue.SimpleQueue()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        runs = [self.store.end(ended.number, ended.outcome) for ended in self.cancel_all()]
        self.close_idle()
        for run in runs:
            self._tell(progress_line(run))

    @property
    def has_room(self) -> bool:
        return len(self.under_way) < self._jobs

    def version(self, tasks: TaskSet, id: str) -> str:
        facts = facts_in(tasks.snapshot, id)
        return short_hash(facts.meaning, facts.rendered, self.request.overrides)

    def start(self, tasks: TaskSet, instance: TaskInstance, above: Collection[TaskInstance]) -> None:
        """Start a run on a thread. `above` are the runs that it waited for."""
        number = self._begin(tasks, instance)
        try:
            run = prepare_run(
                tasks, instance, self.request, self._outputs_for(tasks, instance, above), self._executor.pool
            )
        except (WorkFailed, CannotRun) as failure:
            self._ended.put(
                EndedRun(instance, number, RunOutcome("failed", message=failure.message, log=f"{failure.message}\n"))
            )
        except Stopped:
            self._ended.put(EndedRun(instance, number, STOPPED))
        except BaseException:  # such as Ctrl-C: no thread will report, so leaving must not wait for one
            self._ended.put(EndedRun(instance, number, STOPPED))
            raise
        else:
            threading.Thread(target=self._execute, args=(instance, number, run), daemon=True).start()

    def cancel_before_start(self, tasks: TaskSet, instance: TaskInstance, why: str) -> None:
        """Record a run as cancelled, without starting it."""
        self._ended.put(EndedRun(instance, self._begin(tasks, instance), RunOutcome("cancelled", message=why)))

    def ended(self, timeout: float | None = None) -> list[EndedRun]:
        """Wait for a run to end, or for `wake`, and return all the runs that have ended."""
        found = []
        with suppress(queue.Empty):
            found.append(self._ended.get(timeout=timeout))
            while True:
                found.append(self._ended.get_nowait())
        for each in filter(None, found):
            del self.under_way[each.number]
        return list(filter(None, found))

    def wake(self) -> None:
        """Make `ended` return. It is safe in any thread, and in a signal handler."""
        self._ended.put(None)

    def cancel_all(self) -> list[EndedRun]:
        """Stop every run under way, and return their outcomes. Some may succeed meanwhile."""
        self._executor.watchdog.stopping.set()
        found, deadline = list[EndedRun](), time.monotonic() + _STOP_SECONDS
        while self.under_way and (left := deadline - time.monotonic()) > 0:
            found += self.ended(left)
        found += [EndedRun(instance, number, STOPPED) for number, instance in self.under_way.items()]
        self.under_way.clear()
        return found

    def close_idle(self) -> None:
        self._executor.pool.close_idle()

    def _begin(self, tasks: TaskSet, instance: TaskInstance) -> int:
        version = self.version(tasks, instance.id)
        number = self.store.begin(
            instance, period_for(tasks, instance), tasks.environment.name, self.request.trigger, version
        )
        self.under_way[number] = instance
        return number

    def _outputs_for(
        self, tasks: TaskSet, instance: TaskInstance, above: Collection[TaskInstance]
    ) -> dict[str, dict[str, str]]:
        outputs = {}
        for parent in tasks.timing_or_manual(instance.id).uses_outputs_of:
            source = max((each for each in above if each.id == parent), default=TaskInstance(parent, instance.at))
            outputs[parent] = self.store.outputs(parent, tasks.environment.name, period_for(tasks, source))
        return outputs

    def _execute(self, instance: TaskInstance, number: int, run: PreparedRun) -> None:
        try:
            outcome = self._executor.execute(run)
        except Exception as error:  # a full disk or a driver's fault must fail one run, and leave nobody waiting
            said = str(error) if isinstance(error, OSError) else run.redactor.without_values(str(error))
            outcome = RunOutcome("failed", message=run.secrets.hidden_in(f"{type(error).__name__}: {said}"))
        self._ended.put(EndedRun(instance, number, outcome))
