import gc
import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

MEMORY = "/dev/shm"
pytest_plugins = [
    "tests.support.team",
    "tests.support.commands",
    "tests.support.database_fixtures",
    "tests.support.forge_sites",
    "tests.support.pgbouncer",
    "tests.support.stores",
]

gc.set_threshold(300_000, 30, 1)  # as the command does

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# Read before the fixture below hides it: a missing server is a skip on a laptop and a failure in CI.
os.environ.setdefault("RECONCILE_TESTS_IN_CI", os.environ.get("CI", ""))


def pytest_configure():
    """Keep temporary files in memory where there is room. No test cuts the power, so none need wait for a disk."""
    if "TMPDIR" not in os.environ and os.access(MEMORY, os.W_OK):
        room = os.statvfs(MEMORY)
        if room.f_bavail * room.f_frsize > 8 << 30 and not room.f_flag & os.ST_NOEXEC:
            os.environ["TMPDIR"] = tempfile.tempdir = MEMORY


def pytest_collection_finish():
    gc.freeze()  # the modules and the collected tests stay to the end, so the collector need not walk them again


def pytest_xdist_auto_num_workers(config):
    """One more than the processors, since the slow tests also wait for servers and for clocks."""
    return (os.cpu_count() or 1) + (config.option.markexpr != "not slow")


@pytest.fixture(autouse=True, scope="session")
def plain_environment(tmp_path_factory):
    """No test sees the machine's git settings, or the CI job that it runs in."""
    # No repo here is large enough to need git's housekeeping, and each commit and push would start a process for it.
    git_settings = tmp_path_factory.mktemp("git") / "config"
    git_settings.write_text("[maintenance]\nauto = false\n[receive]\nautogc = false\n[core]\nfsync = none\n")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name == "CI" or name.startswith(("GIT_", "GITHUB_", "GITLAB_", "GITEA_", "CI_")):
                patch.delenv(name)
        patch.setenv("GIT_CONFIG_GLOBAL", str(git_settings))
        patch.setenv("GIT_CONFIG_NOSYSTEM", "1")
        yield
