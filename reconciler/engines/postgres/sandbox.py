"""Sandboxes on PostgreSQL: schemas that belong to the login, and that no other role may use."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from reconciler.connections import read_settings
from reconciler.engines.base.sandbox import RECORDS, SandboxSpace, ServerSandboxSpace, sandbox_names
from reconciler.engines.base.scratch import PREFIX, refuse_functions
from reconciler.engines.postgres.database import KEYS, Postgres
from reconciler.engines.postgres.scratch import PostgresScratch
from reconciler.model.tables import TableName

T = TypeVar("T")


@contextmanager
def connect(settings: Mapping[str, Any], root: Path, tell: Callable[[str], None], _: Path) -> Iterator[SandboxSpace]:
    with closing(Postgres(read_settings(settings, KEYS, root), root, tell)) as database:
        yield _PostgresSandbox(database, TableName("pg_temp", PREFIX))


class _PostgresSandbox(ServerSandboxSpace, PostgresScratch):
    def in_turn(self, work: Callable[[], T]) -> T:
        with self.database.transaction():
            return work()

    def refuse_calls(self, query: str, calls: Collection[str]) -> None:
        """A STABLE function cannot write. A VOLATILE one could, through a connection of its own."""
        refuse_functions(self._unsafe_among(calls, "provolatile = 'v'"))

    def may_read_more(self, query: str, calls: Collection[str]) -> bool:
        return bool(self._unsafe_among(calls, "provolatile <> 'i'"))

    def validate(self, query: str) -> None:
        with self.read_only():
            self.database.result_columns(query)

    def names(self) -> list[str]:
        found = self.database.execute(
            "SELECT nspname::text FROM pg_namespace n JOIN pg_class ON relnamespace = n.oid "
            f"WHERE relname = '{RECORDS}' AND relkind = 'r' AND pg_has_role(nspowner, 'usage')"
        )
        return sandbox_names(name for (name,) in found)

    def _has_schema(self, schema: str) -> bool:
        return bool(self.database.execute(f"SELECT 1 FROM pg_namespace WHERE nspname = {self.database.text(schema)}"))

    def _create_schema(self, schema: str) -> None:
        database = self.database
        database.execute(f"CREATE SCHEMA {database.name(schema)}")
        for (role,) in database.execute(  # those whom default privileges have let in
            "SELECT DISTINCT coalesce(quote_ident(rolname), 'PUBLIC') FROM pg_namespace CROSS JOIN aclexplode(nspacl) "
            f"LEFT JOIN pg_roles r ON r.oid = grantee WHERE nspname = {database.text(schema)} AND grantee <> nspowner"
        ):
            database.execute(f"REVOKE ALL ON SCHEMA {database.name(schema)} FROM {role}")

    def _drop_schema(self, schema: str) -> None:
        """There is no CASCADE, which would drop a view in any other schema that reads the sandbox."""
        database = self.database
        with database.transaction():
            relations = {table: database.kind(table) for table in database.relations_in(schema)}
            for kind in ("view", "table"):
                if names := [database.table(table) for table, each in relations.items() if each == kind]:
                    database.execute(f"DROP {kind} {', '.join(names)}")
            database.execute(f"DROP SCHEMA IF EXISTS {database.name(schema)}")
