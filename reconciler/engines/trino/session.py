"""What Trino's engine asks of the server: its statements, its catalog and its grants."""

import re
import secrets
import time
from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from reconciler.connections import ConnectionSettings
from reconciler.engines.base.database import (
    Grant,
    RelationKind,
    TransientError,
    database_error,
)
from reconciler.engines.base.table_schema import OWN_PREFIX
from reconciler.engines.trino import CAPABILITIES, catalog, grants
from reconciler.engines.trino.client import Answer, BadSyntax, TrinoClient, only_reads, source_of
from reconciler.engines.trino.types import (
    field_name,
    stored_type,
)
from reconciler.engines.warehouse.database import Warehouse
from reconciler.engines.warehouse.driver import Step, StoredRelation
from reconciler.engines.warehouse.privileges import spelled_out
from reconciler.model.builds import OWN_SCHEMA, is_private
from reconciler.model.operations import WorkFailed
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.sql.dialects.quoting import without_comments

if TYPE_CHECKING:
    import pyarrow as pa

_OLDEST_RELEASE = 431  # which brought CREATE OR REPLACE TABLE
_GRANTS_ON_VIEWS = 440  # the first release that finds an Iceberg view for a GRANT
_STOP_SECONDS = 120
_CONTROLS_TRANSACTION = re.compile(r"\s*(START\s+TRANSACTION|COMMIT|ROLLBACK)\b", re.IGNORECASE)
_FILLS_OWN_TABLE = re.compile(rf'(INSERT INTO|CREATE TABLE) "{OWN_SCHEMA}"\."(state"|{OWN_PREFIX}\d)')


