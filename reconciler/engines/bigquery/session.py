"""What BigQuery's engine asks of the server: its statements, its catalog and its grants."""

import re
from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

import sqlglot
from msgspec.structs import replace
from sqlglot import TokenType
from sqlglot.errors import SqlglotError

from reconciler.connections import ConnectionSettings
from reconciler.engines.base.database import (
    Grant,
    RelationKind,
    TransientError,
    database_error,
)
from reconciler.engines.base.table_schema import TableSchema, names_of
from reconciler.engines.bigquery import CAPABILITIES, casts, catalog
from reconciler.engines.bigquery.catalog import MASKING_EXTRAS
from reconciler.engines.bigquery.client import BigQueryClient, Resource
from reconciler.engines.warehouse.database import Warehouse, would_lose
from reconciler.engines.warehouse.driver import StoredRelation
from reconciler.model.operations import WorkFailed
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.sql.dialects.quoting import split_statements
from reconciler.sql.dialects.rules import rules_of
from reconciler.sql.names import table_name
from reconciler.sql.parsing import tokenize

if TYPE_CHECKING:
    import pyarrow as pa

_NOT_IN_PARQUET = ("JSON", "INTERVAL")
_BUILT_IN_PREFIXES = ("safe", "net", "hll_count", "kll_quantiles")


