"""Rebuilds a past release from the ledger, and proposes the versions from before it."""

from collections.abc import Callable, Container, Iterable, Sequence
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from reconciler.approval.backlog import is_stalled
from reconciler.approval.merge_history import listed_if_readable
from reconciler.approval.verifier import ApprovalVerifier
from reconciler.definitions import dump_definition, read_file
from reconciler.index.id_lists import ROLLED_BACK, ListedVersion, listed_text
from reconciler.index.sources import Sources, document_of, parse_or_last_readable
from reconciler.index.workspace import Workspace
from reconciler.ledger.ledger import Ledger
from reconciler.ledger.records import ReleasedChange, ReleaseRecord
from reconciler.model.diagnostics import CannotRun, Refused
from reconciler.model.objects import Directives, Object, digest_of, short_hash
from reconciler.model.plans import Edit, Plan
from reconciler.model.repo_state import RepoState, facts_in
from reconciler.model.results import Release
from reconciler.planning.decision import ReleaseRequest, decide, with_edits_applied
from reconciler.planning.edits import rollback_version
from reconciler.planning.jobs import planned_job, with_own_reset
from reconciler.planning.planner import describe
from reconciler.planning.policy import Policy
from reconciler.releasing.branches import ReleaseNames
from reconciler.releasing.merge_plan import MergePlanner
from reconciler.releasing.propose import BranchEdit, Proposal, commit_edits, propose_commit

_HEADING = "The versions that the last `reconcile rollback` brought back."


def rollback(
    workspace: Workspace,
    release: str,
    name: str | None,
    remarks: str,
    number: int | None = None,
    seen: str | None = None,
) -> Proposal:
    """Open a release that undoes the last one of that name, or that with this `number`.

    With `seen`, a RollbackPreview's digest, only what was shown is proposed.
    """
    planner = MergePlanner.into_prod(workspace)
    verifier, prod = planner.status.verifier, planner.prod.sources
    named = verifier.ledger.releases.parts(release).values() if verifier else ()
    records = [record for record in named if not record.refusal and number in (None, record.release.number)]
    if not (verifier and records):
        raise CannotRun(f"no approved release is named {release!r}", "see `reconcile history` for their names")
    record = max(records, key=lambda record: record.release.number)
    if record.release.number == 1:
        raise Refused("there is nothing before the bootstrap to go back to", "delete objects in a release instead")
    if seen is not None and seen != preview_rollback(workspace, verifier.ledger, prod, record).digest:
        raise Refused("prod has changed since you saw this list, so nothing was proposed", "look at it again")
    sources_at = cache(lambda commit: prod.moved(workspace.tree(commit))[0])

    def undoing(restored: RepoState | None) -> list[BranchEdit]:
        found = (_undoing(planner, change, record.release, sources_at, restored) for change in record.changes)
        return list(filter(None, found))

    carried = undoing(None)
    if any(facts_in(planner.prod.state, each.edit.old_id).continuous for each in carried):
        carried = undoing(with_edits_applied(planner.prod.state, (each.edit for each in carried)))
    if not carried:
        waiting = filter(None, (verifier.ledger.waiting.get(change.id) for change in record.changes))
        if any(each.directives.allow_data_loss for each in waiting):
            message = f"{release} only adds `allow_data_loss`, which cannot be taken back"
            raise Refused(message, "before the next `apply`, roll back the release that would cause the loss")
        raise Refused(f"prod already has the versions from before {release}, as far as they can return")
    names = ReleaseNames(workspace, planner.status)
    name = names.first_free(f"rollback-{release}") if name is None else names.checked(name)
    # The list tells a rollback from a setting that merely returns to an earlier value, whose history must stay.
    entries = [ListedVersion(each.edit.id, digest_of(each.edit.after), record.release.commit) for each in carried]
    listed = {workspace.prefix + ROLLED_BACK: listed_text(entries, _HEADING)}
    remarks = remarks or f"Rolls back {release}."
    return propose_commit(
        workspace, planner, name, remarks, lambda title: commit_edits(workspace, prod, carried, title, listed)
    )


