"""When a task runs and with which values, and the calendar picker."""

from datetime import UTC, date, datetime, time, timedelta
from itertools import islice
from typing import Any

from flask import Blueprint, render_template, request

from reconciler.expressions.cron import parse_cron
from reconciler.expressions.periods import parse_moment, zone_named
from reconciler.expressions.scheduled_times import SECOND, now, times_after
from reconciler.kinds.protocol import RunContext
from reconciler.model.diagnostics import CannotRun
from reconciler.model.work import Timing
from reconciler.running.previews import job_of, timing_of
from reconciler.views.previews import params_json, schedule_json
from reconciler.web import picker
from reconciler.web.request_context import cached_repo
from reconciler.web.subject import Subject, VersionInState

blueprint = Blueprint("schedules", __name__)
_NEXT_TIMES = 8
_MONTHS = 3


@blueprint.get("/objects/<path:id>/-/schedule")
def schedule(id: str) -> str:
    subject = Subject(id)
    setting = subject.setting()
    try:
        timing = _timing(subject, setting)
    except CannotRun as error:
        return render_template("schedule.html", subject=subject, setting=setting, timing=None, problem=error)
    assert setting
    zone = zone_named(timing.timezone)
    times = [at.astimezone(zone) for at in islice(times_after(timing, now()), _NEXT_TIMES)]
    at, preview, problem = times[0] if times else now().astimezone(zone), None, None
    try:
        if text := request.args.get("at"):
            at = parse_moment(text, zone).astimezone(zone)
        preview = _parameters(setting, at)
    except ValueError as error:
        problem = CannotRun(str(error))
    except CannotRun as error:
        problem = error
    return render_template(
        "schedule.html",
        subject=subject,
        setting=setting,
        timing=timing,
        words=schedule_json(id, timing, times)["words"],
        caveats=parse_cron(timing.cron).caveats if timing.cron else (),
        times=times,
        at=at,
        preview=preview,
        problem=problem,
    )


@blueprint.get("/objects/<path:id>/-/calendar")
def calendar(id: str) -> str:
    subject, given, branches = Subject(id), request.args, cached_repo().branches
    try:
        current = _timing(subject, subject.setting())
    except CannotRun:
        current = Timing(None, branches.zone.key)
    picked = picker.Picked()
    if "repeat" in given:
        lists = {name: given.getlist(name) for name in ("weekdays", "days", "months")}
        picked = picker.Picked(**{name: given.get(name, "") for name in picker.Picked._fields} | lists)  # type: ignore[arg-type]
    try:
        outcome, problem = _outcome(Timing(picker.expression(picked), current.timezone)), ""
    except ValueError as error:
        outcome, problem = None, str(error)
    return render_template(
        "calendar.html",
        subject=subject,
        picker=picker,
        picked=picked,
        current=current,
        outcome=outcome,
        problem=problem,
    )


def _timing(subject: Subject, setting: VersionInState | None) -> Timing:
    if setting is None:
        raise CannotRun(f"{subject.id} was deleted, so it no longer runs")
    for problem in setting.object.problems:
        raise CannotRun(f"{problem.file}:{problem.line}: {problem.message}", problem.fix)
    return timing_of(setting.object, setting.state)


def _parameters(setting: VersionInState, at: datetime) -> dict[str, Any]:
    context = RunContext(at, read=setting.read, is_preview=True)
    job = job_of(setting.object, setting.state, context)
    heading, texts = job.work.shown() if job.work else ("", [])
    command = "".join(texts) if heading == "Command" else ""
    return params_json(setting.object, context, job) | {"command": command}


def _outcome(timing: Timing) -> dict[str, Any]:
    zone, cron = zone_named(timing.timezone), parse_cron(timing.cron or "")
    times = [at.astimezone(zone) for at in islice(times_after(timing, now()), 3)]
    months = list(picker.months_from((times[0] if times else datetime.now(zone)).date(), _MONTHS))

    def runs_on(day: date) -> bool:
        start = datetime.combine(day, time.min, zone).astimezone(UTC)
        first = next(times_after(timing, max(start - SECOND, now())), start + timedelta(2))
        return first.astimezone(zone).date() == day

    return {
        "cron": timing.cron,
        "words": cron.in_words(),
        "times": times,
        "months": months,
        "runs_on": runs_on,
    }
