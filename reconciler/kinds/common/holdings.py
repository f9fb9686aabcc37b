"""What the kinds that own a table have in common."""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from reconciler.kinds.common.draft import Draft, grants_in
from reconciler.kinds.common.placement import Place
from reconciler.kinds.protocol import Handover
from reconciler.language.parameters import names_in
from reconciler.language.sql import column_name, normal_expression
from reconciler.model.facts import Column, Offer, Storage
from reconciler.model.keys import listing_key, row_filter_key, table_key, unique_keys_key
from reconciler.model.tables import ColumnSpec, Index, Relation, TableName, predecessors
from reconciler.model.work import DropRelation, EnsureTable, EnsureView


def folded(names: Iterable[str], place: Place) -> tuple[str, ...]:
    return tuple(column_name(name, place.dialect) for name in names)


def without_descriptions(columns: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{key: value for key, value in column.items() if key != "description"} for column in columns]


def meaningful_notes(columns: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Those that do more than describe a column."""
    return [note for note in without_descriptions(columns) if note.keys() - {"name"}]


def provide_table(
    draft: Draft,
    place: Place,
    table: TableName,
    storage: Storage,
    columns: tuple[Column, ...] | None = None,
    rows: str = "",
) -> None:
    """As its owner. Each row filter is a setting too, so that a change to one refreshes that project's readers."""
    filters = {}
    for project, condition in draft.spec.get("grants", {}).get("rows", {}).items():
        filters[project.lower()] = "false"  # in place of a faulty one
        with draft.checking(f"grants.rows.{project}", "write one SQL condition, for a project"):
            if ":" in project or names_in(condition):
                raise ValueError("a row filter cannot be for one user, nor hold a ${name}")
            filters[project.lower()] = normal_expression(condition, place.dialect)
        draft.provides[row_filter_key(place.connection, table, project)] = Offer(value=filters[project.lower()])
    unique = [draft.spec.get("primary_key"), *(i["columns"] for i in draft.spec.get("indexes", ()) if i.get("unique"))]
    if keys := [list(folded(columns, place)) for columns in unique if columns]:
        draft.provides[unique_keys_key(place.connection, table)] = Offer(value=keys)
    draft.provides[listing_key(place.connection, table.schema)] = Offer()
    draft.provides[table_key(place.connection, table)] = Offer(
        owns=True,
        columns=columns,
        rows=rows,
        storage=storage,
        replaces_by=() if storage == "rebuilt" else None,
        dialect=place.dialect,
        grants=grants_in(draft.spec),
        row_filters=filters,
    )


def note_load_mode(draft: Draft, place: Place, table: TableName, mode: str, key: Iterable[str]) -> None:
    """For a table that the object owns or fills: which of its old rows a run replaces."""
    name = table_key(place.connection, table)
    replaces_by = {"table": (), "merge": folded(key, place), "partition": folded(key, place)}.get(mode)
    draft.provides[name] = replace(draft.provides[name], replaces_by=replaces_by)


def relation_of(spec: dict[str, Any], place: Place, table: TableName, storage: Storage) -> Relation:
    return Relation(
        place.connection,
        table,
        is_view=storage == "view",
        accumulates=storage == "accumulates",
        primary_key=folded(spec.get("primary_key", ()), place),
        indexes=tuple(Index(folded(i["columns"], place), i.get("unique", False)) for i in spec.get("indexes", ())),
        privileges={privilege: tuple(roles) for privilege, roles in spec.get("privileges", {}).items()},
    )


def ensure(
    relation: Relation, handover: Handover, *, columns: tuple[ColumnSpec, ...] = (), query: str | None = None
) -> EnsureTable | EnsureView:
    [previous] = _previous([relation], handover.held)
    may_lose = frozenset(handover.directives.allow_data_loss)
    if relation.is_view and query:
        return EnsureView(relation, query, previous, may_lose)
    return EnsureTable(relation, columns, query, previous, handover.directives.column_renames, may_lose)


def ensure_all(relations: Sequence[Relation], handover: Handover) -> list[EnsureTable]:
    """With no columns yet."""
    renames, may_lose = handover.directives.column_renames, frozenset(handover.directives.allow_data_loss)
    pairs = zip(relations, _previous(relations, handover.held), strict=True)
    return [EnsureTable(new, previous=old, column_renames=renames, may_lose=may_lose) for new, old in pairs]


def _previous(relations: Sequence[Relation], held: Sequence[Relation]) -> list[Relation | None]:
    def peers(among: Sequence[Relation], of: Relation) -> dict[TableName, Relation]:
        return {each.table: each for each in among if (each.connection, each.role) == (of.connection, of.role)}

    def previous(relation: Relation) -> Relation | None:
        old = peers(held, relation)
        former = predecessors(list(peers(relations, relation)), list(old)).get(relation.table)
        return former and old[former]

    return list(map(previous, relations))


def retirement(spec: dict[str, Any], held: Relation, still_provided: bool) -> DropRelation | None:
    """Deleting an object drops its view. Its table goes only if it says so, and no other object has taken it over."""
    return DropRelation(held) if held.is_view or (spec.get("on_delete") == "drop" and not still_provided) else None
