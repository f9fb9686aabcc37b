"""Walks prod's history, and records each version as approved if its review holds."""

from collections.abc import Container, Iterable, Iterator, Sequence
from uuid import uuid4

from msgspec.structs import replace

from reconciler.approval.backlog import directives_from_live, ids_being_renamed, timestamp
from reconciler.approval.consulted_projects import ConsultedProjects
from reconciler.approval.merge_history import MergeDiff, Review, diff_to, is_own_edit, is_reviewable, merges_since
from reconciler.forges import open_forge
from reconciler.forges.protocol import Forge
from reconciler.git.commits import Commit, commits_between, descending_line
from reconciler.git.refs import HEADS
from reconciler.index.index import no_sources
from reconciler.index.sources import SourceMaps, Sources
from reconciler.index.workspace import Workspace
from reconciler.ledger.ledger import Ledger
from reconciler.ledger.records import ReleasedChange, ReleaseRecord, Unapproved, Waiting, to_store
from reconciler.model.diagnostics import CannotRun
from reconciler.model.objects import CONFIG_FILE, CONFIG_ID, Directives, digest_of
from reconciler.model.plans import Edit, PullRequest
from reconciler.model.results import Release, Result, Stage
from reconciler.planning.edits import allows_loss, doubtful_deletes, meaningful, releasable, with_renames
from reconciler.planning.policy import Evidence, Judgement, Policy, judge_approval
from reconciler.planning.rules import exempt_from
from reconciler.views.markdown import remarks_in
from reconciler.views.terminal import clipped

MERGED_FOLDER = "merged"
RELEASE_BRANCH = "release/"
_RULE = "rule:"
_LONGEST_REMARK = 2000  # characters that the ledger keeps; the pull request has the rest
_WAYS_BACK = "Return it to its approved version, or have it reviewed with `reconcile propose --adopt`."


