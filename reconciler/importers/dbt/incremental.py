"""Incremental models: the mode that leaves dbt's rows, and a query that also serves the first run.

dbt compiles `is_incremental()` to false while the table is absent, and to true after that. A manifest holds only one
of the two queries, and a task has one for all its runs.
"""

import re
from collections.abc import Iterator

from sqlglot import exp

from reconciler.importers.dbt.manifest import DbtNode
from reconciler.importers.drafts import ImportedTable
from reconciler.model.diagnostics import Finding
from reconciler.sql.dialects.rules import rules_of
from reconciler.sql.names import quote_table
from reconciler.sql.parsing import UnreadableSql, parse_fragment, tokenize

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


class Unsupported(ValueError):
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
    raise Unsupported(f"its incremental strategy is {strategy}")


def _columns(entries: list[object], setting: str) -> tuple[str, ...]:
    names = []
    for entry in entries:
        is_by_date = isinstance(entry, dict) and entry.get("data_type", "date") == "date"
        if isinstance(entry, dict) and is_by_date and entry.get("granularity", "day") == "day":
            entry = entry.get("field")
        names += [name.strip() for name in str(entry).split(",")]
    if not all(map(_COLUMN.fullmatch, names)):
        raise Unsupported(f"its `{setting}` is an expression, and rows are matched on columns here")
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
