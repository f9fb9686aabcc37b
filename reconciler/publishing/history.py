"""Looking things up in the ledger."""

from collections.abc import Callable, Iterator
from datetime import datetime

from reconciler.index.sources import shown_document
from reconciler.ledger.ledger import Ledger
from reconciler.ledger.records import from_store
from reconciler.model.diagnostics import CannotRun
from reconciler.model.results import Result, VersionReport
from reconciler.planning.selectors import Filters, id_named, nothing_named, refuse_unknown_projects


def history(ledger: Ledger, name: str | None, filters: Filters) -> Iterator[Result]:
    """Yield the ledger's results that pass the filters, newest first."""
    if filters.project:
        refuse_unknown_projects(filters, [*ledger.heads.keys(), *ledger.waiting.keys(), *ledger.unapproved.keys()])
    return filter(result_filter(ledger, name, filters), ledger.results())


def result_filter(ledger: Ledger, name: str | None, filters: Filters) -> Callable[[Result], bool]:
    """Return the test of whether a result passes the filters. An object's history includes its former ids."""
    ids: set[str] = set()
    if name:
        head = ledger.heads.get(id := _known_id(ledger, name))
        ids = {id, *(head.former_ids if head else ())}
    return lambda result: (
        (not ids or result.id in ids)
        and filters.keep(
            datetime.fromisoformat(result.at),
            project=result.project,
            kind=result.kind,
            change=result.change,
            person=result.release.publisher,
            status=result.status,
            release=result.release.name,
        )
    )


def version_report(ledger: Ledger, reference: str) -> VersionReport:
    name, _, number = reference.partition("@")
    if number and not (number.isascii() and number.isdigit() and int(number)):
        raise CannotRun(f"{number!r} is not a version", "versions count from 1, as in sales/orders@2")
    id = _known_id(ledger, name)
    head, published = ledger.heads.get(id), ledger.published(id, int(number) if number else None)
    versions = tuple(range(1, head.version + 1)) if head else ()
    if head and published:
        is_live = head.live and published.result.version == head.version
        return VersionReport(
            published.result, is_live, versions, published.object.file, shown_document(published.object)
        )
    waiting, unapproved = ledger.waiting.get(id), ledger.unapproved.get(id)
    obj, result = (waiting.object, waiting.last) if waiting else (None, None)
    if unapproved and not result:
        obj, result = unapproved.object, unapproved.result
    if number or obj is None or result is None:
        known = f"its versions are 1 to {head.version}" if head else "none of it has been published yet"
        raise CannotRun(f"{id} has no version {number}".rstrip(), known)
    return VersionReport(result, False, versions, obj.file, shown_document(from_store(obj)))


def _known_id(ledger: Ledger, name: str) -> str:
    if ledger.heads.get(name):
        return name
    ids = {*ledger.heads.keys(), *ledger.waiting.keys(), *ledger.unapproved.keys()}
    if id := id_named(name, ids):
        return id
    raise nothing_named(name, ids, "object in the ledger")
