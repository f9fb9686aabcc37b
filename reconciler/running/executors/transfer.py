"""The executors of Pipelines and Exports. Importing this module loads Arrow."""

from collections.abc import Callable

from reconciler.engines.base.protocol import Engine
from reconciler.masking.methods import masking_key
from reconciler.model.operations import LoadResult
from reconciler.model.transfers import Copy, Export
from reconciler.running.job_executor import Attempt
from reconciler.sessions.addresses import Address
from reconciler.transfer.endpoints import Endpoints
from reconciler.transfer.exports.delivery import run_export
from reconciler.transfer.pipelines.outputs import run_copy


def execute_pipeline(work: Copy, attempt: Attempt) -> LoadResult:
    return _with_endpoints(
        attempt, attempt.run.addresses, lambda endpoints: run_copy(work, endpoints, attempt.run.load, attempt.log)
    )


def execute_export(work: Export, attempt: Attempt) -> LoadResult:
    workspace, addresses = attempt.workspace, attempt.run.addresses
    key, locks = masking_key(workspace.git), workspace.git.common_directory / "reconcile/exports"
    target = addresses[work.target]._replace(settings={**addresses[work.target].settings, **work.properties})
    return _with_endpoints(
        attempt,
        addresses | {work.target: target},
        lambda endpoints: run_export(work, endpoints, key, locks, attempt.log, workspace.tell),
    )


def _with_endpoints(
    attempt: Attempt, addresses: dict[str, Address], action: Callable[[Endpoints], LoadResult]
) -> LoadResult:
    def copy(engines: dict[str, Engine]) -> LoadResult:
        endpoints = Endpoints(engines.__getitem__, addresses, attempt.workspace.root)
        with endpoints, attempt.watchdog.timed(endpoints.cancel, attempt.run.job.timeout):
            return action(endpoints)

    return attempt.with_databases(copy)
