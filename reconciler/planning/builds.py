"""Which tables a release builds, restates, keeps or leaves for their next run. It needs git alone."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from copy import copy
from datetime import datetime
from functools import cached_property

from msgspec.structs import replace

from reconciler.model.builds import BuildFacts, PlannedBuild
from reconciler.model.diagnostics import Fault
from reconciler.model.facts import TABLE, Dependency, Facts, Provision, name_in, split_table_key
from reconciler.model.graphs import memoized_closure, reachable, strong_components
from reconciler.model.operations import MODES
from reconciler.model.plans import Edit
from reconciler.model.repo_state import RepoState, downstream, facts_in, providers_for, target_of
from reconciler.planning.checks import nearest_edits
from reconciler.planning.decision import Decision
from reconciler.planning.edits import all_table_directives
from reconciler.planning.guards import narrowings
from reconciler.planning.impact import ChangedParts, ChangedTable, passed_on, spread, swapped_parts
from reconciler.planning.inputs import LagChains
from reconciler.planning.restatements import range_words, restatement_of
from reconciler.sql.dialects.abilities import abilities_of

HISTORY_CODES = ("history-undecided", "cannot-restate")
_WHOLE = ChangedParts(rows=True)


class BuildPlan:
    """The builds of one Decision.

    `rolled_back` are the edits that a rollback makes. `stale` are tasks whose inputs an earlier apply changed.
    """

    def __init__(self, decision: Decision, rolled_back: Container[str] = (), stale: Collection[str] = ()) -> None:
        self._base, self.candidate, self._edits = decision.base, decision.candidate, decision.edits
        self._rolled_back = rolled_back
        self._stale = {id for id in stale if id in decision.refreshed}
        self._stale |= {id for id, edit in self._edits.items() if edit.old_id in stale}
        self.findings = list(decision.findings)  # the Decision's, and those about history
        self.builds: dict[str, PlannedBuild] = {}  # upstream first
        own = [id for id in sorted({*self._edits, *self.candidate.touched, *self._stale}) if self.candidate.facts(id)]
        self._changes = {id: tables for id in own if (tables := list(self._own_changes(id)))}
        self._reached_by = defaultdict[str, set[str]](set)
        for above, id in spread(self.candidate, self._changes, self._readers_changes).links:
            self._reached_by[id].add(above)
        self._own_reasons = {id: why for id in own if (why := self._own_reason(id))}
        ids = {*self._changes, *self._own_reasons, *self._reached_by}
        # The objects that the release reaches, and whose rows it leaves as they are: scripts too, for example.
        self.waiting: set[str] = set()
        self.candidate.preload_providers(filter(None, (target_of(self.candidate, id) for id in ids)))
        for group in _upstream_first(self.candidate, sorted(ids)):
            for id in group:
                self._decide(id)

    def causes(self, id: str) -> set[str]:
        """Return the edits whose changes reach an object."""
        sources = reachable([id], lambda each: self._reached_by.get(each, ()))
        changed = (each for each in sources if each in self._changes or each == id)
        return {edit for each in changed for edit in self._nearest_edits(each)}

    def is_reached_only_through(self, id: str, others: Container[str]) -> bool:
        reached_by = self._reached_by.get(id, ())
        return bool(reached_by) and id not in self._own_reasons and all(above in others for above in reached_by)

    def reason_to_wait(self, id: str, waiting: Collection[str]) -> str:
        """Say why a task must wait because the `waiting` objects upstream do, if it must."""
        if not waiting:
            return ""
        if self.is_reached_only_through(id, waiting):
            return f"the change reaches it only through {min(self._reached_by[id])}, which waits for its next run"
        for key, need in facts_in(self.candidate, id).needs.items():
            for writer in providers_for(self.candidate, id, key, need) if need.flows else ():
                lacking = self._unfilled_columns(writer, key) if writer in waiting else set()
                if used := lacking if need.star else lacking.intersection(need.columns):
                    return f"it reads {name_in(key)}.{min(used)}, which waits for the next run of {writer}"
        return ""

    def expected(self, at: datetime) -> tuple[PlannedBuild, ...]:
        """Return the builds as `apply` would do them at that time, if no table that is new here has rows already."""
        waiting, empty, builds = set(self.waiting), set[str](), []
        for id, build in self.builds.items():
            facts = facts_in(self.candidate, id)
            assert facts.build is not None
            unfilled = next((key for key, need in facts.needs.items() if self._is_unfilled(id, key, need, empty)), "")
            why = outside_schedule(facts.build, at) or self.reason_to_wait(id, waiting)
            why = why or (unfilled and never_filled(unfilled))
            if why and build.action != "wait":
                build = PlannedBuild(id, "wait", why)
                waiting.add(id)
            if id in waiting and self.is_new(id):
                empty.add(id)
            builds.append(build)
        return tuple(builds)

    def first_loads(self) -> list[str]:
        """Return the Pipelines and Streams that make their first load."""
        loading = (id for id, build in self.builds.items() if build.action == "build")
        return [id for id in loading if (build := facts_in(self.candidate, id).build) and not build.target]

    def without_builds(self) -> "BuildPlan":
        """Return a plan in which every task waits for its next run."""
        plan = copy(self)
        plan.builds = {id: PlannedBuild(id, "wait", "an earlier reconcile began to publish it") for id in self.builds}
        plan.findings = [finding for finding in self.findings if finding.code not in HISTORY_CODES]
        return plan

    def restated_projects(self) -> dict[str, str]:
        """Return each project that has a table restated, with one such task."""
        restated = (id for id, build in reversed(self.builds.items()) if build.action == "restate")
        return {project: id for id in restated if (project := facts_in(self.candidate, id).project)}

    def is_new(self, id: str) -> bool:
        """Whether the release puts a task's table where the task had none. It may find one there, and adopt it."""
        old, new = self._old(id).build, facts_in(self.candidate, id).build
        return not (old and new and old.place == new.place)

    def _old(self, id: str) -> Facts:
        return facts_in(self._base, self._edits[id].old_id if id in self._edits else id)

    @cached_property
    def _nearest_edits(self) -> Callable[[str], frozenset[str]]:
        return nearest_edits(self._base, self.candidate, self._edits)

    def _is_only_rolled_back(self, id: str) -> bool:
        """Whether it has `causes`, all of which are rollbacks. It lists none, as a long chain has as many as links."""
        return self._rollbacks_upstream(id) | self._rollbacks_at(id) == {True}

    def _rollbacks_at(self, id: str) -> set[bool]:
        return {edit in self._rolled_back for edit in self._nearest_edits(id)}

    @cached_property
    def _rollbacks_upstream(self) -> Callable[[str], frozenset[bool]]:
        return memoized_closure(
            lambda id: (self._rollbacks_at(id) if id in self._changes else (), self._reached_by.get(id, ()))
        )

    def _own_changes(self, id: str) -> Iterator[ChangedTable]:
        """Yield the values that an object's own new version changes, whatever becomes of its inputs."""
        old, new = self._old(id), facts_in(self.candidate, id)
        if id in self._edits:
            yield from swapped_parts(self._edits[id], new)
        for key, now in new.provides.items():
            is_target = now.dialect and (now.owns or now.is_alias or key == target_of(self.candidate, id))
            was = old.provides.get(old.build.target if old.build and old.build.target and is_target else key)
            if now.dialect:
                parts = _WHOLE if id in self._stale and new.build else _changed_values(old, new, was, now)
                yield from [(key, now, parts)] if parts != ChangedParts() else ()
            elif now.exit and was and was.value != now.value:  # an output
                yield key, now, _WHOLE

    def _own_reason(self, id: str) -> str:
        old, new = self._old(id).build, facts_in(self.candidate, id).build
        if new is None:
            return ""
        if old is None or old.place != new.place:
            return "it is new" if old is None else "it moves to another database"
        if id in self._stale:
            return "its inputs have changed since its last build"
        if id in self._changes or old.sql != new.sql:
            return "it is changed" if id in self._edits else self._upstream_reason(id)
        if old.layout != new.layout:
            return "its `physical` is changed"
        return "its tests, keys or outputs are changed" if old.checks != new.checks else ""

    def _upstream_reason(self, id: str) -> str:
        """Say why a task that nobody edited is built."""
        above = self._reached_by.get(id, set()) - {id}
        return f"it reads {min(above)}" if above else "a setting or a table that it uses is changed"

    def _readers_changes(self, user: str, key: str, need: Dependency, parts: ChangedParts) -> Iterator[ChangedTable]:
        if self._old(user).kind:  # a new reader is built in any case
            yield from passed_on(self._base, self.candidate, user, key, need, parts, user in self._edits)

    def _decide(self, id: str) -> None:
        facts = facts_in(self.candidate, id)
        if facts.build is None:
            self.waiting.update([id] if facts.runs != "never" else ())
            return
        why = self._own_reasons.get(id) or self._upstream_reason(id)
        if not facts.build.target:
            build = PlannedBuild(id, "build", "it is new, and makes its first load")
            if not self.is_new(id):
                build = PlannedBuild(id, "wait", "only its first load comes with a release")
        elif facts.replaces or self.is_new(id) or self._old(id).provides[self._old_target(id)].storage == "view":
            build = PlannedBuild(id, "build", why)
        else:
            build = self._with_history(id, facts.build, why)
        reason = self._own_reason_to_wait(id, facts.build) or self.reason_to_wait(id, self.waiting)
        self.builds[id] = build = PlannedBuild(id, "wait", reason) if reason and build.action != "wait" else build
        self.waiting.update([id] if build.action == "wait" else ())

    def _old_target(self, id: str) -> str:
        return target_of(self._base, self._edits[id].old_id if id in self._edits else id)

    def _with_history(self, id: str, facts: BuildFacts, why: str) -> PlannedBuild:
        """Decide what becomes of the rows that a live table has accumulated."""
        kept = PlannedBuild(id, "keep", f"{why}; its old rows keep the old logic, and the new SQL is tested on a copy")
        if id not in self._changes and id not in self._reached_by:
            return replace(kept, why=f"{why}; its rows stay as they are, and are tested on a copy")
        if any(MODES[each.mode].keeps_history for each in (facts, self._old(id).build) if each and each.mode):
            return replace(kept, why=f"{why}; a snapshot's history stays as it is, and the new SQL is tested on a copy")
        if self._is_only_rolled_back(id):
            restatement = replace(restatement_of(self.candidate, id, "all"), is_rollback=True)
            # The old type holds the old rows, and the others are computed again.
            edit = self._edits.get(id) or Edit(self._base.object(id), self.candidate.object(id))
            harmless = {fault.message for fault in narrowings(self._base, self.candidate, edit)}
            self.findings = [finding for finding in self.findings if finding.message not in harmless]
            return PlannedBuild(id, "restate", f"{why}; {range_words(restatement)}", restatement)
        table = name_in(facts.target)
        if facts.restate is None and (causes := sorted(self.causes(id))):
            by = "its own change" if id in causes else f"the change to {causes[0]}"
            message = f"{id} accumulates rows in {table}, and nothing says whether {by} applies to the old ones"
            fix = (
                f"add `restate: none` to {id} to keep them as they are, or `restate: all`, `restate: {{days: 30}}` or "
                "`restate: {from: 2026-01-31}` to compute them again; its Project may give one under `defaults`"
            )
            self._report(id, Fault("history-undecided", message, fix, field="mode"), causes)
            return PlannedBuild(id, "keep", f"{why}; what becomes of its old rows is undecided")
        if facts.restate in (None, "none"):
            return kept
        restatement = restatement_of(self.candidate, id, facts.restate or "all")
        if restatement.obstacle:
            message = f"the old rows of {table} cannot be computed again: {restatement.obstacle}"
            fix = f"give {id} `restate: none`, which keeps them, or change the SQL"
            if causes := sorted(self.causes(id)):
                self._report(id, Fault("cannot-restate", message, fix, field="restate"), causes)
            return kept
        return PlannedBuild(id, "restate", f"{why}; {range_words(restatement)}", restatement)

    def _report(self, id: str, fault: Fault, causes: list[str]) -> None:
        if obj := self.candidate.object(id):
            self.findings.append(obj.report(fault, tuple(causes)))

    def _own_reason_to_wait(self, id: str, build: BuildFacts) -> str:
        if build.wait_reason:
            return build.wait_reason
        candidate, facts = self.candidate, facts_in(self.candidate, id)
        if facts.has_lag and (streams := LagChains(candidate).joined_streams(id)):
            return f"only `serve` can give its inputs one moment of the Stream {streams[0]}"
        for other in (each for each in candidate.providers(build.target) if each != id):
            if (theirs := facts_in(candidate, other)).runs != "never":
                who = f"{other} writes" if theirs.build else f"the script {other} writes"
                return f"its table has several writers: {who} it too"
        for key, need in facts.needs.items():
            may_wait = key.startswith("output:") or (key.startswith(TABLE) and not build.can_redirect)
            for other in providers_for(candidate, id, key, need) if may_wait else ():  # each costs a read of the index
                if key.startswith("output:") and not self._old(other).kind and other in self.waiting:
                    return missing_output(other)
                if key.startswith(TABLE) and other in self.builds and other not in self.waiting:
                    return f"its SQL cannot be analysed, so it cannot be pointed at the new rows of {other}"
        return ""

    def _unfilled_columns(self, writer: str, key: str) -> set[str]:
        """Return the columns that a table which waits has no values for yet: the new ones, and the retyped ones."""
        old, now = self._old(writer), facts_in(self.candidate, writer).provides[key]
        was = old.provides.get(self._old_target(writer) or key)
        if was is None or was.open or not now.owns:
            return set()
        edit = self._edits.get(writer)
        renames = all_table_directives(edit, [was]).column_renames if edit else {}
        types = was.types()

        return {name for name, type in now.types().items() if types.get(renames.get(name, name), "") != type}

    def _is_unfilled(self, id: str, key: str, need: Dependency, empty: Container[str]) -> bool:
        """Whether a task reads a table that this release creates, and does not fill."""
        if not (need.flows and need.access == "read" and key.startswith(TABLE)) or self._base.providers(key):
            return False

        def fills(writer: str) -> bool:
            facts = facts_in(self.candidate, writer)
            is_renamed = len(facts.owned_tables()) == len(self._old(writer).owned_tables()) == 1
            if is_renamed and not (facts.build and self.is_new(writer)):
                return True
            if facts.runs == "never":
                return facts.provides[key].storage != "accumulates"
            return writer in self.builds and writer not in empty

        writers = providers_for(self.candidate, id, key, need)
        return bool(writers) and not any(map(fills, writers))


