"""Runs: as they end, summed up, and listed later."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import asdict

from reconciler.model.results import Run
from reconciler.views import terminal

_HEADINGS = ("RUN", "TASK", "FOR (UTC)", "STATUS", "ROWS", "TOOK", "STARTED BY", "MESSAGE")


def progress_line(run: Run) -> str:
    return " ".join(filter(None, [*_cells(run), terminal.dim(_took(run))]))


def run_lines(runs: Sequence[Run]) -> list[str]:
    return terminal.with_messages([(_cells(run), run.message) for run in runs])


def run_json(run: Run) -> dict[str, Any]:
    return asdict(run)


def runs_text(runs: Sequence[Run], notes: Sequence[str] = ()) -> str:
    tally = terminal.by_count(run.status for run in runs)
    failed = next((run for run in runs if run.status == "failed"), None)
    hint = [f"`reconcile runs --log {failed.number}` shows the log of {terminal.paint(failed.id)}."] if failed else []
    return terminal.paragraphs(
        run_lines(runs), [terminal.bold(f"Runs: {tally}." if runs else "Nothing to run."), *notes, *hint]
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
