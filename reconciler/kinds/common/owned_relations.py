"""What the kinds that own a table have in common: providing it, and the operations that create or alter it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from reconciler.expressions.parameters import names_in
from reconciler.kinds.common.engine_limits import check_engine_limits
from reconciler.kinds.common.facts_builder import FactsBuilder, Placement, grants_in
from reconciler.kinds.protocol import PublishContext
from reconciler.model.facts import Column, Provision, Storage, listing_key, row_filter_key, table_key, unique_keys_key
from reconciler.model.operations import MODES, EnsureTable, EnsureView
from reconciler.model.tables import ColumnSpec, Index, Relation, TableLayout, TableName, predecessors
from reconciler.sql.dialects.types import normal_expression
from reconciler.sql.names import column_name, role_name


def stored_names(names: Iterable[str], placement: Placement) -> tuple[str, ...]:
    """Return column names as the database stores them."""
    return tuple(column_name(name, placement.dialect) for name in names)


def without_descriptions(columns: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    return [{key: value for key, value in column.items() if key != "description"} for column in columns]


def meaningful_notes(columns: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Return the entries of `columns` that do more than describe a column."""
    return [note for note in without_descriptions(columns) if note.keys() - {"name"}]


def provide_table(
    builder: FactsBuilder,
    placement: Placement,
    table: TableName,
    storage: Storage,
    columns: tuple[Column, ...] | None = None,
    rows: str = "",
) -> None:
    """Provide a table as its owner. Each row filter is a setting too, so a change to one refreshes its readers."""
    if storage != "elsewhere":
        check_engine_limits(builder, placement.dialect, builder.spec)
    filters = {}
    for project, condition in builder.spec.get("grants", {}).get("rows", {}).items():
        filters[project.lower()] = "false"  # in place of a faulty one
        with builder.checking(f"grants.rows.{project}", "write one SQL condition, for a project"):
            if ":" in project or names_in(condition):
                raise ValueError("a row filter cannot be for one user, nor hold a ${name}")
            filters[project.lower()] = normal_expression(condition, placement.dialect)
        builder.provides[row_filter_key(placement.connection, table, project)] = Provision(
            value=filters[project.lower()]
        )
    unique = [
        builder.spec.get("primary_key"),
        *(i["columns"] for i in builder.spec.get("indexes", ()) if i.get("unique")),
    ]
    if keys := [list(stored_names(columns, placement)) for columns in unique if columns]:
        builder.provides[unique_keys_key(placement.connection, table)] = Provision(value=keys)
    builder.provides[listing_key(placement.connection, table.schema)] = Provision()
    builder.provides[table_key(placement.connection, table)] = Provision(
        owns=True,
        columns=columns,
        is_unordered=storage == "elsewhere",
        rows=rows,
        storage=storage,
        replaces_by=() if storage == "rebuilt" else None,
        dialect=placement.dialect,
        grants=grants_in(builder.spec),
        row_filters=filters,
    )


def record_load_mode(
    builder: FactsBuilder, placement: Placement, table: TableName, mode: str, key: Iterable[str]
) -> None:
    """Record which old rows a run replaces, for a table that the object owns or fills."""
    name = table_key(placement.connection, table)
    traits = MODES[mode]
    by_key = stored_names(key, placement) if traits.key_field and not traits.keeps_history else None
    replaces_by = () if traits.storage == "rebuilt" else by_key
    builder.provides[name] = replace(builder.provides[name], replaces_by=replaces_by)


def relation_of(
    spec: dict[str, Any], placement: Placement, table: TableName, storage: Storage, layout: TableLayout | None = None
) -> Relation:
    return Relation(
        placement.connection,
        table,
        is_view=storage == "view",
        accumulates=storage == "accumulates",
        primary_key=stored_names(spec.get("primary_key", ()), placement),
        indexes=tuple(
            Index(stored_names(i["columns"], placement), i.get("unique", False)) for i in spec.get("indexes", ())
        ),
        privileges={
            privilege: tuple(role_name(role, placement.dialect) for role in roles)
            for privilege, roles in spec.get("privileges", {}).items()
        },
        description=spec.get("description", "").strip(),
        column_descriptions={
            column_name(column["name"], placement.dialect): text
            for column in spec.get("columns", ())
            if (text := column.get("description", "").strip())
        },
        layout=layout or TableLayout(),
    )


def ensure_relation(
    relation: Relation, context: PublishContext, *, columns: tuple[ColumnSpec, ...] = (), query: str | None = None
) -> EnsureTable | EnsureView:
    """Return the operation that creates or alters a relation."""
    [previous] = _previous([relation], context.owned)
    may_lose = frozenset(context.directives.allow_data_loss)
    if relation.is_view and query:
        return EnsureView(relation, query, previous, may_lose)
    return EnsureTable(relation, columns, query, previous, context.directives.column_renames, may_lose)


def ensure_tables(relations: Sequence[Relation], context: PublishContext) -> list[EnsureTable]:
    """Return the operations that create or alter several tables. Their columns are filled in from the sources."""
    renames, may_lose = context.directives.column_renames, frozenset(context.directives.allow_data_loss)
    pairs = zip(relations, _previous(relations, context.owned), strict=True)
    return [EnsureTable(new, previous=old, column_renames=renames, may_lose=may_lose) for new, old in pairs]


def _previous(relations: Sequence[Relation], owned: Sequence[Relation]) -> list[Relation | None]:
    def peers(among: Sequence[Relation], of: Relation) -> dict[TableName, Relation]:
        return {each.table: each for each in among if (each.connection, each.role) == (of.connection, of.role)}

    def previous(relation: Relation) -> Relation | None:
        old = peers(owned, relation)
        former = predecessors(list(peers(relations, relation)), list(old)).get(relation.table)
        return former and old[former]

    return list(map(previous, relations))
