"""Extends a selection of edits to all that must ship with it."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from reconciler.model.graphs import memoized_closure, reachable
from reconciler.model.plans import Edit, ObjectReason, Reason, Scope
from reconciler.model.repo_state import RepoState, facts_in, providers_for, value_of
from reconciler.planning.relations import Requirements


class Selection(NamedTuple):
    reasons: dict[str, Reason]
    left_out: tuple[ObjectReason, ...]
    stale: dict[str, set[str]]  # an optional edit that stays behind -> the chosen ones that will run on its old logic
    needed_by: dict[str, set[str]]


def select_with_requirements(
    base: RepoState,
    full: RepoState,
    offered: Mapping[str, Edit],
    requires: Requirements,
    selected: Collection[str],
    scope: Scope,
    barred: Mapping[str, str],
) -> Selection:
    required_by: dict[str, set[str]] = defaultdict(set)
    for id, others in requires.items():
        for other in others:
            required_by[other].add(id)
    excluded = reachable(barred, lambda id: required_by[id])
    wanted = {id for id in selected if id not in excluded}

    def with_required(ids: Collection[str]) -> set[str]:
        return set(ids) if scope == "selected" else reachable(ids, lambda id: requires[id])

    def is_optional(id: str) -> bool:
        edit = offered.get(id)
        return bool(edit and edit.after) and facts_in(base, offered[id].old_id).meaning != facts_in(full, id).meaning

    @cache
    def is_set_anew(key: str) -> bool:
        return bool(value_of(base, key) != value_of(full, key))

    def above(id: str) -> Iterator[str]:
        for key, need in facts_in(full, id).needs.items():
            if need.flows or is_set_anew(key):
                yield from providers_for(full, id, key, need)

    core = with_required(wanted)
    chosen, fresh = set(core), core
    below: dict[str, set[str]] = defaultdict(set)
    walked: set[str] = set()

    def unwalked_above(id: str) -> list[str]:
        parents = [] if id in walked else list(above(id))
        walked.add(id)
        for parent in parents:
            below[parent].add(id)
        return parents

    optional: set[str] = set()
    while fresh and len(chosen) < len(offered):
        optional |= set(filter(is_optional, reachable(fresh, unwalked_above)))
        fresh = with_required(optional - excluded) - chosen if scope == "all" else set()
        chosen |= fresh

    def until_chosen(id: str) -> tuple[Collection[str], Collection[str]]:
        return ([id], ()) if id in chosen else ((), below[id])

    first_chosen = memoized_closure(until_chosen)

    def nearest_chosen(id: str) -> set[str]:
        return {each for user in below[id] for each in first_chosen(user)} - {id}

    reasons: dict[str, Reason] = {
        id: "selected" if id in wanted else "required" if id in core or id not in optional else "optional"
        for id in chosen
    }
    needed_by = {id: required_by[id] & chosen for id in chosen}
    needed_by |= {id: needed_by[id] | nearest_chosen(id) for id in chosen if reasons[id] == "optional"}
    stale = {id: {user for user in nearest_chosen(id) if id not in requires[user]} for id in optional - chosen}
    missed = excluded & {*selected, *(optional if scope == "all" else ())}
    left_out = [
        ObjectReason(id, barred.get(id) or _held_back_by(requires, id, excluded))
        for id in sorted(reachable(missed, lambda id: requires[id].keys() & excluded))
    ]
    return Selection(reasons, tuple(left_out), stale, needed_by)


def _held_back_by(requires: Requirements, id: str, excluded: set[str]) -> str:
    other = min(requires[id].keys() & excluded)
    return f"it requires {other}: {requires[id][other].why}"
