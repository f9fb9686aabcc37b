"""The ledger and the lease on a remote that, like a protected branch, refuses force pushes and deletions."""

import json
import subprocess
import time

import pytest

from reconciler.git.commits import write_commit
from reconciler.git.refs import SharedRefs
from reconciler.git.repository import Git
from reconciler.ledger import lease
from reconciler.model.diagnostics import CannotRun
from tests.support.team import table

pytestmark = pytest.mark.slow


@pytest.fixture
def remote(tmp_path):
    subprocess.run(["git", "init", "-q", "--bare", tmp_path / "remote"], check=True)
    remote = Git(tmp_path / "remote")
    remote.run("config", "receive.denyNonFastForwards", "true")
    remote.run("config", "receive.denyDeletes", "true")
    return remote


@pytest.fixture
def team(start, remote):
    team = start(bootstrap=False)
    team.git("remote", "add", "origin", str(remote.directory))
    return team


def bootstrap(team, status=0):
    return team.run("apply", "--bootstrap", team.git("rev-parse", "prod"), status=status)


def lease_commits(remote):
    return int(remote.run("rev-list", "--count", lease.REF))


def test_three_releases_publish_and_an_idle_apply_writes_nothing(team, remote):
    team.git("push", "origin", "dev", "prod")
    bootstrap(team)
    for name in ("a", "b", "c"):
        team.commit(**{name: table(name)})
        team.git("push", "origin", "dev")
        team.release()
        assert team.json("apply").statuses == {f"default/{name}": "published"}
    assert not remote.merge_base("reconcile/ledger", "reconcile/lease")
    before = remote.run("for-each-ref")
    team.run("apply")
    assert remote.run("for-each-ref") == before


def test_a_bootstrap_that_is_refused_pushes_nothing(team, remote):
    assert "git push origin prod" in bootstrap(team, status=2).err
    assert remote.run("for-each-ref") == ""
    team.git("push", "origin", "dev", "prod")
    assert "is not the id of a commit" in team.run("apply", "--bootstrap", "prod", status=2).err
    assert "reconcile" not in remote.run("for-each-ref")


@pytest.mark.parametrize(("seconds_left", "waits"), [(-1, False), (0.4, True)])
def test_a_lease_that_release_0_1_0_left_is_honoured_and_continued(team, remote, seconds_left, waits, monkeypatch):
    now = time.time()
    holder = {"host": "worker-1", "pulse": "/tmp/reconcile-lease-1", "expires": now + seconds_left, "format": 1}
    left = write_commit(remote, [], {"lease.json": json.dumps(holder).encode()}, "Hold the lease")
    remote.run("update-ref", lease.REF, left)
    told = []
    monkeypatch.setattr(time, "time", lambda: now + len(told))
    with lease.hold_lease(team.path, told.append):
        assert remote.run("rev-parse", f"{lease.REF}^") == left
    assert ["Waiting for the apply on worker-1" in message for message in told] == [True] * waits


def test_the_holder_reads_the_lease_before_effects_and_writes_only_to_renew_it(team, remote, monkeypatch):
    clock = [time.time()]
    monkeypatch.setattr(time, "time", lambda: clock[0])
    monkeypatch.setattr(lease.Lease, "keep_until", lambda *_: None)
    with lease.hold_lease(team.path, pytest.fail) as held:
        for _ in range(24):
            clock[0] += 1
            held.confirm()
        assert lease_commits(remote) == 3  # taken, and renewed twice
    assert lease_commits(remote) == 4


@pytest.mark.parametrize("seconds_later", [4, 60])
def test_a_holder_that_was_replaced_stops_and_leaves_its_successor_the_lease(team, remote, seconds_later, monkeypatch):
    with lease.hold_lease(team.path, pytest.fail) as held:
        successor = write_commit(remote, [remote.run("rev-parse", lease.REF)], {}, "Hold the lease")
        remote.run("update-ref", lease.REF, successor)
        later = time.time() + seconds_later
        monkeypatch.setattr(time, "time", lambda: later)
        with pytest.raises(CannotRun, match="another apply took over"):
            held.confirm()
    assert SharedRefs(Git(team.path)).current(lease.REF) == successor
