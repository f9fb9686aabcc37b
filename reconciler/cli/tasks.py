"""What the commands that run tasks, or pretend to, share: which tasks there are, when, and with which values."""

import signal
import threading
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING

import click

from reconciler.model.diagnostics import CannotRun

if TYPE_CHECKING:
    from reconciler.index.workspace import Workspace
    from reconciler.running.task_set import TaskSet


def stop_cleanly_on_sigterm() -> None:
    """Treat SIGTERM as Ctrl-C, so that queries are cancelled and runs are recorded."""
    if threading.current_thread() is threading.main_thread():
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        click.get_current_context().call_on_close(lambda: signal.signal(signal.SIGTERM, before))


def tasks_in(workspace: "Workspace", env: str) -> "TaskSet":
    from reconciler.index.workspace import latest_ledger
    from reconciler.running.task_set import LiveTasks

    stop_cleanly_on_sigterm()
    if env == "dev":
        from reconciler.index.index import working_state
        from reconciler.running.dev import DevTasks

        return DevTasks(workspace, working_state(workspace))
    return LiveTasks(workspace, latest_ledger(workspace))


def moment_in(tasks: "TaskSet", text: str | None, ids: Iterable[str] = (), option: str = "--at") -> datetime:
    """Parse `--at` in the zone of those tasks' schedules or, if they differ, in the repo's."""
    from reconciler.expressions.periods import parse_moment, zone_named
    from reconciler.expressions.scheduled_times import now
    from reconciler.model.facts import REPO_DEFAULTS
    from reconciler.model.operations import WorkFailed

    if text is None:
        return now()
    zones = set[str]()
    for id in ids:
        with suppress(WorkFailed):  # its run will say why
            zones.update([timing.timezone] if (timing := tasks.timing(id)) else [])
    name = min(zones) if len(zones) == 1 else (tasks.settings(REPO_DEFAULTS) or {}).get("timezone", "UTC")
    try:
        moment = parse_moment(text, zone_named(name))
        if any(parse_moment(text, zone_named(other)) != moment for other in zones):
            tasks.workspace.tell(f"note: these tasks have several time zones, so --at is taken in the repo's, {name}.")
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint=option) from None
    return moment.replace(microsecond=0)


def check_params(tasks: "TaskSet", ids: set[str], overrides: dict[str, str], at: datetime) -> None:
    """Refuse a `--param` that no task uses. A misspelt one would load the wrong rows without a word."""
    from reconciler.model.operations import WorkFailed

    unused, known = set(overrides), set[str]()
    for id in sorted(ids):
        if not unused:
            return
        try:
            known.update(tasks.job(id, at, overrides, {}).params)
        except WorkFailed:
            return  # its run will say why
        unused -= known
    if unused:
        fix = f"they use {', '.join(sorted(known))}" if known else "leave --param out"
        raise CannotRun(f"none of these tasks has a parameter {min(unused)!r}", fix)
