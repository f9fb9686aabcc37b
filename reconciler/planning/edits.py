"""From the differences between dev and prod to edits: which side is ahead, and how to undo one without loss."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from reconciler.model.facts import Provision
from reconciler.model.objects import Directives, Object, digest_of
from reconciler.model.plans import Edit, PendingState
from reconciler.sql.dialects.types import widens
from reconciler.sql.names import column_name


def meaningful(edits: Mapping[str, Edit]) -> dict[str, Edit]:
    return {id: edit for id, edit in edits.items() if digest_of(edit.before) != digest_of(edit.after)}


def releasable(edits: Mapping[str, Edit]) -> dict[str, Edit]:
    """Return the edits that change a digest, and those that swap columns or allow a loss, which no digest shows."""
    changed = meaningful(edits)
    others = ((id, edit) for id, edit in edits.items() if id not in changed)
    return changed | {id: edit for id, edit in others if swapped_columns(edit) or allows_loss(edit)}


def allows_loss(edit: Edit) -> bool:
    """Whether an edit adds to `allow_data_loss`. The change that causes the loss may be another object's."""
    return bool(edit.after and fresh_directives(edit.before, edit.after).allow_data_loss)


def swapped_columns(edit: Edit) -> dict[str, str]:
    """Map the new name to the old, for each column that `renamed_from` gives another renamed column's name."""
    renames = fresh_directives(edit.before, edit.after).column_renames if edit.before and edit.after else {}
    taken = {was.lower() for to, was in renames.items() if was.lower() != to.lower()}
    return {to: was for to, was in renames.items() if to.lower() in taken}


def doubtful_deletes(edits: Mapping[str, Edit], newly_unreadable: Collection[str]) -> set[str]:
    """Return the objects that seem deleted, but may be in an unreadable file, or have a typo in their id."""
    faulty = [edit.latest for edit in edits.values() if edit.type == "new" and edit.latest.problems]
    names, files = {obj.name.lower() for obj in faulty}, {obj.file for obj in faulty}
    return {
        id
        for id, edit in edits.items()
        if edit.type == "delete"
        and (newly_unreadable or edit.latest.name.lower() in names or edit.latest.file in files)
    }


def with_renames(edits: Mapping[str, Edit]) -> dict[str, Edit]:
    """Join each new object to the deleted one that it says it was renamed from, or whose id differs only in case."""
    joined, deleted = dict(edits), {id.lower(): id for id, edit in edits.items() if edit.type == "delete"}
    for id, edit in sorted(edits.items()):
        old = joined.get(deleted.get(id.lower()) or edit.latest.directives.renamed_from or "")
        if edit.type == "new" and old and old.type == "delete":
            joined[id] = Edit(joined.pop(old.id).before, edit.after)
    return joined


def fresh_directives(before: Object | None, after: Object) -> Directives:
    """Return the directives that are new in a version. One that the old version had was about an earlier change."""
    old, new = before.directives if before else Directives(), after.directives
    return Directives(
        before.id if before and before.id != after.id else None,
        dict(sorted(new.column_renames.items() - old.column_renames.items())),
        dict(sorted(new.allow_data_loss.items() - old.allow_data_loss.items())),
        new.reset_state if new.reset_state != old.reset_state else {},
    )


def combined_directives(first: Directives, second: Directives) -> Directives:
    """Combine two changes' renames and permitted losses, for when the version between them is never published."""
    renames = {to: was for to, was in first.column_renames.items() if to not in second.column_renames.values()}
    renames |= {to: first.column_renames.get(was, was) for to, was in second.column_renames.items()}
    lost = {first.column_renames.get(name, name): why for name, why in second.allow_data_loss.items()}
    return Directives(first.renamed_from or second.renamed_from, renames, first.allow_data_loss | lost)


