"""How MySQL and MariaDB describe tables and queries, and their SQL for values and keys."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

from reconciler.engines.base import database as base
from reconciler.engines.base.introspection import view_query
from reconciler.engines.base.table_schema import TableSchema
from reconciler.engines.mysql import catalog as mysql_catalog
from reconciler.engines.mysql.transactions import MySQLTransactions
from reconciler.model.results import RowSample
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.sql.dialects.types import type_family

_FLOATS = ("float", "double")
_PROBE = "reconcile_probe"


class MySQLDefinitions(MySQLTransactions):
    def kind(self, table: TableName) -> base.RelationKind | None:
        return mysql_catalog.read_kind(self, self._dry_run.place_of(table))

    def has_state(self, table: TableName) -> bool:
        return self.kind(table) is not None

    def columns(self, table: TableName) -> tuple[ColumnSpec, ...]:
        return mysql_catalog.read_columns(self, self._dry_run.place_of(table), self.session.is_mariadb)

    def shape(self, table: TableName) -> TableSchema:
        return mysql_catalog.read_shape(self, self._dry_run.place_of(table), self.session.is_mariadb)

    def describe(self, query: str) -> tuple[ColumnSpec, ...]:
        return self._probe(f"AS SELECT * FROM (\n{self._dry_run.redirected(query)}\n) AS described LIMIT 0")

    def first_rows(self, query: str, limit: int) -> RowSample:
        """MariaDB drops the ORDER BY of a subquery, so the query is sent as it is."""
        with self._setting("sql_select_limit", str(limit), afterwards="DEFAULT"):
            return self.session.first_rows(self._dry_run.redirected(query), limit)

    def stored_query(self, view: TableName) -> str | None:
        return view_query(self, self._dry_run.place_of(view)) or None

    def references_to(self, table: TableName) -> list[base.ForeignKey]:
        return mysql_catalog.read_references(self, table)

    def delete_without_cascading(self, statement: str) -> None:
        # The catalog hides the foreign keys of tables on which the login has no privilege, and those cascade too.
        with self._setting("foreign_key_checks", "0", afterwards="1"):
            self.execute(statement)

    def stored_types(self, types: Sequence[str]) -> Sequence[str]:
        columns = ", ".join(f"c{number} {type}" for number, type in enumerate(types))
        return [column.type for column in self._probe(f"({columns})")]

    def _probe(self, definition: str) -> tuple[ColumnSpec, ...]:
        with self.temporary_table(_PROBE, definition):
            rows = self.execute(f"SHOW COLUMNS FROM {_PROBE}")
        return tuple(
            ColumnSpec(name, mysql_catalog.plain_type(type)) for name, type, *_ in rows if name != mysql_catalog.ROW_ID
        )

    @contextmanager
    def temporary_table(self, name: str, definition: str) -> Iterator[None]:
        self.execute(f"DROP TEMPORARY TABLE IF EXISTS {name}")  # a rollback leaves it
        with self.session.allowing_zero_dates():
            self.execute(f"CREATE TEMPORARY TABLE {name} {self._with_key(definition)}")
        yield
        self.execute(f"DROP TEMPORARY TABLE {name}")

    def _with_key(self, definition: str) -> str:
        """Add an invisible key to `(columns)` or `AS query`, if the server demands a key and the columns have none."""
        if not self.session.demands_primary_keys:
            return definition
        if not definition.startswith("("):
            return f"({mysql_catalog.ROW_ID_SQL}) {definition}"
        return definition if "PRIMARY KEY" in definition else f"({mysql_catalog.ROW_ID_SQL}, {definition[1:]}"

    def check_insert(self, table: TableName, columns: Sequence[str], query: str) -> None:
        super().check_insert(self._dry_run.place_of(table), columns, self._dry_run.redirected(query))

    def missing_privileges(self, used: base.TablesUsed) -> list[str]:
        return list(mysql_catalog.missing_grants(self, used, self.session.is_denied))

    def default_time_zone(self, instants: Sequence[datetime]) -> tuple[str, list[datetime]]:
        zone = "@@global.time_zone"
        clocks = "".join(f", CONVERT_TZ(TIMESTAMP '{instant}', '+00:00', {zone})" for instant in instants)
        [(name, *found)] = self.execute(f"SELECT IF({zone} = 'SYSTEM', @@system_time_zone, {zone}){clocks}")
        return name, found

    def fold(self, name: str) -> str:
        return name.lower()

    def identity(self, table: TableName) -> TableName:
        table = self.resolve(table)
        return TableName(*map(str.lower, table)) if self.session.ignores_case else table

    def structure_sql(self, shape: TableSchema) -> list[str]:
        needs_key = not shape.primary_key and self.session.demands_primary_keys
        return [*super().structure_sql(shape), *([mysql_catalog.ROW_ID_SQL] if needs_key else [])]

    def hash_sql(self, text: str) -> str:
        return super().hash_sql(text) if self.session.is_mariadb else f"left(sha2({text}, 256), 32)"  # 9.6 has no MD5

    def exact_text_sql(self, value: str) -> str:
        return f"CAST({value} AS BINARY)"

    def differs_sql(self, given: str, given_type: str, stored: str, stored_type: str) -> str:
        """MySQL casts to few types, and compares any two by itself: a float with another number, though, as floats."""
        if type_family(stored_type, self.dialect) == "text" or stored_type == "json":
            return ""
        is_float = (given_type.startswith(_FLOATS), stored_type.startswith(_FLOATS))
        if is_float == (False, True):
            return f"CAST({given} AS DECIMAL(65, 30)) <> CAST(CONCAT({stored}) AS DECIMAL(65, 30))"
        if stored_type.startswith(("date", "timestamp")):  # or text would be read as the column's type
            return f"CAST({given} AS DATETIME(6)) <> {stored}"
        return f"{given} <> {stored}"

    def as_key(self, column: ColumnSpec, is_primary: bool) -> ColumnSpec:
        return mysql_catalog.as_key(column, is_primary, self.session.is_mariadb)

    def key_terms(self, value: str) -> list[str]:
        # Most collations ignore case, accents and trailing spaces. The plain value stays, so that an index is used.
        return [value, f"CAST({value} AS BINARY)"]

    def same_or_null_sql(self, left: str, right: str) -> str:
        return f"{left} <=> {right}"

    def delete_sql(self, target: str, source: str, key: Sequence[str], match: str) -> str:
        exact = ", ".join(f"CAST({self.name(name)} AS BINARY) AS reconcile_bytes_{n}" for n, name in enumerate(key))
        keys = f"SELECT DISTINCT {self.names(key)}, {exact} FROM {source}"
        return f"DELETE {target} FROM {target} JOIN ({keys}) {source} ON {match}"

    def update_sql(self, target: str, source: str, columns: Sequence[str], match: str) -> str:
        assignments = ", ".join(f"{target}.{name} = {source}.{name}" for name in map(self.name, columns))
        return f"UPDATE {target} JOIN {source} ON {match} SET {assignments}"
