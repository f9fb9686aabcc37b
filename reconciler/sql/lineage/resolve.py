"""Binds an outline to the columns of its tables, one statement after another, and gives the SQL's facts."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from reconciler.model import limits
from reconciler.model.tables import TableName
from reconciler.sql.dialects.result_types import selected_type
from reconciler.sql.dialects.rules import rules_of
from reconciler.sql.facts import ANY_COLUMN, OutputColumn, QueryOutput, SqlFacts, SqlOutline, TableColumns
from reconciler.sql.lineage import ir
from reconciler.sql.lineage.binding_log import BindingLog
from reconciler.sql.lineage.duplicate_names import numbered
from reconciler.sql.lineage.lost_names import lost_names
from reconciler.sql.lineage.reduce_sources import is_temporary
from reconciler.sql.lineage.resolve_queries import QueryResolver, united_by_name
from reconciler.sql.lineage.scope import Member, Scope
from reconciler.sql.lineage.values import (
    NO_SOURCES,
    QUICK,
    BoundColumn,
    BoundRelation,
    BoundValue,
    TooLarge,
    UnlistedColumns,
    budget,
    combine,
    spend,
    table_relation,
    unknown_relation,
    with_sources,
)

ShapeOf = Callable[[TableName], TableColumns | None]


class ChangeResolver:
    def __init__(self, queries: QueryResolver) -> None:
        self.queries = queries
        self.record = queries.record

    def apply(self, modify: ir.Modify, target: BoundRelation) -> BoundRelation:
        self.queries.define(modify.ctes, None)
        scope, logic = self.queries.sources.bind(modify.joins, None, 1)
        if modify.insert:
            given = self.queries.query(modify.insert.query, None)
            target = self._insert(target, modify.insert, given)
            scope = self._scope_of([Member(modify.alias, target, modify.table)])
            if any(branch.action == "conflict" for branch in modify.branches):
                scope.outer = self._upsert_scope(target, modify.insert.query, given)
        for branch in modify.branches:
            target = self._branch(target, branch, scope, logic)
        return target

    def _upsert_scope(self, target: BoundRelation, query: ir.Query, given: BoundRelation) -> Scope:
        """Return what an upsert may name: by dialect, `excluded`, the query's tables, or an alias of its row."""
        row = self._scope_of([Member(None, unknown_relation(given.whole()))])
        while isinstance(query, ir.With):
            query = query.body
        scope = self._scope_of([Member("excluded", target)])
        scope.outer = self.queries.sources.bind(query.joins, row, 1)[0] if isinstance(query, ir.SelectQuery) else row
        return scope

    def _scope_of(self, members: list[Member]) -> Scope:
        spend(sum(len(member.relation.fields) for member in members))
        scope = Scope(self.record, None, 1)
        scope.add(members, [(field, member) for member in members for field in member.relation.fields])
        return scope

    def _insert(self, target: BoundRelation, insert: ir.Insert, given: BoundRelation) -> BoundRelation:
        names = list(insert.columns)
        if insert.partition:
            nowhere = Scope(self.record, None, 0)
            fixed = {name: self.queries.expressions.value(value, nowhere) for name, value in insert.partition if value}
            if not (names or target.rests):
                names = [field.name for field in target.fields if field.name not in fixed]
            if names:
                names += [name for name, value in insert.partition if value is None and name not in names]
            target = self._assign(target, list(fixed.items()), None)
        filled = self._fill(target, given, names, insert.by_name)
        return replace(filled, rows=combine("insert", [target.rows, given.rows]))

    def _branch(self, target: BoundRelation, branch: ir.Branch, scope: Scope, logic: list[BoundValue]) -> BoundRelation:
        if branch.sees != "both":
            # Only one side has a row here, so its columns win over the other's.
            side = self._scope_of(scope.members[:1] if branch.sees == "target" else scope.members[1:])
            side.outer, scope = scope, side
        value_of = self.queries.expressions.value
        chosen = combine(branch.action, [*logic, *([value_of(branch.condition, scope)] if branch.condition else [])])
        if branch.copies_all:
            source = scope.members[-1].relation
            self.record.stars.update(source.tables)
            given = BoundRelation([], chosen, (UnlistedColumns(source.whole()),))
            target = self._fill(target, given, (), False)
        elif branch.values:
            given = BoundRelation(
                [BoundColumn("", combine("set", [value_of(value, scope), chosen])) for value in branch.values], chosen
            )
            target = self._fill(target, given, branch.columns, False)
        if branch.action.endswith("update"):
            return target
        return replace(target, rows=combine("change", [target.rows, chosen]))

    def _fill(self, target: BoundRelation, given: BoundRelation, names: Sequence[str], by_name: bool) -> BoundRelation:
        """Return the target, with the given values added to those of its columns."""
        if by_name:
            names = [field.name for field in given.fields]
        elif not names:
            self.record.stars.update(target.tables)
        if not by_name:
            self.record.take_by_position(given if names else replace(given, tables=given.tables + target.tables))
        if target.rests and not names:
            # Its columns are not known: the query's own names are the best guess.
            named = [(index, field) for index, field in enumerate(given.fields) if field.name]
            guessed = [(field.name, combine(f"#{index}", [field.value])) for index, field in named]
            filled = self._assign(target, guessed, given)
            if by_name or not self.record.masked:
                return filled
            masked = self.record.masked_among(given.whole().sources)  # which a wrong guess must not lose
            return replace(filled, fields=[with_sources(field, masked) for field in filled.fields])
        listed = names if names or by_name else [field.name for field in target.fields]
        for name in names:
            known = self.record.fields_called(name, target) or [rest.field(name) for rest in target.rests]
            self.record.uses.update(origin for field in known for origin in field.origins)
            if not known:
                self.record.problem(name, target.tables, "missing")
        if given.rests and not by_name:
            anything = given.whole()
            return self._assign(
                target, [(name, combine(f"#{index}", [anything])) for index, name in enumerate(listed)], None
            )
        may_be_short = not names and self.record.rules.accepts_short_inserts
        if len(given.fields) > len(listed) or (0 < len(given.fields) < len(listed) and not may_be_short):
            self.record.problem("*", target.tables + given.tables, "count")
        pairs = [(name, field.value) for name, field in zip(listed, given.fields, strict=False)]
        assigned = set(listed)
        pairs += [
            (field.name, rest.field(field.name).value)
            for field in target.fields
            if field.name not in assigned
            for rest in given.rests
        ]
        return self._assign(target, pairs, None)

    def _assign(
        self, target: BoundRelation, pairs: list[tuple[str, BoundValue]], unplaced: BoundRelation | None
    ) -> BoundRelation:
        spend(len(target.fields))
        fields = {field.name: field for field in target.fields}
        for name, value in pairs:
            field = fields.get(name) or (target.rests[0].field(name) if target.rests else None)
            if field:
                fields[name] = replace(field, value=combine("or", [field.value, value], field.value.type))
        rests = target.rests
        if unplaced:
            rests = tuple(replace(rest, value=combine("or", [rest.value, unplaced.whole()])) for rest in rests)
        return replace(target, fields=list(fields.values()), rests=rests)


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
    script = _Script(BindingLog(rules_of(outline.dialect), outline.dotted_parameters), shape_of, outline.places_columns)
    for statement in outline.statements:
        script.run(statement)
    unknown = unknown_relation(BoundValue(outline.fingerprint))
    results: dict[TableName | None, BoundRelation] = {
        table: script.changed_table(table) or unknown for table in outline.writes
    }
    if script.result is not None:
        results[None] = script.result
    results = {table: _settled(relation, script.record.settings) for table, relation in results.items()}
    record, passed_limit = script.record, ""
    if record.masked and (lost := lost_names(outline.body, record.rules, {name for _, name in record.masked})):
        record.misplaced.update(each for each in record.masked if each[1] in lost or ANY_COLUMN in lost)
    if outline.mixes_columns:  # so any value of its tables may move, also one that another task puts there later
        tables = (*outline.reads, *outline.writes)
        record.masked.update((table, name) for table in tables if (shape := shape_of(table)) for name in shape.masked)
        record.misplaced |= record.masked
    edges = sum(len(each.rows.sources) + sum(len(f.value.sources) for f in each.fields) for each in results.values())
    if edges > limits.COLUMN_EDGES:
        passed_limit = f"has {edges:,} column edges, over the limit of {limits.COLUMN_EDGES:,}"
        results = {table: _without_sources(relation) for table, relation in results.items()}
    uses: dict[TableName, set[str]] = {}
    for table, column in record.uses:
        uses.setdefault(table, set()).add(column)
    return SqlFacts(
        outputs={table: _output(table, relation, record) for table, relation in results.items()},
        row_sources=frozenset(source for relation in results.values() for source in relation.rows.sources),
        uses={table: frozenset(uses[table]) for table in sorted(uses)},
        stars=frozenset(record.stars),
        problems=tuple(record.problems),
        opaque=record.opaque or bool(passed_limit or record.misplaced),
        passed_limit=passed_limit,
        misplaced=frozenset(() if record.opaque or passed_limit else record.misplaced),
    )


