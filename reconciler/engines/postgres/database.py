"""The Database of PostgreSQL.

Nothing here outlives a transaction, be it a setting, a lock or a temporary table. Behind a pooler such as PgBouncer,
each transaction may run on another server connection, which other clients use before and after it.
"""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from reconciler.connections import ConnectionSettings, bad_url, read_settings, unreachable
from reconciler.engines.base import database as base
from reconciler.engines.base.locks import telling_if_slow
from reconciler.engines.base.protocol import Engine
from reconciler.engines.base.sql_engine import SqlEngine
from reconciler.engines.base.table_schema import SchemaChange, TableSchema
from reconciler.engines.postgres import CAPABILITIES, catalog, scripts, swap
from reconciler.engines.postgres import alter as postgres_alter
from reconciler.model.builds import OWN_SCHEMA
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.sql.dialects.types import type_family

_PASSED_ON = ("host", "port", "user", "password", "sslmode", "connect_timeout")
KEYS = (*_PASSED_ON, "url", "database", "sslrootcert", "default_schema")
_BEGIN = re.compile(r"BEGIN\b|START TRANSACTION\b", re.IGNORECASE)
# Another client of a pooler may have left these changed.
_RESTORED_SETTINGS = (
    *("role", "statement_timeout", "lock_timeout", "synchronous_commit"),
    *("IntervalStyle", "extra_float_digits", "bytea_output"),
)
_NAME_BYTES = 63
_LASTING = ("54", "55000", "55006")  # the SQLSTATEs of a limit, and of an object in the wrong state
_LOCK_NOT_AVAILABLE = "55P03"
_DDL_LOCK_TIMEOUT = "250ms"  # the longest that a reader queues behind our DDL while it waits
_PROBE = TableName("pg_temp", "reconcile_probe")


@contextmanager
def connect(settings: Mapping[str, Any], root: Path, tell: Callable[[str], None]) -> Iterator[Engine]:
    with closing(Postgres(read_settings(settings, KEYS, root), root, tell)) as database:
        yield SqlEngine(database)


def _parameters(settings: ConnectionSettings, root: Path) -> dict[str, Any]:
    given = settings.values
    try:
        from_url = conninfo_to_dict(given.get("url", ""))
    except psycopg.Error:
        raise bad_url() from None
    parameters: dict[str, Any] = {"connect_timeout": 15, "application_name": "reconcile"} | from_url
    parameters |= {key: given[key] for key in _PASSED_ON if key in given}
    if "database" in given:
        parameters["dbname"] = given["database"]
    if "sslrootcert" in given:
        trusted = given["sslrootcert"]
        parameters["sslrootcert"] = trusted if trusted == "system" else str(root / trusted)
    return parameters | {"client_encoding": "UTF8"}


