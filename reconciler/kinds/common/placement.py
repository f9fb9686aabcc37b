"""Where an object lives, when it runs and what it waits for, once its project's and the repo's defaults are applied."""

from contextlib import suppress
from datetime import UTC, datetime, time
from typing import Any, Literal, NamedTuple
from zoneinfo import ZoneInfo

from reconciler.expressions.cron import parse_cron
from reconciler.expressions.periods import parse_duration, parse_moment, zone_named
from reconciler.kinds.common.facts_builder import OPTIONAL, FactsBuilder
from reconciler.kinds.protocol import RunContext
from reconciler.model import facts
from reconciler.model.diagnostics import Fault
from reconciler.model.facts import Dependency, object_key
from reconciler.model.objects import DEFAULT_PROJECT
from reconciler.model.work import Timing, Wait
from reconciler.sql.dialects import EMBEDDED_DIALECT

# Facts may not depend on the day on which they are worked out.
PLAN_TIME = datetime(2026, 1, 2, tzinfo=UTC)
PLAN_CONTEXT = RunContext(PLAN_TIME, is_preview=True)


class Placement(NamedTuple):
    """An object's Connection, owner and schedule."""

    connection: str
    dialect: str
    default_schema: str
    address: str  # changes when the connection points at another database
    owner: str | None
    timezone: str
    schedule: dict[str, Any] | None

    def schedule_zone(self) -> str:
        """Return the schedule's time zone. An invalid one is reported elsewhere, and the repo's stands in for it."""
        with suppress(ValueError):
            return zone_named((self.schedule or {}).get("timezone", self.timezone)).key
        return self.timezone


def project_defaults(builder: FactsBuilder) -> dict[str, Any]:
    project = builder.obj.project or DEFAULT_PROJECT
    need = OPTIONAL if project == DEFAULT_PROJECT else Dependency(field="project")
    return builder.setting(facts.project_key(project), need) or {}


def inherit_owner(builder: FactsBuilder) -> None:
    """Take the project's default owner, for a kind that has no Placement."""
    inherited = project_defaults(builder)
    builder.traits["owner"] = builder.spec.get("owner") or inherited.get("owner")


def placement_of(
    builder: FactsBuilder, access: Literal["read", "write"] | None, named: str | None = None, field: str = "connection"
) -> Placement:
    """Work out an object's Placement. With no `access` it uses no Connection. `named` replaces the default one."""
    inherited = project_defaults(builder)
    repo = builder.setting(facts.REPO_DEFAULTS) or {}

    def chosen(key: str) -> Any:
        return builder.spec.get(key) or inherited.get(key) or repo.get(key)

    name, connection = (named or chosen("connection") or "").lower() if access else "", dict[str, str]()
    if name and access:
        connection = builder.setting(facts.connection_key(name), Dependency(access=access, field=field)) or {}
        if "store" in connection:
            message = f"{builder.obj.id} needs a database, and {name} is a file store ({connection['store']})"
            fix = "name a database; files go by `path`, in a Pipeline or an Export"
            builder.faults.append(Fault("invalid-definition", message, fix, field=field))
    elif access:
        fix = "set `connection` here, in its Project or in reconcile.yaml"
        builder.faults.append(Fault("unknown-reference", f"{builder.obj.id} has no connection", fix))
    schedule, zone = chosen("schedule"), repo.get("timezone", "UTC")
    builder.traits["owner"] = chosen("owner")
    return Placement(
        name,
        # A missing connection is reported; any dialect will do for finding the other faults.
        connection.get("dialect", EMBEDDED_DIALECT),
        connection.get("default_schema", "main"),
        connection.get("address", ""),
        chosen("owner"),
        zone,
        {"timezone": zone, **schedule} if isinstance(schedule, dict) else None,
    )


def store_of(builder: FactsBuilder, access: Literal["read", "write"], named: str, field: str) -> str:
    """Depend on a file store, and return its name."""
    connection = builder.setting(facts.connection_key(named), Dependency(access=access, field=field))
    if connection and "store" not in connection:
        message = f"{builder.obj.id} needs a file store, and {named} is a database"
        builder.faults.append(
            Fault("invalid-definition", message, "name a `table` in place of the `path`", field=field)
        )
    return named.lower()


def default_connection(builder: FactsBuilder) -> str | None:
    """Return the Connection that a Project or reconcile.yaml gives to objects that name none."""
    name: str | None = builder.spec.get("connection")
    if name:
        builder.need(facts.connection_key(name), Dependency(field="connection"))
    return name and name.lower()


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
