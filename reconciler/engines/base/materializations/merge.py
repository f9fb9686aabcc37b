"""`mode: merge`: each run updates the rows whose key it gives, and inserts the others."""

from collections.abc import Sequence

from reconciler.engines.base.database import NEW_ROWS
from reconciler.engines.base.materializations.base import TableMaterialization
from reconciler.engines.base.row_changes import (
    ChangesRowsAside,
    RowChange,
    Upsert,
    is_matched_sql,
    marked_sql,
    unless_sql,
)
from reconciler.engines.base.table_schema import names_of
from reconciler.model.tables import TableName


class Merge(TableMaterialization):
    def _change_in_place(self, table: TableName, columns: Sequence[str]) -> int:
        database, target, key = self.database, self.database.table(table), self._key(table, columns)
        self._refuse_repeated_keys(key)
        if self.work.delete_condition:  # a restatement replaces the rows that the period gave before
            database.execute(f"DELETE FROM {target} WHERE {self.work.delete_condition}")
        match = self._same_key_sql(table, key)
        if changing := [name for name in columns if name not in key]:
            needed = " AND ".join(filter(None, [match, database.changed_row_sql(target, NEW_ROWS, changing)]))
            database.execute(database.update_sql(target, NEW_ROWS, changing, needed))
        database.execute(f"{self._insert_sql(table, columns)} WHERE NOT EXISTS (SELECT 1 FROM {target} WHERE {match})")
        return self._staged_count()

    def _change_aside(self, database: ChangesRowsAside, table: TableName, columns: Sequence[str]) -> int:
        key, condition = self._key(table, columns), self.work.delete_condition
        self._refuse_repeated_keys(key)
        rows, stored = self._new_rows_sql(columns), database.columns(table)
        upsert = None
        if others := [column for column in stored if column.name in set(database.stored_columns(table)) - set(columns)]:
            # A row that is updated keeps its values in the columns that the query does not give.
            database.check_rows_can_be_copied(table)
            match = database.key_match(self.new_rows, key)
            if not condition:
                upsert = Upsert(rows, match("stored", "given"), [name for name in columns if name not in key], columns)
            old = marked_sql(f"{database.table(table)}{f' WHERE {unless_sql(condition)}' if condition else ''}")
            values = [f"fresh.{database.name(name)}" for name in columns] + [
                f"CASE WHEN {is_matched_sql('stored')} THEN stored.{database.name(each.name)} "
                f"ELSE {database.default_sql(each)} END"
                for each in others
            ]
            joined = f"{self.new_rows} AS fresh LEFT JOIN {old} AS stored ON {match('stored', 'fresh')}"
            rows = f"SELECT {', '.join(values)} FROM {joined}"
            columns = [*columns, *names_of(others)]
        database.change_rows(
            table, RowChange(columns, rows, "keys", key, condition, copies_values=bool(others), upsert=upsert)
        )
        return self._staged_count()
