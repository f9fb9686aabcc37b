"""Fills in the draft of one model, seed, snapshot or source, and reports what the import loses.

dbt compiles `is_incremental()` to false while the table is absent, and to true after that. A manifest holds only one of
the two queries, and a task has one for all its runs.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

from sqlglot import exp

from reconciler.importers.dbt.manifest import DbtManifest, DbtNode, DbtProject, Resource
from reconciler.importers.dbt.seeds import fill_seed
from reconciler.importers.drafts import ImportedTable, definition_name
from reconciler.model.diagnostics import Finding
from reconciler.model.tables import Index
from reconciler.sql.dialects.rules import rules_of
from reconciler.sql.dialects.types import normal_type
from reconciler.sql.names import column_name, quote_table
from reconciler.sql.parsing import UnreadableSql, parse_fragment, tokenize

_SETTINGS = (
    *("pre-hook", "post-hook", "sql_header", "store_failures", "incremental_predicates", "predicates"),
    *("merge_update_columns", "merge_exclude_columns", "merge_update_condition", "merge_insert_condition"),
    *("merge_update_set_expressions", "merge_clauses", "merge_on_using_columns"),
    *("cluster_by", "partitioned_by", "sorted_by", "sort", "dist", "unlogged"),
)
_JINJA = re.compile(r"\{\{.*?\}\}|\{%.*?%\}", re.DOTALL)
_CONTEXT = re.compile(
    r"""\b(?:(?:env_)?var\s*\(\s*['"][\w.]+['"]|target\.\w+|run_started_at|invocation_id|run_query|modules\.datetime"""
    r"|adapter\.get_\w+)"
)
_INSTEAD = {"metric": "; write it as a Metric", "semantic_model": "; write it as a Fact or a Dimension"}
_DEFAULT_STRATEGIES = {
    **dict.fromkeys(("bigquery", "databricks", "snowflake", "sqlserver"), "merge"),
    **dict.fromkeys(("athena", "spark", "trino"), "append"),
}
_KEYED_MODES = {"merge": "merge", "delete+insert": "partition"}  # only the second takes several rows for a key
_COLUMN = re.compile(r'[^\W\d][\w$]*|"[^"]+"|`[^`]+`')
_IF = r"\{%-?\s*if\s+is_incremental\(\)\s*-?%\}"
_BRANCH = re.compile(_IF + r"((?:(?!\{%).)*)\{%-?\s*endif\s*-?%\}", re.DOTALL)
_OPENING = re.compile(_IF + r"(.*?)\{[{%]", re.DOTALL)  # a branch, up to its first Jinja
_CLAUSES = ("where", "and", "having", "qualify")
_PRIVILEGES = ("select", "insert", "update", "delete", "truncate", "references", "trigger", "all")


def lost_settings(node: DbtNode) -> Iterator[str]:
    config = node.config
    names = [name for name in _SETTINGS if config.get(name)]
    if node.materialized == "incremental" and config.get("on_schema_change") == "fail":
        names.append("on_schema_change")
    if (config.get("contract") or {}).get("enforced"):
        names.append("contract")
    if node.constraints or any(column.constraints for column in node.columns.values()):
        names.append("constraints")
    if any((config.get("persist_docs") or {}).values()):
        names.append("persist_docs")
    if any(isinstance(limit, dict) and limit.get("count") for limit in (node.freshness or {}).values()):
        names.append("freshness")
    for name in names:
        yield f"`{name}` of {node.name} is left out"


def other_resources(project: DbtProject) -> Iterator[Finding]:
    manifest = project.manifest
    others: list[Resource] = [node for node in manifest.nodes.values() if node.resource_type == "analysis"]
    for group in (manifest.exposures, manifest.functions, manifest.metrics, manifest.saved_queries):
        others += group.values()
    for each in (*others, *manifest.semantic_models.values(), *manifest.unit_tests.values()):
        what = f"{each.resource_type.replace('_', ' ')} {each.name}"
        yield project.origin_of(each).skipped(f"the {what} is not imported{_INSTEAD.get(each.resource_type, '')}")
    for node in manifest.nodes.values():
        if node.resource_type == "operation":
            yield project.origin_of(node).skipped(f"the hook {node.name} is not imported; write it as a script")
    for first, *_ in filter(None, (manifest.disabled or {}).values()):
        if first.unique_id not in manifest.nodes:
            yield project.origin_of(first).skipped(f"the {first.resource_type} {first.name} is disabled")


def frozen_jinja(project: DbtProject, nodes: list[DbtNode]) -> Iterator[Finding]:
    """Report each macro and each value that the import freezes, once, at the first model that uses it."""
    users: dict[str, list[DbtNode]] = defaultdict(list)
    for node in nodes:
        jinja = " ".join(_JINJA.findall(node.raw_code or ""))
        words = set(re.findall(r"\w+", jinja))
        # A manifest from `dbt run` also lists the macros that built the table.
        macros = (project.manifest.macros.get(id) for id in node.macros)
        used = {f"the macro {each.name}" for each in macros if each and each.name in words - {"is_incremental"}}
        used |= {re.sub(r"""\s*\(\s*['"](.*)['"]""", r"('\1')", found) for found in _CONTEXT.findall(jinja)}
        for name in used:
            users[name].append(node)
    for name, (first, *others) in sorted(users.items()):
        also = f", here and in {len(others)} more" if others else ""
        yield project.origin_of(first).not_carried(f"{name} is frozen as it was compiled{also}")


def uses_macro(node: DbtNode, name: str, manifest: DbtManifest) -> bool:
    """Whether a node uses a macro, itself or through the macros that it calls."""
    seen, waiting = set(node.macros), list(node.macros)
    while waiting:
        if macro := manifest.macros.get(waiting.pop()):
            waiting += set(macro.macros) - seen
            seen.update(macro.macros)
    return name in (node.raw_code or "") or any(id.endswith(f".{name}") for id in seen)


class NotImportable(ValueError):
    """No mode would leave the rows that dbt does."""


def mode_of(model: DbtNode, adapter: str) -> tuple[str, tuple[str, ...]]:
    """Return the load mode that leaves dbt's rows, and the columns that it matches rows on."""
    strategy = model.config.get("incremental_strategy") or "default"
    if strategy == "default":
        strategy = _DEFAULT_STRATEGIES.get(adapter, "delete+insert")
    if strategy == "insert_overwrite":
        key = _columns(model.listed("partition_by"), "partition_by")
        return "partition" if key else "table", key
    if strategy in _KEYED_MODES:
        key = _columns(model.listed("unique_key"), "unique_key")
        return _KEYED_MODES[strategy] if key else "append", key
    if strategy == "append":
        return "append", ()
    raise NotImportable(f"its incremental strategy is {strategy}")


def _columns(entries: list[object], setting: str) -> tuple[str, ...]:
    names = []
    for entry in entries:
        is_by_date = isinstance(entry, dict) and entry.get("data_type", "date") == "date"
        if isinstance(entry, dict) and is_by_date and entry.get("granularity", "day") == "day":
            entry = entry.get("field")
        names += [name.strip() for name in str(entry).split(",")]
    if not all(map(_COLUMN.fullmatch, names)):
        raise NotImportable(f"its `{setting}` is an expression, and rows are matched on columns here")
    return tuple(dict.fromkeys(names))


def fit_every_run(draft: ImportedTable, model: DbtNode, dialect: str) -> Iterator[Finding]:
    """Edit the SQL or the mode of a model that asks `is_incremental()`, so that one query suits all its runs."""
    raw = re.sub(r"\{#.*?#\}", "", model.raw_code or "", flags=re.DOTALL)
    if _is_first_build(raw, model.compiled_code or ""):
        becomes = "is given every row at each run"
        if draft.mode == "append":  # which would add every row again
            draft.mode, becomes = "table", "is rebuilt at each run, and keeps no rows that its inputs have lost"
        yield draft.origin.not_carried(
            f"it was compiled without its is_incremental() branch, so it {becomes}; "
            "to keep the branch, run `dbt compile` once the table exists, and import the model again"
        )
        return
    found = filter(None, (_found_in(draft.sql, branch, raw) for branch in _BRANCH.findall(raw)))
    guarded = 0
    for match in sorted(found, key=re.Match.start, reverse=True):
        if text := _unless_empty(match[0], quote_table(draft.table, dialect), dialect):
            draft.sql = draft.sql[: match.start()] + text + draft.sql[match.end() :]
            guarded += 1
    if guarded < max(1, raw.count("is_incremental")):
        yield draft.origin.not_carried(
            "is_incremental() is frozen as it was compiled: if true, a first run may miss rows, and if false, "
            "later runs may repeat them; check that its SQL suits both an empty table and a filled one"
        )


def _is_first_build(raw: str, compiled: str) -> bool:
    """Whether the SQL was certainly compiled for a full build. Rebuilding from the newest rows would lose the rest."""
    openings = _OPENING.findall(raw)
    is_all_in_sight = 0 < len(openings) == raw.count("is_incremental")
    return is_all_in_sight and not any(re.search(_loosely(text.strip()), compiled) for text in openings)


def _loosely(text: str) -> str:
    return r"\s*".join(map(re.escape, re.split(r"\s+", text)))


def _found_in(compiled: str, branch: str, raw: str) -> re.Match[str] | None:
    """Find where a branch of the template came out, if that is certain. One that ends in Jinja has no clear end."""
    branch = branch.strip()
    if not branch or branch.startswith("{{") or branch.endswith("}}") or raw.count(branch) > 1:
        return None
    texts = re.split(r"\{\{.*?\}\}", branch, flags=re.DOTALL)
    pattern = r"[^\n]*?".join(map(_loosely, texts))
    matches = list(re.finditer(pattern, compiled))
    return matches[0] if len(matches) == 1 else None


def _unless_empty(clause: str, target: str, dialect: str) -> str | None:
    """Waive a filter such as `x > (select max(x) from target)` for an empty target, which it would keep empty."""
    rules = rules_of(dialect)
    try:
        tokens = tokenize(clause, rules)
        if len(tokens) < 2 or tokens[0].text.lower() not in _CLAUSES:
            return None
        start, end = tokens[1].start, tokens[-1].end + 1
        condition = parse_fragment(clause[start:end], rules, exp.Condition)
    except UnreadableSql:
        return None
    if isinstance(condition, exp.Or) and tokens[0].text.lower() == "and":  # brackets would change its meaning
        return None
    return f"{clause[:start]}(not exists (select 1 from {target}) or {clause[start:end]}){clause[end:]}"


def why_dbt_keeps(node: DbtNode, adapter: str) -> str | None:
    """Say why no task can build a node, which must then stay with dbt. None means that one can."""
    if node.resource_type == "snapshot":
        return "it is a snapshot"
    if node.resource_type == "model" and node.language == "python":
        return "it is a Python model"
    if node.materialized == "incremental":
        try:
            mode_of(node, adapter)
        except NotImportable as reason:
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
        draft.mode, draft.key = mode_of(model, project.adapter)
        if uses_macro(model, "is_incremental", project.manifest):
            yield from fit_every_run(draft, model, dialect)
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
