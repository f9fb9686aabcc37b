"""Selectors and filters, as the commands take them."""

from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime
from difflib import get_close_matches
from fnmatch import fnmatchcase

from msgspec import Struct

from reconciler.model.diagnostics import CannotRun
from reconciler.model.objects import Object, normalized_name


class Filters(Struct, frozen=True):
    """The filters of a listing. Each is a list of values in lower case, any of which matches."""

    project: tuple[str, ...] = ()
    kind: tuple[str, ...] = ()
    change: tuple[str, ...] = ()
    person: tuple[str, ...] = ()
    status: tuple[str, ...] = ()
    release: tuple[str, ...] = ()
    since: datetime | None = None
    until: datetime | None = None

    def keep(self, at: datetime, **values: str | None) -> bool:
        return (
            (self.since is None or at >= self.since)
            and (self.until is None or at <= self.until)
            and all(
                not getattr(self, name) or (value or "").lower() in getattr(self, name)
                for name, value in values.items()
            )
        )


NO_FILTERS = Filters()


def bare_name(id: str) -> str:
    return id.rpartition("/" if "/" in id else ":")[2]


def id_named(text: str, ids: Collection[str]) -> str | None:
    """Return the id that a text means: an id in any letter case, or a bare name that is unique."""
    if (text := normalized_name(text)) in ids:
        return text
    found = sorted(id for id in ids if text.lower() in (id.lower(), bare_name(id).lower()))
    if len(found) > 1:
        raise CannotRun(f"{text!r} could be {' or '.join(found)}", "give the whole id")
    return found[0] if found else None


def select(
    selectors: Sequence[str], ids: Collection[str], versions: Callable[[str], Iterable[Object]], among: str
) -> set[str]:
    """Return the ids that the selectors match. `among` describes `ids`, for the error if a selector matches none."""
    chosen: set[str] = set()
    for selector in selectors:
        pattern = normalized_name(selector).lower()
        if pattern.startswith("tag:"):
            found = {id for id in ids for obj in versions(id) if pattern[4:] in _tags(obj)}
        elif any(character in pattern for character in "*?["):
            found = {
                id for id in ids if fnmatchcase(id.lower(), pattern) or fnmatchcase(bare_name(id).lower(), pattern)
            }
        else:
            found = {named} if (named := id_named(selector, ids)) else set()
        if not found:
            raise nothing_named(selector, ids, among)
        chosen |= found
    return chosen


def nothing_named(text: str, ids: Iterable[str], among: str) -> CannotRun:
    spellings = {spelling.lower(): id for id in sorted(ids, reverse=True) for spelling in (id, bare_name(id))}
    fix = "give an id such as sales/orders, a glob such as 'sales/*', or tag:NAME"
    if near := get_close_matches(text.lower(), spellings, n=1, cutoff=0.6):
        fix = f"did you mean {spellings[near[0]]}?"
    return CannotRun(f"{text!r} matches no {among}", fix)


def _tags(obj: Object) -> list[str]:
    return [] if obj.problems else [tag.lower() for tag in obj.spec.get("tags", ())]
