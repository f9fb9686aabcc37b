import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from reconciler.forges import local as local_forge
from reconciler.forges.local.store import REF
from reconciler.git.commits import write_commit
from reconciler.git.refs import SharedRefs
from reconciler.model.diagnostics import CannotRun, Refused
from tests.support.forge_site import run_git
from tests.support.forge_sites import on

pytestmark = [on("local"), pytest.mark.slow]


@pytest.fixture
def alone(site):
    """A repository with no remote, on prod, with a pull request from `work`."""
    clone = site.clone("ana")
    clone.git("remote", "remove", "origin")
    clone.git("symbolic-ref", "HEAD", "refs/heads/prod")
    clone.commit({"base.txt": "base\n", "notes.txt": "notes\n"})
    clone.git("switch", "-qc", "work")
    clone.commit({"base.txt": "changed\n"})
    clone.git("switch", "-q", "prod")
    clone.forge.open_pull("work", "prod", "Work", "", [])
    return clone


@pytest.mark.parametrize("method", ["merge", "squash", "rebase"])
def test_a_checked_out_base_follows_the_merge_and_keeps_other_edits(alone, method):
    (alone.path / "notes.txt").write_text("unsaved\n")
    merged = alone.forge.merge(1, method)
    assert alone.git("rev-parse", "HEAD") == merged.merge_commit
    assert alone.git("status", "--porcelain") == "M notes.txt"
    assert (alone.path / "base.txt").read_text() == "changed\n"


def test_local_edits_in_the_way_refuse_the_merge_in_any_working_tree(alone, tmp_path):
    alone.git("switch", "-q", "work")
    alone.git("worktree", "add", "-q", tmp_path / "other", "prod")
    alone.git("config", "merge.autoStash", "true")
    edited = tmp_path / "other" / "base.txt"
    edited.write_text("unsaved\n")
    with pytest.raises(Refused, match=r"(?s)local edits are in the way.*base\.txt"):
        alone.forge.merge(1, "merge")
    assert (edited.read_text(), alone.forge.pull(1).state) == ("unsaved\n", "open")
    run_git(edited.parent, "restore", ".")
    assert alone.forge.merge(1, "merge").state == "merged"
    assert edited.read_text() == "changed\n"


def test_records_made_alone_survive_a_new_remote(site, alone):
    merged = alone.forge.merge(1, "squash")
    alone.git("remote", "add", "origin", site.clone_url("ana"))
    alone.push()
    forge = local_forge.LocalForge(SharedRefs(alone.refs.git))
    assert forge.merged_as(merged.merge_commit, "prod") == merged
    forge.set_status(merged.head, "success", "")
    assert site.clone("ben").forge.pull(1) == merged


def test_a_rebase_merge_gives_what_git_rebase_gives(site, ana, ben, pull):
    ben.start("release/one", "release/one")
    ben.commit({"one.txt": "1\nmore\n"}, "Extend one\n\n# With a body, größer")
    ben.commit({"same.txt": "same\n"}, "Already on prod")
    ben.push()
    ana.start("prod")
    ana.commit({"same.txt": "same\n", "other.txt": "other\n"})
    ana.push()
    site.update_branch(pull.number)
    ben.start("expected", "release/one")
    ben.git("rebase", "-q", "--force-rebase", "origin/prod")
    merged = ana.forge.merge(pull.number, "rebase")
    layout = "--format=%T %an %ae %ad %B"
    assert ana.git("log", layout, merged.merge_commit) == ben.git("log", layout)
    assert ana.git("rev-list", "--count", f"prod..{merged.merge_commit}") == "3"


def test_reviewed_commits_outlive_their_branch_and_gc(site, ana, ben, pull):
    ben.forge.review(pull.number, approve=True)
    ana.git("commit", "--amend", "-qm", "Reworded")
    ana.push()
    merged = ana.forge.merge(pull.number, "squash")
    site.delete_branch(pull.branch)
    run_git(site.bare, "gc", "-q", "--prune=now")
    bot = site.clone("bot")
    assert [each.commit for each in bot.forge.verdicts(merged)] == [pull.head]
    assert bot.refs.git.resolve(pull.head) and bot.refs.git.resolve(merged.head)


