"""`airflow sync`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from reconciler.cli.shell import chosen_format, format_option, pass_workspace, report, start_directory, tell
from reconciler.model.errors import CannotRun

if TYPE_CHECKING:
    from reconciler.index.workspace import Workspace
    from reconciler.running.airflow.sync import Synced


@click.group()
def airflow() -> None:
    """Run the live tasks on Apache Airflow."""


@airflow.command()
@click.argument("folder", metavar="DAGS_FOLDER", type=click.Path(path_type=Path))
@click.option(
    "--watch", metavar="SECONDS", type=click.IntRange(1, 86400), help="Do it again this often, until stopped."
)
@format_option()
@pass_workspace
def sync(workspace: "Workspace", folder: Path, watch: int | None) -> None:
    """Fetch the ledger, and write the live set and one DAG file into Airflow's DAG folder."""
    if watch and chosen_format() == "json":
        raise click.UsageError("--watch never ends, so it has no JSON report: give one of them")
    folder = start_directory() / folder
    synced = _sync(workspace, folder)
    if watch:
        tell(_in_words(synced))
        _keep_syncing(workspace, folder, watch)
    report(text=lambda: _in_words(synced), json=lambda: _as_json(synced))


def _sync(workspace: "Workspace", folder: Path) -> "Synced":
    from reconciler.index.latest_ledger import open_ledger
    from reconciler.running.airflow import sync as syncing

    return syncing.sync(workspace, open_ledger(workspace, fetch=True), folder)


def _keep_syncing(workspace: "Workspace", folder: Path, seconds: int) -> NoReturn:
    while True:
        time.sleep(seconds)
        try:
            if (synced := _sync(workspace, folder)).written:
                tell(_in_words(synced))
        except (CannotRun, OSError) as error:
            tell(f"warning: Airflow keeps the last manifest: {error}")


def _in_words(synced: "Synced") -> str:
    done = f"Wrote {' and '.join(synced.written)}" if synced.written else "Up to date"
    return f"{done}. Scheduled tasks: {len(synced.manifest.tasks)}, as of ledger {synced.manifest.ledger_commit[:12]}."


def _as_json(synced: "Synced") -> dict[str, Any]:
    from reconciler.running.airflow.timing import by_dag

    dags = [{"id": id, "tasks": list(tasks)} for id, tasks in by_dag(synced.manifest.tasks).items()]
    return {"ledger_commit": synced.manifest.ledger_commit, "written": synced.written, "dags": dags}
