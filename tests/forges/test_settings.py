import subprocess
import sys

import pytest

from reconciler.forges import open_forge
from reconciler.forges.github import api_root
from reconciler.git.refs import SharedRefs
from reconciler.git.repository import Git
from reconciler.model.diagnostics import CannotRun
from tests.support.servers_http import Loopback, Reply


@pytest.fixture
def refs(tmp_path, monkeypatch):
    for variable in ("RECONCILE_TOKEN", "GH_TOKEN"):
        monkeypatch.delenv(variable, raising=False)
    return SharedRefs(Git(tmp_path))


@pytest.mark.parametrize(
    ("url", "root"),
    [
        ("https://github.com", "https://api.github.com"),
        ("https://acme.ghe.com", "https://api.acme.ghe.com"),
        ("https://git.example.com", "https://git.example.com/api/v3"),
    ],
)
def test_githubs_api_is_found_from_its_web_root(url, root):
    assert api_root(url) == root


@pytest.mark.parametrize(
    ("kind", "variables", "sent"),
    [
        ("github", ["GH_TOKEN", "GITHUB_TOKEN", "RECONCILE_TOKEN"], "Bearer RECONCILE_TOKEN"),
        ("github", ["GH_TOKEN", "GITLAB_TOKEN"], "Bearer GH_TOKEN"),
        ("gitlab", ["GITHUB_TOKEN", "GITLAB_TOKEN"], "Bearer GITLAB_TOKEN"),
        ("forgejo", ["GITEA_TOKEN"], "Bearer GITEA_TOKEN"),
        ("gitea", ["GITHUB_TOKEN"], None),
    ],
)
def test_the_settings_choose_the_forge_and_it_gets_only_its_own_token(refs, monkeypatch, kind, variables, sent):
    with Loopback(lambda _: Reply(200, {"id": 1, "login": "Ana", "username": "Ana"})) as server:
        for variable in variables:
            monkeypatch.setenv(variable, f"{variable}\n")
        for variable in ("GITHUB_API_URL", "GITHUB_SERVER_URL", "CI_API_V4_URL"):
            monkeypatch.setenv(variable, f"{server.url}/decoy")
        assert open_forge({"type": kind, "url": f"{server.url}/git/", "repo": "acme/x"}, refs).whoami() == "ana"
    (request,) = server.requests
    assert request.path.startswith("/git/api/")
    assert request.headers.get("authorization") == sent


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"type": "svn"}, "no forge of type 'svn'"),
        ({"type": "gitea", "repo": "acme/x"}, "forge.url"),
        ({"type": "github", "url": "https://ana:hunter2@git.example.com", "repo": "acme/x"}, "forge.url"),
        ({"type": "github"}, "forge.repo"),
        ({"type": "github", "repo": "acme/data/x"}, "forge.repo"),
        ({"type": "gitlab", "repo": "acme/../x"}, "forge.repo"),
    ],
)
def test_bad_settings_are_named(refs, settings, said):
    with pytest.raises(CannotRun, match=said) as failure:
        open_forge(settings, refs)
    assert "hunter2" not in failure.value.message


def test_a_mangled_token_is_not_echoed(refs, monkeypatch):
    monkeypatch.setenv("RECONCILE_TOKEN", "hunter2\nmore")
    with pytest.raises(CannotRun, match=r"^RECONCILE_TOKEN holds characters that no token has$"):
        open_forge({"type": "gitlab", "repo": "acme/data/x"}, refs)


def test_a_package_can_add_a_forge_but_not_replace_one(refs, tmp_path, monkeypatch):
    (tmp_path / "own_forge.py").write_text("def connect(settings, refs):\n    return settings['repo']\n")
    info = tmp_path / "own_forge-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: own-forge\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[reconcile.forges]\nown = own_forge:connect\nlocal = own_forge:connect\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert open_forge({"type": "own", "repo": "theirs"}, refs) == "theirs"
    assert open_forge({"type": "local", "repo": "theirs"}, refs) != "theirs"


def test_ci_and_the_local_forge_load_no_http_library():
    code = "import sys, reconciler.forges.ci, reconciler.forges.local; sys.exit('httpx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