class ApprovalVerifier:
    """Verifies approvals. It changes the ledger only in memory, and the caller saves it."""

    def __init__(self, workspace: Workspace, ledger: Ledger) -> None:
        self._workspace = workspace
        self.ledger = ledger
        self._forges: dict[str, Forge] = {}
        self._consulted = ConsultedProjects(ledger)
        self._renames: dict[str, str] = {}  # old id -> new, of those approved since the last publishing
        self.has_changes = False
        self.merged = no_sources(workspace)  # prod's definitions at the last examined commit
        if ledger.commit:
            maps = SourceMaps.stored_in(workspace.git, ledger.folder(MERGED_FOLDER))
            self.merged = Sources(maps, workspace.tree(ledger.header.examined), ledger.header.paths)

    @property
    def policy(self) -> Policy:
        return Policy(self.ledger.approved)

    @property
    def forge(self) -> Forge:
        settings = self.policy.config["forge"]
        if repr(settings) not in self._forges:
            self._forges[repr(settings)] = open_forge(settings, self._workspace.refs)
        return self._forges[repr(settings)]

    def branch(self, role: str) -> str:
        return str(self.policy.config["branches"][role])

    def verify(self, tip: str) -> None:
        """Verify each commit up to `tip`, for a caller that publishes nothing."""
        list(self.verify_in_steps(tip))

    def verify_in_steps(self, tip: str) -> Iterator[None]:
        """Verify each commit up to `tip`. Yield where the caller must publish what is approved before this goes on.

        That is before an id is used anew, since the rename that freed the id cannot be skipped.
        """
        git, examined = self._workspace.git, self.ledger.header.examined
        if not (git.resolve(examined) and git.is_ancestor(examined, tip)):
            raise CannotRun(
                f"{self.branch('prod')} no longer holds commit {examined[:10]}, the last that apply examined",
                "restore it or, if it was rewritten on purpose, run `reconcile apply --rebaseline ID --reason TEXT`",
            )
        while self.ledger.header.examined != tip:
            asked = self.forge, self.branch("prod")
            for commit, review in merges_since(self.merged, tip, self._review_at):
                if self._reuses_an_id(commit):
                    yield
                    self._renames.clear()
                self._verify_commit(commit, review)
                if asked != (self.forge, self.branch("prod")):
                    break  # the rest is to be looked up where the newly approved settings say

    def assume_merged(self, pull: PullRequest, commit: Commit) -> None:
        """Take in a pull request that is still in a merge queue, as `verify` will once prod is at `commit`."""
        self._verify_commit(commit, self.review_of(pull))

    def review_of(self, pull: PullRequest) -> Review:
        if pull.branch == self.branch("dev") and not pull.from_fork:  # dev may have been reset since
            return Review(self._workspace, self.forge, pull, lambda: pull.head)
        return Review(self._workspace, self.forge, pull, lambda: self._dev_before(pull.merge_commit))

    def judge(self, diff: MergeDiff, review: Review | None) -> tuple[list[Edit], Judgement, Evidence | None]:
        """Return the edits that a merge makes to the approved versions, and whether its review approves them."""
        ledger, adopted = self.ledger, {entry.id for entry in diff.adopted}
        asked = {id for id, edit in diff.edits.items() if is_reviewable(edit)} - diff.hidden | adopted
        edits = {}
        for id in sorted(asked):
            approved, after = ledger.approved(id), diff.after.object(id)
            before = diff.before.object(id)
            # Directives may differ between versions of one digest, and the reviewer saw prod's.
            edit = Edit(before if digest_of(before) == digest_of(approved) else approved, after)
            if releasable({id: edit}) or (after and ledger.waiting.get(id) and is_reviewable(edit)):
                edits[id] = edit
        judged = list(with_renames(edits).values())
        if not judged:
            return [], Judgement(), None
        unapproved = {id: record for id in edits if (record := ledger.unapproved.get(id))}
        tainted = {id for id, record in unapproved.items() if not record.hidden and id not in adopted}
        authors = {author for id in adopted & unapproved.keys() for author in unapproved[id].authors}
        evidence = review.evidence(diff, authors) if review else None
        consulted = self._consulted.of(judged, diff.rolled_back)
        judgement = judge_approval(self.policy, judged, tainted, evidence, consulted, lambda: self._exempt(judged))
        return judged, judgement, evidence

    def approve_baseline(self, commit: str, name: str, publisher: str, reason: str) -> None:
        """Approve all of a commit without a review, for a bootstrap or a rebaseline."""
        ledger = self.ledger
        self.merged, found = no_sources(self._workspace).moved(self._workspace.tree(commit))
        if CONFIG_ID not in found:
            faults = self.merged.unreadable().get(CONFIG_FILE, ())
            cause = "".join(f"; line {fault.line}: {fault.message}" for fault in faults)
            message = f"commit {commit[:10]} has no readable {CONFIG_FILE}{cause}"
            raise CannotRun(message, "name a commit of prod that has a sound one")
        known = {*ledger.live_ids(), *ledger.waiting.keys(), *found}
        versions = {id: Edit(ledger.approved(id), found[id].after if id in found else None) for id in sorted(known)}
        edits = meaningful(versions)
        if doubtful_deletes(edits, self.merged.unreadable()):
            raise CannotRun(f"commit {commit[:10]} has faulty files that may hide live objects", "fix them first")
        for id in ledger.unapproved.keys():  # noqa: SIM118
            ledger.unapproved.put(id, None)
        release = self._numbered(Release(name, commit, publisher))
        self._record(ReleaseRecord(release, (), reason=reason), list(with_renames(edits).values()))
        ledger.header = replace(ledger.header, root=self._workspace.prefix, examined=commit, paths=self.merged.paths)

    def _exempt(self, edits: Sequence[Edit]) -> frozenset[str]:
        """Return who is exempt from a Rule that covers these edits: an approved one, or one that they bring."""
        ledger = self.ledger
        approved = (
            ledger.approved(id) for id in {*ledger.heads.keys(), *ledger.waiting.keys()} if id.startswith(_RULE)
        )
        rules = [*approved, *(edit.after for edit in edits if edit.id.startswith(_RULE))]
        return self.policy.people(exempt_from(filter(None, rules), edits))

    def _review_at(self, commit: str) -> Review | None:
        pull = self.forge.merged_as(commit, self.branch("prod"))
        return self.review_of(pull) if pull else None

    def _dev_before(self, arrived: str | None) -> str | None:
        """Return dev's tip from before a backport brought it this commit of prod."""
        if self.branch("dev") == self.branch("prod"):  # then every commit of a pull request is its authors' own edit
            return None
        git, dev = self._workspace.git, self._workspace.refs.current(HEADS + self.branch("dev"))
        since = descending_line(commits_between(git, arrived, dev), arrived, dev) if arrived and dev else []
        return since[0].parents[0] if since else dev

    def _authors_of_push(self, commit: Commit, before: Sources) -> set[str]:
        """Return who wrote a pushed commit. A merge made by hand also brings other people's commits."""
        brought = commits_between(self._workspace.git, before.history.commit or "", commit.id)
        del brought[commit.id]
        dev = self._dev_before(commit.id) if brought else None
        written = [commit, *(each for each in brought.values() if is_own_edit(each.id, before, dev))]
        return {person for each in written for person in (each.author, *self.forge.author_of(each.id))}

    def _reuses_an_id(self, commit: Commit) -> bool:
        """Whether a commit gives a renamed object's old id to another object. Undoing the rename does not count."""
        if not self._renames:
            return False
        after, _ = self.merged.moved(self._workspace.tree(commit.id))
        users = ((after.object(old), new) for old, new in self._renames.items() if old != new)
        return any(user and (user.directives.renamed_from != new or after.object(new)) for user, new in users)

    def _verify_commit(self, commit: Commit, review: Review | None) -> None:
        diff = diff_to(self.merged, commit.id)
        edits, judgement, evidence = self.judge(diff, review)
        release = _release(commit, review, judgement, self.ledger)
        if judgement.refusal:
            diff = diff_to(self.merged, commit.id, keep_paths=True)
        if edits:
            people = {p for people in review.commit_authors.values() for p in people} if review else {commit.author}
            release = self._numbered(replace(release, authors=tuple(sorted(people))))
            given = evidence.verdicts if evidence else ()
            verdicts = tuple(replace(each, remark=clipped(each.remark, _LONGEST_REMARK)) for each in given)
            remarks = clipped(remarks_in(review.pull.body), _LONGEST_REMARK) if review else ""
            record = ReleaseRecord(release, (), verdicts, judgement.refusal, remarks=remarks)
            self._record(record, edits, diff.rolled_back)
        self._note_unapproved(diff, release, judgement.refusal, commit, review)
        self.merged = diff.after
        self.ledger.header = replace(self.ledger.header, examined=commit.id, paths=self.merged.paths)

    def _numbered(self, release: Release) -> Release:
        self.ledger.header = replace(self.ledger.header, releases=self.ledger.header.releases + 1)
        return replace(release, number=self.ledger.header.releases)

    def _record(self, record: ReleaseRecord, edits: Iterable[Edit], rolled_back: Container[str] = ()) -> None:
        ledger, release, changes = self.ledger, record.release, []
        for edit in edits:
            earlier = ledger.approving_release(edit.old_id) if edit.before else None
            changes.append(
                ReleasedChange(edit.id, digest_of(edit.after), edit.old_id, earlier.commit if earlier else None)
            )
            if not record.refusal:
                self._approve(edit, release, edit.id in rolled_back)
        ledger.releases.put(release.name, replace(record, changes=tuple(changes)), f"{release.number:07}")
        self.has_changes = True

    def _approve(self, edit: Edit, release: Release, is_rollback: bool) -> None:
        ledger, directives = self.ledger, directives_from_live(self.ledger, edit)
        if edit.renamed_from:
            self._renames[directives.renamed_from or edit.old_id] = edit.id
        for id, version in edit.by_id().items():
            waiting = Waiting(
                version and to_store(version),
                release,
                uuid4().hex,
                directives if version else Directives(),
                is_rollback=is_rollback,
            )
            is_live = digest_of(ledger.live(id)) == digest_of(version) and id not in ids_being_renamed(ledger)
            renames_columns = any(to != was for to, was in waiting.directives.column_renames.items())
            has_effect = not is_live or renames_columns or waiting.directives.reset_state or allows_loss(edit)
            ledger.waiting.put(id, waiting if has_effect else None)
            self._consulted.note_approved(id)

    def _note_unapproved(
        self, diff: MergeDiff, release: Release, why: str, commit: Commit, review: Review | None
    ) -> None:
        ledger, authors = self.ledger, None
        for id in sorted({*meaningful(diff.edits), *(entry.id for entry in diff.adopted)}):
            edit, earlier = Edit(ledger.approved(id), diff.after.object(id)), ledger.unapproved.get(id)
            if digest_of(edit.before) == digest_of(edit.after):
                if earlier:
                    ledger.unapproved.put(id, None)
                    self.has_changes = True
                continue
            if authors is None:
                authors = review.authors(diff.before) if review else self._authors_of_push(commit, diff.before)
            hidden = id in diff.hidden and not earlier
            reason = "it seems deleted, but may be in a file that cannot be read" if hidden else why
            result = _unapproved(edit, release, reason or "the folders under `paths` changed without approval")
            everyone = tuple(sorted({*authors, *(earlier.authors if earlier else ())}))
            ledger.unapproved.put(id, Unapproved((edit.after and to_store(edit.after)), result, everyone, hidden))
            ledger.new_results.append(result)
            self.has_changes = True


def _release(commit: Commit, review: Review | None, judgement: Judgement, ledger: Ledger) -> Release:
    """Name a release after its branch. One whose branch has given its name to an earlier release gets a number."""
    if review is None:
        return Release(f"push-{commit.id[:10]}", commit.id, commit.author)
    pull, name = review.pull, review.pull.branch.removeprefix(RELEASE_BRANCH)
    if name == pull.branch or ledger.releases.parts(name):
        name = f"pr-{pull.number}"
    return Release(name, commit.id, pull.author, judgement.approvers, pull.number, pull.url)


def _unapproved(edit: Edit, release: Release, why: str) -> Result:
    where = f"Pull request {release.pull_request}" if release.pull_request else f"Commit {release.commit[:10]}"
    stage = Stage("approval", "failed", f"{where}: {why}. {_WAYS_BACK}", "unapproved")
    obj = edit.latest
    return Result(
        obj.id,
        obj.kind,
        obj.project,
        edit.type,
        "unapproved",
        None,
        digest_of(edit.after),
        release,
        timestamp(),
        (stage,),
    )
