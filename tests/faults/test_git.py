"""A git that fails gives no answer, and what a killed one leaves behind stops nobody."""

import json
import os
import socket
import subprocess
import time

import pytest

from reconciler.git.commands import GitFailed
from reconciler.git.commits import write_commit
from reconciler.git.refs import SharedRefs
from reconciler.git.repository import Git, UnrelatedHistories
from reconciler.ledger import lease
from tests.faults import injection
from tests.faults.injection import LOST, ONCE, PERSISTS, Fault, injected

pytestmark = pytest.mark.slow

REF = "refs/heads/shared"
ABSENT = "1" * 40


@pytest.fixture
def refs(tmp_path):
    subprocess.run(["git", "init", "-q", "--bare", tmp_path / "hub"], check=True)
    subprocess.run(["git", "clone", "-q", tmp_path / "hub", tmp_path / "clone"], check=True, capture_output=True)
    refs = SharedRefs(Git(tmp_path / "clone"))
    assert refs.remote
    return refs


def commit(refs, *parents, text="1"):
    return write_commit(refs.git, parents, {"a": text.encode()}, text)


@pytest.mark.parametrize("question", [Git.is_ancestor, Git.merge_base, Git.merge_tree])
def test_a_failure_is_no_fact_about_history(refs, question):
    first = commit(refs)
    second = commit(refs, first, text="2")
    with injected(injection.git, Fault(ONCE, 0)), pytest.raises(GitFailed) as failure:
        question(refs.git, first, second)
    assert not isinstance(failure.value, UnrelatedHistories)


def test_unrelated_and_absent_commits_are_facts(refs):
    one, other = commit(refs), commit(refs, text="2")
    assert not refs.git.is_ancestor(one, other) and not refs.git.is_ancestor(ABSENT, one)
    assert refs.git.merge_base(one, other) is None
    with pytest.raises(UnrelatedHistories):
        refs.git.merge_tree(one, other)


def test_a_commit_that_cannot_be_fetched_is_not_taken_for_one_that_is_gone(refs):
    assert not refs.obtain(ABSENT, "refs/pull/1/head")
    with injected(injection.git, Fault(ONCE, 1)), pytest.raises(GitFailed, match="cannot fetch"):
        refs.obtain(ABSENT, "refs/pull/1/head")


def test_a_push_whose_reply_is_lost_has_won(refs):
    new = commit(refs)
    with injected(injection.git, Fault(LOST, 0)):
        assert refs.swap(REF, None, new)


def test_a_remote_that_falls_silent_is_given_up(refs, monkeypatch):
    monkeypatch.setenv("GIT_HTTP_LOW_SPEED_TIME", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        refs.git.run("remote", "set-url", "origin", f"http://127.0.0.1:{silent.getsockname()[1]}/hub")
        with pytest.raises(GitFailed, match="too slow"):
            refs.refresh(REF)


def abandon(lock):
    lock.parent.mkdir(parents=True, exist_ok=True)
    lock.touch()
    os.utime(lock, (0, 0))


@pytest.mark.parametrize("name", ["refs/remotes/origin/shared.lock", "packed-refs.lock", "packed-refs.new"])
def test_the_lock_of_a_killed_git_is_cleared_away(refs, name):
    first = commit(refs)
    refs.swap(REF, None, first)
    refs.git.run("pack-refs", "--all")
    abandon(refs.git.common_directory / name)
    second = commit(refs, first, text="2")
    assert refs.swap(REF, first, second) and refs.current(REF) == second
    assert refs.swap(REF, second, None) and refs.current(REF) is None


def test_a_lock_in_the_remote_is_named_and_left_alone(refs, tmp_path):
    abandon(lock := tmp_path / f"hub/{REF}.lock")
    with pytest.raises(GitFailed, match=r"shared\.lock"):
        refs.swap(REF, None, commit(refs))
    assert lock.exists()


def expiry_of_lease(refs):
    return json.loads(refs.git.file(refs.current(lease.REF), "lease.json"))["expires"]


def test_a_lease_that_could_not_be_given_back_holds_nobody_up_on_its_host(refs):
    fault = Fault(PERSISTS)
    with injected(injection.git, fault), lease.hold_lease(refs.git.directory, pytest.fail):
        fault.at = len(fault.operations)
    assert expiry_of_lease(refs) > time.time()
    with lease.hold_lease(refs.git.directory, pytest.fail):
        pass
    assert expiry_of_lease(refs) == 0
