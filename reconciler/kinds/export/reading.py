"""From an Export and its Dataset to entities and outputs, with all that they use recorded as needs."""

from difflib import get_close_matches
from typing import Any, NamedTuple

from reconciler.kinds.common import tasks
from reconciler.kinds.common.draft import Draft
from reconciler.kinds.common.masking import need_mask
from reconciler.kinds.common.placement import Place, place_of
from reconciler.kinds.common.rendering import Renderer
from reconciler.kinds.common.values import Values
from reconciler.kinds.protocol import Settings
from reconciler.language.sql import quote_name, quote_table, stored_name
from reconciler.model import keys
from reconciler.model.copying import Write, WriteFile, WriteTable
from reconciler.model.exporting import Entity
from reconciler.model.facts import UNMASKED, Need
from reconciler.model.findings import Fault
from reconciler.model.objects import Object
from reconciler.model.runs import Occasion
from reconciler.model.stores import compression_of
from reconciler.model.tables import TableName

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


class Route(NamedTuple):
    """One entity, from its table to where it goes."""

    entity: Entity
    output: Write
    place: Place  # of its table
    source: str  # the key of its table
    result: str  # the key of what is written
    field: str  # where its `loads` are chosen


def draft_of(obj: Object, settings: Settings) -> Draft:
    """Its project's schedule must not make a standing feed of an export that is meant to run once."""
    draft = Draft(obj, settings)
    draft.spec = {"schedule": "manual", "outputs": {}, **obj.spec}
    return draft


