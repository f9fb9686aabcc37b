"""Runs: as they end, summed up, and listed later."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import asdict

from reconciler.model.results import Run
from reconciler.views.terminal import aligned, bold, dim, paint, paragraphs, toned, with_messages
from reconciler.views.words import by_count, clipped, counted, printable_lines

_HEADINGS = ("RUN", "TASK", "FOR (UTC)", "STATUS", "ROWS", "TOOK", "STARTED BY", "MESSAGE")


def progress_line(run: Run) -> str:
    return " ".join(filter(None, [*_cells(run), dim(_took(run))]))


def run_lines(runs: Sequence[Run]) -> list[str]:
    return with_messages([(_cells(run), run.message) for run in runs])


def run_json(run: Run) -> dict[str, Any]:
    return asdict(run)


def runs_text(runs: Sequence[Run], notes: Sequence[str] = ()) -> str:
    tally = by_count(run.status for run in runs)
    failed = next((run for run in runs if run.status == "failed"), None)
    hint = [f"`reconcile runs --log {failed.number}` shows the log of {paint(failed.id)}."] if failed else []
    return paragraphs(run_lines(runs), [bold(f"Runs: {tally}." if runs else "Nothing to run."), *notes, *hint])


def run_list_text(runs: Sequence[Run]) -> str:
    if not runs:
        return "No runs."
    rows = (
        [
            str(run.number),
            bold(run.id),
            run.at.replace("T", " ").removesuffix("Z"),
            toned(run.status),
            "" if run.rows is None else f"{run.rows:,}",
            _took(run),
            paint(run.trigger if run.env == "prod" else f"{run.trigger}, in {run.env}"),
            clipped(printable_lines(run.message)[0], 80),
        ]
        for run in runs
    )
    return paragraphs(aligned(rows, _HEADINGS), [dim("`reconcile runs --log RUN` shows a run's log.")])


def log_text(run: Run, log: str) -> str:
    return paragraphs([f"Run {run.number}: {progress_line(run)}"], printable_lines(log or run.message))


def _cells(run: Run) -> list[str]:
    return [paint(run.id), dim(run.at), toned(run.status), "" if run.rows is None else counted(run.rows, "row")]


def _took(run: Run) -> str:
    return "" if run.seconds is None else f"{run.seconds:.2f} s"
