"""One suite for every type of store."""

import hashlib
import itertools
import json
import os
import random
import sys

import pytest

from reconciler.storage.store import open_store
from tests.storage.using import content, everything, failure_of, refusal
from tests.support.servers import free_port
from tests.support.stores import EVERY_STORE, SECRET, secret_in

WITH_LINKS = [store for store in EVERY_STORE if store.values[0] in ("local", "ftp", "sftp")]
REMOTE = EVERY_STORE[1:]


@pytest.fixture(params=EVERY_STORE)
def site(request, new_store):
    return new_store(request.param)


@pytest.fixture
def store(site):
    with site.open() as store:
        yield store


@pytest.fixture
def stage(tmp_path):
    numbers = itertools.count()

    def stage(files):
        folder = tmp_path / f"staged{next(numbers)}"
        folder.mkdir()
        for name, text in files.items():
            (folder / name).parent.mkdir(exist_ok=True, parents=True)
            (folder / name).write_text(text)
        listed = [{"path": name, "sha256": hashlib.sha256(text.encode()).hexdigest()} for name, text in files.items()]
        (folder / "manifest.json").write_text(json.dumps({"files": listed}))
        return folder

    return stage


def as_described(store, folder):
    """The texts of the files that the manifest names, each checked against it."""
    texts = []
    for file in json.loads(content(store, f"{folder}/manifest.json"))["files"]:
        data = content(store, f"{folder}/{file['path']}")
        assert hashlib.sha256(data).hexdigest() == file["sha256"]
        texts.append(data.decode())
    return texts


def test_files_come_back_as_they_were_put_and_a_second_put_replaces(store, put):
    assert store.list() == []
    large = random.Random(1).randbytes(9 << 20)  # more than one part of an upload
    for path, data in {"a/b/large.bin": large, "a/empty": b"", "top.csv": b"old and longer"}.items():
        put(store, path, data)
    put(store, "top.csv", b"1\r\n2\n")

    assert [content(store, path) for path in ("a/b/large.bin", "a/empty", "top.csv")] == [large, b"", b"1\r\n2\n"]
    assert store.list() == [("a", True, 0), ("top.csv", False, 5)]
    assert store.list("./a/") == [("b", True, 0), ("empty", False, 0)]
    assert store.location("a/b").endswith("/a/b") and SECRET not in store.location("a/b")


def test_names_with_spaces_marks_and_unicode_stay_as_they_are(store, put):
    names = ["a b.csv", "50% #1?.csv", "Zürich 北京.csv", "-l", "[x]*.csv", "a%20b+c&d.csv"]
    for name in names:
        put(store, f"day=2026-01-31/{name}", name.encode())

    assert [entry.name for entry in store.list("day=2026-01-31")] == sorted(names)
    assert [content(store, f"day=2026-01-31/{name}").decode() for name in names] == names


def test_glob_matches_as_a_shell_does(store, put):
    for path in ("in/a.csv", "in/b.txt", "in/.hidden.csv", "in/2026/c.csv", "in/[1].csv", "inner/d.csv"):
        put(store, path)

    assert store.glob("in/*.csv") == ["in/[1].csv", "in/a.csv"]
    assert store.glob("in/**/?.csv") == ["in/2026/c.csv", "in/a.csv"]
    assert store.glob("*/[bd].*") == ["in/b.txt", "inner/d.csv"]
    assert store.glob("in/[1].csv") == ["in/[1].csv"]
    assert store.glob("absent/*") == store.glob("in") == store.glob("in/a.csv/*") == []


def test_what_is_missing_is_named(store, put):
    put(store, "folder/file")

    for failure in (refusal(content, store, "no.csv"), refusal(store.list, "no"), refusal(content, store, "no/x")):
        assert failure.code == "missing-file" and store.location("no") in failure.message
    assert refusal(content, store, "folder").code == refusal(store.list, "folder/file").code == "missing-file"


