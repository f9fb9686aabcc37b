"""Creates the branch of each pull request that reconcile opens."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from reconciler.definitions import splice
from reconciler.git.commits import FileEdits, is_signed, user_identity, write_shared_commit
from reconciler.git.refs import HEADS
from reconciler.git.trees import Tree
from reconciler.index.definition_files import content_of
from reconciler.index.sources import Sources
from reconciler.index.workspace import Workspace
from reconciler.model.diagnostics import CannotRun, Refused
from reconciler.model.objects import digest_of
from reconciler.model.plans import Edit
from reconciler.planning.edits import meaningful


class BranchEdit(NamedTuple):
    """An edit to put on the branch, and the tree that has its text."""

    edit: Edit  # from the version on the branch that is cut from
    source: Tree  # has the new version's text and included files
    text: bytes | None = None  # stands in for the source's file


def commit_edits(
    workspace: Workspace, onto: Sources, carried: Sequence[BranchEdit], message: str, more: FileEdits
) -> str:
    """Return a commit on top of `onto` that makes exactly these edits. `more` has paths from the repository's top."""
    files = {workspace.prefix + path: content for path, content in _files(onto, carried).items()}
    assert onto.history.commit is not None
    commit = write_shared_commit(
        workspace.git, [onto.history.commit], {**more, **files}, message, user_identity(workspace.git)
    )
    wanted = {id: digest_of(version) for each in carried for id, version in each.edit.by_id().items()}
    after, edits = onto.moved(workspace.tree(commit))
    wrong = {
        id for id in {*wanted, *meaningful(edits)} if id not in wanted or digest_of(after.object(id)) != wanted[id]
    }
    if wrong:
        raise Refused(
            f"the branch cannot hold exactly the planned objects: {', '.join(sorted(wrong))} would differ",
            "they share an included file with a planned object, or lie outside `paths`: select those objects too,"
            " or the change to reconcile.yaml",
        )
    return commit


def _files(onto: Sources, carried: Sequence[BranchEdit]) -> Mapping[str, bytes | None]:
    files: dict[str, bytes | None] = {}
    removed: dict[str, set[str]] = defaultdict(set)
    taken: dict[tuple[str, Tree, bytes | None], set[str]] = defaultdict(set)
    for edit, source, text in carried:
        before, after = edit.before, edit.after
        if before and (after is None or (before.id, before.file) != (after.id, after.file)):
            removed[before.file].add(before.id)
        if after:
            taken[after.file, source, text].add(after.id)

    def current(path: str) -> bytes | None:
        return files[path] if path in files else content_of(path, onto.tree)

    for (path, source, text), ids in taken.items():
        files[path] = splice(path, current(path), text or source.read(path), ids, removed.pop(path, ()))
    for path, ids in removed.items():
        files[path] = splice(path, current(path), None, (), ids)
    leaving = {each.edit.old_id for each in carried}
    for path in {path for each in carried if each.edit.before for path in each.edit.before.includes.values()}:
        users = (obj for file in onto.maps.includers.parts(path) for obj in onto.file(file).objects)
        if all(obj.id in leaving for obj in users if path in obj.includes.values()):
            files[path] = None
    for each in carried:
        files |= {
            path: each.source.read(path) for path in (each.edit.after.includes.values() if each.edit.after else ())
        }
    return files


def branch_name(workspace: Workspace, folder: str, name: str) -> str:
    if not name or workspace.git.attempt("check-ref-format", f"{HEADS}{folder}{name}").status:
        raise CannotRun(f"{name!r} cannot be part of a branch's name", "use letters, digits, dots and dashes")
    return folder + name


def push_branch(workspace: Workspace, branch: str, commit: str) -> None:
    """Replace whatever the branch held, unless it has the same files on the same parents and is signed if need be."""
    git, ref = workspace.git, HEADS + branch
    old = workspace.refs.current(ref)

    def content(revision: str) -> str:
        return git.run("rev-parse", f"{revision}^{{tree}}", f"{revision}^@")

    if old and content(old) == content(commit) and (is_signed(git, old) or not is_signed(git, commit)):
        return
    if not workspace.refs.remote and git.porcelain.checkout_of(ref):
        raise CannotRun(f"{branch} is checked out, and would be replaced", "switch to another branch first")
    if not workspace.refs.swap(ref, old, commit):
        raise CannotRun(f"someone else just pushed to {branch}", "run the command again, or choose another name")
