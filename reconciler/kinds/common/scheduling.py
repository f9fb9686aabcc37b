"""Schedules and declared dependencies, for every kind that runs."""

from contextlib import suppress
from datetime import UTC, datetime, time
from typing import Any
from zoneinfo import ZoneInfo

from reconciler.kinds.common.draft import Draft
from reconciler.kinds.common.placement import place_of
from reconciler.language.cron import parse_cron
from reconciler.language.periods import parse_duration, parse_moment
from reconciler.language.zones import zone_named
from reconciler.model.facts import Need
from reconciler.model.findings import Fault
from reconciler.model.keys import object_key
from reconciler.model.runs import Occasion, Timing, Wait

# Facts may not depend on the day on which they are worked out.
SOME_TIME = datetime(2026, 1, 2, tzinfo=UTC)
FORESEEN = Occasion(SOME_TIME, foreseen=True)


def check_schedule(draft: Draft, schedule: dict[str, Any], field: str) -> None:
    with draft.checking(f"{field}.timeout", code="schedule"):
        _timeout(schedule)
    for key in ("start", "end"):
        with draft.checking(f"{field}.{key}", code="schedule"):
            _bound(schedule, key, zone_named("UTC"))
    with draft.checking(field, code="schedule"):
        cron, zone = parse_cron(schedule["cron"]), zone_named(schedule["timezone"])
        start, end = None, None
        with suppress(ValueError):  # reported above
            start, end = _bound(schedule, "start", zone), _bound(schedule, "end", zone)
        if start and end and end < start:
            raise ValueError("the schedule ends before it starts")
        for caveat in cron.caveats:
            draft.faults.append(Fault("schedule", f"{draft.obj.id}: {caveat}", "list the values", "warning", field))


def timing_of(draft: Draft) -> Timing:
    """Raises WorkFailed for a faulty schedule, and for any fault that the draft has met before."""
    spec, place = draft.spec, place_of(draft, None)
    schedule, zone = place.schedule or {}, zone_named(place.schedule_zone())
    if schedule:
        check_schedule(draft, schedule, "schedule")
    draft.refuse_if_faulty()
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


def need_dependencies(draft: Draft) -> None:
    for position, dependency in enumerate(draft.spec.get("depends_on", ())):
        field = f"depends_on.{position}"
        # Waiting for an earlier period orders nothing within this one, so it can close no cycle.
        flows = dependency.get("period") != "previous"
        if dependency["id"] != draft.obj.id:
            draft.need(object_key(dependency["id"]), Need(flows=flows, field=field))
        elif flows:
            fix = "remove it, or write `period: previous` to wait for its own last run"
            draft.faults.append(Fault("cycle", f"{draft.obj.id} depends on itself", fix, field=field))
