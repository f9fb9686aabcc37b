"""`mode: append`: each run adds its rows."""

from collections.abc import Sequence

from reconciler.engines.base.materializations.base import TableMaterialization
from reconciler.model.tables import TableName


class Append(TableMaterialization):
    def apply_staged(self, table: TableName, columns: Sequence[str]) -> int:
        return self._replace_rows(table, columns, {})

    def clear_for_direct_insert(self) -> bool:
        return True
