"""`mode: table`: each run replaces all the rows."""

from collections.abc import Sequence

from reconciler.engines.base.introspection import has_rows
from reconciler.engines.base.materializations.base import TableMaterialization
from reconciler.model.tables import TableName


class FullRefresh(TableMaterialization):
    def apply_staged(self, table: TableName, columns: Sequence[str]) -> int:
        return self._replace_rows(table, columns, {"TRUE": f"DELETE FROM {self.database.table(table)}"})

    def clear_for_direct_insert(self) -> bool:
        """The source is read on another connection, which sees the old rows until the commit."""
        if self.database.references_to(self.target):
            return False
        self.database.delete_without_cascading(f"DELETE FROM {self.database.table(self.target)}")
        return True

    def may_delete_rows(self) -> bool:
        return has_rows(self.database, self.target)
