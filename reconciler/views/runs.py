"""Runs: as they end, summed up, and listed later."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from reconciler.model.results import Run
from reconciler.views import terminal
from reconciler.views.rows import offending_lines

_HEADINGS = ("RUN", "TASK", "FOR (UTC)", "STATUS", "ROWS", "TOOK", "STARTED BY", "MESSAGE")


def progress_line(run: Run) -> str:
    return " ".join(filter(None, [*_cells(run), terminal.dim(_took(run))]))


def run_lines(runs: Sequence[Run]) -> list[str]:
    return terminal.with_messages([(_cells(run), run.message) for run in runs])


def offending_blocks(runs: Iterable[Run]) -> list[list[str]]:
    return [terminal.titled(run.id, offending_lines(run.offending_rows)) for run in runs]


def run_json(run: Run) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(run)
    return fields


def runs_text(runs: Sequence[Run], notes: Sequence[str] = ()) -> str:
    tally = terminal.by_count(run.status for run in runs)
    failed = next((run for run in runs if run.status == "failed"), None)
    hint = [f"`reconcile runs --log {failed.number}` shows the log of {terminal.paint(failed.id)}."] if failed else []
    if failed and failed.trigger != "apply":
        hint.append(
            f"`reconcile retry{f' --env {failed.env}' * (failed.env != 'prod')}` runs again what did not succeed."
        )
    return terminal.paragraphs(
        run_lines(runs),
        *offending_blocks(runs),
        [terminal.bold(f"Runs: {tally}." if runs else "Nothing to run."), *notes, *hint],
    )


def retry_text(ended: Sequence[Run], due: Sequence[Run], left_out: Sequence[Run], older: int) -> str:
    def listed(runs: Sequence[Run]) -> list[str]:
        return terminal.with_messages([(_cells(run)[:2], run.message) for run in runs])

    note = f"Older runs that are not fixed: {older:,}. To take them too, give --since DATE."
    return terminal.paragraphs(
        [runs_text(ended)]
        if ended
        else terminal.titled("Would run", listed(due)) or [terminal.bold("Nothing to retry.")],
        terminal.titled("Left out", listed(left_out)),
        [note] * bool(older),
    )


def run_list_text(runs: Sequence[Run]) -> str:
    if not runs:
        return "No runs."
    rows = (
        [
            str(run.number),
            terminal.bold(run.id),
            run.at.replace("T", " ").removesuffix("Z"),
            terminal.toned(run.status),
            "" if run.rows is None else f"{run.rows:,}",
            _took(run),
            terminal.paint(run.trigger if run.env == "prod" else f"{run.trigger}, in {run.env}"),
            terminal.clipped(terminal.printable_lines(run.message)[0], 80),
        ]
        for run in runs
    )
    return terminal.paragraphs(
        terminal.aligned(rows, _HEADINGS), [terminal.dim("`reconcile runs --log RUN` shows a run's log.")]
    )


def log_text(run: Run, log: str) -> str:
    return terminal.paragraphs(
        [f"Run {run.number}: {progress_line(run)}"], terminal.printable_lines(log or run.message)
    )


def _cells(run: Run) -> list[str]:
    return [
        terminal.paint(run.id),
        terminal.dim(run.at),
        terminal.toned(run.status),
        "" if run.rows is None else terminal.counted(run.rows, "row"),
    ]


def _took(run: Run) -> str:
    return "" if run.seconds is None else f"{run.seconds:.2f} s"
