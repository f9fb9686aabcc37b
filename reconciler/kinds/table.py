"""Table: a shape that is written out, with rows that tasks, a data file or someone else put there."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple, NotRequired

from reconciler.kinds.common.checks import COLUMNS_CHECK, Data
from reconciler.kinds.common.engine_limits import stored_table
from reconciler.kinds.common.facts_builder import PLAN_CONTEXT, FactsBuilder, Placement, placement_of
from reconciler.kinds.common.owned_relations import ensure_relation, provide_table, relation_of, without_descriptions
from reconciler.kinds.common.physical import PHYSICAL_CHECK, read_physical, report_unknown_columns
from reconciler.kinds.common.rendering import SqlRenderer
from reconciler.kinds.common.source_checks import (
    FRESHNESS_CHECK,
    CheckQueries,
    FreshnessSpec,
    compile_checks,
    resolve_checks,
)
from reconciler.kinds.meta_table import META_TABLE_CHECK, outline_meta_table
from reconciler.kinds.protocol import Kind, Outline, PublishContext, RunContext, Settings
from reconciler.model.diagnostics import DefinitionCheck, FieldPath, Violation, field_label, nearest
from reconciler.model.facts import Column, Provision, Storage, declaration_key, source_key, table_key
from reconciler.model.objects import Object, short_hash
from reconciler.model.operations import DatabaseOperation, LoadRows, VerifyTable
from reconciler.model.sources import LoadTestedRows, SourceChecks
from reconciler.model.specs import ColumnNote, IndexSpec, Mapped, ObjectSpec, OwnerSpec, spec_of
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.model.work import Publication
from reconciler.sql.dialects.types import columns_in, normal_expression, normal_type
from reconciler.sql.names import column_spelling, stored_name
from reconciler.sql.vocabulary import is_niladic


class ColumnDeclaration(ColumnNote):
    type: str
    nullable: bool
    default: NotRequired[str]
    expression: NotRequired[str]
    metadata: NotRequired[str]


class TableSpec(ObjectSpec, OwnerSpec):
    connection: NotRequired[str]
    table: str
    source: NotRequired[list[str]]
    external: bool
    columns: list[ColumnDeclaration]
    primary_key: list[str]
    indexes: list[IndexSpec]
    physical: NotRequired[Mapped]
    data_file: NotRequired[str]  # the hash of the file's content
    format: NotRequired[Mapped]
    tests: NotRequired[list[Mapped]]
    freshness: NotRequired[FreshnessSpec]
    options: NotRequired[Mapped]
    batch: NotRequired[Mapped]
    watermark: NotRequired[Mapped]


class _Table(NamedTuple):
    placement: Placement
    name: TableName | None
    columns: tuple[ColumnSpec, ...]
    storage: Storage
    checks: SourceChecks | None
    queries: CheckQueries | None


def _read(builder: FactsBuilder, context: RunContext) -> _Table:
    spec = spec_of(builder.obj, TableSpec)
    storage: Storage = "elsewhere" if spec.get("external") else "rebuilt" if "data_file" in spec else "accumulates"
    placement = placement_of(builder, "read" if storage == "elsewhere" else "write")
    columns = []
    for position, column in enumerate(spec.get("columns", ())):
        type_, default = column["type"], column.get("default")
        with builder.checking(f"columns.{position}.type", f"use a type that {placement.dialect} knows"):
            type_ = normal_type(type_, placement.dialect)
        with builder.checking(f"columns.{position}.default", "write one SQL expression, with text in single quotes"):
            default = None if default is None else normal_expression(str(default), placement.dialect)
        columns.append(
            ColumnSpec(column_spelling(column["name"], placement.dialect), type_, column["nullable"], default)
        )
    renderer = SqlRenderer(builder, placement, context)
    name = renderer.table(spec["table"], "table")
    checks, queries = None, None
    if name and _has_checks(builder.obj):
        checks, queries = compile_checks(builder, placement, renderer, name)
    return _Table(placement, name and renderer.located(name), tuple(columns), storage, checks, queries)


def _sources_of_default(
    column: ColumnSpec, columns: Iterable[ColumnSpec], table: TableName | None, placement: Placement
) -> Iterator[tuple[str, str]]:
    """Yield the other columns of its table that a column's `default` is computed from."""
    with suppress(ValueError):  # reported as the definition is read
        used = {name.lower() for name in columns_in(column.default or "", placement.dialect) if not is_niladic(name)}
        for other in (other for other in columns if other is not column and other.name.lower() in used):
            if table:
                yield table_key(placement.connection, table), stored_name(other.name, placement.dialect)


def _has_checks(obj: Object) -> bool:
    return bool(obj.spec.get("tests") or obj.spec.get("freshness"))