class BigQuerySession(Warehouse):
    dialect = "bigquery"
    capabilities = CAPABILITIES
    lists_at_once = False  # its reference does not promise that
    hiding_extras = MASKING_EXTRAS
    text_type = cast_text_type = "STRING"
    count_type, fraction_type = "INT64", "NUMERIC"
    widest_number_type, widest_time_type = "BIGNUMERIC", "TIMESTAMP"
    unsafe_functions = re.compile(r"external_\w+|appends|changes|vector_search|gap_fill|range_sessionize")

    def __init__(self, settings: ConnectionSettings, session_id: str = "") -> None:
        super().__init__(session_id)
        self._settings = settings
        self._client = BigQueryClient(settings, self.session_id, lambda: self.is_cancelled)
        self.catalog, self.scan_cap = self._client.project, self._client.cap
        self.default_schema = settings.values.get("default_schema") or "default_schema"
        self.identity_sql = f"SELECT {self.text(self.catalog)}"
        self._dataset: str | None = None  # the default one, once that exists
        try:
            self._find_default_dataset(self._client.datasets(is_first_request=True))
        except WorkFailed as failure:
            self.close()
            if failure.code != "database-error" or isinstance(failure, TransientError):
                raise
            fix = "Check the connection's `project` and `endpoint`, and the login's roles."
            raise WorkFailed("connection", f"Cannot open BigQuery: {failure.message} {fix}", "conditions") from None

    # The client

    def _find_default_dataset(self, datasets: Sequence[str]) -> None:
        self._dataset = self.default_schema if self.default_schema in datasets else None

    def _run(self, sql: str) -> Any:
        return self._client.run(sql, self._dataset, self.zone, self.tags())

    def _dry_run(self, sql: str) -> Resource:
        return self._client.dry_run(sql, self._dataset, self.zone, self.tags())

    def send(self, statement: str) -> list[tuple[Any, ...]]:
        job = self._run(statement)
        if job.statement_type in ("CREATE_SCHEMA", "DROP_SCHEMA"):
            self.schema_names()
        if job.statement_type != "SELECT":
            return []
        with self._client.reporting_errors():
            return [row.values() for row in self._client.result(job)]

    def query_columns(self, query: str) -> tuple[ColumnSpec, ...]:
        found = self._dry_run(query)
        if found["statementType"] != "SELECT":
            raise database_error("it is not a query")
        return tuple(ColumnSpec(each["name"], casts.without_sizes(catalog.type_of(each))) for each in found["fields"])

    def scanned_bytes(self, query: str, zone: str) -> int | None:
        self.refuse_several(query)
        with self.in_time_zone(zone):
            found = self._dry_run(query)["bytes"]
        return None if found is None else int(found)

    def read_batches(self, query: str, columns: Sequence[ColumnSpec]) -> "Generator[pa.RecordBatch, None, None]":
        from reconciler.engines.bigquery.arrow import read_batches  # which loads Arrow

        asked = self._with_null_arrays(query, columns)
        job = self.retrying(lambda: self._run(asked))
        with self._client.reporting_errors():
            yield from read_batches(self._client.result(job), columns)

    def _with_null_arrays(self, query: str, columns: Sequence[ColumnSpec]) -> str:
        """A query's result is stored too, so an array must be text before that, or a NULL one would come out empty.

        A query around a sorted one would lose the order, so there a NULL array is refused.
        """
        if not (arrays := [each for each in columns if "ARRAY<" in each.type]):
            return query
        source = f"(\n{query}\n) AS given"
        values = {each: f"given.{self.name(each.name)}" for each in columns}
        if not self._is_sorted(query):
            values |= {each: f"NULLIF(TO_JSON_STRING({values[each]}), 'null')" for each in arrays}
            return (
                f"SELECT {', '.join(f'{sql} AS {self.name(each.name)}' for each, sql in values.items())} FROM {source}"
            )
        for each in arrays:
            test = casts.changes_in_storage(values[each], each.type).get(casts.EMPTIED)
            if test and self.execute(f"SELECT 1 FROM {source} WHERE {test} LIMIT 1"):
                raise WorkFailed("value-changed", f"The column {each.name} cannot be read as it is: {casts.EMPTIED}")
        return query

    def _is_sorted(self, query: str) -> bool:
        with suppress(SqlglotError):
            tree = sqlglot.parse_one(query, self.dialect)
            return bool(tree.args.get("order") or tree.unnest().args.get("order"))
        return True

    def insert_batches(self, table: str, columns: Sequence[ColumnSpec], batches: "Iterable[pa.RecordBatch]") -> None:
        """A type that Parquet cannot bring is loaded as text beside the table, and converted from there."""
        target = table_name(table, self.dialect, self.default_schema)
        if not any(each.type in _NOT_IN_PARQUET for each in columns):
            self._load(target, columns, batches)
            return
        plain = [ColumnSpec(c.name, "STRING" if c.type in _NOT_IN_PARQUET else c.type) for c in columns]
        values = ", ".join(self.assigned_sql(self.name(c.name), p, c) for p, c in zip(plain, columns, strict=True))
        with self.transaction():
            self._execute_all(self.create_table_sql(spare := self.new_stand_in(), TableSchema(tuple(plain))))
            self._load(spare, plain, batches)
            self._insert(target, names_of(columns), f"SELECT {values} FROM {self.table(spare)}")

    def _load(self, table: TableName, columns: Sequence[ColumnSpec], batches: "Iterable[pa.RecordBatch]") -> None:
        from reconciler.engines.bigquery.arrow import parquet_files

        stored = {each["name"].lower(): each for each in self._client.table(table).get("schema", {}).get("fields", ())}
        if not stored:
            raise database_error(f"there is no table {table}")
        fields = [stored[each.name.lower()] for each in columns]
        shape = [replace(c, nullable=f.get("mode") != "REQUIRED") for c, f in zip(columns, fields, strict=True)]
        for file in parquet_files(batches, shape):
            self.retrying(lambda: self._client.load(file, table, fields, self.tags()))  # noqa: B023

    def check_syntax(self, statement: str) -> None:
        """A dry run also looks up names, which may be those of tables that are still to be made."""
        try:
            self._dry_run(statement)
        except WorkFailed as failure:
            is_about_sql = failure.code == "database-error" and not isinstance(failure, TransientError)
            if "Syntax error" in failure.message or not is_about_sql:
                raise

    def parse(self, script: str) -> None:
        if split_statements(script, self.dialect):
            self.check_syntax(script)

    def run_script(self, script: str) -> None:
        """It is one job, so that its variables, blocks, temporary tables and transactions work."""
        if split_statements(script, self.dialect):
            self._run(script)

    def stop_statements(self, session_id: str) -> None:
        self._client.stop_jobs(session_id)

    def another_session(self) -> Self:
        return type(self)(self._settings, self.session_id)

    def close(self) -> None:
        self._client.close()

    # The catalog

    def read_relations(self, tables: Sequence[TableName]) -> Mapping[TableName, StoredRelation]:
        found = zip(tables, self.in_parallel(self._client.table, tables), strict=True)
        return {table: catalog.stored_relation(resource) for table, resource in found if resource}

    def schema_names(self) -> list[str]:
        self._find_default_dataset(names := self._client.datasets())
        return names

    def relations_in(self, schema: str) -> list[TableName]:
        return list(self._client.tables(schema))

    def _users_relations(self) -> dict[TableName, str]:
        """Leave out the hidden datasets, among which are those that hold the results of queries."""
        listed = self.in_parallel(self._client.tables, [name for name in self.schema_names() if name[0] != "_"])
        return {table: type for each in listed for table, type in each.items()}

    def table_names(self) -> list[TableName]:
        return sorted(self._users_relations())

    def views(self) -> dict[TableName, str]:
        found = self.read_relations([table for table, type in self._users_relations().items() if type == "VIEW"])
        return {view: relation.query for view, relation in found.items()}

    def user_functions(self, names: Collection[str]) -> set[str]:
        return {name for name in names if "." in name}

    def qualified_functions(self, query: str) -> set[str]:
        """A user's function is always called with its dataset, and so are those of `ML` and `AI`."""
        tokens = tokenize(query, rules_of(self.dialect))
        found = set()
        for at, token in enumerate(tokens[:-2]):
            if token.token_type is TokenType.DOT and tokens[at + 2].token_type is TokenType.L_PAREN:
                prefix, has_project = tokens[at - 1].text.lower(), tokens[at - 2].token_type is TokenType.DOT
                if has_project or prefix not in _BUILT_IN_PREFIXES:
                    found.add(f"{prefix}.{tokens[at + 1].text.lower()}")
        return found

    def read_grants(self, table: TableName, kind: RelationKind) -> set[Grant]:
        return set() if self._is_private(table) else catalog.grants_of(self._client.bindings(table))

    def _is_private(self, table: TableName) -> bool:
        return table.schema == self.work_schema

    def _name_now(self, table: TableName) -> TableName:
        """Return the name that a table has until the commit, which may rename it."""
        future = self._future(table)
        return future.structure if future and not self._is_private(future.structure) else table

    def _is_streamed_to(self, table: TableName) -> bool:
        return "streamingBuffer" in self._client.table(self._name_now(table))

    def _has_row_policies(self, table: TableName) -> bool:
        return not self._is_private(table) and self._client.has_row_policies(self._name_now(table))

    def _refuse_to_lose(self, table: TableName, extras: Sequence[str]) -> None:
        if lost := [*extras, *["its row access policies"] * self._has_row_policies(table)]:
            raise would_lose(table, lost)

    def _grants_to_restore(self, table: TableName) -> list[Grant]:
        grants = [] if self._is_private(table) else sorted(self.grants(table))
        if any("_withcond_" in role for role, _ in grants):  # how version 1 of a policy shows a condition
            raise would_lose(table, ["the conditions in its IAM policy"])
        return grants

    def can_forbid_null(self, column: ColumnSpec) -> bool:
        return not column.type.upper().startswith("ARRAY")

    def stored_types(self, types: Sequence[str]) -> Sequence[str]:
        found = zip(types, super().stored_types(types), strict=True)
        return [casts.spelled(type) if "(" in type else bare for type, bare in found]

    def target_columns(self, table: TableName) -> tuple[ColumnSpec, ...]:
        """A query's columns have no sizes."""
        return tuple(ColumnSpec(each.name, each.type) for each in self.columns(table))

    def fold(self, name: str) -> str:
        return name.lower()
