"""A real Airflow on loopback: API server, DAG processor, scheduler, Redis and two Celery workers."""

import os
import secrets
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import httpx
import psycopg

import reconciler
from tests.support.databases import PASSWORD
from tests.support.servers import TOOLS, free_port, running, server_directory, tool, unavailable, wait_until

BIN = TOOLS / "airflow" / "bin"
WORKERS = ("one", "two")
NO_LOG_SERVER = "--skip-serve-logs"  # it would listen on every interface


class Cluster:
    def __init__(self, home, postgres_port, redis_port):
        self.home = home
        self.dags = home / "dags"
        self._login = {"host": "127.0.0.1", "port": postgres_port, "user": "admin", "password": PASSWORD}
        self._api_port = free_port()
        self._processes = {}
        database = f"postgresql+psycopg2://admin:{quote(PASSWORD, safe='')}@127.0.0.1:{postgres_port}/airflow"
        settings = {
            "core.executor": "CeleryExecutor",
            "core.load_examples": False,
            "core.hostname_callable": "socket.gethostname",
            "core.execution_api_server_url": f"http://127.0.0.1:{self._api_port}/execution/",
            "core.dagbag_import_timeout": 300,
            "api_auth.jwt_secret": secrets.token_hex(32),
            "database.sql_alchemy_conn": database,
            "celery.result_backend": f"db+{database}",
            "celery.broker_url": f"redis://127.0.0.1:{redis_port}/0",
            "celery.operation_timeout": 60,
            "celery.sync_parallelism": 1,
            "dag_processor.refresh_interval": 3,
            "dag_processor.min_file_process_interval": 3,
            "dag_processor.dag_file_processor_timeout": 300,
            "core.min_serialized_dag_update_interval": 0,
            "metrics.otel_on": False,
            "metrics.statsd_on": False,
            "traces.otel_on": False,
        }
        self._env = {
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(home),
            "PYTHONPATH": str(Path(reconciler.__file__).parents[1]),  # this checkout, whichever one is installed there
            "AIRFLOW_HOME": str(home),
            "OTEL_SDK_DISABLED": "true",
            "GIT_CONFIG_NOSYSTEM": "1",
        } | {f"AIRFLOW__{key.upper().replace('.', '__')}": str(value) for key, value in settings.items()}

    def start(self, worker_env):
        with psycopg.connect(**self._login, dbname="postgres", autocommit=True) as admin:
            admin.execute("create database airflow")
        self.dags.mkdir(parents=True)
        assert self._spawn("migrate", "db", "migrate").wait() == 0, self.logs()
        del self._processes["migrate"]
        self._spawn("api", "api-server", "--apps", "execution", "-H", "127.0.0.1", "-p", str(self._api_port))
        self._spawn("processor", "dag-processor")
        self._spawn("scheduler", "scheduler", NO_LOG_SERVER)
        for name in WORKERS:
            options = ["-c", "1", "-H", name, "--pid", self.home / f"{name}.pid", "--without-mingle", NO_LOG_SERVER]
            self._spawn(name, "celery", "worker", *options, env=worker_env[name])
        self.wait(self._is_ready, "Airflow to start")

    def _spawn(self, name, *arguments, env=None):
        with (self.home / f"{name}.log").open("wb") as log:
            self._processes[name] = subprocess.Popen(
                [BIN / "airflow", *arguments],
                cwd=self.home,
                env=self._env | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self._processes[name]

    def _is_ready(self):
        with suppress(httpx.TransportError):
            health = httpx.get(f"http://127.0.0.1:{self._api_port}/execution/health", trust_env=False)
            return health.is_success and all("ready." in (self.home / f"{name}.log").read_text() for name in WORKERS)

    def wait(self, check, what):
        def checked():
            assert all(process.poll() is None for process in self._processes.values()), self.logs()
            assert not (errors := self.sql("select stacktrace from import_error")), errors
            time.sleep(0.5)  # each look costs a few connections
            return check()

        return wait_until(checked, what, seconds=420)

    def sql(self, query, *values):
        """Asks Airflow's own database."""
        with psycopg.connect(**self._login, dbname="airflow") as connection:
            return connection.execute(query, values).fetchall()

    def tasks_done_by(self, worker):
        return (self.home / f"{worker}.log").read_text().count("succeeded in")

    def task_logs(self, task_id):
        return "".join(log.read_text() for log in self.home.glob(f"logs/*/*/task_id={task_id}/*"))

    def logs(self):
        return "\n".join(f"{log.name}:\n{log.read_text()[-2000:]}" for log in self.home.glob("*.log"))

    def stop(self):
        # Workers go first: a task that is running needs the API server to end.
        for names in (self._processes.keys() & WORKERS, self._processes.keys() - WORKERS):
            processes = [self._processes[name] for name in names]
            for process in processes:
                process.terminate()
            for process in processes:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(15)
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()


@contextmanager
def airflow_cluster(home, postgres_port, worker_env):
    """`worker_env` says, by name, what to add to each worker's environment."""
    if not (BIN / "airflow").exists():
        unavailable("Airflow")
    port = free_port()

    def redis_answers():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with ExitStack() as stack:
        redis = [tool("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        # It accepts root, and a `reachable` copy would lose the libraries that are installed beside it.
        stack.enter_context(running(redis, stack.enter_context(server_directory()), redis_answers, as_self=True))
        cluster = Cluster(home, postgres_port, port)
        stack.callback(cluster.stop)
        cluster.start(worker_env)
        yield cluster