def _without_sources(relation: BoundRelation) -> BoundRelation:
    fields = [replace(field, value=replace(field.value, sources=NO_SOURCES)) for field in relation.fields]
    return replace(relation, fields=fields, rows=replace(relation.rows, sources=NO_SOURCES))


def _opaque(outline: SqlOutline) -> SqlFacts:
    unknown = QueryOutput((), True, outline.fingerprint)
    return SqlFacts(dict.fromkeys((None, *outline.writes), unknown), frozenset(), {}, frozenset(), (), True)


def _settled(relation: BoundRelation, settings: list[BoundValue]) -> BoundRelation:
    """Count session settings and unlisted columns as row logic, since they have no hash of their own."""
    extra = [*settings, *(rest.value for rest in relation.rests)]
    return replace(relation, rows=combine("rows", [relation.rows, *extra]))


def _output(table: TableName | None, relation: BoundRelation, record: BindingLog) -> QueryOutput:
    columns = tuple(_output_column(table, field.name, field.value, record.rules.name) for field in relation.fields)
    is_open = bool(relation.rests) or not all(field.named for field in relation.fields)
    nameless = [rest.value for rest in relation.rests] + [field.value for field in relation.fields if not field.named]
    unlisted = sorted({source for value in nameless for source in value.sources})
    is_unordered = not record.unordered.isdisjoint(relation.tables)
    may_renumber = is_unordered and record.rules.numbers_duplicates and len(relation.tables) > 1
    may_renumber = may_renumber and any(table in relation.tables for table, _ in record.masked)
    is_complete = not relation.rests
    return QueryOutput(columns, is_open, relation.rows.key, is_complete, tuple(unlisted), is_unordered, may_renumber)