def table_directives(edit: Edit, table: Provision | None) -> Directives:
    """Return an edit's renames and permitted losses for the old version's table, named as in the database."""
    if not (edit.after and table):
        return Directives()
    fresh, columns = fresh_directives(edit.before, edit.after), table.types()
    fold = partial(column_name, dialect=table.dialect)
    asked = {fold(to): fold(was) for to, was in fresh.column_renames.items()}
    possible = {to: was for to, was in asked.items() if was in columns and to != was}
    renames = {to: was for to, was in possible.items() if to not in columns or to in possible.values()}
    allowed = {fold(name): why for name, why in fresh.allow_data_loss.items()}
    allowed |= {was: allowed[to] for to, was in renames.items() if to in allowed}
    allowed |= {to: allowed[was] for to, was in renames.items() if was in allowed}
    return Directives(None, renames, allowed)


def all_table_directives(edit: Edit, tables: Iterable[Provision]) -> Directives:
    each = [table_directives(edit, table) for table in tables]
    renames = {to: was for one in each for to, was in one.column_renames.items()}
    return Directives(None, renames, {name: why for one in each for name, why in one.allow_data_loss.items()})


def release_digest(edits: Iterable[Edit]) -> str:
    rows = sorted((edit.id, edit.old_id, digest_of(edit.before), digest_of(edit.after)) for edit in edits)
    return "sha256:" + sha256(msgspec.json.encode(rows)).hexdigest()


def rollback_version(then: Object, now: Object, table: Provision | None) -> Object:
    """Return `then` with renames inverted. Where rows accumulate, added columns stay, and so do widened types."""
    renames = fresh_directives(then, now).column_renames
    directives = Directives(now.id if now.id != then.id else None, {was: to for to, was in renames.items()})
    restored = replace(then, directives=directives)
    if not (table and table.storage == "accumulates" and _is_written_out(then) and _is_written_out(now)):
        return restored
    current = {renames.get(column["name"], column["name"]).lower(): column for column in now.spec["columns"]}
    columns: list[dict[str, Any]] = []
    for column in then.spec["columns"]:
        later = current.pop(column["name"].lower(), None)
        if later is None:
            columns.append({**column, "nullable": column["nullable"] or "default" not in column})  # it returns empty
        else:
            fits = widens(later["type"], column["type"], table.dialect)
            columns.append(column if fits else {**column, "type": later["type"]})
    # The restored writers do not know the kept columns.
    columns += [{**column, "nullable": True} for column in current.values()]
    return replace(restored, spec={**then.spec, "columns": columns})


def _is_written_out(obj: Object) -> bool:
    return bool(obj.spec.get("columns")) and all("type" in column for column in obj.spec["columns"])


class Version(NamedTuple):
    digest: str | None  # None while the object is absent
    at: int = 0  # when it reached the branch


def three_way_state(dev: Sequence[Version], prod: Sequence[Version]) -> PendingState:
    """Say which side is ahead. Both lists start at the same version, repeat none in a row, and end differently."""
    outcomes = {
        "pending" if j == len(prod) - 1 else "prod-ahead" if i == len(dev) - 1 else "conflict"
        for i, j in _ends_of_longest_alignments([v.digest for v in dev], [v.digest for v in prod])
    }
    if outcomes == {"pending"} and not _turned_back_later(prod, dev):
        return "pending"
    if outcomes == {"prod-ahead"} and not _turned_back_later(dev, prod):
        return "prod-ahead"
    return "conflict"


def _ends_of_longest_alignments(dev: list[str | None], prod: list[str | None]) -> list[tuple[int, int]]:
    above = [0] * (len(prod) + 1)
    matches = []
    for i, mine in enumerate(dev):
        row = [0]
        for j, theirs in enumerate(prod):
            if mine == theirs:
                matches.append((above[j] + 1, i, j))
            row.append(above[j] + 1 if mine == theirs else max(above[j + 1], row[j]))
        above = row
    return [(i, j) for length, i, j in matches if length == above[-1]]


def _turned_back_later(behind: Sequence[Version], ahead: Sequence[Version]) -> bool:
    """Whether the side that looks behind has undone the other's version since the other reached it.

    With dev at 1, 2, 1, 2 and prod at 1, 2, 1, the order alone cannot tell a released revert from a rollback.
    """
    return (
        len(behind) > 2
        and behind[-2].digest == ahead[-1].digest
        and behind[-1].digest in (version.digest for version in behind[:-2])
        and behind[-1].at > ahead[-1].at
    )
