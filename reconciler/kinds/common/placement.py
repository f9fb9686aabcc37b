"""Where an object lives and when it runs, once its project's and the repo's defaults are applied."""

from contextlib import suppress
from typing import Any, Literal, NamedTuple

from reconciler.expressions.zones import zone_named
from reconciler.kinds.common.facts_builder import OPTIONAL, FactsBuilder
from reconciler.model import keys
from reconciler.model.facts import Dependency
from reconciler.model.findings import Fault
from reconciler.model.objects import DEFAULT_PROJECT
from reconciler.sql.dialects import EMBEDDED_DIALECT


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
    return builder.setting(keys.project_key(project), need) or {}


def inherit_owner(builder: FactsBuilder) -> None:
    """Take the project's default owner, for a kind that has no Placement."""
    inherited = project_defaults(builder)
    builder.traits["owner"] = builder.spec.get("owner") or inherited.get("owner")


def placement_of(
    builder: FactsBuilder, access: Literal["read", "write"] | None, named: str | None = None, field: str = "connection"
) -> Placement:
    """Work out an object's Placement. With no `access` it uses no Connection. `named` replaces the default one."""
    inherited = project_defaults(builder)
    repo = builder.setting(keys.REPO_DEFAULTS) or {}

    def chosen(key: str) -> Any:
        return builder.spec.get(key) or inherited.get(key) or repo.get(key)

    name, connection = (named or chosen("connection") or "").lower() if access else "", dict[str, str]()
    if name and access:
        connection = builder.setting(keys.connection_key(name), Dependency(access=access, field=field)) or {}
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
    connection = builder.setting(keys.connection_key(named), Dependency(access=access, field=field))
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
        builder.need(keys.connection_key(name), Dependency(field="connection"))
    return name and name.lower()
