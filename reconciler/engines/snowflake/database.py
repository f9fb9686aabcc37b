"""The Database of Snowflake: the steps that change a table."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from reconciler.connections import read_settings
from reconciler.engines.base.database import (
    unique_name,
)
from reconciler.engines.base.table_schema import SchemaChange, TableSchema
from reconciler.engines.snowflake import catalog, statements
from reconciler.engines.snowflake.client import KEYS
from reconciler.engines.snowflake.definitions import SnowflakeDefinitions
from reconciler.engines.warehouse.database import Warehouse
from reconciler.engines.warehouse.driver import KeyedRows, Step, StoredRelation
from reconciler.engines.warehouse.merges import replace_keys_step
from reconciler.model.builds import OWN_SCHEMA, is_private
from reconciler.model.tables import TableLayout, TableName

if TYPE_CHECKING:
    pass


def open_database(settings: Mapping[str, Any], root: Path) -> Warehouse:
    return Snowflake(read_settings(settings, KEYS, root))


class Snowflake(SnowflakeDefinitions):
    # Altering

    def alter_sql(self, table: TableName, change: SchemaChange, *, is_empty: bool) -> list[str] | None:
        """An empty copy lacks the table's extras, so it is of no use as its successor."""
        actions = None if is_empty else statements.column_actions(self, change)
        return None if actions is None else [f"ALTER TABLE {self.table(table)} {action}" for action in actions]

    def alters_layout(self, change: SchemaChange) -> bool:
        was, wanted = change.before.layout, change.after.layout
        loses_names = bool(change.dropped or change.renamed)
        return was.format == wanted.format and (was.cluster_by == wanted.cluster_by or not loses_names)

    def alter(self, table: TableName, change: SchemaChange) -> None:
        """Set a clustering key or a property without writing the rows again, and keep a staged clone a clone."""
        was, wanted = change.before.layout, change.after.layout
        if not self.alters_layout(change):
            super().alter(table, change)
            return
        columns = replace(change, after=replace(change.after, layout=was))
        if self._current.is_journalled or change.out_of_place or not self._alter_in_place(table, columns):
            super().alter(table, columns)
        self._declare(table, change.after)
        if actions := statements.layout_actions(self, was, wanted):
            found = self._relation(table)
            properties = {
                name: value
                for name, value in found.layout.properties.items()
                if name not in map(str.upper, was.properties)
            }
            cluster_by = found.layout.cluster_by if was.cluster_by == wanted.cluster_by else wanted.cluster_by
            layout = replace(found.layout, cluster_by=cluster_by, properties=properties | wanted.properties)
            # What Snowflake does not accept must refuse the change before its first step.
            self._execute_all(
                self.create_table_sql(self._stand_in_for(table), TableSchema(found.columns, layout=layout))
            )
            self._plan([Step(f"ALTER TABLE {self.table(table)} {action}", table) for action in actions])
            if self._current.is_journalled and (future := self._future(table)):
                self._current.catalog[self.identity(future.structure)] = replace(found, layout=layout)

    def _alter_in_place(self, table: TableName, change: SchemaChange) -> bool:
        """A policy can forbid a change to its column, which only a clone shows."""
        found, future = self._relation(table), self._future(table)
        assert future is not None
        if self.alter_sql(table, change, is_empty=False) == []:
            return True
        if catalog.POLICIES in found.extras and not future.structure.schema.startswith(OWN_SCHEMA):
            trial = self._stand_in_for(table)
            clone = f"CREATE TRANSIENT TABLE {self.table(trial)} CLONE {self.table(future.structure)}"
            if not self._accepts([clone, *(self.alter_sql(trial, change, is_empty=False) or ())]):
                return False
        if not super()._alter_in_place(table, change):
            return False
        if self._current.is_journalled and (future := self._future(table)):  # its stand-in has only the columns
            altered = replace(
                self._relation(table), layout=found.layout, generated=found.generated, extras=found.extras
            )
            self._current.catalog[self.identity(future.structure)] = altered
        return True

    # Steps

    def can_swap(self, table: TableName) -> bool:
        """Replacing a table would end its streams and take off its policies. Such a one is overwritten instead."""
        return not self._relation(table).extras

    def switch_steps(self, table: TableName, successor: TableName, relation: StoredRelation) -> list[Step]:
        """A replaced table is out of Time Travel's reach, so one whose rows were copied is swapped out instead.

        SWAP WITH leaves the grants with each table, so the new one first takes the place of a clone that has them.
        """

        def replacing(target: TableName) -> str:
            return f"{self._clone_sql(successor, target, relation, 'OR REPLACE ')} COPY GRANTS"

        settings = self._after_clone(table, relation, self._declared(table).layout)
        if not self.displaced(table):
            return [Step(replacing(table), table, "catalog"), *settings]
        beside = table._replace(name=unique_name())
        return [
            Step(
                f"{self._clone_sql(table, beside, self._relation(table))} COPY GRANTS", beside, "catalog", other=table
            ),
            Step(replacing(beside), beside),
            Step(f"ALTER TABLE {self.table(table)} SWAP WITH {self.table(beside)}", table, "catalog", other=beside),
            *settings,
            self.drop_displaced_step(table, beside),
        ]

    def _after_clone(self, table: TableName, relation: StoredRelation, declared: TableLayout) -> list[Step]:
        """A clone starts with automatic clustering suspended. The catalog does not show all of the properties."""
        actions = ["RESUME RECLUSTER"] * bool(relation.layout.cluster_by)
        actions += [f"SET {statements.properties_sql(self, declared.properties)}"] * bool(declared.properties)
        return [Step(f"ALTER TABLE {self.table(table)} {action}", table) for action in actions]

    def rename_steps(self, table: TableName, to: TableName, relation: StoredRelation) -> list[Step]:
        """Only a table that is created in a schema gets its future grants, so a staged one is cloned there."""
        if not is_private(table):
            return super().rename_steps(table, to, relation)
        return [
            Step(self._clone_sql(table, to, relation), to, "catalog"),
            *self._after_clone(to, relation, self._declared(table).layout),
            Step(self.drop_sql(table, "table"), table, "catalog"),
        ]

    def copy_steps(self, table: TableName, to: TableName) -> list[Step]:
        return [Step(self._clone_sql(table, to, self._relation(table), "OR REPLACE "), to, "catalog")]

    def overwrite_steps(self, table: TableName, source: TableName, relation: StoredRelation) -> list[Step]:
        if copied := self.displaced(table):
            return [self.guarded_merge_step(copied, source, relation)]
        names = self.names(relation.stored_names)
        return [
            Step(f"INSERT OVERWRITE INTO {self.table(table)} ({names}) SELECT {names} FROM {self.table(source)}", table)
        ]

    def replace_keys_steps(self, table: TableName, new: KeyedRows, relation: StoredRelation) -> list[Step] | None:
        return [replace_keys_step(self, table, new, relation)]
