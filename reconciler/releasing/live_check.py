"""`check --live`: the production databases' word on a change that nobody has reviewed yet."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from reconciler.catalog.workspace import Workspace
from reconciler.engines.protocol import Engine
from reconciler.kinds import kind_of
from reconciler.kinds.protocol import Handover
from reconciler.language.sql import normal_type
from reconciler.model.drift import Found
from reconciler.model.facts import Offer
from reconciler.model.findings import Fault, Finding
from reconciler.model.keys import TABLE, connection_key, name_in, place_in
from reconciler.model.objects import Directives, Object
from reconciler.model.snapshot import Snapshot, facts_in, source_of, value_of
from reconciler.model.work import EnsureTable, EnsureView, VerifyQuery, VerifyScript, VerifyTable, Work, WorkFailed
from reconciler.planning.decision import Decision
from reconciler.publishing.apply import open_ledger
from reconciler.running.placing import placed_work
from reconciler.running.sessions import Sessions


def live_findings(workspace: Workspace, decision: Decision) -> Iterator[Finding]:
    """Only live Connections are opened, so that a change cannot send a secret to a host of its choice."""
    ledger = open_ledger(workspace, fetch=True)
    blocked = {finding.id for finding in decision.findings if finding.severity == "error"}
    with Sessions(ledger.live, workspace.root, workspace.tell) as sessions:

        def engine(name: str) -> Engine:
            if not ledger.live(connection_key(name)):
                raise WorkFailed("not-live", f"connection {name} is not live yet, so it is not asked")
            return sessions.engine(name)

        for obj in (edit.after for edit in decision.in_order() if edit.after and edit.id not in blocked):
            try:
                found = {key: list(_compared(decision, obj, key, engine)) for key in _tables(decision, obj)}
                if not any(found.values()):  # or the database would only say the same again
                    _judge(decision.candidate, obj, engine)
                faults = [
                    fault for key, own in found.items() if not _is_published_with_it(decision, key) for fault in own
                ]
            except WorkFailed as failure:
                fix = "correct it, or apply will fail on it"
                faults = [Fault(failure.code, f"{obj.id}: {failure.message}", fix, "warning", "sql")]
            yield from map(obj.report, faults)


def _is_published_with_it(decision: Decision, key: str) -> bool:
    """Whether this change gives the table its shape. An external Table only describes one."""
    source = source_of(decision.candidate, key)
    return source is not None and source[0] in decision.edits and source[1].storage != "elsewhere"


def _tables(decision: Decision, obj: Object) -> list[str]:
    needs = facts_in(decision.candidate, obj.id).needs
    return [key for key, need in needs.items() if key.startswith(TABLE) and need.absent != "fine"]


def _compared(decision: Decision, obj: Object, key: str, engine: Callable[[str], Engine]) -> Iterator[Fault]:
    connection, table = place_in(key)
    found, source = engine(connection).look_at(table), source_of(decision.candidate, key)
    fix = f"release {source[0]} first, or with it" if source else "create it, or correct the name"
    field = facts_in(decision.candidate, obj.id).needs[key].field
    if found is None:
        message = f"{obj.id} uses {name_in(key)}, which the production database lacks"
        yield Fault("table-missing-in-prod", message, fix, "warning", field, table.name)
    elif source and (differing := _differing(source[1], found)):
        message = f"{obj.id} uses {name_in(key)}, which differs in the production database in {', '.join(differing)}"
        yield Fault("table-schema-differs", message, fix, "warning", field, table.name)


def _differing(offer: Offer, found: Found) -> list[str]:
    actual: dict[str, str | None] = {column.name.lower(): None for column in found.columns}
    for column in found.columns:
        with suppress(ValueError):
            actual[column.name.lower()] = normal_type(column.type, offer.dialect)
    return [
        name
        for name, type_ in offer.types().items()
        if (name.lower() not in actual and not offer.open) or (type_ and actual.get(name.lower()) not in (None, type_))
    ]


def _judge(candidate: Snapshot, obj: Object, engine: Callable[[str], Engine]) -> None:
    handover = Handover((), Directives(), lambda _: b"", datetime.now(UTC))
    publication = kind_of(obj).publish(obj, partial(value_of, candidate), handover)
    for connection, placed in placed_work(publication, engine).items():
        if work := [each for each in map(_looking, placed) if each]:
            engine(connection).try_out(work)


def _looking(work: Work) -> Work | None:
    if isinstance(work, EnsureTable | EnsureView):
        # An incremental query may read a target that only publishing will create.
        is_whole = not work.relation.accumulates or work.relation.table.name.lower() not in (work.query or "").lower()
        return VerifyQuery(work.query) if work.query and is_whole else None
    return work if isinstance(work, VerifyQuery | VerifyScript | VerifyTable) else None
