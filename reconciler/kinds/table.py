"""Table: a shape that is written out, with rows that tasks, a data file or someone else put there."""

from typing import NamedTuple

from reconciler.kinds.common.draft import Draft
from reconciler.kinds.common.holdings import ensure, provide_table, relation_of, without_descriptions
from reconciler.kinds.common.placement import Place, place_of
from reconciler.kinds.common.rendering import Renderer
from reconciler.kinds.common.scheduling import FORESEEN
from reconciler.kinds.protocol import Handover, Kind, Outline, Settings
from reconciler.language.sql import column_spelling, normal_expression, normal_type, stored_name
from reconciler.model.facts import Column, Offer, Storage
from reconciler.model.hashing import short_hash
from reconciler.model.keys import declaration_key
from reconciler.model.objects import Object
from reconciler.model.runs import Occasion
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.model.work import LoadRows, Publication, VerifyTable, Work


class _Table(NamedTuple):
    place: Place
    name: TableName | None
    columns: tuple[ColumnSpec, ...]
    storage: Storage


def _read(draft: Draft, occasion: Occasion) -> _Table:
    spec = draft.spec
    storage: Storage = "elsewhere" if spec.get("external") else "rebuilt" if "data_file" in spec else "accumulates"
    place = place_of(draft, "read" if storage == "elsewhere" else "write")
    columns = []
    for position, column in enumerate(spec.get("columns", ())):
        type_, default = column["type"], column.get("default")
        with draft.checking(f"columns.{position}.type", f"use a type that {place.dialect} knows"):
            type_ = normal_type(type_, place.dialect)
        with draft.checking(f"columns.{position}.default", "write one SQL expression, with text in single quotes"):
            default = None if default is None else normal_expression(str(default), place.dialect)
        columns.append(ColumnSpec(column_spelling(column["name"], place.dialect), type_, column["nullable"], default))
    renderer = Renderer(draft, place, occasion)
    name = renderer.table(spec["table"], "table")
    return _Table(place, name and renderer.located(name), tuple(columns), storage)


def _outline(obj: Object, settings: Settings) -> Outline:
    draft = Draft(obj, settings)
    place, name, columns, storage = _read(draft, FORESEEN)
    written = without_descriptions(obj.spec.get("columns", ()))
    shape = tuple(
        Column(
            stored_name(column.name, place.dialect),
            column.type,
            short_hash(column.nullable, column.default, text.get("mask")),
        )
        for column, text in zip(columns, written, strict=True)
    )
    spelled: dict[str, str] = {}
    for position, (column, stored) in enumerate(zip(written, shape, strict=True)):
        if (first := spelled.setdefault(stored.name, column["name"])) != column["name"]:
            problem = f"{place.dialect} stores both {first} and {column['name']} as the column {stored.name}"
            draft.fault(problem, "shorten or rename one of the two", f"columns.{position}.name")
    if name:
        rows = obj.spec.get("data_file", "")[-12:] + (short_hash(obj.spec["format"]) if "format" in obj.spec else "")
        provide_table(draft, place, name, storage, shape or None, rows)
        draft.provides[declaration_key(place.connection, name)] = Offer(value=True)
    facts = draft.facts(
        {"columns": shape},
        shape=("columns",),
        rendered=short_hash(place.connection, place.address, place.owner, name, columns),
    )
    return Outline(facts)


def _publish(obj: Object, settings: Settings, handover: Handover) -> Publication:
    place, name, columns, storage = _read(Draft(obj, settings), handover.occasion())
    assert name is not None
    if storage == "elsewhere":
        return Publication(place.connection, (VerifyTable(name, columns),))
    relation = relation_of(obj.spec, place, name, storage)
    work: list[Work] = [ensure(relation, handover, columns=columns)]
    if file := obj.includes.get("data_file"):
        work.append(LoadRows(name, file, handover.read(file), obj.spec.get("format", {})))
    return Publication(place.connection, tuple(work), (relation,))


KIND = Kind(rank=1, outline=_outline, publish=_publish)
