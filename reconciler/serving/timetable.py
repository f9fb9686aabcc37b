"""Decides which scheduled run starts next. It is pure: it is told the time, and how earlier runs went.

A task's periods run one at a time, oldest first, so a cursor for each task is all that must be stored.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from reconciler.expressions.scheduled_times import SECOND, iso, latest_time, times_after, times_between
from reconciler.model.graphs import reachable
from reconciler.model.work import Timing, Wait
from reconciler.running.dependencies import TaskInstance, awaited_times

PeriodResults = Callable[[str, Sequence[datetime]], Mapping[datetime, bool]]
"""Says, for those of a task's periods that have run, whether each succeeded."""


class Cursor(Struct, frozen=True, omit_defaults=True):
    """How far the scheduler has come in a task's schedule. This is a stored format: fields are only ever added."""

    schedule: Timing  # only what decides its times
    through: datetime  # every time up to here is over, or was never due
    owed: tuple[datetime, ...] = ()  # but for these, of a schedule that has since been changed

    def next_time(self) -> datetime | None:
        return self.owed[0] if self.owed else next(times_after(self.schedule, self.through), None)

    def past(self, at: datetime) -> "Cursor":
        return replace(self, through=max(self.through, at), owed=tuple(each for each in self.owed if each > at))


def cursor_for(timing: Timing, before: Cursor | None, published: datetime) -> Cursor | None:
    """Return a schedule's cursor, which counts from its publishing. A paused one has none, so it will owe no runs."""
    if timing.cron is None or timing.state == "paused":
        return None
    schedule = Timing(timing.cron, timing.timezone, timing.start, timing.end)
    if before is None:
        return Cursor(schedule, published)
    if before.schedule == schedule:
        return before
    missed = times_between(before.schedule, before.through + SECOND, published)
    return Cursor(schedule, max(before.through, published), (*before.owed, *missed))


class ScheduledTask(NamedTuple):
    timing: Timing
    waits: Sequence[Wait]
    replaces: bool  # each run takes away the rows of the one before


class NextRun(NamedTuple):
    instance: TaskInstance
    above: list[TaskInstance]  # the last run of each task that it waited for
    cancelled: str = ""  # why it must not run


class Timetable:
    def __init__(
        self,
        tasks: Mapping[str, ScheduledTask],
        cursors: Mapping[str, Cursor],
        verdicts: PeriodResults,
        running: Collection[str] = (),
        frozen: Collection[str] = (),
    ) -> None:
        """A task with no cursor is paused. The `frozen` tasks wait, since their tables are being published."""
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

    def next_step(self, now: datetime) -> NextRun | None:
        """Return the next run that may start. It counts as running until `ended` is called."""
        while self._queue and self._queue[0][0] <= now:
            _, id = heapq.heappop(self._queue)
            if id not in self._awaited:
                self._look_at(id, now)
            if blocker := self._unfinished_parent(id) or self._reading_child(id, now):
                self._blocker[id] = blocker
                self._blocked_by[blocker].add(id)
                continue
            self._running.add(id)
            above = [TaskInstance(parent, times[-1]) for parent, times in self._awaited[id].items()]
            return NextRun(TaskInstance(id, self._heads[id]), above, self._why_cancelled(id))
        return None

    def ended(self, instance: TaskInstance) -> Cursor | None:
        """Record that a run has ended, and return the cursor to store with its outcome."""
        self._running.discard(instance.id)
        for id in list(self._blocked_by[instance.id]):
            self._unblock(id)
        if instance.id in self.cursors:
            self.cursors[instance.id] = self.cursors[instance.id].past(instance.at)
            self._advance(instance.id)
        return self.cursors.get(instance.id)

    def postpone(self, id: str, until: datetime) -> None:
        """Make a run due again later, in place of calling `ended`. Its children go on waiting for it."""
        self._running.discard(id)
        if id in self._heads and id not in self._frozen:
            heapq.heappush(self._queue, (until, id))

    def overdue(self, before: datetime) -> list[TaskInstance]:
        """Return the periods that were due by then, and still wait for a worker or a database. Any thread may ask."""
        waiting = {id for _, id in list(self._queue)}
        return [TaskInstance(id, at) for id, at in sorted(self._heads.copy().items()) if id in waiting and at <= before]

    def blocker_of(self, id: str) -> str | None:
        return self._blocker.get(id)

    def cancelled_by(self, failed: TaskInstance) -> list[str]:
        """Return the tasks whose next runs wait for this one, directly or not, and so will be cancelled."""

        def waiting(parent: TaskInstance) -> Iterator[TaskInstance]:
            for child in self._children.get(parent.id, set()) & self._heads.keys():
                timing, waits, _ = self._tasks[child]
                for wait in (wait for wait in waits if wait.id == parent.id):
                    if parent.at in awaited_times(timing, self._heads[child], wait, self._tasks[parent.id].timing):
                        yield TaskInstance(child, self._heads[child])

        return sorted({each.id for each in reachable(waiting(failed), waiting)})

    def reconsider(self) -> None:
        """Look again at the parents that wait for a child. Call it now and then, as the child may have got stuck."""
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
        """Return a child that must read this task's last period before the next period replaces those rows."""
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

    def _why_cancelled(self, id: str) -> str:
        """Say why a run must be cancelled, if it must. A period from before its task was published counts as good."""
        for parent, times in self._awaited[id].items():
            verdicts, is_paused = self._verdicts(parent, times), parent not in self.cursors
            for time in times:
                if not verdicts.get(time, not is_paused):
                    return f"{parent} {'is paused, and ' if is_paused else ''}has not succeeded for {iso(time)}"
        return ""
