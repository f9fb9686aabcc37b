"""What all commands share: the workspace, output formats and exit statuses."""

import json
from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
JSON_FORMAT = 1


def start_directory() -> Path:
    directory: Path = click.get_current_context().find_root().params["directory"]
    return directory


def tell(message: str) -> None:
    click.echo(message, err=True)


def pass_workspace(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def with_workspace(*args: Any, **kwargs: Any) -> None:
        from reconciler.git.branches import NoBranch
        from reconciler.git.sharded_map import DamagedData
        from reconciler.index.workspace import Workspace

        workspace = Workspace(start_directory(), tell)
        click.get_current_context().call_on_close(workspace.git.close)
        try:
            command(workspace, *args, **kwargs)
        except NoBranch as error:
            raise workspace.explained(error) from None
        except DamagedData:
            workspace.trusts_index = False  # if it was the ledger that is damaged, this fails again
            command(workspace, *args, **kwargs)

    return with_workspace


def format_option(*more: str) -> Decorator:
    """Add `--format text|json`, and any more. `report` reads it, so commands take no argument for it."""

    def remember(context: click.Context, _: click.Parameter, value: str) -> None:
        context.meta["format"] = value

    choices = click.Choice(["text", "json", *more], case_sensitive=False)
    return click.option(
        "--format",
        type=choices,
        default="text",
        expose_value=False,
        is_eager=True,
        callback=remember,
        help="The form of the report.",
    )


def chosen_format() -> str:
    return str(click.get_current_context().meta.get("format", "text"))


def report(status: int = 0, **renderings: Callable[[], Any]) -> None:
    """Print the chosen rendering and exit. `json` gives a mapping; the others text, which may have ANSI colours."""
    rendered = renderings[chosen_format()]()
    if isinstance(rendered, Mapping):
        click.echo(json.dumps({"format": JSON_FORMAT, **rendered}, indent=2, ensure_ascii=False))
    elif rendered:
        click.echo(rendered)
    click.get_current_context().exit(status)
