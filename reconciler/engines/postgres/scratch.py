"""Rehearses in the session's temporary schema, in one transaction that sees a snapshot of prod and never commits."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from reconciler.connections import read_settings
from reconciler.engines.base.scratch import PREFIX, ScratchSpace, refuse_functions
from reconciler.engines.base.staging import ColumnPair
from reconciler.engines.postgres.catalog import lock_against_switches, try_statements
from reconciler.engines.postgres.database import KEYS, Postgres
from reconciler.model.operations import RunSql, WorkFailed
from reconciler.model.tables import ColumnSpec, TableName

_HARMLESS_EFFECTS = ("clock_timestamp", "gen_random_uuid", "random", "random_normal", "timeofday", "uuidv4", "uuidv7")
# Built in and not volatile, yet they read tables by name, other sessions' queries or the server's settings.
_REACH_FURTHER = r"_to_xml|^pg_(?!typeof$|column_size$|size_pretty$|input_is_valid$)|^current_setting$|^txid_"


@contextmanager
def connect(
    settings: Mapping[str, Any], root: Path, tell: Callable[[str], None], timeout: int
) -> Iterator[ScratchSpace]:
    with closing(Postgres(read_settings(settings, KEYS, root), root, tell)) as database:
        for name in ("statement_timeout", "idle_in_transaction_session_timeout"):
            database.local_settings[name] = f"'{timeout}s'"
        database.execute("BEGIN ISOLATION LEVEL REPEATABLE READ, READ WRITE")
        try_statements(
            database, "SET LOCAL client_connection_check_interval = '1s'"
        )  # since version 14, and not on Windows
        yield PostgresScratch(database, TableName("pg_temp", PREFIX))


class PostgresScratch(ScratchSpace):
    def lock_inputs(self, tables: Collection[TableName]) -> None:
        lock_against_switches(self.database, tables)

    def refuse_calls(self, query: str, calls: Collection[str]) -> None:
        """Judge each function by the catalog. Of those that users have added, only immutable ones may be called."""
        refuse_functions(self._unsafe_among(calls, "provolatile <> 'i'"))

    def _unsafe_among(self, calls: Collection[str], added_is_unsafe: str) -> list[str]:
        text = self.database.text
        found = self.database.execute(
            f"""SELECT DISTINCT proname::text FROM pg_proc
            WHERE lower(proname) = ANY (ARRAY[{self.database.texts(calls)}]::name[]::text[])
            AND NOT 'internal'::regtype = ANY (proargtypes) AND CASE
                WHEN pronamespace <> 'pg_catalog'::regnamespace THEN {added_is_unsafe}
                WHEN provolatile = 'v' THEN proname NOT IN ({self.database.texts(_HARMLESS_EFFECTS)})
                ELSE proname ~ {text(_REACH_FURTHER)} END"""
        )
        return [name for (name,) in found]

    def describe(self, query: str) -> tuple[ColumnSpec, ...]:
        return self.database.describe(query)  # as a view, which can hold no statement that writes

    @contextmanager
    def read_only(self) -> Iterator[None]:
        # No query can lift this, and it ends with the savepoint.
        with self.attempt():
            self.database.execute("SET LOCAL transaction_read_only = on")
            yield

    @contextmanager
    def attempt(self) -> Iterator[None]:
        self.database.execute("SAVEPOINT attempt")
        try:
            yield
        except Exception:
            with suppress(WorkFailed):
                self.database.execute("ROLLBACK TO SAVEPOINT attempt")
                self.database.execute("RELEASE SAVEPOINT attempt")
            raise
        self.database.execute("RELEASE SAVEPOINT attempt")

    def fill(self, table: TableName, work: RunSql, pairs: Sequence[ColumnPair]) -> None:
        super().fill(table, work, pairs)
        self.database.execute(f"ANALYZE {self.database.table(table)}")  # autovacuum cannot see it

    @contextmanager
    def in_time_zone(self, zone: str) -> Iterator[None]:
        """The one transaction is open already. After a failure, the savepoint of `attempt` restores the zone."""
        self.database.execute(f"SET LOCAL TimeZone = {self.database.text(zone)}")
        yield
        self.database.execute("SET LOCAL TimeZone = 'UTC'")

    def float_sql(self, value: str) -> str:
        return f"to_char(CAST({value} AS double precision) + 0.0, '9.99999999999EEEE')"
