"""The Database of Spark: the steps that change a table of plain files, and those for Iceberg and Delta."""

import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from reconciler.connections import read_settings
from reconciler.engines.base.table_schema import OWN_PREFIX, names_of
from reconciler.engines.spark import CAPABILITIES, history
from reconciler.engines.spark.catalog import (
    COLUMN_MASKS,
    HIDDEN_PROPERTIES,
    ID_PROPERTY,
    OWN_LOCATION,
    ROW_FILTER,
    STATIC_OVERWRITES,
    has_snapshots,
)
from reconciler.engines.spark.definitions import SparkDefinitions
from reconciler.engines.spark.session import SESSION_CATALOG
from reconciler.engines.warehouse.database import Warehouse
from reconciler.engines.warehouse.driver import KeyedRows, Step, StoredRelation
from reconciler.engines.warehouse.merges import replace_keys_step
from reconciler.model.builds import is_private
from reconciler.model.operations import WorkFailed
from reconciler.model.tables import ColumnSpec, TableName

KEYS = ("host", "port", "secure", "ssl_ca", "token", "user", "catalog", "format", "connect_timeout", "default_schema")

_ROWS_OF_ONE_TASK = 1_000_000
_QUOTED = re.compile(r"'(?:[^'\\]|\\.)*'|`(?:[^`]|``)*`", re.DOTALL)
_LOST_BY_REPLACING = {
    r"\bNOT NULL\b": "its NOT NULL constraints",
    r"\bCONSTRAINT\b": "its constraints",
    r"\bGENERATED\b": "its generated columns",
    r"\bMASK\b": COLUMN_MASKS,
    r"\bROW FILTER\b": ROW_FILTER,
}


def open_database(settings: Mapping[str, Any], root: Path) -> Warehouse:
    return Spark(read_settings(settings, KEYS, root), root)


