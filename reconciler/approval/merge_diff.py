"""What a merge into prod changes."""

from typing import NamedTuple

from reconciler.git.commands import GitFailed
from reconciler.git.trees import Tree
from reconciler.index.id_lists import ADOPTED, ListedVersion, read_listed
from reconciler.index.sources import Sources
from reconciler.model.diagnostics import CannotRun
from reconciler.model.objects import CONFIG_ID, digest_of
from reconciler.model.plans import Edit
from reconciler.planning.edits import doubtful_deletes


class MergeDiff(NamedTuple):
    """The difference between prod's definitions before and after one merge."""

    before: Sources
    after: Sources
    edits: dict[str, Edit]
    hidden: set[str]  # seemingly deleted, but perhaps only unreadable
    adopted: set[ListedVersion]
    lapsed: set[ListedVersion]  # adoptions of a version that prod no longer has

    def substance(self) -> object:
        """Return all that a reviewer vouches for."""
        edits = (edit for edit in self.edits.values() if is_reviewable(edit))
        versions = {edit.id: edit.after and (edit.after.digest, edit.after.directives) for edit in edits}
        return versions, self.hidden, self.adopted


def is_reviewable(edit: Edit) -> bool:
    if edit.before and edit.after and edit.before.digest == edit.after.digest:
        return edit.after.directives.adds_to(edit.before.directives)
    return True


def diff_to(before: Sources, commit: str, *, keep_paths: bool = False) -> MergeDiff:
    """Compare prod's definitions with a later commit's. `paths` changes only if reconcile.yaml is up for review."""
    tree = before.history.at(commit)
    entries = _adoptions(tree) - _adoptions(before.tree)
    after, edits = before.moved(tree, keep_paths=True)
    if not keep_paths and CONFIG_ID in {*edits, *(entry.id for entry in entries)}:
        after, edits = before.moved(tree)
    adopted = {entry for entry in entries if digest_of(after.object(entry.id)) == entry.digest}
    hidden = doubtful_deletes(edits, after.unreadable_since(before))
    return MergeDiff(before, after, edits, hidden, adopted, entries - adopted)


def _adoptions(tree: Tree) -> set[ListedVersion]:
    try:
        return read_listed(tree, ADOPTED)
    except GitFailed:
        raise
    except CannotRun:
        return set()  # anyone can push a broken one, and it must not stop other releases