def _upstream_first(state: RepoState, ids: list[str]) -> Iterator[list[str]]:
    """Yield the objects in dependency order, with the members of a cycle together.

    It follows `downstream`, whose part of the index is loaded already. `upstream` would read more of it.
    """
    above = defaultdict[str, list[str]](list)
    for id in ids:
        for reader in set(downstream(state, id)):
            above[reader].append(id)
    return strong_components(ids, above.__getitem__)


def _changed_values(old: Facts, new: Facts, was: Provision | None, now: Provision) -> ChangedParts:
    """Compare two versions of a table by what decides its values, so without masks, grants or a declared default."""
    is_declared = new.runs == "never"
    if was is None:
        return _WHOLE if not is_declared or now.storage == "rebuilt" else ChangedParts()

    def columns(table: Provision) -> set[tuple[str, object]]:
        return {(c.name, (c.type, None if is_declared else (c.expression, c.sources))) for c in table.columns or ()}

    # Declaring the columns of someone else's table changes none of their values.
    differing = set() if is_declared and now.storage == "elsewhere" else columns(was) ^ columns(now)
    rows = was.rows != now.rows or old.loading != new.loading
    if old.build and new.build and new.build.target:
        is_edited = old.build.sql != new.build.sql or old.build.parameters != new.build.parameters
        rows |= is_edited and (old.opaque or new.opaque or now.open)
        rows |= old.build.parameters != new.build.parameters and not differing
        rows |= old.build.mode != new.build.mode
    elif not is_declared:
        rows |= (old.opaque or new.opaque or now.open) and old.behaviour != new.behaviour
    return ChangedParts(frozenset(name for name, _ in differing), rows)


def switched_in_turn(candidate: RepoState, builds: Iterable[PlannedBuild]) -> tuple[str, ...]:
    """Return the Connections on which several tables are built, and whose engine switches one at a time."""
    tables = Counter[str]()
    for facts in (facts_in(candidate, build.id) for build in builds if build.action in ("build", "restate")):
        target = facts.build.target if facts.build else ""
        if target and not abilities_of(facts.provides[target].dialect).switches_together:
            tables[split_table_key(target)[0]] += 1
    return tuple(sorted(connection for connection, count in tables.items() if count > 1))


def outside_schedule(build: BuildFacts, at: datetime) -> str:
    if build.start is not None and at.timestamp() < build.start:
        return "its schedule has not started"
    return "its schedule has ended" if build.end is not None and at.timestamp() > build.end else ""


def never_filled(key: str) -> str:
    return f"its input {name_in(key)} has never been filled"


def missing_output(parent: str) -> str:
    return f"it needs an output of {parent}, which has not run"
