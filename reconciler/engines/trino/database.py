"""The Database of Trino: the steps that change a table."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from reconciler.connections import read_settings
from reconciler.engines.base.database import (
    WHOLE_RELATION,
    unique_name,
)
from reconciler.engines.base.table_schema import names_of
from reconciler.engines.trino.client import KEYS
from reconciler.engines.trino.definitions import TrinoDefinitions
from reconciler.engines.warehouse.database import Warehouse
from reconciler.engines.warehouse.driver import KeyedRows, Step, StoredRelation
from reconciler.engines.warehouse.merges import replace_all_step, replace_matching_step, seeks_null_sql
from reconciler.model.builds import OWN_SCHEMA, is_private
from reconciler.model.operations import WorkFailed
from reconciler.model.tables import TableName

if TYPE_CHECKING:
    pass


def open_database(settings: Mapping[str, Any], root: Path) -> Warehouse:
    given = settings.get("session_properties") or {}
    properties = {name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in given.items()}
    database = Trino(read_settings(settings, KEYS, root), root, properties)
    try:
        database.find_catalog()
    except WorkFailed:
        database.close()
        raise
    return database


class Trino(TrinoDefinitions):
    def switch_steps(self, table: TableName, successor: TableName, relation: StoredRelation) -> list[Step]:
        """CREATE OR REPLACE may erase a write that commits while it runs, so it never replaces a copied table."""
        old, is_copied = self._relation(table), bool(self.displaced(table))
        if (old.columns, old.layout) == (relation.columns, relation.layout) and (self.can_merge(old) or not is_copied):
            return self.overwrite_steps(table, successor, relation)
        if losses := self._lost_by_replacing(table, successor):
            raise WorkFailed(
                "unsupported-change",
                f"This change writes {table} anew, which would lose {', '.join(losses)}. If that is meant, run "
                f"`CREATE OR REPLACE TABLE {table} AS SELECT * FROM {table}`, with its partitioning, and apply again.",
            )
        was, now = ({(each.name, each.type) for each in side.columns} for side in (old, relation))
        added = set(names_of(relation.columns)) - set(names_of(old.columns))
        if not (is_copied or self._is_tied_to_partitions(table, [name for name, _ in was - now], added)):
            create, *comments = self._create_steps(table, successor, relation, replacing=True)
            return [replace(create, check="catalog"), *comments]
        why = "is copied" if is_copied else "loses a partitioning column"
        self.tell(f"warning: {table} {why}, so it starts a new history and is gone for a moment.")
        fresh, aside = (table._replace(name=unique_name()) for _ in range(2))
        return [
            *self._create_steps(fresh, successor, relation, replacing=False),
            *super().rename_steps(table, aside, old),
            *super().rename_steps(fresh, table, relation),
            *self._regrant_steps(table, table),
            self.drop_displaced_step(table, aside),
        ]

    def _create_steps(
        self, table: TableName, source: TableName, relation: StoredRelation, *, replacing: bool
    ) -> list[Step]:
        """The statement has no place for the columns' comments, so they follow it."""
        self._require_iceberg(table.catalog)
        comments = {name: text for name, text in relation.comments.items() if text}
        comment = f" COMMENT {self.text(text)}" if (text := comments.pop(WHOLE_RELATION, "")) else ""
        create = (
            f"CREATE {'OR REPLACE ' * replacing}TABLE {self.table(table)}{comment}{self._with_sql(relation.layout)} "
            f"AS SELECT {self.names(relation.stored_names)} FROM {self.table(source)}"
        )
        following = (Step(sql, table) for sql in self.comment_sql(table, "table", comments))
        return [Step(create, table, "repeatable" if replacing else "catalog"), *following]

    def overwrite_steps(self, table: TableName, source: TableName, relation: StoredRelation) -> list[Step]:
        """A MERGE leaves delete files for readers to apply, so it is only for a table that has something to lose."""
        if (copied := self.displaced(table)) and not self.can_merge(relation):
            return self.switch_steps(table, source, relation)
        if copied:
            merge = self.guarded_merge_step(copied, source, relation)
        elif self._lost_by_replacing(table, source):
            merge = replace_all_step(self, table, source, relation)
        else:
            return self._create_steps(table, source, relation, replacing=True)
        was, now = self._comments_of(table), relation.comments
        changed = {name: now.get(name, "") for name in (*was, *now) if was.get(name, "") != now.get(name, "")}
        return [merge, *(Step(sql, table) for sql in self.comment_sql(table, "table", changed))]

    def replace_keys_steps(self, table: TableName, new: KeyedRows, relation: StoredRelation) -> list[Step] | None:
        if not self.can_merge(relation):
            return None
        values = ", ".join(self.name(name) if name in new.key else "NULL" for name in relation.stored_names)
        keys = f"SELECT {values}, {self.name(new.key[0])} IS NULL FROM {self.table(new.keys)}"
        match = f"{seeks_null_sql(self, new.key[0])} AND {new.match('stored', 'given')}"
        return [replace_matching_step(self, table, new.rows, relation, keys, match)]

    def rename_steps(self, table: TableName, to: TableName, relation: StoredRelation) -> list[Step]:
        """A renamed table leaves its files where they are, so a staged one is copied to its own schema's location."""
        if not is_private(table) or to.schema == OWN_SCHEMA or relation.extras:
            return [*super().rename_steps(table, to, relation), *self._regrant_steps(table, to)]
        copy = self._create_steps(to, table, relation, replacing=False)
        return [*copy, Step(self.drop_sql(table, "table"), table, "catalog")]
