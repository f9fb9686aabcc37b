"""The engine tests also run on PostgreSQL behind a busy PgBouncer, and on Oracle's MySQL that demands primary keys."""

import pytest

from tests.support.database_fixtures import SERVERS

ENGINE_SERVERS = [*SERVERS, *(pytest.param(name, marks=pytest.mark.slow) for name in ("pgbouncer", "oracle_mysql"))]


@pytest.fixture(params=["duck", *ENGINE_SERVERS])
def db(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=ENGINE_SERVERS)
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["postgres", "pgbouncer"])
def any_postgres(request):
    return request.getfixturevalue(request.param)
