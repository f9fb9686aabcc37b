"""Carries out one Order, with its retries. Any thread may call it, and it touches neither git nor the run store."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar
from uuid import uuid4

from msgspec import Struct
from msgspec.structs import replace

from reconciler.engines.protocol import Engine
from reconciler.model.copying import Copy
from reconciler.model.exporting import Export
from reconciler.model.runs import RunWork
from reconciler.model.stores import STORE_TYPES
from reconciler.model.work import Loaded, Publication, RunScript, RunSql, Unreachable, WorkFailed
from reconciler.running.orders import Order
from reconciler.running.periods import iso, now
from reconciler.running.placing import placed_work
from reconciler.running.pool import Pool
from reconciler.running.scripts import run_script
from reconciler.running.watch import Stopped, Watch

if TYPE_CHECKING:
    from reconciler.running.copying.ends import Ends

Answer = TypeVar("Answer")

_LONGEST_PAUSE = 60  # seconds


class Outcome(Struct, frozen=True):
    """Its message and log hold no secret."""

    status: Literal["succeeded", "failed", "cancelled", "skipped"]
    rows: int | None = None
    message: str = ""
    outputs: dict[str, str] = {}
    log: str = ""
    attempts: int = 0
    interrupted: bool = False  # so its period is still due
    is_outage: bool = False  # a database server could not be reached, so the scheduler tries the period again


STOPPED = Outcome("cancelled", message="It was stopped before it had finished.", interrupted=True)


class Performer:
    def __init__(self, root: Path, tell: Callable[[str], None]) -> None:
        self._root = root
        self._tell = tell
        self.watch = Watch()
        self.pool = Pool(root, self.watch, tell)

    def perform(self, order: Order) -> Outcome:
        job, lines = order.job, list[str]()

        def note(text: str) -> None:
            lines.append(f"{iso(now())} {text}")

        lines += [f"parameter {name} = {value}" for name, value in job.params.items()]
        if job.work is None:
            outcome = Outcome("skipped", message=job.skip)
        elif job.dry_run:
            outcome = Outcome("succeeded", message="Its state is dry-run, so nothing was run.")
        else:
            lines += [job.work.query.strip()] if isinstance(job.work, RunSql) else []
            outcome = self._with_retries(order, job.work, note, lines.append)
        lines += [f"output {name} = {value}" for name, value in outcome.outputs.items()]
        note(f"{outcome.status}. {outcome.message}".rstrip())
        hide = order.secrets.hidden_in
        log = "".join(line.removesuffix("\n") + "\n" for line in lines if line)
        return replace(outcome, message=hide(outcome.message), log=hide(log))

    def _with_retries(
        self, order: Order, work: RunWork, note: Callable[[str], None], log: Callable[[str], None]
    ) -> Outcome:
        attempt = 0
        while True:
            attempt += 1
            note(f"attempt {attempt} of {order.job.retries + 1}")
            try:
                return replace(_outcome_of(order, self._attempt(order, work, log), attempt), attempts=attempt)
            except Stopped:
                return replace(STOPPED, attempts=attempt)
            except WorkFailed as failure:
                message = order.discretion.message_of(failure)
                is_outage = isinstance(failure, Unreachable)
                if attempt > order.job.retries:
                    return Outcome("failed", message=message, attempts=attempt, is_outage=is_outage)
                pause = min(2 ** (attempt - 1), _LONGEST_PAUSE)
                note(f"failed, and is tried again in {pause} s. {message}")
            if self.watch.stopping.wait(pause):
                return replace(STOPPED, attempts=attempt)

    def _attempt(self, order: Order, work: RunWork, log: Callable[[str], None]) -> Loaded:
        if order.preparation:
            self._with_databases(order, partial(_prepare, order.preparation))
        return _PERFORM[type(work)](self, order, work, log)

    def _with_databases(self, order: Order, action: Callable[[dict[str, Engine]], Answer]) -> Answer:
        databases = {name: each for name, each in order.addresses.items() if each.type not in STORE_TYPES}
        return self.pool.use_all(databases, action, order.job.timeout)

    def _sql(self, order: Order, work: RunSql, log: Callable[[str], None]) -> Loaded:
        loaded = self._with_databases(order, lambda engines: engines[work.connection].load(work, order.load))
        order.secrets.refuse_in({name: value for name, value in loaded.outputs.items() if value and order.job.secrets})
        return loaded

    def _script(self, order: Order, work: RunScript, log: Callable[[str], None]) -> Loaded:
        with self.pool.left_alone(next(iter(order.addresses.values()), None)):
            outputs = run_script(work, self._root, self.watch, order.job.timeout, log)
        order.secrets.refuse_in(outputs)
        return Loaded(outputs=dict(outputs))

    def _copy(self, order: Order, work: Copy, log: Callable[[str], None]) -> Loaded:
        from reconciler.running.copying.outputs import run_copy  # which loads Arrow

        return self._with_ends(order, lambda ends: run_copy(work, ends, order.load, log))

    def _export(self, order: Order, work: Export, log: Callable[[str], None]) -> Loaded:
        from reconciler.running.exporting.writing import run_export

        key = order.mask_key
        assert key is not None
        return self._with_ends(order, lambda ends: run_export(work, ends, key, order.locks, log, self._tell))

    def _with_ends(self, order: Order, action: Callable[["Ends"], Loaded]) -> Loaded:
        from reconciler.running.copying.ends import Ends

        def copy(engines: dict[str, Engine]) -> Loaded:
            ends = Ends(engines.__getitem__, order.addresses, self._root)
            with ends, self.watch.over(ends.cancel, order.job.timeout):
                return action(ends)

        return self._with_databases(order, copy)


_PERFORM: dict[type, Callable[[Performer, Order, Any, Callable[[str], None]], Loaded]] = {
    RunSql: Performer._sql,
    RunScript: Performer._script,
    Copy: Performer._copy,
    Export: Performer._export,
}


def _prepare(publications: Sequence[Publication], engines: dict[str, Engine]) -> None:
    for publication in publications:
        for connection, work in placed_work(publication, engines.__getitem__).items():
            engines[connection].publish(work, uuid4().hex, lambda: None)


def _outcome_of(order: Order, loaded: Loaded, attempt: int) -> Outcome:
    given = {name: loaded.outputs.get(name) for name in order.job.outputs}
    chosen = {name: order.job.outputs[name].default if value is None else value for name, value in given.items()}
    outputs = {name: value for name, value in chosen.items() if value is not None}
    if not loaded.earlier:
        warned = f"Data tests warn: {'; '.join(loaded.warnings)}." if loaded.warnings else ""
        return Outcome("succeeded", loaded.rows, " ".join([warned, *loaded.notes]).strip(), outputs)
    message = f"It has already loaded {order.period}"
    if order.trigger == "schedule" or attempt > 1:  # an attempt may commit, and then lose its connection
        return Outcome("succeeded", loaded.rows, f"{message}, so nothing was added.", outputs)
    if order.trigger == "manual":
        return Outcome("failed", message=f"{message}, and would double its rows. To append anyway, give --again.")
    return Outcome("skipped", message=f"{message}.", outputs=outputs)
