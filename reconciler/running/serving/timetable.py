"""Decides which scheduled run starts next. Pure: it is told the time, and how earlier runs went.

A task's periods run one at a time, oldest first, so a cursor for each task is all that must be stored.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from reconciler.model.runs import Timing, Wait
from reconciler.running.periods import SECOND, iso, latest_time
from reconciler.running.serving.cursors import Cursor
from reconciler.running.waiting import Slot, awaited_times

Verdicts = Callable[[str, Sequence[datetime]], Mapping[datetime, bool]]
"""For those of a task's periods that have run, whether they went well."""


class Scheduled(NamedTuple):
    timing: Timing
    waits: Sequence[Wait]
    replaces: bool  # each run takes away the rows of the one before


class Step(NamedTuple):
    slot: Slot
    above: list[Slot]  # the last run of each task that it waited for
    cancelled: str = ""  # why it must not run


class Timetable:
    def __init__(
        self,
        tasks: Mapping[str, Scheduled],
        cursors: Mapping[str, Cursor],
        verdicts: Verdicts,
        running: Collection[str] = (),
        frozen: Collection[str] = (),
    ) -> None:
        """A task with no cursor is paused. The `frozen` ones wait, as their tables are being published."""
        self._tasks = tasks
        self.cursors = dict(cursors)
        self._verdicts = verdicts
        self._running = set(running)
        self._frozen = frozen
        self._children: dict[str, set[str]] = defaultdict(set)
        for id in cursors:
            for wait in tasks[id].waits:
                self._children[wait.id].add(id)
        self._heads: dict[str, datetime] = {}  # each task's oldest time that is not over
        self._queue: list[tuple[datetime, str]] = []
        self._awaited: dict[str, dict[str, list[datetime]]] = {}  # for heads that have been looked at
        self._blocker: dict[str, str] = {}
        self._blocked_by: dict[str, set[str]] = defaultdict(set)
        self._held: set[str] = set()  # those that are blocked by a child
        for id in cursors:
            self._advance(id)

    @property
    def next_time(self) -> datetime | None:
        return next((at for at, _ in self._queue), None)

    @property
    def waiting(self) -> int:
        return len(self._blocker)

    def next_step(self, now: datetime) -> Step | None:
        """The step counts as running until `ended`."""
        while self._queue and self._queue[0][0] <= now:
            _, id = heapq.heappop(self._queue)
            if id not in self._awaited:
                self._look_at(id, now)
            if blocker := self._unfinished_parent(id) or self._reading_child(id, now):
                self._blocker[id] = blocker
                self._blocked_by[blocker].add(id)
                continue
            self._running.add(id)
            above = [Slot(parent, times[-1]) for parent, times in self._awaited[id].items()]
            return Step(Slot(id, self._heads[id]), above, self._setback(id))
        return None

    def ended(self, slot: Slot) -> Cursor | None:
        """Gives the cursor to store with its outcome."""
        self._running.discard(slot.id)
        for id in list(self._blocked_by[slot.id]):
            self._unblock(id)
        if slot.id in self.cursors:
            self.cursors[slot.id] = self.cursors[slot.id].past(slot.at)
            self._advance(slot.id)
        return self.cursors.get(slot.id)

    def postpone(self, id: str, until: datetime) -> None:
        """In place of `ended`: the same period is due again then, and its children go on waiting for it."""
        self._running.discard(id)
        if id in self._heads and id not in self._frozen:
            heapq.heappush(self._queue, (until, id))

    def overdue(self, before: datetime) -> list[Slot]:
        """The periods that were due by then, and still wait for room or for a database. Any thread may ask."""
        waiting = {id for _, id in list(self._queue)}
        return [Slot(id, at) for id, at in sorted(self._heads.copy().items()) if id in waiting and at <= before]

    def reconsider(self) -> None:
        """Call it now and then: a child that holds its parent back may since have got stuck itself."""
        for id in list(self._held):
            self._unblock(id)

    def _advance(self, id: str) -> None:
        self._awaited.pop(id, None)
        self._heads.pop(id, None)
        if at := self.cursors[id].next_time():
            self._heads[id] = at
            if id not in self._running and id not in self._frozen:
                heapq.heappush(self._queue, (at, id))

    def _unblock(self, id: str) -> None:
        self._blocked_by[self._blocker.pop(id)].remove(id)
        self._held.discard(id)
        heapq.heappush(self._queue, (self._heads[id], id))

    def _look_at(self, id: str, now: datetime) -> None:
        timing, waits, _ = self._tasks[id]
        if timing.catch_up == "latest":
            cursor = self.cursors[id]
            self._heads[id] = latest_time(timing, now, cursor.through + SECOND) or cursor.owed[-1]
        at, awaited = self._heads[id], defaultdict[str, set[datetime]](set)
        for wait in waits:
            times = awaited_times(timing, at, wait, self._tasks[wait.id].timing)
            owed = self.cursors[wait.id].owed if wait.id in self.cursors and wait.id != id else ()
            awaited[wait.id].update(time for time in times if wait.id != id or time < at)
            awaited[wait.id].update(time for time in owed if time < at or (time == at and wait.period != "previous"))
        self._awaited[id] = {parent: sorted(times) for parent, times in awaited.items() if times}

    def _unfinished_parent(self, id: str) -> str | None:
        for parent, times in self._awaited[id].items():
            cursor = self.cursors.get(parent)
            if (
                parent != id
                and cursor
                and (times[-1] > cursor.through or (cursor.owed and cursor.owed[0] <= times[-1]))
            ):
                return parent
        return None

    def _reading_child(self, id: str, now: datetime) -> str | None:
        """When catching up, a child must read one period's rows before the next period replaces them."""
        for child in self._children[id] if self._tasks[id].replaces else ():
            if self._heads.get(child, self._heads[id]) < self._heads[id] and self._gets_on_without(child, id, now):
                self._held.add(id)
                return child
        return None

    def _gets_on_without(self, id: str, other: str, now: datetime) -> bool:
        seen = {other}
        while id in self._blocker and id not in seen:
            seen.add(id)
            id = self._blocker[id]
        return id not in seen and id not in self._frozen and id in self._heads and self._heads[id] <= now

    def _setback(self, id: str) -> str:
        """A period that never ran, as it came before its task was published, holds nothing back."""
        for parent, times in self._awaited[id].items():
            verdicts, is_paused = self._verdicts(parent, times), parent not in self.cursors
            for time in times:
                if not verdicts.get(time, not is_paused):
                    return f"{parent} {'is paused, and ' if is_paused else ''}has not succeeded for {iso(time)}"
        return ""
