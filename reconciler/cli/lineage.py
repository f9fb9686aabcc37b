"""`reconcile lineage`: where a table or a column comes from, and where it goes."""

import json
import time
from typing import TYPE_CHECKING, Literal

import click

from reconciler import __version__
from reconciler.cli.common import env_option, format_option, pass_workspace, report

if TYPE_CHECKING:
    from reconciler.index.workspace import Workspace


@click.command()
@click.argument("name", metavar="TABLE[.COLUMN]")
@click.option("--up", is_flag=True, help="Only where it comes from.")
@click.option("--down", is_flag=True, help="Only where it goes.")
@env_option("The dev branch, or what is live.", default="dev")
@click.option("--connection", metavar="NAME", help="Where the table is, if several connections have one of that name.")
@format_option("mermaid", "openlineage")
@pass_workspace
def lineage(
    workspace: "Workspace", name: str, up: bool, down: bool, env: Literal["dev", "prod"], connection: str | None
) -> None:
    """Trace a table or a column upstream and downstream.

    An object's id stands for the tables that it writes.
    """
    from reconciler.planning.lineage import lineage_of, subjects_named, with_columns
    from reconciler.releasing.states import repo_state_of
    from reconciler.views.lineage import lineage_json, lineage_mermaid, lineage_text, openlineage_events
    from reconciler.views.words import iso_time

    snapshot = repo_state_of(workspace, env)
    found = lineage_of(snapshot, subjects_named(snapshot, name, connection), up=up or not down, down=down or not up)

    def events() -> str:
        edges = with_columns(snapshot, found.edges())
        return json.dumps(
            openlineage_events(edges, f"urn:reconcile:{__version__}", iso_time(int(time.time()))), indent=2
        )

    report(
        text=lambda: lineage_text(found, env),
        json=lambda: lineage_json(found, env),
        mermaid=lambda: lineage_mermaid(found),
        openlineage=events,
    )
