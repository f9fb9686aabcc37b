"""`check` and `submit`: checks the working tree, then commits, pushes and opens the pull request into dev."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple
from uuid import uuid4

from msgspec.structs import replace

from reconciler.approval.settings import forge_of
from reconciler.git.commits import user_identity
from reconciler.git.refs import HEADS, complete_history, find_branch, revision, shared_branch
from reconciler.index.id_lists import FOLDER
from reconciler.index.index import IndexedTree, moved, state_at
from reconciler.index.workspace import Workspace
from reconciler.model.diagnostics import CannotRun, Fault, Finding, Refused, sorted_findings
from reconciler.model.facts import TABLE, name_in
from reconciler.model.plans import WORKING_TREE, Plan, ReadCommit
from reconciler.model.pulls import PullRequest
from reconciler.model.repo_state import RepoState, facts_in, provider_of, provision_of
from reconciler.planning.decision import Decision, ReleaseRequest, decide
from reconciler.planning.edits import doubtful_deletes, releasable, with_renames
from reconciler.planning.planner import describe
from reconciler.planning.policy import Policy
from reconciler.views.check import check_markdown

LONGEST_REMARK = 128
# Whether these stop a release depends on prod and on what ships together, which a submission does not settle.
_AT_RELEASE = ("data-loss", "protected", "quota", "rule", "too-many-deletes")


class Checked(NamedTuple):
    plan: Plan
    files: list[str]  # the uncommitted ones that belong to definitions


def check(
    workspace: Workspace,
    base_name: str | None,
    person: str | None = None,
    title: str | None = None,
    *,
    live: bool = False,
) -> Checked:
    complete_history(workspace.refs)
    tree, prod = workspace.working_tree(), find_branch(workspace.refs, workspace.prod, "prod")
    base = _base(workspace, base_name, prod)
    start = state_at(workspace, base.commit)
    sources, found = start.sources.moved(tree)
    edits = releasable(found)
    hidden = doubtful_deletes(edits, sources.unreadable_since(start.sources))
    offered = with_renames({id: edit for id, edit in edits.items() if id not in hidden})
    people = {workspace.git.user_email, person or ""}
    decision = decide(start.snapshot, ReleaseRequest(offered, offered, people=lambda _: people))
    more = [problem for problems in sources.unreadable().values() for problem in problems]
    if live:
        from reconciler.releasing.live_check import live_findings  # which a plain check need not load

        more += live_findings(workspace, decision)
    elif prod and offered:
        more += _against_prod(decision, moved(start, workspace.tree(prod.commit)))
    if title and len(title) > LONGEST_REMARK:
        message = f"the title has {len(title)} characters, and becomes the remark in the pending list"
        more.append(Finding("remark", message, f"keep it to {LONGEST_REMARK}", "warning"))
    plan = describe(decision, Policy(decision.candidate.object), datetime.now(UTC), more)
    findings = sorted_findings(replace(f, severity="warning") if f.code in _AT_RELEASE else f for f in plan.findings)
    committed = start.sources.moved(tree.head)[0] if tree.changes else sources
    files = [p for p in tree.changes if sources.concerns(p) or committed.concerns(p) or p.startswith(f"{FOLDER}/")]
    readings = (ReadCommit("head", WORKING_TREE, tree.commit), base)
    return Checked(replace(plan, findings=findings, readings=readings), files)


def _base(workspace: Workspace, name: str | None, prod: ReadCommit | None) -> ReadCommit:
    """Return where the work left its base: dev, or prod for a team with no dev and for a clean checkout of dev."""
    tree = workspace.working_tree()
    base = revision(workspace.refs, name, "base") if name else find_branch(workspace.refs, workspace.dev, "base")
    if not name and (base is None or (base.commit == tree.commit and not tree.changes)):
        base = prod
    if not (base and base.commit and tree.commit):
        return ReadCommit("base", "nothing", None)
    return ReadCommit("base", base.name, workspace.git.merge_base(base.commit, tree.commit))


def _against_prod(decision: Decision, prod: IndexedTree) -> Iterator[Finding]:
    candidate: RepoState = decision.candidate
    for id, edit in decision.edits.items():
        for key, need in facts_in(candidate, id).needs.items():
            here, there = provider_of(candidate, key), provision_of(prod.snapshot, key)
            if not key.startswith(TABLE) or here is None or here[0] in decision.edits:
                continue
            table, fix = name_in(key), f"release {here[0]} first, or with it"
            near = table.rpartition(".")[2]
            if there is None:
                message = f"{id} uses {table}, which is not on prod yet"
                yield edit.latest.report(Fault("table-missing-in-prod", message, fix, "warning", need.field, near))
            elif differing := sorted({name for name, _ in here[1].types().items() ^ there.types().items()}):
                message = f"{id} uses {table}, which differs on prod in {', '.join(differing)}"
                yield edit.latest.report(Fault("table-schema-differs", message, fix, "warning", need.field, near))


class Submitted(NamedTuple):
    plan: Plan
    pull: PullRequest | None = None  # None if the checks failed


def submit(workspace: Workspace, remark: str) -> Submitted:
    remark = remark.strip()
    if not 0 < len(remark) <= LONGEST_REMARK:
        raise Refused(f"the remark has {len(remark)} characters", f"say what changed in 1 to {LONGEST_REMARK}")
    git, refs = workspace.git, workspace.refs
    dev = shared_branch(refs, workspace.dev, "dev")
    forge = forge_of(workspace)
    plan, files = check(workspace, dev.name, forge.whoami())
    if plan.blocked:
        return Submitted(plan)
    head = git.resolve("HEAD")
    if not files and (head is None or git.is_ancestor(head, dev.commit or "")):
        folders = ", ".join(workspace.config.get("paths") or ()) or "the folder of reconcile.yaml"
        raise Refused(
            f"there is nothing to submit: {workspace.dev} has all of it",
            f"edit a definition first; they are the .yaml and .yml files under {folders} that git does not ignore",
        )
    user_identity(git)
    branch = git.porcelain.current_branch()
    if branch in ("", workspace.dev, workspace.prod):
        words = re.findall(r"[a-z0-9]+", remark.lower())[:6]
        branch = f"submit/{'-'.join([*words, uuid4().hex[:4]])}"
        git.porcelain.switch_to_new(branch)
    if files:
        git.porcelain.commit((workspace.prefix + path for path in files), remark)
    if refs.remote:
        output = git.porcelain.push(refs.remote, f"{HEADS}{branch}:{HEADS}{branch}", "--quiet", "--set-upstream")
        if output.status:
            raise CannotRun(
                f"your commit is on {branch}, but the push failed: {output.stderr}", "mend that, and submit again"
            )
    title = " ".join(remark.split())
    return Submitted(plan, forge.open_pull(branch, workspace.dev, title, check_markdown(plan, forge.comment_limit), ()))
