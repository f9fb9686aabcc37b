"""Makes a change of several statements all or nothing, on an engine whose DDL commits at once.

A change is tried aside, and its steps are written to a journal before the first is sent. Whoever next takes the lock
finds what a kill left there, asks the catalog which steps took effect, and does the rest. Each engine stores the
entries in its own way.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from textwrap import shorten
from typing import ClassVar, Generic, Literal, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from reconciler.engines.base.database import Database, LockTimeout, TransientError
from reconciler.model.operations import ROWS_CHANGED, WorkFailed
from reconciler.model.tables import TableName

_SHOWN_CHARACTERS = 300
Lane = list[int]  # the numbers of steps that are sent one after another


class JournalStep(Struct, frozen=True, omit_defaults=True):
    """One statement of a journalled change, which takes effect whole or not at all. This is a stored format."""

    statement: str
    table: TableName  # the relation that it changes; for a rename, the old name
    # How to tell after a kill whether it took effect: it need not be told, the catalog's entry has changed, the table
    # has the added rows, or it commits together with the journal's progress.
    check: Literal["repeatable", "catalog", "count", "transaction"] = "repeatable"
    other: TableName | None = None  # a second name whose entry in the catalog it changes
    part: str = ""  # the token of the part of a release that it belongs to
    wave: int = 0  # unless this is 0, the parts of one wave do not depend on each other


class JournalRound(Struct, frozen=True, omit_defaults=True):
    """The steps that are under way; those before them are done. This is a stored format."""

    start: int
    end: int
    found: dict[int, str] = {}  # how each step that must be told found its table, before any of the round began
    finishing: frozenset[str] | None = None  # once the change is given up, the parts that are finished all the same


class JournalEntry(Struct):
    """A change that is in the journal."""

    steps: Sequence[JournalStep]
    round: JournalRound

    def is_given_up(self, part: str) -> bool:
        return self.round.finishing is not None and part not in self.round.finishing


class _Refusal(NamedTuple):
    number: int
    failure: WorkFailed


Entry = TypeVar("Entry", bound=JournalEntry)


class Journal(ABC, Generic[Entry]):
    """The caller holds the lock that covers an entry."""

    # Whether a statement changes no definition but those of its step's tables. If so, one look serves many steps.
    has_isolated_steps: ClassVar[bool] = True
    # Whether a statement surely had no effect if the server reports a passing failure, such as a time-out.
    has_certain_failures: ClassVar[bool] = False

    def __init__(self, database: Database) -> None:
        self._database = database

    # What an engine supplies

    @abstractmethod
    def _save_round(self, entry: Entry) -> None:
        """Store that the entry's round begins."""

    @abstractmethod
    def _close(self, entry: Entry) -> None:
        """Remove the entry, and in the same step store the records of the parts that are not given up."""

    @abstractmethod
    def _look_at(self, steps: Sequence[JournalStep]) -> list[str]:
        """Return, for each step, a text that its taking effect changes."""

    @abstractmethod
    def _send(self, entry: Entry, number: int) -> None: ...

    @abstractmethod
    def _give_up_sql(self, entry: Entry, number: int) -> str:
        """Return the statement by which a person gives up a change that has stopped at this step."""

    def _prepare_to_give_up(self, entry: Entry, number: int, failure: WorkFailed, begun: set[str]) -> bool:
        """Return whether a change whose step is refused once more is to be given up. Some of its parts have `begun`."""
        return False

    def _took_effect(self, entry: Entry, number: int, was: str, now: str) -> bool:
        return now != was

    def _in_parallel(self, take: Callable[[Lane], _Refusal | None], lanes: Sequence[Lane]) -> list[_Refusal | None]:
        return list(map(take, lanes))

    # Carrying out

    def _finish(self, entry: Entry, done: set[int], *, is_resumed: bool) -> None:
        """Send the steps that are not `done`, and close the entry. If the first is refused, nothing is left of it."""
        while True:
            if refusal := self._take_round(entry, done):
                self._give_up(entry, refusal, done, is_resumed=is_resumed)
            elif entry.round.end == len(entry.steps) or entry.round.finishing == frozenset():
                break
            else:
                entry.round = replace(self._round_from(entry.steps, entry.round.end), finishing=entry.round.finishing)
                self._save_round(entry)
        self._close(entry)

    def _take_round(self, entry: Entry, done: set[int]) -> _Refusal | None:
        def is_due(number: int) -> bool:
            is_in_round = entry.round.start <= number < entry.round.end
            return is_in_round and number not in done and not entry.is_given_up(entry.steps[number].part)

        def take(lane: Lane) -> _Refusal | None:
            for number in lane:
                try:
                    self._send(entry, number)
                except WorkFailed as failure:
                    return _Refusal(number, failure)
                if entry.steps[number].check != "transaction":  # which a later refusal would undo
                    done.add(number)
            return None

        for stage in self._stages(entry.steps):
            lanes = [due for lane in stage if (due := list(filter(is_due, lane)))]
            if refusals := list(filter(None, self._in_parallel(take, lanes))):
                for _, failure in refusals:
                    if self._is_in_doubt(failure):
                        raise failure  # it may have taken effect, which the next holder of the lock finds out
                return refusals[0]
        return None

    def _is_in_doubt(self, failure: WorkFailed) -> bool:
        is_passing = isinstance(failure, TransientError) and not self.has_certain_failures
        return is_passing or failure.code not in ("database-error", ROWS_CHANGED)

    def _give_up(self, entry: Entry, refusal: _Refusal, done: set[int], *, is_resumed: bool) -> None:
        """Give up a change whose step is refused, where that is safe or a person has asked for it. Otherwise raise."""
        (number, failure), step = refusal, entry.steps[refusal.number]
        begun = {entry.steps[each].part for each in (*range(entry.round.start), *done)}
        may_have_run = is_resumed and step.check == "repeatable"
        is_outdated = failure.code == ROWS_CHANGED and begun <= {step.part}
        if not (begun or may_have_run or self._steps_that_took_effect(entry)):
            finishing = frozenset[str]()
        elif (is_resumed or is_outdated) and self._prepare_to_give_up(entry, number, failure, begun):
            finishing = frozenset(part for part in begun - {step.part} if not entry.is_given_up(part))
        elif isinstance(failure, LockTimeout):
            raise failure  # the next attempt goes on from this step
        else:
            raise WorkFailed(
                "half-published",
                f"A change has stopped halfway, and the database cannot undo it: {failure.message.rstrip('.')}. "
                f"The statement is: {shorten(step.statement, _SHOWN_CHARACTERS)}\n"
                "Remove the cause and apply again, which finishes it. If it can never succeed, give up the rest of "
                f"the change with `{self._give_up_sql(entry, number)}`. What was done then stays, and the next apply "
                "starts from the tables as they are, so first undo by hand any renaming that it would do twice.",
            )
        entry.round = replace(entry.round, finishing=finishing)
        if not is_resumed:
            self._close(entry)
            raise failure
        self._database.tell(f"warning: an unfinished change is given up, to be made anew: {failure.message}")
        if finishing:
            self._save_round(entry)

    # Telling what is done

    def _steps_that_took_effect(self, entry: Entry) -> set[int]:
        found = {n: was for n, was in entry.round.found.items() if not entry.is_given_up(entry.steps[n].part)}
        looks = zip(found, self._look_at([entry.steps[number] for number in found]), strict=True)
        return {number for number, now in looks if self._took_effect(entry, number, found[number], now)}

    def _steps_done(self, entry: Entry) -> set[int]:
        """Return the steps of the round that show their effect, and those that were sent before them."""
        shown, done, earlier = self._steps_that_took_effect(entry), set[int](), list[int]()
        for stage in self._stages(entry.steps):
            for lane in stage:
                if last := shown.intersection(lane):
                    done.update(earlier, (number for number in lane if number <= max(last)))
            earlier += (number for lane in stage for number in lane)
        return done

    # The order

    def _round_from(self, steps: Sequence[JournalStep], start: int) -> JournalRound:
        """End the round before a step that must be told by a table which an earlier step of the round changes."""
        touched, end = set[TableName](), start
        for step in steps[start:]:
            if self.has_isolated_steps:
                fits = step.check == "repeatable" or touched.isdisjoint(self._names([step]))
            else:
                fits = end == start or step.check == steps[start].check == "transaction"
            if not fits:
                break
            touched |= self._names([step])
            end += 1
        told = [number for number in range(start, end) if steps[number].check in ("catalog", "count")]
        return JournalRound(start, end, dict(zip(told, self._look_at([steps[n] for n in told]), strict=True)))

    def _stages(self, steps: Sequence[JournalStep]) -> list[list[Lane]]:
        """Group the steps in stages, whose lanes are sent side by side.

        The first step goes alone, so that a change which is refused at once has changed nothing.
        """
        stages, owners = list[dict[str, Lane]](), dict[TableName, str]()
        for number, step in enumerate(steps):
            names = self._names([step])
            is_beside = number > 1 and step.wave and step.wave == steps[number - 1].wave
            if not (is_beside and all(owners.get(name, step.part) == step.part for name in names)):
                stages.append({})
                owners = {}
            stages[-1].setdefault(step.part, []).append(number)
            owners |= dict.fromkeys(names, step.part)
        return [list(stage.values()) for stage in stages]

    def _names(self, steps: Iterable[JournalStep]) -> set[TableName]:
        return {self._database.identity(name) for step in steps for name in (step.table, step.other) if name}


def rows_changed_error(table: TableName) -> WorkFailed:
    return WorkFailed(ROWS_CHANGED, f"Someone wrote to {table} while it was copied. Try again.")


def displaced_write_message(table: TableName, place: str) -> str:
    """Return the message of a ROWS_DISPLACED failure. `place` is the SQL that names the old rows."""
    return (
        f"The change to {table} is made, and the table lacks what someone else wrote to it in the last moment before. "
        f"The table as it was then is kept as {place}. Make that write again, or copy its rows from there."
    )
