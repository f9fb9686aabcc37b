"""What every forge promises."""

import pytest

from reconciler.forges.protocol import RETARGETED, Forbidden
from reconciler.model.diagnostics import CannotRun, Refused
from tests.support.forge_sites import HOSTED, on

pytestmark = pytest.mark.slow
MARKER = "<!-- plan -->"


def standing(clone, number):
    verdicts = clone.forge.verdicts(clone.forge.pull(number))
    return {each.reviewer.partition("@")[0]: (each.approves, each.commit, each.void) for each in verdicts}


def push_to_prod(clone, files):
    clone.start("prod")
    commit = clone.commit(files)
    clone.push()
    return commit


def test_a_pull_request_opens_once_and_follows_its_branch(site, ana, ben, pull):
    assert ana.forge.whoami() == pull.author == site.login("ana")
    assert (pull.state, pull.branch, pull.base, pull.from_fork) == ("open", "release/one", "prod", False)
    assert (pull.head, pull.merge_commit, pull.merged_at) == (ana.git("rev-parse", "HEAD"), None, None)

    head = ana.commit({"three.txt": "3\n"})
    ana.push()
    assert ben.forge.pull(pull.number).head == head
    assert len(ben.forge.commit_authors(ben.forge.pull(pull.number))) == 3
    assert ben.refs.obtain(head, ben.forge.head_ref(pull.number))

    again = ana.forge.open_pull("release/one", "prod", "Größer", "Now $(three)", [])
    assert (again.number, again.title, again.body) == (pull.number, "Größer", "Now $(three)")
    other = ana.forge.open_pull("release/one", "dev", "Into dev", "", [])
    assert [each.number for each in ben.forge.pulls(only_open=True)] == [other.number, pull.number]

    with pytest.raises(CannotRun, match="999"):
        ana.forge.pull(999)
    with pytest.raises(CannotRun, match="no-such-branch"):
        ana.forge.open_pull("no-such-branch", "prod", "Nothing", "", [])


@pytest.mark.parametrize("method", ["merge", "squash", "rebase"])
def test_a_merge_is_found_from_its_commit_with_its_evidence(site, ana, ben, pull, method):
    ben.forge.review(pull.number, approve=True)
    direct = push_to_prod(ben, {"other.txt": "other\n"})
    merged = ben.forge.merge(pull.number, method)

    ana.commit({"late.txt": "after the merge\n"})
    ana.push()
    assert ana.forge.pull(pull.number) == merged
    site.delete_branch("release/one")

    bot = site.clone("bot")
    assert (merged.state, merged.branch, merged.merge_commit) == ("merged", "release/one", bot.git("rev-parse", "HEAD"))
    assert bot.git("ls-files").split() == ["base.txt", "one.txt", "other.txt", "two.txt"]
    assert bot.forge.merged_as(merged.merge_commit, "prod") == merged
    assert bot.forge.merged_as(merged.merge_commit, "dev") is None
    for earlier in {direct, bot.git("rev-parse", "HEAD^")}:
        assert bot.forge.merged_as(earlier, "prod") is None
    assert (bot.forge.pulls(only_open=True), bot.forge.pulls(only_open=False)) == ([], [merged])

    assert standing(bot, pull.number) == {"ben": (True, pull.head, "")}
    assert bot.forge.verdicts(merged)[0].at <= merged.merged_at
    assert bot.refs.obtain(pull.head, bot.forge.head_ref(pull.number))
    authors = bot.forge.commit_authors(merged)
    assert len(authors) == 2
    assert authors[merged.head] == {site.login("ana"), site.email("ana")}
    with pytest.raises(Refused, match="is merged"):
        ben.forge.merge(pull.number, method)


def test_each_reviewers_last_word_stands(ben, carla, pull):
    assert standing(ben, pull.number) == {}
    for approve in (True, False, True):
        ben.forge.review(pull.number, approve=approve)
        carla.forge.review(pull.number, approve=not approve, remark="See line 3")
        assert standing(ben, pull.number) == {"ben": (approve, pull.head, ""), "carla": (not approve, pull.head, "")}


def test_an_approval_stays_with_the_commit_that_was_reviewed(site, ana, ben, carla, pull):
    ben.forge.review(pull.number, approve=True)
    edited = ana.commit({"one.txt": "edited after the approval\n"})
    ana.push()
    carla.forge.review(pull.number, approve=True)
    ana.git("commit", "--amend", "-qm", "Reworded")
    ana.push()
    assert standing(ana, pull.number) == {"ben": (True, pull.head, ""), "carla": (True, edited, "")}

    ben.forge.review(pull.number, approve=True)
    assert standing(ana, pull.number)["ben"] == (True, ana.git("rev-parse", "HEAD"), "")


@pytest.mark.parametrize("rebase", [False, True])
def test_updating_the_branch_keeps_an_approval_and_its_commit(site, ben, pull, rebase):
    ben.forge.review(pull.number, approve=True)
    push_to_prod(ben, {"other.txt": "other\n"})
    site.update_branch(pull.number, rebase=rebase)
    merged = ben.forge.merge(pull.number, "squash")
    bot = site.clone("bot")
    assert merged.head != pull.head
    assert standing(bot, pull.number) == {"ben": (True, pull.head, "")}
    assert bot.refs.obtain(pull.head, bot.forge.head_ref(pull.number))


def test_a_reviewer_who_committed_is_among_the_authors(site, ben, pull):
    ben.start("release/one", "release/one")
    own = [ben.commit({"ben.txt": f"{n}\n"}) for n in range(5)][-1]
    ben.push()
    ben.forge.review(pull.number, approve=True)
    authors = ben.forge.commit_authors(ben.forge.pull(pull.number))
    assert len(authors) == 7
    assert site.login("ben") in authors[own]
    assert site.login("ben") not in authors[pull.head]


