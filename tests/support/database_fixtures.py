"""The database fixtures of every test. A worker starts each server once, when a test first asks for it."""

import json
from contextlib import ExitStack

import pytest

from tests.support.databases import (
    PASSWORD,
    DuckWarehouse,
    MysqlWarehouse,
    PostgresWarehouse,
    mariadb_server,
    postgres_server,
)
from tests.support.oracle_mysql import OracleMysqlWarehouse, oracle_mysql_server
from tests.support.streams import BINLOG, ByHand

SERVERS = [pytest.param(name, marks=pytest.mark.slow) for name in ("postgres", "mysql")]


@pytest.fixture(scope="session")
def postgres_port():
    with postgres_server() as port:
        yield port


@pytest.fixture(scope="session")
def mariadb_port():
    with mariadb_server() as port:
        yield port


@pytest.fixture
def duck(tmp_path):
    return DuckWarehouse(tmp_path)


@pytest.fixture
def postgres(tmp_path, postgres_port):
    return PostgresWarehouse(tmp_path, postgres_port)


@pytest.fixture
def mysql(tmp_path, mariadb_port):
    return MysqlWarehouse(tmp_path, mariadb_port)


@pytest.fixture(params=["duck", *SERVERS])
def db(request):
    """Each engine in turn."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=SERVERS)
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def start_on(start):
    """Starts a Team whose Connection is one of the test databases."""

    def start_on(database, **definitions):
        settings = database.settings | (
            {"path": str(database.path)} if "path" in database.settings else {"password": {"file": "data/login"}}
        )
        connection = {"kind": "Connection", "name": "warehouse", "type": database.type, "prod": settings}
        return start({"defs/warehouse.yaml": json.dumps(connection), "data/login": PASSWORD}, **definitions)

    return start_on


@pytest.fixture(scope="session")
def logical_port():
    with postgres_server("wal_level=logical") as port:
        yield port


@pytest.fixture(scope="session")
def binlog_port():
    with mariadb_server(*BINLOG) as port:
        yield port


@pytest.fixture
def postgres_source(tmp_path, logical_port):
    source = PostgresWarehouse(tmp_path, logical_port)
    with source.connect(user="admin") as admin:
        admin.execute("alter role etl replication")
        admin.execute("select pg_drop_replication_slot(slot_name) from pg_replication_slots")
        for (name,) in admin.execute("select pubname from pg_publication").fetchall():
            admin.execute(f"drop publication {name}")
    source.sql("create schema shop")
    return source


@pytest.fixture
def mysql_source(tmp_path, binlog_port):
    source = MysqlWarehouse(tmp_path, binlog_port)
    source.sql("create schema shop")
    return source


@pytest.fixture(params=["postgres", "mysql"])
def source(request):
    return request.getfixturevalue(f"{request.param}_source")


@pytest.fixture
def by_hand():
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(ByHand(*arguments))


@pytest.fixture(scope="session")
def oracle_mysql_port():
    with oracle_mysql_server() as port:
        yield port


@pytest.fixture
def oracle_mysql(tmp_path, oracle_mysql_port):
    return OracleMysqlWarehouse(tmp_path, oracle_mysql_port)
