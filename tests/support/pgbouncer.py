"""PostgreSQL behind a real PgBouncer in transaction mode, with other clients on the same server connections."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import pytest

from tests.support.databases import PASSWORD, PostgresWarehouse, answers, server_program
from tests.support.servers import free_port, running, server_directory

_OTHER_CLIENTS = 2
_SERVER_CONNECTIONS = 3
_LEAVE_SETTINGS = (
    "set search_path = nowhere; set intervalstyle = sql_standard; set extra_float_digits = -9; "
    "set bytea_output = escape; set default_transaction_isolation = serializable"
)
# PgBouncer itself sets the names in the second line for each client.
_SESSION_STATE = """
select 'setting ' || name || ' = ' || setting from pg_settings where source = 'session'
    and name not in ('application_name', 'client_encoding', 'DateStyle', 'TimeZone', 'standard_conforming_strings')
    and name !~ '^transaction_' and setting not in ('nowhere', 'sql_standard', '-9', 'escape', 'serializable')
union all select 'temporary table ' || relname from pg_class where relnamespace = pg_my_temp_schema()
    and relname != 'left_behind'
union all select 'temporary function ' || proname from pg_proc where pronamespace = pg_my_temp_schema()
union all select 'advisory lock' from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()
union all select 'prepared statement ' || name from pg_prepared_statements
union all select 'cursor ' || name from pg_cursors where name != ''
union all select 'listening to ' || pg_listening_channels()
union all select 'role ' || current_user where current_user != session_user
"""


class PooledWarehouse(PostgresWarehouse):
    """The engine goes through PgBouncer, and the test's own SQL goes straight to the server."""

    def __init__(self, root, port, pooler_port):
        super().__init__(root, port)
        self.settings["port"] = pooler_port

    def pooled_client(self):
        return self.connect(port=self.settings["port"], prepare_threshold=None)

    @contextmanager
    def every_server_connection(self):
        """Gives a client in a transaction on each server connection of the pool."""
        with self.connect(port=self.settings["port"], dbname="pgbouncer", prepare_threshold=None) as console:
            count = len(console.execute("show servers").fetchall())
        clients = [self.pooled_client() for _ in range(max(count, _SERVER_CONNECTIONS))]
        for client in clients:
            client.execute("begin isolation level read committed")
        try:
            yield clients
        finally:
            for client in clients:
                client.execute("commit")
                client.close()


@contextmanager
def pgbouncer_server(server_port):
    """Gives its port. It takes its server connections in turn, so that no two transactions in a row share one."""
    program, port = server_program("pgbouncer", Path("/usr/sbin")), free_port()
    with server_directory() as directory:
        (directory / "users").write_text("".join(f'"{user}" "{PASSWORD}"\n' for user in ("etl", "reader")))
        (directory / "pgbouncer.ini").write_text(
            f"[databases]\nwarehouse = host=127.0.0.1 port={server_port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = plain\nauth_file = users\nstats_users = etl\npool_mode = transaction\nserver_round_robin = 1\n"
            "log_connections = 0\nlog_disconnections = 0\n"
        )

        def connect():
            with suppress(psycopg.OperationalError):
                return psycopg.connect(host="127.0.0.1", port=port, user="etl", password=PASSWORD, dbname="warehouse")

        with running([program, "pgbouncer.ini"], directory, lambda: answers(connect)):
            yield port


@contextmanager
def other_clients(warehouse):
    """Keeps clients busy that leave settings behind, and fails if the block has left any session state of its own."""
    done = threading.Event()

    def keep_busy():
        with warehouse.pooled_client() as client:
            while not done.wait(0.02):
                client.execute(_LEAVE_SETTINGS)

    with warehouse.every_server_connection() as clients:
        for client in clients:
            client.execute(_LEAVE_SETTINGS)
    with ThreadPoolExecutor() as threads:
        busy = [threads.submit(keep_busy) for _ in range(_OTHER_CLIENTS)]
        try:
            yield
        finally:
            done.set()
    for each in busy:
        each.result()
    with warehouse.every_server_connection() as clients:
        leaked = [state for client in clients for (state,) in client.execute(_SESSION_STATE)]
        for client in clients:
            client.execute("discard temp")
    assert not leaked, "session state was left for other clients"


@pytest.fixture(scope="session")
def pgbouncer_port(postgres_port):
    with pgbouncer_server(postgres_port) as port:
        yield port


@pytest.fixture
def pgbouncer(tmp_path, postgres_port, pgbouncer_port):
    warehouse = PooledWarehouse(tmp_path, postgres_port, pgbouncer_port)
    with other_clients(warehouse):
        yield warehouse
