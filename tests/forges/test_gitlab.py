from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from reconciler.forges.gitlab import DiffVersion, GitLabApproval, GitLabNote, GitLabUser, verdicts
from reconciler.forges.protocol import RETARGETED, UNKNOWN_COMMIT, utc
from reconciler.model.diagnostics import Refused
from reconciler.model.plans import PullRequest
from tests.support.forge_sites import on

BEN = GitLabUser(1, "Ben")
APPROVED = "approved this merge request"


def at(second):
    return datetime(2025, 1, 1, 0, 0, second, tzinfo=UTC)


def note(second, body, system=True):
    return GitLabNote(second, body, BEN, at(second), system)


MERGED = PullRequest(1, "", "ana", "work", "prod", "second", "merged", merged_at=utc(at(50)))
VERSIONS = [DiffVersion(2, at(20), "second"), DiffVersion(1, at(10), "first")]
UNTIMED = [(True, None, "GitLab does not tell when it was given")]


@pytest.mark.parametrize(
    ("approval", "notes", "expected"),
    [
        (GitLabApproval(BEN, at(15)), [], [(True, "first", "")]),
        (GitLabApproval(BEN, at(25)), [note(26, APPROVED)], [(True, "second", "")]),
        (GitLabApproval(BEN, at(20)), [], [(True, None, UNKNOWN_COMMIT)]),
        (GitLabApproval(BEN, at(51)), [], []),
        (GitLabApproval(BEN, at(51)), [note(30, "requested changes")], [(False, "second", "")]),
        (GitLabApproval(BEN, at(25)), [note(30, "requested changes")], [(False, "second", "")]),
        (
            GitLabApproval(BEN, at(25)),
            [note(25, "changed target branch from `a` to `b`")],
            [(True, "second", RETARGETED)],
        ),
        (
            GitLabApproval(BEN, at(25)),
            [note(30, "changed target branch from `a` to `b`", False)],
            [(True, "second", "")],
        ),
        (GitLabApproval(BEN), [note(15, APPROVED), note(25, APPROVED, system=False)], [(True, "first", "")]),
        (GitLabApproval(BEN), [], UNTIMED),
        (GitLabApproval(BEN), [note(15, APPROVED), note(16, f"un{APPROVED}")], UNTIMED),
        (None, [note(25, APPROVED)], []),
        (None, [note(22, "requested changes"), note(25, APPROVED)], []),
    ],
)
def test_an_approval_is_bound_by_time(approval, notes, expected):
    found = verdicts(MERGED, [approval] if approval else [], VERSIONS, notes)
    assert [(each.approves, each.commit, each.void) for each in found] == expected


@pytest.mark.parametrize("pull", [replace(MERGED, head="third"), replace(MERGED, merged_at=None)])
def test_an_approval_is_void_when_a_version_or_the_time_of_the_merge_is_missing(pull):
    assert [each.void for each in verdicts(pull, [GitLabApproval(BEN, at(25))], VERSIONS, [])] == [UNKNOWN_COMMIT]


@on("gitlab")
def test_no_text_runs_as_a_quick_action(site, ana, ben, pull):
    text = "Plan\n/merge\r\n\r/approve"
    ana.forge.open_pull(pull.branch, "prod", "Release", text, [])
    ana.forge.keep_comment(pull.number, "Plan", text)
    ben.forge.review(pull.number, approve=True, remark="/merge")
    assert site.quick_actions == []
    assert site.comments(pull.number)[0].replace("\N{ZERO WIDTH SPACE}", "") == text


@on("gitlab")
def test_a_fast_forward_merge_is_found_from_its_head(site, ana, pull):
    site.merge_method = "fast-forward"
    merged = ana.forge.merge(pull.number, "rebase")
    assert merged.merge_commit == pull.head == site.tip("prod")
    assert ana.forge.merged_as(pull.head, "prod") == merged


@on("gitlab")
def test_a_private_commit_address_names_its_account(ana, pull):
    ana.git("config", "user.email", "4-Carla@users.noreply.gitlab.com")
    head = ana.commit({"three.txt": "3\n"})
    ana.push()
    assert "carla" in ana.forge.commit_authors(ana.forge.pull(pull.number))[head]


@on("gitlab")
def test_a_merge_after_an_automatic_rebase_is_found_from_its_last_commit_alone(site, ana, pull):
    site.merge_method = "rebase"
    ana.forge.merge(pull.number, "merge")
    tip = ana.refs.current("refs/heads/prod")
    found = ana.forge.merged_as(tip, "prod")
    assert (found.number, found.head, found.merge_commit) == (pull.number, pull.head, tip)
    for other in (f"{tip}^", f"{pull.head}^"):
        assert ana.forge.merged_as(site.git("rev-parse", other), "prod") is None


@on("gitlab")
def test_the_time_of_a_merge_is_waited_for(site, ana, ben, pull):
    ben.forge.review(pull.number, approve=True)
    commit = ana.forge.merge(pull.number, "merge").merge_commit
    site.untimed_reads = 2
    assert [each.void for each in ana.forge.verdicts(ana.forge.merged_as(commit, "prod"))] == [""]


@on("gitlab")
def test_an_approval_waits_until_gitlab_has_taken_in_the_push(site, ana, ben, pull, monkeypatch):
    read = ben.forge.pull

    def read_while_syncing(number):
        found = read(number)
        site.pushed(site.pulls[number], forced=False)
        return found

    monkeypatch.setattr(ben.forge, "pull", read_while_syncing)
    ben.forge.review(pull.number, approve=True)
    assert [each.reviewer for each in ana.forge.verdicts(pull)] == ["ben"]


@on("gitlab")
def test_who_may_not_approve_is_not_told_to_check_their_token(ana, pull):
    with pytest.raises(Refused, match="not an eligible approver") as refusal:
        ana.forge.review(pull.number, approve=True)
    assert "token" not in refusal.value.fix
