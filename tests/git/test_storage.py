import subprocess

import pytest

from reconciler.git.commits import write_commit
from reconciler.git.refs import SharedRefs
from reconciler.git.repository import Git

REF = "refs/heads/shared"


@pytest.fixture(params=["alone", "with a remote"])
def two_views(request, tmp_path):
    """Two handles on one set of shared refs."""
    subprocess.run(["git", "init", "-q", "--bare", tmp_path / "hub"], check=True)
    if request.param == "alone":
        return [SharedRefs(Git(tmp_path / "hub")) for _ in range(2)]
    for name in "ab":
        subprocess.run(["git", "clone", "-q", tmp_path / "hub", tmp_path / name], check=True, capture_output=True)
    return [SharedRefs(Git(tmp_path / name)) for name in "ab"]


def test_only_one_of_two_writers_wins_a_swap(two_views):
    one, other = two_views
    first = write_commit(one.git, [], {"a": b"1"}, "one")
    second = write_commit(other.git, [], {"a": b"2"}, "other")
    assert one.swap(REF, None, first)
    assert not other.swap(REF, None, second)
    assert other.current(REF) == first


def test_a_deleted_ref_is_gone_for_everyone(two_views):
    one, other = two_views
    commit = write_commit(one.git, [], {"a": b"1"}, "one")
    one.swap(REF, None, commit)
    assert other.current(REF) == commit
    assert one.swap(REF, commit, None)
    assert other.current(REF) is None


@pytest.mark.parametrize("path", ['with "quotes"', "-dash/späce d", "back\\slash", "new\nline"])
def test_odd_file_names_stay_names(two_views, path):
    git = two_views[0].git
    assert git.file(write_commit(git, [], {path: b"content"}, "m"), path) == b"content"
