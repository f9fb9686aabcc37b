"""Decides whether the rerun of a period may drop the partitions that it no longer gives."""

from reconciler.model.keys import TABLE, place_in
from reconciler.model.snapshot import Snapshot, facts_in, source_of, suppliers
from reconciler.model.work import Period


def period_of_run(snapshot: Snapshot, id: str, name: str) -> Period:
    """A task that depends on its own target, as through a watermark, rightly gives no rows the second time."""
    own = facts_in(snapshot, id)
    targets = {key for key in own.provides if key.startswith(TABLE)}
    depends_on_target, external = own.reads_own_target or own.opaque, set[str]()
    seen, todo = {id}, [id]
    while todo and not depends_on_target:
        user = todo.pop()
        for key, need in facts_in(snapshot, user).needs.items():
            depends_on_target |= user != id and key in targets
            if key.startswith(TABLE) and key not in targets:
                source = source_of(snapshot, key)
                external |= {key} if source is None or source[1].storage == "elsewhere" else set()
            for supplier in suppliers(snapshot, user, key, need) if key not in targets else ():
                facts = facts_in(snapshot, supplier)
                # Nobody can see what a script, or SQL that cannot be parsed, reads for an output.
                depends_on_target |= key.startswith("output:") and (facts.opaque or facts.kind == "ScriptTask")
                if supplier not in seen:
                    seen.add(supplier)
                    todo.append(supplier)
    connections = {place_in(key)[0] for key in targets}
    tables = tuple(table for connection, table in map(place_in, sorted(external)) if connection in connections)
    return Period(name, not depends_on_target, tables)
