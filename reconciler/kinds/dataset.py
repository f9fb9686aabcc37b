"""Dataset: the tables that an Export takes, and how each is divided into loads."""

from collections.abc import Iterator
from typing import Literal, NotRequired, TypedDict

from msgspec.structs import replace

from reconciler.kinds.common.facts_builder import PLAN_CONTEXT, FactsBuilder, placement_of
from reconciler.kinds.common.rendering import SqlRenderer
from reconciler.kinds.protocol import Kind, Outline, Settings, Upstream
from reconciler.model.diagnostics import Fault
from reconciler.model.facts import Dependency, Facts, Provision, Unresolved, dataset_key, table_key
from reconciler.model.objects import Object
from reconciler.model.specs import ObjectSpec, spec_of
from reconciler.sql.names import column_name


class EntitySpec(TypedDict):
    name: str
    description: str
    connection: NotRequired[str]
    table: str
    base: Literal["snapshot", "incremental"]
    load_column: NotRequired[str]
    sample_probability: NotRequired[str]


class DatasetSpec(ObjectSpec):
    connection: NotRequired[str]
    entities: list[EntitySpec]


def _outline(obj: Object, settings: Settings) -> Outline:
    builder, entities, load_columns = FactsBuilder(obj, settings), [], []
    for position, entity in enumerate(spec_of(obj, DatasetSpec)["entities"]):
        field = f"entities.{position}"
        placement = placement_of(builder, "read", entity.get("connection"), f"{field}.connection")
        table = SqlRenderer(builder, placement, PLAN_CONTEXT).table(entity["table"], f"{field}.table")
        column = column_name(entity["load_column"], placement.dialect) if "load_column" in entity else ""
        if table and placement.connection:
            key, named = table_key(placement.connection, table), (column,) if column else ()
            builder.need(key, Dependency("fine", access="read", columns=named, field=f"{field}.table"))
            load_columns += [Unresolved(name, (key,), "missing", f"{field}.load_column") for name in named]
            entities.append({**entity, "connection": placement.connection, "load_column": column, "description": ""})
    builder.faults += _duplicate_names(obj)
    builder.provides[dataset_key(obj.id)] = Provision(value=entities, owns=True)
    return Outline(builder.facts({"entities": entities}), load_columns)


def _duplicate_names(obj: Object) -> Iterator[Fault]:
    """Report entities whose names differ only in case, which some stores and databases ignore."""
    names = [entity["name"].lower() for entity in spec_of(obj, DatasetSpec)["entities"]]
    for position, name in enumerate(names):
        if name in names[:position]:
            message = f"{obj.id} has two entities named {name}"
            yield Fault("invalid-definition", message, "rename one", field=f"entities.{position}.name")


def _resolve(outline: Outline, upstream: Upstream) -> Facts:
    def is_missing(column: Unresolved) -> bool:
        table = upstream(column.keys[0])
        return bool(table and table.columns and not table.open and column.column not in table.types())

    return replace(outline.facts, unresolved=tuple(filter(is_missing, outline.detail)))


KIND = Kind(DatasetSpec, rank=1, outline=_outline, resolve=_resolve)
