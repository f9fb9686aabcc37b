"""The executor of every kind that comes down to SQL for one database."""

from reconciler.model.operations import LoadResult, RunSql
from reconciler.running.job_executor import Attempt


def execute(work: RunSql, attempt: Attempt) -> LoadResult:
    run = attempt.run
    loaded = attempt.with_databases(lambda engines: engines[work.connection].load(work, run.load))
    run.secrets.refuse_in({name: value for name, value in loaded.outputs.items() if value and run.job.secrets})
    return loaded
