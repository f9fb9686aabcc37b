"""Schedules and declared dependencies, for every kind that runs."""

from contextlib import suppress
from datetime import UTC, datetime, time
from typing import Any
from zoneinfo import ZoneInfo

from reconciler.expressions.cron import parse_cron
from reconciler.expressions.periods import parse_duration, parse_moment
from reconciler.expressions.zones import zone_named
from reconciler.kinds.common.facts_builder import FactsBuilder
from reconciler.kinds.common.placement import placement_of
from reconciler.kinds.protocol import RunContext
from reconciler.model.facts import Dependency
from reconciler.model.findings import Fault
from reconciler.model.keys import object_key
from reconciler.model.runs import Timing, Wait

# Facts may not depend on the day on which they are worked out.
PLAN_TIME = datetime(2026, 1, 2, tzinfo=UTC)
PLAN_CONTEXT = RunContext(PLAN_TIME, is_preview=True)


def check_schedule(builder: FactsBuilder, schedule: dict[str, Any], field: str) -> None:
    with builder.checking(f"{field}.timeout", code="schedule"):
        _timeout(schedule)
    for key in ("start", "end"):
        with builder.checking(f"{field}.{key}", code="schedule"):
            _bound(schedule, key, zone_named("UTC"))
    with builder.checking(field, code="schedule"):
        cron, zone = parse_cron(schedule["cron"]), zone_named(schedule["timezone"])
        start, end = None, None
        with suppress(ValueError):  # reported above
            start, end = _bound(schedule, "start", zone), _bound(schedule, "end", zone)
        if start and end and end < start:
            raise ValueError("the schedule ends before it starts")
        for caveat in cron.caveats:
            builder.faults.append(Fault("schedule", f"{builder.obj.id}: {caveat}", "list the values", "warning", field))


def timing_of(builder: FactsBuilder) -> Timing:
    """Return a task's Timing. It raises WorkFailed for a bad schedule, and for any error that was reported before."""
    spec, placement = builder.spec, placement_of(builder, None)
    schedule, zone = placement.schedule or {}, zone_named(placement.schedule_zone())
    if schedule:
        check_schedule(builder, schedule, "schedule")
    builder.raise_errors()
    return Timing(
        cron=schedule.get("cron"),
        timezone=zone.key,
        start=_bound(schedule, "start", zone),
        end=_bound(schedule, "end", zone),
        timeout=_timeout(schedule),
        waits=tuple(Wait(**dependency) for dependency in spec["depends_on"]),
        uses_outputs_of=tuple(sorted({each["from"] for each in spec["params"].values() if "from" in each})),
        **{key: schedule[key] for key in ("retries", "catch_up", "state") if key in schedule},
    )


def _bound(schedule: dict[str, Any], key: str, zone: ZoneInfo) -> datetime | None:
    return parse_moment(schedule[key], zone, time.max if key == "end" else time.min) if key in schedule else None


def _timeout(schedule: dict[str, Any]) -> float | None:
    return parse_duration(str(schedule["timeout"])) if "timeout" in schedule else None


def need_dependencies(builder: FactsBuilder) -> None:
    for position, dependency in enumerate(builder.spec.get("depends_on", ())):
        field = f"depends_on.{position}"
        # Waiting for an earlier period orders nothing within this one, so it can close no cycle.
        flows = dependency.get("period") != "previous"
        if dependency["id"] != builder.obj.id:
            builder.need(object_key(dependency["id"]), Dependency(flows=flows, field=field))
        elif flows:
            fix = "remove it, or write `period: previous` to wait for its own last run"
            builder.faults.append(Fault("cycle", f"{builder.obj.id} depends on itself", fix, field=field))
