"""Compares what is live with the databases, and repairs what it can."""

from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple
from uuid import uuid4

from msgspec.structs import replace

from reconciler.catalog.workspace import Workspace
from reconciler.kinds import kind_of
from reconciler.kinds.protocol import Handover
from reconciler.model.drift import Drifted
from reconciler.model.findings import Finding
from reconciler.model.graphs import components
from reconciler.model.objects import Directives
from reconciler.model.snapshot import Snapshot, facts_in, upstream, value_of
from reconciler.model.work import Publication, WorkFailed
from reconciler.repo.ledger import Ledger
from reconciler.running.placing import placed_work
from reconciler.running.sessions import Sessions


class DriftReport(NamedTuple):
    drifted: list[Drifted]
    findings: list[Finding]  # of objects that could not be compared or repaired


def survey(
    workspace: Workspace, ledger: Ledger, live: Snapshot, ids: Iterable[str], repair: Callable[[], None] | None = None
) -> DriftReport:
    """With `repair`, which raises once the lease is lost, it mends upstream objects before it looks at the next."""
    report = DriftReport([], [])
    with Sessions(live.object, workspace.root, workspace.tell) as sessions:
        for id in _upstream_first(live, ids):
            try:
                report.drifted.extend(_compare(id, _publication(workspace, ledger, live, id), sessions, repair))
            except WorkFailed as failure:
                report.findings.append(Finding(failure.code, f"{id}: {failure.message}", id=id))
    return report._replace(drifted=_with_new_columns_at_their_source(live, report.drifted))


def _with_new_columns_at_their_source(live: Snapshot, drifted: list[Drifted]) -> list[Drifted]:
    """An external Table may leave columns undeclared. One is drift once a `select *` gives it, and that Table's."""
    undeclared = {
        (each.id, (each.drift.column or "").lower()): each
        for each in drifted
        if each.drift.code == "extra-column" and _is_external(live, each.id)
    }
    kept = [each for each in drifted if each not in undeclared.values()]
    for place, each in enumerate(kept):
        if each.drift.code == "new-source-column":
            sources = ((id, (each.drift.column or "").lower()) for id in upstream(live, each.id))
            if source := next(filter(None, map(undeclared.get, sources)), None):
                message = (
                    f"column {source.drift.column} is new, and `select *` leaves it out until a release declares it"
                )
                kept[place] = source._replace(drift=replace(source.drift, message=message))
    return list(dict.fromkeys(kept))


def _is_external(live: Snapshot, id: str) -> bool:
    table = facts_in(live, id).owned_table()
    return table is not None and table.storage == "elsewhere"


def _upstream_first(live: Snapshot, ids: Iterable[str]) -> list[str]:
    owners = {id for id in ids if facts_in(live, id).owned_table()}
    groups = components(sorted(owners), lambda id: sorted(upstream(live, id)))
    return [id for group in groups for id in group if id in owners]


def _publication(workspace: Workspace, ledger: Ledger, live: Snapshot, id: str) -> Publication:
    published, head = ledger.published(id), ledger.heads.get(id)
    if not (published and head) or ledger.stale.get(id):
        return Publication()  # its difference is the overdue refresh, which apply reports
    tree = workspace.tree(published.result.release.commit)
    handover = Handover(head.holds, Directives(), lambda path: tree.read(path) or b"", datetime.now(UTC))
    return kind_of(published.object).publish(published.object, partial(value_of, live), handover)


def _compare(
    id: str, publication: Publication, sessions: Sessions, repair: Callable[[], None] | None
) -> Iterator[Drifted]:
    for connection, work in placed_work(publication, sessions.engine).items():
        engine = sessions.engine(connection)
        before = after = engine.drift(work)
        if repair and any(drift.repairable for drift in before):
            engine.repair(work, uuid4().hex, repair)
            after = engine.drift(work)
        yield from (Drifted(id, drift, drift not in after) for drift in dict.fromkeys([*before, *after]))