class Postgres(base.Database):
    dialect = "postgres"
    capabilities = CAPABILITIES
    system_schemas = ("pg_catalog",)
    identity_sql = "SELECT system_identifier, current_database() FROM pg_control_system()"
    widest_number_type = fraction_type = "numeric"

    def __init__(self, settings: ConnectionSettings, root: Path, tell: Callable[[str], None]) -> None:
        self.settings, self._root = settings, root
        self.parameters = _parameters(settings, root)
        self.tell = tell
        self._contended: list[TableName] = []
        self.default_schema = settings.values.get("default_schema", "public")
        # Public stays on the path, for the functions and types of extensions.
        self._search_path = self.names(dict.fromkeys([self.default_schema, "public"]))
        self.local_settings = dict.fromkeys(_RESTORED_SETTINGS, "DEFAULT") | {
            "TimeZone": "'UTC'",
            "standard_conforming_strings": "on",
            "search_path": f"{self._search_path}, pg_temp",  # or another client's temporary table could hide ours
        }
        """What every transaction begins by setting, with each value as SQL."""
        self.connection = self._open()
        self.catalog = self.connection.info.dbname

    def _open(self) -> psycopg.Connection[tuple[Any, ...]]:
        try:
            return psycopg.connect(autocommit=True, prepare_threshold=None, **self.parameters)
        except psycopg.Error as error:
            raise unreachable("PostgreSQL", str(error), self.settings) from None

    def sibling(self) -> "Postgres":
        return Postgres(self.settings, self._root, self.tell)

    def close(self) -> None:
        self.connection.close()

    def is_open(self) -> bool:
        return not self.connection.closed

    def execute(self, statement: str) -> list[tuple[Any, ...]]:
        """A BEGIN brings the settings with it, and any other statement outside a transaction gets one of its own."""
        if _BEGIN.match(statement):
            self._send_all(self.begin_sql(statement))
            return []
        with self.in_transaction():
            return self._send(statement)

    def begin_sql(self, begin: str = "BEGIN") -> str:
        """Return the statements that open a transaction and apply `local_settings` to it."""
        begin = "BEGIN ISOLATION LEVEL READ COMMITTED" if begin == "BEGIN" else begin
        return "; ".join([begin, *(f"SET LOCAL {name} = {value}" for name, value in self.local_settings.items())])

    def in_transaction(self) -> AbstractContextManager[None]:
        """Runs the block in the open transaction, or else in a new one."""
        is_idle = self.connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE
        return self.transaction() if is_idle else nullcontext()

    def _send(self, statement: str) -> list[tuple[Any, ...]]:
        # Binary results need the extended protocol, in which the server refuses a second statement.
        with self.mapping_errors():
            cursor = self.connection.execute(statement.encode(), binary=True)
            return cursor.fetchall() if cursor.description else []

    def _send_all(self, statements: str) -> None:
        """Send several statements as one message, which a pooler gives to one server connection."""
        with self.mapping_errors():
            self.connection.execute(statements.encode())

    def _is_pooled(self) -> bool:
        """Whether a pooler is in between. It greets its clients with a process id of its own making."""
        return bool(self.execute("SELECT pg_backend_pid()")[0][0] != self.connection.info.backend_pid)

    @contextmanager
    def mapping_errors(self) -> Iterator[None]:
        """Turn the driver's errors in the block into WorkFailed, with no secret in them."""
        try:
            yield
        except psycopg.Error as error:
            if self.connection.closed:
                raise unreachable("PostgreSQL", f"the connection was lost: {error}", self.settings) from None
            message = self.settings.without_secrets(str(error))
            if error.sqlstate == _LOCK_NOT_AVAILABLE:
                raise base.LockTimeout("database-error", message) from None
            if isinstance(error, psycopg.OperationalError) and not (error.sqlstate or "").startswith(_LASTING):
                raise base.TransientError("database-error", message) from None
            raise base.database_error(message) from None

    def roll_back(self) -> None:
        try:
            self.connection.execute("ROLLBACK")
        except psycopg.Error:
            self.connection.close()  # or the session would keep its locks, and its next COMMIT would keep these changes

    @contextmanager
    def ddl_transaction(self, keep: bool = True) -> Iterator[None]:
        with self.transaction(keep), self.with_short_lock_waits():
            self._lock(TableName(OWN_SCHEMA, ""), "another session that is changing the structure of this database")
            yield

    @contextmanager
    def with_short_lock_waits(self) -> Iterator[None]:
        with self.in_transaction():
            self.execute(f"SET LOCAL lock_timeout = '{_DDL_LOCK_TIMEOUT}'")
            yield

    def lock_holders(self, tables: Sequence[TableName]) -> list[str]:
        return catalog.read_lock_holders(self, tables)

    @contextmanager
    def in_time_zone(self, zone: str) -> Iterator[None]:
        before, self.local_settings["TimeZone"] = self.local_settings["TimeZone"], self.text(zone)
        try:
            yield
        finally:
            self.local_settings["TimeZone"] = before

    @contextmanager
    def write_transaction(self, table: TableName) -> Iterator[None]:
        with self.transaction():
            self._lock(table, f"another run on {table}")
            yield

    def lock_against_runs(self, table: TableName) -> None:
        self._lock(table, f"a run on {table}")

    def cancel(self) -> None:
        with suppress(psycopg.Error):
            self.connection.cancel_safe(timeout=10)

    def _lock(self, table: TableName, holder: str) -> None:
        key = int.from_bytes(hashlib.sha256(self.table(table).encode()).digest()[:7])
        if not self.execute(f"SELECT pg_try_advisory_xact_lock({key})")[0][0]:
            [(timeout,)] = self.execute("SELECT current_setting('lock_timeout')")
            self.execute("SET LOCAL lock_timeout = 0")  # no reader queues behind an advisory lock
            with telling_if_slow(self.tell, f"Waiting for {holder}."):
                self.execute(f"SELECT pg_advisory_xact_lock({key})")
            self.execute(f"SET LOCAL lock_timeout = {self.text(timeout)}")

    @contextmanager
    def script(self, script: str) -> Iterator[None]:
        """A script may leave anything in its session, so its connection is closed with a transaction open.

        PgBouncer then closes the server connection too, and no other client gets it.
        """
        session, self.connection = self.connection, self._open()
        try:
            self._start_script(script)
            yield
            self._send_all("SET CONSTRAINTS ALL IMMEDIATE; COMMIT; BEGIN")
        finally:
            with suppress(psycopg.Error):
                self.connection.execute("ROLLBACK; BEGIN")
            self.connection.close()
            self.connection = session

    def _start_script(self, script: str) -> None:
        """Runs the script, and leaves its last transaction open."""
        # These are set for the session, since they must outlast the script's own COMMIT or ROLLBACK.
        own = {"search_path": self._search_path, "default_transaction_isolation": "'read committed'"}
        settings = "; ".join(f"SET {name} = {value}" for name, value in (self.local_settings | own).items())
        is_pooled = self._is_pooled()
        self._send_all(f"BEGIN; DISCARD TEMP; {settings}; COMMIT; BEGIN")
        with self.mapping_errors(), suppress(psycopg.errors.ActiveSqlTransaction):
            self.connection.execute(scripts.kept_in_transaction(script).encode())
            return
        # The script is VACUUM or one of its kin, which must be sent alone and outside a transaction.
        if is_pooled:
            scripts.refuse_unqualified_names(script, is_outside_transaction=True)
            self._send_all("ROLLBACK; BEGIN")
            self.connection.close()
            self.connection = self._open()
        else:
            self.roll_back()
        self._send(script)
        self.execute("BEGIN")

    def parse(self, script: str) -> None:
        if self._is_pooled():
            scripts.refuse_unqualified_names(script)
        # The server parses all of the text before it objects to preparing several statements.
        self.execute("SAVEPOINT parsing")
        result = self.connection.pgconn.prepare(b"", f"SELECT 1; SELECT 1; {script}".encode())
        field = psycopg.pq.DiagnosticField
        if result.error_field(field.SOURCE_FUNCTION) != b"exec_parse_message":
            raise base.database_error((result.error_field(field.MESSAGE_PRIMARY) or result.error_message).decode())
        self.execute("ROLLBACK TO SAVEPOINT parsing")

    def kind(self, table: TableName) -> base.RelationKind | None:
        if table.catalog:
            return None
        where = f"nspname = {self.text(table.schema)} AND relname = {self.text(table.name)}"
        found = self.execute(
            "SELECT relkind = 'v' FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace "
            f"WHERE {where} AND relkind IN ('r', 'p', 'f', 'm', 'v')"
        )
        return None if not found else "view" if found[0][0] else "table"

    def has_state(self, table: TableName) -> bool:
        return self.kind(table) is not None

    def columns(self, table: TableName) -> tuple[ColumnSpec, ...]:
        return catalog.read_columns(self, table)

    def shape(self, table: TableName) -> TableSchema:
        return catalog.read_shape(self, table)

    def describe(self, query: str) -> tuple[ColumnSpec, ...]:
        return self._probe("VIEW", f"AS {query}\n")

    def describe_if_valid(self, query: str) -> tuple[ColumnSpec, ...] | None:
        probe = self.table(_PROBE)
        with self.in_transaction():
            return (
                None
                if catalog.try_statements(self, f"CREATE VIEW {probe} AS {query}\n", f"DROP VIEW {probe}")
                else self.describe(query)
            )

    def result_columns(self, query: str) -> tuple[ColumnSpec, ...]:
        with self.in_transaction(), self.mapping_errors():
            cursor = self.connection.execute(f"SELECT * FROM (\n{query}\n) AS asked LIMIT 0".encode(), binary=True)
            known = self.connection.adapters.types
            types = ((each, known.get(each.type_code)) for each in cursor.description or ())
            return tuple(
                ColumnSpec(each.name, type.name if type and type.oid == each.type_code else "text")
                for each, type in types
            )

    def views(self) -> dict[TableName, str]:
        """Unlike information_schema, the catalog shows every role's views, and the materialized ones."""
        rows = self.execute(
            "SELECT nspname::text, relname::text, pg_get_viewdef(c.oid) FROM pg_class c "
            "JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('v', 'm') AND nspname !~ '^pg_' "
            f"AND nspname NOT IN ('information_schema', {self.text(OWN_SCHEMA)})"
        )
        return {TableName(schema, name): text for schema, name, text in rows if text}

    def stored_query(self, view: TableName) -> str:
        return str(self.execute(f"SELECT pg_get_viewdef({catalog.oid(self, view)})")[0][0])

    def references_to(self, table: TableName) -> list[base.ForeignKey]:
        return catalog.read_references(self, table)

    def _probe(self, kind: str, definition: str) -> tuple[ColumnSpec, ...]:
        with self.in_transaction():
            self.execute(f"CREATE {kind} {self.table(_PROBE)} {definition}")
            columns = self.columns(_PROBE)
            self.execute(f"DROP {kind} {self.table(_PROBE)}")
        return columns

    @contextmanager
    def temporary_table(self, name: str, definition: str) -> Iterator[None]:
        with self.in_transaction():
            # Temporary tables come last on the search path, so a real table of this name would be taken for it.
            temporary_first = f"set_config('search_path', {self.text(self._search_path)}, true)"
            self.execute(f"SELECT {temporary_first} WHERE to_regclass({self.text(name)}) IS NOT NULL")
            with super().temporary_table(name, definition):
                yield

    def missing_privileges(self, used: base.TablesUsed) -> list[str]:
        return list(catalog.missing_grants(self, used))

    def default_time_zone(self, instants: Sequence[datetime]) -> tuple[str, list[datetime]]:
        with self.transaction(keep=False):
            self.execute("SET LOCAL TimeZone = DEFAULT")
            clocks = "".join(f", '{instant}+00'::timestamptz::timestamp" for instant in instants)
            [(name, *found)] = self.execute(f"SELECT current_setting('TimeZone'){clocks}")
        return name, found

    def create_schema(self, table: TableName) -> None:
        # IF NOT EXISTS would ask for the right to create schemas even where there is nothing to create.
        if not self.execute(f"SELECT 1 FROM pg_namespace WHERE nspname = {self.text(table.schema)}"):
            self.execute(f"CREATE SCHEMA {self.name(table.schema)}")

    def put_view(self, view: TableName, query: str) -> None:
        self.create_schema(view)
        postgres_alter.put_view(self, view, query)

    def comments(self, relations: Sequence[TableName]) -> dict[TableName, base.Comments]:
        return {table: found for table in relations if (found := catalog.read_comments(self, table))}

    def replacing(self, table: TableName) -> AbstractContextManager[None]:
        return postgres_alter.readers_set_aside(self, table)

    def drop(self, table: TableName, kind: base.RelationKind) -> None:
        with self.replacing(table):
            self.execute(f"DROP {kind} {self.table(table)}")

    def move(self, table: TableName, to: TableName, kind: base.RelationKind) -> None:
        if table.schema != to.schema:
            self.create_schema(to)
            self._rename_clashing_indexes(table, to.schema)
            for role in {role for _, role in self.grants(table) if self._may_use(role, table.schema)}:
                self._let_use(role, to.schema)
            spare = table._replace(name=base.unique_name())
            self.execute(f"ALTER {kind} {self.table(table)} RENAME TO {self.name(spare.name)}")
            self.execute(f"ALTER {kind} {self.table(spare)} SET SCHEMA {self.name(to.schema)}")
            table = spare._replace(schema=to.schema)
        self.execute(f"ALTER {kind} {self.table(table)} RENAME TO {self.name(to.name)}")

    def _rename_clashing_indexes(self, table: TableName, schema: str) -> None:
        for index, name in self.execute(
            "SELECT indexrelid::regclass::text, own.relname FROM pg_index JOIN pg_class own ON own.oid = indexrelid "
            "JOIN pg_class other USING (relname) JOIN pg_namespace n ON n.oid = other.relnamespace "
            f"WHERE indrelid = {catalog.oid(self, table)} AND nspname = {self.text(schema)}"
        ):
            self.execute(f"ALTER INDEX {index} RENAME TO {self.name(f'{name[:30]}_{base.unique_name()}')}")

    def alter(self, table: TableName, change: SchemaChange) -> None:
        if not postgres_alter.alter(self, table, change):
            self.tell(f"The columns of {table} keep their order: moving them would lose what was put on them by hand.")

    def definition(self, table: TableName) -> object:
        return swap.definition(self, table)

    def stored_columns(self, table: TableName) -> list[str]:
        stored = f"attrelid = {catalog.oid(self, table)} AND attnum > 0 AND NOT attisdropped AND attgenerated = ''"
        return [
            name for (name,) in self.execute(f"SELECT attname::text FROM pg_attribute WHERE {stored} ORDER BY attnum")
        ]

    def clone(self, table: TableName, staged: TableName) -> None:
        swap.clone(self, table, staged)

    def copy_rows_sql(self, source: TableName, table: TableName, columns: Sequence[str]) -> str:
        names = self.names(columns)
        rows = f"SELECT {names} FROM {self.table(source)}"
        return f"INSERT INTO {self.table(table)} ({names}) OVERRIDING SYSTEM VALUE {rows}"

    def can_swap(self, table: TableName) -> bool:
        return swap.is_plain(self, table)

    def swap_in(
        self, staged: TableName, table: TableName, change: SchemaChange | None, keep_as: TableName | None
    ) -> bool:
        return swap.swap_in(self, staged, table, change, keep_as)

    def guard_against_writers(self, table: TableName) -> None:
        self.execute(f"LOCK TABLE {self.table(table)} IN EXCLUSIVE MODE")

    def lock_for_switch(self, relations: Sequence[TableName]) -> None:
        swap.lock_for_switch(self, relations, self._contended)

    def discard(self, table: TableName, kind: base.RelationKind) -> None:
        self.execute(f"DROP {kind} {self.table(table)} CASCADE")

    def analyze(self, table: TableName) -> None:
        self.execute(f"ANALYZE {self.table(table)}")

    def checksum_sql(self, table: TableName) -> str:
        return f"SELECT count(*), sum(hashtextextended(ROW(checked.*)::text, 0)) FROM {self.table(table)} AS checked"

    def changed_row_sql(self, target: str, source: str, columns: Sequence[str]) -> str:
        # As text, since json has no `=`, and 1.0 equals 1.00.
        old, new = (", ".join(f"{side}.{self.name(name)}" for name in columns) for side in (target, source))
        return f'ROW({old})::text <> ROW({new})::text COLLATE "C"'

    def grants(self, table: TableName) -> set[base.Grant]:
        rows = self.execute(
            "SELECT privilege_type, coalesce(rolname, 'public') FROM pg_class c CROSS JOIN aclexplode(relacl) "
            f"LEFT JOIN pg_roles r ON r.oid = grantee WHERE c.oid = {catalog.oid(self, table)} AND grantee <> relowner"
        )
        return {(privilege, role) for privilege, role in rows}

    def change_grants(self, table: TableName, revoke: set[base.Grant], grant: set[base.Grant]) -> None:
        holders = {role for _, role in self.grants(table)} if revoke else set()
        for privilege, role in sorted(revoke):
            if role in holders:
                self.execute(f"REVOKE {privilege} ON {self.table(table)} FROM {self.name(role)}")
        for privilege, role in sorted(grant):
            self.execute(f"GRANT {privilege} ON {self.table(table)} TO {self.name(role)}")
            self._let_use(role, table.schema)

    def _may_use(self, role: str, schema: str) -> bool:
        return bool(self.execute(f"SELECT has_schema_privilege({self.texts([role, schema, 'USAGE'])})")[0][0])

    def _let_use(self, role: str, schema: str) -> None:
        """Grant USAGE on a schema, which a table's privileges need. It shows no rows, so it is never revoked."""
        if not self._may_use(role, schema):
            self.execute(f"GRANT USAGE ON SCHEMA {self.name(schema)} TO {self.name(role)}")

    def stored_types(self, types: Sequence[str]) -> Sequence[str]:
        # A table, since `serial` is not a type that a value can be cast to.
        columns = ", ".join(f"c{number} {type}" for number, type in enumerate(types))
        return [column.type for column in self._probe("TABLE", f"({columns})")]

    def fold(self, name: str) -> str:
        return name.encode()[:_NAME_BYTES].decode(errors="ignore")

    def assigned_sql(self, value: str, given: ColumnSpec, stored: ColumnSpec) -> str:
        """Cast text to the column's type: a literal or a NULL is text in a subquery, and is assigned only to text."""
        needs_cast = given.type == "text" and type_family(stored.type, self.dialect) != "text"
        return f"CAST({value} AS {stored.type})" if needs_cast else value

    def same_or_null_sql(self, left: str, right: str) -> str:
        # Unlike IS NOT DISTINCT FROM, this can be hashed.
        return f"ARRAY[{left}] = ARRAY[{right}]"
