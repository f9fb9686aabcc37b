import json
import shutil
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from reconciler.cli import main
from tests.support.team import Team


@pytest.fixture(scope="session")
def project_repository(tmp_path_factory):
    """A repository of this project, with what would be committed now."""
    project, copy = Team(Path(__file__).parents[2]), Team(tmp_path_factory.mktemp("project"))
    for name in project.git("ls-files", "--cached", "--others", "--exclude-standard", "-z").split("\0"):
        if (project.path / name).is_file():
            (copy.path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(project.path / name, copy.path / name)
    copy.git("init", "--quiet")
    copy.become("ana@example.com")
    copy.commit()
    return copy


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working directory, for someone whom git knows as ana@example.com."""
    settings = tmp_path / "gitconfig"
    settings.write_text("[user]\nname = Ana\nemail = Ana@example.com\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(settings))
    monkeypatch.setattr("reconciler.scaffold.workflows.distribution", lambda _: Installed({"dir_info": {}}))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"


class Installed:
    def __init__(self, record):
        self._record = record

    def read_text(self, _name):
        return json.dumps(self._record)


@pytest.fixture
def installed_from(here, monkeypatch):
    def record(url, commit):
        installed = Installed({"url": url, "vcs_info": {"vcs": "git", "commit_id": commit}})
        monkeypatch.setattr("reconciler.scaffold.workflows.distribution", lambda _: installed)

    return record


@pytest.fixture
def reconcile(here):
    def run(*arguments, status=0):
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def init(reconcile):
    return lambda *arguments: json.loads(reconcile("init", "--format", "json", *arguments).stdout)


@pytest.fixture
def git(here):
    return lambda *words: subprocess.run(["git", *words], check=True, capture_output=True, text=True).stdout.strip()
