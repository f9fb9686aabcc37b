"""Writes commits without a working tree."""

import time
from collections.abc import Mapping, Sequence

from reconciler.git.commands import GitFailed
from reconciler.git.repository import FILE, TREE, Git, TreeEntry
from reconciler.model.errors import CannotRun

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
