"""Binds an outline to the columns of its tables, one statement after another, and gives the SQL's facts."""

from collections.abc import Callable

from reconciler.model import limits
from reconciler.model.tables import TableName
from reconciler.sql.budget import QUICK, TooLarge, budget, spend
from reconciler.sql.dialects.rules import rules_of
from reconciler.sql.facts import OutputColumn, QueryOutput, SqlFacts, SqlOutline, TableColumns
from reconciler.sql.hashing import sql_hash
from reconciler.sql.reduce_sources import is_temporary
from reconciler.sql.resolve_changes import ChangeResolver
from reconciler.sql.resolve_queries import QueryResolver
from reconciler.sql.scope import BindingLog, Scope
from reconciler.sql.tree import Alter, Create, Drop, Modify, SessionSetting, Statement, Unsupported, ValidityCheck
from reconciler.sql.values import (
    NO_SOURCES,
    BoundColumn,
    BoundRelation,
    BoundValue,
    UnlistedColumns,
    combine,
    numbered,
    renamed,
    table_relation,
    unknown_relation,
)

ShapeOf = Callable[[TableName], TableColumns | None]


def resolve_sql(outline: SqlOutline, shape_of: ShapeOf) -> SqlFacts:
    """Return the facts. `shape_of` gives the columns of a table that the SQL reads or changes, or None if unknown."""
    if outline.error is not None:
        return _opaque(outline)
    try:
        with budget():
            return _resolved(outline, shape_of)
    except RecursionError:
        return _opaque(outline)._replace(passed_limit="is nested too deeply to trace")
    except TooLarge as limit:
        return _opaque(outline)._replace(passed_limit=str(limit))


def _resolved(outline: SqlOutline, shape_of: ShapeOf) -> SqlFacts:
    script = _Script(BindingLog(rules_of(outline.dialect)), shape_of)
    for statement in outline.statements:
        script.run(statement)
    unknown = unknown_relation(BoundValue(outline.fingerprint))
    results: dict[TableName | None, BoundRelation] = {
        table: script.changed.get(table, unknown) for table in outline.writes
    }
    if script.result is not None:
        results[None] = script.result
    results = {table: _settled(relation, script.record.settings) for table, relation in results.items()}
    record, passed_limit = script.record, ""
    edges = sum(len(each.rows.sources) + sum(len(f.value.sources) for f in each.fields) for each in results.values())
    if edges > limits.COLUMN_EDGES:
        passed_limit = f"has {edges:,} column edges, over the limit of {limits.COLUMN_EDGES:,}"
        results = {table: _without_sources(relation) for table, relation in results.items()}
    uses: dict[TableName, set[str]] = {}
    for table, column in record.uses:
        uses.setdefault(table, set()).add(column)
    return SqlFacts(
        outputs={table: _output(table, relation) for table, relation in results.items()},
        row_sources=frozenset(source for relation in results.values() for source in relation.rows.sources),
        uses={table: frozenset(uses[table]) for table in sorted(uses)},
        stars=frozenset(record.stars),
        problems=tuple(record.problems),
        opaque=record.opaque or bool(passed_limit),
        passed_limit=passed_limit,
    )


def _without_sources(relation: BoundRelation) -> BoundRelation:
    fields = [field._replace(value=field.value._replace(sources=NO_SOURCES)) for field in relation.fields]
    return relation._replace(fields=fields, rows=relation.rows._replace(sources=NO_SOURCES))


def _opaque(outline: SqlOutline) -> SqlFacts:
    unknown = QueryOutput((), True, outline.fingerprint)
    return SqlFacts(dict.fromkeys((None, *outline.writes), unknown), frozenset(), {}, frozenset(), (), True)


def _settled(relation: BoundRelation, settings: list[BoundValue]) -> BoundRelation:
    """Count session settings and unlisted columns as row logic, since they have no hash of their own."""
    extra = [*settings, *(rest.value for rest in relation.rests)]
    return relation._replace(rows=combine("rows", [relation.rows, *extra]))


