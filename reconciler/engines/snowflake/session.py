"""What Snowflake's engine asks of the server: its statements, its catalog and its grants."""

import json
import re
import secrets
import time
from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from snowflake.connector.constants import FIELD_ID_TO_NAME

from reconciler.connections import ConnectionSettings
from reconciler.engines.base.database import (
    Grant,
    RelationKind,
    TransientError,
    database_error,
)
from reconciler.engines.snowflake import CAPABILITIES, catalog, types
from reconciler.engines.snowflake.client import SYNTAX_ERROR, SnowflakeClient, StatementRefused
from reconciler.engines.warehouse.database import Warehouse
from reconciler.engines.warehouse.driver import StoredRelation
from reconciler.engines.warehouse.privileges import spelled_out, with_all
from reconciler.model.builds import OWN_SCHEMA
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.sql.dialects.quoting import split_statements
from reconciler.sql.dialects.types import normal_type

if TYPE_CHECKING:
    import pyarrow as pa

_GIVES_ROWS = re.compile(r"[\s(]*(SELECT|WITH|SHOW|COPY)\b", re.IGNORECASE)
_NEW_SCHEMA = re.compile(r'CREATE (TRANSIENT )?SCHEMA IF NOT EXISTS (".*")')  # as this module writes it
_STOP_SECONDS = 120