def _outline(obj: Object, settings: Settings) -> Outline:
    builder, spec = FactsBuilder(obj, settings), spec_of(obj, TableSpec)
    placement, name, columns, storage, _, queries = _read(builder, PLAN_CONTEXT)
    written = without_descriptions(spec["columns"])
    shape = tuple(
        Column(
            stored_name(column.name, placement.dialect),
            column.type,
            short_hash(column.nullable, column.default, text.get("mask")),
            tuple(_sources_of_default(column, columns, name, placement)) if column.default else (),
        )
        for column, text in zip(columns, written, strict=True)
    )
    spelled: dict[str, str] = {}
    for position, (column, stored) in enumerate(zip(written, shape, strict=True)):
        if (first := spelled.setdefault(stored.name, column["name"])) != column["name"]:
            problem = f"{placement.dialect} stores both {first} and {column['name']} as the column {stored.name}"
            builder.error(problem, "shorten or rename one of the two", f"columns.{position}.name")
    physical = read_physical(builder, placement.dialect)
    report_unknown_columns(builder, physical, [column.name for column in shape])
    if name:
        rows = spec.get("data_file", "")[-12:] + (short_hash(spec["format"]) if "format" in spec else "")
        provide_table(builder, placement, name, storage, shape or None, rows)
        builder.provides[declaration_key(placement.connection, name)] = Provision(value=True)
    if storage != "elsewhere":
        stored_as = stored_table(builder, placement, physical.layout, "columns", "physical")
        builder.faults += stored_as.type_faults(Provision(columns=shape))
    for source in spec.get("source", ()):
        builder.provides[source_key(obj.project or "", source)] = Provision(value=spec["table"], owns=True)
    facts = builder.facts(
        {"columns": shape, **physical.normalised(spec)},
        shape=("columns", "source", "tests", "freshness"),
        rendered=short_hash(placement.connection, placement.address, placement.owner, name, columns),
    )
    return Outline(facts, queries)


def _publish(obj: Object, settings: Settings, context: PublishContext) -> Publication:
    builder = FactsBuilder(obj, settings)
    placement, name, columns, storage, checks, _ = _read(builder, context.run_context())
    assert name is not None
    if storage == "elsewhere":
        return Publication(placement.connection, (VerifyTable(name, columns),))
    relation = relation_of(obj.spec, placement, name, storage, read_physical(builder, placement.dialect).layout)
    work: list[DatabaseOperation] = [ensure_relation(relation, context, columns=columns)]
    if file := obj.includes.get("data_file"):
        rows = name, file, context.read(file), spec_of(obj, TableSpec).get("format", {})
        is_tested = context.environment.is_production
        tests = tuple(test for test in checks.tests if not test.only_warns) if checks and is_tested else ()
        work.append(LoadTestedRows(*rows, tested=name, tests=tests) if tests else LoadRows(*rows))
    return Publication(placement.connection, tuple(work), (relation,))


def _source_checks(obj: Object, settings: Settings, context: RunContext) -> SourceChecks | None:
    if not _has_checks(obj):
        return None
    builder = FactsBuilder(obj, settings)
    checks = _read(builder, context).checks
    builder.raise_errors()
    return checks


def _table_has_columns(data: Data) -> Iterator[Violation]:
    if not data.get("columns") and not data.get("external"):
        fix = "add `columns`, each with a `name` and a `type`, or `external: true` if it is someone else's"
        yield Violation((), "the table has no columns", fix)


def _keyed_columns_exist(data: Data) -> Iterator[Violation]:
    names = [column["name"] for column in data.get("columns", ())]
    known = {name.lower() for name in names}
    lists: list[tuple[FieldPath, list[str]]] = [(("primary_key",), data.get("primary_key", []))]
    lists += [(("indexes", at, "columns"), index["columns"]) for at, index in enumerate(data.get("indexes", ()))]
    for field, listed in lists:
        for at, name in enumerate(listed):
            if names and name.lower() not in known:
                guess = None if "," in name else nearest(name, names)
                fix = f"did you mean `{guess}`?" if guess else "add it to `columns`; write several as [a, b]"
                yield Violation(
                    (*field, at), f"{field_label(field)} names `{name}`, which is not a column of the table", fix
                )


def _external_table_is_left_alone(data: Data) -> Iterator[Violation]:
    if data.get("external"):
        altering = {key: data.get(key) for key in ("data_file", "privileges", "physical")}
        for key, is_set in (altering | {"on_delete": data.get("on_delete") == "drop"}).items():
            if is_set:
                message = f"an external table is never altered, so `{key}` cannot apply"
                yield Violation((key,), message, f"remove `{key}`, or `external`")


def _data_file_is_plain_csv(data: Data) -> Iterator[Violation]:
    format = data.get("format", {})
    if format and "data_file" not in data:
        yield Violation(("format",), "`format` says how to read `data_file`, and there is none", "remove `format`")
    for key, plain in (("type", "csv"), ("compression", "none")):
        if format.get(key, plain) != plain:
            yield Violation(
                ("format", key), "a `data_file` is plain CSV, so that it can be reviewed", f"remove `{key}`"
            )


_CHECKS = (
    DefinitionCheck(_table_has_columns, ("columns", "external")),
    DefinitionCheck(_keyed_columns_exist, ("columns", "primary_key", "indexes")),
    DefinitionCheck(_external_table_is_left_alone, ("external",)),
    DefinitionCheck(_data_file_is_plain_csv, ("format",)),
    COLUMNS_CHECK,
    FRESHNESS_CHECK,
    PHYSICAL_CHECK,
    META_TABLE_CHECK,
)
KIND = Kind(
    TableSpec,
    rank=1,
    outline=_outline,
    checks=_CHECKS,
    resolve=resolve_checks,
    publish=_publish,
    source_checks=_source_checks,
    variants={"meta": Kind(TableSpec, rank=1, outline=outline_meta_table)},
    variant_of=lambda spec: "meta" if "options" in spec else "",
)
