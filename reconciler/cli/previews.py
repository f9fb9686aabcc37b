"""`params`, `schedule`, `export` and `lineage`: what the definitions would do, without running them."""

import json
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Literal

import click

from reconciler import __version__
from reconciler.cli import common
from reconciler.cli.tasks import check_params, moment_in, tasks_in
from reconciler.model.diagnostics import CannotRun, Refused
from reconciler.model.repo_state import RepoState

if TYPE_CHECKING:
    from reconciler.index.workspace import Workspace
    from reconciler.model.objects import Object
    from reconciler.model.work import Timing


@click.command()
@click.argument("name", metavar="ID")
@common.at_option
@click.option("--bizdate", metavar="DATE", help="The business date, which is the day before the run.")
@common.env_option("Whose schemas and Variables to use.")
@common.param_option
@common.format_option()
@common.pass_workspace
def params(
    workspace: "Workspace", name: str, at: str | None, bizdate: str | None, env: str, param: dict[str, str]
) -> None:
    """Preview a task's parameters and its rendered SQL, from the working tree."""
    from reconciler.environments import ENVIRONMENTS
    from reconciler.expressions.literal_secrets import HIDDEN
    from reconciler.expressions.periods import parse_moment, zone_named
    from reconciler.kinds.protocol import RunContext
    from reconciler.running.previews import first_run_for, job_of
    from reconciler.views.previews import params_json, params_text

    if at is not None and bizdate is not None:
        raise CannotRun("--at and --bizdate both say when", "give one of the two")
    obj, state, timing = _task(workspace, name)
    zone, moment, tree = zone_named(timing.timezone), datetime.now(UTC), workspace.working_tree()
    if at is not None:
        with _reading("--at"):
            moment = parse_moment(at, zone)
    if bizdate is not None:
        with _reading("--bizdate"):
            moment = first_run_for(bizdate, timing)
    moment = moment.astimezone(zone).replace(microsecond=0)
    context = RunContext(moment, ENVIRONMENTS[env], param, read=lambda path: tree.read(path) or b"", is_preview=True)
    job = job_of(obj, state, context)
    for unused in (key for key, value in param.items() if job.params.get(key) not in (value, HIDDEN)):
        common.tell(f"warning: --param {unused} has no effect on {obj.id}")
    common.report(text=lambda: params_text(obj, context, job), json=lambda: params_json(obj, context, job))


@click.command()
@click.argument("name", metavar="[ID]", required=False)
@click.option(
    "--cron", "expression", metavar="EXPR", help="Unix cron, Quartz or a word such as @daily, in place of ID."
)
@click.option(
    "--timezone",
    metavar="ZONE",
    help="The time zone of --cron (default: the repo's), or the one to show a task's times in.",
)
@click.option("--after", metavar="TIME", help="List the times later than this. Default: now.")
@click.option("--count", type=click.IntRange(0, 100_000), default=5, metavar="N", help="List N times.")
@common.format_option()
def schedule(name: str | None, expression: str | None, timezone: str | None, after: str | None, count: int) -> None:
    """Say a schedule in words, and list its next times."""
    from itertools import islice

    from reconciler.expressions.cron import parse_cron
    from reconciler.expressions.periods import parse_moment, zone_named
    from reconciler.expressions.scheduled_times import times_after
    from reconciler.model.work import Timing
    from reconciler.views.previews import schedule_json, schedule_text

    if (name is None) == (expression is None):
        raise CannotRun("give either a task's id or --cron", 'as in `reconcile schedule --cron "0 2 * * *"`')

    def show(id: str | None, timing: Timing) -> None:
        with _reading("--timezone" if timezone else "the repo's `timezone`"):
            zone = zone_named(timezone or timing.timezone)
        with _reading("--after"):
            since = datetime.now(UTC) if after is None else parse_moment(after, zone)
        times = [time.astimezone(zone) for time in islice(times_after(timing, since), count)]
        common.report(text=lambda: schedule_text(id, timing, times), json=lambda: schedule_json(id, timing, times))

    @common.pass_workspace
    def show_task(workspace: "Workspace") -> None:
        obj, _, timing = _task(workspace, name or "")
        show(obj.id, timing)

    if expression is None:
        show_task()
    else:
        with _reading("--cron"):
            parse_cron(expression)
        show(None, Timing(expression, timezone or _default_zone()))


