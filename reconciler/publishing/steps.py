"""The steps of one pass of publishing, and the transactions that they share. It touches no database."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from reconciler.model.facts import split_table_key, table_key
from reconciler.model.operations import DropRelation, EnsureTable, EnsureView, SwitchTable, VerifyQuery
from reconciler.model.plans import Edit
from reconciler.model.tables import TableName, predecessors
from reconciler.operations.planner import Operations, PlannedOperation
from reconciler.running.builds.request import BuildOutcome, TableDdl

# A database has room for only so many locks. Past this, the steps that replace no rows get transactions of their own.
_STEPS_PER_TRANSACTION = 250


class ReleaseStep(NamedTuple):
    """Objects that are published whole or not at all. One with no edits only switches an unedited task's table."""

    ids: tuple[str, ...]
    edits: Sequence[Edit]
    token: str
    operations: Operations

    @property
    def connections(self) -> set[str]:
        """The Connections whose databases it changes."""
        owned = (*self.operations.owned_before.values(), *self.operations.owned_after.values())
        return {
            *(each.connection for relations in owned for each in relations),
            *(each.connection for each in self.operations.listed),
        } - {""}

    @property
    def only_creates(self) -> bool:
        return bool(self.edits) and all(edit.type == "new" for edit in self.edits)


def table_ddl(steps: Iterable[ReleaseStep], renames: Mapping[str, Mapping[str, str]]) -> dict[str, TableDdl]:
    """Return what the steps do to each table, by its key. `renames` has each object's renamed columns."""
    found, leaving = dict[str, TableDdl](), set[tuple[str, TableName]]()
    for operations in (step.operations for step in steps):
        shapes = {
            each.operation.relation.table: each.operation
            for each in operations.listed
            if isinstance(each.operation, EnsureTable | EnsureView)
        }
        leaving |= {
            (each.connection, each.operation.relation.table)
            for each in operations.listed
            if isinstance(each.operation, DropRelation)
        }
        for id, relations in operations.owned_after.items():
            places = [
                [(each.connection, each.table) for each in owned] for owned in (relations, operations.owned_before[id])
            ]
            before = {new: old for new, old in predecessors(*places).items() if new[0] == old[0]}
            leaving |= {old for new, old in before.items() if new != old}
            for place in places[0]:
                live = before[place][1] if place in before else None
                found[table_key(*place)] = TableDdl(id, live, shapes.get(place[1]), renames.get(id, {}) if live else {})
    # A new table may adopt the one that has its name, unless that is on its way out.
    adopting = (key for key, ddl in found.items() if ddl.live is None and split_table_key(key) not in leaving)
    return found | {key: found[key]._replace(live=split_table_key(key)[1]) for key in list(adopting)}


def with_builds(step: ReleaseStep, outcomes: Mapping[str, BuildOutcome]) -> ReleaseStep:
    """Return a step that switches to the rows which were built for it, in place of only altering its tables."""
    listed = []
    for each in step.operations.listed:
        outcome, work = outcomes.get(each.id), each.operation
        if outcome and outcome.view and isinstance(work, EnsureView):
            listed.append(each._replace(operation=replace(work, query=outcome.view[0], run=outcome.view[1])))
        elif outcome and outcome.switch and isinstance(work, EnsureTable | VerifyQuery):
            listed += [*([each] if isinstance(work, VerifyQuery) else []), each._replace(operation=outcome.switch)]
        else:
            listed.append(each)
    return step._replace(operations=step.operations._replace(listed=listed))


def switch_step(id: str, token: str, switch: SwitchTable) -> ReleaseStep:
    return ReleaseStep((id,), (), token, Operations([PlannedOperation(id, switch.relation.connection, switch)], {}, {}))


def transactions(
    steps: Sequence[ReleaseStep], switches: Sequence[ReleaseStep], same_database: Mapping[str, Sequence[str]]
) -> Iterator[list[ReleaseStep]]:
    """Group the steps in order. All of a group is one transaction on each Connection, and most releases are one group.

    `switches` are the steps of unedited tasks. `same_database` has the other Connections to each one's database, which
    would wait for each other's locks.
    """
    replacing = [place for place, step in enumerate(steps) if not step.only_creates]
    first, last = (replacing[0], replacing[-1] + 1) if replacing else (len(steps), len(steps))
    if len(steps) <= 2 * _STEPS_PER_TRANSACTION or (switches and not replacing):
        first, last = 0, len(steps)
    for part in (*_in_parts(steps[:first]), [*steps[first:last], *switches], *_in_parts(steps[last:])):
        group, used = list[ReleaseStep](), set[str]()
        for step in part:
            if same_database and any(used.intersection(same_database.get(name, ())) for name in step.connections):
                yield group
                group, used = [], set()
            group.append(step)
            used |= step.connections if same_database else set()
        yield from [group] if group else ()


def _in_parts(steps: Sequence[ReleaseStep]) -> Iterator[Sequence[ReleaseStep]]:
    return (steps[start : start + _STEPS_PER_TRANSACTION] for start in range(0, len(steps), _STEPS_PER_TRANSACTION))
