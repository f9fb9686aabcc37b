"""The command line. Commands import what they need when they run, so that `--help` stays quick."""

import atexit
import gc
import os
import sys
from pathlib import Path
from typing import Any

import click

from reconciler import __version__
from reconciler.cli.apply import apply, drift, history, republish, show
from reconciler.cli.common import chosen_format, report
from reconciler.cli.develop import build, data_tests, preview, query, sandbox_group
from reconciler.cli.docs import docs
from reconciler.cli.explain import explain
from reconciler.cli.imports import import_group
from reconciler.cli.plan import pending, plan, quota, rehearse
from reconciler.cli.previews import export_group, lineage, params, schedule
from reconciler.cli.propose import backport, check, dismiss, propose, rollback, submit
from reconciler.cli.pulls import pr
from reconciler.cli.run import airflow, backfill, retry, run, runs
from reconciler.cli.serve import serve, ui
from reconciler.cli.setup import completion, demo, doctor, init, schema
from reconciler.cli.sources import freshness
from reconciler.model.diagnostics import CannotRun

TOPICS: dict[str, tuple[click.Command, ...]] = {
    "Get started": (demo, init, import_group, doctor, schema, completion),
    "Try an edit": (preview, build, query, data_tests, sandbox_group),
    "See what a change would do": (check, plan, rehearse, pending),
    "Get it reviewed": (submit, propose, pr, rollback, backport, dismiss),
    "Publish it": (apply, republish, drift),
    "Run tasks": (run, backfill, retry, runs, freshness, serve, airflow),
    "Look things up": (explain, ui, docs, history, show, lineage, params, schedule, quota, export_group),
}


class _Commands(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for topic, commands in TOPICS.items():
            with formatter.section(topic):
                formatter.write_dl([(f"{each.name:{width}}", each.get_short_help_str(200)) for each in commands])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except OSError as error:
            _stop(CannotRun(str(error), "check the path, its permissions and the free disk space"))
        except UnicodeEncodeError as error:
            if error.encoding != "utf-8":
                raise
            _stop(CannotRun("an argument, a path or a variable is not UTF-8 text", "set your terminal to UTF-8"))
        except CannotRun as error:
            _stop(error)


def _stop(error: CannotRun) -> None:
    click.echo(f"{click.style('error', fg='red')}: {error.message}", err=True)
    if error.fix:
        click.echo(f"  fix: {error.fix}", err=True)
    if chosen_format() == "json":
        report(error.exit_status, json=lambda: {"error": {"message": error.message, "fix": error.fix}})
    sys.exit(error.exit_status)


@click.group(
    cls=_Commands,
    commands=[command for commands in TOPICS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110, "show_default": True},
)
@click.option(
    "-C",
    "directory",
    metavar="DIR",
    default=".",
    show_default=False,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Work as if started in DIR.",
)
@click.version_option(__version__, prog_name="reconcile")
@click.pass_context
def main(context: click.Context, directory: Path) -> None:
    """Plan, review and publish a data team's tasks from git.

    New here? Run `reconcile demo`. For a code in a message, such as [broken-column], run `reconcile explain CODE`.

    Exit status: 0 fine; 1 blocked, or something failed; 2 could not run; 3 changes, under --exit-code.
    """
    # Commands build many values and few cycles, so looking for garbage as often as usual takes a fifth of their time.
    gc.set_threshold(300_000, 30, 1)
    atexit.register(gc.freeze)
    if os.environ.get("NO_COLOR"):
        context.color = False
