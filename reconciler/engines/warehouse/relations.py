"""A warehouse's tables and views: reading their shapes, creating, renaming and dropping them, comments and grants."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from reconciler.engines.base.database import (
    WHOLE_RELATION,
    Comments,
    Grant,
    RelationKind,
)
from reconciler.engines.base.state_store import StoredText
from reconciler.engines.base.state_tables import table_id
from reconciler.engines.base.table_schema import Constraints, SchemaChange, StoredIndex, TableSchema, names_of
from reconciler.engines.warehouse.driver import Step, StoredRelation
from reconciler.engines.warehouse.other_writers import ORIGIN, WatchesOtherWriters
from reconciler.engines.warehouse.transactions import Future
from reconciler.model.operations import WorkFailed
from reconciler.model.results import RowSample
from reconciler.model.tables import ColumnSpec, Index, TableLayout, TableName

_DECLARED = "declared"  # the id of a record


class _Declared(Struct, frozen=True, omit_defaults=True):
    """The part of a table's schema that the warehouse does not hold or enforce. This is a stored format."""

    not_null: tuple[str, ...] = ()
    primary_key: tuple[str, ...] = ()
    indexes: tuple[StoredIndex, ...] = ()
    layout: TableLayout = TableLayout()


class WarehouseRelations(WatchesOtherWriters):
    def __init__(self, session_id: str = "") -> None:
        super().__init__(session_id)
        self._temporary: dict[str, TableName] = {}
        self._tried_grants: set[Grant] = set()

    # Looking

    def kind(self, table: TableName) -> RelationKind | None:
        relation = self._relation_or_none(table)
        return relation.kind if relation else None

    def columns(self, table: TableName) -> tuple[ColumnSpec, ...]:
        return self._relation(table).columns

    def stored_columns(self, table: TableName) -> list[str]:
        return self._relation(table).stored_names

    def shape(self, table: TableName) -> TableSchema:
        declared, found = self._declared(table), self.columns(table)
        columns = tuple(replace(each, nullable=False) if each.name in declared.not_null else each for each in found)
        names = set(names_of(found))  # a column may have been dropped by hand
        indexes = tuple(index for index in declared.indexes if names.issuperset(index.columns))
        return TableSchema(
            columns, declared.primary_key * names.issuperset(declared.primary_key), indexes, declared.layout
        )

    def unenforced_constraints(self, table: TableName) -> Constraints:
        declared = self._declared(table)
        unique = tuple(Index(index.columns, True) for index in declared.indexes if index.unique)
        return Constraints(declared.not_null, declared.primary_key, unique)

    def _declared(self, table: TableName) -> _Declared:
        row = self._log.records(table_id(self, table)).get(_DECLARED)
        return msgspec.json.decode(row.payload, type=_Declared) if row else _Declared()

    def _put_declared(self, table: TableName, declared: _Declared) -> None:
        record = StoredText(_DECLARED, str(table), msgspec.json.encode(declared).decode())
        self._log.put(table_id(self, table), [record] * (declared != _Declared()), [_DECLARED])

    def _declare(self, table: TableName, shape: TableSchema) -> None:
        not_null = tuple(each.name for each in shape.columns if not (each.nullable or self.can_forbid_null(each)))
        self._put_declared(table, _Declared(not_null, shape.primary_key, shape.indexes, shape.layout))

    def enforced(self, shape: TableSchema) -> TableSchema:
        """Return the part of a schema that the warehouse itself is given."""
        columns = (each if self.can_forbid_null(each) else replace(each, nullable=True) for each in shape.columns)
        return replace(shape, columns=tuple(columns), indexes=())

    def may_hide_values(self, table: TableName) -> bool:
        return not self.hiding_extras.isdisjoint(self._relation(table).extras)

    def check_rows_can_be_copied(self, table: TableName) -> None:
        if not self.sees_through_policies and self.may_hide_values(table):
            raise WorkFailed(
                "hidden-values",
                f"This copies rows of {table}, whose policies may mask or filter what the login reads, and those would "
                "be stored for good. If they show it every row and value, give the Connection "
                "`sees_through_policies: true`.",
            )

    def definition(self, table: TableName) -> object:
        return replace(self._relation(table), comments={}, id=""), self._declared(table)

    def first_rows(self, query: str, limit: int) -> RowSample:
        from reconciler.engines.warehouse.bulk_transfer import rows_as_text  # which loads Arrow

        columns = self.describe(query)
        with closing(self.read_batches(self._redirected(query), columns)) as batches:
            rows = tuple(islice(rows_as_text(batches, limit), limit))
        return RowSample(names_of(columns), tuple(self.value_kind(each.type) for each in columns), rows)

    def first_two_texts(self, query: str, column: str) -> list[str | None]:
        """A column with no alias may have no name to select it by, so the first value stands for both."""
        asked = f"(\n{query}\n) AS asked"
        first = f"(SELECT * FROM {asked} LIMIT 1)"
        counted = f"(SELECT count(*) FROM {asked})"
        [(value, count)] = self.select(f"SELECT CAST({first} AS {self.cast_text_type}) AS answer, {counted} AS answers")
        return [value] * min(int(count), 2)

    def check_insert(self, table: TableName, columns: Sequence[str], query: str) -> None:
        stored = {column.name: column for column in self.columns(table)}
        pairs = zip(self.describe(query), columns, strict=True)
        values = (self.assigned_sql(f"given.{self.name(each.name)}", each, stored[name]) for each, name in pairs)
        named = ", ".join(f"{value} AS reconcile_{number}" for number, value in enumerate(values))
        self.describe(f"SELECT {named} FROM (\n{query}\n) AS given")

    def view_definition(self, view: TableName) -> str:
        relation = self.read_relations([view]).get(view)
        return relation.query if relation else ""

    def stored_query(self, view: TableName) -> str | None:
        return self._relation(view).query or None

    # Creating, renaming and dropping

    def create_table(self, table: TableName, shape: TableSchema) -> None:
        self.create_schema(table)
        enforced = self.enforced(shape)
        self._declare(table, shape)
        future = None
        if self._current.is_journalled:
            future = Future(self._stand_in_for(table))
            self._execute_all(self.create_table_sql(future.structure, enforced))
        self._plan(creating_steps(self.create_table_sql(table, enforced), table), {table: future})
        self._note_if_built(table)

    def clone(self, table: TableName, staged: TableName) -> None:
        self.create_schema(staged)
        self._put_declared(staged, self._declared(table))
        relation = self._relation(table)
        self._plan(creating_steps(self.create_like_sql(staged, table, relation), staged))
        self._note_if_built(staged, None if relation.extras else replace(relation, comments={}, id=""))

    def fill_clone(self, table: TableName, staged: TableName) -> None:
        self._record_origin(table, staged)
        self._fill_clone(table, staged)

    def _fill_clone(self, table: TableName, staged: TableName) -> None:
        super().fill_clone(table, staged)

    def _forget(self, table: TableName) -> None:
        self._log.put(table_id(self, table), (), [_DECLARED, ORIGIN])

    def _note_if_built(self, table: TableName, relation: StoredRelation | None = None) -> None:
        """Remember that the table which this transaction builds is empty now, and what the catalog would say of it."""
        if table == self._current.built:
            self._current.filled[self.identity(table)] = False
            self._current.catalog |= {self.identity(table): relation} if relation else {}

    def put_view(self, view: TableName, query: str) -> None:
        self.refuse_several(query)
        self.create_schema(view)
        future, comments = None, self._comments_of(view)
        if self._current.is_journalled:
            future = Future(self._stand_in_for(view, "view"))
            self.execute(self.create_view_sql(future.structure, self._redirected(query), replacing=False))
        self._plan([Step(self.create_view_sql(view, query, replacing=True), view)], {view: future})
        self._current.comments.pop(self.identity(view), None)
        if comments:  # a view that is replaced loses them
            names = {WHOLE_RELATION, *names_of(self.columns(view))}
            self.set_comments(view, "view", {name: text for name, text in comments.items() if name in names})

    def drop(self, table: TableName, kind: RelationKind) -> None:
        self._forget(table)
        self._plan([Step(self.drop_sql(table, kind), table, "catalog")], {table: None})
        self._current.comments.pop(self.identity(table), None)
        if self.grants_follow_renames:  # and so go with the relation
            self._current.grants[self.identity(table)] = set()

    def discard(self, table: TableName, kind: RelationKind) -> None:
        if self._current.is_journalled:
            self._forget(table)
            self._current.spent.append((table, kind))
        else:
            self.drop(table, kind)

    def move(self, table: TableName, to: TableName, kind: RelationKind) -> None:
        grants, transaction = self.grants(table), self._current
        if kind == "view":  # it is moved only to be replaced, so any query will hold its place
            self.drop(table, kind)
            self.put_view(to, f"SELECT 1 AS {self.name('placeholder')}")
        else:
            self.create_schema(to)
            self._rename(table, to)
        if kind == "table" and self.grants_follow_renames:
            transaction.grants |= {self.identity(table): set(), self.identity(to): grants}
            return
        if not self.grants_follow_renames:
            self.change_grants(table, grants, set())
        self.change_grants(to, set(), grants)

    def _rename(self, table: TableName, to: TableName) -> None:
        declared, comments = self._declared(table), self._comments_of(table)
        self._plan(self.rename_steps(table, to, self._relation(table)), {table: None, to: self._future(table)})
        self._forget(table)
        self._put_declared(to, declared)
        self._current.comments.pop(self.identity(table), None)
        self._current.comments[self.identity(to)] = comments

    @contextmanager
    def temporary_table(self, name: str, definition: str) -> Iterator[None]:
        with self.transaction():
            table = self._temporary[name] = self.new_stand_in()
            self.execute(self.create_as_sql(table, definition.removeprefix("AS ")))
            yield

    def temporary_table_like(self, name: str, table: TableName) -> TableName:
        self._temporary[name] = self._empty_like(table)
        return self._temporary[name]

    def temporary_name(self, name: str) -> str:
        return self.table(self._temporary[name])

    def _execute_all(self, statements: Sequence[str]) -> None:
        for statement in statements:
            self.execute(statement)

    def _empty_like(self, table: TableName) -> TableName:
        future, stand_in = self._future(table), self._stand_in_for(table)
        relation = self._relation(table)
        assert future is not None
        self._execute_all(self.create_like_sql(stand_in, future.structure, relation))
        return stand_in

    # Comments and grants

    def _comments_of(self, table: TableName) -> Comments:
        if self._open and self.identity(table) in self._open.comments:
            return self._open.comments[self.identity(table)]
        relation = self._relation_or_none(table)
        return {name: text for name, text in relation.comments.items() if text} if relation else {}

    def _renamed_comments(self, table: TableName, change: SchemaChange) -> Comments:
        comments, sources = self._comments_of(table), {WHOLE_RELATION: WHOLE_RELATION, **change.sources}
        return {name: comments[source] for name, source in sources.items() if comments.get(source)}

    def comments(self, relations: Sequence[TableName]) -> dict[TableName, Comments]:
        return {
            table: dict.fromkeys([WHOLE_RELATION, *names_of(self.columns(table))], "") | self._comments_of(table)
            for table in relations
        }

    def set_comments(self, table: TableName, kind: RelationKind, comments: Comments) -> None:
        self._current.comments[self.identity(table)] = self._comments_of(table) | comments
        self._plan([Step(statement, table) for statement in self.comment_sql(table, kind, comments)])

    def grants(self, table: TableName) -> set[Grant]:
        if not self.capabilities.roles:
            return set()
        known = self._open.grants if self._open else {}
        if (identity := self.identity(table)) not in known:
            stored = self._stored_relations([table])[identity]
            is_read = stored or not self.grants_follow_renames
            known[identity] = self.read_grants(table, stored.kind if stored else "table") if is_read else set()
        return known[identity]

    def change_grants(self, table: TableName, revoke: set[Grant], grant: set[Grant]) -> None:
        if not (self.capabilities.roles and (revoke or grant)):
            return
        held, kind = self.grants(table), self.kind(table) or "table"
        added = sorted(grant - (held - revoke))
        if untried := [each for each in added if each not in self._tried_grants]:
            # A role that does not exist must refuse the change before its first step.
            trial = self._stand_in_for(table)
            self.execute(self.create_as_sql(trial, f"SELECT 1 AS {self.name('n')}"))
            for each in untried:
                self._execute_all([self.grant_sql(trial, "table", each), self.revoke_sql(trial, "table", each)])
            self._tried_grants.update(untried)
        statements = [self.revoke_sql(table, kind, each) for each in sorted(revoke & held)]
        self._plan([Step(sql, table) for sql in (*statements, *(self.grant_sql(table, kind, each) for each in added))])
        self._current.grants[self.identity(table)] = (held - revoke) | grant


def creating_steps(statements: Sequence[str], table: TableName) -> list[Step]:
    """Return the steps that create a table. Those after the first only set something, and may be repeated."""
    return [Step(sql, table, "repeatable" if number else "catalog") for number, sql in enumerate(statements)]
