"""`make test` runs a seeded slice of each test's cases, and `make faults` all of them."""

# ruff: noqa: E402
import random
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import httpx
import pytest

from tests.support.seeds import IS_WHOLE

pytest.register_assert_rewrite("tests.faults.world")

from tests.faults.world import World, hosted_world
from tests.support.databases import DuckWarehouse, MysqlWarehouse, PostgresWarehouse, mariadb_server, postgres_server


@pytest.fixture
def cases(request, record_property):
    """Gives all of its cases or a few, and counts those that passed."""

    def chosen(every, few):
        every = list(every)
        assert every
        taken = every if IS_WHOLE else random.Random(request.node.name).sample(every, min(few, len(every)))
        yield from taken
        record_property("cases", len(taken))

    return chosen


@pytest.fixture
def stride():
    """For cases whose number is not known beforehand."""
    return 1 if IS_WHOLE else 7


@pytest.fixture(scope="package")
def worlds():
    """By name, each built when first needed: an engine behind a hosted forge, or `solo`, with no remote.

    A world keeps its saved tables in a server of its own. A worker may run other tests between two of these, and they
    empty the shared servers.
    """

    @cache
    def build(name):
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if name == "postgres":
            db = PostgresWarehouse(directory, stack.enter_context(postgres_server()))
        elif name == "mariadb":
            db = MysqlWarehouse(directory, stack.enter_context(mariadb_server()))
        else:
            db = DuckWarehouse(directory / "now")
        return World(directory, db, None) if name == "solo" else stack.enter_context(hosted_world(directory, db))

    with ExitStack() as stack:
        # The forge speaks plain HTTP, and each client would load the system's certificates anew.
        context = httpx.create_ssl_context()
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setattr("httpx._transports.default.create_ssl_context", lambda **_: context)
        yield build


@pytest.fixture
def world(request, worlds, monkeypatch):
    # So that a slow machine sends the same operations as a quick one.
    for name in ("ledger.lease._TRUSTED_FOR", "ledger.lease.TERM", "publishing.claims._LONG_SECONDS"):
        monkeypatch.setattr(f"reconciler.{name}", 3600)
    built = worlds(getattr(request, "param", "duckdb"))
    built.rewind()
    return built


def pytest_terminal_summary(terminalreporter):
    reports = terminalreporter.stats.get("passed", ()) if IS_WHOLE else ()
    counts = {each.head_line: count for each in reports for key, count in each.user_properties if key == "cases"}
    for name, count in sorted(counts.items()):
        terminalreporter.write_line(f"{count:6} {name}")
    if counts:
        terminalreporter.write_line(f"{sum(counts.values()):6} cases in all")
