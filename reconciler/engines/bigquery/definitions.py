"""BigQuery's SQL for tables, views and values."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from reconciler.engines.base.database import (
    WHOLE_RELATION,
    Comments,
    Grant,
    RelationKind,
)
from reconciler.engines.base.staging import CHANGED_VALUE
from reconciler.engines.base.table_schema import SchemaChange, TableSchema, names_of
from reconciler.engines.bigquery import casts, catalog
from reconciler.engines.bigquery.session import BigQuerySession
from reconciler.engines.warehouse.driver import Step, StoredRelation
from reconciler.model.operations import WorkFailed
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.sql.parsing import UnreadableSql
from reconciler.sql.rewriting import redirect_tables

if TYPE_CHECKING:
    pass

_LONGEST_COMMENT, _LONGEST_COLUMN_COMMENT = 16_384, 1024


class BigQueryDefinitions(BigQuerySession):
    # Statements

    def column_sql(self, column: ColumnSpec) -> str:
        default = "" if column.default is None else f" DEFAULT {column.default}"
        return f"{self.name(column.name)} {column.type}{default}{'' if column.nullable else ' NOT NULL'}"

    def create_table_sql(self, table: TableName, shape: TableSchema) -> list[str]:
        columns = ", ".join(map(self.column_sql, shape.columns))
        return [f"CREATE TABLE {self.table(table)} ({columns}){catalog.layout_sql(self, shape.layout)}"]

    def create_like_sql(self, table: TableName, template: TableName, relation: StoredRelation) -> list[str]:
        refuse_unless_standard(template, relation)
        return [f"CREATE TABLE {self.table(table)} LIKE {self.table(template)}"]

    def create_log_sql(self, table: TableName, columns: Sequence[ColumnSpec]) -> str:
        return f"{super().create_log_sql(table, columns)} CLUSTER BY {self.name('scope')}"

    def create_view_sql(self, view: TableName, query: str, *, replacing: bool) -> str:
        """The default dataset does not reach into a view, so each table is given its dataset."""

        def locate(table: TableName) -> TableName | None:
            return None if table.schema else table._replace(schema=self.default_schema)

        with suppress(UnreadableSql):  # BigQuery says what is wrong with it, if anything is
            query = redirect_tables(query, locate, self.dialect, "")
        return super().create_view_sql(view, query, replacing=replacing)

    def put_view(self, view: TableName, query: str) -> None:
        grants = self._grants_to_restore(view)
        super().put_view(view, query)
        self._plan([Step(self.grant_sql(view, "view", each), view) for each in grants])

    def alter_sql(self, table: TableName, change: SchemaChange, *, is_empty: bool) -> list[str] | None:
        """Each kind of action is one statement, since a table takes five changes in ten seconds."""
        freed = set(map(self.fold, [*change.dropped, *change.renamed]))
        if freed & set(map(self.fold, [*change.renamed.values(), *names_of(change.added)])):
            return None
        if any(not each.nullable or (each.default is not None and not is_empty) for each in change.added):
            return None
        if any(old.nullable and not new.nullable for old, new in change.kept):
            return None
        if not is_empty and not self._is_private(table) and self._is_held_in_place(table, change):
            return None
        kinds = [
            [f"DROP COLUMN {self.name(name)}" for name in change.dropped],
            [f"RENAME COLUMN {self.name(old)} TO {self.name(new)}" for old, new in change.renamed.items()],
            [f"ADD COLUMN {self.name(each.name)} {each.type}" for each in change.added],
        ]
        pairs = [*change.kept, *((replace(each, default=None), each) for each in change.added)]
        for old, new in pairs:
            kinds += ([f"ALTER COLUMN {self.name(new.name)} {action}"] for action in _column_actions(old, new))
        return [f"ALTER TABLE {self.table(table)} {', '.join(actions)}" for actions in kinds if actions]

    def _is_held_in_place(self, table: TableName, change: SchemaChange) -> bool:
        """Whether BigQuery would refuse to alter a table for a reason that an empty copy of it lacks."""
        if any(old.type != new.type for old, new in change.kept) and self._is_streamed_to(table):
            return True
        return bool(change.dropped or change.renamed) and self._has_row_policies(table)

    def as_comment(self, text: str, *, is_column: bool) -> str:
        return text[: _LONGEST_COLUMN_COMMENT if is_column else _LONGEST_COMMENT]

    def comment_sql(self, table: TableName, kind: RelationKind, comments: Comments) -> list[str]:
        options = {name: f"SET OPTIONS (description = {self.text(text or None)})" for name, text in comments.items()}
        whole = options.pop(WHOLE_RELATION, "")
        columns = ", ".join(f"ALTER COLUMN {self.name(name)} {option}" for name, option in options.items())
        return [f"ALTER {kind.upper()} {self.table(table)} {actions}" for actions in (whole, columns) if actions]

    def grant_sql(self, table: TableName, kind: RelationKind, grant: Grant) -> str:
        return f"GRANT {self._role_on(table, kind, grant)} TO {self.text(grant[1])}"

    def revoke_sql(self, table: TableName, kind: RelationKind, grant: Grant) -> str:
        return f"REVOKE {self._role_on(table, kind, grant)} FROM {self.text(grant[1])}"

    def _role_on(self, table: TableName, kind: RelationKind, grant: Grant) -> str:
        return f"{self.name(catalog.role_of(grant))} ON {kind.upper()} {self.table(table)}"

    # Expressions

    def cast_sql(self, value: str, type: str) -> str:
        return casts.cast_sql(value, type)

    def try_cast_sql(self, value: str, given: str, type: str) -> str:
        return casts.try_cast_sql(value, given, type)

    def assigned_sql(self, value: str, given: ColumnSpec, stored: ColumnSpec) -> str:
        return self._unless_changed(casts.assigned_sql(value, given.type, stored.type), stored)

    def _unless_changed(self, value: str, column: ColumnSpec) -> str:
        """Return a value that fails its statement where BigQuery would store another."""
        refusals = [
            f"WHEN {test} THEN ERROR({self.text(f'{CHANGED_VALUE} the column {column.name}: {change}')})"
            for change, test in casts.changes_in_storage(value, column.type).items()
        ]
        return f"CASE {' '.join(refusals)} ELSE {value} END" if refusals else value

    def literal_sql(self, text: str | None, type: str) -> str:
        if text is None:
            return self.cast_sql("NULL", type)
        if type == "BOOL":
            return "FALSE" if text == "0" else "TRUE"
        return casts.from_text_sql(self.text(text), type)

    def differs_sql(self, given: str, given_type: str, stored: str, stored_type: str) -> str:
        if casts.is_nested(stored_type) and casts.is_nested(given_type):
            if casts.without_sizes(given_type) == casts.without_sizes(stored_type):
                return ""  # `assigned_sql` refuses what would be rounded, and BigQuery what is too long
            return f"TO_JSON_STRING({given}) <> TO_JSON_STRING({self.cast_sql(stored, given_type)})"
        if not casts.can_cast(given_type, stored_type):
            return ""
        return super().differs_sql(given, given_type, stored, stored_type)

    def has_equality(self, type: str) -> bool:
        return not (casts.is_nested(type) or type in ("JSON", "GEOGRAPHY"))

    def key_match(self, rows: str, key: Sequence[str]) -> Callable[[str, str], str]:
        """Match NULL in the way that the reference gives for the join of a MERGE."""
        names = list(map(self.name, key))
        [nulls] = self.execute(f"SELECT {', '.join(f'countif({name} IS NULL)' for name in names)} FROM {rows}")

        def same(left: str, right: str, has_null: bool) -> str:
            return f"({left} = {right} OR ({left} IS NULL AND {right} IS NULL))" if has_null else f"{left} = {right}"

        return lambda left, right: " AND ".join(
            same(f"{left}.{name}", f"{right}.{name}", bool(count)) for name, count in zip(names, nulls, strict=True)
        )

    def hash_sql(self, text: str) -> str:
        return f"TO_HEX(MD5({text}))"

    def rows_hash_sql(self, columns: Sequence[ColumnSpec]) -> str:
        row = f"FARM_FINGERPRINT(TO_JSON_STRING(STRUCT({self.names(names_of(columns))})))"
        return f"CAST(IFNULL(SUM(CAST({row} AS BIGNUMERIC)), 0) AS STRING)"

    def separated_sql(self, separator: str, texts: Sequence[str]) -> str:
        return f"ARRAY_TO_STRING([{', '.join(texts)}], {self.text(separator)})"

    def exact_text_sql(self, value: str) -> str:
        return casts.text_sql(value)

    def shown_text_sql(self, value: str, type: str) -> str:
        has_cast = type and not type.startswith("BYTES") and casts.can_cast(type, "STRING")
        return f"CAST({value} AS STRING)" if has_cast else casts.text_sql(value)

    def decimal_text_sql(self, text: str) -> str:
        return text  # BigQuery writes no trailing zeros

    def float_text_sql(self, value: str) -> str:
        return f"FORMAT('%.11e', CAST({value} AS FLOAT64) + 0)"  # the sum turns -0 into 0


def _column_actions(old: ColumnSpec, new: ColumnSpec) -> Iterator[str]:
    if old.default is not None and new.default is None:
        yield "DROP DEFAULT"
    if new.nullable and not old.nullable:
        yield "DROP NOT NULL"
    if old.type != new.type:
        yield f"SET DATA TYPE {new.type}"
    if new.default not in (None, old.default):
        yield f"SET DEFAULT {new.default}"


def refuse_unless_standard(table: TableName, relation: StoredRelation) -> None:
    if sort := relation.layout.format:
        raise WorkFailed("unsupported-change", f"{table} is no standard table ({sort}), and only those can be written.")
