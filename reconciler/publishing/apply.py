"""`apply` and `republish`: verify the approvals on prod, publish what is approved, and run what is due."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from reconciler.approval.backlog import release_of, waiting_edits
from reconciler.approval.verifier import ApprovalVerifier
from reconciler.git.refs import HEADS, complete_history, shared_branch
from reconciler.index.analysis import Graph
from reconciler.index.index import live_state
from reconciler.index.workspace import Workspace, open_ledger
from reconciler.ledger import ledger as ledger_branch
from reconciler.ledger.lease import Lease, hold_lease
from reconciler.ledger.ledger import Ledger, LedgerMoved
from reconciler.ledger.records import FIRST_FORMAT, Header, Waiting
from reconciler.model.builds import BuildResult
from reconciler.model.diagnostics import CannotRun, Finding
from reconciler.model.graphs import reachable
from reconciler.model.repo_state import downstream_graph
from reconciler.model.results import Result, Run
from reconciler.planning.decision import analyse_offered
from reconciler.planning.selectors import select
from reconciler.publishing.claims import Claims
from reconciler.publishing.drift import DriftReport, find_drift
from reconciler.publishing.ledger_writer import (
    LedgerWriter,
    marks_after_rebuilds,
    record_marks,
    settle_first_loads,
    settle_runs,
)
from reconciler.publishing.progress import ApplyProgress, clear_build_areas
from reconciler.publishing.publisher import Publisher
from reconciler.running.builds.first_loads import first_loads
from reconciler.running.builds.session import BuildSession
from reconciler.running.builds.unfilled_inputs import waiting_for_inputs
from reconciler.running.runner import run_published
from reconciler.running.task_set import LiveTasks


class Baseline(NamedTuple):
    """A commit to take as approved without a review: `--bootstrap` or `--rebaseline`."""

    commit: str
    reason: str
    is_first: bool  # a bootstrap


class ApplyOptions(NamedTuple):
    run: bool = False
    dry_run: bool = False
    repair: bool = False
    in_ci: bool = False
    baseline: Baseline | None = None
    retry: tuple[Sequence[str], str | None] | None = None  # selectors and a release's name, for `republish`
    repeats_failed_builds: bool = True  # else one is tried again only once its version or its inputs change


class ApplyOutcome(NamedTuple):
    results: Sequence[Result]
    findings: Sequence[Finding] = ()  # of prod's unreadable files
    runs: Sequence[Run] = ()
    repairs: DriftReport | None = None
    builds: Sequence[BuildResult] = ()
    build_runs: Sequence[Run] = ()  # a build that fails the release shows in the results

    @property
    def is_fine(self) -> bool:
        ran = all(run.status in ("succeeded", "skipped") for run in self.runs)
        if self.repairs and (self.repairs.findings or not all(each.repaired for each in self.repairs.drifted)):
            return False
        return ran and not self.findings and all(result.status == "published" for result in self.results)


def apply(workspace: Workspace, options: ApplyOptions) -> ApplyOutcome:
    complete_history(workspace.refs)
    # An apply that has nothing to do, or whose baseline is refused, must push nothing: not even the lease, which
    # would become the default branch of an empty repository.
    if options.baseline:
        _baseline_commit(workspace, options.baseline)
    verifier = ApprovalVerifier(workspace, _ledger_for(workspace, options.baseline))
    if options.dry_run:
        with _progress(workspace, options) as progress:
            return _publish(workspace, options, verifier, None, progress).outcome
    if _has_work(workspace, options, verifier):
        outcome = _publish_and_run(workspace, options)
    else:
        outcome = _outcome(options, verifier, [])
    _record_rebuilds(workspace)
    return outcome


def _has_work(workspace: Workspace, options: ApplyOptions, verifier: ApprovalVerifier) -> bool:
    ledger = verifier.ledger
    is_unfinished = ledger.header.is_unfinished(time.time()) or ledger.waiting.keys() or ledger.stale.keys()
    is_asked = options.baseline or options.repair or options.retry
    return bool(is_unfinished or is_asked or _prod_tip(workspace, verifier) != ledger.header.examined)


class _Round(NamedTuple):
    """What one turn with the lease has left."""

    outcome: ApplyOutcome
    publisher: Publisher
    ledger: Ledger


@contextmanager
def _progress(workspace: Workspace, options: ApplyOptions) -> Iterator[ApplyProgress]:
    with BuildSession(workspace) as session, Claims(workspace) as claims:
        yield ApplyProgress(
            session, claims, wants_runs=options.run, repeats_failed_builds=options.repeats_failed_builds
        )


def _publish_and_run(workspace: Workspace, options: ApplyOptions) -> ApplyOutcome:
    """Publish, and run what is owed. That takes several rounds where builds read the tables of new Pipelines."""
    runs, repairs = list[Run](), None
    with _progress(workspace, options) as progress:
        while True:
            outcome, publisher, ledger = _publish_under_lease(workspace, options, progress)
            progress.session.pool.close_idle()
            options, repairs = options._replace(baseline=None, repair=False), repairs or outcome.repairs
            runs += _make_first_loads(workspace, ledger, publisher.live, progress)
            if publisher.being_built and not progress.results:
                progress.claims.wait_for_others(ledger)
            elif not publisher.awaits_first_loads:
                break
    results = [*outcome.results, *publisher.results_being_built()]
    outcome = outcome._replace(
        results=results, repairs=repairs, builds=list(progress.builds.values()), build_runs=progress.session.runs
    )
    return _with_runs(workspace, options, outcome._replace(runs=runs), ledger, publisher.live)


def _publish_under_lease(workspace: Workspace, options: ApplyOptions, progress: ApplyProgress) -> _Round:
    with hold_lease(workspace.git.directory, workspace.tell) as lease:
        while True:
            verifier = ApprovalVerifier(workspace, _ledger_for(workspace, options.baseline))
            began_at, results = verifier.ledger.commit, dict(progress.results)
            try:
                return _publish(workspace, options, verifier, lease, progress)
            except LedgerMoved:
                # Another apply went on during a long build, or the last push of a holder that died has arrived late.
                lease.confirm()
                progress.session.memory.checksums.clear()
                progress.session.memory.restatements.clear()
                if verifier.ledger.commit == began_at:
                    progress.results = results
                else:
                    options = options._replace(baseline=None)


def _make_first_loads(workspace: Workspace, ledger: Ledger, live: Graph, progress: ApplyProgress) -> list[Run]:
    """Make the first loads that are owed. No lease is held."""
    if not (owed := set(ledger.header.first_loads) - progress.tried_loads):
        return []
    progress.tried_loads |= owed
    results, runs = first_loads(LiveTasks(workspace, ledger, live), owed)
    progress.builds |= {result.id: result for result in results}
    if results:
        with hold_lease(workspace.git.directory, workspace.tell):
            settle_first_loads(open_ledger(workspace, fetch=True), [result.id for result in results])
    return runs


def _publish(
    workspace: Workspace,
    options: ApplyOptions,
    verifier: ApprovalVerifier,
    lease: Lease | None,
    progress: ApplyProgress,
) -> _Round:
    """Go through the phases that change the ledger. With no lease, they are a dry run."""
    ledger, writer, repairs = verifier.ledger, LedgerWriter(workspace, verifier, lease), None
    header = ledger.header
    publisher = Publisher(workspace, writer, progress, in_ci=options.in_ci and not writer.is_dry_run)
    # 1. Finish an interrupted apply. A newer approval would hide which version the databases may have already.
    if ledger.header.intent:
        publisher.publish(ledger.header.intent, was_checked=True)
        writer.save("Finish an apply that was interrupted", publisher.unsettled)
    # 2. Verify the reviews of what has been merged since the last apply.
    if not options.retry:
        _verify_approvals(workspace, options.baseline, verifier, publisher)
    # 3. Repair drift, which may be why a waiting version failed.
    if options.repair and not writer.is_dry_run:
        repairs = find_drift(workspace, ledger, publisher.live, publisher.live.ids(), writer.guard)
    # 4. Build and test what is approved, and switch to it.
    publisher.publish(_to_retry(workspace, ledger, *options.retry) if options.retry else None)
    # 5. Clear up, and record the results.
    if not writer.is_dry_run:
        clear_build_areas(ledger, publisher.live, progress)
    is_changed = replace(ledger.header, examined=header.examined, paths=header.paths) != header
    if verifier.has_changes or ledger.new_results or ledger.header.intent or is_changed or writer.has_saved:
        names = sorted({result.release.name for result in publisher.results.values()})
        writer.save(f"Apply {', '.join(names[:5]) or ledger.header.examined[:10]}", publisher.unsettled, publisher.live)
    outcome = _outcome(options, verifier, list(publisher.results.values()))
    return _Round(outcome._replace(repairs=repairs, builds=list(progress.builds.values())), publisher, ledger)


def _verify_approvals(
    workspace: Workspace, baseline: Baseline | None, verifier: ApprovalVerifier, publisher: Publisher
) -> None:
    ledger = verifier.ledger
    if baseline:
        commit = _baseline_commit(workspace, baseline)
        name = "bootstrap" if baseline.is_first else f"rebaseline-{commit[:10]}"
        verifier.approve_baseline(commit, name, workspace.git.user_email or "unknown", baseline.reason)
    workspace.refs.refresh(HEADS + verifier.branch("dev"))
    in_doubt = {} if baseline else {id: ledger.waiting.get(id) for id in sorted(publisher.unsettled)}
    for _ in verifier.verify_in_steps(_prod_tip(workspace, verifier)):
        _refuse_to_overtake(ledger, in_doubt)
        publisher.publish()
        in_doubt = {id: ledger.waiting.get(id) for id in sorted(publisher.unsettled)}
    _refuse_to_overtake(ledger, in_doubt)


def _with_runs(
    workspace: Workspace, options: ApplyOptions, outcome: ApplyOutcome, ledger: Ledger, live: Graph
) -> ApplyOutcome:
    """Run the owed run-once tasks, and those that a `--run` has asked for, and add them to the outcome.

    No lease is held.
    """
    requested = ledger.header.requested_runs
    ids = [id for id in requested if not ledger.waiting.get(id)]
    if options.run and outcome.repairs:
        ids += [each.id for each in outcome.repairs.drifted if each.repaired]
    # A run waits for its object's overdue refresh.
    owed = {id: token for id, token in ledger.header.unrun.items() if not ledger.stale.get(id)}
    waits, runs = waiting_for_inputs(LiveTasks(workspace, ledger, live), owed, ids) if owed else ([], [])
    due = owed.keys() - {*(each.id for each in waits), *(each.id for each in runs)}
    runs += run_published(workspace, ledger, live, ids, due) if ids or due else []
    done = [run.id for run in runs if run.id in owed and run.status in ("succeeded", "skipped")]
    if done or requested:
        with hold_lease(workspace.git.directory, workspace.tell):
            settle_runs(open_ledger(workspace, fetch=True), owed, done, requested)
    return outcome._replace(runs=[*outcome.runs, *runs], builds=[*outcome.builds, *waits])


def _record_rebuilds(workspace: Workspace) -> None:
    """Drop from the ledger the marks of old rows that runs have replaced since."""
    seen = open_ledger(workspace, fetch=False)
    if (left := marks_after_rebuilds(workspace, seen)) is not None:
        with hold_lease(workspace.git.directory, workspace.tell):
            if (ledger := open_ledger(workspace, fetch=True)).commit == seen.commit:  # else the next apply does it
                record_marks(ledger, left)
                ledger.save("Record which tables no longer hold masked rows", {})


def _outcome(options: ApplyOptions, verifier: ApprovalVerifier, results: list[Result]) -> ApplyOutcome:
    if options.retry:
        return ApplyOutcome(results)
    unapproved = [record.result for _, record in verifier.ledger.unapproved.items()]
    return ApplyOutcome(
        results + unapproved, [each for found in verifier.merged.unreadable().values() for each in found]
    )


def _prod_tip(workspace: Workspace, verifier: ApprovalVerifier) -> str:
    return shared_branch(workspace.refs, verifier.branch("prod"), "prod").commit or ""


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


def _refuse_to_overtake(ledger: Ledger, in_doubt: dict[str, Waiting | None]) -> None:
    # A newer version's renames lead from the live one. From the wrong one, they would put rows in other columns.
    if overtaken := [id for id, was in in_doubt.items() if ledger.waiting.get(id) != was]:
        raise CannotRun(
            f"a newer release changes {', '.join(overtaken)}, and the database cannot be asked whether the last "
            "one took effect",
            "see `reconcile history` for its error, fix that and apply again; if the database is gone for good, "
            "run `reconcile apply --rebaseline ID --reason TEXT`",
        )


def _to_retry(workspace: Workspace, ledger: Ledger, selectors: Sequence[str], release: str | None) -> set[str]:
    """Return the ids that `republish` names, with those that were cancelled, or not refreshed, for want of them."""
    edits = waiting_edits(ledger)
    due = {*edits, *ledger.stale.keys()}
    among = "object that failed or was cancelled"
    state, requires = analyse_offered(live_state(workspace, ledger), edits)
    chosen = select(selectors, due, lambda id: edits[id].versions if id in edits else (), among, lambda: [state])
    if release:
        if not ledger.releases.parts(release):
            raise CannotRun(f"there is no release {release!r}", "see `reconcile history` for their names")
        chosen |= {id for id in due if release_of(ledger, id).name == release}
    cancelled = {id for id, each in ledger.waiting.items() if each.last and each.last.status == "cancelled"}

    def waiting_for(id: str) -> set[str]:
        refreshes = downstream_graph(state, [id]).keys() & (due - edits.keys())
        return refreshes | {other for other in cancelled if id in requires.get(other, ())}

    return reachable(chosen, waiting_for)