def _task(workspace: "Workspace", name: str) -> tuple["Object", "RepoState", "Timing"]:
    from reconciler.index.index import working_state
    from reconciler.planning.selectors import id_named, nothing_named
    from reconciler.running.previews import timing_of

    sources, state = working_state(workspace)
    ids = list(state.ids())
    obj = state.object(id_named(name, ids) or "")
    # An unreadable file stands for its last readable version, which is not what was asked about.
    unreadable = [each for path, found in sources.unreadable().items() if not obj or path == obj.file for each in found]
    if problem := next(iter(unreadable or (obj.problems if obj else ())), None):
        raise Refused(f"{problem.file}:{problem.line}: {problem.message}", problem.fix)
    if obj is None:
        raise nothing_named(name, ids, "object in the working tree")
    return obj, state, timing_of(obj, state)


def _default_zone() -> str:
    from reconciler.index.workspace import Workspace

    with suppress(CannotRun):
        workspace = Workspace(common.start_directory())
        with closing(workspace.git):
            return str(workspace.config["timezone"])
    return "UTC"


@contextmanager
def _reading(option: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise CannotRun(f"{option}: {error}") from None


@click.group("export")
def export_group() -> None:
    """Look at exports, and at the file stores that they write to."""


@export_group.command()
@click.argument("name", metavar="ID")
@common.env_option("The live export on prod's data, or the working tree's on dev's.")
@common.at_option
@common.param_option
@click.option("--rows", type=click.IntRange(0, 1000), default=5, metavar="N", help="Show N rows of each entity.")
@common.format_option()
@common.pass_workspace
def preview(workspace: "Workspace", name: str, env: str, at: str | None, param: dict[str, str], rows: int) -> None:
    """Show what an export would write now.

    It gives the place, the loads, the number of rows, and some of them, masked.
    """
    from reconciler.planning.selectors import id_named, nothing_named
    from reconciler.running.export_preview import preview_export
    from reconciler.views.exports import preview_json, preview_text

    tasks = tasks_in(workspace, env)
    if (id := id_named(name, ids := list(tasks.state.ids()))) is None:
        among = "object in the working tree" if env == "dev" else "live object (--env dev previews the working tree)"
        raise nothing_named(name, ids, among)
    moment = moment_in(tasks, at, [id])
    check_params(tasks, {id}, param, moment)
    found = preview_export(tasks, id, moment, rows, param)
    common.report(text=lambda: preview_text(found), json=lambda: preview_json(found))


@export_group.command()
@click.argument("connection")
@click.argument("path", default="")
@common.env_option("The live Connection's prod settings, or the working tree's dev settings.")
@common.format_option()
@common.pass_workspace
def browse(workspace: "Workspace", connection: str, path: str, env: Literal["dev", "prod"]) -> None:
    """List a folder of a file store.

    PATH is relative to the connection's base.
    """
    from reconciler.environments import ENVIRONMENTS
    from reconciler.index.index import working_state
    from reconciler.releasing.states import repo_state_of
    from reconciler.running.export_preview import find_connection, list_folder
    from reconciler.views.exports import folder_json, folder_text

    state = working_state(workspace).state if env == "dev" else repo_state_of(workspace, env)
    found = find_connection(state, connection, ENVIRONMENTS[env])
    location, entries = list_folder(found, ENVIRONMENTS[env], workspace.root, path)
    common.report(
        text=lambda: folder_text(location, entries),
        json=lambda: {"connection": found.name, "env": env, **folder_json(location, entries)},
    )


@click.command()
@click.argument("name", metavar="TABLE[.COLUMN]")
@click.option("--up", is_flag=True, help="Only where it comes from.")
@click.option("--down", is_flag=True, help="Only where it goes.")
@common.env_option("The dev branch, or what is live.", default="dev")
@click.option("--connection", metavar="NAME", help="Where the table is, if several connections have one of that name.")
@common.format_option("mermaid", "openlineage")
@common.pass_workspace
def lineage(
    workspace: "Workspace", name: str, up: bool, down: bool, env: Literal["dev", "prod"], connection: str | None
) -> None:
    """Trace a table or a column upstream and downstream.

    An object's id stands for the tables that it writes.
    """
    from reconciler.planning.lineage import lineage_of, subjects_named, with_columns
    from reconciler.releasing.states import repo_state_of
    from reconciler.views.lineage import lineage_json, lineage_mermaid, lineage_text, openlineage_events
    from reconciler.views.terminal import iso_time

    state = repo_state_of(workspace, env)
    found = lineage_of(state, subjects_named(state, name, connection), up=up or not down, down=down or not up)

    def events() -> str:
        edges = with_columns(state, found.edges())
        return json.dumps(
            openlineage_events(edges, f"urn:reconcile:{__version__}", iso_time(int(time.time()))), indent=2
        )

    common.report(
        text=lambda: lineage_text(found, env),
        json=lambda: lineage_json(found, env),
        mermaid=lambda: lineage_mermaid(found),
        openlineage=events,
    )
