"""The Database of every warehouse. It alters a table, in place or by a switch to a successor in the new shape."""

from collections.abc import Sequence

from msgspec.structs import replace

from reconciler.engines.base.database import (
    WHOLE_RELATION,
    TransientError,
)
from reconciler.engines.base.table_schema import SchemaChange, names_of
from reconciler.engines.warehouse.driver import Displaced, Step, StoredRelation
from reconciler.engines.warehouse.layouts import next_layout
from reconciler.engines.warehouse.relations import creating_steps
from reconciler.engines.warehouse.row_changes import WarehouseRowChanges
from reconciler.engines.warehouse.transactions import Future
from reconciler.model.operations import WorkFailed
from reconciler.model.tables import TableName


class Warehouse(WarehouseRowChanges):
    """An engine extends this with what `WarehouseDriver` leaves open."""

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
            steps = creating_steps([self.drop_sql(table, "table"), *self.create_table_sql(table, after)], table)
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


def would_lose(table: TableName, extras: Sequence[str]) -> WorkFailed:
    return WorkFailed(
        "unsupported-change",
        f"This change writes {table} anew, which would lose {', '.join(extras)}. "
        "Remove that from the table by hand, apply again, and then put it back.",
    )
