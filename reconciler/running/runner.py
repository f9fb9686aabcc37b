"""Starts runs on threads and records them. Its callers decide what starts when."""

import os
import queue
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple, Self

from reconciler.catalog.workspace import Workspace
from reconciler.model.errors import CannotRun
from reconciler.model.hashing import short_hash
from reconciler.model.snapshot import facts_in
from reconciler.model.work import WorkFailed
from reconciler.running.orders import Order, Request, order_for, period_for
from reconciler.running.performing import STOPPED, Outcome, Performer
from reconciler.running.run_store import RunStore
from reconciler.running.tasks import Tasks
from reconciler.running.waiting import Slot
from reconciler.running.watch import Stopped
from reconciler.views.runs import progress_line

DEFAULT_JOBS = min(8, max(4, os.cpu_count() or 1))
_STOP_SECONDS = 15


class Ended(NamedTuple):
    slot: Slot
    number: int  # in the store, which has yet to be told
    outcome: Outcome


class Runner:
    """For the thread that made it, but for `wake`. Leaving it cancels what still runs."""

    def __init__(self, workspace: Workspace, store: RunStore, request: Request, jobs: int = DEFAULT_JOBS) -> None:
        self.store = store
        self.request = request
        self.under_way: dict[int, Slot] = {}
        self._jobs = jobs
        self._tell = workspace.tell
        self._performer = Performer(workspace.root, workspace.tell)
        self._ended: queue.SimpleQueue[Ended | None] = queue.SimpleQueue()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        runs = [self.store.end(ended.number, ended.outcome) for ended in self.cancel_all()]
        self.rest()
        for run in runs:
            self._tell(progress_line(run))

    @property
    def has_room(self) -> bool:
        return len(self.under_way) < self._jobs

    def version(self, tasks: Tasks, id: str) -> str:
        facts = facts_in(tasks.snapshot, id)
        return short_hash(facts.meaning, facts.rendered, self.request.overrides)

    def start(self, tasks: Tasks, slot: Slot, above: Collection[Slot]) -> None:
        """`above` are the runs that it waited for."""
        number = self._begin(tasks, slot)
        try:
            order = order_for(tasks, slot, self.request, self._outputs_for(tasks, slot, above), self._performer.pool)
        except (WorkFailed, CannotRun) as failure:
            self._ended.put(Ended(slot, number, Outcome("failed", message=failure.message, log=f"{failure.message}\n")))
        except Stopped:
            self._ended.put(Ended(slot, number, STOPPED))
        except BaseException:  # such as Ctrl-C: no thread will report, so leaving must not wait for one
            self._ended.put(Ended(slot, number, STOPPED))
            raise
        else:
            threading.Thread(target=self._perform, args=(slot, number, order), daemon=True).start()

    def give_up(self, tasks: Tasks, slot: Slot, why: str) -> None:
        self._ended.put(Ended(slot, self._begin(tasks, slot), Outcome("cancelled", message=why)))

    def ended(self, timeout: float | None = None) -> list[Ended]:
        """Wait for a run to end, or for `wake`, and give all that have."""
        found = []
        with suppress(queue.Empty):
            found.append(self._ended.get(timeout=timeout))
            while True:
                found.append(self._ended.get_nowait())
        for each in filter(None, found):
            del self.under_way[each.number]
        return list(filter(None, found))

    def wake(self) -> None:
        """Safe in any thread, and in a signal handler."""
        self._ended.put(None)

    def cancel_all(self) -> list[Ended]:
        """Some may succeed meanwhile."""
        self._performer.watch.stopping.set()
        found, deadline = list[Ended](), time.monotonic() + _STOP_SECONDS
        while self.under_way and (left := deadline - time.monotonic()) > 0:
            found += self.ended(left)
        found += [Ended(slot, number, STOPPED) for number, slot in self.under_way.items()]
        self.under_way.clear()
        return found

    def rest(self) -> None:
        self._performer.pool.rest()

    def _begin(self, tasks: Tasks, slot: Slot) -> int:
        version = self.version(tasks, slot.id)
        number = self.store.begin(slot, period_for(tasks, slot), tasks.env, self.request.trigger, version)
        self.under_way[number] = slot
        return number

    def _outputs_for(self, tasks: Tasks, slot: Slot, above: Collection[Slot]) -> dict[str, dict[str, str]]:
        outputs = {}
        for parent in tasks.timing_or_manual(slot.id).uses_outputs_of:
            source = max((each for each in above if each.id == parent), default=Slot(parent, slot.at))
            outputs[parent] = self.store.outputs(parent, tasks.env, period_for(tasks, source))
        return outputs

    def _perform(self, slot: Slot, number: int, order: Order) -> None:
        try:
            outcome = self._performer.perform(order)
        except Exception as error:  # a full disk or a driver's fault must fail one run, and leave nobody waiting
            said = str(error) if isinstance(error, OSError) else order.discretion.without_values(str(error))
            outcome = Outcome("failed", message=order.secrets.hidden_in(f"{type(error).__name__}: {said}"))
        self._ended.put(Ended(slot, number, outcome))