class TrinoSession(Warehouse):
    dialect = "trino"
    capabilities = CAPABILITIES
    system_schemas = ("system",)
    text_type = cast_text_type = "varchar"
    widest_number_type, widest_time_type = "double", "timestamp(12) with time zone"
    fraction_type = "decimal(38,9)"
    unsafe_functions = re.compile(r"table|query|raw_query|procedure|ai_\w+")  # TABLE(...) passes SQL on to a source

    def __init__(
        self, settings: ConnectionSettings, root: Path, properties: Mapping[str, str], session_id: str = ""
    ) -> None:
        super().__init__(session_id)
        self._settings, self._root, self._session_properties = settings, root, properties
        self.catalog = settings.required("catalog").lower()
        self.default_schema = settings.values.get("default_schema", "default").lower()
        self.identity_sql = (
            f"SELECT min(node_id), {self.text(self.catalog)} FROM system.runtime.nodes WHERE coordinator"
        )
        self._client = TrinoClient(settings, root, self.default_schema, properties)
        self._connectors: dict[str, str] = {}
        self._release = ""
        self._granting_catalogs: set[str] = set()

    # The client

    def find_catalog(self) -> None:
        try:
            rows = self.execute("SELECT catalog_name, connector_name, version() FROM system.metadata.catalogs")
        except WorkFailed as failure:
            if failure.code != "database-error":
                raise
            raise WorkFailed("connection", f"Trino refuses this connection: {failure.message}", "conditions") from None
        self._connectors = {name: connector for name, connector, _ in rows}
        if self.catalog not in self._connectors:
            message = (
                f"Trino has no catalog {self.catalog} for this login. It has {', '.join(sorted(self._connectors))}."
            )
            raise WorkFailed("connection", self._settings.without_secrets(message), "conditions")
        self._release = rows[0][2]

    def _release_before(self, needed: int) -> int | None:
        """Return the server's release, if it is older than that."""
        release = re.match(r"\d+", self._release)
        return int(release[0]) if release and int(release[0]) < needed else None

    def _require_iceberg(self, name: str) -> None:
        """Refuse to write to a catalog that cannot replace a table in one step. Any catalog may be read."""
        name = name.lower() or self.catalog
        if (connector := self._connectors.get(name, "iceberg")) != "iceberg":
            problem = (
                f"the catalog {name} has the connector {connector}. Name an Iceberg catalog, and read {name} from there"
            )
        elif release := self._release_before(_OLDEST_RELEASE):
            problem = f"this is Trino {release}. Upgrade it to {_OLDEST_RELEASE} or later"
        else:
            return
        message = f"On Trino, only an Iceberg table that can be replaced in one step is written to, and {problem}."
        raise WorkFailed("unsupported-catalog", message, "conditions")

    def _running(self, statement: str, *, as_json: bool = False, **properties: str) -> AbstractContextManager[Answer]:
        return self._client.running(
            statement,
            self.zone,
            self.tags(),
            is_cancelled=lambda: self.is_cancelled,
            properties=properties,
            as_json=as_json,
        )

    def send(self, statement: str) -> list[tuple[Any, ...]]:
        properties = {}
        if not only_reads(statement):
            self._require_iceberg(self.catalog)
            _refuse_transaction_control(statement)
            if _FILLS_OWN_TABLE.match(statement):  # which saves it a second commit
                properties[f"{self.catalog}.collect_extended_statistics_on_write"] = "false"
        with self._running(statement, as_json=False, **properties) as answer:
            return list(map(tuple, answer.rows))

    def run_script(self, script: str) -> None:
        self._client.may_change_schema = True  # a script has a session of its own
        super().run_script(script)

    def _result_columns(self, query: str) -> list[dict[str, Any]]:
        def ask() -> list[dict[str, Any]]:
            with self._running(f"SELECT * FROM (\n{query}\n) LIMIT 0") as answer:
                return answer.columns

        return self.retrying(ask)

    def query_columns(self, query: str) -> tuple[ColumnSpec, ...]:
        columns = self._result_columns(query)
        return tuple(ColumnSpec(each["name"].lower(), stored_type(each["typeSignature"])) for each in columns)

    def read_batches(self, query: str, columns: Sequence[ColumnSpec]) -> "Generator[pa.RecordBatch, None, None]":
        from reconciler.engines.trino.arrow import batches_of  # which loads Arrow

        instants = [each.type.startswith("timestamp") and each.type.endswith("zone") for each in columns]
        if any(instants):  # a local time with the name of its zone is ambiguous when the clocks go back
            names = [f"c{place}" for place in range(len(columns))]
            values = (
                name + " AT TIME ZONE 'UTC'" * is_instant for name, is_instant in zip(names, instants, strict=True)
            )
            query = f"SELECT {', '.join(values)} FROM (\n{query}\n) AS asked ({', '.join(names)})"
        keep_order = {"skip_redundant_sort": "false"} if any(instants) else {}
        with self._running(query, as_json=True, **keep_order) as answer:
            yield from batches_of(answer, columns)

    def insert_batches(self, table: str, columns: Sequence[ColumnSpec], batches: "Iterable[pa.RecordBatch]") -> None:
        from reconciler.engines.trino.arrow import insert_statements

        for statement in insert_statements(self, table, columns, batches):
            self.execute(statement)

    def check_syntax(self, statement: str) -> None:
        """Any other error is ignored, since the statement may use what an earlier one creates."""
        _refuse_transaction_control(statement)
        try:
            self.execute(f"EXPLAIN (TYPE VALIDATE) {statement}")
        except WorkFailed as failure:
            if failure.code != "database-error" or isinstance(failure, BadSyntax):
                raise

    def stop_statements(self, session_id: str) -> None:
        where = f"source = {self.text(source_of(session_id))} AND state NOT IN ('FINISHED', 'FAILED')"
        deadline = time.monotonic() + _STOP_SECONDS
        with closing(self._session(secrets.token_hex(8))) as other:
            while running := other.execute(f"SELECT query_id FROM system.runtime.queries WHERE {where}"):
                refusal = ""
                for (id,) in running:
                    call = f"CALL system.runtime.kill_query({self.text(id)}, 'It was cancelled by reconcile.')"
                    try:
                        with other._running(call):
                            pass
                    except WorkFailed as failure:  # it may have ended meanwhile
                        refusal = f" {failure.message}"
                if time.monotonic() > deadline:
                    raise TransientError("locked", f"The query {running[0][0]} could not be stopped.{refusal}")
                time.sleep(1 if refusal else 0.1)

    def _session(self, session_id: str) -> Self:
        other = type(self)(self._settings, self._root, self._session_properties, session_id)
        other._connectors, other._release = self._connectors, self._release
        return other

    def another_session(self) -> Self:
        return self._session(self.session_id)

    def close(self) -> None:
        self._client.close()

    # The catalog

    def fold(self, name: str) -> str:
        return name.lower()

    def resolve(self, table: TableName) -> TableName:
        return super().resolve(TableName(*map(str.lower, table)))

    def read_relations(self, tables: Sequence[TableName]) -> Mapping[TableName, StoredRelation]:
        return catalog.read_relations(self, [each for each in tables if self._has_catalog(each)])

    def _has_catalog(self, table: TableName) -> bool:
        return (table.catalog.lower() or self.catalog) in self._connectors

    def user_functions(self, names: Collection[str]) -> set[str]:
        """None needs refusing: the body of a function cannot hold a query."""
        return set()

    def can_forbid_null(self, column: ColumnSpec) -> bool:
        """CREATE OR REPLACE TABLE AS cannot declare NOT NULL."""
        return False

    def can_merge(self, relation: StoredRelation) -> bool:
        """Version 1 of Iceberg's format cannot delete single rows."""
        return relation.layout.properties.get("format_version") != "1"

    def checksum_sql(self, table: TableName) -> str | None:
        if self._connectors.get(table.catalog or self.catalog) != "iceberg":
            return None
        relation = self._relation_or_none(table)
        if not (relation and relation.id):  # it is a view of either kind
            return None
        return f"SELECT max(snapshot_id) FROM {catalog.metadata_table(self, table, 'refs')} WHERE name = 'main'"

    def _name_until_commit(self, table: TableName) -> TableName | None:
        """Return the name that a table has before the planned renames, or None if a planned step creates it."""
        for step in reversed(self._open.steps if self._open else ()):
            if step.other == table:
                table = step.table
            elif step.table == table and step.statement.startswith("CREATE TABLE"):
                return None
        return table

    def _is_tied_to_partitions(self, table: TableName, removed: Collection[str], added: Collection[str]) -> bool:
        """Whether a partitioning, the present one or an earlier one, keeps these columns from going or coming."""
        is_stand_in = table.schema == self.work_schema and table.name.startswith(OWN_PREFIX)
        place = self._name_until_commit(table) if (removed or added) and not is_stand_in else None
        if not (place and (relation := self._stored_relations([place])[self.identity(place)])):
            return False
        columns = self._result_columns(f"SELECT * FROM {catalog.metadata_table(self, place, 'partitions')}")
        parts = next((each["typeSignature"]["arguments"] for each in columns if each["name"] == "partition"), ())
        fields = {field_name(each["value"]) for each in parts}
        return not (fields.isdisjoint(added) and catalog.partition_sources(fields, relation).isdisjoint(removed))

    def _lost_by_replacing(self, table: TableName, successor: TableName) -> list[str]:
        place = self._name_until_commit(table)
        foreign = self._foreign_properties(place, successor) if place else []
        return [*self._relation(table).extras, *(f"the Iceberg property {name}" for name in foreign)]

    def _foreign_properties(self, table: TableName, successor: TableName) -> list[str]:
        """List the Iceberg properties that another program gave a table, and that CREATE OR REPLACE would take away.

        Those of all the tables that the transaction has looked up are read with them.
        """
        known, pair = self._current.details, [self.identity(table), self.identity(successor)]
        if not known:
            others = (name for name, found in self._current.catalog.items() if found and found.id and not name.catalog)
            with suppress(WorkFailed):  # the login may not read one of the others
                known |= catalog.property_names(self, sorted({*pair, *others}))
        known |= catalog.property_names(self, [name for name in pair if name not in known])
        return sorted(known[pair[0]] - known[pair[1]])

    def target_columns(self, table: TableName) -> tuple[ColumnSpec, ...]:
        """A run needs its live table's entry in the catalog anyway, which takes two statements."""
        is_unread = self._open is None or (is_private(table) and self.identity(table) not in self._open.catalog)
        relation = None if is_unread else self._relation_or_none(table)
        if not relation or relation.kind == "view" or catalog.NOT_SHOWN in relation.extras:
            return super().target_columns(table)
        return tuple(ColumnSpec(each.name, each.type) for each in relation.columns)

    def check_writable(self, table: TableName) -> None:
        for name in (self.catalog, table.catalog):  # the first holds `_reconcile`
            self._require_iceberg(name)

    # Grants

    def check_grantable(self, table: TableName, kind: RelationKind) -> None:
        if (name := table.catalog or self.catalog) not in self._granting_catalogs:
            grants.require_grants(self, name)
            self._granting_catalogs.add(name)
        if kind == "view" and (release := self._release_before(_GRANTS_ON_VIEWS)):
            message = (
                f"Trino {release} cannot grant on a view, such as {table}. Upgrade it to {_GRANTS_ON_VIEWS} or later"
            )
            raise WorkFailed("unsupported-catalog", f"{message}, or publish a table.", "conditions")

    def read_grants(self, table: TableName, kind: RelationKind) -> set[Grant]:
        """Trino has no default privileges, so a private table has none to take away."""
        return set() if table.schema == self.work_schema else grants.read_grants(self, table)

    def change_grants(self, table: TableName, revoke: set[Grant], grant: set[Grant]) -> None:
        if grant:
            self.check_grantable(table, self.kind(table) or "table")
        super().change_grants(table, spelled_out(revoke, grants.PRIVILEGES), spelled_out(grant, grants.PRIVILEGES))

    def grant_sql(self, table: TableName, kind: RelationKind, grant: Grant) -> str:
        return f"GRANT {grant[0]} ON {self.table(table)} TO {grants.grantee_sql(self, grant[1])}"

    def revoke_sql(self, table: TableName, kind: RelationKind, grant: Grant) -> str:
        return f"REVOKE {grant[0]} ON {self.table(table)} FROM {grants.grantee_sql(self, grant[1])}"

    def _regrant_steps(self, table: TableName, to: TableName) -> list[Step]:
        """Give a new name the grants of a table. An access control may keep those by name, or with the table."""
        held = (each for each in sorted(self.grants(table)) if each[0] in grants.PRIVILEGES)
        return [Step(self.grant_sql(to, "table", each), to) for each in held]

    # The state log

    def prune_log(self, table: TableName, rows: Mapping[str, Sequence[str]], whole: Sequence[str]) -> None:
        """Each batch is a file and a snapshot, and a DELETE only adds to those."""
        super().prune_log(table, rows, whole)
        for procedure in ("optimize", "expire_snapshots"):
            self.execute(f"ALTER TABLE {self.table(table)} EXECUTE {procedure}")


def _refuse_transaction_control(statement: str) -> None:
    """The client would run what follows START TRANSACTION outside it, and fail only at the ROLLBACK."""
    if _CONTROLS_TRANSACTION.match(without_comments(statement[:10_000], "trino")):
        raise database_error("each statement commits by itself on Trino. Remove START TRANSACTION, COMMIT and ROLLBACK")
