"""Config, Project, Connection and Rule: they provide settings, and publish nothing.

A setting's value holds only what other objects' facts depend on, so that a new admin refreshes nothing.
"""

from typing import Any

from reconciler.kinds.common.draft import Draft, grants_in
from reconciler.kinds.common.environment import guard_secret_variables
from reconciler.kinds.common.scheduling import check_schedule
from reconciler.kinds.protocol import Kind, Outline, Settings
from reconciler.language.freezes import parse_freeze
from reconciler.language.sql import default_schema, quote_name, schema_name
from reconciler.language.zones import zone_named
from reconciler.model import keys
from reconciler.model.connections import written_address
from reconciler.model.facts import Need, Offer
from reconciler.model.findings import Fault
from reconciler.model.hashing import short_hash
from reconciler.model.objects import Object
from reconciler.model.stores import STORE_TYPES, compression_of

_ADDRESS = ("path", "host", "port", "database", "url")
# The setting that names the catalog of tables that are written as schema.table, where SQL often spells it out.
_CATALOG_SETTINGS = {"bigquery": "project", "snowflake": "database"} | dict.fromkeys(
    ("trino", "spark", "databricks"), "catalog"
)
_STORE_ADDRESS = ("base", "host", "port", "endpoint", "account")


def _config(obj: Object, settings: Settings) -> Outline:
    draft = Draft(obj, settings)
    zone = "UTC"
    with draft.checking("timezone"):
        zone = zone_named(obj.spec["timezone"]).key
    defaults = {"connection": _connection_named(draft), "timezone": zone}
    draft.provides[keys.REPO_DEFAULTS] = Offer(value=defaults, owns=True)
    _provide_sampling(draft, keys.sampling_key())
    return Outline(draft.facts())


def _provide_sampling(draft: Draft, key: str) -> None:
    if "sample_probability" in draft.spec:
        draft.provides[key] = Offer(value=draft.spec["sample_probability"])


def _project(obj: Object, settings: Settings) -> Outline:
    draft = Draft(obj, settings)
    defaults = {**obj.spec.get("defaults", {}), "connection": _connection_named(draft)}
    if isinstance(schedule := defaults.get("schedule"), dict):
        check_schedule(draft, {"timezone": "UTC", **schedule}, "defaults.schedule")
    draft.provides[keys.project_key(obj.name)] = Offer(value=defaults, owns=True)
    if unit := obj.spec.get("unit"):
        draft.provides[keys.namespace_key(unit)] = Offer(value={"dev": f"{unit}_dev", "prod": unit})
    draft.provides[keys.namespace_key(obj.name)] = Offer(value=obj.spec["schema"], owns=True)
    return Outline(draft.facts())


def _connection_named(draft: Draft) -> str | None:
    name: str | None = draft.spec.get("connection")
    if name:
        draft.need(keys.connection_key(name), Need(field="connection"))
    return name and name.lower()


def _connection(obj: Object, settings: Settings) -> Outline:
    if obj.spec["type"] in STORE_TYPES:
        return _store(obj, settings)
    draft = Draft(obj, settings)
    if "format" in obj.spec:
        message = f"{obj.id} is a database, and only a file store takes `format`"
        draft.faults.append(Fault("invalid-definition", message, "remove `format`", field="format"))
    dialect, prod = obj.spec["type"], obj.spec.get("prod", {})
    # Where schemas and databases are one thing, the database that a session opens is its default schema.
    database = prod.get("database") if dialect == "mysql" else None
    own_default = default_schema(dialect) or (database if isinstance(database, str) else None)
    value = {
        "dialect": dialect,
        "default_schema": obj.spec.get("default_schema") or own_default or "default_schema",
        "address": short_hash([prod.get(part) for part in _ADDRESS]),
    }
    if isinstance(catalog := prod.get(_CATALOG_SETTINGS.get(dialect, "")), str):
        value["catalog"] = schema_name(quote_name(catalog, dialect) if "-" in catalog else catalog, dialect)
    draft.provides[keys.connection_key(obj.name)] = Offer(value=value, owns=True, grants=grants_in(obj.spec))
    guard_secret_variables(draft)
    _provide_database(draft)
    _provide_sampling(draft, keys.sampling_key(obj.name))
    draft.provides[keys.schema_map_key(obj.name)] = Offer(value=_schemas_in_dev(obj.spec, value["default_schema"]))
    return Outline(draft.facts())


def _provide_database(draft: Draft) -> None:
    """Say which database a Connection leads to, as far as its definition tells."""
    names = [draft.obj.name, *filter(None, [draft.spec.get("same_database_as")])]
    for name in names[1:]:
        draft.need(keys.connection_key(name), Need(field="same_database_as"))
    labels = [keys.connection_key(name) for name in names]
    if address := written_address(draft.spec["type"], draft.spec.get("prod", {})):
        labels.append(short_hash(address))
    draft.provides |= {key: Offer() for key in (keys.DATABASES, *(f"{keys.DATABASE}{label}" for label in labels))}


def _store(obj: Object, settings: Settings) -> Outline:
    draft = Draft(obj, settings)
    prod, preset = obj.spec.get("prod", {}), obj.spec.get("format", {})
    if "type" in preset:
        with draft.checking("format.compression"):
            compression_of(preset)
    address = short_hash([obj.spec["type"], *(prod.get(part) for part in _STORE_ADDRESS)])
    value = {"store": obj.spec["type"], "format": preset, "address": address}
    draft.provides[keys.connection_key(obj.name)] = Offer(value=value, owns=True, grants=grants_in(obj.spec))
    guard_secret_variables(draft)
    return Outline(draft.facts())


def _schemas_in_dev(spec: dict[str, Any], default: str) -> dict[str, str]:
    dialect, dev, schemas = spec["type"], spec.get("dev", {}), {}
    if dialect == "mysql" and isinstance(dev.get("database"), str) and "default_schema" not in spec:
        schemas[default] = dev["database"]
    written = dev.get("schema_map")
    for pair in written.items() if isinstance(written, dict) else ():
        old, new = (schema_name(str(text), dialect) for text in pair)
        schemas[old] = new
    return {old: new for old, new in schemas.items() if old != new}


def _rule(obj: Object, settings: Settings) -> Outline:
    draft = Draft(obj, settings)
    if "freeze" in obj.spec:
        with draft.checking("freeze"):
            parse_freeze(obj.spec["freeze"], "UTC")
    draft.provides[keys.RULES] = Offer(value=obj.name)
    return Outline(draft.facts())


CONNECTION = Kind(rank=0, outline=_connection)
CONFIG = Kind(rank=0, outline=_config)
PROJECT = Kind(rank=0, outline=_project)
RULE = Kind(rank=0, outline=_rule)
