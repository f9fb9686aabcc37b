"""What a task would run, and when. Nothing here runs it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date, datetime
from functools import partial
from typing import Any

from reconciler.environments import ENVIRONMENTS
from reconciler.expressions.literal_secrets import literal_secrets, without_secrets
from reconciler.expressions.scheduled_times import DAY, bounds_of, period_of
from reconciler.kinds import kind_of
from reconciler.kinds.protocol import RunContext
from reconciler.model.diagnostics import CannotRun, Refused
from reconciler.model.facts import variable_key
from reconciler.model.objects import Object
from reconciler.model.operations import WorkFailed
from reconciler.model.repo_state import RepoState, value_of
from reconciler.model.work import Job, Timing


def timing_of(obj: Object, snapshot: RepoState) -> Timing:
    with _refusing():
        timing = kind_of(obj).timing(obj, partial(value_of, snapshot))
    if timing is None:
        raise CannotRun(f"{obj.id} is a {obj.kind}, which has no runs", "name a task")
    return timing


def job_of(obj: Object, snapshot: RepoState, context: RunContext) -> Job:
    """Return the job as it may be shown: with its literal secrets hidden."""
    with _refusing():
        job = kind_of(obj).run(without_secrets(obj), partial(_shown_setting, snapshot), context)
    assert job is not None
    return job


def _shown_setting(snapshot: RepoState, key: str) -> Any:
    value, variable = value_of(snapshot, key), snapshot.object(key) if key.startswith(variable_key("")) else None
    if variable and literal_secrets(variable):
        spec = without_secrets(variable).spec
        return value | {env: spec.get(env, spec.get("value")) for env in ENVIRONMENTS}
    return value


def first_run_for(business_date: str, timing: Timing) -> datetime:
    """Return the first scheduled time whose run has this business date."""
    with suppress(ValueError, OverflowError):
        day = date.fromisoformat(business_date) + DAY
        return period_of(Timing(timing.cron, timing.timezone), bounds_of(timing, day, day)[0])
    raise ValueError(f"{business_date!r} is not a date such as 2026-01-31 or 20260131")


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except WorkFailed as failure:
        raise Refused(failure.message, "`reconcile check` gives the file and line") from None
