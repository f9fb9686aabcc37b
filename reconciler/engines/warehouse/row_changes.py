"""Changes to the rows of a warehouse's table: by a MERGE or an append where it can, and otherwise by a copy."""

from collections.abc import Sequence

from msgspec.structs import replace

from reconciler.engines.base.row_changes import RowChange, is_matched_sql, marked_sql, unless_sql
from reconciler.engines.base.sql_writer import Row
from reconciler.engines.warehouse.appends import append_states
from reconciler.engines.warehouse.driver import KeyedRows, Step
from reconciler.engines.warehouse.merges import upsert_step
from reconciler.engines.warehouse.relations import WarehouseRelations
from reconciler.engines.warehouse.state_log import value_lists
from reconciler.engines.warehouse.transactions import Future
from reconciler.model.tables import TableName

_IS_NEW = "reconcile_is_new"


class WarehouseRowChanges(WarehouseRelations):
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
