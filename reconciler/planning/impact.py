"""How much an edit matters, and which columns downstream it reaches."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from reconciler.model.facts import Column, Dependency, Facts, Provision, object_key
from reconciler.model.plans import Affected, Edit, Impact
from reconciler.model.repo_state import RepoState, facts_in, value_of
from reconciler.planning.edits import swapped_columns
from reconciler.sql.dialects.types import widens

_NOTHING = Provision()


def impact_of(base: RepoState, candidate: RepoState, edit: Edit) -> Impact:
    old, new = facts_in(base, edit.old_id), facts_in(candidate, edit.id)
    tables = [(provision, new.provides.get(key)) for key, provision in old.provides.items() if provision.dialect]
    if edit.after is None:
        return "breaking" if any(was.owns for was, _ in tables) else "logic"
    if edit.after.problems or new.opaque:
        return "cosmetic" if old.meaning == new.meaning and not edit.after.problems else "unknown"
    if edit.before is None:
        return "additive"
    if any(was.owns and _breaks(was, now) for was, now in tables):
        return "breaking"
    if swapped_columns(edit):
        return "logic"
    if old.meaning == new.meaning and all(was == now for was, now in tables):
        return "cosmetic"
    if old.opaque:
        return "unknown"
    grows = [now is not None and _keeps_its_values(was, now) for was, now in tables]
    return "additive" if old.behaviour == new.behaviour and grows and all(grows) else "logic"


def _breaks(was: Provision, now: Provision | None) -> bool:
    if now is None:
        return True
    types = now.types()
    return any(
        (name not in types and not now.open)
        or (type_ and (new := types.get(name)) and not widens(type_, new, now.dialect))
        for name, type_ in was.types().items()
    )


def _keeps_its_values(was: Provision, now: Provision) -> bool:
    """Whether a table's values stay the same, given that its types have at most widened."""

    def untyped(provision: Provision) -> set[Column]:
        return {replace(column, type=None) for column in provision.columns or ()}

    return was.rows == now.rows and untyped(was) <= untyped(now)


class _ChangedParts(NamedTuple):
    """The columns of one table that may come out differently, and whether its rows may."""

    columns: frozenset[str] = frozenset()
    rows: bool = False


def downstream_impact(
    base: RepoState, candidate: RepoState, edit: Edit, edited: Collection[str]
) -> tuple[tuple[Affected, ...], set[tuple[str, str]]]:
    """Return what is downstream of an edit by column, and the links that lead there. New objects do not count."""
    affected: dict[str, set[str]] = defaultdict(set)
    links: set[tuple[str, str]] = set()
    known: dict[tuple[str, str], _ChangedParts] = {}
    todo: deque[tuple[str, str, bool]] = deque()

    def soil(id: str, key: str, provision: Provision, dirt: _ChangedParts) -> None:
        was = known.get((id, key), _ChangedParts())
        now = _ChangedParts(was.columns | dirt.columns, was.rows or dirt.rows)
        if now != was:
            known[id, key] = now
            todo.append((id, key, provision.owns))
            if provision.dialect and id != edit.id:
                affected[id].update(provision.types() if now.rows else now.columns)

    old, new = facts_in(base, edit.old_id), facts_in(candidate, edit.id)
    if old.meaning != new.meaning or old.provides != new.provides:
        for key, provision, dirt in _differences(old, new):
            if provision.dialect or value_of(base, key) != value_of(candidate, key):
                soil(edit.id, key, provision, dirt)
    if swapped := swapped_columns(edit):
        for key, provision in new.owned_tables().items():
            soil(
                edit.id,
                key,
                provision,
                _ChangedParts(frozenset(name.lower() for name in (*swapped, *swapped.values()))),
            )
    preloaded = 0  # how many at the front of the queue
    while todo:
        if not preloaded:
            candidate.preload({user for _, key, _ in todo for user in candidate.users(key)})
            preloaded = len(todo)
        preloaded -= 1
        id, key, owns = todo.popleft()
        for user, need in candidate.users(key).items():
            is_new = user in edited and not base.facts(user)
            if user in (id, edit.id) or is_new or (need.owner_only and not owns):
                continue
            reached = list(_passed_on(base, candidate, user, key, need, known[id, key], user in edited))
            if reached:
                affected[user].update(())
                links.add((id, user))
            for each in reached:
                soil(user, *each)
    return tuple(Affected(id, tuple(sorted(columns))) for id, columns in sorted(affected.items())), links


def _differences(old: Facts, new: Facts) -> Iterator[tuple[str, Provision, _ChangedParts]]:
    for key, provision in (old.provides | new.provides).items():
        was, now = old.provides.get(key, _NOTHING), new.provides.get(key, _NOTHING)
        if provision.dialect or provision.value is not None:
            differing: set[Column] = set(was.columns or ()) ^ set(now.columns or ())
            rows = (
                (was.rows, was.storage, was.row_filters, was.value)
                != (now.rows, now.storage, now.row_filters, now.value)
                or _NOTHING in (was, now)
                or old.opaque
                or new.opaque
                or old.loading != new.loading
            )
            if rows or differing:
                yield key, provision, _ChangedParts(frozenset(column.name for column in differing), rows)


def _passed_on(
    base: RepoState, candidate: RepoState, user: str, key: str, need: Dependency, dirt: _ChangedParts, is_edited: bool
) -> Iterator[tuple[str, Provision, _ChangedParts]]:
    now = facts_in(candidate, user)
    versions = [now]
    if user in candidate.touched and (now.unresolved or not is_edited):
        versions.append(facts_in(base, user))  # only the old facts know where a column that is gone went
        if not is_edited and (need.star or not need.flows):
            yield from _differences(versions[1], now)
    if not need.flows:
        return
    needs = [facts.needs[key] for facts in versions if key in facts.needs]
    rows = dirt.rows or now.opaque or any(not dirt.columns.isdisjoint(each.row_columns) for each in needs)
    if _ends_the_trail(now) and (rows or need.star or any(not dirt.columns.isdisjoint(e.columns) for e in needs)):
        yield object_key(user), _NOTHING, _ChangedParts()
    fed = {} if now.opaque else _tables_fed_by(key, versions)
    for made, provision in now.provides.items():
        if provision.dialect and (made != key or not need.owner_only):
            columns = frozenset(
                column.name
                for facts in versions
                for column in facts.provides.get(made, _NOTHING).columns or ()
                if any(source == key and name in dirt.columns for source, name in column.sources)
            )
            is_open = need.star and provision.open
            whole = rows or is_open
            if fed:
                whole = made in fed and (dirt.rows or is_open or not dirt.columns.isdisjoint(fed[made]))
            if whole or columns:
                yield made, provision, _ChangedParts(columns, whole)


def _tables_fed_by(key: str, versions: list[Facts]) -> dict[str, set[str]]:
    """Map each table that `key` feeds to the columns of `key` that decide its rows. Empty if that is not known."""
    fed = defaultdict(set)
    for made, provision in (each for facts in versions for each in facts.provides.items()):
        for source, name in provision.inputs or ():
            if source == key:
                fed[made].add(name)
    return fed


def _ends_the_trail(facts: Facts) -> bool:
    """Whether an object only describes columns, or puts them where no table shows it: in a file, or by a script."""
    writes_a_file = any(provision.exit and provision.value is None for provision in facts.provides.values())
    return writes_a_file or not any(provision.dialect for provision in facts.provides.values())
