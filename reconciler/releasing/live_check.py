"""`check --live`: asks the production databases about a change that nobody has reviewed yet."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime

from reconciler.engines.base.protocol import Engine
from reconciler.environments import PROD
from reconciler.index.workspace import Workspace, open_ledger
from reconciler.model.diagnostics import Fault, Finding
from reconciler.model.facts import TABLE, Provision, connection_key, name_in, split_table_key
from reconciler.model.objects import Object
from reconciler.model.operations import WorkFailed
from reconciler.model.plans import Edit
from reconciler.model.repo_state import facts_in, provider_of
from reconciler.model.results import RelationInfo
from reconciler.operations.interpreter import Interpreter
from reconciler.operations.planner import Transition, operations_for
from reconciler.planning.decision import Decision
from reconciler.sessions.pool import HeldSessions
from reconciler.sql.dialects.types import normal_type


def live_findings(workspace: Workspace, decision: Decision) -> Iterator[Finding]:
    """Yield the databases' objections. Only live Connections are opened, so a change cannot redirect a secret."""
    ledger = open_ledger(workspace, fetch=True)
    blocked = {finding.id for finding in decision.findings if finding.severity == "error"}
    with HeldSessions(ledger.live, PROD, workspace.root, workspace.tell) as sessions:

        def engine(name: str) -> Engine:
            if not ledger.live(connection_key(name)):
                raise WorkFailed("not-live", f"connection {name} is not live yet, so it is not asked")
            return sessions.engine(name)

        for obj in (edit.after for edit in decision.in_order() if edit.after and edit.id not in blocked):
            try:
                found = {key: list(_compared(decision, obj, key, engine)) for key in _tables(decision, obj)}
                if not any(found.values()):  # or the database would only say the same again
                    creation = Transition(decision.base, decision.candidate, [Edit(None, obj)])
                    Interpreter(engine).verify(operations_for(creation, PROD, datetime.now(UTC)).listed)
                faults = [
                    fault for key, own in found.items() if not _is_published_with_it(decision, key) for fault in own
                ]
            except WorkFailed as failure:
                fix = "correct it, or apply will fail on it"
                faults = [Fault(failure.code, f"{obj.id}: {failure.message}", fix, "warning", "sql")]
            yield from map(obj.report, faults)


def _is_published_with_it(decision: Decision, key: str) -> bool:
    """Whether this change gives the table its shape. An external Table only describes one."""
    source = provider_of(decision.candidate, key)
    return source is not None and source[0] in decision.edits and source[1].storage != "elsewhere"


def _tables(decision: Decision, obj: Object) -> list[str]:
    needs = facts_in(decision.candidate, obj.id).needs
    return [key for key, need in needs.items() if key.startswith(TABLE) and need.absent != "fine"]


def _compared(decision: Decision, obj: Object, key: str, engine: Callable[[str], Engine]) -> Iterator[Fault]:
    connection, table = split_table_key(key)
    found, source = engine(connection).inspect(table), provider_of(decision.candidate, key)
    fix = f"release {source[0]} first, or with it" if source else "create it, or correct the name"
    field = facts_in(decision.candidate, obj.id).needs[key].field
    if found is None:
        message = f"{obj.id} uses {name_in(key)}, which the production database lacks"
        yield Fault("table-missing-in-prod", message, fix, "warning", field, table.name)
    elif source and (differing := _differing(source[1], found)):
        message = f"{obj.id} uses {name_in(key)}, which differs in the production database in {', '.join(differing)}"
        yield Fault("table-schema-differs", message, fix, "warning", field, table.name)


def _differing(provision: Provision, found: RelationInfo) -> list[str]:
    actual: dict[str, str | None] = {column.name.lower(): None for column in found.columns}
    for column in found.columns:
        with suppress(ValueError):
            actual[column.name.lower()] = normal_type(column.type, provision.dialect)
    return [
        name
        for name, type_ in provision.types().items()
        if (name.lower() not in actual and not provision.open)
        or (type_ and actual.get(name.lower()) not in (None, type_))
    ]
