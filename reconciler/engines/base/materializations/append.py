"""`mode: append`: each run adds its rows."""

from collections.abc import Sequence

from reconciler.engines.base.materializations.base import TableMaterialization
from reconciler.model.tables import TableName


class Append(TableMaterialization):
    def apply_staged(self, table: TableName, columns: Sequence[str]) -> int:
        condition = self.work.delete_condition  # a restatement replaces the rows that the period added before
        deletes = {condition: f"DELETE FROM {self.database.table(table)} WHERE {condition}"} if condition else {}
        return self._replace_rows(table, columns, deletes)

    def clear_for_direct_insert(self) -> bool:
        return True
