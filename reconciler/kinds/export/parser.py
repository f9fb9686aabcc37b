"""Parses an Export and its Dataset into entities and outputs, and records all that they use as dependencies."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple, NotRequired

from reconciler.kinds.common import tasks
from reconciler.kinds.common.facts_builder import FactsBuilder, Placement, placement_of
from reconciler.kinds.common.masking import need_mask
from reconciler.kinds.common.parameters import ParameterValues
from reconciler.kinds.common.rendering import SqlRenderer
from reconciler.kinds.protocol import RunContext, Settings
from reconciler.model import facts
from reconciler.model.connections import compression_of
from reconciler.model.diagnostics import Fault
from reconciler.model.facts import UNMASKED, Dependency
from reconciler.model.objects import Object
from reconciler.model.specs import Mapped, OwnerSpec, TaskSpec, spec_of
from reconciler.model.tables import TableName
from reconciler.model.transfers import Entity, Merge, Write, WriteFile, WriteTable
from reconciler.sql.names import quote_name, quote_table, stored_name

DEFAULT_PROBABILITY = "0.01"
DEFAULT_ROWS_PER_FILE = 1_000_000
_DATABASE = "database"
_PROPERTIES = {
    _DATABASE: ("table_prefix", "table_suffix"),
    "local": ("permission",),
    "sftp": ("permission",),
    "hdfs": ("permission", "replication", "block_size"),
    "s3": ("storage_class", "server_side_encryption", "acl"),
    "azure": ("access_tier",),
}
_FOR_FILES = ("merge", "format", "rows_per_file")
_FOR_TABLES = ("privileges", "grants")


class ExportSpec(TaskSpec, OwnerSpec):
    dataset: str
    target: str
    path: NotRequired[str]
    loads: list[str] | str
    merge: NotRequired[Merge]
    rows_per_file: NotRequired[int]
    format: NotRequired[Mapped]
    entities: dict[str, Mapped]
    mask_override: NotRequired[str]
    mask_key_id: NotRequired[str]
    allow_empty: bool
    properties: Mapped


class EntityRoute(NamedTuple):
    """One entity: the table that it reads, and the output that it writes."""

    entity: Entity
    output: Write
    placement: Placement  # of its table
    source: str  # the key of its table
    result: str  # the key of what is written
    field: str  # where its `loads` are chosen


def export_builder(obj: Object, settings: Settings) -> FactsBuilder:
    """Start an Export's facts. It does not inherit its project's schedule, so one with none runs only once."""
    builder = FactsBuilder(obj, settings)
    builder.spec = {"schedule": "manual", "outputs": {}, **obj.spec}
    return builder


class ExportParser:
    """Parses an Export's definition, and reports its errors to the builder."""

    def __init__(self, builder: FactsBuilder, context: RunContext) -> None:
        self._builder, self._spec, self.context = builder, spec_of(builder.obj, ExportSpec), context
        self.placement = placement_of(builder, None)
        self.values = ParameterValues(builder, self.placement.schedule_zone(), context)
        self.target: str = self._spec["target"].lower()
        self.connection = (
            builder.setting(facts.connection_key(self.target), Dependency(access="write", field="target")) or {}
        )
        self.store: str = self.connection.get("store", "")
        self.database = placement_of(builder, "write", self.target, "target") if "dialect" in self.connection else None
        self.folder = "/".join(part for part in self._spec.get("path", builder.obj.name).split("/") if part.strip("."))
        self.path = ""
        self.tables: dict[str, TableName] = {}  # that it writes, as named before any `schema_map`, by key

    def routes(self) -> list[EntityRoute]:
        builder, spec = self._builder, self._spec
        fix = "correct `dataset`, or define that Dataset"
        unmet = Fault("unknown-reference", f"there is no Dataset {spec['dataset']}", fix, field="dataset")
        entities = (
            builder.required_setting(facts.dataset_key(spec["dataset"]), Dependency(field="dataset"), unmet) or []
        )
        names = [entity["name"] for entity in entities]
        for name in (name for name in spec["entities"] if names and name not in names):
            self._builder.error(
                f"{spec['dataset']} has no entity {name}", f"name one of {', '.join(names)}", f"entities.{name}"
            )
        if spec.get("mask_override") == UNMASKED:
            self._builder.error("an export cannot clear masks", "write `mask: unmasked` on a column", "mask_override")
        elif "mask_override" in spec:
            need_mask(builder, spec["mask_override"], "mask_override")
        if not self.connection:
            return []
        self._check_keys()
        self.path = "" if self.database else self._folder_path()
        return [route for entity in entities if (route := self._route(entity))]

    def _route(self, declared: dict[str, Any]) -> EntityRoute | None:
        name, own = declared["name"], self._spec["entities"].get(declared["name"], {})
        chosen: Mapped = {**self._spec, **own}
        placement = placement_of(self._builder, "read", declared["connection"], "dataset")
        renderer = SqlRenderer(self._builder, placement, self.context, self.values)
        table = renderer.table(declared["table"], "dataset")
        format = {} if self.database else self._format(name, own)
        if table is None or (end := self._output(name, format)) is None:
            return None
        tasks.link_read(self._builder, placement, table, "dataset")
        field = f"entities.{name}.loads" if "loads" in own else "loads"
        entity = Entity(
            name=name,
            connection=placement.connection,
            table=renderer.located(table),
            query=renderer.sql(f"SELECT * FROM {quote_table(table, placement.dialect)}", "dataset").text,
            base=declared["base"],
            load_column=declared["load_column"],
            loads=self._loads(chosen["loads"], declared, field),
            probability=self._probability(declared | own, placement),
            merge=chosen.get("merge", "by_partition" if self.store == "hdfs" else "merged_per_partition"),
            rows_per_file=chosen.get("rows_per_file", DEFAULT_ROWS_PER_FILE),
            format=format,
        )
        return EntityRoute(entity, end[0], placement, facts.table_key(placement.connection, table), end[1], field)

    def _loads(self, loads: Any, declared: dict[str, Any], field: str) -> Any:
        if isinstance(loads, str):
            return loads
        if not declared["load_column"]:
            fix = "give it a `load_column` in the Dataset, or set its `loads` to latest under `entities`"
            self._builder.error(f"`loads` lists values, and {declared['name']} is a single load", fix, field)
        if len(loads) == 1 and (meant := get_close_matches(str(loads[0]), ("all", "latest", "sample"), 1, 0.8)):
            self._builder.error(f"`loads` is {loads[0]}", f"did you mean `{meant[0]}`?", field)
        return tuple(dict.fromkeys(self.values.put_into(str(load), field) for load in loads))

    def _probability(self, entity: dict[str, Any], placement: Placement) -> str:
        wider = [self._builder.setting(facts.sampling_key(name)) for name in (placement.connection, "")]
        return str(next(filter(None, [entity.get("sample_probability"), *wider]), DEFAULT_PROBABILITY))

    def _format(self, name: str, own: dict[str, Any]) -> dict[str, Any]:
        """Merge the formats of the store, the Export and the entity. A new `type` drops the earlier options."""
        layers = [self.connection["format"], self._spec.get("format", {}), own.get("format", {})]
        format: dict[str, Any] = {}
        for layer in layers:
            is_other = "type" in format and layer.get("type", format["type"]) != format["type"]
            format = layer if is_other else format | layer
        format = {"type": "csv", **format}
        with self._builder.checking(f"entities.{name}.format" if "format" in own else "format"):
            compression_of(format)
        return format

    def _output(self, name: str, format: dict[str, Any]) -> tuple[Write, str] | None:
        if self.database is None:
            key = facts.table_key(self.target, TableName("", f"{self.folder}/{name}"))
            return WriteFile(name, self.target, f"{self.path}/{name}", format, self._spec["allow_empty"]), key
        placement, properties = self.database, self._spec["properties"]
        bare = f"{properties.get('table_prefix', '')}{name}{properties.get('table_suffix', '')}"
        schema = f"{self._spec['path']}." if "path" in self._spec else ""
        renderer = SqlRenderer(self._builder, placement, self.context, self.values)
        table = renderer.table(schema + quote_name(stored_name(bare, placement.dialect), placement.dialect), "path")
        if table is None:
            return None
        key, located = facts.table_key(self.target, table), renderer.located(table)
        self.tables[key], self.path = table, located.schema
        return WriteTable(name, self.target, located, allow_empty=self._spec["allow_empty"]), key

    def _folder_path(self) -> str:
        """Return the Export's folder. A run replaces all that the folder holds, so it may not be the store's base."""
        path = self.values.put_into(self._spec.get("path", self._builder.obj.name), "path")
        parts = [part for part in path.split("/") if part not in ("", ".")]
        if path.startswith("/") or "://" in path or "\\" in path or ".." in parts or not parts:
            fix = "write a folder within it, such as feeds/daily"
            self._builder.error(f"its path is not a folder within the base of {self.target}", fix, "path")
        return "/".join(parts)

    def _check_keys(self) -> None:
        spec, type = self._spec, self.store or _DATABASE
        what = f"{self.target}, a {type} {'store' if self.store else 'target'}"
        parts: dict[str, Mapping[str, Any]] = {
            "": spec,
            **{f"entities.{name}.": own for name, own in spec["entities"].items()},
        }
        for prefix, part in parts.items():
            for key in (key for key in (_FOR_TABLES if self.store else _FOR_FILES) if part.get(key)):
                self._builder.error(f"`{key}` has no effect on {what}", "remove it", prefix + key)
        if self.store and spec["on_delete"] == "drop":
            self._builder.error("exported files are never deleted", "remove `on_delete`", "on_delete")
        allowed = _PROPERTIES.get(type, ())
        for key in (key for key in spec["properties"] if key not in allowed):
            fix = f"use {', '.join(allowed)}" if allowed else "remove it"
            self._builder.error(f"{what}, has no property `{key}`", fix, f"properties.{key}")
