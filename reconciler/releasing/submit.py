"""Checks, commits, pushes and opens the pull request into dev."""

import re
from typing import NamedTuple
from uuid import uuid4

from reconciler.approval.settings import forge_of
from reconciler.git.branches import shared_branch
from reconciler.git.commits import user_identity
from reconciler.git.refs import HEADS
from reconciler.index.workspace import Workspace
from reconciler.model.errors import CannotRun, Refused
from reconciler.model.plans import Plan
from reconciler.model.pulls import PullRequest
from reconciler.releasing.check import LONGEST_REMARK, check
from reconciler.views.check import check_markdown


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
