"""The Database of BigQuery: the steps that change a table."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reconciler.connections import read_settings
from reconciler.engines.base.database import (
    WHOLE_RELATION,
    unique_name,
)
from reconciler.engines.base.table_schema import names_of
from reconciler.engines.bigquery import catalog
from reconciler.engines.bigquery.client import KEYS
from reconciler.engines.bigquery.definitions import BigQueryDefinitions, refuse_unless_standard
from reconciler.engines.warehouse.database import Warehouse
from reconciler.engines.warehouse.driver import KeyedRows, Step, StoredRelation
from reconciler.engines.warehouse.merges import insert_given_sql, replace_keys_step
from reconciler.engines.warehouse.other_writers import GUARD_FAILURE
from reconciler.model.operations import WorkFailed
from reconciler.model.tables import TableName

if TYPE_CHECKING:
    pass


def open_database(settings: Mapping[str, Any], root: Path) -> Warehouse:
    return BigQuery(read_settings(settings, KEYS, root))


class BigQuery(BigQueryDefinitions):
    def switch_steps(self, table: TableName, successor: TableName, relation: StoredRelation) -> list[Step]:
        """A table is replaced if it gets a new shape, or its rows were copied. Its IAM policy is then granted again."""
        old, comments, displaced = self._relation(table), self._comments_of(table), self.displaced(table)
        if (old.columns, old.layout) == (relation.columns, relation.layout) and not displaced:
            names = [WHOLE_RELATION, *names_of(old.columns)]
            new = {n: relation.comments.get(n, "") for n in names if relation.comments.get(n) != comments.get(n)}
            described = [Step(sql, table) for sql in self.comment_sql(table, "table", new)]
            return [*self.overwrite_steps(table, successor, relation), *described]
        refuse_unless_standard(table, old)
        lost = [each for each in old.extras if each not in relation.extras or each == catalog.INGESTION_TIME]
        self._refuse_to_lose(table, lost)
        granted = [Step(self.grant_sql(table, "table", each), table) for each in self._grants_to_restore(table)]
        copy = f"TABLE {self.table(table)} COPY {self.table(successor)}"
        if (old.layout.partition_by, old.layout.cluster_by) == (
            relation.layout.partition_by,
            relation.layout.cluster_by,
        ):
            return [Step(f"CREATE OR REPLACE {copy}", table, "catalog", displaced=displaced), *granted]
        # BigQuery replaces no table by one that is partitioned or clustered in another way.
        created = [Step(f"CREATE {copy}", table, "catalog"), *granted]
        if not displaced:
            return [Step(self.drop_sql(table, "table"), table, "catalog"), *created]
        aside = table._replace(name=unique_name())  # no query reads the history of a dropped table
        return [*self.rename_steps(table, aside, old), *created, self.drop_displaced_step(table, aside)]

    def replaced_version_sql(self, table: TableName) -> str:
        """A replacement gives the table a new time of creation, and time travel reaches back beyond that."""
        if not (created := self._client.table(table).get("creationTime")):
            return ""
        return f"{self.table(table)} FOR SYSTEM_TIME AS OF TIMESTAMP_MILLIS({int(created) - 1})"

    def overwrite_steps(self, table: TableName, source: TableName, relation: StoredRelation) -> list[Step]:
        """The guard adds no row. It fails the statement if the table was written to since its rows were copied."""
        rows, names = self.table(source), relation.stored_names
        if copied := self.displaced(table):
            guard = f"{self.guard_sql(copied, source)} WHERE {GUARD_FAILURE} <> 0"
            nulls = ", ".join("NULL" for _ in names)
            rows = f"(SELECT {self.names(names)} FROM {rows} UNION ALL SELECT {nulls} FROM {guard})"
        merge = f"MERGE INTO {self.table(table)} AS stored USING {rows} AS given ON FALSE"
        actions = f"WHEN NOT MATCHED BY SOURCE THEN DELETE WHEN NOT MATCHED THEN {insert_given_sql(self, relation)}"
        return [Step(f"{merge} {actions}", table)]

    def replace_keys_steps(self, table: TableName, new: KeyedRows, relation: StoredRelation) -> list[Step] | None:
        return [replace_keys_step(self, table, new, relation, self._partition_filter(new, relation))]

    def _partition_filter(self, new: KeyedRows, relation: StoredRelation) -> Iterator[str]:
        """Yield the keys' range in the partitioning column as constants, by which BigQuery skips partitions."""
        key, partitioning = set(map(self.fold, new.key)), self.fold("".join(relation.layout.partition_by))
        for column in relation.columns:
            name = self.name(column.name)
            if self.fold(column.name) in key and self.fold(name) in partitioning:
                ends = ", ".join(f"CAST({end}({name}) AS STRING)" for end in ("min", "max"))
                [(*texts, nulls)] = self.execute(f"SELECT {ends}, countif({name} IS NULL) FROM {self.table(new.keys)}")
                lowest, highest = (self.literal_sql(text, column.type) for text in texts)
                yield f"(stored.{name} BETWEEN {lowest} AND {highest}{f' OR stored.{name} IS NULL' * bool(nulls)})"

    def rename_steps(self, table: TableName, to: TableName, relation: StoredRelation) -> list[Step]:
        """A table cannot leave its dataset, so it is copied. A live one is renamed first, which stops its writers."""
        if not self._is_private(table) and self._is_streamed_to(table):
            message = f"Rows are being streamed into {table}, so it cannot be renamed, as this change needs."
            raise WorkFailed("unsupported-change", f"{message} Stop that, and apply again in some hours.")
        if (table.catalog, table.schema) == (to.catalog, to.schema):
            return [Step(f"ALTER TABLE {self.table(table)} RENAME TO {self.name(to.name)}", table, "catalog", other=to)]
        refuse_unless_standard(table, relation)
        self._refuse_to_lose(table, [])
        steps, source = list[Step](), table
        if not self._is_private(table):
            trial, source = to._replace(name=unique_name()), table._replace(name=unique_name())
            steps = [  # a dataset that cannot take the table must refuse the change while that still has its name
                Step(f"CREATE TABLE {self.table(trial)} LIKE {self.table(table)}", trial, "catalog"),
                Step(self.drop_sql(trial, "table"), trial),
                *self.rename_steps(table, source, relation),
            ]
        return [
            *steps,
            Step(f"CREATE TABLE {self.table(to)} COPY {self.table(source)}", to, "catalog"),
            *(Step(self.grant_sql(to, "table", each), to) for each in self._grants_to_restore(table)),
            Step(self.drop_sql(source, "table"), source, "catalog"),
        ]

    def copy_steps(self, table: TableName, to: TableName) -> list[Step]:
        if self._is_streamed_to(table):  # a clone would lack the newest rows
            return super().copy_steps(table, to)
        return [Step(f"CREATE TABLE {self.table(to)} CLONE {self.table(table)}", to, "catalog")]