def _output_column(table: TableName | None, name: str, value: BoundValue, dialect: str) -> OutputColumn:
    type = value.type if table else selected_type(value.type, dialect)
    sources = value.sources - {(table, name)} if table else value.sources
    return OutputColumn(name, type, ir.sql_hash(value.key), tuple(sorted(sources)), value.is_copy)


def _or_as_it_was(relation: BoundRelation, table: TableName) -> BoundRelation:
    """Let each column keep an existing table's values too, after CREATE TABLE IF NOT EXISTS."""
    fields = [
        replace(field, value=replace(field.value, sources=field.value.sources | {(table, field.name)}))
        for field in relation.fields
    ]
    return replace(relation, fields=fields)


class _Script:
    def __init__(self, record: BindingLog, shape_of: ShapeOf, places_columns: bool) -> None:
        self.record = record
        self._places_columns = places_columns
        self.shape_of = shape_of
        self.queries = QueryResolver(record, self._read)
        self.changes = ChangeResolver(self.queries)
        self.changed: dict[TableName, BoundRelation] = {}  # as the statements so far left them
        self.result: BoundRelation | None = None
        self._given: dict[TableName, BoundRelation] = {}
        self._views: dict[TableName, ir.CreateView] = {}
        self._outdated: set[TableName] = set()  # the views whose tables may have got rows since they were bound

    def run(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.Create):
            if not (statement.if_missing and statement.table in self._views):
                self._forget_view(statement.table)
                self._views |= {statement.table: statement} if isinstance(statement, ir.CreateView) else {}
            self._create(statement)
        elif isinstance(statement, ir.Modify):
            self._add_rows(statement.table, self.changes.apply(statement, self._read(statement.table)))
        elif isinstance(statement, ir.ShareRows):
            self._share(statement)
        elif isinstance(statement, ir.Alter):
            self._alter(statement)
            self._forget_view(statement.table)
        elif isinstance(statement, ir.Drop):
            self._forget_view(statement.table)
            self.changed[statement.table] = unknown_relation(BoundValue("dropped"))
        elif isinstance(statement, ir.SessionSetting):
            value = self.queries.expressions.value(statement.value, Scope(self.record, None, 0))
            self.record.settings.append(value)
        elif isinstance(statement, ir.ValidityCheck):
            self.queries.query(statement.query, None)
        else:
            self.result = self._stored(self.queries.query(statement, None))
            if isinstance(statement, ir.Unsupported):
                self.record.certain = False

    def changed_table(self, table: TableName) -> BoundRelation | None:
        """Return a table as the statements so far have left it, if any has changed it."""
        if table in self._outdated:
            self._outdated.remove(table)
            self._bind_again(self._views[table])
        return self.changed.get(table)

    def _bind_again(self, view: ir.CreateView) -> None:
        """Add to a view's columns the sources that its tables have gained. Its problems were found when it was made."""
        record, old = self.record, self.changed[view.table]
        was, record.certain = (record.certain, record.opaque), False
        self._create(replace(view, if_missing=False))
        record.certain, record.opaque = was
        new = self.changed[view.table]
        gained = {field.name: field.value.sources for field in new.fields}
        fields = [with_sources(field, gained.get(field.name, NO_SOURCES)) for field in old.fields]
        unlisted = NO_SOURCES.union(*(rest.value.sources for rest in new.rests))
        rests = tuple(replace(r, value=replace(r.value, sources=r.value.sources | unlisted)) for r in old.rests)
        self.changed[view.table] = replace(old, fields=fields, rests=rests)

    def _add_rows(self, table: TableName, relation: BoundRelation) -> None:
        spend(len(self._views) // QUICK)
        self.changed[table] = relation
        self._outdated = self._views.keys() - {table}

    def _forget_view(self, table: TableName) -> None:
        self._views.pop(table, None)
        self._outdated.discard(table)

    def _share(self, shared: ir.ShareRows) -> None:
        own, other = self._read(shared.table), self._read(shared.source)
        self.record.stars.update(other.tables)
        rows = combine("shared", [own.rows, other.rows])
        self._add_rows(
            shared.table, BoundRelation(united_by_name(own, other), rows, own.rests + other.rests, own.tables)
        )

    def _read(self, table: TableName) -> BoundRelation:
        if self.changed_table(table) is None and table not in self._given:
            self._given[table] = table_relation(table, shape := self.shape_of(table))
            self.record.masked.update((table, name) for name in (shape.masked if shape else ()))
            self.record.unordered.update([table] if shape and shape.is_unordered else ())
        return self.changed.get(table) or self._given[table]

    def _stored(self, relation: BoundRelation) -> BoundRelation:
        """Return a relation as a table or a view that is made from it would be."""
        return numbered(relation, self.record) if self.record.rules.numbers_duplicates else relation

    def _create(self, create: ir.Create) -> None:
        declared = [BoundColumn(name, BoundValue("empty", type=type)) for name, type in create.columns]
        relation = BoundRelation(declared, BoundValue(create.form))
        if create.query is not None:
            relation = self.queries.query(create.query, None)
            if any(type for _, type in create.columns):  # MySQL and LIKE add to the declared columns
                relation = BoundRelation([], relation.rows, (UnlistedColumns(relation.whole()),), relation.tables)
            else:
                relation = self.queries.sources.renamed(relation, [name for name, _ in create.columns])
        if create.if_missing and create.table not in self.changed and not is_temporary(create.table):
            relation = _or_as_it_was(self._stored(relation), create.table)
        if not (create.if_missing and create.table in self.changed and not self.changed[create.table].rests):
            self.changed[create.table] = self._stored(relation)

    def _alter(self, alter: ir.Alter) -> None:
        relation = self._read(alter.table)
        spend(len(relation.fields) * (1 + len(alter.changes)) // QUICK)
        fields = {field.name: field for field in relation.fields}
        for change in alter.changes:
            old, new, type = change.old, change.new, change.type
            unlisted = [rest.field(old).value for rest in relation.rests if old]
            if old and new and old not in fields and not unlisted:  # as an external table may have more than it lists
                self.record.lose_track_of(relation)
            field = fields.get(old or "") or BoundColumn("", combine(alter.form, unlisted))
            value = combine(alter.form, [field.value], type) if type else field.value
            if old in fields and new:
                fields = {(new if name == old else name): each for name, each in fields.items()}
            elif old:
                fields.pop(old, None)
            if new:
                fields[new] = BoundColumn(new, value, field.origins)
        if self._places_columns:
            self.record.unordered.add(alter.table)
            relation = replace(relation, tables=(*relation.tables, alter.table))
        self.changed[alter.table] = unknown_relation(BoundValue("dropped"))
        self.changed[alter.new_name or alter.table] = replace(relation, fields=list(fields.values()))