class Spark(SparkDefinitions):
    dialect = "spark"
    capabilities = CAPABILITIES
    catalog = SESSION_CATALOG
    default_format = "parquet"
    unsafe_functions = re.compile(
        r"(try_)?(reflect|secret)|java_method|identifier|list_secrets|read_\w+|ai_\w+|http_request|remote_query"
        r"|table_changes|event_log|cloud_files_state|vector_search|python_worker_logs"
    )

    # Replacing all of a table

    def switch_steps(self, table: TableName, successor: TableName, relation: StoredRelation) -> list[Step]:
        live = self._relation(table)
        if not (has_snapshots(live.layout.format) and live.layout.format == relation.layout.format):
            return self._by_renames(table, successor, relation)
        is_copied = bool(self.displaced(table))
        if is_copied and live.layout.format == "iceberg":
            # Its replacement may overwrite what is committed while that runs, and leave no trace of it in the history.
            has_refs = bool(history.branches_and_tags(self, self._name_now(table)))
            _refuse_to_lose(table, [*self._lost_by_replacing(table, live), *["its branches and tags"] * has_refs])
            return self._by_renames(table, successor, relation)
        if is_copied or (live.columns, live.layout) != (relation.columns, relation.layout):
            return self._replace_table(table, successor, relation, live)
        differing = {name: "" for name, text in live.comments.items() if text} | relation.comments
        differing = {name: text for name, text in differing.items() if text != live.comments.get(name, "")}
        comments = _repeatable(self.comment_sql(table, "table", differing), table)
        return [*self.overwrite_steps(table, successor, relation), *comments]

    def overwrite_steps(self, table: TableName, source: TableName, relation: StoredRelation) -> list[Step]:
        if not has_snapshots(relation.layout.format):
            return self._by_renames(table, source, relation)
        if copied := self.displaced(table):
            return [self.guarded_merge_step(copied, source, relation)]
        return [Step(self._overwrite_sql(table, source, relation), table)]

    def _overwrite_sql(self, table: TableName, source: TableName, relation: StoredRelation) -> str:
        """Replace all the rows of a table with snapshots. Of plain files, replace the partitions that get rows.

        The session's INSERT OVERWRITE is dynamic. Without partitions it deletes first, so no such table may be live.
        """
        rows = self._select(source, relation)
        if has_snapshots(relation.layout.format):
            return f"INSERT INTO {self.table(table)} REPLACE WHERE TRUE {rows}"
        return f"INSERT OVERWRITE {self.table(table)} ({self.names(names_of(relation.columns))}) {rows}"

    def _select(self, source: TableName, relation: StoredRelation) -> str:
        names = names_of(relation.columns)
        return f"SELECT {self.names(names)} FROM {self.table(source)}{self.sort_sql(relation, names)}"

    def _replace_table(
        self, table: TableName, source: TableName, relation: StoredRelation, live: StoredRelation
    ) -> list[Step]:
        """A table that is created from a query takes no column definitions, so those follow."""
        _refuse_to_lose(table, self._lost_by_replacing(table, live))
        name, removed = self.table(table), sorted(live.layout.properties.keys() - relation.layout.properties.keys())
        marked = replace(relation.layout, properties={**relation.layout.properties, ID_PROPERTY: secrets.token_hex(8)})
        storage, statements = self.storage_sql(replace(relation, layout=marked)), list[str]()
        create = f"CREATE OR REPLACE TABLE {name} {storage} AS {self._select(source, relation)}"
        if removed and relation.layout.format == "iceberg":  # which keeps them
            statements.append(f"ALTER TABLE {name} UNSET TBLPROPERTIES IF EXISTS ({self.texts(removed)})")
        statements += [f"ALTER TABLE {name} {self.default_action(each)}" for each in relation.columns if each.default]
        statements += [self.one_comment_sql(table, "table", *pair) for pair in relation.comments.items() if pair[0]]
        following = _repeatable([*statements, *self.sort_order_sql(table, relation.layout)], table)
        return [Step(create, table, "catalog", displaced=self.displaced(table)), *following]

    def _name_now(self, table: TableName) -> TableName:
        future = self._future(table)
        assert future is not None
        return future.structure

    def _lost_by_replacing(self, table: TableName, live: StoredRelation) -> list[str]:
        [(definition,)] = self.execute(f"SHOW CREATE TABLE {self.table(self._name_now(table))}")
        bare = _QUOTED.sub("''", definition)
        lost = [words for pattern, words in _LOST_BY_REPLACING.items() if re.search(pattern, bare)]
        return [*lost, *live.extras, *["its constraints"] * ("'delta.constraints." in definition)]

    def replaced_version_sql(self, table: TableName) -> str:
        version = history.replaced_version(self, table)
        return version and f"{self.table(table)} VERSION AS OF {version}"

    def rows_hash_sql(self, columns: Sequence[ColumnSpec]) -> str:
        """A row is hashed as text, since xxhash64 refuses a map and skips a NULL."""
        row = f"xxhash64(CAST(struct({self.names(names_of(columns))}) AS string))"
        return f"CAST(coalesce(sum(CAST({row} AS decimal(20,0))), 0) AS string)"

    def _by_renames(self, table: TableName, source: TableName, relation: StoredRelation) -> list[Step]:
        """Set the table aside, and give its name to another. In between, readers find none."""
        self._refuse_to_copy(table, self._relation(table))
        old, steps = _passing_name(table, "old"), list[Step]()
        if not _are_neighbours(table, source):
            source, steps = self._copy_beside(table, source, relation)
            # The journal then looks at the catalog before the first rename, and not between the two.
            steps[-1] = replace(steps[-1], other=old)
        steps += [
            Step(self._rename_sql(table, old), old, "catalog", other=table),
            Step(self._rename_sql(source, table), source, "catalog"),
        ]
        grants = (self.grant_sql(table, "table", each) for each in sorted(self.grants(table)))
        return [*steps, *_repeatable(grants, table), self.drop_displaced_step(table, old)]

    def _refuse_to_copy(self, table: TableName, relation: StoredRelation) -> None:
        _refuse_to_lose(table, [each for each in relation.extras if each in (OWN_LOCATION, HIDDEN_PROPERTIES)])

    def _copy_beside(
        self, table: TableName, source: TableName, relation: StoredRelation
    ) -> tuple[TableName, list[Step]]:
        """Copy a source to a passing name in a table's schema, since a rename cannot leave a schema."""
        copy, steps = self._empty_beside(table, source, relation)
        return copy, [*steps, Step(self._overwrite_sql(copy, source, relation), copy)]

    def _empty_beside(
        self, table: TableName, template: TableName, relation: StoredRelation
    ) -> tuple[TableName, list[Step]]:
        copy = _passing_name(table, "next")
        create, *settings = self.create_like_sql(copy, template, relation)
        return copy, [Step(create, copy, "catalog"), *_repeatable(settings, copy)]

    def _rename_sql(self, table: TableName, to: TableName) -> str:
        return f"ALTER TABLE {self.table(table)} RENAME TO {self.table(to._replace(catalog=''))}"

    # Renaming and copying

    def rename_steps(self, table: TableName, to: TableName, relation: StoredRelation) -> list[Step]:
        """A catalog that can rename across schemas would leave the files in the folder of the old one.

        So the table is copied. A live one is renamed before its rows are read, which stops its writers.
        """
        if _are_neighbours(table, to):
            return [Step(self._rename_sql(table, to), table, "catalog", other=to)]
        self._refuse_to_copy(table, relation)
        relation = replace(relation, comments=self._comments_of(table)) if self._open else relation
        grants = (self.grant_sql(to, "table", each) for each in sorted(self.grants(table)))
        copy, steps = self._empty_beside(to, table, relation)
        source = table if is_private(table) else _passing_name(table, "old")
        return [
            *steps,
            *(self.rename_steps(table, source, relation) if source != table else ()),
            Step(self._overwrite_sql(copy, source, relation), copy),
            *self.rename_steps(copy, to, relation),
            *_repeatable(grants, to),
            Step(self.drop_sql(source, "table"), source, "catalog"),
        ]

    def copy_steps(self, table: TableName, to: TableName) -> list[Step]:
        copy, steps = self._copy_beside(to, table, self._relation(table))
        return [*steps, Step(self._rename_sql(copy, to), copy, "catalog", other=to)]

    # Changing some rows

    def can_merge(self, relation: StoredRelation) -> bool:
        return has_snapshots(relation.layout.format)

    def append_steps(self, table: TableName, source: TableName, relation: StoredRelation) -> list[Step]:
        """Plain files appear one by one, so a small load is written by one task, as one file for each partition."""
        if not (added := self.count_rows(source)):
            return []
        rows = self._select(source, relation)
        if added <= _ROWS_OF_ONE_TASK and not has_snapshots(relation.layout.format):
            rows = rows.replace("SELECT", "SELECT /*+ COALESCE(1) */", 1)
        insert = f"INSERT INTO {self.table(table)} ({self.names(names_of(relation.columns))}) {rows}"
        return [Step(insert, table, "count", added_rows=added)]

    def replace_keys_steps(self, table: TableName, new: KeyedRows, relation: StoredRelation) -> list[Step] | None:
        """Plain files are replaced by whole partitions only if those are the keys.

        Otherwise the overwrite would delete what someone else had just added to a partition, and leave no trace.
        """
        if has_snapshots(relation.layout.format):
            return [replace_keys_step(self, table, new, relation)]
        partition = names_of(self.folder_columns(relation))
        if set(map(self.fold, partition)) != set(map(self.fold, new.key)) or STATIC_OVERWRITES in relation.extras:
            return None
        texts = ", ".join(f"CAST({self.name(name)} AS string)" for name in partition)
        emptied = self.execute(
            f"SELECT {texts} FROM {self.table(new.keys)} EXCEPT SELECT {texts} FROM {self.table(new.rows)}"
        )
        overwrite = self._overwrite_sql(table, new.rows, relation)
        return _repeatable([overwrite, *self.drop_partitions_sql(table, partition, emptied)], table)


def _repeatable(statements: Iterable[str], table: TableName) -> list[Step]:
    return [Step(statement, table) for statement in statements]


def _passing_name(table: TableName, role: str) -> TableName:
    return table._replace(name=f"{OWN_PREFIX}{secrets.token_hex(6)}_{role}")


def _are_neighbours(one: TableName, other: TableName) -> bool:
    return (one.catalog.lower(), one.schema.lower()) == (other.catalog.lower(), other.schema.lower())


def _refuse_to_lose(table: TableName, lost: Sequence[str]) -> None:
    if lost:
        raise WorkFailed(
            "unsupported-change",
            f"This puts another table in the place of {table}, which would lose {', '.join(dict.fromkeys(lost))}. "
            "Make the change by hand, or publish to a table that lacks that.",
        )
