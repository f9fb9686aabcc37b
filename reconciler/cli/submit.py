"""`check`, `submit`, `dismiss` and `backport`: the commands that lead into dev."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from reconciler.cli.common import chosen_format, format_option, pass_workspace, report, start_directory

if TYPE_CHECKING:
    from reconciler.index.workspace import Workspace


@click.command()
@click.option("--base", metavar="REF", help="Check what changed since REF. Default: dev, or the CI job's base.")
@click.option(
    "--code-quality",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the findings to this file, as GitLab's Code Quality report.",
)
@click.option(
    "--live", is_flag=True, help="Ask the production databases about tables and SQL, through live Connections."
)
@format_option("markdown")
@pass_workspace
def check(workspace: "Workspace", base: str | None, code_quality: Path | None, live: bool) -> None:
    """Run the submission checks on the working tree."""
    from reconciler.forges.ci import CiJob, ci_job
    from reconciler.releasing.check import check as run_checks
    from reconciler.views.check import check_json, check_markdown, check_text
    from reconciler.views.findings import annotations_github, annotations_gitlab

    job = ci_job(os.environ) or CiJob("other")
    plan, _ = run_checks(workspace, base or job.base, job.author, job.title, live=live)
    if job.system in ("github", "gitea") and plan.findings:
        click.echo(annotations_github(plan.findings, workspace.prefix), err=chosen_format() != "text")
    if code_quality:
        issues = annotations_gitlab(plan.findings, workspace.prefix)
        (start_directory() / code_quality).write_text(json.dumps(issues, indent=2))
    report(
        int(plan.blocked),
        text=lambda: check_text(plan),
        json=lambda: check_json(plan),
        markdown=lambda: check_markdown(plan),
    )


@click.command()
@click.option(
    "-m", "--message", "remark", required=True, metavar="REMARK", help="What changed, in at most 128 characters."
)
@format_option()
@pass_workspace
def submit(workspace: "Workspace", remark: str) -> None:
    """Check, commit and push your definitions, and open the pull request into dev."""
    from reconciler.releasing.check import submit as run_submit
    from reconciler.views.check import check_json, check_text
    from reconciler.views.pulls import opened_json, opened_text

    plan, pull = run_submit(workspace, remark)
    report(
        int(plan.blocked),
        text=lambda: f"{check_text(plan)}\n\n{opened_text(pull) if pull else 'Nothing was submitted.'}",
        json=lambda: check_json(plan) | opened_json(pull),
    )


@click.command()
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@click.option("--undo", is_flag=True, help="Put them back on the list.")
@format_option()
@pass_workspace
def dismiss(workspace: "Workspace", ids: tuple[str, ...], undo: bool) -> None:
    """Take objects off the pending list until their next edit."""
    from reconciler.index.id_lists import DISMISSED
    from reconciler.releasing.dismiss import dismiss as run_dismiss

    done = run_dismiss(workspace, ids, undo=undo)
    word = "restored" if undo else "dismissed"
    report(
        text=lambda: f"{DISMISSED} now has {', '.join(done)} {word}. It counts once on dev: run `reconcile submit`.",
        json=lambda: {word: done, "file": DISMISSED},
    )


@click.command()
@click.option(
    "--keep",
    multiple=True,
    type=(click.Choice(["dev", "prod"]), str),
    metavar="dev|prod ID",
    help="Which version dev is to have, for a conflict or a rollback.",
)
@format_option()
@pass_workspace
def backport(workspace: "Workspace", keep: tuple[tuple[str, str], ...]) -> None:
    """Open a pull request that brings prod's hotfixes to dev."""
    from reconciler.releasing.backport import backport as run_backport
    from reconciler.views.pulls import opened_json, opened_text

    pull, taken, kept = run_backport(workspace, *([id for side, id in keep if side == s] for s in ("dev", "prod")))
    lines = [f"  from prod: {id}" for id in taken] + [f"  as on dev: {id}" for id in kept]
    report(
        text=lambda: "\n".join([*lines, opened_text(pull) if pull else "Nothing to backport: prod is ahead nowhere."]),
        json=lambda: opened_json(pull) | {"from_prod": list(taken), "from_dev": list(kept)},
    )
