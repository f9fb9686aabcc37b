import os

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = [
    "tests.support.team",
    "tests.support.commands",
    "tests.support.database_fixtures",
    "tests.support.forge_sites",
    "tests.support.pgbouncer",
    "tests.support.stores",
]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# Read before the fixture below hides it: a missing server is a skip on a laptop and a failure in CI.
os.environ.setdefault("RECONCILE_TESTS_IN_CI", os.environ.get("CI", ""))


@pytest.fixture(autouse=True, scope="session")
def plain_environment():
    """No test sees the machine's git settings, or the CI job that it runs in."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name == "CI" or name.startswith(("GIT_", "GITHUB_", "GITLAB_", "GITEA_", "CI_")):
                patch.delenv(name)
        patch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        patch.setenv("GIT_CONFIG_NOSYSTEM", "1")
        yield
