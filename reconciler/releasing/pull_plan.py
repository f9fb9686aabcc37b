"""Plans a pull request, or a commit of GitHub's merge queue, and keeps its one comment: plan, then rehearsal."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from reconciler.approval.backlog import prod_of
from reconciler.forges.ci import CiJob, queued_commits
from reconciler.forges.protocol import Forbidden, Forge
from reconciler.git.commits import commits_between
from reconciler.git.refs import branch, revision, shared_branch
from reconciler.index.index import IndexedTree
from reconciler.index.workspace import Workspace
from reconciler.model.diagnostics import CannotRun, Finding, sorted_findings
from reconciler.model.plans import Plan, PullRequest, ReadCommit, Verdict
from reconciler.model.results import Rehearsal
from reconciler.planning.policy import disqualification, objection_to
from reconciler.releasing.merge_plan import MergePlanner
from reconciler.releasing.states import LedgerStatus
from reconciler.views.diffs import plan_summary
from reconciler.views.markdown import plan_markdown
from reconciler.views.rehearsal import rehearsal_markdown

MARKER = "<!-- reconcile plan -->"
_SECTION = "\n\n<!-- reconcile rehearsal "  # users' text never starts a line
_OUT_OF_DATE = "### Rehearsal: out of date\n\nThe change is no longer the one that was rehearsed. Rehearse it again."


def update_plan_comment(forge: Forge, number: int, plan: Plan) -> None:
    _, has_section, rest = (forge.comment(number, MARKER) or "").partition(_SECTION)
    section = has_section + rest
    if section and not section.startswith(_heading(plan.digest)):
        section = f"{_heading('outdated')}\n{_OUT_OF_DATE}"
    forge.keep_comment(number, MARKER, _plan_part(forge, plan) + section)


def update_rehearsal_comment(
    forge: Forge, number: int, commit: str, plan: Plan, rehearsal: Rehearsal, tell: Callable[[str], None]
) -> None:
    if forge.pull(number).head != commit:  # asked anew, since a rehearsal takes a while
        tell("warning: the rehearsal is not on the pull request, which has a newer commit")
        return
    above = (forge.comment(number, MARKER) or "").partition(_SECTION)[0]
    if plan.digest not in above or len(above) > forge.comment_limit - _section_room(forge):
        above = _plan_part(forge, plan)
    heading = f"{_heading(plan.digest)}\n"
    section = heading + rehearsal_markdown(rehearsal, _section_room(forge) - len(heading))
    try:
        forge.keep_comment(number, MARKER, above + section)
    except Forbidden as error:
        tell(f"warning: the rehearsal is not on the pull request, as this token may only read: {error.message}")


def _heading(digest: str) -> str:
    return f"{_SECTION}{digest} -->"


def _plan_part(forge: Forge, plan: Plan) -> str:
    return f"{MARKER}\n{plan_markdown(plan, forge.comment_limit - _section_room(forge) - len(MARKER) - 1)}"


def _section_room(forge: Forge) -> int:
    """Return the room that is always left for the rehearsal, so that neither part has to shorten the other."""
    return forge.comment_limit // 4


def plan_queue(workspace: Workspace, base: str, commit: str, *, require_approval: bool) -> tuple[Plan, Forge]:
    """Plan the last pull request in `commit`, on top of those ahead of it.

    An error in one of those blocks it too, since GitHub can merge a whole group when only its last commit passes.
    """
    refs = workspace.refs
    queued = queued_commits(refs, base)  # before the base, so that an entry which merges meanwhile is in one of them
    planner = MergePlanner(workspace, shared_branch(refs, base, "prod"), online=True)
    tip, forge = planner.base.commit or "", planner.status.forge
    if commit not in queued or commit == tip or not workspace.git.is_ancestor(tip, commit):
        raise CannotRun(
            f"commit {commit[:10]} is not waiting in the merge queue of {base}, or {base} has moved since",
            "if its pull request is still open and has left the queue, add it again",
        )

    def plan_entry(id: str) -> Plan:
        head = ReadCommit("head", f"pull request {queued[id]} in the merge queue", id)
        return planner.plan(head, forge.pull(queued[id]), require_approval=require_approval)

    errors_ahead: list[Finding] = []
    for entry in reversed(commits_between(workspace.git, tip, commit).values()):
        if entry.id in queued and entry.id != commit:
            errors_ahead += (finding for finding in plan_entry(entry.id).findings if finding.severity == "error")
            planner.assume_merged(forge.pull(queued[entry.id]), entry)
    plan = plan_entry(commit)
    return replace(plan, findings=sorted_findings([*plan.findings, *errors_ahead])), forge


class MergePlanOptions(NamedTuple):
    head: str | None = None
    base: str | None = None
    number: int | None = None
    comment: bool = False
    require_approval: bool = False


class PlannedMerge(NamedTuple):
    plan: Plan
    status: LedgerStatus
    commit: str  # the head that was planned
    pull: PullRequest | None
    summary_file: Path | None  # of the pull request's own CI job

    def add_to_summary(self, markdown: Callable[[], str]) -> None:
        _add_to_summary(self.summary_file, markdown)


def plan_merge(workspace: Workspace, options: MergePlanOptions, job: CiJob | None) -> Plan:
    if job and job.in_merge_queue and job.base and job.head and not (options.head or options.base or options.number):
        plan, forge = plan_queue(workspace, job.base, job.head, require_approval=options.require_approval)
        _add_to_summary(job.summary_file, lambda: plan_markdown(plan))
        if options.comment:  # the comment stays as it was reviewed; the queue waits only for the status
            _set_status(forge, job.head, plan)
        return plan
    merge = planned_merge(workspace, options, job)
    merge.add_to_summary(lambda: plan_markdown(merge.plan))
    if merge.pull and options.comment:
        # On GitLab the job's own result is the gate, and its token is a Reporter's, which cannot set a status.
        needs_status = not (job and job.system == "gitlab")
        post_plan(merge.status.forge, merge.pull, merge.commit, merge.plan, workspace.tell, needs_status=needs_status)
    return merge.plan


def planned_merge(workspace: Workspace, options: MergePlanOptions, job: CiJob | None) -> PlannedMerge:
    refs, in_job = workspace.refs, job if job and job.pull_request and not options.number else None
    online = bool(options.comment or options.require_approval or options.number)
    base_name = (in_job and in_job.base) or prod_of(workspace, fetch=online)
    base = (
        revision(refs, options.base, "base")
        if options.base
        else (shared_branch if online else branch)(refs, base_name, "prod")
    )
    planner = MergePlanner(workspace, base, online=online)
    number = options.number or (in_job.pull_request if in_job else None)
    if not (options.head or number):
        raise CannotRun("there is no pull request or branch to plan", "add `--pr N` or `--head REF`")
    pull = _pull(planner.status.forge, number, options.head, base_name) if online else None
    if options.head:
        head = revision(refs, options.head, "head")
    else:
        commit = (in_job and in_job.head) or (pull or planner.status.forge.pull(number or 0)).head
        head = fetched_head(workspace, planner.status.forge, number or 0, commit)
    if pull and pull.state == "merged":  # its plan would be empty, and would pass
        raise CannotRun(
            f"pull request {pull.number} is merged already", "see `reconcile history` for what became of it"
        )
    plan = planner.plan(head, pull, require_approval=options.require_approval)
    return PlannedMerge(plan, planner.status, head.commit or "", pull, in_job.summary_file if in_job else None)


def fetched_head(workspace: Workspace, forge: Forge, number: int, commit: str) -> ReadCommit:
    if not (workspace.git.resolve(commit) or workspace.refs.obtain(commit, forge.head_ref(number))):
        raise CannotRun(f"commit {commit[:10]} of pull request {number} cannot be fetched", "check git's credentials")
    return ReadCommit("head", f"pull request {number}", commit)


def _pull(forge: Forge, number: int | None, branch: str | None, base: str) -> PullRequest:
    if number:
        return forge.pull(number)
    for pull in forge.pulls(only_open=True):
        if pull.base == base and branch in (pull.branch, f"origin/{pull.branch}", pull.head) and not pull.from_fork:
            return pull
    raise CannotRun(f"no pull request is open from {branch} into {base}", "open one, or name it with `--pr N`")


def post_plan(
    forge: Forge, pull: PullRequest, commit: str, plan: Plan, tell: Callable[[str], None], *, needs_status: bool = True
) -> None:
    """Post the comment and the status. A token may have the right to one and not the other."""
    try:
        if commit == pull.head:  # a rerun of an old job must not replace a newer plan
            update_plan_comment(forge, pull.number, plan)
    except Forbidden as error:
        tell(f"warning: the plan is not on the pull request, as this token may only read: {error.message}")
    finally:  # an earlier success must not stand just because the comment failed
        try:
            _set_status(forge, commit, plan)
        except Forbidden as error:
            if needs_status:
                tell(f"warning: this token may not set the plan's commit status: {error.message}")


def _set_status(forge: Forge, commit: str, plan: Plan) -> None:
    forge.set_status(commit, "failure" if plan.blocked else "success", plan_summary(plan))


def _add_to_summary(file: Path | None, markdown: Callable[[], str]) -> None:
    if file:
        with file.open("a", encoding="utf-8") as summary:
            summary.write(markdown() + "\n")


class UnderReview(NamedTuple):
    plan: Plan
    is_judged: bool  # not before there is a ledger
    refusal: str  # why apply would not take it as it is now
    verdicts: dict[str, tuple[Verdict, str]]  # by reviewer, each with why it does not count
    barred: dict[str, str]  # listed as approvers, but not for this one, and why


def under_review(workspace: Workspace, pull: PullRequest, known: IndexedTree | None = None) -> UnderReview:
    base = shared_branch(workspace.refs, pull.base, "prod")
    planner = MergePlanner(workspace, base, online=True, known=known)
    head = fetched_head(workspace, planner.status.forge, pull.number, pull.head)
    plan, judgement, evidence = planner.judged_plan(head, pull)
    is_judged = planner.status.verifier is not None
    if evidence is None:
        return UnderReview(plan, is_judged, judgement.refusal, {}, {})
    listed = {person for approval in plan.approvals for person in approval.any_of}

    def objection(verdict: Verdict) -> str:
        if verdict.reviewer not in listed:
            return "they are not among its approvers"
        return objection_to(verdict, evidence) if verdict.approves else ""

    verdicts = {verdict.reviewer: (verdict, objection(verdict)) for verdict in evidence.verdicts}
    barred = {person: why for person in listed if (why := disqualification(person, evidence))}
    return UnderReview(plan, is_judged, judgement.refusal, verdicts, barred)
