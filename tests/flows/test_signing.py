"""With `commit.gpgsign`, every commit that reconcile shares passes git's own verification."""

import subprocess
from contextlib import closing

import pytest

from reconciler.index.workspace import Workspace
from reconciler.releasing.dismiss import propose_dismissal
from tests.support.team import ANA, BEN, table

pytestmark = pytest.mark.slow


def start_signing(team, folder):
    key = folder / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    (folder / "signers").write_text(f"{ANA},{BEN} {key.with_suffix('.pub').read_text()}")
    settings = {"gpg.format": "ssh", "user.signingkey": key, "gpg.ssh.allowedSignersFile": folder / "signers"}
    for name, value in {**settings, "commit.gpgsign": "yes"}.items():
        team.git("config", name, str(value))


@pytest.mark.parametrize("method", ["merge", "squash", "rebase"])
def test_releases_backports_dismissals_and_state_branches_are_signed(start, tmp_path, method):
    team = start(bootstrap=False)
    start_signing(team, tmp_path)
    team.run("apply", "--bootstrap", team.git("rev-parse", "prod"))
    team.commit(a=table("a"), b=table("b"))
    team.release("a", method=method)
    team.hotfix(c=table("c"), method=method)
    team.run("apply")
    team.run("backport")
    with closing((workspace := Workspace(team.path)).git):
        propose_dismissal(workspace, ["b"], undo=False)
    log = team.git("log", "--format=%G? %ce %s", "--branches", "refs/reconcile/forge").splitlines()
    for subject in ("the lease", "Apply", "Bring prod back", "Dismiss"):
        assert any(subject in line for line in log)
    unsigned = [line for line in log if not line.startswith((f"G {ANA}", f"G {BEN}"))]
    assert unsigned == [f"N {ANA} Edit"]  # the first commit, from before the key was set


def test_proposing_again_replaces_an_unsigned_release(start, tmp_path):
    team = start()
    team.commit(a=table("a"))
    branch = team.json("propose", "--name", "r1")["branch"]
    start_signing(team, tmp_path)
    team.run("propose", "--name", "r1")
    assert team.git("log", "-1", "--format=%G?", branch) == "G"


def test_a_key_that_cannot_sign_is_an_error_and_nothing_unsigned_is_pushed(start, tmp_path):
    team = start()
    team.commit(a=table("a"))
    start_signing(team, tmp_path)
    (tmp_path / "key").unlink()
    branches = team.git("branch")
    assert "user.signingkey" in team.run("propose", "--name", "r1", status=2).err
    assert team.git("branch") == branches