def test_no_path_leaves_the_base(site, store, put, stage):
    put(store, "outside.txt")
    with site.within("inner").open() as inner:
        actions = (
            inner.list,
            inner.glob,
            inner.location,
            lambda path: content(inner, path),
            lambda path: put(inner, path),
            lambda path: inner.replace_folder(stage({}), path),
        )
        paths = (
            "..",
            "../outside.txt",
            "a/../../x",
            f"{site.settings['base']}/../x",
            "/x",
            "..\\x",
            "s3://b/x",
            "a\nb",
        )
        assert {refusal(action, path).code for action in actions for path in paths} == {"bad-path"}
        put(inner, "%2e%2e/x")
    assert everything(store, ".") == ["inner/%2e%2e/x", "outside.txt"]


@pytest.mark.parametrize("site", WITH_LINKS, indirect=True)
def test_a_link_is_followed_only_within_the_base(site, store, put, stage):
    for path in ("base-other/private.txt", "base/real/a.csv"):
        put(store, path, b"kept")
    base = site.disk / "base"
    links = {"out": "../base-other", "file": site.disk / "base-other/private.txt", "new": "../new", "loop": "loop"}
    for name, target in (links | {"latest": "real", "twice": "out"}).items():
        (base / name).symlink_to(target)

    with site.within("base").open() as inner:
        assert content(inner, "latest/a.csv") == b"kept" and inner.glob("l*/*") == ["latest/a.csv"]
        assert ("out", False, 0) in inner.list()
        assert "circle" in refusal(content, inner, "loop").message
        for path in ("out/private.txt", "twice/private.txt", "file", "new", "out/sub/new.txt"):
            assert refusal(content, inner, path).code == refusal(put, inner, path).code == "bad-path"
        assert refusal(inner.list, "out").code == refusal(inner.replace_folder, stage({}), "out").code == "bad-path"

        inner.replace_folder(stage({"a": "1"}), "feed")
        (base / "feed/linked").symlink_to("../../base-other")
        assert refusal(inner.replace_folder, stage({"linked/private.txt": "2"}), "feed").code == "bad-path"
        inner.replace_folder(stage({"a": "3"}), "feed")
        assert everything(inner, "feed") == ["a", "manifest.json"]
    assert everything(store, "base-other") == ["private.txt"] and content(store, "base-other/private.txt") == b"kept"


class Killed(BaseException):
    """No handler cleans up after it."""


def kill_at(store, monkeypatch, number):
    """At the driver's Nth change to the store. An upload that is not atomic stops half way."""
    driver, steps = store._driver, itertools.count(1)

    def dying(name, real):
        def step(*arguments):
            if next(steps) != number:
                return real(*arguments)
            if name == "upload" and hasattr(driver, "move"):
                half = arguments[0].parent.parent / "half"
                half.write_bytes(arguments[0].read_bytes()[:1])
                real(half, arguments[1])
                half.unlink()
            raise Killed

        return step

    for name in ("upload", "move", "remove_file", "remove_empty_folder"):
        if hasattr(driver, name):
            monkeypatch.setattr(driver, name, dying(name, getattr(driver, name)))


def test_a_replacement_killed_at_any_step_leaves_one_whole_content_and_the_next_clears_up(
    site, store, stage, monkeypatch
):
    old, new = {"same.csv": "old 1", "gone/a.csv": "old 2"}, {"same.csv": "new 1", "added/b.csv": "new 2"}
    seen = []
    # The steps are the same on every store, and slow on some.
    for number in itertools.count(1, {"hdfs": 7, "s3": 2, "azure": 2}.get(site.type, 1)):
        store.replace_folder(stage(old), "feed")
        assert everything(store, "feed") == sorted([*old, "manifest.json"])
        with monkeypatch.context() as patch:
            kill_at(store, patch, number)
            try:
                store.replace_folder(stage(new), "feed")
                break
            except Killed:
                seen.append(as_described(store, "feed"))

    assert [texts for texts, _ in itertools.groupby(seen)] == [list(old.values()), list(new.values())]
    assert everything(store, "feed") == sorted([*new, "manifest.json"])
    assert as_described(store, "feed") == list(new.values())


def test_a_first_replacement_that_is_killed_does_not_block_the_next(store, stage, monkeypatch):
    for number in (1, 3):
        with monkeypatch.context() as patch, pytest.raises(Killed):
            kill_at(store, patch, number)
            store.replace_folder(stage({"a": "1", "b": "2"}), f"feed{number}")
        store.replace_folder(stage({"c": "3"}), f"feed{number}")
        assert everything(store, f"feed{number}") == ["c", "manifest.json"]