class Reading:
    """Faults go to the draft."""

    def __init__(self, draft: Draft, occasion: Occasion) -> None:
        self._draft, self._spec, self.occasion = draft, draft.spec, occasion
        self.place = place_of(draft, None)
        self.values = Values(draft, self.place.schedule_zone(), occasion)
        self.target: str = self._spec["target"].lower()
        self.connection = draft.setting(keys.connection_key(self.target), Need(access="write", field="target")) or {}
        self.store: str = self.connection.get("store", "")
        self.database = place_of(draft, "write", self.target, "target") if "dialect" in self.connection else None
        self.folder = "/".join(part for part in self._spec.get("path", draft.obj.name).split("/") if part.strip("."))
        self.path = ""
        self.tables: dict[str, TableName] = {}  # that it writes, as named before any `schema_map`, by key

    def routes(self) -> list[Route]:
        draft, spec = self._draft, self._spec
        fix = "correct `dataset`, or define that Dataset"
        unmet = Fault("unknown-reference", f"there is no Dataset {spec['dataset']}", fix, field="dataset")
        entities = draft.required_setting(keys.dataset_key(spec["dataset"]), Need(field="dataset"), unmet) or []
        names = [entity["name"] for entity in entities]
        for name in (name for name in spec["entities"] if names and name not in names):
            self._draft.fault(
                f"{spec['dataset']} has no entity {name}", f"name one of {', '.join(names)}", f"entities.{name}"
            )
        if spec.get("mask_override") == UNMASKED:
            self._draft.fault("an export cannot clear masks", "write `mask: unmasked` on a column", "mask_override")
        elif "mask_override" in spec:
            need_mask(draft, spec["mask_override"], "mask_override")
        if not self.connection:
            return []
        self._check_keys()
        self.path = "" if self.database else self._folder_path()
        return [route for entity in entities if (route := self._route(entity))]

    def _route(self, declared: dict[str, Any]) -> Route | None:
        name, own = declared["name"], self._spec["entities"].get(declared["name"], {})
        chosen = self._spec | own
        place = place_of(self._draft, "read", declared["connection"], "dataset")
        renderer = Renderer(self._draft, place, self.occasion, self.values)
        table = renderer.table(declared["table"], "dataset")
        format = {} if self.database else self._format(name, own)
        if table is None or (end := self._output(name, format)) is None:
            return None
        tasks.link_read(self._draft, place, table, "dataset")
        field = f"entities.{name}.loads" if "loads" in own else "loads"
        entity = Entity(
            name=name,
            connection=place.connection,
            table=renderer.located(table),
            query=renderer.sql(f"SELECT * FROM {quote_table(table, place.dialect)}", "dataset").text,
            base=declared["base"],
            load_column=declared["load_column"],
            loads=self._loads(chosen["loads"], declared, field),
            probability=self._probability(declared | own, place),
            merge=chosen.get("merge", "by_partition" if self.store == "hdfs" else "merged_per_partition"),
            rows_per_file=chosen.get("rows_per_file", DEFAULT_ROWS_PER_FILE),
            format=format,
        )
        return Route(entity, end[0], place, keys.table_key(place.connection, table), end[1], field)

    def _loads(self, loads: Any, declared: dict[str, Any], field: str) -> Any:
        if isinstance(loads, str):
            return loads
        if not declared["load_column"]:
            fix = "give it a `load_column` in the Dataset, or set its `loads` to latest under `entities`"
            self._draft.fault(f"`loads` lists values, and {declared['name']} is a single load", fix, field)
        if len(loads) == 1 and (meant := get_close_matches(str(loads[0]), ("all", "latest", "sample"), 1, 0.8)):
            self._draft.fault(f"`loads` is {loads[0]}", f"did you mean `{meant[0]}`?", field)
        return tuple(dict.fromkeys(self.values.put_into(str(load), field) for load in loads))

    def _probability(self, entity: dict[str, Any], place: Place) -> str:
        wider = [self._draft.setting(keys.sampling_key(name)) for name in (place.connection, "")]
        return str(next(filter(None, [entity.get("sample_probability"), *wider]), DEFAULT_PROBABILITY))

    def _format(self, name: str, own: dict[str, Any]) -> dict[str, Any]:
        """The options of one type mean nothing to another."""
        layers = [self.connection["format"], self._spec.get("format", {}), own.get("format", {})]
        format: dict[str, Any] = {}
        for layer in layers:
            is_other = "type" in format and layer.get("type", format["type"]) != format["type"]
            format = layer if is_other else format | layer
        format = {"type": "csv", **format}
        with self._draft.checking(f"entities.{name}.format" if "format" in own else "format"):
            compression_of(format)
        return format

    def _output(self, name: str, format: dict[str, Any]) -> tuple[Write, str] | None:
        if self.database is None:
            key = keys.table_key(self.target, TableName("", f"{self.folder}/{name}"))
            return WriteFile(name, self.target, f"{self.path}/{name}", format, self._spec["allow_empty"]), key
        place, properties = self.database, self._spec["properties"]
        bare = f"{properties.get('table_prefix', '')}{name}{properties.get('table_suffix', '')}"
        schema = f"{self._spec['path']}." if "path" in self._spec else ""
        renderer = Renderer(self._draft, place, self.occasion, self.values)
        table = renderer.table(schema + quote_name(stored_name(bare, place.dialect), place.dialect), "path")
        if table is None:
            return None
        key, located = keys.table_key(self.target, table), renderer.located(table)
        self.tables[key], self.path = table, located.schema
        return WriteTable(name, self.target, located, allow_empty=self._spec["allow_empty"]), key

    def _folder_path(self) -> str:
        """A run replaces all that its folder holds, so that is never the base itself."""
        path = self.values.put_into(self._spec.get("path", self._draft.obj.name), "path")
        parts = [part for part in path.split("/") if part not in ("", ".")]
        if path.startswith("/") or "://" in path or "\\" in path or ".." in parts or not parts:
            fix = "write a folder within it, such as feeds/daily"
            self._draft.fault(f"its path is not a folder within the base of {self.target}", fix, "path")
        return "/".join(parts)

    def _check_keys(self) -> None:
        spec, type = self._spec, self.store or _DATABASE
        what = f"{self.target}, a {type} {'store' if self.store else 'target'}"
        parts = {"": spec, **{f"entities.{name}.": own for name, own in spec["entities"].items()}}
        for prefix, part in parts.items():
            for key in (key for key in (_FOR_TABLES if self.store else _FOR_FILES) if part.get(key)):
                self._draft.fault(f"`{key}` has no effect on {what}", "remove it", prefix + key)
        if self.store and spec["on_delete"] == "drop":
            self._draft.fault("exported files are never deleted", "remove `on_delete`", "on_delete")
        allowed = _PROPERTIES.get(type, ())
        for key in (key for key in spec["properties"] if key not in allowed):
            fix = f"use {', '.join(allowed)}" if allowed else "remove it"
            self._draft.fault(f"{what}, has no property `{key}`", fix, f"properties.{key}")
