"""`apply` and `republish`: verify the approvals on prod, publish what is approved, and run what is due."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from reconciler.approval.backlog import release_of, waiting_edits
from reconciler.approval.verifier import ApprovalVerifier
from reconciler.git.refs import HEADS, complete_history, shared_branch
from reconciler.index.analysis import Graph
from reconciler.index.workspace import Workspace, open_ledger
from reconciler.ledger import ledger as ledger_branch
from reconciler.ledger.lease import Lease, hold_lease
from reconciler.ledger.ledger import Ledger, LedgerMoved
from reconciler.ledger.records import FIRST_FORMAT, Header, Waiting
from reconciler.model.diagnostics import CannotRun, Finding
from reconciler.model.results import Result, Run
from reconciler.planning.selectors import select
from reconciler.publishing.drift import DriftReport, find_drift
from reconciler.publishing.ledger_writer import LedgerWriter, marks_after_rebuilds, record_marks, settle_runs
from reconciler.publishing.publisher import Publisher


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


class ApplyOutcome(NamedTuple):
    results: Sequence[Result]
    findings: Sequence[Finding] = ()  # of prod's unreadable files
    runs: Sequence[Run] = ()
    repairs: DriftReport | None = None
    needs_run: Collection[str] = ()  # the published objects whose next run may give other rows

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
        return _publish(workspace, options, verifier, None)[0]
    if _has_work(workspace, options, verifier):
        outcome = _run(workspace, options, *_publish_under_lease(workspace, options))
    else:
        outcome = _outcome(options, verifier, [])
    _record_rebuilds(workspace)
    return outcome


def _has_work(workspace: Workspace, options: ApplyOptions, verifier: ApprovalVerifier) -> bool:
    ledger = verifier.ledger
    is_unfinished = ledger.header.intent or ledger.header.unrun or ledger.waiting.keys() or ledger.stale.keys()
    is_asked = options.baseline or options.repair or options.retry
    return bool(is_unfinished or is_asked or _prod_tip(workspace, verifier) != ledger.header.examined)


def _publish_under_lease(workspace: Workspace, options: ApplyOptions) -> tuple[ApplyOutcome, Ledger, Graph]:
    def from_newest_ledger() -> tuple[ApplyOutcome, Ledger, Graph]:
        return _publish(
            workspace, options, ApprovalVerifier(workspace, _ledger_for(workspace, options.baseline)), lease
        )

    with hold_lease(workspace.git.directory, workspace.tell) as lease:
        try:
            return from_newest_ledger()
        except LedgerMoved:  # the last push of a holder that died may arrive after this one has read the ledger
            return from_newest_ledger()


def _publish(
    workspace: Workspace, options: ApplyOptions, verifier: ApprovalVerifier, lease: Lease | None
) -> tuple[ApplyOutcome, Ledger, Graph]:
    """Go through the phases that change the ledger. With no lease, they are a dry run."""
    ledger, writer, repairs = verifier.ledger, LedgerWriter(workspace, verifier, lease), None
    publisher = Publisher(workspace, writer, in_ci=options.in_ci and not writer.is_dry_run)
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
    # 4. Publish what is approved, in dependency order.
    publisher.publish(_to_retry(ledger, *options.retry) if options.retry else None)
    # 5. Record the results.
    if verifier.has_changes or ledger.new_results or ledger.header.intent or publisher.results:
        names = sorted({result.release.name for result in publisher.results.values()})
        writer.save(f"Apply {', '.join(names[:5]) or ledger.header.examined[:10]}", publisher.unsettled, publisher.live)
    outcome = _outcome(options, verifier, list(publisher.results.values()))
    return outcome._replace(repairs=repairs, needs_run=publisher.needs_run), ledger, publisher.live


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


def _run(
    workspace: Workspace, options: ApplyOptions, outcome: ApplyOutcome, ledger: Ledger, live: Graph
) -> ApplyOutcome:
    """Run the owed run-once tasks and, with `--run`, those that were published or repaired. No lease is held."""
    published = [
        result.id for result in outcome.results if result.id in outcome.needs_run and result.change != "delete"
    ]
    published += [each.id for each in outcome.repairs.drifted if each.repaired] if outcome.repairs else []
    # A run waits for its object's overdue refresh.
    owed = {id: token for id, token in ledger.header.unrun.items() if not ledger.stale.get(id)}
    if not (options.run or owed):
        return outcome
    from reconciler.running.runner import run_published  # which a plan need not load

    runs = run_published(workspace, ledger, live, published if options.run else (), owed)
    if done := [run.id for run in runs if run.id in owed and run.status in ("succeeded", "skipped")]:
        with hold_lease(workspace.git.directory, workspace.tell):
            settle_runs(open_ledger(workspace, fetch=True), owed, done)
    return outcome._replace(runs=runs)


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


def _to_retry(ledger: Ledger, selectors: Sequence[str], release: str | None) -> set[str]:
    edits = waiting_edits(ledger)
    due = {*edits, *ledger.stale.keys()}
    among = "object that failed or was cancelled"
    chosen = select(selectors, due, lambda id: edits[id].versions if id in edits else (), among)
    if release:
        if not ledger.releases.parts(release):
            raise CannotRun(f"there is no release {release!r}", "see `reconcile history` for their names")
        chosen |= {id for id in due if release_of(ledger, id).name == release}
    return chosen
