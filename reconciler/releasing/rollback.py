"""Proposes the versions from before a release."""

from collections.abc import Callable
from functools import cache

from msgspec.structs import replace

from reconciler.approval.backlog import is_stalled
from reconciler.definitions import dump_definition, read_file
from reconciler.index.documents import document_of
from reconciler.index.sources import Sources
from reconciler.index.workspace import Workspace
from reconciler.ledger.records import ReleasedChange
from reconciler.model.errors import CannotRun, Refused
from reconciler.model.objects import Directives, digest_of
from reconciler.model.plans import Edit
from reconciler.model.repo_state import facts_in
from reconciler.model.results import Release
from reconciler.planning.undoing import rollback_version
from reconciler.releasing.cutting import BranchEdit, commit_edits
from reconciler.releasing.merge_plan import MergePlanner
from reconciler.releasing.propose import Proposal, propose_commit


def rollback(workspace: Workspace, release: str, name: str, remarks: str) -> Proposal:
    planner = MergePlanner.into_prod(workspace)
    verifier, prod = planner.standing.verifier, planner.prod.sources
    records = [r for r in verifier.ledger.releases.parts(release).values() if not r.refusal] if verifier else []
    if not records:
        raise CannotRun(f"no approved release is named {release!r}", "see `reconcile history` for their names")
    record = max(records, key=lambda record: record.release.number)
    if record.release.number == 1:
        raise Refused("there is nothing before the bootstrap to go back to", "delete objects in a release instead")
    sources_at = cache(lambda commit: prod.moved(workspace.tree(commit))[0])
    carried = [each for change in record.changes if (each := _undoing(planner, change, record.release, sources_at))]
    if not carried:
        raise Refused(f"prod already has the versions from before {release}, as far as they can return")
    remarks = remarks or f"Rolls back {release}."
    return propose_commit(
        workspace, planner, name, remarks, lambda title: commit_edits(workspace, prod, carried, title, {})
    )


def _undoing(
    planner: MergePlanner, change: ReleasedChange, release: Release, sources_at: Callable[[str], Sources]
) -> BranchEdit | None:
    prod = planner.prod.sources
    earlier = sources_at(change.old_commit) if change.old_commit else prod
    now, then = prod.object(change.id), earlier.object(change.old_id) if change.old_commit else None
    if digest_of(prod.object(change.old_id)) == digest_of(then):
        return None
    if digest_of(now) != change.digest:
        raise Refused(
            f"{change.id} has changed on prod since {release.name}, and rolling back would discard that",
            "roll back the later release first, or fix forward",
        )
    if not (now and then) or now.problems or then.problems:
        return BranchEdit(Edit(now, then), earlier.tree)
    released = sources_at(release.commit).object(now.id) or now  # its spent directives may be gone from prod
    verifier = planner.standing.verifier
    has_rows = not (verifier and is_stalled(verifier.ledger, now.id))  # columns that never came about hold none
    restored = rollback_version(
        then, released, facts_in(planner.prod.snapshot, now.id).owned_table() if has_rows else None
    )
    if restored == replace(then, directives=Directives()):
        return BranchEdit(Edit(now, then), earlier.tree)
    text = dump_definition(document_of(restored)).encode()
    (rewritten,) = read_file(then.file, lambda path: text if path == then.file else earlier.tree.read(path)).objects
    return BranchEdit(Edit(now, rewritten), earlier.tree, text) if rewritten.digest != now.digest else None
