"""The executor of every kind that comes down to SQL for one database."""

from reconciler.model.operations import LoadResult, RunSql
from reconciler.running.job_executor import Attempt


def execute(work: RunSql, attempt: Attempt) -> LoadResult:
    return attempt.with_databases(lambda engines: engines[work.connection].load(work, attempt.run.load))
