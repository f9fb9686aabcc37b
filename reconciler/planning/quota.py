"""Counts quota in processing units. Objects are counted by category, and each category's total is rounded up."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import ceil

from reconciler.model.diagnostics import Fault, Finding
from reconciler.model.objects import CONFIG_ID, Object
from reconciler.model.plans import Quota, UnitUse
from reconciler.model.repo_state import RepoState, facts_in

QuotaChange = Counter[tuple[str, str]]
"""How one object's publishing changes the counts, by project and category."""


def quota_change(base: RepoState, candidate: RepoState, old_id: str, id: str) -> QuotaChange:
    move: QuotaChange = Counter()
    for facts, step in ((facts_in(base, old_id), -1), (facts_in(candidate, id), 1)):
        if facts.category:
            move[facts.project or "", facts.category] += step
    return move


def uses_in(snapshot: RepoState, ids: Iterable[str]) -> list[UnitUse]:
    """Return the repo's use, and then each project's. `ids` need only include those of the Projects."""
    usage = snapshot.usage()
    defined = (snapshot.object(id) for id in ids if id.startswith("project:"))
    projects = {obj.name.lower(): obj.name for obj in defined if obj} | {name.lower(): name for name, _ in usage}
    meter = QuotaMeter(usage, snapshot)
    return [meter.use(scope) for scope in (None, *sorted(projects.values()))]


class QuotaMeter:
    """Counts units against the limits in `governing`. A scope is a project, or None for the repo."""

    def __init__(self, usage: Mapping[tuple[str, str], int], governing: RepoState) -> None:
        self._governing = governing
        config = governing.object(CONFIG_ID)
        self._per_unit: dict[str, int] = config.spec["objects_per_unit"] if config else {}
        self._counts: dict[str | None, Counter[str]] = {None: Counter()}
        self.add(Counter(usage))

    def add(self, move: QuotaChange, sign: int = 1) -> None:
        for (project, category), count in move.items():
            for scope in (None, project):
                self._counts.setdefault(scope, Counter())[category] += sign * count

    def use(self, scope: str | None) -> UnitUse:
        counts = self._counts.get(scope, Counter())
        rows = {name: (n, ceil(n / self._per_unit.get(name, 1))) for name, n in sorted(counts.items()) if n}
        holder = self.holder(scope)
        limit = holder.spec.get("quota") if holder and not holder.problems else None
        return UnitUse(scope, limit, sum(units for _, units in rows.values()), rows)

    def holder(self, scope: str | None) -> Object | None:
        return self._governing.object(f"project:{scope.lower()}" if scope else CONFIG_ID)

    def dry_run(self, moves: Sequence[QuotaChange]) -> dict[str | None, Quota]:
        """Try moves in publish order, and leave the counts as they were."""
        scopes: list[str | None] = [None, *sorted({project for move in moves for project, _ in move})]
        start = {scope: self.use(scope) for scope in scopes}
        peak = {scope: use.units for scope, use in start.items()}
        for move in moves:
            self.add(move)
            for scope in {None, *(project for project, _ in move)} if move else ():
                peak[scope] = max(peak[scope], self.use(scope).units)
        result = {
            scope: Quota(use.limit, use.units, peak[scope], self.use(scope).units) for scope, use in start.items()
        }
        for move in moves:
            self.add(move, -1)
        return result

    def overruns(self, quotas: Mapping[str | None, Quota], ids: Sequence[str]) -> Iterator[Finding]:
        """Report each exceeded limit. A release that adds no units passes, so that a lowered limit blocks no fix."""
        for scope, quota in quotas.items():
            holder = self.holder(scope)
            if holder and quota.limit is not None and quota.peak > quota.limit and quota.after > quota.before:
                whose = f"project {scope}" if scope else "the repo"
                message = (
                    f"{whose} would use {quota.peak} units, and its quota is {quota.limit} ({quota.before} in use)"
                )
                fix = f"unschedule or delete something, or raise `quota` in {holder.file}"
                yield holder.report(Fault("quota", message, fix, field="quota"), tuple(ids))
