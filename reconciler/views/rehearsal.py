"""A rehearsal in text, JSON and Markdown."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec
from click import unstyle

from reconciler.model.results import ColumnChange, Rehearsal, Row, Sample, TableChange, UnbuiltObject
from reconciler.views import markdown_text as md
from reconciler.views.markdown import COMMENT_LIMIT, table_head
from reconciler.views.markdown_text import row
from reconciler.views.rows import offending_lines
from reconciler.views.terminal import (
    aligned,
    bold,
    clipped,
    counted,
    dim,
    hanging,
    indented,
    listed,
    paint,
    paragraphs,
    printable,
    short_time,
    titled,
    toned,
)

_SIGNS = {"new": "+", "added": "+", "changed": "~", "removed": "-", "dropped": "-", "same": "="}
_BLOCKED = "The plan is blocked, so this may not be what goes live. `reconcile plan` says why."
_CUT = "_Shortened to fit. Run `reconcile rehearse` for all of it._"
_LONGEST_CELL = 40
_LONGEST_LINE = 400
_MOST_FOLDS = 20
_OF_A_WHOLE_ROW = 6  # columns


def rehearsal_json(rehearsal: Rehearsal) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(rehearsal)
    return fields


def rehearsal_text(rehearsal: Rehearsal) -> str:
    def unbuilt(all: tuple[UnbuiltObject, ...]) -> list[str]:
        return [line for each in all for line in hanging(f"{bold(each.id)}  ", each.why)]

    return paragraphs(
        *map(_table_lines, rehearsal.tables),
        titled("Hand-made views that would break", unbuilt(_broken_views(rehearsal))),
        titled("Not rehearsed", unbuilt(rehearsal.skipped)),
        titled("Failed", unbuilt(rehearsal.failed)),
        [bold(_summary(rehearsal) + "."), *[_BLOCKED] * rehearsal.blocked, dim(_method(rehearsal))],
    )


def _broken_views(rehearsal: Rehearsal) -> tuple[UnbuiltObject, ...]:
    return tuple(UnbuiltObject(each.view, f"by {each.id}: {each.why}") for each in rehearsal.broken_views)


def _offending(table: TableChange) -> list[str]:
    return offending_lines(
        test.offending_rows for test in table.failed_tests if test.offending_rows and test.offending_rows.rows
    )


def _table_lines(table: TableChange) -> list[str]:
    head = f"{toned(_SIGNS[table.change])} {bold(table.table)}  {paint(_totals(table))}"
    names = _sampled_columns(table)
    rows = ([toned(_SIGNS[each.change]), *(paint(_cell(each, name)) for name in names)] for each in table.samples)
    samples = aligned(rows, ["", *names]) if table.samples else []
    return [head, *indented([*map(paint, _remarks(table)), *samples, *_offending(table)], 4)]


def rehearsal_markdown(rehearsal: Rehearsal, limit: int = COMMENT_LIMIT) -> str:
    def unbuilt(title: str, all: tuple[UnbuiltObject, ...]) -> md.PagePart:
        return md.listing(f"#### {title}\n", all, lambda each: f"- {md.code(each.id)}: {md.prose(each.why)}", "object")

    tables = sorted(rehearsal.tables, key=lambda table: table.change == "same")
    head = table_head("Rows, by table", "Table", "Before", "After", "Added", "Removed", "Changed")
    rest = [
        unbuilt("Hand-made views that would break", _broken_views(rehearsal)),
        md.listing(head, tables, _table_row, "table"),
        _folds([table for table in tables if table.samples or any(_remarks(table))]),
        unbuilt("Not rehearsed", rehearsal.skipped),
        md.fixed(_BLOCKED * rehearsal.blocked),
        md.fixed(_method(rehearsal)),
    ]
    title = f"### {'❌' if rehearsal.has_failed else '🔍'} {_summary(rehearsal)}"
    return md.page(title, unbuilt("Failed", rehearsal.failed), md.stacked(rest), _CUT, limit)


def _table_row(table: TableChange) -> str:
    counts = (table.rows_before, table.rows_after, table.added, table.removed, table.changed)
    remark = f" ({table.change})" if table.change in ("new", "dropped") else ""
    return row(md.code(table.table) + remark, *(f"{count:,}" for count in counts))


def _folds(tables: list[TableChange]) -> md.PagePart:
    shown = md.stacked([_fold(table) for table in tables[:_MOST_FOLDS]])

    def fit(room: int) -> md.FittedText:
        fitted = shown(room)
        return md.FittedText(fitted.text, fitted.whole and len(tables) <= _MOST_FOLDS)

    return fit


def _fold(table: TableChange) -> md.PagePart:
    inside = md.stacked(
        [
            md.listing("", list(_remarks(table)), lambda remark: f"- {md.prose(remark)}", "note"),
            md.listing(
                "```diff", table.samples, partial(_sample_line, _sampled_columns(table)), "sample", close="\n```"
            ),
            md.listing("```diff", _offending(table), _offending_line, "line", close="\n```"),
        ]
    )
    return md.fold(f"{md.html_code(table.table)}: {_totals(table)}", inside)


def _sampled_columns(table: TableChange) -> list[str]:
    """Return the key and the columns that differ. A row that comes or goes shows a few more, to tell what it is."""
    names = list(dict.fromkeys(name for each in table.samples for name in each.after or each.before or ()))
    differing = {*(name for each in table.samples for name in each.columns), *(each.name for each in table.columns)}
    shown = dict.fromkeys([*(table.key or names[:1]), *(name for name in names if name in differing)])
    if any(each.change != "changed" for each in table.samples):
        shown |= dict.fromkeys([name for name in names if name not in shown][: max(_OF_A_WHOLE_ROW - len(shown), 0)])
    return [name for name in shown if name in names]


def _offending_line(line: str) -> str:
    return md.fenced_line(" ", clipped(unstyle(line), _LONGEST_LINE))


def _sample_line(shown: list[str], sample: Sample) -> str:
    names = [name for name in shown if name in (sample.after or sample.before or ())]
    names = [*names[:1], *sorted(names[1:], key=lambda name: name not in sample.columns)]  # a long line is cut
    cells = ", ".join(f"{name}: {_cell(sample, name)}" for name in names)
    sign = "!" if sample.change == "changed" else _SIGNS[sample.change]
    return md.fenced_line(sign, clipped(printable(cells), _LONGEST_LINE))


def _cell(sample: Sample, name: str) -> str:
    def value(row: Row) -> str:
        return "" if name not in row else "NULL" if row[name] is None else clipped(row[name] or "''", _LONGEST_CELL)

    if sample.before and sample.after and name in sample.columns and name in sample.before:
        return f"{value(sample.before)} → {value(sample.after)}"
    return value(sample.after or sample.before or {})


def _summary(rehearsal: Rehearsal) -> str:
    differing = sum(table.change != "same" for table in rehearsal.tables)
    parts = [f"{differing:,} of {counted(len(rehearsal.tables), 'table')} would differ"] if rehearsal.tables else []
    tests = sum(test.after > test.before for table in rehearsal.tables for test in table.failed_tests)
    parts += [f"{counted(tests, 'test')} failed"] * bool(tests)
    parts += [f"{counted(len(rehearsal.failed), 'object')} failed"] * bool(rehearsal.failed)
    parts += [f"{counted(len(rehearsal.broken_views), 'hand-made view')} would break"] * bool(rehearsal.broken_views)
    parts += [f"{counted(len(rehearsal.skipped), 'object')} not rehearsed"] * bool(rehearsal.skipped)
    return f"Rehearsal: {', '.join(parts) or 'no table is affected'}"


def _method(rehearsal: Rehearsal) -> str:
    return f"Each task was run with and without the change, on prod's data, for {short_time(rehearsal.at)} UTC."


def _totals(table: TableChange) -> str:
    if table.change in ("new", "dropped", "same"):
        word = "no difference" if table.change == "same" else table.change
        return f"{word}, {counted(table.rows_before or table.rows_after, 'row')}"
    counts = f"{table.added:,} added, {table.removed:,} removed, {table.changed:,} changed"
    return f"{table.rows_before:,} → {counted(table.rows_after, 'row')}: {counts}"


def _remarks(table: TableChange) -> Iterator[str]:
    for test in table.failed_tests:
        yield f"test {test.name} fails on {counted(test.after, 'row')}, and without the change on {test.before:,}"
    yield from map(_column_words, table.columns)
    if table.change == "changed" and table.key and (table.changed or table.added or table.removed):
        yield f"rows are matched by {listed(table.key)}{', which is unique here' * table.key_is_inferred}"
    elif table.added and table.removed:
        yield "it has no key, so a changed row counts as removed and added"
    if table.unstable:
        yield f"not compared, as each build gives other values: {listed(table.unstable)}"
    if table.behind:
        yield f"not counted: a run would change {counted(table.behind, 'row')} of prod's even without the change"
    if table.masked and table.samples:
        yield f"masked: {listed(table.masked)}"
    yield from table.notes


def _column_words(column: ColumnChange) -> str:
    shape = {
        "added": f"is new, of type {column.after}",
        "removed": "is removed",
        "renamed": f"was named {column.before}",
        "retyped": f"goes from {column.before} to {column.after}",
    }.get(column.change)
    values = column.changed and f"differs in {counted(column.changed, 'row')}"
    return f"column {column.name} {', and '.join(part for part in (shape, values) if part)}"
