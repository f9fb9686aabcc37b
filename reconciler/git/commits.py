"""Reads runs of commits in one call, and writes commits without a working tree."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from reconciler.git.commands import GitFailed
from reconciler.git.repository import FILE, TREE, Git, TreeEntry
from reconciler.model.diagnostics import CannotRun

FileEdits = Mapping[str, bytes | TreeEntry | None]
"""Content by path, applied in order: new bytes, an existing blob or tree, or None to remove what is there."""

_SCRATCH_REF = b"refs/reconcile/scratch"


def user_identity(git: Git) -> str:
    """Return the user's name, address and the time, as a commit's author line has them."""
    output = git.attempt("var", "GIT_AUTHOR_IDENT")
    if output.status:
        raise CannotRun("git does not know who you are", "set `git config user.name` and `git config user.email`")
    return output.stdout.decode(errors="replace").strip()


def write_commit(git: Git, parents: Sequence[str], edits: FileEdits, message: str, author: str | None = None) -> str:
    """Commit `edits` on top of the first parent, unsigned, and move no ref. The default author is `reconcile`."""
    author = author or f"reconcile <reconcile@localhost> {int(time.time())} +0000"
    stream = [b"commit %s\nmark :1\ncommitter %s\n" % (_SCRATCH_REF, author.encode()), _data(message.encode())]
    stream += [b"%s %s\n" % (b"merge" if n else b"from", parent.encode()) for n, parent in enumerate(parents)]
    for path, content in edits.items():
        if content is None:
            stream.append(b"D %s\n" % _quoted(path))
        elif isinstance(content, TreeEntry):
            stream.append(b"M %s %s %s\n" % (content.mode.zfill(6).encode(), content.id.encode(), _quoted(path)))
        else:
            stream += [b"M %s inline %s\n" % (FILE.encode(), _quoted(path)), _data(content)]
    # A reset with no `from` leaves the scratch ref unwritten.
    stream.append(b"\nget-mark :1\nreset %s\n\ndone\n" % _SCRATCH_REF)
    # Without deltas, since unrelated files make poor ones, and a chain of them is slow to read.
    return git.run("fast-import", "--quiet", "--done", "--depth=0", stdin=b"".join(stream))


def write_shared_commit(
    git: Git, parents: Sequence[str], edits: FileEdits, message: str, author: str | None = None
) -> str:
    """Like `write_commit`, for a commit that will be pushed: it is signed where `commit.gpgsign` is set.

    A signed commit is always in the user's own name, since forges verify the key against the committer's address.
    """
    commit = write_commit(git, parents, edits, message, author)
    return (
        commit_tree(git, f"{commit}^{{tree}}", parents, message, sign=True) if git.porcelain.signs_commits else commit
    )


def commit_tree(
    git: Git, tree: str, parents: Sequence[str], message: str, *, sign: bool, env: Mapping[str, str] | None = None
) -> str:
    """Commit an existing tree as the user, and move no ref. `env` may hold git's variables for another author."""
    arguments = ["commit-tree", *(word for parent in parents for word in ("-p", parent)), tree]
    text = f"{message.rstrip()}\n".encode()
    if not sign:
        return git.run(*arguments, stdin=text, env=env)
    output = git.porcelain.attempt(*arguments, "--gpg-sign", stdin=text, env=env)
    if output.status:
        raise GitFailed(
            f"`commit.gpgsign` is set, and git cannot sign a commit: {output.stderr}",
            "set `user.name`, `user.email` and `user.signingkey` so that `git commit` works here",
        )
    return output.stdout.decode().strip()


def is_signed(git: Git, commit: str) -> bool:
    headers, _, _ = git.read(commit).partition(b"\n\n")
    return b"\ngpgsig" in headers


def write_tree(git: Git, edits: FileEdits) -> TreeEntry:
    tree = git.resolve(write_commit(git, [], edits, "tree"), "tree")
    assert tree is not None
    return TreeEntry(TREE, tree)


def merge_commit(git: Git, base: str, head: str) -> tuple[str, Sequence[str]]:
    """Return git's own merge as a commit that no ref holds, and the paths that conflict in it."""
    tree, conflicts = git.merge_tree(base, head)
    return write_commit(git, [base, head], {"": TreeEntry(TREE, tree)}, "Trial merge"), conflicts


def _data(content: bytes) -> bytes:
    return b"data %d\n%s\n" % (len(content), content)


def _quoted(path: str) -> bytes:
    return b'"%s"' % path.encode().replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")


class Commit(NamedTuple):
    id: str
    parents: tuple[str, ...]
    at: int  # when it was committed
    author: str  # the address, in lower case
    subject: str


def commits_between(git: Git, old: str, new: str) -> dict[str, Commit]:
    """Return the commits that `new` has and `old` lacks, each before its parents."""
    if old == new:
        return {}
    listing = git.run(
        "rev-list", "--date-order", "--no-commit-header", "--format=%H %P%x00%ct%x00%ae%x00%s", new, f"^{old}"
    )
    commits = {}
    for line in filter(None, listing.split("\n")):
        ids, at, author, subject = line.split("\0", 3)
        id, *parents = ids.split()
        commits[id] = Commit(id, tuple(parents), int(at or 0), author.lower(), subject)
    return commits


def first_parent_line(commits: Mapping[str, Commit], tip: str) -> list[Commit]:
    """Return the tip's first-parent commits, oldest first."""
    line = []
    while commit := commits.get(tip):
        line.append(commit)
        tip = commit.parents[0] if commit.parents else ""
    return line[::-1]


def descending_line(commits: Mapping[str, Commit], start: str, tip: str) -> list[Commit]:
    """Return the tip's first-parent commits that descend from `start`, oldest first."""
    descendants = {start}
    for commit in reversed(list(commits.values())):
        if not descendants.isdisjoint(commit.parents):
            descendants.add(commit.id)
    return [commit for commit in first_parent_line(commits, tip) if commit.id in descendants]


def changed_files(git: Git, prefix: str, commits: Iterable[Commit]) -> dict[str, dict[str, str]]:
    """Return, for each commit, the new mode of every file under `prefix` that differs from its first parent's."""
    changes: dict[str, dict[str, str]] = {}
    pairs = []
    for commit in commits:
        changes[commit.id] = {}
        pairs.append(" ".join((commit.id, *commit.parents[:1])) + "\n")
    arguments = ("diff-tree", "--stdin", "-r", "-z", "--root", "--no-renames", "--", prefix or ".")
    fields = iter(git.run(*arguments, stdin="".join(pairs).encode()).split("\0") if pairs else ())
    current: dict[str, str] = {}
    for field in fields:
        if field.startswith(":"):
            current[next(fields).removeprefix(prefix)] = field.split()[1]
        elif field:
            current = changes[field]
    return changes
