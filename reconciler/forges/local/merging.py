"""The three ways to merge, in plumbing, and moving the base branch to the result."""

from collections.abc import Sequence

from reconciler.git.commits import commit_tree
from reconciler.git.porcelain import Porcelain
from reconciler.git.refs import HEADS, SharedRefs
from reconciler.git.repository import Git
from reconciler.model.diagnostics import Refused
from reconciler.model.pulls import MergeMethod, PullRequest


def merged_commit(git: Git, pull: PullRequest, onto: str, method: MergeMethod) -> str:
    """Return the commit that the base would be at after the merge. No ref moves."""
    sign = git.porcelain.signs_commits
    if method == "rebase":
        result, conflicts = rebased(git, onto, pull.head, sign=sign)
    else:
        result, conflicts = git.merge_tree(onto, pull.head)
    if conflicts:
        raise Refused(
            f"pull request #{pull.number} conflicts with {pull.base} in {', '.join(conflicts)}",
            f"rebase {pull.branch} on {pull.base} and resolve the conflicts, or propose the release again",
        )
    if result == onto or git.is_ancestor(pull.head, onto):
        raise Refused(
            f"pull request #{pull.number} has nothing that {pull.base} lacks",
            f"commit to {pull.branch} first; if it was merged by hand, `reconcile propose --adopt` gets that reviewed",
        )
    if method == "rebase":
        return result
    if method == "merge":
        message = f"Merge pull request #{pull.number} from {pull.branch}\n\n{pull.title}"
        return commit_tree(git, result, [onto, pull.head], message, sign=sign)
    author = {"GIT_AUTHOR_NAME": pull.author.partition("@")[0], "GIT_AUTHOR_EMAIL": pull.author}
    return commit_tree(git, result, [onto], f"{pull.title} (#{pull.number})\n\n{pull.body}", sign=sign, env=author)


def advance(refs: SharedRefs, branch: str, old: str, new: str) -> bool:
    """Move a branch, with the working tree that has it checked out. False: someone else moved it first."""
    checkout = None if refs.remote else refs.git.porcelain.checkout_of(HEADS + branch)
    if checkout is None:
        return refs.swap(HEADS + branch, old, new)
    output = Porcelain(checkout).fast_forward(new)
    if output.status and refs.last_seen(HEADS + branch) == old:
        raise Refused(
            f"{branch} is checked out in {checkout}, where local edits are in the way of the merge:\n{output.stderr}",
            "commit or stash them, or switch to another branch, then merge again",
        )
    return not output.status


def rebased(git: Git, onto: str, head: str, *, sign: bool = False) -> tuple[str, Sequence[str]]:
    """Rebase commits, and return the new tip and the paths at which it stopped for a conflict.

    As `git rebase` does, it leaves out merges, changes that the base already has, and commits that end up empty.
    """
    own = ("--reverse", "--topo-order", "--no-merges", "--cherry-pick", "--right-only", f"{onto}...{head}")
    layout = ("--no-commit-header", "--date=raw", "--encoding=UTF-8", "--format=%H%n%P%n%an%n%ae%n%ad%n%B%x00")
    tip, tree = onto, git.run("rev-parse", f"{onto}^{{tree}}")
    for entry in git.run("rev-list", *layout, *own).split("\0")[:-1]:
        commit, parent, name, email, date, message = entry.lstrip("\n").split("\n", 5)
        # merge-tree takes no --merge-base before git 2.40, so the tip's files stand on the commit's own parent.
        picked, conflicts = git.merge_tree(commit_tree(git, tree, parent.split(), "stand-in", sign=False), commit)
        if conflicts:
            return tip, conflicts
        if picked != tree:
            author = {"GIT_AUTHOR_NAME": name, "GIT_AUTHOR_EMAIL": email, "GIT_AUTHOR_DATE": f"@{date}"}
            tip, tree = commit_tree(git, picked, [tip], message, sign=sign, env=author), picked
    return tip, ()