def test_anyones_review_is_recorded_but_none_counts_after_the_merge(site, ana, ben, pull):
    ana.git("config", "user.email", "Ana@Example.COM")
    ana.forge.review(pull.number, approve=True)
    merged = ana.forge.merge(pull.number, "merge")
    ben.forge.review(pull.number, approve=True)
    ana.forge.review(pull.number, approve=False)
    assert [(each.reviewer, each.approves) for each in ben.forge.verdicts(merged)] == [("ana@example.com", True)]
    assert len(json.loads(ana.git("show", f"{REF}:pulls/1.json"))["reviews"]) == 3


def test_opening_pushes_a_branch_but_never_by_force(ana):
    ana.start("work")
    for text in ("new", "ahead"):
        head = ana.commit({"work.txt": text})
        assert ana.forge.open_pull("work", "prod", "Work", "", []).head == head
    ana.git("commit", "--amend", "-qm", "Diverged")
    assert ana.forge.open_pull("work", "prod", "Work", "", []).head == head == ana.refs.current("refs/heads/work")


@pytest.mark.parametrize("branch", ["prod", "dev~1", "de*", "--all", "a:b"])
def test_only_another_branch_can_be_opened(ana, branch):
    with pytest.raises(CannotRun, match=r"branch|itself"):
        ana.forge.open_pull(branch, "prod", "Work", "", [])


def test_a_head_merged_by_hand_is_not_a_merged_pull_request(site, ana, pull):
    ana.push("prod")
    assert ana.forge.merged_as(pull.head, "prod") is None
    with pytest.raises(Refused, match="nothing that prod lacks"):
        ana.forge.merge(pull.number, "merge")
    site.delete_branch(pull.branch)
    assert ana.forge.pull(pull.number).state == "closed"


@pytest.mark.parametrize("base_moved", [False, True])
def test_a_merge_that_is_killed_happened_wholly_or_not_at_all(ana, ben, pull, monkeypatch, base_moved):
    advance = local_forge.advance

    def killed(*arguments):
        if base_moved:
            advance(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(local_forge, "advance", killed)
        ana.forge.merge(pull.number, "squash")
    merged = ben.forge.pull(pull.number) if base_moved else ben.forge.merge(pull.number, "merge")
    assert ben.forge.merged_as(ben.refs.current("refs/heads/prod"), "prod") == merged


def test_clones_that_write_at_once_lose_nothing(site, ana):
    def release(clone):
        clone.start(clone.user)
        clone.commit({clone.user: "text"})
        number = clone.forge.open_pull(clone.user, "prod", "Release", "", []).number
        clone.forge.review(number, approve=True)
        return clone.forge.merge(number, "squash")

    clones = [site.clone(user) for user in ("ana", "ben", "carla", "bot")]
    with ThreadPoolExecutor(4) as pool:
        merged = list(pool.map(release, clones))
    assert sorted(pull.number for pull in merged) == [1, 2, 3, 4]
    assert len(site.clone("eve").git("ls-files").split()) == 5
    for pull in merged:
        assert ana.forge.merged_as(pull.merge_commit, "prod") == pull
        assert [each.reviewer for each in ana.forge.verdicts(pull)] == [pull.author]


def test_merged_as_starts_no_process_until_the_base_moves(ana, ben, pull, monkeypatch):
    assert ana.forge.merged_as(pull.head, "prod") is None
    with monkeypatch.context() as patch:
        patch.delattr("subprocess.Popen.__init__")
        assert [ana.forge.merged_as(pull.head, "prod") for _ in range(300)] == [None] * 300
    merged = ben.forge.merge(pull.number, "merge")
    assert ana.forge.merged_as(ana.refs.current("refs/heads/prod"), "prod") == merged


@pytest.mark.parametrize(
    ("path", "content", "said"), [("forge.json", b'{"format": 2}', "format 2"), ("pulls/1.json", b"{", "damaged")]
)
def test_newer_or_damaged_records_are_refused(alone, path, content, said):
    alone.git("update-ref", REF, write_commit(alone.refs.git, [alone.git("rev-parse", REF)], {path: content}, "Edit"))
    with pytest.raises(CannotRun, match=said):
        alone.forge.pulls(only_open=True)
