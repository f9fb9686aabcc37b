"""What one apply has done so far, and the clearing up at its end."""

import time

from msgspec.structs import replace

from reconciler.environments import PROD
from reconciler.ledger.ledger import Ledger
from reconciler.ledger.records import FailedBuild
from reconciler.model.builds import BuildResult
from reconciler.model.facts import connection_key
from reconciler.model.operations import WorkFailed
from reconciler.model.repo_state import RepoState
from reconciler.model.results import Result
from reconciler.publishing.claims import Claims
from reconciler.running.builds.session import BuildSession
from reconciler.sessions.addresses import address_of


class ApplyProgress:
    """What one apply has done so far. It outlasts one reading of the ledger, since a long build gives up the lease."""

    def __init__(self, session: BuildSession, claims: Claims, *, wants_runs: bool, repeats_failed_builds: bool) -> None:
        self.session, self.claims = session, claims
        self.wants_runs, self.repeats_failed_builds = wants_runs, repeats_failed_builds
        self.results: dict[str, Result] = {}
        self.builds: dict[str, BuildResult] = {}
        self.failed_builds: dict[str, FailedBuild] = {}  # by key
        self.tried_loads: set[str] = set()  # the first loads that it has attempted
        self.keeps_staged = False  # a switch failed for a passing reason, so the next apply can use what is built


def clear_build_areas(ledger: Ledger, live: RepoState, progress: ApplyProgress) -> None:
    """Drop the staged tables and the expired kept ones. A database that cannot be reached stays listed for later."""
    header = ledger.header
    staging, kept_until = set(header.staging), dict(header.kept_until)
    keeps_staged = bool(progress.keeps_staged or header.claims)
    for name in sorted(staging | {name for name, until in kept_until.items() if until <= time.time()}):
        try:
            until = (
                progress.session.clear(address_of(live.object, name, PROD), keeps_staged=keeps_staged)
                if live.object(connection_key(name))
                else None
            )
        except WorkFailed:
            continue
        staging -= set() if keeps_staged else {name}
        kept_until = {each: when for each, when in kept_until.items() if each != name} | (
            {name: until} if until else {}
        )
    ledger.header = replace(
        header, staging=tuple(sorted(staging)), kept_until=kept_until, failed_builds=progress.failed_builds
    )
