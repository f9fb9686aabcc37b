"""`apply` and `republish`: examine prod, then publish, under the lease."""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from reconciler.catalog import cache
from reconciler.catalog.graph import Graph
from reconciler.catalog.index import index_for_ledger, live_snapshot
from reconciler.catalog.sources import SourceMaps
from reconciler.catalog.timeline import Timeline
from reconciler.catalog.workspace import Workspace
from reconciler.model.errors import CannotRun
from reconciler.model.findings import Finding
from reconciler.model.keys import TABLE
from reconciler.model.results import Result, Run
from reconciler.model.snapshot import facts_in
from reconciler.planning.decision import Decision
from reconciler.planning.selectors import select
from reconciler.publishing.backlog import release_of, waiting_edits
from reconciler.publishing.drift import DriftReport, survey
from reconciler.publishing.examiner import MERGED_FOLDER, Examiner
from reconciler.publishing.once import settle_runs
from reconciler.publishing.publisher import Publisher
from reconciler.publishing.retained_marks import marks_after_rebuilds, record_marks
from reconciler.repo import ledger as ledger_branch
from reconciler.repo.branches import complete_history, shared_branch
from reconciler.repo.commits import FileEdits
from reconciler.repo.lease import hold_lease
from reconciler.repo.ledger import Ledger, LedgerMoved
from reconciler.repo.records import FIRST_FORMAT, Header, Waiting
from reconciler.repo.refs import HEADS


class Baseline(NamedTuple):
    commit: str
    reason: str
    is_first: bool  # a bootstrap


class Options(NamedTuple):
    run: bool = False
    dry_run: bool = False
    repair: bool = False
    in_ci: bool = False
    baseline: Baseline | None = None
    retry: tuple[Sequence[str], str | None] | None = None  # selectors and a release's name, for `republish`


class Outcome(NamedTuple):
    results: Sequence[Result]
    findings: Sequence[Finding] = ()  # of prod's unreadable files
    runs: Sequence[Run] = ()
    repairs: DriftReport | None = None
    to_run: Collection[str] = ()  # the published objects whose next run may give other rows

    @property
    def is_fine(self) -> bool:
        ran = all(run.status in ("succeeded", "skipped") for run in self.runs)
        if self.repairs and (self.repairs.findings or not all(each.repaired for each in self.repairs.drifted)):
            return False
        return ran and not self.findings and all(result.status == "published" for result in self.results)


def open_ledger(workspace: Workspace, *, fetch: bool) -> Ledger:
    refs = workspace.refs
    commit = refs.current(ledger_branch.REF) if fetch else refs.last_seen(ledger_branch.REF)
    if ledger := Ledger.at(refs, commit or refs.current(ledger_branch.REF), workspace.prefix):
        return ledger
    raise CannotRun(
        f"there is no ledger (the branch {ledger_branch.BRANCH}), so nothing is known to be approved",
        f"the first time, run `reconcile apply --bootstrap COMMIT` with the id from `git rev-parse {workspace.prod}`;"
        " if the branch was deleted, push it again from a clone that has it",
    )


def apply(workspace: Workspace, options: Options) -> Outcome:
    outcome = _publish_and_run(workspace, options)
    if not options.dry_run:
        _record_rebuilds(workspace)
    return outcome


def _record_rebuilds(workspace: Workspace) -> None:
    """Drop from the ledger the marks of old rows that runs have replaced since."""
    seen = open_ledger(workspace, fetch=False)
    if (left := marks_after_rebuilds(workspace, seen)) is not None:
        with hold_lease(workspace.git.directory, workspace.tell):
            if (ledger := open_ledger(workspace, fetch=True)).commit == seen.commit:  # else the next apply does it
                record_marks(ledger, left)
                ledger.save("Record which tables no longer hold masked rows", {})


def _publish_and_run(workspace: Workspace, options: Options) -> Outcome:
    complete_history(workspace.refs)
    # An apply that has nothing to do, or whose baseline is refused, must push nothing: not even the lease, which
    # would become the default branch of an empty repository.
    if options.baseline:
        _baseline_commit(workspace, options.baseline)
    glance = _Apply(workspace, options, lambda: None)
    if options.dry_run or not (options.baseline or glance.has_work()):
        return glance.rehearse()
    with hold_lease(workspace.git.directory, workspace.tell) as lease:
        try:
            session = _Apply(workspace, options, lease.confirm)
            outcome, live = session.publish()
        except LedgerMoved:  # the last push of a holder that died may arrive after this one has read the ledger
            session = _Apply(workspace, options, lease.confirm)
            outcome, live = session.publish()
    published = [result.id for result in outcome.results if result.id in outcome.to_run and result.change != "delete"]
    published += [each.id for each in outcome.repairs.drifted if each.repaired] if outcome.repairs else []
    owed = session.owed
    if not (options.run or owed):
        return outcome
    from reconciler.running.executor import run_published  # which a plan need not load

    runs = run_published(workspace, session.ledger, live, published if options.run else (), owed)
    if done := [run.id for run in runs if run.id in owed and run.status in ("succeeded", "skipped")]:
        with hold_lease(workspace.git.directory, workspace.tell):
            settle_runs(open_ledger(workspace, fetch=True), owed, done)
    return outcome._replace(runs=runs)


