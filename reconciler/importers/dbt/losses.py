"""Reports what a dbt project has, and its imported definitions will not."""

import re
from collections import defaultdict
from collections.abc import Iterator

from reconciler.importers.dbt.manifest import DbtManifest, DbtNode, DbtProject, Resource
from reconciler.model.diagnostics import Finding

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
