"""Fills in the draft of one model, seed, snapshot or source."""

from collections.abc import Iterator

from reconciler.importers.dbt import incremental
from reconciler.importers.dbt.losses import uses_macro
from reconciler.importers.dbt.manifest import DbtNode, DbtProject
from reconciler.importers.dbt.seeds import fill_seed
from reconciler.importers.drafts import ImportedTable, definition_name
from reconciler.model.diagnostics import Finding
from reconciler.model.tables import Index
from reconciler.sql.dialects.types import normal_type
from reconciler.sql.names import column_name

_PRIVILEGES = ("select", "insert", "update", "delete", "truncate", "references", "trigger", "all")


def why_dbt_keeps(node: DbtNode, adapter: str) -> str | None:
    """Say why no task can build a node, which must then stay with dbt. None means that one can."""
    if node.resource_type == "snapshot":
        return "it is a snapshot"
    if node.resource_type == "model" and node.language == "python":
        return "it is a Python model"
    if node.materialized == "incremental":
        try:
            incremental.mode_of(node, adapter)
        except incremental.Unsupported as reason:
            return str(reason)
    return None


def fill_draft(draft: ImportedTable, node: DbtNode, project: DbtProject, dialect: str) -> Iterator[Finding]:
    """Fill in a draft, and yield what is lost. A model's draft has its SQL already."""
    if reason := why_dbt_keeps(node, project.adapter):
        yield draft.origin.skipped(f"{node.name} becomes an external Table, which nothing here fills: {reason}")
    if reason or node.resource_type == "source":
        _fill_external(draft, project.types.get(node.unique_id, {}), dialect)
    elif node.resource_type == "seed":
        yield from _fill_seed(draft, node, project, dialect)
    else:
        yield from _fill_task(draft, node, project, dialect)
    if draft.table.catalog:
        yield draft.origin.not_carried(f"{node.name} is in another database, so it keeps the name {draft.spelling}")
    yield from _describe(draft, node, dialect)
    if not draft.external:
        yield from _copy_privileges(draft, node)
    if not draft.external and draft.mode != "view":
        for index in node.listed("indexes"):
            columns = index.get("columns") if isinstance(index, dict) else None
            if isinstance(columns, list) and all(str(name).isidentifier() for name in columns):
                draft.indexes.append(Index(tuple(columns), bool(index.get("unique"))))
            else:
                yield draft.origin.not_carried(f"an index of {node.name} is not on plain columns, and is left out")


def _fill_external(draft: ImportedTable, types: dict[str, str], dialect: str) -> None:
    """List all of a table's columns or none, since a reader of an unlisted one would count as broken."""
    draft.external, draft.sql = True, ""
    try:
        columns = [
            {"name": definition_name(name, dialect), "type": normal_type(types[name], dialect)} for name in types
        ]
    except ValueError:
        return
    draft.columns = {column_name(column["name"], dialect): column for column in columns}


def _fill_seed(draft: ImportedTable, seed: DbtNode, project: DbtProject, dialect: str) -> Iterator[Finding]:
    try:
        yield from fill_seed(draft, seed, project.read_seed(seed), dialect)
    except OSError as error:
        yield draft.origin.unreadable(f"cannot read it: {error.strerror}", "import from the folder that dbt ran in")
    except UnicodeDecodeError:
        yield draft.origin.unreadable("the file is not UTF-8 text", "save it as CSV UTF-8")
    except ValueError as error:
        yield draft.origin.unreadable(f"the file is not a table: {error}", "correct it, so that `dbt seed` loads it")


def _fill_task(draft: ImportedTable, model: DbtNode, project: DbtProject, dialect: str) -> Iterator[Finding]:
    if model.materialized == "incremental":
        draft.mode, draft.key = incremental.mode_of(model, project.adapter)
        if uses_macro(model, "is_incremental", project.manifest):
            yield from incremental.fit_every_run(draft, model, dialect)
    elif model.materialized in ("view", "table"):
        draft.mode = model.materialized
    else:
        draft.mode = "table"
        yield draft.origin.not_carried(f"it is materialized as {model.materialized}, and becomes a plain table")


def _describe(draft: ImportedTable, node: DbtNode, dialect: str) -> Iterator[Finding]:
    draft.description = (node.description or "").strip() or None
    draft.tags = tuple(dict.fromkeys(tag.strip() for tags in node.tags for tag in tags.split(",") if tag.strip()))
    owner = node.meta.get("owner")
    draft.owner = owner if owner and isinstance(owner, str) else None
    declared = {name.lower(): column for name, column in draft.columns.items()}
    homeless = []
    for column in node.columns.values():
        if not (text := (column.description or "").strip()):
            continue
        if draft.mode:
            name = definition_name(column.name, dialect) if column.quote else column.name
            draft.columns[column_name(name, dialect)] = {"name": name, "description": text}
        elif known := declared.get(column_name(column.name, dialect).lower()):
            known["description"] = text
        else:
            homeless.append(f"{column.name}: {text}")
    if homeless:
        draft.remarks = "\n".join(homeless)
        hint = "; `dbt docs generate` gives the import their types" if draft.external and not declared else ""
        yield draft.origin.not_carried(f"descriptions of columns with no known type are kept as comments{hint}")


def _copy_privileges(draft: ImportedTable, node: DbtNode) -> Iterator[Finding]:
    for written, roles in (node.config.get("grants") or {}).items():
        if (privilege := written.lstrip("+").lower()) not in _PRIVILEGES:
            yield draft.origin.not_carried(f"the grant of {written} on {node.name} is left out")
        elif roles:
            draft.privileges[privilege] = [roles] if isinstance(roles, str) else roles