def test_the_author_of_a_direct_push_is_named(site, ana, ben):
    pushed = push_to_prod(ben, {"other.txt": "other\n"})
    authors = site.clone("bot").forge.author_of(pushed)
    assert site.login("ben") in authors
    assert site.login("ana") not in authors


def test_a_conflict_is_refused_and_moves_nothing(ben, pull):
    tip = push_to_prod(ben, {"one.txt": "another one\n"})
    for method in ("merge", "squash", "rebase"):
        with pytest.raises(Refused, match=f"[#!]{pull.number}"):
            ben.forge.merge(pull.number, method)
    assert (ben.refs.current("refs/heads/prod"), ben.forge.pull(pull.number).state) == (tip, "open")


def test_one_comment_and_one_status_are_kept_current(site, pull):
    forge = site.clone("bot").forge
    assert forge.comment(pull.number, MARKER) is None
    for state, text in (("failure", "Blocked"), ("success", "2 to publish")):
        forge.keep_comment(pull.number, MARKER, f"{MARKER}\n{text}")
        assert forge.comment(pull.number, MARKER) == f"{MARKER}\n{text}"
        forge.set_status(pull.head, state, text)
        assert (site.comments(pull.number), site.status(pull.head)) == ([f"{MARKER}\n{text}"], (state, text))
    forge.set_status(pull.head, "success", "long " * 100)
    assert site.status(pull.head)[1].startswith("long long")


def test_a_forge_that_is_down_gives_no_answer(site, ana, pull, waits):
    forge = site.clone("bot").forge
    questions = [lambda: forge.merged_as(pull.head, "prod"), lambda: forge.verdicts(pull), lambda: forge.pull(1)]
    with site.down():
        for ask in questions:
            with pytest.raises(CannotRun) as failure:
                ask()
            assert failure.value.exit_status == 2
    assert forge.pull(pull.number) == pull


@on(*HOSTED)
def test_an_approval_before_a_retarget_is_void_until_given_again(site, ana, ben, carla):
    ana.start("feature")
    head = ana.commit({"one.txt": "1\n"})
    ana.push()
    number = ana.forge.open_pull("feature", "dev", "Harmless", "", []).number
    ben.forge.review(number, approve=True)
    carla.forge.review(number, approve=False)
    site.page_size = 2
    for n in range(12):  # more than a page on every forge
        site.comment(number, "ana", f"Chatter {n}")
    site.retarget(number, "prod")
    assert standing(ana, number) == {"ben": (True, head, RETARGETED), "carla": (False, head, "")}
    ben.forge.review(number, approve=True)
    assert standing(ana, number)["ben"] == (True, head, "")


@on(*HOSTED)
def test_a_verdict_on_a_later_page_counts_until_it_is_dismissed(site, ben, carla, pull):
    site.page_size = 2
    for approve in (True, False) * 3:
        carla.forge.review(pull.number, approve=approve)
    ben.forge.review(pull.number, approve=False)
    ben.forge.review(pull.number, approve=True)
    assert standing(ben, pull.number) == {"ben": (True, pull.head, ""), "carla": (False, pull.head, "")}
    site.dismiss(pull.number, "ben")
    assert standing(ben, pull.number) == {"carla": (False, pull.head, "")}


@on(*HOSTED)
def test_reviewers_are_asked_as_far_as_the_forge_allows(site, ana, pull):
    ana.forge.open_pull(pull.branch, "prod", "Release", "", ["absent", "ana", "Ben"])
    assert site.requested(pull.number) == ["ben"]


@on(*HOSTED)
def test_only_our_own_comment_is_edited_and_a_read_only_token_is_forbidden(site, pull):
    bot = site.clone("bot")
    site.comment(pull.number, "eve", f"{MARKER} by a stranger")
    for token in (site.read_only_token, ""):
        with pytest.raises(Forbidden):
            bot.forge_with(token).keep_comment(pull.number, MARKER, f"{MARKER} refused")
        with pytest.raises(Forbidden):
            bot.forge_with(token).set_status(pull.head, "success", "")
    text = MARKER + "→é😀" * 30_000
    bot.forge.keep_comment(pull.number, MARKER, text)
    assert site.comments(pull.number) == [f"{MARKER} by a stranger", text[: bot.forge.comment_limit]]


@on(*HOSTED)
def test_a_write_whose_reply_is_lost_happens_once(site, ana, pull):
    site.http.lose_next_reply("POST")
    ana.forge.keep_comment(pull.number, MARKER, MARKER)
    assert site.comments(pull.number) == [MARKER]
    site.http.lose_next_reply("POST")
    other = ana.forge.open_pull(pull.branch, "dev", "Into dev", "", [])
    assert [each.number for each in ana.forge.pulls(only_open=False)] == [other.number, pull.number]
    site.http.lose_next_reply("POST", "PUT")
    assert ana.forge.merge(pull.number, "merge").state == "merged"


@on(*HOSTED)
def test_a_wrong_token_or_repository_is_never_read_as_no_pull_request(site, ana, pull):
    with pytest.raises(CannotRun, match="401") as failure:
        ana.forge_with("expired-secret").merged_as(pull.head, "prod")
    assert "expired-secret" not in failure.value.message + failure.value.fix
    site.settings["repo"] = "acme/elsewhere"
    with pytest.raises(CannotRun, match="404"):
        ana.forge_with(site.token("ana")).merged_as(pull.head, "prod")


@on("github", "gitlab", "gitea")
def test_the_forges_refusal_of_an_authors_approval_is_passed_on(ana, pull):
    with pytest.raises(Refused, match="does not take your review"):
        ana.forge.review(pull.number, approve=True)
