"""The Database of every warehouse: each change to a table, as a future on stand-ins and as steps for the journal."""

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
    TransientError,
)
from reconciler.engines.base.row_changes import RowChange, is_matched_sql, marked_sql, unless_sql
from reconciler.engines.base.sql_writer import Row
from reconciler.engines.base.state_store import StoredText
from reconciler.engines.base.state_tables import table_id
from reconciler.engines.base.table_schema import Constraints, SchemaChange, StoredIndex, TableSchema, names_of
from reconciler.engines.warehouse.appends import append_states
from reconciler.engines.warehouse.driver import Displaced, KeyedRows, Step, StoredRelation
from reconciler.engines.warehouse.layouts import next_layout
from reconciler.engines.warehouse.merges import upsert_step
from reconciler.engines.warehouse.other_writers import ORIGIN, WatchesOtherWriters
from reconciler.engines.warehouse.state_log import value_lists
from reconciler.engines.warehouse.transactions import Future
from reconciler.model.operations import WorkFailed
from reconciler.model.results import RowSample
from reconciler.model.tables import ColumnSpec, Index, TableLayout, TableName

_DECLARED = "declared"  # the id of a record
_IS_NEW = "reconcile_is_new"


class _Declared(Struct, frozen=True, omit_defaults=True):
    """The part of a table's schema that the warehouse does not hold or enforce. This is a stored format."""

    not_null: tuple[str, ...] = ()
    primary_key: tuple[str, ...] = ()
    indexes: tuple[StoredIndex, ...] = ()
    layout: TableLayout = TableLayout()