def test_a_folder_of_someone_elses_files_is_not_replaced(store, put, stage):
    put(store, "theirs/notes.txt")

    assert refusal(store.replace_folder, stage({"a": "1"}), "theirs").code == "target-exists"
    assert everything(store, "theirs") == ["notes.txt"]


def test_a_put_that_fails_leaves_the_old_file_and_nothing_else(store, put, tmp_path):
    put(store, "a.csv", b"old")

    assert refusal(store.put, tmp_path / "absent", "a.csv").code == "store-error"
    assert everything(store, "") == ["a.csv"] and content(store, "a.csv") == b"old"


@pytest.mark.parametrize("site", REMOTE, indirect=True)
def test_a_server_that_is_down_is_a_message(site):
    port = free_port()
    change = {"port": port} if "port" in site.settings else {"endpoint": f"http://127.0.0.1:{port}/test"}

    failure = failure_of(site, **change)

    assert failure.code == "store-error" and "is up" in failure.message and SECRET not in failure.message


@pytest.mark.parametrize("site", [store for store in REMOTE if store.values[0] != "hdfs"], indirect=True)
def test_a_wrong_secret_is_refused_and_not_shown(site, tmp_path):
    key = next(key for key, value in site.settings.items() if isinstance(value, dict))

    failure = failure_of(site, **{key: secret_in(tmp_path, "d3Jvbmctc2VjcmV0")})

    assert failure.code in ("store-error", "connection") and "d3Jvbmc" not in failure.message
    assert failure_of(site, **{key: {"env": "RECONCILE_TEST_UNSET"}}).code == "missing-secret"


@pytest.mark.slow
def test_sftp_talks_only_to_the_server_with_the_given_key(new_store):
    site = new_store("sftp")
    keys = site.disk.parents[1]

    failure = failure_of(site, host_key=(keys / "user.pub").read_text())

    assert failure.code == "connection" and "`host_key`" in failure.message
    assert "lack `host_key`" in failure_of(site, host_key=None).message
    shown = next(word for word in failure.message.split() if word.startswith("SHA256:")).rstrip(".")
    with site.open(host_key=shown) as store:
        assert store.list() == []


@pytest.mark.slow
def test_azure_takes_a_connection_string_and_a_signature(new_store, put, tmp_path):
    from azure.storage.blob import generate_container_sas

    site = new_store("azure")
    text = f"AccountName=test;AccountKey={SECRET};BlobEndpoint={site.settings['endpoint']};"
    signature = generate_container_sas("test", "files", SECRET, permission="rl", expiry="2099-01-01T00:00:00Z")
    with site.open(account_key=None, connection_string=secret_in(tmp_path, text)) as store:
        put(store, "a")
    with site.open(account_key=None, sas_token=secret_in(tmp_path, signature)) as store:
        assert store.list() == [("a", False, 1)]
        assert "sig=" not in store.location("a") + refusal(put, store, "b").message


def test_a_missing_driver_names_its_extra(monkeypatch, tmp_path):
    monkeypatch.delitem(sys.modules, "reconciler.storage.sftp", raising=False)
    monkeypatch.setitem(sys.modules, "paramiko", None)

    failure = refusal(open_store("sftp", {}, tmp_path).__enter__)

    assert failure.code == "missing-engine" and "reconcile[sftp]" in failure.message


@pytest.mark.parametrize("hands_down_group", [False, True])
def test_a_large_local_file_is_linked_unless_its_folder_hands_down_a_group(new_store, stage, hands_down_group):
    site = new_store("local")
    with site.open() as store:
        store.replace_folder(stage({"rows": "old"}), "feed")
        (site.disk / "feed").chmod(0o2755 if hands_down_group else 0o755)
        staged = stage({"rows": "x" * (16 << 20)})
        store.replace_folder(staged, "feed")
        assert as_described(store, "feed") == ["x" * (16 << 20)]
        assert store.glob("**") == ["feed/manifest.json", "feed/rows"]
    may_link = sys.platform == "linux" and not os.listxattr(site.disk / "feed")
    assert (site.disk / "feed/rows").samefile(staged / "rows") == (may_link and not hands_down_group)