def _baseline_commit(workspace: Workspace, baseline: Baseline) -> str:
    """Return the full id of the commit to take as approved. It must be on the prod branch that the team shares."""
    git = workspace.git
    tip = shared_branch(workspace.refs, workspace.prod, "prod").commit or ""
    # A branch name would approve whatever was pushed last, each time that the job runs.
    commit = git.resolve(baseline.commit) if re.fullmatch(r"[0-9a-f]{7,64}", baseline.commit) else None
    if commit is None or not git.is_ancestor(commit, tip):
        raise CannotRun(
            f"{baseline.commit!r} is not the id of a commit on {workspace.prod}",
            f"give the id of the commit that you trust; {workspace.prod} is at {tip}",
        )
    return commit


def _ledger_for(workspace: Workspace, baseline: Baseline | None) -> Ledger:
    if baseline is None:
        return open_ledger(workspace, fetch=True)
    ledger = Ledger.at(workspace.refs, workspace.refs.current(ledger_branch.REF), None)
    if baseline.is_first and ledger:
        raise CannotRun(
            "there is a ledger already", "run `reconcile apply`; to start anew from a commit, use --rebaseline"
        )
    if baseline.is_first:
        return Ledger(workspace.refs, None, Header(FIRST_FORMAT, workspace.prefix, "", ()))
    return ledger or open_ledger(workspace, fetch=False)


