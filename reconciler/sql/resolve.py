"""An outline and the shapes of its tables to facts, one statement after another."""

from collections.abc import Callable

from reconciler.model import limits
from reconciler.model.tables import TableName
from reconciler.sql.budget import QUICK, TooLarge, budget, spend
from reconciler.sql.dialects.rules import rules_of
from reconciler.sql.facts import Output, OutputColumn, Shape, SqlFacts, SqlOutline
from reconciler.sql.hashing import digest
from reconciler.sql.reduce_sources import is_temporary
from reconciler.sql.resolve_changes import ChangeResolver
from reconciler.sql.resolve_queries import QueryResolver
from reconciler.sql.scope import Record, Scope
from reconciler.sql.tree import Alter, Check, Create, Drop, Modify, Setting, Statement, Unsupported
from reconciler.sql.values import (
    NO_SOURCES,
    Field,
    Relation,
    Rest,
    Value,
    combine,
    numbered,
    renamed,
    table_relation,
    unknown_relation,
)

ShapeOf = Callable[[TableName], Shape | None]


def resolve_sql(outline: SqlOutline, shape_of: ShapeOf) -> SqlFacts:
    """`shape_of` is asked about the tables that the SQL reads, and those that it changes; None is an unknown one."""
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
    script = _Script(Record(rules_of(outline.dialect)), shape_of)
    for statement in outline.statements:
        script.run(statement)
    unknown = unknown_relation(Value(outline.fingerprint))
    results: dict[TableName | None, Relation] = {table: script.changed.get(table, unknown) for table in outline.writes}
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


def _without_sources(relation: Relation) -> Relation:
    fields = [field._replace(value=field.value._replace(sources=NO_SOURCES)) for field in relation.fields]
    return relation._replace(fields=fields, rows=relation.rows._replace(sources=NO_SOURCES))


def _opaque(outline: SqlOutline) -> SqlFacts:
    unknown = Output((), True, outline.fingerprint)
    return SqlFacts(dict.fromkeys((None, *outline.writes), unknown), frozenset(), {}, frozenset(), (), True)


def _settled(relation: Relation, settings: list[Value]) -> Relation:
    """Settings and unlisted columns have no hash of their own. They count as row logic, which touches every column."""
    extra = [*settings, *(rest.value for rest in relation.rests)]
    return relation._replace(rows=combine("rows", [relation.rows, *extra]))


def _output(table: TableName | None, relation: Relation) -> Output:
    columns = tuple(
        OutputColumn(name, value.type, digest(value.key), tuple(sorted(value.sources - {(table, name)})), value.is_copy)
        for name, value, _, _ in relation.fields
    )
    is_open = bool(relation.rests) or not all(field.named for field in relation.fields)
    return Output(columns, is_open, relation.rows.key)


def _or_as_it_was(relation: Relation, table: TableName) -> Relation:
    """After CREATE TABLE IF NOT EXISTS, each column may still hold the values of a table that was there."""
    fields = [
        field._replace(value=field.value._replace(sources=field.value.sources | {(table, field.name)}))
        for field in relation.fields
    ]
    return relation._replace(fields=fields)


class _Script:
    def __init__(self, record: Record, shape_of: ShapeOf) -> None:
        self.record = record
        self.shape_of = shape_of
        self.queries = QueryResolver(record, self._read)
        self.changes = ChangeResolver(self.queries)
        self.changed: dict[TableName, Relation] = {}  # as the statements so far left them
        self.result: Relation | None = None
        self._given: dict[TableName, Relation] = {}

    def run(self, statement: Statement) -> None:
        if isinstance(statement, Create):
            self._create(statement)
        elif isinstance(statement, Modify):
            self.changed[statement.table] = self.changes.apply(statement, self._read(statement.table))
        elif isinstance(statement, Alter):
            self._alter(statement)
        elif isinstance(statement, Drop):
            self.changed[statement.table] = unknown_relation(Value("dropped"))
        elif isinstance(statement, Setting):
            value = self.queries.expressions.value(statement.value, Scope(self.record, None, 0))
            self.record.settings.append(value)
        elif isinstance(statement, Check):
            self.queries.query(statement.query, None)
        else:
            self.result = self._stored(self.queries.query(statement, None))
            if isinstance(statement, Unsupported):
                self.record.certain = False

    def _read(self, table: TableName) -> Relation:
        if table not in self.changed and table not in self._given:
            self._given[table] = table_relation(table, self.shape_of(table))
        return self.changed.get(table) or self._given[table]

    def _stored(self, relation: Relation) -> Relation:
        """As a table or view made from it would be."""
        return numbered(relation) if self.record.rules.numbers_duplicates else relation

    def _create(self, create: Create) -> None:
        declared = [Field(name, Value("empty", type=type)) for name, type in create.columns]
        relation = Relation(declared, Value(create.form))
        if create.query is not None:
            relation = self.queries.query(create.query, None)
            if any(type for _, type in create.columns):  # MySQL and LIKE add to the declared columns
                relation = Relation([], relation.rows, (Rest(relation.whole()),), relation.tables)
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
            field = fields.get(old or "") or Field("", Value(alter.form))
            value = combine(alter.form, [field.value], type) if type else field.value
            if old in fields and new:
                fields = {(new if name == old else name): each for name, each in fields.items()}
            elif old:
                fields.pop(old, None)
            if new:
                fields[new] = Field(new, value, field.origins)
        self.changed[alter.table] = unknown_relation(Value("dropped"))
        self.changed[alter.new_name or alter.table] = relation._replace(fields=list(fields.values()))
