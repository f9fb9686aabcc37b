import pytest

from reconciler.git.commits import write_commit
from tests.support import fake_github_spec as spec
from tests.support.forge_sites import on
from tests.support.servers import unavailable
from tests.support.servers_http import Reply, Request

pytestmark = [on("github"), pytest.mark.slow]


def test_the_fake_is_held_to_githubs_description(site):
    if not spec.DESCRIPTION.exists():
        unavailable("GitHub's OpenAPI description")
    statuses = "/repos/{owner}/{repo}/statuses/{sha}"
    for body in ({"state": "failed"}, {"state": "success", "contxt": "plan"}):
        with pytest.raises(Exception, match=r"failed|contxt"):
            spec.check_request(statuses, Request("POST", "", {}, {}, body))
    with pytest.raises(AssertionError, match="describes no"):
        spec.whole_reply(statuses, "POST", Reply(201, {"invented": 1}))


@pytest.mark.parametrize("log", ["hidden", "with a gap", "in the same second"])
def test_an_approval_that_a_force_push_moved_is_void_unless_the_push_log_places_it(site, ana, pull, log):
    review = site.add_review(pull.number, "ben", "APPROVED")
    ana.commit({"one.txt": "edited\n"})
    ana.push()
    ana.git("commit", "--amend", "-qm", "Reworded")
    ana.push()
    site.take_in_pushes()
    if log == "hidden":
        site.shows_activity = False
    elif log == "with a gap":
        site.pushes[-2]["ref"] = "refs/heads/lost"
    else:
        site.pushes[-2]["at"] = review["submitted_at"]
    (verdict,) = ana.forge.verdicts(ana.forge.pull(pull.number))
    assert verdict.commit is None
    assert "force-pushed" in verdict.void


def test_nothing_after_the_merge_changes_a_verdict(site, ana, pull):
    site.add_review(pull.number, "carla", "CHANGES_REQUESTED")
    merged = ana.forge.merge(pull.number, "merge")
    site.add_review(pull.number, "ben", "APPROVED")
    site.dismiss(pull.number, "carla")
    site.add_review(pull.number, "carla", "APPROVED")
    assert [(each.reviewer, each.approves) for each in ana.forge.verdicts(merged)] == [("carla", False)]


def test_comments_and_drafts_are_not_verdicts(site, ana, pull):
    site.add_review(pull.number, "ben", "APPROVED")
    site.add_review(pull.number, "ben", "COMMENTED")
    del site.add_review(pull.number, "carla", "PENDING")["submitted_at"]
    assert [(each.reviewer, each.approves) for each in ana.forge.verdicts(pull)] == [("ben", True)]


def test_the_token_of_actions_keeps_one_comment(site, ana, pull):
    site.comment(pull.number, "eve", "<!-- plan --> by a stranger")
    for text in ("first", "second"):
        ana.forge_with(site.actions_token).keep_comment(pull.number, "<!-- plan -->", f"<!-- plan --> {text}")
    assert site.comments(pull.number) == ["<!-- plan --> by a stranger", "<!-- plan --> second"]


def test_a_merge_is_found_before_github_has_indexed_it(site, ana, pull):
    site.indexes_commits = False
    merged = ana.forge.merge(pull.number, "squash")
    assert ana.forge.merged_as(merged.merge_commit, "prod") == merged


def test_of_two_pull_requests_merged_as_one_commit_the_outer_one_did_it(site, ana, pull):
    ana.commit({"three.txt": "3\n"})
    ana.push("outer")
    outer = ana.forge.merge(ana.forge.open_pull("outer", "prod", "Outer", "", []).number, "merge")
    inner = site.pulls[pull.number]
    inner.closed, inner.merge_commit, inner.merged_at = True, outer.merge_commit, outer.merged_at
    assert ana.forge.merged_as(ana.refs.current("refs/heads/prod"), "prod") == outer


def test_authors_beyond_the_250th_commit_are_known(site, ana, pull):
    head = pull.head
    for user in ["ana"] * 250 + ["ben"]:
        head = write_commit(ana.refs.git, [head], {}, "More", f"{user} <{site.email(user)}> 0 +0000")
    ana.git("push", "-q", "origin", f"{head}:refs/heads/{pull.branch}")
    authors = ana.forge.commit_authors(ana.forge.pull(pull.number))
    assert (len(authors), authors[head]) == (253, {"ben", "ben@example.com"})