class _Apply:
    def __init__(self, workspace: Workspace, options: Options, guard: Callable[[], None]) -> None:
        self._workspace = workspace
        self._options = options
        self._guard = guard
        self.ledger = _ledger_for(workspace, options.baseline)
        self._examiner = Examiner(workspace, self.ledger)

    def has_work(self) -> bool:
        ledger, options = self.ledger, self._options
        is_unfinished = ledger.header.intent or ledger.header.unrun or ledger.waiting.keys() or ledger.stale.keys()
        return bool(is_unfinished or options.repair or options.retry or self._tip() != ledger.header.examined)

    def _tip(self) -> str:
        return shared_branch(self._workspace.refs, self._examiner.branch("prod"), "prod").commit or ""

    @property
    def owed(self) -> dict[str, str]:
        """A run waits for its object's overdue refresh."""
        return {id: token for id, token in self.ledger.header.unrun.items() if not self.ledger.stale.get(id)}

    def rehearse(self) -> Outcome:
        publisher = None
        if self._options.dry_run:
            self._examine()
            live = live_snapshot(self._workspace, self.ledger)
            publisher = Publisher(self._workspace, self.ledger, live, lambda *_: None, self._guard)
            publisher.rehearse()
        return self._outcome(publisher)

    def publish(self) -> tuple[Outcome, Graph]:
        ledger, guard = self.ledger, self._guard
        publisher = Publisher(self._workspace, ledger, live_snapshot(self._workspace, ledger), self._intend, guard)
        repairs = None
        if ledger.header.intent:
            # First, since a newer approval would hide which version the databases may already have.
            publisher.publish(ledger.header.intent, was_cleared=True)
            self._save("Finish an apply that was interrupted", publisher.unsettled)
        if self._options.retry:
            publisher.publish(self._to_retry(*self._options.retry))
        else:
            self._examine(publisher)
            if self._options.repair:  # first, since what is waiting may have failed for the drift
                repairs = survey(self._workspace, ledger, publisher.live, publisher.live.ids(), guard)
            publisher.publish()
        if self._examiner.has_news or ledger.new_results or ledger.header.intent or publisher.results:
            names = sorted({result.release.name for result in publisher.results.values()})
            message = f"Apply {', '.join(names[:5]) or ledger.header.examined[:10]}"
            self._save(message, publisher.unsettled, self._index(publisher.live))
        return self._outcome(publisher)._replace(repairs=repairs, to_run=publisher.with_new_rows), publisher.live

    def _examine(self, publisher: Publisher | None = None) -> None:
        workspace, examiner, baseline = self._workspace, self._examiner, self._options.baseline
        if baseline:
            self._take_baseline(baseline)
        workspace.refs.refresh(HEADS + examiner.branch("dev"))
        in_doubt = self._waiting(publisher.unsettled if publisher and not baseline else ())

        def catch_up(publisher: Publisher) -> None:
            nonlocal in_doubt
            self._refuse_to_overtake(in_doubt)
            publisher.publish()
            in_doubt = self._waiting(publisher.unsettled)

        examiner.examine(self._tip(), partial(catch_up, publisher) if publisher else None)
        self._refuse_to_overtake(in_doubt)

    def _waiting(self, ids: Collection[str]) -> dict[str, Waiting | None]:
        return {id: self.ledger.waiting.get(id) for id in sorted(ids)}

    def _refuse_to_overtake(self, in_doubt: dict[str, Waiting | None]) -> None:
        # A newer version's renames lead from the live one. From the wrong one, they would put rows in other columns.
        if overtaken := [id for id, was in in_doubt.items() if self.ledger.waiting.get(id) != was]:
            raise CannotRun(
                f"a newer release changes {', '.join(overtaken)}, and the database cannot be asked whether the last "
                "one took effect",
                "see `reconcile history` for its error, mend that and apply again; if the database is gone for good, "
                "run `reconcile apply --rebaseline ID --reason TEXT`",
            )

    def _take_baseline(self, baseline: Baseline) -> None:
        git, commit = self._workspace.git, _baseline_commit(self._workspace, baseline)
        name = "bootstrap" if baseline.is_first else f"rebaseline-{commit[:10]}"
        who = (git.config("user.email") or "unknown").lower()
        self._examiner.take_as_approved(commit, name, who, baseline.reason)

    def _to_retry(self, selectors: Sequence[str], release: str | None) -> set[str]:
        ledger = self.ledger
        edits = waiting_edits(ledger)
        due = {*edits, *ledger.stale.keys()}
        among = "object that failed or was cancelled"
        chosen = select(selectors, due, lambda id: edits[id].versions if id in edits else (), among)
        if release:
            if not ledger.releases.parts(release):
                raise CannotRun(f"there is no release {release!r}", "see `reconcile history` for their names")
            chosen |= {id for id in due if release_of(ledger, id).name == release}
        return chosen

    def _intend(self, decision: Decision, unsettled: Collection[str]) -> None:
        ids = [id for step in decision.order.steps for id in step]
        if self._options.in_ci:
            _refuse_throwaway_databases(self._workspace, decision, ids)
        self._save("Record what is about to be published", {*ids, *unsettled})

    def _save(self, message: str, intent: Collection[str], index: FileEdits | None = None) -> None:
        ledger = self.ledger
        ledger.header = replace(ledger.header, intent=tuple(sorted(intent)))
        self._guard()
        ledger.save(message, {**cache.files_of(MERGED_FOLDER, self._examiner.merged.maps), **(index or {})})
        self._examiner.merged.maps = SourceMaps.stored_in(self._workspace.git, ledger.folder(MERGED_FOLDER))

    def _index(self, live: Graph) -> FileEdits:
        workspace, ledger, merged = self._workspace, self.ledger, self._examiner.merged
        index = index_for_ledger(workspace, ledger, merged, live, {*ledger.waiting.keys(), *ledger.unapproved.keys()})
        if dev := workspace.refs.last_seen(HEADS + self._examiner.branch("dev")):
            with suppress(CannotRun):  # whatever is wrong with dev is no reason to lose these results
                index |= Timeline(workspace, merged, dev, ledger.header.examined).for_ledger()
        return index

    def _outcome(self, publisher: Publisher | None) -> Outcome:
        results = list(publisher.results.values()) if publisher else []
        if self._options.retry:
            return Outcome(results)
        results += [record.result for _, record in self.ledger.unapproved.items()]
        return Outcome(results, [each for problems in self._examiner.merged.unreadable().values() for each in problems])


def _refuse_throwaway_databases(workspace: Workspace, decision: Decision, ids: Collection[str]) -> None:
    facts = (decision.candidate.facts(id) or facts_in(decision.base, id) for id in ids)
    used = {key for each in facts for key, need in each.needs.items() if need.access and not key.startswith(TABLE)}
    for connection in filter(None, map(decision.candidate.object, sorted(used))):
        path = connection.spec.get("prod", {}).get("path")
        if path and (workspace.root / Path(path).expanduser()).resolve().is_relative_to(workspace.git.directory):
            raise CannotRun(
                f"the database of {connection.id}, {path}, is inside the checkout, which this CI job throws away",
                "give it an absolute path on a disk that lasts, or run `reconcile apply` on the production host",
            )