def _output(table: TableName | None, relation: BoundRelation) -> QueryOutput:
    columns = tuple(
        OutputColumn(
            name, value.type, sql_hash(value.key), tuple(sorted(value.sources - {(table, name)})), value.is_copy
        )
        for name, value, _, _ in relation.fields
    )
    is_open = bool(relation.rests) or not all(field.named for field in relation.fields)
    return QueryOutput(columns, is_open, relation.rows.key)


def _or_as_it_was(relation: BoundRelation, table: TableName) -> BoundRelation:
    """Let each column keep an existing table's values too, after CREATE TABLE IF NOT EXISTS."""
    fields = [
        field._replace(value=field.value._replace(sources=field.value.sources | {(table, field.name)}))
        for field in relation.fields
    ]
    return relation._replace(fields=fields)


class _Script:
    def __init__(self, record: BindingLog, shape_of: ShapeOf) -> None:
        self.record = record
        self.shape_of = shape_of
        self.queries = QueryResolver(record, self._read)
        self.changes = ChangeResolver(self.queries)
        self.changed: dict[TableName, BoundRelation] = {}  # as the statements so far left them
        self.result: BoundRelation | None = None
        self._given: dict[TableName, BoundRelation] = {}

    def run(self, statement: Statement) -> None:
        if isinstance(statement, Create):
            self._create(statement)
        elif isinstance(statement, Modify):
            self.changed[statement.table] = self.changes.apply(statement, self._read(statement.table))
        elif isinstance(statement, Alter):
            self._alter(statement)
        elif isinstance(statement, Drop):
            self.changed[statement.table] = unknown_relation(BoundValue("dropped"))
        elif isinstance(statement, SessionSetting):
            value = self.queries.expressions.value(statement.value, Scope(self.record, None, 0))
            self.record.settings.append(value)
        elif isinstance(statement, ValidityCheck):
            self.queries.query(statement.query, None)
        else:
            self.result = self._stored(self.queries.query(statement, None))
            if isinstance(statement, Unsupported):
                self.record.certain = False

    def _read(self, table: TableName) -> BoundRelation:
        if table not in self.changed and table not in self._given:
            self._given[table] = table_relation(table, self.shape_of(table))
        return self.changed.get(table) or self._given[table]

    def _stored(self, relation: BoundRelation) -> BoundRelation:
        """Return a relation as a table or a view that is made from it would be."""
        return numbered(relation) if self.record.rules.numbers_duplicates else relation

    def _create(self, create: Create) -> None:
        declared = [BoundColumn(name, BoundValue("empty", type=type)) for name, type in create.columns]
        relation = BoundRelation(declared, BoundValue(create.form))
        if create.query is not None:
            relation = self.queries.query(create.query, None)
            if any(type for _, type in create.columns):  # MySQL and LIKE add to the declared columns
                relation = BoundRelation([], relation.rows, (UnlistedColumns(relation.whole()),), relation.tables)
            else:
                relation = renamed(relation, [name for name, _ in create.columns])
        if create.if_missing and create.table not in self.changed and not is_temporary(create.table):
            relation = _or_as_it_was(self._stored(relation), create.table)
        if not (create.if_missing and create.table in self.changed and not self.changed[create.table].rests):
            self.changed[create.table] = self._stored(relation)

    def _alter(self, alter: Alter) -> None:
        relation = self._read(alter.table)
        spend(len(relation.fields) * (1 + len(alter.changes)) // QUICK)
        fields = {field.name: field for field in relation.fields}
        for old, new, type in alter.changes:
            field = fields.get(old or "") or BoundColumn("", BoundValue(alter.form))
            value = combine(alter.form, [field.value], type) if type else field.value
            if old in fields and new:
                fields = {(new if name == old else name): each for name, each in fields.items()}
            elif old:
                fields.pop(old, None)
            if new:
                fields[new] = BoundColumn(new, value, field.origins)
        self.changed[alter.table] = unknown_relation(BoundValue("dropped"))
        self.changed[alter.new_name or alter.table] = relation._replace(fields=list(fields.values()))
