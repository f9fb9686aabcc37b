"""Which of a sandbox's tables no longer match the working tree."""

from collections.abc import Iterable

from reconciler.model.facts import name_in, split_table_key
from reconciler.model.graphs import reachable
from reconciler.model.objects import short_hash
from reconciler.model.repo_state import facts_in
from reconciler.sandbox.databases import Databases, SandboxConnection
from reconciler.views.terminal import listed


def input_builds(databases: Databases, key: str, *, of_tests: bool = False) -> dict[str, str]:
    """Identify the tables that a table is built from: the sandbox's by their builds, and prod's by their versions."""
    tasks, connection = databases.tasks, split_table_key(key)[0]

    def identity(each: str) -> str:
        if record := databases.record_of(each):
            return record.build
        live = tasks.live.state
        return short_hash([facts_in(live, id).meaning for id in live.providers(each)])

    keys = tasks.inputs(key, of_tests=of_tests)
    return {each: identity(each) for each in keys if split_table_key(each)[0] == connection}


def is_current(databases: Databases, key: str) -> bool:
    """Whether the sandbox has a table as the working tree defines it, from the inputs that it would read now."""
    tasks, record = databases.tasks, databases.record_of(key)
    return record is not None and (record.version, record.masks, record.inputs) == (
        tasks.version(key),
        tasks.masks_version,
        input_builds(databases, key),
    )


def outdated_among(databases: Databases, keys: Iterable[str]) -> list[str]:
    """Return those of these tables, and of the tables upstream, whose rows are not what the working tree would give."""
    tasks = databases.tasks

    def is_changed(key: str) -> bool:
        return any(id in tasks.changed for id in tasks.makers(key))

    def upstream_here(key: str) -> list[str]:
        return list(input_builds(databases, key)) if is_changed(key) or databases.record_of(key) else []

    return sorted(
        key
        for key in reachable(keys, upstream_here)
        if (is_changed(key) or databases.record_of(key)) and not is_current(databases, key)
    )


def notes_on_sources(databases: Databases, connection: SandboxConnection, keys: Iterable[str]) -> list[str]:
    """Say which tables a command has read from the sandbox, and which of these tables are out of date."""
    outdated = outdated_among(databases, [key for key in keys if split_table_key(key)[0] == connection.name])
    notes = []
    if connection.read_here and databases.choice:
        notes.append(f"read from the sandbox {databases.choice.name}: {listed(sorted(map(str, connection.read_here)))}")
    if outdated:
        fix = "run `reconcile build`" if databases.choice else "they are prod's"
        notes.append(f"the rows of {listed(list(map(name_in, outdated)))} are not what the working tree gives; {fix}")
    return notes
