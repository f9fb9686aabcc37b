"""Collects one object's facts, with where it lives and when it runs. Each setting that it reads is a dependency."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, time
from typing import Any, Literal, NamedTuple
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from reconciler.expressions.cron import parse_cron
from reconciler.expressions.periods import parse_duration, parse_moment, zone_named
from reconciler.kinds.common.masking import record_masks
from reconciler.kinds.protocol import RunContext, Settings
from reconciler.model import facts
from reconciler.model.builds import is_private
from reconciler.model.diagnostics import Fault
from reconciler.model.facts import Dependency, Facts, Provision, object_key
from reconciler.model.objects import DEFAULT_PROJECT, Object, short_hash
from reconciler.model.operations import WorkFailed
from reconciler.model.work import Timing, Wait
from reconciler.sql.dialects import EMBEDDED_DIALECT

# `restate` and `on_publish` say what a later change does, and are no change to the rows themselves.
_COSMETIC = ("description", "owner", "tags", "restate", "on_publish")
_ABSENCE = ("fine", "warning", "error")
_ACCESS = ("", "read", "write")
OPTIONAL = Dependency(absent="fine")
# Facts may not depend on the day on which they are worked out.
PLAN_TIME = datetime(2026, 1, 2, tzinfo=UTC)
PLAN_CONTEXT = RunContext(PLAN_TIME, is_preview=True)


class FactsBuilder:
    """The facts of one object while its kind works them out."""

    def __init__(self, obj: Object, settings: Settings) -> None:
        self.obj = obj
        self.spec = obj.spec
        self.provides: dict[str, Provision] = {object_key(obj.id): Provision()}
        self.needs: dict[str, Dependency] = {}
        self.faults: list[Fault] = []
        # A kind that takes no tests cannot miss them.
        self.traits = {key: obj.spec.get(key, key == "tests") for key in ("owner", "description", "tests")}
        self._settings = settings
        self._derived: dict[str, str] = {}

    def setting(self, key: str, need: Dependency = OPTIONAL) -> Any:
        """Return the value of a key that may be absent, and record the dependency on it."""
        self.need(key, need)
        return self._settings(key)

    def derived_setting(self, key: str) -> Any:
        """Return the value of a key that `facts.DERIVED` describes. The object is analysed again if that changes."""
        self.need(facts.DERIVED, OPTIONAL)
        value = self.setting(key)
        self._derived[key] = short_hash(value)
        return value

    def required_setting(self, key: str, need: Dependency, unmet: Fault) -> Any:
        """Return a key's value. If it is absent, the planner reports `unmet`, or that it is deleted or unreleased."""
        value = self._settings(key)
        self.need(key, replace(need, unmet=unmet) if value is None else need)
        return value

    def raise_errors(self) -> None:
        """Raise WorkFailed if an error was reported. SQL that was rendered around an error must never be sent."""
        unmet = [need.unmet for need in self.needs.values() if need.unmet]
        if errors := [fault for fault in (*unmet, *self.faults) if fault.severity == "error"]:
            message = " ".join(dict.fromkeys(f"{fault.message}. Fix: {fault.fix}." for fault in errors))
            raise WorkFailed(errors[0].code, message, "conditions")

    def need(self, key: str, need: Dependency) -> None:
        self.needs[key] = merged_dependency(self.needs[key], need) if key in self.needs else need

    def error(self, problem: str, fix: str, field: str, code: str = "invalid-definition") -> None:
        self.faults.append(Fault(code, f"{self.obj.id}: {problem}", fix, field=field))

    @contextmanager
    def checking(self, field: str, fix: str = "", code: str = "invalid-definition") -> Iterator[None]:
        """Report a parser's ValueError in the block as an error of `field`, and go on after the block."""
        try:
            yield
        except ValueError as error:
            self.error(str(error), fix or f"correct `{field}`", field, code)

    def facts(self, normalised: dict[str, Any] | None = None, shape: Collection[str] = (), **more: Any) -> Facts:
        """Return the finished facts.

        `normalised` replaces keys whose layout means nothing. `shape` names the keys that the provided columns cover.
        """
        record_masks(self)
        self._refuse_private_tables()
        left_out = (*_COSMETIC, "jinja")  # whose whole effect is on the SQL
        meaningful = {key: value for key, value in self.spec.items() if key not in left_out} | (normalised or {})
        apart = (*shape, "privileges", "physical")  # who may read a table, and how it is stored, change no rows
        return Facts(
            kind=self.obj.kind,
            project=self.obj.project,
            provides=self.provides,
            needs=dict(sorted(self.needs.items())),
            meaning=short_hash(self.obj.kind, self.obj.project, meaningful),
            behaviour=short_hash(self.obj.kind, {key: value for key, value in meaningful.items() if key not in apart}),
            traits=tuple(name for name, value in self.traits.items() if value),
            faults=tuple(dict.fromkeys(self.faults)),
            derived=self._derived,
            **more,
        )

    def _refuse_private_tables(self) -> None:
        for key in (*self.needs, *self.provides):
            if key.startswith(facts.TABLE) and is_private(table := facts.split_table_key(key)[1]):
                problem = f"{table} is private to reconcile, since no grant, row filter or mask covers its rows"
                self.error(problem, "read the live table", self.needs.get(key, OPTIONAL).field, "permission")


