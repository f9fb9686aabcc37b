"""The live tables that a release takes a name, a column or a type from. Those changes may break a hand-made view."""

from collections import defaultdict
from collections.abc import Mapping

from reconciler.model.facts import split_table_key, table_key
from reconciler.model.plans import Edit
from reconciler.model.repo_state import RepoState, facts_in, provision_of
from reconciler.model.tables import TableLoss, TableName, predecessors
from reconciler.planning.edits import table_directives


def table_changes(base: RepoState, candidate: RepoState, edits: Mapping[str, Edit]) -> dict[str, list[TableLoss]]:
    """Return them by Connection."""
    found = defaultdict[str, list[TableLoss]](list)
    for id in sorted({*edits, *candidate.touched} - {edit.old_id for edit in edits.values() if edit.old_id != edit.id}):
        edit = edits.get(id)
        old, new = facts_in(base, edit.old_id if edit else id).owned_tables(), facts_in(candidate, id).owned_tables()
        successors = {was: key for key, was in predecessors(list(new), list(old)).items()}
        for key, was in old.items():
            connection, table = split_table_key(key)
            now = provision_of(candidate, key) or new.get(successors.get(key, ""))
            is_dropped = was.storage == "view" or bool(edit and edit.latest.spec.get("on_delete") == "drop")
            if was.storage == "elsewhere" or (now is None and not is_dropped):
                continue
            if now is None:
                found[connection].append(TableLoss(id, table, is_dropped=True))
                continue
            renames = {old: to for to, old in table_directives(edit, was).column_renames.items()} if edit else {}
            before, after = was.types(), now.types()
            loss = TableLoss(
                id,
                table,
                is_renamed=not candidate.providers(key),
                dropped=tuple(name for name in before if not now.open and renames.get(name, name) not in after),
                renamed=renames,
                retyped={
                    name: type
                    for name in before
                    if (type := after.get(renames.get(name, name))) and type != before[name]
                },
            )
            found[connection] += [loss] if loss != TableLoss(id, table) else []
    return {connection: losses for connection, losses in found.items() if losses}


def is_defined(state: RepoState, connection: str, view: TableName) -> bool:
    """Whether a definition makes this view. An external Table only describes one."""
    found = provision_of(state, table_key(connection, view))
    return found is not None and found.storage != "elsewhere"