class SnowflakeSession(Warehouse):
    dialect = "snowflake"
    capabilities = CAPABILITIES
    hiding_extras = frozenset({catalog.POLICIES, catalog.TAGS, catalog.UNSEEN})  # a tag may bring a masking policy
    system_schemas = ("INFORMATION_SCHEMA",)
    text_type = cast_text_type = "VARCHAR"
    identity_sql = "SELECT CURRENT_REGION(), CURRENT_ACCOUNT(), CURRENT_DATABASE()"
    unsafe_functions = re.compile(
        r"system\$\w+|identifier|to_query|result_scan|get_ddl|getnextval|getvariable|ai_\w+|\w+_history(_by_\w+)?"
        r"|\w+_references(_\w+)?|validate\w*|infer_schema|directory|to_file|get_(presigned_url|query_operator_stats)"
        r"|build_\w+_url|extract_semantic_categories"
    )

    def __init__(self, settings: ConnectionSettings, session_id: str = "") -> None:
        super().__init__(session_id)
        self._settings, self._client = settings, SnowflakeClient(settings)
        self.catalog, self.default_schema = self._client.database, self._client.default_schema
        self._catalog = catalog.Catalog(self, self._records)
        self._is_in_script = False

    # The client

    def send(self, statement: str) -> list[tuple[Any, ...]]:
        with self._client.result(statement, self.zone, self.tags()) as cursor:
            rows = cursor.fetchall() if _GIVES_ROWS.match(catalog.code_of(statement[:10_000])) else []
        if not self._is_in_script and (created := _NEW_SCHEMA.fullmatch(statement)):
            self._after_new_schema(created[2], is_private=bool(created[1]) or created[2].startswith(f'"{OWN_SCHEMA}'))
        return list(rows)

    def _after_new_schema(self, schema: str, *, is_private: bool) -> None:
        """A new schema becomes the session's current one, and gets what its database's future grants give."""
        try:
            self.send(f"USE SCHEMA {self.name(self.catalog)}.{self.name(self.default_schema)}")
        except StatementRefused:
            self.send(f"USE DATABASE {self.name(self.catalog)}")
        for role in sorted({role for _, role in self._catalog.grants(f"SCHEMA {schema}")}) if is_private else ():
            self.send(f"REVOKE ALL ON SCHEMA {schema} FROM ROLE {self.name(role)}")

    def _records(self, statement: str) -> list[catalog.Record]:
        with self._client.result(statement, self.zone, self.tags()) as cursor:
            names = [column.name for column in cursor.description]
            return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]

    def refuse_several(self, statement: str) -> None:
        """`->>` chains statements of any sort, with no semicolon."""
        super().refuse_several(statement)
        if "->>" in statement and not self._is_in_script and "->>" in catalog.code_of(statement):
            raise database_error("it chains several statements with ->>, where only one is allowed")

    def run_script(self, script: str) -> None:
        """A transaction that the script leaves open would be rolled back, with no error, when its session ends."""
        self._is_in_script = True
        try:
            for statement in [*split_statements(script, self.dialect), "COMMIT"]:
                self.execute(statement)
        finally:
            self._is_in_script = False

    def query_columns(self, query: str) -> tuple[ColumnSpec, ...]:
        with self._client.result(f"SELECT * FROM (\n{query}\n)", self.zone, self.tags(), describing=True) as cursor:
            described = cursor.description
        found = (
            {"type": FIELD_ID_TO_NAME[each.type_code], "length": each.internal_size, **each._asdict()}
            for each in described
        )
        return tuple(ColumnSpec(each["name"], types.type_of(each, is_computed=True)) for each in found)

    def stored_types(self, types: Sequence[str]) -> Sequence[str]:
        return [normal_type(type, self.dialect) for type in types]

    def read_batches(self, query: str, columns: Sequence[ColumnSpec]) -> "Generator[pa.RecordBatch, None, None]":
        from reconciler.engines.snowflake.arrow import read_batches  # which loads Arrow

        with self._client.result(query, self.zone, self.tags()) as cursor:
            yield from read_batches(cursor, columns)

    def insert_batches(self, table: str, columns: Sequence[ColumnSpec], batches: "Iterable[pa.RecordBatch]") -> None:
        from reconciler.engines.snowflake.arrow import insert_batches

        self._ensure_schema(stage := TableName(self.work_schema, f"LOAD_{secrets.token_hex(8).upper()}"))
        insert_batches(self, self.table(stage), table, columns, batches)

    def check_syntax(self, statement: str) -> None:
        """Any other error may be about what an earlier statement of the script creates."""
        try:
            with self._client.result(statement, self.zone, self.tags(), describing=True):
                pass
        except StatementRefused as refusal:
            if refusal.number == SYNTAX_ERROR:
                raise

    def stop_statements(self, session_id: str) -> None:
        """The query history shows a user's own statements, and those in a warehouse that the role may operate."""
        tags = self.tags() | {"session": "stopping"}
        running = (
            f"SELECT query_id FROM TABLE({self.name(self.catalog)}.INFORMATION_SCHEMA.QUERY_HISTORY("
            "RESULT_LIMIT => 10000)) "
            "WHERE UPPER(execution_status) IN ('RESUMING_WAREHOUSE', 'QUEUED', 'BLOCKED', 'RUNNING') "
            f"AND CONTAINS(query_tag, {self.text(json.dumps({'session': session_id})[1:-1])})"
        )
        deadline = time.monotonic() + _STOP_SECONDS
        while time.monotonic() < deadline:
            with self._client.result(running, "UTC", tags) as cursor:
                if not (found := cursor.fetchall()):
                    return
            calls = ", ".join(f"SYSTEM$CANCEL_QUERY({self.text(id)})" for (id,) in found)
            with (
                suppress(StatementRefused),
                self._client.result(f"SELECT {calls}", "UTC", tags),
            ):  # one may have just ended
                pass
            time.sleep(0.5)
        raise TransientError("locked", f"The statement {found[0][0]} of an earlier session does not stop. Cancel it.")

    def another_session(self) -> Self:
        return type(self)(self._settings, self.session_id)

    def close(self) -> None:
        self._client.close()

    def text(self, text: str | None) -> str:
        """Snowflake drops the backslash of an escape that it does not know, such as that of a vertical tab."""
        if text is None:
            return "NULL"
        return "'" + text.replace("\\", "\\\\").replace("'", "\\'").replace("\0", "\\x00") + "'"

    # The catalog

    def read_relations(self, tables: Sequence[TableName]) -> Mapping[TableName, StoredRelation]:
        return self._catalog.relations(tables)

    def schema_names(self) -> list[str]:
        return list(self._catalog.schemas())

    def relations_in(self, schema: str) -> list[TableName]:
        found = self.in_parallel(lambda sort: self._catalog.listing(sort, TableName(schema, "")), ["TABLES", "VIEWS"])
        return [TableName(schema, name) for name in dict.fromkeys(name for names in found for name in names)]

    def _users_schemas(self) -> list[str]:
        return [name for name in self.schema_names() if name not in (OWN_SCHEMA, *self.system_schemas)]

    def table_names(self) -> list[TableName]:
        return sorted(table for some in self.in_parallel(self.relations_in, self._users_schemas()) for table in some)

    def views(self) -> dict[TableName, str]:
        found = self.in_parallel(
            lambda schema: self._catalog.listing("VIEWS", TableName(schema, "")), self._users_schemas()
        )
        rows = (row for some in found for row in some.values() if row["text"])
        return {TableName(row["schema_name"], row["name"]): catalog.view_parts(row["text"])[1] for row in rows}

    def user_functions(self, names: Collection[str]) -> set[str]:
        return {row["name"].lower() for row in self._records("SHOW USER FUNCTIONS IN ACCOUNT")} & set(names)

    def qualified_functions(self, query: str) -> set[str]:
        """These include Cortex's, and a model's methods."""
        return {
            name.lower() or "a quoted function" for name in re.findall(r"[.!]\s*([\w$]*)\s*\(", catalog.code_of(query))
        }

    # Grants

    def read_grants(self, table: TableName, kind: RelationKind) -> set[Grant]:
        """Snowflake keeps ALL as each of the privileges."""
        found = self._catalog.grants(f"{kind.upper()} {self.table(table)}")
        return with_all({grant for grant in found if grant[0] in catalog.PRIVILEGES}, catalog.PRIVILEGES)

    def change_grants(self, table: TableName, revoke: set[Grant], grant: set[Grant]) -> None:
        super().change_grants(table, spelled_out(revoke, catalog.PRIVILEGES), spelled_out(grant, catalog.PRIVILEGES))

    def grant_sql(self, table: TableName, kind: RelationKind, grant: Grant) -> str:
        return f"GRANT {grant[0]} ON {kind.upper()} {self.table(table)} TO ROLE {self.name(grant[1])}"

    def revoke_sql(self, table: TableName, kind: RelationKind, grant: Grant) -> str:
        return f"REVOKE {grant[0]} ON {kind.upper()} {self.table(table)} FROM ROLE {self.name(grant[1])}"
