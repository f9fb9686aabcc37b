"""`reconcile export`: what an export would write, and where."""

from typing import TYPE_CHECKING, Literal

import click

from reconciler.cli.options import at_option, env_option, param_option
from reconciler.cli.shell import format_option, pass_workspace, report
from reconciler.cli.tasks import check_params, moment_in, tasks_in
from reconciler.environments import ENVIRONMENTS

if TYPE_CHECKING:
    from reconciler.index.workspace import Workspace


@click.group("export")
def export_group() -> None:
    """Look at exports, and at the file stores that they write to."""


@export_group.command()
@click.argument("name", metavar="ID")
@env_option("The live export on prod's data, or the working tree's on dev's.")
@at_option
@param_option
@click.option("--rows", type=click.IntRange(0, 1000), default=5, metavar="N", help="Show N rows of each entity.")
@format_option()
@pass_workspace
def preview(workspace: "Workspace", name: str, env: str, at: str | None, param: dict[str, str], rows: int) -> None:
    """Show what an export would write now.

    It gives the place, the loads, the number of rows, and some of them, masked.
    """
    from reconciler.planning.selectors import id_named, nothing_named
    from reconciler.running.export_preview import preview_export
    from reconciler.views.exports import preview_json, preview_text

    tasks = tasks_in(workspace, env)
    if (id := id_named(name, ids := list(tasks.snapshot.ids()))) is None:
        among = "object in the working tree" if env == "dev" else "live object (--env dev previews the working tree)"
        raise nothing_named(name, ids, among)
    moment = moment_in(tasks, at, [id])
    check_params(tasks, {id}, param, moment)
    found = preview_export(tasks, id, moment, rows, param)
    report(text=lambda: preview_text(found), json=lambda: preview_json(found))


@export_group.command()
@click.argument("connection")
@click.argument("path", default="")
@env_option("The live Connection's prod settings, or the working tree's dev settings.")
@format_option()
@pass_workspace
def browse(workspace: "Workspace", connection: str, path: str, env: Literal["dev", "prod"]) -> None:
    """List a folder of a file store.

    PATH is relative to the connection's base.
    """
    from reconciler.index.index import working_state
    from reconciler.releasing.states import repo_state_of
    from reconciler.running.folder_listing import find_connection, list_folder
    from reconciler.views.folders import folder_json, folder_text

    snapshot = working_state(workspace).snapshot if env == "dev" else repo_state_of(workspace, env)
    found = find_connection(snapshot, connection, ENVIRONMENTS[env])
    location, entries = list_folder(found, ENVIRONMENTS[env], workspace.root, path)
    report(
        text=lambda: folder_text(location, entries),
        json=lambda: {"connection": found.name, "env": env, **folder_json(location, entries)},
    )