class RollbackPreview(NamedTuple):
    """A release's changes, by what prod has now."""

    to_undo: list[ReleasedChange]
    undone: list[ReleasedChange]  # prod has the earlier version already
    overtaken: list[ReleasedChange]  # prod has a later version, so a rollback is refused

    @property
    def digest(self) -> str:
        return short_hash([change.id for change in self.to_undo])


def preview_rollback(workspace: Workspace, ledger: Ledger, prod: Sources, record: ReleaseRecord) -> RollbackPreview:
    preview = RollbackPreview([], [], [])
    for change in record.changes:
        if digest_of(prod.object(change.id)) == change.digest:
            preview.to_undo.append(change)
        else:
            earlier = released_edit(workspace, ledger, record.release.commit, change).before
            is_back = digest_of(prod.object(change.old_id)) == digest_of(earlier)
            (preview.undone if is_back else preview.overtaken).append(change)
    return preview


def rollbacks(workspace: Workspace, ledger: Ledger, records: Iterable[ReleaseRecord]) -> dict[str, Release]:
    """Map the commit of each release that was rolled back to the approved release that did so."""
    by_commit = {record.release.commit: record.release for record in records if not record.refusal}
    lists = workspace.tree(workspace.git.resolve(ledger.header.examined)).earlier_versions(ROLLED_BACK)
    return {
        entry.commit: by_commit[tree.commit]
        for tree in lists
        if tree.commit in by_commit
        for entry in listed_if_readable(tree, ROLLED_BACK)
    }


def _undoing(
    planner: MergePlanner,
    change: ReleasedChange,
    release: Release,
    sources_at: Callable[[str], Sources],
    afterwards: RepoState | None,
) -> BranchEdit | None:
    """`afterwards` is the state that the whole rollback leaves, by which a job's state is judged."""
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
    verifier = planner.status.verifier
    has_rows = not (verifier and is_stalled(verifier.ledger, now.id))  # columns that never came about hold none
    restored = rollback_version(
        then, released, facts_in(planner.prod.state, now.id).owned_table() if has_rows else None
    )
    if afterwards:
        job = planned_job(planner.prod.state, afterwards, Edit(now, then)) if has_rows else None
        restored = with_own_reset(restored, released, job, release.name)
    if restored == replace(then, directives=Directives()):
        return BranchEdit(Edit(now, then), earlier.tree)
    text = dump_definition(document_of(restored)).encode()
    (rewritten,) = read_file(then.file, lambda path: text if path == then.file else earlier.tree.read(path)).objects
    return BranchEdit(Edit(now, rewritten), earlier.tree, text) if rewritten.digest != now.digest else None


def released_edit(workspace: Workspace, ledger: Ledger, commit: str, change: ReleasedChange) -> Edit:
    before = _version_in(workspace, ledger, change.old_commit, change.old_id) if change.old_commit else None
    after = _version_in(workspace, ledger, commit, change.id) if change.digest else None
    if not (before or after):
        raise CannotRun(f"commit {commit[:10]} does not say what became of {change.id}", "run `git fetch`")
    return Edit(before, after)


def replanned(prod: RepoState, edits: Sequence[Edit], rolled_back: Container[str]) -> Plan:
    """Plan these edits against what prod has now, which costs less than going back in time."""
    offered = {edit.id: edit for edit in edits}
    base = with_edits_applied(prod, (Edit(edit.after, edit.before) for edit in edits))
    decision = decide(base, ReleaseRequest(offered, offered))
    plan = describe(decision, Policy(prod.object), datetime.now(UTC), rolled_back=rolled_back)
    return replace(plan, findings=(), approvals=(), refreshed=(), jobs=())  # those would be today's, not the release's


def _version_in(workspace: Workspace, ledger: Ledger, commit: str, id: str) -> Object | None:
    """Find an object at a commit. It is mostly in the file that has it now, which saves reading all other changes."""
    tree, published = workspace.tree(commit), ledger.published(id)
    known = ledger.approved(id) or (published.object if published else None)
    if known and workspace.git.entry(commit, workspace.prefix + known.file):
        for obj in parse_or_last_readable(known.file, tree, tree).objects:
            if obj.id == id:
                return obj
    return ApprovalVerifier(workspace, ledger).merged.moved(tree)[0].object(id)