class Warehouse(WatchesOtherWriters):
    """An engine extends this with what `WarehouseDriver` leaves open."""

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
        self._plan(_as_steps(self.create_table_sql(table, enforced), table), {table: future})
        self._note_if_built(table)

    def clone(self, table: TableName, staged: TableName) -> None:
        self.create_schema(staged)
        self._put_declared(staged, self._declared(table))
        relation = self._relation(table)
        self._plan(_as_steps(self.create_like_sql(staged, table, relation), staged))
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

    # Altering

    def alter(self, table: TableName, change: SchemaChange) -> None:
        """Alter a table in place where that cannot fail on a row. Otherwise write its rows to a successor."""
        found, is_live = self._relation(table), self._current.is_journalled
        layout, has_new_layout = next_layout(found.layout, change, self.dialect)
        self._declare(table, change.after)
        before, after = self.enforced(change.before), replace(self.enforced(change.after), layout=layout)
        change = replace(change, before=replace(before, layout=found.layout), after=after)
        is_changed = change.added or change.dropped or any(old != new for old, new in change.kept)
        if not (is_changed or has_new_layout or (change.out_of_place and not is_live)):
            return
        if is_live and not has_new_layout and self._alter_in_place(table, change):
            return
        rows = self._rows_of(table)
        self.watch_for_writes(table)
        has_rows = self.has_rows(self._place_of(table) or table)
        if not (is_live or has_rows or found.extras):
            steps = _as_steps([self.drop_sql(table, "table"), *self.create_table_sql(table, after)], table)
            self._plan(steps)
            self._note_if_built(table)
            return
        successor = self._reshaped(table, change, has_new_layout)
        if has_rows:
            self.check_rows_can_be_copied(table)
            values = {name: sql for name, sql in self._converted(change).items() if name not in found.generated}
            self._insert(successor, list(values), f"SELECT {', '.join(values.values())} FROM {rows} AS stored")
        self._switch(table, successor, change)

    def _alter_in_place(self, table: TableName, change: SchemaChange) -> bool:
        """Try the statements on an empty copy. Return False, with nothing planned, if the warehouse refuses them."""
        if change.lossy or (statements := self.alter_sql(table, change, is_empty=False)) is None:
            return False
        trial, comments = self._empty_like(table), self._renamed_comments(table, change)
        if not self._accepts(self.alter_sql(trial, change, is_empty=False)):
            return False
        values = ", ".join(f"{sql} AS {self.name(name)}" for name, sql in self._converted(change).items())
        future = Future(trial, f"SELECT {values} FROM {self._rows_of(table)} AS stored")
        self._plan([Step(statement, table, "catalog") for statement in statements], {table: future})
        self._current.comments[self.identity(table)] = comments
        return True

    def _accepts(self, statements: Sequence[str] | None) -> bool:
        try:
            self._execute_all(statements or ())
        except WorkFailed as failure:
            if failure.code != "database-error" or isinstance(failure, TransientError):
                raise
            return False
        return statements is not None

    def _reshaped(self, table: TableName, change: SchemaChange, has_new_layout: bool) -> TableName:
        """Return an empty table in the new shape, which has all else that the table has."""
        if not (extras := self._relation(table).extras):
            successor = self._stand_in_for(table)
            self._execute_all(self.create_table_sql(successor, change.after))
            return successor
        successor = self._empty_like(table)
        if has_new_layout or not self._accepts(self.alter_sql(successor, change, is_empty=True)):
            raise would_lose(table, extras)
        return successor

    def _converted(self, change: SchemaChange) -> dict[str, str]:
        """Return the SQL for each new column's value, in a row that is called `stored`."""
        values = {column.name: self.default_sql(column) for column in change.after.columns}
        for old, new in change.kept:
            value = f"stored.{self.name(old.name)}"
            is_lossy = new.name in change.lossy
            values[new.name] = (
                self.try_cast_sql(value, old.type, new.type) if is_lossy else self.assigned_sql(value, old, new)
            )
        return values

    # Switching

    def can_swap(self, table: TableName) -> bool:
        return True

    def check_switch(self, table: TableName, successor: StoredRelation, *, is_copied: bool) -> None:
        """Fail if a switch to such a successor would be refused. It only reads."""
        self._current.displaced |= {self.identity(table): Displaced(table)} if is_copied else {}
        try:
            self.switch_steps(table, table, successor)
        finally:
            self._current.displaced.pop(self.identity(table), None)

    def swap_in(
        self, staged: TableName, table: TableName, change: SchemaChange | None, keep_as: TableName | None
    ) -> bool:
        if change is None:
            self.create_schema(table)
            self._rename(staged, table)
            return True
        if keep_as:
            self._plan(self.copy_steps(table, keep_as))
        self._put_declared(table, self._declared(staged))
        self._watch_origin(staged, table)
        self._switch(table, staged, change)
        self.discard(staged, "table")
        return True

    def _switch(self, table: TableName, successor: TableName, change: SchemaChange) -> None:
        relation, comments = self._relation(successor), self._renamed_comments(table, change)
        names = [WHOLE_RELATION, *names_of(relation.columns)]
        wanted = {name: comments.get(name, "") for name in names}
        differing = {name: text for name, text in wanted.items() if text != relation.comments.get(name, "")}
        self._execute_all(self.comment_sql(successor, "table", differing) if differing else [])
        relation = replace(relation, comments={name: text for name, text in wanted.items() if text})
        self._plan(self.switch_steps(table, successor, relation), {table: Future(successor)})
        self._current.comments[self.identity(table)] = relation.comments

    # Changing rows

    def empty_successor(self, table: TableName) -> TableName:
        assert self._current.is_journalled  # or the steps would be done before the rows are there
        successor = self._empty_like(table)
        self._overwrite(table, successor)
        return successor

    def _overwrite(self, table: TableName, source: TableName) -> None:
        relation = replace(self._relation(table), comments=self._comments_of(table))
        self._plan(self.overwrite_steps(table, source, relation), {table: Future(source)})
        self._current.comments[self.identity(table)] = relation.comments
        self._current.catalog[self.identity(source)] = relation

    def _insert(self, table: TableName, columns: Sequence[str], rows: str) -> None:
        self.execute(self.insert_sql(table, columns, rows))

    def copy_rows(
        self, source: TableName, table: TableName, columns: Sequence[str], *, replacing: bool = False
    ) -> None:
        self._watch_origin(source, table)
        rows = f"SELECT {self.names(columns)} FROM {self._rows_of(source)}"
        self.change_rows(table, RowChange(columns, rows, "all" if replacing else "nothing"))

    def replace_rows(self, table: TableName, columns: Sequence[str], rows: Sequence[Row]) -> None:
        with self.transaction():
            successor, types = self._empty_like(table), {each.name: each.type for each in self.columns(table)}
            literals = (map(self.literal_sql, row, (types[name] for name in columns)) for row in rows)
            for values in value_lists(f"({', '.join(row)})" for row in literals):
                self._insert(successor, columns, values)
            self._overwrite(table, successor)

    def change_rows(self, table: TableName, change: RowChange) -> None:
        relation, new = self._relation(table), change.prepared or self._empty_like(table)
        names, old = self.names(relation.stored_names), self._rows_of(table)
        if change.copies_values and not self.can_merge(relation):
            self.watch_for_writes(table)
        if not change.prepared:
            self._insert(new, change.columns, change.rows)
        if change.replaces == "all":
            self._overwrite(table, new)
            return
        steps: list[Step] | None = None
        staying = f"SELECT {names} FROM {old}"
        if change.key:
            keyed = self._keyed(table, new, change)
            values = ", ".join(f"stored.{self.name(name)} AS {self.name(name)}" for name in relation.stored_names)
            joined = f"{marked_sql(self.table(keyed.keys))} AS going ON {keyed.match('stored', 'going')}"
            staying = f"SELECT {values} FROM {old} AS stored LEFT JOIN {joined} WHERE NOT ({is_matched_sql('going')})"
            if change.upsert and self.can_merge(relation):
                steps = [upsert_step(self, table, change.upsert, relation)]
            else:
                steps = self.replace_keys_steps(table, keyed, relation)
        elif change.condition:
            staying += f" WHERE {unless_sql(change.condition)}"
        else:
            steps = [self._with_states(step, new) for step in self.append_steps(table, new, relation)]
        if steps is None:
            self.check_rows_can_be_copied(table)
            self.watch_for_writes(table)
            self._insert(new, relation.stored_names, staying)
            self._overwrite(table, new)
        else:
            self._plan(steps, {table: Future(new, f"{staying} UNION ALL SELECT {names} FROM {self.table(new)}")})
            self._current.comments[self.identity(table)] = relation.comments
            self._current.catalog[self.identity(new)] = relation

    def _with_states(self, step: Step, source: TableName) -> Step:
        """Give a step that appends to a live table what tells, after a kill, whether it took effect."""
        if not (step.added_rows and self._current.is_journalled):
            return step
        states = append_states(self, self._rows_of(step.table), source, self._relation(step.table), step.added_rows)
        return replace(step, states=states)

    def _keyed(self, table: TableName, new: TableName, change: RowChange) -> KeyedRows:
        """Turn a change into one that replaces whole keys. `new` gets the old rows of those keys that are to stay."""
        old, key, keys = self._rows_of(table), self.names(change.key), self.new_stand_in()
        given = f"SELECT {key}, 1 AS reconcile_flag FROM {self.table(new)}"
        if change.condition:
            given += f" UNION ALL SELECT {key}, 0 AS reconcile_flag FROM {old} WHERE {change.condition}"
        distinct = f"SELECT {key}, max(reconcile_flag) AS {_IS_NEW} FROM ({given}) AS given GROUP BY {key}"
        self.execute(self.create_as_sql(keys, distinct))
        keyed = KeyedRows(new, keys, change.key, self.key_match(self.table(keys), change.key))
        if change.condition or change.replaces == "nothing":
            self.check_rows_can_be_copied(table)
            names = self._relation(table).stored_names
            values = ", ".join(f"stored.{self.name(name)}" for name in names)
            kept = f"(SELECT * FROM {old} WHERE {unless_sql(change.condition or '1 = 0')}) AS stored"
            where = f" WHERE going.{_IS_NEW} = 0" if change.replaces == "keys" else ""
            joined = f"{kept} JOIN {self.table(keys)} AS going ON {keyed.match('stored', 'going')}"
            self._insert(new, names, f"SELECT {values} FROM {joined}{where}")
        return keyed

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


def would_lose(table: TableName, extras: Sequence[str]) -> WorkFailed:
    return WorkFailed(
        "unsupported-change",
        f"This change writes {table} anew, which would lose {', '.join(extras)}. "
        "Remove that from the table by hand, apply again, and then put it back.",
    )


def _as_steps(statements: Sequence[str], table: TableName) -> list[Step]:
    """Return the steps that create a table. Those after the first only set something, and may be repeated."""
    return [Step(sql, table, "repeatable" if number else "catalog") for number, sql in enumerate(statements)]