def merged_dependency(first: Dependency, second: Dependency) -> Dependency:
    """Merge two dependencies on one key."""
    return replace(
        first,
        absent=max(first.absent, second.absent, key=_ABSENCE.index),
        access=max(first.access, second.access, key=_ACCESS.index),
        flows=first.flows or second.flows,
        owner_only=first.owner_only or second.owner_only,
        columns=tuple(sorted({*first.columns, *second.columns})),
        row_columns=tuple(sorted({*first.row_columns, *second.row_columns})),
        star=first.star or second.star,
        is_unfollowed=first.is_unfollowed or second.is_unfollowed,
        field=first.field or second.field,
        unmet=first.unmet or second.unmet,
    )


def grants_in(spec: Mapping[str, Any]) -> dict[str, tuple[str, ...]] | None:
    grants = spec.get("grants")
    if grants is None:
        return None
    return {access: tuple(sorted(who.lower() for who in grants.get(access, ()))) for access in ("read", "write")}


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
    builder: FactsBuilder,
    access: Literal["read", "write"] | None,
    named: str | None = None,
    field: str = "connection",
    *,
    is_for_jobs: bool = False,
) -> Placement:
    """Work out an object's Placement. With no `access` it uses no Connection. `named` replaces the default one.

    Only an object that `is_for_jobs` may be on a cluster.
    """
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
        elif "jobs" in connection and not is_for_jobs:
            message = f"{builder.obj.id} needs a database, and {name} is a cluster ({connection['dialect']})"
            fix = "name a database; a cluster takes only a Table with `options`, and a SqlTask in `mode: continuous`"
            builder.faults.append(Fault("engine-limit", message, fix, field=field))
    elif access:
        fix = "set `connection` here, in its Project or in reconcile.yaml"
        builder.faults.append(Fault("unknown-reference", f"{builder.obj.id} has no connection", fix))
    written = (each.get("schedule") for each in (builder.spec, inherited))
    schedule = next((each for each in written if each and not says_no_time(each)), None)
    zone = repo.get("timezone", "UTC")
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


def says_no_time(schedule: dict[str, Any] | str) -> bool:
    """Whether a `schedule` leaves it to the Project when to run, as `{only_if_changed: true}` does."""
    return isinstance(schedule, dict) and schedule.keys().isdisjoint(("cron", "lag"))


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
    if ":" not in schedule.get("deadline", ":"):
        with builder.checking(f"{field}.deadline", code="schedule"):
            parse_duration(schedule["deadline"])
    for key in ("start", "end"):
        with builder.checking(f"{field}.{key}", code="schedule"):
            _bound(schedule, key, zone_named("UTC"))
    with builder.checking(f"{field}.lag", "write a duration such as 10s", "schedule"):
        _lag(schedule)
    with builder.checking(field, code="schedule"):
        caveats = parse_cron(schedule["cron"]).caveats if "cron" in schedule else ()
        zone = zone_named(schedule["timezone"])
        start, end = None, None
        with suppress(ValueError):  # reported above
            start, end = schedule_bounds(schedule, zone)
        if start and end and end < start:
            raise ValueError("the schedule ends before it starts")
        for caveat in caveats:
            builder.faults.append(Fault("schedule", f"{builder.obj.id}: {caveat}", "list the values", "warning", field))


def timing_of(builder: FactsBuilder) -> Timing:
    """Return a task's Timing. It raises WorkFailed for a bad schedule, and for any error that was reported before."""
    spec, placement = builder.spec, placement_of(builder, None)
    schedule, zone = placement.schedule or {}, zone_named(placement.schedule_zone())
    if schedule:
        check_schedule(builder, schedule, "schedule")
    builder.raise_errors()
    written = (each.get("schedule") for each in (spec, project_defaults(builder)))
    skips = (each["only_if_changed"] for each in written if isinstance(each, dict) and "only_if_changed" in each)
    return Timing(
        cron=schedule.get("cron"),
        timezone=zone.key,
        start=_bound(schedule, "start", zone),
        end=_bound(schedule, "end", zone),
        timeout=_timeout(schedule),
        lag=_lag(schedule),
        only_if_changed=next(skips, False),
        waits=tuple(Wait(**dependency) for dependency in spec["depends_on"]),
        uses_outputs_of=tuple(sorted({each["from"] for each in spec["params"].values() if "from" in each})),
        **{key: schedule[key] for key in ("retries", "catch_up", "state", "deadline") if key in schedule},
    )


def schedule_bounds(schedule: dict[str, Any], zone: ZoneInfo) -> tuple[datetime | None, datetime | None]:
    return _bound(schedule, "start", zone), _bound(schedule, "end", zone)


def _bound(schedule: dict[str, Any], key: str, zone: ZoneInfo) -> datetime | None:
    return parse_moment(schedule[key], zone, time.max if key == "end" else time.min) if key in schedule else None


def _lag(schedule: dict[str, Any]) -> float | None:
    return parse_duration(schedule["lag"]) if "lag" in schedule else None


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
