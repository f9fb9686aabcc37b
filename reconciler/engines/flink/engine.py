"""A session on a Flink cluster. It holds no tables, so all that it publishes is jobs."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NoReturn
from uuid import uuid4

from reconciler.engines.base.protocol import JobEngine, Tell
from reconciler.engines.flink.cluster import Cluster
from reconciler.engines.flink.deployments import TaskDeployer, is_outage
from reconciler.engines.flink.observing import job_drift, job_status
from reconciler.engines.flink.rest import POLL_SECONDS, RestApi
from reconciler.engines.flink.savepoints import SavepointFolder
from reconciler.engines.flink.settings import cluster_settings
from reconciler.engines.flink.submitter import Submitter
from reconciler.model.continuous import DeployJob, JobStatus, RetireJob, VerifyJob
from reconciler.model.objects import short_hash
from reconciler.model.operations import BeginStep, DatabaseOperation, IntendedChange, RunBatch, WorkFailed
from reconciler.model.results import Drift
from reconciler.model.tables import TableName
from reconciler.storage.store import open_store


@contextmanager
def connect(settings: Mapping[str, Any], root: Path, tell: Tell) -> Iterator[JobEngine]:
    given = cluster_settings(settings, root)

    def hiding(text: str) -> None:
        tell(given.given.without_secrets(text))

    with (
        closing(RestApi(given)) as api,
        open_store(*given.store, root) as store,
        Submitter(given, root, hiding) as submitter,
    ):
        api.jobs()
        cluster = Cluster(api, SavepointFolder(store, given.savepoints), given.start_timeout, submitter.reason_in)
        yield FlinkEngine(cluster, submitter, hiding)


class FlinkEngine:
    def __init__(self, cluster: Cluster, submitter: Submitter, tell: Tell) -> None:
        self._cluster, self._submitter, self._tell = cluster, submitter, tell
        self._cancelled = threading.Event()
        self._outage: WorkFailed | None = None  # that has interrupted a publish

    def publish(self, work: Sequence[DatabaseOperation], token: str, guard: Callable[[], None]) -> None:
        """Check all the jobs, and switch them in turn. If one fails, take back those before it.

        A reset cannot be taken back, so those come last.
        """
        jobs = sorted(_jobs_in(work, token), key=lambda each: _drops_state(each[1]))
        if len(jobs) > 1 and not any(self._is_under_way(each) for _, each, _ in jobs):
            self.try_out(work, token)
        for turn, (position, each, own_token) in enumerate(jobs):
            try:
                if isinstance(each, DeployJob):
                    self._deployer(each, guard).deploy(each, own_token)
                else:
                    self._deployer(each, guard).retire(each.job)
            except WorkFailed as failure:
                failure.position, self._outage = position, failure if is_outage(failure) else None
                for _, switched, its_token in reversed(jobs[:turn]):
                    failure.message += "" if self._outage else self._take_back(switched, its_token, guard)
                raise

    def _take_back(self, work: DeployJob | RetireJob, token: str, guard: Callable[[], None]) -> str:
        """Return a sentence about a job that stays as it was switched, or nothing."""
        if _drops_state(work):
            return f" The state of {work.job.id} was reset before that, so its new version goes on."
        try:
            TaskDeployer(self._cluster, self._submitter, work.job.id, guard, self._tell).take_back(work, token)
        except WorkFailed as failure:
            self._outage = failure if is_outage(failure) else None
            return f" {work.job.id} was switched before that, and could not go back: {failure.message}"
        return ""

    def _is_under_way(self, work: DeployJob | RetireJob) -> bool:
        """Whether a killed apply has left a job stopped, which a failed check of another must not leave so."""
        record, previous = self._cluster.folder.read(_task_of(work)), getattr(work, "previous", None)
        is_stopped = bool(previous and not previous.is_paused and record.current and not record.current.job_id)
        return record.is_stopping or record.is_closing or record.attempt is not None or is_stopped

    def has_published(self, token: str) -> bool:
        """Say no, so that `publish` is called again and skips what is done. After an outage, nobody can say."""
        if self._outage:
            raise self._outage
        return False

    def try_out(self, work: Sequence[DatabaseOperation], token: str = "") -> None:
        for check in (each for each in work if isinstance(each, VerifyJob)):
            self._submitter.check_without_secrets(check.job)
        for position, each, own_token in _jobs_in(work, token):
            try:
                if isinstance(each, DeployJob):
                    self._deployer(each, lambda: None).check(each, own_token)
            except WorkFailed as failure:
                failure.position = position
                raise

    def dry_run(self, work: Sequence[DatabaseOperation], token: str = "") -> AbstractContextManager[None]:
        self.try_out(work, token)
        return nullcontext()

    def drift(self, work: Sequence[DatabaseOperation]) -> list[Drift]:
        return [drift for each in work if isinstance(each, DeployJob) for drift in job_drift(self._cluster, each.job)]

    def repair(self, work: Sequence[DatabaseOperation], token: str, guard: Callable[[], None]) -> None:
        for each in work:
            if isinstance(each, DeployJob) and all(drift.repairable for drift in job_drift(self._cluster, each.job)):
                if not each.job.is_paused:
                    self._submitter.check(each.job)
                for other in (other for other in self._cluster.replacements(each.job) if other.name == each.job.id):
                    guard()
                    self._cluster.stop(other.id)
                self._deployer(each, guard).deploy(DeployJob(each.job), token)

    def _deployer(self, work: DeployJob | RetireJob, guard: Callable[[], None]) -> TaskDeployer:
        return TaskDeployer(self._cluster, self._submitter, _task_of(work), guard, self._tell)

    def job_statuses(self, tasks: Mapping[str, bool]) -> list[JobStatus]:
        jobs = self._cluster.api.jobs()
        return [job_status(self._cluster, task, jobs, is_paused=is_paused) for task, is_paused in tasks.items()]

    def check_client(self) -> None:
        ours, theirs = self._submitter.version(), self._cluster.api.version()
        if ours.split(".")[:2] != theirs.split(".")[:2]:
            message = f"The cluster runs Flink {theirs}, and `python` has apache-flink {ours}. Install {theirs} there."
            raise WorkFailed("missing-engine", message, "conditions")

    def run_batch(self, work: RunBatch, period: str) -> None:
        cluster, name = self._cluster, f"{work.job.id}, backfill of {period}"
        for left in cluster.own_jobs(name):  # by a backfill that was killed
            cluster.cancel(left.id)
        job_id = cluster.job_id(uuid4().hex)
        self._submitter.submit_batch(work, job_id, name)
        while (job := cluster.api.job(job_id)) and job.is_active:
            if self._cancelled.wait(POLL_SECONDS):
                cluster.cancel(job_id)
        if job is None or job.state != "FINISHED":
            reason = cluster.why_it_failed(job) if job else "the cluster no longer knows it"
            raise WorkFailed("database-error", f"Its batch job failed: {reason}.")

    def cancel(self) -> None:
        self._cancelled.set()

    def is_open(self) -> bool:
        return not self._cancelled.is_set()

    def identity(self) -> str:
        return short_hash(self._cluster.folder.url)

    def tables(self) -> list[TableName]:
        return []

    def _holds_no_rows(self, *arguments: object, **keywords: object) -> NoReturn:
        message = "A Flink cluster holds no tables to look at or load. Only continuous tasks run there."
        raise WorkFailed("engine-limit", message, "conditions")

    inspect = broken_views = failing_tests = first_value = run = load = input_states = note_change = _holds_no_rows

    @property
    def build_area(self) -> NoReturn:
        self._holds_no_rows()

    def check_change(self, change: IntendedChange) -> None:
        """No change to a meta table touches its rows."""

    def rows_found(self, table: TableName) -> None:
        """The rows are behind a connector, so nothing can be told of them."""

    def scan_estimate(self, query: str, zone: str) -> None:
        """Flink gives no estimates."""


def _task_of(work: DeployJob | RetireJob) -> str:
    """Return the id under which the task's record is. A renamed task's moves once its new job has started."""
    return (work.previous or work.job).id if isinstance(work, DeployJob) else work.job.id


def _drops_state(work: DeployJob | RetireJob) -> bool:
    return isinstance(work, DeployJob) and bool(work.reset and work.previous)


def _jobs_in(work: Sequence[DatabaseOperation], token: str) -> Iterator[tuple[int, DeployJob | RetireJob, str]]:
    token = token or uuid4().hex
    for position, each in enumerate(work):
        if isinstance(each, BeginStep):
            token = each.token
        elif isinstance(each, DeployJob | RetireJob):
            yield position, each, token
