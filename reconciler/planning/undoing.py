"""Adjusts an earlier version for a rollback, so that going back to it loses no data."""

from typing import Any

from msgspec.structs import replace

from reconciler.model.facts import Provision
from reconciler.model.objects import Directives, Object
from reconciler.planning.edits import fresh_directives
from reconciler.sql.dialects.types import widens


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
