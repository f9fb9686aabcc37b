"""Trino's SQL for tables, views and values."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from msgspec.structs import replace

from reconciler.engines.base.database import (
    WHOLE_RELATION,
    Comments,
    RelationKind,
)
from reconciler.engines.base.table_schema import SchemaChange, TableSchema, names_of
from reconciler.engines.trino import catalog
from reconciler.engines.trino.session import TrinoSession
from reconciler.engines.trino.types import (
    from_text_sql,
    is_nested,
    is_promotion,
    refuse_rounding,
    stored_scalar_type,
)
from reconciler.engines.warehouse.driver import StoredRelation
from reconciler.model.builds import OWN_SCHEMA
from reconciler.model.tables import ColumnSpec, TableLayout, TableName

if TYPE_CHECKING:
    pass

_NOT_A_TEXT = re.compile(r"true|false|\d+(\.\d+)?(e-?\d+)?")


class TrinoDefinitions(TrinoSession):
    # Statements

    def column_sql(self, column: ColumnSpec) -> str:
        refuse_rounding(column.name, column.type)
        return super().column_sql(column)

    def _as_stored(self, columns: Sequence[ColumnSpec]) -> list[ColumnSpec]:
        stored = self.stored_types([column.type for column in columns])
        return [replace(column, type=type) for column, type in zip(columns, stored, strict=True)]

    def stored_types(self, types: Sequence[str]) -> Sequence[str]:
        known = {type: stored_scalar_type(type.lower()) for type in types}
        if unknown := [type for type, stored in known.items() if not stored]:
            known |= zip(unknown, super().stored_types(unknown), strict=True)
        return [known[type] or type for type in types]

    def create_table_sql(self, table: TableName, shape: TableSchema) -> list[str]:
        self._require_iceberg(table.catalog)
        columns = ", ".join(map(self.column_sql, self._as_stored(shape.columns)))
        return [f"CREATE TABLE {self.table(table)} ({columns}){self._with_sql(shape.layout)}"]

    def create_like_sql(self, table: TableName, template: TableName, relation: StoredRelation) -> list[str]:
        self._require_iceberg(template.catalog)
        return super().create_like_sql(table, template, relation)

    def _with_sql(self, layout: TableLayout) -> str:
        lists = {"partitioning": layout.partition_by, "sorted_by": layout.cluster_by}
        values = {name: f"ARRAY[{self.texts(keys)}]" for name, keys in lists.items() if keys}
        if layout.format:
            values["format"] = self.text(layout.format.upper())
        for name, value in layout.properties.items():
            text = value if isinstance(value, str) else str(value).lower()
            if name.lower().endswith("_columns"):
                values[name] = f"ARRAY[{self.texts(each.strip() for each in text.split(','))}]"
            else:
                values[name] = text if _NOT_A_TEXT.fullmatch(text) else self.text(text)
        return f" WITH ({', '.join(f'{self.name(name)} = {sql}' for name, sql in values.items())})" if values else ""

    @contextmanager
    def temporary_table(self, name: str, definition: str) -> Iterator[None]:
        """CREATE TABLE AS refuses the type of a bare NULL, and rounds a time that is too fine."""
        if not definition.endswith(" LIMIT 0"):
            with super().temporary_table(name, definition):
                yield
            return
        with self.transaction():
            shape = TableSchema(self.query_columns(definition.removeprefix("AS ")))
            table = self._temporary[name] = self.new_stand_in()
            self._execute_all(self.create_table_sql(table, shape))
            yield

    def create_view_sql(self, view: TableName, query: str, *, replacing: bool) -> str:
        old = self._relation_or_none(view) if replacing and view.schema != OWN_SCHEMA else None
        security = f" {catalog.RUNS_AS_READER}" if old and catalog.RUNS_AS_READER in old.extras else ""
        return f"CREATE {'OR REPLACE ' * replacing}VIEW {self.table(view)}{security} AS {query}\n"

    def alter_sql(self, table: TableName, change: SchemaChange, *, is_empty: bool) -> list[str] | None:
        start, renamed = f"ALTER TABLE {self.table(table)}", change.renamed
        wanted = {column.name: column.type for column in self._as_stored(change.after.columns)}
        retyped = {new.name: old.type for old, new in change.kept if old.type != wanted[new.name]}
        if set(renamed) & set(renamed.values()) or not all(
            is_promotion(old, wanted[name]) for name, old in retyped.items()
        ):
            return None
        if self._is_tied_to_partitions(table, change.dropped, [*renamed.values(), *names_of(change.added)]):
            return None
        return [
            *(f"{start} DROP COLUMN {self.name(name)}" for name in change.dropped),
            *(f"{start} RENAME COLUMN {self.name(old)} TO {self.name(new)}" for old, new in renamed.items()),
            *(f"{start} ALTER COLUMN {self.name(name)} SET DATA TYPE {wanted[name]}" for name in retyped),
            *(f"{start} ADD COLUMN {self.column_sql(replace(each, type=wanted[each.name]))}" for each in change.added),
        ]

    def comment_sql(self, table: TableName, kind: RelationKind, comments: Comments) -> list[str]:
        name = self.table(table)

        def subject(column: str) -> str:
            return f"{kind.upper()} {name}" if column == WHOLE_RELATION else f"COLUMN {name}.{self.name(column)}"

        return [f"COMMENT ON {subject(column)} IS {self.text(text or None)}" for column, text in comments.items()]

    # Expressions

    def literal_sql(self, text: str | None, type: str) -> str:
        return from_text_sql(self.text(text), type)

    def hash_sql(self, text: str) -> str:
        return f"lower(to_hex(md5(to_utf8({text}))))"

    def rows_hash_sql(self, columns: Sequence[ColumnSpec]) -> str:
        """`checksum` of a ROW would not notice two rows that trade values, nor a 0 in place of a NULL.

        So it gets a digest of each row's text. A nested value may have no text, and is tied to that digest by a map.
        """
        nested = [self.name(each.name) for each in columns if is_nested(each.type)]
        texts = [self.shown_text_sql(self.name(each.name), each.type) for each in columns if not is_nested(each.type)]
        fields = ", ".join([*texts, *(f"{name} IS NULL" for name in nested)])
        row = f"md5(to_utf8(json_format(CAST(ROW({fields}) AS json))))"
        if nested:
            row = f"MAP(ARRAY[{row}], ARRAY[ROW({', '.join(nested)})])"
        return f"coalesce(to_hex(checksum({row})), '')"

    def shown_text_sql(self, value: str, type: str) -> str:
        if type == "varbinary":
            return f"to_hex({value})"
        return f"json_format(CAST({value} AS json))" if is_nested(type) else super().shown_text_sql(value, type)

    def float_text_sql(self, value: str) -> str:
        return f"if({value} IS NOT NULL, format('%.11e', CAST({value} AS double) + 0e0))"  # adding drops a zero's sign
