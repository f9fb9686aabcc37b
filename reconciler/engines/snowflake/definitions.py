"""Snowflake's SQL for tables, views and values."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from reconciler.engines.base.database import (
    WHOLE_RELATION,
    Comments,
    RelationKind,
)
from reconciler.engines.base.table_schema import TableSchema, names_of
from reconciler.engines.snowflake import catalog, statements, types
from reconciler.engines.snowflake.session import SnowflakeSession
from reconciler.engines.warehouse.driver import Step, StoredRelation
from reconciler.model.builds import is_private
from reconciler.model.operations import WorkFailed
from reconciler.model.tables import ColumnSpec, TableLayout, TableName
from reconciler.sql.parsing import UnreadableSql
from reconciler.sql.rewriting import rename_schemas

if TYPE_CHECKING:
    pass

_STAR = re.compile(r"(\b(SELECT|DISTINCT|ALL|TOP\s+\d+)|[,.])\s*\*", re.IGNORECASE)


class SnowflakeDefinitions(SnowflakeSession):
    # Views

    def put_note(self, name: TableName, text: str, *, replacing: bool) -> None:
        self.execute(f"CREATE {'OR REPLACE ' * replacing}VIEW {self.table(name)} AS SELECT {self.text(text)} AS note")

    def _qualified(self, query: str) -> str:
        """Within a view, a name with no schema would mean a table in the view's own schema."""
        with suppress(UnreadableSql):
            return rename_schemas(query, {self.default_schema: self.default_schema}, self.dialect, self.default_schema)
        return query

    def create_view_sql(self, view: TableName, query: str, *, replacing: bool) -> str:
        """COPY GRANTS would keep a new view from getting its schema's future grants."""
        old = self._relation_or_none(view) if replacing else None
        extras = old.extras if old else ()
        if lost := [each for each in extras if each in (catalog.POLICIES, catalog.UNSEEN)]:
            message = f"This change replaces the view {view}, which would lose {', '.join(lost)}."
            raise WorkFailed("unsupported-change", f"{message} Set policies on the tables that it reads instead.")
        if _STAR.search(catalog.code_of(query)):  # a view stops working once its query gives another number of columns
            columns = self.describe(query) if replacing else self.query_columns(query)
            query = f"SELECT {self.names(names_of(columns))} FROM (\n{query}\n)"
        start = f"CREATE {'OR REPLACE ' * replacing}{'SECURE ' * (catalog.SECURITY in extras)}VIEW {self.table(view)}"
        copied = " COPY GRANTS" * bool(old) + " COPY TAGS" * (catalog.TAGS in extras)
        return f"{start}{copied} AS {self._qualified(query)}\n"

    # Tables

    def column_sql(self, column: ColumnSpec) -> str:
        """A default must have its column's type."""
        if column.default and statements.TEXT_LITERAL.fullmatch(column.default) and not types.is_text(column.type):
            column = replace(column, default=self.cast_sql(column.default, column.type))
        default = "" if column.default is None else f" DEFAULT {column.default}"
        return f"{self.name(column.name)} {column.type}{default}{'' if column.nullable else ' NOT NULL'}"

    def create_table_sql(self, table: TableName, shape: TableSchema) -> list[str]:
        layout, columns = shape.layout, ", ".join(map(self.column_sql, shape.columns))
        create = f"CREATE {statements.table_words(layout)} {self.table(table)} ({columns})"
        more = statements.cluster_sql(layout), statements.properties_sql(self, layout.properties)
        return [" ".join(filter(None, [create, *more]))]

    def create_like_sql(self, table: TableName, template: TableName, relation: StoredRelation) -> list[str]:
        """It gets no policy, through which its rows would be read back masked. A stand-in needs no Fail-safe."""
        if unfit := [each for each in relation.extras if each in (catalog.IDENTITY, catalog.STRUCTURED)]:
            fix = "Use a default from a sequence for an identity, and VARIANT, OBJECT or ARRAY for nested values."
            raise WorkFailed("unsupported-change", f"{template} cannot be written because of {unfit[0]}. {fix}")
        layout = relation.layout
        if not is_private(table):
            layout = TableLayout(cluster_by=layout.cluster_by, format=catalog.TRANSIENT)
        return self.create_table_sql(table, TableSchema(relation.columns, layout=layout))

    def _fill_clone(self, table: TableName, staged: TableName) -> None:
        relation = self._relation(table)
        if relation.extras:
            super()._fill_clone(table, staged)
        else:
            self._plan([Step(self._clone_sql(table, staged, relation, "OR REPLACE "), staged)])

    def _clone_sql(self, source: TableName, table: TableName, relation: StoredRelation, how: str = "") -> str:
        return f"CREATE {how}{statements.table_words(relation.layout)} {self.table(table)} CLONE {self.table(source)}"

    def create_as_sql(self, table: TableName, query: str) -> str:
        return f"CREATE TRANSIENT TABLE {self.table(table)} AS {query}\n"

    def create_private_schema_sql(self, table: TableName) -> str:
        return f"CREATE TRANSIENT SCHEMA IF NOT EXISTS {self.schema_sql(table)}"

    def comment_sql(self, table: TableName, kind: RelationKind, comments: Comments) -> list[str]:
        subject, own = f"{kind.upper()} {self.table(table)}", comments.get(WHOLE_RELATION)
        columns = [
            f"COLUMN {self.name(name)} COMMENT {self.text(text)}"
            for name, text in comments.items()
            if name != WHOLE_RELATION
        ]
        found = [f"COMMENT ON {subject} IS {self.text(own)}"] if own is not None else []
        return found + [f"ALTER {subject} ALTER {', '.join(columns)}"] * bool(columns)

    def _insert(self, table: TableName, columns: Sequence[str], rows: str) -> None:
        """VALUES cannot hold a semi-structured value, so a data file's JSON is parsed outside it."""
        if rows.startswith("VALUES"):
            found = {column.name: column.type for column in self.columns(table)}
            values = (types.parsed_sql(f"column{place}", found[name]) for place, name in enumerate(columns, 1))
            rows = f"SELECT {', '.join(values)} FROM ({rows})"
        super()._insert(table, columns, rows)

    # Expressions

    def literal_sql(self, text: str | None, type: str) -> str:
        return super().literal_sql(text, "VARCHAR" if type in types.SEMI_STRUCTURED else type)

    def assigned_sql(self, value: str, given: ColumnSpec, stored: ColumnSpec) -> str:
        if given.type.startswith("TIME") and types.is_text(stored.type):
            value = types.text_sql(value, given.type)
        return super().assigned_sql(value, given, stored)

    def try_cast_sql(self, value: str, given: str, type: str) -> str:
        return types.try_cast_sql(value, given, type)

    def exact_text_sql(self, value: str) -> str:
        return types.any_text_sql(value)

    def rows_hash_sql(self, columns: Sequence[ColumnSpec]) -> str:
        """HASH_AGG takes every type but the spatial ones."""
        values = (f"ST_ASEWKB({self.name(c.name)})" if c.type.startswith("GEO") else self.name(c.name) for c in columns)
        return f"CAST(HASH_AGG({', '.join(values)}) AS VARCHAR)"

    def shown_text_sql(self, value: str, type: str) -> str:
        return types.text_sql(value, type)

    def decimal_text_sql(self, text: str) -> str:
        return f"IFF(CONTAINS({text}, '.'), RTRIM(RTRIM({text}, '0'), '.'), {text})"

    def float_text_sql(self, value: str) -> str:
        return types.digits_sql(value, 12)
