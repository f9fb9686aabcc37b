"""Completes the facts of an object that is made of SQL, once upstream shapes are known."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from reconciler.kinds.common.engine_limits import StoredTable
from reconciler.kinds.common.exits import given_by_functions, read_by, record_exit, shown_by, written_by
from reconciler.kinds.common.facts_builder import merged_dependency
from reconciler.kinds.protocol import Outline, Upstream
from reconciler.model.diagnostics import Fault
from reconciler.model.facts import (
    STORED_QUERY,
    Column,
    Dependency,
    Facts,
    Provision,
    Unresolved,
    table_key,
    without_catalog,
)
from reconciler.model.objects import short_hash
from reconciler.model.tables import TableName
from reconciler.sql.dialects.types import type_family
from reconciler.sql.facts import ANY_COLUMN, QueryOutput, SqlFacts, SqlOutline, TableColumns
from reconciler.sql.lineage.resolve import resolve_sql


class TypeRule(NamedTuple):
    """An error to report if some columns turn out to have one of the `refused` combinations of type family."""

    columns: tuple[tuple[TableName, str], ...]
    refused: tuple[tuple[str, ...], ...]
    error: Fault


class ZoneUse(NamedTuple):
    zone: str  # of the session that runs the SQL
    mentions_clock: bool


class SqlDetail(NamedTuple):
    """What `resolve` needs from the outline of an object that is made of SQL."""

    connection: str
    target: TableName | None
    sql: SqlOutline
    field: str  # where the definition gives that SQL
    tests: tuple[tuple[str, SqlOutline], ...]  # and outputs, each with its field
    filters: tuple[SqlOutline, ...]  # a query for each row filter that applies to it
    named_columns: tuple[tuple[str, str], ...]  # field and name, for each column of the target that a key names
    origins: tuple[tuple[str, str], ...] = ()  # in SQL that was compiled, a column and the field that names it
    type_rules: tuple[TypeRule, ...] = ()
    zone_use: ZoneUse | None = None  # None where the SQL runs in UTC
    hooks: tuple[tuple[str, SqlOutline], ...] = ()  # each with its field
    sides: tuple[SqlOutline, ...] = ()  # of `is_incremental()`, which `sql` joins
    snapshot: tuple[SqlOutline, tuple[str, ...]] | None = None  # the query that `sql` wraps, and the columns it adds
    stored: StoredTable | None = None  # its target, if that is a table which it owns


def resolve(outline: Outline, upstream: Upstream) -> Facts:
    facts, detail = outline.facts, outline.detail
    provides, needs = dict(facts.provides), dict(facts.needs)

    def key_of(table: TableName) -> str:
        return table_key(detail.connection, table)

    def shape_of(table: TableName) -> TableColumns | None:
        return upstream_shape(upstream, key_of(table)) if key_of(table) in needs else None

    def shape_after_load(table: TableName) -> TableColumns | None:
        return own_shape(own) if table == detail.target else shape_of(table)

    def account_for(sql: SqlFacts, field: str, decides_rows: bool) -> Iterator[Unresolved]:
        for table in {*sql.uses, *sql.stars, *(table for table, _ in sql.row_sources)}:
            if (key := key_of(table)) in needs:
                rows = tuple(column for source, column in sql.row_sources if source == table and decides_rows)
                named = tuple(sql.uses.get(table, ()))
                needs[key] = merged_dependency(
                    needs[key], Dependency("fine", columns=named, row_columns=rows, star=table in sql.stars)
                )
        for problem in sql.problems:
            origin = dict(detail.origins).get(problem.column, field) if field == detail.field else field
            yield Unresolved(problem.column, tuple(map(key_of, problem.tables)), problem.reason, origin)

    def family_of(table: TableName, column: str) -> str:
        shape = shape_after_load(table)
        return type_family(dict(shape.columns).get(column) if shape else None, detail.sql.dialect)

    body = resolve_sql(detail.sql, shape_of)
    faults = _limit_faults(body)
    unresolved = list(account_for(body, detail.field, decides_rows=True))
    for row_filter in detail.filters:
        unresolved += account_for(resolve_sql(row_filter, shape_of), "grants.rows", decides_rows=True)
    for table, output in body.outputs.items():
        written = table or detail.target
        if written and (key := key_of(written)) in provides:
            # A script's table is exported with all the columns that it has, and not only with those that are listed.
            whole = table is None or (table in detail.sql.creates and not output.may_renumber_masks)
            provides[key] = _filled(provides[key], output, detail.connection, whole)

    target = key_of(detail.target) if detail.target else ""
    made = provides.get(target)
    declared = upstream(target) if target in needs else None
    if declared and made:
        needs[target] = merged_dependency(needs[target], Dependency("fine", columns=tuple(made.types())))
        unresolved += _lacking(declared, target, [(detail.field, name) for name in made.types() if not made.open])
    own = declared or made
    if own:
        unresolved += _lacking(own, target, detail.named_columns)
    for field, test in detail.tests:
        tested = resolve_sql(test, shape_after_load)
        unresolved += account_for(tested, field, decides_rows=False)
        record_exit(provides, field, shown_by(tested, detail.connection, shape_after_load))
    for field, hook in detail.hooks:
        traced = resolve_sql(hook, shape_after_load)
        unresolved += account_for(traced, field, decides_rows=detail.target in hook.writes)
        record_exit(provides, field, written_by(traced, detail.connection, shape_after_load))
    if any(provision.exit == detail.field for provision in provides.values()):  # a script's file or function
        record_exit(provides, detail.field, read_by(body, detail.connection, shape_of))
    for key in [key for key in provides if key.startswith(STORED_QUERY)]:
        provides[key] = replace(provides[key], columns=given_by_functions(detail.sql, detail.connection, shape_of))
    sides = [
        resolve_sql(side, lambda table: None if table == detail.target else shape_of(table)) for side in detail.sides
    ]
    faults += _side_faults(sides, detail.field)
    if detail.snapshot:
        faults += _snapshot_faults(resolve_sql(detail.snapshot[0], shape_of), detail.snapshot[1], detail.field)
    faults += tuple(r.error for r in detail.type_rules if tuple(family_of(*each) for each in r.columns) in r.refused)
    faults += detail.stored.type_faults(made) if detail.stored and made else ()
    if use := detail.zone_use:
        shapes = {table: shape_after_load(table) for table in detail.sql.reads}
        if use.mentions_clock or _may_read_instants(body, shapes, detail.sql.dialect):
            loading, rendered = short_hash(facts.loading, use.zone), short_hash(facts.rendered, use.zone)
            facts = replace(facts, loading=loading, rendered=rendered)

    return replace(
        facts,
        provides=provides,
        needs=needs,
        unresolved=() if facts.has_errors() else tuple(dict.fromkeys(unresolved)),
        opaque=facts.opaque or body.opaque,
        faults=facts.faults + faults,
        rendered=short_hash(facts.rendered, made and made.shape_and_marks()),
    )


def _side_faults(sides: Sequence[SqlFacts], field: str) -> tuple[Fault, ...]:
    outputs = [side.outputs[None] for side in sides if None in side.outputs]
    if len({tuple(column.name for column in each.columns) for each in outputs if not each.open}) < 2:
        return ()
    message = "the SQL gives other columns, or has them in another order, where `is_incremental()` holds"
    return (Fault("jinja", message, "make both sides give the same columns", field=field),)


def _snapshot_faults(query: SqlFacts, added: Sequence[str], field: str) -> tuple[Fault, ...]:
    given = {column.name for column in query.outputs[None].columns} if None in query.outputs else set()
    fix = "rename it in the query, or give the added one another name under `snapshot.columns`"
    return tuple(
        Fault("invalid-definition", f"the query gives a column {name}, which the snapshot adds too", fix, field=field)
        for name in added
        if name in given
    )


def _may_read_instants(sql: SqlFacts, shapes: Mapping[TableName, TableColumns | None], dialect: str) -> bool:
    """Whether the SQL names a column that is a timestamp with a time zone, or whose type is unknown."""
    types = (
        dict(shape.columns).get(name) if (shape := shapes.get(table)) else None
        for table, names in sql.uses.items()
        for name in names
    )
    return sql.opaque or any(type is None or type_family(type, dialect) == "instant" for type in types)


def _limit_faults(sql: SqlFacts) -> tuple[Fault, ...]:
    if not sql.passed_limit:
        return ()
    message = f"this SQL {sql.passed_limit}, so its impact is unknown"
    return (Fault("lineage-limit", message, "split it into smaller tasks to get lineage by column", "warning", "sql"),)


def shape_in(provision: Provision | None) -> TableColumns | None:
    if provision is None:
        return None
    masked = (*provision.masked_names(), *([ANY_COLUMN] if provision.marks else []))
    if provision.columns is None:
        return TableColumns((), True, masked, provision.is_unordered) if masked else None
    columns = [(column.name, column.type) for column in provision.columns]
    return TableColumns(columns, provision.open, masked, provision.is_unordered)


def own_shape(provision: Provision | None) -> TableColumns:
    """Return the columns of a table that the object writes. Its marks are worked out later, so any may be masked."""
    shape = shape_in(provision) or TableColumns((), True)
    return shape._replace(masked=(*shape.masked, ANY_COLUMN))


def upstream_shape(upstream: Upstream, key: str) -> TableColumns | None:
    """Return a table's columns. A name with an unknown catalog may mean the table without it, and gets its masks."""
    if (provision := upstream(key)) or key == without_catalog(key):
        return shape_in(provision)
    local = shape_in(upstream(without_catalog(key)))
    return TableColumns((), True, local.masked) if local and local.masked else None


def _filled(provision: Provision, output: QueryOutput, connection: str, whole: bool) -> Provision:
    columns = tuple(
        Column(
            c.name, c.type, c.expression, tuple((table_key(connection, t), n) for t, n in c.sources), is_copy=c.is_copy
        )
        for c in output.columns
    )
    return replace(
        provision, columns=columns, open=output.open or not whole, is_unordered=output.is_unordered, rows=output.rows
    )


def _lacking(
    provision: Provision, key: str, named: list[tuple[str, str]] | tuple[tuple[str, str], ...]
) -> list[Unresolved]:
    if provision.columns is None or provision.open:
        return []
    present = provision.types()
    return [Unresolved(name, (key,), "missing", field) for field, name in named if name not in present]
