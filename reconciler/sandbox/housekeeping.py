"""Lists and drops sandboxes."""

from collections.abc import Iterator

from reconciler.engines.base.sandbox import SandboxSpace
from reconciler.model.diagnostics import Refused
from reconciler.model.operations import WorkFailed, naming_connections
from reconciler.model.sandboxes import ListedSandbox
from reconciler.sandbox.databases import Databases, SandboxChoice
from reconciler.sandbox.working_tasks import WorkingTasks


def listed_sandboxes(tasks: WorkingTasks) -> list[ListedSandbox]:
    """List the sandboxes that this machine's logins have, once the unused ones are cleared."""
    found = []
    for connection, space in _spaces(tasks):
        with naming_connections([connection]):
            for name in space.names():
                if header := space.open(name):
                    tables = tuple(sorted(map(str, space.tables())))
                    found.append(ListedSandbox(connection, header, space.location(name), tables))
    return found


def drop_sandbox(tasks: WorkingTasks, choice: SandboxChoice) -> list[str]:
    """Drop a sandbox in every database, and return the Connections that had it."""
    dropped = []
    for connection, space in _spaces(tasks):
        with naming_connections([connection]):
            if header := space.open(choice.name):
                if header.owner != choice.owner and not choice.is_named:
                    raise Refused(f"the sandbox {choice.name} belongs to {header.owner}", "to drop it anyway, name it")
                space.drop()
                dropped.append(connection)
    return dropped


def _spaces(tasks: WorkingTasks) -> Iterator[tuple[str, SandboxSpace]]:
    """Open each database that can hold sandboxes once, and close it before the next."""
    seen = set()
    for name in (each.name.lower() for each in tasks.connections):
        with Databases(tasks, None) as databases:
            if (address := databases.sandbox_address(name)) is None or address in seen:
                continue
            seen.add(address)
            try:
                space = databases.space(name)
            except WorkFailed as failure:
                tasks.workspace.tell(f"warning: some sandboxes may be missing here. {failure.message}")
                continue
            yield name, space
