"""The engine tests also run on PostgreSQL behind a busy PgBouncer, on Oracle's MySQL that demands primary keys, and on
SQLite, whose engine is another package's.
"""

import pytest

from tests.engines.sqlite_warehouse import SqliteWarehouse, install
from tests.support.database_fixtures import SERVERS

ENGINE_SERVERS = [*SERVERS, *(pytest.param(name, marks=pytest.mark.slow) for name in ("pgbouncer", "oracle_mysql"))]


# By a part of the test's name: what its own SQL or its expected values need, and SQLite does not have.
NOT_IN_SQLITE = {
    "double precision-float4": "a float of four bytes",
    "test_columns_are_added_widened": "an integer of four bytes",
    "test_a_numeric_parameter_takes_a_fraction": "exact decimal arithmetic",
    "test_sql_is_published_before_its_outputs": "typed date literals",
    "test_drift_is_reported_and_repaired": "ALTER COLUMN",
}


@pytest.fixture
def sqlite(request, tmp_path, tmp_path_factory, monkeypatch):
    for part, missing in NOT_IN_SQLITE.items():
        if part in request.node.name:
            pytest.skip(f"SQLite has no such thing as {missing}")
    install(tmp_path_factory.mktemp("site-packages"), monkeypatch)
    return SqliteWarehouse(tmp_path)


@pytest.fixture(params=["duck", pytest.param("sqlite", marks=pytest.mark.slow), *ENGINE_SERVERS])
def db(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=ENGINE_SERVERS)
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["postgres", "pgbouncer"])
def any_postgres(request):
    return request.getfixturevalue(request.param)
